//! Which messages must reach whom in the end.

use super::{Branch, CLIENTS, Model, Purpose, Sent};
use crate::tally::Tally;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Recipient {
    Client(usize),
    /// Any one member of this group.
    Group(usize),
}

/// A delivery that has been promised.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Debt {
    pub(crate) recipient: Recipient,
    pub(crate) number: usize,
    pub(crate) purpose: Purpose,
}

impl Model {
    /// What is owed and has not been delivered. The wills in `pending` are those of connections that
    /// are still up.
    pub(crate) fn undelivered(&self, pending: &[usize]) -> impl Iterator<Item = Debt> {
        self.owed(pending).filter(|debt| !self.is_paid(debt))
    }

    /// The deliveries that a message still lacks, whether or not it has been acknowledged.
    pub(crate) fn awaited(&self, number: usize) -> impl Iterator<Item = Debt> {
        self.debts_of(number).filter(|debt| !self.is_paid(debt))
    }

    /// Checks that no connection that is still up has had its will published.
    pub(crate) fn check_wills(&self, pending: &[usize], tally: &mut Tally) {
        for will in pending {
            let has_arrived = self.sessions.iter().any(|it| it.arrived.contains(will));
            assert!(!has_arrived, "the will #{will} is published while its client is connected");
        }
        for Debt { recipient, number, purpose } in self.owed(pending) {
            tally.count(match recipient {
                Recipient::Group(_) => "deliveries through a group",
                Recipient::Client(_) if purpose == Purpose::Will => "wills delivered",
                Recipient::Client(_) => "deliveries owed",
            });
            let home = self.homes[self.sent[number].publisher];
            if matches!(recipient, Recipient::Client(client) if self.homes[client] != home) {
                tally.count("deliveries to another shard");
            }
        }
    }

    fn owed(&self, pending: &[usize]) -> impl Iterator<Item = Debt> {
        let is_promised = |number: &usize| {
            let sent = &self.sent[*number];
            sent.is_acknowledged() && !sent.is_withdrawn && !pending.contains(number)
        };
        (0..self.sent.len()).filter(is_promised).flat_map(|number| self.debts_of(number))
    }

    fn debts_of(&self, number: usize) -> impl Iterator<Item = Debt> {
        let Sent { topic, purpose, .. } = self.sent[number];
        let covers = move |since: Option<usize>| since.is_some_and(|since| since <= number);
        let subscribers =
            (0..CLIENTS).filter(move |&it| covers(self.subscribed_since(it, topic.branch)));
        let has_member = subscribers.clone().any(|it| topic.branch.is_shared_by(it));
        let group = match topic.branch {
            Branch::Group(group) if has_member || covers(self.groups[group].since) => Some(group),
            _ => None,
        };
        let clients = subscribers.filter(move |&it| !topic.branch.is_shared_by(it));
        let recipients = clients.map(Recipient::Client).chain(group.map(Recipient::Group));
        let is_owed = !matches!(purpose, Purpose::Brief | Purpose::Unretain | Purpose::Refused);
        let debts = recipients.map(move |recipient| Debt { recipient, number, purpose });
        debts.filter(move |_| is_owed)
    }

    fn is_paid(&self, Debt { recipient, number, .. }: &Debt) -> bool {
        match *recipient {
            Recipient::Client(client) => self.sessions[client].arrived.contains(number),
            Recipient::Group(group) => self.groups[group].arrived.contains_key(number),
        }
    }
}

//! What the clients have been promised, and the checks of what they get.
//!
//! Messages and wills are numbered in the order in which they are first sent. Each client has
//! topics of its own, and a subscription covers all those of one client.

use std::collections::BTreeSet;

use crate::tally::Tally;

pub(super) const CLIENTS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Plain,
    Retain,
    /// An empty retained message, which has no room for its number.
    Unretain,
    Will,
    /// A message to a topic that no client may write to.
    Refused,
}

#[derive(Debug)]
struct Sent {
    publisher: usize,
    qos: u8,
    purpose: Purpose,
    /// For a will, whether its connection has had a CONNACK.
    is_acknowledged: bool,
    /// Whether this is a will that the broker has a reason to discard.
    is_withdrawn: bool,
}

/// What one client knows of its subscription to another's topics.
#[derive(Clone, Copy, Default)]
struct Interest {
    standing: Standing,
    /// For QoS 1 and 2, the last message that has come for the first time.
    latest: [Option<usize>; 2],
    /// For QoS 1 and 2, the last retained write that was acknowledged before the session's first
    /// SUBSCRIBE.
    retained_before: Option<[Option<usize>; 2]>,
    /// For QoS 1 and 2, the last message that has come as a retained one.
    retained: [Option<usize>; 2],
}

/// With the number of the first message that was sent after the SUBACK or the UNSUBACK.
#[derive(Clone, Copy, Default)]
enum Standing {
    #[default]
    Unknown,
    Subscribed(usize),
    Unsubscribed(usize),
}

#[derive(Default)]
struct Session {
    interests: [Interest; CLIENTS],
    arrived: BTreeSet<usize>,
}

#[derive(Default)]
pub(super) struct Model {
    sent: Vec<Sent>,
    sessions: [Session; CLIENTS],
    /// For each client and QoS, the last retained write that was acknowledged.
    retained: [[Option<usize>; 2]; CLIENTS],
}

/// Publishing.
impl Model {
    pub(super) fn new_message(&mut self, publisher: usize, qos: u8, purpose: Purpose) -> usize {
        let (is_acknowledged, is_withdrawn) = (false, false);
        self.sent.push(Sent { publisher, qos, purpose, is_acknowledged, is_withdrawn });
        self.sent.len() - 1
    }

    pub(super) fn acknowledge(&mut self, number: usize) {
        let sent = &mut self.sent[number];
        sent.is_acknowledged = true;
        if matches!(sent.purpose, Purpose::Retain | Purpose::Unretain) {
            let last = &mut self.retained[sent.publisher][usize::from(sent.qos) - 1];
            *last = Some(number).max(*last);
        }
    }

    pub(super) fn withdraw_will(&mut self, number: usize) {
        self.sent[number].is_withdrawn = true;
    }
}

/// Subscribing.
impl Model {
    pub(super) fn begin_session(&mut self, client: usize) {
        self.sessions[client] = Session::default();
    }

    pub(super) fn send_subscribe(&mut self, client: usize, publisher: usize) {
        let interest = &mut self.sessions[client].interests[publisher];
        interest.retained_before.get_or_insert(self.retained[publisher]);
        if !matches!(interest.standing, Standing::Subscribed(_)) {
            interest.standing = Standing::Unknown;
        }
    }

    pub(super) fn take_suback(&mut self, client: usize, publisher: usize) {
        let interest = &mut self.sessions[client].interests[publisher];
        if !matches!(interest.standing, Standing::Subscribed(_)) {
            interest.standing = Standing::Subscribed(self.sent.len());
        }
    }

    pub(super) fn send_unsubscribe(&mut self, client: usize, publisher: usize) {
        self.sessions[client].interests[publisher].standing = Standing::Unknown;
    }

    pub(super) fn take_unsuback(&mut self, client: usize, publisher: usize) {
        let interest = &mut self.sessions[client].interests[publisher];
        interest.standing = Standing::Unsubscribed(self.sent.len());
    }

    /// Takes a message that a client has passed to its program, and that came at this QoS.
    pub(super) fn deliver(&mut self, client: usize, number: usize, qos: u8) {
        let (sent, session) = (&self.sent[number], &mut self.sessions[client]);
        let (is_first, interest) =
            (session.arrived.insert(number), &mut session.interests[sent.publisher]);
        assert!(is_first || qos < 2, "client {client} gets #{number} twice at QoS 2");
        assert_ne!(sent.purpose, Purpose::Refused, "client {client} gets #{number}");
        match interest.standing {
            Standing::Unsubscribed(since) => {
                assert!(number < since, "client {client} gets #{number} after its UNSUBACK");
            }
            // An earlier message can be routed before the subscription, and again after it.
            Standing::Subscribed(since)
                if number >= since && is_first && sent.purpose != Purpose::Will =>
            {
                let latest = interest.latest[usize::from(sent.qos) - 1].replace(number);
                assert!(latest < Some(number), "client {client} gets #{number} after {latest:?}");
            }
            _ => {}
        }
    }

    pub(super) fn deliver_retained(&mut self, client: usize, number: usize) {
        let sent = &self.sent[number];
        let interest = &mut self.sessions[client].interests[sent.publisher];
        let level = usize::from(sent.qos) - 1;
        let before = interest.retained_before.expect("only a SUBSCRIBE brings one")[level];
        assert_eq!(sent.purpose, Purpose::Retain, "#{number} comes as a retained message");
        assert!(
            Some(number) >= before,
            "client {client} gets #{number}, retained before {before:?}"
        );
        interest.retained[level] = Some(number);
    }
}

/// The end of a history.
impl Model {
    /// The clients and the messages that they are owed, delivered or not. The wills in `pending`
    /// are those of connections that are still up.
    fn owed(&self, pending: &[usize]) -> impl Iterator<Item = (usize, usize)> {
        let is_promised = |(number, sent): &(usize, &Sent)| {
            let has_payload = !matches!(sent.purpose, Purpose::Unretain | Purpose::Refused);
            has_payload && sent.is_acknowledged && !sent.is_withdrawn && !pending.contains(number)
        };
        self.sent.iter().enumerate().filter(is_promised).flat_map(move |(number, sent)| {
            let is_subscribed = move |&client: &usize| {
                let standing = self.sessions[client].interests[sent.publisher].standing;
                matches!(standing, Standing::Subscribed(since) if since <= number)
            };
            (0..CLIENTS).filter(is_subscribed).map(move |client| (client, number))
        })
    }

    /// A client and a message that it is owed and has not had, if there is any.
    pub(super) fn undelivered(&self, pending: &[usize]) -> Option<(usize, usize, Purpose)> {
        let mut owed = self.owed(pending);
        let found = owed.find(|(client, number)| !self.sessions[*client].arrived.contains(number));
        found.map(|(client, number)| (client, number, self.sent[number].purpose))
    }

    /// Checks that no connection that is still up has had its will published.
    pub(super) fn check_wills(&self, pending: &[usize], tally: &mut Tally) {
        for will in pending {
            let has_arrived = self.sessions.iter().any(|it| it.arrived.contains(will));
            assert!(!has_arrived, "the will #{will} is published while its client is connected");
        }
        for (_, number) in self.owed(pending) {
            let is_will = self.sent[number].purpose == Purpose::Will;
            tally.count(if is_will { "wills delivered" } else { "deliveries owed" });
        }
    }

    /// A publisher and a QoS whose retained message a client lacks, given that the client has
    /// subscribed to everything after the last publish.
    pub(super) fn missing_retained(&self, client: usize) -> Option<(usize, u8)> {
        let mut topics = (0..CLIENTS).flat_map(|publisher| [(publisher, 1), (publisher, 2)]);
        topics.find(|&(publisher, qos)| {
            let level = usize::from(qos) - 1;
            let Some(last) = self.retained[publisher][level] else { return false };
            let deletes = |it: &Sent| {
                (it.publisher, it.qos, it.purpose) == (publisher, qos, Purpose::Unretain)
            };
            self.sessions[client].interests[publisher].retained[level].is_none()
                && !self.sent[last..].iter().any(deletes)
        })
    }
}

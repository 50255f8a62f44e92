//! What the clients have been promised, and the checks of what they get.
//!
//! Messages and wills are numbered in the order in which they are first sent. The promise is the
//! same for one shard and for several.

mod owed;
mod retained;
mod topics;

use std::collections::{BTreeMap, BTreeSet};

pub(super) use self::owed::{Debt, Recipient};
pub(super) use self::topics::{Branch, GROUPS, Topic};

pub(super) const CLIENTS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Plain,
    /// A message that expires after a second, and so is owed to nobody.
    Brief,
    /// A message that expires long after the history.
    Lasting,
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
    topic: Topic,
    qos: u8,
    purpose: Purpose,
    /// The first message that was sent after this one's acknowledgement, or a will's CONNACK.
    acknowledged_before: Option<usize>,
    /// Whether this is a will that the broker has a reason to discard.
    is_withdrawn: bool,
    /// A shard that was down from before the message was sent until after it had expired.
    expired_for: Option<usize>,
}

/// What one client knows of its subscription to a branch.
#[derive(Clone, Copy, Default)]
struct Interest {
    standing: Standing,
    /// For each level, the last retained write that was acknowledged before the session's first
    /// SUBSCRIBE.
    retained_before: Option<[Option<usize>; 3]>,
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
    interests: BTreeMap<Branch, Interest>,
    arrived: BTreeSet<usize>,
    /// The messages that have come as retained ones.
    replayed: BTreeSet<usize>,
    /// For each publisher and QoS, the last message that has come for the first time. At QoS 0 that
    /// counts for one connection.
    latest: [[Option<usize>; 3]; CLIENTS],
}

#[derive(Default)]
struct Group {
    /// The first message since which the group has always had a persistent member.
    since: Option<usize>,
    /// Each message that a member has had, with the highest QoS at which one has.
    arrived: BTreeMap<usize, u8>,
}

#[derive(Default)]
pub(super) struct Model {
    /// Each client's shard.
    homes: [usize; CLIENTS],
    /// The clients before this one are persistent, and the others clean.
    persistent: usize,
    sent: Vec<Sent>,
    sessions: [Session; CLIENTS],
    groups: [Group; GROUPS],
    /// For each topic, the last retained write that was acknowledged.
    retained: BTreeMap<Topic, usize>,
}

/// Publishing.
impl Model {
    pub(super) fn new(homes: [usize; CLIENTS], persistent: usize) -> Self {
        Self { homes, persistent, ..Self::default() }
    }

    pub(super) fn home_of(&self, client: usize) -> usize {
        self.homes[client]
    }

    pub(super) fn next_number(&self) -> usize {
        self.sent.len()
    }

    pub(super) fn new_message(
        &mut self,
        publisher: usize,
        (topic, qos, purpose): (Topic, u8, Purpose),
    ) -> usize {
        self.sent.push(Sent {
            publisher,
            topic,
            qos,
            purpose,
            acknowledged_before: None,
            is_withdrawn: false,
            expired_for: None,
        });
        self.sent.len() - 1
    }

    pub(super) fn acknowledge(&mut self, number: usize) {
        let next = self.next_number();
        let sent = &mut self.sent[number];
        sent.acknowledged_before.get_or_insert(next);
        if sent.is_retained_write() {
            let last = self.retained.entry(sent.topic).or_default();
            *last = number.max(*last);
        }
    }

    pub(super) fn withdraw_will(&mut self, number: usize) {
        self.sent[number].is_withdrawn = true;
    }

    /// Notes that the brief messages from this one on have expired without reaching a shard, as far
    /// as they are acknowledged. Returns how many they are.
    pub(super) fn expire_for(&mut self, shard: usize, first: usize) -> usize {
        let is_due = |it: &&mut Sent| it.purpose == Purpose::Brief && it.is_acknowledged();
        let due = self.sent[first..].iter_mut().filter(is_due);
        due.map(|sent| sent.expired_for = Some(shard)).count()
    }
}

/// Subscribing.
impl Model {
    pub(super) fn begin_session(&mut self, client: usize) {
        self.sessions[client] = Session::default();
    }

    /// A shard's new owner does not know which QoS 0 messages the last one has had.
    pub(super) fn begin_connection(&mut self, client: usize) {
        self.sessions[client].latest.iter_mut().for_each(|latest| latest[0] = None);
    }

    pub(super) fn send_subscribe(&mut self, client: usize, branch: Branch) {
        let before = [0, 1, 2].map(|level| self.retained.get(&Topic { branch, level }).copied());
        let interest = self.interest(client, branch);
        interest.retained_before.get_or_insert(before);
        if !matches!(interest.standing, Standing::Subscribed(_)) {
            interest.standing = Standing::Unknown;
        }
    }

    pub(super) fn take_suback(&mut self, client: usize, branch: Branch) {
        let since = self.subscribed_since(client, branch).unwrap_or(self.next_number());
        self.set_standing(client, branch, Standing::Subscribed(since));
    }

    pub(super) fn send_unsubscribe(&mut self, client: usize, branch: Branch) {
        self.set_standing(client, branch, Standing::Unknown);
    }

    pub(super) fn take_unsuback(&mut self, client: usize, branch: Branch) {
        self.set_standing(client, branch, Standing::Unsubscribed(self.next_number()));
    }

    /// The first message that a client's subscription covers, if it is sure to have one.
    pub(super) fn subscribed_since(&self, client: usize, branch: Branch) -> Option<usize> {
        match self.sessions[client].interests.get(&branch)?.standing {
            Standing::Subscribed(since) => Some(since),
            _ => None,
        }
    }

    fn set_standing(&mut self, client: usize, branch: Branch, standing: Standing) {
        self.interest(client, branch).standing = standing;
        if let Branch::Group(group) = branch {
            // A clean session can end long before its client hears of that.
            let members = (0..self.persistent).filter(|&it| branch.is_shared_by(it));
            let since = members.filter_map(|it| self.subscribed_since(it, branch)).min();
            self.groups[group].since = since.map(|it| self.groups[group].since.unwrap_or(it));
        }
    }

    fn interest(&mut self, client: usize, branch: Branch) -> &mut Interest {
        self.sessions[client].interests.entry(branch).or_default()
    }
}

/// Receiving.
impl Model {
    /// Takes a message that a client has passed to its program, and that came at this QoS.
    pub(super) fn deliver(&mut self, client: usize, number: usize, qos: u8) {
        let Sent { publisher, topic: Topic { branch, .. }, purpose, expired_for, .. } =
            self.sent[number];
        let (standing, level) = (self.interest(client, branch).standing, self.sent[number].qos);
        assert_ne!(purpose, Purpose::Refused, "client {client} gets #{number}");
        assert_ne!(expired_for, Some(self.homes[client]), "client {client} gets #{number} late");
        assert!(qos <= level, "client {client} gets #{number} at QoS {qos}");
        if let Standing::Unsubscribed(since) = standing {
            assert!(number < since, "client {client} gets #{number} after its UNSUBACK");
        }
        if let Branch::Group(group) = branch
            && branch.is_shared_by(client)
        {
            let highest = self.groups[group].arrived.entry(number).or_default();
            assert!(qos.min(*highest) < 2, "group {group} gets #{number} twice at QoS 2");
            *highest = qos.max(*highest);
            return;
        }
        let session = &mut self.sessions[client];
        let is_first = session.arrived.insert(number);
        assert!(is_first || qos < 2, "client {client} gets #{number} twice at QoS 2");
        // An earlier message can be routed before the subscription, and again after it.
        let is_covered = matches!(standing, Standing::Subscribed(since) if number >= since);
        // A message that has expired or been missed comes late if its publisher sends it again.
        let may_be_late = match branch {
            Branch::Flood => level == 1,
            _ => purpose == Purpose::Brief && level > 0,
        };
        let has_no_place = purpose == Purpose::Will || may_be_late;
        if is_covered && (is_first || qos == 0) && !has_no_place {
            let latest = session.latest[publisher][usize::from(level)].replace(number);
            assert!(latest < Some(number), "client {client} gets #{number} after {latest:?}");
        }
    }
}

impl Sent {
    fn is_acknowledged(&self) -> bool {
        self.acknowledged_before.is_some()
    }

    fn is_retained_write(&self) -> bool {
        matches!(self.purpose, Purpose::Retain | Purpose::Unretain)
    }
}

//! One session: what the broker knows of a client id, with or without a connection.

use std::sync::Arc;

use arcstr::ArcStr;

use super::history::Departure;
use super::in_flight::InFlight;
use super::losses::Losses;
use crate::access::TopicRules;
use crate::broker::auth::{Access, Identity, ListenerId, ListenerTable};
use crate::broker::base::{Alarm, BacklogId, Charge, ConnectionId, IdSet, Meter, Settings};
use crate::codec::PacketId;
use crate::journal::record::{Key, Record, StoredWill};
use crate::journal::{Journal, Ticket};
use crate::message::Message;
use crate::shards::WEBHOOK_PREFIX;
use crate::time::Time;
use crate::topic::TopicName;

/// A session with no connection and no `expiry` has ended, and only waits for the reaper to remove
/// its subscriptions.
pub(crate) struct Session {
    pub(super) connection: Option<ConnectionId>,
    pub(super) backlog: Option<BacklogId>,
    pub(super) expiry: Expiry,
    /// The session's key in the journal, if it is persistent or has a will.
    pub(super) key: Option<Key>,
    /// The batch with the last change that the client is told of. Output waits for it.
    pub(super) commit: Ticket,
    /// `None` if the session may read and write every topic.
    pub(super) access: Option<Box<Access>>,
    /// Whether a shared group has passed the session over, and waits to hear that it has room.
    pub(super) blocked: bool,
    /// Whether the session is a webhook's, and so gets its messages stamped.
    pub(super) is_webhook: bool,
    /// Whether the client has spoken STOMP on its last connection.
    pub(super) speaks_stomp: bool,
    /// The QoS 1 and 2 exchanges toward the client.
    pub(super) in_flight: InFlight,
    /// The ids of QoS 2 messages that were routed, and that the client has not released.
    pub(super) unreleased: IdSet,
    /// Who the client is, as of its last connection.
    pub(super) identity: Identity,
    pub(super) losses: Losses,
    pub(super) will: Option<Box<WillMessage>>,
    /// `None` until the client has been away.
    pub(super) absence: Option<Box<Absence>>,
    subscriptions: u32,
    /// The memory that the subscriptions take, if they share no node with any other.
    subscription_bytes: u32,
    charge: Charge,
}

/// A client's present or last time without a connection.
#[derive(Default)]
pub(super) struct Absence {
    pub(super) since: Time,
    pub(super) departure: Option<Box<Departure>>,
    /// Set while the session is offline, for its will or its end.
    pub(super) alarm: Alarm,
}

/// How long a session outlives its connection, in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Expiry(pub(crate) u32);

impl Expiry {
    pub(crate) const AT_ONCE: Self = Self(0);
    pub(crate) const NEVER: Self = Self(u32::MAX);

    /// This expiry, as far as `persistent_client_expiration` allows.
    pub(crate) fn capped(self, settings: &Settings) -> Self {
        let cap =
            settings.persistent_client_expiration.and_then(|cap| cap.as_secs().try_into().ok());
        cap.map_or(self, |cap| self.min(Self(cap)))
    }
}

/// What to publish when a connection is lost.
pub(crate) struct WillMessage {
    pub(crate) message: Message,
    /// The Will Delay Interval, in seconds.
    pub(crate) delay: u32,
    /// The Message Expiry Interval, in seconds from when the will is published.
    pub(crate) lifetime: Option<u32>,
}

/// What the rest of the core may ask.
impl Session {
    #[inline]
    pub(crate) fn connection(&self) -> Option<ConnectionId> {
        self.connection
    }

    #[inline]
    pub(crate) fn identity(&self) -> &Identity {
        &self.identity
    }

    #[inline]
    pub(crate) fn client_id(&self) -> &ArcStr {
        &self.identity.client_id
    }

    #[inline]
    pub(crate) fn access(&self) -> Option<&Access> {
        self.access.as_deref()
    }

    #[inline]
    pub(crate) fn mount(&self) -> Option<&str> {
        self.access.as_ref()?.mount().map(|mount| &**mount)
    }

    /// The rules that came with the session's login.
    pub(crate) fn granted(&self) -> Option<&Arc<TopicRules>> {
        self.access.as_ref()?.granted()
    }

    pub(crate) fn expiry(&self) -> Expiry {
        self.expiry
    }

    /// Whether the session outlives its connection, and so keeps what it sends until that is
    /// acknowledged.
    #[inline]
    pub(crate) fn is_persistent(&self) -> bool {
        self.expiry != Expiry::AT_ONCE
    }

    /// Whether the journal has the session, be it only for its will.
    pub(crate) fn is_stored(&self) -> bool {
        self.key.is_some()
    }

    /// The session's key, if its subscriptions, messages and exchanges are kept on disk.
    #[inline]
    pub(crate) fn queue_key(&self) -> Option<Key> {
        self.key.filter(|_| self.is_persistent())
    }

    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        self.connection.is_none() && !self.is_persistent()
    }

    /// Whether a QoS 2 message was routed under this id, and the client has not released it.
    #[inline]
    pub(crate) fn has_received(&self, id: PacketId) -> bool {
        self.unreleased.contains(id)
    }

    /// Whether a shared group waits for the session to have room.
    pub(crate) fn is_blocked(&self) -> bool {
        self.blocked
    }

    /// How many exchanges toward the client are open.
    pub(crate) fn in_flight_len(&self) -> usize {
        self.in_flight.len()
    }

    pub(crate) fn subscription_count(&self) -> usize {
        self.subscriptions as usize
    }

    pub(crate) fn losses(&self) -> &Losses {
        &self.losses
    }

    pub(crate) fn will(&self) -> Option<&Message> {
        self.will.as_ref().map(|will| &will.message)
    }

    pub(crate) fn offline_since(&self) -> Time {
        self.absence.as_ref().map_or(Time::ZERO, |it| it.since)
    }

    pub(crate) fn departure(&self) -> Option<&Departure> {
        self.absence.as_ref()?.departure.as_deref()
    }
}

impl Session {
    /// A session that counts as ended until it is given a connection or an expiry.
    pub(super) fn new(client_id: ArcStr, meter: &Meter) -> Self {
        Self {
            connection: None,
            backlog: None,
            expiry: Expiry::AT_ONCE,
            key: None,
            commit: Ticket::default(),
            access: None,
            blocked: false,
            is_webhook: client_id.starts_with(WEBHOOK_PREFIX),
            speaks_stomp: false,
            in_flight: InFlight::default(),
            unreleased: IdSet::default(),
            identity: Identity {
                client_id,
                username: None,
                listener: ListenerId::UNKNOWN,
                verified_by: None,
            },
            losses: Losses::default(),
            will: None,
            absence: None,
            subscriptions: 0,
            subscription_bytes: 0,
            charge: meter.charge(0),
        }
    }

    pub(super) fn absence_mut(&mut self) -> &mut Absence {
        self.absence.get_or_insert_default()
    }

    pub(super) fn alarm(&self) -> &Alarm {
        self.absence.as_ref().map_or(&Alarm::OFF, |it| &it.alarm)
    }

    /// Works out what the session's identity may do, given the rules that came with its login.
    pub(super) fn grant(&mut self, granted: Option<Arc<TopicRules>>, listeners: &ListenerTable) {
        self.access = listeners.access_at_login(&self.identity, granted);
    }

    /// As [`grant`](Self::grant), under the mount point that the session has.
    pub(super) fn regrant(&mut self, granted: Option<Arc<TopicRules>>, listeners: &ListenerTable) {
        let mount = self.access.as_ref().and_then(|access| access.mount().cloned());
        self.access = listeners.access(&self.identity, mount, granted);
    }

    #[inline]
    pub(super) fn may_read(&self, topic: TopicName<'_>) -> bool {
        match &self.access {
            Some(access) => access.may_read(topic),
            None => !topic.is_control(),
        }
    }

    /// Whether anything waits for the session to have room.
    #[inline]
    pub(super) fn is_behind(&self) -> bool {
        self.backlog.is_some() || self.blocked
    }

    /// When the session ends, if it stays offline.
    pub(super) fn ends_at(&self) -> Time {
        match self.expiry {
            Expiry::NEVER => Time::NEVER,
            Expiry(seconds) => self.offline_since().plus_seconds(seconds),
        }
    }

    /// When the will is published, if the session stays offline and does not end first.
    pub(super) fn will_due(&self) -> Time {
        self.will.as_ref().map_or(Time::NEVER, |will| self.offline_since().plus_seconds(will.delay))
    }

    pub(super) fn add_subscription(&mut self, bytes: usize) {
        self.subscriptions += 1;
        self.subscription_bytes = self.subscription_bytes.saturating_add(bytes as u32);
        self.recount();
    }

    /// Notes that a part of a subscription, which took `old` bytes, takes `new` bytes now.
    pub(super) fn resize_subscription(&mut self, old: usize, new: usize) {
        let others = self.subscription_bytes.saturating_sub(old as u32);
        self.subscription_bytes = others.saturating_add(new as u32);
        self.recount();
    }

    pub(super) fn remove_subscription(&mut self, bytes: usize) {
        self.subscriptions -= 1;
        self.subscription_bytes = self.subscription_bytes.saturating_sub(bytes as u32);
        self.recount();
    }

    /// What the session holds of the session budget.
    pub(super) fn bytes(&self) -> usize {
        self.charge.bytes()
    }

    /// Brings [`bytes`](Self::bytes) up to date.
    pub(super) fn recount(&mut self) {
        let will = self.will.as_ref().map_or(0, |will| will.message.size());
        let exchanges = self.unreleased.footprint() + self.in_flight.footprint();
        let fixed = size_of::<Self>() + size_of::<Absence>() + size_of::<Departure>() + 96;
        let subscriptions = self.subscription_bytes as usize;
        let login = self.identity.text_len() + self.granted().map_or(0, |rules| rules.footprint());
        self.charge.set(fixed + login + will + exchanges + subscriptions);
    }
}

/// The journal.
impl Session {
    /// Journals a change that the client will be told of, if the session is kept on disk. The
    /// packet that tells of the change must wait for `commit`.
    #[inline]
    pub(super) fn log_change<'a>(
        &mut self,
        journal: &mut Journal,
        change: impl FnOnce(Key) -> Record<'a>,
    ) {
        if let Some(key) = self.queue_key() {
            journal.append(&change(key));
            self.commit = journal.request_sync();
        }
    }

    /// Has the client's further output wait for all that has been journalled so far.
    pub(super) fn await_journal(&mut self, journal: &mut Journal) {
        if journal.is_enabled() {
            self.commit = journal.request_sync();
        }
    }

    /// Takes a message of this size out of the queue that the journal has it in. `sent` is its
    /// packet id, if the session has it in flight.
    #[inline]
    pub(super) fn log_delivered(
        &self,
        journal: &mut Journal,
        queue_key: Option<Key>,
        sent: Option<PacketId>,
        (sequence, size): (u64, usize),
    ) {
        match self.key.zip(sent) {
            Some((key, id)) if queue_key == Some(key) => journal.log_finish(key, id, size),
            _ => journal.log_dequeue(queue_key, sequence, size),
        }
    }

    /// Journals the session as it is now, if it is persistent or has a will.
    pub(super) fn save(&mut self, journal: &mut Journal, listeners: &ListenerTable) {
        // A will alone adds nothing to a disk that is far behind, as its client is let in
        // regardless.
        let has_will = self.will.is_some() && !journal.is_overrun();
        if self.key.is_none() && (self.is_persistent() || has_will) {
            self.key = journal.new_key();
        }
        let Some(key) = self.key else { return };
        journal.append(&Record::Session {
            key,
            client: listeners.to_stored(&self.identity),
            expiry: self.expiry.0,
            offline_since: self.connection.is_none().then_some(self.offline_since()),
            will: self.will.as_ref().map(|will| StoredWill {
                message: will.message.parts().into(),
                delay: will.delay,
                lifetime: will.lifetime,
            }),
        });
        if let Some(method) = self.identity.verified_by {
            journal.append(&Record::Verified { session: key, method: method as u16 });
        }
        if let Some(rules) = self.granted() {
            journal.append(&Record::Granted { session: key, rules: rules.to_stored() });
        }
        if self.speaks_stomp {
            journal.append(&Record::Stomp { session: key });
        }
        let queue_key = self.queue_key();
        self.losses.save(queue_key, journal);
    }
}

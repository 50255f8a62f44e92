//! What the broker counts.

use std::ops::{Index, IndexMut};

use crate::codec::{Kind, QoS};
use crate::journal::record::MissReason;

/// Why a session did not get a message that it was subscribed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message is the documentation")]
pub enum DropReason {
    #[error("the message expired first")]
    Expired,
    #[error("the session, or the last session of a shared group, ended first")]
    SessionEnded,
    #[error("the message exceeds the client's Maximum Packet Size")]
    TooLarge,
    #[error("the queue is full, and a cap or queue_overflow asks for drops")]
    Overflow,
    #[error("it is QoS 0, and the reader is too far behind or has gone")]
    Qos0,
    #[error("it is a will, and even the reserve for wills is full")]
    Will,
    #[error("the ACL does not let it read the topic")]
    Denied,
    #[error("the store has lost the message to damage")]
    Damaged,
    #[error("its backlog was full and kept others waiting, so it is suspended")]
    Suspended,
    #[error("the message can never cross the bridge, or was discarded from a webhook")]
    Undeliverable,
}

impl DropReason {
    /// Every reason.
    pub const ALL: [Self; 10] = [
        Self::Expired,
        Self::SessionEnded,
        Self::TooLarge,
        Self::Overflow,
        Self::Qos0,
        Self::Will,
        Self::Denied,
        Self::Damaged,
        Self::Suspended,
        Self::Undeliverable,
    ];

    /// One word for it, as in metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Expired => "expired",
            Self::SessionEnded => "session_ended",
            Self::TooLarge => "too_large",
            Self::Overflow => "overflow",
            Self::Qos0 => "qos0",
            Self::Will => "will",
            Self::Denied => "denied",
            Self::Damaged => "damaged",
            Self::Suspended => "suspended",
            Self::Undeliverable => "undeliverable",
        }
    }
}

impl From<DropReason> for MissReason {
    fn from(reason: DropReason) -> Self {
        match reason {
            DropReason::Expired => Self::Expired,
            DropReason::SessionEnded => Self::SessionEnded,
            DropReason::TooLarge => Self::TooLarge,
            DropReason::Overflow => Self::Overflow,
            DropReason::Qos0 => Self::Qos0,
            DropReason::Will => Self::Will,
            DropReason::Denied => Self::Denied,
            DropReason::Damaged => Self::Damaged,
            DropReason::Suspended => Self::Suspended,
            DropReason::Undeliverable => Self::Undeliverable,
        }
    }
}

/// A count of deliveries for each [`DropReason`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Drops([u64; DropReason::ALL.len()]);

impl Drops {
    /// The count over all reasons.
    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }
}

impl Index<DropReason> for Drops {
    type Output = u64;

    fn index(&self, reason: DropReason) -> &u64 {
        &self.0[reason as usize]
    }
}

impl IndexMut<DropReason> for Drops {
    fn index_mut(&mut self, reason: DropReason) -> &mut u64 {
        &mut self.0[reason as usize]
    }
}

/// A count of packets for each type, and for PUBLISH for each QoS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Packets {
    publishes: [u64; 3],
    others: [u64; 16],
}

impl Packets {
    /// The count of PUBLISH packets.
    pub fn publishes(&self) -> u64 {
        self.publishes.iter().sum()
    }

    /// The count over all types.
    pub fn total(&self) -> u64 {
        self.publishes() + self.others.iter().sum::<u64>()
    }

    /// The count of one type.
    pub fn of(&self, kind: Kind) -> u64 {
        if kind == Kind::Publish { self.publishes() } else { self.others[kind as usize] }
    }

    /// The count of PUBLISH packets with one QoS.
    pub fn at(&self, qos: QoS) -> u64 {
        self.publishes[qos as usize]
    }

    #[inline]
    pub(crate) fn add_publishes(&mut self, qos: QoS, count: usize) {
        self.publishes[qos as usize] += count as u64;
    }

    #[inline]
    pub(crate) fn add(&mut self, kind: impl Into<Kind>, count: usize) {
        self.others[kind.into() as usize] += count as u64;
    }
}

/// Totals since the broker started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Packets received.
    pub received: Packets,
    /// Packets sent.
    pub sent: Packets,
    /// Bytes of MQTT received.
    pub bytes_received: u64,
    /// Bytes of MQTT sent.
    pub bytes_sent: u64,
    /// Bytes of payload received.
    pub payload_received: u64,
    /// Bytes of payload sent.
    pub payload_sent: u64,
    /// Connections accepted.
    pub sockets: u64,
    /// Connections let in.
    pub logins: u64,
    /// Connections that sent something, and were not let in.
    pub refused_logins: u64,
    /// The times that a client's input was paused for a rate limit.
    pub throttled: u64,
    /// Sessions that expired while offline.
    pub expired_sessions: u64,
    /// The times that a backlog was suspended.
    pub suspensions: u64,
    /// Stretches of the store that could not be read when the broker started.
    pub damaged_stretches: u64,
    /// The most that those stretches have cost. It includes what they add to [`Self::dropped`].
    pub damage_loss: LossBound,
    /// Publishes that were not routed, or not retained, because of a limit or a rule.
    pub refused: u64,
    /// Deliveries that were given up.
    pub dropped: Drops,
}

/// What the broker holds at one moment. All of it is zero once every client and message is gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Connections, logged in or not.
    pub connections: usize,
    /// Sessions, online or not.
    pub sessions: usize,
    /// Sessions with a connection.
    pub online: usize,
    /// Subscriptions, shared or not.
    pub subscriptions: usize,
    /// Subscriptions that are shared.
    pub shared_subscriptions: usize,
    /// Messages that wait for a session or a group, in memory or on disk. One that waits for
    /// several counts for each.
    pub queued: usize,
    /// Messages that are kept for readers, waiting or in flight. One in memory counts once however
    /// many its readers are, and one on disk only counts for each.
    pub stored: usize,
    /// Sessions and groups that are suspended.
    pub suspended: usize,
    /// Retained messages.
    pub retained: usize,
    /// Connections with a publish that is held back.
    pub held_publishers: usize,
    /// In use against `queue_budget`, with the wills that were let past it.
    pub queued_bytes: usize,
    /// In use against `qos0_budget`.
    pub qos0_bytes: usize,
    /// In use against `input_budget`.
    pub input_bytes: usize,
    /// In use against `output_budget`.
    pub output_bytes: usize,
    /// In use against `session_budget`.
    pub session_bytes: usize,
    /// In use against `retained_budget`.
    pub retained_bytes: usize,
}

/// The most messages that damage to a store can have cost, once for each backlog that had them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LossBound {
    /// No more than this. Some of them may have been delivered before the damage was found.
    UpTo(u64),
    /// Nothing that is intact says how many the damaged part held.
    Unknown,
}

impl LossBound {
    /// The bound, if there is one.
    pub fn most(self) -> Option<u64> {
        match self {
            Self::UpTo(count) => Some(count),
            Self::Unknown => None,
        }
    }
}

impl Default for LossBound {
    fn default() -> Self {
        Self::UpTo(0)
    }
}

impl std::fmt::Display for LossBound {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::UpTo(0) => write!(f, "no messages"),
            Self::UpTo(count) => write!(f, "up to {count} messages"),
            Self::Unknown => write!(f, "an unknown number of messages"),
        }
    }
}

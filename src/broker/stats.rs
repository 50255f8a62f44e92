//! What the broker counts.

use std::ops::{Index, IndexMut};

/// Why a session did not get a message that it was subscribed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropReason {
    /// The message expired first.
    Expired,
    /// The session, or the last session of a shared group, ended first.
    SessionEnded,
    /// The message exceeds the client's Maximum Packet Size.
    TooLarge,
    /// The operator asked for drops, with a cap or with `queue_overflow`.
    Overflow,
    /// It was a QoS 0 message, and the reader was too far behind or went away.
    Qos0,
    /// It was a will, and even the reserve for wills was full.
    Will,
    /// It was queued, and the session may no longer read its topic.
    Denied,
    /// The store had lost it to damage.
    Damaged,
}

impl DropReason {
    /// Every reason.
    pub const ALL: [Self; 8] = [
        Self::Expired,
        Self::SessionEnded,
        Self::TooLarge,
        Self::Overflow,
        Self::Qos0,
        Self::Will,
        Self::Denied,
        Self::Damaged,
    ];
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

/// Totals since the broker started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// PUBLISH packets received.
    pub received: u64,
    /// PUBLISH packets sent.
    pub sent: u64,
    /// Other packets received.
    pub control_received: u64,
    /// Other packets sent.
    pub control_sent: u64,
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
    /// Sessions that expired while offline.
    pub expired_sessions: u64,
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
    /// Those that are shared.
    pub shared_subscriptions: usize,
    /// Messages kept for readers, each counted once however many they are.
    pub queued: usize,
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
    /// In use against `session_budget`.
    pub session_bytes: usize,
    /// In use against `retained_budget`.
    pub retained_bytes: usize,
}

//! The limits that can leave a recipient without room for a QoS 1 or 2 message.

use std::time::Duration;

use crate::broker::base::Overflow;

/// Why a recipient has no room, and what the operator wants done about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NoRoom {
    pub(crate) limit: Limit,
    pub(crate) policy: Overflow,
}

impl NoRoom {
    /// The store takes no message, and no drop would change that.
    pub(crate) const STORE: Self = Self { limit: Limit::Store, policy: Overflow::Hold };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    /// The backlog has reached `max_queued_messages`.
    Messages,
    /// The backlog has reached `max_queued_bytes`.
    Bytes,
    /// The backlog has used its share of memory.
    Budget,
    /// The backlog has used its share of the disk.
    Disk,
    /// The store can take no message at all.
    Store,
}

impl Limit {
    /// Where the room is that the backlog lacks, unless the limit is a cap.
    pub(super) fn medium(self) -> Option<Medium> {
        match self {
            Self::Messages | Self::Bytes => None,
            Self::Budget => Some(Medium::Memory),
            Self::Disk | Self::Store => Some(Medium::Disk),
        }
    }

    /// The limit's name, for the log and for a reason string.
    pub(crate) fn setting(self) -> &'static str {
        match self {
            Self::Messages => "max_queued_messages",
            Self::Bytes => "max_queued_bytes",
            Self::Budget => "queue_budget",
            Self::Disk => "the free space on the store's disk",
            Self::Store => "a slow, full or failing disk",
        }
    }
}

/// Where a backlog's room is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Medium {
    Memory,
    Disk,
}

/// Drops of a backlog's oldest messages that are still to be made.
#[derive(Clone, Copy)]
pub(super) struct Eviction {
    pub(super) limit: Limit,
    /// How much must go, unless the limit is a cap.
    pub(super) bytes: u32,
}

/// How long a subscriber with room has waited for the messages that one client or channel holds.
#[derive(Clone, Copy)]
pub(crate) struct SubscriberWait {
    /// The most that the subscriber can have waited since it was last seen to.
    pub(crate) longest: Duration,
    /// How long the subscriber has waited with none of those messages released.
    pub(crate) unbroken: Duration,
}

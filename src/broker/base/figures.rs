//! The figures that add up over a cluster's shards, for `$SYS` and for the limits on clients.

use std::ops::{Add, Index};

use super::stats::{Counters, Usage};

/// A figure's number is its place in a frame, so a new one goes last.
#[derive(Clone, Copy)]
pub(crate) enum Figure {
    PacketsReceived,
    PacketsSent,
    PublishesReceived,
    PublishesSent,
    Dropped,
    BytesReceived,
    BytesSent,
    PayloadReceived,
    PayloadSent,
    Sockets,
    Logins,
    ExpiredSessions,
    Sessions,
    Online,
    Subscriptions,
    SharedSubscriptions,
    QueuedMessages,
    QueuedBytes,
    OtherBytes,
}

/// A value for each [`Figure`].
#[derive(Clone, Copy, Default)]
pub(crate) struct Figures([u64; Figure::OtherBytes as usize + 1]);

impl Figures {
    pub(crate) fn of(counters: &Counters, usage: &Usage) -> Self {
        Self([
            counters.received.total(),
            counters.sent.total(),
            counters.received.publishes(),
            counters.sent.publishes(),
            counters.dropped.total(),
            counters.bytes_received,
            counters.bytes_sent,
            counters.payload_received,
            counters.payload_sent,
            counters.sockets,
            counters.logins,
            counters.expired_sessions,
            usage.sessions as u64,
            usage.online as u64,
            (usage.subscriptions - usage.shared_subscriptions) as u64,
            usage.shared_subscriptions as u64,
            usage.stored as u64,
            (usage.queued_bytes + usage.qos0_bytes) as u64,
            (usage.input_bytes + usage.session_bytes) as u64,
        ])
    }

    /// Another release may know fewer figures, or more. Each is capped, so that no sum overflows.
    pub(crate) fn from_values(values: &[u64]) -> Self {
        Self(std::array::from_fn(|at| values.get(at).map_or(0, |&value| value.min(u64::MAX >> 8))))
    }

    pub(crate) fn values(&self) -> &[u64] {
        &self.0
    }
}

impl Index<Figure> for Figures {
    type Output = u64;

    fn index(&self, figure: Figure) -> &u64 {
        &self.0[figure as usize]
    }
}

impl Add for Figures {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at].saturating_add(other.0[at])))
    }
}

//! Rate limits, kept by making their subject wait.

use std::time::Duration;

use super::connection::ConnectionId;
use super::hub::Hub;
use super::time::Timer;
use super::{Peer, Time};

/// How much may be spent at once, after a rest of that length.
const BURST: Duration = Duration::from_secs(1);

/// The time up to which an allowance has been used.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pace(Duration);

impl Pace {
    /// The share of a second that `count` things take at `rate` a second.
    pub(crate) fn cost(count: usize, rate: usize) -> Duration {
        Duration::from_secs_f64(count as f64 / rate.max(1) as f64)
    }

    /// When `cost` may be spent. What exceeds a burst needs a full one, and is paid off afterwards.
    pub(crate) fn ready_at(self, cost: Duration) -> Time {
        let at = (self.0 + cost.min(BURST)).saturating_sub(BURST);
        Time::from_millis(at.as_nanos().div_ceil(1_000_000) as u64)
    }

    pub(crate) fn spend(&mut self, cost: Duration, now: Time) {
        self.0 = self.0.max(now.since(Time::ZERO)) + cost;
    }
}

/// Whether a client's PUBLISH of this size is within its rates. If not, a timer resumes its input.
#[cold]
pub(super) fn admits_publish(hub: &mut Hub, id: ConnectionId, size: usize) -> bool {
    let costs = [(1, hub.settings.max_message_rate), (size, hub.settings.max_byte_rate)];
    let costs = costs.into_iter().filter_map(|(count, rate)| Some(Pace::cost(count, rate?)));
    let (cost, connection) = (costs.max().unwrap_or_default(), &mut hub.connections[id]);
    let ready_at = connection.inlet.pace.ready_at(cost);
    if ready_at <= hub.now || connection.peer == Peer::Bridge {
        connection.inlet.pace.spend(cost, hub.now);
        return true;
    }
    hub.counters.throttled += 1;
    connection.inlet.throttled = true;
    if ready_at < connection.alarm.at() {
        hub.timers.set(Timer::Connection(id), &mut connection.alarm, ready_at);
    }
    false
}

//! The broker's clock across restarts.
//!
//! Deadlines are kept in the broker's own time, which cannot be set, and which goes on while the
//! machine is suspended. The wall clock is used for one thing only: to learn how long the broker
//! was down.

use std::time::Duration;

use log::warn;

use crate::clock::{Clock, unix_millis};
use crate::time::Time;

/// 2025-01-01. A wall clock that shows less has not been set.
const EARLIEST: u64 = 1_735_689_600_000;
/// Beyond this downtime, a wrong wall clock is more likely than so long an outage.
const LONGEST_DOWNTIME: Duration = Duration::from_secs(366 * 24 * 3600);
/// The most time that a start is taken to need.
const STARTING: Duration = Duration::from_secs(600);
/// A smaller difference between the two clocks is drift.
const JUMP: Duration = Duration::from_secs(2);

/// One moment on both clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The broker's time.
    pub time: Time,
    /// The wall clock, in milliseconds since 1970.
    pub unix_millis: u64,
}

impl Stamp {
    pub(crate) fn now(clock: Clock) -> Self {
        Self { time: clock.now(), unix_millis: unix_millis() }
    }

    /// The moment of a restart at `unix_millis`, given the last that was recorded.
    ///
    /// If the wall clock is not plausible, no downtime is counted. Sessions and messages then
    /// expire late, which is safer than early.
    pub(crate) fn resume(last: Option<Self>, unix_millis: u64) -> Self {
        let Some(last) = last else { return Self { time: Time::ZERO, unix_millis } };
        let downtime = unix_millis.checked_sub(last.unix_millis).map(Duration::from_millis);
        let downtime =
            downtime.filter(|&it| last.unix_millis >= EARLIEST && it <= LONGEST_DOWNTIME);
        if downtime.is_none() {
            warn!("The clock has jumped since the store was written, so no downtime is counted.");
        }
        Self { time: last.time + downtime.unwrap_or_default(), unix_millis }
    }

    /// The broker's time at a reading of the wall clock that was taken soon after this stamp.
    pub(crate) fn later(self, unix_millis: u64) -> Time {
        self.time
            + Duration::from_millis(unix_millis.saturating_sub(self.unix_millis)).min(STARTING)
    }

    /// Whether the wall clock has been set since `earlier`.
    pub(super) fn has_jumped_since(self, earlier: Self) -> bool {
        let expected = Duration::from_millis(earlier.unix_millis)
            .saturating_add(self.time.since(earlier.time));
        Duration::from_millis(self.unix_millis).abs_diff(expected) > JUMP
    }

    /// The wall clock's reading at another time, in seconds.
    pub fn unix_seconds_at(self, time: Time) -> u64 {
        let millis = self.unix_millis.saturating_add(time.as_millis());
        millis.saturating_sub(self.time.as_millis()) / 1000
    }
}

//! The broker's clock across restarts.
//!
//! Deadlines are kept in the broker's own time, which cannot be set, and which goes on while the
//! machine is suspended. The wall clock is used for one thing only: to learn how long the broker
//! was down.

use std::time::{Duration, SystemTime};

use log::warn;
use nix::time::ClockId;

use crate::broker::Time;

/// 2025-01-01. A wall clock that shows less has not been set.
const EARLIEST: u64 = 1_735_689_600_000;
/// Beyond this, the clock is more likely wrong than the broker was down for so long.
const LONGEST_DOWNTIME: Duration = Duration::from_secs(366 * 24 * 3600);
/// Longer than any start takes.
const STARTING: Duration = Duration::from_secs(600);
/// A smaller difference between the two clocks is drift.
const JUMP: Duration = Duration::from_secs(2);

/// A clock that counts the time for which the machine is suspended, as `Instant` does not.
#[cfg(any(target_os = "linux", target_os = "android"))]
const UPTIME: ClockId = ClockId::CLOCK_BOOTTIME;
#[cfg(not(any(target_os = "linux", target_os = "android")))]
const UPTIME: ClockId = ClockId::CLOCK_MONOTONIC;

/// One moment on both clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The broker's time.
    pub time: Time,
    /// The wall clock.
    pub unix_millis: u64,
}

impl Stamp {
    /// The moment of a restart at `unix_millis`, given the last that was recorded.
    ///
    /// Where the wall clock cannot be believed no time has passed: things then last too long,
    /// which harms nobody.
    pub(super) fn resume(last: Option<Self>, unix_millis: u64) -> Self {
        let Some(last) = last else { return Self { time: Time::ZERO, unix_millis } };
        let downtime = unix_millis.checked_sub(last.unix_millis).map(Duration::from_millis);
        let downtime =
            downtime.filter(|&it| last.unix_millis >= EARLIEST && it <= LONGEST_DOWNTIME);
        if downtime.is_none() {
            warn!("The clock has jumped since the store was written, so no downtime is counted.");
        }
        Self { time: last.time + downtime.unwrap_or_default(), unix_millis }
    }

    /// The broker's time at a reading of the wall clock soon after this one.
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

/// The broker's time, running.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    origin: Duration,
    at_origin: Time,
}

impl Clock {
    /// A clock that shows `time` now.
    pub fn starting_at(time: Time) -> Self {
        Self { origin: Self::uptime(), at_origin: time }
    }

    /// How long the machine has been up, awake or not.
    #[inline]
    pub fn uptime() -> Duration {
        UPTIME.now().expect("every supported system has this clock").into()
    }

    /// What it showed at an [`uptime`](Self::uptime).
    #[inline]
    pub fn at(&self, uptime: Duration) -> Time {
        self.at_origin + uptime.saturating_sub(self.origin)
    }

    /// What it shows now.
    pub fn now(&self) -> Time {
        self.at(Self::uptime())
    }

    /// This moment.
    pub fn stamp(&self) -> Stamp {
        Stamp { time: self.now(), unix_millis: unix_millis() }
    }
}

/// The wall clock.
pub fn unix_millis() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

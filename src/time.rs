//! The broker's notion of time. The caller reads the clock, so that tests can set it.

use std::num::NonZeroU64;
use std::ops::Add;
use std::time::Duration;

/// A reading of a monotonic clock, in milliseconds from any start that the caller likes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(u64);

impl Time {
    /// The start of the clock.
    pub const ZERO: Self = Self(0);
    /// Later than every other time.
    pub const NEVER: Self = Self(u64::MAX);

    /// The time this long after [`ZERO`](Self::ZERO).
    #[inline]
    pub const fn from_millis(millis: u64) -> Self {
        Self(millis)
    }

    /// How long after [`ZERO`](Self::ZERO) this time is.
    #[inline]
    pub const fn as_millis(self) -> u64 {
        self.0
    }

    /// How long after `earlier` this is, or zero.
    #[inline]
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    #[inline]
    pub(crate) fn plus_seconds(self, seconds: u32) -> Self {
        Self(self.0.saturating_add(u64::from(seconds) * 1000))
    }

    /// The seconds from `now` to this time, rounded up.
    #[inline]
    pub(crate) fn seconds_left(self, now: Self) -> u32 {
        self.0.saturating_sub(now.0).div_ceil(1000).try_into().unwrap_or(u32::MAX)
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    #[inline]
    fn add(self, wait: Duration) -> Self {
        Self(self.0.saturating_add(wait.as_millis().try_into().unwrap_or(u64::MAX)))
    }
}

/// A reading of the wall clock, after the start of 1970 and before the year 10000. An optional one
/// takes no more room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Date(NonZeroU64);

impl Date {
    /// The first millisecond that RFC 3339 cannot express.
    pub(crate) const YEAR_10000: u64 = 253_402_300_800_000;

    /// The date this many milliseconds after the start of 1970.
    #[inline]
    pub fn from_unix_millis(millis: u64) -> Option<Self> {
        NonZeroU64::new(millis).filter(|_| millis < Self::YEAR_10000).map(Self)
    }

    /// How many milliseconds after the start of 1970 this is.
    #[inline]
    pub const fn unix_millis(self) -> u64 {
        self.0.get()
    }
}

/// Lets a warning that a peer can provoke through once a minute.
#[derive(Default)]
pub(crate) struct Throttle {
    quiet_until: Time,
}

impl Throttle {
    pub(crate) fn allows(&mut self, now: Time) -> bool {
        let due = now >= self.quiet_until;
        if due {
            self.quiet_until = now.plus_seconds(60);
        }
        due
    }
}

//! Timers, and the conversion of the broker's time into a date.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use crate::time::Time;

/// The time that one owner's timer is set for. The owner clears its timer before its id can be
/// reused.
#[derive(Debug)]
pub(crate) struct Alarm(Time);

impl Alarm {
    pub(crate) const OFF: Self = Self(Time::NEVER);

    pub(crate) fn at(&self) -> Time {
        self.0
    }
}

impl Default for Alarm {
    fn default() -> Self {
        Self::OFF
    }
}

/// The timers of one kind of owner. Each owner has at most one, and works out for itself what is
/// due when it fires.
///
/// Traffic does not move a timer: it stores a timestamp, and a timer that fires early is set again.
pub(crate) struct Timers<Id>(BTreeSet<(PackedTime, Id)>);

/// A time that needs no padding beside an id, which saves a quarter of the tree.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed(4))]
struct PackedTime(Time);

impl<Id: Copy + Ord> Timers<Id> {
    /// Moves an owner's timer. [`Time::NEVER`] clears it.
    pub(crate) fn set(&mut self, owner: Id, alarm: &mut Alarm, at: Time) {
        if alarm.0 != Time::NEVER {
            self.0.remove(&(PackedTime(alarm.0), owner));
        }
        if at != Time::NEVER {
            self.0.insert((PackedTime(at), owner));
        }
        alarm.0 = at;
    }

    /// The earliest timer. It stays the earliest until its owner moves or clears it.
    #[inline]
    pub(crate) fn first(&self) -> Option<(Time, Id)> {
        self.0.first().map(|&(PackedTime(at), owner)| (at, owner))
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Time {
        self.first().map_or(Time::NEVER, |(at, _)| at)
    }

    /// Panics unless the timers are exactly the alarms that are set.
    pub(crate) fn check_invariants<'a>(&self, alarms: impl Iterator<Item = (Id, &'a Alarm)>) {
        let set = alarms.filter(|(_, alarm)| alarm.0 != Time::NEVER);
        let set = set.map(|(owner, alarm)| (PackedTime(alarm.0), owner));
        assert!(self.0 == set.collect(), "a timer and its owner's alarm differ");
    }
}

impl<Id> Default for Timers<Id> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

/// Turns a [`Time`] into a date. A date decides nothing but the end of a login, which others set.
#[derive(Clone, Copy, Default)]
pub(crate) struct Calendar {
    /// The wrapping difference between the two, in milliseconds.
    offset: u64,
}

impl Calendar {
    pub(crate) fn new(now: Time, unix_millis: u64) -> Self {
        Self { offset: unix_millis.wrapping_sub(now.as_millis()) }
    }

    /// Takes on another calendar, unless they differ by no more than the reading of two clocks can.
    #[inline]
    pub(crate) fn follow(&mut self, other: Self) {
        const JITTER: u64 = 250;
        if (other.offset.wrapping_sub(self.offset) as i64).unsigned_abs() > JITTER {
            *self = other;
        }
    }

    pub(crate) fn date(self, time: Time) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.unix_millis(time))
    }

    pub(crate) fn unix_millis(self, time: Time) -> u64 {
        time.as_millis().wrapping_add(self.offset)
    }
}

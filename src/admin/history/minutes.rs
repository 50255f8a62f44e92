//! Readings of the shards' figures, summed up by the minute.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::DAY;
use crate::broker::ops::Stats;
use crate::shards::ShardId;

/// The length of one item, in milliseconds.
pub(super) const STEP: u64 = 60 * 1000;

/// One shard's figures at one moment.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(in crate::admin) struct Reading {
    /// The totals start from 0 in each epoch.
    epoch: u64,
    levels: Levels,
    totals: Totals<u64>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
struct Levels {
    online: usize,
    offline: usize,
    queued: usize,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
struct Totals<T> {
    received: T,
    sent: T,
    dropped: T,
    bytes_received: T,
    bytes_sent: T,
}

#[derive(Default)]
pub(super) struct Minutes {
    /// The oldest comes first. A minute in which nothing was read is absent.
    minutes: VecDeque<Minute>,
    latest: BTreeMap<ShardId, Reading>,
    read_at: Option<Instant>,
}

struct Minute {
    at: u64,
    /// The fewest clients online shows an outage, which the most would hide.
    fewest_online: usize,
    most: Levels,
    /// How far the totals have risen, and in what time.
    rise: Totals<u64>,
    time: Duration,
    is_whole: bool,
}

/// A minute, as the API gives it.
#[derive(Serialize)]
pub(super) struct MinuteSummary {
    at: u64,
    fewest_online: usize,
    #[serde(flatten)]
    most: Levels,
    #[serde(flatten)]
    rates: Totals<f32>,
    partial: bool,
}

impl Reading {
    pub(super) fn new(epoch: u64, Stats { counters, usage, .. }: &Stats) -> Self {
        let offline = usage.sessions - usage.online;
        let totals = Totals {
            received: counters.received.publishes(),
            sent: counters.sent.publishes(),
            dropped: counters.dropped.total(),
            bytes_received: counters.bytes_received,
            bytes_sent: counters.bytes_sent,
        };
        Self {
            epoch,
            levels: Levels { online: usage.online, offline, queued: usage.queued },
            totals,
        }
    }
}

impl Levels {
    fn with(self, other: Self, join: fn(usize, usize) -> usize) -> Self {
        Self {
            online: join(self.online, other.online),
            offline: join(self.offline, other.offline),
            queued: join(self.queued, other.queued),
        }
    }
}

impl Totals<u64> {
    fn with<T>(self, other: Self, join: impl Fn(u64, u64) -> T) -> Totals<T> {
        Totals {
            received: join(self.received, other.received),
            sent: join(self.sent, other.sent),
            dropped: join(self.dropped, other.dropped),
            bytes_received: join(self.bytes_received, other.bytes_received),
            bytes_sent: join(self.bytes_sent, other.bytes_sent),
        }
    }
}

impl Minutes {
    /// Adds the readings of one moment, which is given on the steady clock and as a date. They are
    /// whole if every shard has one.
    pub(super) fn add(
        &mut self,
        readings: Vec<(ShardId, Reading)>,
        is_whole: bool,
        (now, date): (Instant, u64),
    ) {
        let time = self.read_at.replace(now).map_or(Duration::ZERO, |last| now - last);
        let (mut levels, mut rise) = (Levels::default(), Totals::default());
        for (shard, reading) in readings {
            // Nobody knows when the totals of a shard's first reading were reached.
            let before = match self.latest.insert(shard, reading) {
                Some(before) if before.epoch == reading.epoch => before.totals,
                Some(_) => Totals::default(),
                None => reading.totals,
            };
            levels = levels.with(reading.levels, usize::saturating_add);
            rise = rise.with(reading.totals.with(before, u64::saturating_sub), u64::saturating_add);
        }
        let at = date - date % STEP;
        // What lies ahead is from before the clock was set back.
        self.minutes.retain(|it| it.at <= at && it.at + DAY > at);
        match self.minutes.back_mut().filter(|it| it.at == at) {
            Some(minute) => {
                minute.fewest_online = minute.fewest_online.min(levels.online);
                minute.most = minute.most.with(levels, usize::max);
                minute.rise = minute.rise.with(rise, u64::saturating_add);
                minute.time += time;
                minute.is_whole &= is_whole;
            }
            None => {
                let (fewest_online, most) = (levels.online, levels);
                self.minutes.push_back(Minute { at, fewest_online, most, rise, time, is_whole });
            }
        }
    }

    /// The minutes that end after the date `since`, the oldest first.
    pub(super) fn since(&self, since: u64) -> Vec<MinuteSummary> {
        let summary = |&Minute { at, fewest_online, most, rise, time, is_whole }: &Minute| {
            let rates = rise.with(rise, |count, _| count as f32 / time.as_secs_f32().max(1.0));
            MinuteSummary { at, fewest_online, most, rates, partial: !is_whole }
        };
        self.minutes.iter().filter(|it| it.at + STEP > since).map(summary).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(minutes: &mut Minutes, (start, second): (Instant, u64), figures: &[(u64, u64, usize)]) {
        let reading = |&(epoch, received, online): &_| Reading {
            epoch,
            levels: Levels { online, ..Levels::default() },
            totals: Totals { received, ..Totals::default() },
        };
        let readings = (0..).map_while(ShardId::new).zip(figures.iter().map(reading)).collect();
        let now = (start + Duration::from_secs(second), DAY + 1000 * second);
        minutes.add(readings, figures.len() == 2, now);
    }

    #[test]
    fn a_shard_that_is_missing_or_moves_makes_no_peak_and_no_hole() {
        let (mut minutes, start) = (Minutes::default(), Instant::now());
        read(&mut minutes, (start, 0), &[(1, 5000, 3), (1, 9000, 4)]);
        read(&mut minutes, (start, 50), &[(1, 5100, 3), (1, 9400, 4)]);
        read(&mut minutes, (start, 60), &[(1, 5120, 3)]);
        read(&mut minutes, (start, 70), &[(1, 5140, 3), (2, 60, 2)]);
        let figures =
            |it: &MinuteSummary| (it.rates.received, it.fewest_online, it.most.online, it.partial);
        let all = Vec::from_iter(minutes.since(0).iter().map(figures));
        assert_eq!(all, [(10.0, 7, 7, false), (5.0, 3, 5, true)]);
        assert_eq!(minutes.since(DAY + STEP).len(), 1);
    }

    #[test]
    fn a_month_leaves_one_day() {
        let (mut minutes, start) = (Minutes::default(), Instant::now());
        let seconds = (0..2 * DAY / 1000).step_by(60).chain([30 * DAY / 1000]);
        for (number, second) in seconds.enumerate() {
            read(&mut minutes, (start, second), &[(1, second, 1), (1, 0, 0)]);
            let expected = if second > 2 * DAY / 1000 { 1 } else { (number + 1).min(1440) };
            assert_eq!(minutes.minutes.len(), expected);
        }
    }
}

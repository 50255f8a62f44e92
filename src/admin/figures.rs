//! The numbers of the status, and how those of several shards add up.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::broker::DropReason;
use crate::broker::ops::Stats;
use crate::journal::DiskState;

/// The fields have the names that the API gives them.
#[derive(Deserialize, Serialize)]
pub(super) struct Figures {
    store: StoreState,
    disk: Option<Disk>,
    damaged_stretches: u64,
    lost_at_most: Option<u64>,
    online: usize,
    offline: usize,
    subscriptions: usize,
    retained: usize,
    queued: usize,
    suspended_backlogs: usize,
    held_publishers: usize,
    totals: Counts,
    dropped: Counts,
    budgets: Vec<Budget>,
}

/// The figures that the status also gives for each shard.
#[derive(Deserialize, Serialize)]
pub(super) struct Load {
    online: usize,
    offline: usize,
    queued: usize,
}

/// From the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum StoreState {
    None,
    Ok,
    Scarce,
    Full,
    Failing,
}

#[derive(Deserialize, Serialize)]
struct Disk {
    size: u64,
    spare: u64,
}

#[derive(Deserialize, Serialize)]
struct Counts(BTreeMap<String, u64>);

#[derive(Deserialize, Serialize)]
struct Budget {
    name: String,
    used: usize,
    limit: usize,
}

impl Figures {
    pub(super) fn new(Stats { counters, usage, budgets, store, disk }: Stats) -> Self {
        let budget = |(name, used, limit): (&str, _, _)| Budget { name: name.into(), used, limit };
        Self {
            store: match store {
                None => StoreState::None,
                Some(DiskState::Ample) => StoreState::Ok,
                Some(DiskState::Scarce) => StoreState::Scarce,
                Some(DiskState::Reserve) => StoreState::Full,
                Some(DiskState::Failing) => StoreState::Failing,
            },
            disk: disk.map(|(size, spare)| Disk { size, spare }),
            damaged_stretches: counters.damaged_stretches,
            lost_at_most: counters.damage_loss.most(),
            online: usage.online,
            offline: usage.sessions - usage.online,
            subscriptions: usage.subscriptions,
            retained: usage.retained,
            queued: usage.queued,
            suspended_backlogs: usage.suspended,
            held_publishers: usage.held_publishers,
            totals: Counts::of([
                ("received", counters.received.publishes()),
                ("sent", counters.sent.publishes()),
                ("dropped", counters.dropped.total()),
                ("refused", counters.refused),
                ("bytes_received", counters.bytes_received),
                ("bytes_sent", counters.bytes_sent),
                ("logins", counters.logins),
                ("refused_logins", counters.refused_logins),
                ("suspensions", counters.suspensions),
            ]),
            dropped: Counts::of(DropReason::ALL.map(|why| (why.name(), counters.dropped[why]))),
            budgets: budgets.map(budget).into(),
        }
    }

    /// The figures of no shard at all.
    pub(super) fn none() -> Self {
        let (counters, usage, budgets) = Default::default();
        let stats = Stats { counters, usage, budgets, store: None, disk: None };
        Self { budgets: Vec::new(), ..Self::new(stats) }
    }

    pub(super) fn add_failed_handshakes(&mut self, count: u64) {
        self.totals.include(Counts::of([("failed_handshakes", count)]));
    }

    pub(super) fn add_refused_logins(&mut self, count: u64) {
        self.totals.include(Counts::of([("refused_logins", count)]));
    }

    pub(super) fn load(&self) -> Load {
        Load { online: self.online, offline: self.offline, queued: self.queued }
    }

    pub(super) fn include(&mut self, other: Self) {
        self.store = self.store.max(other.store);
        // Shards share their node's disk, so what they can spare does not add up.
        self.disk = self
            .disk
            .take()
            .into_iter()
            .chain(other.disk)
            .reduce(|a, b| Disk { size: a.size + b.size, spare: a.spare.min(b.spare) });
        self.damaged_stretches += other.damaged_stretches;
        self.lost_at_most = self.lost_at_most.zip(other.lost_at_most).map(|(a, b)| a + b);
        self.online += other.online;
        self.offline += other.offline;
        self.subscriptions += other.subscriptions;
        // Every shard has all the retained messages.
        self.retained = self.retained.max(other.retained);
        self.queued += other.queued;
        self.suspended_backlogs += other.suspended_backlogs;
        self.held_publishers += other.held_publishers;
        self.totals.include(other.totals);
        self.dropped.include(other.dropped);
        for budget in other.budgets {
            match self.budgets.iter_mut().find(|it| it.name == budget.name) {
                Some(sum) => {
                    sum.used += budget.used;
                    sum.limit = sum.limit.saturating_add(budget.limit);
                }
                None => self.budgets.push(budget),
            }
        }
    }
}

impl Counts {
    fn of<const N: usize>(counts: [(&str, u64); N]) -> Self {
        Self(counts.into_iter().map(|(name, count)| (name.into(), count)).collect())
    }

    fn include(&mut self, other: Self) {
        other.0.into_iter().for_each(|(name, count)| *self.0.entry(name).or_default() += count);
    }
}

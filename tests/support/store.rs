//! The real store behind a [`Net`], with the test in the part of its threads.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use culex::Settings;
use culex::broker::{Broker, Time};
use culex::journal::{Batch, Load, Request};
use culex::shards::{ShardCount, ShardId};
use culex::store::{Compaction, Durability, Log, Stamp, StoreError};

use super::net::Driver;
use super::wire::Wires;
use super::{FakeDisk, Net, rules};

/// The wall clock when a test begins: 2027-01-15.
pub(crate) const FIRST_MILLIS: u64 = 1_800_000_000_000;

/// How a broker stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    Orderly,
    Kill,
    PowerCut,
}

/// What one of the store's threads does in one go.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Chore {
    /// Writes the batches that have come. The broker is not yet told.
    Commit,
    Report,
    Load,
    /// Begins a compaction, due or not.
    Seal,
    /// Does the one that was begun.
    Compact,
}

pub(super) struct Store {
    disk: FakeDisk,
    durability: Durability,
    /// `None` while the broker is stopped.
    running: Option<Running>,
    /// Whether it does only the chores that it is told to.
    pub(super) manual: bool,
    /// The two clocks, when they were last set.
    clocks: Stamp,
    /// The shard whose journal this is, and its last epoch.
    shard: Option<((ShardId, ShardCount), u64)>,
}

struct Running {
    log: Log,
    batches: Vec<Batch>,
    loads: VecDeque<Load>,
    compaction: Option<Compaction>,
}

impl Net {
    /// A broker with a store on this disk.
    pub(crate) fn on(disk: &FakeDisk, change: impl FnOnce(&mut Settings)) -> Self {
        let net = Self::stopped_on(disk, Durability::Always, change);
        net.start().expect("the store opens");
        net
    }

    /// The same, before it is [started](Self::start).
    pub(crate) fn stopped_on(
        disk: &FakeDisk,
        durability: Durability,
        change: impl FnOnce(&mut Settings),
    ) -> Self {
        let (net, disk) = (Self::with(change), disk.clone());
        let clocks = Stamp { time: Time::ZERO, unix_millis: FIRST_MILLIS };
        net.0.borrow_mut().store =
            Some(Store { disk, durability, running: None, manual: false, clocks, shard: None });
        net
    }

    /// The owner of a shard. Each [start](Self::start) begins the next epoch.
    pub(crate) fn owning(
        shard: (ShardId, ShardCount),
        disk: &FakeDisk,
        change: impl FnOnce(&mut Settings),
    ) -> Self {
        let net = Self::stopped_on(disk, Durability::Always, change);
        net.0.borrow_mut().store.as_mut().expect("it has a store").shard = Some((shard, 0));
        net.start().expect("the store opens");
        net
    }

    /// Starts a new broker on what the disk holds.
    pub(crate) fn start(&self) -> Result<(), StoreError> {
        let driver = &mut *self.0.borrow_mut();
        let store = driver.store.as_mut().expect("it has a store");
        let unix_millis = store.stamp(driver.now).unix_millis;
        let (log, snapshot) =
            Log::open(Arc::new(store.disk.clone()), store.durability, unix_millis)?;
        (store.clocks, driver.now) = (snapshot.now, snapshot.now.time);
        if driver.doors.is_empty() {
            driver.broker.add_listener(rules().0);
        }
        if let Some((shard, epoch)) = &mut store.shard {
            *epoch += 1;
            driver.broker.own_shard(*shard, *epoch);
        }
        snapshot.restore(&mut driver.broker, log.progress())?;
        let (batches, loads, compaction) = Default::default();
        store.running = Some(Running { log, batches, loads, compaction });
        driver.settle();
        Ok(())
    }

    /// Ends the broker and its connections. Clients keep what has reached them.
    pub(crate) fn stop(&self, how: Stop) {
        if how == Stop::Orderly {
            self.shut_down();
        }
        let Driver { broker, store, wires, settings, doors, now, users, .. } =
            &mut *self.0.borrow_mut();
        let store = store.as_mut().expect("it has a store");
        store.take_requests(broker);
        if let Some(mut running) = store.running.take().filter(|_| how == Stop::Orderly) {
            running.batches.into_iter().for_each(|batch| running.log.append(batch, *now));
            running.log.close(store.stamp(*now));
        }
        if how == Stop::PowerCut {
            store.disk.cut_power()
        } else {
            store.disk.kill()
        }
        wires.0.iter_mut().for_each(|wire| wire.connection = None);
        doors.clear();
        *broker = Broker::new(settings.clone());
        broker.set_users(users.clone());
    }

    pub(crate) fn restart(&self, how: Stop) {
        self.stop(how);
        self.start().expect("the store opens");
    }

    /// Moves the wall clock alone.
    pub(crate) fn jump_clock(&self, seconds: i64) {
        let mut driver = self.0.borrow_mut();
        let millis = &mut driver.store.as_mut().expect("it has a store").clocks.unix_millis;
        *millis = millis.saturating_add_signed(1000 * seconds);
    }

    /// Stops or resumes the store's threads.
    pub(crate) fn set_storing(&self, on: bool) {
        let mut driver = self.0.borrow_mut();
        driver.store.iter_mut().for_each(|store| store.manual = !on);
        driver.settle();
    }

    pub(crate) fn run(&self, chore: Chore) {
        let driver = &mut *self.0.borrow_mut();
        let store = driver.store.as_mut().expect("it has a store");
        store.run(chore, &mut driver.broker, &mut driver.wires, driver.now);
        driver.settle();
    }

    pub(crate) fn compact(&self) {
        self.run(Chore::Seal);
        self.run(Chore::Compact);
    }
}

impl Store {
    /// Does what is due, unless that is left to the test. Returns whether there was anything.
    pub(super) fn serve(&mut self, broker: &mut Broker, wires: &mut Wires, now: Time) -> bool {
        self.take_requests(broker);
        let (stamp, due) = (self.stamp(now), self.deadline() <= now);
        let Some(running) = self.running.as_ref().filter(|_| !self.manual) else { return false };
        if !due && running.batches.is_empty() && running.compaction.is_none() {
            return self.run(Chore::Load, broker, wires, now);
        }
        self.run(Chore::Commit, broker, wires, now);
        if let Some(running) = self.running.as_mut().filter(|it| it.compaction.is_none()) {
            running.compaction = running.log.compaction(stamp);
        }
        self.run(Chore::Compact, broker, wires, now);
        self.run(Chore::Report, broker, wires, now)
    }

    pub(super) fn deadline(&self) -> Time {
        let running = self.running.as_ref().filter(|_| !self.manual && !self.disk.has_halted());
        running.map_or(Time::NEVER, |it| it.log.deadline())
    }

    pub(super) fn mend(&mut self) {
        self.disk.mend();
        self.manual = false;
    }

    fn run(&mut self, chore: Chore, broker: &mut Broker, wires: &mut Wires, now: Time) -> bool {
        let stamp = self.stamp(now);
        let running = self.running.as_mut().filter(|_| !self.disk.has_halted());
        let Some(Running { log, batches, loads, compaction }) = running else { return false };
        match chore {
            Chore::Commit => {
                batches.drain(..).for_each(|batch| log.append(batch, now));
                log.commit(stamp);
            }
            Chore::Report => broker.stored(log.progress(), wires),
            Chore::Load => {
                let Some(Ok(loaded)) = loads.front().map(|it| log.segment_set().load(it)) else {
                    return false;
                };
                loads.pop_front();
                broker.loaded(loaded);
            }
            Chore::Seal => *compaction = compaction.take().or_else(|| log.compact_now(stamp)),
            Chore::Compact => {
                let outcome = compaction.take().map(|it| it.run(&AtomicBool::new(false)));
                outcome.into_iter().for_each(|outcome| log.compacted(outcome, now));
            }
        }
        true
    }

    fn take_requests(&mut self, broker: &mut Broker) {
        let Some(running) = &mut self.running else { return };
        for request in broker.requests() {
            match request {
                // A cluster leaves no batch unsynced for as long as a log would.
                Request::Commit(batch) => running
                    .batches
                    .push(Batch { urgent: batch.urgent || self.shard.is_some(), ..batch }),
                Request::Load(load) => running.loads.push_back(load),
            }
        }
    }

    fn stamp(&self, time: Time) -> Stamp {
        let passed = time.since(self.clocks.time).as_millis() as u64;
        Stamp { time, unix_millis: self.clocks.unix_millis + passed }
    }
}

//! One node with nothing in its way, for tests that tell a story.

use std::sync::Arc;

use culex::Settings;
use culex::broker::Time;
use culex::cluster::shard::{Event, Role, Shard};
use culex::shards::{ShardCount, ShardId};
use culex::store::Stamp;

use super::link::Link;
use super::service::{Replayed, Service};
use crate::support::{FIRST_MILLIS, FakeDisk, MIB};
use crate::tally::Tally;

const TICK: u64 = 50;

pub(super) struct LoneNode {
    shard: Shard,
    now: u64,
    service: Option<Service>,
}

impl LoneNode {
    /// A node with an empty disk, which makes a checkpoint every few entries.
    pub(super) fn new(incarnation: u64) -> Self {
        let shard = Shard::new(ShardId::FIRST, Arc::new(FakeDisk::new(0)), incarnation, 8 * 1024);
        Self { shard, now: 0, service: None }
    }

    /// The same, which never claims the shard.
    pub(super) fn follower() -> Self {
        let mut node = Self::new(0);
        node.shard.claim_after(None);
        node
    }

    pub(super) fn shard(&mut self) -> &mut Shard {
        &mut self.shard
    }

    /// The node's role, and the text of its trouble.
    pub(super) fn status(&self) -> (Role, String) {
        (self.shard.role(), self.shard.trouble().map(ToString::to_string).unwrap_or_default())
    }

    pub(super) fn run(&mut self, engine: &Link, millis: u64) {
        for _ in 0..millis.div_ceil(TICK) {
            let time = Time::from_millis(self.now);
            let now = Stamp { time, unix_millis: FIRST_MILLIS + self.now };
            while self.shard.deadline() <= time {
                self.step(engine, now);
            }
            if let Some(service) = &mut self.service {
                let epoch = service.epoch();
                service.turn(now, false, &mut Tally::default());
                let batches = service.take_batches(usize::MAX);
                batches.for_each(|batch| self.shard.submit(epoch, batch, time));
                if let Err(cause) = service.load(&mut Tally::default()) {
                    self.shard.abandon(epoch, cause);
                }
            }
            self.now += TICK;
        }
    }

    fn step(&mut self, engine: &Link, now: Stamp) {
        match self.shard.step(engine, now) {
            Some(Event::Claimed(takeover)) => {
                let epoch = takeover.epoch;
                let (place, settings) =
                    ((ShardId::FIRST, ShardCount::ONE), Settings::for_memory(2048 * MIB));
                let started =
                    Replayed::of(*takeover).and_then(|it| it.restore(place, &settings, now));
                self.service = started.map_err(|cause| self.shard.abandon(epoch, cause)).ok();
            }
            Some(Event::Appended(progress, _)) => {
                self.service.iter_mut().for_each(|service| service.stored(progress));
            }
            Some(Event::Ended) => self.service = None,
            None => {}
        }
        if let Some(job) = self.shard.job(now) {
            self.shard.finish(job.run(engine), now.time);
        }
    }
}

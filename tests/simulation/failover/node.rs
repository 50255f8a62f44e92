//! One machine: its disk, its wall clock, its link to the engine, and the process that runs on it.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use culex::shards::{ShardCount, ShardId};

use super::link::{Condition, Link};
use super::process::Process;
use super::scene::Scene;
use super::service::Service;
use super::streams::Streams;
use super::wire::Wire;
use crate::support::{FIRST_MILLIS, FakeDisk};

pub(super) struct Node {
    name: usize,
    shard: (ShardId, ShardCount),
    disk: FakeDisk,
    /// When the disk's faults end.
    mended_at: Option<u64>,
    /// How far the wall clock is ahead, in milliseconds.
    skew: i64,
    link: Link,
    process: Option<Process>,
    /// Until then the process is paused, or is not started again.
    idle_until: u64,
}

impl Node {
    pub(super) fn new(
        name: usize,
        shard: (ShardId, ShardCount),
        streams: &Arc<Mutex<Streams>>,
        scene: &mut Scene,
    ) -> Self {
        let (disk, link) = (scene.new_disk(), Link::new(streams, scene.new_seed()));
        Self { name, shard, disk, mended_at: None, skew: 0, link, process: None, idle_until: 0 }
    }

    pub(super) fn name(&self) -> usize {
        self.name
    }

    pub(super) fn link(&self) -> &Link {
        &self.link
    }

    pub(super) fn process(&mut self) -> Option<&mut Process> {
        self.process.as_mut()
    }

    /// The broker, even one that is deposed or stops.
    pub(super) fn service(&mut self) -> Option<&mut Service> {
        self.process.as_mut()?.service()
    }

    pub(super) fn served_epoch(&self) -> Option<u64> {
        self.process.as_ref()?.served_epoch()
    }

    /// The kernel accepts a connection even for a process that is paused.
    pub(super) fn accept(&mut self) -> Option<Rc<RefCell<Wire>>> {
        self.process.as_mut()?.accept()
    }

    pub(super) fn run(&mut self, scene: &mut Scene) {
        let now = scene.now();
        self.link.set_time(now);
        if self.mended_at.take_if(|at| *at <= now).is_some() {
            self.disk.mend();
        }
        if now < self.idle_until {
            return;
        }
        let process = self
            .process
            .get_or_insert_with(|| Process::start(self.name, self.shard, &self.disk, scene));
        process.run(&mut self.link, (FIRST_MILLIS + now).saturating_add_signed(self.skew), scene);
        self.link.take_mishaps().for_each(|what| scene.tally().count(what));
        if process.has_exited(now) {
            scene.tally().count("planned stops");
            (self.process, self.idle_until) = (None, scene.soon());
        }
    }

    pub(super) fn kill(&mut self, until: u64, scene: &mut Scene) {
        if self.process.take().is_some_and(|process| process.has_job()) {
            scene.tally().count("kills within a job");
        }
        self.idle_until = until;
    }

    pub(super) fn cut_power(&mut self, until: u64, scene: &mut Scene) {
        self.kill(until, scene);
        self.disk.cut_power();
    }

    pub(super) fn wipe(&mut self, until: u64, scene: &mut Scene) {
        self.kill(until, scene);
        self.disk = scene.new_disk();
    }

    pub(super) fn pause(&mut self, until: u64) {
        self.idle_until = until;
    }

    pub(super) fn set_skew(&mut self, millis: i64) {
        self.skew = millis;
    }

    /// The disk, for a fault that is to end at this time.
    pub(super) fn disk_until(&mut self, until: u64) -> &FakeDisk {
        self.mended_at = Some(until);
        &self.disk
    }

    /// Changes one byte of one of the cache's files.
    pub(super) fn damage_cache(&self, scene: &mut Scene) {
        let mut files: Vec<_> = self.disk.files().into_iter().collect();
        // A part of each name is random, so the order of the names would not replay.
        files.sort_by_key(|(name, bytes)| (bytes.len(), name.len()));
        if !files.is_empty() {
            let (name, mut bytes) = files.swap_remove(scene.dice().below(files.len()));
            let at = scene.dice().below(bytes.len());
            bytes[at] ^= 0x10;
            self.disk.put(&name, &bytes);
        }
    }

    /// Ends every fault. Damage that the node has not come across stays.
    pub(super) fn heal(&mut self) {
        if self.mended_at.take().is_some() {
            self.disk.mend();
        }
        self.link.set_condition(Condition::Sound, 0);
        self.idle_until = 0;
    }
}

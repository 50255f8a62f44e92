//! One run of culex on a node: its shard, its job and its broker, each at a pace of its own, as on
//! three threads.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use culex::broker::Time;
use culex::cluster::shard::{Event, Fault, Finished, Job, Role, Shard, Takeover};
use culex::shards::{ShardCount, ShardId};
use culex::store::Stamp;

use super::link::Link;
use super::scene::Scene;
use super::service::{Replayed, Service};
use super::users::UserWriter;
use super::wire::Wire;
use crate::support::FakeDisk;

/// How long a planned stop waits for its release to land.
const STOP_TIMEOUT: u64 = 15_000;

pub(super) struct Process {
    name: usize,
    place: (ShardId, ShardCount),
    shard: Shard,
    started: u64,
    /// Until when the shard's thread waits for a call to time out.
    blocked_until: u64,
    /// The job, and when it gets to its next stage.
    job: Option<(JobStage, u64)>,
    /// What the shard's thread has sent, and the broker's has not taken.
    events: VecDeque<Event>,
    /// The epoch of a takeover that has no broker yet, its stage, and when it gets to the next.
    takeover: Option<(u64, TakeoverStage, u64)>,
    service: Option<Service>,
    users: Option<UserWriter>,
    stop_by: Option<u64>,
}

enum JobStage {
    Begun(Job),
    Done(Finished),
}

enum TakeoverStage {
    Claimed(Box<Takeover>),
    Replayed(Box<Replayed>),
}

impl Process {
    pub(super) fn start(
        name: usize,
        place: (ShardId, ShardCount),
        disk: &FakeDisk,
        scene: &mut Scene,
    ) -> Self {
        let (incarnation, after) = (scene.new_incarnation(), scene.setting().checkpoint_after());
        Self {
            name,
            place,
            shard: Shard::new(place.0, Arc::new(disk.clone()), incarnation, after),
            started: scene.now(),
            blocked_until: 0,
            job: None,
            events: VecDeque::new(),
            takeover: None,
            service: None,
            users: None,
            stop_by: None,
        }
    }

    pub(super) fn shard(&self) -> &Shard {
        &self.shard
    }

    pub(super) fn service(&mut self) -> Option<&mut Service> {
        self.service.as_mut()
    }

    pub(super) fn has_job(&self) -> bool {
        self.job.is_some()
    }

    /// The epoch of the broker, if there is one that takes clients.
    pub(super) fn served_epoch(&self) -> Option<u64> {
        self.service.as_ref().filter(|_| self.stop_by.is_none()).map(Service::epoch)
    }

    pub(super) fn accept(&mut self) -> Option<Rc<RefCell<Wire>>> {
        self.service.as_mut().filter(|_| self.stop_by.is_none()).map(Service::accept)
    }

    /// Adds a user, with a document that is padded to this size.
    pub(super) fn add_user(&mut self, is_whole: bool, size: usize, scene: &mut Scene) {
        if let Some(users) = &mut self.users {
            users.add(&mut self.shard, is_whole, size, scene.users());
        }
    }

    /// Begins a planned stop.
    pub(super) fn stop(&mut self, now: u64) {
        if self.stop_by.is_some() {
            return;
        }
        self.stop_by = Some(now + STOP_TIMEOUT);
        self.shard.claim_after(None);
        self.service.iter_mut().for_each(Service::shut_down);
        self.submit(usize::MAX, self.local(now));
        self.shard.release(self.shard.position().0);
    }

    pub(super) fn has_exited(&self, now: u64) -> bool {
        let is_idle = self.shard.role() != Role::Owner && self.events.is_empty();
        self.stop_by.is_some_and(|latest| is_idle || now >= latest)
    }

    fn local(&self, now: u64) -> Time {
        Time::from_millis(now - self.started)
    }

    /// Lets each thread do some of what is due.
    pub(super) fn run(&mut self, link: &mut Link, unix_millis: u64, scene: &mut Scene) {
        let now = Stamp { time: self.local(scene.now()), unix_millis };
        if !scene.dice().one_in(8) {
            self.run_broker(link, now, scene);
        }
        for _ in 0..scene.dice().pick(&[0, 1, 2, 4, 16]) {
            if scene.now() < self.blocked_until || now.time < self.shard.deadline() {
                break;
            }
            self.step(link, now, scene);
        }
        self.run_job(link, now.time, scene);
    }

    fn step(&mut self, link: &mut Link, now: Stamp, scene: &mut Scene) {
        let (name, before) = (self.name, self.shard.role());
        link.set_follower(before == Role::Follower);
        let event = self.shard.step(link, now);
        let (role, trouble) = (self.shard.role(), self.shard.trouble());
        assert_ne!(role, Role::Halted, "node {name} halts: {trouble:?}");
        if role != before {
            let (at, why) = (self.shard.position(), reason(trouble));
            scene.note(format_args!("node {name} is {role:?} at {at:?}: {why}"));
            scene.tally().count(why);
        }
        if matches!(trouble, Some(Fault::Engine(_))) {
            self.blocked_until = scene.now() + scene.dice().pick(&[0, 0, 0, 100, 2000]);
        }
        if let Some(Event::Claimed(takeover)) = &event {
            assert!(takeover.epoch <= link.streams().claims(), "the claim has not landed");
            // A claim that was settled late has none of what its successors have confirmed.
            let is_latest = takeover.epoch == link.streams().claims();
            self.users = Some(UserWriter::new(&self.shard, is_latest, scene.users()));
            scene.tally().count("takeovers");
        }
        match (&event, &mut self.users) {
            (Some(Event::Appended(_, count)), Some(users)) => users.confirm(*count, scene.users()),
            (Some(Event::Ended), users) => *users = None,
            _ => {}
        }
        self.events.extend(event);
        if let Some(job) = self.shard.job(now) {
            assert!(self.job.is_none(), "node {name} has two jobs");
            self.job = Some((JobStage::Begun(job), scene.soon()));
        }
    }

    fn run_job(&mut self, link: &Link, local: Time, scene: &mut Scene) {
        match self.job.take_if(|(_, due)| *due <= scene.now()) {
            Some((JobStage::Begun(job), _)) => {
                scene.note(format_args!("node {} runs a job", self.name));
                scene.tally().count("jobs");
                self.job = Some((JobStage::Done(job.run(link)), scene.soon()));
            }
            Some((JobStage::Done(finished), _)) => self.shard.finish(finished, local),
            None => {}
        }
    }

    fn run_broker(&mut self, link: &Link, now: Stamp, scene: &mut Scene) {
        self.take_events(now, scene);
        let Some(service) = &mut self.service else { return };
        let epoch = service.epoch();
        if scene.dice().one_in(2)
            && let Err(cause) = service.load(scene.tally())
        {
            scene.tally().count("loads that fail");
            self.shard.abandon(epoch, cause);
        }
        let is_deposed = link.streams().claims() > epoch;
        service.turn(now, is_deposed, scene.tally());
        if !scene.dice().one_in(8) {
            let is_split = scene.setting().splits_turns() && scene.dice().one_in(2);
            self.submit(if is_split { 1 } else { usize::MAX }, now.time);
        }
    }

    fn take_events(&mut self, now: Stamp, scene: &mut Scene) {
        if let Some((epoch, stage, _)) = self.takeover.take_if(|(.., due)| *due <= scene.now())
            && let Err(cause) = self.take_over(epoch, stage, now, scene)
        {
            scene.tally().count("takeovers that fail");
            self.shard.abandon(epoch, cause);
        }
        while let Some(event) = self.events.pop_front_if(|_| self.takeover.is_none()) {
            match (event, &mut self.service) {
                (Event::Claimed(it), _) => {
                    self.takeover = Some((it.epoch, TakeoverStage::Claimed(it), scene.soon()));
                }
                (Event::Appended(progress, _), Some(service)) => service.stored(progress),
                (Event::Appended(..), None) => {}
                (Event::Ended, service) => *service = None,
            }
            // A broker can take a turn between its last progress and the news of its end.
            if matches!(self.events.front(), Some(Event::Ended)) && scene.dice().one_in(2) {
                break;
            }
        }
    }

    fn take_over(
        &mut self,
        epoch: u64,
        stage: TakeoverStage,
        now: Stamp,
        scene: &mut Scene,
    ) -> io::Result<()> {
        match stage {
            _ if self.stop_by.is_some() => self.shard.release(epoch),
            TakeoverStage::Claimed(takeover) => {
                let stage = TakeoverStage::Replayed(Box::new(Replayed::of(*takeover)?));
                self.takeover = Some((epoch, stage, scene.soon()));
            }
            TakeoverStage::Replayed(replayed) => {
                self.service = Some(replayed.restore(self.place, scene.setting().broker(), now)?);
                scene.note(format_args!("node {} serves epoch {epoch}", self.name));
            }
        }
        Ok(())
    }

    fn submit(&mut self, most: usize, local: Time) {
        if let Some(service) = &mut self.service {
            let epoch = service.epoch();
            service.take_batches(most).for_each(|batch| self.shard.submit(epoch, batch, local));
        }
    }
}

/// Why a node has changed its role. A fault's own text can name a file, whose name is random.
fn reason(trouble: Option<&Fault>) -> &'static str {
    match trouble {
        None => "changes of role as planned",
        Some(Fault::Deposed) => "owners deposed",
        Some(Fault::Engine(_) | Fault::Unsettled) => "owners that give up",
        Some(Fault::Trimmed) => "rebuilds after a trim",
        Some(Fault::Cache(_)) => "rebuilds after a fault of the cache",
        Some(_) => "rebuilds for other reasons",
    }
}

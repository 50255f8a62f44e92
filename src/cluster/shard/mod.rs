//! One node's part in one shard, with no socket, thread or clock.
//!
//! ```text
//! idle ⇄ rebuilding → following → claiming → owning
//!             ↑           │ ↑__________________│
//!             └───────────┘ the cache has failed, or the stream is trimmed past it
//! ```
//!
//! The caller gives it an [`Engine`], a [`Disk`] and the time, so the simulation runs the real
//! thing. Safety rests on these rules, none of which needs a clock:
//!
//! 1. An entry is appended only right after the last one that its writer has applied.
//! 2. One append is under way at a time, and it is repeated with the same bytes until a read or the
//!    engine settles it.
//! 3. Only an entry that the engine has taken reaches the cache, and only then is it reported.
//! 4. A batch with no records needs an entry too.
//! 5. An entry is applied only if its position and its predecessor's checksum are the expected ones.
//! 6. A batch that spans entries counts only once its last part has come in the same epoch.
//! 7. A base is read back before an entry names it, and only what an earlier base covers is trimmed.
//! 8. A cache with any damage is rebuilt, and never salvaged.
//! 9. No key or sequence number is used twice, since each cache is compacted at its own times.

mod append;
mod cache;
mod checkpoint;
mod cut;
mod engine;
mod entry;
mod fault;
mod follower;
mod job;
mod outbox;
mod owner;
mod replica;
mod transfer;
mod users;

use std::sync::Arc;
use std::time::Duration;

use log::{error, info, warn};

pub use self::engine::{Engine, EngineError, MAX_MESSAGE, Stored};
pub use self::entry::FORMAT;
pub use self::fault::Fault;
use self::follower::{Claimant, Follower, Found};
use self::job::JobSlot;
pub use self::job::{Finished, Job};
pub use self::owner::{BrokerClock, Takeover};
use self::owner::{Owner, Tenure};
use self::replica::{Rebuild, Replica};
pub use self::transfer::{create, read_shards, read_state};
use crate::journal::{Batch, Progress};
use crate::shards::ShardId;
use crate::store::{Disk, Stamp};
use crate::time::{Throttle, Time};
use crate::users::{Document, Documents};

/// How long to wait after the engine has failed, and after the cache has.
const ENGINE_RETRY: Duration = Duration::from_millis(100);
const CACHE_RETRY: Duration = Duration::from_secs(2);

/// What a node is to a shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The node has no copy, and needs none.
    Idle,
    /// The node is fetching a base.
    Rebuilding,
    /// The node copies the stream, and claims the shard if its owner falls silent.
    Follower,
    /// The node appends to the stream.
    Owner,
    /// The node has found a stream that it cannot go on from, and takes no further part.
    Halted,
}

/// What the caller of [`Shard::step`] has to act on.
pub enum Event {
    /// The node has become the owner, and should start a broker.
    Claimed(Box<Takeover>),
    /// An entry is durable. This has the broker's progress, and how many more of the documents that
    /// were [saved](Shard::save_users) are durable.
    Appended(Progress, usize),
    /// The node is no longer the owner. Its broker must be discarded, with all its connections.
    Ended,
}

/// One node's part in one shard.
///
/// Call [`step`](Self::step) at each [`deadline`](Self::deadline), and after it ask for a
/// [`job`](Self::job). All times are on one clock of the caller's.
pub struct Shard {
    id: ShardId,
    disk: Arc<dyn Disk>,
    /// Tells this process's claims from those of any other.
    incarnation: u64,
    checkpoint_after: u64,
    state: State,
    jobs: JobSlot,
    is_wanted: bool,
    claim_delay: Option<Duration>,
    not_before: Time,
    /// Why the last step failed, if it did.
    trouble: Option<Fault>,
    /// A fault that was found outside a step, and that the next one acts on.
    found: Option<Fault>,
    warning: Throttle,
}

enum State {
    Idle,
    Empty,
    Rebuilding(Box<Rebuild>),
    Following(Box<Replica>, Follower),
    Owning(Box<Replica>, Box<Owner>),
    Halted,
}

impl Shard {
    /// A node with nothing yet, whose cache is among the files of `disk`. No other process may have
    /// the same `incarnation`. A checkpoint is made when the stream has grown by
    /// `checkpoint_after` bytes, or by the size of the last base if that is more.
    pub fn new(id: ShardId, disk: Arc<dyn Disk>, incarnation: u64, checkpoint_after: u64) -> Self {
        Self {
            id,
            disk: Arc::new(cache::CacheDisk::new(disk, id)),
            incarnation,
            checkpoint_after,
            state: State::Empty,
            jobs: JobSlot::default(),
            is_wanted: true,
            claim_delay: Some(Duration::ZERO),
            not_before: Time::ZERO,
            trouble: None,
            found: None,
            warning: Throttle::default(),
        }
    }

    /// What the node is now.
    pub fn role(&self) -> Role {
        match self.state {
            State::Idle => Role::Idle,
            State::Empty if !self.is_wanted => Role::Idle,
            State::Empty | State::Rebuilding(_) => Role::Rebuilding,
            State::Following(..) => Role::Follower,
            State::Owning(..) => Role::Owner,
            State::Halted => Role::Halted,
        }
    }

    /// The epoch and the position of the last entry in the cache.
    pub fn position(&self) -> (u64, u64) {
        self.replica().map_or((0, 0), |replica| (replica.epoch(), replica.position()))
    }

    /// The users as of that entry.
    pub fn users(&self) -> Documents {
        self.replica().map(|replica| replica.users().clone()).unwrap_or_default()
    }

    /// Why the last step failed, or else why the last checkpoint did.
    pub fn trouble(&self) -> Option<&Fault> {
        self.trouble.as_ref().or_else(|| self.owner()?.checkpoint_fault())
    }

    /// Whether the cache has had all of the stream at some moment since it was rebuilt.
    pub fn has_caught_up(&self) -> bool {
        match &self.state {
            State::Following(_, follower) => follower.has_caught_up(),
            state => matches!(state, State::Owning(..)),
        }
    }

    /// Says how long the node is to leave a vacant shard to others, or that it could not run a
    /// broker now.
    pub fn claim_after(&mut self, delay: Option<Duration>) {
        self.claim_delay = delay;
    }

    /// Says whether the node is to keep a copy. An owner keeps its own regardless.
    pub fn set_wanted(&mut self, is_wanted: bool) {
        self.is_wanted = is_wanted;
        match self.state {
            State::Idle if is_wanted => self.state = State::Empty,
            State::Rebuilding(_) | State::Following(..) if !is_wanted => self.discard(State::Empty),
            _ => {}
        }
    }

    /// Has a follower read the stream without waiting for its next look.
    pub fn look_now(&mut self) {
        if let State::Following(_, follower) = &mut self.state {
            follower.look_now();
        }
    }

    /// Takes a batch from the broker of this epoch. It is dropped if the epoch is over.
    pub fn submit(&mut self, epoch: u64, batch: Batch, now: Time) {
        if let Some(owner) = self.owner_in(epoch) {
            owner.submit(batch, now);
        }
    }

    /// Takes a change to the users, and returns false if the epoch is over.
    pub fn save_users(&mut self, epoch: u64, document: Document) -> bool {
        self.owner_in(epoch).map(|owner| owner.save_users(&document)).is_some()
    }

    /// Has the owner append what it has been given and then a release, after which another node
    /// claims the shard at once.
    pub fn release(&mut self, epoch: u64) {
        self.owner_in(epoch).into_iter().for_each(Owner::release);
    }

    /// Ends an epoch whose broker cannot go on. The cache is not trusted afterwards.
    pub fn abandon(&mut self, epoch: u64, cause: std::io::Error) {
        if self.owner_in(epoch).is_some() {
            self.found = Some(Fault::Cache(cause));
        }
    }

    /// When the next step is due.
    pub fn deadline(&self) -> Time {
        let due = match &self.state {
            _ if self.found.is_some() => return Time::ZERO,
            // A job that still runs uses the files that a rebuild removes.
            State::Empty if self.jobs.is_busy() => Time::NEVER,
            State::Empty | State::Rebuilding(_) => Time::ZERO,
            State::Following(_, follower) => follower.deadline(),
            State::Owning(_, owner) => owner.deadline(),
            State::Idle | State::Halted => Time::NEVER,
        };
        due.max(self.not_before)
    }

    /// Makes one or two calls to the engine, if a step is due.
    pub fn step(&mut self, engine: &dyn Engine, now: Stamp) -> Option<Event> {
        if now.time < self.deadline() {
            return None;
        }
        let outcome = self.found.take().map_or_else(|| self.advance(engine, now), Err);
        match outcome {
            Ok(event) => {
                self.trouble = None;
                event
            }
            Err(fault) => self.fail(fault, now.time),
        }
    }

    fn advance(&mut self, engine: &dyn Engine, now: Stamp) -> Result<Option<Event>, Fault> {
        match &mut self.state {
            State::Empty if !self.is_wanted => {
                self.disk.list()?.iter().try_for_each(|name| self.disk.remove(name))?;
                self.state = State::Idle;
            }
            State::Empty => {
                self.state = State::Rebuilding(Box::new(Rebuild::begin(engine, &*self.disk)?));
            }
            State::Rebuilding(rebuild) => {
                if let Some(replica) = rebuild.step(engine, &self.disk)? {
                    self.state = State::Following(Box::new(replica), Follower::default());
                }
            }
            State::Following(replica, follower) => {
                let incarnation = self.incarnation;
                let claimant = self.claim_delay.map(|delay| Claimant { incarnation, delay });
                if follower.step(engine, replica, claimant, now)? == Found::OwnClaim {
                    return Ok(self.take_over(now));
                }
            }
            State::Owning(replica, owner) => {
                return Ok(match owner.step(engine, replica, now)? {
                    Tenure::Appended(progress, users) => Some(Event::Appended(progress, users)),
                    Tenure::Released(progress, users) => {
                        info!("This node has released shard {}.", self.id);
                        self.found = Some(Fault::Released);
                        Some(Event::Appended(progress, users))
                    }
                });
            }
            State::Idle | State::Halted => {}
        }
        Ok(None)
    }

    fn take_over(&mut self, now: Stamp) -> Option<Event> {
        let replica = self.take_replica()?;
        info!("This node is the owner of shard {}, in epoch {}.", self.id, replica.epoch());
        let (owner, takeover) = Owner::new(&replica, self.incarnation, self.checkpoint_after, now);
        self.state = State::Owning(replica, Box::new(owner));
        Some(Event::Claimed(Box::new(takeover)))
    }

    fn fail(&mut self, fault: Fault, now: Time) -> Option<Event> {
        let (was_owner, id) = (self.role() == Role::Owner, self.id);
        match &fault {
            Fault::Engine(_) | Fault::Unsettled => {
                self.not_before = now + ENGINE_RETRY;
                if self.owner().is_some_and(|owner| owner.has_given_up(now)) {
                    warn!("This node gives shard {id} up, as it cannot append: {fault}.");
                    self.follow();
                }
            }
            Fault::Released => self.follow(),
            Fault::Deposed => {
                warn!("This node closes the connections of shard {id}, as {fault}.");
                self.follow();
            }
            Fault::Trimmed => {
                info!("This node rebuilds its cache of shard {id}, as {fault}.");
                self.discard(State::Empty);
            }
            Fault::Cache(_) | Fault::Base(_) => {
                if was_owner || self.warning.allows(now) {
                    error!("This node rebuilds its cache of shard {id}, as {fault}.");
                }
                self.not_before = now + CACHE_RETRY;
                self.discard(State::Empty);
            }
            Fault::Empty => self.not_before = now + CACHE_RETRY,
            Fault::Broken(..) | Fault::NewerFormat { .. } => {
                error!("This node takes no further part in shard {id}, as {fault}.");
                self.discard(State::Halted);
            }
        }
        self.trouble = Some(fault).filter(|it| !matches!(it, Fault::Released));
        (was_owner && self.role() != Role::Owner).then_some(Event::Ended)
    }

    fn follow(&mut self) {
        if let Some(replica) = self.take_replica() {
            self.state = State::Following(replica, Follower::default());
        }
    }

    fn discard(&mut self, state: State) {
        self.jobs.cancel();
        self.state = state;
    }

    /// Begins a compaction, a checkpoint or other slow work, if any is due.
    /// Run it on any thread, and pass
    /// its outcome to [`finish`](Self::finish).
    pub fn job(&mut self, now: Stamp) -> Option<Job> {
        let work = match &mut self.state {
            _ if self.jobs.is_busy() => None,
            State::Following(replica, _) => replica.work(),
            State::Owning(replica, owner) => {
                owner.work(replica, now.time).or_else(|| replica.work())
            }
            _ => None,
        };
        work.map(|work| self.jobs.begin(work))
    }

    /// Takes the outcome of [`Job::run`].
    pub fn finish(&mut self, finished: Finished, now: Time) {
        let Some(outcome) = self.jobs.end(finished) else { return };
        let (replica, owner) = match &mut self.state {
            State::Following(replica, _) => (replica, None),
            State::Owning(replica, owner) => (replica, Some(owner)),
            _ => return,
        };
        replica.end_fold(outcome.folded);
        if let Some(Err(fault)) = outcome.compacted.map(|it| replica.compacted(it)) {
            self.found = Some(fault);
        } else if let Some((owner, upload)) = owner.zip(outcome.upload) {
            owner.uploaded(upload, now);
        }
    }

    /// Tells a running job to end early.
    pub fn cancel_job(&mut self) {
        self.jobs.cancel();
    }

    fn replica(&self) -> Option<&Replica> {
        match &self.state {
            State::Following(replica, _) | State::Owning(replica, _) => Some(replica),
            _ => None,
        }
    }

    fn take_replica(&mut self) -> Option<Box<Replica>> {
        match std::mem::replace(&mut self.state, State::Empty) {
            State::Following(replica, _) | State::Owning(replica, _) => Some(replica),
            _ => None,
        }
    }

    fn owner(&self) -> Option<&Owner> {
        if let State::Owning(_, owner) = &self.state { Some(owner) } else { None }
    }

    fn owner_in(&mut self, epoch: u64) -> Option<&mut Owner> {
        match &mut self.state {
            State::Owning(replica, owner) if replica.epoch() == epoch => Some(owner),
            _ => None,
        }
    }
}

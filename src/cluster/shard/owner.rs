//! Appending a broker's batches to the stream, and keeping the stream short.

use std::time::Duration;

use log::warn;

use super::append::{Append, Settled};
use super::engine::Engine;
use super::entry::{Checkpoint, Checkpoints, Header};
use super::fault::Fault;
use super::job::{Upload, Work};
use super::outbox::{Completed, Outbox};
use super::replica::Replica;
use crate::journal::{Batch, DiskState, Progress, Ticket};
use crate::store::{Replay, SegmentSet, Stamp};
use crate::time::Time;
use crate::users::Document;

/// The longest time between two entries, by which the followers know that the owner lives.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// An owner that cannot append for this long lets its clients go, so that they try another node.
/// NATS elects a new leader in less.
const PATIENCE: Duration = Duration::from_secs(12);
const CHECKPOINT_RETRY: Duration = Duration::from_secs(5);
/// How much may wait for the engine before publishers do. The smaller window applies after an
/// append that was slow.
const WINDOW: usize = 4 * 1024 * 1024;
const SLOW_WINDOW: usize = 512 * 1024;
const SLOW: Duration = Duration::from_millis(250);
/// No more messages are taken once the stream has grown this far past its due checkpoint.
const MAX_OVERGROWTH: u64 = 1024 * 1024 * 1024;

/// What a new owner's broker starts from.
pub struct Takeover {
    /// The epoch to name in each call about this broker.
    pub epoch: u64,
    /// Whether the last owner has handed the shard over, and not fallen silent.
    pub was_released: bool,
    /// Reads the state. The shard must go on with its steps meanwhile, or it would be deposed. If
    /// this or the restoring of its snapshot fails, [abandon](super::Shard::abandon) the epoch.
    pub replay: Replay,
    /// The files from which messages are [read back](SegmentSet::load_whole).
    pub segment_set: SegmentSet,
    /// The progress to restore the broker with.
    pub progress: Progress,
    /// The clock that the broker must use.
    pub clock: BrokerClock,
}

/// The broker's time, which goes on from that of the last owner.
#[derive(Clone, Copy, Debug)]
pub struct BrokerClock {
    /// One moment on the caller's clock, and on the broker's.
    local: Time,
    broker: Time,
}

impl BrokerClock {
    /// The broker's time at a reading of the caller's clock.
    pub fn at(self, local: Time) -> Time {
        self.broker + local.since(self.local)
    }
}

pub(super) struct Owner {
    epoch: u64,
    incarnation: u64,
    clock: BrokerClock,
    outbox: Outbox,
    /// The append that is under way, what it completes, and when it was due.
    append: Option<(Append, Completed, Time)>,
    durable: Ticket,
    /// When the last attempt that succeeded began.
    appended_at: Time,
    is_slow: bool,
    is_releasing: bool,
    checkpoint_after: u64,
    checkpoint: CheckpointState,
}

enum CheckpointState {
    /// The next is not begun before this time, nor at or before this position. With the fault, if
    /// the last one has failed.
    Idle(Time, u64, Option<Fault>),
    Uploading(u64),
    /// The next entry names this base.
    Uploaded(Checkpoint),
    /// An entry has named a new base, so what is older than the base before it can go.
    Named,
}

/// An entry that has landed: the broker's progress, and how many documents it completes.
pub(super) enum Tenure {
    Appended(Progress, usize),
    Released(Progress, usize),
}

impl Owner {
    /// The owner of a replica whose last entry is this node's claim.
    pub(super) fn new(
        replica: &Replica,
        incarnation: u64,
        checkpoint_after: u64,
        now: Stamp,
    ) -> (Self, Takeover) {
        let (start, epoch) = (replica.resume_clock(now.unix_millis), replica.epoch());
        let clock = BrokerClock { local: now.time, broker: start.time };
        let owner = Self {
            epoch,
            incarnation,
            clock,
            outbox: Outbox::default(),
            append: None,
            durable: Ticket::default(),
            appended_at: now.time,
            is_slow: false,
            is_releasing: false,
            checkpoint_after,
            checkpoint: CheckpointState::Idle(Time::ZERO, 0, None),
        };
        let (log, progress) = (replica.log(), owner.progress(replica));
        let (replay, segment_set) = (log.replay(start), log.segment_set());
        let was_released = replica.follows_release();
        (owner, Takeover { epoch, was_released, replay, segment_set, progress, clock })
    }

    pub(super) fn submit(&mut self, batch: Batch, now: Time) {
        if !self.is_releasing {
            self.outbox.push_batch(batch, now);
        }
    }

    pub(super) fn save_users(&mut self, document: &Document) {
        if !self.is_releasing {
            self.outbox.push_document(document);
        }
    }

    pub(super) fn release(&mut self) {
        self.is_releasing = true;
    }

    pub(super) fn has_given_up(&self, now: Time) -> bool {
        now.since(self.appended_at) >= PATIENCE
    }

    pub(super) fn deadline(&self) -> Time {
        let names_base = matches!(self.checkpoint, CheckpointState::Uploaded(_));
        if self.append.is_some() || self.is_releasing || names_base {
            return Time::ZERO;
        }
        self.outbox.deadline().min(self.appended_at + HEARTBEAT)
    }

    /// Makes one attempt at the append that is under way, or at the next.
    pub(super) fn step(
        &mut self,
        engine: &dyn Engine,
        replica: &mut Replica,
        now: Stamp,
    ) -> Result<Tenure, Fault> {
        let under_way = self.append.take().unwrap_or_else(|| self.next_append(replica, now));
        let &mut (ref append, completed, due) = self.append.insert(under_way);
        match append.attempt(engine)? {
            Settled::Landed(entry) => replica.apply(&entry)?,
            Settled::Displaced => return Err(Fault::Deposed),
        }
        self.is_slow = now.time.since(due) > SLOW;
        (self.append, self.appended_at) = (None, now.time);
        self.durable = completed.ticket.unwrap_or(self.durable);
        if let CheckpointState::Uploaded(base) = self.checkpoint
            && base == replica.last().checkpoints.latest
        {
            self.checkpoint = CheckpointState::Named;
        }
        let tenure = if replica.last().releases { Tenure::Released } else { Tenure::Appended };
        Ok(tenure(self.progress(replica), completed.documents))
    }

    fn next_append(&mut self, replica: &Replica, now: Stamp) -> (Append, Completed, Time) {
        let due = self.outbox.deadline().max(self.appended_at).min(now.time);
        let (body, completed) = self.outbox.take();
        let stamp = Stamp { time: self.clock.at(now.time), ..now };
        let next = replica.next_header(self.incarnation, stamp);
        let checkpoints = match self.checkpoint {
            CheckpointState::Uploaded(latest) => {
                Checkpoints { latest, earlier: Some(next.checkpoints.latest) }
            }
            _ => next.checkpoints,
        };
        let releases = self.is_releasing && self.outbox.is_empty();
        (Append::new(&Header { releases, checkpoints, ..next }, &body), completed, due)
    }

    fn progress(&self, replica: &Replica) -> Progress {
        let cache = replica.progress();
        let is_overgrown = replica.growth() > 2 * self.due_growth(replica) + MAX_OVERGROWTH;
        Progress {
            durable: self.durable,
            room: if is_overgrown { DiskState::Reserve } else { cache.room },
            window: cache.window.min(if self.is_slow { SLOW_WINDOW } else { WINDOW }),
            ..cache
        }
    }

    /// A base is no more than half of what is sent to the engine.
    fn due_growth(&self, replica: &Replica) -> u64 {
        self.checkpoint_after.max(replica.last().checkpoints.latest.len())
    }

    /// Begins a checkpoint or a trim, if one is due.
    pub(super) fn work(&mut self, replica: &mut Replica, now: Time) -> Option<Work> {
        let position = replica.position();
        match self.checkpoint {
            CheckpointState::Named => {
                self.checkpoint = CheckpointState::Idle(now, position, None);
                replica.last().checkpoints.earlier.map(Work::Trim)
            }
            CheckpointState::Idle(not_before, tried, _)
                if now >= not_before
                    && position > tried
                    && replica.growth() >= self.due_growth(replica) =>
            {
                replica
                    .checkpoint()
                    .inspect(|_| self.checkpoint = CheckpointState::Uploading(position))
            }
            _ => None,
        }
    }

    pub(super) fn uploaded(&mut self, Upload { epoch, outcome }: Upload, now: Time) {
        let CheckpointState::Uploading(position) = self.checkpoint else { return };
        self.checkpoint = match outcome {
            _ if epoch != self.epoch => return,
            Ok(checkpoint) => CheckpointState::Uploaded(checkpoint),
            Err(fault) => {
                warn!("Cannot make a checkpoint: {fault}. It will be tried again.");
                CheckpointState::Idle(now + CHECKPOINT_RETRY, position, Some(fault))
            }
        };
    }

    pub(super) fn checkpoint_fault(&self) -> Option<&Fault> {
        if let CheckpointState::Idle(.., fault) = &self.checkpoint { fault.as_ref() } else { None }
    }
}

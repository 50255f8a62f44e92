//! One epoch of this node as a shard's owner, as the broker's loop has it.

use std::fmt::Display;
use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use super::host::Host;
use super::placement::Duty;
use crate::broker::Broker;
use crate::broker::ops::{Event, EventKind};
use crate::clock::{Clock, unix_millis};
use crate::cluster::shard::{Finished, Takeover};
use crate::journal::{Batch, Load, Loaded, Progress, Request};
use crate::shards::{ShardCount, ShardId};
use crate::store::Snapshot;
use crate::users::Document;

/// What a shard's thread is asked to do. A number is the epoch that the order is for.
pub(super) enum Order {
    Commit(u64, Batch),
    /// The sender is told the position at which the document is durable, and is dropped if that is
    /// in doubt.
    SaveUsers(u64, Document, Sender<u64>),
    /// The broker's loop runs.
    Alive(u64),
    Release(u64),
    Abandon(u64, io::Error),
    Finished(Finished),
    Duty(Duty),
    /// The owner is known to have appended more.
    Look,
    Stop,
}

/// What the broker is to be told.
pub(crate) enum TermEvent {
    /// An append has ended, after this long.
    Progress(Progress, Duration),
    Loaded(Loaded),
    /// The broker is to shut down, and then [release](Term::release) the shard.
    HandOver,
    /// The broker must be discarded.
    Ended,
}

type Wake = Arc<OnceLock<Box<dyn Fn() + Send + Sync>>>;

/// The broker's store, for one epoch. Dropping this releases the shard.
pub(crate) struct Term {
    shard: (ShardId, ShardCount),
    epoch: u64,
    orders: Sender<Order>,
    loads: Sender<Load>,
    events: Receiver<TermEvent>,
    wake: Wake,
}

/// Tells a term's loop of events.
#[derive(Clone)]
pub(super) struct TermEvents(Sender<TermEvent>, Wake);

/// The state that a new owner has read, and that has no broker yet.
pub(crate) struct Claim {
    term: Term,
    snapshot: Snapshot,
    progress: Progress,
    clock: Clock,
    was_released: bool,
}

impl Claim {
    pub(crate) fn term(&self) -> &Term {
        &self.term
    }

    /// How this node has come to own the shard.
    pub(crate) fn event(&self, node: impl Display) -> Event {
        let (kind, how) = match (self.term.epoch, self.was_released) {
            (1, _) => (EventKind::Start, format!("has its first owner, {node}")),
            (_, true) => (EventKind::Failover, format!("is handed over to {node}")),
            (_, false) => (
                EventKind::Failover,
                format!("is taken over by {node}, as its owner has fallen silent"),
            ),
        };
        Event::new(kind, unix_millis(), format!("Shard {} {how}.", self.term.shard()))
    }

    /// The clock that the broker must run on.
    pub(crate) fn clock(&self) -> Clock {
        self.clock
    }

    /// Restores the state into a new broker that has its listeners, and whose loop `wake` wakes.
    /// After an error the broker must be discarded.
    pub(crate) fn restore(
        self,
        broker: &mut Broker,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Option<Term> {
        self.term.wake.get_or_init(|| Box::new(wake));
        broker.own_shard(self.term.shard, self.term.epoch);
        match self.snapshot.restore(broker, self.progress) {
            Ok(()) => Some(self.term),
            Err(cause) => {
                self.term.abandon(cause);
                None
            }
        }
    }
}

impl Term {
    pub(crate) fn shard(&self) -> ShardId {
        self.shard.0
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.epoch
    }

    /// A send fails only once the term is over, which is reported as an event.
    pub(crate) fn submit(&self, request: Request) {
        match request {
            Request::Commit(batch) => _ = self.orders.send(Order::Commit(self.epoch, batch)),
            Request::Load(load) => _ = self.loads.send(load),
        }
    }

    pub(crate) fn next_event(&self) -> Option<TermEvent> {
        self.events.try_recv().ok()
    }

    /// Shows that the broker's loop runs. The shard is served from the first call on.
    pub(crate) fn note_alive(&self) {
        _ = self.orders.send(Order::Alive(self.epoch));
    }

    /// Has what has been submitted appended, and then hands the shard over.
    pub(crate) fn release(&self) {
        _ = self.orders.send(Order::Release(self.epoch));
    }

    pub(crate) fn abandon(&self, cause: io::Error) {
        _ = self.orders.send(Order::Abandon(self.epoch, cause));
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        self.release();
    }
}

impl TermEvents {
    pub(super) fn send(&self, event: TermEvent) {
        _ = self.0.send(event);
        self.1.get().into_iter().for_each(|wake| wake());
    }
}

/// Starts the thread that reads a new owner's state, sends it as a claim, and then reads messages
/// back until the term is dropped.
pub(super) fn begin(
    shard: (ShardId, ShardCount),
    (Takeover { epoch, replay, segment_set, progress, was_released, .. }, clock): (Takeover, Clock),
    (orders, claims): (Sender<Order>, Sender<Claim>),
    host: Arc<dyn Host>,
) -> io::Result<TermEvents> {
    let ((loads, asked), (sender, events)) = (mpsc::channel(), mpsc::channel());
    let sender = TermEvents(sender, Wake::default());
    let (wake, loaded, to_shard) = (Arc::clone(&sender.1), sender.clone(), orders.clone());
    let read = move || {
        let snapshot = replay.run().map_err(io::Error::other)?;
        if shard.0 == ShardId::FIRST {
            host.read_users()?;
        }
        let term = Term { shard, epoch, orders: to_shard, loads, events, wake };
        _ = claims.send(Claim { term, snapshot, progress, clock, was_released });
        host.wake();
        asked.iter().try_for_each(|load| {
            segment_set.load_whole(&load).map(|it| loaded.send(TermEvent::Loaded(it)))
        })
    };
    thread::Builder::new().name("culex-read".into()).spawn(move || {
        if let Err(cause) = catch_panic(read).and_then(|outcome| outcome) {
            _ = orders.send(Order::Abandon(epoch, cause));
        }
    })?;
    Ok(sender)
}

/// A thread that has panicked would leave the shard waiting for it, and another node can do better.
pub(super) fn catch_panic<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work))
        .map_err(|_| io::Error::other("a thread has panicked"))
}

//! One epoch of this node as the owner, as the broker's loop has it.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use crate::broker::Broker;
use crate::clock::Clock;
use crate::cluster::shard::{Finished, Takeover};
use crate::journal::{Batch, Load, Loaded, Progress, Request};
use crate::store::Snapshot;
use crate::users::Document;

/// What the shard's thread is asked to do. Each names the epoch that it is for.
pub(super) enum Order {
    Commit(u64, Batch),
    /// The sender is told once the document is durable, and is dropped if that is in doubt.
    SaveUsers(u64, Document, Sender<()>),
    Abandon(u64, io::Error),
    Finished(Finished),
    Stop,
}

/// What the broker is to be told.
pub(crate) enum TermEvent {
    /// An append has ended, after this long.
    Progress(Progress, Duration),
    Loaded(Loaded),
    /// The broker must be discarded.
    Ended,
}

/// The broker's store, for one epoch.
pub(crate) struct Term {
    epoch: u64,
    orders: Sender<Order>,
    loads: Sender<Load>,
    events: Receiver<TermEvent>,
}

/// The state that a new owner has read, and that has no broker yet.
pub(crate) struct Claim {
    term: Term,
    snapshot: Snapshot,
    progress: Progress,
    clock: Clock,
}

/// What the node's threads need of the server.
#[derive(Clone)]
pub(crate) struct Hooks {
    /// Wakes the loop.
    pub(crate) wake: Arc<dyn Fn() + Send + Sync>,
    /// Has the user database read the cluster's, and blocks until it has.
    pub(crate) read_users: Arc<dyn Fn() -> io::Result<()> + Send + Sync>,
}

impl Claim {
    pub(crate) fn epoch(&self) -> u64 {
        self.term.epoch
    }

    /// The clock that the broker must run on.
    pub(crate) fn clock(&self) -> Clock {
        self.clock
    }

    /// Restores the state into a new broker that has its listeners. After an error the broker must
    /// be discarded.
    pub(crate) fn restore(self, broker: &mut Broker) -> Option<Term> {
        broker.share_store(self.term.epoch);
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

    pub(crate) fn abandon(self, cause: io::Error) {
        _ = self.orders.send(Order::Abandon(self.epoch, cause));
    }
}

/// Starts the thread that reads a new owner's state, sends it as a claim, and then reads messages
/// back until the term is dropped. Returns where the term's events go.
pub(super) fn begin(
    Takeover { epoch, replay, segment_set, progress, .. }: Takeover,
    clock: Clock,
    (orders, claims): (Sender<Order>, Sender<Claim>),
    hooks: Hooks,
) -> io::Result<Sender<TermEvent>> {
    let ((loads, asked), (sender, events)) = (mpsc::channel(), mpsc::channel());
    let (term, loaded) = (Term { epoch, orders: orders.clone(), loads, events }, sender.clone());
    let read = move || {
        let snapshot = replay.run().map_err(io::Error::other)?;
        (hooks.read_users)()?;
        _ = claims.send(Claim { term, snapshot, progress, clock });
        (hooks.wake)();
        asked.iter().try_for_each(|load| {
            _ = loaded.send(TermEvent::Loaded(segment_set.load_whole(&load)?));
            (hooks.wake)();
            Ok(())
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

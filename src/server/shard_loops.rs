//! The loops of a node's shards, as its front loop has them.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use mio::{Poll, Waker};

use super::handle::{LoopCommand, WAKER};
use super::passed::Passed;
use super::streams::{ClientStreams, Counts};
use crate::shards::{ShardCount, ShardId};

/// With this many commands waiting for a loop, it is passed no more connections.
const BUSY: usize = 1024;
/// With this many, it is sent only what it cannot do without.
const FULL: usize = 4 * BUSY;

pub(super) struct ShardLoops {
    /// A shard has two for a moment if it is claimed again at once. The later comes last.
    running: Vec<ShardLoop>,
    last_epochs: [u64; ShardCount::MAX],
}

pub(super) struct ShardLoop {
    shard: ShardId,
    epoch: u64,
    sender: LoopSender,
    thread: JoinHandle<io::Result<()>>,
}

/// A new loop's end of its channel.
pub(super) struct Inbox {
    pub(super) poll: Poll,
    pub(super) commands: Receiver<LoopCommand>,
    pub(super) sender: LoopSender,
}

#[derive(Clone)]
pub(super) struct LoopSender(Arc<Channel>);

struct Channel {
    commands: Sender<LoopCommand>,
    waker: Arc<Waker>,
    waiting: AtomicUsize,
    /// The connections that the loop has, and those that are on their way to it.
    counts: Mutex<[Counts; 2]>,
}

impl Default for ShardLoops {
    fn default() -> Self {
        Self { running: Vec::new(), last_epochs: [0; ShardCount::MAX] }
    }
}

impl ShardLoops {
    pub(super) fn spawn(
        &mut self,
        (shard, epoch): (ShardId, u64),
        serve: impl FnOnce(Inbox) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let (poll, (commands, receiver)) = (Poll::new()?, mpsc::channel());
        let waker = Arc::new(Waker::new(poll.registry(), WAKER)?);
        let (waiting, counts) = Default::default();
        let sender = LoopSender(Arc::new(Channel { commands, waker, waiting, counts }));
        let inbox = Inbox { poll, commands: receiver, sender: sender.clone() };
        let thread = thread::Builder::new().name(format!("culex-shard-{shard}"));
        self.running.push(ShardLoop {
            shard,
            epoch,
            sender,
            thread: thread.spawn(|| serve(inbox))?,
        });
        self.last_epochs[shard.index()] = epoch;
        Ok(())
    }

    /// Forgets the loops that have ended. The error is that of one which has failed.
    pub(super) fn reap(&mut self) -> io::Result<()> {
        self.running.extract_if(.., |it| it.thread.is_finished()).try_for_each(|ended| {
            let panicked =
                |_| io::Error::other(format!("the loop of shard {} panicked", ended.shard));
            ended.thread.join().map_err(panicked)?
        })
    }

    /// Whether a shard has had a loop in this epoch or a later one.
    pub(super) fn has_seen(&self, shard: ShardId, epoch: u64) -> bool {
        self.last_epochs[shard.index()] >= epoch
    }

    pub(super) fn get(&self, shard: ShardId) -> Option<&ShardLoop> {
        self.running.iter().rfind(|it| it.shard == shard)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &ShardLoop> {
        self.running.iter()
    }

    pub(super) fn len(&self) -> usize {
        self.running.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    /// Adds the connections of all the loops.
    pub(super) fn add_counts(&self, total: &mut Counts) {
        for running in &self.running {
            running.sender.counts().iter().for_each(|counts| total.add(counts));
        }
    }
}

impl ShardLoop {
    pub(super) fn shard(&self) -> ShardId {
        self.shard
    }

    /// The shard and its epoch.
    pub(super) fn id(&self) -> (ShardId, u64) {
        (self.shard, self.epoch)
    }

    pub(super) fn is_busy(&self) -> bool {
        self.sender.0.waiting.load(Ordering::Relaxed) >= BUSY
    }

    pub(super) fn send(&self, command: LoopCommand) {
        self.sender.send(command);
    }

    /// Drops the command if the loop is far behind.
    pub(super) fn offer(&self, command: LoopCommand) {
        if self.sender.0.waiting.load(Ordering::Relaxed) < FULL {
            self.send(command);
        }
    }

    pub(super) fn pass(&self, connection: Passed) {
        self.sender.counts()[1].insert(connection.listener, 1, 1);
        self.send(LoopCommand::TakeIn(Box::new(connection)));
    }
}

impl LoopSender {
    /// The command is dropped if the loop has ended.
    pub(super) fn send(&self, command: LoopCommand) {
        self.0.waiting.fetch_add(1, Ordering::Relaxed);
        _ = self.0.commands.send(command);
        _ = self.0.waker.wake();
    }

    pub(super) fn waker(&self) -> &Arc<Waker> {
        &self.0.waker
    }

    /// The loop calls this for each command that it takes.
    pub(super) fn note_taken(&self) {
        self.0.waiting.fetch_sub(1, Ordering::Relaxed);
    }

    /// The loop calls this after each turn, with the listener of each connection that has come.
    pub(super) fn report(&self, streams: &ClientStreams, arrived: impl Iterator<Item = usize>) {
        let [own, on_their_way] = &mut *self.counts();
        streams.count_into(own);
        arrived.for_each(|listener| on_their_way.remove_one(listener));
    }

    fn counts(&self) -> MutexGuard<'_, [Counts; 2]> {
        self.0.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

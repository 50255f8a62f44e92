//! Links in memory, by which bridges and webhooks are clients of their own broker.

use std::collections::HashMap;
use std::io::IoSlice;

use crate::broker::{Broker, ConnectionHandle, LinkId, Links, ListenerId, Peer, Reading};

/// The first of the ids and tokens that lie above those of clients and listeners.
pub(crate) const FIRST_TOKEN: usize = 3 << (usize::BITS - 2);
/// What a pipe takes in one turn, which is as much as one read of a socket brings in.
const CAPACITY: usize = 256 * 1024;

/// The broker's links, of which some are pipes.
pub trait Host: Links {
    /// The pipes. The host passes them the calls for any link that is not one of its sockets.
    fn pipes(&mut self) -> &mut Pipes;
}

/// What the broker has written to its bridges and webhooks.
#[derive(Default)]
pub struct Pipes {
    open: HashMap<LinkId, Pipe>,
    made: usize,
}

#[derive(Default)]
struct Pipe {
    bytes: Vec<u8>,
    /// Whether the pipe refuses writes, so that messages wait in the session as they do for a slow
    /// reader.
    is_shut: bool,
    is_resumed: bool,
}

/// A broker, and what its own clients need to connect to it.
pub(crate) struct LocalSide<'a> {
    pub(crate) broker: &'a mut Broker,
    pub(crate) host: &'a mut dyn Host,
    pub(crate) listener_id: ListenerId,
    pub(crate) peer: Peer,
}

/// The client's end of a pipe.
pub(crate) struct LocalLink {
    id: LinkId,
    connection: ConnectionHandle,
    reading: Reading,
    /// Whether the pipe may have refused a write.
    is_blocked: bool,
}

impl Pipes {
    /// Takes what fits, if the link is a pipe.
    pub fn write(&mut self, link: LinkId, slices: &[IoSlice<'_>]) -> usize {
        let Some(pipe) = self.open.get_mut(&link).filter(|it| !it.is_shut) else { return 0 };
        let before = pipe.bytes.len();
        for slice in slices {
            pipe.bytes.extend_from_slice(&slice[..slice.len().min(CAPACITY - pipe.bytes.len())]);
        }
        pipe.bytes.len() - before
    }

    /// Ends a pause in the broker's reading, if the link is a pipe.
    pub fn resume(&mut self, link: LinkId) {
        self.open.entry(link).and_modify(|pipe| pipe.is_resumed = true);
    }

    /// Closes the link, if it is a pipe.
    pub fn close(&mut self, link: LinkId) {
        self.open.remove(&link);
    }
}

impl LocalLink {
    pub(crate) fn open(local_side: &mut LocalSide<'_>) -> Self {
        let pipes = local_side.host.pipes();
        pipes.made += 1;
        let id = LinkId(FIRST_TOKEN + pipes.made);
        pipes.open.insert(id, Pipe::default());
        let connection = local_side.broker.accept(id, local_side.peer, local_side.listener_id);
        Self { id, connection, reading: Reading::Continue, is_blocked: false }
    }

    /// Check this before using `connection`: once the broker has closed the link, that id may be
    /// reused.
    pub(crate) fn is_open(&self, local_side: &mut LocalSide<'_>) -> bool {
        local_side.host.pipes().open.contains_key(&self.id)
    }

    pub(crate) fn close(self, local_side: &mut LocalSide<'_>) {
        if self.is_open(local_side) {
            local_side.broker.lost(self.connection);
        }
    }

    /// Whether [`read`](Self::read) or [`resume`](Self::resume) has anything to do.
    pub(crate) fn has_work(&self, pipes: &Pipes) -> bool {
        let has_news = |pipe: &Pipe| !pipe.bytes.is_empty() || pipe.is_resumed;
        self.reading == Reading::Yield || pipes.open.get(&self.id).is_none_or(has_news)
    }

    /// Sets whether the broker may write to the pipe until the next read.
    pub(crate) fn admit(&mut self, is_open: bool, local_side: &mut LocalSide<'_>) {
        let Some(pipe) = local_side.host.pipes().open.get_mut(&self.id) else { return };
        // Keep the pipe open for a broker that has stopped reading until its output drains, or both
        // would wait.
        pipe.is_shut = !is_open && self.reading != Reading::Pause;
        if !pipe.is_shut && pipe.bytes.len() < CAPACITY {
            local_side.broker.writable(self.connection);
            if std::mem::take(&mut self.is_blocked) && self.reading == Reading::Pause {
                self.reading = Reading::Yield;
            }
        }
    }

    /// What the broker has written, or `None` if it has closed the link.
    pub(crate) fn read(&mut self, local_side: &mut LocalSide<'_>) -> Option<Vec<u8>> {
        let pipe = local_side.host.pipes().open.get_mut(&self.id)?;
        let Pipe { bytes, is_resumed, is_shut } = std::mem::take(pipe);
        self.is_blocked |= is_shut || bytes.len() == CAPACITY;
        if is_resumed && self.reading == Reading::Pause {
            self.reading = Reading::Yield;
        }
        Some(bytes)
    }

    /// Has the broker go on with the input that its last turn left, and returns whether it had any.
    pub(crate) fn resume(&mut self, local_side: &mut LocalSide<'_>) -> bool {
        self.give(Reading::Yield, &[], local_side)
    }

    /// Gives the broker all of these bytes, unless it is not reading. Returns whether it took them.
    pub(crate) fn write(&mut self, bytes: &[u8], local_side: &mut LocalSide<'_>) -> bool {
        self.give(Reading::Continue, bytes, local_side)
    }

    fn give(&mut self, state: Reading, bytes: &[u8], local_side: &mut LocalSide<'_>) -> bool {
        let is_due = self.reading == state && self.is_open(local_side);
        if is_due {
            self.reading = local_side.broker.receive(self.connection, bytes, local_side.host);
        }
        is_due
    }
}

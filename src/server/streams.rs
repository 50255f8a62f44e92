//! The connected sockets, and the order in which they get their turns.

#[cfg(feature = "cluster")]
mod arrivals;
mod batches;
#[cfg(feature = "cluster")]
mod counts;
mod stomp;

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, IoSlice};
use std::os::fd::AsRawFd;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use socket2::Socket;

#[cfg(feature = "cluster")]
pub(super) use self::{arrivals::NewTunnel, counts::Counts};
use super::filters::{Filters, TunnelState};
use super::handover::Handover;
use super::handshake_queue::HandshakeQueue;
use super::inquiries::Inquiries;
use super::logins::Logins;
use super::socket_io::SocketIo;
use super::stream::{ClientStream, InputState, ListenerIndex};
use super::transfer::BATCH;
use crate::arena::{Arena, Id};
use crate::broker::{ConnectionHandle, LinkId, LinkWrite, Links, Peer, Question};
use crate::pipe::{Host, Pipes};
use crate::time::Time;
use crate::transport::FilterScratch;

/// How long a closed connection's input is still read and discarded. Closing a socket with unread
/// input resets it, and the client could then lose the packet that says why.
const LINGER: Duration = Duration::from_secs(1);
/// Past this many lingering sockets the oldest is closed, so that they cannot use up the
/// descriptors.
const MAX_LINGERING: usize = 1024;
/// The oldest is also closed past this much output in lingering sockets' filters, because no budget
/// counts that output.
const MAX_LINGERING_BYTES: usize = 2 * 1024 * 1024;

/// A token is a slab key with a generation above it. The top bit is left for other sources.
const KEY_BITS: u32 = if usize::BITS > 32 { 31 } else { 21 };
const GENERATIONS: usize = 1 << (usize::BITS - KEY_BITS - 1);

/// Every connected socket.
pub(super) struct ClientStreams {
    slab: Arena<ClientStream>,
    generation: usize,
    /// The streams that are due a turn, in order. A token here may be stale.
    ready: VecDeque<Token>,
    handshakes: HandshakeQueue,
    /// The lingering streams, oldest first, each with its deadline and the size of its unsent
    /// output. A token here may be stale.
    lingering: VecDeque<(Time, Token, usize)>,
    lingering_bytes: usize,
    /// When each STOMP connection's translator is next due a turn.
    translations: BTreeSet<(Time, Token)>,
    /// How many connections each listener has.
    counts: Vec<usize>,
    /// The streams that a reload has left without a listener. A token here may be stale.
    expelled: Vec<Token>,
    pub(super) failed_handshakes: u64,
    /// Where filters encode output.
    scratch: FilterScratch,
    /// What filters have encoded for the batch of writes under way.
    staged: Vec<u8>,
    io: SocketIo,
    pub(super) now: Time,
    pub(super) logins: Logins,
    pub(super) inquiries: Inquiries,
    pub(super) pipes: Pipes,
    #[cfg(feature = "cluster")]
    arrivals: arrivals::Arrivals,
}

impl ClientStreams {
    pub(super) fn new(
        listeners: usize,
        logins: Logins,
        inquiries: Inquiries,
        io: SocketIo,
    ) -> Self {
        Self {
            slab: Arena::default(),
            generation: 0,
            ready: VecDeque::new(),
            handshakes: HandshakeQueue::default(),
            lingering: VecDeque::new(),
            lingering_bytes: 0,
            translations: BTreeSet::new(),
            counts: vec![0; listeners],
            expelled: Vec::new(),
            failed_handshakes: 0,
            scratch: FilterScratch::default(),
            staged: Vec::new(),
            io,
            now: Time::ZERO,
            pipes: Pipes::default(),
            #[cfg(feature = "cluster")]
            arrivals: Default::default(),
            logins,
            inquiries,
        }
    }

    /// Registers a socket, once and for both directions, and has `accept` tell the broker of it.
    pub(super) fn insert(
        &mut self,
        registry: &Registry,
        socket: Socket,
        filters: Option<Box<Filters>>,
        listener: usize,
        accept: impl FnOnce(LinkId) -> ConnectionHandle,
    ) -> io::Result<()> {
        self.generation = (self.generation + 1) % GENERATIONS;
        let token = Token(self.generation << KEY_BITS | self.slab.vacant_id().index());
        let interest = Interest::READABLE | Interest::WRITABLE;
        registry.register(&mut SourceFd(&socket.as_raw_fd()), token, interest)?;
        self.counts[listener] += 1;
        let (connection, listener) = (accept(LinkId(token.0)), ListenerIndex::new(listener));
        self.slab.insert(ClientStream::new(socket, filters, token, connection, listener));
        Ok(())
    }

    /// Returns `None` for a stale token, whose slot has been freed or reused.
    #[inline]
    pub(super) fn get_mut(&mut self, token: Token) -> Option<&mut ClientStream> {
        self.slab.get_mut(key(token)).filter(|stream| stream.token == token)
    }

    /// The stream in a slot of the slab.
    pub(super) fn at(&mut self, key: usize) -> Option<&mut ClientStream> {
        self.slab.get_mut(Id::at(key))
    }

    /// Every slot's key is less than this.
    pub(super) fn key_limit(&self) -> usize {
        self.slab.index_limit()
    }

    /// Closes a socket that the broker is done with.
    pub(super) fn remove(&mut self, token: Token) {
        if self.get_mut(token).is_some() {
            self.slab.remove(key(token));
        }
    }

    /// Queues a stream for a turn, if it needs one.
    #[inline]
    pub(super) fn schedule(&mut self, token: Token) {
        if let Some(stream) = self.get_mut(token).filter(|it| !it.queued && it.wants_turn()) {
            stream.queued = true;
            self.ready.push_back(token);
        }
    }

    #[inline]
    pub(super) fn ready(&self) -> usize {
        self.ready.len()
    }

    /// Queues a stream for a step of its TLS handshake. It gets no other turn until that is done.
    pub(super) fn queue_handshake(&mut self, token: Token, client: Peer, has_begun: bool) {
        let Some(stream) = self.get_mut(token) else { return };
        stream.input = InputState::Handshaking;
        self.handshakes.push(token, client, has_begun);
        self.handshakes
            .sweep(|&token| self.slab.get(key(token)).is_some_and(|it| it.token == token));
    }

    #[inline]
    pub(super) fn has_queued_handshakes(&self) -> bool {
        !self.handshakes.is_empty()
    }

    /// The token may be stale.
    #[cfg(feature = "tls")]
    pub(super) fn next_handshake(&mut self) -> Option<Token> {
        self.handshakes.pop()
    }

    /// Must be called for each token that is taken from the queue of turns.
    #[inline]
    pub(super) fn begin_turn(&mut self, token: Token) -> Option<&mut ClientStream> {
        let stream = self.get_mut(token)?;
        stream.queued = false;
        Some(stream)
    }

    pub(super) fn count(&self, listener: usize) -> usize {
        let count = self.counts[listener];
        #[cfg(feature = "cluster")]
        let count = count + self.arrivals.elsewhere.of(listener);
        count
    }

    /// Moves each connection to one of this many new listeners, or expels it. `handovers` has an
    /// entry for each old listener.
    pub(super) fn hand_over(&mut self, listeners: usize, handovers: &[Option<Handover>]) {
        self.counts = vec![0; listeners];
        for stream in self.slab.values_mut() {
            let Some(old) = stream.listener else { continue };
            let handover = handovers[old.get()].as_ref();
            let mut new = handover.and_then(|it| it.listener_for(stream.socket()));
            if let Some(TunnelState::For(listener)) = stream.tunnel() {
                match &handovers[usize::from(listener)] {
                    Some(it) => stream.set_tunnel(TunnelState::For(it.listener() as u16)),
                    None => new = None,
                }
            }
            stream.listener = new.map(ListenerIndex::new);
            match new {
                Some(index) => self.counts[index] += 1,
                None => {
                    stream.input = InputState::Expelled;
                    self.expelled.push(stream.token);
                }
            }
        }
    }

    #[inline]
    pub(super) fn has_expelled(&self) -> bool {
        !self.expelled.is_empty()
    }

    /// The next connection that the broker must close because a reload has removed or changed its
    /// listener.
    pub(super) fn next_expelled(&mut self) -> Option<ConnectionHandle> {
        loop {
            let token = self.expelled.pop()?;
            if let Some(connection) = self.get_mut(token).and_then(|stream| stream.connection) {
                return Some(connection);
            }
        }
    }

    /// How many descriptors the clients hold.
    pub(super) fn descriptors(&self) -> usize {
        let count = self.slab.len();
        #[cfg(feature = "cluster")]
        let count = count + self.arrivals.elsewhere.descriptors();
        count
    }

    pub(super) fn is_empty(&self) -> bool {
        self.slab.len() == 0
    }

    /// When the next lingering socket is to be closed, or the next translator is due.
    pub(super) fn deadline(&self) -> Time {
        let lingering = self.lingering.front().map_or(Time::NEVER, |&(until, ..)| until);
        lingering.min(self.translation_deadline())
    }

    /// Closes the sockets that have lingered for long enough by `time`, or that are too many.
    pub(super) fn expire(&mut self, time: Time) {
        while let Some(&(until, ..)) = self.lingering.front()
            && (until <= time
                || self.lingering.len() > MAX_LINGERING
                || self.lingering_bytes > MAX_LINGERING_BYTES)
        {
            self.close_lingering();
        }
    }

    /// Closes the socket that has lingered longest, and returns whether any was listed.
    pub(super) fn close_lingering(&mut self) -> bool {
        let Some((_, token, bytes)) = self.lingering.pop_front() else { return false };
        self.lingering_bytes -= bytes;
        self.remove(token);
        true
    }
}

impl Host for ClientStreams {
    fn pipes(&mut self) -> &mut Pipes {
        &mut self.pipes
    }
}

impl Links for ClientStreams {
    fn write(&mut self, link: LinkId, bytes: &[IoSlice<'_>]) -> usize {
        let token = Token(link.0);
        let stream = self.slab.get_mut(key(token)).filter(|stream| stream.token == token);
        let Some(stream) = stream else { return self.pipes.write(link, bytes) };
        if stream.speaks_stomp() {
            return self.write_stomp(token, bytes);
        }
        stream.write(bytes, &mut self.scratch).unwrap_or_else(|| {
            self.schedule(token);
            bytes.iter().map(|slice| slice.len()).sum()
        })
    }

    fn write_many(&mut self, writes: &mut [LinkWrite<'_>]) {
        writes.chunks_mut(BATCH).for_each(|writes| self.write_batch(writes));
    }

    fn unsent(&mut self, link: LinkId) -> usize {
        self.get_mut(Token(link.0)).map_or(0, |stream| stream.unsent())
    }

    fn resume(&mut self, link: LinkId) {
        self.pipes.resume(link);
        if let Some(stream) =
            self.get_mut(Token(link.0)).filter(|it| it.input == InputState::Paused)
        {
            stream.input = InputState::Unfinished;
            self.schedule(Token(link.0));
        }
    }

    fn ask(&mut self, link: LinkId, question: Question) {
        if self.get_mut(Token(link.0)).is_some_and(|it| it.connection.is_some()) {
            match question {
                Question::Password(check) => self.logins.submit(link, check),
                Question::Backend(question) => self.inquiries.submit(link, question),
            }
        }
    }

    fn close(&mut self, link: LinkId) {
        let token = Token(link.0);
        self.cancel_translation(token);
        let stream = self.slab.get_mut(key(token)).filter(|stream| stream.token == token);
        let Some(stream) = stream else { return self.pipes.close(link) };
        if let Some(listener) = stream.listener.take() {
            self.counts[listener.get()] -= 1;
        }
        (stream.connection, stream.input) = (None, InputState::Wanted);
        self.logins.cancel(link);
        self.inquiries.cancel(link);
        if !stream.end_output(&mut self.failed_handshakes) {
            self.remove(token);
        } else {
            let bytes = stream.unsent();
            self.lingering.push_back((self.now + LINGER, token, bytes));
            self.lingering_bytes += bytes;
            self.schedule(token);
        }
        self.expire(self.now);
    }
}

#[inline]
fn key(token: Token) -> Id<ClientStream> {
    Id::at(token.0 & ((1 << KEY_BITS) - 1))
}

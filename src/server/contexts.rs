//! The connected sockets, and what the loop knows of each one's readiness.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Duration;

use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use slab::Slab;

use super::logins::Logins;
use crate::broker::{Challenge, Connection, LinkId, Links, Time};

/// How long a closed connection's input is still read and discarded. Closing a socket with unread
/// input resets it, and the client could then lose the packet that says why.
const LINGER: Duration = Duration::from_secs(1);
/// Past this many lingering sockets the oldest goes, so that they cannot use up the descriptors.
const MAX_LINGERING: usize = 1024;

/// A token is a slab key with a generation above it. The top bit is left for other sources.
const KEY_BITS: u32 = usize::BITS * 2 / 3;
const GENERATIONS: usize = 1 << (usize::BITS - KEY_BITS - 1);

pub(super) struct Context {
    stream: TcpStream,
    token: Token,
    /// `None` once the broker is done with it, and it only lingers.
    pub(super) connection: Option<Connection>,
    /// The index of its listener.
    listener: u16,
    pub(super) input: Input,
    /// Whether the socket may have input. Events come only on a change, so this must be kept.
    readable: bool,
    /// Whether the end of the input is on its way, which a short read would not show.
    ending: bool,
    /// Whether it is in the queue of contexts that are due a turn.
    queued: bool,
    /// Its password check, which is called off if this is dropped.
    pub(super) challenge: Option<Arc<Challenge>>,
}

/// Whether the broker wants more of a connection's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Input {
    Wanted,
    /// It has bytes left from the last turn.
    Unfinished,
    /// Likewise, but not until the socket can be written.
    Paused,
    /// Likewise, but not until its password has been checked.
    Waiting,
}

/// The outcome of [`Context::read`].
pub(super) enum Received {
    Bytes(usize),
    Nothing,
    End,
}

impl Context {
    pub(super) fn read(&mut self, buffer: &mut [u8]) -> Received {
        if !self.readable {
            return Received::Nothing;
        }
        match self.stream.read(buffer) {
            Ok(0) => Received::End,
            Ok(count) => {
                // A short read emptied the socket, so more input will bring a new event.
                self.readable = count == buffer.len() || self.ending;
                Received::Bytes(count)
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Received::Nothing,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.readable = false;
                Received::Nothing
            }
            Err(_) => Received::End,
        }
    }

    /// Notes an event, or a write error, that says there is something to read.
    pub(super) fn may_read(&mut self, ending: bool) {
        self.readable = true;
        self.ending |= ending;
    }

    /// Whether the peer has hung up and left nothing to read.
    pub(super) fn is_deserted(&self) -> bool {
        self.ending && !matches!(self.stream.peek(&mut [0]), Ok(1))
    }

    fn wants_turn(&self) -> bool {
        match self.input {
            Input::Wanted => self.readable,
            Input::Unfinished => true,
            Input::Paused | Input::Waiting => false,
        }
    }
}

/// Every connected socket.
pub(super) struct Contexts {
    slab: Slab<Context>,
    generation: usize,
    /// Those that are due a turn, in order. Some may have gone.
    ready: VecDeque<Token>,
    /// Those that linger, oldest first, each with the end of its time. Some may have gone.
    lingering: VecDeque<(Time, Token)>,
    /// How many connections each listener has.
    counts: Vec<usize>,
    pub(super) now: Time,
    pub(super) logins: Logins,
}

impl Contexts {
    pub(super) fn new(listeners: usize, logins: Logins) -> Self {
        Self {
            slab: Slab::new(),
            generation: 0,
            ready: VecDeque::new(),
            lingering: VecDeque::new(),
            counts: vec![0; listeners],
            now: Time::ZERO,
            logins,
        }
    }

    /// Registers a socket, once and for both directions, and has `accept` tell the broker of it.
    pub(super) fn insert(
        &mut self,
        registry: &Registry,
        mut stream: TcpStream,
        listener: usize,
        accept: impl FnOnce(LinkId) -> Connection,
    ) -> io::Result<()> {
        self.generation = (self.generation + 1) % GENERATIONS;
        let token = Token(self.generation << KEY_BITS | self.slab.vacant_key());
        registry.register(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
        self.counts[listener] += 1;
        self.slab.insert(Context {
            stream,
            token,
            connection: Some(accept(LinkId(token.0))),
            listener: listener as u16,
            input: Input::Wanted,
            readable: false,
            ending: false,
            queued: false,
            challenge: None,
        });
        Ok(())
    }

    /// `None` if the token is from an earlier holder of its slot.
    #[inline]
    pub(super) fn get_mut(&mut self, token: Token) -> Option<&mut Context> {
        self.slab.get_mut(key(token)).filter(|context| context.token == token)
    }

    /// Closes a socket that the broker is done with.
    pub(super) fn remove(&mut self, token: Token) {
        if self.get_mut(token).is_some() {
            self.slab.remove(key(token));
        }
    }

    /// Queues a context for a turn, if it wants one.
    #[inline]
    pub(super) fn schedule(&mut self, token: Token) {
        if let Some(context) = self.get_mut(token).filter(|it| !it.queued && it.wants_turn()) {
            context.queued = true;
            self.ready.push_back(token);
        }
    }

    #[inline]
    pub(super) fn ready(&self) -> usize {
        self.ready.len()
    }

    #[inline]
    pub(super) fn next_ready(&mut self) -> Option<(Token, &mut Context)> {
        let token = self.ready.pop_front()?;
        let context = self.get_mut(token)?;
        context.queued = false;
        Some((token, context))
    }

    pub(super) fn count(&self, listener: usize) -> usize {
        self.counts[listener]
    }

    pub(super) fn is_empty(&self) -> bool {
        self.slab.is_empty()
    }

    /// When the next lingering socket is to be closed.
    pub(super) fn deadline(&self) -> Time {
        self.lingering.front().map_or(Time::NEVER, |&(until, _)| until)
    }

    /// Closes the sockets that have lingered for long enough by `time`.
    pub(super) fn expire(&mut self, time: Time) {
        while let Some((_, token)) = self.lingering.pop_front_if(|&mut (until, _)| until <= time) {
            self.remove(token);
        }
    }
}

impl Links for Contexts {
    fn write(&mut self, link: LinkId, bytes: &[IoSlice<'_>]) -> usize {
        let token = Token(link.0);
        let Some(context) = self.get_mut(token) else { return 0 };
        let written = match bytes {
            [one] => context.stream.write(one),
            _ => send_vectored(&context.stream, bytes),
        };
        match written {
            Ok(count) => count,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            // The link is dead, but what the client sent before that must still be read.
            Err(_) => {
                context.may_read(true);
                if context.input == Input::Paused {
                    context.input = Input::Unfinished;
                }
                _ = context.stream.shutdown(Shutdown::Read);
                self.schedule(token);
                bytes.iter().map(|slice| slice.len()).sum()
            }
        }
    }

    fn verify(&mut self, link: LinkId, challenge: Challenge) {
        let challenge = Arc::new(challenge);
        if let Some(context) = self.get_mut(Token(link.0)).filter(|it| it.connection.is_some()) {
            context.challenge = Some(Arc::clone(&challenge));
            self.logins.submit(link, &challenge);
        }
    }

    fn close(&mut self, link: LinkId) {
        let token = Token(link.0);
        let Some(context) = self.get_mut(token) else { return };
        let listener = usize::from(context.listener);
        (context.connection, context.challenge, context.input) = (None, None, Input::Wanted);
        if context.ending || context.stream.shutdown(Shutdown::Write).is_err() {
            self.remove(token);
        } else {
            self.lingering.push_back((self.now + LINGER, token));
            self.schedule(token);
        }
        self.counts[listener] -= 1;
        if self.lingering.len() > MAX_LINGERING
            && let Some((_, oldest)) = self.lingering.pop_front()
        {
            self.remove(oldest);
        }
    }
}

/// `writev` would raise SIGPIPE in a program that embeds the broker and does not ignore it.
fn send_vectored(stream: &TcpStream, bytes: &[IoSlice<'_>]) -> io::Result<usize> {
    socket2::SockRef::from(stream).send_vectored_with_flags(bytes, libc::MSG_NOSIGNAL)
}

#[inline]
fn key(token: Token) -> usize {
    token.0 & ((1 << KEY_BITS) - 1)
}

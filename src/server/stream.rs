//! One connected socket: reading it, and what the loop knows of its readiness.

#[cfg(feature = "tls")]
mod handshake;
mod output;
mod stomp;

use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::num::NonZeroU16;

use mio::Token;
use socket2::Socket;

#[cfg(feature = "tls")]
pub(super) use self::handshake::Step;
pub(super) use self::output::Staged;
use super::filters::{Filters, TlsProgress, Transport, TunnelState};
use super::read_batch::{Received, SLOT, Slot};
use crate::broker::{Broker, ConnectionHandle, Peer, RefusalCause};
use crate::transport::{FilterScratch, MAX_HELD};

const READ_BUFFER: usize = 256 * 1024;
/// The size of a read under a rate limit. Input that has been read and must wait counts against
/// `input_budget`.
const PACED_READ: usize = 16 * 1024;
const _: () = assert!(READ_BUFFER >= MAX_HELD + PACED_READ);

pub(super) struct ClientStream {
    socket: Socket,
    /// `None` for plain MQTT, and for a socket that lingers with nothing left to send.
    filters: Option<Box<Filters>>,
    pub(super) token: Token,
    /// `None` once the broker has closed the connection, and the socket only lingers.
    pub(super) connection: Option<ConnectionHandle>,
    /// The listener, for as long as this stream counts toward its `max_connections`.
    pub(super) listener: Option<ListenerIndex>,
    pub(super) input: InputState,
    /// Whether the socket may have input. Events are edge-triggered, so this must be remembered.
    readable: bool,
    /// Whether the end of the input is on its way, which a short read would not show.
    ending: bool,
    /// Whether the socket's last read would have fitted a slot of a batch.
    reads_little: bool,
    /// Whether the stream is in a queue of streams that are due a turn.
    pub(super) queued: bool,
}

/// A listener's place in the configuration, plus one, so that an `Option` of it takes two bytes.
#[derive(Clone, Copy)]
pub(super) struct ListenerIndex(NonZeroU16);

impl ListenerIndex {
    pub(super) fn new(index: usize) -> Self {
        Self(NonZeroU16::MIN.saturating_add(index as u16))
    }

    pub(super) fn get(self) -> usize {
        usize::from(self.0.get() - 1)
    }
}

/// Whether the broker wants more of a connection's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum InputState {
    Wanted,
    /// The broker has input left from the last turn.
    Unfinished,
    /// The broker has input left, and will go on once the socket is writable. Or a translator has,
    /// and will go on in one of its turns.
    Paused,
    /// The broker has input left, and will go on once the login has been checked.
    Waiting,
    /// The TLS handshake waits for a worker, or is with one.
    Handshaking,
    /// The listener has closed or would now refuse this client, so the connection is about to
    /// close.
    Expelled,
    /// A tunnel's header waits for the node to act on it.
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    Diverted,
}

/// The outcome of [`ClientStream::read`].
pub(super) enum ReadResult<'a> {
    Bytes(&'a [u8]),
    /// The bytes are STOMP, and the translator has them.
    Frames,
    /// The socket has input for its TLS handshake, which must wait for a worker.
    #[cfg_attr(not(feature = "tls"), expect(dead_code))]
    Handshake {
        client: Peer,
        has_begun: bool,
    },
    Nothing,
    End,
}

/// Buffers that all connections share. Packets are parsed in place.
pub(super) struct ReadBuffers {
    wire: Box<[u8]>,
    scratch: FilterScratch,
}

impl ReadBuffers {
    pub(super) fn new() -> Self {
        Self { wire: vec![0; READ_BUFFER].into(), scratch: FilterScratch::default() }
    }
}

impl ClientStream {
    pub(super) fn new(
        socket: Socket,
        filters: Option<Box<Filters>>,
        token: Token,
        connection: ConnectionHandle,
        listener: ListenerIndex,
    ) -> Self {
        Self {
            socket,
            filters,
            token,
            connection: Some(connection),
            listener: Some(listener),
            input: InputState::Wanted,
            readable: false,
            ending: false,
            reads_little: false,
            queued: false,
        }
    }

    /// Whether the stream's next turn begins with a read that can be one of a batch. No read up
    /// to the first MQTT bytes is, so a peek at a silent connection shows whether it has sent
    /// anything.
    #[inline]
    pub(super) fn can_read_in_batch(&self) -> bool {
        self.reads_little && self.readable && self.input == InputState::Wanted
    }

    /// Gives the next MQTT bytes, from the slot that a batch has read or else from the socket.
    /// Before the first bytes, tells `broker` what the filters have learned about the client.
    #[inline]
    pub(super) fn read<'a>(
        &mut self,
        slot: Option<Slot<'a>>,
        buffers: &'a mut ReadBuffers,
        broker: &mut Broker,
    ) -> ReadResult<'a> {
        let most = if broker.limits_rates() { PACED_READ } else { READ_BUFFER };
        let (Some(filters), Some(connection)) = (&self.filters, self.connection) else {
            let (buffer, received) = slot.unwrap_or_else(|| {
                let received = self.read_socket(&mut buffers.wire[..most]);
                (&buffers.wire, received)
            });
            return match received {
                Received::Bytes(len) => ReadResult::Bytes(&buffer[..len]),
                Received::Nothing => ReadResult::Nothing,
                Received::End => ReadResult::End,
            };
        };
        if filters.stomp.as_ref().is_some_and(|it| !it.translator.wants_input()) {
            self.input = InputState::Paused;
            return ReadResult::Nothing;
        } else if filters.stack.end().is_some() {
            return ReadResult::End;
        }
        #[cfg(feature = "tls")]
        if filters.handshake().is_some() {
            return self.approach_handshake(connection, buffers, broker);
        }
        let held = filters.stack.restore(&mut buffers.wire);
        let space = &mut buffers.wire[held..READ_BUFFER.min(held + most)];
        if let Some((bytes, Received::Bytes(len))) = slot {
            space[..len].copy_from_slice(&bytes[..len]);
        }
        let len = match slot.map_or_else(|| self.read_socket(space), |(_, received)| received) {
            Received::Bytes(fresh) => held + fresh,
            Received::Nothing => return ReadResult::Nothing,
            Received::End => return ReadResult::End,
        };
        let filters = self.filters.as_mut().expect("it had them a moment ago");
        let bytes = filters.stack.receive(&mut buffers.wire[..len], &mut buffers.scratch);
        self.report(bytes, connection, broker)
    }

    /// Follows up input that the filters have taken, and in which they found these `bytes`. The
    /// broker is told what they have learned and what they hold, and the client gets their answer.
    #[inline]
    pub(super) fn report<'a>(
        &mut self,
        bytes: &'a [u8],
        connection: ConnectionHandle,
        broker: &mut Broker,
    ) -> ReadResult<'a> {
        let Some(filters) = &mut self.filters else { return ReadResult::Nothing };
        // Report the end of the input in a later turn, after the bytes that came before it.
        self.readable |= filters.stack.end().is_some();
        if !bytes.is_empty()
            && let Some(introduction) = filters.take_introduction(broker.settings())
        {
            broker.introduce(connection, introduction);
        }
        // A batch would read a STOMP client whether or not its translator wants input.
        self.reads_little &= filters.is_introduced() && filters.stomp.is_none();
        if let Some(stomp) = &mut filters.stomp {
            stomp.translator.receive(bytes);
            return ReadResult::Frames;
        }
        if let Some((stage, client)) = filters.take_stage() {
            broker.transport_reached(connection, stage, client);
        }
        if let Some(bytes) = filters.take_holding() {
            broker.transport_holds(connection, bytes);
        }
        self.flush();
        if bytes.is_empty() { ReadResult::Nothing } else { ReadResult::Bytes(bytes) }
    }

    #[inline]
    fn read_socket(&mut self, buffer: &mut [u8]) -> Received {
        if !self.readable {
            return Received::Nothing;
        }
        let outcome = self.socket.read(buffer);
        self.note_read(outcome, buffer.len())
    }

    /// Notes the outcome of a read into a buffer of this size.
    #[inline]
    pub(super) fn note_read(&mut self, outcome: io::Result<usize>, size: usize) -> Received {
        match outcome {
            Ok(count @ 1..) => {
                // A short read emptied the socket, so more input will bring a new event.
                self.readable = count == size || self.ending;
                self.reads_little = count < SLOT;
                Received::Bytes(count)
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Received::Nothing,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.readable = false;
                Received::Nothing
            }
            Ok(0) | Err(_) => {
                self.ending = true;
                Received::End
            }
        }
    }

    /// Whether the client passes the TLS files that its listener has now.
    pub(super) fn passes(&mut self, transport: &Transport) -> bool {
        self.filters.as_mut().is_none_or(|filters| filters.passes(transport))
    }

    pub(super) fn socket(&self) -> &Socket {
        &self.socket
    }

    /// `None` unless this is a tunnel from another node.
    pub(super) fn tunnel(&self) -> Option<TunnelState> {
        self.filters.as_ref()?.tunnel
    }

    pub(super) fn set_tunnel(&mut self, state: TunnelState) {
        self.filters.iter_mut().for_each(|filters| filters.tunnel = Some(state));
    }

    #[cfg(feature = "cluster")]
    pub(super) fn into_parts(mut self) -> (Socket, Option<Box<Filters>>) {
        self.filters.iter_mut().for_each(|filters| filters.forget_holding());
        (self.socket, self.filters)
    }

    /// Notes an event, or a write error, that says there is something to read.
    pub(super) fn may_read(&mut self, ending: bool) {
        self.readable = true;
        self.ending |= ending;
    }

    /// Whether the peer has hung up, whatever it has left to read.
    pub(super) fn is_ending(&self) -> bool {
        self.ending
    }

    /// Whether the peer has hung up and left nothing to read, in the socket or in a translator.
    pub(super) fn has_hung_up(&self) -> bool {
        let stomp = || self.filters.as_ref()?.stomp.as_ref();
        self.ending
            && !matches!(self.socket.peek(&mut [MaybeUninit::uninit()]), Ok(1))
            && !stomp().is_some_and(|it| it.translator.has_pipelined())
    }

    /// Whether the client has hung up before its hello was answered. Many do in a reconnect storm,
    /// and no signature is spent on them.
    #[inline]
    pub(super) fn has_abandoned_handshake(&self) -> bool {
        let progress = || self.filters.as_ref()?.handshake();
        self.ending && progress().is_some_and(|it| it != TlsProgress::Answered)
    }

    /// As [`Filters::refusal`].
    pub(super) fn refusal(&self) -> Option<(Peer, RefusalCause, String)> {
        self.filters.as_ref()?.refusal()
    }

    pub(super) fn wants_turn(&self) -> bool {
        match self.input {
            InputState::Wanted => self.readable,
            InputState::Unfinished => true,
            InputState::Paused
            | InputState::Waiting
            | InputState::Handshaking
            | InputState::Expelled
            | InputState::Diverted => false,
        }
    }
}

//! One stream's turn: its input goes to the broker, whose answer says when to read it again.

use mio::Token;

use super::read_batch::Slot;
use super::stream::{ClientStream, InputState, ReadBuffers, ReadResult};
use super::streams::ClientStreams;
use crate::broker::{Broker, ConnectionHandle, Reading};

/// Gives a stream its turn. `slot` is what a batch has read for it.
#[inline]
pub(super) fn read(
    token: Token,
    slot: Option<Slot<'_>>,
    streams: &mut ClientStreams,
    buffers: &mut ReadBuffers,
    broker: &mut Broker,
) {
    let Some(stream) = streams.begin_turn(token) else { return };
    let received = match stream.input {
        InputState::Wanted => stream.read(slot, buffers, broker),
        InputState::Unfinished => ReadResult::Bytes(&[]),
        InputState::Paused
        | InputState::Waiting
        | InputState::Handshaking
        | InputState::Expelled
        | InputState::Diverted => return,
    };
    deliver(token, received, stream.connection, streams, broker);
}

/// Acts on what a stream has received, and queues the stream again if it needs another turn.
#[inline(always)]
pub(super) fn deliver(
    token: Token,
    received: ReadResult<'_>,
    connection: Option<ConnectionHandle>,
    streams: &mut ClientStreams,
    broker: &mut Broker,
) {
    match (received, connection) {
        #[cfg(feature = "cluster")]
        (ReadResult::Bytes(bytes), Some(_)) if streams.intercepts(token, bytes) => return,
        (ReadResult::Bytes(bytes), Some(connection)) => {
            let reading = broker.receive(connection, bytes, streams);
            if let Some(stream) = streams.get_mut(token) {
                stream.input = match reading {
                    Reading::Continue | Reading::Stop => InputState::Wanted,
                    Reading::Yield => InputState::Unfinished,
                    Reading::Pause => {
                        if stream.is_ending() {
                            broker.hung_up(connection);
                        }
                        InputState::Paused
                    }
                    Reading::Wait if stream.has_hung_up() && !broker.has_pipelined(connection) => {
                        broker.lost(connection);
                        InputState::Waiting
                    }
                    Reading::Wait => InputState::Waiting,
                };
            }
        }
        (ReadResult::Frames, Some(_)) => return translate(token, streams, broker),
        (ReadResult::Handshake { client, has_begun }, Some(connection)) => {
            broker.pause_clock(connection);
            streams.queue_handshake(token, client, has_begun);
        }
        (ReadResult::End, Some(connection)) => return lose(token, connection, streams, broker),
        (ReadResult::End, None) => return streams.remove(token),
        _ => {}
    }
    streams.schedule(token);
}

/// Gives a STOMP connection's translator a turn, and the broker what comes of that.
#[inline(never)]
pub(super) fn translate(token: Token, streams: &mut ClientStreams, broker: &mut Broker) {
    let now = streams.now;
    let Some(stream) = streams.get_mut(token) else { return };
    let Some(connection) = stream.connection else { return };
    let Some((turn, holding)) = stream.translate(now) else { return };
    // The broker may have been waiting for room that the socket will never have.
    if stream.stomp().is_some_and(|it| it.translator.is_ending()) {
        broker.writable(connection);
    }
    holding.into_iter().for_each(|bytes| broker.transport_holds(connection, bytes));
    turn.prefetch.iter().for_each(|prefetch| broker.set_prefetch(connection, prefetch));
    // Even with no packets, this tells the broker that the client is alive.
    deliver(token, ReadResult::Bytes(&turn.packets), Some(connection), streams, broker);
    turn.failure.into_iter().for_each(|cause| broker.fail(connection, cause));
    streams.get_mut(token).into_iter().for_each(ClientStream::flush);
    streams.set_translation(token);
    streams.schedule(token);
}

/// Tells the broker that a stream's input has ended, and why if that was in a handshake.
#[inline(never)]
pub(super) fn lose(
    token: Token,
    connection: ConnectionHandle,
    streams: &mut ClientStreams,
    broker: &mut Broker,
) {
    if let Some((peer, cause, reason)) = streams.get_mut(token).and_then(|it| it.refusal()) {
        broker.handshake_failed(connection, peer, (cause, &reason));
    }
    broker.lost(connection);
}

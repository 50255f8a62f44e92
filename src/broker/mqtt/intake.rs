//! Cutting a connection's byte stream into packets, in place wherever a packet arrived whole.

use super::{Handler, screen};
use crate::broker::base::{CloseReason, ConnectionId};
use crate::broker::link::{Links, Phase};
use crate::codec::{Connect, Header, Kind};
use crate::journal::DiskState;

/// A buffer this small is kept for the next packet that a read splits.
const SPARE_CAPACITY: usize = 4096;

/// What the caller is to do about a connection's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Reading {
    /// Go on reading.
    Continue,
    /// The connection has had its turn. In the next, call
    /// [`Broker::receive`](crate::broker::Broker::receive) with no bytes.
    Yield,
    /// The client's replies are not getting out, it is over its rate, or its last packet has no
    /// answer yet. Make that call after
    /// [`Broker::writable`](crate::broker::Broker::writable) or [`Links::resume`].
    Pause,
    /// The client's login is being checked. Make that call after
    /// [`Broker::answer`](crate::broker::Broker::answer).
    Wait,
    /// The connection is about to be closed.
    Stop,
}

impl Handler<'_> {
    /// Takes all of these bytes from a connection, and acts on as many as the fuel allows.
    #[inline]
    pub(in crate::broker) fn receive(
        &mut self,
        id: ConnectionId,
        bytes: &[u8],
        links: &mut dyn Links,
    ) -> Reading {
        let connection = &mut self.cx.connections[id];
        if connection.phase() == Phase::Closed {
            return Reading::Stop;
        }
        connection.inbound_mut().begin_turn(self.cx.now);
        self.cx.counters.bytes_received += bytes.len() as u64;
        let outcome = self.read(id, bytes, links);
        if let Err(reason) = outcome {
            self.close(id, reason);
        }
        self.enforce_input_budget();
        match (outcome, self.cx.connections[id].phase()) {
            (Ok(reading), Phase::Open(_)) => reading,
            (Ok(reading), Phase::Connecting) => {
                self.cx.connections.note_spoken(id);
                reading
            }
            _ => Reading::Stop,
        }
    }

    /// Handles the packets in what the connection left unread and in `fresh`, and keeps the rest.
    fn read(
        &mut self,
        id: ConnectionId,
        mut fresh: &[u8],
        links: &mut dyn Links,
    ) -> Result<Reading, CloseReason> {
        if let Some(mut unread) = self.cx.connections[id].inbound_mut().take_unread() {
            complete_packet(&mut unread, &mut fresh)?;
            let mut rest = &unread[..];
            let reading = self.read_packets(id, &mut rest, links)?;
            if reading != Reading::Continue || !rest.is_empty() {
                unread.drain(..unread.len() - rest.len());
                unread.extend_from_slice(fresh);
                self.cx.connections[id].inbound_mut().keep_unread(unread);
                // Whole packets may have been added just now.
                let more = reading == Reading::Continue && !fresh.is_empty();
                return Ok(if more { Reading::Yield } else { reading });
            }
            if unread.capacity() <= SPARE_CAPACITY {
                unread.clear();
                self.scratch.unread = unread;
            }
        }
        let reading = self.read_packets(id, &mut fresh, links)?;
        if !fresh.is_empty() {
            let mut unread = std::mem::take(&mut self.scratch.unread);
            unread.extend_from_slice(fresh);
            self.cx.connections[id].inbound_mut().keep_unread(unread);
        }
        Ok(reading)
    }

    /// Handles whole packets from the front of `stream` until there are none or the turn must end.
    fn read_packets(
        &mut self,
        id: ConnectionId,
        stream: &mut &[u8],
        links: &mut dyn Links,
    ) -> Result<Reading, CloseReason> {
        let mut client = self.cx.connections[id].client();
        if client.is_none() {
            screen::check_start(stream)?;
        }
        while let Some(&first_byte) = stream.first() {
            // In an AUTH exchange, the CONNECT has come and the client has not logged in.
            let has_connected = client.is_some()
                || self.cx.connections[id].credentials().is_some_and(|it| it.connect().is_some());
            screen::check_kind(Kind::of(first_byte), has_connected)?;
            let Some(header) = Header::parse(stream)? else { break };
            // The version is learned first, so that the client can read any refusal.
            if !has_connected && let Ok(version) = Connect::version_of(stream) {
                self.cx.connections[id].set_version(version);
            }
            screen::check_size(self.cx.settings, header)?;
            let Some(frame) = header.frame(stream) else { break };
            if let Some(reading) = self.must_stop(id) {
                return Ok(reading);
            }
            if let Some(client) = client.filter(|_| frame.kind() == Kind::Subscribe)
                && self.sessions.peers().is_some()
            {
                if self.cx.connections[id].inbound().subscribes_until() <= self.cx.now {
                    self.cx.fuel.spend_bytes(header.packet_len());
                    *stream = &stream[header.packet_len()..];
                    continue;
                } else if self.operation(|this| this.awaits_peers(client, stream)) {
                    return Ok(Reading::Pause);
                }
            }
            let (cx, len) = (&mut self.cx, header.packet_len());
            let is_paced = cx.settings.limits_rates() && frame.kind() == Kind::Publish;
            if is_paced && let Err(until) = cx.connections.spend_rate(id, len, cx.settings, cx.now)
            {
                cx.connections.throttle(id, until);
                cx.counters.throttled += 1;
                return Ok(Reading::Pause);
            }
            cx.fuel.spend_bytes(len);

            if let Some(client) = client {
                let is_traced = cx.tracer.follows(id);
                if is_traced {
                    cx.tracer.frame(id, frame, client.version);
                }
                // A handler may take the packets that follow too, which a trace must not miss.
                let offered = if is_traced { len } else { stream.len() };
                let mut rest = &stream[..offered];
                self.operation(|this| this.handle_packet(client, frame, &mut rest))?;
                *stream = &stream[offered - rest.len()..];
            } else if let Some(count) = self.scratch.directs_to {
                return self.direct(id, frame, count).map(|()| Reading::Pause);
            } else if self.operation(|this| this.handle_login(id, frame))? {
                *stream = &stream[len..];
                client = self.cx.connections[id].client();
            } else {
                return Ok(Reading::Wait);
            }
            self.cx.connections.relieve(self.cx.now, links);
        }
        Ok(Reading::Continue)
    }

    /// Why a connection's next packet has to wait, if it has to.
    #[inline]
    fn must_stop(&mut self, id: ConnectionId) -> Option<Reading> {
        let (connection, journal) = (&mut self.cx.connections[id], &*self.cx.journal);
        let outbound = connection.outbound();
        // When writes fail, the client's publishes are held instead, so that its pings are still
        // read.
        let outruns_disk = || journal.is_congested() && journal.disk() < DiskState::Reserve;
        if connection.inbound().waits() {
            Some(Reading::Pause)
        } else if outbound.awaits_store() && (outbound.has_too_many_replies() || outruns_disk()) {
            connection.inbound_mut().pause_for_store();
            Some(Reading::Pause)
        } else if outbound.has_too_many_replies() {
            // A link that is not blocked may take the whole chain, and would then never report
            // room.
            Some(if outbound.is_blocked() { Reading::Pause } else { Reading::Yield })
        } else {
            self.cx.fuel.is_spent().then_some(Reading::Yield)
        }
    }
}

/// Moves over as much of `fresh` as the packet at the start of `unread` lacks.
///
/// The buffer grows with the bytes that arrive, never with the length that was declared.
fn complete_packet(unread: &mut Vec<u8>, fresh: &mut &[u8]) -> Result<(), CloseReason> {
    loop {
        let wanted = Header::parse(unread)?.map_or(unread.len() + 1, Header::packet_len);
        let (part, rest) = fresh.split_at(wanted.saturating_sub(unread.len()).min(fresh.len()));
        if part.is_empty() {
            return Ok(());
        }
        let needed = unread.len() + part.len();
        if needed > unread.capacity() {
            unread.reserve_exact(wanted.min(2 * needed) - unread.len());
        }
        unread.extend_from_slice(part);
        *fresh = rest;
    }
}

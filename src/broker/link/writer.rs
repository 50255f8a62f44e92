//! Appending packets to one connection's chain, and holding them back for the store.

use std::io::IoSlice;
use std::ops::Deref;
use std::rc::Rc;

use super::aliases::Alias;
use super::outbound::{Outbound, SharedOutput};
use crate::broker::base::{Extras, SHARE_FROM, SharedMessage, TraceEvent, Tracer};
use crate::codec::{Ack, AckKind, Packet, Property, Publish, QoS};
use crate::journal::Ticket;
use crate::time::Time;

/// One connection's sending half, with what all of them share.
pub(crate) struct Writer<'a> {
    outbound: &'a mut Outbound,
    shared: &'a mut SharedOutput,
}

impl Deref for Writer<'_> {
    type Target = Outbound;

    #[inline]
    fn deref(&self) -> &Outbound {
        self.outbound
    }
}

/// Room and scheduling.
impl<'a> Writer<'a> {
    #[inline]
    pub(super) fn new(outbound: &'a mut Outbound, shared: &'a mut SharedOutput) -> Self {
        Self { outbound, shared }
    }

    /// Whether the chain can take a new message. The margin lets a run that has begun finish
    /// unqueued.
    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        !self.blocked && self.chain.len() < 2 * self.shared.water
    }

    /// Whether the chain can take a message that has been waiting.
    #[inline]
    pub(crate) fn wants_backlog(&self) -> bool {
        !self.blocked && self.chain.len() < self.shared.water
    }

    /// Whether all chains together are due to be flushed.
    #[inline]
    pub(crate) fn is_overfull(&self) -> bool {
        self.shared.is_overfull()
    }

    /// Asks for the connection's backlog to be served, unless it waits for its link or the store.
    #[inline]
    pub(crate) fn schedule(&mut self) {
        if !self.runnable && (self.wants_backlog() || !self.blocked && !self.is_gated()) {
            self.outbound.runnable = true;
            self.shared.runnable.push_back(self.outbound.id);
        }
    }

    /// Notes that a message of this size has joined the backlog, which lengthens its next turn.
    #[inline]
    pub(crate) fn note_queued(&mut self, size: usize) {
        self.outbound.inflow += if self.blocked { 0 } else { size };
        self.schedule();
    }

    /// Notes that the client has taken something, or has just begun to be owed it.
    #[inline]
    pub(crate) fn note_progress(&mut self, now: Time) {
        self.outbound.last_progress = now;
    }
}

/// Packets.
impl Writer<'_> {
    /// Appends a PUBLISH, or returns false if it exceeds the client's Maximum Packet Size.
    ///
    /// `share` gives the message that `publish` was made from, if its tail is large.
    #[inline(always)]
    pub(crate) fn publish(
        &mut self,
        mut publish: Publish<'_>,
        extras: Extras<'_>,
        share: impl FnOnce() -> Rc<SharedMessage>,
    ) -> bool {
        let (outbound, SharedOutput { leading, pool, sent, .. }) =
            (&mut *self.outbound, &mut *self.shared);
        let (version, limit) = (outbound.version, outbound.max_packet_size as usize);
        extras.add_to(&mut publish, version, leading);
        let len = publish.encoded_len(version, leading.as_properties());
        if len > limit {
            return false;
        }
        // A new alias adds three bytes, and may lengthen two length fields.
        if let Some(aliases) = outbound.aliases.as_mut().filter(|_| len + 5 <= limit) {
            match aliases.assign(publish.topic) {
                Some(Alias::New(alias)) => leading.push(Property::TopicAlias(alias)),
                Some(Alias::Known(alias)) => {
                    leading.push(Property::TopicAlias(alias));
                    publish.topic = &[];
                }
                None => {}
            }
        }

        let before = outbound.chain.len();
        let chunk = outbound.chain.chunk(pool);
        publish.encode_head(version, leading.as_properties(), chunk);
        match publish.tail_len(version) {
            ..SHARE_FROM => publish.encode_tail(version, chunk),
            tail_len => outbound.chain.splice(share(), tail_len),
        }
        sent.add_publishes(publish.delivery.qos(), 1);
        self.grew(before);
        true
    }

    /// Has `write` append this many PUBLISH packets, each of which fits the client.
    #[inline(always)]
    pub(crate) fn publishes<T>(
        &mut self,
        qos: QoS,
        count: usize,
        write: impl FnOnce(&mut Vec<u8>) -> T,
    ) -> T {
        self.shared.sent.add_publishes(qos, count);
        self.append(write)
    }

    /// Sends an acknowledgement that has no properties, and so fits any client, once a batch is
    /// durable. The default ticket always is.
    #[inline]
    pub(crate) fn ack(&mut self, ack: Ack<'_>, after: Ticket, tracer: &mut Tracer) {
        if tracer.is_on() {
            tracer.packet(TraceEvent::Sent, self.id, &Packet::Ack(ack));
        }
        let version = self.version;
        self.acks(ack.kind, 1, after, |chunk| ack.encode(version, chunk));
    }

    /// Has `write` append this many acknowledgements, which go out once a batch is durable.
    #[inline(always)]
    pub(crate) fn acks(
        &mut self,
        kind: AckKind,
        count: usize,
        after: Ticket,
        write: impl FnOnce(&mut Vec<u8>),
    ) {
        self.shared.sent.add(kind, count);
        self.append_acks(after, write);
    }

    /// Appends a control packet, or returns false if it exceeds the client's Maximum Packet Size.
    pub(crate) fn control(&mut self, packet: &Packet<'_>, tracer: &mut Tracer) -> bool {
        let (version, limit) = (self.version, self.max_packet_size as usize);
        let encode = |chunk: &mut Vec<u8>| {
            let start = chunk.len();
            packet.encode(version, chunk);
            let fits = chunk.len() - start <= limit;
            if !fits {
                chunk.truncate(start);
            }
            fits
        };
        let fits = match packet {
            Packet::Ack(_) => self.append_acks(Ticket::default(), encode),
            _ => self.append(encode),
        };
        if fits {
            self.count(packet, tracer);
        }
        fits
    }

    /// Answers a ping, ahead of whatever waits for the store.
    pub(crate) fn pong(&mut self, tracer: &mut Tracer) {
        let Some(at) = self.gates.first().filter(|_| self.has_written) else {
            self.control(&Packet::PingResp, tracer);
            return;
        };
        let mut packet = Vec::new();
        Packet::PingResp.encode(self.version, &mut packet);
        self.outbound.chain.insert(at, &packet);
        self.outbound.gates.shift(packet.len() as isize);
        self.count(&Packet::PingResp, tracer);
        self.mark_dirty();
    }

    /// Acknowledgements keep their order [MQTT-4.6.0-2], so each also waits for the earlier ones.
    #[inline(always)]
    fn append_acks<T>(&mut self, after: Ticket, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        if after <= self.shared.durable && self.gates.ack_bytes() == 0 {
            return self.append(write);
        }
        let (acks, is_new) = self.outbound.gates.acks_after(after);
        if is_new {
            self.shared.gated.entry(after).or_default().push(self.outbound.id);
        }
        write(acks)
    }

    #[inline(always)]
    fn append<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let before = self.chain.len();
        let result = write(self.outbound.chain.chunk(&mut self.shared.pool));
        self.grew(before);
        result
    }

    fn count(&mut self, packet: &Packet<'_>, tracer: &mut Tracer) {
        self.shared.sent.add(packet.kind(), 1);
        if tracer.is_on() {
            tracer.packet(TraceEvent::Sent, self.id, packet);
        }
    }

    #[inline]
    fn grew(&mut self, before: usize) {
        let len = self.chain.len();
        self.shared.unflushed += len - before;
        self.mark_dirty();
        if len >= self.shared.water && !self.blocked {
            self.shared.full.push(self.outbound.id);
        }
    }

    #[inline]
    pub(super) fn mark_dirty(&mut self) {
        if !self.dirty {
            self.outbound.dirty = true;
            self.shared.dirty.push(self.outbound.id);
        }
    }
}

/// Gates.
impl Writer<'_> {
    /// Holds back what lies or comes past `at` in the chain, until a batch is durable.
    #[inline]
    pub(crate) fn gate_from(&mut self, at: usize, ticket: Ticket) {
        if ticket > self.shared.durable
            && let Some(ticket) = self.outbound.gates.add(at, ticket)
        {
            self.shared.gated.entry(ticket).or_default().push(self.outbound.id);
        }
    }

    /// Holds back whatever is appended from now on, until a batch is durable.
    #[inline]
    pub(crate) fn gate(&mut self, ticket: Ticket) {
        self.gate_from(self.unsent(), ticket);
    }

    /// Holds back this packet, which is appended next, until a batch is durable.
    pub(crate) fn gate_packet(&mut self, ticket: Ticket, packet: &Packet<'_>) {
        // An acknowledgement of a publish waits beside the chain if earlier ones do.
        if matches!(packet, Packet::Ack(_)) {
            self.commit_acks();
        }
        self.gate(ticket);
    }

    /// Holds back the whole chain until a batch is durable, or until the wait is
    /// [called off](Self::stop_delaying_connack).
    pub(super) fn delay_connack(&mut self, ticket: Ticket) {
        self.outbound.gates.delay_connack(Some(ticket));
        self.shared.gated.entry(ticket).or_default().push(self.outbound.id);
    }

    /// Returns whether the chain was held back.
    pub(super) fn stop_delaying_connack(&mut self) -> bool {
        let was_held = self.outbound.gates.delay_connack(None);
        if was_held {
            self.mark_dirty();
        }
        was_held
    }

    /// Moves the acknowledgements that wait into the chain, behind gates, so that nothing that is
    /// appended later passes them.
    pub(super) fn commit_acks(&mut self) {
        while let Some((ticket, acks)) = self.outbound.gates.pop_acks(None) {
            self.gate(ticket);
            self.append(|chunk| chunk.extend_from_slice(&acks));
        }
    }

    /// Lets out what has waited for the batches that are now durable.
    pub(super) fn open_gates(&mut self) {
        let durable = self.shared.durable;
        while let Some((_, acks)) = self.outbound.gates.pop_acks(Some(durable)) {
            self.append(|chunk| chunk.extend_from_slice(&acks));
        }
        self.outbound.gates.open(durable);
        self.mark_dirty();
    }
}

/// The link.
impl Writer<'_> {
    /// Notes that the link has room again.
    pub(super) fn unblock(&mut self, now: Time) {
        (self.outbound.blocked, self.outbound.last_progress) = (false, now);
        self.mark_dirty();
    }

    /// Offers the chain to `write` as far as its first gate, unless the link is blocked.
    #[inline]
    pub(super) fn write(&mut self, now: Time, write: impl FnOnce(&[IoSlice<'_>]) -> usize) {
        let Self { outbound, shared } = self;
        let (before, offered) = (outbound.chain.len(), outbound.writable_len());
        if offered == 0 {
            return;
        }
        shared.unflushed = shared.unflushed.saturating_sub(offered);
        outbound.chain.write(offered, &mut shared.pool, write);
        let taken = before - outbound.chain.len();
        outbound.gates.shift(-(taken as isize));
        outbound.has_written = true;
        shared.bytes_sent += taken as u64;
        if taken < offered {
            (outbound.blocked, outbound.last_progress) = (true, now);
        }
    }

    /// Counts what a write has left: in the chain, and `in_link` bytes beyond it.
    #[inline]
    pub(super) fn recount(&mut self, in_link: usize) {
        if self.blocked || in_link > 0 || self.stuck.is_some() {
            let bytes = in_link + if self.blocked { self.chain.footprint() } else { 0 };
            self.outbound.stuck = (bytes > 0).then(|| Box::new(self.shared.stuck.charge(bytes)));
            self.shared.update_water();
        }
    }
}

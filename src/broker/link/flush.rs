//! Handing chains to their links: once a turn, and sooner for those that grow long.

use std::io::IoSlice;

use smallvec::SmallVec;

use super::caller::{LinkId, LinkWrite, Links};
use super::connection::{Connection, Phase};
use super::connections::Connections;
use super::outbound::{HIGH_WATER, MAX_UNFLUSHED};
use crate::broker::base::{ConnectionId, Packets, SessionId};
use crate::journal::Ticket;
use crate::time::Time;

/// While memory for output is scarce, a link that encodes is given no more than this at once.
const PIECE: usize = 4 * 1024;
/// How many chains are handed to the links together.
const BATCH: usize = 64;

impl Connections {
    /// Gives the caller all that the turn has for it, and removes the connections that have ended.
    pub(crate) fn flush(&mut self, now: Time, links: &mut dyn Links) {
        self.resumed.drain(..).for_each(|link| links.resume(link));
        self.questions.drain(..).for_each(|(link, question)| links.ask(link, question));
        self.write_dirty(now, links);
    }

    /// Writes the chains that should not wait for the end of the turn, if there are any.
    #[inline]
    pub(crate) fn relieve(&mut self, now: Time, links: &mut dyn Links) {
        if self.is_pressing() {
            self.write_pressing(now, links);
        }
    }

    #[inline(never)]
    fn write_pressing(&mut self, now: Time, links: &mut dyn Links) {
        if self.output.is_overfull() {
            return self.write_dirty(now, links);
        }
        while let Some(id) = self.output.full.pop() {
            self.write(id, now, links);
        }
    }

    fn write_dirty(&mut self, now: Time, links: &mut dyn Links) {
        let mut dirty =
            std::mem::replace(&mut self.output.dirty, std::mem::take(&mut self.flushing));
        self.output.full.clear();
        self.output.unflushed = 0;
        for ids in dirty.chunks(BATCH) {
            match ids {
                [id] => self.write(*id, now, links),
                _ => self.write_together(ids, now, links),
            }
            ids.iter().for_each(|&id| self.finish_flush(id, links));
        }
        dirty.clear();
        self.flushing = dirty;
    }

    /// Writes these connections' chains. Those that lie in one piece go in one call.
    fn write_together(&mut self, ids: &[ConnectionId], now: Time, links: &mut dyn Links) {
        let is_scarce = self.output.water < HIGH_WATER;
        let (mut writes, mut places) = (SmallVec::<[_; BATCH]>::new(), [None; BATCH]);
        for (&id, place) in ids.iter().zip(&mut places) {
            let Connection { outbound, link, .. } = &self.arena[id];
            let bytes = outbound.chain.contiguous(outbound.writable_len());
            let goes_in_pieces = is_scarce && outbound.filtered;
            if let Some(bytes) = bytes.filter(|it| !it.is_empty() && !goes_in_pieces) {
                *place = Some(writes.len() as u8);
                writes.push(LinkWrite { link: *link, bytes, taken: 0 });
            }
        }
        links.write_many(&mut writes);
        let taken: SmallVec<[_; BATCH]> = writes.into_iter().map(|write| write.taken).collect();
        for (&id, place) in ids.iter().zip(places) {
            match place {
                Some(at) => self.write_with(id, now, links, |_, _, _| taken[usize::from(at)]),
                None => self.write(id, now, links),
            }
        }
    }

    /// Notes that a connection has been flushed, and removes it if that was its last output.
    #[inline]
    fn finish_flush(&mut self, id: ConnectionId, links: &mut dyn Links) {
        let connection = &mut self.arena[id];
        connection.outbound.dirty = false;
        // The client can still read its last acknowledgements, if the store is quick.
        let waits = || connection.outbound.is_gated() && connection.alarm.at() != Time::NEVER;
        if connection.phase == Phase::Closed && !waits() {
            self.set_timer(id, Time::NEVER);
            links.close(self.arena.remove(id).link);
            self.output.update_water();
        }
    }

    /// Writes one connection's chain, as far as its link takes it.
    #[inline]
    pub(crate) fn write(&mut self, id: ConnectionId, now: Time, links: &mut dyn Links) {
        let in_pieces = self.output.water < HIGH_WATER && self.arena[id].outbound.filtered;
        self.write_with(id, now, links, |links, link, bytes| match in_pieces {
            true => write_in_pieces(link, bytes, links),
            false => links.write(link, bytes),
        });
    }

    /// Offers a connection's chain to `write`, and counts what is left.
    #[inline]
    fn write_with(
        &mut self,
        id: ConnectionId,
        now: Time,
        links: &mut dyn Links,
        write: impl FnOnce(&mut dyn Links, LinkId, &[IoSlice<'_>]) -> usize,
    ) {
        let link = self.arena[id].link;
        let mut writer = self.writer(id);
        writer.write(now, |bytes| write(links, link, bytes));
        writer.recount(if writer.filtered { links.unsent(link) } else { 0 });
    }

    /// Notes that a connection's link can take more. Returns the session to wake, if any.
    #[inline]
    pub(crate) fn note_writable(&mut self, id: ConnectionId, now: Time) -> Option<SessionId> {
        let mut writer = self.writer(id);
        if !writer.is_blocked() && writer.stuck_bytes() == 0 {
            return None;
        }
        writer.unblock(now);
        self.arena[id].session()
    }

    /// Notes how far the store has got, and returns the connections whose gates must be
    /// [opened](Self::open_gates). With `all`, those that wait for later batches are among them.
    pub(crate) fn note_durable(&mut self, durable: Ticket, all: bool) -> Vec<ConnectionId> {
        self.output.durable = durable;
        let (gated, mut waiting) = (&mut self.output.gated, Vec::new());
        while let Some(batch) = gated.first_entry().filter(|batch| *batch.key() <= durable) {
            waiting.append(&mut batch.remove());
        }
        waiting.extend(gated.values().take_while(|_| all).flatten());
        waiting
    }

    /// Lets out what a connection may now send, and reads it again. Returns the session to wake.
    pub(crate) fn open_gates(
        &mut self,
        id: ConnectionId,
        links: &mut dyn Links,
    ) -> Option<SessionId> {
        let connection = self.arena.get_mut(id)?;
        if std::mem::take(&mut connection.inbound.paused) {
            links.resume(connection.link);
        }
        self.writer(id).open_gates();
        self.arena[id].session()
    }

    /// How many connections are in line to have their backlog served.
    pub(crate) fn runnable(&self) -> usize {
        self.output.runnable.len()
    }

    /// Takes the next connection out of that line. Unless it has closed since, returns it with its
    /// session and with how many bytes its turn may send.
    ///
    /// The turn is longer by what has joined the backlog since the last. Whoever published that has
    /// paid for the time, and otherwise a reader that fell behind once would never catch up.
    pub(crate) fn next_runnable(&mut self) -> Option<(ConnectionId, SessionId, usize)> {
        let id = self.output.runnable.pop_front()?;
        let connection = self.arena.get_mut(id)?;
        connection.outbound.runnable = false;
        let session = connection.session()?;
        let inflow = std::mem::take(&mut connection.outbound.inflow);
        Some((id, session, HIGH_WATER + inflow.min(MAX_UNFLUSHED)))
    }

    /// How many connections the next flush has to write to, and how many new bytes.
    #[inline]
    pub(crate) fn unflushed(&self) -> (usize, usize) {
        (self.output.dirty.len(), self.output.unflushed)
    }

    /// Whether some chains should be written before the turn goes on.
    #[inline]
    pub(crate) fn is_pressing(&self) -> bool {
        !self.output.full.is_empty() || self.output.is_overfull()
    }

    /// Whether all chains together are due to be flushed.
    #[inline]
    pub(crate) fn is_overfull(&self) -> bool {
        self.output.is_overfull()
    }

    /// Whether there is nothing to serve or write.
    pub(crate) fn is_idle(&self) -> bool {
        self.output.runnable.is_empty() && self.output.dirty.is_empty()
    }

    /// How long one chain gets before it is flushed.
    #[inline]
    pub(crate) fn water(&self) -> usize {
        self.output.water
    }

    /// How much all chains together may take before they are flushed.
    #[inline]
    pub(crate) fn max_unflushed(&self) -> usize {
        self.output.max_unflushed
    }

    pub(crate) fn set_output_budget(&mut self, bytes: usize) {
        self.output.set_budget(bytes);
    }

    /// What is in use against `output_budget`.
    #[inline]
    pub(crate) fn output_bytes(&self) -> usize {
        self.output.stuck.used()
    }

    /// The packets that have been appended, and the bytes that the links have taken.
    pub(crate) fn sent(&self) -> (Packets, u64) {
        (self.output.sent, self.output.bytes_sent)
    }

    /// When [`trim_buffers`](Self::trim_buffers) next has work.
    pub(crate) fn trim_deadline(&self) -> Time {
        self.output.pool.deadline()
    }

    pub(crate) fn trim_buffers(&mut self, now: Time) {
        self.output.pool.trim(now);
    }
}

/// Writes in small pieces, so that a link that blocks is left with one piece at most.
#[cold]
fn write_in_pieces(link: LinkId, bytes: &[IoSlice<'_>], links: &mut dyn Links) -> usize {
    let mut total = 0;
    for piece in bytes.iter().flat_map(|slice| slice.chunks(PIECE)) {
        let taken = links.write(link, &[IoSlice::new(piece)]);
        total += taken;
        if taken < piece.len() {
            break;
        }
    }
    total
}

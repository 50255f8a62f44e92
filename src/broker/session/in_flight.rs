//! QoS 1 and 2 exchanges toward a client: packet ids, the window, and copies for resending.

use std::collections::VecDeque;
use std::mem;
use std::rc::Rc;

use crate::broker::fuel::Fuel;
use crate::broker::message::Stored;
use crate::broker::meter::{Charge, Meter};
use crate::broker::queue::Entry;
use crate::codec::{AckKind, PacketId, QoS};

/// Lines that together have room for no more than this are not worth shrinking.
const KEPT_CAPACITY: usize = 12;
/// What a message with a copy takes in the lines.
const PLACE: usize = size_of::<Exchange>() + size_of::<(PacketId, Entry)>();

/// How much may be unacknowledged at once.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Window {
    pub(crate) messages: u16,
    /// Each acknowledgement adds one to `messages`, up to this.
    pub(crate) ceiling: u16,
    pub(crate) payload_bytes: usize,
}

/// The exchanges that are under way. Each line is in the order of sending, so that the usual
/// acknowledgement finds its exchange at the front.
pub(crate) struct InFlight {
    pub(crate) window: Window,
    /// PUBLISH was sent on this connection.
    published: VecDeque<Exchange>,
    /// PUBREL was sent, on this connection or an earlier one.
    released: VecDeque<Exchange>,
    /// Of those in `published` that may have to be sent again. A session that ends with its
    /// connection never resends, so it keeps only ids.
    copies: Copies,
    /// For the places of the copies. A message that many sessions have in flight counts only once.
    places: Option<Charge>,
    payload_bytes: usize,
    next_id: PacketId,
    /// How many ids from `next_id` on are known to be free.
    free_run: u16,
}

#[derive(Clone, Copy)]
struct Exchange {
    id: PacketId,
    qos: QoS,
    payload_len: u32,
}

/// What an acknowledgement meant.
pub(crate) enum Receipt {
    /// It moved an exchange on, or ended it. The copy is no longer needed.
    Taken(Option<Entry>),
    /// It names no exchange, or repeats a step.
    Unknown,
    /// It is the wrong packet for that exchange.
    Wrong,
}

impl InFlight {
    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.len() < self.window.messages.into() && self.payload_bytes < self.window.payload_bytes
    }

    /// Makes ready for this many more messages, if the window has room for them all.
    #[inline]
    pub(crate) fn reserve(&mut self, messages: usize, payload_bytes: usize) -> bool {
        let fits = self.len() + messages <= self.window.messages.into()
            && self.payload_bytes + payload_bytes <= self.window.payload_bytes;
        if fits {
            self.published.reserve(messages);
        }
        fits
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.published.len() + self.released.len()
    }

    /// The id for the next new message: the next in turn that no exchange is using.
    ///
    /// There must be room, and nothing left to resend.
    #[inline]
    pub(crate) fn free_id(&mut self) -> PacketId {
        if self.free_run == 0 {
            self.find_free_run();
        }
        self.next_id
    }

    /// Uses up ids for messages that were discarded, which leaves a gap that the client can see.
    pub(crate) fn skip_ids(&mut self, count: u64) {
        let count = (count % u64::from(u16::MAX)) as u16;
        self.next_id = self.next_id.after(count);
        self.free_run = self.free_run.saturating_sub(count);
    }

    #[cold]
    fn find_free_run(&mut self) {
        let (from, ids) = (u32::from(self.next_id.get()), u32::from(u16::MAX));
        let distance = |open: &Exchange| ((u32::from(open.id.get()) + ids - from) % ids) as u16;
        let mut taken: Vec<_> = self.published.iter().chain(&self.released).map(distance).collect();
        taken.sort_unstable();
        // A damaged store can give one id to two exchanges.
        taken.dedup();
        let skipped = taken.iter().zip(0..=u16::MAX).take_while(|&(&at, n)| at == n).count();
        self.next_id = self.next_id.after(skipped as u16);
        self.free_run = taken.get(skipped).unwrap_or(&u16::MAX) - skipped as u16;
    }

    /// Records a PUBLISH, new or resent.
    #[inline(always)]
    pub(crate) fn sent(&mut self, id: PacketId, qos: QoS, payload_len: usize) {
        if id == self.next_id {
            self.next_id = id.next();
            self.free_run = self.free_run.saturating_sub(1);
        }
        self.payload_bytes += payload_len;
        self.published.push_back(Exchange { id, qos, payload_len: payload_len as u32 });
    }

    /// Keeps a copy of the message that was just sent, which may have to go again.
    #[inline(always)]
    pub(crate) fn keep(&mut self, id: PacketId, copy: Entry, meter: &Meter) {
        self.copies.push_back(id, copy);
        self.places.get_or_insert_with(|| meter.charge(0)).set(self.copies.len() * PLACE);
    }

    /// Reads the copies that the next `count` acknowledgements will most likely end. They have left
    /// the cache, and in this tight loop the misses overlap.
    #[inline]
    pub(crate) fn warm(&self, count: usize) {
        let copies = self.copies.entries.iter().take(count);
        std::hint::black_box(
            copies.map(|(_, copy)| Rc::strong_count(&copy.stored) + copy.size()).sum::<usize>(),
        );
    }

    /// Applies a PUBACK, PUBREC or PUBCOMP. A PUBREC that `failed` ends its exchange.
    #[inline(always)]
    pub(crate) fn acknowledge(
        &mut self,
        kind: AckKind,
        id: PacketId,
        failed: bool,
        fuel: &mut Fuel,
    ) -> Receipt {
        let (line, other, qos) = match kind {
            AckKind::PubAck => (&mut self.published, &self.released, QoS::AtLeastOnce),
            AckKind::PubRec => (&mut self.published, &self.released, QoS::ExactlyOnce),
            _ => (&mut self.released, &self.published, QoS::ExactlyOnce),
        };
        let Some(at) = position(line, fuel, |open| open.id == id) else {
            let elsewhere = position(other, fuel, |open| open.id == id).is_some();
            let repeat = kind == AckKind::PubRec;
            return if elsewhere && !repeat { Receipt::Wrong } else { Receipt::Unknown };
        };
        let exchange = line[at];
        if exchange.qos != qos {
            return Receipt::Wrong;
        }
        remove(line, at);
        let has_copy = kind != AckKind::PubComp && !self.copies.is_empty();
        let copy = if has_copy { self.copies.remove(id, fuel) } else { None };
        if let Some(places) = &mut self.places {
            places.set(self.copies.len() * PLACE);
        }
        if kind == AckKind::PubRec && !failed {
            self.released.push_back(exchange);
        } else {
            self.payload_bytes -= exchange.payload_len as usize;
            self.window.messages += u16::from(self.window.messages < self.window.ceiling);
        }
        Receipt::Taken(copy)
    }

    /// Goes on counting from an id that was stored.
    pub(crate) fn resume_at(&mut self, id: PacketId) {
        (self.next_id, self.free_run) = (id, 0);
    }

    /// Records a PUBREL for a message that was not sent on this connection.
    pub(crate) fn await_completion(&mut self, id: PacketId) {
        self.released.push_back(Exchange { id, qos: QoS::ExactlyOnce, payload_len: 0 });
    }

    /// The ids whose PUBREL a new connection must be sent again.
    pub(crate) fn released(&self) -> impl Iterator<Item = PacketId> {
        self.released.iter().map(|exchange| exchange.id)
    }

    /// Ends this connection's part, and gives up the copies to resend on the next.
    pub(crate) fn interrupt(&mut self) -> Copies {
        (self.published, self.places) = (VecDeque::new(), None);
        self.released.shrink_to_fit();
        self.payload_bytes = self.released.iter().map(|open| open.payload_len as usize).sum();
        mem::take(&mut self.copies)
    }

    /// How many messages await their first acknowledgement with no copy kept.
    pub(crate) fn uncopied(&self) -> usize {
        self.published.len() - self.copies.len()
    }

    /// How many messages have a copy.
    pub(crate) fn copies(&self) -> usize {
        self.copies.len()
    }

    /// What the copies hold of the queue budget.
    #[inline]
    pub(crate) fn copy_bytes(&self) -> usize {
        self.copies.bytes()
    }

    /// Whether nothing is in flight, and [`shrink`](Self::shrink) would free much.
    #[inline]
    pub(crate) fn has_slack(&self) -> bool {
        let capacity =
            self.published.capacity() + self.released.capacity() + self.copies.entries.capacity();
        self.len() == 0 && capacity > KEPT_CAPACITY
    }

    pub(crate) fn shrink(&mut self) {
        self.published.shrink_to_fit();
        self.released.shrink_to_fit();
        self.copies.entries.shrink_to_fit();
    }

    pub(super) fn footprint(&self) -> usize {
        self.released.capacity() * size_of::<Exchange>()
    }
}

impl Default for InFlight {
    fn default() -> Self {
        Self {
            window: Window::default(),
            published: VecDeque::new(),
            released: VecDeque::new(),
            copies: Copies::default(),
            places: None,
            payload_bytes: 0,
            next_id: PacketId::FIRST,
            free_run: u16::MAX,
        }
    }
}

/// Messages that were sent and not acknowledged, with their ids, in the order of sending.
#[derive(Default)]
pub(crate) struct Copies {
    entries: VecDeque<(PacketId, Entry)>,
    bytes: usize,
}

impl Copies {
    #[inline(always)]
    pub(crate) fn push_back(&mut self, id: PacketId, entry: Entry) {
        self.bytes += entry.size();
        self.entries.push_back((id, entry));
    }

    pub(crate) fn pop_front(&mut self) -> Option<(PacketId, Entry)> {
        self.take(0)
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, id: PacketId, fuel: &mut Fuel) -> Option<Entry> {
        let at = position(&self.entries, fuel, |&(other, _)| other == id)?;
        self.take(at).map(|(_, entry)| entry)
    }

    #[inline(always)]
    fn take(&mut self, at: usize) -> Option<(PacketId, Entry)> {
        remove(&mut self.entries, at).inspect(|(_, entry)| self.bytes -= entry.size())
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = PacketId> {
        self.entries.iter().map(|&(id, _)| id)
    }

    /// Takes out the chosen ones, in order.
    pub(crate) fn extract(
        &mut self,
        mut is_chosen: impl FnMut(&Entry) -> bool,
    ) -> VecDeque<(PacketId, Entry)> {
        let (chosen, kept) =
            mem::take(&mut self.entries).into_iter().partition(|it| is_chosen(&it.1));
        self.entries = kept;
        self.bytes = self.entries.iter().map(|(_, entry)| entry.size()).sum();
        chosen
    }

    /// Puts `earlier` in front of these.
    pub(crate) fn prepend(&mut self, mut earlier: Self) {
        earlier.entries.append(&mut self.entries);
        *self = Self { entries: earlier.entries, bytes: self.bytes + earlier.bytes };
    }

    pub(crate) fn front(&self) -> Option<&Stored> {
        self.entries.front().map(|(_, entry)| &*entry.stored)
    }

    pub(crate) fn into_entries(self) -> impl DoubleEndedIterator<Item = Entry> {
        self.entries.into_iter().map(|(_, entry)| entry)
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The memory for the line itself, without the messages.
    pub(crate) fn footprint(&self) -> usize {
        self.entries.capacity() * size_of::<(PacketId, Entry)>()
    }
}

/// A search past the front costs fuel, so that acknowledging backwards slows only that client.
#[inline]
fn position<T>(line: &VecDeque<T>, fuel: &mut Fuel, is_it: impl Fn(&T) -> bool) -> Option<usize> {
    if is_it(line.front()?) {
        return Some(0);
    }
    fuel.spend(line.len() / 16);
    line.iter().position(is_it)
}

#[inline(always)]
fn remove<T>(line: &mut VecDeque<T>, at: usize) -> Option<T> {
    if at == 0 { line.pop_front() } else { line.remove(at) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_that_was_restored_twice_is_skipped_like_any_other() {
        let (mut in_flight, id) = (InFlight::default(), |number| PacketId::new(number).unwrap());
        [1, 1, 2, 4].into_iter().for_each(|number| in_flight.await_completion(id(number)));
        in_flight.resume_at(id(1));
        for expected in [3, 5] {
            assert_eq!(in_flight.free_id(), id(expected));
            in_flight.sent(id(expected), QoS::AtLeastOnce, 0);
        }
    }
}

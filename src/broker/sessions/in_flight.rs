//! QoS 1 and 2 exchanges toward a client: packet ids, the window, and copies for resending.

use std::collections::VecDeque;
use std::mem;
use std::rc::Rc;

use super::queue::Entry;
use crate::broker::base::{Charge, Fuel, Meter, Settings, SharedMessage};
use crate::codec::{AckKind, PacketId, QoS};
use crate::time::Time;

/// Lists whose capacities add up to no more than this are not worth shrinking.
const KEPT_CAPACITY: usize = 12;
/// What a message with a copy takes in the lists.
const PLACE: usize = size_of::<Exchange>() + size_of::<(PacketId, Entry)>();

/// How many messages may be unacknowledged at once. `max_inflight_bytes` limits their size.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Window {
    pub(crate) messages: u16,
    /// Each acknowledgement adds one to `messages`, up to this.
    pub(crate) ceiling: u16,
}

/// The exchanges that are under way, and the limits and packet ids for more.
pub(super) struct InFlight {
    pub(super) window: Window,
    /// `None` until the session is sent a QoS 1 or 2 message, which many never are.
    lists: Option<Box<Lists>>,
    next_id: PacketId,
    /// How many ids from `next_id` on are known to be free.
    free_run: u16,
}

/// Each list is in the order of sending, so that the usual acknowledgement finds its exchange at
/// the front.
#[derive(Default)]
struct Lists {
    /// The exchanges whose PUBLISH was sent on this connection.
    published: VecDeque<Exchange>,
    /// The exchanges whose PUBREL was sent, on this connection or an earlier one.
    released: VecDeque<Exchange>,
    /// The messages in `published` that may have to be sent again. A session that ends with its
    /// connection never resends, so it keeps only ids.
    copies: Unacked,
    /// Counts the places of the copies. A message that many sessions have in flight counts only
    /// once.
    places: Option<Charge>,
    payload_bytes: usize,
}

impl Lists {
    #[inline]
    fn len(&self) -> usize {
        self.published.len() + self.released.len()
    }

    fn exchanges(&self) -> impl Iterator<Item = &Exchange> {
        self.published.iter().chain(&self.released)
    }
}

#[derive(Clone, Copy)]
struct Exchange {
    id: PacketId,
    qos: QoS,
    payload_len: u32,
}

/// What an acknowledgement meant.
pub(super) enum AckOutcome {
    /// The packet moved an exchange on, or ended it. The copy is no longer needed.
    Taken(Option<Entry>),
    /// The packet names no exchange, or repeats a step.
    Unknown,
    /// The packet is of the wrong type for that exchange.
    Wrong,
}

impl InFlight {
    #[inline]
    pub(super) fn has_room(&self, settings: &Settings) -> bool {
        self.len() < self.window.messages.into()
            && settings.max_inflight_bytes.is_none_or(|most| self.payload_bytes() < most)
    }

    #[inline]
    fn payload_bytes(&self) -> usize {
        self.lists.as_ref().map_or(0, |lists| lists.payload_bytes)
    }

    /// Makes ready for this many more messages, if the window has room for them all.
    #[inline]
    pub(super) fn reserve(
        &mut self,
        messages: usize,
        payload_bytes: usize,
        settings: &Settings,
    ) -> bool {
        let fits = self.len() + messages <= self.window.messages.into()
            && settings
                .max_inflight_bytes
                .is_none_or(|most| self.payload_bytes() + payload_bytes < most);
        if fits {
            self.lists.get_or_insert_default().published.reserve(messages);
        }
        fits
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.lists.as_deref().map_or(0, Lists::len)
    }

    /// The id for the next new message: the next in turn that no exchange is using.
    ///
    /// There must be room, and nothing left to resend.
    #[inline]
    pub(super) fn free_id(&mut self) -> PacketId {
        if self.free_run == 0 {
            self.find_free_run();
        }
        self.next_id
    }

    /// Uses up ids for messages that were discarded, which leaves a gap that the client can see.
    pub(super) fn skip_ids(&mut self, count: u64) {
        let count = (count % u64::from(u16::MAX)) as u16;
        self.next_id = self.next_id.after(count);
        self.free_run = self.free_run.saturating_sub(count);
    }

    #[cold]
    fn find_free_run(&mut self) {
        let (from, ids) = (u32::from(self.next_id.get()), u32::from(u16::MAX));
        let distance = |open: &Exchange| ((u32::from(open.id.get()) + ids - from) % ids) as u16;
        let mut taken: Vec<_> =
            self.lists.iter().flat_map(|lists| lists.exchanges()).map(distance).collect();
        taken.sort_unstable();
        // A damaged store can give one id to two exchanges.
        taken.dedup();
        let skipped = taken.iter().zip(0..=u16::MAX).take_while(|&(&at, n)| at == n).count();
        self.next_id = self.next_id.after(skipped as u16);
        self.free_run = taken.get(skipped).unwrap_or(&u16::MAX) - skipped as u16;
    }

    /// Records a PUBLISH, new or resent.
    #[inline(always)]
    pub(super) fn sent(&mut self, id: PacketId, qos: QoS, payload_len: usize) {
        if id == self.next_id {
            self.next_id = id.next();
            self.free_run = self.free_run.saturating_sub(1);
        }
        let lists = self.lists.get_or_insert_default();
        lists.payload_bytes += payload_len;
        lists.published.push_back(Exchange { id, qos, payload_len: payload_len as u32 });
    }

    /// Keeps a copy of the message that was just sent, which may have to go again.
    #[inline(always)]
    pub(super) fn keep(&mut self, id: PacketId, copy: Entry, meter: &Meter) {
        let lists = self.lists.get_or_insert_default();
        lists.copies.push_back(id, copy);
        lists.places.get_or_insert_with(|| meter.charge(0)).set(lists.copies.len() * PLACE);
    }

    /// Reads the copies that the next `count` acknowledgements will most likely end. They have left
    /// the cache, and in this tight loop the misses overlap.
    #[inline]
    pub(super) fn warm(&self, count: usize) {
        let Some(lists) = &self.lists else { return };
        let copies = lists.copies.entries.iter().take(count);
        std::hint::black_box(
            copies.map(|(_, copy)| Rc::strong_count(copy.shared()) + copy.size()).sum::<usize>(),
        );
    }

    /// Applies a PUBACK, PUBREC or PUBCOMP. A PUBREC that `failed` ends its exchange.
    #[inline(always)]
    pub(super) fn acknowledge(
        &mut self,
        kind: AckKind,
        id: PacketId,
        failed: bool,
        fuel: &mut Fuel,
    ) -> AckOutcome {
        let Some(lists) = self.lists.as_deref_mut() else { return AckOutcome::Unknown };
        let (list, other, qos) = match kind {
            AckKind::PubAck => (&mut lists.published, &lists.released, QoS::AtLeastOnce),
            AckKind::PubRec => (&mut lists.published, &lists.released, QoS::ExactlyOnce),
            _ => (&mut lists.released, &lists.published, QoS::ExactlyOnce),
        };
        let Some(at) = position(list, fuel, |open| open.id == id) else {
            let elsewhere = position(other, fuel, |open| open.id == id).is_some();
            let repeat = kind == AckKind::PubRec;
            return if elsewhere && !repeat { AckOutcome::Wrong } else { AckOutcome::Unknown };
        };
        let exchange = list[at];
        if exchange.qos != qos {
            return AckOutcome::Wrong;
        }
        remove(list, at);
        let has_copy = kind != AckKind::PubComp && !lists.copies.is_empty();
        let copy = if has_copy { lists.copies.remove(id, fuel) } else { None };
        if let Some(places) = &mut lists.places {
            places.set(lists.copies.len() * PLACE);
        }
        if kind == AckKind::PubRec && !failed {
            lists.released.push_back(exchange);
        } else {
            lists.payload_bytes -= exchange.payload_len as usize;
            self.window.messages += u16::from(self.window.messages < self.window.ceiling);
        }
        AckOutcome::Taken(copy)
    }

    /// Goes on counting from an id that was stored.
    pub(super) fn resume_at(&mut self, id: PacketId) {
        (self.next_id, self.free_run) = (id, 0);
    }

    /// Records a PUBREL for a message that was not sent on this connection.
    pub(super) fn await_completion(&mut self, id: PacketId) {
        let exchange = Exchange { id, qos: QoS::ExactlyOnce, payload_len: 0 };
        self.lists.get_or_insert_default().released.push_back(exchange);
    }

    /// The ids whose PUBREL a new connection must be sent again.
    pub(super) fn released(&self) -> impl Iterator<Item = PacketId> {
        self.lists.iter().flat_map(|lists| &lists.released).map(|exchange| exchange.id)
    }

    /// Ends this connection's part, and gives up the copies to resend on the next.
    pub(super) fn interrupt(&mut self) -> Unacked {
        let Some(lists) = self.lists.take() else { return Unacked::default() };
        let Lists { mut released, copies, .. } = *lists;
        if !released.is_empty() {
            released.shrink_to_fit();
            let payload_bytes = released.iter().map(|open| open.payload_len as usize).sum();
            self.lists = Some(Box::new(Lists { released, payload_bytes, ..Lists::default() }));
        }
        copies
    }

    /// How many messages await their first acknowledgement with no copy kept.
    pub(super) fn uncopied(&self) -> usize {
        self.lists.as_ref().map_or(0, |lists| lists.published.len() - lists.copies.len())
    }

    /// How many messages have a copy.
    pub(super) fn copies(&self) -> usize {
        self.lists.as_ref().map_or(0, |lists| lists.copies.len())
    }

    /// The copies, in the order of sending.
    pub(super) fn copied(&self) -> impl Iterator<Item = &Entry> {
        self.lists.iter().flat_map(|lists| lists.copies.entries())
    }

    /// When each copy expires, the last that was sent first.
    pub(super) fn expiries(&self) -> impl Iterator<Item = (PacketId, Time)> {
        let copies = self.lists.iter().flat_map(|lists| lists.copies.entries.iter().rev());
        copies.map(|(id, copy)| (*id, copy.shared().expires()))
    }

    /// What the copies hold of the queue budget.
    #[inline]
    pub(super) fn copy_bytes(&self) -> usize {
        self.lists.as_ref().map_or(0, |lists| lists.copies.bytes())
    }

    /// Whether nothing is in flight, and [`shrink`](Self::shrink) would free much.
    #[inline]
    pub(super) fn has_slack(&self) -> bool {
        self.lists.as_deref().is_some_and(|lists| {
            let Lists { published, released, copies, .. } = lists;
            let capacity = published.capacity() + released.capacity() + copies.entries.capacity();
            lists.len() == 0 && capacity > KEPT_CAPACITY
        })
    }

    /// Frees the lists, if nothing is in flight.
    pub(super) fn shrink(&mut self) {
        self.lists.take_if(|lists| lists.len() == 0);
    }

    /// The memory that stays while the session is offline.
    pub(super) fn footprint(&self) -> usize {
        let lists = self.lists.as_ref().filter(|lists| !lists.released.is_empty());
        lists.map_or(0, |it| size_of::<Lists>() + it.released.capacity() * size_of::<Exchange>())
    }

    /// Panics unless each copy belongs to an exchange, and the sums are right.
    pub(super) fn check_invariants(&self) {
        let Some(lists) = &self.lists else { return };
        let mut published = lists.published.iter();
        let in_order = lists.copies.ids().all(|id| published.any(|open| open.id == id));
        assert!(in_order, "a copy has no exchange");
        let payload_bytes: usize = lists.exchanges().map(|open| open.payload_len as usize).sum();
        assert_eq!(lists.payload_bytes, payload_bytes, "the payload in flight");
        let sizes = lists.copies.entries.iter().map(|(_, copy)| copy.size());
        assert_eq!(lists.copies.bytes, sizes.sum::<usize>(), "the size of the copies");
    }
}

impl Default for InFlight {
    fn default() -> Self {
        Self {
            window: Window::default(),
            lists: None,
            next_id: PacketId::FIRST,
            free_run: u16::MAX,
        }
    }
}

/// Messages that were sent and not acknowledged, with their ids, in the order of sending.
#[derive(Default)]
pub(super) struct Unacked {
    entries: VecDeque<(PacketId, Entry)>,
    bytes: usize,
}

impl Unacked {
    #[inline(always)]
    pub(super) fn push_back(&mut self, id: PacketId, entry: Entry) {
        self.bytes += entry.size();
        self.entries.push_back((id, entry));
    }

    pub(super) fn pop_front(&mut self) -> Option<(PacketId, Entry)> {
        self.take(0)
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, id: PacketId, fuel: &mut Fuel) -> Option<Entry> {
        let at = position(&self.entries, fuel, |&(other, _)| other == id)?;
        self.take(at).map(|(_, entry)| entry)
    }

    #[inline(always)]
    fn take(&mut self, at: usize) -> Option<(PacketId, Entry)> {
        remove(&mut self.entries, at).inspect(|(_, entry)| self.bytes -= entry.size())
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = PacketId> {
        self.entries.iter().map(|&(id, _)| id)
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().map(|(_, entry)| entry)
    }

    /// Takes out the chosen ones, in order.
    pub(super) fn extract(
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
    pub(super) fn prepend(&mut self, mut earlier: Self) {
        earlier.entries.append(&mut self.entries);
        *self = Self { entries: earlier.entries, bytes: self.bytes + earlier.bytes };
    }

    pub(super) fn front(&self) -> Option<&SharedMessage> {
        self.entries.front().map(|(_, entry)| &**entry.shared())
    }

    pub(super) fn into_entries(self) -> impl DoubleEndedIterator<Item = Entry> {
        self.entries.into_iter().map(|(_, entry)| entry)
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The memory for the list itself, without the messages.
    pub(super) fn footprint(&self) -> usize {
        self.entries.capacity() * size_of::<(PacketId, Entry)>()
    }
}

/// A search past the front costs fuel, so that acknowledging backwards slows only that client.
#[inline]
fn position<T>(list: &VecDeque<T>, fuel: &mut Fuel, is_it: impl Fn(&T) -> bool) -> Option<usize> {
    if is_it(list.front()?) {
        return Some(0);
    }
    fuel.spend(list.len() / 16);
    list.iter().position(is_it)
}

#[inline(always)]
fn remove<T>(list: &mut VecDeque<T>, at: usize) -> Option<T> {
    if at == 0 { list.pop_front() } else { list.remove(at) }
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

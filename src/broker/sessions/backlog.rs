//! All that waits for one session or shared group, and the order in which it goes out.

use std::collections::{BTreeSet, VecDeque};
use std::ops::{Index, IndexMut};
use std::time::Duration;

use super::in_flight::Unacked;
use super::limit::Eviction;
use super::queue::{DeliveryOptions, Entry, Queue};
use crate::arena::Arena;
use crate::broker::base::{
    Alarm, BacklogId, BacklogTag, Budget, Charge, Fuel, Lane, Recipient, Timers,
};
use crate::broker::topics::Replay;
use crate::codec::{PacketId, QoS};
use crate::journal::record::{Item, Key, SpoolSummary};
use crate::message::Message;
use crate::time::Time;

/// How long expired messages may linger, so that a steady stream of them is swept in batches.
const SWEEP_DELAY: Duration = Duration::from_secs(1);

/// What a recipient has not been able to take yet. A recipient that keeps up has no backlog at all.
///
/// Messages go out in the order in which they were routed, with two exceptions. What an earlier
/// connection left unacknowledged goes first. QoS 0 passes QoS 1 and 2 that wait for a window or
/// for the disk, but never other QoS 0.
pub(crate) struct Backlog {
    pub(super) recipient: Recipient,
    unacked: Unacked,
    pub(super) reliable: Queue,
    pub(super) lossy: Queue,
    /// The last QoS 0 message that went into `reliable`, to be kept on disk.
    last_stored_qos0: u64,
    /// Each replay is a barrier: it follows every older message and precedes every newer one, so a
    /// retained value neither overtakes nor is overtaken.
    pub(super) replays: VecDeque<Replay>,
    /// Whether the log has been told of drops from this backlog.
    pub(super) dropping: bool,
    /// Whether the backlog is in line to be read back from the store.
    pub(super) wants_load: bool,
    /// How large the last load for this connection was allowed to be.
    pub(super) last_load: usize,
    /// Whether the backlog is in line to have its spool swept.
    pub(super) wants_sweep: bool,
    /// The drops of the oldest messages that wait for the spool to be read.
    pub(super) eviction: Option<Eviction>,
    alarm: Alarm,
    /// Counts the memory of the list that `unacked` last began with, without the messages.
    unacked_charge: Charge,
    /// Counts the messages in `unacked`.
    unacked_count: Charge,
}

/// A part of a [`Backlog`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BacklogPart {
    Unacked,
    Queue(Lane),
    Replay,
}

impl Backlog {
    /// What goes next, and its place in the routing order.
    #[inline]
    pub(super) fn next(&self, window_open: bool) -> Option<(u64, BacklogPart)> {
        let resending = !self.unacked.is_empty();
        if resending && window_open {
            return Some((0, BacklogPart::Unacked));
        }
        let barrier = self.replays.front().map(|replay| replay.sequence());
        let head =
            |lane| self.queue(lane).head().filter(|it| barrier.is_none_or(|at| it.sequence < at));
        let (reliable, lossy) = (head(Lane::Reliable), head(Lane::Lossy).map(|it| it.sequence));
        let lossy = lossy
            .filter(|_| reliable.as_ref().is_none_or(|it| it.sequence > self.last_stored_qos0));
        let ready = reliable.filter(|it| window_open && it.in_memory).map(|it| it.sequence);
        match (ready, lossy) {
            (Some(at), _) if lossy.is_none_or(|lossy| at <= lossy) => {
                Some((at, BacklogPart::Queue(Lane::Reliable)))
            }
            (_, Some(at)) => Some((at, BacklogPart::Queue(Lane::Lossy))),
            _ => barrier
                .filter(|_| !resending && reliable.is_none())
                .map(|at| (at, BacklogPart::Replay)),
        }
    }

    #[inline]
    fn queue(&self, lane: Lane) -> &Queue {
        match lane {
            Lane::Lossy => &self.lossy,
            Lane::Reliable => &self.reliable,
        }
    }

    #[inline]
    pub(super) fn queue_mut(&mut self, lane: Lane) -> &mut Queue {
        match lane {
            Lane::Lossy => &mut self.lossy,
            Lane::Reliable => &mut self.reliable,
        }
    }

    #[inline]
    fn note_stored(&mut self, qos: QoS, sequence: u64) {
        if qos == QoS::AtMostOnce {
            self.last_stored_qos0 = self.last_stored_qos0.max(sequence);
        }
    }

    /// Keeps what a connection left unacknowledged, for the next.
    pub(super) fn keep_unacked(&mut self, copies: Unacked) {
        self.unacked.prepend(copies);
        self.unacked_charge.set(self.unacked.footprint());
        self.unacked_count.set(self.unacked.len());
    }

    /// Takes something out of what a connection left unacknowledged.
    pub(super) fn take_unacked<T>(&mut self, take: impl FnOnce(&mut Unacked) -> T) -> T {
        let taken = take(&mut self.unacked);
        self.unacked_count.set(self.unacked.len());
        if self.unacked.is_empty() {
            self.unacked = Unacked::default();
            self.unacked_charge.set(0);
        }
        taken
    }

    pub(super) fn unacked_ids(&self) -> impl Iterator<Item = PacketId> {
        self.unacked.ids()
    }

    /// Some of the QoS 1 and 2 messages, among them all that came through a shared group.
    pub(super) fn maybe_shared(&self) -> impl Iterator<Item = &Entry> {
        let queued = (self.reliable.diverted_bytes() > 0).then(|| self.reliable.in_memory());
        self.unacked.entries().chain(queued.into_iter().flatten())
    }

    pub(super) fn unacked_bytes(&self) -> usize {
        self.unacked.bytes()
    }

    /// The memory that the QoS 1 and 2 messages take, or would if they were all read back. Others
    /// may share them.
    pub(crate) fn bytes(&self) -> usize {
        self.unacked.bytes() + self.reliable.bytes()
    }

    /// The number of QoS 1 and 2 messages.
    pub(crate) fn reliable_len(&self) -> usize {
        self.unacked.len() + self.reliable.len()
    }

    /// The number of messages at any QoS.
    pub(crate) fn messages(&self) -> usize {
        self.reliable_len() + self.lossy.len()
    }

    /// When the oldest QoS 1 or 2 message began to wait.
    pub(super) fn waiting_since(&self) -> Time {
        let resent = self.unacked.front().map(|oldest| oldest.since());
        resent.or(self.reliable.head().map(|oldest| oldest.since)).unwrap_or(Time::NEVER)
    }

    /// When the oldest message at any QoS began to wait.
    pub(crate) fn oldest(&self) -> Time {
        self.waiting_since().min(self.lossy.head().map_or(Time::NEVER, |oldest| oldest.since))
    }

    /// [`bytes`](Self::bytes), with the QoS 0 messages.
    pub(crate) fn total_bytes(&self) -> usize {
        self.bytes() + self.lossy.bytes()
    }

    pub(crate) fn recipient(&self) -> Recipient {
        self.recipient
    }

    fn is_empty(&self) -> bool {
        self.messages() == 0 && self.replays.is_empty()
    }
}

/// Every backlog. They are kept apart from their recipients so that a search for the largest
/// visits no session that is keeping up.
#[derive(Default)]
pub(crate) struct Backlogs {
    arena: Arena<Backlog, BacklogTag>,
    /// Each backlog's timer is for its next expired message.
    timers: Timers<BacklogId>,
    /// Every backlog that holds QoS 0 messages, and perhaps some that no longer do.
    lossy: BTreeSet<BacklogId>,
    /// The QoS 0 bytes queued since the last shedding, which pay for the next one's search.
    lossy_inflow: usize,
}

impl Backlogs {
    /// The backlog that `slot` names, after making one if it names none.
    #[inline]
    pub(super) fn open(
        &mut self,
        slot: &mut Option<BacklogId>,
        recipient: Recipient,
        budget: &Budget,
    ) -> BacklogId {
        *slot.get_or_insert_with(|| {
            self.arena.insert(Backlog {
                recipient,
                unacked: Unacked::default(),
                reliable: Queue::new(budget.queued()),
                lossy: Queue::new(budget.qos0()),
                last_stored_qos0: 0,
                replays: VecDeque::new(),
                dropping: false,
                wants_load: false,
                last_load: 0,
                wants_sweep: false,
                eviction: None,
                alarm: Alarm::OFF,
                unacked_charge: budget.queued().charge(0),
                unacked_count: budget.unacked().charge(0),
            })
        })
    }

    /// Takes away the backlog that `slot` names.
    pub(super) fn take(&mut self, slot: &mut Option<BacklogId>) -> Option<Backlog> {
        let id = slot.take()?;
        let mut backlog = self.arena.remove(id);
        self.timers.set(id, &mut backlog.alarm, Time::NEVER);
        self.lossy.remove(&id);
        Some(backlog)
    }

    pub(super) fn close_if_empty(&mut self, slot: &mut Option<BacklogId>) {
        if slot.is_some_and(|id| self.arena[id].is_empty()) {
            self.take(slot);
        }
    }

    #[inline]
    pub(super) fn push(&mut self, id: BacklogId, lane: Lane, entry: Entry) {
        self.watch_expiry(id, entry.shared().expires());
        if lane == Lane::Reliable {
            self.arena[id].note_stored(entry.options().qos, entry.sequence());
        }
        let queue = self.arena[id].queue_mut(lane);
        if lane == Lane::Lossy {
            self.lossy_inflow += entry.size();
            if queue.is_empty() {
                self.lossy.insert(id);
            }
        }
        queue.push_back(entry);
    }

    /// Queues a message that is on disk, and keeps none of it in memory.
    pub(super) fn push_cold(
        &mut self,
        id: BacklogId,
        item: &Item<'_>,
        options: DeliveryOptions<'_>,
    ) {
        self.watch_expiry(id, item.expires);
        self.arena[id].note_stored(options.qos, item.sequence);
        self.arena[id].reliable.push_cold(item, options);
    }

    /// Queues a message that has joined the spool of `queue_key` in the journal.
    #[inline]
    pub(super) fn push_spooled(&mut self, id: BacklogId, queue_key: Key, item: &Item<'_>) {
        self.watch_expiry(id, item.expires);
        self.arena[id].note_stored(item.options.qos, item.sequence);
        self.arena[id].reliable.push_spooled(queue_key, item);
    }

    /// Gives a backlog the spool that the store has for it.
    pub(super) fn restore_spool(&mut self, id: BacklogId, queue_key: Key, summary: SpoolSummary) {
        self.watch_expiry(id, summary.expires);
        self.arena[id].note_stored(QoS::AtMostOnce, summary.last_qos0);
        self.arena[id].reliable.add_spool(queue_key, summary);
    }

    /// Puts back a message that a member of a group was given and never acknowledged.
    pub(super) fn give_back(&mut self, id: BacklogId, entry: Entry) {
        self.watch_expiry(id, entry.shared().expires());
        self.arena[id].reliable.push_front(entry);
    }

    #[inline]
    fn watch_expiry(&mut self, id: BacklogId, expires: Time) {
        let alarm = &mut self.arena[id].alarm;
        if expires != Time::NEVER && expires + SWEEP_DELAY < alarm.at() {
            self.timers.set(id, alarm, expires + SWEEP_DELAY);
        }
    }

    /// Drops expired messages for as long as the fuel lasts, and returns how many went by lane.
    pub(super) fn expire(
        &mut self,
        id: BacklogId,
        now: Time,
        fuel: &mut Fuel,
        mut expired: impl FnMut(Option<&Message>),
    ) -> [u64; 2] {
        let Backlog { reliable, lossy, alarm, .. } = &mut self.arena[id];
        let [reliable, lossy] =
            [reliable, lossy].map(|queue| queue.expire(now, fuel, &mut expired));
        let next = reliable.1.min(lossy.1);
        self.timers.set(id, alarm, if next < now { now } else { next + SWEEP_DELAY });
        [lossy.0, reliable.0]
    }

    /// As the QoS 0 messages near their budget, cuts the longest queues down to a common level.
    /// Returns how many went, by recipient.
    #[inline]
    pub(super) fn shed_qos0(&mut self, budget: &Budget, limit: usize) -> Vec<(Recipient, u64)> {
        let (high, step, mut dropped) = (limit - limit / 8, limit / 64, Vec::new());
        if budget.qos0().used() < high || self.lossy_inflow < step && budget.qos0().used() < limit {
            return dropped;
        }
        self.lossy_inflow = 0;
        while budget.qos0().used() > high - step {
            self.lossy.retain(|&id| !self.arena[id].lossy.is_empty());
            let longest = self.lossy.iter().map(|&id| self.arena[id].lossy.bytes()).max();
            let Some(level) = longest.map(|bytes| bytes - bytes.div_ceil(8)) else { break };
            let trim = |&id| (self.arena[id].recipient, self.arena[id].lossy.trim_to(level));
            dropped.extend(self.lossy.iter().map(trim).filter(|&(_, count)| count > 0));
        }
        dropped
    }

    #[inline]
    pub(super) fn first_timer(&self) -> Option<(Time, BacklogId)> {
        self.timers.first()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (BacklogId, &Backlog)> {
        self.arena.iter()
    }

    /// Panics unless the timers, the index of QoS 0 queues and the queues themselves are in order.
    pub(super) fn check_invariants(&self) {
        self.timers.check_invariants(self.iter().map(|(id, backlog)| (id, &backlog.alarm)));
        for (id, Backlog { reliable, lossy, unacked, unacked_count, .. }) in self.iter() {
            assert!(lossy.is_empty() || self.lossy.contains(&id), "{id:?} would never be shed");
            assert_eq!(unacked_count.bytes(), unacked.len(), "what {id:?} has to resend");
            [reliable, lossy].into_iter().for_each(Queue::check_invariants);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.arena.len()
    }

    pub(crate) fn get(&self, id: BacklogId) -> Option<&Backlog> {
        self.arena.get(id)
    }

    /// See [`Arena::page`].
    pub(crate) fn page(
        &self,
        number: usize,
    ) -> Option<impl Iterator<Item = (BacklogId, &Backlog)>> {
        self.arena.page(number)
    }
}

impl Index<BacklogId> for Backlogs {
    type Output = Backlog;

    #[inline]
    fn index(&self, id: BacklogId) -> &Backlog {
        &self.arena[id]
    }
}

impl IndexMut<BacklogId> for Backlogs {
    #[inline]
    fn index_mut(&mut self, id: BacklogId) -> &mut Backlog {
        &mut self.arena[id]
    }
}

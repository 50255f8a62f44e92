//! The broker's end of the journal: the open batch, and how far the store has got.

use std::collections::VecDeque;
use std::num::NonZeroU64;

use super::places::Places;
use super::record::{Item, Key, Record, StoredClient, StoredMessage};
use super::request::{Batch, DiskState, Load, Outline, Progress, Request, Ticket};
use crate::codec::PacketId;
use crate::time::{Date, Time};
use crate::topic::TopicName;

/// A batch this large is sealed at the next chance, which keeps reading one message back cheap.
const BATCH: usize = 64 * 1024;
/// With this much unsynced, whatever else would add to the journal is refused.
const OVERRUN: usize = 64 * 1024 * 1024;
/// The store is told of this much garbage even if there is nothing to write.
const NOTABLE_GARBAGE: u64 = 256 * 1024;

/// Without a store nothing is given a key, and so nothing is written.
#[derive(Default)]
pub(crate) struct Journal {
    enabled: bool,
    /// Whether another broker may take the store over. Only a later batch then shows that this one
    /// still spoke for the store, so every acknowledgement waits for one.
    is_shared: bool,
    /// The tickets up to this one are those of earlier brokers.
    first: Ticket,
    /// The open batch.
    records: Vec<u8>,
    /// The size of what will be added to the open batch just before it is sealed.
    deferred: usize,
    outline: Outline,
    /// The item of the open batch's last [`Record::Spool`].
    last_spooled: Option<Item<'static>>,
    /// Whether a peer waits for the open batch.
    urgent: bool,
    /// How many bytes on disk the open batch may make garbage.
    garbage: u64,
    /// The last batch that was sealed, and the last that is durable.
    sealed: Ticket,
    durable: Ticket,
    /// For each batch between those two: its size, and the last message written by its end.
    unsynced: VecDeque<(usize, u64)>,
    unsynced_bytes: usize,
    /// What the store last reported.
    progress: Progress,
    last_key: u64,
    /// The last message that was routed, the last that was written, and the last that is durable.
    routed_sequence: u64,
    written_sequence: u64,
    durable_sequence: u64,
    /// How many places this store has ever given to messages.
    places: Places,
    /// Counts the records that a publisher's acknowledgement must wait for.
    awaited: u64,
    /// The batch with the latest [`Record::Receive`].
    last_receive: Ticket,
    requests: Vec<Request>,
}

/// Where a store's counting has got to.
#[derive(Clone, Copy, Debug)]
pub struct Resumption {
    /// The highest key that the store holds.
    pub last_key: u64,
    /// The highest sequence number.
    pub last_sequence: u64,
    /// How many places the store has ever given to messages.
    pub written_places: u64,
}

/// A point in the journal, from which [`Journal::ticket_since`] looks for awaited records.
#[derive(Clone, Copy)]
pub(crate) struct AwaitedMark(u64);

/// Numbering.
impl Journal {
    /// Turns the journal on, to go on from where a store ends.
    pub(crate) fn resume(&mut self, resumption: Resumption) {
        let Resumption { last_key, last_sequence, written_places } = resumption;
        (self.enabled, self.last_key) = (true, last_key);
        self.places = Places::starting_at(written_places);
        self.routed_sequence = last_sequence;
        (self.written_sequence, self.durable_sequence) = (last_sequence, last_sequence);
    }

    /// Notes that the store is a cluster's, and that this broker owns it in this epoch.
    pub(crate) fn share(&mut self, epoch: u64) {
        let first = Ticket::before_epoch(epoch);
        (self.is_shared, self.first, self.sealed, self.durable) = (true, first, first, first);
    }

    /// The epoch of a cluster's owner, and otherwise 0.
    pub(crate) fn epoch(&self) -> u64 {
        self.first.epoch()
    }

    #[inline]
    pub(crate) fn is_shared(&self) -> bool {
        self.is_shared
    }

    #[inline]
    pub(crate) fn is_enabled(&self) -> bool {
        self.enabled
    }

    /// `None` without a store.
    pub(crate) fn new_key(&mut self) -> Option<Key> {
        self.last_key += u64::from(self.enabled);
        NonZeroU64::new(self.last_key).map(Key)
    }

    /// Keeps the keys of the channels from sessions and groups.
    pub(crate) fn reserve_channel_keys(&mut self) {
        self.last_key = self.last_key.max(Key::LAST_RESERVED);
    }

    /// The number that the next message will get.
    #[inline]
    pub(crate) fn next_sequence(&self) -> u64 {
        self.routed_sequence + 1
    }

    /// Gives out the next place in the order of routing.
    #[inline]
    pub(crate) fn take_sequence(&mut self) -> u64 {
        self.routed_sequence += 1;
        self.routed_sequence
    }

    /// Whether a message may still be written under this number. The numbers on disk must rise.
    #[inline]
    pub(crate) fn is_writable(&self, sequence: u64) -> bool {
        sequence > self.written_sequence
    }
}

/// Records. Each method also counts the garbage that its record makes.
impl Journal {
    /// Appends a record that a later one will outdate.
    #[inline(always)]
    pub(crate) fn append(&mut self, record: &Record<'_>) {
        let before = self.records.len();
        record.encode(&mut self.records);
        self.places.add(record);
        self.note_garbage(self.records.len() - before);
    }

    /// Appends a record that the current publisher's acknowledgement must wait for.
    #[inline(always)]
    fn append_awaited(&mut self, record: &Record<'_>) {
        record.encode(&mut self.records);
        self.places.add(record);
        self.awaited += 1;
    }

    /// Writes a message under a number that [is writable](Self::is_writable).
    #[inline]
    pub(crate) fn log_message(&mut self, sequence: u64, message: StoredMessage<'_>) {
        let start = self.records.len();
        self.append_awaited(&Record::Message { sequence, message });
        self.outline.add_message(sequence, start..self.records.len());
        self.written_sequence = sequence;
    }

    /// Puts a written message in a queue: waiting or, with `id`, in flight.
    #[inline]
    pub(crate) fn log_enqueue(&mut self, holder: Key, id: Option<PacketId>, item: Item<'_>) {
        self.append_awaited(&Record::Queue { holder, id, item });
    }

    /// Adds a written message to the end of a spool.
    #[inline]
    pub(crate) fn log_spool(&mut self, holder: Key, item: &Item<'_>) {
        let is_repeat =
            |last: &Item<'_>| last.sequence == item.sequence && last.options.is(&item.options);
        if self.last_spooled.as_ref().is_some_and(is_repeat) {
            self.append_awaited(&Record::SpoolAlso { holder });
        } else {
            self.append_awaited(&Record::Spool { holder, item: item.clone() });
            self.last_spooled = Some(item.to_owned());
        }
    }

    /// Takes a waiting message of this size out of its queue, if that is on disk.
    #[inline]
    pub(crate) fn log_dequeue(&mut self, queue_key: Option<Key>, sequence: u64, size: usize) {
        if let Some(holder) = queue_key {
            self.append(&Record::Unqueue { holder, sequence });
            self.note_garbage(size);
        }
    }

    /// Ends an exchange toward a client, whose message has this size.
    #[inline]
    pub(crate) fn log_finish(&mut self, session: Key, id: PacketId, size: usize) {
        self.append(&Record::Finish { session, id });
        self.note_garbage(size);
    }

    /// Notes that a QoS 2 message is being routed under this id, and returns the batch with that.
    #[inline]
    pub(crate) fn log_receive(&mut self, session: Key, id: PacketId) -> Ticket {
        self.append(&Record::Receive { session, id });
        self.await_records();
        self.note_receive();
        self.last_receive
    }

    /// Ends a session, a group or a spool that held about this many bytes, if it is on disk.
    pub(crate) fn log_end(&mut self, key: Option<Key>, bytes: usize) {
        if let Some(key) = key {
            self.append(&Record::End { key });
            self.note_garbage(bytes);
        }
    }

    /// Makes a written message its topic's retained message.
    pub(crate) fn log_retain(
        &mut self,
        sequence: u64,
        topic: TopicName<'_>,
        expires: Time,
        source: Option<StoredClient<'_>>,
        at: Option<Date>,
    ) {
        self.append_awaited(&Record::Retain { sequence, topic, expires, source, at });
    }

    pub(crate) fn log_unretain(&mut self, topic: TopicName<'_>) {
        self.note_garbage(topic.as_bytes().len() + 2);
        self.append_awaited(&Record::Unretain { topic });
    }

    /// Counts bytes on disk that need no record to become garbage: a message that has expired or
    /// been replaced, or whose queue has ended. The count tells the store when to compact.
    #[inline]
    pub(crate) fn note_garbage(&mut self, bytes: usize) {
        self.garbage += bytes as u64;
    }
}

/// Waiting for the store.
impl Journal {
    /// Returns the ticket that covers all records so far, and has that batch synced at once.
    #[inline]
    pub(crate) fn request_sync(&mut self) -> Ticket {
        self.urgent = true;
        self.open_ticket()
    }

    /// The ticket that covers all records so far. The open batch must have some.
    #[inline]
    pub(crate) fn open_ticket(&self) -> Ticket {
        Ticket(self.sealed.0 + 1)
    }

    /// Notes that a QoS 2 message from another shard is being routed.
    #[inline]
    pub(crate) fn note_receive(&mut self) {
        self.last_receive = self.request_sync();
    }

    /// Has the current publisher's acknowledgement wait for the records so far.
    #[inline]
    pub(crate) fn await_records(&mut self) {
        self.awaited += 1;
    }

    #[inline]
    pub(crate) fn mark(&self) -> AwaitedMark {
        AwaitedMark(self.awaited)
    }

    /// The batch that an acknowledgement must wait for, given what has been appended since `mark`.
    #[inline]
    pub(crate) fn ticket_since(&mut self, mark: AwaitedMark) -> Ticket {
        if self.awaited == mark.0 { self.for_ack(Ticket::default()) } else { self.request_sync() }
    }

    /// The batch that an acknowledgement must wait for, if what it tells of is in `written`.
    #[inline]
    pub(crate) fn for_ack(&mut self, written: Ticket) -> Ticket {
        if self.is_shared { self.request_sync() } else { written }
    }

    /// Until this batch is durable, a crash would have a QoS 2 message routed again, so no QoS 2
    /// message may be shown to a subscriber.
    #[inline]
    pub(crate) fn last_receive(&self) -> Ticket {
        self.last_receive
    }

    pub(crate) fn is_durable(&self, ticket: Ticket) -> bool {
        ticket == Ticket::default() || self.first < ticket && ticket <= self.durable
    }

    /// The last sequence number up to which messages can be read back.
    pub(crate) fn readable_to(&self) -> u64 {
        self.durable_sequence
    }

    /// Keeps the restored messages from being read back until a batch has become durable.
    pub(crate) fn distrust_restored(&mut self) {
        self.durable_sequence = 0;
    }
}

/// The state of the disk.
impl Journal {
    /// The size of the store, and how much larger it may get. What is unsynced counts as written.
    #[inline]
    pub(crate) fn space(&self) -> (u64, u64) {
        let (Progress { size, spare, .. }, coming) = (self.progress, self.unsynced_bytes as u64);
        (size + coming, spare.saturating_sub(coming))
    }

    #[inline]
    pub(crate) fn disk(&self) -> DiskState {
        self.progress.room
    }

    /// Whether nothing at all can be written.
    #[inline]
    pub(crate) fn is_failing(&self) -> bool {
        self.disk() == DiskState::Failing
    }

    /// A disk that is far behind takes no more messages than a full one. Pausing the publishers
    /// that wait for it would not reach a new connection, or QoS 0 that is upgraded.
    #[inline]
    pub(crate) fn disk_for_messages(&self) -> DiskState {
        if self.is_behind() { self.disk().max(DiskState::Reserve) } else { self.disk() }
    }

    /// Whether the store can take another message.
    #[inline]
    pub(crate) fn takes_messages(&self) -> bool {
        self.disk_for_messages() < DiskState::Reserve
    }

    /// Whether the disk is behind, so that whoever gives it work should wait for it.
    #[inline]
    pub(crate) fn is_congested(&self) -> bool {
        self.unsynced_bytes > self.progress.window
    }

    /// Whether more than this much waits for a disk that is working, or too much for any disk.
    pub(crate) fn lags_by(&self, bytes: usize) -> bool {
        self.is_overrun()
            || self.unsynced_bytes > bytes.max(self.progress.window) && !self.is_failing()
    }

    /// Whether messages must wait until the disk has done what it is doing.
    #[inline]
    pub(crate) fn is_behind(&self) -> bool {
        self.is_overrun() || self.progress.awaits_compaction
    }

    #[inline]
    pub(crate) fn is_overrun(&self) -> bool {
        self.unsynced_bytes > OVERRUN
    }
}

/// The exchange with the store.
impl Journal {
    /// Whether the open batch should be sealed at the end of the operation.
    #[inline]
    pub(crate) fn is_large(&self) -> bool {
        self.records.len() + self.deferred >= BATCH
    }

    /// Notes that this much more will be added to the open batch before it is sealed.
    #[inline]
    pub(crate) fn defer(&mut self, bytes: usize) {
        self.deferred += bytes;
    }

    /// Closes the open batch. No operation may be half done.
    pub(crate) fn seal(&mut self) {
        self.deferred = 0;
        let has_news = !self.records.is_empty() || self.urgent || self.garbage >= NOTABLE_GARBAGE;
        if !self.enabled || !has_news {
            return;
        }
        if !self.records.is_empty() {
            self.append(&Record::Written { places: self.places.count() });
            self.places.begin_batch();
        }
        self.outline.has_spooled = self.last_spooled.take().is_some();
        // A copy keeps the buffer warm, and a batch that waits takes no more than it must.
        let records = self.records.to_vec();
        self.records.clear();
        self.records.shrink_to(4 * BATCH);
        self.sealed.0 += 1;
        self.unsynced.push_back((records.len(), self.written_sequence));
        self.unsynced_bytes += records.len();
        self.requests.push(Request::Commit(Batch {
            ticket: self.sealed,
            records,
            outline: std::mem::take(&mut self.outline),
            urgent: std::mem::take(&mut self.urgent),
            freed: std::mem::take(&mut self.garbage),
        }));
    }

    pub(crate) fn request_load(&mut self, load: Load) {
        self.requests.push(Request::Load(load));
    }

    #[inline]
    pub(crate) fn take_requests(&mut self) -> impl Iterator<Item = Request> {
        self.requests.drain(..)
    }

    /// Notes how far the store has got.
    pub(crate) fn advance(&mut self, progress: Progress) {
        while self.durable < progress.durable
            && let Some((bytes, sequence)) = self.unsynced.pop_front()
        {
            self.durable.0 += 1;
            self.unsynced_bytes -= bytes;
            self.durable_sequence = sequence;
        }
        self.progress = progress;
    }
}

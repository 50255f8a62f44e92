//! The state that a journal's records add up to, without the messages themselves.

mod peers;
mod tails;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

use foldhash::fast::RandomState;

use self::peers::PeersImage;
use self::tails::QueueTail;
use super::numbering::Numbering;
use super::shortfall::Shortfall;
use crate::codec::PacketId;
use crate::journal::record::{Item, Key, Record, SpoolSummary, StoredOptions};
use crate::time::Time;

/// The sessions, queues and retained messages of a store. A record that names something missing is
/// skipped, because the rest of the journal is still good.
#[derive(Default)]
pub(super) struct Image {
    sessions: HashMap<Key, SessionImage, RandomState>,
    /// The queue of each session and group.
    queues: HashMap<Key, QueueImage, RandomState>,
    /// The spool behind each queue. Its items stay in the files, so memory does not grow with them.
    spools: HashMap<Key, SpoolSummary, RandomState>,
    tails: BTreeMap<Key, QueueTail>,
    /// The item of the frame's last `Spool` record.
    last_spooled: Option<Item<'static>>,
    misses: BTreeMap<Key, EncodedRecord>,
    retained: HashMap<Box<[u8]>, RetainedImage, RandomState>,
    peers: PeersImage,
    options_table: OptionsTable,
    pub(super) numbering: Numbering,
    shortfall: Shortfall,
    /// When the last frame was written.
    now: Time,
}

/// A record that is kept until another replaces it.
struct EncodedRecord(Box<[u8]>);

#[derive(Default)]
struct SessionImage {
    header: Option<EncodedRecord>,
    /// How the session's user was verified, if at all.
    verified: Option<u16>,
    /// The rules that came with the session's login.
    granted: Option<Box<[u8]>>,
    speaks_stomp: bool,
    /// The subscriptions, by group and filter.
    subscriptions: BTreeMap<(Box<str>, Box<[u8]>), EncodedRecord>,
    in_flight: VecDeque<(PacketId, QueueSlot)>,
    released: VecDeque<PacketId>,
    received: BTreeSet<PacketId>,
    next_id: Option<PacketId>,
}

struct RetainedImage {
    sequence: u64,
    expires: Time,
    record: EncodedRecord,
}

/// A queue's slots, by rising sequence number. A slot that is taken from the middle stays, vacant,
/// until it reaches the front.
#[derive(Default)]
struct QueueImage(VecDeque<QueueSlot>);

/// An [`Item`] in 32 bytes.
#[derive(Clone, Copy)]
struct QueueSlot {
    sequence: u64,
    expires: Time,
    payload_len: u32,
    since: u32,
    options: u32,
    head_len: u16,
    vacant: bool,
}

/// The distinct delivery options. There are few, so each slot holds only an index into this table.
#[derive(Default)]
struct OptionsTable {
    all: Vec<StoredOptions<'static>>,
    numbers: HashMap<StoredOptions<'static>, u32, RandomState>,
    last: usize,
}

impl Image {
    pub(super) fn begin_frame(&mut self, time: Time) {
        (self.now, self.last_spooled) = (time, None);
        self.shortfall.begin_frame();
    }

    #[inline]
    pub(super) fn apply(&mut self, record: &Record<'_>) {
        self.shortfall.add(record);
        self.numbering.add(record);
        if self.change(record).is_none() {
            self.shortfall.pass_over(record);
        }
    }

    #[inline]
    fn change(&mut self, record: &Record<'_>) -> Option<()> {
        match *record {
            Record::Message { .. } | Record::Written { .. } | Record::Total { .. } => {}
            Record::Retain { sequence, topic, expires, .. } => {
                let retained =
                    RetainedImage { sequence, expires, record: EncodedRecord::new(record) };
                self.retained.insert(topic.as_bytes().into(), retained);
            }
            Record::Unretain { topic } => _ = self.retained.remove(topic.as_bytes()),
            Record::Session { key, .. } => {
                let session = self.sessions.entry(key).or_default();
                session.header = Some(EncodedRecord::new(record));
                (session.verified, session.granted, session.speaks_stomp) = (None, None, false);
            }
            Record::End { key } => {
                self.sessions.remove(&key);
                self.queues.remove(&key);
                self.spools.remove(&key);
                self.misses.remove(&key);
            }
            Record::Subscribe { session, subscription, replay, name } => {
                let group = subscription.group.map_or("", |group| group.name);
                let key = (group.into(), subscription.filter.as_bytes().into());
                let subscriptions = &mut self.session(session)?.subscriptions;
                // Subscribing again without asking for retained messages does not cancel a replay
                // that is under way.
                let replay = replay.or_else(|| match subscriptions.get(&key)?.decode() {
                    Record::Subscribe { replay, .. } => replay,
                    _ => None,
                });
                let record = Record::Subscribe { session, subscription, replay, name };
                subscriptions.insert(key, EncodedRecord::new(&record));
            }
            Record::Replayed { session, filter, replay: done } => {
                let key = (Box::default(), filter.as_bytes().into());
                let kept = self.session(session)?.subscriptions.get_mut(&key)?;
                if let Record::Subscribe { subscription, replay, name, .. } = kept.decode()
                    && replay == Some(done)
                {
                    let record = Record::Subscribe { session, subscription, replay: None, name };
                    *kept = EncodedRecord::new(&record);
                }
            }
            Record::Unsubscribe { session, group, filter } => {
                let key = (group.unwrap_or("").into(), filter.as_bytes().into());
                self.session(session)?.subscriptions.remove(&key);
            }
            Record::Queue { holder, id, ref item } => self.queue(holder, id, item)?,
            Record::Unqueue { holder, sequence } => self.queues.get_mut(&holder)?.vacate(sequence),
            Record::Spool { holder, ref item } => {
                self.last_spooled = Some(item.to_owned());
                self.spool(holder)?;
            }
            Record::SpoolAlso { holder } => self.spool(holder)?,
            Record::Spooled { holder, summary } if summary.len == 0 => {
                _ = self.spools.remove(&holder)
            }
            Record::Spooled { holder, summary } => {
                if self.spools.insert(holder, summary).is_none() {
                    self.shortfall.note_new_spool(summary.len);
                }
            }
            Record::Missed { holder, .. } => {
                _ = self.misses.insert(holder, EncodedRecord::new(record))
            }
            Record::Verified { session, method } => self.session(session)?.verified = Some(method),
            Record::Granted { session, rules } => {
                self.session(session)?.granted = Some(rules.into())
            }
            Record::Stomp { session } => self.session(session)?.speaks_stomp = true,
            Record::Release { session, id } => {
                let session = self.session(session)?;
                remove_first(&mut session.in_flight, |&(other, _)| other == id);
                session.released.push_back(id);
            }
            Record::Finish { session, id } => {
                let SessionImage { in_flight, released, .. } = self.session(session)?;
                if released.front() == Some(&id) || !remove_first(in_flight, |&(it, _)| it == id) {
                    remove_first(released, |&it| it == id);
                }
            }
            Record::Receive { session, id } => _ = self.session(session)?.received.insert(id),
            Record::Forget { session, id } => _ = self.session(session)?.received.remove(&id),
            Record::NextId { session, id } => self.session(session)?.next_id = Some(id),
            Record::Channel { .. }
            | Record::Sample { .. }
            | Record::Announce { .. }
            | Record::Withdraw { .. }
            | Record::Version { .. }
            | Record::Horizon { .. } => self.peers.apply(record),
        }
        Some(())
    }

    fn queue(&mut self, holder: Key, id: Option<PacketId>, item: &Item<'_>) -> Option<()> {
        let Item { sequence, head_len, payload_len, expires, since, ref options } = *item;
        let options = self.options_table.number(options);
        let slot =
            QueueSlot { sequence, expires, payload_len, since, options, head_len, vacant: false };
        match id {
            Some(id) => {
                let session = self.session(holder)?;
                session.in_flight.push_back((id, slot));
                session.next_id = Some(id.next());
            }
            None => self.queues.entry(holder).or_default().insert(slot, self.now),
        }
        Some(())
    }

    #[inline]
    fn spool(&mut self, holder: Key) -> Option<()> {
        let item = self.last_spooled.as_ref()?;
        self.spools.entry(holder).or_insert_with(|| SpoolSummary::starting_with(item)).add(item);
        Some(())
    }

    fn session(&mut self, key: Key) -> Option<&mut SessionImage> {
        self.sessions.get_mut(&key)
    }

    /// Drops what has expired, except from spools. Returns how many messages of each queue expired
    /// after the last frame, which no broker has counted.
    pub(super) fn prune(&mut self, now: Time) -> Vec<(Key, u64)> {
        let mut expired = Vec::new();
        self.queues.retain(|&holder, QueueImage(slots)| {
            let is_late = |it: &&QueueSlot| !it.vacant && (self.now..now).contains(&it.expires);
            let count = slots.iter().filter(is_late).count() as u64;
            expired.extend((count > 0).then_some((holder, count)));
            slots.retain(|slot| slot.is_live(now));
            !slots.is_empty()
        });
        self.retained.retain(|_, retained| now <= retained.expires);
        self.peers.prune();
        expired
    }

    pub(super) fn shortfall(&self) -> &Shortfall {
        &self.shortfall
    }

    pub(super) fn shortfall_mut(&mut self) -> &mut Shortfall {
        &mut self.shortfall
    }

    /// The sequence numbers in one queue, without its spool. Call this after [`prune`](Self::prune).
    pub(super) fn queued_for(&self, holder: Key) -> impl Iterator<Item = u64> {
        self.queues.get(&holder).into_iter().flat_map(|it| &it.0).map(|slot| slot.sequence)
    }

    pub(super) fn spool_of(&self, holder: Key) -> Option<SpoolSummary> {
        self.spools.get(&holder).copied()
    }

    /// Each spool, in the order of the keys.
    pub(super) fn spools(&self) -> impl Iterator<Item = (Key, SpoolSummary)> + use<> {
        self.spools.iter().map(|(&key, &it)| (key, it)).collect::<BTreeMap<_, _>>().into_iter()
    }

    /// Returns a test for an orphaned key: one that belongs to no stored session, to no channel,
    /// and to no group that a stored session or another shard is in.
    pub(super) fn orphan_test(&self) -> impl Fn(&Key) -> bool + use<> {
        let group_of = |record: &EncodedRecord| match record.decode() {
            Record::Subscribe { subscription, .. } => subscription.group.map(|group| group.key),
            _ => None,
        };
        let subscriptions = self.sessions.values().flat_map(|it| it.subscriptions.values());
        let holders = subscriptions.filter_map(group_of).chain(self.sessions.keys().copied());
        let holders: HashSet<_, RandomState> = holders.chain(self.peers.holders()).collect();
        move |key| !holders.contains(key)
    }

    /// How many messages are queued under orphaned keys. Call this after [`prune`](Self::prune).
    pub(super) fn orphaned_places(&self) -> u64 {
        let is_orphan = self.orphan_test();
        let queues = self.queues.iter().map(|(key, queue)| (key, queue.0.len() as u64));
        let all = queues.chain(self.spools.iter().map(|(key, spool)| (key, spool.len)));
        all.filter(|(key, _)| is_orphan(key)).fold(0, |sum, (_, len)| sum.saturating_add(len))
    }

    /// Removes the queues of groups that no stored session is in, and returns their sizes. A
    /// running broker still needs such queues, for the members whose sessions are not stored.
    pub(super) fn take_orphans(&mut self) -> Vec<(Key, usize)> {
        let size = |it: &QueueSlot| {
            size_of::<QueueSlot>() + usize::from(it.head_len) + it.payload_len as usize
        };
        let is_orphan = self.orphan_test();
        let mut orphans = BTreeMap::<_, usize>::new();
        for (key, QueueImage(slots)) in self.queues.extract_if(|key, _| is_orphan(key)) {
            orphans.insert(key, slots.iter().map(size).sum());
        }
        for (key, spool) in self.spools.extract_if(|key, _| is_orphan(key)) {
            *orphans.entry(key).or_default() += spool.size();
        }
        self.misses.retain(|key, _| !is_orphan(key));
        orphans.into_iter().collect()
    }

    /// The sequence numbers of the messages in flight, rising.
    pub(super) fn in_flight(&self) -> Vec<u64> {
        sorted(self.sessions.values().flat_map(|it| &it.in_flight).map(|(_, slot)| slot.sequence))
    }

    /// The sequence numbers of the messages that are needed outside spools, rising.
    pub(super) fn messages(&self) -> Vec<u64> {
        let queued = self.queues.values().flat_map(|queue| &queue.0).map(|slot| slot.sequence);
        sorted(queued.chain(self.retained.values().map(|it| it.sequence)).chain(self.in_flight()))
    }

    /// Each retained message's sequence number, rising, with a way to get its record.
    pub(super) fn retained<'a>(&'a self) -> Vec<(u64, impl Fn() -> Record<'a>)> {
        let mut all: Vec<_> =
            self.retained.values().map(|it| (it.sequence, || it.record.decode())).collect();
        all.sort_unstable_by_key(|&(sequence, _)| sequence);
        all
    }

    /// The records that would rebuild everything but the retained messages. Call this after
    /// [`prune`](Self::prune).
    pub(super) fn holders(&self) -> impl Iterator<Item = Record<'_>> {
        // Give the newest session first, in case damage has left two sessions with one id.
        let sessions: BTreeMap<_, _> = self.sessions.iter().map(|(&key, it)| (key, it)).collect();
        let queues: BTreeMap<_, _> = self.queues.iter().map(|(&key, it)| (key, it)).collect();
        let kept = sessions.clone().into_values().rev();
        let kept = kept.flat_map(|it| it.header.iter().chain(it.subscriptions.values()));
        let exchanges = sessions.into_iter().flat_map(move |(session, it)| {
            let sent =
                it.in_flight.iter().map(move |(id, slot)| self.record(session, Some(*id), slot));
            sent.chain(it.released.iter().map(move |&id| Record::Release { session, id }))
                .chain(it.received.iter().map(move |&id| Record::Receive { session, id }))
                .chain(it.next_id.map(|id| Record::NextId { session, id }))
                .chain(it.verified.map(|method| Record::Verified { session, method }))
                .chain(it.granted.as_deref().map(|rules| Record::Granted { session, rules }))
                .chain(it.speaks_stomp.then_some(Record::Stomp { session }))
        });
        let waiting = queues.into_iter().flat_map(move |(holder, queue)| {
            queue.0.iter().map(move |slot| self.record(holder, None, slot))
        });
        let spools = self.spools().map(|(holder, summary)| Record::Spooled { holder, summary });
        let misses = self.misses.values().map(EncodedRecord::decode);
        let kept = self.peers.records().chain(kept.map(EncodedRecord::decode));
        kept.chain(exchanges).chain(waiting).chain(spools).chain(misses)
    }

    fn record(&self, holder: Key, id: Option<PacketId>, slot: &QueueSlot) -> Record<'_> {
        Record::Queue { holder, id, item: self.item(slot) }
    }

    fn item(&self, slot: &QueueSlot) -> Item<'_> {
        let QueueSlot { sequence, expires, payload_len, since, options, head_len, .. } = *slot;
        let options = &self.options_table.all[options as usize];
        let options = StoredOptions {
            subscription_ids: Cow::Borrowed(&options.subscription_ids),
            ..*options
        };
        Item { sequence, head_len, payload_len, expires, since, options }
    }
}

impl EncodedRecord {
    fn new(record: &Record<'_>) -> Self {
        let mut bytes = Vec::new();
        record.encode(&mut bytes);
        Self(bytes.into())
    }

    fn decode(&self) -> Record<'_> {
        Record::decode(&mut &*self.0).expect("it was encoded from a valid record")
    }
}

impl QueueSlot {
    fn is_live(&self, now: Time) -> bool {
        !self.vacant && now <= self.expires
    }
}

impl QueueImage {
    fn insert(&mut self, slot: QueueSlot, now: Time) {
        // No record says that a message has expired, and a long log may hold any number of those.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|slot| slot.is_live(now));
            self.0.reserve(self.0.len() / 2);
        }
        match self.0.back() {
            Some(last) if last.sequence > slot.sequence => {
                self.0.insert(self.0.partition_point(|it| it.sequence <= slot.sequence), slot);
            }
            _ => self.0.push_back(slot),
        }
    }

    fn vacate(&mut self, sequence: u64) {
        let is_first = self.0.front().is_some_and(|first| first.sequence == sequence);
        let from = if is_first { 0 } else { self.0.partition_point(|it| it.sequence < sequence) };
        let mut same = self.0.range_mut(from..).take_while(|it| it.sequence == sequence);
        same.find(|it| !it.vacant).into_iter().for_each(|slot| slot.vacant = true);
        while self.0.pop_front_if(|first| first.vacant).is_some() {}
        release_if_empty(&mut self.0);
    }
}

impl OptionsTable {
    fn number(&mut self, options: &StoredOptions<'_>) -> u32 {
        if !self.all.get(self.last).is_some_and(|last| last.is(options)) {
            let options = options.to_owned();
            self.last = *self.numbers.entry(options).or_insert_with_key(|options| {
                self.all.push(options.clone());
                self.all.len() as u32 - 1
            }) as usize;
        }
        self.last as u32
    }
}

fn remove_first<T>(queue: &mut VecDeque<T>, is_it: impl Fn(&T) -> bool) -> bool {
    let removed = queue.iter().position(is_it).and_then(|at| queue.remove(at)).is_some();
    release_if_empty(queue);
    removed
}

/// Frees an empty queue, or each session of a fleet would keep the memory of its longest queue.
fn release_if_empty<T>(queue: &mut VecDeque<T>) {
    if queue.is_empty() && queue.capacity() > 8 {
        *queue = VecDeque::new();
    }
}

/// The distinct numbers, rising.
pub(super) fn sorted(sequences: impl Iterator<Item = u64>) -> Vec<u64> {
    let tidy = |all: &mut Vec<u64>| {
        all.sort_unstable();
        all.dedup();
    };
    let mut all = Vec::new();
    for sequence in sequences {
        // Many queues hold the same messages.
        if all.len() == all.capacity() {
            tidy(&mut all);
            all.reserve(all.len());
        }
        all.push(sequence);
    }
    tidy(&mut all);
    all
}

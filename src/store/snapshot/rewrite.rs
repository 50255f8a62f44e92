//! Writing one base from parts of snapshots, each of which has its own keys, numbers and clock.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::num::NonZeroU64;
use std::ops::ControlFlow;
use std::time::Duration;

use super::Snapshot;
use crate::journal::record::{
    Gap, Item, Key, MissSummary, Record, SpoolSummary, StoredGroup, StoredMessage, StoredOptions,
    StoredSubscription, StoredWill,
};
use crate::store::base::BaseWriter;
use crate::store::disk::Disk;
use crate::store::image::sorted;
use crate::store::stamp::Stamp;
use crate::time::Time;
use crate::topic::TopicName;

/// The key in the new base of each session and group that it takes from one snapshot.
pub(super) type Keys = HashMap<Key, Key>;

/// Copy the retained messages first. They then have lower numbers than any SUBSCRIBE whose replay
/// is under way, so that none is left out of it.
pub(super) struct Rewriter<'a> {
    base: BaseWriter<'a>,
    now: Time,
    last_key: NonZeroU64,
    last_sequence: u64,
    /// Several snapshots may add to a group's spool and to its misses, so these are written last.
    spools: BTreeMap<Key, SpoolSummary>,
    misses: BTreeMap<Key, MissSummary<'static>>,
}

/// How far a snapshot's sequence numbers and times move up in the new base.
#[derive(Clone, Copy)]
pub(super) struct Shift {
    sequence: u64,
    time: Duration,
}

impl<'a> Rewriter<'a> {
    /// `now` must be no earlier than the time of any snapshot that is copied from.
    pub(super) fn new(disk: &'a dyn Disk, now: Stamp) -> io::Result<Self> {
        Ok(Self {
            base: BaseWriter::new(disk, now)?,
            now: now.time,
            last_key: NonZeroU64::MIN.saturating_add(Key::LAST_RESERVED),
            last_sequence: 0,
            spools: BTreeMap::new(),
            misses: BTreeMap::new(),
        })
    }

    /// A key that no session, group or channel has.
    pub(super) fn next_key(&mut self) -> Key {
        self.last_key = self.last_key.saturating_add(1);
        Key(self.last_key)
    }

    pub(super) fn shift_of(&self, from: &Snapshot) -> Shift {
        Shift { sequence: self.last_sequence, time: self.now.since(from.now.time) }
    }

    pub(super) fn push(&mut self, record: &Record<'_>) -> io::Result<()> {
        self.base.push(record)
    }

    /// Adds a message, and returns its sequence number.
    pub(super) fn push_message(&mut self, message: StoredMessage<'_>) -> io::Result<u64> {
        self.last_sequence += 1;
        self.base.push(&Record::Message { sequence: self.last_sequence, message })?;
        Ok(self.last_sequence)
    }

    /// Adds an item to the end of a holder's spool.
    pub(super) fn spool(&mut self, holder: Key, item: &Item<'_>) -> io::Result<()> {
        self.spools.entry(holder).or_insert_with(|| SpoolSummary::starting_with(item)).add(item);
        self.base.push_spooled(holder, item)
    }

    pub(super) fn copy_retained(
        &mut self,
        from: &Snapshot,
        is_wanted: impl Fn(TopicName<'_>) -> bool,
    ) -> io::Result<()> {
        let wanted = from.image.retained().into_iter().map(|(_, record)| record());
        let wanted = wanted.filter_map(|record| match record {
            Record::Retain { sequence, topic, source, at, .. } if is_wanted(topic) => {
                Some((sequence, (source, at)))
            }
            _ => None,
        });
        let (sequences, origins): (Vec<_>, Vec<_>) = wanted.unzip();
        let shift = self.shift_of(from);
        let copy = |old, message: StoredMessage<'_>| {
            let message @ StoredMessage { topic, expires, .. } = shift.message(message);
            let (source, at) = origins[sequences.partition_point(|&it| it < old)];
            let sequence = self.push_message(message)?;
            self.base.push(&Record::Retain { sequence, topic, expires, source, at })
        };
        from.search_among((&sequences, &[]), copy, drop)
    }

    /// Copies the sessions that are among `keys`, and the queue and the misses of each holder among
    /// them that `takes_queue`.
    pub(super) fn copy_holders(
        &mut self,
        from: &Snapshot,
        keys: &Keys,
        takes_queue: impl Fn(Key) -> bool,
    ) -> io::Result<()> {
        let shift = self.shift_of(from);
        self.last_sequence += from.next_sequence();
        let taken = |holder: Key| keys.get(&holder).copied().filter(|_| takes_queue(holder));
        let queued = from.image.holders().filter_map(|record| match record {
            Record::Queue { holder, item, .. } => taken(holder).map(|_| item.sequence),
            _ => None,
        });
        let spools = Vec::from_iter(from.image.spools().filter(|it| taken(it.0).is_some()));
        from.search_among(
            (&sorted(queued), &spools),
            |sequence, message| {
                let (sequence, message) = (sequence + shift.sequence, shift.message(message));
                self.base.push(&Record::Message { sequence, message })
            },
            drop,
        )?;
        for record in from.image.holders() {
            match record {
                Record::Queue { holder, id, item } => {
                    let Some(holder) = taken(holder) else { continue };
                    let item = shift.item(&item, keys);
                    // A spool comes after its queue, so what follows one must join it.
                    match id.is_none() && self.spools.contains_key(&holder) {
                        true => self.spool(holder, &item)?,
                        false => self.base.push(&Record::Queue { holder, id, item })?,
                    }
                }
                Record::Spooled { holder: old, summary } => {
                    let Some(holder) = taken(old) else { continue };
                    from.read_spool(old, summary, |item| {
                        self.spool(holder, &shift.item(item, keys)).map(ControlFlow::Continue)
                    })?;
                }
                Record::Missed { holder, misses } => {
                    taken(holder).into_iter().for_each(|it| self.add_misses(it, &misses, shift));
                }
                record => shift.of_session(record, keys).iter().try_for_each(|it| self.push(it))?,
            }
        }
        from.refuse_damage()
    }

    fn add_misses(&mut self, holder: Key, misses: &MissSummary<'_>, shift: Shift) {
        let (first, last) = (shift.time(misses.first), shift.time(misses.last));
        let gap = |it: Gap| Gap { first: shift.time(it.first), last: shift.time(it.last), ..it };
        let (counts, untold) = (Vec::new().into(), misses.untold.map(gap));
        let sum = self.misses.entry(holder);
        let sum = sum.or_insert(MissSummary { counts, first, last, suspended: false, untold });
        let counts = sum.counts.to_mut();
        counts.resize(counts.len().max(misses.counts.len()), 0);
        counts.iter_mut().zip(&*misses.counts).for_each(|(sum, &count)| *sum += count);
        (sum.first, sum.last) = (sum.first.min(first), sum.last.max(last));
        sum.suspended |= misses.suspended;
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        for (holder, summary) in self.spools {
            self.base.end_spool(holder)?;
            self.base.push(&Record::Spooled { holder, summary })?;
        }
        for (holder, misses) in self.misses {
            self.base.push(&Record::Missed { holder, misses })?;
        }
        self.base.finish()
    }
}

impl Shift {
    fn time(self, time: Time) -> Time {
        time + self.time
    }

    pub(super) fn message<'m>(self, message: StoredMessage<'m>) -> StoredMessage<'m> {
        StoredMessage { expires: self.time(message.expires), ..message }
    }

    fn item<'i>(self, item: &Item<'i>, keys: &Keys) -> Item<'i> {
        let group = item.options.group.and_then(|group| keys.get(&group).copied());
        Item {
            sequence: item.sequence + self.sequence,
            expires: self.time(item.expires),
            since: self.time(Time::ZERO.plus_seconds(item.since)).seconds_left(Time::ZERO),
            options: StoredOptions { group, ..item.options.clone() },
            ..*item
        }
    }

    /// The record as the new base has it, if it describes a session that is among `keys`.
    fn of_session<'r>(self, mut record: Record<'r>, keys: &Keys) -> Option<Record<'r>> {
        let session = match &mut record {
            Record::Session { key, offline_since, will, .. } => {
                *offline_since = offline_since.map(|since| self.time(since));
                *will = will.map(|it| StoredWill { message: self.message(it.message), ..it });
                key
            }
            Record::Subscribe { session, subscription, replay, .. } => {
                if let StoredSubscription { group: Some(StoredGroup { key, .. }), .. } =
                    subscription
                {
                    *key = *keys.get(key)?;
                }
                *replay = replay.map(|sequence| sequence + self.sequence);
                session
            }
            Record::Release { session, .. }
            | Record::Receive { session, .. }
            | Record::NextId { session, .. }
            | Record::Verified { session, .. }
            | Record::Granted { session, .. }
            | Record::Stomp { session } => session,
            _ => return None,
        };
        *session = *keys.get(session)?;
        Some(record)
    }
}

//! The state in a store, for a broker, a compaction or a tool.

mod join;
mod loss;
mod migration;
mod rewrite;
mod split;

use std::collections::BTreeMap;
use std::io;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;

pub use self::split::Split;
use super::base::BaseWriter;
use super::disk::Disk;
use super::image::Image;
use super::numbering::Numbering;
use super::replay::{Damage, Indexing, LogReplay, LogTail};
use super::segment::{Segment, SegmentName};
use super::stamp::Stamp;
use super::{StoreError, lookup};
use crate::broker::Restorer;
use crate::broker::{Broker, LossBound};
use crate::journal::Progress;
use crate::journal::Resumption;
use crate::journal::record::StoredMessage;
use crate::journal::record::{Item, Key, Record, SpoolSummary};

/// How often to list the folder again when a compaction removes files from under a reader.
const ATTEMPTS: usize = 5;
/// How many words of 64 sequence numbers one [`SequenceBitmap`] has at most.
const WINDOW_WORDS: usize = 64 * 1024;

/// The state in a store at one moment. Reading one changes nothing, and needs no lock.
pub struct Snapshot {
    /// What could not be read, and had been durable.
    pub damage: Vec<Damage>,
    /// How many bytes of writes were cut short by a crash. None of them had been reported as
    /// durable.
    pub torn_bytes: u64,
    /// The moment that the state is read as of.
    pub now: Stamp,
    pub(super) segments: Vec<Arc<Segment>>,
    pub(super) tail: LogTail,
    image: Image,
    loss: LossBound,
    /// The queues of groups with no stored member, and their sizes. They end with the broker that
    /// wrote them.
    orphans: Vec<(Key, usize)>,
    /// How many messages of each queue have expired since the store was last written.
    expired: Vec<(Key, u64)>,
    /// Whether damage that is met later is an error too.
    must_be_whole: bool,
}

/// Some messages: those with these rising sequence numbers, and those in these spools.
type Named<'a> = (&'a [u64], &'a [(Key, SpoolSummary)]);

/// A bitmap of bounded size, which keeps the lowest of the sequence numbers that are inserted.
struct SequenceBitmap {
    words: BTreeMap<u64, u64>,
    /// The numbers that the bitmap covers. The end comes down as the bitmap fills.
    range: RangeInclusive<u64>,
}

impl Snapshot {
    /// Reads the store as a broker that started at `unix_millis` would find it.
    pub fn read(disk: &dyn Disk, unix_millis: u64) -> Result<Self, StoreError> {
        Self::read_as_of(disk, |last| Stamp::resume(last, unix_millis))
    }

    /// Reads the store as of a moment that is chosen from the last that it records.
    pub(super) fn read_as_of(
        disk: &dyn Disk,
        now: impl FnOnce(Option<Stamp>) -> Stamp,
    ) -> Result<Self, StoreError> {
        let open = || {
            let mut names: Vec<_> =
                disk.list()?.iter().filter_map(|it| SegmentName::parse(it)).collect();
            names.sort_unstable();
            let current = &names[names.iter().rposition(|name| name.is_base).unwrap_or(0)..];
            current
                .iter()
                .map(|&name| Segment::open(disk, name).map(Arc::new))
                .collect::<io::Result<Vec<_>>>()
        };
        let vanished = |outcome: &io::Result<_>| {
            outcome.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::NotFound)
        };
        let segments =
            (1..ATTEMPTS).map(|_| open()).find(|it| !vanished(it)).unwrap_or_else(open)?;
        Self::of(segments, Indexing::Needed, now).map(Self::for_broker)
    }

    pub(super) fn for_broker(mut self) -> Self {
        self.orphans = self.image.take_orphans();
        self
    }

    /// Has the broker go on from numbers that are at least these.
    pub(super) fn numbered_from(mut self, numbering: Numbering) -> Self {
        self.image.numbering.raise_to(numbering);
        self
    }

    /// The same snapshot, unless any damage has been met in its files. Damage that is met while it
    /// is restored or copied is then an error too.
    pub fn whole(self) -> io::Result<Self> {
        let whole = Self { must_be_whole: true, ..self };
        whole.refuse_damage().map(|()| whole)
    }

    fn refuse_damage(&self) -> io::Result<()> {
        let met = self.segments.iter().find(|segment| segment.has_met_damage());
        let cause = met.map(|segment| format!("{} is damaged", segment.name.text()));
        match self.damage.first().map(Damage::to_string).or(cause) {
            Some(cause) if self.must_be_whole => Err(io::Error::other(cause)),
            _ => Ok(()),
        }
    }

    pub(super) fn of(
        segments: Vec<Arc<Segment>>,
        indexing: Indexing,
        now: impl FnOnce(Option<Stamp>) -> Stamp,
    ) -> Result<Self, StoreError> {
        let LogReplay { mut image, damage, torn_bytes, tail } = LogReplay::of(&segments, indexing)?;
        let now = now(tail.last_stamp);
        let expired = image.prune(now.time);
        let (loss, orphans, must_be_whole) = Default::default();
        let snapshot = Self {
            damage,
            torn_bytes,
            now,
            segments,
            tail,
            image,
            loss,
            orphans,
            expired,
            must_be_whole,
        };
        Ok(Self { loss: snapshot.bound_loss()?, ..snapshot })
    }

    /// Whether a folder has any of a store's files.
    pub fn exists_on(disk: &dyn Disk) -> bool {
        disk.list().is_ok_and(|names| names.iter().any(|it| SegmentName::parse(it).is_some()))
    }

    /// Whether the folder holds no journal at all.
    pub fn is_new(&self) -> bool {
        self.segments.is_empty()
    }

    /// The size of the files that the snapshot was read from.
    pub fn size(&self) -> u64 {
        self.segments.iter().map(|segment| segment.size()).sum()
    }

    /// The most messages that the [damage](Self::damage) can have cost.
    pub fn loss(&self) -> LossBound {
        self.loss
    }

    /// Records damage at the very end of the store. No count follows it, so the loss has no bound.
    pub(super) fn lose_end(&mut self, damage: Damage) {
        self.damage.push(damage);
        self.loss = LossBound::Unknown;
    }

    /// Calls `each` with the records that describe the state, apart from the messages that they
    /// name: sessions and subscriptions, exchanges, queues in order, and last the retained
    /// messages. The items of a spool come as part of its queue.
    pub fn read_records<'a>(
        &'a self,
        mut each: impl FnMut(Record<'a>) -> io::Result<()>,
    ) -> io::Result<()> {
        self.records().try_for_each(|record| match record {
            Record::Spooled { holder, summary } => self.read_spool(holder, summary, |item| {
                if item.expires >= self.now.time {
                    each(Record::Queue { holder, id: None, item: item.to_owned() })?;
                }
                Ok(ControlFlow::Continue(()))
            }),
            record => each(record),
        })
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.image.holders().chain(self.image.retained().into_iter().map(|(_, record)| record()))
    }

    fn read_spool(
        &self,
        holder: Key,
        summary: SpoolSummary,
        mut found: impl FnMut(&Item<'_>) -> io::Result<ControlFlow<()>>,
    ) -> io::Result<()> {
        let (tail, in_files) = self.image.tail(holder);
        for item in tail.filter(|item| summary.holds(item)) {
            if found(&item)?.is_break() {
                return Ok(());
            }
        }
        let sequences = summary.first.max(in_files)..=summary.last;
        lookup::read_spool(&self.segments, holder, sequences, |item| {
            if summary.holds(item) { found(item) } else { Ok(ControlFlow::Continue(())) }
        })
    }

    /// A sequence number above that of every message.
    pub fn next_sequence(&self) -> u64 {
        self.image.numbering.last_sequence + 1
    }

    /// Calls `found` for each message that the records name, in rising order. Returns how many
    /// named messages are lost to damage.
    pub fn read_messages(
        &self,
        found: impl FnMut(u64, StoredMessage<'_>) -> io::Result<()>,
    ) -> io::Result<u64> {
        let mut missing = 0;
        self.search_messages(found, |_| missing += 1)?;
        Ok(missing)
    }

    /// Calls `found` or `missing` for each message that the records name, in rising order.
    fn search_messages(
        &self,
        found: impl FnMut(u64, StoredMessage<'_>) -> io::Result<()>,
        missing: impl FnMut(u64),
    ) -> io::Result<()> {
        let spools = Vec::from_iter(self.image.spools());
        self.search_among((&self.image.messages(), &spools), found, missing)
    }

    /// The same for some of those messages.
    fn search_among(
        &self,
        named: Named<'_>,
        mut found: impl FnMut(u64, StoredMessage<'_>) -> io::Result<()>,
        mut missing: impl FnMut(u64),
    ) -> io::Result<()> {
        let mut start = Some(0);
        while let Some(first) = start {
            let window = self.window_from(first, named)?;
            start = window.range.end().checked_add(1);
            let mut sequences = window.sequences().peekable();
            while sequences.peek().is_some() {
                let wanted: Vec<_> = sequences.by_ref().take(WINDOW_WORDS).collect();
                let mut rest = wanted.iter().copied();
                lookup::read_messages(&self.segments, &wanted, |sequence, message| {
                    rest.by_ref().take_while(|&it| it != sequence).for_each(&mut missing);
                    found(sequence, message)
                })?;
                rest.for_each(&mut missing);
            }
        }
        Ok(())
    }

    /// Collects the lowest sequence numbers, from `first` on, of the messages that are needed.
    fn window_from(
        &self,
        first: u64,
        (unspooled, spools): Named<'_>,
    ) -> io::Result<SequenceBitmap> {
        let mut window = SequenceBitmap { words: BTreeMap::new(), range: first..=u64::MAX };
        let later = &unspooled[unspooled.partition_point(|&it| it < first)..];
        _ = later.iter().try_for_each(|&it| window.insert(it / 64, 1 << (it % 64)));
        for &(holder, summary) in spools {
            // Neighbours go in together, which spares most of the look-ups.
            let (mut word, mut bits) = (0, 0);
            let part = SpoolSummary { first: first.max(summary.first), ..summary };
            self.read_spool(holder, part, |item| {
                let mut flow = ControlFlow::Continue(());
                if item.sequence / 64 != word {
                    flow = window.insert(word, std::mem::take(&mut bits));
                    word = item.sequence / 64;
                }
                bits |= u64::from(item.expires >= self.now.time) << (item.sequence % 64);
                Ok(flow)
            })?;
            _ = window.insert(word, bits);
        }
        Ok(window)
    }

    /// Writes the state, and nothing that is outdated, as the only file of an empty store.
    pub fn copy_to(&self, disk: &dyn Disk) -> io::Result<()> {
        self.write_base(BaseWriter::new(disk, self.now)?, &|| false).map(drop)
    }

    pub(super) fn write_base(
        &self,
        mut base: BaseWriter<'_>,
        cancelled: &dyn Fn() -> bool,
    ) -> io::Result<Segment> {
        let proceed =
            || if cancelled() { Err(io::Error::from(io::ErrorKind::Interrupted)) } else { Ok(()) };
        self.read_messages(|sequence, message| {
            proceed().and_then(|()| base.push(&Record::Message { sequence, message }))
        })?;
        for (holder, summary) in self.image.spools() {
            self.read_spool(holder, summary, |item| {
                proceed().and_then(|()| base.push_spooled(holder, item)).map(ControlFlow::Continue)
            })?;
            base.end_spool(holder)?;
        }
        self.records().try_for_each(|record| base.push(&record))?;
        self.refuse_damage()?;
        base.into_segment(self.image.shortfall().written())
    }

    /// Gives a new broker this state. `progress` is that of the store that the broker will write
    /// to.
    pub fn restore(self, broker: &mut Broker, progress: Progress) -> io::Result<()> {
        let Numbering { last_key, last_sequence } = self.image.numbering;
        let written_places = self.image.shortfall().written();
        let resumption = Resumption { last_key, last_sequence, written_places };
        let mut restorer = broker.restore(resumption, self.now.time);
        let give = |restorer: &mut Restorer<'_>, sequence, message: StoredMessage<'_>| {
            restorer.apply(Record::Message { sequence, message });
        };
        let retained = self.image.retained();
        let sequences: Vec<_> = retained.iter().map(|&(sequence, _)| sequence).collect();
        let (mut retained, mut lost) = (retained.iter(), sequences.len() as u64);
        lookup::read_messages(&self.segments, &sequences, |sequence, message| {
            lost -= 1;
            give(&mut restorer, sequence, message);
            retained.find(|it| it.0 == sequence).and_then(|(_, record)| restorer.apply(record()));
            Ok(())
        })?;
        lookup::read_messages(&self.segments, &self.image.in_flight(), |sequence, message| {
            give(&mut restorer, sequence, message);
            Ok(())
        })?;
        self.refuse_damage()?;
        self.image.holders().for_each(|record| _ = restorer.apply(record));
        self.orphans.iter().for_each(|&(key, bytes)| restorer.discard(key, bytes));
        self.expired.iter().for_each(|&(key, count)| restorer.count_expired(key, count));
        restorer.count_damage(self.damage.len(), self.loss, lost);
        restorer.finish(progress);
        Ok(())
    }
}

impl SequenceBitmap {
    /// Adds the numbers that are set in a word. Returns `Break` once the word is past the range.
    fn insert(&mut self, word: u64, bits: u64) -> ControlFlow<()> {
        if word > self.range.end() / 64 {
            return ControlFlow::Break(());
        } else if bits != 0 {
            *self.words.entry(word).or_default() |= bits;
        }
        if self.words.len() > WINDOW_WORDS
            && let Some((highest, _)) = self.words.pop_last()
        {
            self.range = *self.range.start()..=highest * 64 - 1;
        }
        ControlFlow::Continue(())
    }

    fn sequences(&self) -> impl Iterator<Item = u64> {
        self.words.iter().flat_map(|(&word, &bits)| {
            (0..64).filter(move |bit| bits >> bit & 1 == 1).map(move |bit| word * 64 + bit)
        })
    }
}

//! Reading a store's files back, and telling a torn tail from damage.

use std::fmt;
use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::StoreError;
use super::base::BaseWriter;
use super::clock::Stamp;
use super::disk::Disk;
use super::frame::{Frame, READ_AHEAD};
use super::image::Image;
use super::segment::{self, HEADER, Name, Segment};
use crate::broker::journal::record::{Key, Record};
use crate::broker::journal::{Progress, Restorer};
use crate::broker::{Broker, Time, View};

/// How often to list the folder again when a compaction removes files from under a reader.
const ATTEMPTS: usize = 5;

/// The state in a store at one moment. Reading one changes nothing, and needs no lock.
pub struct Snapshot {
    /// What could not be read, and had been durable.
    pub damage: Vec<Damage>,
    /// How many bytes of writes were cut short by a crash. Nobody had been told of them.
    pub torn_bytes: u64,
    /// The moment that it is read as of, and the last that the store records.
    pub now: Stamp,
    pub(super) last_stamp: Option<Stamp>,
    pub(super) segments: Vec<Arc<Segment>>,
    image: Image,
    /// The queues that end with the broker that wrote them, and their sizes.
    orphans: Vec<(Key, usize)>,
    /// The last frame of the log that was applied.
    pub(super) last_frame: u64,
    /// The frames that were applied, and that nothing shows to have been synced.
    pub(super) unproven: Vec<Unproven>,
    /// The bytes of records that do not hold a message or a place in a queue, or that undo one.
    pub(super) churn: u64,
}

pub(super) struct Unproven {
    pub(super) number: u64,
    pub(super) records: Vec<u8>,
    pub(super) sequences: Option<RangeInclusive<u64>>,
}

/// A stretch of one file that is lost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    /// The file's name.
    pub file: String,
    /// Where the stretch starts.
    pub offset: u64,
    /// Its length, as far as it is still there.
    pub bytes: u64,
    /// How many batches of changes were in it, if that can be known.
    pub batches: Option<u64>,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, offset, bytes, batches } = self;
        write!(f, "{file} has {bytes} unreadable bytes at offset {offset}; ")?;
        match batches {
            Some(0) => write!(f, "they held no changes"),
            Some(count) => write!(f, "{count} batches of changes are lost there"),
            None => write!(f, "any changes that they held, or that followed them, are lost"),
        }
    }
}

impl Snapshot {
    /// Reads the store as a broker that started at `unix_millis` would find it.
    pub fn read(disk: &dyn Disk, unix_millis: u64) -> Result<Self, StoreError> {
        let open = || {
            let mut names: Vec<_> = disk.list()?.iter().filter_map(|it| Name::parse(it)).collect();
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
        let mut snapshot = Self::of(segments, |last| Stamp::resume(last, unix_millis))?;
        snapshot.orphans = snapshot.image.take_orphans();
        Ok(snapshot)
    }

    pub(super) fn of(
        segments: Vec<Arc<Segment>>,
        now: impl FnOnce(Option<Stamp>) -> Stamp,
    ) -> Result<Self, StoreError> {
        let headers = segments.iter().map(|it| it.check_header()).collect::<Result<Vec<_>, _>>()?;
        let mut snapshot = Self {
            damage: Vec::new(),
            torn_bytes: 0,
            now: Stamp { time: Time::ZERO, unix_millis: 0 },
            last_stamp: None,
            segments: Vec::new(),
            image: Image::default(),
            orphans: Vec::new(),
            last_frame: 0,
            unproven: Vec::new(),
            churn: 0,
        };
        for (at, (segment, intact)) in segments.iter().zip(headers).enumerate() {
            let before = (snapshot.torn_bytes, snapshot.damage.len());
            match segment.name.is_base {
                true => snapshot.read_base(segment)?,
                false => snapshot.read_log(segment, &segments[at + 1..])?,
            }
            // A header is synced before anything follows it, so no crash explains this.
            if !intact && segment.size() > HEADER && snapshot.damage.len() == before.1 {
                let torn = std::mem::replace(&mut snapshot.torn_bytes, before.0) - before.0;
                snapshot.lose(segment, 0, HEADER + torn, (torn == 0).then_some(0));
            }
        }
        snapshot.now = now(snapshot.last_stamp);
        snapshot.image.prune(snapshot.now.time);
        Ok(Self { segments, ..snapshot })
    }

    /// A base was synced whole before it got its name, and ends in an empty frame.
    fn read_base(&mut self, segment: &Segment) -> io::Result<()> {
        let (mut frames, mut last, mut end) = (segment.frames(READ_AHEAD), 0, HEADER);
        while let Some((offset, frame)) = frames.next()? {
            if frame.number != last + 1 {
                self.lose(segment, end, offset - end, frame.number.checked_sub(last + 1));
            }
            (last, end, self.last_frame) =
                (frame.number.min(u64::MAX / 2), offset + frame.len(), frame.synced);
            self.apply(segment, offset, frame);
            if frame.records.is_empty() {
                self.churn = 0;
                return Ok(());
            }
        }
        self.lose(segment, end, segment.size().saturating_sub(end), None);
        Ok(())
    }

    /// After a failure, frames are written again in a later file, so each number counts once.
    fn read_log(&mut self, segment: &Segment, later: &[Arc<Segment>]) -> io::Result<()> {
        let (mut frames, mut end) = (segment.frames(READ_AHEAD), HEADER);
        while let Some((offset, frame)) = frames.next()? {
            let next = self.last_frame.saturating_add(1);
            if frame.number > next {
                if !is_lost(next, segment, offset, later)? {
                    break;
                }
                self.lose(segment, end, offset - end, Some(frame.number - next));
            }
            if frame.number >= next {
                self.last_frame = frame.number;
                let sequences = self.apply(segment, offset, frame);
                self.unproven.push(Unproven {
                    number: frame.number,
                    records: frame.records.into(),
                    sequences,
                });
            } else if let Some(sequences) = messages_in(frame.records) {
                // The copy that was applied may be one that only the page cache has.
                segment.note(offset, &sequences);
            }
            self.unproven.drain(..self.unproven.partition_point(|it| it.number <= frame.synced));
            end = offset + frame.len();
        }
        if later.is_empty() {
            self.torn_bytes += segment.size().saturating_sub(end);
        }
        Ok(())
    }

    /// Returns the first and last message in the frame.
    fn apply(
        &mut self,
        segment: &Segment,
        offset: u64,
        frame: Frame<'_>,
    ) -> Option<RangeInclusive<u64>> {
        // At the end of time, every deadline would be due for ever.
        let time = frame.stamp.time.min(Time::from_millis(u64::MAX / 2));
        self.last_stamp = Some(Stamp { time, ..frame.stamp });
        let (mut rest, mut sequences) = (frame.records, None::<RangeInclusive<u64>>);
        while !rest.is_empty() {
            let left = rest.len() as u64;
            let Some(record) = Record::decode(&mut rest).filter(is_plausible) else {
                self.lose(segment, offset + frame.len() - left, left, Some(1));
                break;
            };
            match record {
                Record::Message { sequence, .. } => {
                    sequences = Some(sequences.map_or(sequence, |range| *range.start())..=sequence);
                }
                Record::Queue { .. } => {}
                _ => self.churn += left - rest.len() as u64,
            }
            self.image.apply(&record);
        }
        sequences.inspect(|sequences| segment.note(offset, sequences))
    }

    fn lose(&mut self, segment: &Segment, offset: u64, bytes: u64, batches: Option<u64>) {
        self.damage.push(Damage { file: segment.name.text(), offset, bytes, batches });
    }

    /// Whether the folder holds no journal at all.
    pub fn is_new(&self) -> bool {
        self.segments.is_empty()
    }

    /// The size of the files that it was read from.
    pub fn size(&self) -> u64 {
        self.segments.iter().map(|segment| segment.size()).sum()
    }

    /// The records that build the state anew, apart from the messages that they name: sessions
    /// and subscriptions, exchanges, queues in order, and last the retained messages.
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.image.holders().chain(self.image.retained().into_iter().map(|(_, record)| record()))
    }

    /// The sequence numbers of the messages that [`records`](Self::records) names, rising.
    pub fn sequences(&self) -> Vec<u64> {
        self.image.messages()
    }

    /// Calls `found` for each of these messages, in rising order, unless it is lost to damage.
    pub fn read_messages(
        &self,
        sequences: &[u64],
        found: impl FnMut(u64, View<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        segment::read_messages(&self.segments, sequences, found)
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
        self.read_messages(&self.sequences(), |sequence, message| match cancelled() {
            true => Err(io::ErrorKind::Interrupted.into()),
            false => base.push(&Record::Message { sequence, message }),
        })?;
        self.records().try_for_each(|record| base.push(&record))?;
        base.into_segment()
    }

    /// Gives a new broker this state. `progress` is that of the store that it will write to.
    pub fn restore(self, broker: &mut Broker, progress: Progress) -> io::Result<()> {
        let Image { last_key, last_sequence, .. } = self.image;
        let mut restorer = broker.restore(last_key, last_sequence, self.now.time);
        let give = |restorer: &mut Restorer<'_>, sequence, message: View<'_>| {
            restorer.apply(Record::Message { sequence, message });
        };
        let retained = self.image.retained();
        let sequences: Vec<_> = retained.iter().map(|&(sequence, _)| sequence).collect();
        let mut retained = retained.iter();
        self.read_messages(&sequences, |sequence, message| {
            give(&mut restorer, sequence, message);
            retained.find(|it| it.0 == sequence).and_then(|(_, record)| restorer.apply(record()));
            Ok(())
        })?;
        self.read_messages(&self.image.in_flight(), |sequence, message| {
            give(&mut restorer, sequence, message);
            Ok(())
        })?;
        self.image.holders().for_each(|record| _ = restorer.apply(record));
        self.orphans.iter().for_each(|&(key, bytes)| restorer.discard(key, bytes));
        restorer.finish(progress);
        Ok(())
    }
}

/// Whether a frame that is missing before `offset` had been durable, and is nowhere else.
///
/// Unsynced writes reach the disk in any order, so intact frames after a gap prove nothing.
fn is_lost(
    number: u64,
    segment: &Segment,
    offset: u64,
    later: &[Arc<Segment>],
) -> io::Result<bool> {
    for segment in later {
        if segment.frames(0).next()?.is_some_and(|(_, first)| first.number <= number) {
            return Ok(false);
        }
    }
    for (segment, from) in
        [(segment, offset)].into_iter().chain(later.iter().map(|it| (&**it, HEADER)))
    {
        let mut frames = segment.frames(READ_AHEAD);
        frames.seek(from);
        while let Some((_, frame)) = frames.next()? {
            if frame.synced >= number {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// The first and last message among these records.
fn messages_in(mut records: &[u8]) -> Option<RangeInclusive<u64>> {
    let records = std::iter::from_fn(|| Record::decode(&mut records).filter(is_plausible));
    let mut sequences = records.filter_map(|record| match record {
        Record::Message { sequence, .. } => Some(sequence),
        _ => None,
    });
    let first = sequences.next()?;
    Some(first..=sequences.last().unwrap_or(first))
}

/// No broker counts this far, and one that went on from here would overflow.
fn is_plausible(record: &Record<'_>) -> bool {
    let highest = match record {
        Record::Message { sequence, .. } | Record::Retain { sequence, .. } => *sequence,
        Record::Queue { holder, item, .. } => {
            item.sequence.max(item.manner.group.unwrap_or(*holder).max(*holder).0.get())
        }
        Record::Session { key, .. } => key.0.get(),
        Record::Subscribe { subscription, replay, .. } => {
            subscription.group.map_or(0, |it| it.key.0.get()).max(replay.unwrap_or(0))
        }
        _ => 0,
    };
    highest < u64::MAX / 2
}

//! Going through a store's frames in order, and telling a torn tail from damage.

use std::sync::Arc;
use std::{fmt, io};

use super::StoreError;
use super::frame::{LogFrame, READ_AHEAD};
use super::image::Image;
use super::numbering::Numbering;
use super::segment::{HEADER, Segment};
use super::stamp::Stamp;
use crate::journal::Outline;
use crate::journal::record::Record;
use crate::time::Time;

/// No broker's counters reach this value, and one that went on from here would overflow.
const IMPLAUSIBLE: u64 = 1 << 60;

/// The result of replaying a store's files.
#[derive(Default)]
pub(super) struct LogReplay {
    pub(super) image: Image,
    pub(super) damage: Vec<Damage>,
    pub(super) torn_bytes: u64,
    pub(super) tail: LogTail,
}

/// What a writer needs in order to go on after the files.
#[derive(Default)]
pub(super) struct LogTail {
    /// The last moment that the files record.
    pub(super) last_stamp: Option<Stamp>,
    /// The last frame of the log that was applied.
    pub(super) last_frame: u64,
    /// The frames that were applied, and that nothing shows to have been synced.
    pub(super) maybe_unsynced: Vec<UnsyncedFrame>,
    /// The bytes of the records that add neither a message nor a queue entry. They hint at garbage.
    pub(super) churn: u64,
}

pub(super) struct UnsyncedFrame {
    number: u64,
    pub(super) records: Vec<u8>,
    pub(super) outline: Outline,
}

/// Whether the files have their indexes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Indexing {
    Needed,
    Done,
}

/// A stretch of one file that is lost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    /// The file's name.
    pub file: String,
    /// Where the stretch starts.
    pub offset: u64,
    /// The stretch's length, as far as the file still has it.
    pub bytes: u64,
    /// How many batches of changes were in the stretch, if that can be known.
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

impl LogReplay {
    pub(super) fn of(segments: &[Arc<Segment>], indexing: Indexing) -> Result<Self, StoreError> {
        let headers = segments.iter().map(|it| it.check_header()).collect::<Result<Vec<_>, _>>()?;
        let mut replay = Self::default();
        for (at, (segment, intact)) in segments.iter().zip(headers).enumerate() {
            let before = (replay.torn_bytes, replay.damage.len());
            replay.image.shortfall_mut().set_in_base(segment.name.is_base);
            match segment.name.is_base {
                true => replay.read_base(segment, indexing)?,
                false => replay.read_log(segment, &segments[at + 1..], indexing)?,
            }
            // A header is synced before anything follows it, so no crash explains this.
            if !intact && segment.size() > HEADER && replay.damage.len() == before.1 {
                let torn = std::mem::replace(&mut replay.torn_bytes, before.0) - before.0;
                replay.lose(segment, 0, HEADER + torn, (torn == 0).then_some(0));
            }
        }
        Ok(replay)
    }

    /// A base was synced whole before it got its name, and ends in an empty frame.
    fn read_base(&mut self, segment: &Segment, indexing: Indexing) -> io::Result<()> {
        let (mut frames, mut last, mut end) = (segment.frames(READ_AHEAD), 0, HEADER);
        // The bytes that could not be read since the last frame of records.
        let mut hole = None::<(u64, u64)>;
        while let Some((offset, frame)) = frames.next()? {
            if offset > end {
                hole.get_or_insert((end, 0)).1 += offset - end;
            }
            end = offset + frame.len();
            if frame.is_index() {
                if indexing == Indexing::Needed {
                    let mut index = segment.index();
                    index.recover(offset, frame, 0, true);
                    index.synced(0);
                }
                continue;
            }
            if hole.is_some() || frame.number != last + 1 {
                let (start, bytes) = hole.take().unwrap_or((offset, 0));
                // A hole where no frame of records is missing was a part of the index.
                let batches = frame.number.checked_sub(last + 1).filter(|&count| count > 0);
                self.lose(segment, start, bytes, batches);
            }
            (last, self.tail.last_frame) = (frame.number.min(IMPLAUSIBLE), frame.synced);
            let outline = self.apply(segment, offset, frame);
            if indexing == Indexing::Needed {
                segment.index().add(offset + LogFrame::OVERHEAD, frame.records, &outline);
            }
            if frame.records.is_empty() {
                self.tail.churn = 0;
                return Ok(());
            }
        }
        self.lose(segment, end, segment.size().saturating_sub(end), None);
        Ok(())
    }

    /// After a failure, frames are written again in a later file, so each number counts once.
    fn read_log(
        &mut self,
        segment: &Segment,
        later: &[Arc<Segment>],
        indexing: Indexing,
    ) -> io::Result<()> {
        let (mut frames, mut end, mut last) = (segment.frames(READ_AHEAD), HEADER, 0);
        while let Some((offset, frame)) = frames.next()? {
            if frame.is_index() {
                // Skip an index frame that follows a hole: it may describe frames that are not
                // applied.
                if offset == end {
                    end += frame.len();
                    if indexing == Indexing::Needed {
                        segment.index().recover(offset, frame, last, false);
                    }
                }
                continue;
            }
            let next = self.tail.last_frame.saturating_add(1);
            if frame.number > next {
                if !is_lost(next, segment, offset, later)? {
                    break;
                }
                self.lose(segment, end, offset - end, Some(frame.number - next));
            }
            // A repeated frame is indexed too: the page cache may have the only other copy.
            let is_new = frame.number >= next;
            let outline = if is_new {
                self.apply(segment, offset, frame)
            } else {
                decode(frame.records, |_, _| ()).0
            };
            if indexing == Indexing::Needed {
                let mut index = segment.index();
                index.add(offset + LogFrame::OVERHEAD, frame.records, &outline);
                index.synced(frame.synced);
            }
            let maybe_unsynced = &mut self.tail.maybe_unsynced;
            self.tail.last_frame = self.tail.last_frame.max(frame.number);
            // Files that have their indexes are being compacted, and so are synced.
            if is_new && indexing == Indexing::Needed {
                maybe_unsynced.push(UnsyncedFrame {
                    number: frame.number,
                    records: frame.records.into(),
                    outline,
                });
            }
            maybe_unsynced.drain(..maybe_unsynced.partition_point(|it| it.number <= frame.synced));
            (end, last) = (offset + frame.len(), frame.number);
        }
        if later.is_empty() {
            self.torn_bytes += segment.size().saturating_sub(end);
        }
        Ok(())
    }

    fn apply(&mut self, segment: &Segment, offset: u64, frame: LogFrame<'_>) -> Outline {
        // Cap the time, or with a damaged stamp every deadline would be due for ever.
        let time = frame.stamp.time.min(Time::from_millis(u64::MAX / 2));
        self.tail.last_stamp = Some(Stamp { time, ..frame.stamp });
        self.image.begin_frame(time);
        let (outline, left) = decode(frame.records, |record, len| {
            use Record::{Message, Queue, Spool, SpoolAlso, Written};
            let adds =
                matches!(record, Message { .. } | Queue { .. } | Spool { .. } | SpoolAlso { .. });
            if !adds && !matches!(record, Written { .. }) {
                self.tail.churn += len as u64;
            }
            self.image.apply(record);
        });
        if left > 0 {
            self.lose(segment, offset + frame.len() - left as u64, left as u64, Some(1));
        }
        outline
    }

    fn lose(&mut self, segment: &Segment, offset: u64, bytes: u64, batches: Option<u64>) {
        if batches != Some(0) {
            self.image.shortfall_mut().note_gap();
        }
        self.damage.push(Damage { file: segment.name.text(), offset, bytes, batches });
    }
}

/// Adds a batch's records to a numbering. Returns their outline, unless some make no sense.
pub(super) fn outline(records: &[u8], numbering: &mut Numbering) -> Option<Outline> {
    let (outline, left) = decode(records, |record, _| numbering.add(record));
    (left == 0).then_some(outline)
}

/// Calls `each` with every record of a frame and its length. Returns the frame's outline, and how
/// many bytes at its end make no sense.
#[inline]
fn decode(records: &[u8], mut each: impl FnMut(&Record<'_>, usize)) -> (Outline, usize) {
    let (mut rest, mut outline) = (records, Outline::default());
    while !rest.is_empty() {
        let start = records.len() - rest.len();
        let Some(record) = Record::decode(&mut rest).filter(is_plausible) else {
            return (outline, records.len() - start);
        };
        let bytes = start..records.len() - rest.len();
        each(&record, bytes.len());
        match record {
            Record::Message { sequence, .. } => outline.add_message(sequence, bytes),
            Record::Spool { .. } => outline.has_spooled = true,
            _ => {}
        }
    }
    (outline, 0)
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
        if segment.frames(0).next()?.is_some_and(|(_, first)| (1..=number).contains(&first.number))
        {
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

fn is_plausible(record: &Record<'_>) -> bool {
    let highest = match record {
        Record::Message { sequence, .. } | Record::Retain { sequence, .. } => *sequence,
        Record::Queue { holder, item, .. } | Record::Spool { holder, item } => {
            item.sequence.max(item.options.group.unwrap_or(*holder).max(*holder).0.get())
        }
        Record::Session { key, .. } | Record::SpoolAlso { holder: key } => key.0.get(),
        Record::Subscribe { subscription, replay, .. } => {
            subscription.group.map_or(0, |it| it.key.0.get()).max(replay.unwrap_or(0))
        }
        Record::Spooled { holder, summary } => {
            // The broker adds up the sizes of all spools, and multiplies their lengths.
            let size = summary.len.max(summary.head_bytes).max(summary.payload_bytes);
            holder.0.get().max(summary.first).max(summary.last).max(size.saturating_mul(1 << 14))
        }
        Record::Missed { misses, .. } => {
            misses.counts.iter().copied().chain(misses.untold.map(|it| it.count)).max().unwrap_or(0)
        }
        Record::Written { places } => *places,
        Record::Total { places, written } => *places.max(written),
        _ => 0,
    };
    highest < IMPLAUSIBLE
}

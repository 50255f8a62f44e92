//! Writing a base: a whole state in one file, which appears complete or not at all.

use std::io;
use std::sync::Arc;

use super::disk::{Disk, File};
use super::frame::{LogFrame, READ_AHEAD};
use super::segment::{FORMAT, HEADER, Segment, SegmentName};
use super::stamp::Stamp;
use crate::journal::record::{Item, Key, Record};
use crate::journal::{Outline, Places};

/// The name of a base until it is complete.
pub(super) const UNFINISHED: &str = "base.unfinished";
const FRAME: usize = 32 * 1024;
const WRITE: usize = 1024 * 1024;
/// A base is synced after this many bytes, so that one large flush does not hold up the log's own
/// syncs.
const SYNC: u64 = 8 * 1024 * 1024;

/// A base gives up rather than leave less than this free for the log.
const LEFT_FOR_LOG: u64 = 32 * 1024;

/// A complete base, which can be copied to another store. It stays readable once it is replaced.
pub struct Base(Arc<Segment>);

impl Base {
    pub(super) fn new(segment: Arc<Segment>) -> Self {
        Self(segment)
    }

    /// Makes the file for a copy of a base with this marker, as the first of an empty store.
    pub fn create_copy(disk: &dyn Disk, marker: u32) -> io::Result<Arc<dyn File>> {
        disk.create(&SegmentName { number: 1, is_base: true, marker }.text())
    }

    /// The number that the base's frames start with.
    pub fn marker(&self) -> u32 {
        self.0.name.marker
    }

    /// Reads the file through, and fails if any byte of it is damaged.
    pub fn check(&self) -> io::Result<()> {
        let (mut frames, mut end) = (self.0.frames(READ_AHEAD), HEADER);
        while let Some((_, frame)) = frames.next()?.filter(|&(offset, _)| offset == end) {
            end += frame.len();
        }
        if end == self.0.size() && self.0.format()? == Some(FORMAT) {
            return Ok(());
        }
        Err(io::Error::other(format!("{} is damaged", self.0.name.text())))
    }

    /// The base's file.
    pub fn file(&self) -> &dyn File {
        &*self.0.file
    }
}

/// Writes a base. Push the messages in rising order, and then the records that name them, sessions
/// first. A writer that is dropped unfinished leaves nothing behind.
pub struct BaseWriter<'a> {
    disk: &'a dyn Disk,
    segment: Option<Segment>,
    /// The last frame of the log that this base replaces.
    covers: u64,
    now: Stamp,
    frames: u64,
    records: Vec<u8>,
    outline: Outline,
    unwritten: Vec<u8>,
    synced: u64,
    places: Places,
}

impl<'a> BaseWriter<'a> {
    /// Begins the first file of an empty store. The records' times are as of `now`.
    pub fn new(disk: &'a dyn Disk, now: Stamp) -> io::Result<Self> {
        Self::replacing(disk, 1, 0, now)
    }

    /// Begins a base in place of the files up to `number` and the frames up to `covers`.
    pub(super) fn replacing(
        disk: &'a dyn Disk,
        number: u64,
        covers: u64,
        now: Stamp,
    ) -> io::Result<Self> {
        let segment = Some(Segment::create(disk, SegmentName::new(number, true), UNFINISHED)?);
        let (records, outline, unwritten, places) = Default::default();
        Ok(Self {
            disk,
            segment,
            covers,
            now,
            frames: 0,
            records,
            outline,
            unwritten,
            synced: 0,
            places,
        })
    }

    /// Adds a record.
    pub fn push(&mut self, record: &Record<'_>) -> io::Result<()> {
        let start = self.records.len();
        record.encode(&mut self.records);
        self.places.add_from_base(record);
        if let Record::Message { sequence, .. } = *record {
            self.outline.add_message(sequence, start..self.records.len());
        }
        if self.records.len() >= FRAME { self.seal(WRITE) } else { Ok(()) }
    }

    /// Adds the next item of a spool. [`end_spool`](Self::end_spool) must follow the last.
    #[inline]
    pub(super) fn push_spooled(&mut self, holder: Key, item: &Item<'_>) -> io::Result<()> {
        let mut index = self.segment().index();
        index.push(holder, item);
        index.finish_due();
        drop(index);
        self.flush(WRITE)
    }

    pub(super) fn end_spool(&mut self, holder: Key) -> io::Result<()> {
        self.segment().index().finish(Some(holder));
        self.flush(WRITE)
    }

    fn segment(&self) -> &Segment {
        self.segment.as_ref().expect("only finishing takes it")
    }

    /// Makes the base durable, under its name.
    pub fn finish(self) -> io::Result<()> {
        let written = self.places.count();
        self.into_segment(written).map(drop)
    }

    /// Finishes the base. `written` is the count of queue entries that the following logs go on
    /// from.
    pub(super) fn into_segment(mut self, written: u64) -> io::Result<Segment> {
        // The total has a frame of its own, so that it is not lost with what it counts.
        if !self.records.is_empty() {
            self.seal(WRITE)?;
        }
        Record::Total { places: self.places.count(), written }.encode(&mut self.records);
        self.seal(WRITE)?;
        self.seal(0)?;
        let segment = self.segment();
        segment.file.sync()?;
        self.disk.rename(UNFINISHED, &segment.name.text())?;
        let segment = self.segment.take().expect("it was there just now");
        self.disk.sync().map(|()| segment)
    }

    /// Ends a frame, and writes if at least `enough` has gathered.
    fn seal(&mut self, enough: usize) -> io::Result<()> {
        let segment = self.segment.as_ref().expect("only finishing takes it");
        let offset = segment.size() + self.unwritten.len() as u64 + LogFrame::OVERHEAD;
        segment.index().add(offset, &self.records, &std::mem::take(&mut self.outline));
        self.frames += 1;
        let frame = LogFrame {
            number: self.frames,
            synced: self.covers,
            stamp: self.now,
            records: &self.records,
        };
        frame.encode(segment.name.marker, &mut self.unwritten);
        self.records.clear();
        self.flush(enough)
    }

    /// Adds the index's finished chunks, and writes if at least `enough` has gathered.
    fn flush(&mut self, enough: usize) -> io::Result<()> {
        let segment = self.segment.as_ref().expect("only finishing takes it");
        let mut index = segment.index();
        index.write(segment.name.marker, segment.size(), 0, &mut self.unwritten);
        // Nobody reads a base before it is synced.
        index.synced(0);
        drop(index);
        if self.unwritten.len() >= enough {
            if self.disk.free_space()? < self.unwritten.len() as u64 + LEFT_FOR_LOG {
                return Err(io::ErrorKind::StorageFull.into());
            }
            segment.append(&self.unwritten)?;
            self.unwritten.clear();
        }
        if segment.size() >= self.synced + SYNC {
            self.synced = segment.size();
            segment.file.sync()?;
        }
        Ok(())
    }
}

impl Drop for BaseWriter<'_> {
    fn drop(&mut self) {
        if self.segment.is_some() {
            // If this fails, the next start removes the file.
            _ = self.disk.remove(UNFINISHED);
        }
    }
}

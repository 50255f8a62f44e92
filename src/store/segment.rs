//! The store's files: their names and headers.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::StoreError;
use super::disk::{Disk, File};
use super::frame::FrameReader;
use super::index::{ChunkLocation, Index, IndexFrame};

/// The format that this release writes, and the newest that it reads.
pub const FORMAT: u16 = 2;
const MAGIC: &[u8; 12] = b"culex store\n";
pub(super) const HEADER: u64 = 16;

/// A file's name: `NUMBER-MARKER.log` or `.base`. The marker is there so that damage to a file's
/// first bytes does not cost the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SegmentName {
    pub(super) number: u64,
    /// A base holds the state that all files up to its number led to, and replaces them.
    pub(super) is_base: bool,
    pub(super) marker: u32,
}

impl SegmentName {
    pub(super) fn new(number: u64, is_base: bool) -> Self {
        // The marker's first byte is odd, so it is never mistaken for a stretch of zeros.
        Self { number, is_base, marker: RandomState::new().hash_one(number) as u32 | 1 }
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let (stem, kind) = text.split_once('.')?;
        let (number, marker) = stem.split_once('-')?;
        let (number, marker) =
            (number.parse::<u32>().ok()?.into(), u32::from_str_radix(marker, 16).ok()?);
        Some(Self { number, is_base: kind == "base", marker }).filter(|name| name.text() == text)
    }

    pub(super) fn text(self) -> String {
        format!(
            "{:08}-{:08x}.{}",
            self.number,
            self.marker,
            if self.is_base { "base" } else { "log" }
        )
    }
}

/// One open file. One thread may append to it while others read.
pub(super) struct Segment {
    pub(super) name: SegmentName,
    pub(super) file: Arc<dyn File>,
    size: AtomicU64,
    index: Mutex<Index>,
    /// Whether a read through the index has met a wrong checksum.
    has_met_damage: AtomicBool,
}

impl Segment {
    /// Makes a file with its header, under this name or a temporary one. Nothing is synced.
    pub(super) fn create(disk: &dyn Disk, name: SegmentName, file_name: &str) -> io::Result<Self> {
        let segment = Self::new(name, disk.create(file_name)?, 0);
        segment.append(&header(FORMAT))?;
        Ok(segment)
    }

    pub(super) fn open(disk: &dyn Disk, name: SegmentName) -> io::Result<Self> {
        let file = disk.open(&name.text())?;
        file.size().map(|size| Self::new(name, file, size))
    }

    fn new(name: SegmentName, file: Arc<dyn File>, size: u64) -> Self {
        let (index, has_met_damage) = Default::default();
        Self { name, file, size: size.into(), index, has_met_damage }
    }

    pub(super) fn note_damage(&self) {
        self.has_met_damage.store(true, Ordering::Relaxed);
    }

    pub(super) fn has_met_damage(&self) -> bool {
        self.has_met_damage.load(Ordering::Relaxed)
    }

    /// Whether the header is intact. Fails if the header names a newer format.
    pub(super) fn check_header(&self) -> Result<bool, StoreError> {
        match self.format()? {
            Some(format) if format > FORMAT => Err(StoreError::NewerFormat(format)),
            format => Ok(format.is_some()),
        }
    }

    /// The format that the header gives, if the header is intact.
    pub(super) fn format(&self) -> io::Result<Option<u16>> {
        let mut found = [0; HEADER as usize];
        if self.size() >= HEADER {
            self.file.read_at(0, &mut found)?;
        }
        let format = u16::from_le_bytes([found[MAGIC.len()], found[MAGIC.len() + 1]]);
        Ok((format != 0 && header(format) == found).then_some(format))
    }

    pub(super) fn size(&self) -> u64 {
        self.size.load(Ordering::Acquire)
    }

    pub(super) fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_at(self.size(), bytes)?;
        self.size.fetch_add(bytes.len() as u64, Ordering::Release);
        Ok(())
    }

    pub(super) fn frames(&self, read_ahead: usize) -> FrameReader<'_> {
        let mut frames = FrameReader::new(&*self.file, self.name.marker, self.size(), read_ahead);
        frames.seek(HEADER);
        frames
    }

    /// Reads the entries of a chunk of the index. A damaged chunk has none.
    pub(super) fn read_chunk(&self, location: ChunkLocation) -> io::Result<Arc<[u8]>> {
        let (offset, len) = match location {
            ChunkLocation::Memory(entries) => return Ok(entries),
            ChunkLocation::Frame { offset, len } => (offset, len),
        };
        let end = offset + u64::from(len);
        let mut frames = FrameReader::new(&*self.file, self.name.marker, end, len as usize);
        frames.seek(offset);
        let written = frames.next()?.and_then(|(_, frame)| IndexFrame::decode(frame.records));
        if written.is_none() {
            self.note_damage();
        }
        Ok(written.map(|it| it.entries.into()).unwrap_or_default())
    }

    pub(super) fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The format is followed by the one before it, so that damage does not pass for a newer format.
fn header(format: u16) -> Vec<u8> {
    [&MAGIC[..], &format.to_le_bytes(), &(format - 1).to_le_bytes()].concat()
}

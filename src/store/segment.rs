//! The store's files: their names and headers, and finding a message in them.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::StoreError;
use super::disk::{Disk, File};
use super::frame::Frames;
use crate::broker::View;
use crate::broker::journal::record::Record;

/// The format that this release writes, and the newest that it reads.
pub const FORMAT: u16 = 1;
const MAGIC: &[u8; 12] = b"culex store\n";
pub(super) const HEADER: u64 = 16;
/// The index has an entry for each stretch of this many bytes that holds messages.
const STRETCH: u64 = 32 * 1024;

/// A file's name: `NUMBER-MARKER.log` or `.base`. The marker is there so that damage to a file's
/// first bytes does not cost the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name {
    pub(super) number: u64,
    /// A base holds the state that all files up to its number led to, and replaces them.
    pub(super) is_base: bool,
    pub(super) marker: u32,
}

impl Name {
    pub(super) fn new(number: u64, is_base: bool) -> Self {
        // Odd in its first byte, and so never mistaken for a stretch of zeros.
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
    pub(super) name: Name,
    pub(super) file: Arc<dyn File>,
    size: AtomicU64,
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    /// The first sequence number and the offset of the frame that starts each stretch.
    stretches: Vec<(u64, u64)>,
    last_sequence: u64,
}

impl Segment {
    /// Makes a file with its header, under this name or a temporary one. Nothing is synced.
    pub(super) fn create(disk: &dyn Disk, name: Name, file_name: &str) -> io::Result<Self> {
        let segment =
            Self { name, file: disk.create(file_name)?, size: 0.into(), index: Mutex::default() };
        segment.append(&header(FORMAT))?;
        Ok(segment)
    }

    pub(super) fn open(disk: &dyn Disk, name: Name) -> io::Result<Self> {
        let file = disk.open(&name.text())?;
        Ok(Self { name, size: file.size()?.into(), file, index: Mutex::default() })
    }

    /// Whether the header is intact. Fails if it is that of a newer format.
    pub(super) fn check_header(&self) -> Result<bool, StoreError> {
        let mut found = [0; HEADER as usize];
        if self.size() >= HEADER {
            self.file.read_at(0, &mut found)?;
        }
        match u16::from_le_bytes([found[MAGIC.len()], found[MAGIC.len() + 1]]) {
            format if format == 0 || header(format) != found => Ok(false),
            format if format > FORMAT => Err(StoreError::NewerFormat(format)),
            _ => Ok(true),
        }
    }

    pub(super) fn size(&self) -> u64 {
        self.size.load(Ordering::Acquire)
    }

    pub(super) fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_at(self.size(), bytes)?;
        self.size.fetch_add(bytes.len() as u64, Ordering::Release);
        Ok(())
    }

    pub(super) fn frames(&self, read_ahead: usize) -> Frames<'_> {
        let mut frames = Frames::new(&*self.file, self.name.marker, self.size(), read_ahead);
        frames.seek(HEADER);
        frames
    }

    /// Notes the messages in the frame at `offset`, unless it is noted already.
    pub(super) fn note(&self, offset: u64, sequences: &RangeInclusive<u64>) {
        let mut index = self.index();
        if *sequences.start() > index.last_sequence {
            if index.stretches.last().is_none_or(|&(_, start)| offset >= start + STRETCH) {
                index.stretches.push((*sequences.start(), offset));
            }
            index.last_sequence = *sequences.end();
        }
    }

    /// Where the stretch that would hold a message starts, and the first message after it.
    fn stretch_of(&self, sequence: u64) -> Option<(u64, u64)> {
        let Index { stretches, last_sequence } = &*self.index();
        let after = stretches.partition_point(|&(first, _)| first <= sequence);
        let end = stretches.get(after).map_or(last_sequence.saturating_add(1), |&(first, _)| first);
        Some((stretches[after.checked_sub(1)?].1, end)).filter(|_| sequence < end)
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The format is followed by the one before it, so that damage does not pass for a newer format.
fn header(format: u16) -> Vec<u8> {
    [&MAGIC[..], &format.to_le_bytes(), &(format - 1).to_le_bytes()].concat()
}

/// Calls `found` for each wanted message that these segments hold intact. The segments are oldest
/// first, and the sequence numbers rising.
pub(super) fn read_messages(
    segments: &[Arc<Segment>],
    wanted: &[u64],
    mut found: impl FnMut(u64, View<'_>) -> io::Result<()>,
) -> io::Result<()> {
    read_any_copy(&segments.iter().map(|it| &**it).collect::<Vec<_>>(), wanted, &mut found)
}

/// After a failure a message is in several files. Any of the copies may have been torn, or have
/// left the page cache unwritten since it was indexed.
fn read_any_copy(
    segments: &[&Segment],
    mut wanted: &[u64],
    found: &mut impl FnMut(u64, View<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let elsewhere = |at: usize, missed: &[u64], found: &mut _| match missed {
        [] => Ok(()),
        _ => read_any_copy(&[&segments[..at], &segments[at + 1..]].concat(), missed, found),
    };
    let mut reader: Option<(usize, Frames<'_>)> = None;
    while let Some(&first) = wanted.first() {
        let place = segments
            .iter()
            .enumerate()
            .rev()
            .find_map(|(at, it)| Some((at, it.stretch_of(first)?)));
        let Some((at, (start, end))) = place else {
            wanted = &wanted[1..];
            continue;
        };
        reader.take_if(|(open, _)| *open != at);
        let (_, frames) =
            reader.get_or_insert_with(|| (at, segments[at].frames(4 * STRETCH as usize)));
        let (mut here, rest) = wanted.split_at(wanted.partition_point(|&it| it < end));
        frames.seek(start);
        while !here.is_empty()
            && frames.offset() < start + STRETCH
            && let Some((_, frame)) = frames.next()?
        {
            let mut records = frame.records;
            while let Some(record) = Record::decode(&mut records).filter(|_| !here.is_empty()) {
                if let Record::Message { sequence, message } = record {
                    let (passed, later) = here.split_at(here.partition_point(|&it| it <= sequence));
                    let missed = passed.strip_suffix(&[sequence]);
                    elsewhere(at, missed.unwrap_or(passed), found)?;
                    if missed.is_some() {
                        found(sequence, message)?;
                    }
                    here = later;
                }
            }
        }
        elsewhere(at, here, found)?;
        wanted = rest;
    }
    Ok(())
}

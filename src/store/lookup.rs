//! Reading messages and spools back through the files' indexes, at about the cost of their size.
//!
//! A message that lies among other sessions' messages costs up to 1 KiB more than its size.

use std::io;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;

use super::index::{Items, Location, locations};
use super::segment::Segment;
use crate::journal::record::StoredMessage;
use crate::journal::record::{Item, Key, Record};

/// Messages this close together are read in one call, with what lies between them.
const GAP: u64 = 512;
/// One call reads no more than this, unless it is for one message.
const READ: u64 = 256 * 1024;

type OnMessage<'a> = &'a mut dyn FnMut(u64, StoredMessage<'_>) -> io::Result<()>;

/// Calls `found` for each wanted message that these segments hold intact. The segments are oldest
/// first, and the sequence numbers rising.
pub(super) fn read_messages(
    segments: &[Arc<Segment>],
    wanted: &[u64],
    mut found: impl FnMut(u64, StoredMessage<'_>) -> io::Result<()>,
) -> io::Result<()> {
    read_any_copy(&segments.iter().map(|it| &**it).collect::<Vec<_>>(), wanted, &mut found)
}

/// After a failure a message is in several files. Any of the copies may have been torn, or have
/// left the page cache unwritten since it was indexed.
fn read_any_copy(
    segments: &[&Segment],
    mut wanted: &[u64],
    found: OnMessage<'_>,
) -> io::Result<()> {
    let elsewhere = |at: usize, missed: &[u64], found: OnMessage<'_>| match missed {
        [] => Ok(()),
        _ => read_any_copy(&[&segments[..at], &segments[at + 1..]].concat(), missed, found),
    };
    let mut buffer = Vec::new();
    while let Some(&first) = wanted.first() {
        let mut newest_first = segments.iter().enumerate().rev();
        let location =
            newest_first.find_map(|(at, it)| Some((at, it.index().chunk(None, first, 0)?.1)));
        let Some((at, chunk)) = location else {
            wanted = &wanted[1..];
            continue;
        };
        let (mut here, rest) = wanted.split_at(wanted.partition_point(|&it| it <= chunk.last));
        let spans = select(&segments[at].read_chunk(chunk.location)?, here, segments[at].size());
        read_spans(segments[at], &spans, &mut buffer, &mut |sequence, message| {
            let (passed, later) = here.split_at(here.partition_point(|&it| it <= sequence));
            let missed = passed.strip_suffix(&[sequence]);
            elsewhere(at, missed.unwrap_or(passed), found)?;
            here = later;
            missed.map_or(Ok(()), |_| found(sequence, message))
        })?;
        elsewhere(at, here, found)?;
        wanted = rest;
    }
    Ok(())
}

/// The locations in a chunk of the directory that may hold a wanted message, within the file.
fn select(chunk: &[u8], mut wanted: &[u64], file_size: u64) -> Vec<Location> {
    let (mut all, mut selected) = (locations(chunk).peekable(), Vec::new());
    while let Some(location) = all.next().filter(|_| !wanted.is_empty()) {
        let end = all.peek().map_or(u64::MAX, |next| next.first);
        let (within, later) = wanted.split_at(wanted.iter().take_while(|&&it| it < end).count());
        if within.last().is_some_and(|&it| it >= location.first) && location.end() <= file_size {
            selected.push(location);
        }
        wanted = later;
    }
    selected
}

/// Calls `found` for every message in the spans whose checksums match.
fn read_spans(
    segment: &Segment,
    mut spans: &[Location],
    buffer: &mut Vec<u8>,
    found: OnMessage<'_>,
) -> io::Result<()> {
    while let Some(start) = spans.first().map(|first| first.offset) {
        let is_near = |pair: &&[Location]| {
            pair[1].offset - pair[0].end() <= GAP && pair[1].end() - start <= READ
        };
        let (near, rest) = spans.split_at(1 + spans.windows(2).take_while(is_near).count());
        buffer.resize((near[near.len() - 1].end() - start) as usize, 0);
        segment.file.read_at(start, buffer)?;
        for span in near {
            let mut records = &buffer[(span.offset - start) as usize..][..span.len as usize];
            if crc32fast::hash(records) != span.checksum {
                segment.note_damage();
                continue;
            }
            while let Some(record) = Record::decode(&mut records) {
                if let Record::Message { sequence, message } = record {
                    found(sequence, message)?;
                }
            }
        }
        spans = rest;
    }
    Ok(())
}

/// Calls `found`, in order, for each item within `sequences` that ever joined this spool, until
/// `found` breaks. Items in a damaged chunk are left out.
pub(super) fn read_spool(
    segments: &[Arc<Segment>],
    holder: Key,
    sequences: RangeInclusive<u64>,
    mut found: impl FnMut(&Item<'_>) -> io::Result<ControlFlow<()>>,
) -> io::Result<()> {
    let (mut next, last) = sequences.into_inner();
    for segment in segments {
        // After a failure, a file repeats the last frames of the one before it.
        let (first, mut from) = (next, 0);
        loop {
            let Some((at, chunk)) = segment.index().chunk(Some(holder), first, from) else { break };
            let entries = segment.read_chunk(chunk.location)?;
            let mut items = Items::new(&entries);
            while let Some(item) = items.next() {
                if item.sequence < first {
                    continue;
                } else if item.sequence > last || found(item)?.is_break() {
                    return Ok(());
                }
                next = item.sequence.saturating_add(1);
            }
            from = at + 1;
        }
    }
    Ok(())
}

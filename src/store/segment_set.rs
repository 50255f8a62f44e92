//! The files that make up a store right now, shared between its threads.

use std::io;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::lookup;
use super::segment::Segment;
use crate::journal::{Extent, Load, LoadSource, Loaded, SpoolPart};
use crate::message::Message;

/// The open files of a store. Messages can be read through it while the store is being written and
/// compacted.
#[derive(Clone)]
pub struct SegmentSet(Arc<Mutex<Vec<Arc<Segment>>>>);

impl SegmentSet {
    pub(super) fn new(segments: Vec<Arc<Segment>>) -> Self {
        Self(Arc::new(Mutex::new(segments)))
    }

    /// Reads the intact messages of a load. An error may be temporary, and the load can be tried
    /// again.
    pub fn load(&self, load: &Load) -> io::Result<Loaded> {
        let segments = self.segments().clone();
        read(&segments, load)
    }

    /// As [`load`](Self::load), but damage is an error. This is for a store that has copies.
    pub fn load_whole(&self, load: &Load) -> io::Result<Loaded> {
        let segments = self.segments().clone();
        let loaded = read(&segments, load)?;
        match segments.iter().find(|segment| segment.has_met_damage()) {
            Some(segment) => Err(io::Error::other(format!("{} is damaged", segment.name.text()))),
            None => Ok(loaded),
        }
    }

    /// The size of all the files.
    pub fn size(&self) -> u64 {
        self.segments().iter().map(|segment| segment.size()).sum()
    }

    /// Locks the list of files, which is oldest first.
    pub(super) fn segments(&self) -> MutexGuard<'_, Vec<Arc<Segment>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn read(segments: &[Arc<Segment>], load: &Load) -> io::Result<Loaded> {
    let mut loaded = Loaded::default();
    let wanted = match &load.source {
        LoadSource::Messages(sequences) => sequences,
        LoadSource::Spool(part) => &read_items(segments, part, &mut loaded)?,
    };
    let mut messages = Vec::with_capacity(wanted.len());
    lookup::read_messages(segments, wanted, |sequence, message| {
        messages.push(Message::numbered(&message.into(), sequence));
        Ok(())
    })?;
    Ok(Loaded { id: load.id, messages, ..loaded })
}

/// Fills in the items of a load, and returns the messages that go with them.
fn read_items(
    segments: &[Arc<Segment>],
    SpoolPart { holder, sequences, extent }: &SpoolPart,
    Loaded { items, next, .. }: &mut Loaded,
) -> io::Result<Vec<u64>> {
    let (Extent::Items(mut left) | Extent::Messages { bytes: mut left, .. }) = *extent;
    let mut wanted = Vec::new();
    lookup::read_spool(segments, *holder, sequences.clone(), |item| {
        let (cost, is_wanted) = match *extent {
            Extent::Items(_) => (1, false),
            Extent::Messages { now, .. } => (item.size(), item.expires >= now),
        };
        let is_repeat = items.last().is_some_and(|last| last.sequence == item.sequence);
        if cost > left && !is_repeat {
            *next = Some(item.to_owned());
            return Ok(ControlFlow::Break(()));
        }
        left = left.saturating_sub(cost);
        wanted.extend((is_wanted && !is_repeat).then_some(item.sequence));
        items.push(item.to_owned());
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(wanted)
}

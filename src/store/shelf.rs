//! The files that make up a store right now, shared between its threads.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::segment::{self, Segment};
use crate::broker::Message;
use crate::broker::journal::{Load, Loaded};

/// A way to read messages back while the store is being written and compacted.
#[derive(Clone)]
pub struct Shelf(Arc<Mutex<Vec<Arc<Segment>>>>);

impl Shelf {
    pub(super) fn new(segments: Vec<Arc<Segment>>) -> Self {
        Self(Arc::new(Mutex::new(segments)))
    }

    /// The messages that are intact. An error may pass, and the load can be tried again.
    pub fn load(&self, load: &Load) -> io::Result<Loaded> {
        let (segments, mut messages) =
            (self.segments().clone(), Vec::with_capacity(load.sequences.len()));
        segment::read_messages(&segments, &load.sequences, |sequence, message| {
            messages.push(Message::numbered(&message, sequence));
            Ok(())
        })?;
        Ok(Loaded { id: load.id, messages })
    }

    /// The size of all the files.
    pub fn size(&self) -> u64 {
        self.segments().iter().map(|segment| segment.size()).sum()
    }

    /// Oldest first.
    pub(super) fn segments(&self) -> MutexGuard<'_, Vec<Arc<Segment>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

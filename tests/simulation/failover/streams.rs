//! The engine's two streams in memory, with every state that they have had.

use bytes::Bytes;
use culex::cluster::shard::{MAX_MESSAGE, Stored};

/// A change that a node has asked for.
#[derive(Clone)]
pub(super) enum Write {
    Append { after: u64, entry: Bytes, is_claim: bool },
    Trim(u64),
    Chunk { base: u64, index: u64, bytes: Bytes },
    TrimChunks(u64),
}

/// How many entries and chunks had been stored at one moment, and how many of them trimmed.
#[derive(Clone, Copy, Default)]
pub(super) struct View {
    entries: usize,
    trimmed_entries: usize,
    chunks: usize,
    trimmed_chunks: usize,
}

/// What is trimmed stays in memory, because a stale read can still give it.
#[derive(Default)]
pub(super) struct Streams {
    entries: Vec<Bytes>,
    chunks: Vec<((u64, u64), Bytes)>,
    view: View,
    earlier_views: Vec<View>,
    /// The writes that have timed out and will still land, and when.
    late: Vec<(u64, Write)>,
    claims: u64,
}

impl Streams {
    /// Returns the position of a new entry or chunk, and `None` for a refusal or a trim.
    pub(super) fn apply(&mut self, write: Write) -> Option<u64> {
        self.earlier_views.push(self.view);
        let view = &mut self.view;
        let before = |position: u64, len: usize| (position.saturating_sub(1) as usize).min(len);
        match write {
            Write::Append { after, entry, is_claim } => {
                assert!(entry.len() <= MAX_MESSAGE, "an entry has {} bytes", entry.len());
                if after != view.entries as u64 {
                    return None;
                }
                self.entries.push(entry);
                self.claims += u64::from(is_claim);
                view.entries += 1;
                return Some(view.entries as u64);
            }
            Write::Chunk { base, index, bytes } => {
                assert!(bytes.len() <= MAX_MESSAGE, "a chunk has {} bytes", bytes.len());
                self.chunks.push(((base, index), bytes));
                view.chunks += 1;
                return Some(view.chunks as u64);
            }
            Write::Trim(position) => {
                view.trimmed_entries = view.trimmed_entries.max(before(position, view.entries));
            }
            Write::TrimChunks(position) => {
                view.trimmed_chunks = view.trimmed_chunks.max(before(position, view.chunks));
            }
        }
        None
    }

    pub(super) fn apply_at(&mut self, millis: u64, write: Write) {
        self.late.push((millis, write));
    }

    /// Applies the late writes that are due. Returns how many entries they have added.
    pub(super) fn land(&mut self, now: u64) -> u64 {
        let before = self.entries.len();
        let due: Vec<_> = self.late.extract_if(.., |(at, _)| *at <= now).collect();
        due.into_iter().for_each(|(_, write)| _ = self.apply(write));
        (self.entries.len() - before) as u64
    }

    /// The streams as they were this many writes ago.
    pub(super) fn view(&self, age: usize) -> View {
        let earlier = self.earlier_views.get(self.earlier_views.len().saturating_sub(age));
        earlier.copied().unwrap_or(self.view)
    }

    pub(super) fn read(&self, view: View, position: u64) -> Option<Stored> {
        let at = (position.saturating_sub(1) as usize).max(view.trimmed_entries);
        let bytes = self.entries[..view.entries].get(at)?.clone();
        Some(Stored { position: at as u64 + 1, bytes })
    }

    pub(super) fn last(&self, view: View) -> Option<Stored> {
        self.read(view, view.entries as u64)
    }

    pub(super) fn chunk(&self, view: View, key: (u64, u64)) -> Option<Bytes> {
        let kept = &self.chunks[view.trimmed_chunks..view.chunks];
        kept.iter().rfind(|chunk| chunk.0 == key).map(|(_, bytes)| bytes.clone())
    }

    /// The number of the base that the stream was created with.
    pub(super) fn first_base(&self) -> u64 {
        self.chunks[0].0.0
    }

    /// How many claims have landed, which is the present epoch.
    pub(super) fn claims(&self) -> u64 {
        self.claims
    }

    /// Whether all that the streams had at that moment has been trimmed since.
    pub(super) fn is_trimmed_past(&self, then: View) -> bool {
        self.view.trimmed_entries >= then.entries && self.view.trimmed_chunks >= then.chunks
    }

    /// The size of each base that has chunks.
    pub(super) fn base_sizes(&self) -> Vec<usize> {
        let kept = self.chunks[self.view.trimmed_chunks..].chunk_by(|a, b| a.0.0 == b.0.0);
        kept.map(|chunks| chunks.iter().map(|(_, bytes)| bytes.len()).sum()).collect()
    }
}

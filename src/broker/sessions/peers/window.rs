//! The blocks that a channel has sent, and that the other shard has not said it has stored.

use std::collections::VecDeque;
use std::time::Duration;

use crate::broker::sessions::queue::Entry;
use crate::time::Time;

/// How long to wait for a status before asking for one.
const PROBE: Duration = Duration::from_millis(250);
/// Each block that follows a lost one is answered by a status, and one rewind does for them all.
const REWIND_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Window {
    blocks: VecDeque<Entry>,
    bytes: usize,
    /// How many of the blocks are taken to be on their way, or to have arrived.
    sent: usize,
    /// The block before the first.
    freed: u64,
    probe_at: Time,
    next_rewind: Time,
}

impl Window {
    pub(super) fn after(freed: u64) -> Self {
        Self { freed, ..Self::default() }
    }

    pub(crate) fn freed(&self) -> u64 {
        self.freed
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The number of the blocks, and their size.
    pub(crate) fn contents(&self) -> (usize, usize) {
        (self.blocks.len(), self.bytes)
    }

    pub(super) fn first_unstored(&self) -> u64 {
        self.blocks.front().map_or(self.freed, Entry::sequence)
    }

    pub(crate) fn last_sent(&self) -> u64 {
        self.sent.checked_sub(1).map_or(self.freed, |last| self.blocks[last].sequence())
    }

    pub(crate) fn push(&mut self, block: Entry, now: Time) {
        if self.blocks.is_empty() {
            self.probe_at = now + PROBE;
        }
        self.bytes += block.size();
        self.blocks.push_back(block);
    }

    /// The next block to send, after the number of its predecessor.
    pub(crate) fn next_unsent(&mut self) -> Option<(u64, &Entry)> {
        let (after, block) = (self.last_sent(), self.blocks.get(self.sent)?);
        self.sent += 1;
        Some((after, block))
    }

    /// Takes the first block out, if the other shard has stored it.
    pub(crate) fn free_next(&mut self, stored: u64, now: Time) -> Option<Entry> {
        let block = self.blocks.pop_front_if(|block| block.sequence() <= stored)?;
        (self.bytes, self.sent) = (self.bytes - block.size(), self.sent.saturating_sub(1));
        (self.freed, self.probe_at) = (block.sequence(), now + PROBE);
        Some(block)
    }

    /// Has the blocks after this one sent again.
    pub(crate) fn rewind(&mut self, received: u64, now: Time) {
        if now >= self.next_rewind {
            self.sent = self.blocks.partition_point(|block| block.sequence() <= received);
            self.next_rewind = now + REWIND_PAUSE;
        }
    }

    #[inline]
    pub(crate) fn probe_deadline(&self) -> Time {
        if self.blocks.is_empty() { Time::NEVER } else { self.probe_at }
    }

    pub(crate) fn note_probed(&mut self, now: Time) {
        self.probe_at = now + PROBE;
    }
}

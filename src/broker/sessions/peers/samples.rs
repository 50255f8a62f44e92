//! Samples of the messages that wait behind a channel's window, where its receiver cannot see them.
//!
//! Messages that match the same filters have the same subscribers, so the latest stands for them
//! all. The samples are journaled with their blocks. A new owner could otherwise name none of what
//! it finds in the backlog, and a stuck subscriber would starve the others for ever.

use crate::broker::crossing::Crossing;
use crate::journal::Journal;
use crate::journal::record::Record;
use crate::shards::ChannelId;

/// How many samples a channel has, and how large each may be.
const SLOTS: usize = 64;
const LARGEST: usize = 1024;

#[derive(Default)]
pub(crate) struct Samples {
    slots: Vec<Slot>,
    /// The slot that gives way when all are in use. One does in each batch, which bounds what the
    /// samples add to the journal.
    victim: usize,
    has_evicted: bool,
    has_unsaved: bool,
    scratch: Vec<u8>,
}

#[derive(Default)]
struct Slot {
    /// A sample from the store has none, since each owner numbers the filters anew.
    signature: Option<usize>,
    /// The message is in the first block with this number or a higher one.
    sequence: u64,
    /// The message's [`Crossing`], without its payload and properties.
    crossing: Vec<u8>,
    is_unsaved: bool,
}

impl Samples {
    /// The most that [`put_after`](Self::put_after) adds.
    pub(super) const MOST_BYTES: usize = SLOTS * LARGEST;

    /// Keeps a sample. Those up to the block `visible` are no longer needed.
    pub(super) fn note(
        &mut self,
        (signature, crossing): (usize, &Crossing<'_>),
        sequence: u64,
        visible: u64,
    ) {
        self.scratch.clear();
        crossing.encode(&mut self.scratch);
        if self.scratch.len() > LARGEST {
            self.scratch = Vec::new();
            return;
        }
        let Some(at) = self.place_for(signature, visible) else { return };
        let slot = &mut self.slots[at];
        if (slot.signature, slot.sequence) != (Some(signature), sequence) {
            std::mem::swap(&mut slot.crossing, &mut self.scratch);
            (slot.signature, slot.sequence) = (Some(signature), sequence);
            (slot.is_unsaved, self.has_unsaved) = (true, true);
        }
    }

    fn place_for(&mut self, signature: usize, visible: u64) -> Option<usize> {
        let same = self.slots.iter().position(|slot| slot.signature == Some(signature));
        let free = || self.slots.iter().position(|slot| slot.sequence <= visible);
        if let Some(at) = same.or_else(free) {
            Some(at)
        } else if self.slots.len() < SLOTS {
            self.slots.push(Slot::default());
            Some(self.slots.len() - 1)
        } else if std::mem::replace(&mut self.has_evicted, true) {
            None
        } else {
            self.victim = (self.victim + 1) % SLOTS;
            Some(self.victim)
        }
    }

    /// Appends the samples of the blocks after this one.
    pub(super) fn put_after(&self, visible: u64, out: &mut Vec<u8>) {
        let hidden = self.slots.iter().filter(|slot| slot.sequence > visible);
        hidden.for_each(|slot| out.extend_from_slice(&slot.crossing));
    }

    /// Adds the samples that have changed to the batch that is about to be sealed.
    #[inline]
    pub(crate) fn save(&mut self, channel: ChannelId, journal: &mut Journal) {
        self.has_evicted = false;
        if !std::mem::take(&mut self.has_unsaved) {
            return;
        }
        for (slot, Slot { sequence, crossing, is_unsaved, .. }) in (0..).zip(&mut self.slots) {
            if std::mem::take(is_unsaved) {
                journal.append(&Record::Sample { channel, slot, sequence: *sequence, crossing });
            }
        }
    }

    /// Takes on a sample from the store, unless no shard can have written it.
    pub(crate) fn restore(&mut self, slot: u16, sequence: u64, crossing: &[u8]) -> Option<()> {
        let at = Some(usize::from(slot)).filter(|&at| at < SLOTS && crossing.len() <= LARGEST)?;
        self.slots.resize_with(self.slots.len().max(at + 1), Slot::default);
        self.slots[at] = Slot { sequence, crossing: crossing.into(), ..Slot::default() };
        Some(())
    }
}

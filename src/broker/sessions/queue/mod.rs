//! A queue of messages that wait for one recipient, in memory or on disk.

mod cold;
mod copies;
mod entry;
mod reading;
mod spool;
mod totals;

use std::collections::VecDeque;
use std::time::Duration;

use self::cold::ColdBlock;
pub(super) use self::cold::RemovedEntry;
pub(super) use self::copies::SharedCopies;
pub(crate) use self::entry::DeliveryOptions;
pub(super) use self::entry::Entry;
pub(super) use self::reading::LoadAnswer;
use self::spool::Spool;
use self::totals::{Summed, Totals};
use crate::broker::base::{Fuel, Meter, SharedMessage};
use crate::journal::record::{ITEM_OVERHEAD, Item, Key, SpoolSummary};
use crate::message::Message;
use crate::time::Time;

const BLOCK: usize = 512;
/// The least time between two sweeps of a spool, each of which reads all its items.
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// What a queued message takes on disk beyond its topic, properties and payload.
const OVERHEAD_ON_DISK: usize = 32;
/// The memory that a message's place in one queue takes.
pub(crate) const ENTRY_SIZE: usize = size_of::<Entry>();

// A message must count the same on disk as once it is read back. With 32-bit pointers it takes
// less.
const _: () = assert!(ENTRY_SIZE + SharedMessage::OVERHEAD == ITEM_OVERHEAD || usize::BITS < 64);

/// The size on disk of this many messages, given their size in a queue.
pub(super) fn size_on_disk(len: usize, bytes: usize) -> usize {
    bytes.saturating_sub(len * (ITEM_OVERHEAD - OVERHEAD_ON_DISK))
}

/// Entries in blocks, so that a long queue grows, shrinks, expires and is read back from disk a
/// block at a time. No block is empty.
///
/// At most one block is a spool. Only messages that came through a shared group, and so are not on
/// the recipient's own queue key, wait behind it.
pub(super) struct Queue {
    blocks: VecDeque<Block>,
    totals: Totals,
    /// The key of the queue's spool, if it has one.
    spool_key: Option<Key>,
}

struct Block {
    contents: Contents,
    /// No message in the block expires earlier than this.
    expires: Time,
}

enum Contents {
    /// Messages in memory.
    Hot(VecDeque<Entry>),
    /// Messages on disk, whose places are in memory.
    Cold(Box<ColdBlock>),
    /// Messages on disk with their places. A spool is not charged to the budget.
    Spool(Box<Spool>),
}

/// The first message of a queue.
#[derive(Clone, Copy)]
pub(super) struct QueueHead {
    /// For a spool this may be lower than the message's own number.
    pub(super) sequence: u64,
    pub(super) since: Time,
    /// Whether the message can be popped, or must be loaded first.
    pub(super) in_memory: bool,
}

impl Queue {
    pub(super) fn new(meter: &Meter) -> Self {
        Self { blocks: VecDeque::new(), totals: Totals::new(meter), spool_key: None }
    }

    #[inline]
    pub(super) fn push_back(&mut self, entry: Entry) {
        if !self.blocks.back().is_some_and(Block::takes_entries) {
            self.blocks.push_back(Block::new(Contents::Hot(VecDeque::new()), &mut self.totals));
        }
        self.enter(self.blocks.len() - 1, entry, VecDeque::push_back);
    }

    pub(super) fn push_front(&mut self, entry: Entry) {
        if !self.blocks.front().is_some_and(Block::takes_entries) {
            self.blocks.push_front(Block::new(Contents::Hot(VecDeque::new()), &mut self.totals));
        }
        self.enter(0, entry, VecDeque::push_front);
    }

    #[inline]
    fn enter(&mut self, at: usize, entry: Entry, push: impl FnOnce(&mut VecDeque<Entry>, Entry)) {
        if let Block { contents: Contents::Hot(entries), expires } = &mut self.blocks[at] {
            *expires = entry.shared().expires().min(*expires);
            self.totals.add(&entry);
            push(entries, entry);
        }
    }

    /// Adds a message that is on disk, and keeps none of it in memory.
    pub(super) fn push_cold(&mut self, item: &Item<'_>, options: DeliveryOptions<'_>) {
        loop {
            if let Some(Block { contents: Contents::Cold(cold), expires }) = self.blocks.back_mut()
                && let Some(stub) = cold.push(item, options)
            {
                *expires = stub.expires().min(*expires);
                return self.totals.add(&stub);
            }
            if let Some(Block { contents: Contents::Cold(full), .. }) = self.blocks.back_mut() {
                full.stubs.shrink_to_fit();
            }
            let cold = Contents::Cold(Box::new(ColdBlock::starting_with(item)));
            self.blocks.push_back(Block::new(cold, &mut self.totals));
        }
    }

    /// Adds a message that has joined the spool of `queue_key` in the journal.
    #[inline]
    pub(super) fn push_spooled(&mut self, queue_key: Key, item: &Item<'_>) {
        if !self.has_spool() {
            self.add_spool(queue_key, SpoolSummary::starting_with(item));
        }
        if let Some((at, spool)) = self.spool_mut() {
            spool.push(item);
            self.blocks[at].expires = self.blocks[at].expires.min(item.expires);
            self.totals.add(item);
        }
    }

    /// Adds a spool at the end, unless there is one.
    pub(super) fn add_spool(&mut self, queue_key: Key, summary: SpoolSummary) {
        if self.spool_key.is_none() {
            self.spool_key = Some(queue_key);
            self.totals.add(&summary);
            let contents = Contents::Spool(Box::new(Spool::new(queue_key, summary)));
            // A fleet has as many spools as devices, and most get no second block.
            self.blocks.reserve_exact(1);
            self.blocks.push_back(Block { contents, expires: summary.expires });
        }
    }

    /// Drops the spool, and returns the number and the size of its messages.
    pub(super) fn remove_spool(&mut self) -> (usize, usize) {
        let Some((at, summary)) = self.spool_mut().map(|(at, it)| (at, *it.summary())) else {
            return (0, 0);
        };
        self.blocks.remove(at);
        self.totals.subtract(&summary);
        self.spool_key = None;
        (summary.sum().len, summary.sum().bytes)
    }

    #[inline]
    pub(super) fn has_spool(&self) -> bool {
        self.spool_key.is_some()
    }

    #[inline]
    pub(super) fn spool_key(&self) -> Option<Key> {
        self.spool_key
    }

    #[inline]
    fn spool_mut(&mut self) -> Option<(usize, &mut Spool)> {
        let blocks =
            self.blocks.iter_mut().enumerate().rev().take_while(|_| self.spool_key.is_some());
        blocks.into_iter().find_map(|(at, block)| match &mut block.contents {
            Contents::Spool(spool) => Some((at, &mut **spool)),
            _ => None,
        })
    }

    #[inline]
    pub(super) fn head(&self) -> Option<QueueHead> {
        Some(match &self.blocks.front()?.contents {
            Contents::Hot(entries) => {
                let shared = entries.front()?.shared();
                QueueHead { sequence: shared.sequence(), since: shared.since(), in_memory: true }
            }
            Contents::Cold(cold) => QueueHead {
                sequence: cold.sequence(cold.stubs.front()?),
                since: cold.since,
                in_memory: false,
            },
            Contents::Spool(spool) => QueueHead {
                sequence: spool.summary().first,
                since: Time::ZERO.plus_seconds(spool.summary().since),
                in_memory: false,
            },
        })
    }

    /// Takes the first message, or what is known of it if it is on disk only. A spool's
    /// messages must be loaded first.
    #[inline]
    pub(super) fn pop_front(&mut self) -> Option<Result<Entry, RemovedEntry>> {
        let block = self.blocks.front_mut()?;
        let first = match &mut block.contents {
            Contents::Hot(entries) => {
                Ok(entries.pop_front().inspect(|it| self.totals.subtract(it))?)
            }
            Contents::Cold(cold) => {
                let stub = cold.stubs.pop_front().inspect(|it| self.totals.subtract(it))?;
                Err(cold.removed(&stub))
            }
            Contents::Spool(_) => return None,
        };
        if block.len() == 0 {
            self.blocks.pop_front();
            self.totals.remove_block();
        }
        Some(first)
    }

    /// Moves all the messages to a queue of their own.
    pub(super) fn take(&mut self) -> Self {
        let empty = Self::new(self.totals.meter());
        std::mem::replace(self, empty)
    }

    /// Drops the oldest messages until at most `bytes` are left, and returns how many went.
    pub(super) fn trim_to(&mut self, bytes: usize) -> u64 {
        let mut dropped = 0;
        while self.bytes() > bytes && self.pop_front().is_some() {
            dropped += 1;
        }
        dropped
    }

    /// Drops expired messages for as long as the fuel lasts. Returns how many went, and a time
    /// no later than the next expiry. `expired` is shown each, if it is in memory. A spool's
    /// messages are left to a [sweep](Self::begin_sweep).
    pub(super) fn expire(
        &mut self,
        now: Time,
        fuel: &mut Fuel,
        expired: &mut impl FnMut(Option<&Message>),
    ) -> (u64, Time) {
        let (before, mut next) = (self.len(), Time::NEVER);
        let totals = &mut self.totals;
        self.blocks.retain_mut(|block| {
            if let Contents::Spool(_) = block.contents {
                next = next.min(if block.expires < now {
                    now + SWEEP_INTERVAL
                } else {
                    block.expires
                });
                return true;
            } else if block.expires < now && !fuel.is_spent() {
                fuel.spend(block.len());
                block.expires = match &mut block.contents {
                    Contents::Hot(entries) => {
                        totals.expire(entries, now, |it| expired(Some(it.shared())))
                    }
                    Contents::Cold(cold) => totals.expire(&mut cold.stubs, now, |_| expired(None)),
                    Contents::Spool(_) => block.expires,
                };
            }
            next = next.min(block.expires);
            if block.len() == 0 {
                totals.remove_block();
            }
            block.len() > 0
        });
        ((before - self.len()) as u64, next)
    }

    /// The messages that are in memory, in order.
    pub(super) fn in_memory(&self) -> impl Iterator<Item = &Entry> {
        let hot = self.blocks.iter().filter_map(|block| match &block.contents {
            Contents::Hot(entries) => Some(entries),
            Contents::Cold(_) | Contents::Spool(_) => None,
        });
        hot.flatten()
    }

    /// Takes out the messages that a shared group would take back, in order.
    pub(super) fn take_returnable(
        &mut self,
        mut is_chosen: impl FnMut(&Entry) -> bool,
    ) -> Vec<Entry> {
        let (mut taken, totals) = (Vec::new(), &mut self.totals);
        self.blocks.retain_mut(|block| {
            let Contents::Hot(entries) = &mut block.contents else { return true };
            if totals.sum().diverted_bytes > 0 {
                let (chosen, kept) = std::mem::take(entries).into_iter().partition(&mut is_chosen);
                let chosen: VecDeque<_> = chosen;
                *entries = kept;
                chosen.iter().for_each(|entry| totals.subtract(entry));
                taken.extend(chosen);
            }
            if entries.is_empty() {
                totals.remove_block();
            }
            !entries.is_empty()
        });
        taken
    }

    /// Lets go of the messages in memory that are on disk under this queue key.
    pub(super) fn evict_to_disk(&mut self, queue_key: Key, fuel: &mut Fuel) {
        if self.totals.sum().on_disk == self.len() {
            return;
        }
        for block in std::mem::take(&mut self.blocks) {
            let Contents::Hot(entries) = block.contents else {
                self.blocks.push_back(block);
                continue;
            };
            fuel.spend(entries.len());
            self.totals.remove_block();
            for entry in entries {
                self.totals.subtract(&entry);
                let (options, shared) = (entry.options(), entry.shared());
                if options.queue_key != Some(queue_key) {
                    self.push_back(entry);
                    continue;
                }
                let (message, stored) = (shared.parts().into(), options.to_stored(None));
                self.push_cold(
                    &Item::new(shared.sequence(), &message, stored, shared.since()),
                    options,
                );
            }
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.totals.sum().len
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The memory that the queue would take with all its messages read back, though others may
    /// share them.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.totals.sum().bytes
    }

    pub(super) fn payload_bytes(&self) -> usize {
        self.totals.sum().payload_bytes
    }

    /// The part of [`bytes`](Self::bytes) that came through a shared group.
    pub(super) fn diverted_bytes(&self) -> usize {
        self.totals.sum().diverted_bytes
    }

    /// Panics unless the totals are the sums over the blocks, and the blocks are as described.
    pub(super) fn check_invariants(&self) {
        let (mut len, mut bytes, mut spools) = (0, 0, 0);
        for block in &self.blocks {
            assert!(
                block.len() > 0 || matches!(block.contents, Contents::Spool(_)),
                "an empty block"
            );
            len += block.len();
            bytes += match &block.contents {
                Contents::Hot(entries) => entries.iter().map(Entry::size).sum(),
                Contents::Cold(cold) => cold.stubs.iter().map(|stub| stub.size()).sum(),
                Contents::Spool(spool) => spool.summary().size(),
            };
            spools += usize::from(matches!(block.contents, Contents::Spool(_)));
        }
        assert_eq!((len, bytes), (self.len(), self.bytes()), "the totals of a queue");
        assert_eq!(spools, usize::from(self.has_spool()), "the spools of a queue");
    }
}

impl Block {
    fn new(contents: Contents, totals: &mut Totals) -> Self {
        totals.add_block();
        Self { contents, expires: Time::NEVER }
    }

    fn len(&self) -> usize {
        match &self.contents {
            Contents::Hot(entries) => entries.len(),
            Contents::Cold(cold) => cold.stubs.len(),
            Contents::Spool(spool) => spool.summary().len as usize,
        }
    }

    #[inline]
    fn takes_entries(&self) -> bool {
        matches!(&self.contents, Contents::Hot(entries) if entries.len() < BLOCK)
    }
}

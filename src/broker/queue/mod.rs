//! A line of messages that wait for one recipient, in memory or on disk.

mod cold;
mod entry;

use std::collections::VecDeque;

pub(super) use self::cold::Remnant;
use self::cold::{Cold, Stub};
pub(super) use self::entry::{Entry, Terms};
use super::Time;
use super::fuel::Fuel;
use super::journal::record::{Item, Key};
use super::message::Message;
use super::meter::{Charge, Meter};

const BLOCK: usize = 512;
/// A guess at what a block takes beyond its entries, and a backlog beyond its first block.
const BLOCK_OVERHEAD: usize = 512;

/// Entries in blocks, so that a long queue grows, shrinks, expires and is read back from disk a
/// block at a time. No block is empty.
pub(super) struct Queue {
    blocks: VecDeque<Block>,
    tally: Tally,
}

struct Block {
    contents: Contents,
    /// No later than the first expiry in it.
    expires: Time,
}

enum Contents {
    Hot(VecDeque<Entry>),
    Cold(Box<Cold>),
}

/// The first message of a queue.
#[derive(Clone, Copy)]
pub(super) struct Head {
    pub(super) sequence: u64,
    pub(super) since: Time,
    /// Whether it can be popped, or must be loaded first.
    pub(super) in_memory: bool,
}

/// Sums over the messages.
struct Tally {
    len: usize,
    /// How many of them are on disk only.
    cold: usize,
    bytes: usize,
    payload_bytes: usize,
    /// For the entries, stubs and blocks. Messages in memory carry their own.
    charge: Charge,
}

impl Queue {
    pub(super) fn new(meter: &Meter) -> Self {
        let tally = Tally { len: 0, cold: 0, bytes: 0, payload_bytes: 0, charge: meter.charge(0) };
        Self { blocks: VecDeque::new(), tally }
    }

    #[inline]
    pub(super) fn push_back(&mut self, entry: Entry) {
        if !self.blocks.back().is_some_and(Block::takes_entries) {
            self.blocks.push_back(self.tally.new_block(Contents::Hot(VecDeque::new())));
        }
        self.enter(self.blocks.len() - 1, entry, VecDeque::push_back);
    }

    pub(super) fn push_front(&mut self, entry: Entry) {
        if !self.blocks.front().is_some_and(Block::takes_entries) {
            self.blocks.push_front(self.tally.new_block(Contents::Hot(VecDeque::new())));
        }
        self.enter(0, entry, VecDeque::push_front);
    }

    #[inline]
    fn enter(&mut self, at: usize, entry: Entry, push: impl FnOnce(&mut VecDeque<Entry>, Entry)) {
        if let Block { contents: Contents::Hot(entries), expires } = &mut self.blocks[at] {
            *expires = entry.stored.message.expires.min(*expires);
            self.tally.add(&entry);
            push(entries, entry);
        }
    }

    /// Adds a message that is on disk, and keeps none of it in memory.
    pub(super) fn push_cold(&mut self, item: &Item<'_>, terms: Terms<'_>) {
        loop {
            if let Some(Block { contents: Contents::Cold(cold), expires }) = self.blocks.back_mut()
                && let Some(stub) = cold.push(item, terms)
            {
                *expires = stub.expires().min(*expires);
                return self.tally.add(&stub);
            }
            if let Some(Block { contents: Contents::Cold(full), .. }) = self.blocks.back_mut() {
                full.stubs.shrink_to_fit();
            }
            let cold = Contents::Cold(Box::new(Cold::starting_with(item)));
            self.blocks.push_back(self.tally.new_block(cold));
        }
    }

    #[inline]
    pub(super) fn head(&self) -> Option<Head> {
        Some(match &self.blocks.front()?.contents {
            Contents::Hot(entries) => {
                let stored = &entries.front()?.stored;
                Head { sequence: stored.message.sequence, since: stored.since, in_memory: true }
            }
            Contents::Cold(cold) => Head {
                sequence: cold.sequence(cold.stubs.front()?),
                since: cold.since,
                in_memory: false,
            },
        })
    }

    /// Takes the first message, or what is known of it if it is on disk only.
    #[inline]
    pub(super) fn pop_front(&mut self) -> Option<Result<Entry, Remnant>> {
        let block = self.blocks.front_mut()?;
        let first = match &mut block.contents {
            Contents::Hot(entries) => {
                Ok(entries.pop_front().inspect(|it| self.tally.subtract(it))?)
            }
            Contents::Cold(cold) => {
                let stub = cold.stubs.pop_front().inspect(|it| self.tally.subtract(it))?;
                Err(cold.remnant(&stub))
            }
        };
        if block.len() == 0 {
            self.blocks.pop_front();
            self.tally.remove_block();
        }
        Some(first)
    }

    /// Moves all the messages to a queue of their own.
    pub(super) fn take(&mut self) -> Self {
        let empty = Self::new(self.tally.charge.meter());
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
    /// no later than the next expiry. `expired` is shown each, if it is in memory.
    pub(super) fn expire(
        &mut self,
        now: Time,
        fuel: &mut Fuel,
        expired: &mut impl FnMut(Option<&Message>),
    ) -> (u64, Time) {
        let (before, mut next) = (self.len(), Time::NEVER);
        let tally = &mut self.tally;
        self.blocks.retain_mut(|block| {
            if block.expires < now && !fuel.is_spent() {
                fuel.spend(block.len());
                block.expires = match &mut block.contents {
                    Contents::Hot(entries) => {
                        tally.expire(entries, now, |it| expired(Some(&it.stored.message)))
                    }
                    Contents::Cold(cold) => tally.expire(&mut cold.stubs, now, |_| expired(None)),
                };
            }
            next = next.min(block.expires);
            if block.len() == 0 {
                tally.remove_block();
            }
            block.len() > 0
        });
        ((before - self.len()) as u64, next)
    }

    /// The first block on disk within `ahead` bytes of the front that is not being loaded: its
    /// place, and its messages' sequence numbers.
    pub(super) fn next_to_load(
        &self,
        mut ahead: usize,
    ) -> Option<(usize, impl Iterator<Item = u64>)> {
        for (at, block) in self.blocks.iter().enumerate().take_while(|_| self.tally.cold > 0) {
            let bytes = match &block.contents {
                Contents::Cold(cold) if cold.load.is_none() => {
                    return Some((at, cold.stubs.iter().map(|stub| cold.sequence(stub))));
                }
                Contents::Cold(cold) => cold.bytes,
                Contents::Hot(entries) => entries.len() * entries.front()?.size(),
            };
            ahead = ahead.checked_sub(bytes)?;
        }
        None
    }

    /// Notes that the block at this place is being loaded, and returns its size.
    pub(super) fn begin_load(&mut self, at: usize, load: u64) -> usize {
        let Contents::Cold(cold) = &mut self.blocks[at].contents else { return 0 };
        cold.load = Some(load);
        cold.bytes
    }

    /// Brings the block that was being loaded into memory. Each message that is not among those
    /// read is given to `missing`, with its expiry.
    pub(super) fn end_load(
        &mut self,
        load: u64,
        messages: &[Message],
        mut missing: impl FnMut(Remnant, Time),
    ) {
        let is_it =
            |block: &Block| matches!(&block.contents, Contents::Cold(it) if it.load == Some(load));
        let Some(at) = self.blocks.iter().position(is_it) else { return };
        let hot = Contents::Hot(VecDeque::with_capacity(self.blocks[at].len()));
        let Contents::Cold(cold) = std::mem::replace(&mut self.blocks[at].contents, hot) else {
            return;
        };
        for stub in &cold.stubs {
            self.tally.subtract(stub);
            match cold.revive(stub, messages, self.tally.charge.meter()) {
                Some(entry) => self.enter(at, entry, VecDeque::push_back),
                None => missing(cold.remnant(stub), stub.expires()),
            }
        }
        if self.blocks[at].len() == 0 {
            self.blocks.remove(at);
            self.tally.remove_block();
        }
    }

    /// Lets go of the messages in memory that are on disk under this account.
    pub(super) fn evict_to_disk(&mut self, account: Key, fuel: &mut Fuel) {
        if self.tally.cold == self.tally.len {
            return;
        }
        for block in std::mem::take(&mut self.blocks) {
            let Contents::Hot(entries) = block.contents else {
                self.blocks.push_back(block);
                continue;
            };
            fuel.spend(entries.len());
            self.tally.remove_block();
            for entry in entries {
                self.tally.subtract(&entry);
                let (terms, stored) = (entry.terms(), &entry.stored);
                if terms.account != Some(account) {
                    self.push_back(entry);
                    continue;
                }
                let (message, manner) = (&stored.message, terms.manner(None));
                self.push_cold(
                    &Item::new(message.sequence, &message.view(), manner, stored.since),
                    terms,
                );
            }
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.tally.len
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.tally.len == 0
    }

    /// The memory that it would take with all its messages read back, though others may share them.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.tally.bytes
    }

    pub(super) fn payload_bytes(&self) -> usize {
        self.tally.payload_bytes
    }
}

impl Block {
    fn len(&self) -> usize {
        match &self.contents {
            Contents::Hot(entries) => entries.len(),
            Contents::Cold(cold) => cold.stubs.len(),
        }
    }

    #[inline]
    fn takes_entries(&self) -> bool {
        matches!(&self.contents, Contents::Hot(entries) if entries.len() < BLOCK)
    }
}

/// What the sums need to know of a message in either form.
trait Tallied {
    const COLD: bool;

    /// The memory for itself, the size with its message, and the size of the payload.
    fn sizes(&self) -> (usize, usize, usize);
    fn expires(&self) -> Time;
}

impl Tallied for Entry {
    const COLD: bool = false;

    #[inline]
    fn sizes(&self) -> (usize, usize, usize) {
        (self.own_size(), self.size(), self.stored.message.payload_len())
    }

    fn expires(&self) -> Time {
        self.stored.message.expires
    }
}

impl Tallied for Stub {
    const COLD: bool = true;

    #[inline]
    fn sizes(&self) -> (usize, usize, usize) {
        (size_of::<Self>(), self.size(), self.payload_len as usize)
    }

    fn expires(&self) -> Time {
        self.expires()
    }
}

impl Tally {
    #[inline]
    fn add<T: Tallied>(&mut self, message: &T) {
        let (own, whole, payload) = message.sizes();
        self.len += 1;
        self.cold += usize::from(T::COLD);
        self.bytes += whole;
        self.payload_bytes += payload;
        self.charge.set(self.charge.bytes() + own);
    }

    #[inline]
    fn subtract<T: Tallied>(&mut self, message: &T) {
        let (own, whole, payload) = message.sizes();
        self.len -= 1;
        self.cold -= usize::from(T::COLD);
        self.bytes -= whole;
        self.payload_bytes -= payload;
        self.charge.set(self.charge.bytes() - own);
    }

    /// Removes the expired messages of one block, and returns the first expiry of the others.
    fn expire<T: Tallied>(
        &mut self,
        messages: &mut VecDeque<T>,
        now: Time,
        mut expired: impl FnMut(&T),
    ) -> Time {
        messages.retain(|message| {
            if message.expires() < now {
                expired(message);
                self.subtract(message);
            }
            message.expires() >= now
        });
        messages.shrink_to_fit();
        messages.iter().map(T::expires).min().unwrap_or(Time::NEVER)
    }

    fn new_block(&mut self, contents: Contents) -> Block {
        self.charge.set(self.charge.bytes() + BLOCK_OVERHEAD);
        Block { contents, expires: Time::NEVER }
    }

    fn remove_block(&mut self) {
        self.charge.set(self.charge.bytes() - BLOCK_OVERHEAD);
    }
}

//! Bringing the blocks of a queue that are on disk back into memory.

use super::cold::Remnant;
use super::spool::{Purpose, Spool};
use super::{Block, Contents, Entry, Queue, Terms};
use crate::broker::Time;
use crate::broker::journal::record::{Item, Record};
use crate::broker::journal::{Extent, Journal, Loaded, Source};
use crate::broker::message::{Lane, Message, Parcel};

/// A block that is on disk only, and is not being loaded.
#[derive(Clone, Copy)]
pub(crate) struct Unloaded {
    at: usize,
    /// The bytes of the messages before it.
    pub(crate) ahead: usize,
    /// The size of its first message, or 0 if that is not known.
    pub(crate) first_size: usize,
}

/// What the answer to a load has shown.
#[derive(Default)]
pub(crate) struct Outcome {
    /// How many messages have left the queue because they expired.
    pub(crate) expired: u64,
    /// How many have left it because the store has lost them.
    pub(crate) damaged: u64,
    /// Whether the load was a step of a sweep, and more must follow.
    pub(crate) is_sweeping: bool,
}

impl Outcome {
    /// Compaction leaves out what has expired, and a stub knows that only to the second.
    fn count_missing(&mut self, expires: Time, now: Time) {
        *if expires <= now.plus_seconds(1) { &mut self.expired } else { &mut self.damaged } += 1;
    }
}

impl Queue {
    /// The first block to load, if it is within `reach` bytes of the front.
    pub(crate) fn next_to_load(&self, reach: usize) -> Option<Unloaded> {
        let mut ahead = 0;
        for (at, block) in
            self.blocks.iter().enumerate().take_while(|_| self.tally.sum().on_disk > 0)
        {
            ahead += match &block.contents {
                Contents::Cold(cold) if cold.load.is_none() => {
                    return Some(Unloaded { at, ahead, first_size: cold.stubs.front()?.size() });
                }
                Contents::Spool(spool) if spool.is_loading() => return None,
                Contents::Spool(spool) => {
                    return Some(Unloaded { at, ahead, first_size: spool.first_size() });
                }
                Contents::Cold(cold) => cold.bytes,
                Contents::Hot(entries) => entries.len() * entries.front()?.size(),
            };
            if ahead > reach {
                break;
            }
        }
        None
    }

    /// Begins to load about `bytes` of a block, unless its start is not durable yet.
    pub(crate) fn begin_load(
        &mut self,
        Unloaded { at, .. }: Unloaded,
        id: u64,
        bytes: usize,
        (now, durable): (Time, u64),
    ) -> Option<Source> {
        let Block { contents, expires } = &mut self.blocks[at];
        let cold = match contents {
            Contents::Cold(cold) => cold,
            Contents::Spool(spool) => {
                return spool
                    .begin_take(id, Extent::Messages { bytes, now }, durable)
                    .map(Source::Spool);
            }
            Contents::Hot(_) => return None,
        };
        let mut sequences: Vec<_> = cold.first_within(bytes).map(|it| cold.sequence(it)).collect();
        if sequences.last().is_none_or(|&last| last > durable) {
            return None;
        }
        let (rest, expires) = (cold.split_off(sequences.len()), *expires);
        cold.load = Some(id);
        if let Some(rest) = rest {
            self.tally.add_block();
            self.blocks.insert(at + 1, Block { contents: Contents::Cold(Box::new(rest)), expires });
        }
        sequences.dedup();
        Some(Source::Messages(sequences))
    }

    /// Begins to turn the first items of the spool into stubs, which can be popped.
    pub(crate) fn begin_refill(&mut self, id: u64, items: usize, durable: u64) -> Option<Source> {
        self.idle_spool()?.begin_take(id, Extent::Items(items), durable).map(Source::Spool)
    }

    /// Whether the spool may have expired messages, and nothing is reading it.
    pub(crate) fn needs_sweep(&mut self, now: Time) -> bool {
        self.idle_spool().is_some_and(|spool| spool.summary().expires < now)
    }

    /// Begins a step of the search for the spool's expired messages.
    pub(crate) fn begin_sweep(&mut self, id: u64, now: Time, durable: u64) -> Option<Source> {
        self.idle_spool()?.begin_sweep(id, now, durable).map(Source::Spool)
    }

    fn idle_spool(&mut self) -> Option<&mut Spool> {
        self.spool_mut().map(|(_, spool)| spool).filter(|spool| !spool.is_loading())
    }

    /// Takes the answer to a load, and journals what that changes.
    pub(crate) fn end_load(
        &mut self,
        loaded: &Loaded,
        journal: &mut Journal,
        now: Time,
    ) -> Outcome {
        let mut outcome = Outcome::default();
        match self.spool_mut().and_then(|(at, spool)| Some((at, spool.purpose_of(loaded.id)?))) {
            Some((at, purpose)) => {
                self.end_spool_load(at, purpose, loaded, (journal, now), &mut outcome)
            }
            None => self.end_cold_load(loaded, |remnant, expires| {
                outcome.count_missing(expires, now);
                journal.unqueue(remnant.account, remnant.sequence, remnant.size);
            }),
        }
        outcome
    }

    /// Each message of the block that is not among those read is given to `missing`.
    fn end_cold_load(&mut self, loaded: &Loaded, mut missing: impl FnMut(Remnant, Time)) {
        let is_it = |block: &Block| matches!(&block.contents, Contents::Cold(it) if it.load == Some(loaded.id));
        let Some(at) = self.blocks.iter().position(is_it) else { return };
        let hot = Contents::Hot(Vec::with_capacity(self.blocks[at].len()).into());
        let Contents::Cold(cold) = std::mem::replace(&mut self.blocks[at].contents, hot) else {
            return;
        };
        for stub in &cold.stubs {
            self.tally.subtract(stub);
            match self.revive(&loaded.messages, cold.sequence(stub), cold.since, cold.terms(stub)) {
                Some(entry) => self.enter(at, entry, |entries, it| entries.push_back(it)),
                None => missing(cold.remnant(stub), stub.expires()),
            }
        }
        if self.blocks[at].len() == 0 {
            self.blocks.remove(at);
            self.tally.remove_block();
        }
    }

    /// An item that leaves the spool gets a record of its own, in the batch that shortens the spool.
    fn end_spool_load(
        &mut self,
        at: usize,
        purpose: Purpose,
        loaded: &Loaded,
        (journal, now): (&mut Journal, Time),
        outcome: &mut Outcome,
    ) {
        let mut behind = self.blocks.split_off(at);
        let Some(Block { contents: Contents::Spool(spool), expires }) = behind.front_mut() else {
            return self.blocks.append(&mut behind);
        };
        let (holder, before, mut kept) = (spool.account(), *spool.summary(), 0);
        let swept = match purpose {
            Purpose::Sweep => spool.end_sweep(loaded),
            _ => Some((
                0,
                spool.end_take(loaded, |item| {
                    let (Item { sequence, since, manner, .. }, before) = (item, self.bytes());
                    let terms = Terms::stored_as(manner, holder, None);
                    let since = Time::ZERO.plus_seconds(*since);
                    if item.expires < now {
                        return outcome.expired += 1;
                    } else if purpose == Purpose::Items {
                        self.push_cold(item, terms);
                    } else if let Some(entry) =
                        self.revive(&loaded.messages, *sequence, since, terms)
                    {
                        self.push_back(entry);
                    } else {
                        return outcome.count_missing(item.expires, now);
                    }
                    kept += self.bytes() - before;
                    journal.note(&Record::Queue { holder, id: None, item: item.clone() });
                }),
            )),
        };
        outcome.is_sweeping = swept.is_none();
        let summary = *spool.summary();
        if let Some((expired, damaged)) = swept {
            (outcome.expired, outcome.damaged) =
                (outcome.expired + expired, outcome.damaged + damaged);
            let bytes = self.bytes();
            self.tally.subtract(&before);
            self.tally.add(&summary);
            journal.free((bytes - self.bytes()).saturating_sub(kept));
            journal.note(&Record::Spooled { holder, summary });
        }
        *expires = summary.expires;
        if summary.len == 0 {
            behind.pop_front();
            self.has_spool = false;
        }
        self.blocks.append(&mut behind);
    }

    /// The entry for a message, if it is among these, which are in rising order.
    fn revive(
        &self,
        messages: &[Message],
        sequence: u64,
        since: Time,
        terms: Terms<'_>,
    ) -> Option<Entry> {
        let at = messages.binary_search_by_key(&sequence, |it| it.sequence).ok()?;
        Some(Entry::new(
            Parcel::of(&messages[at]).stored(Lane::Reliable, self.tally.meter(), since),
            terms,
        ))
    }
}

//! A stretch of a queue whose messages are on disk only.

use std::collections::VecDeque;

use super::entry::{Entry, KeptTerms, Terms};
use crate::broker::Time;
use crate::broker::journal::record::{Item, Key};

/// How much one block may take in memory when it is read back, unless it is one message.
const MAX_BYTES: usize = 256 * 1024;
/// How many different terms are looked through for each message.
const MAX_TERMS: usize = 16;

/// Messages in rising order, of which only a [`Stub`] each is in memory.
pub(super) struct Cold {
    pub(super) stubs: VecDeque<Stub>,
    terms: Vec<KeptTerms>,
    first: u64,
    pub(super) since: Time,
    /// What its messages took, when they joined.
    pub(super) bytes: usize,
    /// The load that is under way for it. It then takes no more messages.
    pub(super) load: Option<u64>,
}

#[derive(Clone, Copy)]
pub(super) struct Stub {
    /// From the block's first sequence number.
    offset: u32,
    pub(super) payload_len: u32,
    /// In seconds, rounded up.
    expires: u32,
    pub(super) head_len: u16,
    terms: u16,
}

/// A message that was taken from a queue without being read back.
pub(crate) struct Remnant {
    pub(crate) account: Option<Key>,
    pub(crate) sequence: u64,
    pub(crate) size: usize,
}

impl From<Entry> for Remnant {
    fn from(entry: Entry) -> Self {
        Self { account: entry.terms().account, sequence: entry.sequence(), size: entry.size() }
    }
}

impl Cold {
    pub(super) fn starting_with(item: &Item<'_>) -> Self {
        let (first, since) = (item.sequence, Time::ZERO.plus_seconds(item.since));
        Self { stubs: VecDeque::new(), terms: Vec::new(), first, since, bytes: 0, load: None }
    }

    /// Adds a message, if it belongs in this block.
    #[inline]
    pub(super) fn push(&mut self, item: &Item<'_>, terms: Terms<'_>) -> Option<Stub> {
        let offset = u32::try_from(item.sequence.checked_sub(self.first)?).ok()?;
        let in_order = self.stubs.back().is_none_or(|last| last.offset <= offset);
        if !in_order || self.bytes >= MAX_BYTES || self.load.is_some() {
            return None;
        }
        let known = self.terms.iter().position(|kept| kept.are(terms));
        if known.is_none() {
            (self.terms.len() < MAX_TERMS).then(|| self.terms.push(KeptTerms::new(terms)))?;
        }
        let stub = Stub {
            offset,
            payload_len: item.payload_len,
            expires: item.expires.seconds_left(Time::ZERO),
            head_len: item.head_len,
            terms: known.unwrap_or(self.terms.len() - 1) as u16,
        };
        self.stubs.push_back(stub);
        self.bytes += stub.size();
        Some(stub)
    }

    pub(super) fn sequence(&self, stub: &Stub) -> u64 {
        self.first + u64::from(stub.offset)
    }

    pub(super) fn remnant(&self, stub: &Stub) -> Remnant {
        let account = self.terms(stub).account;
        Remnant { account, sequence: self.sequence(stub), size: stub.size() }
    }

    pub(super) fn terms(&self, stub: &Stub) -> Terms<'_> {
        self.terms[usize::from(stub.terms)].get()
    }

    /// The first stub, and as many more as fit in `bytes` with it.
    pub(super) fn first_within(&self, bytes: usize) -> impl Iterator<Item = &Stub> {
        let mut total = 0;
        self.stubs.iter().take_while(move |stub| {
            let is_first = total == 0;
            total += stub.size();
            is_first || total <= bytes
        })
    }

    /// Moves the stubs after the first `count` to a block of their own, if there are any.
    pub(super) fn split_off(&mut self, count: usize) -> Option<Self> {
        let stubs = Some(self.stubs.split_off(count)).filter(|rest| !rest.is_empty())?;
        let terms = self.terms.iter().map(|terms| KeptTerms::new(terms.get())).collect();
        let bytes = stubs.iter().map(Stub::size).sum();
        self.bytes -= bytes;
        Some(Self { stubs, terms, bytes, load: None, ..*self })
    }
}

impl Stub {
    /// What it would take in memory.
    #[inline]
    pub(super) fn size(&self) -> usize {
        super::size_in_memory(1, self.head_len.into(), self.payload_len.into())
    }

    #[inline]
    pub(super) fn expires(&self) -> Time {
        if self.expires == u32::MAX { Time::NEVER } else { Time::ZERO.plus_seconds(self.expires) }
    }
}

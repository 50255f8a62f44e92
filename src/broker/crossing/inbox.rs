//! The receiving end of a channel.

use std::collections::VecDeque;

use bytes::Bytes;

use super::wire::Frame;
use crate::journal::record::StoredMessage;
use crate::journal::{Journal, Ticket};
use crate::message::MessageRef;
use crate::shards::ChannelKind;
use crate::time::Time;

/// The blocks that have come and have not been taken.
#[derive(Default)]
pub(crate) struct Inbox {
    blocks: VecDeque<(u64, Unread)>,
    bytes: usize,
    /// The last block that was taken whole, and how much of the next one has been.
    taken: u64,
    offset: usize,
    /// What `taken` was in each batch that is not durable yet, and in the last that is.
    unstored: VecDeque<(Ticket, u64)>,
    stored: u64,
    /// Whether the sender is owed a status, and whether that must say that a block is missing.
    owed: Option<bool>,
}

/// Encoded [`Crossing`](super::Crossing)s.
#[derive(Clone)]
pub(crate) struct Unread {
    bytes: Bytes,
    /// One moment on the sender's clock, and on the receiver's.
    sent: Time,
    received: Time,
}

impl Unread {
    /// A small part of a parcel is copied, or it would keep all the rest in memory.
    pub(crate) fn within(parcel: &Bytes, part: &[u8], sent: Time, received: Time) -> Self {
        let is_small = part.len() < parcel.len() / 2;
        let bytes = if is_small { Bytes::copy_from_slice(part) } else { parcel.slice_ref(part) };
        Self { bytes, sent, received }
    }

    /// The memory that it takes in an inbox.
    pub(super) fn size(&self) -> usize {
        size_of::<Self>() + self.bytes.len()
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn after(&self, offset: usize) -> Self {
        Self { bytes: self.bytes.slice(offset.min(self.bytes.len())..), ..*self }
    }

    /// One of these messages, with its expiry on the receiver's clock.
    #[inline]
    pub(crate) fn localise<'a>(&self, message: StoredMessage<'a>) -> MessageRef<'a> {
        let expires = match message.expires {
            Time::NEVER => Time::NEVER,
            expires if expires < self.sent => Time::ZERO,
            expires => self.received + expires.since(self.sent),
        };
        MessageRef { expires, ..message.into() }
    }
}

impl Inbox {
    /// The sender is told at once, since what it has sent to an earlier owner is gone.
    pub(crate) fn starting_at(taken: u64, offset: usize) -> Self {
        Self { taken, offset, stored: taken, owed: Some(true), ..Self::default() }
    }

    pub(crate) fn position(&self) -> (u64, usize) {
        (self.taken, self.offset)
    }

    fn received(&self) -> u64 {
        self.blocks.back().map_or(self.taken, |&(sequence, _)| sequence)
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    /// Keeps a block if it is the next, unless `limit` bytes wait already.
    pub(crate) fn receive(&mut self, (after, sequence): (u64, u64), block: Unread, limit: usize) {
        if after == self.received() && sequence > after && self.bytes < limit {
            self.bytes += block.size();
            self.blocks.push_back((sequence, block));
        } else {
            self.probed(after);
        }
    }

    /// Notes that the sender takes the blocks up to `last` to have been sent.
    pub(crate) fn probed(&mut self, last: u64) {
        self.owed = Some(self.owed == Some(true) || last > self.received());
    }

    /// What is left of each block.
    pub(crate) fn unread(&self) -> impl Iterator<Item = Unread> {
        let offsets = [self.offset].into_iter().chain(std::iter::repeat(0));
        self.blocks.iter().zip(offsets).map(|((_, block), offset)| block.after(offset))
    }

    /// Moves past this much of the first block.
    pub(crate) fn advance(&mut self, bytes: usize) {
        self.offset += bytes;
        let is_taken = |(_, block): &mut (u64, Unread)| self.offset >= block.bytes.len();
        if let Some((sequence, block)) = self.blocks.pop_front_if(is_taken) {
            (self.taken, self.offset, self.bytes) = (sequence, 0, self.bytes - block.size());
        }
    }

    /// Notes that the position is in this batch.
    pub(crate) fn written(&mut self, ticket: Ticket) {
        if self.taken > self.unstored.back().map_or(self.stored, |&(_, taken)| taken) {
            self.unstored.push_back((ticket, self.taken));
        }
    }

    /// The status that the sender is owed, if any.
    #[inline]
    pub(crate) fn status(
        &mut self,
        kind: ChannelKind,
        journal: &Journal,
    ) -> Option<Frame<'static>> {
        while let Some((_, taken)) = self.unstored.pop_front_if(|it| journal.is_durable(it.0)) {
            (self.stored, self.owed) = (taken, self.owed.or(Some(false)));
        }
        let is_missing = self.owed.take()?;
        Some(Frame::Status { kind, received: self.received(), stored: self.stored, is_missing })
    }
}

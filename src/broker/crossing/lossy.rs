//! QoS 0 between two shards. It waits for no append, and is numbered so that it keeps its order.

use std::collections::VecDeque;

use super::inbox::Unread;
use super::wire::{Crossing, Frame};
use crate::time::Time;

/// The messages of this turn for one shard.
#[derive(Default)]
pub(crate) struct LossyOutbox {
    bytes: Vec<u8>,
    sent: u64,
    count: u64,
}

/// The messages that have come from one shard.
#[derive(Default)]
pub(crate) struct LossyInbox {
    frames: VecDeque<Unread>,
    bytes: usize,
    /// The sender's epoch, and how many messages it is known to have sent in that.
    last: Option<(u64, u64)>,
}

impl LossyOutbox {
    #[inline]
    pub(crate) fn push(&mut self, crossing: &Crossing<'_>) {
        crossing.encode(&mut self.bytes);
        self.count += 1;
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Gives `send` the frame with these messages.
    pub(crate) fn flush(&mut self, epoch: u64, now: Time, send: impl FnOnce(&Frame<'_>)) {
        let Self { bytes, sent, count } = std::mem::take(self);
        send(&Frame::Lossy { epoch, before: sent, count, now, bytes: &bytes });
        self.sent = sent + count;
    }
}

impl LossyInbox {
    /// Keeps a frame, unless it is late or `limit` bytes wait already. Returns how many messages
    /// are now known to be lost.
    pub(crate) fn receive(
        &mut self,
        (epoch, before, count): (u64, u64, u64),
        frame: Unread,
        limit: usize,
    ) -> u64 {
        let skipped = match self.last {
            Some(last) if (epoch, before) < last => return 0,
            Some((last_epoch, sent)) if last_epoch == epoch => before - sent,
            // An earlier owner of this shard may have had the sender's first messages.
            _ => 0,
        };
        self.last = Some((epoch, before.saturating_add(count)));
        if self.bytes >= limit {
            return skipped.saturating_add(count);
        }
        self.bytes += frame.size();
        self.frames.push_back(frame);
        skipped
    }

    #[inline]
    pub(crate) fn first(&self) -> Option<&Unread> {
        self.frames.front()
    }

    /// Moves past this much of the first frame.
    pub(crate) fn advance(&mut self, bytes: usize) {
        let Some(first) = self.frames.front_mut() else { return };
        (*first, self.bytes) = (first.after(bytes), self.bytes - bytes);
        if let Some(taken) = self.frames.pop_front_if(|first| first.bytes().is_empty()) {
            self.bytes -= taken.size();
        }
    }
}

//! Both directions of one channel, and what each end tells the other of a hold.
//!
//! A full backlog at the receiver holds the whole channel, and is suspended if that delays anybody.
//! The receiver sees only the blocks of one window. So the sender gives it [`Samples`] of what
//! waits behind those, and says whether its own publishers wait.

use std::time::Duration;

use super::samples::Samples;
use super::window::Window;
use crate::broker::base::BacklogId;
use crate::broker::crossing::{Crossing, Frame, Inbox, Unread};
use crate::broker::sessions::limit::SubscriberWait;
use crate::broker::sessions::losses::Losses;
use crate::journal::record::ChannelProgress;
use crate::shards::ChannelKind;
use crate::time::Time;

/// What the other end has said of a hold counts for this long.
const FRESH: Duration = Duration::from_millis(1500);
/// How often a held channel tries again, and how often to work out whom it delays.
const RETRY: Duration = Duration::from_millis(5);
const REVIEW: Duration = Duration::from_millis(250);

pub(crate) struct Channel {
    /// The blocks that have not been sent.
    pub(in crate::broker::sessions) backlog: Option<BacklogId>,
    pub(in crate::broker::sessions) losses: Losses,
    pub(in crate::broker::sessions) window: Window,
    pub(in crate::broker::sessions) inbox: Inbox,
    pub(in crate::broker::sessions) mark: u64,
    /// Whether the journal lacks the channel's progress.
    pub(in crate::broker::sessions) has_moved: bool,
    pub(in crate::broker::sessions) samples: Samples,
    /// Until when this shard's publishers or groups delay a subscriber, by waiting for this.
    awaited_until: Time,
    /// Whether the other end was last awaited, the samples that it gave, and when it did.
    heard: (bool, Box<[u8]>, Time),
    hold: Option<Hold>,
}

/// The first message in the inbox waits for room.
struct Hold {
    since: Time,
    retry_at: Time,
    review_at: Time,
    awaited_since: Option<Time>,
    /// How many bytes of the inbox have been searched for a message that somebody waits for.
    searched: usize,
}

impl Channel {
    pub(super) fn new() -> Self {
        Self { has_moved: true, ..Self::restored(ChannelProgress::default()) }
    }

    pub(in crate::broker::sessions) fn restored(progress: ChannelProgress) -> Self {
        let ChannelProgress { freed, taken, offset, mark } = progress;
        Self {
            backlog: None,
            losses: Losses::default(),
            window: Window::after(freed),
            inbox: Inbox::starting_at(taken, offset as usize),
            mark,
            has_moved: false,
            samples: Samples::default(),
            awaited_until: Time::ZERO,
            heard: Default::default(),
            hold: None,
        }
    }

    pub(in crate::broker::sessions) fn progress(&self) -> ChannelProgress {
        let (taken, offset) = self.inbox.position();
        ChannelProgress {
            freed: self.window.freed(),
            taken,
            offset: offset as u64,
            mark: self.mark,
        }
    }
}

/// The sending end.
impl Channel {
    pub(in crate::broker::sessions) fn sample(
        &mut self,
        sample: (usize, &Crossing<'_>),
        sequence: u64,
    ) {
        self.samples.note(sample, sequence, self.window.first_unstored());
    }

    pub(in crate::broker::sessions) fn note_awaited(&mut self, now: Time) {
        self.awaited_until = now + FRESH;
    }

    /// The probe to send, whose samples go into `samples`.
    pub(in crate::broker::sessions) fn probe<'a>(
        &mut self,
        kind: ChannelKind,
        samples: &'a mut Vec<u8>,
        now: Time,
    ) -> Frame<'a> {
        // The receiver may have taken a part of the first block, and can see the rest.
        self.samples.put_after(self.window.first_unstored(), samples);
        let (last, is_awaited) = (self.window.last_sent(), now < self.awaited_until);
        Frame::Probe { kind, last, is_awaited, samples }
    }
}

/// The receiving end.
impl Channel {
    pub(super) fn due(&self) -> Time {
        match &self.hold {
            _ if self.inbox.is_empty() => Time::NEVER,
            hold => hold.as_ref().map_or(Time::ZERO, |hold| hold.retry_at),
        }
    }

    pub(in crate::broker::sessions) fn hear(
        &mut self,
        is_awaited: bool,
        samples: &[u8],
        now: Time,
    ) {
        self.heard = (is_awaited, samples[..samples.len().min(Samples::MOST_BYTES)].into(), now);
    }

    /// What is left of each block that has come.
    pub(crate) fn unread(&self) -> impl Iterator<Item = Unread> {
        self.inbox.unread()
    }

    /// Whether the sender says that this channel delays one of its subscribers.
    pub(crate) fn is_awaited(&self, now: Time) -> bool {
        self.heard.0 && now.since(self.heard.2) < FRESH
    }

    /// Encoded [`Crossing`]s that stand for the blocks that have not come.
    pub(crate) fn heard_samples(&self, now: Time) -> &[u8] {
        if now.since(self.heard.2) < FRESH { &self.heard.1 } else { &[] }
    }

    pub(in crate::broker::sessions) fn advance(&mut self, bytes: usize) {
        self.inbox.advance(bytes);
        (self.has_moved, self.hold) = (true, None);
    }

    /// Notes that the first message has to wait, and returns whether a review is due.
    pub(in crate::broker::sessions) fn hold(&mut self, now: Time) -> bool {
        let new =
            Hold { since: now, retry_at: now, review_at: now, awaited_since: None, searched: 0 };
        let hold = self.hold.get_or_insert(new);
        hold.retry_at = now + RETRY;
        let is_due = hold.review_at <= now;
        if is_due {
            hold.review_at = now + REVIEW;
        }
        is_due
    }

    pub(crate) fn searched(&self) -> usize {
        self.hold.as_ref().map_or(0, |hold| hold.searched)
    }

    pub(in crate::broker::sessions) fn note_searched(&mut self, bytes: usize) {
        self.hold.iter_mut().for_each(|hold| hold.searched = bytes);
    }

    /// Takes the outcome of a review, and returns how long a subscriber has waited, if one does.
    pub(in crate::broker::sessions) fn reviewed(
        &mut self,
        is_awaited: bool,
        now: Time,
    ) -> Option<SubscriberWait> {
        let Hold { since, awaited_since, .. } = self.hold.as_mut()?;
        *awaited_since = is_awaited.then(|| awaited_since.unwrap_or(now));
        let longest = now.since(*since) + REVIEW;
        awaited_since.map(|since| SubscriberWait { longest, unbroken: now.since(since) })
    }
}

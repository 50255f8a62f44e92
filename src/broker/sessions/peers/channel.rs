//! Both directions of one channel, and what each end tells the other of a hold.
//!
//! A full backlog at the receiver holds the whole channel, and is suspended if that delays anybody.
//! The receiver sees only the blocks of one window. So the sender names some of the topics that
//! wait behind those, and says whether its own publishers wait.

use std::collections::BTreeMap;
use std::time::Duration;

use super::window::Window;
use crate::broker::base::BacklogId;
use crate::broker::crossing::{Frame, Inbox, Unread};
use crate::broker::sessions::limit::SubscriberWait;
use crate::broker::sessions::losses::Losses;
use crate::journal::record::ChannelProgress;
use crate::journal::wire::Field;
use crate::shards::ChannelKind;
use crate::time::Time;
use crate::topic::TopicName;

/// How many topics are named, and how long each may be.
const SAMPLES: usize = 64;
const LONGEST_SAMPLE: usize = 512;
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
    /// A recent topic for each hash of the filters that match it, with its routing sequence.
    samples: BTreeMap<usize, (u64, Box<[u8]>)>,
    /// Until when this shard's publishers count as delaying a subscriber, by waiting for this.
    awaited_until: Time,
    /// Whether the other end was last awaited, the topics that it named, and when it did.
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
            samples: BTreeMap::new(),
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
        signature: usize,
        topic: TopicName<'_>,
        sequence: u64,
    ) {
        let topic = topic.as_bytes();
        if topic.len() <= LONGEST_SAMPLE {
            let (at, kept) = self.samples.entry(signature % SAMPLES).or_default();
            *at = sequence;
            if **kept != *topic {
                *kept = topic.into();
            }
        }
    }

    pub(in crate::broker::sessions) fn note_awaited(&mut self, now: Time) {
        self.awaited_until = now + FRESH;
    }

    /// The probe to send, whose topics go into `topics`.
    pub(in crate::broker::sessions) fn probe<'a>(
        &mut self,
        kind: ChannelKind,
        topics: &'a mut Vec<u8>,
        now: Time,
    ) -> Frame<'a> {
        // The receiver may have taken a part of the first block, and can see the rest.
        let first = self.window.first_unstored();
        self.samples.retain(|_, (sequence, _)| *sequence > first);
        self.samples.values().for_each(|(_, topic)| (&**topic).put(topics));
        let (last, is_awaited) = (self.window.last_sent(), now < self.awaited_until);
        Frame::Probe { kind, last, is_awaited, topics }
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

    pub(in crate::broker::sessions) fn hear(&mut self, is_awaited: bool, topics: &[u8], now: Time) {
        let topics = &topics[..topics.len().min(SAMPLES * (LONGEST_SAMPLE + 2))];
        self.heard = (is_awaited, topics.into(), now);
    }

    /// What is left of each block that has come.
    pub(crate) fn unread(&self) -> impl Iterator<Item = Unread> {
        self.inbox.unread()
    }

    /// Whether the sender says that this channel delays one of its subscribers.
    pub(crate) fn is_awaited(&self, now: Time) -> bool {
        self.heard.0 && now.since(self.heard.2) < FRESH
    }

    /// Some of the topics in the blocks that have not come.
    pub(crate) fn waiting_topics(&self, now: Time) -> impl Iterator<Item = TopicName<'_>> {
        let mut rest = if now.since(self.heard.2) < FRESH { &*self.heard.1 } else { &[] };
        std::iter::from_fn(move || TopicName::take(&mut rest))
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

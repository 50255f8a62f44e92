//! Looking over the retained messages, and deleting them.

use serde::Serialize;

use super::{ActionError, Done, Inspector, Operator, Page};
use crate::broker::auth::is_public;
use crate::broker::base::{Excerpt, Fuel};
use crate::broker::topics::Dated;
use crate::codec::QoS;
use crate::message::MessageRef;
use crate::time::{Date, Time};
use crate::topic::{TopicFilter, TopicName};

/// How many retained messages one call deletes at most.
const DELETIONS: usize = 512;

/// One retained message.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the API's description has each field")]
pub struct RetainedSummary {
    pub topic: String,
    pub qos: u8,
    pub retained_at: Option<Date>,
    pub expires_at: Option<u64>,
    pub payload: Excerpt,
}

/// Some retained messages, counted.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct RetainedCount {
    /// How many there are.
    pub messages: usize,
    /// The size of their payloads.
    pub bytes: usize,
    /// How many of them are not the broker's own.
    pub deletable: usize,
}

/// What one call has deleted.
#[derive(Debug, PartialEq, Eq)]
pub struct Deletion {
    /// How many messages have gone.
    pub deleted: usize,
    /// How many have stayed, because they are the broker's own.
    pub kept: usize,
    /// Where to go on unless this is the end, or why the next message cannot be deleted.
    pub next: Result<Option<usize>, ActionError>,
}

impl<'a> Inspector<'a> {
    /// Up to `limit` retained messages that match, from the place `start` on, each with up to
    /// `payload_bytes` of its payload. With no filter, all match but those under `$SYS`.
    pub fn retained<'f>(
        self,
        filter: impl Into<Option<TopicFilter<'f>>>,
        start: usize,
        limit: usize,
        payload_bytes: usize,
    ) -> Page<RetainedSummary, usize> {
        let Page { items, next } = self.find_retained(filter.into(), start, limit, payload_bytes);
        Page { items: items.iter().map(|&it| self.summarize(it, payload_bytes)).collect(), next }
    }

    /// A topic's retained message, with up to `payload_bytes` of its payload.
    pub fn retained_on(
        self,
        topic: TopicName<'_>,
        payload_bytes: usize,
    ) -> Option<RetainedSummary> {
        self.unexpired(topic).map(|it| self.summarize(it, payload_bytes))
    }

    /// Adds to `count` some of the retained messages that match, from the place `start` on. Gives
    /// where to go on.
    pub fn count_retained(
        self,
        filter: TopicFilter<'_>,
        start: usize,
        count: &mut RetainedCount,
    ) -> Option<usize> {
        let Page { items, next } = self.find_retained(Some(filter), start, usize::MAX, 0);
        for message in items.iter().map(|(message, _)| message.parts()) {
            count.messages += 1;
            count.bytes += message.payload.len();
            count.deletable += usize::from(is_public(message.topic));
        }
        next
    }

    /// Some of the topics that have a retained message, from the place `start` on.
    pub fn retained_topics(self, start: usize) -> Page<String, usize> {
        let Page { items, next } = self.scan_retained(|_| true, start, usize::MAX, 0);
        Page { items: items.iter().map(|(it, _)| it.parts().topic.to_string()).collect(), next }
    }

    /// A number that stays the same for as long as the same topics have a retained message. `None`
    /// if one may just have expired.
    pub fn retained_revision(self) -> Option<u64> {
        self.topics.retained.revision(self.resources.now)
    }

    fn summarize(self, (message, retained_at): Dated<'_>, payload_bytes: usize) -> RetainedSummary {
        let message = message.parts();
        RetainedSummary {
            topic: message.topic.to_string(),
            qos: message.qos as u8,
            retained_at,
            expires_at: self.expiry_date(message.expires),
            payload: Excerpt::of(message.payload, payload_bytes),
        }
    }

    pub(super) fn expiry_date(self, expires: Time) -> Option<u64> {
        (expires != Time::NEVER).then(|| self.date(expires))
    }

    pub(super) fn unexpired(self, topic: TopicName<'_>) -> Option<Dated<'a>> {
        self.topics.retained.get(topic).filter(|(it, _)| !it.has_expired(self.resources.now))
    }

    fn find_retained(
        self,
        filter: Option<TopicFilter<'_>>,
        start: usize,
        limit: usize,
        payload_bytes: usize,
    ) -> Page<Dated<'a>, usize> {
        if let Some(Ok(topic)) = filter.map(|it| TopicName::new(it.as_bytes())) {
            return Page { items: Vec::from_iter(self.unexpired(topic)), next: None };
        }
        let matches = |topic: TopicName<'_>| match filter {
            Some(filter) => filter.matches(topic),
            None => !topic.as_bytes().starts_with(b"$SYS"),
        };
        self.scan_retained(matches, start, limit, payload_bytes)
    }

    /// The search goes by the order of storage, so that a listing needs no state between its pages.
    fn scan_retained(
        self,
        matches: impl Fn(TopicName<'_>) -> bool,
        start: usize,
        limit: usize,
        payload_bytes: usize,
    ) -> Page<Dated<'a>, usize> {
        let (mut items, mut fuel) = (Vec::new(), Fuel::SLICE);
        for (place, (message, at)) in self.topics.retained.from(start) {
            if items.len() >= limit || fuel.is_spent() {
                return Page { items, next: Some(place) };
            }
            let parts = message.parts();
            fuel.spend(4 + parts.topic.as_bytes().len() / 64);
            if matches(parts.topic) && !message.has_expired(self.resources.now) {
                fuel.spend_bytes(parts.payload.len().min(payload_bytes));
                items.push((message, at));
            }
        }
        Page { items, next: None }
    }
}

impl Operator<'_> {
    /// Deletes some of the retained messages that match, from the place `start` on, as empty
    /// retained publishes would.
    pub fn delete_retained(&mut self, filter: TopicFilter<'_>, start: usize) -> Done<Deletion> {
        let Page { items, next } = self.inspect().find_retained(Some(filter), start, DELETIONS, 0);
        let messages = Vec::from_iter(items.into_iter().map(|(message, _)| message.clone()));
        let topics = messages.iter().map(|message| message.parts().topic);
        let (public, own): (Vec<_>, Vec<_>) = topics.partition(|&topic| is_public(topic));
        let mut outcome = Deletion { deleted: 0, kept: own.len(), next: Ok(next) };
        self.core.cx.fuel = Fuel::SLICE;
        for topic in public {
            // The next call starts at the same place, and finds only the messages that are left.
            if self.core.cx.fuel.is_spent() {
                (outcome.kept, outcome.next) = (0, Ok(Some(start)));
                break;
            }
            if let Err(why) = self.route(MessageRef::plain(topic, b"", QoS::AtMostOnce, true)) {
                outcome.next = Err(why);
                break;
            }
            outcome.deleted += 1;
        }
        let has_written = outcome.deleted > 0;
        self.done(outcome, has_written)
    }
}

//! Whole retained messages for a reader outside MQTT: getting one, setting one, walking over those
//! that match a filter, and following a filter.
//!
//! The caller gives each reader an id of its own, and must end it with
//! [`stop_reading`](Operator::stop_reading). A large message that is handed over shares its bytes
//! with the broker's, so only the call that sets it takes longer for its size.

use std::task::Waker;

use super::{ActionError, Done, Inspector, Operator};
use crate::broker::base::Fuel;
use crate::broker::topics::{Change, MAX_FOLLOWERS};
use crate::codec::{Properties, QoS};
use crate::message::{Message, MessageRef};
use crate::time::{Date, Time};
use crate::topic::{Step, Subscription, TopicFilter, TopicName};

/// The followers' log has room for two packets of the largest size, and at least for this much.
const LEAST_LOG_BYTES: usize = 8 << 20;

/// A message with its dates.
#[derive(Clone, Debug)]
pub struct DatedMessage {
    /// The message.
    pub message: Message,
    /// When the broker took it. Store format 1 and Mosquitto's database do not say.
    pub at: Option<Date>,
    /// When it expires, if ever.
    pub expires_at: Option<u64>,
}

/// What a reader is told of a topic.
#[derive(Debug)]
pub enum Update {
    /// This is the topic's retained message.
    Retained(DatedMessage),
    /// This message was published, and is not retained.
    Published(DatedMessage),
    /// This topic has no retained message.
    Deleted(String),
}

/// A follower's next updates.
#[derive(Debug)]
pub struct Updates {
    /// The updates, in order.
    pub items: Vec<Update>,
    /// When to ask again.
    pub next: Next,
}

/// When a follower is to ask again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// At once, since more is waiting.
    Now,
    /// Soon. It has every retained message, but another shard has yet to store its filter, and so
    /// does not pass on the messages that are not retained.
    Soon,
    /// When it is woken. It has every retained message, and will miss no message from now on.
    WhenWoken,
}

/// Why a filter cannot be followed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FollowError {
    /// There are as many followers as there can be.
    #[error("at most {MAX_FOLLOWERS} streams can follow at once")]
    TooMany,
    /// No client could subscribe to the filter either.
    #[error("the filter has more separators than max_topic_depth ({0})")]
    TooDeep(usize),
    /// The other shards cannot be told of another filter.
    #[error("session_budget leaves no room")]
    NoRoom,
    /// The follower has missed a change, and gets no more.
    #[error("this stream has fallen more than {0} bytes of messages behind")]
    Overrun(usize),
}

impl Inspector<'_> {
    /// A topic's retained message.
    pub fn retained_message(self, topic: TopicName<'_>) -> Option<DatedMessage> {
        self.unexpired(topic).map(|(message, at)| self.with_dates(message.lend(), at))
    }

    /// The largest payload that an operator can publish.
    pub fn max_payload(self) -> usize {
        let settings = self.resources.settings;
        settings.max_packet_size.min(settings.message_size_limit.unwrap_or(usize::MAX))
    }

    fn with_dates(self, message: Message, at: Option<Date>) -> DatedMessage {
        DatedMessage { expires_at: self.expiry_date(message.expires()), message, at }
    }

    fn update(self, change: Change) -> Update {
        match change {
            Change::Retained(message, at) => Update::Retained(self.with_dates(message, at)),
            Change::Published(message, at) => Update::Published(self.with_dates(message, at)),
            Change::Deleted(topic) => Update::Deleted(topic),
        }
    }

    fn log_budget(self) -> usize {
        self.resources.settings.max_packet_size.saturating_mul(2).max(LEAST_LOG_BYTES)
    }
}

impl Operator<'_> {
    /// Publishes a retained message that lasts for `lifetime` seconds or for ever, and gives what
    /// the topic then has. An empty payload leaves it nothing.
    pub fn retain(
        &mut self,
        topic: TopicName<'_>,
        (properties, payload): (Properties<'_>, &[u8]),
        qos: QoS,
        lifetime: Option<u32>,
    ) -> Result<Done<Option<DatedMessage>>, ActionError> {
        // A bridge may publish its state there, but nothing under `$SYS` is ever stored.
        if topic.as_bytes().starts_with(b"$SYS") {
            return Err(ActionError::Invalid("that topic is the broker's own".into()));
        }
        let expires = lifetime.map_or(Time::NEVER, |it| self.core.cx.now.plus_seconds(it));
        let message = MessageRef { topic, properties, payload, qos, retain: true, expires };
        let Done { ticket, .. } = self.publish_message(message)?;
        Ok(Done { outcome: self.inspect().retained_message(topic), ticket })
    }

    /// Starts a reader's walk over the retained messages that match. It finds each topic once that
    /// has one throughout.
    pub fn begin_walk(&mut self, reader: u64, filter: TopicFilter<'_>) {
        self.core.topics.retained.begin_walk(reader, filter, u64::MAX);
    }

    /// The next messages of a reader's walk, and whether they are its last. `None` if it has none.
    pub fn walk(&mut self, reader: u64) -> Option<(Vec<DatedMessage>, bool)> {
        self.walk_with(reader, Fuel::SLICE)
    }

    /// Has a reader follow a filter. Its updates have the present retained messages, and among
    /// them whatever happens from now on.
    pub fn follow(
        &mut self,
        reader: u64,
        filter: TopicFilter<'_>,
        waker: Waker,
    ) -> Result<(), FollowError> {
        let (budget, depth) = (self.inspect().log_budget(), self.core.cx.settings.max_topic_depth);
        // Each level is a node in every shard's tree, which outlasts the follower by a minute.
        if filter.depth() > depth {
            return Err(FollowError::TooDeep(depth));
        }
        self.core.topics.follow(reader, filter, waker, budget).ok_or(FollowError::TooMany)?;
        let subscription = Subscription { group: None, filter };
        let is_announced = self.core.operation(|core| {
            core.sessions.announce(&mut core.cx, subscription, QoS::AtMostOnce).is_some()
                || core.sessions.is_confirmed(subscription, QoS::AtMostOnce)
        });
        if !is_announced {
            self.core.topics.unfollow(reader);
            return Err(FollowError::NoRoom);
        }
        // The walk passes over the later messages, which the follower gets as changes.
        self.core.topics.retained.begin_walk(reader, filter, self.core.cx.journal.next_sequence());
        Ok(())
    }

    /// The next updates for a reader that follows this filter.
    pub fn updates(
        &mut self,
        reader: u64,
        filter: TopicFilter<'_>,
    ) -> Result<Updates, FollowError> {
        let mut fuel = Fuel::SLICE;
        let taken = self.core.topics.take_changes(reader, &mut fuel);
        let inspector = self.inspect();
        let taken = taken.ok_or(FollowError::Overrun(inspector.log_budget()))?;
        let mut items = Vec::from_iter(taken.changes.into_iter().map(|it| inspector.update(it)));
        let (found, is_walked) = self.walk_with(reader, fuel).unwrap_or((Vec::new(), true));
        items.extend(found.into_iter().map(Update::Retained));
        let subscription = Subscription { group: None, filter };
        let next = match is_walked && !taken.has_more {
            false => Next::Now,
            true if self.core.sessions.is_confirmed(subscription, QoS::AtMostOnce) => {
                Next::WhenWoken
            }
            true => Next::Soon,
        };
        Ok(Updates { items, next })
    }

    /// Ends whatever a reader has begun.
    pub fn stop_reading(&mut self, reader: u64) {
        self.core.topics.retained.end_walk(reader);
        self.core.topics.unfollow(reader);
    }

    fn walk_with(&mut self, reader: u64, mut fuel: Fuel) -> Option<(Vec<DatedMessage>, bool)> {
        let (retained, mut found) = (&mut self.core.topics.retained, Vec::new());
        let is_done = loop {
            match retained.walk(reader, self.core.cx.now, &mut fuel)? {
                Step::Found((message, at)) => {
                    fuel.spend_on_handing_over(message.size());
                    found.push((message.lend(), at));
                }
                Step::Paused => break false,
                Step::Done => break true,
            }
        };
        if is_done {
            retained.end_walk(reader);
        }
        let inspector = self.inspect();
        Some((found.into_iter().map(|(it, at)| inspector.with_dates(it, at)).collect(), is_done))
    }
}

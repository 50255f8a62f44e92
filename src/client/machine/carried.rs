//! A message on its way from one broker to another.

use std::time::{Duration, Instant};

use crate::codec::{Delivery, Property, PropertyList, Publish};
use crate::topic::TopicName;

/// A PUBLISH that a relay has received. Its properties are those that go from broker to broker
/// unchanged, as they were encoded.
pub(crate) struct Carried {
    /// It is escaped, for the log, if it is not a valid name.
    topic: String,
    has_valid_topic: bool,
    properties: PropertyList,
    payload: Vec<u8>,
    delivery: Delivery,
    retain: bool,
    expires: Option<Instant>,
}

impl Carried {
    pub(super) fn new(publish: &Publish<'_>, now: Instant) -> Self {
        let &Publish { delivery, retain, topic, payload, .. } = publish;
        let valid = TopicName::new(topic).ok().and_then(|_| str::from_utf8(topic).ok());
        let has_valid_topic = valid.is_some();
        let topic = valid.map_or_else(|| topic.escape_ascii().to_string(), String::from);
        let (mut properties, mut expires) = (PropertyList::default(), None);
        for (property, encoded) in publish.properties.iter_encoded() {
            match property {
                Property::MessageExpiry(seconds) => {
                    expires = now.checked_add(Duration::from_secs(seconds.into()));
                }
                Property::TopicAlias(_) | Property::SubscriptionId(_) => {}
                _ => properties.append(encoded),
            }
        }
        Self {
            topic,
            has_valid_topic,
            properties,
            payload: payload.into(),
            delivery,
            retain,
            expires,
        }
    }

    /// The packet that it came in, less its expiry.
    pub(crate) fn view(&self) -> Publish<'_> {
        Publish {
            delivery: self.delivery,
            retain: self.retain,
            topic: self.topic.as_bytes(),
            properties: self.properties.as_properties(),
            payload: &self.payload,
        }
    }

    pub(crate) fn topic(&self) -> &str {
        &self.topic
    }

    /// Brokers differ in what they allow, and this one sends only valid names.
    pub(crate) fn has_valid_topic(&self) -> bool {
        self.has_valid_topic
    }

    pub(crate) fn delivery(&self) -> Delivery {
        self.delivery
    }

    pub(crate) fn expires(&self) -> Option<Instant> {
        self.expires
    }

    pub(crate) fn has_expired(&self, now: Instant) -> bool {
        self.expires.is_some_and(|at| at < now)
    }

    pub(crate) fn clear_retain(&mut self) {
        self.retain = false;
    }

    /// No less than the memory that it takes, here or in a broker.
    pub(crate) fn size(&self) -> usize {
        let properties = self.properties.as_properties().as_bytes();
        256 + self.topic.len() + properties.len() + self.payload.len()
    }
}

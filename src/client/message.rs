//! Messages and subscriptions, as programs make and receive them.

use std::time::Duration;

use super::Unsent;
use crate::codec::{
    self, Property, PropertyList, Publish, QoS, RetainHandling, SubscriptionOptions,
};
use crate::text;
use crate::topic::{TopicName, text_matches};

/// A message to publish, or one that has arrived.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// The topic name.
    pub topic: String,
    /// The payload.
    pub payload: Vec<u8>,
    /// The quality of service.
    pub qos: QoS,
    /// On a publish, whether the broker keeps the message for later subscribers. On arrival,
    /// whether the message was retained.
    pub retain: bool,
    /// What only MQTT 5 carries.
    pub properties: Properties,
}

/// The MQTT 5 properties of a message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Properties {
    /// Whether the payload is UTF-8.
    pub is_text: bool,
    /// How long the message is worth delivering. The time that it waits in the client counts.
    pub expiry: Option<Duration>,
    /// A MIME type, or any other description of the payload.
    pub content_type: Option<String>,
    /// Where to publish the response.
    pub response_topic: Option<String>,
    /// What ties a response to its request.
    pub correlation_data: Option<Vec<u8>>,
    /// Names and values, in order.
    pub user: Vec<(String, String)>,
    /// The [ids](Subscription::id) of the subscriptions that the message arrived for. The ids are
    /// never sent.
    pub subscription_ids: Vec<u32>,
}

/// A topic filter, with how its messages are wanted. MQTT 3 carries only the filter and the QoS.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Subscription {
    /// The filter.
    pub filter: String,
    /// The highest QoS to deliver at.
    pub qos: QoS,
    /// Leaves out this client's own messages.
    pub no_local: bool,
    /// Keeps the publisher's RETAIN flag on live messages.
    pub retain_as_published: bool,
    /// When the retained messages are sent.
    pub retain_handling: RetainHandling,
    /// A number from 1 to 268,435,455 that comes back with each message.
    pub id: Option<u32>,
}

impl Message {
    /// A message at QoS 1, the lowest at which a receipt can tell that it arrived.
    pub fn new(topic: impl Into<String>, payload: impl Into<Vec<u8>>) -> Self {
        let (topic, payload, qos) = (topic.into(), payload.into(), QoS::AtLeastOnce);
        Self { topic, payload, qos, retain: false, properties: Properties::default() }
    }

    /// The same message at another QoS.
    #[must_use]
    pub fn qos(self, qos: QoS) -> Self {
        Self { qos, ..self }
    }

    /// The same message, to be retained.
    #[must_use]
    pub fn retained(self) -> Self {
        Self { retain: true, ..self }
    }

    /// The same message, with an expiry interval.
    #[must_use]
    pub fn expiring(mut self, expiry: Duration) -> Self {
        self.properties.expiry = Some(expiry);
        self
    }

    /// A response to this message, if it asks for one.
    pub fn response(&self, payload: impl Into<Vec<u8>>) -> Option<Self> {
        let mut response = Self::new(self.properties.response_topic.as_deref()?, payload);
        response.properties.correlation_data.clone_from(&self.properties.correlation_data);
        Some(response.qos(self.qos))
    }

    /// Returns `None` if the packet's topic is not a valid name.
    pub(super) fn from_packet(publish: &Publish<'_>) -> Option<Self> {
        TopicName::new(publish.topic).ok()?;
        Some(Self {
            topic: str::from_utf8(publish.topic).ok()?.into(),
            payload: publish.payload.into(),
            qos: publish.delivery.qos(),
            retain: publish.retain,
            properties: Properties::from_packet(publish.properties),
        })
    }

    /// Checks the message, and encodes the properties that do not change while it waits.
    pub(super) fn check(&self) -> Result<PropertyList, Unsent> {
        let Properties { is_text, content_type, response_topic, correlation_data, user, .. } =
            &self.properties;
        for topic in response_topic.iter().chain([&self.topic]) {
            check_len(topic.as_bytes(), "a topic")?;
            TopicName::new(topic.as_bytes()).map_err(Unsent::invalid)?;
        }
        let mut list = user_properties(user)?;
        if *is_text {
            str::from_utf8(&self.payload).map_err(|_| Unsent::invalid("the text is not UTF-8"))?;
            list.push(Property::PayloadFormat(1));
        }
        if let Some(kind) = content_type {
            list.push(Property::ContentType(check_text(kind, "the content type")?));
        }
        if let Some(topic) = response_topic {
            list.push(Property::ResponseTopic(topic));
        }
        if let Some(data) = correlation_data {
            list.push(Property::CorrelationData(check_len(data, "the correlation data")?));
        }
        Ok(list)
    }

    /// About how much memory the message takes.
    pub(super) fn size(&self) -> usize {
        let Properties { content_type, response_topic, correlation_data, user, .. } =
            &self.properties;
        let texts = [content_type, response_topic].into_iter().flatten().map(String::len);
        let pairs = user.iter().map(|pair| size_of_val(pair) + pair.0.len() + pair.1.len());
        size_of::<Self>()
            + self.topic.len()
            + self.payload.len()
            + size_of_val(&*self.properties.subscription_ids)
            + texts.chain(pairs).chain(correlation_data.iter().map(Vec::len)).sum::<usize>()
    }
}

impl Properties {
    fn from_packet(properties: codec::Properties<'_>) -> Self {
        let mut all = Self::default();
        for property in properties.iter() {
            match property {
                Property::PayloadFormat(format) => all.is_text = format == 1,
                Property::MessageExpiry(it) => all.expiry = Some(Duration::from_secs(it.into())),
                Property::ContentType(kind) => all.content_type = Some(kind.into()),
                Property::ResponseTopic(topic) => all.response_topic = Some(topic.into()),
                Property::CorrelationData(data) => all.correlation_data = Some(data.into()),
                Property::SubscriptionId(id) => all.subscription_ids.push(id),
                Property::User((name, value)) => all.user.push((name.into(), value.into())),
                _ => {}
            }
        }
        all
    }
}

impl Subscription {
    /// A subscription that gets each message at the QoS that it was published at.
    pub fn new(filter: impl Into<String>) -> Self {
        Self {
            filter: filter.into(),
            qos: QoS::ExactlyOnce,
            no_local: false,
            retain_as_published: false,
            retain_handling: RetainHandling::Always,
            id: None,
        }
    }

    /// The same subscription with a lower limit on the QoS.
    #[must_use]
    pub fn qos(self, qos: QoS) -> Self {
        Self { qos, ..self }
    }

    /// Whether every message on a topic comes by this subscription.
    pub(super) fn covers(&self, topic: &str) -> bool {
        text_matches(&self.filter, topic)
    }

    pub(crate) fn options(&self) -> SubscriptionOptions {
        let Self { qos, no_local, retain_as_published, retain_handling, .. } = *self;
        SubscriptionOptions { qos, no_local, retain_as_published, retain_handling }
    }

    pub(super) fn check(&self) -> Result<PropertyList, Unsent> {
        let filter = check_len(self.filter.as_bytes(), "a filter")?;
        let parsed = crate::topic::Subscription::new(filter).map_err(Unsent::invalid)?;
        if parsed.group.is_some() && self.no_local {
            return Err(Unsent::invalid("a shared subscription cannot be no_local"));
        }
        let mut list = PropertyList::default();
        match self.id {
            Some(id @ 1..0x1000_0000) => list.push(Property::SubscriptionId(id)),
            Some(_) => return Err(Unsent::invalid("a subscription's id is from 1 to 268435455")),
            None => {}
        }
        Ok(list)
    }
}

impl From<&str> for Subscription {
    fn from(filter: &str) -> Self {
        Self::new(filter)
    }
}

impl From<String> for Subscription {
    fn from(filter: String) -> Self {
        Self::new(filter)
    }
}

pub(super) fn user_properties(pairs: &[(String, String)]) -> Result<PropertyList, Unsent> {
    let (mut list, what) = (PropertyList::default(), "a user property");
    for (name, value) in pairs {
        list.push(Property::User((check_text(name, what)?, check_text(value, what)?)));
    }
    Ok(list)
}

pub(super) fn check_len<'a>(bytes: &'a [u8], what: &str) -> Result<&'a [u8], Unsent> {
    let fits = u16::try_from(bytes.len()).map(|_| bytes);
    fits.map_err(|_| Unsent::invalid(format_args!("{what} is longer than 65535 bytes")))
}

pub(super) fn check_text<'a>(text: &'a str, what: &str) -> Result<&'a str, Unsent> {
    text::check(check_len(text.as_bytes(), what)?)
        .ok_or_else(|| Unsent::invalid(format_args!("{what} has a control character")))
}

/// The Message Expiry Interval, rounded up and never 0, which some brokers take to mean for ever.
pub(super) fn expiry_property(left: Duration) -> Property<'static> {
    Property::MessageExpiry(whole_seconds(left).max(1))
}

/// The span in seconds, rounded up.
pub(super) fn whole_seconds(span: Duration) -> u32 {
    span.as_millis().div_ceil(1000).try_into().unwrap_or(u32::MAX)
}

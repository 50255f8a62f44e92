//! A message's headers as MQTT 5 properties, and back.

use std::borrow::Cow;

use base64ct::{Base64, Encoding};

use super::destination::{self, Kind};
use super::fault::Fault;
use super::frame::Frame;
use super::output::FrameWriter;
use crate::codec::{Delivery, PacketId, Properties, Property, PropertyList, Publish, QoS, Version};
use crate::text;

/// The headers that are about one frame or one delivery. No user property is made from one or
/// becomes one, so a publisher cannot forge a subscriber's `ack` or `content-length`.
const PER_FRAME: [&str; 10] = [
    "ack",
    "content-length",
    "destination",
    "message-id",
    "receipt",
    "redelivered",
    "retain",
    "retained",
    "subscription",
    "transaction",
];
/// The headers that have a property of their own.
const TWINS: [&str; 4] = ["content-type", "correlation-id", "expiration", "reply-to"];

/// The control characters that a header may have and an MQTT string may not, and the pictures of
/// them that take their place in a user property.
const CONTROLS: [char; 3] = ['\t', '\n', '\r'];
const PICTURES: [char; 3] = ['\u{2409}', '\u{240A}', '\u{240D}'];

/// What a `correlation-id` begins with if it stands for Correlation Data that is not text.
const BASE64: &str = "base64:";

/// The longest body of an MQTT packet. A message's size is more than that of its PUBLISH.
const MAX_SIZE: usize = (1 << 28) - 1;

/// A SEND, as a message that the broker will find well-formed.
pub(super) struct Publication<'a> {
    topic: String,
    retain: bool,
    properties: PropertyList,
    payload: Cow<'a, [u8]>,
}

impl<'a> Publication<'a> {
    pub(super) fn of(frame: &Frame<'a>) -> Result<Self, Fault> {
        let topic = destination::to_topic(frame.require("destination")?)?;
        let mut properties = PropertyList::default();
        if let Some(value) = frame.get("content-type") {
            properties.push(Property::ContentType(checked("content-type", value)?));
        }
        if let Some(value) = frame.get("reply-to") {
            properties.push(Property::ResponseTopic(&destination::to_topic(value)?));
        }
        if let Some(value) = frame.get("correlation-id") {
            let data = value.strip_prefix(BASE64).and_then(|it| Base64::decode_vec(it).ok());
            let data = data.filter(|it| !text::is_valid(it));
            let text = checked("correlation-id", value)?.as_bytes();
            properties.push(Property::CorrelationData(data.as_deref().unwrap_or(text)));
        }
        if let Some(millis) = frame.parsed::<u64>("expiration")? {
            let seconds = millis.div_ceil(1000).try_into().unwrap_or(u32::MAX);
            properties.push(Property::MessageExpiry(seconds));
        }
        for (name, value) in frame.headers() {
            if !PER_FRAME.contains(&name) && !TWINS.contains(&name) {
                let value = replace(value, CONTROLS, PICTURES);
                properties.push(Property::User((checked(name, name)?, checked(name, &value)?)));
            }
        }
        let retain = frame.parsed("retain")?.unwrap_or(false);
        let message = Self { topic, retain, properties, payload: frame.body().into() };
        // Headers grow as they become properties, so the limit on the frame does not see to this.
        if message.size() > MAX_SIZE {
            return Err(Fault::over("a message is larger than an MQTT packet can be", MAX_SIZE));
        }
        Ok(message)
    }

    pub(super) fn into_owned(self) -> Publication<'static> {
        let Self { topic, retain, properties, payload } = self;
        Publication { topic, retain, properties, payload: payload.into_owned().into() }
    }

    /// About how much memory the message takes.
    pub(super) fn size(&self) -> usize {
        let properties = self.properties.as_properties().as_bytes();
        size_of::<Self>() + self.topic.len() + properties.len() + self.payload.len()
    }

    /// Appends the PUBLISH, which has QoS 1 if it has an id.
    pub(super) fn encode(&self, id: Option<PacketId>, out: &mut Vec<u8>) {
        let publish = Publish {
            delivery: id.map_or(Delivery::AT_MOST_ONCE, |id| Delivery::new(QoS::AtLeastOnce, id)),
            retain: self.retain,
            topic: self.topic.as_bytes(),
            properties: self.properties.as_properties(),
            payload: &self.payload,
        };
        publish.encode(Version::V5, out);
    }
}

/// Adds a message's properties to its MESSAGE. A twin comes before any user property of its name,
/// and so is the one that counts.
pub(super) fn write(properties: Properties<'_>, frame: &mut FrameWriter<'_>) {
    for property in properties.iter() {
        match property {
            Property::ContentType(value) => frame.header("content-type", value),
            Property::ResponseTopic(topic) => {
                frame.header("reply-to", &destination::of_topic(Kind::Topic, topic));
            }
            Property::CorrelationData(data) => {
                let encoded = || format!("{BASE64}{}", Base64::encode_string(data)).into();
                frame.header("correlation-id", &text::check(data).map_or_else(encoded, Cow::from));
            }
            Property::MessageExpiry(seconds) => {
                frame.header("expiration", &(u64::from(seconds) * 1000).to_string());
            }
            _ => {}
        }
    }
    for property in properties.iter() {
        // Several clients trim a header's name.
        if let Property::User((name, value)) = property
            && !name.trim().is_empty()
            && !PER_FRAME.contains(&name.trim())
        {
            frame.header(name, &replace(value, PICTURES, CONTROLS));
        }
    }
}

/// A header's value, if it can be an MQTT string.
pub(super) fn checked<'a>(name: &str, value: &'a str) -> Result<&'a str, Fault> {
    match value.is_empty() || text::is_name(value) {
        true => Ok(value),
        false => Err(Fault::with("a header has a control character, or is too long", name)),
    }
}

fn replace(text: &str, from: [char; 3], to: [char; 3]) -> Cow<'_, str> {
    if !text.contains(from) {
        return text.into();
    }
    text.chars().map(|c| from.iter().position(|&it| it == c).map_or(c, |at| to[at])).collect()
}

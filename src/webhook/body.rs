//! A message as JSON.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use base64ct::{Base64, Encoding};
use serde::Serialize;
use uuid::Uuid;

use super::message::WebhookMessage;
use crate::codec::Property;
use crate::text;
use crate::time::{Date, Time};

#[derive(Serialize)]
struct JsonMessage<'a> {
    id: Uuid,
    time: String,
    topic: Cow<'a, str>,
    qos: u8,
    retain: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    properties: Option<JsonProperties<'a>>,
}

#[derive(Default, PartialEq, Serialize)]
struct JsonProperties<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_format_indicator: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message_expiry_interval: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_type: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response_topic: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    correlation_data_base64: Option<String>,
    /// These are pairs, because a name may repeat and the order counts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    user_properties: Vec<(&'a str, &'a str)>,
}

/// Appends one JSON object, with no line break in it.
pub(super) fn write(message: &WebhookMessage, now: Time, out: &mut Vec<u8>) {
    let (publish, stamp, given) = message.parts();
    let expires = Some(message.expires()).filter(|&at| at != Time::NEVER);
    let mut properties = JsonProperties {
        message_expiry_interval: expires.map(|at| at.seconds_left(now)),
        ..JsonProperties::default()
    };
    for property in given {
        match property {
            Property::PayloadFormat(flag) => properties.payload_format_indicator = Some(flag),
            Property::ContentType(kind) => properties.content_type = Some(kind),
            Property::ResponseTopic(topic) => properties.response_topic = Some(topic),
            Property::CorrelationData(bytes) => {
                properties.correlation_data_base64 = Some(Base64::encode_string(bytes));
            }
            Property::User(pair) => properties.user_properties.push(pair),
            _ => {}
        }
    }
    let payload = text::of_payload(publish.payload);
    let millis = stamp.unix_millis().min(Date::YEAR_10000 - 1);
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(millis);
    let json = JsonMessage {
        id: stamp.id,
        time: humantime::format_rfc3339_millis(time).to_string(),
        topic: String::from_utf8_lossy(publish.topic),
        qos: stamp.qos as u8,
        retain: publish.retain,
        payload,
        payload_base64: payload.is_none().then(|| Base64::encode_string(publish.payload)),
        properties: Some(properties).filter(|it| *it != JsonProperties::default()),
    };
    serde_json::to_writer(out, &json).expect("every key is text, and a vector takes any write");
}

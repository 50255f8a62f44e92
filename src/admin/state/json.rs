//! Writing messages as JSON a chunk at a time, so that a large payload neither holds up the admin
//! thread nor is ever in memory in its encoded form.

use std::borrow::Cow;
use std::collections::VecDeque;

use axum::body::Bytes;
use base64ct::{Base64, Encoding};
use serde::Serialize;

use crate::broker::ops::DatedMessage;
use crate::codec::Property;
use crate::text;
use crate::time::Date;

/// A chunk ends once it is this long.
const CHUNK: usize = 64 * 1024;
/// How much of a payload is encoded at a time. Base64 needs a multiple of 3.
const PIECE: usize = 48 * 1024;

/// The text that is yet to be sent. A message's JSON never has a line break.
#[derive(Default)]
pub(super) struct Output {
    parts: VecDeque<Part>,
}

enum Part {
    Literal(Cow<'static, str>),
    Message {
        message: DatedMessage,
        is_retained: bool,
    },
    /// The rest of a payload that [is text](text::of_payload).
    Text(Bytes),
    /// The rest of any other.
    Binary(Bytes),
}

/// All of a message but its payload.
#[derive(Default, Serialize)]
struct Head<'a> {
    topic: Cow<'a, str>,
    qos: u8,
    retain: bool,
    at: Option<Date>,
    expires_at: Option<u64>,
    content_type: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response_topic: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    correlation_data_base64: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    user_properties: Vec<(&'a str, &'a str)>,
}

impl Output {
    pub(super) fn push(&mut self, text: impl Into<Cow<'static, str>>) {
        self.parts.push_back(Part::Literal(text.into()));
    }

    pub(super) fn push_message(&mut self, message: DatedMessage, is_retained: bool) {
        self.parts.push_back(Part::Message { message, is_retained });
    }

    /// The next bytes, if any are waiting.
    pub(super) fn next_chunk(&mut self) -> Option<Bytes> {
        let mut chunk = Vec::new();
        while let Some(part) = self.parts.pop_front_if(|_| chunk.len() < CHUNK) {
            self.write(part, &mut chunk);
        }
        (!chunk.is_empty()).then(|| chunk.into())
    }

    /// Writes the start of a part, and puts the rest back.
    fn write(&mut self, part: Part, out: &mut Vec<u8>) {
        match part {
            Part::Literal(text) => out.extend_from_slice(text.as_bytes()),
            Part::Message { message, is_retained } => {
                let head = Head::of(&message, is_retained);
                serde_json::to_writer(&mut *out, &head).expect("every key is text");
                // The payload takes the place of the closing brace.
                out.pop();
                let payload = message.message.shared_payload();
                let (key, payload) = match text::of_payload(&payload).is_some() {
                    true => (r#","payload":""#, Part::Text(payload)),
                    false => (r#","payload_base64":""#, Part::Binary(payload)),
                };
                out.extend_from_slice(key.as_bytes());
                self.parts.push_front(payload);
            }
            Part::Text(rest) | Part::Binary(rest) if rest.is_empty() => {
                out.extend_from_slice(b"\"}")
            }
            Part::Text(rest) => {
                // A character that the cut falls in is left for the next piece.
                let piece =
                    rest[..rest.len().min(PIECE)].utf8_chunks().next().map_or("", |it| it.valid());
                let quoted = serde_json::to_vec(piece).expect("text is valid JSON");
                out.extend_from_slice(&quoted[1..quoted.len() - 1]);
                self.parts.push_front(Part::Text(rest.slice(piece.len()..)));
            }
            Part::Binary(mut rest) => {
                let piece = rest.split_to(rest.len().min(PIECE));
                out.extend_from_slice(Base64::encode_string(&piece).as_bytes());
                self.parts.push_front(Part::Binary(rest));
            }
        }
    }
}

impl<'a> Head<'a> {
    fn of(&DatedMessage { ref message, at, expires_at }: &'a DatedMessage, retain: bool) -> Self {
        let parts = message.parts();
        let (topic, qos) = (String::from_utf8_lossy(parts.topic.as_bytes()), parts.qos as u8);
        let mut head = Self { topic, qos, retain, at, expires_at, ..Self::default() };
        for property in parts.properties.iter() {
            match property {
                Property::ContentType(name) => head.content_type = Some(name),
                Property::ResponseTopic(topic) => head.response_topic = Some(topic),
                Property::CorrelationData(data) => {
                    head.correlation_data_base64 = Some(Base64::encode_string(data));
                }
                Property::User(pair) => head.user_properties.push(pair),
                _ => {}
            }
        }
        head
    }
}

//! An Application Message, borrowed from a packet or owned.

use bytes::Bytes;

use crate::codec::{Properties, QoS};
use crate::time::Time;
use crate::topic::TopicName;

/// A message whose parts are borrowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageRef<'a> {
    /// The topic, with any mount point.
    pub topic: TopicName<'a>,
    /// The properties that every subscriber gets unchanged: no alias, expiry or subscription
    /// identifier.
    pub properties: Properties<'a>,
    /// The payload.
    pub payload: &'a [u8],
    /// The QoS that the message was published at.
    pub qos: QoS,
    /// Whether the message was published with RETAIN.
    pub retain: bool,
    /// The last moment at which the message may be sent.
    pub expires: Time,
}

impl<'a> MessageRef<'a> {
    /// A message with no properties, which never expires.
    #[inline]
    pub(crate) fn plain(topic: TopicName<'a>, payload: &'a [u8], qos: QoS, retain: bool) -> Self {
        Self { topic, properties: Properties::NONE, payload, qos, retain, expires: Time::NEVER }
    }

    /// The size of the topic, the properties and the payload.
    #[inline]
    pub(crate) fn body_len(&self) -> usize {
        self.topic.as_bytes().len() + self.properties.as_bytes().len() + self.payload.len()
    }
}

/// A message that owns its bytes. Clones share them.
#[derive(Clone, Debug)]
pub struct Message {
    /// Topic, properties and payload in that order, so that any PUBLISH ends with a suffix of it.
    body: Bytes,
    /// The message's place in the order of routing, or 0 before it is routed.
    sequence: u64,
    expires: Time,
    properties_len: u32,
    topic_len: u16,
    qos: QoS,
    retain: bool,
}

impl Message {
    // This function and its callers are inlined, because a value that is built field by field and
    // then moved stalls the CPU.
    #[inline(always)]
    pub(crate) fn new(message: &MessageRef<'_>) -> Self {
        let (topic, properties) = (message.topic.as_bytes(), message.properties.as_bytes());
        let mut body = Vec::with_capacity(message.body_len());
        body.extend_from_slice(topic);
        if !properties.is_empty() {
            body.extend_from_slice(properties);
        }
        body.extend_from_slice(message.payload);
        Self {
            body: body.into_boxed_slice().into(),
            sequence: 0,
            expires: message.expires,
            properties_len: properties.len() as u32,
            topic_len: topic.len() as u16,
            qos: message.qos,
            retain: message.retain,
        }
    }

    /// A copy of a message that was routed under this sequence number.
    pub fn numbered(message: &MessageRef<'_>, sequence: u64) -> Self {
        Self::new(message).with_sequence(sequence)
    }

    #[inline(always)]
    pub(crate) fn with_sequence(self, sequence: u64) -> Self {
        Self { sequence, ..self }
    }

    pub(crate) fn with_expiry(self, expires: Time) -> Self {
        Self { expires, ..self }
    }

    /// Borrows the message's parts.
    #[inline]
    pub fn parts(&self) -> MessageRef<'_> {
        let (topic, rest) = self.body.split_at(self.topic_len.into());
        let (properties, payload) = rest.split_at(self.properties_len as usize);
        MessageRef {
            topic: TopicName::from_checked(topic),
            properties: Properties::from_checked(properties),
            payload,
            qos: self.qos,
            retain: self.retain,
            expires: self.expires,
        }
    }

    #[inline]
    pub(crate) fn sequence(&self) -> u64 {
        self.sequence
    }

    #[inline]
    pub(crate) fn expires(&self) -> Time {
        self.expires
    }

    #[inline]
    pub(crate) fn has_expired(&self, now: Time) -> bool {
        now > self.expires
    }

    /// The last `len` bytes of the properties and the payload.
    #[inline]
    pub(crate) fn tail(&self, len: usize) -> &[u8] {
        &self.body[self.body.len() - len..]
    }

    /// The same message, for a passing reader. A small one is copied, because the first clone
    /// allocates a reference count that would then last for as long as the original.
    pub(crate) fn lend(&self) -> Self {
        const SMALL: usize = 1024;
        match self.body.len() < SMALL {
            true => Self { body: Bytes::copy_from_slice(&self.body), ..*self },
            false => self.clone(),
        }
    }

    /// The payload, which shares the message's bytes.
    pub fn shared_payload(&self) -> Bytes {
        self.body.slice(self.body.len() - self.payload_len()..)
    }

    #[inline]
    pub(crate) fn body_len(&self) -> usize {
        self.body.len()
    }

    #[inline]
    pub(crate) fn payload_len(&self) -> usize {
        self.body.len() - usize::from(self.topic_len) - self.properties_len as usize
    }
}

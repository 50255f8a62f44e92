//! The rules that a message must pass, however much room there is.
//!
//! Single publishes, runs, wills, bridges and an operator's publishes are all checked here. Each
//! function is given only what its rules may depend on, because a run is checked by
//! [`check_topic`] once for each topic, whose messages all have the same flags, and by the other two for each message.

use crate::access::PublishFlags;
use crate::broker::auth::{Access, is_public};
use crate::broker::base::{CloseReason, Policy, Settings};
use crate::codec::ReasonCode;
use crate::message::MessageRef;
use crate::topic::TopicName;

/// Why a message is refused, while its client stays connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PublishRefusal {
    /// The topic is the broker's own, or the ACL denies it.
    Topic,
    /// The payload is larger than this `message_size_limit`.
    Size(usize),
}

impl PublishRefusal {
    /// The reason code and the reason string for an MQTT 5 client.
    pub(crate) fn answer(self) -> (ReasonCode, &'static str) {
        match self {
            Self::Topic => (ReasonCode::NotAuthorized, "this client may not write to that topic"),
            Self::Size(_) => {
                (ReasonCode::PacketTooLarge, "the payload is larger than message_size_limit")
            }
        }
    }
}

/// Checks the limits that a client has been told of, or that no real topic reaches. A client that
/// breaks one is disconnected.
#[inline]
pub(crate) fn check_limits(
    settings: &Settings,
    policy: &Policy,
    message: &MessageRef<'_>,
) -> Result<(), CloseReason> {
    let depth = settings.max_topic_depth;
    if message.topic.is_deeper_than(depth) {
        Err(CloseReason::TooDeep(depth))
    } else if message.qos > policy.max_qos {
        Err(CloseReason::QoS)
    } else if message.retain && !settings.retain_available {
        Err(CloseReason::Retain)
    } else {
        Ok(())
    }
}

/// Checks that a publisher with this access may write to a topic.
#[inline]
pub(crate) fn check_topic(
    access: Option<&Access>,
    topic: TopicName<'_>,
    flags: PublishFlags,
) -> Result<(), PublishRefusal> {
    match is_public(topic) && access.is_none_or(|access| access.may_write(topic, flags)) {
        true => Ok(()),
        false => Err(PublishRefusal::Topic),
    }
}

#[inline]
pub(crate) fn flags(&MessageRef { qos, retain, .. }: &MessageRef<'_>) -> PublishFlags {
    PublishFlags { qos, retain }
}

#[inline]
pub(crate) fn check_payload(settings: &Settings, payload: &[u8]) -> Result<(), PublishRefusal> {
    match settings.message_size_limit {
        Some(limit) if payload.len() > limit => Err(PublishRefusal::Size(limit)),
        _ => Ok(()),
    }
}

/// [`check_topic`] and [`check_payload`]. A held publish is checked again each time that it is
/// tried.
#[inline]
pub(crate) fn check_permission(
    settings: &Settings,
    access: Option<&Access>,
    message: &MessageRef<'_>,
) -> Result<(), PublishRefusal> {
    check_topic(access, message.topic, flags(message))?;
    check_payload(settings, message.payload)
}

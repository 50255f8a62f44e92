//! One thing that the broker is asked to do, and the packet that asks it.

use std::time::Instant;

use super::handshake::Negotiated;
use crate::client::message::expiry_property;
use crate::client::{Message, Subscription, Unsent};
use crate::codec::{
    Delivery, FilterList, Packet, PacketId, PropertyList, Publish, QoS, ReasonCode,
    SubscriptionOptions,
};

/// What a program asks of the broker.
#[derive(Debug)]
#[allow(missing_docs, reason = "the specification's names")]
pub enum ClientRequest {
    Publish(Message),
    Subscribe(Subscription),
    Unsubscribe(String),
}

/// A request that MQTT allows.
pub(in crate::client) struct CheckedRequest {
    pub(super) request: ClientRequest,
    properties: PropertyList,
    pub(super) expires: Option<Instant>,
}

impl ClientRequest {
    /// About how much memory the request takes, with its bookkeeping.
    pub fn size(&self) -> usize {
        128 + match self {
            Self::Publish(message) => message.size(),
            Self::Subscribe(Subscription { filter, .. }) | Self::Unsubscribe(filter) => {
                size_of::<Self>() + filter.len()
            }
        }
    }
}

impl CheckedRequest {
    pub(in crate::client) fn new(request: ClientRequest, now: Instant) -> Result<Self, Unsent> {
        let (properties, expiry) = match &request {
            ClientRequest::Publish(message) => (message.check()?, message.properties.expiry),
            ClientRequest::Subscribe(subscription) => (subscription.check()?, None),
            ClientRequest::Unsubscribe(filter) => (Subscription::new(filter).check()?, None),
        };
        Ok(Self { request, properties, expires: expiry.and_then(|it| now.checked_add(it)) })
    }

    pub(super) fn message(&self) -> Option<&Message> {
        match &self.request {
            ClientRequest::Publish(message) => Some(message),
            _ => None,
        }
    }

    /// The QoS, if the request is a publish.
    pub(super) fn qos(&self) -> Option<QoS> {
        self.message().map(|message| message.qos)
    }

    /// Appends the request's packet, unless that breaks a limit which the broker has stated.
    pub(super) fn encode(
        &self,
        id: PacketId,
        repeated: bool,
        negotiated: &Negotiated,
        now: Instant,
        out: &mut Vec<u8>,
    ) -> Result<(), ReasonCode> {
        self.check_supported(negotiated)?;
        let (version, properties, start) =
            (negotiated.version, self.properties.as_properties(), out.len());
        let mut filters = FilterList::default();
        match &self.request {
            ClientRequest::Publish(Message { topic, payload, qos, retain, .. }) => {
                let delivery = Delivery::new(*qos, id);
                let delivery = if repeated { delivery.repeated() } else { delivery };
                let (topic, retain) = (topic.as_bytes(), *retain);
                let publish = Publish { delivery, retain, topic, properties, payload };
                let mut expiry = PropertyList::default();
                self.expires.iter().for_each(|&at| expiry.push(expiry_property(at - now)));
                if publish.encoded_len(version, expiry.as_properties()) > negotiated.max_packet_size
                {
                    return Err(ReasonCode::PacketTooLarge);
                }
                publish.encode_head(version, expiry.as_properties(), out);
                publish.encode_tail(version, out);
            }
            ClientRequest::Subscribe(subscription) => {
                filters.push(&subscription.filter, subscription.options());
                let mut all = negotiated.extra.subscribe.clone();
                properties.iter().for_each(|it| all.push(it));
                Packet::Subscribe(filters.subscribe(id, all.as_properties())).encode(version, out);
            }
            ClientRequest::Unsubscribe(filter) => {
                filters.push(filter, SubscriptionOptions::default());
                let properties = negotiated.extra.unsubscribe.as_properties();
                Packet::Unsubscribe(filters.unsubscribe(id, properties)).encode(version, out);
            }
        }
        if out.len() - start > negotiated.max_packet_size {
            out.truncate(start);
            return Err(ReasonCode::PacketTooLarge);
        }
        Ok(())
    }

    /// Checks the request against the broker's stated limits. The error is the code that the broker
    /// would answer with.
    fn check_supported(&self, negotiated: &Negotiated) -> Result<(), ReasonCode> {
        Err(match &self.request {
            ClientRequest::Publish(it) if it.qos > negotiated.max_qos => {
                ReasonCode::QoSNotSupported
            }
            ClientRequest::Publish(it) if it.retain && !negotiated.retain => {
                ReasonCode::RetainNotSupported
            }
            ClientRequest::Subscribe(it)
                if !negotiated.wildcards && it.filter.contains(['+', '#']) =>
            {
                ReasonCode::WildcardSubscriptionsNotSupported
            }
            ClientRequest::Subscribe(it)
                if !negotiated.shared && it.filter.starts_with("$share/") =>
            {
                ReasonCode::SharedSubscriptionsNotSupported
            }
            ClientRequest::Subscribe(it) if !negotiated.subscription_ids && it.id.is_some() => {
                ReasonCode::SubscriptionIdsNotSupported
            }
            _ => return Ok(()),
        })
    }
}

//! One thing that the broker is asked to do, and the packet that asks it.

use std::time::Instant;

use super::handshake::Terms;
use crate::client::message::expiry_property;
use crate::client::{Message, Subscription, Unsent};
use crate::codec::{
    Delivery, FilterList, Packet, PacketId, PropertyList, Publish, QoS, ReasonCode,
    SubscriptionOptions,
};

/// What a program asks of the broker.
#[derive(Debug)]
#[allow(missing_docs, reason = "the specification's names")]
pub enum Request {
    Publish(Message),
    Subscribe(Subscription),
    Unsubscribe(String),
}

/// A request that MQTT allows.
pub(super) struct Checked {
    pub(super) request: Request,
    properties: PropertyList,
    pub(super) expires: Option<Instant>,
}

impl Request {
    /// About how much memory it takes, with what keeps track of it.
    pub fn size(&self) -> usize {
        128 + match self {
            Self::Publish(message) => message.size(),
            Self::Subscribe(Subscription { filter, .. }) | Self::Unsubscribe(filter) => {
                size_of::<Self>() + filter.len()
            }
        }
    }
}

impl Checked {
    pub(super) fn new(request: Request, now: Instant) -> Result<Self, Unsent> {
        let (properties, expiry) = match &request {
            Request::Publish(message) => (message.check()?, message.properties.expiry),
            Request::Subscribe(subscription) => (subscription.check()?, None),
            Request::Unsubscribe(filter) => (Subscription::new(filter).check()?, None),
        };
        Ok(Self { request, properties, expires: expiry.and_then(|it| now.checked_add(it)) })
    }

    pub(super) fn message(&self) -> Option<&Message> {
        match &self.request {
            Request::Publish(message) => Some(message),
            _ => None,
        }
    }

    /// The QoS, if it is a publish.
    pub(super) fn qos(&self) -> Option<QoS> {
        self.message().map(|message| message.qos)
    }

    /// Appends its packet, unless the broker has said that it would hang up on it.
    pub(super) fn encode(
        &self,
        id: PacketId,
        repeated: bool,
        terms: &Terms,
        now: Instant,
        out: &mut Vec<u8>,
    ) -> Result<(), ReasonCode> {
        self.suits(terms)?;
        let (version, properties, start) =
            (terms.version, self.properties.as_properties(), out.len());
        let mut filters = FilterList::default();
        match &self.request {
            Request::Publish(Message { topic, payload, qos, retain, .. }) => {
                let delivery = Delivery::new(*qos, id);
                let delivery = if repeated { delivery.repeated() } else { delivery };
                let (topic, retain) = (topic.as_bytes(), *retain);
                let publish = Publish { delivery, retain, topic, properties, payload };
                let mut expiry = PropertyList::default();
                self.expires.iter().for_each(|&at| expiry.push(expiry_property(at - now)));
                if publish.encoded_len(version, expiry.as_properties()) > terms.max_packet_size {
                    return Err(ReasonCode::PacketTooLarge);
                }
                publish.encode_head(version, expiry.as_properties(), out);
                publish.encode_tail(version, out);
            }
            Request::Subscribe(subscription) => {
                filters.push(&subscription.filter, subscription.options());
                let mut all = terms.extra.subscribe.clone();
                properties.iter().for_each(|it| all.push(it));
                Packet::Subscribe(filters.subscribe(id, all.as_properties())).encode(version, out);
            }
            Request::Unsubscribe(filter) => {
                filters.push(filter, SubscriptionOptions::default());
                let properties = terms.extra.unsubscribe.as_properties();
                Packet::Unsubscribe(filters.unsubscribe(id, properties)).encode(version, out);
            }
        }
        if out.len() - start > terms.max_packet_size {
            out.truncate(start);
            return Err(ReasonCode::PacketTooLarge);
        }
        Ok(())
    }

    /// The error is what the broker would say to it.
    fn suits(&self, terms: &Terms) -> Result<(), ReasonCode> {
        Err(match &self.request {
            Request::Publish(it) if it.qos > terms.max_qos => ReasonCode::QoSNotSupported,
            Request::Publish(it) if it.retain && !terms.retain => ReasonCode::RetainNotSupported,
            Request::Subscribe(it) if !terms.wildcards && it.filter.contains(['+', '#']) => {
                ReasonCode::WildcardSubscriptionsNotSupported
            }
            Request::Subscribe(it) if !terms.shared && it.filter.starts_with("$share/") => {
                ReasonCode::SharedSubscriptionsNotSupported
            }
            Request::Subscribe(it) if !terms.subscription_ids && it.id.is_some() => {
                ReasonCode::SubscriptionIdsNotSupported
            }
            _ => return Ok(()),
        })
    }
}

//! A message that one of a webhook's sessions has in flight.

use bytes::Bytes;
use uuid::Uuid;

use crate::broker::{Broker, Move, Stamp, WebhookPart};
use crate::codec::{AckKind, Frame, Packet, PacketId, Property, Publish, QoS, Version};
use crate::time::Time;

/// The parts of the PUBLISH that has brought a message. Clones share their bytes.
#[derive(Clone)]
pub(crate) struct WebhookMessage {
    packet: Bytes,
    packet_id: PacketId,
    /// The id in the message's stamp.
    id: Uuid,
    expires: Time,
}

impl WebhookMessage {
    pub(super) fn new(packet: Bytes, broker: &mut Broker, now: Time) -> Result<Self, String> {
        let publish = decode(&packet).ok_or("the broker has sent a malformed PUBLISH")?;
        let packet_id = publish.delivery.id().ok_or("the broker has sent a message at QoS 0")?;
        let (stamp, mut others) = Stamp::split(publish.properties);
        let expires = others.find_map(|property| match property {
            Property::MessageExpiry(seconds) => Some(now.plus_seconds(seconds)),
            _ => None,
        });
        drop(others);
        // Only a message that another broker has queued, as before an import, has no stamp.
        let id = stamp.map_or_else(|| broker.operate().next_stamp_id(), |stamp| stamp.id);
        Ok(Self { packet, packet_id, id, expires: expires.unwrap_or(Time::NEVER) })
    }

    pub(crate) fn id(&self) -> Uuid {
        self.id
    }

    pub(super) fn packet_id(&self) -> PacketId {
        self.packet_id
    }

    pub(super) fn size(&self) -> usize {
        self.packet.len()
    }

    pub(super) fn expires(&self) -> Time {
        self.expires
    }

    pub(super) fn set_expires(&mut self, at: Time) {
        self.expires = at;
    }

    /// The packet, the stamp, and the properties that the publisher has given for every subscriber.
    pub(crate) fn parts(&self) -> (Publish<'_>, Stamp<'_>, impl Iterator<Item = Property<'_>>) {
        let publish = decode(&self.packet).expect("the packet was decoded when it came");
        let (stamp, others) = Stamp::split(publish.properties);
        let stamp = stamp.unwrap_or(Stamp { id: self.id, qos: QoS::AtLeastOnce, reason: "" });
        (publish, stamp, others.filter(|property| !property.is_per_hop()))
    }

    pub(crate) fn topic(&self) -> String {
        String::from_utf8_lossy(self.parts().0.topic).into()
    }

    /// Moves the message from the queue of a webhook to those that are set aside, for this reason.
    pub(super) fn set_aside(&self, webhook: &str, reason: &str, broker: &mut Broker) -> Move {
        self.move_to((WebhookPart::Queue, WebhookPart::Rejected), webhook, reason, broker)
    }

    /// The inverse of [`set_aside`](Self::set_aside). The message joins the end of the queue.
    /// Returns false, with the message where it was, if that has to wait.
    pub(super) fn requeue(&self, webhook: &str, broker: &mut Broker) -> bool {
        // A suspended queue would miss the message.
        let (is_suspended, _) = broker.inspect().losses_of(&WebhookPart::Queue.id(webhook));
        !is_suspended
            && self.move_to((WebhookPart::Rejected, WebhookPart::Queue), webhook, "", broker)
                == Move::Done
    }

    fn move_to(
        &self,
        (from, to): (WebhookPart, WebhookPart),
        webhook: &str,
        reason: &str,
        broker: &mut Broker,
    ) -> Move {
        let (publish, stamp, others) = self.parts();
        let mut properties = Stamp { reason, ..stamp }.to_properties();
        others.for_each(|property| properties.push(property));
        let properties = properties.as_properties();
        broker.operate().set_aside(
            (&from.id(webhook), AckKind::PubAck),
            (&Publish { properties, ..publish }, None),
            (&to.id(webhook), to == WebhookPart::Rejected),
        )
    }
}

fn decode(packet: &[u8]) -> Option<Publish<'_>> {
    match Packet::decode(Frame::parse(packet).ok()??, Version::V5) {
        Ok(Packet::Publish(publish)) => Some(publish),
        _ => None,
    }
}

//! The broker's messages that the subscriptions hold, and what the broker is told of each.

use std::sync::Arc;

use crate::codec::{Ack, AckKind, Frame, PacketId, Publish, Version};

/// About how much memory a subscription's list takes for one message.
const PLACE: usize = 64;

struct Message {
    packet: Box<[u8]>,
    /// The answer that the broker waits for. Only what an MQTT client has left in the session can
    /// have QoS 2.
    answer: Option<(AckKind, PacketId)>,
}

/// One holder's claim on a message. It must go back to the [`Ledger`] that it came from.
#[must_use]
pub(super) struct Claim {
    message: Arc<Message>,
    pub(super) is_redelivery: bool,
}

impl Claim {
    pub(super) fn publish(&self) -> Publish<'_> {
        let frame = Frame::parse(&self.message.packet).ok().flatten();
        let publish = frame.and_then(|frame| Publish::decode(frame, Version::V5).ok());
        publish.expect("the packet was decoded when it came")
    }

    /// Whether the message has QoS 1, so that the broker waits to hear of it.
    pub(super) fn is_reliable(&self) -> bool {
        self.message.answer.is_some()
    }
}

/// A message is acknowledged when its last claim is settled.
#[derive(Default)]
pub(super) struct Ledger {
    /// How many messages with QoS 1 are held.
    in_flight: usize,
    bytes: usize,
    settled: Vec<(AckKind, PacketId)>,
    returned: Vec<PacketId>,
}

impl Ledger {
    pub(super) fn admit(&mut self, packet: &[u8], publish: &Publish<'_>) -> Claim {
        let answer =
            publish.delivery.id().map(|id| (AckKind::first_for(publish.delivery.qos()), id));
        self.in_flight += usize::from(answer.is_some());
        self.bytes += packet.len() + PLACE;
        let message = Arc::new(Message { packet: packet.into(), answer });
        Claim { message, is_redelivery: publish.delivery.is_repeat() }
    }

    pub(super) fn share(&mut self, claim: &Claim) -> Claim {
        self.bytes += PLACE;
        Claim { message: Arc::clone(&claim.message), is_redelivery: claim.is_redelivery }
    }

    pub(super) fn settle(&mut self, claim: Claim) {
        let answer = self.release(claim);
        self.settled.extend(answer);
    }

    /// Answers a PUBREL.
    pub(super) fn complete(&mut self, id: PacketId) {
        self.settled.push((AckKind::PubComp, id));
    }

    /// Returns a queue's message, which has only one claim, for any of its subscribers to take.
    pub(super) fn give_back(&mut self, claim: Claim) {
        match self.release(claim) {
            Some((AckKind::PubAck, id)) => self.returned.push(id),
            // A message with QoS 2 may go to no other member [MQTT-4.8.2-5].
            answer => self.settled.extend(answer),
        }
    }

    pub(super) fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub(super) fn memory(&self) -> usize {
        self.bytes
    }

    /// Whether the broker has anything to hear.
    pub(super) fn has_news(&self) -> bool {
        !self.settled.is_empty() || !self.returned.is_empty()
    }

    pub(super) fn encode_acks(&mut self, out: &mut Vec<u8>) {
        for (kind, id) in std::mem::take(&mut self.settled) {
            Ack::new(kind, id).encode(Version::V5, out);
        }
    }

    pub(super) fn take_returned(&mut self) -> Vec<PacketId> {
        std::mem::take(&mut self.returned)
    }

    /// Returns the message's answer, if it needs one and this was its last claim.
    fn release(&mut self, claim: Claim) -> Option<(AckKind, PacketId)> {
        self.bytes -= PLACE;
        let Message { packet, answer } = Arc::into_inner(claim.message)?;
        self.bytes -= packet.len();
        self.in_flight -= usize::from(answer.is_some());
        answer
    }
}

//! The QoS exchanges of the messages that arrive.

use std::collections::{HashMap, HashSet, VecDeque};

use crate::client::Error;
use crate::codec::{Ack, AckKind, Delivery, PacketId, QoS};

/// Stands for a message that is to be acknowledged. No two are the same, across sessions too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Claim(u64, pub(in crate::client) PacketId);

#[derive(Default)]
pub(super) struct Inbox {
    last_claim: u64,
    /// The messages that the program has not acknowledged.
    held: HashSet<Claim>,
    /// The acknowledgements that this link is owed, in the order that they must keep [MQTT-4.6.0-2].
    owed: VecDeque<(Ack<'static>, Claim)>,
    /// QoS 1 messages that an earlier link brought, and was not told of.
    carried: HashMap<PacketId, Claim>,
    /// QoS 2 messages, until their PUBREL.
    unreleased: HashMap<PacketId, Claim>,
}

pub(super) enum Arrival {
    New(Option<Claim>),
    Repeat,
}

impl Inbox {
    pub(super) fn arrive(&mut self, delivery: Delivery) -> Result<Arrival, Error> {
        let Some(id) = delivery.id() else { return Ok(Arrival::New(None)) };
        if self.owed.len() > u16::MAX.into() {
            return Err(Error::protocol("more than 65535 messages are unacknowledged"));
        }
        let fresh = Claim(self.last_claim + 1, id);
        let (kind, claim) = match delivery.qos() {
            QoS::ExactlyOnce => (AckKind::PubRec, *self.unreleased.entry(id).or_insert(fresh)),
            _ => {
                // Repeats come first. One that has not come has expired, and its id may be reused.
                if !delivery.is_repeat() {
                    self.carried.clear();
                }
                let earlier = self.carried.remove(&id);
                (AckKind::PubAck, earlier.unwrap_or(fresh))
            }
        };
        self.owed.push_back((Ack::new(kind, id), claim));
        if claim != fresh {
            return Ok(Arrival::Repeat);
        }
        self.last_claim += 1;
        self.held.insert(claim);
        Ok(Arrival::New(Some(claim)))
    }

    pub(super) fn release(&mut self, id: PacketId) {
        self.unreleased.remove(&id);
    }

    pub(super) fn acknowledge(&mut self, claim: Claim) {
        self.held.remove(&claim);
    }

    /// The next acknowledgement that may be sent.
    pub(super) fn next_ack(&mut self) -> Option<Ack<'static>> {
        self.owed.pop_front_if(|(_, claim)| !self.held.contains(claim)).map(|(ack, _)| ack)
    }

    /// Whether nothing is owed that the program has acknowledged.
    pub(super) fn is_settled(&self) -> bool {
        self.owed.front().is_none_or(|(_, claim)| self.held.contains(claim))
    }

    /// What was owed is owed again only once the broker repeats the message.
    pub(super) fn link_lost(&mut self) {
        let owed = self.owed.drain(..).filter(|(ack, _)| ack.kind == AckKind::PubAck);
        self.carried.extend(owed.map(|(ack, claim)| (ack.id, claim)));
    }

    pub(super) fn session_lost(&mut self) {
        *self = Self { last_claim: self.last_claim, ..Self::default() };
    }
}

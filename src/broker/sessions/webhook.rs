//! Giving a message to a webhook's session, under an id that lasts as long as the message.

use uuid::Uuid;

use super::Sessions;
use super::queue::DeliveryOptions;
use crate::broker::base::{Fuel, Origin, Recipient, RoutedMessage, SessionId, Stamp, StampIds};
use crate::broker::context::Context;
use crate::codec::{PacketId, QoS};
use crate::message::MessageRef;
use crate::time::Time;

impl Sessions {
    pub(crate) fn seed_stamps(&mut self, random: u128) {
        self.stamp_ids = StampIds::starting_at(random);
    }

    pub(crate) fn next_stamp_id(&mut self, cx: &Context<'_>) -> Uuid {
        self.stamp_ids.next(cx.calendar.unix_millis(cx.now))
    }

    /// When each message that a session has in flight expires, the last that was sent first.
    pub(crate) fn expiries_in_flight(
        &self,
        id: SessionId,
    ) -> impl Iterator<Item = (PacketId, Time)> {
        self[id].in_flight.expiries()
    }

    /// Gives the session a stamped copy of its own, which is at QoS 1 whatever the message's QoS.
    #[inline(never)]
    pub(super) fn deliver_to_webhook(
        &mut self,
        cx: &mut Context<'_>,
        id: SessionId,
        message: &RoutedMessage<'_>,
        options: DeliveryOptions<'_>,
    ) {
        let wanted = (Recipient::Session(id), QoS::AtLeastOnce);
        // Admission has looked only at the recipients above QoS 0.
        if options.qos == QoS::AtMostOnce
            && self.may_lack_room(cx.resources(), message.size())
            && !self.make_room(cx, wanted, message, Origin::Qos0Publisher)
        {
            return;
        }
        // Until the copy is durable, a crash could have these routed again, under another id: a QoS 2
        // message, a will, and whatever a shard takes from another.
        let may_recur =
            message.qos == QoS::ExactlyOnce || message.is_will || cx.journal.is_shared();
        if let Some(connection) = self.all.sessions[id].connection
            && may_recur
            && cx.journal.is_enabled()
            && !cx.journal.is_failing()
        {
            cx.connections.writer(connection).gate(cx.journal.request_sync());
        }
        let stamp = Stamp { id: self.next_stamp_id(cx), qos: message.qos, reason: "" };
        let mut properties = stamp.to_properties();
        properties.append(message.properties);
        let (properties, qos) = (properties.as_properties(), QoS::AtLeastOnce);
        let mut copy = RoutedMessage::new(MessageRef { properties, qos, ..**message });
        copy.number(cx.journal);
        cx.fuel.spend(Fuel::UPDATE);
        cx.fuel.spend_bytes(copy.body_len());
        self.send_or_enqueue(cx, id, &mut copy, DeliveryOptions::new(qos, options.retain, &[]));
    }
}

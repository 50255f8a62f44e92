//! One PUBLISH from a client, with whatever it needs beyond routing.

use log::debug;

use super::{Handler, reply};
use crate::broker::base::{CloseReason, Recipient, RoutedMessage, TraceEvent};
use crate::broker::link::ConnectedClient;
use crate::broker::routing::{Rejection, rules};
use crate::broker::sessions::Limit;
use crate::codec::{Ack, AckKind, Frame, Packet, PacketId, Publish, QoS, ReasonCode, Verdict};
use crate::message::MessageRef;
use crate::time::Time;
use crate::topic::TopicName;

/// What became of a QoS 1 or 2 publish.
pub(super) enum PublishOutcome {
    /// The client has its answer.
    Answered,
    /// Nothing was done, because this limit leaves no room.
    MustWait(Limit),
}

impl Handler<'_> {
    #[inline(never)]
    pub(super) fn handle_publish(
        &mut self,
        client: ConnectedClient,
        frame: Frame<'_>,
    ) -> Result<(), CloseReason> {
        let (cx, (publish, hop)) =
            (&mut self.cx, Publish::decode_for_broker(frame, client.version)?);
        cx.counters.received.add_publishes(publish.delivery.qos(), 1);
        cx.counters.payload_received += publish.payload.len() as u64;
        cx.fuel.spend(publish.properties.as_bytes().len() / 8);
        let expires = hop.expiry().map_or(Time::NEVER, |seconds| cx.now.plus_seconds(seconds));
        let mut space = std::mem::take(&mut self.scratch.publish);
        let resolved =
            space.resolve(cx, (client, self.sessions[client.session].mount()), (publish, hop));
        let outcome = resolved.and_then(|publish| self.take_publish(client, publish, expires));
        if space.is_small() {
            self.scratch.publish = space;
        }
        outcome
    }

    #[inline]
    fn take_publish(
        &mut self,
        client: ConnectedClient,
        publish: Publish<'_>,
        expires: Time,
    ) -> Result<(), CloseReason> {
        let Publish { delivery, retain, topic, properties, payload } = publish;
        let (cx, session) = (&self.cx, &self.sessions[client.session]);
        let (topic, qos) = (TopicName::new(topic)?, delivery.qos());
        let message = MessageRef { topic, properties, payload, qos, retain, expires };
        let policy = &cx.listeners[cx.connections[client.connection].listener()].policy;
        rules::check_limits(cx.settings, policy, &message)?;
        debug!(
            "Received PUBLISH from {} (d{}, q{qos}, r{}, m{}, '{topic}', ... ({} bytes))",
            session.client_id(),
            u8::from(delivery.is_repeat()),
            u8::from(retain),
            delivery.id().map_or(0, PacketId::get),
            payload.len(),
        );
        self.trace(TraceEvent::Received, client, &message, delivery);
        if topic.is_reserved() && self.take_command(client, &message, delivery.id()) {
            return Ok(());
        }
        let mut message = RoutedMessage::new(message);

        let Some(id) = delivery.id() else {
            let Self { cx, topics, sessions, router, .. } = self;
            if let Err(refusal) =
                router.publish_qos0(cx, topics, sessions, client.session, &mut message)
            {
                self.refuse(client, &message, None, refusal.answer());
            }
            return Ok(());
        };
        let connection = &self.cx.connections[client.connection];
        let is_repeat =
            || qos == QoS::ExactlyOnce && self.sessions[client.session].has_received(id);
        if client.version.is_v5() && connection.is_at_receive_maximum() && !is_repeat() {
            return Err(CloseReason::ReceiveMaximum(connection.receive_maximum()));
        }
        // A publish must not pass those that are held, unless it only needs its PUBREC again.
        if (connection.inbound().held() == 0 || is_repeat())
            && matches!(self.try_publish(client, &mut message, id)?, PublishOutcome::Answered)
        {
            return Ok(());
        }
        self.trace(TraceEvent::Held, client, &message, "a recipient or the store has no room");
        self.hold(client, &message, id)
    }

    /// Routes and acknowledges a QoS 1 or 2 publish, or refuses it, unless it has to wait.
    #[inline]
    pub(super) fn try_publish(
        &mut self,
        client: ConnectedClient,
        message: &mut RoutedMessage<'_>,
        id: PacketId,
    ) -> Result<PublishOutcome, CloseReason> {
        let Self { cx, topics, sessions, router, .. } = self;
        match router.publish_acknowledged(cx, topics, sessions, (client, id), message) {
            Ok(()) => {}
            Err(Rejection::MustWait(limit)) => return Ok(PublishOutcome::MustWait(limit)),
            Err(Rejection::Refused(refusal)) => {
                self.refuse(client, message, Some(id), refusal.answer())
            }
            Err(Rejection::RetainedBudget) => {
                let full = CloseReason::Quota("retained_budget", cx.settings.retained_budget);
                self.trace(TraceEvent::Refused, client, message, full);
                // MQTT 3 can only acknowledge, which would be a lie.
                if !client.version.is_v5() {
                    return Err(full);
                }
                self.answer(
                    client,
                    message.qos,
                    id,
                    (ReasonCode::QuotaExceeded, &full.to_string()),
                );
            }
        }
        Ok(PublishOutcome::Answered)
    }

    /// Turns a publish down. MQTT 3 cannot say so, and sends a plain acknowledgement.
    #[cold]
    pub(super) fn refuse(
        &mut self,
        client: ConnectedClient,
        message: &MessageRef<'_>,
        id: Option<PacketId>,
        (code, why): (ReasonCode, &str),
    ) {
        self.cx.counters.refused += 1;
        self.trace(TraceEvent::Refused, client, message, why);
        debug!("Denied PUBLISH from {}: {why}", self.sessions[client.session].client_id());
        if let Some(id) = id {
            self.answer(client, message.qos, id, (code, why));
        }
    }

    fn answer(
        &mut self,
        client: ConnectedClient,
        qos: QoS,
        id: PacketId,
        (code, why): (ReasonCode, &str),
    ) {
        let ack = Ack { kind: AckKind::first_for(qos), id, verdict: Verdict::of(code) };
        // This cannot fail: without its string the packet is smaller than the client's CONNACK was.
        _ = reply::send_explained(&mut self.cx, client.connection, Packet::Ack(ack), why);
    }

    #[inline]
    fn trace(
        &mut self,
        event: TraceEvent,
        client: ConnectedClient,
        message: &MessageRef<'_>,
        detail: impl std::fmt::Display,
    ) {
        let publisher = Recipient::Session(client.session);
        self.sessions.recipients().trace(&mut self.cx, event, publisher, message, detail);
    }
}

//! Routing one message, with one entry for each kind of publisher.

use super::Router;
use super::admission::Rejection;
use super::rules::{self, PublishRefusal};
use crate::broker::base::{Origin, RoutedMessage, SessionId};
use crate::broker::context::Context;
use crate::broker::link::ConnectedClient;
use crate::broker::sessions::{Sessions, WillPublisher};
use crate::broker::topics::Topics;
use crate::codec::{Ack, AckKind, PacketId, QoS, Verdict};
use crate::journal::{AwaitedMark, Journal, Ticket};
use crate::message::{Message, MessageRef};
use crate::topic::TopicName;

/// The acknowledgement that a publisher is owed for what is about to be routed.
pub(super) struct OwedAck {
    pub(super) kind: AckKind,
    /// Whether the acknowledgement is sent before the routing. A client that is its own subscriber
    /// then sees the order that Mosquitto gives it: PUBREC before the message, and PUBACK after.
    /// With a store, only the routing shows whether the acknowledgement has to wait.
    pub(super) comes_first: bool,
    mark: AwaitedMark,
}

impl OwedAck {
    #[inline]
    pub(super) fn new(journal: &Journal, qos: QoS) -> Self {
        let kind = AckKind::first_for(qos);
        let comes_first = kind == AckKind::PubRec && !journal.is_enabled();
        Self { kind, comes_first, mark: journal.mark() }
    }

    /// The batch that the acknowledgement waits for, given what has been journalled since.
    #[inline]
    pub(super) fn ticket(&self, journal: &mut Journal) -> Ticket {
        journal.ticket_since(self.mark)
    }
}

impl Router {
    /// Routes a client's QoS 0 message, unless the rules refuse it.
    #[inline]
    pub(crate) fn publish_qos0(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        sessions: &mut Sessions,
        publisher: SessionId,
        message: &mut RoutedMessage<'_>,
    ) -> Result<(), PublishRefusal> {
        rules::check_permission(cx.settings, sessions[publisher].access(), message)?;
        let plan = self.plan(cx, topics, sessions, publisher, message);
        self.fan_out(cx, topics, sessions, (plan, Origin::Qos0Publisher), message);
        Ok(())
    }

    /// Routes a client's QoS 1 or 2 message, and acknowledges it once the store has all that this
    /// has written. A QoS 2 message that has been routed already is only acknowledged.
    #[inline]
    pub(crate) fn publish_acknowledged(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        sessions: &mut Sessions,
        (client, id): (ConnectedClient, PacketId),
        message: &mut RoutedMessage<'_>,
    ) -> Result<(), Rejection> {
        let is_qos2 = message.qos == QoS::ExactlyOnce;
        if is_qos2 && sessions[client.session].has_received(id) {
            sessions.acknowledge(cx, client, Ack::new(AckKind::PubRec, id));
            return Ok(());
        }
        let plan = self.admit(cx, topics, sessions, client.session, message)?;
        self.note_routed(cx, sessions, client, || Some(message.topic.as_bytes()));
        let owed = OwedAck::new(cx.journal, message.qos);
        let verdict = Verdict::of(self.reason_code(cx, sessions, message.qos, message.size()));
        let acknowledge = |cx: &mut Context<'_>| {
            let (ack, after) = (Ack { kind: owed.kind, id, verdict }, owed.ticket(cx.journal));
            cx.connections.writer(client.connection).ack(ack, after, cx.tracer);
        };
        if owed.comes_first {
            acknowledge(cx);
        }
        if is_qos2 {
            sessions.receive_qos2(cx, client, id);
        }
        self.fan_out(cx, topics, sessions, (plan, Origin::Publisher), message);
        if !owed.comes_first {
            acknowledge(cx);
        }
        Ok(())
    }

    /// Routes an operator's message, and returns how many sessions and groups are subscribed to it.
    pub(crate) fn publish_as_operator(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        sessions: &mut Sessions,
        message: MessageRef<'_>,
    ) -> Result<usize, Rejection> {
        let plan = self.admit(cx, topics, sessions, SessionId::MAX, &message)?;
        self.fan_out(
            cx,
            topics,
            sessions,
            (plan, Origin::Publisher),
            &mut RoutedMessage::new(message),
        );
        Ok(self.route.targets().len())
    }

    /// Routes a message of the broker's own, which no rule applies to.
    pub(crate) fn announce(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        sessions: &mut Sessions,
        (topic, payload): (TopicName<'_>, &[u8]),
        retain: bool,
    ) {
        let message = MessageRef::plain(topic, payload, QoS::ExactlyOnce, retain);
        self.announce_message(cx, topics, sessions, message);
    }

    /// As [`announce`](Self::announce), at the message's own QoS.
    pub(crate) fn announce_message(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        sessions: &mut Sessions,
        message: MessageRef<'_>,
    ) {
        let plan = self.plan(cx, topics, sessions, SessionId::MAX, &message);
        self.fan_out(
            cx,
            topics,
            sessions,
            (plan, Origin::Broker),
            &mut RoutedMessage::new(message),
        );
    }
}

impl WillPublisher for Router {
    /// The other rules were checked at CONNECT. The ACL may have changed since.
    fn publish_will(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        sessions: &mut Sessions,
        (publisher, will): (SessionId, &Message),
    ) {
        let mut message = RoutedMessage::of(will);
        if rules::check_topic(sessions[publisher].access(), message.topic, rules::flags(&message))
            .is_ok()
        {
            let plan = self.plan(cx, topics, sessions, publisher, &message);
            self.fan_out(cx, topics, sessions, (plan, Origin::Will), &mut message);
        }
    }
}

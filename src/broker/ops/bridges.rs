//! What this broker's own bridges ask of the core, beyond what any client can. A bridge names its
//! sessions by their client ids.

use std::ops::Bound;
use std::time::Duration;

use super::bridge_id::{Part, bridge_name};
use super::webhooks::WebhookPart;
use super::{Inspector, Operator};
use crate::broker::auth::ListenerId;
use crate::broker::auth::is_public;
use crate::broker::base::{CloseReason, DropReason, Drops, Recipient, SessionId};
use crate::broker::routing::rules::{self, PublishRefusal};
use crate::broker::sessions::{Move, Session};
use crate::codec::{AckKind, PacketId, Publish};
use crate::message::MessageRef;
use crate::shards::BRIDGE_PREFIX;
use crate::time::Time;
use crate::topic::TopicName;

impl<'a> Inspector<'a> {
    fn session(self, client_id: &str) -> Option<&'a Session> {
        self.sessions.table().find(client_id).map(|id| &self.sessions[id])
    }

    /// Whether another broker's bridge has yet to acknowledge a message. Such a bridge does so only
    /// after its own disk, and would pass the message on twice if this broker stopped meanwhile.
    pub fn awaits_bridge(self) -> bool {
        let bridges = self.connections.iter().filter(|(_, connection)| connection.is_bridge());
        bridges.filter_map(|(_, it)| it.session()).any(|id| self.sessions[id].in_flight_len() > 0)
    }

    /// How many messages wait for the session with this client id.
    pub fn queued_for(self, client_id: &str) -> usize {
        let id = self.sessions.table().find(client_id);
        id.map_or(0, |id| self.sessions.recipients().queued(Recipient::Session(id)))
    }

    /// How many messages a session has, waiting or in flight.
    pub(crate) fn kept_for(self, client_id: &str) -> usize {
        self.queued_for(client_id) + self.session(client_id).map_or(0, Session::in_flight_len)
    }

    pub(crate) fn has_session(self, client_id: &str) -> bool {
        self.session(client_id).is_some()
    }

    /// Whether there is such a session, with no connection.
    pub(crate) fn is_offline(self, client_id: &str) -> bool {
        self.session(client_id).is_some_and(|session| session.connection().is_none())
    }

    /// The user name that a session last connected with.
    pub(crate) fn user_of(self, client_id: &str) -> Option<&'a str> {
        self.session(client_id)?.identity().username.as_deref()
    }

    /// Whether a session is suspended, and what it has missed.
    pub(crate) fn losses_of(self, client_id: &str) -> (bool, Drops) {
        let Some(losses) = self.session(client_id).map(Session::losses) else {
            return Default::default();
        };
        (losses.is_suspended(), losses.missed().unwrap_or_default().0)
    }

    /// A session's subscriptions, as they are written in a SUBSCRIBE.
    pub(crate) fn filters_of(self, client_id: &str) -> Vec<String> {
        let Some(id) = self.sessions.table().find(client_id) else { return Vec::new() };
        self.subscriptions_of(id).map(|subscription| self.filter_text(subscription)).collect()
    }

    /// The names of the bridges that have a session and are not configured.
    pub(crate) fn absent_bridges(self) -> Vec<String> {
        let names = self.with_prefix(BRIDGE_PREFIX).filter_map(|it| bridge_name(it.client_id()));
        let mut names: Vec<_> = names.map(|(name, _)| name).collect();
        names.retain(|name| !self.ops.bridges.contains(name));
        names.sort_unstable();
        names.dedup();
        names
    }

    /// The sessions from the store or an import whose ids begin with `prefix`, and that neither a
    /// client nor a bridge has resumed.
    pub(crate) fn unclaimed(self, prefix: &str) -> impl Iterator<Item = &'a str> {
        let all = self.with_prefix(prefix).map(Session::identity);
        all.filter(|who| who.listener == ListenerId::UNKNOWN).map(|who| &*who.client_id)
    }

    pub(super) fn with_prefix(self, prefix: &str) -> impl Iterator<Item = &'a Session> {
        let all = self.sessions.table().from(Bound::Included(prefix)).map(|id| &self.sessions[id]);
        all.take_while(move |session| session.client_id().starts_with(prefix))
    }

    /// Why a message from a bridge would be refused, which at QoS 0 no packet says.
    pub(crate) fn refusal_for_bridge(self, topic: &str, payload: &[u8]) -> Option<&'static str> {
        let is_open = TopicName::new(topic.as_bytes()).is_ok_and(is_public);
        let checked = is_open.then_some(()).ok_or(PublishRefusal::Topic);
        match checked.and(rules::check_payload(self.resources.settings, payload)).err()? {
            PublishRefusal::Topic => Some("only this broker may write to its topic"),
            PublishRefusal::Size(_) => Some("it is larger than message_size_limit"),
        }
    }
}

impl Operator<'_> {
    pub(super) fn find(&self, client_id: &str) -> Option<SessionId> {
        self.core.sessions.table().find(client_id)
    }

    /// Says which bridges are configured, so that nobody drops their queues.
    pub(crate) fn set_bridges(&mut self, names: Vec<String>) {
        self.ops.bridges = names;
    }

    /// Changes the user name of a session. Its next CONNACK waits for the store to have the name.
    pub(crate) fn set_user_of(&mut self, client_id: &str, username: &str) {
        if let Some(id) = self.find(client_id) {
            self.core.sessions.set_username(&mut self.core.cx, id, username);
        }
    }

    /// Ends a session of a bridge or a webhook, if it exists. What it has missed stays with the queue.
    pub(crate) fn end_own_session(&mut self, client_id: &str) {
        let Some(id) = self.find(client_id) else { return };
        let (_, mut missed) = self.inspect().losses_of(client_id);
        missed[DropReason::SessionEnded] += self.inspect().kept_for(client_id) as u64;
        self.core.end_session(id, CloseReason::TakenOver);
        let of_webhook = WebhookPart::of(client_id).map(|(name, _)| WebhookPart::Queue.id(name));
        let queue = bridge_name(client_id).map(|(name, _)| Part::Queue.id(&name)).or(of_webhook);
        let queue = queue.and_then(|queue| self.find(&queue));
        if let Some(queue) = queue.filter(|_| missed.total() > 0) {
            self.core.sessions.inherit_misses(&mut self.core.cx, queue, missed);
        }
    }

    /// Ends the session `new`, and makes the offline session `old` a bridge's under that id. The
    /// store gets both changes or neither.
    pub(crate) fn give_to_bridge(&mut self, old: &str, new: &str) {
        self.end_own_session(new);
        if let Some(id) = self.find(old) {
            self.core.sessions.give_to_bridge(&mut self.core.cx, id, new);
        }
    }

    /// The packet id that an offline session would give out next, and those of its open exchanges.
    pub(crate) fn packet_ids(&mut self, client_id: &str) -> Option<(PacketId, Vec<PacketId>)> {
        self.core.sessions.packet_ids(self.find(client_id)?)
    }

    /// Has a session pass over its next packet ids.
    pub(crate) fn skip_packet_ids(&mut self, client_id: &str, count: usize) {
        if let Some(id) = self.find(client_id) {
            self.core.sessions.skip_packet_ids(id, count);
        }
    }

    /// Frees these ids of incoming QoS 2 messages, whose sender will never release them.
    pub(crate) fn forget_received(&mut self, client_id: &str, ids: impl Iterator<Item = PacketId>) {
        if let Some(session) = self.find(client_id) {
            self.core.sessions.forget_received(&mut self.core.cx, session, ids);
        }
    }

    /// Counts messages that a bridge has given up.
    pub(crate) fn count_bridge_drops(&mut self, client_id: &str, why: DropReason, count: u64) {
        match self.find(client_id) {
            Some(id) => self.core.sessions.count_missed(&mut self.core.cx, id, why, count),
            None => self.core.cx.counters.dropped[why] += count,
        }
    }

    /// [Moves](crate::broker::sessions::Sessions::move_message) a message that a bridge has been
    /// sent in session `from` to session `to`, which is made if need be.
    pub(crate) fn set_aside(
        &mut self,
        (from, ack): (&str, AckKind),
        (message, lifetime): (&Publish<'_>, Option<Duration>),
        (to, adds): (&str, bool),
    ) -> Move {
        let &Publish { delivery, topic, properties, payload, retain } = message;
        let (Some(from), Some(id)) = (self.find(from), delivery.id()) else { return Move::Waits };
        let existing = self.find(to);
        self.core.operation(|core| {
            let (cx, sessions) = (&mut core.cx, &mut *core.sessions);
            let to = existing.unwrap_or_else(|| sessions.create_for_bridge(cx, to));
            let (topic, qos) = (TopicName::from_checked(topic), delivery.qos());
            let expires = lifetime.map_or(Time::NEVER, |left| cx.now + left);
            let message = MessageRef { topic, properties, payload, qos, retain, expires };
            sessions.move_message(cx, (from, ack, id), message, (to, adds))
        })
    }
}

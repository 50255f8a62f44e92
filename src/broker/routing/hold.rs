//! Holding a client's publishes until there is room, and finding out whom that delays.

use std::time::Duration;

use super::Router;
use super::rules;
use crate::broker::base::{CloseReason, ConnectionId, Fuel};
use crate::broker::context::Context;
use crate::broker::link::{ConnectedClient, HeldPublish};
use crate::broker::sessions::{Sessions, SubscriberWait};
use crate::broker::topics::Topics;
use crate::codec::{PacketId, QoS};
use crate::message::{Message, MessageRef};
use crate::time::Time;
use crate::topic::TopicName;

/// How often to work out who is holding a connection's publishes, and who is waiting for them.
const REVIEW: Duration = Duration::from_millis(250);
/// The fuel that one review may spend on the publishes behind the first.
const SEARCH: Fuel = Fuel::of(8192);
/// A client whose first publish has been held for this long may have more that it cannot send.
const STUCK: Duration = Duration::from_secs(1);
/// Those unsent publishes are taken to include a topic that the client used within this time
/// before.
const HABIT: Duration = Duration::from_secs(600);
/// A longer topic is not remembered for that.
const LONGEST_TAKEN: usize = 512;

impl Router {
    /// Holds a publish, behind any that its connection holds already. Returns whether it is the
    /// first.
    ///
    /// A repeat of a QoS 2 publish is never held: it could outwait the PUBREL, and pass for new.
    pub(crate) fn hold(
        &mut self,
        cx: &mut Context<'_>,
        (client, id): (ConnectedClient, PacketId),
        message: &MessageRef<'_>,
    ) -> Result<bool, CloseReason> {
        let (inbound, cap) =
            (cx.connections[client.connection].inbound_mut(), cx.settings.max_parked_bytes);
        if message.qos == QoS::ExactlyOnce && inbound.holds_qos2(id) {
            return Ok(false);
        } else if inbound.held() > 0 && inbound.held_bytes() + message.size() > cap {
            return Err(CloseReason::Quota("max_parked_bytes", cap));
        }
        inbound.hold(HeldPublish { message: Message::new(message), id, since: cx.now });
        self.held.insert(client.connection, cx.now);
        Ok(inbound.held() == 1)
    }

    /// Lets go of a connection's first held publish, which has been routed or refused.
    pub(crate) fn release_first(&mut self, cx: &mut Context<'_>, id: ConnectionId) {
        let inbound = cx.connections[id].inbound_mut();
        inbound.release_first();
        let review = self.held.review(id);
        review.awaited_since = review.awaited_since.filter(|_| inbound.held() > 0).map(|_| cx.now);
        if inbound.held() == 0 {
            self.held.remove(id);
        }
    }

    /// The connection whose turn it is to try its first held publish again.
    pub(crate) fn next_held(&mut self) -> Option<ConnectionId> {
        self.held.next_turn()
    }

    /// Notes how that turn went.
    pub(crate) fn end_held_turn(&mut self, has_released: bool, now: Time) {
        self.held.end_turn(has_released, now);
    }

    /// Notes that a connection is about to be closed. The publishes that it holds count as refused.
    pub(crate) fn forget_connection(
        &mut self,
        cx: &mut Context<'_>,
        sessions: &mut Sessions,
        id: ConnectionId,
    ) {
        cx.counters.refused += cx.connections[id].inbound().held() as u64;
        if self.held.forget(id).is_some_and(|review| review.awaited_since.is_some()) {
            sessions.note_given_up(cx.now);
        }
    }

    /// Notes that a client's QoS 1 or 2 publish is about to be routed on the current route.
    #[inline]
    pub(super) fn note_routed<'a>(
        &mut self,
        cx: &Context<'_>,
        sessions: &mut Sessions,
        client: ConnectedClient,
        topic: impl FnOnce() -> Option<&'a [u8]>,
    ) {
        if sessions.is_strained(cx.resources())
            && sessions.note_routed(cx.resources(), self.route.recipients())
            && let Some(topic) = topic().filter(|topic| topic.len() <= LONGEST_TAKEN)
        {
            let last_taken = &mut self.held.review(client.connection).last_taken;
            let known = last_taken.take().map(|(known, _)| known).filter(|known| **known == *topic);
            *last_taken = Some((known.unwrap_or_else(|| topic.into()), cx.now));
        }
    }

    /// Tells the backlogs that hold a client's first publish whether they delay anyone, if that is
    /// due. Returns whether one of them has been suspended, so that the publish may now pass.
    pub(crate) fn review_hold(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        sessions: &mut Sessions,
        client: ConnectedClient,
    ) -> bool {
        let (review, now) = (self.held.review(client.connection), cx.now);
        let first = cx.connections[client.connection].inbound().first_held();
        let Some(HeldPublish { message, since, .. }) = first.filter(|_| review.due <= now).cloned()
        else {
            return false;
        };
        review.due = now + REVIEW;
        let first = message.parts();
        self.plan(cx, topics, sessions, client.session, &first);
        let full = self.obstacles(cx, sessions, &first);
        let is_awaited = self.has_taker(cx, sessions, &first)
            || cx.with_fuel(SEARCH, |cx| self.has_taker_behind(cx, topics, sessions, client)).0
            || self.has_taker_for_unsent(cx, topics, sessions, client, (first, since));
        let awaited_since = &mut self.held.review(client.connection).awaited_since;
        *awaited_since = is_awaited.then(|| awaited_since.unwrap_or(now));
        // Holds that are too short to be reviewed one by one may have filled the time since the
        // last.
        let longest = now.since(since) + REVIEW;
        let wait =
            awaited_since.map(|since| SubscriberWait { longest, unbroken: now.since(since) });
        let suspensions =
            full.into_iter().map(|(it, why)| sessions.note_holding(cx, (it, why.limit), wait));
        suspensions.filter(|&is_suspended| is_suspended).count() > 0
    }

    /// Whether a subscriber with room is likely to wait for a publish that the client has yet to
    /// send. A client whose window is full sends nothing, so only what it sent earlier can show
    /// that.
    fn has_taker_for_unsent(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        sessions: &mut Sessions,
        client: ConnectedClient,
        (first, held_since): (MessageRef<'_>, Time),
    ) -> bool {
        let is_telling = |at| held_since.since(at) <= HABIT && cx.now.since(held_since) >= STUCK;
        let last_taken = self.held.review(client.connection).last_taken.clone();
        let Some((topic, _)) = last_taken.filter(|&(_, at)| is_telling(at)) else { return false };
        let message = MessageRef { topic: TopicName::from_checked(&topic), ..first };
        self.plan(cx, topics, sessions, client.session, &message);
        self.has_taker(cx, sessions, &message)
    }

    /// Whether a subscriber with room waits for one of a client's held publishes. The search goes
    /// on where the last one stopped, and stays at a publish that it has found.
    fn has_taker_behind(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        sessions: &mut Sessions,
        client: ConnectedClient,
    ) -> bool {
        let mut last = None::<Message>;
        while !cx.fuel.is_spent() {
            let is_alike = |it: &Message| {
                last.as_ref().is_some_and(|last| last.parts().topic == it.parts().topic)
            };
            let inbound = cx.connections[client.connection].inbound_mut();
            let Some(message) = inbound.search_held(is_alike) else { break };
            cx.fuel.spend(Fuel::UPDATE / 2);
            let parts = last.insert(message).parts();
            if rules::check_topic(
                sessions[client.session].access(),
                parts.topic,
                rules::flags(&parts),
            )
            .is_ok()
            {
                self.plan(cx, topics, sessions, client.session, &parts);
                if self.has_taker(cx, sessions, &parts) {
                    return true;
                }
            }
        }
        false
    }
}

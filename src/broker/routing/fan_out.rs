//! From one message to all its recipients, and to the retained messages.

use log::warn;

use super::Router;
use crate::broker::auth::Identity;
use crate::broker::base::{
    Actor, DropReason, Fuel, Lane, Origin, Receipt, Recipient, RoutedMessage, SessionId, TraceEvent,
};
use crate::broker::context::Context;
use crate::broker::sessions::{DeliveryOptions, Sessions};
use crate::broker::topics::{NewValue, Retained, Route, Target, Topics, WriteBack};
use crate::codec::{QoS, ReasonCode};
use crate::message::MessageRef;
use crate::shards::ShardSet;
use crate::topic::TopicName;

/// Stands for the current route, once that is a message's. Making one leaves no trace.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    publisher: SessionId,
    /// Whether some recipient may be out of room.
    pub(super) is_guarded: bool,
}

impl Router {
    /// Makes a message's recipients the current route.
    #[inline]
    pub(super) fn plan(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        sessions: &Sessions,
        publisher: SessionId,
        message: &MessageRef<'_>,
    ) -> Plan {
        self.find_route(cx, topics, publisher, message.topic);
        let may_queue = message.qos > QoS::AtMostOnce || cx.settings.upgrade_outgoing_qos;
        let is_guarded = may_queue && sessions.may_lack_room(cx.resources(), message.size());
        Plan { publisher, is_guarded }
    }

    #[inline]
    fn find_route(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        publisher: SessionId,
        topic: TopicName<'_>,
    ) {
        if !self.route.look_up(&mut topics.subscriptions, topic, publisher, &mut cx.fuel) {
            self.route.refill(&topics.subscriptions, publisher, &mut cx.fuel);
        }
    }

    /// Whether a message of the broker's own would reach anyone.
    pub(crate) fn is_subscribed(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        topic: TopicName<'_>,
    ) -> bool {
        self.find_route(cx, topics, SessionId::MAX, topic);
        self.route.is_matched()
    }

    /// The other shards that have a subscriber for a topic, outside of the shared groups.
    pub(crate) fn shards_for(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        topic: TopicName<'_>,
    ) -> ShardSet {
        self.find_route(cx, topics, SessionId::MAX, topic);
        self.route.shards()
    }

    /// What would become of a message of this QoS and size here, for each session that is
    /// subscribed to it outside of the shared groups.
    pub(crate) fn foretell(
        &mut self,
        cx: &mut Context<'_>,
        (topics, sessions): (&mut Topics, &mut Sessions),
        (topic, qos, size): (TopicName<'_>, QoS, usize),
    ) -> Receipt {
        let mut receipt = Receipt::default();
        self.find_route(cx, topics, SessionId::MAX, topic);
        for target in self.route.targets() {
            if let Recipient::Session(id) = target.recipient {
                let qos = cx.settings.delivery_qos(qos, target.qos);
                sessions.foretell(cx, (id, qos), (topic, size), &mut receipt);
            }
        }
        receipt
    }

    /// The reason code for a message of this size on the current route, before it is delivered.
    #[inline]
    pub(super) fn reason_code(
        &self,
        cx: &Context<'_>,
        sessions: &Sessions,
        qos: QoS,
        size: usize,
    ) -> ReasonCode {
        let is_missed_by_all = || {
            let (targets, shares) = (self.route.targets(), sessions.shares(cx.resources()));
            !targets.is_empty() && self.route.recipients().all(|it| shares.would_miss(it, size))
        };
        // As in Mosquitto, a PUBREC does not say that nobody is subscribed.
        let is_unmatched = qos == QoS::AtLeastOnce && !self.route.is_matched();
        match is_unmatched || sessions.overload().suspended() > 0 && is_missed_by_all() {
            true => ReasonCode::NoMatchingSubscribers,
            false => ReasonCode::Success,
        }
    }

    /// Hands a message to each recipient of its plan, and retains it if it asks for that.
    #[inline]
    pub(super) fn fan_out(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        sessions: &mut Sessions,
        (Plan { publisher, is_guarded }, origin): (Plan, Origin),
        message: &mut RoutedMessage<'_>,
    ) {
        message.number(cx.journal);
        message.is_will = origin == Origin::Will;
        if is_guarded && message.is_will && cx.budget.admits_will() {
            message.share(Lane::Reliable, cx.budget.wills(), cx.now);
        }
        if let Some(sampler) = &mut self.sampler {
            let name = sessions.table().get(publisher).map(|session| &**session.client_id());
            sampler.sample(message, publisher, name, cx.calendar.unix_millis(cx.now));
        }
        if cx.tracer.is_on() {
            trace_routing(cx, sessions, &self.route, (publisher, origin), message);
        }
        let (route, guard) = (&self.route, is_guarded.then_some(origin));
        with_publisher(cx, sessions, publisher, |cx, sessions| {
            hand_out(cx, sessions, (route, route.targets()), message, guard);
        });
        if message.retain {
            return self.retain(cx, (&mut topics.retained, sessions), publisher, message, origin);
        }
        if self.route.is_followed() {
            topics.retained.tell_followers(message, cx.date());
        }
        if !self.route.shards().is_empty() {
            self.export(cx, sessions, message, origin);
        }
    }

    /// Whether a message is not to be retained, or fits the budget. If neither, it counts as
    /// refused.
    #[inline]
    pub(super) fn can_retain(
        &mut self,
        cx: &mut Context<'_>,
        retained: &Retained,
        source: Option<&Identity>,
        message: &MessageRef<'_>,
    ) -> bool {
        let budget = cx.settings.retained_budget;
        if !message.retain || retained.has_room_for(message, source, budget) {
            return true;
        }
        cx.counters.refused += 1;
        if self.retained_warning.allows(cx.now) {
            warn!("Cannot retain {}: retained_budget ({budget} bytes) is used up.", message.topic);
        }
        false
    }

    #[inline]
    pub(super) fn retain(
        &mut self,
        cx: &mut Context<'_>,
        (retained, sessions): (&mut Retained, &mut Sessions),
        publisher: SessionId,
        message: &mut RoutedMessage<'_>,
        origin: Origin,
    ) {
        cx.fuel.spend(Fuel::UPDATE);
        let source = source(cx, sessions, publisher);
        // The old value goes even if the new one does not fit, because it is no longer true.
        let is_kept = !message.payload.is_empty()
            && (origin == Origin::Broker || self.can_retain(cx, retained, source, message));
        let may_be_followed = self.route.is_followed();
        if !is_kept && may_be_followed {
            retained.tell_followers(message, cx.date());
        }
        // Each shard publishes the figures under `$SYS` by itself.
        if retained.versions().is_some() && origin != Origin::Broker {
            let value = (message, source.cloned());
            return self.retain_everywhere(cx, (retained, sessions), value, is_kept, origin);
        }
        let write_back = match origin {
            Origin::Qos0Publisher => WriteBack::After(cx.now),
            _ => WriteBack::Now,
        };
        let topic = message.topic;
        let value = is_kept.then_some(NewValue { message, source, at: cx.date(), may_be_followed });
        retained.set(topic, value, write_back, cx.journal, cx.listeners);
    }
}

/// What is kept of the publisher with a retained message.
#[inline]
pub(super) fn source<'a>(
    cx: &Context<'_>,
    sessions: &'a Sessions,
    publisher: SessionId,
) -> Option<&'a Identity> {
    let session = cx.settings.check_retain_source.then(|| sessions.table().get(publisher))?;
    // The rules that came with a login end with its session, so they could not be asked later.
    session.filter(|session| session.granted().is_none()).map(|session| session.identity())
}

/// The QoS at which a target gets a message.
#[inline]
pub(super) fn qos_of(
    cx: &Context<'_>,
    sessions: &Sessions,
    target: &Target,
    message: &MessageRef<'_>,
) -> QoS {
    match target.recipient {
        Recipient::Group(id) if !sessions.groups()[id].is_reliable() => QoS::AtMostOnce,
        _ => cx.settings.delivery_qos(message.qos, target.qos),
    }
}

/// Gives a message to these targets of a route. With a `guard`, some of them may be out of room.
#[inline]
pub(super) fn hand_out(
    cx: &mut Context<'_>,
    sessions: &mut Sessions,
    (route, targets): (&Route, &[Target]),
    message: &mut RoutedMessage<'_>,
    guard: Option<Origin>,
) {
    for target in targets {
        let recipients = sessions.recipients();
        if !recipients.may_read(cx, target.recipient, message.topic) {
            cx.fuel.spend(1);
            recipients.trace(
                cx,
                TraceEvent::Dropped,
                target.recipient,
                message,
                DropReason::Denied,
            );
            continue;
        }
        let options = DeliveryOptions::new(
            qos_of(cx, sessions, target, message),
            message.retain && target.retain_as_published,
            route.subscription_ids(target),
        );
        sessions.deliver(cx, target.recipient, message, options, guard);
    }
}

/// Has a trace name the publisher of whatever `deliver` hands out.
#[inline(always)]
pub(super) fn with_publisher(
    cx: &mut Context<'_>,
    sessions: &mut Sessions,
    publisher: SessionId,
    deliver: impl FnOnce(&mut Context<'_>, &mut Sessions),
) {
    let is_traced = cx.tracer.is_on();
    if is_traced {
        cx.tracer.set_publisher(sessions.table().get(publisher).map(|it| it.client_id()));
    }
    deliver(cx, sessions);
    if is_traced {
        cx.tracer.set_publisher(None);
    }
}

#[cold]
fn trace_routing(
    cx: &mut Context<'_>,
    sessions: &Sessions,
    route: &Route,
    (publisher, origin): (SessionId, Origin),
    message: &MessageRef<'_>,
) {
    let publisher = sessions.table().get(publisher);
    let actor = publisher.map_or(Actor::Broker, |session| Actor::Client(session.client_id()));
    let mut note = |event, detail: &str| {
        cx.tracer.message(event, actor, Some(message), format_args!("{detail}"))
    };
    match (origin, actor) {
        (Origin::Will, _) => note(TraceEvent::Published, "as its will"),
        (Origin::Broker, _) => note(TraceEvent::Published, "by the broker"),
        (_, Actor::Broker) => note(TraceEvent::Published, "by an administrator"),
        _ => {}
    }
    match route.targets() {
        _ if !route.shards().is_empty() => {
            let shards = Vec::from_iter(route.shards().iter().map(|shard| shard.to_string()));
            note(TraceEvent::Forwarded, &format!("to shard {}", shards.join(", ")));
        }
        [] if route.is_followed() => {}
        [] if route.is_matched() => {
            note(TraceEvent::Unrouted, "its only subscriber is its publisher, with No Local");
        }
        [] => note(TraceEvent::Unrouted, "nobody is subscribed"),
        _ => {}
    }
}

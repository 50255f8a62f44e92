//! Whether a message whose publisher is waiting for an answer can be routed now.

use log::warn;

use super::Router;
use super::export::channels_to;
use super::fan_out::{Plan, qos_of, source};
use super::rules::{self, PublishRefusal};
use crate::broker::base::{Overflow, Recipient, SessionId};
use crate::broker::context::Context;
use crate::broker::sessions::{Limit, NoRoom, Sessions, caps_hold};
use crate::broker::topics::{Target, Topics};
use crate::codec::QoS;
use crate::journal::DiskState;
use crate::message::MessageRef;

/// Why a message has not been routed. Nothing was done with it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Rejection {
    Refused(PublishRefusal),
    /// The message is to be retained, and `retained_budget` is used up.
    RetainedBudget,
    /// The message can be routed once this limit leaves room.
    MustWait(Limit),
}

impl Router {
    /// Checks a message against the rules and the room, and finds its recipients.
    #[inline]
    pub(super) fn admit(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        sessions: &Sessions,
        publisher: SessionId,
        message: &MessageRef<'_>,
    ) -> Result<Plan, Rejection> {
        let session = sessions.table().get(publisher);
        let access = session.and_then(|session| session.access());
        rules::check_permission(cx.settings, access, message).map_err(Rejection::Refused)?;
        if !self.can_retain(cx, &topics.retained, source(cx, sessions, publisher), message) {
            return Err(Rejection::RetainedBudget);
        }
        let writes = message.retain || stores_packet_id(sessions, publisher, message.qos);
        let (recipient, no_room) = if writes && !cx.journal.takes_messages() {
            (Recipient::Session(publisher), NoRoom::STORE)
        } else {
            let plan = self.plan(cx, topics, sessions, publisher, message);
            let mut targets = self.route.targets().iter().take_while(|_| plan.is_guarded);
            let first = targets.find_map(|target| obstacle(cx, sessions, target, message));
            let channel = || self.full_channels(cx, sessions, message).next();
            match first.or_else(|| plan.is_guarded.then(channel)?) {
                Some(obstacle) => obstacle,
                None => return Ok(plan),
            }
        };
        // An operator's publish is not held. The operator is told at once.
        if session.is_some() {
            self.note_turned_away(cx, sessions, (recipient, no_room.limit), message.size());
        }
        Err(Rejection::MustWait(no_room.limit))
    }

    /// Whether [`admit`](Self::admit) is certain to pass a publisher's messages at this
    /// QoS that pass the rules, for as long as they are within the [headroom](Self::headroom) and,
    /// if they are retained, within the retained budget.
    #[inline]
    pub(super) fn admits_by_headroom(
        cx: &Context<'_>,
        sessions: &Sessions,
        publisher: SessionId,
        qos: QoS,
    ) -> bool {
        !caps_hold(cx.settings)
            && cx.journal.disk_for_messages() == DiskState::Ample
            && !stores_packet_id(sessions, publisher, qos)
    }

    /// How much can be queued on the current route before the budget or any backlog is full.
    #[inline]
    pub(super) fn headroom(&self, cx: &Context<'_>, sessions: &Sessions, retain: bool) -> usize {
        let (budget, shares) = (cx.budget.headroom() / 2, sessions.shares(cx.resources()));
        if !shares.may_reach(1) {
            return budget - cx.budget.queued().used() / 2;
        }
        let takers = self.route.targets().iter().filter(|it| !shares.would_miss(it.recipient, 0));
        let takers = takers.map(|target| target.recipient).chain(self.channels(sessions, retain));
        takers.map(|recipient| shares.of(recipient).left()).fold(budget, usize::min)
    }

    /// Every recipient on the current route that a message would have to wait for.
    pub(super) fn obstacles(
        &self,
        cx: &mut Context<'_>,
        sessions: &Sessions,
        message: &MessageRef<'_>,
    ) -> Vec<(Recipient, NoRoom)> {
        let mut all = self.target_obstacles(cx, sessions, message);
        all.extend(self.full_channels(cx, sessions, message));
        all
    }

    fn full_channels(
        &self,
        cx: &mut Context<'_>,
        sessions: &Sessions,
        message: &MessageRef<'_>,
    ) -> impl Iterator<Item = (Recipient, NoRoom)> {
        let (qos, size) = (message.qos, message.size());
        let channels = self.channels(sessions, message.retain);
        channels.filter_map(move |it| Some((it, sessions.lacks_room(cx, it, qos, size)?)))
    }

    /// As [`obstacles`](Self::obstacles), for a message that goes to no other shard.
    pub(super) fn target_obstacles(
        &self,
        cx: &mut Context<'_>,
        sessions: &Sessions,
        message: &MessageRef<'_>,
    ) -> Vec<(Recipient, NoRoom)> {
        let targets = self.route.targets().iter();
        targets.filter_map(|target| obstacle(cx, sessions, target, message)).collect()
    }

    /// Whether any recipient on the current route would be sent a message, or have it queued, if it
    /// were delivered now. Behind a full channel only the other shard can tell, so that is told of
    /// the topic.
    pub(super) fn has_taker(
        &self,
        cx: &mut Context<'_>,
        sessions: &mut Sessions,
        message: &MessageRef<'_>,
    ) -> bool {
        let has_room = |it| sessions.lacks_room(cx, it, message.qos, message.size()).is_none();
        if channels_to(self.route.shards()).any(has_room) {
            return true;
        } else if !self.route.shards().is_empty() {
            self.sample(cx, sessions, message.topic);
        }
        let all = sessions.recipients();
        self.route.targets().iter().any(|target| {
            let (recipient, qos) = (target.recipient, qos_of(cx, sessions, target, message));
            cx.fuel.spend(1);
            (all.is_online(recipient) || qos > QoS::AtMostOnce || cx.settings.queue_qos0_messages)
                && !all.has_ended(recipient)
                && !sessions.shares(cx.resources()).would_miss(recipient, message.size())
                && sessions.lacks_room(cx, recipient, qos, message.size()).is_none()
                && all.may_read(cx, recipient, message.topic)
        })
    }

    #[cold]
    pub(super) fn note_turned_away(
        &mut self,
        cx: &mut Context<'_>,
        sessions: &Sessions,
        (recipient, limit): (Recipient, Limit),
        size: usize,
    ) {
        if limit == Limit::Budget {
            cx.budget.turned_away(size, cx.now);
        }
        if self.hold_warning.allows(cx.now) {
            let (limit, name) = (limit.setting(), sessions.recipients().name(recipient));
            warn!("Publishers are being held back: {limit} leaves no room for {name}.");
        }
    }
}

/// Whether the store must remember a publish's packet id, so that a crash cannot repeat the
/// publish.
#[inline]
fn stores_packet_id(sessions: &Sessions, publisher: SessionId, qos: QoS) -> bool {
    qos == QoS::ExactlyOnce
        && sessions.table().get(publisher).is_some_and(|it| it.queue_key().is_some())
}

/// Why a publisher has to wait for a target, if it has to.
fn obstacle(
    cx: &mut Context<'_>,
    sessions: &Sessions,
    target: &Target,
    message: &MessageRef<'_>,
) -> Option<(Recipient, NoRoom)> {
    cx.fuel.spend(1);
    let (recipient, qos) = (target.recipient, qos_of(cx, sessions, target, message));
    let no_room = sessions.lacks_room(cx, recipient, qos, message.size())?;
    (no_room.policy == Overflow::Hold
        && sessions.recipients().may_read(cx, recipient, message.topic))
    .then_some((recipient, no_room))
}

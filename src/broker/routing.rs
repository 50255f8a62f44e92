//! From one published message to all its recipients, and to the retained store.

use log::warn;

use super::access::Identity;
use super::flow::admission::{self, Refusal};
use super::fuel::Fuel;
use super::hub::Hub;
use super::message::{Lane, Parcel, View};
use super::queue::Terms;
use super::retained::Retained;
use super::run::Run;
use super::session::SessionId;
use super::subscriptions::{Holder, Route, Subscriptions, Target};
use super::time::Throttle;
use super::{Overflow, Settings, Time};
use crate::codec::{Publish, QoS, ReasonCode};
use crate::topic::TopicName;

/// What is known by topic.
pub(super) struct Router {
    pub(super) subscriptions: Subscriptions,
    pub(super) retained: Retained,
    /// The number that the next message will get.
    pub(super) sequence: u64,
    route: Route,
    /// The targets that could not take a run whole.
    stragglers: Vec<Target>,
    retained_warning: Throttle,
}

/// A message whose recipients are known. Dropping this leaves no trace of it.
pub(super) struct Plan<'a> {
    router: &'a mut Router,
    publisher: SessionId,
    /// Whether some recipient may be out of room.
    guarded: bool,
}

/// How a message stands toward a recipient that has no room for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// Its publisher could have been held, was not, and is being acknowledged.
    Promised,
    /// There is no publisher to hold.
    Will,
    /// It was published at QoS 0, and only `upgrade_outgoing_qos` would queue it.
    Unpromised,
    /// It is the broker's own, and is retained whatever the budget.
    Broker,
}

impl Router {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            subscriptions: Subscriptions::default(),
            retained: Retained::default(),
            sequence: 1,
            route: Route::new(settings.allow_duplicate_messages),
            stragglers: Vec::new(),
            retained_warning: Throttle::default(),
        }
    }

    pub(super) fn reconfigure(&mut self, settings: &Settings) {
        self.route.allow_duplicates(settings.allow_duplicate_messages);
    }

    /// Finds the recipients of a message.
    #[inline]
    pub(super) fn plan(
        &mut self,
        hub: &mut Hub,
        publisher: SessionId,
        view: &View<'_>,
    ) -> Plan<'_> {
        if !self.look_up(view.topic, publisher, &mut hub.fuel) {
            self.reroute(publisher, &mut hub.fuel);
        }
        let queues = view.qos > QoS::AtMostOnce || hub.settings.upgrade_outgoing_qos;
        Plan { guarded: queues && admission::may_refuse(hub, view.size()), router: self, publisher }
    }

    /// Whether a topic has the current route. If not, [`reroute`](Self::reroute) makes it so.
    #[inline]
    pub(super) fn look_up(
        &mut self,
        topic: TopicName<'_>,
        publisher: SessionId,
        fuel: &mut Fuel,
    ) -> bool {
        self.subscriptions.look_up(topic, publisher, &self.route, fuel)
    }

    #[inline]
    pub(super) fn reroute(&mut self, publisher: SessionId, fuel: &mut Fuel) {
        self.subscriptions.reroute(publisher, &mut self.route, fuel);
    }

    /// The number of recipients on the current route. `None` if it cannot carry a run, because
    /// a session would get all of it twice, and not each message twice.
    #[inline]
    pub(super) fn fan_out(&self) -> Option<usize> {
        (!self.route.has_duplicates()).then_some(self.route.targets.len())
    }

    /// Whether every recipient on the current route may read a topic, as those of a run must.
    #[inline]
    pub(super) fn all_may_read(&self, hub: &Hub, topic: TopicName<'_>) -> bool {
        self.route.targets.iter().all(|target| hub.may_read(target.holder, topic))
    }

    /// What a PUBACK says of a message on the current route.
    #[inline]
    pub(super) fn outcome(&self) -> ReasonCode {
        if self.route.is_matched() {
            ReasonCode::Success
        } else {
            ReasonCode::NoMatchingSubscribers
        }
    }

    /// Hands a run, for which the budget has room, to each recipient on the current route.
    #[inline]
    pub(super) fn deliver_run(&mut self, hub: &mut Hub, run: &mut Run<'_>) {
        for target in &self.route.targets {
            let taken = match target.holder {
                Holder::Session(id) if self.route.subscription_ids(target).is_empty() => {
                    hub.sender(id).is_some_and(|mut to| to.forward(run, run.qos.min(target.qos)))
                }
                _ => false,
            };
            if !taken {
                self.stragglers.push(target.clone());
            }
        }
        if !self.stragglers.is_empty() {
            self.deliver_singly(hub, run);
        }
    }

    fn deliver_singly(&mut self, hub: &mut Hub, run: &Run<'_>) {
        let guarded = run.qos > QoS::AtMostOnce && admission::may_refuse(hub, 0);
        for Publish { topic, properties, payload, .. } in run.packets() {
            let (topic, qos) = (TopicName::from_checked(topic), run.qos);
            let view =
                View { topic, properties, payload, qos, retain: false, expires: Time::NEVER };
            let mut parcel = Parcel::new(view);
            parcel.number(&mut self.sequence);
            let guard = guarded.then_some(Standing::Promised);
            hand_out(hub, &self.route, &self.stragglers, &mut parcel, guard);
        }
        self.stragglers.clear();
    }

    /// Whether the message is not to be retained, or fits the budget. Warns if it does not.
    #[inline]
    pub(super) fn can_retain(
        &mut self,
        hub: &mut Hub,
        view: &View<'_>,
        publisher: SessionId,
    ) -> bool {
        let budget = hub.settings.retained_budget;
        if !view.retain || self.retained.has_room_for(view, source(hub, publisher), budget) {
            return true;
        }
        hub.counters.refused += 1;
        if self.retained_warning.allows(hub.now) {
            warn!("Cannot retain {}: retained_budget ({budget} bytes) is used up.", view.topic);
        }
        false
    }

    fn retain(&mut self, hub: &mut Hub, parcel: &Parcel<'_>, publisher: Option<SessionId>) {
        hub.fuel.spend(Fuel::UPDATE);
        let view = &parcel.view;
        // The old value goes even if the new one does not fit: it is no longer true.
        if view.payload.is_empty() || publisher.is_some_and(|id| !self.can_retain(hub, view, id)) {
            return self.retained.remove(view.topic);
        }
        let source = publisher.and_then(|id| source(hub, id));
        self.retained.insert(parcel.to_message(), view.topic, source);
    }
}

/// What is kept of the publisher with a retained message.
fn source(hub: &Hub, publisher: SessionId) -> Option<&Identity> {
    hub.settings.check_retain_source.then(|| &hub.sessions[publisher].identity)
}

impl Plan<'_> {
    /// The first recipient that the publisher would have to wait for.
    #[inline]
    pub(super) fn obstacle(&self, hub: &mut Hub, view: &View<'_>) -> Option<(Holder, Refusal)> {
        if !self.guarded {
            return None;
        }
        self.router.route.targets.iter().find_map(|target| {
            hub.fuel.spend(1);
            let qos = qos_of(hub, target, view);
            let refusal = admission::check(hub, target.holder, qos, view.size())?;
            (refusal.policy == Overflow::Hold && hub.may_read(target.holder, view.topic))
                .then_some((target.holder, refusal))
        })
    }

    /// Hands the message to each recipient, and retains it if it asks for that.
    #[inline]
    pub(super) fn deliver(self, hub: &mut Hub, parcel: &mut Parcel<'_>, standing: Standing) {
        let Self { router, guarded, publisher } = self;
        parcel.number(&mut router.sequence);
        if guarded && standing == Standing::Will && hub.budget.admits_will() {
            parcel.stored(Lane::Reliable, &hub.budget.wills, hub.now);
        }
        hand_out(hub, &router.route, &router.route.targets, parcel, guarded.then_some(standing));
        if parcel.view.retain {
            router.retain(hub, parcel, (standing != Standing::Broker).then_some(publisher));
        }
    }
}

/// With a `guard`, some of the targets may be out of room.
#[inline]
fn hand_out(
    hub: &mut Hub,
    route: &Route,
    targets: &[Target],
    parcel: &mut Parcel<'_>,
    guard: Option<Standing>,
) {
    for target in targets {
        if !hub.may_read(target.holder, parcel.view.topic) {
            hub.fuel.spend(1);
            continue;
        }
        let terms = Terms {
            qos: qos_of(hub, target, &parcel.view),
            retain: parcel.view.retain && target.retain_as_published,
            subscription_ids: route.subscription_ids(target),
            group: None,
        };
        if guard.is_none_or(|standing| {
            admission::make_room(hub, target.holder, terms.qos, parcel, standing)
        }) {
            match target.holder {
                Holder::Session(id) => hub.hand_to_session(id, parcel, terms),
                Holder::Group(id) => hub.hand_to_group(id, parcel, terms),
            }
        }
    }
}

#[inline]
fn qos_of(hub: &Hub, target: &Target, view: &View<'_>) -> QoS {
    match target.holder {
        Holder::Group(id) if !hub.groups[id].is_reliable() => QoS::AtMostOnce,
        _ => hub.qos_for(view.qos, target.qos),
    }
}

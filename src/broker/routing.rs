//! From one published message to all its recipients, and to the retained store.

use log::warn;

use super::flow::admission::{self, Refusal};
use super::fuel::Fuel;
use super::hub::Hub;
use super::message::{Lane, Parcel, View};
use super::queue::Terms;
use super::retained::Retained;
use super::session::SessionId;
use super::subscriptions::{Holder, Route, Subscriptions, Target};
use super::time::Throttle;
use super::{Overflow, Settings};
use crate::codec::QoS;

/// What is known by topic.
pub(super) struct Router {
    pub(super) subscriptions: Subscriptions,
    pub(super) retained: Retained,
    /// The number that the next message will get.
    pub(super) sequence: u64,
    route: Route,
    retained_warning: Throttle,
}

/// A message whose recipients are known. Dropping this leaves no trace of it.
pub(super) struct Plan<'a> {
    router: &'a mut Router,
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
}

impl Router {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            subscriptions: Subscriptions::default(),
            retained: Retained::default(),
            sequence: 1,
            route: Route::new(settings.allow_duplicate_messages),
            retained_warning: Throttle::default(),
        }
    }

    /// Finds the recipients of a message.
    #[inline]
    pub(super) fn plan(
        &mut self,
        hub: &mut Hub,
        publisher: SessionId,
        view: &View<'_>,
    ) -> Plan<'_> {
        self.subscriptions.resolve(view.topic, publisher, &mut self.route, &mut hub.fuel);
        let queues = view.qos > QoS::AtMostOnce || hub.settings.upgrade_outgoing_qos;
        Plan { guarded: queues && admission::may_refuse(hub, view.size()), router: self }
    }

    /// Whether the message is not to be retained, or fits the budget. Warns if it does not.
    #[inline]
    pub(super) fn can_retain(&mut self, hub: &mut Hub, view: &View<'_>) -> bool {
        let budget = hub.settings.retained_budget;
        if !view.retain || self.retained.has_room_for(view, budget) {
            return true;
        }
        hub.counters.refused += 1;
        if self.retained_warning.allows(hub.now) {
            warn!("Cannot retain {}: retained_budget ({budget} bytes) is used up.", view.topic);
        }
        false
    }

    fn retain(&mut self, hub: &mut Hub, parcel: &Parcel<'_>) {
        hub.fuel.spend(Fuel::UPDATE);
        // The old value goes even if the new one does not fit: it is no longer true.
        match parcel.view.payload.is_empty() || !self.can_retain(hub, &parcel.view) {
            true => self.retained.remove(parcel.view.topic),
            false => self.retained.insert(parcel.to_message(), parcel.view.topic),
        }
    }
}

impl Plan<'_> {
    /// Whether any subscription matches.
    #[inline]
    pub(super) fn matched(&self) -> bool {
        self.router.route.matched
    }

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
            (refusal.policy == Overflow::Hold).then_some((target.holder, refusal))
        })
    }

    /// Hands the message to each recipient, and retains it if it asks for that.
    #[inline]
    pub(super) fn deliver(self, hub: &mut Hub, parcel: &mut Parcel<'_>, standing: Standing) {
        let Self { router, guarded } = self;
        parcel.number(router.sequence);
        router.sequence += 1;
        if guarded && standing == Standing::Will && hub.budget.admits_will() {
            parcel.stored(Lane::Reliable, &hub.budget.wills, hub.now);
        }
        for target in &router.route.targets {
            let terms = Terms {
                qos: qos_of(hub, target, &parcel.view),
                retain: parcel.view.retain && target.retain_as_published,
                subscription_ids: router.route.subscription_ids(target),
                group: None,
            };
            if guarded && !admission::make_room(hub, target.holder, terms.qos, parcel, standing) {
                continue;
            }
            match target.holder {
                Holder::Session(id) => hub.hand_to_session(id, parcel, terms),
                Holder::Group(id) => hub.hand_to_group(id, parcel, terms),
            }
        }
        if parcel.view.retain {
            router.retain(hub, parcel);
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

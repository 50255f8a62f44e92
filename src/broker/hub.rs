//! The recipients of messages, and how one message is handed to one of them.

use log::warn;

use super::access::Realms;
use super::backlog::{BacklogId, Backlogs};
use super::budget::Budget;
use super::connection::Connections;
use super::flow::admission;
use super::fuel::Fuel;
use super::groups::{Fitness, GroupId, Groups};
use super::login::Challenges;
use super::message::{Lane, Parcel, View};
use super::out::{Extras, HIGH_WATER, Outlet, Output};
use super::queue::{Entry, Terms};
use super::routing::Standing;
use super::run::Run;
use super::session::{Session, SessionId, Sessions};
use super::stats::{Counters, DropReason};
use super::subscriptions::{Grant, Holder};
use super::time::Timers;
use super::{Settings, Time};
use crate::codec::{Ack, AckKind, Delivery, PacketId, Publish, QoS};
use crate::topic::TopicName;

/// All that a delivery can touch.
pub(super) struct Hub {
    pub(super) settings: Settings,
    /// The time that the caller last gave.
    pub(super) now: Time,
    /// What is left of the turn under way.
    pub(super) fuel: Fuel,
    pub(super) budget: Budget,
    pub(super) counters: Counters,
    pub(super) timers: Timers,
    pub(super) connections: Connections,
    pub(super) sessions: Sessions,
    pub(super) groups: Groups,
    pub(super) backlogs: Backlogs,
    pub(super) output: Output,
    pub(super) realms: Realms,
    pub(super) challenges: Challenges,
}

impl Hub {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            now: Time::ZERO,
            fuel: Fuel::SLICE,
            budget: Budget::new(&settings),
            counters: Counters::default(),
            timers: Timers::default(),
            connections: Connections::default(),
            sessions: Sessions::default(),
            groups: Groups::default(),
            backlogs: Backlogs::default(),
            output: Output::default(),
            realms: Realms::default(),
            challenges: Vec::new(),
            settings,
        }
    }

    /// The QoS at which a subscription gets a message.
    #[inline]
    pub(super) fn qos_for(&self, published: QoS, granted: QoS) -> QoS {
        if self.settings.upgrade_outgoing_qos { granted } else { published.min(granted) }
    }

    /// How a member of a group gets one of its messages.
    #[inline]
    pub(super) fn member_terms<'a>(
        &self,
        group: GroupId,
        grant: &'a Grant,
        view: &View<'_>,
    ) -> Terms<'a> {
        Terms {
            qos: self.qos_for(view.qos, grant.qos),
            retain: view.retain && grant.retain_as_published,
            subscription_ids: grant.id.as_slice(),
            group: Some(group),
        }
    }

    /// Sends a message to a session if it can take it now, and queues it if not.
    #[inline]
    pub(super) fn hand_to_session(
        &mut self,
        id: SessionId,
        parcel: &mut Parcel<'_>,
        terms: Terms<'_>,
    ) {
        match self.sender(id) {
            Some(mut sender) if sender.is_ready_for(terms.qos) => sender.send(parcel, terms, None),
            _ => self.enqueue(Holder::Session(id), parcel, terms),
        }
    }

    /// Sends a message to the next member of a group that has room, and queues it if none has.
    pub(super) fn hand_to_group(&mut self, id: GroupId, parcel: &mut Parcel<'_>, terms: Terms<'_>) {
        let Self { groups, sessions, connections, output, fuel, budget, .. } = self;
        let topic = parcel.view.topic;
        let fitness = |member| {
            let session = &mut sessions[member];
            let outlet = session.connection.map(|id| &mut connections[id].outlet);
            let free = session.backlog.is_none()
                && session.in_flight.has_room()
                && budget.admits_member(session.in_flight.copy_bytes());
            if free && outlet.as_ref().is_some_and(|outlet| outlet.has_room()) {
                fuel.spend(1);
                return if session.may_read(topic) { Fitness::Ready } else { Fitness::Barred };
            }
            fuel.spend(Fuel::UPDATE);
            session.benched = true;
            outlet.into_iter().for_each(|outlet| output.schedule(outlet));
            Fitness::Busy
        };
        match groups[id].pick(fitness) {
            Some((member, grant)) => {
                let terms = self.member_terms(id, &grant, &parcel.view);
                self.hand_to_session(member, parcel, terms);
            }
            None if groups[id].is_benched() => self.enqueue(Holder::Group(id), parcel, terms),
            None => self.divert(id, parcel),
        }
    }

    /// Gives a group's message, which the members with room may not read, to one that may. In the
    /// group's own backlog it would stand in their way.
    #[cold]
    pub(super) fn divert(&mut self, id: GroupId, parcel: &mut Parcel<'_>) {
        let mut seen = 0;
        let readers = self.groups[id].grants().inspect(|_| seen += 1).filter(|&(member, _)| {
            !self.sessions[member].has_ended() && self.sessions[member].may_read(parcel.view.topic)
        });
        let least_loaded = readers.min_by_key(|&(member, _)| {
            let session = &self.sessions[member];
            (session.connection.is_none(), session.backlog.map(|id| self.backlogs[id].bytes()))
        });
        self.fuel.spend(seen);
        let Some((member, grant)) = least_loaded else {
            return self.counters.dropped[DropReason::Denied] += 1;
        };
        let terms = self.member_terms(id, &grant, &parcel.view);
        // The operator's caps were held against the group's backlog, which this does not join.
        let holder = Holder::Session(member);
        if admission::make_room(self, holder, terms.qos, parcel, Standing::Promised) {
            self.hand_to_session(member, parcel, terms);
        }
    }

    /// Whether a holder may be given a topic. For a group that is: whether any member may.
    #[inline]
    pub(super) fn may_read(&self, holder: Holder, topic: TopicName<'_>) -> bool {
        !self.realms.are_restricted()
            || match holder {
                Holder::Session(id) => self.sessions[id].may_read(topic),
                Holder::Group(id) => {
                    self.groups[id].members().any(|member| self.sessions[member].may_read(topic))
                }
            }
    }

    /// The means to send to a session, if it is connected.
    #[inline]
    pub(super) fn sender(&mut self, id: SessionId) -> Option<Sender<'_>> {
        let session = &mut self.sessions[id];
        Some(Sender {
            outlet: &mut self.connections[session.connection?].outlet,
            session,
            output: &mut self.output,
            budget: &self.budget,
            qos0_budget: self.settings.qos0_budget,
            counters: &mut self.counters,
            fuel: &mut self.fuel,
            now: self.now,
        })
    }

    fn enqueue(&mut self, holder: Holder, parcel: &mut Parcel<'_>, terms: Terms<'_>) {
        let lane = Lane::from(terms.qos);
        let waits = lane == Lane::Reliable || self.settings.queue_qos0_messages;
        let ended = matches!(holder, Holder::Session(id) if self.sessions[id].has_ended());
        if ended || !waits && !self.is_online(holder) {
            return;
        }
        self.fuel.spend(2);
        let meter = match lane {
            Lane::Reliable => &self.budget.queued,
            Lane::Lossy if self.make_qos0_room(holder, parcel.view.size()) => &self.budget.qos0,
            Lane::Lossy => return,
        };
        let entry = Entry::new(parcel.stored(lane, meter, self.now), terms);
        if let Holder::Session(id) = holder
            && let Some(connection) = self.sessions[id].connection
        {
            let outlet = &mut self.connections[connection].outlet;
            outlet.inflow += if outlet.is_blocked() { 0 } else { entry.size() };
            self.output.schedule(outlet);
        }
        let backlog = self.open_backlog(holder);
        self.backlogs.push(backlog, lane, entry, &mut self.timers);
    }

    /// Drops the oldest QoS 0 messages as needed for a new one. False if it must go itself.
    fn make_qos0_room(&mut self, holder: Holder, size: usize) -> bool {
        let (cap, budget) = (self.settings.max_qos0_bytes, self.settings.qos0_budget);
        let mut dropped = self.backlogs.shed_qos0(&self.budget, budget);
        let mut fits = self.budget.qos0.used() < budget;
        if let Some(backlog) = self.backlog_of(holder) {
            let offline_cap = self.settings.max_queued_messages.filter(|_| !self.is_online(holder));
            let lossy = &mut self.backlogs[backlog].lossy;
            fits &= offline_cap.is_none_or(|cap| lossy.len() < cap);
            dropped += lossy.trim_to(cap.saturating_sub(size));
        }
        dropped += u64::from(!fits);
        if dropped > 0 {
            self.count_drops(holder, DropReason::Qos0, dropped, "max_qos0_bytes or qos0_budget");
        }
        fits
    }

    /// Counts messages that a limit cost, and tells the log once for each backlog.
    pub(super) fn count_drops(&mut self, holder: Holder, why: DropReason, count: u64, limit: &str) {
        self.counters.dropped[why] += count;
        if let Some(backlog) = self.backlog_of(holder)
            && !std::mem::replace(&mut self.backlogs[backlog].dropping, true)
        {
            warn!(
                "Outgoing messages are being dropped for {}: {limit} is reached.",
                self.name(holder)
            );
        }
    }

    pub(super) fn is_online(&self, holder: Holder) -> bool {
        match holder {
            Holder::Session(id) => self.sessions[id].connection.is_some(),
            Holder::Group(id) => self.groups[id].online > 0,
        }
    }

    pub(super) fn name(&self, holder: Holder) -> String {
        match holder {
            Holder::Session(id) => format!("client {}", self.sessions[id].identity.client_id),
            Holder::Group(id) => format!("shared group {}", self.groups[id].name),
        }
    }

    #[inline]
    pub(super) fn backlog_of(&self, holder: Holder) -> Option<BacklogId> {
        match holder {
            Holder::Session(id) => self.sessions[id].backlog,
            Holder::Group(id) => self.groups[id].backlog,
        }
    }

    #[inline]
    pub(super) fn open_backlog(&mut self, holder: Holder) -> BacklogId {
        let slot = match holder {
            Holder::Session(id) => &mut self.sessions[id].backlog,
            Holder::Group(id) => &mut self.groups[id].backlog,
        };
        self.backlogs.open(slot, holder, &self.budget)
    }

    pub(super) fn close_backlog_if_empty(&mut self, holder: Holder) {
        let slot = match holder {
            Holder::Session(id) => &mut self.sessions[id].backlog,
            Holder::Group(id) => &mut self.groups[id].backlog,
        };
        self.backlogs.close_if_empty(slot, &mut self.timers);
    }

    /// Drops a backlog's expired messages, for as long as the fuel lasts.
    pub(super) fn expire_messages(&mut self, id: BacklogId) {
        let expired = self.backlogs.expire(id, self.now, &mut self.fuel, &mut self.timers);
        let holder = self.backlogs[id].holder;
        self.count_expired(holder, expired);
        self.close_backlog_if_empty(holder);
        if let Holder::Session(session) = holder {
            self.wake(session);
        }
    }

    /// Counts expired messages, given by lane.
    pub(super) fn count_expired(&mut self, holder: Holder, [lossy, reliable]: [u64; 2]) {
        self.counters.dropped[DropReason::Expired] += lossy + reliable;
        if let Holder::Session(id) = holder {
            self.sessions[id].in_flight.skip_ids(reliable);
        }
    }

    /// Has the session served soon, if it is connected and anything waits for it.
    #[inline]
    pub(super) fn wake(&mut self, id: SessionId) {
        let session = &self.sessions[id];
        if let Some(connection) = session.connection.filter(|_| session.is_behind()) {
            self.output.schedule(&mut self.connections[connection].outlet);
        }
    }
}

/// A connected session, and what sending to it needs.
pub(super) struct Sender<'a> {
    pub(super) session: &'a mut Session,
    pub(super) outlet: &'a mut Outlet,
    output: &'a mut Output,
    budget: &'a Budget,
    qos0_budget: usize,
    counters: &'a mut Counters,
    fuel: &'a mut Fuel,
    now: Time,
}

impl Sender<'_> {
    /// Whether a new message can go at once, with nothing to overtake.
    #[inline]
    pub(super) fn is_ready_for(&self, qos: QoS) -> bool {
        self.session.backlog.is_none()
            && self.outlet.has_room()
            && (qos == QoS::AtMostOnce || self.session.in_flight.has_room())
    }

    /// Commits a whole run to the connection, if none of it would have to be changed or kept.
    #[inline]
    pub(super) fn forward(&mut self, run: &mut Run<'_>, qos: QoS) -> bool {
        let reliable = qos > QoS::AtMostOnce;
        if !self.is_ready_for(qos)
            || self.outlet.has_aliases()
            || self.session.mount().is_some()
            || reliable && self.session.is_lasting()
        {
            return false;
        }
        let (bytes, shape) = run.layout(self.outlet.version, qos);
        let in_flight = &mut self.session.in_flight;
        if !self.outlet.takes(shape.longest)
            || reliable && !in_flight.reserve(shape.count, shape.payload_bytes)
        {
            return false;
        }
        if reliable && in_flight.len() == 0 {
            self.outlet.last_progress = self.now;
        }
        self.output.append(self.outlet, |chunk| {
            let start = chunk.len();
            chunk.extend_from_slice(bytes);
            for slot in &shape.slots {
                let id = in_flight.free_id();
                chunk[start + slot.id_at as usize..][..2].copy_from_slice(&id.get().to_be_bytes());
                in_flight.sent(id, qos, slot.payload_len as usize, None);
            }
        });
        self.counters.sent += shape.count as u64;
        self.counters.payload_sent += shape.payload_bytes as u64;
        self.fuel.spend_bytes(bytes.len());
        true
    }

    /// Gives up on a message, as if it had been sent and acknowledged.
    #[cold]
    pub(super) fn pass_over(&mut self, why: DropReason, qos: QoS, earlier: Option<PacketId>) {
        self.counters.dropped[why] += 1;
        match (qos, earlier) {
            // The client may have it, and would take the id's next message for a repeat.
            (QoS::ExactlyOnce, Some(id)) => {
                self.session.in_flight.await_completion(id);
                self.output.ack(self.outlet, Ack::new(AckKind::PubRel, id));
            }
            (QoS::AtMostOnce, _) | (_, Some(_)) => {}
            (_, None) => self.session.in_flight.skip_ids(1),
        }
    }

    /// Commits a message to the connection, under `earlier` if it has been sent before.
    #[inline]
    pub(super) fn send(
        &mut self,
        parcel: &mut Parcel<'_>,
        terms: Terms<'_>,
        earlier: Option<PacketId>,
    ) {
        let Self { session, outlet, budget, now, .. } = self;
        let View { topic, properties, payload, expires, .. } = parcel.view;
        let lane = Lane::from(terms.qos);
        let (delivery, meter) = match (lane, earlier) {
            (Lane::Lossy, _) => (Delivery::AT_MOST_ONCE, &budget.qos0),
            (_, Some(id)) => (Delivery::new(terms.qos, id).repeated(), &budget.queued),
            (_, None) => (Delivery::new(terms.qos, session.in_flight.free_id()), &budget.queued),
        };
        self.fuel.spend_bytes(payload.len().min(HIGH_WATER));
        // A chain can hold one message of any size, which only the budget bounds.
        if lane == Lane::Lossy
            && parcel.view.size() > HIGH_WATER
            && !parcel.is_kept(lane)
            && meter.used() >= self.qos0_budget
        {
            self.counters.dropped[DropReason::Qos0] += 1;
            return;
        }

        let unmounted = session.access.as_ref().and_then(|access| access.unmounted(topic));
        let topic = unmounted.unwrap_or(topic.as_bytes());
        let publish = Publish { delivery, retain: terms.retain, topic, properties, payload };
        let seconds_left = (expires != Time::NEVER).then(|| expires.seconds_left(*now));
        let extras = Extras { subscription_ids: terms.subscription_ids, seconds_left };
        if !self.output.publish(outlet, publish, extras, || parcel.stored(lane, meter, *now)) {
            return self.pass_over(DropReason::TooLarge, terms.qos, earlier);
        }
        self.counters.sent += 1;
        self.counters.payload_sent += payload.len() as u64;

        if let Some(id) = delivery.id() {
            if session.in_flight.len() == 0 {
                outlet.last_progress = *now;
            }
            let may_go_again = session.is_lasting() || terms.returns_to().is_some();
            let copy = may_go_again.then(|| Entry::new(parcel.stored(lane, meter, *now), terms));
            session.in_flight.sent(id, terms.qos, payload.len(), copy);
        }
    }
}

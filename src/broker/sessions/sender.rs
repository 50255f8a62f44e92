//! Committing messages to one connected session.

use std::fmt;

use super::groups::Groups;
use super::misses::UnsavedMisses;
use super::queue::{DeliveryOptions, Entry};
use super::recipients::Recipients;
use super::session::Session;
use crate::broker::base::run::{Run, RunFormat, RunMessage};
use crate::broker::base::{
    Actor, Budget, Claim, Counters, DropReason, Extras, Fuel, Lane, Recipient, RoutedMessage,
    SHARE_FROM, SessionId, Settings, TraceEvent, Tracer,
};
use crate::broker::context::Context;
use crate::broker::link::{HIGH_WATER, Writer};
use crate::codec::{Ack, AckKind, Delivery, PacketId, Publish, QoS};
use crate::journal::Journal;
use crate::journal::record::{Key, Record};
use crate::message::MessageRef;
use crate::time::Time;

/// A connected session, and what sending to it needs.
pub(super) struct Sender<'a> {
    id: SessionId,
    pub(super) session: &'a mut Session,
    pub(super) groups: &'a Groups,
    unsaved_misses: &'a mut UnsavedMisses,
    writer: Writer<'a>,
    journal: &'a mut Journal,
    tracer: &'a mut Tracer,
    budget: &'a Budget,
    pub(super) settings: &'a Settings,
    counters: &'a mut Counters,
    fuel: &'a mut Fuel,
    now: Time,
}

impl<'a> Sender<'a> {
    /// `None` if the session is offline.
    #[inline]
    pub(super) fn to(
        all: &'a mut Recipients,
        cx: &'a mut Context<'_>,
        id: SessionId,
    ) -> Option<Self> {
        let session = &mut all.sessions[id];
        Some(Self {
            id,
            writer: cx.connections.writer(session.connection?),
            session,
            groups: &all.groups,
            unsaved_misses: &mut all.unsaved_misses,
            journal: cx.journal,
            tracer: cx.tracer,
            budget: cx.budget,
            settings: cx.settings,
            counters: cx.counters,
            fuel: &mut cx.fuel,
            now: cx.now,
        })
    }

    /// Whether the store is too far behind to be given more for this session. If so, the session
    /// is woken when the store has caught up.
    pub(super) fn awaits_disk(&mut self) -> bool {
        let behind = self.session.queue_key().is_some() && self.journal.is_congested();
        if behind {
            self.writer.gate(self.journal.request_sync());
        }
        behind
    }

    /// Whether a new message at this QoS can go at once, with nothing to overtake.
    #[inline]
    pub(super) fn is_ready_for(&self, qos: QoS) -> bool {
        self.session.backlog.is_none()
            && !self.session.losses.is_suspended()
            && self.writer.has_room()
            && (qos == QoS::AtMostOnce || self.session.in_flight.has_room(self.settings))
    }

    /// Whether this message can go at once. Each chain gets its own copy of a topic, so a long
    /// topic reaches a crowd through their backlogs, a few in each turn.
    #[inline]
    pub(super) fn takes_now(&self, message: &MessageRef<'_>, qos: QoS) -> bool {
        self.is_ready_for(qos)
            && (message.topic.as_bytes().len() < SHARE_FROM || !self.writer.is_overfull())
            && (qos == QoS::AtMostOnce
                || !self.journal.is_enabled()
                || self.has_memory_for(message))
    }

    /// With a store only the disk limits a backlog, so this check is what bounds a session's
    /// copies.
    #[inline]
    pub(super) fn has_memory_for(&self, message: &MessageRef<'_>) -> bool {
        let claim = Claim { bytes: self.session.in_flight.copy_bytes(), online: true };
        self.budget.admits(claim, message.size())
    }

    /// Whether the connection can take a message that has been waiting.
    #[inline]
    pub(super) fn wants_backlog(&self) -> bool {
        self.writer.wants_backlog()
    }

    /// Commits a whole run to the connection, if it can all go now and none of it has to be kept.
    #[inline]
    pub(super) fn forward(&mut self, run: &mut Run<'_>, options: DeliveryOptions<'_>) -> bool {
        let DeliveryOptions { qos, retain, subscription_ids, .. } = options;
        let (reliable, longest) = (qos > QoS::AtMostOnce, run.longest(subscription_ids.len()));
        let is_own = !subscription_ids.is_empty()
            || self.writer.has_aliases()
            || self.session.mount().is_some();
        // Packets that are encoded for this session alone are not shared, and must not swell a
        // chain.
        let is_too_large =
            || longest >= SHARE_FROM || 5 * subscription_ids.len() * run.len() > HIGH_WATER / 2;
        if !self.is_ready_for(qos)
            || self.session.is_webhook
            || self.tracer.follows(self.writer.id())
            || !self.writer.takes(longest)
            || is_own && is_too_large()
            || reliable && self.session.is_persistent()
            || reliable
                && !self.session.in_flight.reserve(run.len(), run.payload_bytes(), self.settings)
        {
            return false;
        }
        let Session { in_flight, access, .. } = self.session;
        if reliable && in_flight.len() == 0 {
            self.writer.note_progress(self.now);
        }
        let mut next_id = |payload_len| {
            let id = in_flight.free_id();
            in_flight.sent(id, qos, payload_len);
            id
        };
        if is_own {
            for RunMessage { topic, properties, payload, expiry } in run.messages() {
                let delivery = if reliable {
                    Delivery::new(qos, next_id(payload.len()))
                } else {
                    Delivery::AT_MOST_ONCE
                };
                let topic =
                    access.as_ref().and_then(|it| it.unmounted(topic)).unwrap_or(topic.as_bytes());
                let publish = Publish { delivery, retain, topic, properties, payload };
                let extras = Extras { subscription_ids, seconds_left: expiry };
                self.writer
                    .publish(publish, extras, || unreachable!("each tail is too short to share"));
            }
            self.fuel.spend(run.len() * (1 + subscription_ids.len() / 4));
            self.fuel.spend_bytes(run.payload_bytes());
        } else {
            let format = RunFormat { is_v5: self.writer.version().is_v5(), qos, retain };
            let len =
                self.writer.publishes(qos, run.len(), |chunk| run.copy_to(chunk, format, next_id));
            self.fuel.spend_bytes(len);
        }
        self.counters.payload_sent += run.payload_bytes() as u64;
        true
    }

    /// Takes a message out of the queue that the journal has it in, waiting or sent as `earlier`.
    #[inline]
    pub(super) fn log_dequeue(
        &mut self,
        message: &RoutedMessage<'_>,
        options: DeliveryOptions<'_>,
        earlier: Option<PacketId>,
    ) {
        let message = (message.sequence(), message.size());
        self.session.log_delivered(self.journal, options.queue_key, earlier, message);
    }

    /// Gives up on a message, as if it had been sent and acknowledged.
    #[cold]
    pub(super) fn skip(
        &mut self,
        why: DropReason,
        message: &RoutedMessage<'_>,
        options: DeliveryOptions<'_>,
        earlier: Option<PacketId>,
    ) {
        self.counters.dropped[why] += 1;
        let is_stored = self.session.queue_key().is_some();
        let recipient = (Recipient::Session(self.id), &mut self.session.losses);
        self.unsaved_misses.add(recipient, is_stored, (why, 1), self.now);
        self.trace(TraceEvent::Dropped, message, format_args!("{why}"));
        self.log_dequeue(message, options, earlier);
        match (options.qos, earlier) {
            // The client may have the message, and would take the id's next one for a repeat.
            (QoS::ExactlyOnce, Some(id)) => {
                self.session.in_flight.await_completion(id);
                self.session.log_change(self.journal, |session| Record::Release { session, id });
                self.writer.ack(Ack::new(AckKind::PubRel, id), self.session.commit, self.tracer);
            }
            (QoS::AtMostOnce, _) | (_, Some(_)) => {}
            (_, None) => self.session.in_flight.skip_ids(1),
        }
    }

    /// Commits a message to the connection, under the id `earlier` if it has been sent before.
    #[inline]
    pub(super) fn send(
        &mut self,
        message: &mut RoutedMessage<'_>,
        options: DeliveryOptions<'_>,
        earlier: Option<PacketId>,
    ) {
        let Self { session, writer, budget, now, .. } = self;
        let MessageRef { topic, properties, payload, expires, .. } = **message;
        let lane = Lane::from(options.qos);
        let (delivery, meter) = match (lane, earlier) {
            (Lane::Lossy, _) => (Delivery::AT_MOST_ONCE, budget.qos0()),
            (_, Some(id)) => (Delivery::new(options.qos, id).repeated(), budget.queued()),
            (_, None) => (Delivery::new(options.qos, session.in_flight.free_id()), budget.queued()),
        };
        self.fuel.spend_bytes(payload.len().min(HIGH_WATER));
        self.fuel.spend(options.subscription_ids.len() / 4);
        // A chain can hold one message of any size, which only the budget bounds.
        if lane == Lane::Lossy
            && message.size() > HIGH_WATER
            && !message.is_owned(lane)
            && meter.used() >= self.settings.qos0_budget
        {
            return self.skip(DropReason::Qos0, message, options, earlier);
        }

        let start = writer.unsent();
        let unmounted = session.access.as_ref().and_then(|access| access.unmounted(topic));
        let topic = unmounted.unwrap_or(topic.as_bytes());
        let publish = Publish { delivery, retain: options.retain, topic, properties, payload };
        let seconds_left = (expires != Time::NEVER).then(|| expires.seconds_left(*now));
        let extras = Extras { subscription_ids: options.subscription_ids, seconds_left };
        if !writer.publish(publish, extras, || message.share(lane, meter, *now)) {
            return self.skip(DropReason::TooLarge, message, options, earlier);
        }
        if self.tracer.is_on() {
            let sent = MessageRef { qos: options.qos, retain: options.retain, ..**message };
            self.trace(TraceEvent::Sent, &sent, format_args!("{delivery}"));
        }
        self.counters.payload_sent += payload.len() as u64;

        let mut options = options;
        if self.journal.is_enabled() {
            options.queue_key = self.log_sent(message, options, delivery, start);
        }
        if let Some(id) = delivery.id() {
            let Self { session, writer, budget, now, .. } = self;
            if session.in_flight.len() == 0 {
                writer.note_progress(*now);
            }
            session.in_flight.sent(id, options.qos, payload.len());
            if session.is_persistent() || options.returns_to().is_some() {
                let copy = Entry::new(message.share(lane, budget.queued(), *now), options);
                session.in_flight.keep(id, copy, budget.queued());
            }
        }
    }

    #[cold]
    fn trace(&mut self, event: TraceEvent, message: &MessageRef<'_>, detail: fmt::Arguments<'_>) {
        self.tracer.message(event, Actor::Client(self.session.client_id()), Some(message), detail);
    }

    /// Journals a PUBLISH that begins at `start` in the chain, and gates it if it must wait for the
    /// disk. Returns the queue key that the message is under from now on.
    ///
    /// QoS 1 may be repeated after a crash, so it does not wait. QoS 0 waits only if it comes from
    /// the disk, and not while nothing can be written, when consumers must still drain.
    #[inline]
    fn log_sent(
        &mut self,
        message: &mut RoutedMessage<'_>,
        options: DeliveryOptions<'_>,
        delivery: Delivery,
        start: usize,
    ) -> Option<Key> {
        let own = self.session.queue_key().filter(|_| delivery.id().is_some());
        let stays = delivery.is_repeat() || own.is_none() && options.returns_to().is_some();
        if !stays {
            self.log_dequeue(message, options, None);
        }
        if let Some(own) = own.filter(|_| !stays) {
            let group = options.group.and_then(|id| self.groups.key_of(id, message.sequence()));
            let item = message.write_item(self.journal, options.to_stored(group), self.now);
            self.journal.log_enqueue(own, delivery.id(), item);
        }
        if options.qos == QoS::ExactlyOnce {
            if !stays && own.or(options.queue_key).is_some() {
                self.session.commit = self.journal.request_sync();
            }
            let routed = Some(self.journal.last_receive()).filter(|_| !self.journal.is_failing());
            self.writer.gate_from(start, self.session.commit.max(routed.unwrap_or_default()));
        } else if options.qos == QoS::AtMostOnce
            && options.queue_key.is_some()
            && !self.journal.is_failing()
        {
            self.writer.gate_from(start, self.journal.request_sync());
        }
        if stays { options.queue_key } else { own }
    }
}

//! Routing a [`Run`]: how long one may get, and handing it to the recipients on the current route.

use super::Router;
use super::fan_out::{hand_out, source, with_publisher};
use super::publish::OwedAck;
use crate::broker::base::run::{self, Run, RunFormat};
use crate::broker::base::{
    Fuel, Origin, Recipient, RoutedMessage, SHARE_FROM, SessionId, SharedMessage,
};
use crate::broker::context::Context;
use crate::broker::link::{ConnectedClient, HIGH_WATER, MAX_UNFLUSHED};
use crate::broker::sessions::{DeliveryOptions, ENTRY_SIZE, Sessions};
use crate::broker::topics::{Route, Target, Topics};
use crate::codec::{Ack, QoS, ReasonCode, Verdict};
use crate::topic::TopicName;

// No chain may grow far past its high-water mark through one run.
const _: () = assert!(run::MAX_BYTES == HIGH_WATER / 2);

/// What a run may still grow by. The default admits nothing.
#[derive(Default)]
pub(crate) struct RunLimit {
    bytes: usize,
    packets: usize,
    /// Whether a large packet is better shared between its recipients than copied to each.
    shares: bool,
}

impl RunLimit {
    /// Counts a packet of this size, if it may join the run.
    #[inline]
    pub(crate) fn admits(&mut self, len: usize) -> bool {
        let fits = len <= self.bytes && self.packets > 0 && !(self.shares && len > SHARE_FROM);
        if fits {
            (self.bytes, self.packets) = (self.bytes - len, self.packets - 1);
        }
        fits
    }
}

impl Router {
    /// Whether a publisher's messages at this QoS can be routed as runs now.
    #[inline]
    pub(crate) fn takes_runs(
        cx: &Context<'_>,
        sessions: &Sessions,
        publisher: SessionId,
        qos: QoS,
    ) -> bool {
        !cx.settings.upgrade_outgoing_qos
            && (qos == QoS::AtMostOnce || Self::admits_by_headroom(cx, sessions, publisher, qos))
    }

    /// Whether a topic has the current route, and the same readers on it as the run so far. If it
    /// has not, [`begin_run`](Self::begin_run) gives it its own.
    #[inline]
    pub(crate) fn continues_run(
        &self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        sessions: &Sessions,
        (publisher, topic): (SessionId, TopicName<'_>),
    ) -> bool {
        let is_restricted = cx.listeners.are_restricted();
        if is_restricted && !self.route.has_duplicates() {
            cx.fuel.spend(self.route.targets().len());
        }
        self.route.look_up(&mut topics.subscriptions, topic, publisher, &mut cx.fuel)
            && (!is_restricted
                || readers(cx, sessions, &self.route, topic).eq(self.readers.iter().copied()))
    }

    /// Makes the current route that of the topic that was last given to
    /// [`continues_run`](Self::continues_run).
    #[inline]
    pub(crate) fn begin_run(
        &mut self,
        cx: &mut Context<'_>,
        topics: &Topics,
        sessions: &Sessions,
        (publisher, topic): (SessionId, TopicName<'_>),
    ) {
        self.route.refill(&topics.subscriptions, publisher, &mut cx.fuel);
        if cx.listeners.are_restricted() {
            self.readers.clear();
            self.readers.extend(readers(cx, sessions, &self.route, topic));
        }
    }

    /// The limit for a new run on the current route: one turn's work, and what could be queued
    /// before any publish would have to be held.
    #[inline]
    pub(crate) fn run_limit(
        &self,
        cx: &Context<'_>,
        topics: &Topics,
        sessions: &Sessions,
        publisher: SessionId,
        RunFormat { qos, retain, .. }: RunFormat,
    ) -> RunLimit {
        // A session that is a target twice would get the whole run twice, and not each message
        // twice.
        if self.route.has_duplicates() {
            return RunLimit::default();
        }
        let (targets, ids) = (self.route.targets(), self.route.id_count());
        // Under an ACL, each member of a group may have to be asked about each message.
        let members = |target: &Target| match target.recipient {
            Recipient::Group(id) => sessions.groups()[id].len(),
            _ => 0,
        };
        let asked =
            if cx.listeners.are_restricted() { targets.iter().map(members).sum() } else { 0 };
        let (steps, bytes) = (targets.len() + asked + ids, cx.connections.water() / 2);
        let mut limit = RunLimit { bytes, packets: Fuel::INPUT.steps(), shares: targets.len() > 1 };
        // The usual case is spared the divisions.
        if steps > MAX_UNFLUSHED / run::MAX_BYTES / 16 {
            limit.bytes = bytes.min(cx.connections.max_unflushed() / targets.len());
            limit.packets = Fuel::INPUT.steps() / steps;
        }
        if qos == QoS::AtMostOnce {
            return limit;
        }
        if retain {
            let (source, budget) = (source(cx, sessions, publisher), cx.settings.retained_budget);
            let (packets, bytes) = topics.retained.certain_room(source, budget);
            (limit.packets, limit.bytes) = (limit.packets.min(packets), limit.bytes.min(bytes));
        }
        let half = self.headroom(cx, sessions, retain) / 2;
        let overhead =
            SharedMessage::OVERHEAD + targets.len() * ENTRY_SIZE + ids * size_of::<u32>();
        if half / run::MAX_BYTES < overhead {
            (limit.bytes, limit.packets) =
                (limit.bytes.min(half), limit.packets.min(half / overhead));
        }
        limit
    }

    /// Routes a run that is within its limit, and acknowledges its packets once the store has all
    /// that this has written.
    #[inline]
    pub(crate) fn publish_run(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        sessions: &mut Sessions,
        client: ConnectedClient,
        run: &mut Run<'_>,
    ) {
        if let Some(sampler) = &mut self.sampler {
            let (name, at) =
                (sessions[client.session].client_id(), cx.calendar.unix_millis(cx.now));
            sampler.sample_run(run, client.session, name, at);
        }
        let qos = run.format().qos;
        if qos == QoS::AtMostOnce {
            return self.fan_out_run(cx, topics, sessions, client.session, run);
        }
        self.note_routed(cx, sessions, client, || {
            run.messages().next().map(|it| it.topic.as_bytes())
        });
        let (owed, code) = (OwedAck::new(cx.journal, qos), self.reason_code(cx, sessions, qos, 0));
        if owed.comes_first {
            acknowledge(cx, client, run, &owed, code);
        }
        self.fan_out_run(cx, topics, sessions, client.session, run);
        if !owed.comes_first {
            acknowledge(cx, client, run, &owed, code);
        }
    }

    #[inline]
    pub(super) fn fan_out_run(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        sessions: &mut Sessions,
        publisher: SessionId,
        run: &mut Run<'_>,
    ) {
        let RunFormat { qos, retain, .. } = run.format();
        for (at, target) in self.route.targets().iter().enumerate() {
            let is_done = match target.recipient {
                // A trace is told of each message that is withheld.
                _ if self.readers.get(at) == Some(&false) => !cx.tracer.is_on(),
                // A member's own copies must stay in step with those that its group gives it.
                Recipient::Session(id)
                    if self.route.has_groups() && sessions.groups().of(id).next().is_some() =>
                {
                    false
                }
                Recipient::Session(id) => {
                    let (retain, ids) =
                        (retain && target.retain_as_published, self.route.subscription_ids(target));
                    sessions.forward_run(
                        cx,
                        id,
                        run,
                        DeliveryOptions::new(qos.min(target.qos), retain, ids),
                    )
                }
                _ => false,
            };
            if !is_done {
                self.stragglers.push(target.clone());
            }
        }
        if retain || !self.stragglers.is_empty() {
            with_publisher(cx, sessions, publisher, |cx, sessions| {
                self.deliver_singly(cx, topics, sessions, publisher, run);
            });
        }
        if !retain && self.route.is_followed() {
            cx.fuel.spend(run.len() * Fuel::UPDATE / 4);
            for message in run.messages() {
                topics
                    .retained
                    .tell_followers(&message.to_message(run.format(), cx.now), cx.date());
            }
        }
        if !retain && !self.route.shards().is_empty() {
            self.export_run(cx, sessions, run);
        }
    }

    #[inline(never)]
    fn export_run(&self, cx: &mut Context<'_>, sessions: &mut Sessions, run: &Run<'_>) {
        for message in run.messages() {
            self.export(cx, sessions, &message.to_message(run.format(), cx.now), Origin::Publisher);
        }
    }

    /// Does what each message of a run needs by itself: it goes to the stragglers, and is retained.
    fn deliver_singly(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        sessions: &mut Sessions,
        publisher: SessionId,
        run: &Run<'_>,
    ) {
        let is_reliable = run.format().qos > QoS::AtMostOnce;
        let origin = if is_reliable { Origin::Publisher } else { Origin::Qos0Publisher };
        let guard = (is_reliable && sessions.may_lack_room(cx.resources(), 0)).then_some(origin);
        cx.fuel.spend(run.len() * (self.stragglers.len() + self.route.id_count()));
        for message in run.messages() {
            let mut message = RoutedMessage::new(message.to_message(run.format(), cx.now));
            message.number(cx.journal);
            hand_out(cx, sessions, (&self.route, &self.stragglers), &mut message, guard);
            if message.retain {
                self.retain(cx, (&mut topics.retained, sessions), publisher, &mut message, origin);
            }
        }
        self.stragglers.clear();
    }
}

/// Whether each target of a route may read a topic.
fn readers(
    cx: &mut Context<'_>,
    sessions: &Sessions,
    route: &Route,
    topic: TopicName<'_>,
) -> impl Iterator<Item = bool> {
    route.targets().iter().map(move |it| sessions.recipients().may_read(cx, it.recipient, topic))
}

fn acknowledge(
    cx: &mut Context<'_>,
    client: ConnectedClient,
    run: &Run<'_>,
    owed: &OwedAck,
    code: ReasonCode,
) {
    let (kind, after) = (owed.kind, owed.ticket(cx.journal));
    cx.connections.writer(client.connection).acks(kind, run.len(), after, |chunk| {
        for id in run.ids() {
            Ack { kind, id, verdict: Verdict::of(code) }.encode(client.version, chunk);
        }
    });
}

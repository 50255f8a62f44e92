//! Routing what has come from another shard, to this shard's own sessions.
//!
//! The publisher's shard has applied the rules and acknowledged the message, so nothing can be
//! refused here. A recipient that is out of room holds the channel, as it would hold a publisher.

use log::error;

use super::Router;
use super::fan_out::{hand_out, qos_of};
use crate::broker::base::run::{self, Run, RunBuffers, RunFormat, RunMessage};
use crate::broker::base::{DropReason, ELSEWHERE, Fuel, Origin, Recipient, RoutedMessage};
use crate::broker::context::Context;
use crate::broker::crossing::{Crossing, Unread};
use crate::broker::sessions::{DeliveryOptions, Limit, Sessions, Source, identity};
use crate::broker::topics::{Dated, NewValue, Topics};
use crate::codec::QoS;
use crate::message::MessageRef;
use crate::shards::{ChannelId, ChannelKind};
use crate::time::Time;
use crate::topic::Subscription;

/// How many of a held channel's messages one review looks at.
const SEARCH: usize = 8192;

/// The parts of the broker that an import changes, and where it takes from.
pub(crate) struct Import<'a, 'c> {
    pub(crate) cx: &'a mut Context<'c>,
    pub(crate) topics: &'a mut Topics,
    pub(crate) sessions: &'a mut Sessions,
    pub(crate) source: Source,
    pub(crate) unread: &'a Unread,
}

impl Router {
    /// Acts on what starts `rest`, and perhaps on a run of messages like it. Returns how many bytes
    /// that was, or `None` if it has to wait.
    pub(crate) fn import(
        &mut self,
        it: &mut Import<'_, '_>,
        rest: &[u8],
        buffers: &mut RunBuffers,
    ) -> Option<usize> {
        if let taken @ 1.. = self.import_run(it, rest, buffers) {
            return Some(taken);
        }
        let mut after = rest;
        let Some(crossing) = Crossing::decode(&mut after) else {
            error!("Another shard has sent {} bytes that make no sense.", rest.len());
            it.cx.counters.dropped[DropReason::Damaged] += 1;
            return Some(rest.len());
        };
        match (crossing, it.source) {
            (crossing, Source::Channel(id)) if id.kind() == ChannelKind::Filters => {
                it.sessions.take_filter(it.cx, it.topics, id.shard(), crossing);
            }
            (Crossing::Mark { time }, Source::Channel(id)) => it.sessions.take_mark(id, time),
            (crossing, _) => self.import_message(it, &crossing)?,
        }
        Some(rest.len() - after.len())
    }

    /// Routes the plain messages at the start of `rest` that have the same recipients, as one run.
    #[inline]
    fn import_run(
        &mut self,
        it: &mut Import<'_, '_>,
        rest: &[u8],
        buffers: &mut RunBuffers,
    ) -> usize {
        let Import { cx, topics, sessions, unread, .. } = it;
        let (input, now) = (&rest[..rest.len().min(run::MAX_BYTES)], cx.now);
        let decode = |mut from| match Crossing::decode(&mut from)? {
            Crossing::Message { message } if !message.retain => {
                Some((unread.localise(message), input.len() - from.len()))
                    .filter(|it| now <= it.0.expires)
            }
            _ => None,
        };
        let mut next = decode(input);
        let Some((MessageRef { topic, qos, .. }, _)) = next else { return 0 };
        if cx.tracer.is_on() || !Self::takes_runs(cx, sessions, ELSEWHERE, qos) {
            return 0;
        } else if !self.continues_run(cx, topics, sessions, (ELSEWHERE, topic)) {
            self.begin_run(cx, topics, sessions, (ELSEWHERE, topic));
        }
        let format = RunFormat { is_v5: true, qos, retain: false };
        let (mut limit, mut taken) = (self.run_limit(cx, topics, sessions, ELSEWHERE, format), 0);
        while let Some((MessageRef { topic, properties, payload, expires, .. }, end)) = next
            && limit.admits(end - taken)
        {
            let expiry = (expires != Time::NEVER).then(|| expires.seconds_left(now));
            buffers.push(input, RunMessage { topic, properties, payload, expiry }, None, false);
            taken = end;
            next = decode(&input[end..]).filter(|(it, _)| {
                it.qos == qos && self.continues_run(cx, topics, sessions, (ELSEWHERE, it.topic))
            });
        }
        if taken > 0 {
            let mut run = Run::new(&input[..taken], format, buffers);
            cx.fuel.spend(run.len());
            self.note_imported(cx, sessions, qos);
            self.fan_out_run(cx, topics, sessions, ELSEWHERE, &mut run);
        }
        taken
    }

    /// Notes that a message is about to be routed on the current route.
    #[inline]
    fn note_imported(&self, cx: &mut Context<'_>, sessions: &mut Sessions, qos: QoS) {
        if qos == QoS::ExactlyOnce {
            cx.journal.note_receive();
        }
        if qos > QoS::AtMostOnce && sessions.is_strained(cx.resources()) {
            sessions.note_routed(cx.resources(), self.route.recipients());
        }
    }

    /// Makes the recipients of a crossing the current route, and returns its message, if any of
    /// them is to get that.
    fn plan_import<'m>(
        &mut self,
        Import { cx, topics, sessions, unread, .. }: &mut Import<'_, '_>,
        crossing: &Crossing<'m>,
    ) -> Option<MessageRef<'m>> {
        match *crossing {
            Crossing::Message { message } | Crossing::Retained { message, is_live: true, .. } => {
                let message = unread.localise(message);
                self.plan(cx, topics, sessions, ELSEWHERE, &message);
                Some(message)
            }
            Crossing::Shared { message, group, filter, .. } => {
                let group = sessions.groups().find(group, filter, &topics.subscriptions)?;
                self.route.lead_to(Recipient::Group(group));
                Some(unread.localise(message))
            }
            _ => None,
        }
    }

    fn import_message(&mut self, it: &mut Import<'_, '_>, crossing: &Crossing<'_>) -> Option<()> {
        let (live, source) = (self.plan_import(it, crossing), it.source);
        let origin = match source {
            Source::Lossy(_) => Origin::Qos0Publisher,
            Source::Channel(id) if self.must_wait(it, id, crossing, live) => return None,
            Source::Channel(_) => Origin::Publisher,
        };
        let Import { cx, topics, sessions, unread, .. } = it;
        cx.fuel.spend(2);
        let mut routed = live.map(RoutedMessage::new);
        if let Some(message) = &mut routed {
            message.number(cx.journal);
            self.deliver_import(cx, sessions, crossing, message, origin);
        }
        let followed = live.filter(|it| self.route.is_followed() && cx.now <= it.expires);
        match *crossing {
            Crossing::Message { .. } => {
                followed.iter().for_each(|it| topics.retained.tell_followers(it, cx.date()));
            }
            Crossing::Retained { message, version, source, is_kept, .. } => {
                let mut message = routed.unwrap_or_else(|| {
                    let mut message = RoutedMessage::new(unread.localise(message));
                    message.number(cx.journal);
                    message
                });
                let (topic, retained) = (message.topic, &mut topics.retained);
                let change = (version, origin == Origin::Publisher);
                let effect = retained.versions_mut()?.change(topic, change, cx.now);
                let source = source.map(|client| identity(client, cx.listeners));
                let (message, source, at) = (&mut message, source.as_ref(), version.date());
                // A QoS 0 message may be overtaken by the copy in a block, and is then known already.
                let is_known = |it: &MessageRef<'_>| {
                    let is_same =
                        |(kept, date): Dated<'_>| date == at && kept.parts().payload == it.payload;
                    origin == Origin::Qos0Publisher && retained.get(topic).is_some_and(is_same)
                };
                if let Some(passing) =
                    followed.filter(|it| !(is_kept && (effect.shows || is_known(it))))
                {
                    retained.tell_followers(&passing, at);
                }
                // The current route is this topic's only if the message is live.
                let may_be_followed = live.is_none() || self.route.is_followed();
                let value = is_kept.then_some(NewValue { message, source, at, may_be_followed });
                cx.fuel.spend(Fuel::UPDATE);
                retained.set_version((topic, version), value, effect, cx.journal, cx.listeners);
            }
            Crossing::Shared { group, filter, is_passed: true, .. } => {
                sessions.note_credit_used(Subscription { group: Some(group), filter });
            }
            _ => {}
        }
        Some(())
    }

    fn deliver_import(
        &self,
        cx: &mut Context<'_>,
        sessions: &mut Sessions,
        crossing: &Crossing<'_>,
        message: &mut RoutedMessage<'_>,
        origin: Origin,
    ) {
        let targets = self.route.targets();
        if message.expires < cx.now {
            return targets.iter().for_each(|it| sessions.miss_expired(cx, it.recipient, message));
        }
        self.note_imported(cx, sessions, message.qos);
        let guard = sessions.may_lack_room(cx.resources(), message.size()).then_some(origin);
        match (crossing, targets) {
            (&Crossing::Shared { denied, .. }, [target]) => {
                let Recipient::Group(group) = target.recipient else { return };
                let qos = qos_of(cx, sessions, target, message);
                let options = DeliveryOptions::new(qos, message.retain, &[]);
                sessions.take_shared(cx, (group, denied), message, options, guard);
            }
            _ => hand_out(cx, sessions, (&self.route, targets), message, guard),
        }
    }

    /// Whether a channel's first crossing has to wait for room. `live` is its message, whose
    /// recipients are the current route.
    fn must_wait(
        &mut self,
        it: &mut Import<'_, '_>,
        id: ChannelId,
        crossing: &Crossing<'_>,
        live: Option<MessageRef<'_>>,
    ) -> bool {
        let Import { cx, sessions, .. } = it;
        let live = live
            .filter(|it| cx.now <= it.expires && sessions.may_lack_room(cx.resources(), it.size()));
        let mut full = live.map_or_else(Vec::new, |it| self.target_obstacles(cx, sessions, &it));
        // Two groups whose queues are each to be passed on could hold each other's channel for
        // ever. No more is sent to a shard whose members have no room, which bounds the excess.
        if matches!(crossing, Crossing::Shared { denied, .. } if denied.is_empty()) {
            full.retain(|&(to, why)| why.limit == Limit::Store || !sessions.has_room_elsewhere(to));
        }
        let lacks_disk =
            matches!(crossing, Crossing::Retained { .. }) && !cx.journal.takes_messages();
        if full.is_empty() && !lacks_disk {
            return false;
        }
        let is_review_due = sessions.hold_channel(id, cx.now);
        let Some(first) = live.filter(|_| is_review_due && !full.is_empty()) else { return true };
        self.note_turned_away(cx, sessions, (full[0].0, full[0].1.limit), first.size());
        let is_awaited = self.has_taker(cx, sessions, &first) || self.is_awaited(it, id);
        let wait = it.sessions.review_channel(id, is_awaited, it.cx.now);
        for (recipient, why) in full {
            it.sessions.note_holding(it.cx, (recipient, why.limit), wait);
        }
        true
    }

    /// Whether a subscriber with room waits for what is behind a channel's first message.
    fn is_awaited(&mut self, it: &mut Import<'_, '_>, id: ChannelId) -> bool {
        let Some(channel) = it.sessions.peers().map(|peers| &peers[id]) else { return false };
        let (now, searched) = (it.cx.now, channel.searched());
        if channel.is_awaited(now) {
            return true;
        }
        let blocks = Vec::from_iter(channel.unread());
        let samples = channel.heard_samples(now).to_vec();
        let mut rest = &samples[..];
        std::iter::from_fn(|| Crossing::decode(&mut rest)).any(|one| self.is_wanted(it, &one)) || {
            let (searched, is_found) = self.search(it, &blocks, searched);
            it.sessions.note_searched(id, searched);
            is_found
        }
    }

    /// Whether a subscriber with room would get a crossing's message.
    fn is_wanted(&mut self, it: &mut Import<'_, '_>, crossing: &Crossing<'_>) -> bool {
        let message = self.plan_import(it, crossing);
        message.is_some_and(|message| self.has_taker(it.cx, it.sessions, &message))
    }

    /// Looks through some of `blocks`, from this byte on, for a message that a subscriber has room
    /// for. Returns where the next search is to begin, and whether such a message is there.
    fn search(&mut self, it: &mut Import<'_, '_>, blocks: &[Unread], from: usize) -> (usize, bool) {
        let (mut end, mut left) = (0, SEARCH);
        for block in blocks {
            let mut rest = block.bytes().get(from.saturating_sub(end)..).unwrap_or_default();
            end += block.bytes().len();
            while let (at, Some(crossing)) = (end - rest.len(), Crossing::decode(&mut rest)) {
                let is_found = self.is_wanted(it, &crossing);
                left -= 1;
                if is_found || left == 0 {
                    return (at, is_found);
                }
            }
        }
        (0, false)
    }
}

//! Moving what waits for a session into its connection, as far as there is room.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt::Display;

use smallvec::SmallVec;

use super::Sessions;
use super::backlog::BacklogPart;
use super::deliver::member_options;
use super::in_flight::Unacked;
use super::queue::{DeliveryOptions, Entry};
use super::sender::Sender;
use crate::broker::auth::Identity;
use crate::broker::base::{
    Actor, BacklogId, DropReason, Fuel, GroupId, Lane, Recipient, RoutedMessage, SessionId,
    TraceEvent,
};
use crate::broker::context::Context;
use crate::broker::topics::Topics;
use crate::codec::{PacketId, QoS};
use crate::journal::record::Record;
use crate::message::MessageRef;
use crate::shards::ShardSet;
use crate::topic::Step;

/// A group with a backlog, ordered so that a heap gives the one with the oldest message first.
type GroupByAge = Reverse<(u64, GroupId)>;

impl Sessions {
    /// Has a session served soon, if it is connected and anything waits for it.
    #[inline]
    pub(crate) fn wake(&self, cx: &mut Context<'_>, id: SessionId) {
        self.all.wake(cx, id);
    }

    /// Starts on what waits for a session, so that a short backlog or replay precedes the answer to
    /// the client's next packet. The rest is served in turn. All the sessions of one turn share one
    /// small allowance, or a crowd that subscribes at once would keep the loop from reading others.
    pub(crate) fn serve_now(&mut self, cx: &mut Context<'_>, topics: &mut Topics, id: SessionId) {
        if !self.all.sessions[id].is_behind() {
            return;
        }
        let (more, left) = cx.with_fuel(self.eager_fuel, |cx| self.send_waiting(cx, topics, id));
        self.eager_fuel = left;
        if self.follow_up(cx, id) && more {
            self.all.wake(cx, id);
        }
    }

    /// Gives [`serve_now`](Self::serve_now) its allowance for the next turn.
    #[inline]
    pub(crate) fn renew_allowance(&mut self) {
        self.eager_fuel = Fuel::EAGER;
    }

    /// Sends a session its own backlog and its groups', oldest first, so that neither starves.
    ///
    /// Returns false if the sending stopped for something that only the client can change, and true
    /// if it should go on later: the chain is full, or the fuel ran out.
    pub(crate) fn serve(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        id: SessionId,
    ) -> bool {
        let more = self.send_waiting(cx, topics, id);
        self.follow_up(cx, id) && more
    }

    fn send_waiting(&mut self, cx: &mut Context<'_>, topics: &mut Topics, id: SessionId) -> bool {
        let mut groups = self.backlogged_groups(cx, id);
        loop {
            let session = &self.all.sessions[id];
            let Some(connection) = session.connection else { return false };
            if !cx.connections.writer(connection).wants_backlog() || cx.fuel.is_spent() {
                break true;
            }
            cx.fuel.spend(1);
            let window_open = session.in_flight.has_room(cx.settings);
            let own =
                session.backlog.and_then(|id| Some((id, self.all.backlogs[id].next(window_open)?)));
            let may_share =
                || window_open && cx.budget.admits_member(session.in_flight.copy_bytes());
            let shared = groups.peek().filter(|_| may_share()).map(|&Reverse(head)| head);
            match (own, shared) {
                (_, Some((age, group))) if own.is_none_or(|(_, (own_age, _))| age < own_age) => {
                    groups.pop();
                    self.take_from_group(cx, id, group);
                    groups.extend(self.by_age(group));
                }
                (Some((backlog, (_, BacklogPart::Unacked))), _) => {
                    let first = self.all.backlogs[backlog].take_unacked(Unacked::pop_front);
                    if let Some((packet_id, entry)) = first {
                        self.send_entry(cx, id, &entry, entry.options(), Some(packet_id));
                    }
                }
                (Some((backlog, (_, BacklogPart::Queue(lane)))), _) => {
                    if let Some(entry) = self.pop_live(cx, backlog, lane) {
                        self.send_entry(cx, id, &entry, entry.options(), None);
                    }
                }
                (Some((backlog, (_, BacklogPart::Replay))), _) => {
                    if !self.replay(cx, topics, id, backlog) {
                        break false;
                    }
                }
                (None, _) => break false,
            }
        }
    }

    /// Does what a session's progress allows. Returns whether anything still waits for the session.
    fn follow_up(&mut self, cx: &mut Context<'_>, id: SessionId) -> bool {
        self.all.close_backlog_if_empty(Recipient::Session(id));
        if self.all.sessions[id].blocked {
            // This is paid last, or a member of very many groups would have no fuel to send with.
            cx.fuel.spend(2 * self.all.groups.of(id).count());
        }
        self.read_ahead(cx, id);
        self.overload.resume_if_drained(&mut self.all, cx, Recipient::Session(id));
        self.rejoin_groups(cx, id);
        self.all.sessions[id].is_behind()
    }

    fn read_ahead(&mut self, cx: &Context<'_>, id: SessionId) {
        if !cx.journal.is_enabled() {
            return;
        }
        let (session, groups) = (&self.all.sessions[id], &self.all.groups);
        let blocking = session.blocked.then(|| groups.of(id)).into_iter().flatten();
        let shared = blocking.filter_map(|group| groups[group].backlog);
        let backlogs: SmallVec<[_; 4]> = session.backlog.into_iter().chain(shared).collect();
        backlogs
            .into_iter()
            .for_each(|backlog| self.loads.want(&mut self.all.backlogs, cx, backlog));
    }

    /// Takes the first message of a queue, unless it has expired.
    pub(super) fn pop_live(
        &mut self,
        cx: &mut Context<'_>,
        backlog: BacklogId,
        lane: Lane,
    ) -> Option<Entry> {
        let entry = self.all.backlogs[backlog].queue_mut(lane).pop_front()?.ok()?;
        if !entry.shared().has_expired(cx.now) {
            return Some(entry);
        }
        cx.journal.note_garbage(entry.stored_size());
        let counts = [Lane::Lossy, Lane::Reliable].map(|each| u64::from(each == lane));
        let (recipient, message) = (self.all.backlogs[backlog].recipient, entry.shared().parts());
        self.all.trace(cx, TraceEvent::Dropped, recipient, &message, DropReason::Expired);
        self.all.count_expired(cx, recipient, counts);
        None
    }

    fn send_entry(
        &mut self,
        cx: &mut Context<'_>,
        to: SessionId,
        entry: &Entry,
        options: DeliveryOptions<'_>,
        earlier: Option<PacketId>,
    ) {
        let (mut message, now) = (entry.message(), cx.now);
        let Some(mut sender) = Sender::to(&mut self.all, cx, to) else { return };
        // The rules, or the session's user, may have changed since the message was queued.
        if sender.session.may_read(message.topic) {
            return sender.send(&mut message, options, earlier);
        }
        let may_move = earlier.is_none() || options.returns_to().is_some();
        match options
            .group
            .filter(|&id| may_move && sender.groups.still_wants(id, entry.sequence()))
        {
            // Only the member that an expired message was first sent to may be sent it
            // [MQTT-3.3.2-5].
            Some(_) if entry.shared().has_expired(now) => {
                sender.skip(DropReason::Expired, &message, options, earlier);
            }
            Some(group) => {
                sender.log_dequeue(&message, options, earlier);
                self.divert(cx, (group, ShardSet::EMPTY), &mut message);
            }
            None => sender.skip(DropReason::Denied, &message, options, earlier),
        }
    }

    /// The groups from whose backlogs a session could take a message now.
    fn backlogged_groups(&self, cx: &Context<'_>, id: SessionId) -> BinaryHeap<GroupByAge> {
        let session = &self.all.sessions[id];
        if !session.blocked || !session.in_flight.has_room(cx.settings) {
            return BinaryHeap::new();
        }
        let groups = &self.all.groups;
        let is_taken =
            |&Reverse((_, group)): &GroupByAge| groups[group].blocked_options(id).is_some();
        groups.of(id).filter_map(|group| self.by_age(group)).filter(is_taken).collect()
    }

    fn by_age(&self, group: GroupId) -> Option<GroupByAge> {
        let (age, _) = self.all.backlog(Recipient::Group(group))?.next(true)?;
        Some(Reverse((age, group)))
    }

    fn take_from_group(&mut self, cx: &mut Context<'_>, member: SessionId, group: GroupId) {
        if let Some(backlog) = self.all.groups[group].backlog
            && let Some((_, BacklogPart::Queue(lane))) = self.all.backlogs[backlog].next(true)
            && let Some(granted) = self.all.groups[group].blocked_options(member)
            && let Some(entry) = self.pop_live(cx, backlog, lane)
        {
            let options = member_options(cx.settings, group, &granted, &entry.shared().parts());
            let options = DeliveryOptions { queue_key: entry.options().queue_key, ..options };
            self.send_entry(cx, member, &entry, options, None);
        }
        self.all.close_backlog_if_empty(Recipient::Group(group));
    }

    /// Puts a session that has caught up back in the rotation of each group that has no backlog.
    fn rejoin_groups(&mut self, cx: &mut Context<'_>, id: SessionId) {
        let all = &mut self.all;
        let sender = Sender::to(all, cx, id);
        if !sender.is_some_and(|to| to.session.blocked && to.is_ready_for(QoS::AtLeastOnce)) {
            return;
        }
        let mut blocked = false;
        all.groups.for_each_of(id, |group| {
            cx.fuel.spend(Fuel::UPDATE);
            // Shedding may have emptied the backlog, and nothing would wake a member left blocked.
            all.backlogs.close_if_empty(&mut group.backlog);
            match group.backlog {
                Some(_) => blocked = true,
                None => group.unblock(id),
            }
        });
        all.sessions[id].blocked = blocked;
    }

    /// Sends retained messages straight from their tree, so that none waits in a queue or goes
    /// stale. Returns false if the replay must wait for an acknowledgement.
    fn replay(
        &mut self,
        cx: &mut Context<'_>,
        Topics { subscriptions, retained }: &mut Topics,
        id: SessionId,
        backlog: BacklogId,
    ) -> bool {
        let Some(mut replay) = self.all.backlogs[backlog].replays.pop_front() else { return true };
        let (granted, settings, listeners) = (replay.granted(), cx.settings, cx.listeners);
        let is_subscribed = subscriptions.contains(Recipient::Session(id), replay.filter());
        cx.fuel.spend(Fuel::UPDATE);
        let proceed = loop {
            let reader = &self.all.sessions[id];
            let is_allowed = |message: MessageRef<'_>, source: Option<&Identity>| {
                let source = source.filter(|_| settings.check_retain_source);
                let why: &dyn Display = if !reader.may_read(message.topic) {
                    &DropReason::Denied
                } else if source.is_some_and(|it| !listeners.may_still_retain(it, message.topic)) {
                    &"its publisher may no longer write to the topic"
                } else {
                    return true;
                };
                if cx.tracer.is_on() && is_subscribed {
                    let (actor, detail) =
                        (Actor::Client(reader.client_id()), format_args!("{why}"));
                    let message = MessageRef { retain: true, ..message };
                    cx.tracer.message(TraceEvent::Dropped, actor, Some(&message), detail);
                }
                false
            };
            let mut message = match retained.seek(&mut replay, cx.now, &mut cx.fuel, is_allowed) {
                Step::Found(message) if is_subscribed => RoutedMessage::of(message),
                Step::Paused if is_subscribed => break true,
                _ => {
                    if let Some(session) = reader.queue_key() {
                        let (filter, replay) = (replay.filter(), replay.sequence());
                        cx.journal.append(&Record::Replayed { session, filter, replay });
                    }
                    retained.close(replay);
                    return true;
                }
            };
            let qos = settings.delivery_qos(message.qos, granted.qos);
            let Some(mut sender) = Sender::to(&mut self.all, cx, id) else { break false };
            let in_flight = &sender.session.in_flight;
            // A session that is past its share still gets every message, one at a time.
            let lacks_room = !in_flight.has_room(sender.settings)
                || in_flight.copy_bytes() > 0 && !sender.has_memory_for(&message);
            if qos > QoS::AtMostOnce && (lacks_room || sender.awaits_disk()) {
                break false;
            } else if !sender.wants_backlog() {
                break true;
            }
            sender.send(&mut message, DeliveryOptions::new(qos, true, granted.id.as_slice()), None);
            replay.pass();
        };
        self.all.backlogs[backlog].replays.push_front(replay);
        proceed
    }
}

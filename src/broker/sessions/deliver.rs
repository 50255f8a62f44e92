//! Handing one message to one recipient: sending it at once if that is possible, or queueing it.

use std::fmt::Display;

use super::Sessions;
use super::backlog::Backlog;
use super::groups::Readiness;
use super::limit::NoRoom;
use super::queue::{DeliveryOptions, ENTRY_SIZE, Entry};
use super::sender::Sender;
use crate::broker::base::run::Run;
use crate::broker::base::{
    BacklogId, DropReason, Fuel, GroupId, Lane, Origin, Outcome, Overflow, Receipt, Recipient,
    RoutedMessage, SessionId, Settings, TraceEvent,
};
use crate::broker::context::Context;
use crate::broker::topics::GrantedOptions;
use crate::codec::QoS;
use crate::journal::DiskState;
use crate::journal::record::Key;
use crate::message::MessageRef;
use crate::shards::ShardSet;
use crate::topic::TopicName;

const OFFLINE: &str = "it is offline";
const OFFLINE_AT_QOS0: &str = "it is offline, and queue_qos0_messages is false";
const BEHIND: &str = "it has not taken the earlier ones";

/// How a member of a group gets one of the group's messages.
#[inline]
pub(super) fn member_options<'a>(
    settings: &Settings,
    group: GroupId,
    granted: &'a GrantedOptions,
    message: &MessageRef<'_>,
) -> DeliveryOptions<'a> {
    DeliveryOptions {
        qos: settings.delivery_qos(message.qos, granted.qos),
        retain: message.retain && granted.retain_as_published,
        subscription_ids: granted.id.as_slice(),
        group: Some(group),
        queue_key: None,
    }
}

impl Sessions {
    /// Gives a message to a recipient. With a `guard`, the recipient may be out of room, and the
    /// message's origin then decides what is dropped.
    #[inline]
    pub(crate) fn deliver(
        &mut self,
        cx: &mut Context<'_>,
        recipient: Recipient,
        message: &mut RoutedMessage<'_>,
        options: DeliveryOptions<'_>,
        guard: Option<Origin>,
    ) {
        if guard.is_none_or(|origin| self.make_room(cx, (recipient, options.qos), message, origin))
        {
            match recipient {
                Recipient::Session(id) if self.all.sessions[id].is_webhook => {
                    self.deliver_to_webhook(cx, id, message, options);
                }
                Recipient::Session(id) => self.send_or_enqueue(cx, id, message, options),
                Recipient::Group(id) => self.deliver_to_group(cx, id, message, options),
                Recipient::Channel(_) => {
                    unreachable!("a route has other shards apart from its targets")
                }
            }
        }
    }

    /// Notes what a session's present state suggests would become of a message at this QoS.
    pub(crate) fn foretell(
        &mut self,
        cx: &mut Context<'_>,
        (id, qos): (SessionId, QoS),
        (topic, size): (TopicName<'_>, usize),
        receipt: &mut Receipt,
    ) {
        let recipient = Recipient::Session(id);
        let is_ready = Sender::to(&mut self.all, cx, id).is_some_and(|it| it.is_ready_for(qos));
        let (all, online) = (&self.all, self.all.is_online(recipient));
        let overflows = |it: NoRoom| it.policy == Overflow::DropNewest;
        let (outcome, why): (_, &dyn Display) = match qos {
            _ if all.has_ended(recipient) => return,
            _ if !all.may_read(cx, recipient, topic) => (Outcome::Missed, &DropReason::Denied),
            _ if is_ready => (Outcome::Sent, &""),
            QoS::AtMostOnce if !online && !cx.settings.queue_qos0_messages => {
                (Outcome::Missed, &OFFLINE_AT_QOS0)
            }
            _ if all.losses(recipient).is_suspended() => (Outcome::Missed, &DropReason::Suspended),
            _ if self.lacks_room(cx, recipient, qos, size).is_some_and(overflows) => {
                (Outcome::Missed, &DropReason::Overflow)
            }
            _ => (Outcome::Queued, if online { &BEHIND } else { &OFFLINE }),
        };
        receipt.add(all.actor(recipient), outcome, why);
    }

    /// Counts a message that has expired on its way from another shard.
    pub(crate) fn miss_expired(
        &mut self,
        cx: &mut Context<'_>,
        to: Recipient,
        message: &MessageRef<'_>,
    ) {
        if !self.all.has_ended(to) && self.all.may_read(cx, to, message.topic) {
            self.all.trace(cx, TraceEvent::Dropped, to, message, DropReason::Expired);
            self.all.miss(cx, to, DropReason::Expired, 1);
        }
    }

    /// Sends a session a whole run, if it can take all of that now.
    #[inline]
    pub(crate) fn forward_run(
        &mut self,
        cx: &mut Context<'_>,
        id: SessionId,
        run: &mut Run<'_>,
        options: DeliveryOptions<'_>,
    ) -> bool {
        Sender::to(&mut self.all, cx, id).is_some_and(|mut sender| sender.forward(run, options))
    }

    #[inline]
    pub(super) fn send_or_enqueue(
        &mut self,
        cx: &mut Context<'_>,
        id: SessionId,
        message: &mut RoutedMessage<'_>,
        options: DeliveryOptions<'_>,
    ) {
        match Sender::to(&mut self.all, cx, id) {
            Some(mut sender) if sender.takes_now(message, options.qos) => {
                sender.send(message, options, None);
            }
            _ => self.enqueue(cx, Recipient::Session(id), message, options),
        }
    }

    #[inline]
    fn deliver_to_group(
        &mut self,
        cx: &mut Context<'_>,
        id: GroupId,
        message: &mut RoutedMessage<'_>,
        options: DeliveryOptions<'_>,
    ) {
        if self.all.groups[id].remote.is_empty()
            || !self.spread(cx, id, message, options.qos.into())
        {
            self.deliver_within_shard(cx, id, message, options);
        }
    }

    /// Sends a message to the next member of a group that has room, and queues it if none has.
    pub(super) fn deliver_within_shard(
        &mut self,
        cx: &mut Context<'_>,
        id: GroupId,
        message: &mut RoutedMessage<'_>,
        options: DeliveryOptions<'_>,
    ) {
        if self.all.groups[id].losses.is_suspended()
            && self.overload.miss_or_resume(&mut self.all, cx, Recipient::Group(id), message)
        {
            return;
        }
        let (sessions, group) = (&mut self.all.sessions, &mut self.all.groups[id]);
        let readiness = |member| {
            let session = &mut sessions[member];
            let writer = session.connection.map(|id| cx.connections.writer(id));
            let is_free = session.backlog.is_none()
                && !session.losses.is_suspended()
                && session.in_flight.has_room(cx.settings)
                && cx.budget.admits_member(session.in_flight.copy_bytes());
            if is_free && writer.as_ref().is_some_and(|writer| writer.has_room()) {
                cx.fuel.spend(1);
                let may_read = session.may_read(message.topic);
                return if may_read { Readiness::Ready } else { Readiness::Denied };
            }
            cx.fuel.spend(Fuel::UPDATE);
            session.blocked = true;
            writer.into_iter().for_each(|mut writer| writer.schedule());
            Readiness::Busy
        };
        match group.pick(readiness) {
            Some((member, granted)) => self.deliver_to_member(cx, id, (member, &granted), message),
            None if group.is_blocked() => {
                self.all.note_group_backlog(id);
                self.enqueue(cx, Recipient::Group(id), message, options);
            }
            None => self.divert(cx, (id, ShardSet::EMPTY), message),
        }
    }

    /// Journals the message under the group, unless a persistent member can send it now.
    #[inline]
    fn deliver_to_member(
        &mut self,
        cx: &mut Context<'_>,
        id: GroupId,
        (member, granted): (SessionId, &GrantedOptions),
        message: &mut RoutedMessage<'_>,
    ) {
        let mut options = member_options(cx.settings, id, granted, message);
        if let Some(queue_key) = self.all.groups[id].key.filter(|_| options.qos > QoS::AtMostOnce) {
            let sender = Sender::to(&mut self.all, cx, member);
            let is_ready = sender.is_some_and(|sender| sender.takes_now(message, options.qos));
            // A message that has been on disk may have just left the group's queue. A crash could
            // undo that, so the message goes back in, and its sending then waits for the disk.
            let needs_record = options.returns_to().is_some() || message.is_on_disk();
            if !is_ready || !self.all.sessions[member].is_persistent() && needs_record {
                let unassigned = DeliveryOptions { subscription_ids: &[], ..options };
                let item = message.write_item(cx.journal, unassigned.to_stored(None), cx.now);
                cx.journal.log_enqueue(queue_key, None, item);
                options.queue_key = Some(queue_key);
            }
        }
        self.send_or_enqueue(cx, member, message, options);
    }

    /// Gives a group's message, which the members with room may not read, to a member that may. In
    /// the group's own backlog the message would stand in their way. No member on the `denied`
    /// shards may read it either.
    #[cold]
    pub(super) fn divert(
        &mut self,
        cx: &mut Context<'_>,
        (id, denied): (GroupId, ShardSet),
        message: &mut RoutedMessage<'_>,
    ) {
        let (all, group) = (&self.all, Recipient::Group(id));
        let readers = all.groups[id].members_with_options().filter(|&(member, _)| {
            !all.sessions[member].has_ended() && all.sessions[member].may_read(message.topic)
        });
        let least_loaded = readers.min_by_key(|&(member, _)| {
            let member = Recipient::Session(member);
            (!all.is_online(member), all.backlog(member).map(Backlog::bytes))
        });
        cx.fuel.spend(all.groups[id].len());
        let Some((member, granted)) = least_loaded else {
            if !self.spread_denied(cx, id, message, denied) {
                self.all.trace(cx, TraceEvent::Dropped, group, message, DropReason::Denied);
                self.all.miss(cx, group, DropReason::Denied, 1);
            }
            return;
        };
        let qos = member_options(cx.settings, id, &granted, message).qos;
        // The operator's caps were checked against the group's backlog, which this message skips.
        if self.make_room(cx, (Recipient::Session(member), qos), message, Origin::Publisher) {
            self.deliver_to_member(cx, id, (member, &granted), message);
        }
    }

    pub(super) fn enqueue(
        &mut self,
        cx: &mut Context<'_>,
        recipient: Recipient,
        message: &mut RoutedMessage<'_>,
        mut options: DeliveryOptions<'_>,
    ) {
        let (online, size) = (self.all.is_online(recipient), message.size());
        // A message that came through a group stays under that group's key.
        let queue_key = self.all.queue_key(recipient).filter(|_| options.group.is_none());
        let lane = match options.qos.into() {
            _ if self.all.has_ended(recipient) => return,
            Lane::Lossy if !online && !cx.settings.queue_qos0_messages => {
                return self.all.trace(
                    cx,
                    TraceEvent::Dropped,
                    recipient,
                    message,
                    OFFLINE_AT_QOS0,
                );
            }
            // A suspended member does not miss a message that its group has already taken on.
            _ if options.group.is_none()
                && self.all.losses(recipient).is_suspended()
                && self.overload.miss_or_resume(&mut self.all, cx, recipient, message) =>
            {
                return;
            }
            Lane::Lossy if !online && queue_key.is_some() && self.can_store_qos0(cx, recipient) => {
                Lane::Reliable
            }
            Lane::Lossy if !self.make_qos0_room(cx, recipient, size) => {
                return self.all.trace(
                    cx,
                    TraceEvent::Dropped,
                    recipient,
                    message,
                    DropReason::Qos0,
                );
            }
            lane => lane,
        };
        let why = if online { BEHIND } else { OFFLINE };
        self.all.trace(cx, TraceEvent::Queued, recipient, message, why);
        cx.fuel.spend(2 + options.subscription_ids.len() / 4);
        if let Recipient::Session(id) = recipient
            && let Some(connection) = self.all.sessions[id].connection
        {
            cx.connections.writer(connection).note_queued(ENTRY_SIZE + size);
        }

        let backlog = self.all.open_backlog(recipient, cx.budget);
        if lane == Lane::Reliable && options.group.is_none() && cx.journal.is_enabled() {
            if let Some(key) = self.spool_for(cx, backlog, queue_key, size) {
                let item = message.write_item(cx.journal, options.to_stored(None), cx.now);
                cx.journal.log_spool(key, &item);
                return self.all.backlogs.push_spooled(backlog, key, &item);
            } else if let Some(key) = queue_key {
                let item = message.write_item(cx.journal, options.to_stored(None), cx.now);
                cx.journal.log_enqueue(key, None, item);
                options.queue_key = queue_key;
            }
        }
        let meter = if lane == Lane::Reliable { cx.budget.queued() } else { cx.budget.qos0() };
        let entry = Entry::new(message.share(lane, meter, cx.now), options);
        self.all.backlogs.push(backlog, lane, entry);
        if let (Recipient::Session(member), Some(group)) =
            (recipient, options.returns_to().filter(|_| !online))
        {
            self.all.groups[group].absent.insert(member);
        }
    }

    /// The key of the spool that a backlog's next message is to join, if it is to join one. A
    /// recipient with no queue key gets a key that no session has, so a restart discards that
    /// spool.
    #[inline]
    fn spool_for(
        &self,
        cx: &mut Context<'_>,
        backlog: BacklogId,
        queue_key: Option<Key>,
        size: usize,
    ) -> Option<Key> {
        let Backlog { recipient, ref reliable, .. } = self.all.backlogs[backlog];
        reliable.spool_key().or_else(|| match queue_key {
            Some(_) => {
                let online = self.all.is_online(recipient);
                queue_key.filter(|_| reliable.bytes() >= cx.budget.spills_from(online))
            }
            None => self
                .shares(cx.resources())
                .overflows(recipient, size)
                .then(|| cx.journal.new_key())?,
        })
    }

    /// Whether a QoS 0 message for an offline recipient can wait on disk, among the others.
    fn can_store_qos0(&self, cx: &Context<'_>, recipient: Recipient) -> bool {
        let has_room = |backlog: &Backlog| {
            backlog.lossy.is_empty()
                && backlog.bytes() < cx.settings.max_qos0_bytes
                && cx.settings.max_queued_messages.is_none_or(|cap| backlog.reliable_len() < cap)
        };
        cx.journal.disk() == DiskState::Ample
            && !cx.journal.is_congested()
            && self.shares(cx.resources()).shortage(recipient, 0).is_none()
            && self.all.backlog(recipient).is_none_or(has_room)
    }

    /// Drops the oldest QoS 0 messages as needed for a new one. False if the new one must go
    /// itself.
    fn make_qos0_room(&mut self, cx: &mut Context<'_>, recipient: Recipient, size: usize) -> bool {
        let (all, settings) = (&mut self.all, cx.settings);
        for (other, count) in all.backlogs.shed_qos0(cx.budget, settings.qos0_budget) {
            all.count_drops(cx, other, (DropReason::Qos0, count), "qos0_budget");
        }
        let (mut fits, mut dropped) = (cx.budget.qos0().used() < settings.qos0_budget, 0);
        if let Some(backlog) = all.backlog_id(recipient) {
            let offline_cap = settings.max_queued_messages.filter(|_| !all.is_online(recipient));
            let Backlog { lossy, reliable, .. } = &mut all.backlogs[backlog];
            fits &= offline_cap.is_none_or(|cap| lossy.len() + reliable.len() < cap);
            dropped += lossy.trim_to(settings.max_qos0_bytes.saturating_sub(size));
        }
        let dropped = (DropReason::Qos0, dropped + u64::from(!fits));
        all.count_drops(cx, recipient, dropped, "max_qos0_bytes or qos0_budget");
        fits
    }
}

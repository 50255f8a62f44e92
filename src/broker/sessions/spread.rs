//! Sharing a group's messages out among the shards that have members.
//!
//! A group exists on every shard for as long as any has a member. A new message goes to a shard in
//! proportion to its members that are online, if one of them has room, and otherwise waits where it
//! was published. A backlog is passed on only against credit, or it would go to and fro between two
//! shards whose members are slow.

use std::time::Duration;

use super::Sessions;
use super::backlog::BacklogPart;
use super::queue::DeliveryOptions;
use crate::broker::base::{Fuel, GroupId, Lane, Origin, Recipient, RoutedMessage, TraceEvent};
use crate::broker::context::Context;
use crate::broker::crossing::Crossing;
use crate::broker::topics::Topics;
use crate::codec::QoS;
use crate::journal::record::{AnnouncedGroup, Members, Record};
use crate::message::MessageRef;
use crate::shards::{ChannelId, ShardId, ShardSet};
use crate::time::Time;
use crate::topic::{Subscription, TopicFilter};

/// How long a backlog waits for the members here, or for its channel, before the next attempt.
const PASS_INTERVAL: Duration = Duration::from_millis(5);

impl Sessions {
    /// Notes, and journals, what a shard says of its members of a group.
    pub(super) fn set_remote_members(
        &mut self,
        cx: &mut Context<'_>,
        (id, filter): (GroupId, TopicFilter<'_>),
        shard: ShardId,
        members: Members,
    ) {
        let key = self.group_key(cx.journal, id);
        let group = &mut self.all.groups[id];
        group.remote.set(shard, members);
        let group = Some(AnnouncedGroup { name: group.name(), key, members });
        cx.journal.append(&Record::Announce { shard, filter, group, number: 0 });
        cx.journal.request_sync();
        self.all.note_group_backlog(id);
        if members.online > 0 {
            self.reclaims.member_came(&mut self.all, id);
        }
    }

    /// Tells which shards are up, with a channel that has room.
    fn open_shards<'a>(&'a self, cx: &Context<'_>) -> impl Fn(ShardId) -> bool + use<'a> {
        let peers = self.all.peers();
        let (now, window) = (cx.now, peers.window(cx.settings));
        move |shard| {
            let backlog = self.all.backlog(Recipient::Channel(ChannelId::for_messages(shard)));
            peers.is_up(shard, now) && backlog.is_none_or(|it| it.bytes() < window)
        }
    }

    /// Sends a new message to another shard if it is that one's turn, and returns whether it was.
    #[inline(never)]
    pub(super) fn spread(
        &mut self,
        cx: &mut Context<'_>,
        id: GroupId,
        message: &MessageRef<'_>,
        lane: Lane,
    ) -> bool {
        let group = &mut self.all.groups[id];
        let own = if group.is_blocked() { 0 } else { group.online() };
        let mut remote = std::mem::take(&mut group.remote);
        let to = remote.take_turn(own, self.open_shards(cx));
        self.all.groups[id].remote = remote;
        to.inspect(|&to| self.export_shared(cx, id, message, (to, lane), Hop::First)).is_some()
    }

    /// Sends on a message that no member here may read, unless it has been on every shard.
    pub(super) fn spread_denied(
        &mut self,
        cx: &mut Context<'_>,
        id: GroupId,
        message: &MessageRef<'_>,
        denied: ShardSet,
    ) -> bool {
        let untried = self.all.groups[id].remote.iter().filter(|it| !denied.contains(it.0));
        let Some((to, _)) = untried.max_by_key(|(_, members)| members.online) else { return false };
        let hop = Hop::Denied(denied.with(self.all.peers().own()));
        self.export_shared(cx, id, message, (to, message.qos.into()), hop);
        true
    }

    fn export_shared(
        &mut self,
        cx: &mut Context<'_>,
        id: GroupId,
        message: &MessageRef<'_>,
        (to, lane): (ShardId, Lane),
        hop: Hop,
    ) {
        let detail = format_args!("to shard {to}");
        self.all.trace(cx, TraceEvent::Forwarded, Recipient::Group(id), message, detail);
        let (group, filter) = self.all.groups[id].names();
        let (group, filter) = (&*group, TopicFilter::from_checked(&filter));
        let denied = if let Hop::Denied(shards) = hop { shards } else { ShardSet::EMPTY };
        if lane == Lane::Reliable {
            let message = MessageRef::plain(message.topic, b"", QoS::AtLeastOnce, false).into();
            let sample = Crossing::Shared { message, group, filter, denied, is_passed: false };
            self.sample(cx.journal, to.into(), || (!id.index(), sample));
        }
        let (message, is_passed) = ((*message).into(), matches!(hop, Hop::Passed));
        let crossing = Crossing::Shared { message, group, filter, denied, is_passed };
        self.export(cx, (to.into(), lane), &crossing);
    }

    /// Gives a group a message that another shard has sent for it.
    pub(crate) fn take_shared(
        &mut self,
        cx: &mut Context<'_>,
        (id, denied): (GroupId, ShardSet),
        message: &mut RoutedMessage<'_>,
        options: DeliveryOptions<'_>,
        guard: Option<Origin>,
    ) {
        let recipient = (Recipient::Group(id), options.qos);
        if guard.is_none_or(|origin| self.make_room(cx, recipient, message, origin)) {
            // In the group's backlog, the message could be passed back to where it was denied.
            match denied.is_empty() {
                true => self.deliver_within_shard(cx, id, message, options),
                false => self.divert(cx, (id, denied), message),
            }
        }
    }

    /// Whether this is a group with a member on another shard that has room.
    pub(crate) fn has_room_elsewhere(&self, recipient: Recipient) -> bool {
        let Recipient::Group(id) = recipient else { return false };
        self.all.groups[id].remote.iter().any(|(_, members)| members.credit > 0)
    }

    /// Notes that another shard has used some of the credit for a group.
    pub(crate) fn note_credit_used(&mut self, subscription: Subscription<'_>) {
        if let Some(announcement) = self.all.peers_mut().announced.get_mut(subscription) {
            announcement.owes_credit = true;
        }
    }

    /// The groups whose backlogs are due to be [passed on](Self::pass_on).
    pub(crate) fn due_to_pass(&mut self, now: Time) -> Vec<GroupId> {
        let (groups, due) = &mut self.all.peers_mut().passing;
        if groups.is_empty() || now < *due {
            return Vec::new();
        }
        *due = now + PASS_INTERVAL;
        std::mem::take(groups).into_iter().collect()
    }

    /// Passes a group's backlog on to the shards that have given credit, while the fuel lasts.
    pub(crate) fn pass_on(&mut self, cx: &mut Context<'_>, id: GroupId) {
        let Some(backlog) = self.all.groups.get(id).and_then(|group| group.backlog) else { return };
        while !cx.fuel.is_spent()
            && !cx.journal.is_congested()
            && let Some((_, BacklogPart::Queue(lane))) = self.all.backlogs[backlog].next(true)
        {
            cx.fuel.spend(Fuel::UPDATE / 4);
            let mut remote = std::mem::take(&mut self.all.groups[id].remote);
            let to = remote.has_credit().then(|| self.open_shards(cx));
            let to = to.and_then(|is_open| remote.spend_credit(is_open));
            self.all.groups[id].remote = remote;
            let Some(to) = to else {
                self.note_members_wait(id, cx.now);
                break;
            };
            let Some(entry) = self.pop_live(cx, backlog, lane) else {
                self.all.groups[id].remote.refund(to);
                continue;
            };
            cx.journal.log_dequeue(entry.options().queue_key, entry.sequence(), entry.size());
            // A lost frame would take its credit with it, so even QoS 0 goes in a block.
            self.export_shared(cx, id, &entry.shared().parts(), (to, Lane::Reliable), Hop::Passed);
        }
        let recipient = Recipient::Group(id);
        if self.all.groups[id].remote.has_credit() {
            self.loads.want(&mut self.all.backlogs, cx, backlog);
        }
        self.all.close_backlog_if_empty(recipient);
        self.overload.resume_if_drained(&mut self.all, cx, recipient);
        match self.all.groups[id].backlog {
            Some(_) => self.all.note_group_backlog(id),
            None => self.all.wake_readers(cx, recipient),
        }
    }

    /// Notes that the channels to the shards with credit delay those shards' members. Whatever holds
    /// such a channel up at the other end cannot see a message that has not entered it.
    fn note_members_wait(&mut self, id: GroupId, now: Time) {
        for shard in self.all.groups[id].remote.with_credit().iter() {
            self.all.peers_mut()[ChannelId::for_messages(shard)].note_awaited(now);
        }
    }

    /// The group with this name and filter, which is formed if there is none.
    pub(super) fn group_named(
        &mut self,
        cx: &Context<'_>,
        Topics { subscriptions, .. }: &mut Topics,
        name: &str,
        filter: TopicFilter<'_>,
    ) -> GroupId {
        let (groups, sequence) = (&mut self.all.groups, cx.journal.next_sequence());
        let existing = groups.find(name, filter, subscriptions);
        existing.unwrap_or_else(|| groups.form(name, filter, sequence, subscriptions))
    }
}

/// Why a group's message goes to another shard.
#[derive(Clone, Copy)]
enum Hop {
    First,
    Passed,
    /// No member on these shards may read the message.
    Denied(ShardSet),
}

//! Telling the other shards of this one's filters, and taking in theirs.

use std::time::Duration;

use super::Sessions;
use super::peers::Announcement;
use crate::broker::base::{ConnectionId, Fuel, Recipient};
use crate::broker::context::Context;
use crate::broker::crossing::Crossing;
use crate::broker::topics::{GrantedOptions, Topics};
use crate::codec::QoS;
use crate::journal::record::{AnnouncedGroup, Members, Record};
use crate::shards::{ChannelId, ShardId};
use crate::topic::{Subscription, TopicFilter};

/// A filter stays announced for this long without a subscriber, so that a device that reconnects
/// with a clean session costs the other shards nothing.
const LINGER: Duration = Duration::from_secs(60);
/// A group lingers only for as long as its first member needs to join, since its queue would go to
/// the next.
const GROUP_LINGER: Duration = Duration::from_millis(200);
/// How long a SUBSCRIBE still waits once its client has hung up. This is ample while every shard is
/// up, so a client that does not wait for its SUBACK is subscribed as on one broker.
const LAST_WAIT: Duration = Duration::from_secs(2);
/// The credit for a group starts here, and doubles for as long as its members keep up.
const LEAST_CREDIT: u32 = 64;
const MOST_CREDIT: u32 = 1 << 16;

/// This shard's filters.
impl Sessions {
    /// Announces a filter, unless that has been done. Returns the announcement's number if it is not
    /// confirmed yet. Nothing is announced past twice `session_budget`.
    pub(crate) fn announce(
        &mut self,
        cx: &mut Context<'_>,
        subscription: Subscription<'_>,
        qos: QoS,
    ) -> Option<u64> {
        let peers = self.all.peers.as_deref_mut()?;
        let (confirmed, announced) = (peers.confirmed(), &mut peers.announced);
        let is_reliable = subscription.group.is_some() && qos > QoS::AtMostOnce;
        cx.fuel.spend(Fuel::UPDATE);
        let known = announced.get_mut(subscription).map(|known| {
            known.unused_since = None;
            *known
        });
        if let Some(known) = known.filter(|it| it.members.is_reliable >= is_reliable) {
            return Some(known.number).filter(|&number| number > confirmed);
        } else if announced.bytes() > cx.settings.session_budget {
            announced.hurry(cx.now + GROUP_LINGER);
            (announced.bytes() / 2 <= cx.settings.session_budget).then_some(())?;
        }
        // The member that is about to join counts already, so that it has its turns from its SUBACK.
        let online = known.map_or(0, |known| known.members.online) + 1;
        let members = Members { online, credit: LEAST_CREDIT, is_reliable };
        let number = cx.journal.next_sequence();
        let new = Announcement { number, members, had_room: true, ..Announcement::default() };
        self.send_announcement(cx, subscription, new);
        cx.journal.request_sync();
        Some(number)
    }

    /// Whether every other shard has stored a filter, as a subscription at this QoS needs.
    pub(crate) fn is_confirmed(&mut self, subscription: Subscription<'_>, qos: QoS) -> bool {
        let Some(peers) = self.all.peers.as_deref_mut() else { return true };
        let is_reliable = subscription.group.is_some() && qos > QoS::AtMostOnce;
        let known = peers.announced.get_mut(subscription).copied();
        known.is_some_and(|it| {
            it.number <= peers.confirmed() && it.members.is_reliable >= is_reliable
        })
    }

    /// Has a connection's input wait until the announcement with this number is confirmed.
    pub(crate) fn await_announcement(
        &mut self,
        cx: &mut Context<'_>,
        id: ConnectionId,
        number: u64,
    ) {
        self.all.peers_mut().announced.wait((id, cx.connections[id].link()), number);
        cx.connections.begin_wait(id);
    }

    /// Notes that a client has hung up, which limits any wait of its SUBSCRIBE.
    pub(crate) fn note_hang_up(&mut self, cx: &mut Context<'_>, id: ConnectionId) {
        if self.awaits_announcement(cx, id) {
            cx.connections[id].inbound_mut().limit_subscribes(cx.now + LAST_WAIT);
            self.review_wait(cx, id);
        }
    }

    /// Ends the wait of a client that has hung up, or has its timer fire when that is due.
    pub(crate) fn review_wait(&mut self, cx: &mut Context<'_>, id: ConnectionId) {
        if !self.awaits_announcement(cx, id) {
            return;
        }
        match cx.connections[id].inbound().subscribes_until() {
            until if until > cx.now => cx.connections.advance_timer(id, until),
            _ => {
                self.all.peers_mut().announced.stop_waiting(id);
                cx.connections.end_wait(id);
            }
        }
    }

    fn awaits_announcement(&self, cx: &Context<'_>, id: ConnectionId) -> bool {
        let connection = &cx.connections[id];
        self.peers().is_some_and(|peers| peers.announced.is_waiting((id, connection.link())))
            && connection.session().is_some()
    }

    fn send_announcement(
        &mut self,
        cx: &mut Context<'_>,
        subscription: Subscription<'_>,
        announcement: Announcement,
    ) {
        let (Subscription { group, filter }, peers) = (subscription, self.all.peers_mut());
        let Announcement { number, members, .. } = announcement;
        peers.announced.insert(subscription, announcement);
        cx.journal.defer(peers.blocks.push_filter(&match group {
            Some(group) => Crossing::AnnounceGroup { filter, group, members },
            None => Crossing::Announce { filter },
        }));
        let group = group.map(|name| AnnouncedGroup { name, key: None, members });
        cx.journal.append(&Record::Announce { shard: peers.own(), filter, group, number });
    }

    pub(crate) fn is_sweep_due(&self, cx: &Context<'_>) -> bool {
        self.peers().is_some_and(|peers| peers.announced.sweep_deadline() <= cx.now)
    }

    /// Withdraws the next announcement of a sweep if it is unused, and renews a group's.
    pub(crate) fn sweep_announcement(&mut self, cx: &mut Context<'_>, topics: &Topics) {
        cx.fuel.spend(Fuel::UPDATE);
        let peers = self.all.peers_mut();
        let Some((key, old)) = peers.announced.sweep_next(cx.now) else { return };
        // A group that nobody is left to join would gather messages for as long as a shard is down.
        let mut is_awaited = || {
            peers.announced.waiters().any(|(id, link, number)| {
                cx.fuel.spend(1);
                number >= old.number && cx.connections.on_link(id, link).is_some()
            })
        };
        if old.number > peers.confirmed() && (key.subscription().group.is_none() || is_awaited()) {
            return;
        }
        let is_crowded = peers.announced.bytes() > cx.settings.session_budget;
        let (subscription @ Subscription { group: name, filter }, groups) =
            (key.subscription(), &self.all.groups);
        let group = name.and_then(|name| groups.find(name, filter, &topics.subscriptions));
        let group = group.map(|id| &groups[id]).filter(|group| group.len() > 0);
        let is_used = group.is_some() || name.is_none() && topics.subscriptions.is_used(filter);
        let unused_since = (!is_used).then(|| old.unused_since.unwrap_or(cx.now));
        let linger = if name.is_some() || is_crowded { GROUP_LINGER } else { LINGER };
        let mut new = Announcement { unused_since, ..old };
        if unused_since.is_some_and(|since| cx.now >= since + linger) {
            return self.withdraw(cx, subscription);
        } else if name.is_some() {
            let online = group.map_or(0, |group| group.online() as u32);
            new.had_room = online > 0 && group.is_some_and(|group| !group.is_blocked());
            let credit = match online > 0 && (new.had_room || old.had_room) {
                true => (old.members.credit << u8::from(old.owes_credit))
                    .clamp(LEAST_CREDIT, MOST_CREDIT),
                false => 0,
            };
            (new.members, new.owes_credit) = (Members { online, credit, ..old.members }, false);
        }
        if new.members != old.members || old.owes_credit && new.members.credit > 0 {
            self.send_announcement(cx, subscription, new);
        } else {
            self.all.peers_mut().announced.insert(subscription, new);
        }
    }

    fn withdraw(&mut self, cx: &mut Context<'_>, subscription: Subscription<'_>) {
        let (Subscription { group, filter }, peers) = (subscription, self.all.peers_mut());
        peers.announced.remove(subscription);
        cx.journal.defer(peers.blocks.push_filter(&Crossing::Withdraw { filter, group }));
        cx.journal.append(&Record::Withdraw { shard: peers.own(), filter, group });
    }

    /// Takes on one of this shard's own announcements from the store.
    pub(super) fn restore_announcement(
        &mut self,
        subscription: Subscription<'_>,
        number: u64,
        members: Members,
    ) {
        let owes_credit = subscription.group.is_some();
        let restored = Announcement { number, members, owes_credit, ..Announcement::default() };
        self.all.peers_mut().announced.insert(subscription, restored);
    }
}

/// The other shards' filters.
impl Sessions {
    /// Acts on something from a channel for filters, and has it stored at once.
    pub(crate) fn take_filter(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        shard: ShardId,
        crossing: Crossing<'_>,
    ) {
        cx.fuel.spend(2 * Fuel::UPDATE);
        match crossing {
            Crossing::Announce { filter } => {
                add_remote_filter(topics, shard, filter);
                cx.journal.append(&Record::Announce { shard, filter, group: None, number: 0 });
                cx.journal.request_sync();
            }
            Crossing::AnnounceGroup { filter, group, members } => {
                let id = self.group_named(cx, topics, group, filter);
                self.set_remote_members(cx, (id, filter), shard, members);
            }
            Crossing::Withdraw { filter, group } => {
                cx.journal.append(&Record::Withdraw { shard, filter, group });
                let subscriptions = &mut topics.subscriptions;
                if let Some(id) =
                    group.and_then(|it| self.all.groups.find(it, filter, subscriptions))
                {
                    self.all.groups[id].remote.remove(shard);
                    let (reaper, mut parts) = self.reaping(topics);
                    reaper.end_group_if_empty(&mut parts, cx, id);
                } else if let Some(id) = subscriptions.find(filter).filter(|_| group.is_none()) {
                    subscriptions.remove(Recipient::Channel(ChannelId::for_messages(shard)), id);
                }
            }
            _ => {}
        }
    }
}

pub(super) fn add_remote_filter(topics: &mut Topics, shard: ShardId, filter: TopicFilter<'_>) {
    let channel = Recipient::Channel(ChannelId::for_messages(shard));
    topics.subscriptions.insert(channel, filter, GrantedOptions::GROUP);
}

//! The sessions, the groups and their backlogs, and what is the same for either kind of recipient.

use std::fmt;

use log::warn;

use super::backlog::{Backlog, Backlogs};
use super::groups::Groups;
use super::losses::Losses;
use super::misses::UnsavedMisses;
use super::peers::Peers;
use super::table::SessionTable;
use crate::broker::base::{
    Actor, BacklogId, Budget, DropReason, Fuel, GroupId, Recipient, SessionId, TraceEvent,
};
use crate::broker::context::Context;
use crate::journal::Journal;
use crate::journal::record::Key;
use crate::message::{Message, MessageRef};
use crate::topic::TopicName;

/// A recipient names its backlog, and the backlog names its recipient.
#[derive(Default)]
pub(crate) struct Recipients {
    pub(super) sessions: SessionTable,
    pub(super) groups: Groups,
    pub(super) backlogs: Backlogs,
    pub(super) unsaved_misses: UnsavedMisses,
    /// `None` unless this is one of several shards.
    pub(super) peers: Option<Box<Peers>>,
}

/// The other shards, for a caller that has met a channel or a remote member.
impl Recipients {
    #[inline]
    pub(super) fn peers(&self) -> &Peers {
        self.peers.as_deref().expect("only a shard has channels")
    }

    #[inline]
    pub(super) fn peers_mut(&mut self) -> &mut Peers {
        peers_mut(&mut self.peers)
    }

    /// Notes that a group has a backlog, or is about to have one, which other shards may take.
    #[inline]
    pub(super) fn note_group_backlog(&mut self, id: GroupId) {
        if self.groups[id].remote.has_credit() {
            self.peers_mut().passing.0.insert(id);
        }
    }
}

/// Questions.
impl Recipients {
    pub(crate) fn is_online(&self, recipient: Recipient) -> bool {
        match recipient {
            Recipient::Session(id) => self.sessions[id].connection.is_some(),
            Recipient::Group(id) => self.groups[id].is_online(),
            Recipient::Channel(_) => true,
        }
    }

    /// Whether a recipient is a session that has ended, and is only waiting for the reaper.
    #[inline]
    pub(crate) fn has_ended(&self, recipient: Recipient) -> bool {
        matches!(recipient, Recipient::Session(id) if self.sessions[id].has_ended())
    }

    /// A recipient's name, for the log.
    pub(crate) fn name(&self, recipient: Recipient) -> String {
        match recipient {
            Recipient::Session(id) => format!("client {}", self.sessions[id].client_id()),
            Recipient::Group(id) => format!("shared group {}", self.groups[id].name()),
            Recipient::Channel(id) => format!("shard {}", id.shard()),
        }
    }

    pub(crate) fn actor(&self, recipient: Recipient) -> Actor<'_> {
        actor(recipient, &self.sessions, &self.groups, &self.peers)
    }

    #[inline]
    pub(crate) fn losses(&self, recipient: Recipient) -> &Losses {
        match recipient {
            Recipient::Session(id) => &self.sessions[id].losses,
            Recipient::Group(id) => &self.groups[id].losses,
            Recipient::Channel(id) => &self.peers()[id].losses,
        }
    }

    #[inline]
    pub(super) fn backlog_id(&self, recipient: Recipient) -> Option<BacklogId> {
        match recipient {
            Recipient::Session(id) => self.sessions[id].backlog,
            Recipient::Group(id) => self.groups[id].backlog,
            Recipient::Channel(id) => self.peers()[id].backlog,
        }
    }

    #[inline]
    pub(crate) fn backlog(&self, recipient: Recipient) -> Option<&Backlog> {
        self.backlog_id(recipient).map(|id| &self.backlogs[id])
    }

    /// How many messages wait for a recipient, without those in flight.
    pub(crate) fn queued(&self, recipient: Recipient) -> usize {
        self.backlog(recipient).map_or(0, Backlog::messages)
    }

    /// The key under which a recipient's queue is kept on disk, if it is.
    #[inline]
    pub(super) fn queue_key(&self, recipient: Recipient) -> Option<Key> {
        match recipient {
            Recipient::Session(id) => self.sessions[id].queue_key(),
            Recipient::Group(id) => self.groups[id].key,
            Recipient::Channel(id) => Some(Key::of_channel(id)),
        }
    }

    /// Whether a recipient may be given a topic. A group may if any of its members may.
    #[inline]
    pub(crate) fn may_read(
        &self,
        cx: &mut Context<'_>,
        recipient: Recipient,
        topic: TopicName<'_>,
    ) -> bool {
        !cx.listeners.are_restricted()
            || match recipient {
                Recipient::Session(id) => self.sessions[id].may_read(topic),
                // The other shards judge their own sessions.
                Recipient::Channel(_) => true,
                Recipient::Group(id) if !self.groups[id].remote.is_empty() => true,
                Recipient::Group(id) => self.groups[id].members().any(|member| {
                    cx.fuel.spend(1);
                    self.sessions[member].may_read(topic)
                }),
            }
    }

    /// Tells any trace what has become of a message for one recipient.
    #[inline]
    pub(crate) fn trace(
        &self,
        cx: &mut Context<'_>,
        event: TraceEvent,
        recipient: Recipient,
        message: &MessageRef<'_>,
        detail: impl fmt::Display,
    ) {
        if cx.tracer.is_on() && !matches!(recipient, Recipient::Channel(_)) {
            cx.tracer.message(
                event,
                self.actor(recipient),
                Some(message),
                format_args!("{detail}"),
            );
        }
    }
}

/// Backlogs.
impl Recipients {
    /// A recipient's backlog, which is made if there is none.
    #[inline]
    pub(super) fn open_backlog(&mut self, recipient: Recipient, budget: &Budget) -> BacklogId {
        let (slot, backlogs) = self.slot(recipient);
        backlogs.open(slot, recipient, budget)
    }

    pub(super) fn close_backlog_if_empty(&mut self, recipient: Recipient) {
        let (slot, backlogs) = self.slot(recipient);
        backlogs.close_if_empty(slot);
    }

    #[inline]
    fn slot(&mut self, recipient: Recipient) -> (&mut Option<BacklogId>, &mut Backlogs) {
        let slot = match recipient {
            Recipient::Session(id) => &mut self.sessions[id].backlog,
            Recipient::Group(id) => &mut self.groups[id].backlog,
            Recipient::Channel(id) => &mut peers_mut(&mut self.peers)[id].backlog,
        };
        (slot, &mut self.backlogs)
    }

    /// Drops the expired messages of a backlog that are not in its spool, while the fuel lasts.
    pub(super) fn drop_expired(&mut self, cx: &mut Context<'_>, id: BacklogId) {
        let (recipient, before) = (self.backlogs[id].recipient, self.backlogs[id].bytes());
        let actor = actor(recipient, &self.sessions, &self.groups, &self.peers);
        let trace = |message: Option<&Message>| {
            if cx.tracer.is_on() {
                let (message, why) = (message.map(Message::parts), DropReason::Expired);
                cx.tracer.message(
                    TraceEvent::Dropped,
                    actor,
                    message.as_ref(),
                    format_args!("{why}"),
                );
            }
        };
        let expired = self.backlogs.expire(id, cx.now, &mut cx.fuel, trace);
        // The store sees for itself what has expired, and needs no record.
        if self.queue_key(recipient).is_some() {
            cx.journal.note_garbage(before - self.backlogs[id].bytes());
        }
        self.count_expired(cx, recipient, expired);
    }

    /// Has a session served soon, if it is connected and anything waits for it.
    #[inline]
    pub(super) fn wake(&self, cx: &mut Context<'_>, id: SessionId) {
        let session = &self.sessions[id];
        if let Some(connection) = session.connection.filter(|_| session.is_behind()) {
            cx.connections.writer(connection).schedule();
        }
    }

    /// [Wakes](Self::wake) a session, or each member of a group.
    pub(super) fn wake_readers(&self, cx: &mut Context<'_>, recipient: Recipient) {
        match recipient {
            Recipient::Session(id) => self.wake(cx, id),
            Recipient::Group(id) => {
                cx.fuel.spend(self.groups[id].len());
                self.groups[id].members().for_each(|member| self.wake(cx, member));
            }
            // Every channel is served at the end of each turn.
            Recipient::Channel(_) => {}
        }
    }
}

/// Missed messages.
impl Recipients {
    pub(super) fn losses_mut(&mut self, recipient: Recipient) -> &mut Losses {
        losses_mut(recipient, &mut self.sessions, &mut self.groups, &mut self.peers)
    }

    /// Counts messages that a recipient will not get, in the totals and under its name.
    pub(super) fn miss(
        &mut self,
        cx: &mut Context<'_>,
        recipient: Recipient,
        why: DropReason,
        count: u64,
    ) {
        if count > 0 {
            cx.counters.dropped[why] += count;
            let is_stored = self.queue_key(recipient).is_some();
            let losses =
                losses_mut(recipient, &mut self.sessions, &mut self.groups, &mut self.peers);
            self.unsaved_misses.add((recipient, losses), is_stored, (why, count), cx.now);
        }
    }

    /// Counts messages that a limit has cost, and tells the log once for each backlog.
    pub(super) fn count_drops(
        &mut self,
        cx: &mut Context<'_>,
        recipient: Recipient,
        (why, count): (DropReason, u64),
        limit: &str,
    ) {
        if count == 0 {
            return;
        }
        self.miss(cx, recipient, why, count);
        if cx.tracer.is_on() {
            let detail = format_args!("{count} in all: {limit} is reached");
            cx.tracer.message(TraceEvent::Dropped, self.actor(recipient), None, detail);
        }
        if let Some(backlog) = self.backlog_id(recipient)
            && !std::mem::replace(&mut self.backlogs[backlog].dropping, true)
        {
            let name = self.name(recipient);
            warn!("Outgoing messages are being dropped for {name}: {limit} is reached.");
        }
    }

    /// Counts expired messages, given by lane.
    pub(super) fn count_expired(
        &mut self,
        cx: &mut Context<'_>,
        recipient: Recipient,
        [lossy, reliable]: [u64; 2],
    ) {
        self.miss(cx, recipient, DropReason::Expired, lossy + reliable);
        if let Recipient::Session(id) = recipient {
            self.sessions[id].in_flight.skip_ids(reliable);
        }
    }

    /// Journals a recipient's counts now, if it is kept on disk and has any.
    pub(super) fn save_misses(&mut self, recipient: Recipient, journal: &mut Journal) {
        let queue_key = self.queue_key(recipient);
        self.losses_mut(recipient).save(queue_key, journal);
    }

    /// Journals the counts of the next recipient that is in line for that.
    pub(super) fn save_next_misses(&mut self, cx: &mut Context<'_>) {
        let Some(recipient) = self.unsaved_misses.take_next(cx.now) else { return };
        cx.fuel.spend(Fuel::UPDATE);
        // The id may name a later recipient by now, whose counts it does no harm to write.
        let exists = match recipient {
            Recipient::Session(id) => self.sessions.get(id).is_some(),
            Recipient::Group(id) => self.groups.get(id).is_some(),
            Recipient::Channel(_) => true,
        };
        if exists {
            self.save_misses(recipient, cx.journal);
        }
    }
}

fn actor<'a>(
    recipient: Recipient,
    sessions: &'a SessionTable,
    groups: &'a Groups,
    peers: &'a Option<Box<Peers>>,
) -> Actor<'a> {
    match recipient {
        Recipient::Session(id) => Actor::Client(sessions[id].client_id()),
        Recipient::Group(id) => Actor::Group(groups[id].name()),
        Recipient::Channel(id) => {
            peers.as_ref().map_or(Actor::Broker, |it| Actor::Client(&it[id.shard()].name))
        }
    }
}

fn losses_mut<'a>(
    recipient: Recipient,
    sessions: &'a mut SessionTable,
    groups: &'a mut Groups,
    peers: &'a mut Option<Box<Peers>>,
) -> &'a mut Losses {
    match recipient {
        Recipient::Session(id) => &mut sessions[id].losses,
        Recipient::Group(id) => &mut groups[id].losses,
        Recipient::Channel(id) => &mut peers_mut(peers)[id].losses,
    }
}

#[inline]
fn peers_mut(peers: &mut Option<Box<Peers>>) -> &mut Peers {
    peers.as_deref_mut().expect("only a shard has channels")
}

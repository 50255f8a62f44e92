//! Taking apart what has ended, a slice at a time, however large it grew.

use std::collections::VecDeque;

use super::backlog::Backlog;
use super::losses::Losses;
use super::overload::Overload;
use super::queue::Queue;
use super::recipients::Recipients;
use super::reclaim::give_back;
use crate::broker::base::{Counters, DropReason, Fuel, GroupId, Recipient, SessionId};
use crate::broker::context::Context;
use crate::broker::topics::{Replay, Topics};

/// A session with up to this many subscriptions is freed as soon as it ends.
const AT_ONCE: usize = 64;

/// What still has to be freed. It counts against its budgets until it has been.
#[derive(Default)]
pub(super) struct Reaper {
    /// Each queue, with whether its messages have been counted as dropped.
    queues: Vec<(Queue, bool)>,
    replays: Vec<VecDeque<Replay>>,
    /// The sessions that have ended, and still have subscriptions.
    sessions: VecDeque<SessionId>,
}

/// The parts that the reaper takes things out of.
pub(super) struct Reaped<'a> {
    pub(super) all: &'a mut Recipients,
    pub(super) overload: &'a mut Overload,
    pub(super) topics: &'a mut Topics,
}

impl Reaper {
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.queues.is_empty() && self.replays.is_empty() && self.sessions.is_empty()
    }

    /// Frees a queue whose messages have been counted as dropped.
    pub(super) fn free(&mut self, mut queue: Queue) {
        queue.remove_spool();
        if !queue.is_empty() {
            self.queues.push((queue, true));
        }
    }

    /// Counts a queue's messages as dropped, and frees it.
    fn discard(&mut self, queue: Queue, why: DropReason, counters: &mut Counters) {
        counters.dropped[why] += queue.len() as u64;
        self.free(queue);
    }

    /// Frees a session that has ended: at once if it is small, and otherwise in later turns.
    pub(super) fn free_session(
        &mut self,
        parts: &mut Reaped<'_>,
        cx: &mut Context<'_>,
        id: SessionId,
    ) {
        let Reaped { all, overload, .. } = parts;
        overload.forget(Recipient::Session(id));
        all.sessions[id].losses = Losses::default();
        if let Some(mut backlog) = all.backlogs.take(&mut all.sessions[id].backlog) {
            let spool_key = backlog.reliable.spool_key();
            cx.journal.log_end(spool_key.filter(|&key| all.sessions[id].key != Some(key)), 0);
            let unacked = backlog.take_unacked(std::mem::take);
            let (spooled, bytes) = backlog.reliable.remove_spool();
            cx.fuel.spend(unacked.len());
            unacked.into_entries().rev().for_each(|entry| give_back(all, cx, entry));
            cx.counters.dropped[DropReason::SessionEnded] += spooled as u64;
            cx.journal.note_garbage(bytes);
            // Some of these messages may be a group's, so each is counted when its turn comes.
            self.queues.extend((!backlog.reliable.is_empty()).then_some((backlog.reliable, false)));
            self.discard(backlog.lossy, DropReason::Qos0, cx.counters);
            self.replays.extend(Some(backlog.replays).filter(|replays| !replays.is_empty()));
        }
        if !(0..AT_ONCE).any(|_| self.shrink(parts, cx, id)) {
            self.sessions.push_back(id);
        }
    }

    /// Removes one subscription of a session that has ended, or the session if it has none left.
    /// Returns whether the session is gone.
    fn shrink(&mut self, parts: &mut Reaped<'_>, cx: &mut Context<'_>, id: SessionId) -> bool {
        cx.fuel.spend(Fuel::UPDATE);
        let subscriptions = &mut parts.topics.subscriptions;
        let (group, nodes) = (parts.all.groups.of(id).next(), subscriptions.nodes());
        let filter = subscriptions.of(Recipient::Session(id)).next();
        if let Some(group) = group {
            self.leave_group(parts, cx, group, id);
        } else if let Some(filter) = filter {
            subscriptions.remove(Recipient::Session(id), filter);
        } else {
            parts.all.sessions.remove(id);
            return true;
        }
        cx.fuel.spend(2 * (nodes - parts.topics.subscriptions.nodes()));
        false
    }

    /// Takes a session out of a group. The group and its backlog go with the last member.
    pub(super) fn leave_group(
        &mut self,
        parts: &mut Reaped<'_>,
        cx: &mut Context<'_>,
        group: GroupId,
        member: SessionId,
    ) {
        let online = parts.all.sessions[member].connection.is_some();
        parts.all.groups.leave(group, member, online);
        self.end_group_if_empty(parts, cx, group);
    }

    /// Ends a group, with its backlog, unless it has a member on some shard.
    pub(super) fn end_group_if_empty(
        &mut self,
        Reaped { all, overload, topics }: &mut Reaped<'_>,
        cx: &mut Context<'_>,
        group: GroupId,
    ) {
        let Some(mut ended) = all.groups.end_if_empty(group, &mut topics.subscriptions) else {
            return;
        };
        overload.forget(Recipient::Group(group));
        let backlog = all.backlogs.take(&mut ended.backlog);
        let key = ended.key.or(backlog.as_ref().and_then(|backlog| backlog.reliable.spool_key()));
        cx.journal.log_end(key, backlog.as_ref().map_or(0, Backlog::bytes));
        if let Some(backlog) = backlog {
            self.discard(backlog.reliable, DropReason::SessionEnded, cx.counters);
            self.discard(backlog.lossy, DropReason::Qos0, cx.counters);
        }
    }

    /// Frees the next message, replay or subscription that is waiting to be.
    pub(super) fn free_next(&mut self, parts: &mut Reaped<'_>, cx: &mut Context<'_>) {
        if let Some((queue, counted)) = self.queues.last_mut() {
            let first = queue.pop_front();
            cx.fuel.spend_bytes(if let Some(Ok(entry)) = &first { entry.size() / 16 } else { 0 });
            match first.filter(|_| !*counted) {
                Some(Ok(entry)) => give_back(parts.all, cx, entry),
                Some(Err(removed)) => {
                    cx.counters.dropped[DropReason::SessionEnded] += 1;
                    cx.journal.note_garbage(removed.size);
                }
                None => {}
            }
            self.queues.pop_if(|(queue, _)| queue.is_empty());
        } else if let Some(replays) = self.replays.last_mut() {
            cx.fuel.spend(Fuel::UPDATE);
            replays.pop_back().into_iter().for_each(|replay| parts.topics.retained.close(replay));
            self.replays.pop_if(|replays| replays.is_empty());
        } else if let Some(&session) = self.sessions.front()
            && self.shrink(parts, cx, session)
        {
            self.sessions.pop_front();
        }
    }

    /// How many messages the reaper has yet to free.
    pub(super) fn messages(&self) -> usize {
        self.queues.iter().map(|(queue, _)| queue.len()).sum()
    }

    /// Whether the reaper has yet to free this session.
    pub(super) fn has_session(&self, id: SessionId) -> bool {
        self.sessions.contains(&id)
    }
}

//! Taking a shared group's QoS 1 messages back from a member that has gone offline.
//!
//! A member that is back at once is sent its messages again, as any session is. So is a member that
//! has nobody to stand in for it.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use super::groups::Readiness;
use super::queue::{DeliveryOptions, Entry};
use super::recipients::Recipients;
use crate::broker::base::{DropReason, Fuel, GroupId, Recipient, SessionId};
use crate::broker::context::Context;
use crate::time::Time;

/// How long a member has to come back.
const GRACE: Duration = Duration::from_secs(2);

/// The offline members to take messages from, each with its time. Some may have gone or returned.
#[derive(Default)]
pub(super) struct Reclaims(BTreeSet<(Time, SessionId)>);

impl Reclaims {
    /// When [`reclaim_next`](Self::reclaim_next) has work.
    #[inline]
    pub(super) fn deadline(&self) -> Time {
        self.0.first().map_or(Time::NEVER, |&(at, _)| at)
    }

    /// Notes that a session is offline. It may have been given messages through a group, even a
    /// group that it has left since.
    pub(super) fn member_left(&mut self, all: &Recipients, id: SessionId) {
        let session = all.sessions.get(id).filter(|it| it.backlog.is_some());
        if let Some(session) = session.filter(|_| all.groups.counts().0 > 0) {
            self.0.insert((session.offline_since() + GRACE, id));
        }
    }

    /// Notes that a member is online, and could take what the group's absent members have.
    pub(super) fn member_came(&mut self, all: &mut Recipients, group: GroupId) {
        for id in std::mem::take(&mut all.groups[group].absent) {
            self.member_left(all, id);
        }
    }

    /// Takes messages back from the member whose time was up first.
    pub(super) fn reclaim_next(&mut self, all: &mut Recipients, cx: &mut Context<'_>) {
        let Some((_, id)) = self.0.pop_first() else { return };
        cx.fuel.spend(Fuel::UPDATE);
        let session =
            all.sessions.get(id).filter(|it| it.connection.is_none() && it.is_persistent());
        if session.is_some_and(|it| it.offline_since() + GRACE <= cx.now) {
            take_back(all, cx, id);
        }
    }
}

fn take_back(all: &mut Recipients, cx: &mut Context<'_>, id: SessionId) {
    let Some(backlog) = all.sessions[id].backlog else { return };
    let (backlog, groups) = (&mut all.backlogs[backlog], &mut all.groups);
    let mut is_wanted = |entry: &Entry| {
        let group = entry.options().returns_to();
        let Some(group) = group.filter(|&it| groups.still_wants(it, entry.sequence())) else {
            return false;
        };
        if !groups[group].is_online() {
            groups[group].absent.insert(id);
        }
        groups[group].is_online()
    };
    let sent = backlog.take_unacked(|unacked| unacked.extract(&mut is_wanted));
    let unsent = backlog.reliable.take_returnable(is_wanted);
    cx.fuel.spend(Fuel::UPDATE * (sent.len() + unsent.len()));
    unsent.into_iter().rev().for_each(|entry| give_back(all, cx, entry));
    for (packet_id, entry) in sent.into_iter().rev() {
        if let Some(key) =
            all.sessions[id].key.filter(|&key| entry.options().queue_key == Some(key))
        {
            cx.journal.log_finish(key, packet_id, 0);
        }
        give_back(all, cx, entry);
    }
    all.close_backlog_if_empty(Recipient::Session(id));
}

/// Returns an unacknowledged message to the shared group that it came through, if it may go back.
/// Any other message is dropped.
pub(super) fn give_back(all: &mut Recipients, cx: &mut Context<'_>, entry: Entry) {
    let (options, sequence) = (entry.options(), entry.sequence());
    let Some(group) = options.returns_to().filter(|&id| all.groups.still_wants(id, sequence))
    else {
        cx.counters.dropped[DropReason::SessionEnded] += 1;
        // The session's own queue has ended with it, and needs no further record.
        return match options.group {
            Some(_) => cx.journal.log_dequeue(options.queue_key, sequence, entry.size()),
            None => cx.journal.note_garbage(entry.stored_size()),
        };
    };
    let queue_key = all.groups[group].key.filter(|_| options.queue_key.is_some());
    let unassigned = DeliveryOptions { subscription_ids: &[], group: None, queue_key, ..options };
    if let Some(queue_key) = queue_key.filter(|_| queue_key != options.queue_key) {
        let item = entry.message().write_item(cx.journal, unassigned.to_stored(None), cx.now);
        cx.journal.log_enqueue(queue_key, None, item);
    }
    let backlog = all.open_backlog(Recipient::Group(group), cx.budget);
    all.backlogs.give_back(backlog, Entry::new(Rc::clone(entry.shared()), unassigned));
    all.note_group_backlog(group);
    // The group now has a backlog, so every member must be blocked.
    let mut blocked = Vec::new();
    all.groups[group].pick(|member| {
        blocked.push(member);
        Readiness::Busy
    });
    for member in blocked {
        all.sessions[member].blocked = true;
        all.wake(cx, member);
    }
}

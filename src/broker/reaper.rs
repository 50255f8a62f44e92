//! Taking apart what has ended, a slice at a time, however large it grew.

use std::collections::VecDeque;

use super::Broker;
use super::backlog::Backlog;
use super::flow::reclaim::give_back;
use super::fuel::Fuel;
use super::groups::GroupId;
use super::journal::record::Record;
use super::journal::{self, sessions};
use super::losses::Losses;
use super::queue::Queue;
use super::retained::Replay;
use super::session::SessionId;
use super::stats::{Counters, DropReason};
use super::subscriptions::Holder;
use crate::topic::TopicFilter;

/// What still has to be freed. It counts against its budgets until it is.
#[derive(Default)]
pub(super) struct Reaper {
    /// Each with whether its messages have been counted as dropped.
    queues: Vec<(Queue, bool)>,
    replays: Vec<VecDeque<Replay>>,
    /// Ended, and still subscribed.
    sessions: VecDeque<SessionId>,
}

impl Reaper {
    pub(super) fn is_idle(&self) -> bool {
        self.queues.is_empty() && self.replays.is_empty() && self.sessions.is_empty()
    }

    /// Gives up a queue's messages.
    pub(super) fn discard(&mut self, queue: Queue, why: DropReason, counters: &mut Counters) {
        counters.dropped[why] += queue.len() as u64;
        self.free(queue);
    }

    /// Frees a queue whose messages have been counted.
    pub(super) fn free(&mut self, mut queue: Queue) {
        queue.remove_spool();
        if !queue.is_empty() {
            self.queues.push((queue, true));
        }
    }

    /// Gives up a session's queue, in which some messages may be a group's.
    fn discard_own(&mut self, queue: Queue) {
        if !queue.is_empty() {
            self.queues.push((queue, false));
        }
    }
}

/// Frees a session that has ended: at once if it is small, and otherwise through [`advance`].
pub(super) fn bury(broker: &mut Broker, id: SessionId) {
    let Broker { hub, reaper, .. } = broker;
    hub.overload.forget(Holder::Session(id));
    hub.sessions[id].losses = Losses::default();
    if let Some(mut backlog) = hub.backlogs.take(&mut hub.sessions[id].backlog, &mut hub.timers) {
        let temporary =
            backlog.reliable.spool_key().filter(|&key| hub.sessions[id].key != Some(key));
        sessions::end(hub, temporary, 0);
        let (unconfirmed, (spooled, bytes)) =
            (backlog.take_unconfirmed(std::mem::take), backlog.reliable.remove_spool());
        hub.fuel.spend(unconfirmed.len());
        unconfirmed.into_entries().rev().for_each(|entry| give_back(hub, entry));
        hub.counters.dropped[DropReason::SessionEnded] += spooled as u64;
        hub.journal.free(bytes);
        reaper.discard_own(backlog.reliable);
        reaper.discard(backlog.lossy, DropReason::Qos0, &mut hub.counters);
        reaper.replays.extend(Some(backlog.replays).filter(|replays| !replays.is_empty()));
    }
    if !(0..64).any(|_| shrink(broker, id)) {
        broker.reaper.sessions.push_back(id);
    }
}

/// Removes one of an ended session's subscriptions, or the session if it has none left.
/// Returns whether it is gone.
fn shrink(broker: &mut Broker, id: SessionId) -> bool {
    let (hub, subscriptions) = (&mut broker.hub, &mut broker.router.subscriptions);
    hub.fuel.spend(Fuel::UPDATE);
    let (group, filter) = (hub.groups.of(id).next(), subscriptions.of(Holder::Session(id)).next());
    let nodes = subscriptions.nodes();
    if let Some(group) = group {
        leave_group(broker, group, id);
    } else if let Some(filter) = filter {
        subscriptions.remove(Holder::Session(id), filter);
    } else {
        hub.sessions.remove(id);
        return true;
    }
    broker.hub.fuel.spend(2 * (nodes - broker.router.subscriptions.nodes()));
    false
}

/// Takes a session out of a group. The group's backlog goes with its last member.
pub(super) fn leave_group(broker: &mut Broker, group: GroupId, member: SessionId) {
    let Broker { hub, router, reaper, .. } = broker;
    let online = hub.sessions[member].connection.is_some();
    let Some(mut ended) = hub.groups.leave(group, member, online, &mut router.subscriptions) else {
        return;
    };
    hub.overload.forget(Holder::Group(group));
    let backlog = hub.backlogs.take(&mut ended.backlog, &mut hub.timers);
    let key = ended.key.or(backlog.as_ref().and_then(|backlog| backlog.reliable.spool_key()));
    sessions::end(hub, key, backlog.as_ref().map_or(0, Backlog::bytes));
    if let Some(backlog) = backlog {
        reaper.discard(backlog.reliable, DropReason::SessionEnded, &mut hub.counters);
        reaper.discard(backlog.lossy, DropReason::Qos0, &mut hub.counters);
    }
}

/// Drops the messages that wait for a group. Its members stay in it, and keep all else.
///
/// The group ends and is formed again within one batch, so the store needs no record of its own
/// for this.
pub(super) fn drop_backlog(broker: &mut Broker, old: GroupId) {
    let Broker { hub, router, .. } = &mut *broker;
    let group = &mut hub.groups[old];
    let (name, filter) = (group.name.clone(), router.subscriptions.text(group.filter()));
    let Ok(filter) = TopicFilter::new(filter.as_bytes()) else {
        unreachable!("a group's filter was checked when it was formed");
    };
    let queued = group.backlog.map_or(0, |backlog| hub.backlogs[backlog].messages());
    let (members, mut losses): (Vec<_>, _) =
        (group.grants().collect(), std::mem::take(&mut group.losses));
    for &(member, _) in &members {
        if let Some(session) = broker.hub.sessions[member].account() {
            broker.hub.journal.note(&Record::Unsubscribe { session, group: Some(&name), filter });
        }
        leave_group(broker, old, member);
    }

    let Broker { hub, router, .. } = broker;
    let new =
        hub.groups.form(&name, filter, hub.journal.next_sequence(), &mut router.subscriptions);
    for (member, grant) in members {
        hub.groups.join(new, member, hub.sessions[member].connection.is_some(), grant);
        hub.sessions[member].benched = true;
        sessions::subscribe(hub, member, (Some(new), filter), grant, None);
        hub.wake(member);
    }
    losses.set_suspended(false);
    if queued > 0 {
        losses.add(DropReason::SessionEnded, queued as u64, hub.now);
    }
    hub.groups[new].losses = losses;
    journal::save_misses(hub, Holder::Group(new));
}

/// Frees what is waiting to be, for as long as the fuel lasts.
pub(super) fn advance(broker: &mut Broker) {
    while !broker.hub.fuel.is_spent() {
        let Broker { hub, router, reaper, .. } = broker;
        if let Some((queue, counted)) = reaper.queues.last_mut() {
            let first = queue.pop_front();
            hub.fuel.spend_bytes(if let Some(Ok(entry)) = &first { entry.size() / 16 } else { 0 });
            match first.filter(|_| !*counted) {
                Some(Ok(entry)) => give_back(hub, entry),
                Some(Err(remnant)) => {
                    hub.counters.dropped[DropReason::SessionEnded] += 1;
                    hub.journal.free(remnant.size);
                }
                None => {}
            }
            reaper.queues.pop_if(|(queue, _)| queue.is_empty());
        } else if let Some(replays) = reaper.replays.last_mut() {
            hub.fuel.spend(Fuel::UPDATE);
            replays.pop_back().into_iter().for_each(|replay| router.retained.close(replay));
            reaper.replays.pop_if(|replays| replays.is_empty());
        } else if let Some(&session) = reaper.sessions.front() {
            if shrink(broker, session) {
                broker.reaper.sessions.pop_front();
            }
        } else {
            return;
        }
    }
}

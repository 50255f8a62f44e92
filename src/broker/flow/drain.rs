//! Moving what waits for a session into its connection, as far as there is room.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::broker::backlog::{BacklogId, Source};
use crate::broker::budget::Claim;
use crate::broker::fuel::Fuel;
use crate::broker::groups::GroupId;
use crate::broker::hub::Hub;
use crate::broker::message::{Lane, Parcel};
use crate::broker::observe::Event;
use crate::broker::queue::{Entry, Terms};
use crate::broker::routing::Router;
use crate::broker::session::{Copies, SessionId};

use smallvec::SmallVec;

use super::{load, overload};

use crate::broker::access::Identity;
use crate::broker::journal::record::Record;
use crate::broker::stats::DropReason;
use crate::broker::subscriptions::Holder;
use crate::codec::{PacketId, QoS};
use crate::topic::{Step, TopicName};

/// Starts on what waits for a session, so that a short backlog or replay precedes the answer to
/// the client's next packet. The rest is served in turn. All the sessions of one turn share one
/// small allowance, or a crowd that subscribes at once would keep the loop from reading others.
pub(crate) fn serve_now(hub: &mut Hub, router: &mut Router, session: SessionId) {
    if !hub.sessions[session].is_behind() {
        return;
    }
    let (outer, allowed) = (std::mem::replace(&mut hub.fuel, hub.eager_fuel), hub.eager_fuel);
    let more = send_waiting(hub, router, session);
    hub.eager_fuel = std::mem::replace(&mut hub.fuel, outer);
    hub.fuel.spend(allowed.0 - hub.eager_fuel.0);
    if follow_up(hub, session) && more {
        hub.wake(session);
    }
}

/// Sends a session its own backlog and its groups', oldest first, so that neither starves.
///
/// Returns false if it stopped for something that only the client can change, and true if it
/// should be called again: the chain is full, or the fuel ran out.
pub(crate) fn serve(hub: &mut Hub, router: &mut Router, session: SessionId) -> bool {
    let more = send_waiting(hub, router, session);
    follow_up(hub, session) && more
}

fn send_waiting(hub: &mut Hub, router: &mut Router, session: SessionId) -> bool {
    let mut groups = backlogged_groups(hub, session);
    loop {
        let Some(sender) = hub.sender(session) else { return false };
        let (backlog, window_open) = (sender.session.backlog, sender.session.in_flight.has_room());
        let unacknowledged = sender.session.in_flight.copy_bytes();
        if !sender.wants_backlog() || hub.fuel.is_spent() {
            break true;
        }
        hub.fuel.spend(1);
        let own = backlog.and_then(|id| Some((id, hub.backlogs[id].next(window_open)?)));
        let may_share = || window_open && hub.budget.admits_member(unacknowledged);
        let shared = groups.peek().filter(|_| may_share()).map(|&Reverse(head)| head);
        match (own, shared) {
            (_, Some((age, group))) if own.is_none_or(|(_, (own_age, _))| age < own_age) => {
                groups.pop();
                take_shared(hub, session, group);
                groups.extend(head_of(hub, group));
            }
            (Some((backlog, (_, Source::Unconfirmed))), _) => {
                if let Some((id, entry)) = hub.backlogs[backlog].take_unconfirmed(Copies::pop_front)
                {
                    send(hub, session, &entry, entry.terms(), Some(id));
                }
            }
            (Some((backlog, (_, Source::Queue(lane)))), _) => {
                if let Some(entry) = pop_live(hub, backlog, lane) {
                    send(hub, session, &entry, entry.terms(), None);
                }
            }
            (Some((backlog, (_, Source::Replay))), _) => {
                if !replay(hub, router, session, backlog) {
                    break false;
                }
            }
            (None, _) => break false,
        }
    }
}

/// Does what a session's progress allows. Returns whether anything still waits for it.
fn follow_up(hub: &mut Hub, session: SessionId) -> bool {
    hub.close_backlog_if_empty(Holder::Session(session));
    if hub.sessions[session].benched {
        // Paid last, or a member of very many groups would have no fuel left to send with.
        hub.fuel.spend(2 * hub.groups.of(session).count());
    }
    read_ahead(hub, session);
    overload::resume_if_drained(hub, Holder::Session(session));
    rejoin(hub, session);
    hub.sessions[session].is_behind()
}

fn read_ahead(hub: &mut Hub, session: SessionId) {
    if !hub.journal.is_enabled() {
        return;
    }
    let groups = hub.sessions[session].benched.then(|| hub.groups.of(session));
    let shared = groups.into_iter().flatten().filter_map(|group| hub.groups[group].backlog);
    let backlogs: SmallVec<[_; 4]> =
        hub.sessions[session].backlog.into_iter().chain(shared).collect();
    backlogs.into_iter().for_each(|backlog| load::want(hub, backlog));
}

fn pop_live(hub: &mut Hub, backlog: BacklogId, lane: Lane) -> Option<Entry> {
    let entry = hub.backlogs[backlog].queue_mut(lane).pop_front()?.ok()?;
    if !entry.stored.message.has_expired(hub.now) {
        return Some(entry);
    }
    hub.journal.free(entry.terms().account.map_or(0, |_| entry.size()));
    let counts = [Lane::Lossy, Lane::Reliable].map(|each| u64::from(each == lane));
    let holder = hub.backlogs[backlog].holder;
    hub.trace(Event::Dropped, holder, &entry.stored.message.view(), DropReason::Expired);
    hub.count_expired(holder, counts);
    None
}

fn send(hub: &mut Hub, to: SessionId, entry: &Entry, terms: Terms<'_>, earlier: Option<PacketId>) {
    let (mut parcel, now) = (entry.parcel(), hub.now);
    let Some(mut sender) = hub.sender(to) else { return };
    // The rules, or the session's user, may have changed since it was queued.
    if sender.session.may_read(parcel.view.topic) {
        return sender.send(&mut parcel, terms, earlier);
    }
    let unseen = earlier.is_none() || terms.returns_to().is_some();
    let group = terms.group.filter(|&id| unseen && sender.groups.still_wants(id, entry.sequence()));
    match group {
        // Only the member that it was first sent to may still be sent it [MQTT-3.3.2-5].
        Some(_) if entry.stored.message.has_expired(now) => {
            sender.pass_over(DropReason::Expired, &parcel, terms, earlier)
        }
        Some(group) => {
            sender.settle(&parcel, terms, earlier);
            hub.divert(group, &mut parcel);
        }
        None => sender.pass_over(DropReason::Denied, &parcel, terms, earlier),
    }
}

/// The groups in which the session could help itself, by the age of their next message.
fn backlogged_groups(hub: &mut Hub, session: SessionId) -> BinaryHeap<Reverse<(u64, GroupId)>> {
    if !hub.sessions[session].benched || !hub.sessions[session].in_flight.has_room() {
        return BinaryHeap::new();
    }
    hub.groups.of(session).filter_map(|group| head_of(hub, group)).collect()
}

fn head_of(hub: &Hub, group: GroupId) -> Option<Reverse<(u64, GroupId)>> {
    let (age, _) = hub.backlogs[hub.groups[group].backlog?].next(true)?;
    Some(Reverse((age, group)))
}

fn take_shared(hub: &mut Hub, session: SessionId, group: GroupId) {
    if let Some(backlog) = hub.groups[group].backlog
        && let Some((_, Source::Queue(lane))) = hub.backlogs[backlog].next(true)
        && let Some(grant) = hub.groups[group].grant_of(session)
        && let Some(entry) = pop_live(hub, backlog, lane)
    {
        let terms = hub.member_terms(group, &grant, &entry.stored.message.view());
        send(hub, session, &entry, Terms { account: entry.terms().account, ..terms }, None);
    }
    hub.close_backlog_if_empty(Holder::Group(group));
}

/// Puts a session that has caught up back in the rotation of each group that has too.
fn rejoin(hub: &mut Hub, id: SessionId) {
    if !hub.sender(id).is_some_and(|to| to.session.benched && to.is_ready_for(QoS::AtLeastOnce)) {
        return;
    }
    let mut benched = false;
    hub.groups.for_each_of(id, |group| {
        hub.fuel.spend(Fuel::UPDATE);
        // Shedding may have emptied it, and nothing would wake a member left on the bench.
        hub.backlogs.close_if_empty(&mut group.backlog, &mut hub.timers);
        match group.backlog {
            Some(_) => benched = true,
            None => group.unbench(id),
        }
    });
    hub.sessions[id].benched = benched;
}

/// Sends retained messages straight from the store, so that none waits in a queue or goes stale.
/// Returns false if the replay must wait for an acknowledgement.
fn replay(hub: &mut Hub, router: &mut Router, session: SessionId, backlog: BacklogId) -> bool {
    let Some(mut replay) = hub.backlogs[backlog].replays.pop_front() else { return true };
    let grant = replay.grant;
    let subscribed = router.subscriptions.contains(Holder::Session(session), replay.filter());
    hub.fuel.spend(Fuel::UPDATE);
    let proceed = loop {
        let (reader, check_source) = (&hub.sessions[session], hub.settings.check_retain_source);
        let allowed = |topic: TopicName<'_>, source: Option<&Identity>| {
            reader.may_read(topic)
                && source.is_none_or(|who| !check_source || hub.realms.may_still_write(who, topic))
        };
        let message = match router.retained.seek(&mut replay, hub.now, &mut hub.fuel, allowed) {
            Step::Found(message) if subscribed => message,
            Step::Paused if subscribed => break true,
            _ => {
                if let Some(session) = hub.sessions[session].account() {
                    let (filter, replay) = (replay.filter(), replay.sequence);
                    hub.journal.note(&Record::Replayed { session, filter, replay });
                }
                router.retained.close(replay);
                return true;
            }
        };
        let mut parcel = Parcel::of(message);
        let qos = hub.qos_for(parcel.view.qos, grant.qos);
        let claim = Claim { bytes: hub.sessions[session].in_flight.copy_bytes(), online: true };
        let scarce = !hub.budget.admits(claim, message.size());
        let Some(mut sender) = hub.sender(session) else { break false };
        let in_flight = &sender.session.in_flight;
        // Past its share it still gets every message, one at a time.
        let no_room = !in_flight.has_room() || scarce && in_flight.copy_bytes() > 0;
        if qos > QoS::AtMostOnce && (no_room || sender.awaits_disk()) {
            break false;
        } else if !sender.wants_backlog() {
            break true;
        }
        let terms = Terms {
            qos,
            retain: true,
            subscription_ids: grant.id.as_slice(),
            group: None,
            account: None,
        };
        sender.send(&mut parcel, terms, None);
        replay.pass();
    };
    hub.backlogs[backlog].replays.push_front(replay);
    proceed
}

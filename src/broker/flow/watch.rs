//! Looking over the backlogs while any may be large.
//!
//! This goes through all backlogs and connections about once a second, a page at a time. It names
//! the backlogs that are past half of their share, disconnects the clients that take nothing while
//! they hold publishers back, and expires the sessions that nobody is coming back for.

use std::cmp::Reverse;
use std::time::Duration;

use log::warn;

use super::overload;
use super::share::{self, Pool, Share};
use crate::broker::backlog::{Backlog, BacklogId};
use crate::broker::close::Close;
use crate::broker::connection::Connection;
use crate::broker::hub::Hub;
use crate::broker::subscriptions::Holder;
use crate::broker::{Broker, Peer, Time, lifecycle, reaper};

const INTERVAL: Duration = Duration::from_secs(1);
/// How many backlogs one look names in the log.
const NAMED: usize = 5;
/// How many sessions one look may expire.
const ABANDONED: usize = 1024;
/// A session is expired only if it has one of this many parts of the room that is used.
const LARGE_PART: usize = 8;
/// How long a compaction has to free an expired session's room, before another is expired.
const COMPACTION: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Watch {
    stage: Stage,
    next_look: Time,
    /// What [`activity`] was at the last look.
    activity: Option<[u64; 4]>,
    /// The backlogs that this look has found past half of their share for the first time.
    filling: Ranking<NAMED>,
    filling_count: usize,
    abandoned: Ranking<ABANDONED>,
    /// The size of the store when a session on disk was last expired, and until when that counts.
    compacting: (u64, Time),
}

#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    Resting,
    Backlogs {
        page: usize,
    },
    Connections {
        page: usize,
    },
    Abandoning,
}

/// The `N` largest backlogs seen. They may have gone by the time they are read.
#[derive(Default)]
struct Ranking<const N: usize>(Vec<(usize, BacklogId)>);

impl<const N: usize> Ranking<N> {
    fn consider(&mut self, id: BacklogId, backlog: &Backlog) {
        self.0.push((backlog.bytes(), id));
        if self.0.len() == 2 * N {
            self.0.select_nth_unstable_by_key(N, |&(bytes, _)| Reverse(bytes));
            self.0.truncate(N);
        }
    }

    fn pop_largest(&mut self) -> Option<BacklogId> {
        self.0.sort_unstable();
        self.0.pop().map(|(_, id)| id)
    }
}

impl Watch {
    #[inline]
    pub(crate) fn deadline(&self, hub: &Hub, has_held: bool) -> Time {
        let is_strained = || share::may_reach(hub, 3) || !hub.overload.is_idle();
        let has_changed = || has_held || self.activity != Some(activity(hub));
        match self.stage {
            Stage::Resting if is_strained() && has_changed() || has_budget_run_out(hub) => {
                self.next_look
            }
            Stage::Resting => Time::NEVER,
            _ => Time::ZERO,
        }
    }
}

/// While these stay the same, so do the backlogs and their shares, and an idle broker can sleep.
fn activity(hub: &Hub) -> [u64; 4] {
    let (used, (_, spare)) = (hub.budget.queued.used() as u64, hub.journal.space());
    [hub.journal.next_sequence(), hub.settings.queue_budget as u64, used, spare]
}

#[inline]
fn has_budget_run_out(hub: &Hub) -> bool {
    hub.budget.is_contended(hub.now) || qos0_is_stuck(hub)
}

/// Whether QoS 0 messages that are already committed to connections fill their budget.
fn qos0_is_stuck(hub: &Hub) -> bool {
    hub.budget.qos0.used() >= hub.settings.qos0_budget
}

/// Goes on with the look that is due or under way, for as long as the fuel lasts.
pub(crate) fn advance(broker: &mut Broker) {
    while broker.watch.deadline(&broker.hub, broker.held.len() > 0) <= broker.hub.now
        && !broker.hub.fuel.is_spent()
    {
        broker.watch.stage = match broker.watch.stage {
            Stage::Resting => begin(&mut broker.watch, &mut broker.hub),
            Stage::Backlogs { page } => rank(&mut broker.watch, &mut broker.hub, page),
            Stage::Connections { page } => disconnect_stalled(broker, page),
            // What was given up already must be freed before it can be known whether to go on.
            Stage::Abandoning if !broker.reaper.is_idle() => return,
            Stage::Abandoning => abandon_largest(broker),
        };
    }
}

fn begin(watch: &mut Watch, hub: &mut Hub) -> Stage {
    (watch.next_look, watch.activity) = (hub.now + INTERVAL, Some(activity(hub)));
    (watch.filling, watch.filling_count, watch.abandoned) = Default::default();
    overload::tidy(hub);
    Stage::Backlogs { page: 0 }
}

fn rank(watch: &mut Watch, hub: &mut Hub, page: usize) -> Stage {
    let Some(backlogs) = hub.backlogs.page(page) else {
        report(watch, hub);
        return Stage::Connections { page: 0 };
    };
    let ids: Vec<_> = backlogs.filter(|(_, it)| it.promised() > 0).map(|(id, _)| id).collect();
    hub.fuel.spend(256 + 4 * ids.len());
    for id in ids {
        let backlog = &hub.backlogs[id];
        let (holder, share) = (backlog.holder, Share::of(hub, backlog.holder));
        if share.is_past_half() && hub.overload.note_large(holder, share, hub.now) {
            watch.filling.consider(id, backlog);
            watch.filling_count += 1;
        }
        if is_in_the_way(hub, holder, share) {
            watch.abandoned.consider(id, backlog);
        }
    }
    Stage::Backlogs { page: page + 1 }
}

fn report(watch: &mut Watch, hub: &Hub) {
    let ids = std::iter::from_fn(|| watch.filling.pop_largest());
    for backlog in ids.filter_map(|id| hub.backlogs.get(id)).take(NAMED) {
        let (holder, share) = (backlog.holder, Share::of(hub, backlog.holder));
        let state = if hub.is_online(holder) { "online" } else { "offline" };
        let room = if share.pool == Pool::Disk { "the disk" } else { "queue_budget" };
        let outlook = match overload::full_at(hub, holder, share) {
            _ if share.is_full() => "It is full".into(),
            Some(at) => format!("At this rate it is full in {}", roughly(at.since(hub.now))),
            None => "It is not growing".into(),
        };
        warn!(
            "Large backlog: {}, {state}, {} messages, {} of the {} bytes that are its share of \
             {room}. {outlook}. {}",
            hub.name(holder),
            backlog.promised(),
            share.used,
            share.limit(),
            overload::remedy(holder),
        );
    }
    if let Some(more) = watch.filling_count.checked_sub(NAMED).filter(|&more| more > 0) {
        warn!("{more} more backlogs have passed half of their share. `culex ctl status` has them.");
    }
}

fn roughly(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} minutes", seconds / 60),
        seconds @ ..172_800 => format!("{} hours", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

fn disconnect_stalled(broker: &mut Broker, page: usize) -> Stage {
    let hub = &broker.hub;
    let Some(connections) = hub.connections.page(page) else { return Stage::Abandoning };
    let stalled = connections.filter_map(|(id, connection)| Some((id, clogs(hub, connection)?)));
    let (stalled, timeout) = (stalled.collect::<Vec<_>>(), hub.settings.stall_timeout);
    broker.hub.fuel.spend(1024);
    for (id, budget) in stalled {
        lifecycle::close(broker, id, Close::Stalled(budget, timeout));
        if broker.hub.fuel.is_spent() {
            return Stage::Connections { page };
        }
    }
    Stage::Connections { page: page + 1 }
}

/// The room that this connection has long been sitting on, while publishers wait for it.
fn clogs(hub: &Hub, connection: &Connection) -> Option<&'static str> {
    let id = connection.session()?;
    let (session, outlet) = (&hub.sessions[id], &connection.outlet);
    let is_holding = || {
        let mut holders = hub.groups.of(id).map(Holder::Group).chain([Holder::Session(id)]);
        holders.any(|holder| hub.overload.is_holding(holder, hub.now))
    };
    let queued = session.backlog.is_some_and(|id| hub.backlogs[id].promised() > 0);
    // With an open window and a moving link, what waits is waiting for the broker.
    let owes = session.in_flight.len() > 0 || (queued || session.benched) && outlet.is_blocked();
    // A bridge watches its own link, and a new one would free nothing.
    if hub.now.since(outlet.last_progress) < hub.settings.stall_timeout
        || connection.peer == Peer::Bridge
        || outlet.is_gated() && !outlet.is_blocked()
    {
        None
    } else if owes && hub.budget.is_contended(hub.now) {
        Some("queue_budget")
    } else if owes && is_holding() {
        Some("its backlog")
    } else {
        (outlet.is_blocked() && qos0_is_stuck(hub)).then_some("qos0_budget")
    }
}

/// Whether a backlog is abandoned, and has a large part of a room that others need.
fn is_in_the_way(hub: &Hub, holder: Holder, share: Share) -> bool {
    let used = match share.pool {
        Pool::Memory => hub.budget.queued.used() as u64,
        Pool::Disk => hub.journal.space().0,
    };
    hub.overload.is_needed(share.pool, hub.now)
        && share.used as u64 >= used / LARGE_PART as u64
        && overload::is_abandoned(hub, holder)
}

fn abandon_largest(broker: &mut Broker) -> Stage {
    let Broker { hub, watch, .. } = broker;
    let Some(id) = watch.abandoned.pop_largest() else { return Stage::Resting };
    hub.fuel.spend(256);
    let Some(backlog) = hub.backlogs.get(id) else { return Stage::Abandoning };
    let (share, (size, _)) = (Share::of(hub, backlog.holder), hub.journal.space());
    let is_compacting = hub.now < watch.compacting.1 && size >= watch.compacting.0;
    if !is_in_the_way(hub, backlog.holder, share) || share.pool == Pool::Disk && is_compacting {
        return Stage::Abandoning;
    } else if share.pool == Pool::Disk {
        watch.compacting = (size, hub.now + COMPACTION);
    }
    warn!(
        "Expiring abandoned {} with {} queued messages: others need the room, and the oldest has \
         waited longer than abandon_after.",
        hub.name(backlog.holder),
        backlog.promised(),
    );
    hub.overload.relieved(share.pool);
    match backlog.holder {
        Holder::Session(id) => {
            hub.counters.expired_sessions += 1;
            lifecycle::end_session(broker, id);
        }
        // Its members may have messages of their own, which are in nobody's way.
        Holder::Group(id) => reaper::drop_backlog(broker, id),
    }
    Stage::Abandoning
}

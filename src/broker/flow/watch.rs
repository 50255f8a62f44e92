//! Keeping a few readers from stopping everyone else.
//!
//! While a budget is half used, this looks over all backlogs and connections about once a second,
//! a page at a time. It names the largest backlogs, disconnects the clients that take nothing,
//! and expires the sessions that nobody is coming back for.

use std::cmp::Reverse;
use std::time::Duration;

use log::warn;

use crate::broker::backlog::{Backlog, BacklogId};
use crate::broker::close::Close;
use crate::broker::connection::Connection;
use crate::broker::hub::Hub;
use crate::broker::subscriptions::Holder;
use crate::broker::{Broker, Time, lifecycle};

const INTERVAL: Duration = Duration::from_secs(1);
/// How many backlogs the log names.
const NAMED: usize = 5;
/// How many sessions one look may expire.
const ABANDONED: usize = 1024;

#[derive(Default)]
pub(crate) struct Watch {
    stage: Stage,
    next_look: Time,
    largest: Ranking<NAMED>,
    abandoned: Ranking<ABANDONED>,
    /// Whether the log has been told that the budget is half used, since it last was not.
    reported: bool,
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
    pub(crate) fn deadline(&self, hub: &Hub) -> Time {
        match self.stage {
            Stage::Resting if self.reported || is_strained(hub) => self.next_look,
            Stage::Resting => Time::NEVER,
            _ => Time::ZERO,
        }
    }
}

fn is_strained(hub: &Hub) -> bool {
    hub.budget.is_half_used() || hub.budget.is_contended(hub.now) || qos0_is_stuck(hub)
}

/// Whether QoS 0 messages that are already committed to connections fill their budget.
fn qos0_is_stuck(hub: &Hub) -> bool {
    hub.budget.qos0.used() >= hub.settings.qos0_budget
}

/// Goes on with the look that is due or under way, for as long as the fuel lasts.
pub(crate) fn advance(broker: &mut Broker) {
    while broker.watch.deadline(&broker.hub) <= broker.hub.now && !broker.hub.fuel.is_spent() {
        broker.watch.stage = match broker.watch.stage {
            Stage::Resting => begin(&mut broker.watch, &broker.hub),
            Stage::Backlogs { page } => rank(&mut broker.watch, &mut broker.hub, page),
            Stage::Connections { page } => disconnect_stalled(broker, page),
            // What was given up already must be freed before it can be known whether to go on.
            Stage::Abandoning if !broker.reaper.is_idle() => return,
            Stage::Abandoning => abandon_largest(broker),
        };
    }
}

fn begin(watch: &mut Watch, hub: &Hub) -> Stage {
    watch.next_look = hub.now + INTERVAL;
    (watch.largest, watch.abandoned) = Default::default();
    watch.reported &= hub.budget.queued.used() > hub.settings.queue_budget / 4;
    let unreported = hub.budget.is_half_used() && !watch.reported;
    match unreported || hub.budget.is_contended(hub.now) || qos0_is_stuck(hub) {
        true => Stage::Backlogs { page: 0 },
        false => Stage::Resting,
    }
}

fn rank(watch: &mut Watch, hub: &mut Hub, page: usize) -> Stage {
    let Some(backlogs) = hub.backlogs.page(page) else {
        if hub.budget.is_half_used() && !std::mem::replace(&mut watch.reported, true) {
            report(&mut watch.largest, hub);
        }
        return Stage::Connections { page: 0 };
    };
    let mut seen = 0;
    for (id, backlog) in backlogs.filter(|(_, backlog)| backlog.promised() > 0) {
        seen += 1;
        watch.largest.consider(id, backlog);
        if is_abandoned(hub, backlog) {
            watch.abandoned.consider(id, backlog);
        }
    }
    hub.fuel.spend(256 + 2 * seen);
    Stage::Backlogs { page: page + 1 }
}

fn report(largest: &mut Ranking<NAMED>, hub: &Hub) {
    let (used, budget) = (hub.budget.queued.used(), hub.settings.queue_budget);
    warn!(
        "Queued messages take {used} of the {budget} bytes of queue_budget. When it is full, \
         publishers are held back. To drop a session and its backlog, run `culex ctl \
         drop-session ID`, or connect once with its client id and a clean session."
    );
    let ids = std::iter::from_fn(|| largest.pop_largest());
    for backlog in ids.filter_map(|id| hub.backlogs.get(id)).take(NAMED) {
        let (name, len, bytes) = (hub.name(backlog.holder), backlog.promised(), backlog.bytes());
        let state = if hub.is_online(backlog.holder) { "online" } else { "offline" };
        warn!("Large backlog: {name}, {state}, {len} messages, {bytes} bytes.");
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

/// The full budget that this connection has long been sitting on.
fn clogs(hub: &Hub, connection: &Connection) -> Option<&'static str> {
    let (session, outlet) = (&hub.sessions[connection.session()?], &connection.outlet);
    let queued = session.backlog.is_some_and(|id| hub.backlogs[id].promised() > 0);
    // With an open window and a moving link, what waits is waiting for the broker.
    let owes = session.in_flight.len() > 0 || (queued || session.benched) && outlet.is_blocked();
    if hub.now.since(outlet.last_progress) < hub.settings.stall_timeout
        || outlet.is_gated() && !outlet.is_blocked()
    {
        None
    } else if owes && hub.budget.is_contended(hub.now) {
        Some("queue_budget")
    } else {
        (outlet.is_blocked() && qos0_is_stuck(hub)).then_some("qos0_budget")
    }
}

fn is_abandoned(hub: &Hub, backlog: &Backlog) -> bool {
    let waited = hub.now.since(backlog.waiting_since());
    let is_bridge = matches!(backlog.holder, Holder::Session(id) if hub.realms[hub.sessions[id].identity.realm].is_for_bridges);
    backlog.promised() > 0
        && !is_bridge
        && hub.settings.abandon_after.is_some_and(|limit| waited >= limit)
}

fn abandon_largest(broker: &mut Broker) -> Stage {
    let hub = &mut broker.hub;
    let next = hub.budget.is_contended(hub.now).then(|| broker.watch.abandoned.pop_largest());
    let Some(id) = next.flatten() else { return Stage::Resting };
    hub.fuel.spend(256);
    // One that is still connected has just been found to be taking its messages.
    let is_due = |backlog: &&Backlog| is_abandoned(hub, backlog) && !hub.is_online(backlog.holder);
    let Some(backlog) = hub.backlogs.get(id).filter(is_due) else {
        return Stage::Abandoning;
    };
    warn!(
        "Expiring abandoned {} with {} queued messages: queue_budget is full, and the oldest has \
         waited longer than abandon_after.",
        hub.name(backlog.holder),
        backlog.promised(),
    );
    let sessions = match backlog.holder {
        Holder::Session(id) => vec![id],
        Holder::Group(id) => {
            hub.groups[id].members().filter(|&id| !hub.sessions[id].has_ended()).collect()
        }
    };
    hub.budget.relieved();
    sessions.into_iter().for_each(|id| lifecycle::end_session(broker, id));
    Stage::Abandoning
}

//! Looking over the backlogs while any may be large.
//!
//! The watch goes through all backlogs and connections about once a second, a page at a time. It
//! names the backlogs that are past half of their share, disconnects the clients that take nothing
//! while they hold publishers back, and expires the sessions that nobody is coming back for.

use std::cmp::Reverse;
use std::time::Duration;

use log::warn;

use crate::broker::base::{BacklogId, CloseReason, Fuel, Recipient};
use crate::broker::context::Resources;
use crate::broker::link::Connection;
use crate::broker::mqtt::Handler;
use crate::broker::sessions::{Backlog, Medium, Sessions, Share, remedy};
use crate::time::Time;

const INTERVAL: Duration = Duration::from_secs(1);
/// How many backlogs one look names in the log.
const NAMED: usize = 5;
/// How many sessions one look may expire.
const ABANDONED: usize = 1024;
/// A session is expired only if it has at least an eighth of the room that is used.
const LARGE_PART: usize = 8;
/// How long a compaction has to free an expired session's room, before another is expired.
const COMPACTION: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct BacklogWatch {
    stage: WatchStage,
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
enum WatchStage {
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

impl BacklogWatch {
    #[inline]
    pub(super) fn deadline(
        &self,
        resources: Resources<'_>,
        sessions: &Sessions,
        has_held: bool,
    ) -> Time {
        let has_changed = || has_held || self.activity != Some(activity(resources));
        let is_needed = || {
            sessions.is_strained(resources) && has_changed()
                || resources.budget.is_contended(resources.now)
                || qos0_is_stuck(resources)
        };
        match self.stage {
            WatchStage::Resting if is_needed() => self.next_look,
            WatchStage::Resting => Time::NEVER,
            _ => Time::ZERO,
        }
    }

    /// Goes on with the look that is due or under way, for a slice of fuel.
    pub(super) fn advance(&mut self, core: &mut Handler<'_>) {
        core.cx.fuel = Fuel::SLICE;
        while self.deadline(core.cx.resources(), core.sessions, core.router.held().len() > 0)
            <= core.cx.now
            && !core.cx.fuel.is_spent()
        {
            self.stage = match self.stage {
                WatchStage::Resting => core.operation(|core| self.begin(core)),
                WatchStage::Backlogs { page } => self.rank(core, page),
                WatchStage::Connections { page } => disconnect_stalled(core, page),
                // What was given up already must be freed before it can be known whether to go on.
                WatchStage::Abandoning if core.sessions.is_reaping() => return,
                WatchStage::Abandoning => core.operation(|core| self.abandon_largest(core)),
            };
        }
    }

    fn begin(&mut self, Handler { cx, sessions, .. }: &mut Handler<'_>) -> WatchStage {
        (self.next_look, self.activity) = (cx.now + INTERVAL, Some(activity(cx.resources())));
        (self.filling, self.filling_count, self.abandoned) = Default::default();
        sessions.review_overload(cx);
        WatchStage::Backlogs { page: 0 }
    }

    fn rank(&mut self, Handler { cx, sessions, .. }: &mut Handler<'_>, page: usize) -> WatchStage {
        let Some(backlogs) = sessions.backlogs().page(page) else {
            self.report(cx.resources(), sessions);
            return WatchStage::Connections { page: 0 };
        };
        let backlogs = backlogs.filter(|(_, backlog)| backlog.reliable_len() > 0);
        let backlogs: Vec<_> = backlogs.map(|(id, backlog)| (id, backlog.recipient())).collect();
        cx.fuel.spend(256 + 4 * backlogs.len());
        for (id, recipient) in backlogs {
            let share = sessions.shares(cx.resources()).of(recipient);
            if share.is_past_half() && sessions.note_large(recipient, share, cx.now) {
                self.filling.consider(id, &sessions.backlogs()[id]);
                self.filling_count += 1;
            }
            if is_in_the_way(cx.resources(), sessions, recipient, share) {
                self.abandoned.consider(id, &sessions.backlogs()[id]);
            }
        }
        WatchStage::Backlogs { page: page + 1 }
    }

    fn report(&mut self, resources: Resources<'_>, sessions: &Sessions) {
        let ids = std::iter::from_fn(|| self.filling.pop_largest());
        for backlog in ids.filter_map(|id| sessions.backlogs().get(id)).take(NAMED) {
            let (recipient, now) = (backlog.recipient(), resources.now);
            let share = sessions.shares(resources).of(recipient);
            let state =
                if sessions.recipients().is_online(recipient) { "online" } else { "offline" };
            let room = if share.medium == Medium::Disk { "the disk" } else { "queue_budget" };
            let outlook = match sessions.full_at(recipient, share, now) {
                _ if share.is_full() => "It is full".into(),
                Some(at) => format!("At this rate it is full in {}", roughly(at.since(now))),
                None => "It is not growing".into(),
            };
            warn!(
                "Large backlog: {}, {state}, {} messages, {} of the {} bytes that are its share of \
                 {room}. {outlook}. {}",
                sessions.recipients().name(recipient),
                backlog.reliable_len(),
                share.used,
                share.limit(),
                remedy(recipient),
            );
        }
        if let Some(more) = self.filling_count.checked_sub(NAMED).filter(|&more| more > 0) {
            warn!(
                "{more} more backlogs have passed half of their share. `culex ctl status` has them."
            );
        }
    }

    fn abandon_largest(&mut self, core: &mut Handler<'_>) -> WatchStage {
        let Handler { cx, topics, sessions, router, .. } = core;
        let Some(id) = self.abandoned.pop_largest() else { return WatchStage::Resting };
        cx.fuel.spend(256);
        let Some(backlog) = sessions.backlogs().get(id) else { return WatchStage::Abandoning };
        let (recipient, (size, _)) = (backlog.recipient(), cx.journal.space());
        let share = sessions.shares(cx.resources()).of(recipient);
        let is_on_disk = share.medium == Medium::Disk;
        let is_compacting = cx.now < self.compacting.1 && size >= self.compacting.0;
        if !is_in_the_way(cx.resources(), sessions, recipient, share) || is_on_disk && is_compacting
        {
            return WatchStage::Abandoning;
        } else if is_on_disk {
            self.compacting = (size, cx.now + COMPACTION);
        }
        warn!(
            "Expiring abandoned {} with {} queued messages: others need the room, and the oldest has \
             waited longer than abandon_after.",
            sessions.recipients().name(recipient),
            backlog.reliable_len(),
        );
        sessions.note_relieved(share.medium);
        match recipient {
            Recipient::Session(id) => {
                cx.counters.expired_sessions += 1;
                sessions.end(cx, topics, id, &mut **router);
            }
            // The group's members may have messages of their own, which are in nobody's way.
            Recipient::Group(id) => sessions.drop_group_backlog(cx, topics, id),
            Recipient::Channel(_) => unreachable!("a channel is never abandoned"),
        }
        WatchStage::Abandoning
    }
}

/// While these figures stay the same, so do the backlogs and their shares, and the broker can
/// sleep.
fn activity(Resources { settings, budget, journal, .. }: Resources<'_>) -> [u64; 4] {
    let (used, (_, spare)) = (budget.queued().used() as u64, journal.space());
    [journal.next_sequence(), settings.queue_budget as u64, used, spare]
}

/// Whether QoS 0 messages that are already committed to connections fill their budget.
#[inline]
fn qos0_is_stuck(resources: Resources<'_>) -> bool {
    resources.budget.qos0().used() >= resources.settings.qos0_budget
}

/// Whether a backlog is abandoned, and has a large part of a medium that others need.
fn is_in_the_way(
    resources: Resources<'_>,
    sessions: &Sessions,
    recipient: Recipient,
    share: Share,
) -> bool {
    let used = match share.medium {
        Medium::Memory => resources.budget.queued().used() as u64,
        Medium::Disk => resources.journal.space().0,
    };
    sessions.overload().is_needed(share.medium, resources.now)
        && share.used as u64 >= used / LARGE_PART as u64
        && sessions.shares(resources).is_abandoned(recipient)
}

fn disconnect_stalled(core: &mut Handler<'_>, page: usize) -> WatchStage {
    let (resources, sessions) = (core.cx.resources(), &*core.sessions);
    let Some(connections) = core.cx.connections.page(page) else { return WatchStage::Abandoning };
    let stalled = connections.filter_map(|(id, it)| Some((id, stalls(resources, sessions, it)?)));
    let (stalled, timeout) = (stalled.collect::<Vec<_>>(), resources.settings.stall_timeout);
    core.cx.fuel.spend(1024);
    for (id, room) in stalled {
        core.operation(|core| core.close(id, CloseReason::Stalled(room, timeout)));
        if core.cx.fuel.is_spent() {
            return WatchStage::Connections { page };
        }
    }
    WatchStage::Connections { page: page + 1 }
}

/// The room that publishers wait for, if this connection has it and has long taken nothing.
fn stalls(
    resources: Resources<'_>,
    sessions: &Sessions,
    connection: &Connection,
) -> Option<&'static str> {
    let (id, now) = (connection.session()?, resources.now);
    let (session, outbound) = (&sessions[id], connection.outbound());
    let is_holding = || {
        let mut recipients =
            sessions.groups().of(id).map(Recipient::Group).chain([Recipient::Session(id)]);
        recipients.any(|recipient| sessions.overload().is_holding(recipient, now))
    };
    let backlog = sessions.recipients().backlog(Recipient::Session(id));
    let is_behind = backlog.is_some_and(|it| it.reliable_len() > 0) || session.is_blocked();
    // With an open window and a moving link, what waits is waiting for the broker.
    let owes = session.in_flight_len() > 0 || is_behind && outbound.is_blocked();
    // A bridge or a webhook watches its own link, and a new link would free nothing.
    if now.since(outbound.last_progress()) < resources.settings.stall_timeout
        || connection.peer().is_own()
        || outbound.is_gated() && !outbound.is_blocked()
    {
        None
    } else if owes && resources.budget.is_contended(now) {
        Some("queue_budget")
    } else if owes && is_holding() {
        Some("its backlog")
    } else {
        (outbound.is_blocked() && qos0_is_stuck(resources)).then_some("qos0_budget")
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

//! What an operator can see of a broker and do to it, `$SYS`, and the restoring of a store.
//!
//! Each call does a slice of work and returns owned data, which another thread can put together.
//! The tracer and the sampler cost the hot path one branch each until somebody looks. Times in
//! reports are milliseconds since 1970.

mod backlogs;
mod bridge_id;
mod bridges;
mod clients;
mod control;
mod groups;
mod incidents;
mod removal;
mod restore;
mod retained;
mod review;
mod state;
mod summary;
mod survey;
mod sys;
mod watch;
mod webhooks;

pub use self::backlogs::{BacklogPage, BacklogSummary, Missed, ShareSummary};
pub(crate) use self::bridge_id::{Part, bridge_name};
pub use self::clients::{ClientDetail, ClientQuery, ClientSummary, Presence};
pub use self::control::{ActionError, Done};
pub use self::groups::GroupDetail;
pub use self::incidents::{ContestedId, HostFailures, Incident, RecentIncidents, RefusedClient};
pub use self::removal::{GroupStake, Removal, Stake};
pub use self::restore::Restorer;
pub use self::retained::{Deletion, RetainedCount, RetainedSummary};
use self::review::Review;
pub use self::state::{DatedMessage, FollowError, Next, Update, Updates};
pub use self::summary::Stats;
pub use self::survey::ClientOrder;
use self::sys::SysTree;
use self::watch::BacklogWatch;
pub(crate) use self::webhooks::WebhookPart;
pub(crate) use super::base::EventLog;
use super::base::{Calendar, Counters, Figures, Fuel};
pub use super::base::{Delivered, Outcome, Receipt};
pub use super::base::{Event, EventKind, Excerpt, Subject, Trace, TraceLine};
use super::context::Resources;
use super::link::Connections;
use super::mqtt::Handler;
use super::routing::Router;
pub use super::routing::{Sample, Samples};
use super::sessions::Sessions;
pub use super::sessions::{Claimant, Owed};
use super::topics::Topics;
use crate::time::Time;

/// The state that this folder owns.
#[derive(Default)]
pub(super) struct Ops {
    sys: SysTree,
    pub(super) review: Review,
    watch: BacklogWatch,
    /// The names of the bridges and of the webhooks that are configured.
    bridges: Vec<String>,
    webhooks: Vec<String>,
    /// Gives a time the same date from one page of a ranking to the next.
    pub(super) steady_calendar: Calendar,
}

/// What an operator can see of a broker.
#[derive(Clone, Copy)]
pub struct Inspector<'a> {
    pub(super) resources: Resources<'a>,
    pub(super) calendar: Calendar,
    pub(super) counters: &'a Counters,
    pub(super) events: &'a EventLog,
    pub(super) connections: &'a Connections,
    pub(super) topics: &'a Topics,
    pub(super) sessions: &'a Sessions,
    pub(super) router: &'a Router,
    pub(super) ops: &'a Ops,
}

/// What an operator, or one of the broker's own bridges and webhooks, can do to it.
pub struct Operator<'a> {
    pub(super) core: Handler<'a>,
    pub(super) ops: &'a mut Ops,
}

/// A part of a listing. It can be empty and still not be the last.
#[derive(Debug, serde::Deserialize, serde::Serialize)]
pub struct Page<T, Place> {
    /// What was found.
    pub items: Vec<T>,
    /// Where to go on, unless this is the end.
    pub next: Option<Place>,
}

impl Inspector<'_> {
    fn figures(self) -> Figures {
        Figures::of(&self.counters(), &self.usage())
    }

    fn date(self, time: Time) -> u64 {
        self.calendar.unix_millis(time)
    }

    /// When the first of this folder's chores is due.
    #[inline]
    pub(super) fn deadline(self) -> Time {
        if !self.is_reviewed() {
            return Time::ZERO;
        }
        let watch =
            self.ops.watch.deadline(self.resources, self.sessions, self.router.held().len() > 0);
        watch.min(self.ops.sys.deadline(self.resources.settings))
    }
}

impl Operator<'_> {
    fn inspect(&self) -> Inspector<'_> {
        let Handler { cx, topics, sessions, router, .. } = &self.core;
        let (resources, calendar, ops) = (cx.resources(), cx.calendar, &*self.ops);
        let (counters, events, connections) = (&*cx.counters, &*cx.events, &*cx.connections);
        Inspector {
            resources,
            calendar,
            counters,
            events,
            connections,
            topics,
            sessions,
            router,
            ops,
        }
    }

    /// Goes on looking over the backlogs, if that is due.
    pub(super) fn watch_backlogs(&mut self) {
        self.ops.watch.advance(&mut self.core);
    }

    /// Brings `$SYS` up to date, if that is due.
    pub(super) fn update_sys(&mut self) {
        if self.ops.sys.deadline(self.core.cx.settings) <= self.core.cx.now {
            let (figures, usage) = (self.inspect().figures(), self.inspect().usage());
            self.core.cx.fuel = Fuel::SLICE;
            self.core.operation(|core| self.ops.sys.update(core, figures, usage));
        }
    }

    /// Tells the other shards this one's figures, if that is due.
    pub(super) fn send_figures(&mut self) {
        if self.core.sessions.figures_deadline() <= self.core.cx.now {
            let figures = self.inspect().figures();
            self.core.sessions.send_figures(figures, self.core.cx.now);
        }
    }
}

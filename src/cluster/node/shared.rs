//! What a node's threads know of the node, of its peers and of the engine.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::report::{Report, Roster};
use super::status::Status;
use crate::cluster::nats::Replication;
use crate::cluster::settings::NodeAddress;
use crate::cluster::shard::{EngineError, Role};
use crate::cluster::tunnel::Router;
use crate::users::Documents;

/// An owner whose last append is older than this may have been deposed.
const STALE: Duration = Duration::from_secs(3);

pub(super) struct Shared {
    state: Mutex<State>,
    pub(super) router: Router,
    /// Raised when the other nodes should be told at once.
    pub(super) news: Notify,
}

pub(super) struct State {
    pub(super) own: Report,
    pub(super) roster: Roster,
    pub(super) engine: Result<Replication, EngineError>,
    /// The epoch and its users, while the node is the owner.
    pub(super) owned: Option<(u64, Documents)>,
    pub(super) appended_at: Instant,
    /// When the broker's loop last showed that it runs.
    pub(super) loop_seen_at: Option<Instant>,
}

impl State {
    pub(super) fn is_current(&self) -> bool {
        self.appended_at.elapsed() < STALE
    }
}

impl Shared {
    pub(super) fn new(
        address: NodeAddress,
        incarnation: u64,
        engine: Result<Replication, EngineError>,
    ) -> Self {
        let own = Report {
            address,
            incarnation,
            version: env!("CARGO_PKG_VERSION").into(),
            role: Role::Rebuilding,
            is_serving: false,
            is_stopping: false,
            epoch: 0,
            position: 0,
            rules: Default::default(),
            unready: None,
            trouble: None,
            misses: Vec::new(),
        };
        let state = State {
            own,
            roster: Roster::default(),
            engine,
            owned: None,
            appended_at: Instant::now(),
            loop_seen_at: None,
        };
        Self { state: Mutex::new(state), router: Router::new(), news: Notify::new() }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the state, and passes on at once what moves the clients' route.
    pub(super) fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.lock();
        let summary =
            |it: &State| (it.own.epoch, it.own.role, it.own.is_serving, it.own.is_stopping);
        let before = summary(&state);
        change(&mut state);
        state.own.is_serving &= state.owned.is_some() && !state.own.is_stopping;
        if summary(&state) != before {
            self.router.hear(&state.own.address, state.own.epoch, state.own.is_serving);
            self.news.notify_one();
        }
    }

    /// Why a client should not be sent to this node, if it should not.
    pub(super) fn unready(&self) -> Option<String> {
        let state = self.lock();
        let trouble = |otherwise: &str| Some(state.own.trouble.clone().unwrap_or(otherwise.into()));
        match state.own {
            _ if state.own.is_stopping => Some("the node is stopping".into()),
            Report { role: Role::Halted, .. } => trouble("the node has halted"),
            Report { is_serving: true, .. } if state.is_current() => None,
            Report { is_serving: true, .. } => trouble("the node cannot append to the stream"),
            _ => self.router.outage().and_then(|outage| trouble(&outage)),
        }
    }

    pub(super) fn report(&self) -> Report {
        let (unready, state) = (self.unready(), self.lock());
        Report { unready, misses: state.roster.silent(), ..state.own.clone() }
    }

    pub(super) fn status(&self) -> Status {
        let (own, mut state) = (self.report(), self.lock());
        state.roster.add(own);
        Status::new(&state.roster, state.engine.clone())
    }
}

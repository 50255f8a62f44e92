//! What a node's threads know of the node, of its peers and of the engine.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::report::{Report, Roster, ShardReport};
use super::status::Status;
use crate::cluster::nats::Replication;
use crate::cluster::settings::NodeAddress;
use crate::cluster::shard::{EngineError, Role};
use crate::cluster::tunnel::Routers;
use crate::shards::{ShardCount, ShardId, ShardSet};
use crate::users::Documents;

/// An owner whose last append is older than this may have been deposed.
const STALE: Duration = Duration::from_secs(3);

pub(super) struct Shared {
    state: Mutex<State>,
    pub(super) routers: Routers,
    /// Raised when the other nodes should be told at once.
    pub(super) news: Notify,
    /// Raised when a node's users have changed, this one's included.
    pub(super) users_changed: Condvar,
}

pub(super) struct State {
    pub(super) own: Report,
    pub(super) roster: Roster,
    pub(super) engine: Result<Replication, EngineError>,
    pub(super) users: Option<UserState>,
    /// For each shard that is owned, when the last append that has landed was begun.
    pub(super) appended_at: [Instant; ShardCount::MAX],
    /// When the loop that accepts connections last showed that it runs.
    pub(super) front_seen_at: Option<Instant>,
}

/// The users, once the node has caught up with the first shard.
pub(super) struct UserState {
    pub(super) documents: Documents,
    /// A position of the first shard at which the users were these.
    pub(super) position: u64,
    /// The epoch, while the node is that shard's owner.
    pub(super) epoch: Option<u64>,
}

impl State {
    pub(super) fn count(&self) -> Option<ShardCount> {
        ShardCount::new(self.own.shards.len())
    }

    pub(super) fn serving(&self) -> ShardSet {
        self.own.each_shard().filter(|(_, it)| it.is_serving).map(|(shard, _)| shard).collect()
    }

    pub(super) fn is_current(&self, shard: ShardId) -> bool {
        self.appended_at[shard.index()].elapsed() < STALE
    }

    /// Why the node needs a restart, if it does.
    pub(super) fn failure(&self) -> Option<String> {
        self.own.shards.iter().find(|it| it.role == Role::Halted)?.trouble.clone()
    }
}

impl Shared {
    pub(super) fn new(
        address: NodeAddress,
        incarnation: u64,
        engine: Result<Replication, EngineError>,
    ) -> Self {
        let state = Mutex::new(State {
            own: Report::new(address, incarnation),
            roster: Roster::default(),
            engine,
            users: None,
            appended_at: [Instant::now(); ShardCount::MAX],
            front_seen_at: None,
        });
        Self { state, routers: Routers::new(), news: Notify::new(), users_changed: Condvar::new() }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes what the node is to a shard, and passes on at once what the others act on.
    pub(super) fn change(&self, shard: ShardId, change: impl FnOnce(&mut ShardReport)) {
        let Report { address, shards, is_stopping, .. } = &mut self.lock().own;
        let own = &mut shards[shard.index()];
        let summary = |it: &ShardReport| {
            (it.epoch, it.role, it.is_serving, it.has_caught_up, it.standby.clone())
        };
        let before = summary(own);
        change(own);
        own.is_serving &= own.role == Role::Owner && !*is_stopping;
        if summary(own) != before {
            self.routers[shard].hear(address, own.epoch, own.is_serving);
            self.news.notify_one();
        }
    }

    /// Why a client of this shard could not be served through this node, if it could not.
    pub(super) fn outage(&self, state: &State, shard: ShardId) -> Option<String> {
        let own = state.own.shard(shard);
        let outage = match own.is_serving {
            true if state.is_current(shard) => None,
            true => Some("the node cannot append to the stream".into()),
            false => self.routers[shard].outage(),
        };
        outage.map(|outage| own.trouble.clone().unwrap_or(outage))
    }

    /// Why a client should not be sent to this node, if it should not. One shard's outage is no
    /// reason, since every node has it.
    pub(super) fn unready(&self) -> Option<String> {
        let state = self.lock();
        let Some(count) = state.count() else {
            let cause = state.engine.as_ref().err().map(EngineError::to_string);
            return Some(cause.unwrap_or("the node is starting".into()));
        };
        let outages = count.all().iter().map(|shard| self.outage(&state, shard));
        match state.own {
            Report { is_stopping: true, .. } => Some("the node is stopping".into()),
            Report { is_draining: true, .. } => Some("the node is being drained".into()),
            _ => {
                state.failure().or_else(|| outages.collect::<Option<Vec<_>>>()?.into_iter().next())
            }
        }
    }

    pub(super) fn report(&self) -> Report {
        let (unready, state) = (self.unready(), self.lock());
        Report { unready, misses: state.roster.silent(), ..state.own.clone() }
    }

    pub(super) fn status(&self) -> Status {
        let (own, state) = (self.report(), self.lock());
        let mut roster = state.roster.clone();
        roster.add(own);
        Status::new(&roster, state.engine.clone())
    }
}

//! Where a node sends the clients of each shard, as far as it knows.
//!
//! This is a hint. A wrong one costs a client a connection, and never a message.

use std::ops::Index;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use crate::cluster::settings::NodeAddress;
use crate::shards::{ShardCount, ShardId};

/// For this long after the owner is lost, clients are kept waiting for the next. A refusal would
/// send them into a back-off that outlasts the failover.
const HOLD: Duration = Duration::from_secs(8);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Route {
    /// The latest epoch that any node has told of.
    pub(super) epoch: u64,
    pub(super) owner: Option<NodeAddress>,
    /// Since when the owner has been of no use, and why.
    pub(super) outage: Option<(Instant, String)>,
}

/// Keeps one shard's route, and tells the tunnels of each change.
pub(crate) struct Router(watch::Sender<Route>);

/// A router for every shard that a cluster can have.
#[derive(Clone)]
pub(crate) struct Routers(Arc<[Router; ShardCount::MAX]>);

impl Routers {
    pub(crate) fn new() -> Self {
        Self(Arc::new(std::array::from_fn(|_| Router::new())))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (ShardId, &Router)> {
        (0..).map_while(ShardId::new).zip(&*self.0)
    }
}

impl Index<ShardId> for Routers {
    type Output = Router;

    fn index(&self, shard: ShardId) -> &Router {
        &self.0[shard.index()]
    }
}

impl Route {
    /// Until when clients wait for an owner, if there is none.
    pub(super) fn hold_ends(&self) -> Option<Instant> {
        self.outage.as_ref().map(|&(since, _)| since + HOLD)
    }

    fn lose(&mut self, cause: String) {
        let since = self.outage.as_ref().map_or_else(Instant::now, |&(since, _)| since);
        self.outage = Some((since, cause));
    }
}

impl Router {
    fn new() -> Self {
        let outage = Some((Instant::now(), "no node is known to be the owner".into()));
        Self(watch::Sender::new(Route { epoch: 0, owner: None, outage }))
    }

    /// Takes a node's word that it has seen this epoch, and whether it serves as that epoch's owner.
    pub(crate) fn hear(&self, node: &NodeAddress, epoch: u64, is_serving: bool) {
        self.change(|route| {
            if epoch > route.epoch {
                (route.epoch, route.owner) = (epoch, None);
                route.lose("the new owner is still starting".into());
            }
            match &route.owner {
                None if is_serving && epoch == route.epoch => {
                    (route.owner, route.outage) = (Some(node.clone()), None);
                }
                Some(owner) if owner == node && !is_serving => {
                    route.lose(format!("the owner, {node}, has stopped serving"));
                }
                _ => {}
            }
        });
    }

    /// Forgets an epoch that is later than any that a live node has seen. It was that of streams
    /// which have since been made anew.
    pub(crate) fn limit_to(&self, latest: u64) {
        self.change(|route| {
            if route.epoch > latest {
                (route.epoch, route.owner) = (latest, None);
                route.lose("no node is known to be the owner".into());
            }
        });
    }

    /// Notes how an attempt to reach the owner of this epoch has gone.
    pub(super) fn note(&self, epoch: u64, outcome: Result<(), String>) {
        self.change(|route| match outcome {
            _ if route.epoch != epoch => {}
            Ok(()) => route.outage = None,
            Err(cause) => route.lose(cause),
        });
    }

    fn change(&self, change: impl FnOnce(&mut Route)) {
        self.0.send_if_modified(|route| {
            let before = route.clone();
            change(route);
            *route != before
        });
    }

    pub(super) fn watch(&self) -> watch::Receiver<Route> {
        self.0.subscribe()
    }

    pub(super) fn route(&self) -> watch::Ref<'_, Route> {
        self.0.borrow()
    }

    /// Why a client could not be forwarded now, if it could not.
    pub(crate) fn outage(&self) -> Option<String> {
        self.0.borrow().outage.as_ref().map(|(_, cause)| cause.clone())
    }

    /// Whether new clients should wait, because an owner is expected.
    pub(crate) fn holds_clients(&self) -> bool {
        self.0.borrow().hold_ends().is_some_and(|end| Instant::now() < end)
    }
}

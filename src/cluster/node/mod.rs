//! A running node: its shards' threads, its tunnels, and what it knows of the other nodes.

mod calls;
mod driver;
mod drivers;
mod host;
mod observer;
mod placement;
mod report;
mod shared;
mod status;
mod term;
mod users;
mod watch;

use std::net::IpAddr;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;
use std::{fmt, io};

use arcstr::ArcStr;

use self::driver::Surroundings;
use self::drivers::Drivers;
pub(crate) use self::host::Host;
pub(crate) use self::observer::Observer;
use self::shared::Shared;
pub(crate) use self::status::{NodeState, NodeStatus, Status};
pub(crate) use self::term::{Claim, Term, TermEvent};
use self::users::NodeJournal;
use super::nats::{self, Nats};
use super::settings::Cluster;
use super::shard::EngineError;
use super::tunnel::{AdminPurpose, Call, Detached, Forwarder, Key, RulesDigest};
use crate::broker::{Command, CommandReply};
use crate::shards::{ShardCount, ShardId, ShardSet};
use crate::store::Disk;

/// Serves a tunnel from the admin API of another node.
pub(crate) type AdminHook = Arc<dyn Fn(Detached, AdminPurpose) + Send + Sync>;

/// A handle on a node, for any thread.
#[derive(Clone)]
pub(crate) struct Node(Arc<NodeParts>);

struct NodeParts {
    shared: Arc<Shared>,
    drivers: Arc<Drivers>,
    forwarder: Forwarder,
    nats: Arc<Nats>,
    host: Arc<dyn Host>,
    admin: Mutex<Option<AdminHook>>,
}

impl Node {
    /// Starts a node whose caches are on `disk`, and returns it with where its claims arrive. An
    /// engine that is unfit is an error. One that cannot be reached is waited for.
    pub(crate) fn start(
        (settings, key): (&Cluster, &Key),
        disk: Arc<dyn Disk>,
        host: Arc<dyn Host>,
    ) -> io::Result<(Self, Receiver<Claim>)> {
        let nats = Arc::new(Nats::connect(&settings.engine, true).map_err(io::Error::other)?);
        let engine = nats.runtime().block_on(async {
            nats::check_servers(&settings.engine).await?;
            nats.inspect().await
        });
        if let Err(unfit @ EngineError::Unfit(_)) = engine {
            return Err(io::Error::other(unfit));
        }
        let incarnation = getrandom::u64().map_err(io::Error::other)?;
        let shared = Arc::new(Shared::new(settings.address.clone(), incarnation, engine));
        let forwarder = Forwarder::start(key, shared.routers.clone())?;
        let (claimed, claims) = mpsc::channel();
        let node =
            Surroundings { shared: Arc::clone(&shared), host: Arc::clone(&host), claims: claimed };
        let drivers = Arc::new(Drivers::new(node, disk, settings.checkpoint_after));
        users::follow(Arc::clone(&shared), Arc::clone(&host))?;
        drivers.start(&nats);
        watch::spawn(&nats, &shared, &drivers);
        let parts = NodeParts { shared, drivers, forwarder, nats, host, admin: Mutex::default() };
        Ok((Self(Arc::new(parts)), claims))
    }

    /// Notes that the loop which accepts connections runs, with these rules.
    pub(crate) fn note_front(&self, rules: RulesDigest) {
        let mut state = self.0.shared.lock();
        state.own.rules = rules;
        if state.front_seen_at.replace(Instant::now()).is_none() {
            self.0.shared.users_changed.notify_all();
            self.0.shared.news.notify_one();
        }
    }

    /// Whether one of the shards' threads has ended, which it does by itself only by a panic.
    pub(crate) fn has_lost_a_thread(&self) -> bool {
        self.0.drivers.has_failed()
    }

    /// Has each shard's broker shut down and hand its shard over, and the node make no claim.
    pub(crate) fn stop(&self) {
        self.0.stop();
    }

    /// Waits for the shards' threads to end, after a [stop](Self::stop).
    pub(crate) fn join(&self) {
        self.set_admin(None);
        self.0.drivers.join();
        watch::say_goodbye(&self.0.nats, &self.0.shared);
    }
}

/// What the node knows.
impl Node {
    pub(crate) fn status(&self) -> Status {
        self.0.shared.status()
    }

    pub(crate) fn address(&self) -> super::NodeAddress {
        self.0.shared.lock().own.address.clone()
    }

    /// `None` until the cluster's streams have been found.
    pub(crate) fn shard_count(&self) -> Option<ShardCount> {
        self.0.shared.lock().count()
    }

    /// Why a client should not be sent to this node, if it should not.
    pub(crate) fn unready(&self) -> Option<String> {
        self.0.shared.unready()
    }

    /// Why a client of this shard could not be served through this node, if it could not.
    pub(crate) fn outage(&self, shard: ShardId) -> Option<String> {
        self.0.shared.outage(&self.0.shared.lock(), shard)
    }

    /// Why the node needs a restart, if it does.
    pub(crate) fn failure(&self) -> Option<String> {
        self.0.shared.lock().failure()
    }

    /// The shards whose brokers run on this node.
    pub(crate) fn serving(&self) -> ShardSet {
        self.0.shared.lock().serving()
    }

    /// Whether this node has appended so recently that it most likely still owns a shard.
    pub(crate) fn is_current(&self, shard: ShardId) -> bool {
        self.0.shared.lock().is_current(shard)
    }

    /// Whether a shard's new clients should wait, because an owner is expected.
    pub(crate) fn holds_clients(&self, shard: ShardId) -> bool {
        self.0.shared.routers[shard].holds_clients()
    }
}

/// The other nodes.
impl Node {
    pub(crate) fn forwarder(&self) -> &Forwarder {
        &self.0.forwarder
    }

    pub(crate) fn admin(&self) -> Option<AdminHook> {
        self.0.admin.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn set_admin(&self, hook: Option<AdminHook>) {
        *self.0.admin.lock().unwrap_or_else(PoisonError::into_inner) = hook;
    }

    /// Takes the parcels that another node sends by this tunnel.
    pub(crate) fn receive_parcels(&self, tunnel: Detached) {
        let exchange = Arc::clone(self.forwarder().exchange());
        self.forwarder()
            .runtime()
            .spawn(async move { exchange.receive(tunnel.into_tunnel()?).await });
    }

    /// Answers the call that another node makes by this tunnel.
    pub(crate) fn answer(&self, tunnel: Detached, call: Call) {
        let host = Arc::clone(&self.0.host);
        self.forwarder()
            .runtime()
            .spawn(async move { calls::answer(tunnel.into_tunnel()?, call, host).await });
    }

    pub(crate) fn journal(&self) -> NodeJournal {
        NodeJournal { shared: Arc::clone(&self.0.shared), drivers: Arc::clone(&self.0.drivers) }
    }

    /// Has the owner of the first shard carry out a client's commands.
    pub(crate) fn relay(&self, command: Command, done: impl FnOnce(CommandReply) + Send + 'static) {
        let (node, id, actor) = (self.clone(), command.id, command.actor());
        self.forwarder().runtime().spawn(async move {
            let reply = calls::run_commands(node.forwarder(), actor, command.payload).await;
            done(
                reply.map_or_else(
                    |error| error.to_reply(id),
                    |payload| CommandReply { id, payload },
                ),
            );
        });
    }

    /// Adds the addresses from which each of these users is connected to the other nodes' shards.
    /// This blocks.
    pub(crate) fn add_addresses(&self, usernames: &[ArcStr], found: &mut [Vec<IpAddr>]) {
        let (own, nodes) = (self.address(), self.status().nodes.into_iter());
        let nodes =
            nodes.filter(|it| it.address != own && !it.owns.is_empty()).map(|it| it.address);
        let (nodes, forwarder) = (Vec::from_iter(nodes), self.forwarder());
        forwarder.runtime().block_on(calls::add_addresses(forwarder, &nodes, usernames, found));
    }
}

impl NodeParts {
    fn stop(&self) {
        self.shared.lock().own.is_stopping = true;
        self.shared.users_changed.notify_all();
        self.shared.news.notify_one();
        self.drivers.stop();
    }
}

impl Drop for NodeParts {
    fn drop(&mut self) {
        self.stop();
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(&self.address()).finish()
    }
}

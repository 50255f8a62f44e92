//! A running node: its shard's thread, its tunnels, and what it knows of the other nodes.

mod driver;
mod report;
mod shared;
mod status;
mod term;
mod watch;

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Instant;
use std::{fmt, io};

use self::driver::Driver;
use self::shared::Shared;
pub(crate) use self::status::{NodeStatus, Status};
use self::term::Order;
pub(crate) use self::term::{Claim, Hooks, Term, TermEvent};
use super::nats::{self, Nats};
use super::settings::Cluster;
use super::shard::{EngineError, Shard};
use super::tunnel::{Detached, Forwarder, Key, RulesDigest};
use crate::store::Disk;
use crate::users::{Document, Documents, UserJournal};

/// Serves the requests of a tunnel, for a caller whose token has these limits.
pub(crate) type AdminHook = Arc<dyn Fn(Detached, serde_json::Value) + Send + Sync>;

/// A handle on a node, for any thread.
#[derive(Clone)]
pub(crate) struct Node(Arc<NodeState>);

struct NodeState {
    shared: Arc<Shared>,
    orders: Sender<Order>,
    forwarder: Forwarder,
    admin: Mutex<Option<AdminHook>>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

/// The cluster's journal, for the user database. It keeps none of the node's threads alive.
pub(crate) struct NodeJournal {
    shared: Arc<Shared>,
    orders: Sender<Order>,
}

impl Node {
    /// Starts a node whose cache is on `disk`, and returns it with where its claims arrive. An
    /// engine that is unfit is an error. One that cannot be reached is waited for.
    pub(crate) fn start(
        (settings, key): (&Cluster, &Key),
        disk: Arc<dyn Disk>,
        hooks: Hooks,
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
        let forwarder = Forwarder::start(key, shared.router.clone())?;
        watch::spawn(&nats, &shared);
        let ((orders, inbox), (claimed, claims)) = (mpsc::channel(), mpsc::channel());
        let shard = Shard::new(disk, incarnation, settings.checkpoint_after);
        let driver =
            Driver::new(shard, (nats, Arc::clone(&shared)), (orders.clone(), claimed), hooks);
        let thread = thread::Builder::new().name("culex-shard".into());
        let thread = Mutex::new(Some(thread.spawn(move || driver.run(&inbox))?));
        let state = NodeState { shared, orders, forwarder, admin: Mutex::default(), thread };
        Ok((Self(Arc::new(state)), claims))
    }

    pub(crate) fn forwarder(&self) -> &Forwarder {
        &self.0.forwarder
    }

    pub(crate) fn journal(&self) -> NodeJournal {
        NodeJournal { shared: Arc::clone(&self.0.shared), orders: self.0.orders.clone() }
    }

    pub(crate) fn admin(&self) -> Option<AdminHook> {
        self.0.admin.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn set_admin(&self, hook: Option<AdminHook>) {
        *self.0.admin.lock().unwrap_or_else(PoisonError::into_inner) = hook;
    }

    pub(crate) fn status(&self) -> Status {
        self.0.shared.status()
    }

    pub(crate) fn address(&self) -> super::NodeAddress {
        self.0.shared.lock().own.address.clone()
    }

    /// Why a client should not be sent to this node, if it should not.
    pub(crate) fn unready(&self) -> Option<String> {
        self.0.shared.unready()
    }

    /// Why the node needs a restart, if it does.
    pub(crate) fn failure(&self) -> Option<String> {
        let state = self.0.shared.lock();
        state.own.trouble.clone().filter(|_| state.own.role == super::shard::Role::Halted)
    }

    /// Whether this node's broker runs as the owner.
    pub(crate) fn is_serving(&self) -> bool {
        self.0.shared.lock().own.is_serving
    }

    /// Whether this node has appended so recently that it is most likely still the owner.
    pub(crate) fn is_current(&self) -> bool {
        self.0.shared.lock().is_current()
    }

    /// Whether new clients should wait, because an owner is expected.
    pub(crate) fn holds_clients(&self) -> bool {
        self.0.shared.router.holds_clients()
    }

    /// Notes that the loop runs, and for which epoch its broker does, if for any.
    pub(crate) fn note_loop(&self, serving: Option<u64>, rules: RulesDigest) {
        self.0.shared.change(|state| {
            (state.loop_seen_at, state.own.rules) = (Some(Instant::now()), rules);
            state.own.is_serving = serving == Some(state.own.epoch);
        });
    }

    /// Has the other nodes keep new clients for the next owner, and this one make no claim.
    pub(crate) fn wind_down(&self) {
        self.0.shared.change(|state| state.own.is_stopping = true);
    }

    /// Has an owner append what it has been given, and then hand the shard over.
    pub(crate) fn release(&self) {
        _ = self.0.orders.send(Order::Stop);
    }

    /// Waits for the shard's thread to end, after a [release](Self::release).
    pub(crate) fn join(&self) {
        self.set_admin(None);
        let thread = self.0.thread.lock().unwrap_or_else(PoisonError::into_inner).take();
        thread.into_iter().for_each(|thread| _ = thread.join());
    }
}

impl Drop for NodeState {
    fn drop(&mut self) {
        _ = self.orders.send(Order::Stop);
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(&self.address()).finish()
    }
}

impl UserJournal for NodeJournal {
    fn owned(&self) -> Option<(u64, Documents)> {
        self.shared.lock().owned.clone()
    }

    fn append(&self, epoch: u64, document: Document) -> bool {
        let (saver, saved) = mpsc::channel();
        _ = self.orders.send(Order::SaveUsers(epoch, document, saver));
        saved.recv().is_ok()
    }
}

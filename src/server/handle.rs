//! Controlling a running server from other threads.

#[cfg(feature = "cluster")]
mod node;
mod user_host;

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender, TrySendError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use log::error;
use mio::{Token, Waker};

use self::user_host::LoopHost;
use super::acceptors::Acceptors;
use super::backends::Backends;
use super::binding::{self, Binding};
use super::late::{self, Lookup};
use super::listen_socket::ListenSocket;
use super::membership::Membership;
use super::own_clients::OwnClients;
use super::prepare::{PreparedListener, prepare, warn_if_slow};
use super::timings::Timings;
use super::{Config, Listener, StartError};
use crate::access::users::UserUpdate;
use crate::bridge::Bridges;
use crate::broker::ops::{Event, EventKind};
use crate::broker::{Broker, CommandReply, Settings};
use crate::clock::unix_millis;
use crate::shards::{ShardCount, ShardId};
use crate::store::Store;
use crate::users::{FileError, UserService, UsersFile};
use crate::webhook::Webhooks;

/// The token with which a loop is woken for a command.
pub(super) const WAKER: Token = Token(usize::MAX - 1);
/// How many commands may wait for the loop.
const BACKLOG: usize = 1024;

/// Controls a [`Server`](super::Server) from any thread.
#[derive(Clone, Debug)]
pub struct Handle(Arc<HandleState>);

#[derive(Debug)]
struct HandleState {
    waker: Arc<Waker>,
    stop: AtomicBool,
    reload_coming: Arc<AtomicBool>,
    commands: SyncSender<LoopCommand>,
    /// The listeners as they were last configured. The loop owns their sockets.
    listeners: Mutex<Vec<Binding<Weak<ListenSocket>>>>,
    /// This lock is held throughout a reload, so that the loop gets reloads in the order of their
    /// binds.
    reloading: Mutex<()>,
    /// Whether a thread is waiting for late addresses. The flag changes only under `reloading`.
    is_waiting: AtomicBool,
    users: Mutex<Option<UserService>>,
    backends: Mutex<Backends>,
    membership: Option<Membership>,
    #[cfg(feature = "cluster")]
    node: std::sync::OnceLock<crate::cluster::node::Node>,
}

pub(super) enum LoopCommand {
    Reload {
        settings: Box<Settings>,
        listeners: Vec<(Binding, PreparedListener)>,
        own_clients: OwnClients,
        users: Option<UserService>,
    },
    /// The sender and its clones are dropped once the update is in effect.
    UpdateUsers(Box<UserUpdate>, Vec<CommandReply>, Sender<()>),
    /// The same listeners as before, with the sockets that they have now.
    Rebind(Vec<Binding>),
    Announce {
        topic: String,
        payload: Vec<u8>,
    },
    /// TLS files have been renewed.
    Recheck,
    Run(LoopTask),
    /// A task for a shard's loop, which is dropped if the node has none. A single broker's loop
    /// stands for every shard.
    RunOn(#[cfg_attr(not(feature = "cluster"), expect(dead_code))] ShardId, LoopTask),
    #[cfg(feature = "cluster")]
    TakeIn(Box<super::passed::Passed>),
    /// The reply to commands that another node has carried out.
    #[cfg(feature = "cluster")]
    Reply(CommandReply),
}

/// A bounded task that the loop runs for another thread.
pub(crate) type LoopTask = Box<dyn FnOnce(LoopView<'_>) + Send>;

/// What a [`LoopTask`] can reach.
#[cfg_attr(not(feature = "admin"), allow(dead_code))]
pub(crate) struct LoopView<'a> {
    pub(crate) broker: &'a mut Broker,
    pub(crate) bridges: &'a Bridges,
    pub(crate) webhooks: &'a mut Webhooks,
    pub(crate) listeners: &'a Acceptors,
    pub(crate) store: Option<&'a Store>,
    pub(crate) timings: &'a Timings,
    /// The TLS handshakes of MQTT clients that were begun and not completed.
    pub(crate) failed_handshakes: u64,
}

impl Handle {
    pub(super) fn new(
        waker: Arc<Waker>,
        listeners: &[Binding],
        backends: Backends,
        membership: Option<Membership>,
    ) -> (Self, Receiver<LoopCommand>) {
        let (commands, receiver) = mpsc::sync_channel(BACKLOG);
        let listeners = Mutex::new(listeners.iter().map(Binding::downgrade).collect());
        (
            Self(Arc::new(HandleState {
                waker,
                stop: AtomicBool::new(false),
                reload_coming: Arc::default(),
                commands,
                listeners,
                reloading: Mutex::default(),
                is_waiting: AtomicBool::new(false),
                users: Mutex::default(),
                backends: Mutex::new(backends),
                membership,
                #[cfg(feature = "cluster")]
                node: Default::default(),
            })),
            receiver,
        )
    }

    /// Asks the broker to disconnect its clients and return from
    /// [`Server::run`](super::Server::run).
    pub fn stop(&self) {
        self.0.stop.store(true, Ordering::Release);
        self.wake();
    }

    /// Reads the files that `config` names, binds its listeners and, only if all of that works,
    /// applies it. The store and the cluster stay as they were at the start.
    ///
    /// A client is disconnected only if its login no longer passes, or if no listener would now
    /// take its connection. A listener on port 0 keeps its port while its address stays as it is.
    pub fn reload(&self, config: Config) -> Result<(), StartError> {
        let outcome = self.reload_with(config, &[], &[]).map(drop);
        self.note_reload(outcome.as_ref().map(|()| &[][..]));
        outcome
    }

    /// Notes a reload among the events, with what it has left for a restart or why it has failed.
    pub(crate) fn note_reload(&self, outcome: Result<&[String], impl Display>) {
        let whose = self.node_name().map_or("The configuration".into(), |node| {
            format!("The configuration of the node {node}")
        });
        let text = match outcome {
            Ok([]) => format!("{whose} is reloaded."),
            Ok(left) => format!("{whose} is reloaded only in part. {}", left.join(" ")),
            Err(cause) => format!("{whose} cannot be reloaded, and stays as it was: {cause}."),
        };
        let event = Event::new(EventKind::Reload, unix_millis(), text);
        let task = |event| -> LoopTask { Box::new(|it| it.broker.operate().add_event(event)) };
        // The other nodes hear of it through one of this node's shards.
        _ = self.try_send(LoopCommand::RunOn(self.shards().1, task(event.clone())));
        _ = self.submit(task(event));
    }

    /// This node's address, if the broker is in a cluster.
    pub(crate) fn node_name(&self) -> Option<String> {
        #[cfg(feature = "cluster")]
        if let Some(node) = self.node() {
            return Some(node.address().to_string());
        }
        None
    }

    /// Reloads as [`reload`](Self::reload) does, together with listeners that the caller serves
    /// itself. `own` is the caller's present bindings, and the result is its bindings for `wanted`.
    pub(crate) fn reload_with(
        &self,
        mut config: Config,
        own: &[Binding],
        wanted: &[Listener],
    ) -> Result<Vec<Binding>, StartError> {
        if config.listeners.is_empty() {
            return Err(StartError::NoListener);
        }
        let turn = lock(&self.0.reloading);
        config.check_bridges()?;
        let prepared =
            prepare(&mut config, self.0.membership.as_ref(), &mut lock(&self.0.backends))?;
        let webhooks = lock(&self.0.backends).webhooks(&config.webhooks)?;
        let stopped = || StartError::Io(io::Error::other("the broker has stopped"));
        let old = Some(self.bindings()).filter(|it| !it.is_empty()).ok_or_else(stopped)?;
        // New users take effect at once, so they are read after all else that can fail.
        let renew_users = || self.renew_users(config.users_file()?);
        let ([new, own], users) =
            binding::rebind([(&old, &config.listeners), (own, wanted)], renew_users)?;
        new.iter().for_each(|binding| binding.announce(&old));
        new.iter().for_each(|binding| binding.warn_if_late(&old));
        *lock(&self.0.listeners) = new.iter().map(Binding::downgrade).collect();
        let listeners = new.into_iter().zip(prepared).collect();
        let (settings, own_clients) =
            (Box::new(config.settings), OwnClients { bridges: config.bridges, webhooks });
        let command =
            LoopCommand::Reload { settings, listeners, own_clients, users: users.clone() };
        self.0.commands.send(command).map_err(|_| stopped())?;
        *lock(&self.0.users) = users;
        self.wake();
        drop(turn);
        if let Err(cause) = self.await_addresses() {
            error!("Addresses that come late will need a reload: {cause}.");
        }
        Ok(own)
    }

    /// The user database, if there is one.
    pub(crate) fn users(&self) -> Option<UserService> {
        lock(&self.0.users).clone()
    }

    /// Opens the user database before the loop starts, or with `None` closes it afterwards.
    pub(super) fn set_users(&self, file: Option<&UsersFile>) -> Result<(), StartError> {
        let users = self.renew_users(file)?;
        *lock(&self.0.users) = users;
        Ok(())
    }

    /// The service for a file of users. The present one is kept if it has that file, and is
    /// otherwise closed. After an error, nothing has changed.
    fn renew_users(&self, file: Option<&UsersFile>) -> Result<Option<UserService>, StartError> {
        let old = self.users();
        if let Some(old) = old.as_ref().filter(|old| Some(old.path()) == file.map(UsersFile::path))
        {
            old.reread()?;
            return Ok(Some(old.clone()));
        }
        let new = file.map(|file| self.open_users(file)).transpose()?;
        if let Some(new) = &new {
            warn_if_slow(
                new.path(),
                new.users().users().filter_map(|(_, it)| it.password.as_deref()),
            );
        }
        old.iter().for_each(UserService::close);
        Ok(new)
    }

    fn open_users(&self, file: &UsersFile) -> Result<UserService, FileError> {
        #[cfg(feature = "cluster")]
        if let Some(node) = self.node() {
            return UserService::replicated(file, node.journal(), self.user_host());
        }
        UserService::open(file, self.user_host())
    }

    /// The addresses that each of these users is connected from. This blocks.
    #[cfg(feature = "admin")]
    pub(crate) fn addresses_of_users(
        &self,
        names: Vec<arcstr::ArcStr>,
    ) -> Vec<Vec<std::net::IpAddr>> {
        crate::users::Host::connections(&self.user_host(), names)
    }

    /// Why this cluster's node needs a restart, if it is one and does.
    #[cfg(feature = "admin")]
    pub(crate) fn node_failure(&self) -> Option<String> {
        #[cfg(feature = "cluster")]
        if let Some(node) = self.node() {
            return node.failure();
        }
        None
    }

    /// Why this cluster's node should be sent no clients, if it is one and should not.
    #[cfg(feature = "admin")]
    pub(crate) fn node_unready(&self) -> Option<String> {
        #[cfg(feature = "cluster")]
        if let Some(node) = self.node() {
            return node.unready();
        }
        None
    }

    fn user_host(&self) -> LoopHost {
        LoopHost {
            commands: self.0.commands.clone(),
            waker: Arc::clone(&self.0.waker),
            #[cfg(feature = "cluster")]
            node: self.node().cloned(),
        }
    }

    /// How many shards there are, and one that runs here if any does.
    pub(super) fn shards(&self) -> (ShardCount, ShardId) {
        #[cfg(feature = "cluster")]
        if let Some(node) = self.node() {
            let count = node.shard_count().unwrap_or(ShardCount::ONE);
            return (count, node.serving().iter().next().unwrap_or(ShardId::FIRST));
        }
        (ShardCount::ONE, ShardId::FIRST)
    }

    /// Starts the thread that binds late addresses, unless none is expected or the thread is
    /// running. The thread inherits the caller's capabilities.
    pub(crate) fn await_addresses(&self) -> io::Result<()> {
        let _turn = lock(&self.0.reloading);
        if !self.0.is_waiting.load(Ordering::Relaxed)
            && self.bindings().iter().any(Binding::expects_addresses)
        {
            let shared = Arc::downgrade(&self.0);
            late::keep_trying(move || shared.upgrade().is_some_and(|it| Self(it).bind_late()))?;
            self.0.is_waiting.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Binds the addresses that have come, and returns whether more are expected.
    fn bind_late(&self) -> bool {
        let asked: Vec<_> = self.bindings().iter().map(Binding::lookup).collect();
        let lookups: Vec<_> = asked.into_iter().map(|it| it.map(Lookup::finish)).collect();

        let _turn = lock(&self.0.reloading);
        let old = self.bindings();
        if self.is_stopped() || old.len() < lock(&self.0.listeners).len() {
            return false;
        }
        let (mut new, mut has_changed) = (old.clone(), false);
        for (binding, lookup) in new.iter_mut().zip(lookups) {
            has_changed |= lookup.is_some_and(|lookup| binding.catch_up(lookup));
            binding.announce(&old);
        }
        let goes_on = new.iter().any(Binding::expects_addresses);
        self.0.is_waiting.store(goes_on, Ordering::Relaxed);
        if has_changed {
            *lock(&self.0.listeners) = new.iter().map(Binding::downgrade).collect();
            if self.0.commands.send(LoopCommand::Rebind(new)).is_err() {
                return false;
            }
            self.wake();
        }
        goes_on
    }

    /// Every address that the broker listens on now, in the order of the listeners.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.client_bindings().iter().flat_map(Binding::addresses).collect()
    }

    /// As [`bindings`](Self::bindings), without the listener for a cluster's other nodes.
    pub(crate) fn client_bindings(&self) -> Vec<Binding> {
        self.bindings().into_iter().filter(|it| !it.listener.is_for_nodes).collect()
    }

    /// The listeners with their sockets. The list is empty once the broker has stopped.
    pub(crate) fn bindings(&self) -> Vec<Binding> {
        lock(&self.0.listeners).iter().filter_map(Binding::upgrade).collect()
    }

    /// Publishes a message of the broker's own, unretained, to any topic.
    ///
    /// This never blocks or logs. The message is dropped if the topic is not valid, or if very
    /// many are waiting.
    pub fn announce(&self, topic: &str, payload: &[u8]) {
        let command = LoopCommand::Announce { topic: topic.into(), payload: payload.into() };
        _ = self.0.commands.try_send(command);
        self.wake();
    }

    /// Whether the loop answers within `timeout`. An answer means that every earlier command has
    /// been applied.
    pub fn ping(&self, timeout: Duration) -> bool {
        let (answer, answered) = mpsc::sync_channel(1);
        self.submit(Box::new(move |_| _ = answer.send(()))).is_ok()
            && answered.recv_timeout(timeout).is_ok()
    }

    /// Queues a task for the loop, or gives the task back if too many commands are waiting.
    pub(crate) fn submit(&self, task: LoopTask) -> Result<(), LoopTask> {
        self.try_send(LoopCommand::Run(task))
    }

    /// As [`submit`](Self::submit), for the loop of a shard. The task is dropped if this is a
    /// cluster's node that does not serve the shard.
    #[cfg(feature = "admin")]
    pub(crate) fn submit_to(&self, shard: ShardId, task: LoopTask) -> Result<(), LoopTask> {
        self.try_send(LoopCommand::RunOn(shard, task))
    }

    fn try_send(&self, command: LoopCommand) -> Result<(), LoopTask> {
        let outcome = self.0.commands.try_send(command);
        self.wake();
        match outcome {
            Err(TrySendError::Full(LoopCommand::Run(task) | LoopCommand::RunOn(_, task))) => {
                Err(task)
            }
            _ => Ok(()),
        }
    }

    /// Has a shard's loop run a bounded step, and waits for its outcome. `None` if there is no such
    /// loop.
    pub(super) fn visit<T: Send + 'static>(
        &self,
        shard: ShardId,
        step: impl FnOnce(LoopView<'_>) -> T + Send + 'static,
    ) -> Option<T> {
        self.user_host().visit(shard, step)
    }

    /// A flag for a signal handler. While it is set, new connections wait for a moment, so that a
    /// client that is started right after SIGHUP meets the new rules.
    pub(crate) fn reload_coming(&self) -> &Arc<AtomicBool> {
        &self.0.reload_coming
    }

    /// Clears the flag of [`reload_coming`](Self::reload_coming).
    pub(crate) fn reload_over(&self) {
        self.0.reload_coming.store(false, Ordering::SeqCst);
        self.wake();
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.0.stop.load(Ordering::Acquire)
    }

    fn wake(&self) {
        // This fails only if the loop is gone already.
        _ = self.0.waker.wake();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

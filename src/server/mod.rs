//! Sockets around a [`Broker`](crate::broker::Broker): one thread, one mio loop.
//!
//! ```text
//! Handle ──────────┐  ┌─ logins, handshakes ⇄ workers
//!                  ▼  ▼
//! acceptors → event loop ⇄ streams (sockets and their filters, in a slab)
//!                  ⇅
//!                broker
//! ```
//!
//! A cluster's node runs one such loop in front, and one more for each shard that it owns.

mod acceptors;
mod backends;
mod binding;
#[cfg(target_os = "linux")]
mod cgroups;
mod control;
mod error;
mod event_loop;
mod fair_queue;
mod filters;
#[cfg(feature = "cluster")]
mod gateway;
mod handle;
mod handover;
mod handshake_queue;
#[cfg(feature = "tls")]
mod handshakes;
mod heap_trim;
mod hook;
mod inquiries;
mod inquiry_pool;
mod intake;
#[cfg(feature = "tls")]
mod jobs;
pub(crate) mod late;
mod listen_socket;
mod logins;
mod loop_users;
#[cfg_attr(not(feature = "cluster"), path = "no_membership.rs")]
mod membership;
pub(crate) mod memory;
mod own_clients;
#[cfg(feature = "tls")]
mod packet_sizes;
#[cfg(feature = "cluster")]
mod passed;
mod prepare;
mod read_batch;
mod recheck;
#[cfg(feature = "tls")]
mod renewal;
mod renewed;
mod resolve;
#[cfg(target_os = "linux")]
mod ring;
mod settings;
#[cfg(feature = "cluster")]
mod shard_loops;
mod socket_io;
mod storage;
mod stream;
mod streams;
mod suspend;
mod timings;
mod transfer;
mod unix;
mod workers;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::thread::{self, JoinHandle};
use std::{fmt, io};

use mio::{Poll, Waker};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::backends::Backends;
pub(crate) use self::binding::Binding;
pub use self::control::{ClientInfo, ControlError};
pub use self::error::StartError;
use self::event_loop::{EventLoop, Place};
pub use self::handle::Handle;
use self::handle::LoopCommand;
use self::membership::Membership;
use self::own_clients::OwnClients;
use self::prepare::PreparedListener;
pub(crate) use self::resolve::check_addresses;
pub use self::settings::{Address, Config, Family, Listener};
use self::storage::Recovered;
#[cfg(feature = "admin")]
pub(crate) use self::{
    binding::bind,
    handle::{LoopTask, LoopView},
    listen_socket::{ListenAddr, ListenSocket},
    renewal::Certificates,
    timings::{Histogram, Timings},
};
use crate::broker::Settings;
use crate::store::mosquitto::Hints;
use crate::store::{Folder, Persistence};
pub use crate::transport::{Proxy, Tls, WebSocket};
use crate::users::UsersFile;

/// A broker whose ports are bound, ready to [`run`](Self::run).
///
/// To run one beside other code, use [`Server::start`].
pub struct Server {
    commands: Receiver<LoopCommand>,
    poll: Poll,
    listeners: Vec<(Binding, PreparedListener)>,
    addresses: Vec<SocketAddr>,
    settings: Settings,
    handle: Handle,
    waker: Arc<Waker>,
    /// The store, until it has been opened.
    persistence: Option<Persistence>,
    recovered: Option<Recovered>,
    /// The file of users, until it has been opened.
    users_file: Option<UsersFile>,
    own_clients: OwnClients,
    /// Where the claims of a cluster's node arrive, once it has been started.
    #[cfg(feature = "cluster")]
    claims: Option<Receiver<crate::cluster::node::Claim>>,
}

impl Server {
    /// Starts a broker on a thread of its own. Clients can connect as soon as this returns.
    ///
    /// ```
    /// let broker = culex::Server::start(culex::Config::local(0))?;
    /// std::net::TcpStream::connect(broker.address())?;
    /// broker.stop()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn start(config: Config) -> Result<Running, StartError> {
        let mut server = Self::bind(config)?;
        server.open_store()?;
        let (addresses, handle) = (server.addresses.clone(), server.handle());
        let thread = thread::Builder::new().name("culex".into()).spawn(|| server.run())?;
        Ok(Running { addresses, handle, thread: Some(thread) })
    }

    /// Reads the files that `config` names, binds every listener, and
    /// raises the process's limit on open files to its maximum.
    ///
    /// A listener whose address, device or host name is not there yet is bound when it comes.
    pub fn bind(mut config: Config) -> Result<Self, StartError> {
        if config.listeners.is_empty() {
            return Err(StartError::NoListener);
        }
        config.check_bridges()?;
        let users_file = config.users_file()?.cloned();
        raise_file_limit();
        let mut backends = Backends::default();
        let membership = Membership::of(&config)?;
        let prepared = prepare::prepare(&mut config, membership.as_ref(), &mut backends)?;
        let webhooks = backends.webhooks(&config.webhooks)?;
        let bindings = binding::bind(&config.listeners)?;
        bindings.iter().for_each(|binding| binding.announce(&[]));
        bindings.iter().for_each(|binding| binding.warn_if_late(&[]));
        let poll = Poll::new()?;
        let waker = Arc::new(Waker::new(poll.registry(), handle::WAKER)?);
        let (handle, commands) = Handle::new(Arc::clone(&waker), &bindings, backends, membership);
        let addresses = handle.addresses();
        let listeners = bindings.into_iter().zip(prepared).collect();
        Ok(Self {
            commands,
            poll,
            listeners,
            addresses,
            users_file,
            settings: config.settings,
            handle,
            waker,
            persistence: config.persistence,
            recovered: None,
            own_clients: OwnClients { bridges: config.bridges, webhooks },
            #[cfg(feature = "cluster")]
            claims: None,
        })
    }

    /// Locks and reads the store, and opens the file of users, as far as there are any.
    /// [`run`](Self::run) does so otherwise.
    ///
    /// This is a step of its own so that a process can give up root after binding, and still own
    /// the store's files.
    pub fn open_store(&mut self) -> Result<(), StartError> {
        self.open_store_in(None, true)
    }

    /// Opens the store in `folder` if one is given, and looks for a `mosquitto.db` only if
    /// `imports`.
    pub(crate) fn open_store_in(
        &mut self,
        folder: Option<Folder>,
        imports: bool,
    ) -> Result<(), StartError> {
        if let Some(persistence) = self.persistence.as_mut().filter(|_| !imports) {
            persistence.import = None;
        }
        match self.persistence.clone() {
            #[cfg(feature = "cluster")]
            Some(persistence) if self.handle.is_node() => {
                let folder = storage::lock(&persistence, folder)?;
                membership::warn_of_unused_state(&persistence, &folder);
                self.claims = self.handle.start_node(Arc::new(folder))?;
            }
            Some(persistence) => {
                let hints = Hints {
                    bridges: self
                        .own_clients
                        .bridges
                        .iter()
                        .map(|it| it.local_clientid.clone())
                        .collect(),
                    keeps_persistent_clients: self.settings.persistent_client_expiration.is_none(),
                };
                self.recovered = Some(Recovered::open(&persistence, folder, &hints)?);
            }
            None => {}
        }
        self.persistence = None;
        if self.users_file.is_some() {
            self.handle.set_users(self.users_file.as_ref())?;
            self.users_file = None;
        }
        Ok(())
    }

    /// Every address that is bound, in the order of the listeners.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// A handle that controls the broker from another thread.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Serves clients on this thread until [`Handle::stop`].
    pub fn run(self) -> io::Result<()> {
        self.run_announced(|| Ok(()))
    }

    /// As [`run`](Self::run), calling `ready` once the stored state is restored.
    pub(crate) fn run_announced(
        mut self,
        ready: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        self.open_store().map_err(io::Error::other)?;
        let Self {
            poll, listeners, settings, commands, handle, waker, recovered, own_clients, ..
        } = self;
        let (channel, place) =
            ((commands, Arc::clone(&waker)), Place::First(Arc::clone(handle.reload_coming())));
        let mut event_loop =
            EventLoop::new(poll, listeners, (settings, handle.users()), channel, place)?;
        let close = |outcome| handle.set_users(None).map_err(io::Error::other).and(outcome);
        #[cfg(feature = "cluster")]
        if let Some(node) = handle.node().cloned().zip(self.claims) {
            handle.await_addresses()?;
            ready()?;
            return close(event_loop.run_front(node, own_clients, &handle));
        }
        event_loop.set_own_clients(own_clients);
        if let Some(recovered) = recovered {
            event_loop.attach(recovered, waker)?;
        }

        handle.await_addresses()?;
        ready()?;
        close(event_loop.run(&handle))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("addresses", &self.addresses).finish_non_exhaustive()
    }
}

/// A broker on its own thread. Dropping this stops it.
#[derive(Debug)]
#[must_use = "the broker stops when this is dropped"]
pub struct Running {
    addresses: Vec<SocketAddr>,
    handle: Handle,
    thread: Option<JoinHandle<io::Result<()>>>,
}

impl Running {
    /// The first address that the broker listened on at its start.
    ///
    /// # Panics
    ///
    /// If the broker listens only on Unix sockets, or the machine had none of its addresses at the
    /// start.
    pub fn address(&self) -> SocketAddr {
        self.addresses[0]
    }

    /// Every address that the broker listened on at its start, in the order of the listeners.
    /// [`Handle::addresses`] follows reloads.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// A handle that controls the broker.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Disconnects the broker's clients, and waits until its ports are free.
    pub fn stop(mut self) -> io::Result<()> {
        self.join()
    }

    fn join(&mut self) -> io::Result<()> {
        self.handle.stop();
        let Some(thread) = self.thread.take() else { return Ok(()) };
        thread.join().unwrap_or_else(|_| Err(io::Error::other("the broker's thread panicked")))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.join();
    }
}

pub(crate) fn raise_file_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    // macOS reports no maximum, and then refuses what is above its own.
    let halves = std::iter::successors(Some(maximum.unwrap_or(1 << 20)), |limit| Some(limit / 2));
    _ = halves
        .take_while(|&limit| current.is_some_and(|current| limit > current))
        .any(|limit| setrlimit(Resource::Nofile, Rlimit { current: Some(limit), maximum }).is_ok());
}

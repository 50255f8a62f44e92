//! Opening the admin listeners and the control socket, and telling the operator where they are.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use log::{info, warn};
use tempfile::TempPath;

use super::admin_addresses::LateAddresses;
use super::{Args, Error};
use crate::admin::control::{BrokerDescription, ControlFolder};
use crate::admin::{AdminContext, AdminPort, Service, Token};
use crate::config::Setup;
use crate::logging::INFORMATION;
use crate::server::late::{Lookup, LookupResult};
use crate::server::{self, Binding, Certificates};
use crate::{Address, Handle, Listener, StartError};

/// What holds the [`AdminServer`], behind the lock that puts reloads in order.
pub(super) trait AdminOwner: Send {
    /// Applies the configuration as it is now, and returns what needs a restart.
    fn reload(&mut self) -> Result<Vec<String>, Error>;

    fn admin(&mut self) -> &mut AdminServer;
}

/// The admin listeners, bound and not yet served.
#[derive(Default)]
pub(super) struct BoundAdmin {
    ports: Vec<AdminPort>,
    late: Arc<LateAddresses>,
}

/// The bound admin listeners, with their token if there are any listeners.
#[derive(Default)]
pub(super) struct PreparedAdmin {
    ports: Vec<AdminPort>,
    token: Option<LoadedToken>,
    /// The file of a new token that is for this run only.
    temporary: Option<TempPath>,
    late: Arc<LateAddresses>,
}

/// A token, and where it came from.
#[derive(Clone)]
struct LoadedToken {
    token: Arc<Token>,
    /// The token's file, or `None` if the token is for this run only.
    file: Option<PathBuf>,
}

/// The admin side of a running broker.
pub(super) struct AdminServer {
    broker: Handle,
    service: Arc<Service>,
    current: PreparedAdmin,
    /// What `current` was last served with.
    served_with: Option<(Setup, Vec<String>)>,
    reloader: Weak<Mutex<dyn AdminOwner>>,
    config_file: Option<String>,
    files: Arc<Mutex<TemporaryFiles>>,
}

/// The files that are removed at exit. They have a lock of their own, because a reload that hangs
/// holds the lock on the rest.
#[derive(Default)]
struct TemporaryFiles {
    token: Option<TempPath>,
    control: Option<ControlFolder>,
}

/// Dropping this stops the service, and removes the files that were for this run only.
pub(super) struct AdminGuard {
    service: Arc<Service>,
    files: Arc<Mutex<TemporaryFiles>>,
}

pub(super) fn check(setup: &Setup) -> Result<(), Error> {
    certificates(&setup.admin.listeners)?;
    let file = token_file(setup).filter(|_| !setup.admin.listeners.is_empty());
    Ok(file.as_deref().map_or(Ok(()), Token::check)?)
}

pub(super) fn bind(setup: &Setup) -> Result<BoundAdmin, Error> {
    let listeners = &setup.admin.listeners;
    let open = || {
        let certificates = certificates(listeners)?;
        let bindings = server::bind(listeners)?;
        bindings.iter().for_each(|binding| binding.warn_if_late(&[]));
        Ok(BoundAdmin { ports: ports(bindings, certificates), ..BoundAdmin::default() })
    };
    unless_optional(setup, open())
}

fn certificates(listeners: &[Listener]) -> Result<Vec<Option<Certificates>>, StartError> {
    listeners.iter().map(Certificates::of).collect()
}

fn ports(bindings: Vec<Binding>, certificates: Vec<Option<Certificates>>) -> Vec<AdminPort> {
    let port = |(binding, mut certificates): (_, Option<Certificates>)| {
        certificates.iter_mut().for_each(|it| it.watch(|| ()));
        AdminPort { binding, certificates: certificates.map(Arc::new) }
    };
    bindings.into_iter().zip(certificates).map(port).collect()
}

/// A listener that nobody asked for must not keep the broker from starting.
fn unless_optional<T: Default>(setup: &Setup, outcome: Result<T, Error>) -> Result<T, Error> {
    match outcome {
        Err(error) if setup.admin.is_optional => {
            match &error {
                Error::Start(StartError::Bind { address, source }) => info!(
                    "There is no admin page, as {address} cannot be had: {source}. --admin-port names another port."
                ),
                _ => info!("There is no admin page: {error}."),
            }
            Ok(T::default())
        }
        outcome => outcome,
    }
}

fn token_file(setup: &Setup) -> Option<PathBuf> {
    let in_store = setup.config.persistence.as_ref().map(|store| store.folder.join("admin-token"));
    setup.admin.token_file.clone().or(in_store)
}

impl BoundAdmin {
    pub(super) fn bindings(&self) -> impl Iterator<Item = &Binding> {
        self.ports.iter().map(|port| &port.binding)
    }

    /// Starts to wait for late addresses, with the caller's capabilities.
    pub(super) fn await_addresses(&self) -> io::Result<()> {
        if self.bindings().any(Binding::expects_addresses) { self.late.start() } else { Ok(()) }
    }

    /// Loads the token. Call this as the final user, once the store has its folder.
    pub(super) fn prepare(self, setup: &Setup) -> Result<PreparedAdmin, Error> {
        if self.ports.is_empty() {
            return Ok(PreparedAdmin::default());
        }
        let ready = PreparedAdmin::with_token(token_file(setup));
        unless_optional(
            setup,
            ready.map(|ready| PreparedAdmin { ports: self.ports, late: self.late, ..ready }),
        )
    }
}

impl PreparedAdmin {
    /// Loads or makes a token, with no port yet.
    fn with_token(file: Option<PathBuf>) -> Result<Self, Error> {
        let (token, temporary) = match &file {
            Some(path) => (Token::open(path)?, None),
            None => Token::temporary().map(|(token, guard)| (token, Some(guard)))?,
        };
        Ok(Self {
            token: Some(LoadedToken { token: Arc::new(token), file }),
            temporary,
            ..Self::default()
        })
    }
}

impl AdminServer {
    pub(super) fn new(broker: Handle, args: &Args, reloader: Weak<Mutex<dyn AdminOwner>>) -> Self {
        let weak = reloader.clone();
        let reload = Arc::new(move || {
            let reloader = weak.upgrade().ok_or("the broker is stopping")?;
            lock(&reloader).reload().map_err(|error| error.to_string())
        });
        Self {
            service: Arc::new(Service::new(broker.clone(), Some(reload))),
            broker,
            current: PreparedAdmin::default(),
            served_with: None,
            reloader,
            config_file: args.config_file.as_deref().map(BrokerDescription::name_of),
            files: Arc::default(),
        }
    }

    /// With `show_link`, a terminal is given a link that signs in. The log never is.
    pub(super) fn start(
        &mut self,
        ready: PreparedAdmin,
        setup: &Setup,
        show_link: bool,
    ) -> io::Result<AdminGuard> {
        let running =
            AdminGuard { service: Arc::clone(&self.service), files: Arc::clone(&self.files) };
        // Other nodes forward their callers to this one, whether or not it has a port.
        if !ready.ports.is_empty() || setup.config.cluster.is_some() {
            self.service.start()?;
        }
        self.serve(ready, setup, Vec::new());
        if setup.admin.control.is_on
            && let Err(error) = self.open_control(setup)
        {
            warn!("There is no control socket for `culex ctl`: {error}. See control_socket_dir.");
        }
        let PreparedAdmin { ports, token, .. } = &self.current;
        for (port, key) in ports.iter().zip(token.iter().cycle()) {
            if show_link && is_open(&port) && io::stderr().is_terminal() {
                log::logger().flush();
                let (url, code) = (port.url(), key.token.issue_code()?);
                writeln!(io::stderr(), "\n    See it live: {url}/#code={}\n", code.expose())?;
            }
        }
        Ok(running)
    }

    fn open_control(&self, setup: &Setup) -> io::Result<()> {
        let parent = setup.admin.control.folder.as_deref();
        let (folder, socket) = ControlFolder::create(parent, &self.description())?;
        self.service.serve_control(socket)?;
        info!(target: INFORMATION, "The control socket is {}.", folder.socket().display());
        lock(&self.files).control = Some(folder);
        Ok(())
    }

    /// Applies a setup to the broker and to the admin listeners, or to neither.
    pub(super) fn reload(
        &mut self,
        setup: &Setup,
        needs_restart: Vec<String>,
    ) -> Result<(), Error> {
        let was_given_up = setup.admin.is_optional && self.current.ports.is_empty();
        let listeners = if was_given_up { &[][..] } else { &setup.admin.listeners };
        let (certificates, file) = (certificates(listeners)?, token_file(setup));
        let mut ready = match self.current.token.clone().filter(|key| key.file == file) {
            _ if listeners.is_empty() => PreparedAdmin::default(),
            None => PreparedAdmin::with_token(file)?,
            token => PreparedAdmin { token, ..PreparedAdmin::default() },
        };
        if !listeners.is_empty() {
            self.service.start()?;
        }
        let old: Vec<_> = self.current.ports.iter().map(|port| port.binding.clone()).collect();
        let bindings = self.broker.reload_with(setup.config.clone(), &old, listeners)?;
        bindings.iter().for_each(|binding| binding.warn_if_late(&old));
        (ready.ports, ready.late) = (ports(bindings, certificates), Arc::clone(&self.current.late));
        self.serve(ready, setup, needs_restart);
        if let Some(folder) = &lock(&self.files).control
            && let Err(error) = folder.describe(&self.description())
        {
            warn!("`culex ctl -p` will go by the old ports: {error}.");
        }
        Ok(())
    }

    /// For each listener, what to look up if it expects an address.
    pub(super) fn lookups(&self) -> Vec<Option<Lookup>> {
        self.current.ports.iter().map(|port| port.binding.lookup()).collect()
    }

    /// Serves the addresses that have come, and returns whether more are expected.
    pub(super) fn catch_up(&mut self, found: Vec<Option<LookupResult>>) -> bool {
        let (mut ports, mut has_changed) = (self.current.ports.clone(), false);
        for (port, found) in ports.iter_mut().zip(found) {
            has_changed |= found.is_some_and(|found| port.binding.catch_up(found));
        }
        if let Some((setup, needs_restart)) = self.served_with.take_if(|_| has_changed) {
            let (token, late) = (self.current.token.clone(), Arc::clone(&self.current.late));
            self.serve(
                PreparedAdmin { ports, token, temporary: None, late },
                &setup,
                needs_restart,
            );
        }
        self.current.ports.iter().any(|port| port.binding.expects_addresses())
    }

    /// Reads the token's file again, or makes a new one.
    pub(super) fn renew_token(&self) -> Result<(), Error> {
        Ok(self.current.token.iter().try_for_each(|key| key.token.renew())?)
    }

    fn serve(&mut self, ready: PreparedAdmin, setup: &Setup, needs_restart: Vec<String>) {
        let old = std::mem::replace(&mut self.current, ready);
        let PreparedAdmin { ports, token, temporary, late } = &mut self.current;
        let reloader = self.reloader.clone();
        late.attach(Box::new(move |is_running| bind_late(&reloader, is_running)));
        self.served_with = None;
        if ports.iter().any(|port| port.binding.expects_addresses()) {
            self.served_with = Some((setup.clone(), needs_restart.clone()));
            if let Err(cause) = late.start() {
                warn!("Admin addresses that come late will need a restart: {cause}.");
            }
        }
        let has_same_token =
            matches!((&*token, &old.token), (Some(new), Some(old)) if new.file == old.file);
        if !has_same_token {
            lock(&self.files).token = temporary.take();
        }
        let bound_names = ports.iter().filter_map(|port| match &port.binding.listener.address {
            Address::Host(name) => Some(name),
            _ => None,
        });
        let bridges = setup.config.bridges.iter();
        self.service.configure(AdminContext {
            ports: ports.iter().filter(is_open).cloned().collect(),
            token: token.as_ref().map(|key| Arc::clone(&key.token)),
            hosts: setup.admin.hosts.iter().chain(bound_names).cloned().collect(),
            mqtt_port: AdminContext::mqtt_port_of(&self.broker),
            memory: setup.admin.memory,
            bridges: bridges
                .filter_map(|it| Some((it.name.clone(), it.tls.clone()?.into())))
                .collect(),
            needs_restart,
            ..AdminContext::default()
        });
        for (port, key) in ports.iter().filter(is_open).zip(token.iter().cycle()) {
            let is_same =
                |old: &AdminPort| (old.address(), old.url()) == (port.address(), port.url());
            if !(has_same_token && old.ports.iter().filter(is_open).any(is_same)) {
                announce(port, &key.token);
            }
        }
    }

    fn description(&self) -> BrokerDescription {
        let mut ports: Vec<_> =
            self.broker.client_bindings().iter().filter_map(Binding::port).collect();
        ports.dedup();
        BrokerDescription { config_file: self.config_file.clone(), ports }
    }
}

fn is_open(port: &&AdminPort) -> bool {
    !port.binding.sockets.is_empty()
}

fn announce(port: &AdminPort, token: &Token) {
    let (url, file) = (port.url(), token.path().display());
    port.warn_if_in_the_clear();
    info!(target: INFORMATION, "The admin page is at {url}/ and its token is in {file}.");
}

impl Drop for AdminGuard {
    fn drop(&mut self) {
        self.service.stop();
        *lock(&self.files) = TemporaryFiles::default();
    }
}

fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Serves the admin addresses that have come, and returns whether more are expected. The look-ups
/// may block on a name server, so they run without the lock.
fn bind_late(reloader: &Weak<Mutex<dyn AdminOwner>>, is_running: &AtomicBool) -> bool {
    let Some(reloader) = reloader.upgrade() else { return true };
    let lookups = lock(&reloader).admin().lookups();
    let found = lookups.into_iter().map(|it| it.map(Lookup::finish)).collect();
    let mut reloader = lock(&reloader);
    let goes_on = reloader.admin().catch_up(found);
    is_running.store(goes_on, Ordering::Relaxed);
    goes_on
}

//! Opening the admin listeners, and telling the operator where they are.

use std::io::{self, IsTerminal, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use log::{info, warn};
use tempfile::TempPath;

use super::Error;
use super::reload::Reloader;
use crate::admin::{Context, Service, Sockets, Token};
use crate::config::Setup;
use crate::logging::INFORMATION;
use crate::{Address, Handle, Listener, Server, StartError};

/// The admin listeners, bound and not yet served.
pub(super) struct Bound(Option<Sockets>);

/// Likewise, with their token.
pub(super) struct Ready {
    sockets: Sockets,
    context: Context,
    temporary: Option<TempPath>,
}

/// Dropping this stops the service, and removes a token that was for this run only.
pub(super) struct Running {
    _service: Service,
    _temporary: Option<TempPath>,
}

pub(super) fn check(setup: &Setup) -> Result<(), Error> {
    Sockets::check(&setup.admin.listeners)?;
    let file = token_file(setup).filter(|_| !setup.admin.listeners.is_empty());
    Ok(file.as_deref().map_or(Ok(()), Token::check)?)
}

pub(super) fn bind(setup: &Setup) -> Result<Bound, Error> {
    if setup.admin.listeners.is_empty() {
        return Ok(Bound(None));
    }
    unless_optional(setup, Sockets::bind(&setup.admin.listeners).map_err(Error::from)).map(Bound)
}

/// A listener that nobody asked for must not keep the broker from starting.
fn unless_optional<T>(setup: &Setup, outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(error) if setup.admin.is_optional => {
            match &error {
                Error::Start(StartError::Bind { address, source }) => info!(
                    "There is no admin page, as {address} cannot be had: {source}. --admin-port names another port."
                ),
                _ => info!("There is no admin page: {error}."),
            }
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

fn token_file(setup: &Setup) -> Option<PathBuf> {
    let in_store = setup.config.persistence.as_ref().map(|store| store.folder.join("admin-token"));
    setup.admin.token_file.clone().or(in_store)
}

impl Bound {
    /// To be called as the final user, once the store has its folder.
    pub(super) fn prepare(self, setup: &Setup, server: &Server) -> Result<Option<Ready>, Error> {
        let Some(sockets) = self.0 else { return Ok(None) };
        let opened = match token_file(setup) {
            Some(path) => Token::open(&path).map(|token| (token, None)),
            None => Token::temporary().map(|(token, guard)| (token, Some(guard))),
        };
        let Some((token, temporary)) = unless_optional(setup, opened.map_err(Error::from))? else {
            return Ok(None);
        };
        let bound_names =
            setup.admin.listeners.iter().filter_map(|listener| match &listener.address {
                Address::Host(name) => Some(name),
                _ => None,
            });
        let is_plain = |it: &&Listener| it.tls.is_none() && it.websocket.is_none();
        let first = setup.config.listeners.first().filter(is_plain);
        let context = Context {
            token: Arc::new(token),
            hosts: setup.admin.hosts.iter().chain(bound_names).cloned().collect(),
            mqtt_port: first.and(server.addresses().first()).map(SocketAddr::port),
            memory: setup.admin.memory,
        };
        Ok(Some(Ready { sockets, context, temporary }))
    }
}

impl Ready {
    /// With `show_link`, a terminal is given a link that signs in. The log never is.
    pub(super) fn start(
        self,
        broker: Handle,
        reloader: &Arc<Mutex<Reloader>>,
        show_link: bool,
    ) -> io::Result<Running> {
        let Self { sockets, context, temporary } = self;
        let token = Arc::clone(&context.token);
        for (mut address, has_tls) in sockets.addresses() {
            if !has_tls && !address.ip().is_loopback() {
                warn!(
                    "The admin listener on {address} has no TLS, so its token crosses the network in the clear."
                );
            }
            if address.ip().is_unspecified() {
                address.set_ip(Ipv4Addr::LOCALHOST.into());
            }
            let url = format!("http{}://{address}/", if has_tls { "s" } else { "" });
            let file = token.path().display();
            info!(target: INFORMATION, "The admin page is at {url} and its token is in {file}.");
            if show_link && io::stderr().is_terminal() {
                log::logger().flush();
                let code = token.issue_code()?;
                writeln!(io::stderr(), "\n    See it live: {url}#code={}\n", code.expose())?;
            }
        }

        Reloader::lock(reloader).also(move || Ok(token.renew()?));
        let reloader = Arc::clone(reloader);
        let reload =
            Arc::new(move || Reloader::lock(&reloader).reload().map_err(|error| error.to_string()));
        let service = Service::start(sockets, context, broker, reload)?;
        Ok(Running { _service: service, _temporary: temporary })
    }
}

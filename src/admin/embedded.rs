//! The admin listener for a broker that runs inside another program.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use tempfile::TempPath;

use super::AdminContext;
use super::listener::AdminPort;
use super::service::Service;
use super::token::{Token, TokenError};
use crate::server::{self, Address, Certificates, Handle, Listener, StartError};

/// The page, the HTTP API and the metrics of a broker, on a thread of their own. Dropping this
/// stops them, and not the broker.
///
/// ```
/// use culex::{Admin, Config, Listener, Server};
///
/// let broker = Server::start(Config::local(0))?;
/// let admin = Admin::start(broker.handle(), Listener::local(0), None)?;
/// println!("See it live: {}", admin.sign_in_link()?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "the admin listener closes when this is dropped"]
pub struct Admin {
    service: Service,
    url: String,
    token: Arc<Token>,
    /// The file of a token that is for this run only, which goes with this guard.
    _temporary: Option<TempPath>,
}

impl Admin {
    /// Serves `broker` on a TCP listener, of which the address, port and TLS settings count.
    ///
    /// The API asks for the token in `token_file`, which is made if it is missing. Without a file,
    /// the token, and any with less power that are made from it, last until this is dropped.
    pub fn start(
        broker: &Handle,
        listener: Listener,
        token_file: Option<&Path>,
    ) -> Result<Self, StartError> {
        let mut context = AdminContext {
            mqtt_port: AdminContext::mqtt_port_of(broker),
            memory: server::memory::available(),
            ..AdminContext::default()
        };
        if let Address::Host(name) = &listener.address {
            context.hosts.push(name.clone());
        }
        let port = bind(listener)?;
        let (token, temporary) = open_token(token_file).map_err(io::Error::other)?;
        let (url, token) = (port.url(), Arc::new(token));
        port.warn_if_in_the_clear();
        let service = Service::new(broker.clone(), None);
        service.start()?;
        (context.ports, context.token) = (vec![port], Some(Arc::clone(&token)));
        service.configure(context);
        Ok(Self { service, url, token, _temporary: temporary })
    }

    /// Where this machine finds the page, as in `http://127.0.0.1:9883`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The file that holds the token.
    pub fn token_file(&self) -> &Path {
        self.token.path()
    }

    /// A link that signs in to the page. It works once, within an hour.
    pub fn sign_in_link(&self) -> io::Result<String> {
        Ok(format!("{}/#code={}", self.url, self.token.issue_code()?.expose()))
    }
}

impl Drop for Admin {
    fn drop(&mut self) {
        self.service.stop();
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").field("url", &self.url).finish_non_exhaustive()
    }
}

fn bind(listener: Listener) -> Result<AdminPort, StartError> {
    if matches!(listener.address, Address::Unix(_)) || listener.proxy.is_some() {
        let why = "an admin listener cannot have a Unix socket or the PROXY protocol";
        return Err(io::Error::new(io::ErrorKind::InvalidInput, why).into());
    }
    let mut certificates = Certificates::of(&listener)?;
    let binding = server::bind(&[listener])?.pop().filter(|binding| !binding.sockets.is_empty());
    let absent = "this machine does not have the admin listener's address";
    let binding = binding.ok_or_else(|| io::Error::new(io::ErrorKind::AddrNotAvailable, absent))?;
    certificates.iter_mut().for_each(|it| it.watch(|| ()));
    Ok(AdminPort { binding, certificates: certificates.map(Arc::new) })
}

fn open_token(file: Option<&Path>) -> Result<(Token, Option<TempPath>), TokenError> {
    match file {
        Some(path) => Ok((Token::open(path)?, None)),
        None => Token::temporary().map(|(token, guard)| (token, Some(guard))),
    }
}

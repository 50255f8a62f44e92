//! What a server is started with.

use std::path::PathBuf;

use super::hook::Hook;
use super::{StartError, memory};
use crate::access::Authenticator;
use crate::bridge::Bridge;
use crate::broker::{CertificateName, Policy, Settings};
use crate::cluster::Cluster;
use crate::login::{Jwt, Service, Source};
use crate::store::Persistence;
use crate::transport::{Proxy, Tls, WebSocket};
use crate::users::UsersFile;
use crate::webhook::Webhook;

/// Where to listen, and how the broker behaves.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// The ports to serve.
    pub listeners: Vec<Listener>,
    /// The broker's limits and choices.
    pub settings: Settings,
    /// Where to keep sessions and messages. Without a store, they end with the broker.
    pub persistence: Option<Persistence>,
    pub(crate) bridges: Vec<Bridge>,
    pub(crate) webhooks: Vec<Webhook>,
    pub(crate) cluster: Option<Cluster>,
}

impl Config {
    /// A broker that anyone on this machine, and nobody else, can use. Port 0 takes a free port.
    pub fn local(port: u16) -> Self {
        Self { listeners: vec![Listener::local(port)], ..Self::default() }
    }

    /// The same broker with a store.
    #[must_use]
    pub fn with_persistence(self, persistence: Persistence) -> Self {
        Self { persistence: Some(persistence), ..self }
    }

    /// The same broker, with an authenticator on each listener that it has so far. See
    /// [`Listener::with_authenticator`].
    #[must_use]
    pub fn with_authenticator(mut self, authenticator: impl Authenticator) -> Self {
        let hook = Hook::new(authenticator);
        self.listeners.iter_mut().for_each(|listener| listener.set_hook(hook.clone()));
        self
    }

    /// The one file of users that listeners may name.
    pub(crate) fn users_file(&self) -> Result<Option<&UsersFile>, StartError> {
        let mut files = self.listeners.iter().filter_map(|listener| listener.users_file.as_ref());
        let first = files.next();
        if files.any(|other| Some(other) != first) {
            Err(StartError::SecondUsersFile)
        } else {
            Ok(first)
        }
    }
}

/// No listeners, and budgets sized for the memory that this process may use.
impl Default for Config {
    fn default() -> Self {
        Self {
            listeners: Vec::new(),
            settings: Settings::for_memory(memory::available()),
            persistence: None,
            bridges: Vec::new(),
            webhooks: Vec::new(),
            cluster: None,
        }
    }
}

/// One port, on one or more addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listener {
    /// The addresses to bind.
    pub address: Address,
    /// The TCP port, or 0 for a free one.
    pub port: u16,
    /// The most sockets open at once. A further one takes the place of a silent one, or is closed
    /// unanswered.
    pub max_connections: Option<usize>,
    /// The most new connections a second. Further ones wait to be accepted.
    pub max_connection_rate: Option<usize>,
    /// The rules for this listener's clients.
    pub policy: Policy,
    /// The users who may log in, in the format of `mosquitto_passwd`.
    pub password_file: Option<PathBuf>,
    /// The users, groups and roles that can be changed at run time. All the listeners that have
    /// one must have the same.
    pub users_file: Option<UsersFile>,
    /// The tokens that may stand in for a password.
    pub jwt: Option<Jwt>,
    /// The HTTP service that is asked about logins.
    pub login_service: Option<Service>,
    pub(crate) authenticator: Option<Hook>,
    /// The sources of logins that are asked first, in this order. The others follow in
    /// [theirs](Source).
    pub login_order: Vec<Source>,
    /// Who may read and write which topics. Without it or a `users_file`, everyone may.
    pub acl_file: Option<PathBuf>,
    /// Bind only addresses of this family.
    pub socket_domain: Option<Family>,
    /// Take connections only on this network device.
    pub bind_interface: Option<String>,
    /// Expect a PROXY header at the start of each connection.
    pub proxy: Option<Proxy>,
    /// Speak TLS.
    pub tls: Option<Tls>,
    /// Speak MQTT or STOMP inside WebSocket frames, as each client chooses.
    pub websocket: Option<WebSocket>,
    /// Speak STOMP in place of MQTT. With `websocket`, this changes nothing.
    pub stomp: bool,
    /// Whether this is the listener for a cluster's other nodes, which the server adds itself.
    pub(crate) is_for_nodes: bool,
}

impl Listener {
    /// A listener that refuses anonymous clients.
    pub fn new(address: Address, port: u16) -> Self {
        Self {
            address,
            port,
            max_connections: None,
            max_connection_rate: None,
            policy: Policy::default(),
            password_file: None,
            users_file: None,
            jwt: None,
            login_service: None,
            authenticator: None,
            login_order: Vec::new(),
            acl_file: None,
            socket_domain: None,
            bind_interface: None,
            proxy: None,
            tls: None,
            websocket: None,
            stomp: false,
            is_for_nodes: false,
        }
    }

    /// The same listener, with the program's own code among its sources of logins. This also turns
    /// `allow_anonymous` off, under which a client with no login would get in unasked.
    #[must_use]
    pub fn with_authenticator(mut self, authenticator: impl Authenticator) -> Self {
        self.set_hook(Hook::new(authenticator));
        self
    }

    fn set_hook(&mut self, hook: Hook) {
        (self.authenticator, self.policy.allow_anonymous) = (Some(hook), false);
    }

    /// The part of a client's certificate that a login needs, if any does.
    pub(super) fn certificate_name(&self) -> Option<CertificateName> {
        let is_asked = self.authenticator.is_some() || self.login_service.is_some();
        self.policy.username_from_certificate.or(is_asked.then_some(CertificateName::CommonName))
    }

    pub(crate) fn speaks_only_stomp(&self) -> bool {
        self.stomp && self.websocket.is_none()
    }

    /// Whether the two would bind the same sockets.
    pub(super) fn binds_as(&self, other: &Self) -> bool {
        (&self.address, self.port, self.socket_domain, &self.bind_interface)
            == (&other.address, other.port, other.socket_domain, &other.bind_interface)
    }

    /// A listener on loopback that lets anonymous clients in.
    pub fn local(port: u16) -> Self {
        let mut listener = Self::new(Address::Loopback, port);
        listener.policy.allow_anonymous = true;
        listener
    }
}

/// The addresses that a listener binds. A family that the host lacks is skipped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Address {
    /// 127.0.0.1 and ::1.
    Loopback,
    /// Every IPv4 and IPv6 address.
    Any,
    /// One IP address, or all those of a network device or a host name.
    Host(String),
    /// A Unix socket. The port is not used.
    Unix(PathBuf),
}

/// A version of IP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// IPv4.
    V4,
    /// IPv6.
    V6,
}

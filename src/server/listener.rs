//! Binding a listener's sockets.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::OwnedFd;

use log::info;
use mio::net::TcpListener;
use mio::{Interest, Registry, Token};
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};

use super::prepare::Prepared;
use super::unix::SocketFile;
use super::{Address, Family, Listener, StartError};
use crate::broker::Peer;
use crate::logging::INFORMATION;

/// How many ports to try when a free one must be found for several addresses at once.
const FREE_PORT_ATTEMPTS: usize = 16;

type Tcp = (std::net::TcpListener, SocketAddr);

/// A listener with its sockets, of which there is at least one.
pub(super) struct Bound {
    pub(super) prepared: Prepared,
    pub(super) sockets: Vec<Listening>,
}

/// A socket that takes connections.
pub(super) enum Listening {
    Tcp(TcpListener, SocketAddr),
    Unix(SocketFile),
}

impl Bound {
    pub(super) fn new(config: &Listener, prepared: Prepared) -> Result<Self, StartError> {
        // The lines that begin with "Opening" are Mosquitto's, and start scripts wait for them.
        if let Address::Unix(path) = &config.address {
            let file = SocketFile::bind(path)
                .map_err(|source| StartError::BindUnix { path: path.clone(), source })?;
            info!(target: INFORMATION, "Opening unix listen socket on path {}.", path.display());
            return Ok(Self { prepared, sockets: vec![Listening::Unix(file)] });
        }
        let serve = |(socket, address)| Listening::Tcp(TcpListener::from_std(socket), address);
        let bound = Self { prepared, sockets: bind_tcp(config)?.into_iter().map(serve).collect() };
        for address in bound.addresses() {
            let (version, port) = (if address.is_ipv4() { 4 } else { 6 }, address.port());
            info!(target: INFORMATION, "Opening ipv{version} listen socket on port {port}.");
            info!("Listening on {address}.");
        }
        Ok(bound)
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.sockets.iter().filter_map(|socket| match socket {
            Listening::Tcp(_, address) => Some(*address),
            Listening::Unix(_) => None,
        })
    }
}

impl Listening {
    pub(super) fn register(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        match self {
            Self::Tcp(socket, _) => registry.register(socket, token, Interest::READABLE),
            Self::Unix(file) => registry.register(&mut file.socket, token, Interest::READABLE),
        }
    }

    pub(super) fn accept(&self) -> io::Result<(Socket, Peer)> {
        let (socket, peer): (OwnedFd, _) = match self {
            Self::Tcp(socket, _) => socket.accept().map(|(it, peer)| (it.into(), peer.into()))?,
            Self::Unix(file) => (file.socket.accept()?.0.into(), Peer::Unix),
        };
        Ok((socket.into(), peer))
    }
}

/// The sockets of a listener that is not a Unix socket, each with its address. They do not block.
pub(crate) fn bind_tcp(config: &Listener) -> Result<Vec<Tcp>, StartError> {
    let addresses = resolve(config)?;
    let mut sockets = bind_all(&addresses, config.port);
    for _ in 1..FREE_PORT_ATTEMPTS {
        if config.port == 0 && sockets.is_err() {
            sockets = bind_all(&addresses, 0);
        }
    }
    sockets
}

/// The addresses to bind, without their port.
fn resolve(config: &Listener) -> Result<Vec<SocketAddr>, StartError> {
    let both = |v4: Ipv4Addr, v6: Ipv6Addr| vec![(v4, 0).into(), (v6, 0).into()];
    let mut addresses = match &config.address {
        Address::Loopback => both(Ipv4Addr::LOCALHOST, Ipv6Addr::LOCALHOST),
        Address::Any => both(Ipv4Addr::UNSPECIFIED, Ipv6Addr::UNSPECIFIED),
        Address::Unix(_) => Vec::new(),
        Address::Host(host) => (host.as_str(), 0)
            .to_socket_addrs()
            .map_err(|source| StartError::Resolve { host: host.clone(), source })?
            .collect(),
    };
    let none_left = |keyword| Err(StartError::NoAddress { port: config.port, keyword });
    if let Some(family) = config.socket_domain {
        addresses.retain(|address| address.is_ipv4() == (family == Family::V4));
        if addresses.is_empty() {
            return none_left("socket_domain");
        }
    }
    // As in Mosquitto, the device stands for the addresses that it has now.
    if let Some(name) = &config.bind_interface {
        let covers = |wanted: &SocketAddr, own: &SocketAddr| match wanted.ip().is_unspecified() {
            true => wanted.is_ipv4() == own.is_ipv4(),
            false => wanted.ip() == own.ip(),
        };
        let mut own = interface_addresses(name)?;
        own.retain(|own| addresses.iter().any(|wanted| covers(wanted, own)));
        if own.is_empty() {
            return none_left("bind_interface");
        }
        addresses = own;
    }
    addresses.sort_unstable();
    addresses.dedup();
    Ok(addresses)
}

fn interface_addresses(name: &str) -> Result<Vec<SocketAddr>, StartError> {
    let (own, others): (Vec<_>, Vec<_>) = nix::ifaddrs::getifaddrs()
        .map_err(io::Error::from)?
        .partition(|entry| entry.interface_name.eq_ignore_ascii_case(name));
    if own.is_empty() {
        let mut known: Vec<_> = others.into_iter().map(|entry| entry.interface_name).collect();
        known.sort_unstable();
        known.dedup();
        return Err(StartError::NoInterface { name: name.into(), known });
    }
    let addresses = own.into_iter().filter_map(|entry| entry.address).filter_map(|address| {
        let v4 = address.as_sockaddr_in().map(|&v4| SocketAddr::from(v4));
        v4.or_else(|| address.as_sockaddr_in6().map(|&v6| v6.into()))
    });
    Ok(addresses.collect())
}

/// Binds each address on the same port, passing over those that this host cannot have.
fn bind_all(addresses: &[SocketAddr], mut port: u16) -> Result<Vec<Tcp>, StartError> {
    let (mut sockets, mut passed_over) = (Vec::new(), None);
    for mut address in addresses.iter().copied() {
        address.set_port(port);
        match bind(address) {
            Ok((socket, address)) => {
                port = address.port();
                sockets.push((socket, address));
            }
            Err(source) => {
                let errno = Errno::from_io_error(&source);
                let error = StartError::Bind { address, source };
                if !matches!(errno, Some(Errno::AFNOSUPPORT | Errno::ADDRNOTAVAIL)) {
                    return Err(error);
                }
                passed_over.get_or_insert(error);
            }
        }
    }
    if sockets.is_empty() {
        Err(passed_over.unwrap_or(StartError::NoListener))
    } else {
        Ok(sockets)
    }
}

/// Accepted sockets inherit the options that are set here, which saves two calls for each.
fn bind(address: SocketAddr) -> io::Result<Tcp> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.set_tcp_nodelay(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    // Otherwise the kernel takes megabytes for a slow link, and PINGRESP waits behind them.
    #[cfg(target_os = "linux")]
    socket.set_tcp_notsent_lowat(64 * 1024)?;
    socket.bind(&address.into())?;
    // The kernel lowers this to its own maximum.
    socket.listen(i32::MAX)?;
    let listener = std::net::TcpListener::from(socket);
    let address = listener.local_addr()?;
    Ok((listener, address))
}

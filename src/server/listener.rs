//! Binding a listener's sockets.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

use log::info;
use mio::net::TcpListener;
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};

use super::prepare::Prepared;
use super::{Address, Listener, StartError};

/// How many ports to try when a free one must be found for several addresses at once.
const FREE_PORT_ATTEMPTS: usize = 16;

/// A listener with its sockets, of which there is at least one.
pub(super) struct Bound {
    pub(super) prepared: Prepared,
    pub(super) sockets: Vec<(TcpListener, SocketAddr)>,
}

impl Bound {
    pub(super) fn new(config: &Listener, prepared: Prepared) -> Result<Self, StartError> {
        let ips = resolve(&config.address)?;
        let mut sockets = bind_all(&ips, config.port);
        for _ in 1..FREE_PORT_ATTEMPTS {
            if config.port == 0 && sockets.is_err() {
                sockets = bind_all(&ips, 0);
            }
        }
        let bound = Self { prepared, sockets: sockets? };
        for address in bound.addresses() {
            info!("Listening on {address}.");
        }
        Ok(bound)
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.sockets.iter().map(|&(_, address)| address)
    }
}

fn resolve(address: &Address) -> Result<Vec<IpAddr>, StartError> {
    let mut ips = match address {
        Address::Loopback => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        Address::Any => vec![Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()],
        Address::Unix(_) => Vec::new(),
        Address::Host(host) => (host.as_str(), 0)
            .to_socket_addrs()
            .map_err(|source| StartError::Resolve { host: host.clone(), source })?
            .map(|address| address.ip())
            .collect(),
    };
    ips.sort_unstable();
    ips.dedup();
    Ok(ips)
}

/// Binds each address on the same port, passing over those that this host cannot have.
fn bind_all(ips: &[IpAddr], mut port: u16) -> Result<Vec<(TcpListener, SocketAddr)>, StartError> {
    let (mut sockets, mut passed_over) = (Vec::new(), None);
    for &ip in ips {
        let address = SocketAddr::new(ip, port);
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
fn bind(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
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
    let listener = TcpListener::from_std(socket.into());
    let address = listener.local_addr()?;
    Ok((listener, address))
}

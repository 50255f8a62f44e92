//! The addresses that a listener's settings stand for.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

use super::{Address, Family, Listener, StartError};

impl Listener {
    /// The TCP addresses to bind. It may block on a name server.
    pub(crate) fn resolve(&self) -> Result<Vec<SocketAddr>, StartError> {
        let both = |v4: Ipv4Addr, v6: Ipv6Addr| vec![(v4, 0).into(), (v6, 0).into()];
        let mut addresses = match &self.address {
            Address::Loopback => both(Ipv4Addr::LOCALHOST, Ipv6Addr::LOCALHOST),
            Address::Any => both(Ipv4Addr::UNSPECIFIED, Ipv6Addr::UNSPECIFIED),
            Address::Unix(_) => Vec::new(),
            Address::Host(host) => (host.as_str(), 0)
                .to_socket_addrs()
                .map_err(|source| StartError::Resolve { host: host.clone(), source })?
                .collect(),
        };
        let none_left = |keyword| Err(StartError::NoAddress { port: self.port, keyword });
        if let Some(family) = self.socket_domain {
            addresses.retain(|address| address.is_ipv4() == (family == Family::V4));
            if addresses.is_empty() {
                return none_left("socket_domain");
            }
        }
        // As in Mosquitto, the device stands for the addresses that it has now.
        if let Some(name) = &self.bind_interface {
            let covers = |wanted: &SocketAddr, own: &SocketAddr| match wanted.ip().is_unspecified()
            {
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
        addresses.iter_mut().for_each(|address| address.set_port(self.port));
        addresses.sort_unstable();
        addresses.dedup();
        Ok(addresses)
    }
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

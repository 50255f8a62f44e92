//! The other end of a connection.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4};

/// Where a connection comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    /// A TCP address.
    Ip(SocketAddr),
    /// A Unix socket, whose other end has no name.
    Unix,
    /// One of this broker's own bridges.
    Bridge,
    /// One of its webhooks.
    Webhook,
}

impl From<SocketAddr> for Peer {
    fn from(address: SocketAddr) -> Self {
        Self::Ip(address)
    }
}

impl Peer {
    /// In the usual form, with brackets round IPv6.
    pub fn address(self) -> String {
        match self {
            Self::Ip(address) => address.to_string(),
            Self::Unix => "unix".into(),
            Self::Bridge => "bridge".into(),
            Self::Webhook => "webhook".into(),
        }
    }

    /// Whether the client is a part of this broker.
    #[inline]
    pub(crate) fn is_own(self) -> bool {
        matches!(self, Self::Bridge | Self::Webhook)
    }

    pub(crate) fn host(self) -> Host {
        match self {
            Self::Ip(address) => Host::Ip(address.ip()),
            Self::Unix => Host::Unix,
            Self::Bridge => Host::Bridge,
            Self::Webhook => Host::Webhook,
        }
    }
}

/// A [`Peer`] without its port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Host {
    Ip(IpAddr),
    Unix,
    Bridge,
    Webhook,
}

impl Host {
    /// No host comes before this one in their order.
    pub(crate) const FIRST: Self = Self::Ip(IpAddr::V4(Ipv4Addr::UNSPECIFIED));

    /// What one party is likely to have the whole of: an IPv4 address, or a /64 of IPv6.
    pub(crate) fn network(self) -> Self {
        let Self::Ip(address) = self else { return self };
        Self::Ip(match address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Unix => f.write_str("unix"),
            Self::Bridge => f.write_str("bridge"),
            Self::Webhook => f.write_str("webhook"),
        }
    }
}

impl serde::Serialize for Peer {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.address())
    }
}

/// As Mosquitto writes it, with no brackets round IPv6, since log filters expect that.
impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => write!(f, "{}:{}", address.ip(), address.port()),
            Self::Unix => f.write_str("unix:0"),
            Self::Bridge => f.write_str("bridge:0"),
            Self::Webhook => f.write_str("webhook:0"),
        }
    }
}

/// A [`Peer`] in 20 bytes instead of 32, for each connection to keep. It leaves out IPv6's flow
/// label and scope.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CompactPeer {
    V4(SocketAddrV4),
    V6(Ipv6Addr, u16),
    Unix,
    Bridge,
    Webhook,
}

impl From<Peer> for CompactPeer {
    fn from(peer: Peer) -> Self {
        match peer {
            Peer::Ip(SocketAddr::V4(address)) => Self::V4(address),
            Peer::Ip(SocketAddr::V6(address)) => Self::V6(*address.ip(), address.port()),
            Peer::Unix => Self::Unix,
            Peer::Bridge => Self::Bridge,
            Peer::Webhook => Self::Webhook,
        }
    }
}

impl From<CompactPeer> for Peer {
    #[inline]
    fn from(peer: CompactPeer) -> Self {
        match peer {
            CompactPeer::V4(address) => Self::Ip(address.into()),
            CompactPeer::V6(address, port) => Self::Ip((address, port).into()),
            CompactPeer::Unix => Self::Unix,
            CompactPeer::Bridge => Self::Bridge,
            CompactPeer::Webhook => Self::Webhook,
        }
    }
}

//! Why a server cannot start, in words that say what to do about it.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

/// Why a [`Server`](super::Server) cannot start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The configuration has no listener.
    #[error("there is no listener to serve")]
    NoListener,
    /// The file of users cannot be used.
    #[error(transparent)]
    Users(#[from] crate::users::FileError),
    /// Two listeners name different files of users.
    #[error("a broker can have only one file of users, which its listeners may share")]
    SecondUsersFile,
    /// The broker cannot be a node of its cluster.
    #[error("cannot join the cluster: {0}")]
    Cluster(Box<dyn std::error::Error + Send + Sync>),
    /// A listener's host name has no address.
    #[error("{host:?} is no network device, and has no address as a host name: {source}")]
    Resolve {
        /// The name.
        host: String,
        /// The resolver's error.
        source: io::Error,
    },
    /// An address cannot be bound.
    #[error("cannot listen on {address}: {}", advice(*.address, .source))]
    Bind {
        /// The address.
        address: SocketAddr,
        /// The system's error.
        source: io::Error,
    },
    /// A Unix socket cannot be bound.
    #[error("cannot listen on {}: {}", .path.display(), unix_advice(.source))]
    BindUnix {
        /// The socket's file.
        path: PathBuf,
        /// The system's error.
        source: io::Error,
    },
    /// `bind_interface` names a network device that this machine does not have.
    #[error("bind_interface {name:?} does not exist; this machine has {}", .known.join(", "))]
    NoInterface {
        /// The name.
        name: String,
        /// The devices that there are.
        known: Vec<String>,
    },
    /// A listener's network device has no address.
    #[error("the network device {name} has no address")]
    DeviceDown {
        /// The name.
        name: String,
    },
    /// A listener's address or device is written in a way that no machine could bind.
    #[error("the listener on port {port}: {text:?} is not {expected}")]
    Malformed {
        /// The listener's port.
        port: u16,
        /// What is written.
        text: String,
        /// What the text would have to be.
        expected: &'static str,
    },
    /// Two listeners would take the same connections.
    #[error("cannot listen on both {} and {}", .places[0], .places[1])]
    Overlap {
        /// The two listeners' addresses or paths.
        places: [String; 2],
    },
    /// A listener's own settings rule out each of its addresses.
    #[error("the listener on port {port} has no address that its {keyword} allows")]
    NoAddress {
        /// The listener's port.
        port: u16,
        /// The setting that leaves none.
        keyword: &'static str,
    },
    /// A bridge's settings or files cannot be used.
    #[error("bridge {name}: {source}")]
    Bridge {
        /// The name on the bridge's `connection` line.
        name: String,
        /// What is wrong.
        source: crate::client::Error,
    },
    /// A listener's certificates, key or cipher suites cannot be used.
    #[error("the TLS listener on port {port}: {source}")]
    Tls {
        /// The listener's port.
        port: u16,
        /// The setting or file, and what is wrong with it.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
    /// A listener needs a cargo feature that this build lacks.
    #[error("the listener on port {port} needs a culex that is built with the feature `{feature}`")]
    NotBuilt {
        /// The listener's port.
        port: u16,
        /// The feature.
        feature: &'static str,
    },
    /// A file that the configuration names cannot be read.
    #[error("cannot read {keyword} {}: {source}", .path.display())]
    Unreadable {
        /// The keyword that names it.
        keyword: &'static str,
        /// The file.
        path: PathBuf,
        /// The system's error.
        source: io::Error,
    },
    /// A file or a setting about logins or access has faults.
    #[error("{}", .faults.join("\n"))]
    Invalid {
        /// The faults, each with its place.
        faults: Vec<String>,
    },
    /// The store cannot be opened.
    #[error("cannot keep state in {}: {source}", .path.display())]
    Store {
        /// The store's folder.
        path: PathBuf,
        /// Why the store cannot be opened.
        source: crate::store::StoreError,
    },
    /// A `mosquitto.db` cannot be imported. Nothing was changed.
    #[error(
        "cannot import {}: {source}. Nothing was imported. Put a readable database in its place, \
         or move it away to start with no state",
        .path.display()
    )]
    Import {
        /// The file.
        path: PathBuf,
        /// Why the file cannot be imported.
        source: crate::ImportError,
    },
    /// The system refused a thread or a descriptor.
    #[error("cannot start: {0}")]
    Io(#[from] io::Error),
}

fn advice(address: SocketAddr, error: &io::Error) -> String {
    let port = address.port();
    match error.kind() {
        io::ErrorKind::AddrInUse => format!(
            "port {port} is already in use, perhaps by another MQTT broker. Stop that program \
             (`lsof -i :{port}` names it), or choose another port with -p or a `listener` line"
        ),
        io::ErrorKind::PermissionDenied if port < 1024 => {
            "a port below 1024 needs root, or the capability CAP_NET_BIND_SERVICE".into()
        }
        io::ErrorKind::AddrNotAvailable => "this machine does not have that address".into(),
        _ => error.to_string(),
    }
}

fn unix_advice(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::AddrInUse => "another program is listening there".into(),
        io::ErrorKind::AlreadyExists => "a file that is not a socket is in the way".into(),
        io::ErrorKind::NotFound => "its folder does not exist".into(),
        _ => error.to_string(),
    }
}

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
    /// A listener's host name has no address.
    #[error("cannot find the address of {host:?} to listen on: {source}")]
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
    /// A password or ACL file has faults.
    #[error("{}", .faults.join("\n"))]
    Invalid {
        /// Each with its file and line.
        faults: Vec<String>,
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

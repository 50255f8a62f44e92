//! The first line of a tunnel in each direction.
//!
//! Nodes of two releases meet during an upgrade, so a field may be added only if it may be ignored.

use std::net::SocketAddr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::key::RulesDigest;

/// What a tunnel is for.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Purpose {
    Client(ForwardedClient),
    /// HTTP requests, from a caller whose token has these limits.
    Admin(serde_json::Value),
    /// Only the answer is wanted.
    Probe,
}

/// What the node that a client has come to knows of it.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct ForwardedClient {
    pub(crate) listener: ListenerName,
    /// `None` on a Unix socket.
    pub(crate) address: Option<SocketAddr>,
    /// The name in the client's verified certificate.
    pub(crate) username: Option<String>,
}

/// What one node calls a listener to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct ListenerName {
    pub(crate) port: u16,
    pub(crate) rules: RulesDigest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Answer {
    #[error("it has accepted")]
    Accepted,
    #[error("it is not the owner, or cannot append to the stream")]
    NotServing,
    #[error("it has no listener with the same port or the same rules")]
    NoListener,
    #[error("it does not serve such a request")]
    Unknown,
}

impl Purpose {
    /// The line is sent in one TLS record, and nothing follows it before the answer. So it is read
    /// whole.
    pub(crate) fn decode(line: &[u8]) -> Option<Self> {
        decode(line)
    }
}

impl Answer {
    pub(crate) fn encode(self) -> Vec<u8> {
        encode(&self)
    }
}

impl ListenerName {
    /// The place among `own` of the listener whose rules a forwarded client gets. Nodes that share
    /// a machine cannot share ports, so the same rules will do too.
    pub(crate) fn find_in(self, own: &[Option<Self>]) -> Option<usize> {
        let find = |fits: &dyn Fn(Self) -> bool| own.iter().position(|it| it.is_some_and(fits));
        let only_on_port = || {
            let count = own.iter().flatten().filter(|it| it.port == self.port).count();
            find(&|it| it.port == self.port && count == 1)
        };
        find(&|it| it == self).or_else(|| find(&|it| it.rules == self.rules)).or_else(only_on_port)
    }
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).expect("every key is text");
    line.push(b'\n');
    line
}

pub(super) fn decode<T: DeserializeOwned>(line: &[u8]) -> Option<T> {
    serde_json::from_slice(line).ok()
}

//! The first line of a tunnel in each direction.
//!
//! Nodes of two releases meet during an upgrade, so a field may be added only if it may be ignored.

use std::net::SocketAddr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::key::RulesDigest;
use crate::shards::ShardId;

/// What a tunnel is for.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Purpose {
    Client(ShardId, ForwardedClient),
    Admin(AdminPurpose),
    /// Only the answer is wanted, which says whether this shard would take a client.
    Probe(ShardId),
    /// Parcels for the node's shards.
    Parcels,
    /// One request with its answer.
    Call(Call),
}

/// What one node's admin API wants of another's.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AdminPurpose {
    /// HTTP requests for the owner of the first shard, from a caller whose token has these limits.
    Requests(serde_json::Value),
    /// Questions for one shard.
    Shard(ShardId),
    /// The node's own part of the status.
    Node,
    /// The clients that the node has refused before they reached a shard.
    Refused,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Call {
    /// Commands to the user database, for the owner of the first shard.
    Commands,
    /// Where some users are connected from.
    Addresses,
}

/// What the node that a client has come to knows of it.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct ForwardedClient {
    pub(crate) listener: ListenerName,
    /// `None` on a Unix socket.
    pub(crate) address: Option<SocketAddr>,
    /// The name in the client's verified certificate.
    pub(crate) username: Option<String>,
    /// Whether the bytes are STOMP, for the owner to translate. An owner that ignores this refuses
    /// them as malformed MQTT.
    #[serde(default)]
    pub(crate) speaks_stomp: bool,
}

/// What one node calls a listener to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct ListenerName {
    port: u16,
    /// How many listeners before it have the same port.
    ordinal: usize,
    /// Its place among all the listeners.
    index: usize,
    rules: RulesDigest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Answer {
    #[error("it has accepted")]
    Accepted,
    #[error("it is not the owner, or cannot append to the stream")]
    NotServing,
    #[error("too many clients wait for it")]
    Busy,
    #[error("it has no listener that corresponds to this one")]
    NoListener,
    #[error("it does not serve such a request")]
    Unknown,
}

impl Purpose {
    /// The shard that the other node must serve, if any.
    pub(crate) fn shard(&self) -> Option<ShardId> {
        match *self {
            Self::Client(shard, _) | Self::Probe(shard) => Some(shard),
            Self::Admin(AdminPurpose::Shard(shard)) => Some(shard),
            Self::Admin(AdminPurpose::Requests(_)) | Self::Call(Call::Commands) => {
                Some(ShardId::FIRST)
            }
            Self::Admin(AdminPurpose::Node | AdminPurpose::Refused)
            | Self::Parcels
            | Self::Call(Call::Addresses) => None,
        }
    }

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
    /// The names of a node's listeners, from the port and the rules of each.
    pub(crate) fn of_all(listeners: impl Iterator<Item = (u16, RulesDigest)>) -> Vec<Self> {
        let mut names = Vec::<Self>::new();
        for (index, (port, rules)) in listeners.enumerate() {
            let ordinal = names.iter().filter(|it| it.port == port).count();
            names.push(Self { port, ordinal, index, rules });
        }
        names
    }

    /// The place among `own` of the listener whose rules a forwarded client gets. Nodes that share
    /// a machine cannot share ports, so one in the same place with the same rules will do too.
    pub(crate) fn find_in(self, own: &[Self]) -> Option<usize> {
        let mut on_port = own.iter().filter(|it| it.port == self.port).peekable();
        let found = match on_port.peek() {
            Some(_) => on_port.nth(self.ordinal),
            None => own.get(self.index).filter(|it| it.rules == self.rules),
        };
        found.map(|it| it.index)
    }

    /// A digest of all of a node's rules, in which the order of the listeners on one port counts.
    pub(crate) fn digest_of(all: &[Self]) -> RulesDigest {
        all.iter().map(|it| it.rules.rotated(it.ordinal)).sum()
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

#[cfg(test)]
mod tests {
    use super::*;

    fn names(listeners: &[(u16, u64)]) -> Vec<ListenerName> {
        let digest = |rules: u64| serde_json::from_value(rules.into()).unwrap();
        ListenerName::of_all(listeners.iter().map(|&(port, rules)| (port, digest(rules))))
    }

    fn places(follower: &[(u16, u64)], owner: &[(u16, u64)]) -> Vec<Option<usize>> {
        names(follower).into_iter().map(|name| name.find_in(&names(owner))).collect()
    }

    #[test]
    fn a_client_does_not_slip_to_a_listener_that_still_has_its_old_rules() {
        let (lax, strict) = (1, 2);
        let follower = [(1883, lax), (8883, lax)];
        assert_eq!(places(&follower, &[(1883, strict), (8883, lax)]), [Some(0), Some(1)]);
        assert_eq!(places(&follower, &[(8883, lax), (1883, strict)]), [Some(1), Some(0)]);
        assert_eq!(places(&follower, &[(1884, strict), (8884, lax)]), [None, Some(1)]);
    }

    #[test]
    fn listeners_on_one_port_go_by_their_order() {
        assert_eq!(places(&[(1883, 1), (1883, 2)], &[(1883, 3), (1883, 4)]), [Some(0), Some(1)]);
        assert_eq!(places(&[(1883, 1), (1883, 2)], &[(1883, 2)]), [Some(0), None]);
        let digest = |listeners| ListenerName::digest_of(&names(listeners));
        assert_ne!(digest(&[(1883, 1), (1883, 5)]), digest(&[(1883, 5), (1883, 1)]));
        assert_eq!(digest(&[(1883, 1), (8883, 5)]), digest(&[(8883, 5), (1883, 1)]));
    }
}

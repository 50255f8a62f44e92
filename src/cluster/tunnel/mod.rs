//! The connections between nodes: for a forwarded client, for requests, and for the shards' parcels.
//!
//! Each is TLS with a key that follows from the cluster's secret, so both ends are authenticated.
//! One line of JSON then says what the connection is for, and one answers it. The bytes of a
//! client follow as they are.

mod dialler;
mod exchange;
mod forwarder;
mod framing;
mod header;
mod key;
mod relay;
mod route;

pub(crate) use self::dialler::Tunnel;
pub(crate) use self::exchange::Mailbox;
pub(crate) use self::forwarder::{Detached, Forwarder};
pub(crate) use self::framing::{put_message, read_message};
pub(crate) use self::header::{AdminPurpose, Answer, Call, ForwardedClient, ListenerName, Purpose};
pub(crate) use self::key::{Key, RulesDigest};
pub(crate) use self::route::Routers;

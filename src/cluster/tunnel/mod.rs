//! The connections by which a node forwards a client, or a request to its API, to the owner.
//!
//! Each is TLS with a key that follows from the cluster's secret, so both ends are authenticated.
//! One line of JSON then says what the connection is for, and one answers it. The bytes of the
//! client follow as they are.

mod forwarder;
mod header;
mod key;
mod relay;
mod route;

pub(crate) use self::forwarder::{Detached, Forwarder};
pub(crate) use self::header::{Answer, ForwardedClient, ListenerName, Purpose};
pub(crate) use self::key::{Key, RulesDigest};
pub(crate) use self::route::Router;

//! All code that test binaries, benchmarks and fuzz targets share.
//!
//! | To test | Use |
//! |---|---|
//! | The core in virtual time, perhaps with a store | [`Net`] and this module's other names |
//! | What the core costs | [`measure::BareCore`] |
//! | A server in this process | [`server`] |
//! | The real program, or Mosquitto | [`program`] |
//! | The admin listener | [`admin::AdminBroker`] |
//!
//! Over a real socket, [`socket`] speaks bytes, [`peer`] speaks packets, and [`library`] uses
//! culex's own client. [`certificates`] and [`tls`] make what TLS needs, and [`wait`] polls.
//! [`sandbox`] forbids io_uring, as a container does, and `web` is an HTTP service. [`stomp`]
//! speaks STOMP.
//!
//! Prefer virtual time, where a test reads as a story:
//!
//! ```text
//! let net = Net::new();
//! let reader = net.connect("reader").subscribed("news/#", 1);
//! net.connect("writer").publish(msg("news/today", "rain").qos(1));
//! assert_eq!(reader.texts(), ["rain"]);
//! ```
//!
//! Every call returns once nothing more can happen without time passing. Every story also checks
//! the core's invariants, that the broker sends only valid packets, that it never spins, and that
//! it holds nothing once its clients, sessions and retained messages are gone.

#![allow(dead_code, unused_imports, reason = "each binary that includes this uses a part of it")]

mod client;
mod device;
mod dice;
mod disk;
mod door;
mod follower;
mod invariants;
mod logins;
mod logs;
mod net;
mod packets;
mod store;
mod wire;

pub(crate) mod measure;
pub(crate) mod stories;

// The fuzz targets are built without `cfg(test)`, and without the crates that these modules need.
#[cfg(test)]
pub(crate) mod admin;
#[cfg(test)]
pub(crate) mod certificates;
#[cfg(test)]
pub(crate) mod library;
#[cfg(test)]
pub(crate) mod peer;
#[cfg(test)]
pub(crate) mod program;
#[cfg(test)]
pub(crate) mod recorded;
#[cfg(test)]
pub(crate) mod sandbox;
#[cfg(test)]
pub(crate) mod server;
#[cfg(test)]
pub(crate) mod socket;
#[cfg(test)]
pub(crate) mod stomp;
#[cfg(test)]
pub(crate) mod tls;
#[cfg(test)]
pub(crate) mod wait;
#[cfg(test)]
pub(crate) mod web;

use culex::codec::{QoS, Version};

pub(crate) use self::client::Client;
pub(crate) use self::device::{Device, FAST, Witness};
pub(crate) use self::dice::{Dice, seeds_or};
pub(crate) use self::disk::FakeDisk;
pub(crate) use self::door::{Door, Rules, own_rules, password_file, rules};
pub(crate) use self::logs::Tripwire;
pub(crate) use self::net::Net;
pub(crate) use self::packets::{
    Filter, Got, Hello, Message, encode, filter, hello, msg, packet_id, subscription,
};
pub(crate) use self::store::{Chore, FIRST_MILLIS, Stop};
pub(crate) use self::wire::answer_to;

pub(crate) const VERSIONS: [Version; 3] = [Version::V31, Version::V311, Version::V5];
pub(crate) const LEVELS: [QoS; 3] = [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce];
pub(crate) const KIB: usize = 1024;
pub(crate) const MIB: usize = 1024 * KIB;

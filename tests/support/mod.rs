//! Clients wired to a real broker core, in virtual time.
//!
//! ```text
//! let net = Net::new();
//! let reader = net.connect("reader").subscribed("news/#", 1);
//! net.connect("writer").publish(msg("news/today", "rain").qos(1));
//! assert_eq!(reader.texts(), ["rain"]);
//! ```
//!
//! Every call returns once nothing more can happen without time passing. Every story also checks
//! that the broker sends only valid packets, that it never spins, and that it holds nothing once
//! its clients, sessions and retained messages are gone.

#![allow(dead_code, unused_imports, reason = "each binary that includes this uses a part of it")]

mod client;
mod device;
mod dice;
mod disk;
mod door;
mod logs;
mod net;
mod packets;
mod store;
mod wire;

use culex::codec::Version;

pub(crate) use self::client::Client;
pub(crate) use self::device::{Device, FAST, Witness};
pub(crate) use self::dice::Dice;
pub(crate) use self::disk::FakeDisk;
pub(crate) use self::door::{Door, Rules, password_file, rules};
pub(crate) use self::net::Net;
pub(crate) use self::packets::{
    Filter, Got, Hello, Message, encode, filter, hello, msg, packet_id, subscription,
};
pub(crate) use self::store::{Chore, FIRST_MILLIS, Stop};
pub(crate) use self::wire::answer_to;

pub(crate) const VERSIONS: [Version; 3] = [Version::V31, Version::V311, Version::V5];
pub(crate) const KIB: usize = 1024;
pub(crate) const MIB: usize = 1024 * KIB;

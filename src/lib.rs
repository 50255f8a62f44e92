//! An MQTT 3.1, 3.1.1 and 5 [broker](Server) and [client].

pub mod client;
pub mod login;

#[cfg(feature = "admin")]
mod admin;
mod arena;
mod clock;
mod config;
mod http_client;
mod lines;
mod logging;
mod message;
mod pipe;
mod replace;
#[cfg(any(feature = "cluster", feature = "http-client"))]
mod runtime;
mod server;
mod text;
mod time;
#[cfg_attr(not(all(feature = "admin", feature = "http-client")), allow(dead_code, unused_imports))]
mod webhook;

// Reachable for the program, benchmarks, fuzzers and tests. They may change in any release.
#[doc(hidden)]
pub mod access;
#[doc(hidden)]
pub mod bridge;
#[doc(hidden)]
pub mod broker;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod cluster;
#[doc(hidden)]
pub mod codec;
#[doc(hidden)]
pub mod journal;
#[doc(hidden)]
pub mod load;
#[doc(hidden)]
pub mod shards;
#[doc(hidden)]
pub mod stomp;
#[doc(hidden)]
pub mod store;
#[doc(hidden)]
pub mod topic;
#[doc(hidden)]
pub mod transport;
#[doc(hidden)]
pub mod users;

#[cfg(feature = "admin")]
pub use admin::Admin;
pub use broker::{CertificateName, Overflow, Policy, Settings, Takeover};
pub use codec::{QoS, Version};
pub use config::ConfigError;
pub use server::{
    Address, ClientInfo, Config, ControlError, Family, Handle, Listener, Proxy, Running, Server,
    StartError, Tls, WebSocket,
};
pub use store::mosquitto::ImportError;
pub use store::{Durability, Persistence, StoreError};

/// Makes `cargo test` run the code in the guide.
#[cfg(doctest)]
#[doc = include_str!("../docs/testing.md")]
struct TestingGuide;

//! The client library and bridges: in virtual time against the core, and over sockets that fail.

#[path = "../../tests/support/mod.rs"]
mod support;

mod api;
mod bridges;
#[cfg(all(feature = "tls", feature = "websocket"))]
mod clouds;
mod links;
mod mosquitto;
mod outages;
mod proxy;
mod receipts;
mod sim;
mod stories;
mod streams;
mod upgrade;

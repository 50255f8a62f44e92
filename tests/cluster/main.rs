//! Clusters of the real program. Most of these need the NATS server that `.ci/install` puts in
//! `target/interop`, and run with `--ignored`.
//!
//! `failover/` has the trial with faults, in network namespaces.

#[path = "../../tests/support/mod.rs"]
mod support;

mod admin;
mod engine;
mod forwarding;
mod handover;
mod history;
mod http_state;
mod lab;
mod one_broker;
mod outcomes;
mod settings;
mod shards;
mod state;
mod stomp;
mod transfer;
#[cfg(feature = "http-client")]
mod webhooks;

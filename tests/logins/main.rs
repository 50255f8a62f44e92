//! Logins with a JWT and by an HTTP service, against the real program and servers on loopback.

#[path = "../../tests/support/mod.rs"]
mod support;

mod broker;
mod client;
mod issuer;
mod key_server;
mod pyjwt;
mod secrets;
mod service;
mod settings;
mod tokens;

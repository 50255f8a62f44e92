//! The server over real sockets.

#[path = "../../tests/support/mod.rs"]
mod support;

mod authenticator;
mod clients;
mod logins;
mod raw;
mod reload;

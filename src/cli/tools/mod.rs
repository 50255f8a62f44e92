//! `culex pub`, `sub` and `rr`, with the flags, output and exit codes of Mosquitto's clients.

mod arguments;
mod connection;
mod error;
mod exec;
mod format;
mod json;
mod outcomes;
mod output;
mod payload;
mod properties;
mod publish;
mod request;
mod session;
mod subscribe;
pub(super) mod tls;
mod trace;
mod url;

pub(super) use self::arguments::arguments;
pub(super) use self::error::Error;
pub(super) use self::publish::Pub;
pub(super) use self::request::Rr;
pub(super) use self::subscribe::Sub;

pub(super) const NAMES: [&str; 3] = ["pub", "sub", "rr"];

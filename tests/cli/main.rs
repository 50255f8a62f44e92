//! The real program, started as a user would start it.

mod environment;
mod flags;
mod harness;
mod log;
mod service;
mod state;
#[cfg(target_os = "linux")]
mod user;

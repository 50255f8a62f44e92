//! The protocol and all its state, with no socket, thread or clock.

mod settings;

pub use settings::{Overflow, Policy, Settings};

//! The event loop.

mod memory;
mod settings;

pub use settings::{Address, Config, Listener};

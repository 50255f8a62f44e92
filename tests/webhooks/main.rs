//! Webhooks of the real program, against services on loopback.

#[path = "../../tests/support/mod.rs"]
mod support;

mod batches;
mod crashes;
mod delivery;
mod formats;
mod postgres;
mod rejected;
mod reload;
mod settings;
mod shop;

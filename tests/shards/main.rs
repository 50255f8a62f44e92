//! What clients see of several shards, told as stories in virtual time.

#[path = "../../tests/support/mod.rs"]
mod support;

mod cluster;
mod filters;
mod followers;
mod groups;
mod messages;
mod overload;
mod parcels;
mod retained;

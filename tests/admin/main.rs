//! The admin listener and `culex ctl`, through the real program.

mod api;
mod ctl;
mod guard;
#[allow(dead_code, reason = "each binary that includes this uses a part of it")]
#[path = "../cli/harness.rs"]
mod harness;
mod metrics;
mod page;
mod rig;
mod schema;
mod start;
mod topics;

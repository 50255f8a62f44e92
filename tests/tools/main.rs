//! `culex pub`, `sub` and `rr`, as a shell would run them.

mod endings;
#[allow(dead_code, reason = "each binary that includes this uses a part of it")]
#[path = "../cli/harness.rs"]
mod harness;
mod mosquitto;
mod output;
mod publish;
mod rig;
mod settings;
#[cfg(all(feature = "srv", feature = "tls"))]
mod srv;
mod stories;

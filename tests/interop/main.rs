//! Clients that people use, against the server. They need outside programs, which `.ci/run`
//! installs under `target/interop` before it runs these with `--ignored`.

#[cfg(all(feature = "tls", feature = "websocket"))]
mod browser;
mod clients;
#[allow(dead_code, reason = "each binary that includes this uses a part of it")]
#[path = "../cli/harness.rs"]
mod harness;
#[path = "../store/peer.rs"]
mod peer;
#[path = "../store/recorded.rs"]
mod recorded;
mod store;
#[path = "../support/mod.rs"]
mod support;

use std::path::{Path, PathBuf};

/// This folder.
fn sources() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/interop")
}

/// Where the Python and Node packages are.
fn installed() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("target/interop")
}

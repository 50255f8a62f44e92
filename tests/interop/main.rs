//! Clients that people use, against the server. They need outside programs, which `.ci/run`
//! installs under `target/interop` before it runs these with `--ignored`.

#[path = "../../tests/support/mod.rs"]
mod support;

#[cfg(all(feature = "tls", feature = "websocket"))]
mod browser;
mod clients;
#[cfg(feature = "websocket")]
mod stomp;
mod store;

use std::path::{Path, PathBuf};

/// This folder.
fn sources() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/interop")
}

/// Where the Python and Node packages are.
fn installed() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("target/interop")
}

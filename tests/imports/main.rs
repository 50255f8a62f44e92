//! Imports in `src/` run one way.
//!
//! - The children of each folder, and so the top-level modules too, form no cycle. A child may use
//!   what its own `mod.rs` defines.
//! - The children of `src/broker` import only those before them in [`BROKER_LAYERS`], and nothing
//!   that `broker/mod.rs` defines.
//!
//! A name counts as imported from the file that defines it, whichever re-exports lead there.
//! Comments and `#[cfg(test)]` code do not count.

mod examples;
mod resolve;
mod rules;
mod scan;

use std::fs;
use std::path::Path;

use self::rules::Layers;

const BROKER_LAYERS: Layers = Layers {
    folder: "broker",
    order: &[
        "base", "auth", "link", "crossing", "context", "topics", "sessions", "routing", "mqtt",
        "ops",
    ],
};

/// A report of each import that runs back. `read` gives the text of a file such as `src/lib.rs`.
fn violations(read: &dyn Fn(&str) -> Option<String>, layers: &Layers) -> Vec<String> {
    let modules = scan::scan_crate(read);
    rules::check(&modules, &resolve::imports(&modules), layers)
}

#[test]
fn no_import_runs_back() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    assert!(root.join("src").join(BROKER_LAYERS.folder).is_dir());
    let found = violations(&|file| fs::read_to_string(root.join(file)).ok(), &BROKER_LAYERS);
    assert!(found.is_empty(), "imports run back:\n\n{}\n", found.join("\n\n"));
}

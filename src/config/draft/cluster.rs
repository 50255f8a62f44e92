//! What the `cluster_` lines have said.

use std::path::PathBuf;

use crate::cluster::{EngineSettings, NodeAddress};

pub(in crate::config) struct ClusterDraft {
    pub(in crate::config) engine: EngineSettings,
    pub(in crate::config) address: Option<NodeAddress>,
    pub(in crate::config) secret_file: Option<PathBuf>,
    pub(in crate::config) checkpoint_after: u64,
}

impl Default for ClusterDraft {
    fn default() -> Self {
        let (engine, address, secret_file) = Default::default();
        Self { engine, address, secret_file, checkpoint_after: 32 * 1024 * 1024 }
    }
}

//! The metrics of a cluster's node.

use super::Exposition;
use crate::cluster::node::{Node, NodeState, NodeStatus, Status};

impl Exposition {
    pub(super) fn cluster(&mut self, node: &Node) {
        let (Status { shards, nodes, engine, warnings }, own) = (node.status(), node.address());
        let (owner, epoch) = (shards[0].owner.clone(), shards[0].epoch);
        let live = || nodes.iter().filter(|it| it.state != NodeState::Silent);
        for (name, help, value) in [
            ("owner", "Whether this node is the owner.", u64::from(owner.as_ref() == Some(&own))),
            ("has_owner", "Whether any node is known to be.", owner.is_some().into()),
            ("epoch", "How many times the shard has been claimed.", epoch),
            ("nodes", "Nodes that this one hears from, itself included.", live().count() as u64),
            ("warnings", "Warnings in `culex cluster status`.", warnings.len() as u64),
            ("engine_up", "Whether the streams can be used.", engine.is_some().into()),
        ] {
            self.family(&format!("cluster_{name}"), help).value(value);
        }
        self.family("cluster_lag_entries", "How far each node is behind the owner.");
        for NodeStatus { address, lag, .. } in live() {
            self.with("node", &address.to_string(), lag);
        }
        let Some(engine) = engine else { return };
        self.family("cluster_engine_replicas", "The streams' replicas.").value(engine.replicas);
        self.family("cluster_engine_lagging_replicas", "Those that are offline or behind.")
            .value(engine.lagging.len());
        self.family("cluster_engine_bytes", "The size of one replica of each stream.");
        self.with("stream", "journal", engine.journal_bytes);
        self.with("stream", "bases", engine.bases_bytes);
    }
}

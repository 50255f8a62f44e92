//! The metrics of a cluster's node.

use super::Exposition;
use crate::cluster::node::{Node, NodeState, NodeStatus, Status};

impl Exposition {
    pub(super) fn cluster(&mut self, node: &Node) {
        let (Status { shards, nodes, engine, warnings }, own) = (node.status(), node.address());
        let live = || nodes.iter().filter(|it| it.state != NodeState::Silent);
        let is_draining = live().any(|it| it.address == own && it.state == NodeState::Draining);
        let owned = shards.iter().filter(|it| it.owner.as_ref() == Some(&own)).count();
        let unserved = shards.iter().filter(|it| node.outage(it.shard).is_some()).count();
        for (name, help, value) in [
            ("shards", "The cluster's shards.", shards.len()),
            ("owned_shards", "Those that this node owns.", owned),
            ("unserved_shards", "Those whose clients cannot be served through it.", unserved),
            ("draining", "Whether this node is being drained.", is_draining.into()),
            ("nodes", "Nodes that this one hears from, itself included.", live().count()),
            ("warnings", "Warnings in `culex cluster status`.", warnings.len()),
            ("engine_up", "Whether the streams can be used.", engine.is_some().into()),
        ] {
            self.family(&format!("cluster_{name}"), help).value(value);
        }
        self.family("cluster_epoch", "How many times each shard has been claimed.");
        shards.iter().for_each(|it| self.with("shard", &it.shard.to_string(), it.epoch));
        self.family("cluster_lag_entries", "How far each node's worst copy is behind its owner.");
        for NodeStatus { address, lag, .. } in live() {
            self.with("node", &address.to_string(), lag);
        }
        let Some(engine) = engine else { return };
        self.family("cluster_engine_replicas", "The fewest replicas that any stream has.")
            .value(engine.replicas);
        self.family("cluster_engine_lagging_replicas", "Servers that are offline or behind.")
            .value(engine.lagging.len());
        self.family("cluster_engine_bytes", "The size of one replica of all shards' streams.");
        self.with("stream", "journal", engine.journal_bytes);
        self.with("stream", "bases", engine.bases_bytes);
    }
}

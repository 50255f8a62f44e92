//! The metrics of a cluster's node.
//!
//! What can be added up comes from one node only, so that a sum over all the nodes is right.

use super::Exposition;
use crate::cluster::node::{Node, NodeState, Status};
use crate::shards::ShardId;

impl Exposition {
    pub(super) fn cluster(&mut self, node: &Node) {
        let status = node.status();
        self.cluster_view(node, &status);
        self.cluster_part(node, &status);
    }

    /// The whole cluster as this node sees it. The nodes' views differ in a partition.
    fn cluster_view(&mut self, node: &Node, Status { shards, nodes, engine, warnings }: &Status) {
        let live = nodes.iter().filter(|it| it.state != NodeState::Silent).count();
        let unserved = shards.iter().filter(|it| node.outage(it.shard).is_some()).count();
        for (name, help, value) in [
            ("cluster_shards", "The cluster's shards.", shards.len()),
            ("cluster_unserved_shards", "Shards that this node can pass no client to.", unserved),
            ("cluster_nodes", "Nodes that this one hears from, itself included.", live),
            ("cluster_warnings", "Warnings in `culex cluster status`.", warnings.len()),
            ("cluster_engine_up", "Whether the streams can be used.", engine.is_some().into()),
        ] {
            self.family(name, help).value(value);
        }
        self.family("cluster_engine_replicas", "The fewest replicas that any stream has.");
        engine.iter().for_each(|it| self.value(it.replicas));
        self.family("cluster_engine_lagging_replicas", "Servers that are offline or behind.");
        engine.iter().for_each(|it| self.value(it.lagging.len()));
    }

    /// What this node is to each shard.
    fn cluster_part(&mut self, node: &Node, Status { shards, nodes, engine, .. }: &Status) {
        let address = node.address();
        let Some(own) = nodes.iter().find(|it| it.address == address) else { return };
        self.family("cluster_draining", "Whether this node is being drained.")
            .value(u8::from(own.state == NodeState::Draining));
        self.family("cluster_lag_entries", "How far this node's worst copy is behind its owner.")
            .value(own.lag);
        for it in shards {
            let (label, is_owner) = (it.shard.to_string(), own.owns.contains(&it.shard));
            self.family("cluster_owner", "Whether this node owns each shard.");
            self.with("shard", &label, u8::from(is_owner));
            self.family("cluster_standby", "Whether this node would take each shard over.");
            self.with("shard", &label, u8::from(it.standby.as_ref() == Some(&address)));
            if is_owner {
                self.family("cluster_epoch", "How many times each owned shard has been claimed.");
                self.with("shard", &label, it.epoch);
            }
        }
        if let Some(engine) = engine.as_ref().filter(|_| own.owns.contains(&ShardId::FIRST)) {
            self.family("cluster_engine_bytes", "The size of one replica of all shards' streams.");
            self.with("stream", "journal", engine.journal_bytes);
            self.with("stream", "bases", engine.bases_bytes);
        }
    }
}

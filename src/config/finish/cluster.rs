//! Whether the broker is a cluster's node, and what a node's other lines must then be.

use std::mem;

use crate::cluster::Cluster;
use crate::config::draft::{ClusterDraft, Draft};

const NEEDED: [&str; 3] = ["cluster_engine", "cluster_listener", "cluster_secret_file"];

impl Draft {
    pub(super) fn finish_cluster(&mut self) -> Option<Cluster> {
        let position = NEEDED.into_iter().find_map(|name| self.positions.get(name))?;
        for name in NEEDED.into_iter().filter(|name| !self.positions.contains_key(name)) {
            self.remarks.fault(position, format!("a cluster's node needs a `{name}` line too"));
        }
        if let Some(position) =
            self.positions.get("persistence").filter(|_| !self.store.persistence)
        {
            self.remarks.fault(position, "a cluster always keeps its state; remove this line");
        }
        for bridge in self.bridges.iter().filter(|it| !it.positions.contains_key("remote_clientid"))
        {
            let cause = "in a cluster a bridge needs `remote_clientid`, since the default has the \
                         machine's name in it, and would change with each failover";
            self.remarks.fault(&bridge.position, cause);
        }
        let ClusterDraft { engine, address, secret_file, checkpoint_after } =
            mem::take(&mut self.cluster);
        Some(Cluster { engine, address: address?, secret_file: secret_file?, checkpoint_after })
    }
}

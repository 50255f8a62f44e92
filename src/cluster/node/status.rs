//! The cluster as an operator sees it, and what is wrong with it.

use serde::Serialize;

use super::report::{Heard, Report, Roster};
use crate::cluster::nats::{Replication, SAFE_REPLICAS};
use crate::cluster::settings::NodeAddress;
use crate::cluster::shard::{EngineError, Role};
use crate::shards::ShardId;

#[derive(Serialize)]
pub(crate) struct Status {
    pub(crate) shards: Vec<ShardStatus>,
    pub(crate) nodes: Vec<NodeStatus>,
    /// `None` if the streams cannot be used.
    pub(crate) engine: Option<Replication>,
    pub(crate) warnings: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct ShardStatus {
    pub(crate) shard: ShardId,
    pub(crate) owner: Option<NodeAddress>,
    /// The node that would take over, if one is ready to.
    pub(crate) standby: Option<NodeAddress>,
    pub(crate) epoch: u64,
    pub(crate) position: u64,
    /// The NATS server that leads the shard's journal.
    pub(crate) leader: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct NodeStatus {
    pub(crate) address: NodeAddress,
    pub(crate) version: String,
    pub(crate) state: NodeState,
    /// Whether the node takes clients.
    pub(crate) ready: bool,
    pub(crate) owns: Vec<ShardId>,
    /// The other shards of which the node has a copy that is up to date.
    pub(crate) follows: Vec<ShardId>,
    /// How many entries the furthest behind of its copies lacks.
    pub(crate) lag: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum NodeState {
    Running,
    Draining,
    Stopping,
    Halted,
    Silent,
}

impl Status {
    pub(super) fn new(roster: &Roster, engine: Result<Replication, EngineError>) -> Self {
        let leaders = engine.as_ref().map_or(&[][..], |it| &it.leaders);
        let count =
            roster.nodes().map(|it| it.report.shards.len()).fold(leaders.len().max(1), usize::max);
        let shard = |id| ShardStatus::new(id, roster, leaders.get(id.index()).cloned().flatten());
        let shards = Vec::from_iter((0..count).map_while(ShardId::new).map(shard));
        let mut warnings = Vec::from_iter(of_engine(&engine));
        let named = |lacks: fn(&&ShardStatus) -> bool| {
            let ids = Vec::from_iter(shards.iter().filter(lacks).map(|it| it.shard.to_string()));
            let plural = if ids.len() > 1 { "s" } else { "" };
            (!ids.is_empty()).then(|| format!("shard{plural} {}", ids.join(", ")))
        };
        let vacant = named(|it| it.owner.is_none());
        warnings.extend(
            vacant.map(|it| format!("There is no owner for {it}, whose clients are not served.")),
        );
        let exposed = named(|it| it.owner.is_some() && it.standby.is_none());
        warnings.extend(exposed.map(|it| format!("No other node is ready to take over {it}.")));
        let reference = (0..count).map_while(ShardId::new).find_map(|shard| roster.owner(shard));
        warnings.extend(roster.nodes().flat_map(|node| of_node(node, reference)));
        warnings.extend(roster.missed_by_others().into_iter().map(of_silent));
        let nodes = roster.nodes().map(|heard| NodeStatus::new(heard, &shards)).collect();
        Self { shards, nodes, engine: engine.ok(), warnings }
    }
}

impl ShardStatus {
    fn new(shard: ShardId, roster: &Roster, leader: Option<String>) -> Self {
        let (owner, copies) =
            (roster.owner(shard), roster.nodes().map(|it| it.report.shard(shard)));
        let named = owner.and_then(|it| it.shard(shard).standby.as_ref());
        let ready =
            roster.live().filter(|it| it.takes_shards() && it.shard(shard).could_take_over());
        Self {
            shard,
            owner: owner.map(|it| it.address.clone()),
            standby: ready.map(|it| &it.address).max_by_key(|&it| Some(it) == named).cloned(),
            epoch: copies.clone().map(|it| it.epoch).max().unwrap_or(0),
            position: copies.map(|it| it.position).max().unwrap_or(0),
            leader,
        }
    }
}

impl NodeStatus {
    fn new(heard: &Heard, shards: &[ShardStatus]) -> Self {
        let report @ Report { address, version, unready, .. } = &heard.report;
        let state = match report {
            _ if heard.is_silent() => NodeState::Silent,
            _ if report.shards.iter().any(|it| it.role == Role::Halted) => NodeState::Halted,
            Report { is_stopping: true, .. } => NodeState::Stopping,
            Report { is_draining: true, .. } => NodeState::Draining,
            _ => NodeState::Running,
        };
        let owned = shards.iter().filter(|it| it.owner.as_ref() == Some(address));
        let followed =
            report.each_shard().filter(|(_, it)| it.could_take_over() && !heard.is_silent());
        Self {
            address: address.clone(),
            version: version.clone(),
            state,
            ready: !heard.is_silent() && unready.is_none(),
            owns: owned.map(|it| it.shard).collect(),
            follows: followed.map(|(shard, _)| shard).collect(),
            lag: heard.lag,
        }
    }
}

fn of_engine(engine: &Result<Replication, EngineError>) -> Option<String> {
    Some(match engine {
        Err(cause) => format!("The streams cannot be used: {cause}."),
        Ok(Replication { replicas: replicas @ ..SAFE_REPLICAS, .. }) => format!(
            "The streams have {replicas} of the {SAFE_REPLICAS} replicas that it takes to outlive \
             a NATS server."
        ),
        Ok(Replication { leaders, .. }) if leaders.contains(&None) => {
            "A stream has no leader.".into()
        }
        Ok(Replication { lagging, .. }) if !lagging.is_empty() => {
            format!(
                "The streams' copies on {} are offline or behind.",
                Vec::from_iter(lagging.clone()).join(", ")
            )
        }
        Ok(_) => return None,
    })
}

fn of_silent(address: &NodeAddress) -> String {
    format!("The node {address} has fallen silent.")
}

fn of_node(heard: &Heard, owner: Option<&Report>) -> Vec<String> {
    let Report { address, unready, shards, is_draining, .. } = &heard.report;
    if heard.is_silent() {
        return vec![of_silent(address)];
    }
    let trouble = shards.iter().find_map(|it| it.trouble.as_ref());
    let cause = trouble.or(unready.as_ref().filter(|_| owner.is_some() && !is_draining));
    let warnings = [
        cause.map(|cause| format!("The node {address} is in trouble: {cause}.")),
        owner.and_then(|owner| owner.difference_from(&heard.report)),
        heard.is_shared().then(|| format!("Two nodes have the same cluster_listener, {address}.")),
    ];
    warnings.into_iter().flatten().collect()
}

impl Report {
    /// A warning, if the two have other access rules. Two releases may digest the same rules
    /// differently.
    pub(super) fn difference_from(&self, other: &Self) -> Option<String> {
        (self.version == other.version && self.rules != other.rules).then(|| {
            format!(
                "The nodes {} and {} have different access rules or secrets. Each shard has its \
                 owner's, so what a client may do depends on where its shard is.",
                self.address, other.address
            )
        })
    }
}

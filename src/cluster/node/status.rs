//! The cluster as an operator sees it, and what is wrong with it.

use futures_util::StreamExt;
use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use super::report::{self, Heard, Report, Roster};
use crate::cluster::nats::{Nats, Replication, SAFE_REPLICAS};
use crate::cluster::settings::NodeAddress;
use crate::cluster::shard::{EngineError, Role};

#[derive(Serialize)]
pub(crate) struct Status {
    pub(crate) owner: Option<NodeAddress>,
    pub(crate) epoch: u64,
    pub(crate) nodes: Vec<NodeStatus>,
    /// `None` if the streams cannot be used.
    pub(crate) engine: Option<Replication>,
    pub(crate) warnings: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct NodeStatus {
    pub(crate) address: NodeAddress,
    pub(crate) version: String,
    /// `None` if the node has fallen silent.
    pub(crate) role: Option<Role>,
    /// Whether the node takes clients.
    pub(crate) ready: bool,
    pub(crate) position: u64,
    /// How many entries the node is behind the owner.
    pub(crate) lag: u64,
}

impl Status {
    /// Listens for long enough to hear every node, for a program that is not one.
    pub(crate) async fn gather(nats: &Nats) -> Result<Self, EngineError> {
        let reports = nats.api().client().subscribe(nats.reports_subject()).await;
        let mut reports = reports.map_err(|it| EngineError::Unavailable(it.to_string()))?;
        let (end, mut roster) = (Instant::now() + report::INTERVAL * 3 / 2, Roster::default());
        let engine = nats.inspect().await;
        while let Ok(Some(message)) = timeout_at(end, reports.next()).await {
            Report::decode(&message.payload).into_iter().for_each(|report| roster.add(report));
        }
        Ok(Self::new(&roster, engine))
    }

    pub(super) fn new(roster: &Roster, engine: Result<Replication, EngineError>) -> Self {
        let owner = roster.owner();
        let mut warnings = Vec::from_iter(of_engine(&engine));
        let standbys = roster.nodes().filter(|it| it.could_take_over());
        match owner {
            None => warnings.push("The cluster has no owner, so no client is served.".into()),
            Some(_) if standbys.count() == 0 => {
                warnings.push("No other node is ready to take over from the owner.".into());
            }
            Some(_) => {}
        }
        warnings.extend(roster.nodes().flat_map(|node| of_node(node, owner)));
        warnings.extend(roster.missed_by_others().into_iter().map(of_silent));
        let node = |heard: &Heard| {
            let Report { address, version, role, position, unready, .. } = heard.report.clone();
            let role = Some(role).filter(|_| !heard.is_silent());
            let ready = role.is_some() && unready.is_none();
            NodeStatus { address, version, role, ready, position, lag: heard.lag }
        };
        Self {
            owner: owner.map(|it| it.address.clone()),
            epoch: roster.nodes().map(|it| it.report.epoch).max().unwrap_or(0),
            nodes: roster.nodes().map(node).collect(),
            engine: engine.ok(),
            warnings,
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
        Ok(Replication { leader: None, .. }) => "The stream has no leader.".into(),
        Ok(Replication { lagging, .. }) if !lagging.is_empty() => {
            format!("The streams' copies on {} are offline or behind.", lagging.join(", "))
        }
        Ok(_) => return None,
    })
}

fn of_silent(address: &NodeAddress) -> String {
    format!("The node {address} has fallen silent.")
}

fn of_node(heard: &Heard, owner: Option<&Report>) -> Vec<String> {
    let Report { address, unready, trouble, .. } = &heard.report;
    if heard.is_silent() {
        return vec![of_silent(address)];
    }
    let cause = trouble.as_ref().or(unready.as_ref().filter(|_| owner.is_some()));
    let warnings = [
        cause.map(|cause| format!("The node {address} is in trouble: {cause}.")),
        owner.and_then(|owner| owner.difference_from(&heard.report)),
        heard.is_shared().then(|| format!("Two nodes have the same cluster_listener, {address}.")),
    ];
    warnings.into_iter().flatten().collect()
}

impl Report {
    pub(super) fn decode(payload: &[u8]) -> Option<Self> {
        serde_json::from_slice(payload).ok().filter(|_| payload.len() <= report::MAX_SIZE)
    }

    /// A warning, if the two have other access rules. Two releases may digest the same rules
    /// differently.
    pub(super) fn difference_from(&self, other: &Self) -> Option<String> {
        (self.version == other.version && self.rules != other.rules).then(|| {
            format!(
                "The nodes {} and {} have different access rules or secrets. Only the owner's \
                 rules apply, so a failover would change who may do what.",
                self.address, other.address
            )
        })
    }
}

//! The broker at a glance, which in a cluster is the sum of its shards.

use axum::Json;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::State;
use super::backlogs::Backlogs;
use super::error::{ApiError, Reply};
use super::figures::{Figures, Load};
use super::health::store_failure;
use super::nodes::NodeSummary;
use super::shards::{OnShard, Question, Visit};
use super::warnings::{self, Warning};
use crate::bridge::Report;
use crate::broker::ops::RecentIncidents;
use crate::server::LoopView;
use crate::webhook;

pub(super) async fn status(shared: State) -> Reply<Value> {
    // A node that has just died keeps both questions waiting, so they are asked side by side.
    let shards = shared.shards.clone();
    let answers = tokio::spawn(async move { shards.ask_all(Summarize).await });
    let nodes = NodeSummary::of_all(&shared).await;
    let answers = answers.await.map_err(ApiError::unavailable)?;
    // A node's status says why its shards are down, and so is wanted most when they all are.
    let (parts, missing) =
        if shared.shards.is_cluster() { answers.split() } else { answers.at_least_one()? };
    let Summary {
        mut figures,
        loads,
        backlogs,
        bridges,
        webhooks,
        mut incidents,
        of_store,
        troubles,
        of_stats,
    } = parts.into_iter().fold(Summary::none(), Summary::include);
    let nodes = nodes?;
    figures.add_failed_handshakes(nodes.failed_handshakes);
    figures.add_refused_logins(nodes.refused_logins);
    incidents.include(nodes.incidents);

    let now = crate::clock::unix_millis();
    let mut warnings = Vec::from_iter(warnings::of_missing(&missing));
    warnings.extend(nodes.of_missing);
    warnings.extend(warnings::of_shards(of_store));
    #[cfg(feature = "cluster")]
    if let Some(node) = shared.broker.node() {
        warnings.extend(warnings::of_cluster(node.status().warnings));
    }
    warnings.extend(nodes.of_listeners);
    warnings.extend(warnings::of_logins(troubles));
    warnings.extend(warnings::of_shards(of_stats));
    warnings.extend(warnings::of_strained(backlogs.strained(), now));
    warnings.extend(shared.growth.warnings(&backlogs, now));
    let refused_clients = incidents.refused_clients;
    warnings.extend(super::incidents::warnings(incidents));
    warnings.extend(warnings::of_bridges(&bridges));
    warnings.extend(warnings::of_webhooks(&webhooks));
    warnings.extend(warnings::of_certificates(&nodes.certificates, now));
    warnings.extend(nodes.of_restart);

    let mut status = json!(figures);
    for (name, value) in [
        ("version", json!(env!("CARGO_PKG_VERSION"))),
        ("now", json!(now)),
        ("started_at", json!(shared.started_at)),
        ("mqtt_port", json!(shared.context().mqtt_port)),
        // The store rounds this up to a whole second.
        ("waiting_since", json!(backlogs.waiting_since().map(|since| since.min(now)))),
        ("large_backlogs", json!(backlogs.large())),
        ("backlogs", json!(backlogs.longest())),
        ("largest", json!(backlogs.largest())),
        ("refused_clients", json!(refused_clients)),
        ("strained", json!(backlogs.strained())),
        ("bridges", json!(bridges)),
        ("webhooks", json!(webhooks)),
        ("certificates", json!(nodes.certificates)),
        ("warnings", json!(warnings)),
    ] {
        status[name] = value;
    }
    if let Some(node) = shared.broker.node_name() {
        (status["node"], status["shards"]) = (json!(node), json!(loads));
    }
    missing.note_in(&mut status);
    Ok(Json(status))
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Summarize;

/// The part of the status that comes from some shards.
#[derive(Deserialize, Serialize)]
pub(super) struct Summary {
    figures: Figures,
    loads: Vec<OnShard<Load>>,
    backlogs: Backlogs,
    bridges: Vec<Report>,
    #[serde(default)]
    webhooks: Vec<webhook::Report>,
    incidents: RecentIncidents,
    /// A sentence for each source of logins that is failing.
    troubles: Vec<String>,
    /// Each shard gives these warnings by itself, since a sum would hide one that is full.
    of_store: Vec<Warning>,
    of_stats: Vec<Warning>,
}

impl Question for Summarize {
    const NAME: &str = "summarize";
    type Answer = Summary;

    async fn answer(self, visit: &Visit) -> Result<Summary, ApiError> {
        let (backlogs, shard) = (Backlogs::of(visit).await?, visit.event_loop().shard());
        let look = |it: LoopView<'_>| {
            let broker = it.broker.inspect();
            let own_clients = (it.bridges.reports(it.broker), it.webhooks.reports(it.broker));
            let reports = (broker.stats(), broker.incidents(), own_clients);
            (reports, store_failure(&it), broker.login_troubles(), it.bridges.failed_handshakes())
        };
        let ((stats, incidents, (bridges, webhooks)), failure, troubles, failed_handshakes) =
            visit.event_loop().ask(look).await?;
        let mut figures = Figures::new(stats);
        figures.add_failed_handshakes(failed_handshakes);
        Ok(Summary {
            loads: vec![visit.label(figures.load())],
            figures,
            backlogs,
            bridges,
            webhooks,
            incidents,
            troubles,
            of_store: Vec::from_iter(failure.map(|it| warnings::of_store(it).on(shard))),
            of_stats: warnings::of_stats(&stats).into_iter().map(|it| it.on(shard)).collect(),
        })
    }
}

impl Summary {
    fn none() -> Self {
        let (loads, backlogs, bridges, webhooks, incidents, troubles, of_store, of_stats) =
            Default::default();
        let figures = Figures::none();
        Self {
            figures,
            loads,
            backlogs,
            bridges,
            webhooks,
            incidents,
            troubles,
            of_store,
            of_stats,
        }
    }

    fn include(mut self, other: Self) -> Self {
        self.figures.include(other.figures);
        self.loads.extend(other.loads);
        self.backlogs.include(other.backlogs);
        self.bridges.extend(other.bridges);
        self.webhooks.extend(other.webhooks);
        self.incidents.include(other.incidents);
        self.troubles.extend(other.troubles);
        self.troubles.sort();
        self.troubles.dedup();
        self.of_store.extend(other.of_store);
        self.of_stats.extend(other.of_stats);
        self
    }
}

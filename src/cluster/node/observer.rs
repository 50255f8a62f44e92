//! Looking at a cluster and draining a node, for a program that is not one of its nodes.

use std::time::Duration;

use async_nats::Subscriber;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use super::report::{self, Report, Roster};
use super::status::Status;
use crate::cluster::nats::Nats;
use crate::cluster::settings::NodeAddress;
use crate::cluster::shard::EngineError;

/// Asks a node to give its shards away, or to take shards again.
#[derive(Deserialize, Serialize)]
pub(super) struct DrainRequest {
    pub(super) node: NodeAddress,
    pub(super) drains: bool,
}

pub(crate) struct Observer<'a> {
    nats: &'a Nats,
    reports: Subscriber,
    roster: Roster,
}

impl<'a> Observer<'a> {
    /// How long it takes to hear every node.
    pub(crate) const HEARING: Duration =
        report::INTERVAL.saturating_add(Duration::from_millis(500));

    pub(crate) async fn new(nats: &'a Nats) -> Result<Self, EngineError> {
        let reports = nats.client().subscribe(nats.reports_subject()).await.map_err(unavailable)?;
        Ok(Self { nats, reports, roster: Roster::default() })
    }

    /// The status, after listening for this much longer.
    pub(crate) async fn status(&mut self, listening: Duration) -> Status {
        let end = Instant::now() + listening;
        let engine = self.nats.inspect().await;
        while let Ok(Some(message)) = timeout_at(end, self.reports.next()).await {
            Report::decode(&message.payload).into_iter().for_each(|report| self.roster.add(report));
        }
        Status::new(&self.roster, engine)
    }

    /// The request may be lost, so repeat it until the node's status shows it.
    pub(crate) async fn ask_to_drain(
        &self,
        node: &NodeAddress,
        drains: bool,
    ) -> Result<(), EngineError> {
        let request = serde_json::json!(DrainRequest { node: node.clone(), drains }).to_string();
        self.nats
            .client()
            .publish(self.nats.drain_subject(), request.into())
            .await
            .map_err(unavailable)
    }
}

fn unavailable(cause: impl ToString) -> EngineError {
    EngineError::Unavailable(cause.to_string())
}

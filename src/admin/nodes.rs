//! The part of the status that comes from a process and from no shard: its listeners, its
//! certificates and its configuration. A single broker counts as one node.

use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use super::AdminState;
use super::certificates::{self, ExpiryReport};
use super::error::ApiError;
use super::warnings::{self, Warning};
use crate::broker::ops::RecentIncidents;
#[cfg(feature = "cluster")]
use crate::cluster::tunnel::AdminPurpose;
use crate::server::LoopView;

/// What some nodes say of themselves. It crosses between nodes as a shard's answers do.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct NodeSummary {
    pub(super) failed_handshakes: u64,
    /// The logins that were refused before they reached a shard.
    pub(super) refused_logins: u64,
    pub(super) incidents: RecentIncidents,
    /// The first to expire comes first.
    pub(super) certificates: Vec<ExpiryReport>,
    pub(super) of_listeners: Vec<Warning>,
    pub(super) of_restart: Vec<Warning>,
    /// A warning for each node that did not answer.
    pub(super) of_missing: Vec<Warning>,
}

impl NodeSummary {
    pub(super) async fn own(shared: &AdminState) -> Result<Self, ApiError> {
        let (node, mut certificates) =
            (shared.broker.node_name(), certificates::list(shared).await?);
        certificates.iter_mut().for_each(|it| it.node.clone_from(&node));
        // A single broker's front loop is also its shard's, which tells of its logins by itself.
        let is_node = node.is_some();
        let look = move |it: LoopView<'_>| {
            let broker = it.broker.inspect();
            let logins =
                is_node.then(|| (broker.stats().counters.refused_logins, broker.incidents()));
            (it.listeners.failures().to_vec(), it.failed_handshakes, logins.unwrap_or_default())
        };
        let (late, failed_handshakes, (refused_logins, incidents)) =
            shared.shards.front().ask(look).await?;
        let here = |warning: Warning| warning.on_node(node.as_deref());
        Ok(Self {
            failed_handshakes: failed_handshakes + shared.failed_handshakes.load(Ordering::Relaxed),
            refused_logins,
            incidents,
            certificates,
            of_listeners: warnings::of_listeners(&late).map(here).collect(),
            of_restart: warnings::of_restart(&shared.context().needs_restart).map(here).collect(),
            of_missing: Vec::new(),
        })
    }

    /// The sum over this node and all that it hears from.
    pub(super) async fn of_all(shared: &AdminState) -> Result<Self, ApiError> {
        let own = Self::own(shared).await?;
        #[cfg(feature = "cluster")]
        if let Some(node) = shared.broker.node() {
            let others = super::shards::ask_other_nodes(node, AdminPurpose::Node).await.into_iter();
            let others = others.map(|(address, answer)| {
                answer.unwrap_or_else(|ApiError(_, cause)| Self {
                    of_missing: vec![warnings::of_missing_node(&address, &cause)],
                    ..Self::default()
                })
            });
            return Ok(others.fold(own, Self::include));
        }
        Ok(own)
    }

    #[cfg(feature = "cluster")]
    fn include(mut self, other: Self) -> Self {
        self.failed_handshakes += other.failed_handshakes;
        self.refused_logins += other.refused_logins;
        self.incidents.include(other.incidents);
        self.certificates.extend(other.certificates);
        self.certificates.sort_by_key(|it| it.expires_at);
        self.of_listeners.extend(other.of_listeners);
        self.of_restart.extend(other.of_restart);
        self.of_missing.extend(other.of_missing);
        self
    }
}

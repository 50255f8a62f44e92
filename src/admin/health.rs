//! Whether this process is well, and whether it should be sent clients.

use axum::http::StatusCode;

use super::error::ApiError;
use super::{AdminState, State};
use crate::journal::DiskState;
use crate::server::LoopView;

pub(super) async fn health(shared: State) -> (StatusCode, String) {
    verdict(failure(&shared).await.unwrap_or_else(|ApiError(_, why)| Some(why)))
}

/// Whether a load balancer should send clients. A broker whose disk is full is not healthy, and
/// still needs its consumers.
pub(super) async fn readiness(shared: State) -> (StatusCode, String) {
    verdict(match shared.shards.front().ask(listener_failure).await {
        Ok(failure) => failure.or_else(|| shared.broker.node_unready()),
        Err(ApiError(_, why)) => Some(why),
    })
}

fn verdict(failure: Option<String>) -> (StatusCode, String) {
    match failure {
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
        None => (StatusCode::OK, "ok\n".into()),
    }
}

/// Why this process cannot do all that it is configured to, if that is so.
pub(super) async fn failure(shared: &AdminState) -> Result<Option<String>, ApiError> {
    for event_loop in shared.shards.local() {
        if let Some(Some(why)) = event_loop.ask_if_running(|it| store_failure(&it)).await? {
            let place = event_loop.shard().map(|shard| format!(" for shard {shard}"));
            return Ok(Some(format!("{why}{}", place.unwrap_or_default())));
        }
    }
    Ok(shared.shards.front().ask(listener_failure).await?.or_else(|| shared.broker.node_failure()))
}

fn listener_failure(view: LoopView<'_>) -> Option<String> {
    view.listeners.failures().first().cloned()
}

/// What is wrong with the store, if anything is.
pub(super) fn store_failure(view: &LoopView<'_>) -> Option<&'static str> {
    view.store.and_then(|store| store.failure()).or(match view.broker.inspect().stats().store? {
        DiskState::Ample | DiskState::Scarce => None,
        DiskState::Reserve => Some("the store's disk is full"),
        DiskState::Failing => Some("the store cannot be written"),
    })
}

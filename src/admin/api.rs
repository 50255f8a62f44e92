//! Bridges and reload. `openapi.json` describes each.

use axum::Json;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::State;
use super::error::{ApiError, Reply};
use super::shards::{Question, Visit};
use crate::bridge::Report;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NameParam {
    pub(super) name: String,
}

/// Runs work that would hold up the admin thread on another.
pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(work).await.map_err(ApiError::unavailable)
}

pub(super) async fn bridges(shared: State) -> Reply<Value> {
    let (parts, missing) = shared.shards.ask_all(ListBridges).await.at_least_one()?;
    let mut answer = json!({ "items": parts.concat() });
    missing.note_in(&mut answer);
    Ok(Json(answer))
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct ListBridges;

impl Question for ListBridges {
    const NAME: &str = "list_bridges";
    type Answer = Vec<Report>;

    async fn answer(self, visit: &Visit) -> Result<Self::Answer, ApiError> {
        visit.event_loop().ask(|it| it.bridges.reports(it.broker)).await
    }
}

pub(super) async fn reload(shared: State) -> Reply<Value> {
    let embedded = || ApiError::conflict("only the program that embeds this broker can reload it");
    let reload = shared.reload.clone().ok_or_else(embedded)?;
    let needs_restart = blocking(move || reload()).await?.map_err(ApiError::conflict)?;
    // The new rules hold from the moment that each loop has answered.
    shared.shards.front().ask(|_| ()).await?;
    for event_loop in shared.shards.local() {
        event_loop.ask_if_running(|_| ()).await?;
    }
    Ok(Json(json!({ "needs_restart": needs_restart })))
}

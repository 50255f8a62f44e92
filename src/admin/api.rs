//! Retained messages, bridges and reload. `openapi.json` describes each.
//!
//! In a cluster, a request about messages has been passed to the owner of the first shard.

use axum::extract::Query;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::State;
use super::error::{ApiError, Params, Reply};
use super::guard::Authorization;
use super::paging::{PageLimit, Room};
use super::scope::FilterParam;
use super::shards::{Listing, Missing, Question, Shards, Visit};
use crate::bridge::Report;
use crate::broker::ops::{Page, RetainedSummary};

/// How much of a payload is given when one topic is asked for, and when a filter is.
const WHOLE_PAYLOAD: usize = 1 << 20;
const LISTED_PAYLOAD: usize = 4096;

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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RetainedListParams {
    filter: Option<FilterParam>,
    after: Option<usize>,
    #[serde(default)]
    limit: PageLimit,
}

pub(super) async fn retained(
    shared: State,
    Extension(caller): Extension<Authorization>,
    params: Params<RetainedListParams>,
) -> Reply<Listing<RetainedSummary, usize>> {
    let Query(RetainedListParams { filter, after, limit }) = params?;
    let filter = filter.or_else(|| caller.scope().filter().cloned());
    let filter = filter.unwrap_or_else(FilterParam::everything);
    caller.scope().check_filter(&filter)?;
    let bytes = if filter.as_str().contains(['+', '#']) { LISTED_PAYLOAD } else { WHOLE_PAYLOAD };
    let slice = async |start: Option<usize>, room| {
        let (filter, start) = (filter.clone(), start.unwrap_or(0));
        shared
            .shards
            .first()
            .ask(move |it| it.broker.inspect().retained(filter.get(), start, room, bytes))
            .await
    };
    let size = |it: &RetainedSummary| it.topic.len() + it.payload.bytes.len();
    let (mut page, room) = (Page { items: Vec::new(), next: after }, Room::whole(limit));
    while !room.add(slice(page.next, room.left(&page)).await?, &mut page, size) {}
    let missing = unheard(&shared.shards, &caller);
    Ok(Json(Listing { items: page.items, next: page.next, missing }))
}

/// A shard that is down may have acknowledged retained messages that the first has yet to get.
fn unheard(shards: &Shards, caller: &Authorization) -> Missing {
    shards.down().shown_to(caller.scope().filter().is_some())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RetainedDeleteParams {
    filter: FilterParam,
}

pub(super) async fn delete_retained(
    shared: State,
    Extension(caller): Extension<Authorization>,
    params: Params<RetainedDeleteParams>,
) -> Reply<Value> {
    let Query(RetainedDeleteParams { filter }) = params?;
    caller.scope().check_filter(&filter)?;
    let (mut total, mut next) = (0, Some(0));
    while let Some(start) = next {
        let filter = filter.clone();
        let done = shared
            .shards
            .first()
            .ask(move |it| it.broker.operate().delete_retained(filter.get(), start))
            .await??;
        let (deleted, after) = shared.shards.first().await_durable(done).await?;
        (total, next) = (total + deleted, after);
    }
    log::info!("An administrator has deleted {total} retained messages under {}.", filter.get());
    let mut answer = json!({ "deleted": total });
    unheard(&shared.shards, &caller).note_in(&mut answer);
    Ok(Json(answer))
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

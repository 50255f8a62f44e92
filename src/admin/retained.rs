//! Listing, counting and deleting retained messages. In a cluster, the request has been passed to
//! the owner of the first shard.

use std::sync::Arc;

use axum::extract::Query;
use axum::{Extension, Json};
use log::{info, warn};
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{ApiError, Params, Reply};
use super::guard::{Authorization, Deadline};
use super::paging::{PageLimit, Room};
use super::scope::FilterParam;
use super::shards::{Listing, Missing, Shards};
use super::{AdminState, State};
use crate::broker::ops::{Page, RetainedCount, RetainedSummary};
use crate::server::LoopView;

/// How much of a payload is given when one topic is asked for, and when a filter is.
const WHOLE_PAYLOAD: usize = 1 << 20;
const LISTED_PAYLOAD: usize = 4096;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RetainedListParams {
    filter: Option<FilterParam>,
    after: Option<usize>,
    #[serde(default)]
    limit: PageLimit,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RetainedParams {
    filter: FilterParam,
}

pub(super) async fn list(
    shared: State,
    Extension(caller): Extension<Authorization>,
    params: Params<RetainedListParams>,
) -> Reply<Listing<RetainedSummary, usize>> {
    let Query(RetainedListParams { filter, after, limit }) = params?;
    let filter = filter.or_else(|| caller.scope().filter().cloned());
    filter.iter().try_for_each(|it| caller.scope().check_filter(it))?;
    let is_topic = filter.as_ref().is_some_and(|it| !it.as_str().contains(['+', '#']));
    let bytes = if is_topic { WHOLE_PAYLOAD } else { LISTED_PAYLOAD };
    let slice = async |start: Option<usize>, room| {
        let (filter, start) = (filter.clone(), start.unwrap_or(0));
        let look = move |it: LoopView<'_>| {
            it.broker.inspect().retained(filter.as_ref().map(FilterParam::get), start, room, bytes)
        };
        shared.shards.first().ask(look).await
    };
    let size = |it: &RetainedSummary| it.topic.len() + it.payload.bytes.len();
    let (mut page, room) = (Page { items: Vec::new(), next: after }, Room::whole(limit));
    while !room.add(slice(page.next, room.left(&page)).await?, &mut page, size) {}
    let missing = unheard(&shared.shards, &caller);
    Ok(Json(Listing { items: page.items, next: page.next, missing }))
}

pub(super) async fn count(
    shared: State,
    Extension(caller): Extension<Authorization>,
    params: Params<RetainedParams>,
) -> Reply<Value> {
    let Query(RetainedParams { filter }) = params?;
    caller.scope().check_filter(&filter)?;
    let (mut count, mut next) = (RetainedCount::default(), Some(0));
    while let Some(start) = next {
        let filter = filter.clone();
        let look = move |it: LoopView<'_>| {
            (it.broker.inspect().count_retained(filter.get(), start, &mut count), count)
        };
        (next, count) = shared.shards.first().ask(look).await?;
    }
    let mut answer = json!(count);
    unheard(&shared.shards, &caller).note_in(&mut answer);
    Ok(Json(answer))
}

pub(super) async fn delete(
    shared: State,
    (Extension(caller), Extension(deadline)): (Extension<Authorization>, Extension<Deadline>),
    params: Params<RetainedParams>,
) -> Reply<Value> {
    let Query(RetainedParams { filter }) = params?;
    caller.scope().check_filter(&filter)?;
    // Neither a timeout nor a caller that hangs up may stop the deletion half-way.
    deadline.lift();
    let deletion = tokio::spawn(delete_and_log(Arc::clone(&shared), filter));
    let mut answer = deletion.await.map_err(ApiError::unavailable)??;
    unheard(&shared.shards, &caller).note_in(&mut answer);
    Ok(Json(answer))
}

async fn delete_and_log(shared: Arc<AdminState>, filter: FilterParam) -> Result<Value, ApiError> {
    let (mut deleted, mut kept, first) = (0, 0, shared.shards.first());
    let delete_all = async {
        let mut next = Some(0);
        while let Some(start) = next {
            let filter = filter.clone();
            let done = first
                .ask(move |it| it.broker.operate().delete_retained(filter.get(), start))
                .await?;
            deleted += done.outcome.deleted;
            kept += done.outcome.kept;
            next = first.await_durable(done).await?.next?;
        }
        Ok(())
    };
    let (outcome, filter) = (delete_all.await, filter.as_str());
    if let Err(ApiError(status, cause)) = outcome {
        let why = format!(
            "the deletion under {filter} has stopped after {deleted} retained messages: {cause}"
        );
        warn!("An administrator's request has failed, as {why}.");
        return Err(ApiError(status, why));
    }
    info!("An administrator has deleted {deleted} retained messages under {filter}.");
    let mut answer = json!({ "deleted": deleted });
    if kept > 0 {
        answer["kept"] = kept.into();
    }
    Ok(answer)
}

/// A shard that is down may have acknowledged retained messages that the first has yet to get.
pub(super) fn unheard(shards: &Shards, caller: &Authorization) -> Missing {
    shards.down().shown_to(caller.scope().filter().is_some())
}

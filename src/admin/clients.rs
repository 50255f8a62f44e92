//! Listing clients, and showing, disconnecting or dropping one.

use std::sync::Arc;

use axum::Json;
use axum::extract::Query;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::State;
use super::error::{ApiError, Params, Reply};
use super::groups::{GroupKey, look_up};
use super::paging::{PageLimit, Room};
use super::shards::{Listing, Missing, Question, Shards, Visit};
use crate::broker::ops::{ClientQuery, ClientSummary, Page, Presence};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ClientListParams {
    #[serde(default)]
    search: String,
    state: Option<Presence>,
    after: Option<String>,
    #[serde(default)]
    limit: PageLimit,
}

pub(super) async fn list(
    shared: State,
    params: Params<ClientListParams>,
) -> Reply<Listing<Box<RawValue>, String>> {
    let Query(ClientListParams { search, state, after, limit }) = params?;
    let room = Room::shared_by(shared.shards.count()?.get(), limit);
    let answers = shared.shards.ask_all(ListClients { search, state, after, room }).await;
    let (pages, missing) = answers.at_least_one()?;
    let Page { items, next } = merge(pages, limit);
    Ok(Json(Listing { items: items.into_iter().map(|(_, it)| it).collect(), next, missing }))
}

/// Clients by their ids, in order.
type ClientPage<T> = Page<(String, T), String>;

/// The page ends where the first shard has stopped, since that one may have more ids beyond there.
fn merge<T>(pages: Vec<ClientPage<T>>, PageLimit(limit): PageLimit) -> ClientPage<T> {
    let mut next = pages.iter().filter_map(|page| page.next.clone()).min();
    let mut items = Vec::from_iter(pages.into_iter().flat_map(|page| page.items));
    items.retain(|(id, _)| next.as_ref().is_none_or(|end| id <= end));
    items.sort_by(|a, b| a.0.cmp(&b.0));
    if items.len() > limit {
        items.truncate(limit);
        next = items.last().map(|(id, _)| id.clone());
    }
    Page { items, next }
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct ListClients {
    search: String,
    state: Option<Presence>,
    after: Option<String>,
    room: Room,
}

impl Question for ListClients {
    const NAME: &str = "list_clients";
    type Answer = ClientPage<Box<RawValue>>;

    async fn answer(self, visit: &Visit) -> Result<Self::Answer, ApiError> {
        let Self { search, state, after, room } = self;
        let query = Arc::new(ClientQuery { search, state });
        let size = |it: &ClientSummary| it.id.len() + it.username.as_ref().map_or(0, String::len);
        let mut page = Page { items: Vec::new(), next: after };
        loop {
            let (query, after, left) = (Arc::clone(&query), page.next.take(), room.left(&page));
            let slice = visit
                .event_loop()
                .ask(move |it| it.broker.inspect().clients(&query, after.as_deref(), left));
            if room.add(slice.await?, &mut page, size) {
                break;
            }
        }
        let describe = |it: ClientSummary| {
            (it.id.clone(), to_raw_value(&visit.label(it)).expect("every key is text"))
        };
        Ok(Page { items: page.items.into_iter().map(describe).collect(), next: page.next })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ClientDetailParams {
    id: String,
    #[serde(default)]
    after: usize,
}

pub(super) async fn one(shared: State, params: Params<ClientDetailParams>) -> Reply<Value> {
    let Query(ClientDetailParams { id, after }) = params?;
    let detail = shared.shards.ask_about(&id, ShowClient { id: id.clone(), after }).await?;
    let mut detail =
        detail.ok_or_else(|| ApiError::not_found("no client with that id is known"))?;
    if let Some(filters) = detail["filters"]["items"].as_array_mut()
        && shared.shards.is_cluster()
    {
        sum_groups(&shared.shards, filters).await?.note_in(&mut detail);
    }
    Ok(Json(detail))
}

/// A group's queue is spread over the shards, and the client's own knows only its part.
async fn sum_groups(shards: &Shards, filters: &mut [Value]) -> Result<Missing, ApiError> {
    let key_of = |it: &Value| GroupKey::of_subscription(it["filter"].as_str()?);
    let (keys, filters): (Vec<_>, Vec<_>) =
        filters.iter_mut().filter_map(|it| Some((key_of(it)?, it))).unzip();
    let (groups, missing) = look_up(shards, shards.count()?.all(), keys).await;
    for (filter, group) in filters.into_iter().zip(groups) {
        if let Some(it) = group {
            filter["group"] =
                json!({ "queued": it.queued, "suspended": it.suspended, "missed": it.missed });
        }
    }
    Ok(missing)
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct ShowClient {
    id: String,
    after: usize,
}

impl Question for ShowClient {
    const NAME: &str = "show_client";
    type Answer = Option<Value>;

    async fn answer(self, visit: &Visit) -> Result<Self::Answer, ApiError> {
        let detail =
            visit.event_loop().ask(move |it| it.broker.inspect().client(&self.id, self.after));
        Ok(detail.await?.map(|it| json!(visit.label(it))))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ClientIdParam {
    id: String,
}

pub(super) async fn disconnect(shared: State, params: Params<ClientIdParam>) -> Reply<Value> {
    let Query(ClientIdParam { id }) = params?;
    shared.shards.ask_about(&id, Disconnect { id: id.clone() }).await?;
    Ok(Json(json!({})))
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Disconnect {
    id: String,
}

impl Question for Disconnect {
    const NAME: &str = "disconnect";
    const IS_ACTION: bool = true;
    type Answer = ();

    async fn answer(self, visit: &Visit) -> Result<(), ApiError> {
        Ok(visit.event_loop().ask(move |it| it.broker.operate().disconnect(&self.id)).await??)
    }
}

pub(super) async fn drop_session(shared: State, params: Params<ClientIdParam>) -> Reply<Value> {
    let Query(ClientIdParam { id }) = params?;
    let dropped = shared.shards.ask_about(&id, DropSession { id: id.clone() }).await?;
    Ok(Json(json!({ "dropped": dropped })))
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct DropSession {
    id: String,
}

impl Question for DropSession {
    const NAME: &str = "drop_session";
    const IS_ACTION: bool = true;
    type Answer = usize;

    async fn answer(self, visit: &Visit) -> Result<usize, ApiError> {
        let event_loop = visit.event_loop();
        let done = event_loop.ask(move |it| it.broker.operate().drop_session(&self.id)).await??;
        event_loop.await_durable(done).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(pages: &[(&str, Option<&str>)], limit: usize) -> (String, Option<String>) {
        let page = |&(ids, next): &(&str, Option<&str>)| Page {
            items: ids.chars().map(|id| (id.to_string(), ())).collect(),
            next: next.map(String::from),
        };
        let Page { items, next } = merge(pages.iter().map(page).collect(), PageLimit(limit));
        (items.into_iter().map(|(id, ())| id).collect(), next)
    }

    #[test]
    fn a_merged_page_passes_over_no_id_that_a_shard_has_yet_to_give() {
        assert_eq!(merged(&[("ad", None), ("bc", None)], 4), ("abcd".into(), None));
        assert_eq!(merged(&[("ad", None), ("bc", None)], 3), ("abc".into(), Some("c".into())));
        assert_eq!(merged(&[("az", None), ("b", Some("m"))], 9), ("ab".into(), Some("m".into())));
    }
}

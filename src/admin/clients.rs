//! Listing clients, and showing one.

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
use super::ranking::{self, Sorting};
use super::scope::FilterParam;
use super::shards::{Listing, Missing, Question, Shards, Visit};
use crate::broker::ops::{ClientOrder, ClientQuery, ClientSummary, Page, Presence};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ClientListParams {
    #[serde(default)]
    search: String,
    username: Option<String>,
    state: Option<Presence>,
    group: Option<String>,
    filter: Option<FilterParam>,
    #[serde(default)]
    sort: ClientOrder,
    #[serde(default)]
    reverse: bool,
    #[serde(default)]
    count: bool,
    after: Option<String>,
    #[serde(default)]
    limit: PageLimit,
}

#[derive(Serialize)]
pub(super) struct ClientListing {
    #[serde(flatten)]
    page: Listing<Box<RawValue>, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    total: Option<usize>,
}

pub(super) async fn list(shared: State, params: Params<ClientListParams>) -> Reply<ClientListing> {
    let Query(ClientListParams {
        search,
        username,
        state,
        group,
        filter,
        sort,
        reverse,
        count,
        after,
        limit,
    }) = params?;
    if group.is_some() != filter.is_some() {
        return Err(ApiError::invalid("`group` and `filter` must be given together"));
    }
    let query = ClientQuery { search, username, state, group: group.zip(filter.map(String::from)) };
    let (Page { items, next }, total, missing) = if sort == ClientOrder::Id && !reverse {
        let room = Room::shared_by(shared.shards.count()?.get(), limit);
        let answers = shared.shards.ask_all(ListClients { query, count, after, room }).await;
        let (parts, missing) = answers.at_least_one()?;
        let (pages, totals): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        (limit.merge(pages, String::cmp), totals.into_iter().flatten().sum(), missing)
    } else {
        let sorting = Sorting { order: sort, reverse };
        ranking::list(&shared.shards, (query, sorting), after.as_deref(), limit).await?
    };
    Ok(Json(ClientListing {
        page: Listing { items, next, missing },
        total: count.then_some(total),
    }))
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct ListClients {
    query: ClientQuery,
    count: bool,
    after: Option<String>,
    room: Room,
}

impl Question for ListClients {
    const NAME: &str = "list_clients";
    /// Clients by their ids, and how many match if that is asked.
    type Answer = (Page<(String, Box<RawValue>), String>, Option<usize>);

    async fn answer(self, visit: &Visit) -> Result<Self::Answer, ApiError> {
        let Self { query, count, after, room } = self;
        let total = if count { Some(ranking::count(visit, query.clone()).await?) } else { None };
        let query = Arc::new(query);
        let mut page = Page { items: Vec::new(), next: after };
        loop {
            let (query, after, left) = (Arc::clone(&query), page.next.take(), room.left(&page));
            let slice = visit
                .event_loop()
                .ask(move |it| it.broker.inspect().clients(&query, after.as_deref(), left));
            if room.add(slice.await?, &mut page, ClientSummary::text_len) {
                break;
            }
        }
        let describe = |it: ClientSummary| {
            (it.id.clone(), to_raw_value(&visit.label(it)).expect("every key is text"))
        };
        Ok((Page { items: page.items.into_iter().map(describe).collect(), next: page.next }, total))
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
    if keys.is_empty() {
        return Ok(Missing::default());
    }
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

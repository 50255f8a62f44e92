//! Clients, groups, retained messages, publishing, bridges and reload. `openapi.json` describes
//! each.

use std::sync::Arc;

use axum::extract::Query;
use axum::{Extension, Json};
use base64ct::{Base64, Encoding};
use serde::Deserialize;
use serde_json::{Value, json};

use super::State;
use super::error::{ApiError, Params, Posted, Reply};
use super::guard::Authorization;
use super::scope::FilterParam;
use crate::broker::ops::{
    ClientDetail, ClientQuery, ClientSummary, GroupDetail, Page, Presence, RetainedSummary,
};
use crate::codec::QoS;
use crate::topic::TopicName;

/// A page ends early once it holds about this much text.
const PAGE_BYTES: usize = 4 << 20;
/// How much of a payload is given when one topic is asked for, and when a filter is.
const WHOLE_PAYLOAD: usize = 1 << 20;
const LISTED_PAYLOAD: usize = 4096;

/// How many items a page may have.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "usize")]
pub(super) struct PageLimit(pub(super) usize);

impl Default for PageLimit {
    fn default() -> Self {
        Self(100)
    }
}

impl TryFrom<usize> for PageLimit {
    type Error = &'static str;

    fn try_from(limit: usize) -> Result<Self, Self::Error> {
        (1..=1000).contains(&limit).then_some(Self(limit)).ok_or("it must be from 1 to 1000")
    }
}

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
pub(super) struct ClientListParams {
    #[serde(default)]
    search: String,
    state: Option<Presence>,
    after: Option<String>,
    #[serde(default)]
    limit: PageLimit,
}

pub(super) async fn clients(
    shared: State,
    params: Params<ClientListParams>,
) -> Reply<Page<ClientSummary, String>> {
    let Query(ClientListParams { search, state, after, limit: PageLimit(limit) }) = params?;
    let query = Arc::new(ClientQuery { search, state });
    let slice = async |after: Option<String>, room| {
        let query = Arc::clone(&query);
        shared
            .event_loop
            .ask(move |it| it.broker.inspect().clients(&query, after.as_deref(), room))
            .await
    };
    let size = |it: &ClientSummary| it.id.len() + it.username.as_ref().map_or(0, String::len);
    let mut page = Page { items: Vec::new(), next: after };
    while !add(slice(page.next.take(), limit - page.items.len()).await?, &mut page, limit, size) {}
    Ok(Json(page))
}

/// Adds a slice to a page, and returns whether that is now complete.
fn add<T, P>(
    slice: Page<T, P>,
    page: &mut Page<T, P>,
    limit: usize,
    size: fn(&T) -> usize,
) -> bool {
    page.items.extend(slice.items);
    page.next = slice.next;
    page.next.is_none()
        || page.items.len() >= limit
        || page.items.iter().map(size).sum::<usize>() >= PAGE_BYTES
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ClientDetailParams {
    id: String,
    #[serde(default)]
    after: usize,
}

pub(super) async fn client(
    shared: State,
    params: Params<ClientDetailParams>,
) -> Reply<ClientDetail> {
    let Query(ClientDetailParams { id, after }) = params?;
    let detail = shared.event_loop.ask(move |it| it.broker.inspect().client(&id, after)).await?;
    detail.map(Json).ok_or_else(|| ApiError::not_found("no client with that id is known"))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ClientIdParam {
    id: String,
}

pub(super) async fn disconnect(shared: State, params: Params<ClientIdParam>) -> Reply<Value> {
    let Query(ClientIdParam { id }) = params?;
    shared.event_loop.ask(move |it| it.broker.operate().disconnect(&id)).await??;
    Ok(Json(json!({})))
}

pub(super) async fn drop_session(shared: State, params: Params<ClientIdParam>) -> Reply<Value> {
    let Query(ClientIdParam { id }) = params?;
    let done = shared.event_loop.ask(move |it| it.broker.operate().drop_session(&id)).await??;
    Ok(Json(json!({ "dropped": shared.event_loop.await_durable(done).await? })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct GroupListParams {
    name: Option<String>,
    after: Option<usize>,
    #[serde(default)]
    limit: PageLimit,
}

pub(super) async fn groups(
    shared: State,
    params: Params<GroupListParams>,
) -> Reply<Page<GroupDetail, usize>> {
    find_groups(&shared, params?.0).await.map(Json)
}

async fn find_groups(
    shared: &State,
    GroupListParams { name, after, limit: PageLimit(limit) }: GroupListParams,
) -> Result<Page<GroupDetail, usize>, ApiError> {
    let slice = async |start: Option<usize>, room| {
        let (name, start) = (name.clone(), start.unwrap_or(0));
        shared
            .event_loop
            .ask(move |it| it.broker.inspect().groups(name.as_deref(), start, room))
            .await
    };
    let (mut page, size) = (Page { items: Vec::new(), next: after }, GroupDetail::text_len);
    while !add(slice(page.next, limit - page.items.len()).await?, &mut page, limit, size) {}
    Ok(page)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct GroupParams {
    name: String,
    filter: Option<FilterParam>,
}

/// Drops a group's backlog. The log gives only a group's name, which is enough unless several
/// filters share it.
pub(super) async fn drop_group(shared: State, params: Params<GroupParams>) -> Reply<Value> {
    let Query(GroupParams { name, filter }) = params?;
    let filter = match filter {
        Some(filter) => filter,
        None => {
            let query =
                GroupListParams { name: Some(name.clone()), after: None, limit: PageLimit(2) };
            match &find_groups(&shared, query).await?.items[..] {
                [] => return Err(ApiError::not_found("there is no such group")),
                [only] => FilterParam::try_from(only.filter.clone())?,
                _ => {
                    let why = "several groups have that name, so give the filter too; `culex ctl groups` lists them";
                    return Err(ApiError::invalid(why));
                }
            }
        }
    };
    let done = shared
        .event_loop
        .ask(move |it| it.broker.operate().drop_group_backlog(&name, filter.get()))
        .await??;
    Ok(Json(json!({ "dropped": shared.event_loop.await_durable(done).await? })))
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
) -> Reply<Page<RetainedSummary, usize>> {
    let Query(RetainedListParams { filter, after, limit: PageLimit(limit) }) = params?;
    let filter = filter.or_else(|| caller.scope().filter().cloned());
    let filter = filter.unwrap_or_else(FilterParam::everything);
    caller.scope().check_filter(&filter)?;
    let bytes = if filter.as_str().contains(['+', '#']) { LISTED_PAYLOAD } else { WHOLE_PAYLOAD };
    let slice = async |start: Option<usize>, room| {
        let (filter, start) = (filter.clone(), start.unwrap_or(0));
        shared
            .event_loop
            .ask(move |it| it.broker.inspect().retained(filter.get(), start, room, bytes))
            .await
    };
    let size = |it: &RetainedSummary| it.topic.len() + it.payload.bytes.len();
    let mut page = Page { items: Vec::new(), next: after };
    while !add(slice(page.next, limit - page.items.len()).await?, &mut page, limit, size) {}
    Ok(Json(page))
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
            .event_loop
            .ask(move |it| it.broker.operate().delete_retained(filter.get(), start))
            .await??;
        let (deleted, after) = shared.event_loop.await_durable(done).await?;
        (total, next) = (total + deleted, after);
    }
    log::info!("An administrator has deleted {total} retained messages under {}.", filter.get());
    Ok(Json(json!({ "deleted": total })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Publication {
    topic: String,
    text: Option<String>,
    base64: Option<String>,
    #[serde(default)]
    qos: u8,
    #[serde(default)]
    retain: bool,
}

pub(super) async fn publish(
    shared: State,
    Extension(caller): Extension<Authorization>,
    body: Posted<Publication>,
) -> Reply<Value> {
    let Json(Publication { topic, text, base64, qos, retain }) = body?;
    let payload = match (text, base64) {
        (Some(text), None) => text.into_bytes(),
        (None, Some(encoded)) => Base64::decode_vec(&encoded).map_err(ApiError::invalid)?,
        _ => {
            return Err(ApiError::invalid(
                "the payload must be given as either `text` or `base64`",
            ));
        }
    };
    let qos = QoS::try_from(qos).map_err(|_| ApiError::invalid("`qos` must be 0, 1 or 2"))?;
    caller.scope().check_topic(TopicName::new(topic.as_bytes())?)?;
    let publish = move |it: crate::server::LoopView<'_>| {
        it.broker.operate().publish(
            TopicName::from_checked(topic.as_bytes()),
            &payload,
            qos,
            retain,
        )
    };
    let done = shared.event_loop.ask(publish).await??;
    Ok(Json(json!({ "subscribers": shared.event_loop.await_durable(done).await? })))
}

pub(super) async fn bridges(shared: State) -> Reply<Value> {
    let items = shared.event_loop.ask(|it| it.bridges.reports(it.broker)).await?;
    Ok(Json(json!({ "items": items })))
}

pub(super) async fn reload(shared: State) -> Reply<Value> {
    let embedded = || ApiError::conflict("only the program that embeds this broker can reload it");
    let reload = shared.reload.clone().ok_or_else(embedded)?;
    let needs_restart = blocking(move || reload()).await?.map_err(ApiError::conflict)?;
    // The new rules hold from the moment that the loop has answered.
    shared.event_loop.ask_any(|_| ()).await?;
    Ok(Json(json!({ "needs_restart": needs_restart })))
}

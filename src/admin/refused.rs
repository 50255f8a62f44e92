//! Listing the clients that were not let in.
//!
//! A client that gives an id is always refused by that id's shard. One that gives none may be
//! refused by any shard, or by a node before its CONNECT, so those entries are added up here.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use axum::Json;
use axum::extract::Query;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::{ApiError, Params, Reply};
use super::loop_client::LoopClient;
use super::paging::{PageLimit, Place};
use super::shards::{Missing, Question, Visit};
use super::{AdminState, State};
use crate::broker::ops::{Claimant, Page, RefusedClient};
#[cfg(feature = "cluster")]
use crate::cluster::tunnel::AdminPurpose;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RefusedParams {
    #[serde(default)]
    search: String,
    client: Option<String>,
    after: Option<String>,
    #[serde(default)]
    limit: PageLimit,
}

pub(super) async fn list(shared: State, params: Params<RefusedParams>) -> Reply<Value> {
    let Query(RefusedParams { search, client, after, limit: PageLimit(limit) }) = params?;
    let question = ListRefused {
        needle: search.trim().to_lowercase(),
        client: client.as_deref().map(|id| Claimant::kept_of(id).to_string()),
        after: after.as_deref().map(str::parse).transpose()?,
        limit,
    };
    let (mut parts, missing) = match &client {
        Some(id) => {
            (vec![shared.shards.ask_about(id, question.clone()).await?], Missing::default())
        }
        None => shared.shards.ask_all(question.clone()).await.at_least_one()?,
    };
    let mut missing_nodes = Vec::new();
    if client.is_none() {
        for (node, answer) in of_nodes(&shared).await {
            match answer {
                Ok(all) => parts.push(question.select(all)),
                Err(ApiError(_, cause)) => {
                    missing_nodes.push(json!({ "node": node, "cause": cause }))
                }
            }
        }
    }

    let Refusals { named, named_total, unnamed, forgotten } =
        parts.into_iter().fold(Refusals::default(), Refusals::include);
    let unnamed = add_up(unnamed);
    let total = named_total + unnamed.len();
    let mut items = question.first_of(named.into_iter().chain(unnamed));
    let has_more = items.len() > limit;
    items.truncate(limit);
    let next = items.last().filter(|_| has_more).map(|it| place_of(it).to_string());
    let mut answer =
        json!({ "items": items, "next": next, "total": total, "forgotten": forgotten });
    missing.note_in(&mut answer);
    if !missing_nodes.is_empty() {
        answer["missing_nodes"] = missing_nodes.into();
    }
    Ok(Json(answer))
}

/// What the nodes of a cluster have refused before it reached a shard, by their addresses.
async fn of_nodes(shared: &AdminState) -> Vec<(String, Result<AllRefused, ApiError>)> {
    let Some(own) = shared.broker.node_name() else { return Vec::new() };
    let answers = vec![(own, AllRefused::of(shared.shards.front()).await)];
    #[cfg(feature = "cluster")]
    if let Some(node) = shared.broker.node() {
        let others = super::shards::ask_other_nodes(node, AdminPurpose::Refused);
        return answers.into_iter().chain(others.await).collect();
    }
    answers
}

/// Makes one entry of those with the same host and user name.
fn add_up(mut entries: Vec<RefusedClient>) -> Vec<RefusedClient> {
    entries.sort_by_key(|it| Reverse(it.last_at));
    let mut sums = BTreeMap::<_, RefusedClient>::new();
    for entry in entries {
        let (attempts, first_at, admitted_at) = (entry.attempts, entry.first_at, entry.admitted_at);
        let add = |sum: &mut RefusedClient| {
            (sum.attempts, sum.first_at) = (sum.attempts + attempts, sum.first_at.min(first_at));
            sum.admitted_at = sum.admitted_at.or(admitted_at.filter(|&at| at >= sum.last_at));
        };
        sums.entry((entry.host.clone(), entry.username.clone())).and_modify(add).or_insert(entry);
    }
    sums.into_values().collect()
}

/// The latest attempt comes first. A hash parts those of one millisecond, and keeps a place short.
fn place_of(entry: &RefusedClient) -> Place<u64> {
    let mut hasher = DefaultHasher::new();
    (&entry.client, &entry.username, &entry.host).hash(&mut hasher);
    Place(!entry.last_at, hasher.finish())
}

/// All that one loop remembers.
#[derive(Deserialize, Serialize)]
pub(super) struct AllRefused {
    entries: Vec<RefusedClient>,
    forgotten: u64,
}

impl AllRefused {
    pub(super) async fn of(event_loop: &LoopClient) -> Result<Self, ApiError> {
        let (mut entries, mut after) = (Vec::new(), None);
        loop {
            let slice = event_loop.ask(move |it| {
                (it.broker.inspect().refused(after), it.broker.inspect().forgotten_refusals())
            });
            let (Page { items, next }, forgotten) = slice.await?;
            entries.extend(items);
            after = next;
            if after.is_none() {
                return Ok(Self { entries, forgotten });
            }
        }
    }
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct ListRefused {
    needle: String,
    client: Option<String>,
    after: Option<Place<u64>>,
    limit: usize,
}

/// The entries of some loops that match.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Refusals {
    /// Those with a client id that may be on the page, and how many there are on all pages.
    named: Vec<RefusedClient>,
    named_total: usize,
    /// All those with none.
    unnamed: Vec<RefusedClient>,
    forgotten: u64,
}

impl Question for ListRefused {
    const NAME: &str = "list_refused";
    type Answer = Refusals;

    async fn answer(self, visit: &Visit) -> Result<Refusals, ApiError> {
        Ok(self.select(AllRefused::of(visit.event_loop()).await?))
    }
}

impl ListRefused {
    fn select(&self, AllRefused { entries, forgotten }: AllRefused) -> Refusals {
        let matches = |it: &RefusedClient| {
            let mut texts = it.client.iter().chain(&it.username).chain([&it.address]);
            (self.client.is_none() || it.client == self.client)
                && texts.any(|text| text.to_lowercase().contains(&self.needle))
        };
        let (named, unnamed): (Vec<_>, _) =
            entries.into_iter().filter(matches).partition(|it| it.client.is_some());
        Refusals { named_total: named.len(), named: self.first_of(named), unnamed, forgotten }
    }

    /// The entries for the page, and one more if there is one.
    fn first_of(&self, entries: impl IntoIterator<Item = RefusedClient>) -> Vec<RefusedClient> {
        let mut entries = Vec::from_iter(entries);
        entries.retain(|it| Some(place_of(it)) > self.after);
        entries.sort_by_cached_key(place_of);
        entries.truncate(self.limit + 1);
        entries
    }
}

impl Refusals {
    fn include(mut self, other: Self) -> Self {
        self.named.extend(other.named);
        self.named_total += other.named_total;
        self.unnamed.extend(other.unnamed);
        self.forgotten += other.forgotten;
        self
    }
}

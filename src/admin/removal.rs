//! Disconnecting clients and dropping sessions, one or many, in earnest or as a dry run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::State;
use super::error::{ApiError, Params, Posted, Reply};
use super::loss::{self, Loss};
use super::shards::{Missing, Question, Shards, Visit};
use crate::broker::ops::{ActionError, Done, Removal, Stake};

/// How many clients one request may name.
pub(crate) const MAX_REMOVALS: usize = 10_000;

/// For each client, what its removal destroys, or why it is not known to have been removed.
type Outcomes = BTreeMap<String, Result<Stake, ApiError>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ClientIdParam {
    id: String,
}

pub(super) async fn disconnect(shared: State, params: Params<ClientIdParam>) -> Reply<Value> {
    Ok(Json(remove_one(&shared.shards, params?.0, Removal::Disconnect).await?.1))
}

pub(super) async fn drop_session(shared: State, params: Params<ClientIdParam>) -> Reply<Value> {
    let (stake, mut answer) = remove_one(&shared.shards, params?.0, Removal::DropSession).await?;
    answer["dropped"] = stake.queued().into();
    Ok(Json(answer))
}

async fn remove_one(
    shards: &Shards,
    ClientIdParam { id }: ClientIdParam,
    removal: Removal,
) -> Result<(Stake, Value), ApiError> {
    let Report { mut outcomes, loss, missing } =
        remove(shards, [id].into(), removal, false).await?;
    let mut answer = json!({ "loss": loss });
    missing.note_in(&mut answer);
    Ok((outcomes.pop_first().expect("each id has an outcome").1?, answer))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Selection {
    ids: BTreeSet<String>,
    #[serde(default)]
    dry_run: bool,
}

pub(super) async fn disconnect_many(shared: State, body: Posted<Selection>) -> Reply<Value> {
    remove_many(&shared.shards, body?.0, Removal::Disconnect).await
}

pub(super) async fn drop_many(shared: State, body: Posted<Selection>) -> Reply<Value> {
    remove_many(&shared.shards, body?.0, Removal::DropSession).await
}

async fn remove_many(
    shards: &Shards,
    Selection { ids, dry_run }: Selection,
    removal: Removal,
) -> Reply<Value> {
    if !(1..=MAX_REMOVALS).contains(&ids.len()) {
        return Err(ApiError::invalid(format!("`ids` must have from 1 to {MAX_REMOVALS} ids")));
    }
    let Report { outcomes, loss, missing } = remove(shards, ids, removal, dry_run).await?;
    let items = outcomes.iter().map(|(id, outcome)| {
        let messages = outcome.as_ref().map_or(0, |stake| loss.of_client(stake).messages());
        json!({ "id": id, "error": outcome.as_ref().err().map(|it| &it.1), "messages": messages })
    });
    let (items, done) = (Vec::from_iter(items), outcomes.values().flatten().count());
    let mut answer = json!({ "dry_run": dry_run, "done": done, "loss": loss, "items": items });
    missing.note_in(&mut answer);
    Ok(Json(answer))
}

struct Report {
    outcomes: Outcomes,
    loss: Loss,
    missing: Missing,
}

/// A dry run comes first in any case, since a group that has ended can no longer be looked up.
async fn remove(
    shards: &Shards,
    ids: BTreeSet<String>,
    removal: Removal,
    dry_run: bool,
) -> Result<Report, ApiError> {
    let mut missing = Missing::default();
    let mut outcomes = ask(shards, ids, &mut missing, |ids| WeighRemovals { ids, removal }).await?;
    let groups = loss::look_up_groups(shards, outcomes.values().flatten(), &mut missing).await?;
    if !dry_run {
        let ids = outcomes.iter().filter(|it| it.1.is_ok()).map(|it| it.0.clone()).collect();
        for (id, mut done) in ask(shards, ids, &mut missing, |ids| Remove { ids, removal }).await? {
            if let (Ok(stake), Some(Ok(foreseen))) = (&mut done, outcomes.remove(&id)) {
                loss::keep_foreseen_groups(stake, foreseen, &groups);
            }
            outcomes.insert(id, done);
        }
    }
    Ok(Report { loss: Loss::of(outcomes.values().flatten(), &groups), outcomes, missing })
}

/// Asks each shard about its own clients, all at once.
async fn ask<Q: Question<Answer = Stakes>>(
    shards: &Shards,
    ids: BTreeSet<String>,
    missing: &mut Missing,
    question: impl Fn(Vec<String>) -> Q,
) -> Result<Outcomes, ApiError> {
    let (count, mut by_shard) = (shards.count()?, BTreeMap::<_, Vec<_>>::new());
    ids.into_iter().for_each(|id| by_shard.entry(count.shard_of(&id)).or_default().push(id));
    let asked = by_shard.into_iter().map(|(shard, ids)| {
        let (shards, question) = (shards.clone(), question(ids.clone()));
        async move { (shard, shards.ask_about(&ids[0], question).await, ids) }
    });
    let mut outcomes = Outcomes::new();
    for (shard, answer, ids) in JoinSet::from_iter(asked).join_all().await {
        match answer {
            Ok(stakes) => {
                let outcomes_here = stakes.into_iter().map(|it| it.map_err(ApiError::from));
                outcomes.extend(ids.into_iter().zip(outcomes_here));
            }
            Err(error) => {
                outcomes.extend(ids.into_iter().map(|id| (id, Err(error.clone()))));
                missing.add(shard, error);
            }
        }
    }
    Ok(outcomes)
}

/// An outcome for each id of a question, in order.
type Stakes = Vec<Result<Stake, Failure>>;

/// An [`ApiError`] that can cross between nodes.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Failure(u16, String);

impl From<ApiError> for Failure {
    fn from(ApiError(status, why): ApiError) -> Self {
        Self(status.as_u16(), why)
    }
}

impl From<Failure> for ApiError {
    fn from(Failure(status, why): Failure) -> Self {
        Self(StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY), why)
    }
}

fn portable(outcome: Result<Stake, ActionError>) -> Result<Stake, Failure> {
    outcome.map_err(|why| ApiError::from(why).into())
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct WeighRemovals {
    ids: Vec<String>,
    removal: Removal,
}

impl Question for WeighRemovals {
    const NAME: &str = "weigh_removals";
    type Answer = Stakes;

    async fn answer(self, visit: &Visit) -> Result<Stakes, ApiError> {
        let (all, removal, mut stakes) = (Arc::new(self.ids), self.removal, Vec::new());
        while stakes.len() < all.len() {
            let (ids, start) = (Arc::clone(&all), stakes.len());
            let slice = visit
                .event_loop()
                .ask(move |it| it.broker.inspect().stakes(&ids[start..], removal));
            stakes.extend(slice.await?.into_iter().map(portable));
        }
        Ok(stakes)
    }
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Remove {
    ids: Vec<String>,
    removal: Removal,
}

impl Question for Remove {
    const NAME: &str = "remove";
    const IS_ACTION: bool = true;
    type Answer = Stakes;

    /// If the loop stops answering, the answer still says for whom it was done until then.
    async fn answer(self, visit: &Visit) -> Result<Stakes, ApiError> {
        let (all, removal, event_loop) = (Arc::new(self.ids), self.removal, visit.event_loop());
        let (mut stakes, mut last) = (Vec::new(), Done { outcome: (), ticket: Default::default() });
        while stakes.len() < all.len() {
            let (ids, start) = (Arc::clone(&all), stakes.len());
            let slice =
                event_loop.ask(move |it| it.broker.operate().remove_some(&ids[start..], removal));
            match slice.await {
                Ok(Done { outcome, ticket }) => {
                    stakes.extend(outcome.into_iter().map(portable));
                    last.ticket = last.ticket.max(ticket);
                }
                Err(error) => stakes.resize_with(all.len(), || Err(error.clone().into())),
            }
        }
        if let Err(error) = event_loop.await_durable(last).await {
            stakes
                .iter_mut()
                .filter(|it| it.is_ok())
                .for_each(|it| *it = Err(error.clone().into()));
        }
        Ok(stakes)
    }
}

//! Publishing, bridges and reload. `openapi.json` describes each.
//!
//! In a cluster, a request about messages has been passed to the owner of the first shard.

use axum::{Extension, Json};
use base64ct::{Base64, Encoding};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::State;
use super::error::{ApiError, Posted, Reply};
use super::guard::Authorization;
use super::shards::{Missing, Question, Shards, Visit};
use crate::bridge::Report;
use crate::codec::QoS;
use crate::server::LoopView;
use crate::topic::TopicName;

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
    // A subscriber may leave as soon as it has the message, so the count comes first.
    let (elsewhere, missing) = count_elsewhere(&shared.shards, &topic).await?;
    let publish = move |it: LoopView<'_>| {
        it.broker.operate().publish(
            TopicName::from_checked(topic.as_bytes()),
            &payload,
            qos,
            retain,
        )
    };
    let done = shared.shards.first().ask(publish).await??;
    let here = shared.shards.first().await_durable(done).await?;
    let mut answer = json!({ "subscribers": here + elsewhere });
    missing.shown_to(caller.scope().filter().is_some()).note_in(&mut answer);
    Ok(Json(answer))
}

/// How many sessions are subscribed to a topic on the shards other than the first. The groups are
/// left out, since the first shard has them all.
async fn count_elsewhere(shards: &Shards, topic: &str) -> Result<(usize, Missing), ApiError> {
    if shards.count()?.get() == 1 {
        return Ok(Default::default());
    }
    let (question, topic) = (CountSessions { topic: topic.into() }, topic.to_owned());
    let route = move |it: LoopView<'_>| {
        it.broker.operate().audience(TopicName::from_checked(topic.as_bytes()))
    };
    let (_, whom) = shards.first().ask(route).await?;
    let (counts, missing) = shards.ask_each(whom, question).await.split();
    Ok((counts.into_iter().sum(), missing))
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct CountSessions {
    topic: String,
}

impl Question for CountSessions {
    const NAME: &str = "count_sessions";
    type Answer = usize;

    async fn answer(self, visit: &Visit) -> Result<usize, ApiError> {
        let count = move |it: LoopView<'_>| {
            Ok(it.broker.operate().audience(TopicName::new(self.topic.as_bytes())?).0)
        };
        visit.event_loop().ask(count).await?
    }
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

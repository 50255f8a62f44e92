//! Webhooks: how they are doing, and an operator's actions on their messages.

use std::time::Duration;

use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::api::NameParam;
use super::error::{ApiError, Params, Reply};
use super::loop_client::LoopClient;
use super::paging::PageLimit;
use super::shards::{Question, Visit};
use super::{AdminState, State};
use crate::broker::ops::{ActionError, Done, Excerpt};
use crate::broker::{Broker, WebhookPart};
use crate::server::LoopView;
use crate::webhook::{RejectedPage, Report, Sender, WebhookMessage};

/// How much of each payload a listing has.
const EXCERPT: usize = 4096;
/// How long a listing waits for messages to be read back, and how often it looks.
const PATIENCE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(5);

pub(super) fn routes() -> Router<std::sync::Arc<AdminState>> {
    Router::new()
        .route("/webhooks", get(list))
        .route("/webhook/rejected", get(rejected).delete(discard))
        .route("/webhook/resend", post(resend))
        .route("/webhook/retry", post(retry))
        .route("/webhook/skip", post(skip))
}

async fn list(shared: State) -> Reply<Value> {
    let (parts, missing) = shared.shards.ask_all(ListWebhooks).await.at_least_one()?;
    let mut answer = json!({ "items": parts.concat() });
    missing.note_in(&mut answer);
    Ok(Json(answer))
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct ListWebhooks;

impl Question for ListWebhooks {
    const NAME: &str = "list_webhooks";
    type Answer = Vec<Report>;

    async fn answer(self, visit: &Visit) -> Result<Self::Answer, ApiError> {
        visit.event_loop().ask(|it| it.webhooks.reports(it.broker)).await
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ListParams {
    name: String,
    #[serde(default)]
    limit: PageLimit,
}

async fn rejected(shared: State, params: Params<ListParams>) -> Reply<Value> {
    let ListParams { name, limit: PageLimit(limit) } = params?.0;
    let client_id = WebhookPart::Queue.id(&name);
    shared.shards.ask_about(&client_id, ListRejected { name, limit }).await.map(Json)
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct ListRejected {
    name: String,
    limit: usize,
}

impl Question for ListRejected {
    const NAME: &str = "list_rejected";
    type Answer = Value;

    async fn answer(self, visit: &Visit) -> Result<Value, ApiError> {
        let page = look(visit.event_loop(), &self.name, self.limit, |_| false).await?;
        let items = Vec::from_iter(page.messages.iter().map(describe));
        Ok(json!({ "items": items, "total": page.total }))
    }
}

/// Waits until the oldest messages that are set aside have come into view, or one that `is_sought`.
async fn look(
    event_loop: &LoopClient,
    name: &str,
    limit: usize,
    is_sought: impl Fn(&WebhookMessage) -> bool,
) -> Result<RejectedPage, ApiError> {
    let end = Instant::now() + PATIENCE;
    loop {
        let name = name.to_owned();
        let step = move |it: LoopView<'_>| {
            it.webhooks.find(&name).map(|webhook| webhook.rejected().look(limit, it.broker))
        };
        let page = event_loop.ask(step).await??;
        // The memory for queues may have no room for more.
        if page.is_complete || page.messages.iter().any(&is_sought) || Instant::now() >= end {
            return Ok(page);
        }
        sleep(RETRY).await;
    }
}

fn describe(message: &WebhookMessage) -> Value {
    let (publish, stamp, _) = message.parts();
    json!({
        "id": stamp.id,
        "at": stamp.unix_millis(),
        "topic": message.topic(),
        "qos": stamp.qos as u8,
        "retain": publish.retain,
        "payload": Excerpt::of(publish.payload, EXCERPT),
        "reason": stamp.reason,
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MessageParams {
    name: String,
    id: Option<Uuid>,
}

async fn resend(shared: State, params: Params<MessageParams>) -> Reply<Value> {
    let MessageParams { name, id } = params?.0;
    act(&shared, name, Action::Resend(id)).await
}

async fn discard(shared: State, params: Params<MessageParams>) -> Reply<Value> {
    let MessageParams { name, id } = params?.0;
    act(&shared, name, Action::Discard(id)).await
}

async fn retry(shared: State, params: Params<NameParam>) -> Reply<Value> {
    act(&shared, params?.0.name, Action::Retry).await
}

async fn skip(shared: State, params: Params<NameParam>) -> Reply<Value> {
    act(&shared, params?.0.name, Action::Skip).await
}

async fn act(shared: &AdminState, name: String, action: Action) -> Reply<Value> {
    let client_id = WebhookPart::Queue.id(&name);
    shared.shards.ask_about(&client_id, ActOnWebhook { name, action }).await.map(Json)
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct ActOnWebhook {
    name: String,
    action: Action,
}

/// With no id, an action is on all the messages that are set aside.
#[derive(Clone, Copy, Deserialize, Serialize)]
enum Action {
    Resend(Option<Uuid>),
    Discard(Option<Uuid>),
    Retry,
    Skip,
}

impl Question for ActOnWebhook {
    const NAME: &str = "act_on_webhook";
    const IS_ACTION: bool = true;
    type Answer = Value;

    async fn answer(self, visit: &Visit) -> Result<Value, ApiError> {
        let (Self { name, action }, event_loop) = (self, visit.event_loop());
        if let Action::Resend(Some(id)) | Action::Discard(Some(id)) = action {
            look(event_loop, &name, usize::MAX, |message| message.id() == id).await?;
        }
        let step = move |it: LoopView<'_>| {
            let outcome = action.take(it.webhooks.find(&name)?, it.broker)?;
            Ok::<_, ActionError>(Done { outcome, ticket: it.broker.operate().confirm().ticket })
        };
        event_loop.await_durable(event_loop.ask(step).await??).await
    }
}

impl Action {
    fn take(self, webhook: &mut Sender, broker: &mut Broker) -> Result<Value, ActionError> {
        let rejected = webhook.rejected();
        Ok(match self {
            Self::Resend(None) => json!({ "resending": rejected.resend_all(broker) }),
            Self::Resend(Some(id)) => {
                json!({ "resending": rejected.resend(id, broker).map(|()| 1)? })
            }
            Self::Discard(None) => json!({ "discarded": rejected.discard_all(broker) }),
            Self::Discard(Some(id)) => {
                json!({ "discarded": rejected.discard(id, broker).map(|()| 1)? })
            }
            Self::Retry => {
                webhook.retry();
                json!({})
            }
            Self::Skip => {
                let (message, is_dropped) = webhook.skip(broker)?;
                json!({ "id": message.id(), "topic": message.topic(), "dropped": is_dropped })
            }
        })
    }
}

//! Publishing a message, and saying what has become of it for each subscriber.
//!
//! In a cluster, the request has been passed to the owner of the first shard. That shard knows the
//! outcome for its own sessions and for the shared groups. The others get the message later, so
//! they can only say beforehand what they expect.

use axum::{Extension, Json};
use base64ct::{Base64, Encoding};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::State;
use super::error::{ApiError, Posted, Reply};
use super::guard::Authorization;
use super::shards::{Missing, OnShard, Question, Shards, Visit};
use crate::broker::ops::{Delivered, Outcome, Receipt};
use crate::codec::QoS;
use crate::server::LoopView;
use crate::shards::ShardId;
use crate::topic::TopicName;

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

/// One subscriber, as the API gives it.
#[derive(Serialize)]
struct Recipient {
    #[serde(flatten)]
    delivered: Delivered,
    #[serde(skip_serializing_if = "Option::is_none")]
    expected: Option<Outcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shard: Option<ShardId>,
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
    let question = Foretell { topic: topic.clone(), qos, payload_len: payload.len() };
    let (qos, first) = (question.qos()?, shared.shards.first());
    caller.scope().check_topic(TopicName::new(topic.as_bytes())?)?;
    // A subscriber may leave as soon as it has the message, so the others are asked first.
    let (elsewhere, missing) = ask_elsewhere(&shared.shards, question).await?;
    let publish = move |it: LoopView<'_>| {
        let topic = TopicName::from_checked(topic.as_bytes());
        it.broker.operate().publish_with_receipt(topic, &payload, qos, retain)
    };
    let (here, receipt) = first.await_durable(first.ask(publish).await??).await?;

    let sees_only_topics = caller.scope().filter().is_some();
    let remote: usize = elsewhere.iter().map(|it| it.report().total()).sum();
    let mut answer = json!({
        "subscribers": here + remote,
        "sent": receipt.count(Outcome::Sent),
        "queued": receipt.count(Outcome::Queued),
        "missed": receipt.count(Outcome::Missed),
        "forwarded": receipt.count(Outcome::Forwarded) + remote,
        "recipients": [],
    });
    if !sees_only_topics {
        answer["recipients"] = json!(recipients((receipt, first.shard()), elsewhere));
    }
    missing.shown_to(sees_only_topics).note_in(&mut answer);
    Ok(Json(answer))
}

/// The subscribers that are named, with the worst outcomes first.
fn recipients(
    (receipt, shard): (Receipt, Option<ShardId>),
    elsewhere: Vec<OnShard<Receipt>>,
) -> Vec<Recipient> {
    let here = receipt.into_named().into_iter().map(|delivered| {
        let shard = shard.filter(|_| delivered.client.is_some());
        Recipient { delivered, expected: None, shard }
    });
    let remote = elsewhere.into_iter().flat_map(|part| {
        let shard = part.shard();
        part.into_report().into_named().into_iter().map(move |it| {
            let expected = Some(it.outcome);
            Recipient {
                delivered: Delivered { outcome: Outcome::Forwarded, ..it },
                expected,
                shard,
            }
        })
    });
    let (mut all, mut forwarded) = (Vec::from_iter(here.chain(remote)), 0);
    all.sort_by_key(|it| (it.delivered.outcome, it.expected));
    all.retain(|it| {
        let is_forwarded = it.delivered.outcome == Outcome::Forwarded;
        forwarded += usize::from(is_forwarded);
        !is_forwarded || forwarded <= Receipt::NAMED
    });
    all
}

/// Asks the shards other than the first that have a subscriber.
async fn ask_elsewhere(
    shards: &Shards,
    question: Foretell,
) -> Result<(Vec<OnShard<Receipt>>, Missing), ApiError> {
    if shards.count()?.get() == 1 {
        return Ok(Default::default());
    }
    let topic = question.topic.clone();
    let route = move |it: LoopView<'_>| {
        it.broker.operate().shards_for(TopicName::from_checked(topic.as_bytes()))
    };
    let whom = shards.first().ask(route).await?;
    Ok(shards.ask_each(whom, question).await.split())
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Foretell {
    topic: String,
    qos: u8,
    payload_len: usize,
}

impl Foretell {
    fn qos(&self) -> Result<QoS, ApiError> {
        QoS::try_from(self.qos).map_err(|_| ApiError::invalid("`qos` must be 0, 1 or 2"))
    }
}

impl Question for Foretell {
    const NAME: &str = "foretell";
    type Answer = OnShard<Receipt>;

    async fn answer(self, visit: &Visit) -> Result<Self::Answer, ApiError> {
        let foretell = move |it: LoopView<'_>| {
            let topic = TopicName::new(self.topic.as_bytes())?;
            Ok::<_, ApiError>(it.broker.operate().foretell(topic, self.qos()?, self.payload_len))
        };
        Ok(visit.label(visit.event_loop().ask(foretell).await??))
    }
}

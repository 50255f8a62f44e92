//! A day of the overview's figures, and the events of that day.
//!
//! Each node of a cluster keeps the whole cluster's, so that they outlast the failovers that they
//! tell of.

mod minutes;

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::Query;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

use self::minutes::{Minutes, Reading};
use super::error::{ApiError, Params, Reply};
use super::shards::{Missing, Question, Visit};
use super::{AdminState, State};
use crate::broker::ops::{Event, EventKind, EventLog};
use crate::clock::unix_millis;
use crate::server::LoopView;
use crate::shards::ShardSet;

/// How often the shards are read.
const INTERVAL: Duration = Duration::from_secs(10);
const DAY: u64 = 24 * 3600 * 1000;
const EVENTS_OF_A_KIND: usize = 500;
/// Events are asked for again for this many milliseconds, since the nodes' clocks differ.
const OVERLAP: u64 = 10 * 60 * 1000;

/// The lock is held throughout a reading, so that the readings are taken in order.
#[derive(Default)]
pub(super) struct History(Mutex<Recorded>);

#[derive(Default)]
struct Recorded {
    minutes: Minutes,
    events: EventLog<EVENTS_OF_A_KIND>,
    /// When every shard last answered.
    complete_at: u64,
    answered: ShardSet,
    missing: Missing,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SinceParam {
    #[serde(default)]
    since: u64,
}

/// Reads the shards for as long as the runtime lasts.
pub(super) async fn keep(shared: Arc<AdminState>) {
    let text = match shared.broker.node_name() {
        Some(node) => format!("The node {node} has started, and its history begins here."),
        None => "The broker has started, and its history begins here.".into(),
    };
    shared.history.0.lock().await.events.add(Event::new(EventKind::Start, shared.started_at, text));
    loop {
        drop(read(&shared).await);
        tokio::time::sleep(INTERVAL).await;
    }
}

pub(super) async fn figures(shared: State, params: Params<SinceParam>) -> Reply<Value> {
    let Query(SinceParam { since }) = params?;
    let recorded = read(&shared).await;
    let mut answer = json!({ "step": minutes::STEP, "items": recorded.minutes.since(since) });
    recorded.missing.note_in(&mut answer);
    Ok(Json(answer))
}

pub(super) async fn events(shared: State, params: Params<SinceParam>) -> Reply<Value> {
    let Query(SinceParam { since }) = params?;
    let (recorded, since) = (read(&shared).await, since.max(unix_millis().saturating_sub(DAY)));
    let mut answer = json!({ "items": recorded.events.since(since) });
    recorded.missing.note_in(&mut answer);
    Ok(Json(answer))
}

async fn read(shared: &AdminState) -> MutexGuard<'_, Recorded> {
    let mut recorded = shared.history.0.lock().await;
    let since = recorded.complete_at.saturating_sub(OVERLAP);
    let (mut readings, mut missing) = (Vec::new(), Missing::default());
    for (shard, answer) in shared.shards.ask_all(TakeReading { since }).await {
        match answer {
            Ok((reading, events)) => {
                readings.push((shard, reading));
                events.into_iter().for_each(|event| recorded.events.add(event));
            }
            Err(error) => {
                // A shard that gets no new owner would otherwise leave no event.
                if recorded.answered.contains(shard) && shared.shards.is_cluster() {
                    let text = format!("Shard {shard} does not answer this node: {}.", error.1);
                    recorded.events.add(Event::new(EventKind::Failover, unix_millis(), text));
                }
                missing.add(shard, error);
            }
        }
    }
    // A node that owns no shard has its reloads only in its front loop.
    if shared.shards.is_cluster() {
        let own = shared.shards.front().ask(move |it| it.broker.inspect().events(since)).await;
        own.into_iter().flatten().for_each(|event| recorded.events.add(event));
    }
    let now = unix_millis();
    recorded.answered = readings.iter().map(|&(shard, _)| shard).collect();
    recorded.minutes.add(readings, missing.is_empty(), (Instant::now(), now));
    if missing.is_empty() {
        recorded.complete_at = now;
    }
    recorded.missing = missing;
    recorded
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct TakeReading {
    since: u64,
}

impl Question for TakeReading {
    const NAME: &str = "take_reading";
    type Answer = (Reading, Vec<Event>);

    async fn answer(self, visit: &Visit) -> Result<Self::Answer, ApiError> {
        let look = move |it: LoopView<'_>| {
            let broker = it.broker.inspect();
            (Reading::new(broker.epoch(), &broker.stats()), broker.events(self.since))
        };
        visit.event_loop().ask(look).await
    }
}

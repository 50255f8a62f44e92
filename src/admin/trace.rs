//! A trace as a stream of JSON lines.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::Query;
use axum::http::header;
use axum::response::IntoResponse;
use http_body_util::channel::{Channel, Sender};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::Semaphore;

use super::error::{ApiError, Params};
use super::guard::Authorization;
use super::scope::FilterParam;
use super::shards::{Answers, Question, Rounds, Visit};
use super::{AdminState, State};
use crate::broker::ops::{Subject, Trace, TraceLine};
use crate::shards::ShardId;

const MAX_TRACES: usize = 8;
/// How many of them a token with less power cannot take, so that the operator can always trace.
const RESERVED_TRACES: usize = 2;
const INTERVAL: Duration = Duration::from_millis(100);
/// A blank line after this much silence keeps proxies waiting, and finds a viewer that has gone.
const HEARTBEAT: Duration = Duration::from_secs(15);

pub(super) struct TraceSlots {
    free: Arc<Semaphore>,
}

impl Default for TraceSlots {
    fn default() -> Self {
        Self { free: Arc::new(Semaphore::new(MAX_TRACES)) }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TraceParams {
    client: Option<String>,
    filter: Option<FilterParam>,
}

pub(super) async fn stream(
    shared: State,
    Extension(authorization): Extension<Authorization>,
    params: Params<TraceParams>,
) -> Result<impl IntoResponse, ApiError> {
    let scope = authorization.scope();
    let (whom, followed) = match params? {
        // Only a client's own shard sees its packets, or knows which messages are from it.
        Query(TraceParams { client: Some(id), filter: None }) => {
            scope.check_clients()?;
            (shared.shards.count()?.shard_of(&id).into(), Followed::Client(id))
        }
        Query(TraceParams { client: None, filter: Some(filter) }) => {
            scope.check_filter(&filter)?;
            (shared.shards.count()?.all(), Followed::Filter(filter))
        }
        _ => return Err(ApiError::invalid("a trace needs either `client` or `filter`")),
    };
    if scope.is_limited() && shared.traces.free.available_permits() <= RESERVED_TRACES {
        let why =
            format!("the last {RESERVED_TRACES} of {MAX_TRACES} traces are for the admin token");
        return Err(ApiError::unavailable(why));
    }
    let busy = |_| ApiError::unavailable(format!("at most {MAX_TRACES} traces can run at once"));
    let slot = Arc::clone(&shared.traces.free).try_acquire_owned().map_err(busy)?;
    let question = CollectLines { followed, hides_clients: scope.filter().is_some() };
    let rounds = Rounds::new(&shared.shards, whom, question);
    let (sender, body) = Channel::new(1);
    // Run in a task, which unlike this handler is not dropped halfway when the viewer leaves.
    tokio::spawn(async move {
        relay(&shared, &authorization, rounds, sender).await;
        drop(slot);
    });
    // Without the second header, nginx holds the lines back until its buffer is full.
    let headers =
        [(header::CONTENT_TYPE.as_str(), "application/x-ndjson"), ("x-accel-buffering", "no")];
    Ok((headers, Body::new(body)))
}

/// Ends when the viewer or a single broker's loop has gone, or the viewer's token has been
/// withdrawn. While the viewer does not read, nothing is collected.
async fn relay(
    shared: &AdminState,
    authorization: &Authorization,
    mut rounds: Rounds<CollectLines>,
    mut viewer: Sender<Bytes>,
) -> Option<()> {
    let (mut last_word, mut outages) = (None::<Instant>, Outages::default());
    loop {
        let answers = rounds.next().await;
        authorization.is_valid(shared).then_some(())?;
        let now = crate::clock::unix_millis();
        let mut text = String::new();
        if last_word.is_none() {
            text += &remark(now, "started", "");
        }
        text += &outages.merge(answers, now, authorization.scope().filter().is_some());
        (shared.shards.is_cluster() || outages.0.is_empty()).then_some(())?;
        if text.is_empty() && last_word.is_some_and(|at| at.elapsed() >= HEARTBEAT) {
            text.push('\n');
        }
        if !text.is_empty() {
            last_word = Some(Instant::now());
        }
        viewer.send_data(text.into()).await.ok()?;
        tokio::time::sleep(INTERVAL).await;
    }
}

/// The shards that a trace has lost, each with since when.
#[derive(Default)]
struct Outages(BTreeMap<ShardId, u64>);

impl Outages {
    /// The lines of a round by their times, and then a line for each gap. A cause names nodes, and
    /// so may have to be hidden.
    fn merge(&mut self, answers: Answers<Lines>, now: u64, hides_causes: bool) -> String {
        let (mut all, mut gaps) = (Vec::new(), String::new());
        let span = |since| now.saturating_sub(since).max(1);
        for (shard, answer) in answers {
            match answer {
                Ok(Lines { lines, lost_since }) => {
                    all.extend(lines);
                    if let Some(span) = self.0.remove(&shard).map(span) {
                        let detail = format!("shard {shard} is traced again, after {span} ms");
                        gaps += &remark(now, "lost", &detail);
                    }
                    if let Some(at) = lost_since {
                        let why = "they came faster than they were read";
                        let detail = format!("lines are missing for {} ms: {why}", span(at));
                        gaps += &remark(at, "lost", &detail);
                    }
                }
                Err(_) if self.0.contains_key(&shard) => {}
                Err(ApiError(_, cause)) => {
                    self.0.insert(shard, now);
                    let cause = if hides_causes { "it does not answer" } else { &cause };
                    let detail = format!("the lines of shard {shard} are missing, as {cause}");
                    gaps += &remark(now, "lost", &detail);
                }
            }
        }
        all.sort_by_key(|&(at, _)| at);
        all.iter().flat_map(|(_, line)| [line.get(), "\n"]).chain([&*gaps]).collect()
    }
}

/// A line about the trace itself.
fn remark(at: u64, event: &str, detail: &str) -> String {
    format!("{}\n", json!({ "at": at, "event": event, "detail": detail }))
}

/// Starts a trace, or collects its lines. The trace ends with the visit.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct CollectLines {
    followed: Followed,
    hides_clients: bool,
}

#[derive(Clone, Deserialize, Serialize)]
enum Followed {
    Client(String),
    Filter(FilterParam),
}

#[derive(Deserialize, Serialize)]
pub(super) struct Lines {
    /// Each line has its time beside it.
    lines: Vec<(u64, Box<RawValue>)>,
    lost_since: Option<u64>,
}

impl Question for CollectLines {
    const NAME: &str = "collect_lines";
    type Answer = Lines;

    async fn answer(self, visit: &Visit) -> Result<Lines, ApiError> {
        let subject = match &self.followed {
            Followed::Client(id) => Subject::client(id),
            Followed::Filter(filter) => Subject::filter(filter.as_str())?,
        };
        let id = visit.id();
        visit.end_with(|it, id| it.broker.operate().stop_trace(id));
        let Trace { mut lines, lost_since } =
            visit.event_loop().ask(move |it| it.broker.operate().trace(id, &subject)).await?;
        if self.hides_clients {
            lines.iter_mut().for_each(hide_clients);
        }
        let encode = |line: TraceLine| {
            (line.at, to_raw_value(&visit.label(line)).expect("every key is text"))
        };
        Ok(Lines { lines: lines.into_iter().map(encode).collect(), lost_since })
    }
}

/// Leaves what a line says of its message. The detail may name a client or its limits.
fn hide_clients(line: &mut TraceLine) {
    (line.client, line.group, line.publisher) = (None, None, None);
    line.detail.clear();
}

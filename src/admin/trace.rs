//! A trace as a stream of JSON lines.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::Query;
use axum::http::header;
use axum::response::IntoResponse;
use http_body_util::channel::{Channel, Sender};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Semaphore;

use super::error::{ApiError, Params};
use super::guard::Authorization;
use super::scope::FilterParam;
use super::{AdminState, State};
use crate::broker::ops::{Subject, Trace, TraceLine};

const MAX_TRACES: usize = 8;
/// How many of them a token with less power cannot take, so that the operator can always trace.
const RESERVED_TRACES: usize = 2;
const INTERVAL: Duration = Duration::from_millis(100);
/// A blank line after this much silence keeps proxies waiting, and finds a viewer that has gone.
const HEARTBEAT: Duration = Duration::from_secs(15);

pub(super) struct TraceSlots {
    free: Arc<Semaphore>,
    last_id: AtomicU64,
}

impl Default for TraceSlots {
    fn default() -> Self {
        Self { free: Arc::new(Semaphore::new(MAX_TRACES)), last_id: AtomicU64::new(0) }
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
    let subject = match params? {
        Query(TraceParams { client: Some(id), filter: None }) => {
            scope.check_clients()?;
            Subject::client(&id)
        }
        Query(TraceParams { client: None, filter: Some(filter) }) => {
            scope.check_filter(&filter)?;
            Subject::filter(filter.as_str())?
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
    let id = shared.traces.last_id.fetch_add(1, Ordering::Relaxed);
    let (sender, body) = Channel::new(1);
    // Run in a task, which unlike this handler is not dropped halfway when the viewer leaves.
    tokio::spawn(async move {
        relay(&shared, &authorization, id, Arc::new(subject), sender).await;
        shared.event_loop.ask_until_done(move |it| it.broker.operate().stop_trace(id)).await;
        drop(slot);
    });
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::new(body)))
}

/// Ends when the viewer or the loop has gone, or the viewer's token has been withdrawn. While the
/// viewer does not read, nothing is collected.
async fn relay(
    shared: &AdminState,
    authorization: &Authorization,
    id: u64,
    subject: Arc<Subject>,
    mut viewer: Sender<Bytes>,
) -> Option<()> {
    let mut last_word = None::<Instant>;
    loop {
        let subject = Arc::clone(&subject);
        let Trace { mut lines, lost_since } =
            shared.event_loop.ask(move |it| it.broker.operate().trace(id, &subject)).await.ok()?;
        authorization.is_valid(shared).then_some(())?;
        if authorization.scope().filter().is_some() {
            lines.iter_mut().for_each(hide_clients);
        }
        let now = crate::clock::unix_millis();
        let started =
            last_word.is_none().then(|| json!({ "at": now, "event": "started", "detail": "" }));
        let lost = lost_since.map(|at| {
            let span = now.saturating_sub(at).max(1);
            let detail =
                format!("lines are missing for {span} ms: they came faster than they were read");
            json!({ "at": at, "event": "lost", "detail": detail })
        });
        let lines = lines.iter().map(serde_json::to_string);
        let lines = started
            .iter()
            .map(serde_json::to_string)
            .chain(lines)
            .chain(lost.iter().map(serde_json::to_string));
        let mut text: String = lines.flatten().map(|line| line + "\n").collect();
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

/// Leaves what a line says of its message. The detail may name a client or its limits.
fn hide_clients(line: &mut TraceLine) {
    (line.client, line.group, line.publisher) = (None, None, None);
    line.detail.clear();
}

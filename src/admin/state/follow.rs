//! A filter's retained messages and all that then happens under it, as server-sent events.
//!
//! The events have no ids, since a stream cannot be resumed: each begins with the present state.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::http::{Uri, header};
use axum::response::IntoResponse;
use futures_util::stream::try_unfold;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};

use super::json::Output;
use super::{reader, target};
use crate::admin::State;
use crate::admin::error::ApiError;
use crate::admin::guard::Authorization;
use crate::admin::scope::FilterParam;
use crate::admin::shards::Visit;
use crate::broker::ops::{DatedMessage, FollowError, Next, Update, Updates};
use crate::server::LoopView;

/// A follower that keeps up asks the loop at most this often, so a busy filter is taken in batches.
const SPACING: Duration = Duration::from_millis(5);
/// How often it asks while the other shards store its filter.
const ANNOUNCEMENT_CHECK: Duration = Duration::from_millis(20);
/// How often it asks unwoken, which finds a loop that has ended.
const LOOP_CHECK: Duration = Duration::from_secs(1);
/// A comment after this much silence keeps proxies waiting, and finds a reader that has gone.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// The loop is asked for updates only when the last have been sent, so a slow reader holds one
/// slice, and falls behind in the loop's bounded log.
struct Follower {
    visit: Visit,
    filter: FilterParam,
    wakeup: Arc<Wakeup>,
    output: Output,
    /// `None` once the stream's last event has been written.
    next: Option<Next>,
    is_ready: bool,
    asked_at: Instant,
    sent_at: Instant,
}

#[derive(Default)]
struct Wakeup(Notify);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

pub(super) async fn follow(
    shared: State,
    Extension(caller): Extension<Authorization>,
    uri: Uri,
) -> Result<impl IntoResponse, ApiError> {
    let mut follower = Follower {
        filter: target::filter(&uri, caller.scope())?,
        visit: reader(&shared),
        wakeup: Arc::default(),
        output: Output::default(),
        next: Some(Next::Now),
        is_ready: false,
        asked_at: Instant::now(),
        sent_at: Instant::now(),
    };
    let (id, filter) = (follower.visit.id(), follower.filter.clone());
    let waker = Waker::from(Arc::clone(&follower.wakeup));
    let begin = move |it: LoopView<'_>| it.broker.operate().follow(id, filter.get(), waker);
    follower.visit.event_loop().ask(begin).await?.map_err(|why| match why {
        FollowError::TooDeep(_) => ApiError::invalid(why),
        _ => ApiError::unavailable(why),
    })?;
    follower.output.push("retry: 1000\n\n");
    // Without the second header, nginx holds the events back until its buffer is full.
    let headers =
        [(header::CONTENT_TYPE.as_str(), "text/event-stream"), ("x-accel-buffering", "no")];
    Ok((headers, Body::from_stream(try_unfold(follower, Follower::next_chunk))))
}

impl Follower {
    async fn next_chunk(mut self) -> Result<Option<(Bytes, Self)>, Infallible> {
        loop {
            if let Some(chunk) = self.output.next_chunk() {
                self.sent_at = Instant::now();
                return Ok(Some((chunk, self)));
            }
            let Some(next) = self.next else { return Ok(None) };
            self.wait(next).await;
            match self.ask().await {
                Ok(updates) => self.add(updates),
                Err(ApiError(_, why)) => {
                    self.add_event("lost", &json!({ "error": why }));
                    self.next = None;
                }
            }
        }
    }

    async fn wait(&self, next: Next) {
        match next {
            Next::Now => {}
            Next::Soon => sleep_until(self.asked_at + ANNOUNCEMENT_CHECK).await,
            Next::WhenWoken => {
                _ = timeout(LOOP_CHECK, self.wakeup.0.notified()).await;
                if self.asked_at.elapsed() < SPACING {
                    sleep_until(self.asked_at + SPACING).await;
                }
            }
        }
    }

    async fn ask(&mut self) -> Result<Updates, ApiError> {
        let (id, filter) = (self.visit.id(), self.filter.clone());
        self.asked_at = Instant::now();
        let take = move |it: LoopView<'_>| it.broker.operate().updates(id, filter.get());
        self.visit.event_loop().ask(take).await?.map_err(ApiError::unavailable)
    }

    fn add(&mut self, Updates { items, next }: Updates) {
        if items.is_empty() && self.sent_at.elapsed() >= KEEP_ALIVE {
            self.output.push(":\n\n");
        }
        for update in items {
            match update {
                Update::Retained(message) => self.add_message(message, true),
                Update::Published(message) => self.add_message(message, false),
                Update::Deleted(topic) => self.add_event("delete", &json!({ "topic": topic })),
            }
        }
        if next == Next::WhenWoken && !std::mem::replace(&mut self.is_ready, true) {
            self.add_event("ready", &json!({}));
        }
        self.next = Some(next);
    }

    fn add_message(&mut self, message: DatedMessage, is_retained: bool) {
        self.output.push("data: ");
        self.output.push_message(message, is_retained);
        self.output.push("\n\n");
    }

    fn add_event(&mut self, name: &str, data: &Value) {
        self.output.push(format!("event: {name}\ndata: {data}\n\n"));
    }
}

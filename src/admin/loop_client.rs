//! Asking the loop, one question at a time.

use std::time::Duration;

use tokio::sync::{Mutex, oneshot};
use tokio::time::{sleep, timeout};

use super::error::ApiError;
use crate::broker::ops::Done;
use crate::server::{Handle, LoopTask, LoopView};
use crate::shards::ShardId;

/// How long the loop, or the disk, may take to answer.
const TIMEOUT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(2);

pub(super) struct LoopClient {
    /// The lock is held until the answer, so that a turn of the loop has at most one question.
    broker: Mutex<Handle>,
}

impl LoopClient {
    pub(super) fn new(broker: Handle) -> Self {
        Self { broker: Mutex::new(broker) }
    }

    /// Has the loop run `step`, which must be bounded, on the broker that has the sessions.
    pub(super) async fn ask<T: Send + 'static>(
        &self,
        step: impl FnOnce(LoopView<'_>) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        self.ask_on(Some(ShardId::FIRST), step).await
    }

    /// As [`ask`](Self::ask), for a step that the empty broker of a cluster's standby can do too.
    pub(super) async fn ask_any<T: Send + 'static>(
        &self,
        step: impl FnOnce(LoopView<'_>) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        self.ask_on(None, step).await
    }

    async fn ask_on<T: Send + 'static>(
        &self,
        shard: Option<ShardId>,
        step: impl FnOnce(LoopView<'_>) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let (answer, answered) = oneshot::channel();
        let mut task: LoopTask = Box::new(move |view| {
            // A request that was told it had failed must not take effect later.
            if !answer.is_closed() {
                _ = answer.send(step(view));
            }
        });
        let exchange = async {
            let broker = self.broker.lock().await;
            while let Err(returned) = match shard {
                Some(shard) => broker.submit_to(shard, task),
                None => broker.submit(task),
            } {
                task = returned;
                sleep(RETRY).await;
            }
            answered.await.ok()
        };
        let answer = timeout(TIMEOUT, exchange).await.ok().flatten();
        answer.ok_or_else(|| ApiError::unavailable("the broker's loop does not answer"))
    }

    /// As [`ask`](Self::ask), for a step that nobody waits for and that must not be skipped.
    pub(super) async fn ask_until_done(
        &self,
        step: impl Fn(LoopView<'_>) + Clone + Send + 'static,
    ) {
        while self.ask_any(step.clone()).await.is_err() {
            sleep(TIMEOUT).await;
        }
    }

    /// The outcome of an action, once a crash can no longer take it back.
    pub(super) async fn await_durable<T>(
        &self,
        Done { outcome, ticket }: Done<T>,
    ) -> Result<T, ApiError> {
        let stored = async {
            while !self.ask(move |it| it.broker.inspect().is_durable(ticket)).await? {
                sleep(RETRY).await;
            }
            Ok(outcome)
        };
        let late = |_| ApiError::unavailable("it was done, but the store has not yet confirmed it");
        timeout(TIMEOUT, stored).await.map_err(late)?
    }
}

//! Asking one loop, one question at a time.

use std::sync::Arc;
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

#[derive(Clone)]
pub(super) struct LoopClient {
    /// The lock is held until the answer, so that a turn of the loop has at most one question.
    broker: Arc<Mutex<Handle>>,
    shard: Option<ShardId>,
}

impl LoopClient {
    /// A client of a shard's loop on this node or, with `None`, of the loop that has the listeners.
    pub(super) fn new(broker: Handle, shard: Option<ShardId>) -> Self {
        Self { broker: Arc::new(Mutex::new(broker)), shard }
    }

    /// The loop's shard, if the loop is one of a cluster's shards.
    pub(super) fn shard(&self) -> Option<ShardId> {
        self.shard
    }

    /// Has the loop run `step`, which must be bounded.
    pub(super) async fn ask<T: Send + 'static>(
        &self,
        step: impl FnOnce(LoopView<'_>) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        self.ask_if_running(step).await?.ok_or_else(|| match self.shard {
            Some(shard) => ApiError::unavailable(format!("shard {shard} has just lost its owner")),
            None => self.silence(),
        })
    }

    /// As [`ask`](Self::ask), but `None` if the loop has ended, as a shard's does when it moves.
    pub(super) async fn ask_if_running<T: Send + 'static>(
        &self,
        step: impl FnOnce(LoopView<'_>) -> T + Send + 'static,
    ) -> Result<Option<T>, ApiError> {
        let (answer, answered) = oneshot::channel();
        let mut task: LoopTask = Box::new(move |view| {
            // A request that was told it had failed must not take effect later.
            if !answer.is_closed() {
                _ = answer.send(step(view));
            }
        });
        let exchange = async {
            let broker = self.broker.lock().await;
            while let Err(returned) = self.submit(&broker, task) {
                task = returned;
                sleep(RETRY).await;
            }
            answered.await.ok()
        };
        timeout(TIMEOUT, exchange).await.map_err(|_| self.silence())
    }

    /// As [`ask`](Self::ask), for a step that nobody waits for and that must not be skipped while
    /// the loop runs.
    pub(super) async fn ask_until_done(
        &self,
        step: impl Fn(LoopView<'_>) + Clone + Send + 'static,
    ) {
        while self.ask_if_running(step.clone()).await.is_err() {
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

    /// Succeeds if this node still owns the loop's shard, and comes before any change. A deposed
    /// owner could report success for an action that finds nothing to change in its outdated state,
    /// and so has nothing to append.
    pub(super) async fn confirm_owner(&self) -> Result<(), ApiError> {
        if self.shard.is_none() {
            return Ok(());
        }
        let asked = self.ask(|it| it.broker.operate().confirm()).await?;
        let stalled =
            |_| ApiError::unavailable("nothing was done, as the owner cannot append to the stream");
        self.await_durable(asked).await.map_err(stalled)
    }

    fn submit(&self, broker: &Handle, task: LoopTask) -> Result<(), LoopTask> {
        match self.shard {
            Some(shard) => broker.submit_to(shard, task),
            None => broker.submit(task),
        }
    }

    fn silence(&self) -> ApiError {
        ApiError::unavailable(match self.shard {
            Some(shard) => format!("the loop of shard {shard} does not answer"),
            None => "the broker's loop does not answer".into(),
        })
    }
}

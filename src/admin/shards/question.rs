//! What one shard can be asked, and what it has with which to answer.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::admin::error::ApiError;
use crate::admin::loop_client::LoopClient;
use crate::server::LoopView;
use crate::shards::ShardId;

/// A question for one shard. The node that asks has checked the caller's token.
///
/// Questions and answers cross between nodes as JSON. Nodes of two releases meet during an upgrade,
/// so a field may be added only if it may be ignored and may be absent.
pub(in crate::admin) trait Question:
    Clone + Serialize + DeserializeOwned + Send + Sync + 'static
{
    /// Tells the questions apart in a tunnel.
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    const NAME: &str;
    /// Whether answering changes the broker's state.
    const IS_ACTION: bool = false;
    type Answer: Serialize + DeserializeOwned + Send + 'static;

    /// Runs on the shard's own node.
    fn answer(self, visit: &Visit) -> impl Future<Output = Result<Self::Answer, ApiError>> + Send;
}

/// One asker's use of a shard on this node. What the asker has started there ends with the visit,
/// and so also when the asker's node dies.
pub(in crate::admin) struct Visit {
    event_loop: LoopClient,
    id: u64,
    last_step: OnceLock<fn(LoopView<'_>, u64)>,
}

/// A report, with the shard that it comes from if the broker is in a cluster.
#[derive(Deserialize, Serialize)]
pub(in crate::admin) struct OnShard<T> {
    #[serde(flatten)]
    report: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    shard: Option<ShardId>,
}

impl Visit {
    pub(in crate::admin) fn new(event_loop: LoopClient) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { event_loop, id: NEXT_ID.fetch_add(1, Ordering::Relaxed), last_step: OnceLock::new() }
    }

    pub(in crate::admin) fn event_loop(&self) -> &LoopClient {
        &self.event_loop
    }

    /// A number that no other visit in this process has.
    pub(in crate::admin) fn id(&self) -> u64 {
        self.id
    }

    /// Has the loop run `step`, with the visit's id, when the visit ends. Only the first counts.
    pub(in crate::admin) fn end_with(&self, step: fn(LoopView<'_>, u64)) {
        self.last_step.get_or_init(|| step);
    }

    pub(in crate::admin) fn label<T>(&self, report: T) -> OnShard<T> {
        OnShard { report, shard: self.event_loop.shard() }
    }

    pub(super) async fn answer<Q: Question>(&self, question: Q) -> Result<Q::Answer, ApiError> {
        if Q::IS_ACTION {
            self.event_loop.confirm_owner().await?;
        }
        question.answer(self).await
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        if let Some(step) = self.last_step.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let (event_loop, id) = (self.event_loop.clone(), self.id);
            runtime.spawn(async move { event_loop.ask_until_done(move |it| step(it, id)).await });
        }
    }
}

impl<T> OnShard<T> {
    pub(in crate::admin) fn report(&self) -> &T {
        &self.report
    }

    pub(in crate::admin) fn into_report(self) -> T {
        self.report
    }

    pub(in crate::admin) fn shard(&self) -> Option<ShardId> {
        self.shard
    }
}

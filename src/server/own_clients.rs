//! The clients that a broker runs by itself.

use crate::bridge::Bridge;
#[cfg(feature = "cluster")]
use crate::broker::{Part, WebhookPart};
#[cfg(feature = "cluster")]
use crate::shards::{ShardCount, ShardId};
use crate::webhook::PreparedWebhook;

/// The bridges and webhooks of one configuration, whose files have been checked.
#[derive(Debug, Default)]
pub(super) struct OwnClients {
    pub(super) bridges: Vec<Bridge>,
    pub(super) webhooks: Vec<PreparedWebhook>,
}

#[cfg(feature = "cluster")]
impl OwnClients {
    /// Those whose sessions are in this shard. Each thus runs once in a cluster.
    pub(super) fn of_shard(&self, shard: ShardId, count: ShardCount) -> Self {
        let is_here = |client_id: String| count.shard_of(&client_id) == shard;
        let bridges = self.bridges.iter().filter(|it| is_here(Part::Queue.id(&it.name)));
        let webhooks = self.webhooks.iter().filter(|it| is_here(WebhookPart::Queue.id(it.name())));
        Self { bridges: bridges.cloned().collect(), webhooks: webhooks.cloned().collect() }
    }
}

//! Finding each shard, and putting a question to one or to several.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::answers::{Answers, Missing};
use super::link::Link;
use super::question::{Question, Visit};
#[cfg(feature = "cluster")]
use super::remote::{IdleTunnels, Remote, await_failover};
use crate::admin::error::ApiError;
use crate::admin::loop_client::LoopClient;
use crate::server::Handle;
use crate::shards::{ShardCount, ShardId, ShardSet};

#[derive(Clone)]
pub(in crate::admin) struct Shards(Arc<Directory>);

struct Directory {
    #[cfg(feature = "cluster")]
    broker: Handle,
    front: LoopClient,
    /// A client for every shard that could run here. This is empty on a single broker.
    loops: Vec<LoopClient>,
    #[cfg(feature = "cluster")]
    idle: IdleTunnels,
}

impl Shards {
    pub(in crate::admin) fn new(broker: &Handle) -> Self {
        #[cfg(feature = "cluster")]
        let is_node = broker.is_node();
        #[cfg(not(feature = "cluster"))]
        let is_node = false;
        let shards = (0..).map_while(ShardId::new).filter(|_| is_node);
        Self(Arc::new(Directory {
            #[cfg(feature = "cluster")]
            broker: broker.clone(),
            front: LoopClient::new(broker.clone(), None),
            loops: shards.map(|shard| LoopClient::new(broker.clone(), Some(shard))).collect(),
            #[cfg(feature = "cluster")]
            idle: IdleTunnels::default(),
        }))
    }

    pub(in crate::admin) fn is_cluster(&self) -> bool {
        !self.0.loops.is_empty()
    }

    /// This fails on a node that has not yet learnt the count.
    pub(in crate::admin) fn count(&self) -> Result<ShardCount, ApiError> {
        #[cfg(feature = "cluster")]
        if self.is_cluster() {
            let count = self.0.broker.node().and_then(|node| node.shard_count());
            return count
                .ok_or_else(|| ApiError::unavailable("the cluster's streams have not been found"));
        }
        Ok(ShardCount::ONE)
    }

    /// The shards that are known to be down, without asking any.
    pub(in crate::admin) fn down(&self) -> Missing {
        #[cfg(feature = "cluster")]
        if let Some(node) = self.0.broker.node() {
            let mut missing = Missing::default();
            for shard in node.shard_count().map_or(ShardSet::EMPTY, ShardCount::all).iter() {
                if let Some(cause) = node.outage(shard) {
                    missing.add(shard, ApiError::unavailable(cause));
                }
            }
            return missing;
        }
        Missing::default()
    }

    /// The loop that has the listeners.
    pub(in crate::admin) fn front(&self) -> &LoopClient {
        &self.0.front
    }

    /// The loop of the first shard, for a request that has been passed to that shard's owner.
    pub(in crate::admin) fn first(&self) -> &LoopClient {
        self.loop_of(ShardId::FIRST)
    }

    /// The loops in this process that have sessions.
    pub(in crate::admin) fn local(&self) -> impl Iterator<Item = &LoopClient> {
        self.serving().iter().map(|shard| self.loop_of(shard))
    }

    /// Asks the shard that has a client's session, and waits through a failover as the client would.
    pub(in crate::admin) async fn ask_about<Q: Question>(
        &self,
        client_id: &str,
        question: Q,
    ) -> Result<Q::Answer, ApiError> {
        let shard = self.count()?.shard_of(client_id);
        #[cfg(feature = "cluster")]
        if let Some(node) = self.0.broker.node() {
            await_failover(node, shard).await?;
        }
        self.ask(shard, question).await
    }

    pub(in crate::admin) async fn ask<Q: Question>(
        &self,
        shard: ShardId,
        question: Q,
    ) -> Result<Q::Answer, ApiError> {
        // If an old tunnel were found closed, nobody could say whether the action had been taken.
        #[cfg(feature = "cluster")]
        let idle = (!Q::IS_ACTION).then(|| self.0.idle.take(shard)).flatten().map(Link::Remote);
        #[cfg(not(feature = "cluster"))]
        let idle = None;
        let mut link = match idle {
            Some(link) => link,
            None => self.open(shard).await?,
        };
        let answer = link.ask(question).await?;
        #[cfg(feature = "cluster")]
        if let Link::Remote(remote) = link {
            self.0.idle.put(remote);
        }
        Ok(answer)
    }

    /// Asks these shards all at once. One that is down is not waited for.
    pub(in crate::admin) async fn ask_each<Q: Question>(
        &self,
        shards: ShardSet,
        question: Q,
    ) -> Answers<Q::Answer> {
        let ask = |shard| {
            let (this, question) = (self.clone(), question.clone());
            async move { (shard, this.ask(shard, question).await) }
        };
        Answers::new(JoinSet::from_iter(shards.iter().map(ask)).join_all().await)
    }

    pub(in crate::admin) async fn ask_all<Q: Question>(&self, question: Q) -> Answers<Q::Answer> {
        match self.count() {
            Ok(count) => self.ask_each(count.all(), question).await,
            // This is the one shard that every cluster is known to have.
            Err(unknown) => Answers::new(vec![(ShardId::FIRST, Err(unknown))]),
        }
    }

    pub(super) async fn open(&self, shard: ShardId) -> Result<Link, ApiError> {
        #[cfg(feature = "cluster")]
        if let Some(node) = self.0.broker.node().filter(|_| !self.serving().contains(shard)) {
            return Ok(Link::Remote(Box::new(Remote::open(node, shard).await?)));
        }
        Ok(Link::Local(self.visit(shard)))
    }

    pub(in crate::admin) fn visit(&self, shard: ShardId) -> Visit {
        Visit::new(self.loop_of(shard).clone())
    }

    fn serving(&self) -> ShardSet {
        #[cfg(feature = "cluster")]
        if self.is_cluster() {
            return self.0.broker.node().map_or(ShardSet::EMPTY, |node| node.serving());
        }
        ShardId::FIRST.into()
    }

    fn loop_of(&self, shard: ShardId) -> &LoopClient {
        self.0.loops.get(shard.index()).unwrap_or(&self.0.front)
    }
}

//! NATS: JetStream for the shards' streams, and plain subjects for what the nodes tell each other.

mod api;
mod connect;
mod engine;
mod streams;

use std::sync::{Arc, OnceLock};

use async_nats::Client;
use futures_util::future::join_all;
use tokio::runtime::Handle;

use self::api::Api;
pub(crate) use self::connect::{check_files, check_servers};
pub(crate) use self::engine::ShardEngine;
use self::streams::Streams;
pub(crate) use self::streams::{Replication, SAFE_REPLICAS};
use super::settings::{ClusterName, EngineSettings};
use super::shard::EngineError;
use crate::runtime::SideRuntime;
use crate::shards::{ShardCount, ShardId};

/// A connection to NATS, for one cluster.
pub(crate) struct Nats {
    api: Arc<Api>,
    name: ClusterName,
    /// The shards, once an inspection has found how many there are.
    shards: OnceLock<(ShardCount, Vec<Arc<ShardEngine>>)>,
    runtime: Handle,
    _thread: SideRuntime,
}

impl Nats {
    /// With `is_patient`, servers that cannot be reached are no error, and are tried for as long as
    /// this lives.
    pub(crate) fn connect(
        settings: &EngineSettings,
        is_patient: bool,
    ) -> Result<Self, EngineError> {
        let thread = SideRuntime::new("culex-engine");
        let runtime = thread.handle().map_err(|it| EngineError::Unavailable(it.to_string()))?;
        let api = Arc::new(runtime.block_on(connect::connect(settings, is_patient))?);
        let (name, shards) = (settings.name.clone(), OnceLock::new());
        Ok(Self { api, name, shards, runtime, _thread: thread })
    }

    pub(crate) fn runtime(&self) -> &Handle {
        &self.runtime
    }

    pub(crate) fn client(&self) -> &Client {
        self.api.client()
    }

    /// The subject on which the nodes tell each other how they are.
    pub(crate) fn reports_subject(&self) -> String {
        format!("{}.nodes", self.name)
    }

    /// The subject on which a node is asked to give its shards away.
    pub(crate) fn drain_subject(&self) -> String {
        format!("{}.drain", self.name)
    }

    /// A new engine for a shard, whose streams need not exist.
    pub(crate) fn engine(&self, shard: ShardId) -> ShardEngine {
        ShardEngine::new(
            Arc::clone(&self.api),
            Streams::of(&self.name, shard),
            self.runtime.clone(),
        )
    }

    /// The engines that [`inspect`](Self::inspect) judges, once it has found the cluster.
    pub(crate) fn shards(&self) -> Option<(ShardCount, &[Arc<ShardEngine>])> {
        self.shards.get().map(|(count, engines)| (*count, &**engines))
    }

    /// How many shards the cluster has, unless it has not been made.
    pub(crate) async fn shard_count(&self) -> Result<Option<ShardCount>, EngineError> {
        self.api.check_server()?;
        Streams::of(&self.name, ShardId::FIRST).shard_count(&self.api).await
    }

    /// Inspects the streams of every shard. Of several faults, one that will last is reported.
    pub(crate) async fn inspect(&self) -> Result<Replication, EngineError> {
        let (count, engines) = match self.shards.get() {
            Some(known) => known,
            None => {
                let missing = || Streams::of(&self.name, ShardId::FIRST).missing();
                let count = self.shard_count().await?.ok_or_else(missing)?;
                let engines = count.all().iter().map(|shard| Arc::new(self.engine(shard)));
                self.shards.get_or_init(|| (count, engines.collect()))
            }
        };
        let outcomes = join_all(engines.iter().map(|engine| engine.inspect(*count))).await;
        let unfit = outcomes.iter().find(|it| matches!(it, Err(EngineError::Unfit(_)))).cloned();
        let all = outcomes.into_iter().reduce(|all, next| Ok(all?.join(next?)));
        unfit.or(all).expect("a cluster has a shard")
    }
}

//! A shard's two streams: their names, and the settings under which they lose nothing.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::api::{Api, ApiError};
use crate::cluster::settings::ClusterName;
use crate::cluster::shard::EngineError;
use crate::shards::{ShardCount, ShardId};

/// The fewest replicas that outlive a machine.
pub(crate) const SAFE_REPLICAS: usize = 3;
/// The key in a stream's metadata for how many replicas it was made with.
const REPLICAS_KEY: &str = "culex.replicas";
/// The key for how many shards its cluster has.
const SHARDS_KEY: &str = "culex.shards";
/// The settings that would discard or refuse entries if they were above zero.
const LIMITS: [&str; 5] =
    ["max_age", "max_bytes", "max_msgs", "max_msgs_per_subject", "max_msg_size"];

pub(super) struct Streams(ClusterName, ShardId);

/// How the streams of some shards are replicated.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Replication {
    /// The server that leads each shard's journal.
    #[serde(skip)]
    pub(crate) leaders: Vec<Option<String>>,
    /// The fewest that any stream has.
    pub(crate) replicas: usize,
    /// The servers whose copy of any stream is offline or behind.
    pub(crate) lagging: BTreeSet<String>,
    pub(crate) journal_bytes: u64,
    pub(crate) bases_bytes: u64,
}

impl Replication {
    /// Adds the shards that follow these.
    pub(super) fn join(mut self, next: Self) -> Self {
        self.leaders.extend(next.leaders);
        self.lagging.extend(next.lagging);
        Self {
            replicas: self.replicas.min(next.replicas),
            journal_bytes: self.journal_bytes + next.journal_bytes,
            bases_bytes: self.bases_bytes + next.bases_bytes,
            ..self
        }
    }
}

#[derive(Deserialize)]
struct Info {
    config: Config,
    state: State,
    #[serde(default)]
    cluster: Placement,
}

#[derive(Deserialize)]
struct Config {
    num_replicas: usize,
    #[serde(default)]
    metadata: BTreeMap<String, String>,
    #[serde(flatten)]
    rest: serde_json::Map<String, Value>,
}

#[derive(Deserialize)]
struct State {
    bytes: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Placement {
    leader: Option<String>,
    replicas: Vec<Peer>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Peer {
    name: String,
    current: bool,
    offline: bool,
    /// How many nanoseconds ago the leader last heard from it.
    active: u64,
    lag: u64,
}

impl Streams {
    pub(super) fn of(name: &ClusterName, shard: ShardId) -> Self {
        Self(name.clone(), shard)
    }

    pub(super) fn journal(&self) -> String {
        format!("{}-{}-journal", self.0, self.1)
    }

    pub(super) fn bases(&self) -> String {
        format!("{}-{}-bases", self.0, self.1)
    }

    pub(super) fn entry_subject(&self) -> String {
        format!("{}.{}.journal", self.0, self.1)
    }

    pub(super) fn chunk_subject(&self, base: u64, index: u64) -> String {
        format!("{}.{}.base.{base}.{index}", self.0, self.1)
    }

    /// A stream that exists is left as it is, for an inspection to judge.
    pub(super) async fn create(
        &self,
        api: &Api,
        replicas: usize,
        shards: ShardCount,
    ) -> Result<(), EngineError> {
        let chunks = format!("{}.{}.base.>", self.0, self.1);
        for (name, subject) in [(self.bases(), chunks), (self.journal(), self.entry_subject())] {
            let config = json!({
                "name": name,
                "subjects": [subject],
                "storage": "file",
                "retention": "limits",
                // A limit that is added later then refuses entries, and discards none.
                "discard": "new",
                "deny_delete": true,
                "num_replicas": replicas,
                "metadata": { REPLICAS_KEY: replicas.to_string(), SHARDS_KEY: shards.get().to_string() },
            });
            match api.manage::<Value>("CREATE", &name, &config).await {
                Ok(_) => {}
                Err(error) if error.is_name_in_use() => {}
                Err(error) if error.lacks_servers() => {
                    return Err(EngineError::Unavailable(format!(
                        "{error}; if {replicas} servers are up and this lasts, restart them"
                    )));
                }
                Err(error) if error.is_final() => {
                    return Err(EngineError::Unfit(error.to_string()));
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// How many shards the cluster was made with. `None` if there is no such stream.
    pub(super) async fn shard_count(&self, api: &Api) -> Result<Option<ShardCount>, EngineError> {
        match api.manage::<Info>("INFO", &self.journal(), &json!({})).await {
            Err(error) if error.is_no_stream() => Ok(None),
            outcome => outcome?.config.shard_count().map(Some).ok_or_else(|| {
                EngineError::Unfit(format!("the stream {} has lost its metadata", self.journal()))
            }),
        }
    }

    pub(super) fn missing(&self) -> EngineError {
        missing(&self.journal())
    }

    pub(super) async fn inspect(
        &self,
        api: &Api,
        shards: ShardCount,
    ) -> Result<Replication, EngineError> {
        let (journal, bases) = (info(api, self.journal()).await?, info(api, self.bases()).await?);
        if journal.config.shard_count() != Some(shards) {
            let (stream, count) = (self.journal(), shards.get());
            return Err(EngineError::Unfit(format!(
                "the stream {stream} was not made for {count} shards"
            )));
        }
        let peers = journal.cluster.replicas.iter().chain(&bases.cluster.replicas);
        let lagging = peers.filter(|it| it.lags()).map(|it| it.name.clone()).collect();
        Ok(Replication {
            leaders: vec![journal.cluster.leader],
            replicas: journal.config.num_replicas.min(bases.config.num_replicas),
            lagging,
            journal_bytes: journal.state.bytes,
            bases_bytes: bases.state.bytes,
        })
    }
}

async fn info(api: &Api, stream: String) -> Result<Info, EngineError> {
    let explain =
        |error: ApiError| if error.is_no_stream() { missing(&stream) } else { error.into() };
    let info: Info = api.manage("INFO", &stream, &json!({})).await.map_err(explain)?;
    match info.config.objection() {
        Some(objection) => Err(EngineError::Unfit(format!("the stream {stream} {objection}"))),
        None => Ok(info),
    }
}

fn missing(stream: &str) -> EngineError {
    EngineError::Unavailable(format!(
        "NATS has no stream {stream}; a new cluster needs `culex cluster create`"
    ))
}

impl Config {
    fn shard_count(&self) -> Option<ShardCount> {
        ShardCount::new(self.metadata.get(SHARDS_KEY)?.parse().ok()?)
    }

    fn objection(&self) -> Option<String> {
        let has = |key: &str, value: &str| self.rest.get(key).is_some_and(|it| it == value);
        let is_set = |key: &&str| self.rest.get(*key).and_then(Value::as_i64) > Some(0);
        let asked = self.metadata.get(REPLICAS_KEY).and_then(|it| it.parse().ok());
        let needed = asked.unwrap_or(SAFE_REPLICAS).min(SAFE_REPLICAS);
        if let Some(limit) = LIMITS.into_iter().find(is_set) {
            Some(format!("has a {limit}, which would discard or refuse entries; remove that limit"))
        } else if !has("retention", "limits") {
            Some("has a retention other than `limits`, which would discard entries".into())
        } else if !has("storage", "file") {
            Some("is kept in memory, and needs `file` storage".into())
        } else if self.num_replicas < needed {
            Some(format!("has {} of the {needed} replicas that it needs", self.num_replicas))
        } else {
            None
        }
    }
}

impl Peer {
    /// Under load a replica is always an entry or two behind, which NATS calls not current.
    fn lags(&self) -> bool {
        const MAX_LAG: u64 = 1000;
        const MAX_SILENCE_NANOS: u64 = 5_000_000_000;
        let is_unheard = !self.current && self.active == 0;
        self.offline || is_unheard || self.lag > MAX_LAG || self.active > MAX_SILENCE_NANOS
    }
}

//! A shard's two streams: their names, and the settings under which they lose nothing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::api::Api;
use crate::cluster::settings::ClusterName;
use crate::cluster::shard::EngineError;

/// The fewest replicas that outlive a machine.
pub(crate) const SAFE_REPLICAS: usize = 3;
/// The key in a stream's metadata for how many replicas it was made with.
const REPLICAS_KEY: &str = "culex.replicas";
/// The settings that would discard or refuse entries if they were above zero.
const LIMITS: [&str; 5] =
    ["max_age", "max_bytes", "max_msgs", "max_msgs_per_subject", "max_msg_size"];

pub(super) struct Streams(ClusterName);

/// How a shard's streams are replicated.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Replication {
    /// The server that leads the journal's stream.
    pub(crate) leader: Option<String>,
    pub(crate) replicas: usize,
    /// The servers whose copy of either stream is offline or behind.
    pub(crate) lagging: Vec<String>,
    /// The position of the journal's last entry.
    pub(crate) position: u64,
    pub(crate) journal_bytes: u64,
    pub(crate) bases_bytes: u64,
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
    last_seq: u64,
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
    pub(super) fn of(name: &ClusterName) -> Self {
        Self(name.clone())
    }

    pub(super) fn journal(&self) -> String {
        format!("{}-0-journal", self.0)
    }

    pub(super) fn bases(&self) -> String {
        format!("{}-0-bases", self.0)
    }

    pub(super) fn entry_subject(&self) -> String {
        format!("{}.0.journal", self.0)
    }

    pub(super) fn chunk_subject(&self, base: u64, index: u64) -> String {
        format!("{}.0.base.{base}.{index}", self.0)
    }

    pub(super) fn reports_subject(&self) -> String {
        format!("{}.nodes", self.0)
    }

    /// A stream that exists is left as it is, for an inspection to judge.
    pub(super) async fn create(&self, api: &Api, replicas: usize) -> Result<(), EngineError> {
        let chunks = format!("{}.0.base.>", self.0);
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
                "metadata": { REPLICAS_KEY: replicas.to_string() },
            });
            match api.manage::<Value>("CREATE", &name, &config).await {
                Ok(_) => {}
                Err(error) if error.is_name_in_use() => {}
                Err(error) if error.is_final() => {
                    return Err(EngineError::Unfit(error.to_string()));
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    pub(super) async fn inspect(&self, api: &Api) -> Result<Replication, EngineError> {
        let (journal, bases) = (info(api, self.journal()).await?, info(api, self.bases()).await?);
        let peers = journal.cluster.replicas.iter().chain(&bases.cluster.replicas);
        let mut lagging = Vec::from_iter(peers.filter(|it| it.lags()).map(|it| it.name.clone()));
        lagging.sort();
        lagging.dedup();
        Ok(Replication {
            leader: journal.cluster.leader,
            replicas: journal.config.num_replicas.min(bases.config.num_replicas),
            lagging,
            position: journal.state.last_seq,
            journal_bytes: journal.state.bytes,
            bases_bytes: bases.state.bytes,
        })
    }
}

async fn info(api: &Api, stream: String) -> Result<Info, EngineError> {
    let info: Info = api.manage("INFO", &stream, &json!({})).await.map_err(|error| {
        if !error.is_no_stream() {
            return error.into();
        }
        EngineError::Unavailable(format!(
            "NATS has no stream {stream}; a new cluster needs `culex cluster create`"
        ))
    })?;
    match info.config.objection() {
        Some(objection) => Err(EngineError::Unfit(format!("the stream {stream} {objection}"))),
        None => Ok(info),
    }
}

impl Config {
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

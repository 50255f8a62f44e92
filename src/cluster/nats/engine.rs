//! One shard's streams as its [`Engine`].
//!
//! Each call is one request, made once: only the shard knows what may be repeated. No append has a
//! `Nats-Msg-Id`, with which the repeat of a refused one would be reported as stored.

use std::sync::{Arc, Mutex, PoisonError};

use async_nats::header::{HeaderMap, NATS_EXPECTED_LAST_SEQUENCE};
use bytes::Bytes;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use super::api::{Api, ApiError, Found, Published};
use super::streams::{Replication, Streams};
use crate::cluster::shard::{Engine, EngineError, Stored};
use crate::shards::ShardCount;

/// The streams can be used once they have passed an inspection.
pub(crate) struct ShardEngine {
    api: Arc<Api>,
    streams: Streams,
    /// Why the streams must not be used, as of the last inspection.
    objection: Mutex<Option<EngineError>>,
    runtime: Handle,
}

impl ShardEngine {
    pub(super) fn new(api: Arc<Api>, streams: Streams, runtime: Handle) -> Self {
        let unseen = EngineError::Unavailable("the streams have not been looked at yet".into());
        Self { api, streams, objection: Mutex::new(Some(unseen)), runtime }
    }

    /// Makes the streams that are missing. A node never does, since a stream that has vanished
    /// would come back empty.
    pub(crate) async fn create(
        &self,
        replicas: usize,
        shards: ShardCount,
    ) -> Result<(), EngineError> {
        self.api.check_server()?;
        self.streams.create(&self.api, replicas, shards).await
    }

    /// Checks that the server and the streams would keep what they are given. If they would not,
    /// every call fails until a later inspection passes.
    pub(crate) async fn inspect(&self, shards: ShardCount) -> Result<Replication, EngineError> {
        let outcome = async {
            self.api.check_server()?;
            self.streams.inspect(&self.api, shards).await
        };
        let outcome = outcome.await;
        let mut objection = self.objection.lock().unwrap_or_else(PoisonError::into_inner);
        match (&outcome, &*objection) {
            // An inspection that gets no answer changes no verdict.
            (Err(EngineError::Unavailable(_)), None | Some(EngineError::Unfit(_))) => {}
            _ => *objection = outcome.as_ref().err().cloned(),
        }
        outcome
    }

    fn call<T>(
        &self,
        request: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, EngineError> {
        let objection = self.objection.lock().unwrap_or_else(PoisonError::into_inner).clone();
        objection.map_or_else(|| Ok(self.runtime.block_on(request)?), Err)
    }

    /// Only a stream's leader answers this request, which a follower's count of silence needs.
    fn get(&self, stream: &str, request: Value) -> Result<Option<Stored>, EngineError> {
        self.call(async {
            match self.api.manage::<Found>("MSG.GET", stream, &request).await {
                Err(error) if error.is_no_message() => Ok(None),
                outcome => outcome.and_then(Found::into_stored).map(Some),
            }
        })
    }

    fn purge(&self, stream: &str, before: u64) -> Result<(), EngineError> {
        // To some servers, a position below 2 means every message.
        if before < 2 {
            return Ok(());
        }
        self.call(self.api.manage::<Value>("PURGE", stream, &json!({ "seq": before }))).map(drop)
    }
}

impl Engine for ShardEngine {
    fn append(&self, after: u64, entry: Bytes) -> Result<bool, EngineError> {
        let mut headers = HeaderMap::new();
        headers.insert(NATS_EXPECTED_LAST_SEQUENCE, after.to_string());
        self.call(async {
            match self.api.request(self.streams.entry_subject(), Some(headers), entry).await {
                Ok(Published { seq }) => Ok(seq == after + 1),
                Err(error) if error.is_wrong_last_sequence() => Ok(false),
                Err(error) => Err(error),
            }
        })
    }

    fn read(&self, position: u64) -> Result<Option<Stored>, EngineError> {
        let subject = self.streams.entry_subject();
        self.get(&self.streams.journal(), json!({ "seq": position, "next_by_subj": subject }))
    }

    fn last(&self) -> Result<Option<Stored>, EngineError> {
        self.get(&self.streams.journal(), json!({ "last_by_subj": self.streams.entry_subject() }))
    }

    fn trim(&self, position: u64) -> Result<(), EngineError> {
        self.purge(&self.streams.journal(), position)
    }

    fn put_chunk(&self, base: u64, index: u64, chunk: Bytes) -> Result<u64, EngineError> {
        let request = self.api.request(self.streams.chunk_subject(base, index), None, chunk);
        self.call(request).map(|Published { seq }| seq)
    }

    fn chunk(&self, base: u64, index: u64) -> Result<Option<Bytes>, EngineError> {
        let request = json!({ "last_by_subj": self.streams.chunk_subject(base, index) });
        Ok(self.get(&self.streams.bases(), request)?.map(|stored| stored.bytes))
    }

    fn trim_chunks(&self, position: u64) -> Result<(), EngineError> {
        self.purge(&self.streams.bases(), position)
    }
}

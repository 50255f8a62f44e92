//! NATS JetStream as a shard's [`Engine`].
//!
//! Each call is one request, made once: only the shard knows what may be repeated. No append has a
//! `Nats-Msg-Id`, with which the repeat of a refused one would be reported as stored.

mod api;
mod connect;
mod streams;

use std::sync::{Mutex, PoisonError};

use async_nats::header::{HeaderMap, NATS_EXPECTED_LAST_SEQUENCE};
use bytes::Bytes;
use serde_json::{Value, json};
use tokio::runtime::Handle;

pub(crate) use self::api::Api;
use self::api::{ApiError, Found, Published};
pub(crate) use self::connect::{check_files, check_servers};
use self::streams::Streams;
pub(crate) use self::streams::{Replication, SAFE_REPLICAS};
use super::settings::EngineSettings;
use super::shard::{Engine, EngineError, Stored};
use crate::runtime::SideRuntime;

/// A connection to NATS, and the streams of one shard.
pub(crate) struct Nats {
    api: Api,
    streams: Streams,
    /// Why the streams must not be used, as of the last [inspection](Self::inspect).
    objection: Mutex<Option<EngineError>>,
    runtime: Handle,
    _thread: SideRuntime,
}

impl Nats {
    /// With `is_patient`, servers that cannot be reached are no error, and are tried for as long as
    /// this lives. The streams can be used once they have passed an [inspection](Self::inspect).
    pub(crate) fn connect(
        settings: &EngineSettings,
        is_patient: bool,
    ) -> Result<Self, EngineError> {
        let thread = SideRuntime::new("culex-engine");
        let runtime = thread.handle().map_err(|it| EngineError::Unavailable(it.to_string()))?;
        let api = runtime.block_on(connect::connect(settings, is_patient))?;
        let unseen = EngineError::Unavailable("the streams have not been looked at yet".into());
        let (streams, objection) = (Streams::of(&settings.name), Mutex::new(Some(unseen)));
        Ok(Self { api, streams, objection, runtime, _thread: thread })
    }

    pub(crate) fn runtime(&self) -> &Handle {
        &self.runtime
    }

    pub(crate) fn api(&self) -> &Api {
        &self.api
    }

    /// The subject on which the nodes tell each other how they are.
    pub(crate) fn reports_subject(&self) -> String {
        self.streams.reports_subject()
    }

    /// Makes the streams that are missing. A node never does, since a stream that has vanished
    /// would come back empty.
    pub(crate) async fn create_streams(&self, replicas: usize) -> Result<(), EngineError> {
        self.api.check_server()?;
        self.streams.create(&self.api, replicas).await
    }

    /// Checks that the server and the streams would keep what they are given. If they would not,
    /// every call fails until a later inspection passes.
    pub(crate) async fn inspect(&self) -> Result<Replication, EngineError> {
        let outcome = async {
            self.api.check_server()?;
            self.streams.inspect(&self.api).await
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

impl Engine for Nats {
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

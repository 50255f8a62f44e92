//! Requests to JetStream, and its answers.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use async_nats::connection::State;
use async_nats::header::HeaderMap;
use async_nats::{Client, Request, RequestErrorKind};
use base64ct::{Base64, Encoding};
use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;

use crate::cluster::shard::{EngineError, MAX_MESSAGE, Stored};

/// After an election, the owner's next attempt must come before the followers lose patience.
const TIMEOUT: Duration = Duration::from_millis(1500);
/// A server that answers pings may still be cut off from the others. Once JetStream has been of no
/// use through it for this long, the next is tried.
const USELESS: Duration = Duration::from_secs(4);
/// Earlier servers have let several writers win one compare-and-set.
const OLDEST_SERVER: (i64, i64, i64) = (2, 10, 27);

/// A connection to one server at a time.
pub(super) struct Api {
    client: Client,
    /// What the connection last had to complain of.
    complaint: Arc<Mutex<Option<String>>>,
    /// Since when each request on this connection has failed.
    failing_since: Mutex<Option<Instant>>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ApiError {
    #[error("NATS cannot be reached{}", .0.as_ref().map(|it| format!(": {it}")).unwrap_or_default())]
    Disconnected(Option<String>),
    #[error("NATS has not answered in {TIMEOUT:?}")]
    TimedOut,
    #[error("JetStream is not enabled, or the stream has no leader")]
    NoResponders,
    #[error("NATS says: {}", .0.description)]
    Refused(Refusal),
    #[error("{0}")]
    Other(String),
}

#[derive(Debug, Deserialize)]
pub(super) struct Refusal {
    #[serde(default)]
    err_code: u32,
    #[serde(default)]
    description: String,
}

#[derive(Deserialize)]
pub(super) struct Published {
    pub(super) seq: u64,
}

#[derive(Deserialize)]
pub(super) struct Found {
    message: FoundMessage,
}

#[derive(Deserialize)]
struct FoundMessage {
    seq: u64,
    #[serde(default)]
    data: String,
}

impl Found {
    pub(super) fn into_stored(self) -> Result<Stored, ApiError> {
        let FoundMessage { seq, data } = self.message;
        let bytes = Base64::decode_vec(&data).map_err(|it| ApiError::Other(it.to_string()))?;
        Ok(Stored { position: seq, bytes: bytes.into() })
    }
}

impl ApiError {
    fn has_code(&self, codes: &[u32]) -> bool {
        matches!(self, Self::Refused(refusal) if codes.contains(&refusal.err_code))
    }

    pub(super) fn is_no_message(&self) -> bool {
        self.has_code(&[10037])
    }

    pub(super) fn is_no_stream(&self) -> bool {
        self.has_code(&[10059])
    }

    pub(super) fn lacks_servers(&self) -> bool {
        self.has_code(&[10005])
    }

    pub(super) fn is_name_in_use(&self) -> bool {
        self.has_code(&[10058])
    }

    /// Whether this is a refusal, for another reason than that the servers lack peers or a leader.
    pub(super) fn is_final(&self) -> bool {
        matches!(self, Self::Refused(_)) && !self.has_code(&[10005, 10008])
    }

    fn may_be_isolation(&self) -> bool {
        matches!(self, Self::TimedOut | Self::NoResponders) || self.has_code(&[10008])
    }

    /// Servers from 2.11 on give the second code while another append is under way.
    pub(super) fn is_wrong_last_sequence(&self) -> bool {
        self.has_code(&[10071, 10164])
    }
}

impl From<ApiError> for EngineError {
    fn from(error: ApiError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl Api {
    pub(super) fn new(client: Client, complaint: Arc<Mutex<Option<String>>>) -> Self {
        Self { client, complaint, failing_since: Mutex::default() }
    }

    pub(super) fn client(&self) -> &Client {
        &self.client
    }

    fn check_connection(&self) -> Result<(), ApiError> {
        if self.client.connection_state() == State::Connected {
            return Ok(());
        }
        let complaint = self.complaint.lock().unwrap_or_else(PoisonError::into_inner);
        Err(ApiError::Disconnected(complaint.clone()))
    }

    /// Checks the server that this is connected to now.
    pub(super) fn check_server(&self) -> Result<(), EngineError> {
        self.check_connection()?;
        let (server, (major, minor, patch)) = (self.client.server_info(), OLDEST_SERVER);
        let objection = if !self.client.is_server_compatible(major, minor, patch) {
            format!(
                "has version {}, and a cluster needs {major}.{minor}.{patch} or later: older \
                 ones can let two nodes write at once",
                server.version
            )
        } else if server.max_payload < MAX_MESSAGE + 4096 {
            format!(
                "has a max_payload of {} bytes, and needs its default of 1 MB",
                server.max_payload
            )
        } else {
            return Ok(());
        };
        Err(EngineError::Unfit(format!("the NATS server {:?} {objection}", server.server_name)))
    }

    /// Calls `$JS.API.STREAM.<action>.<stream>`.
    pub(super) async fn manage<T: DeserializeOwned>(
        &self,
        action: &str,
        stream: &str,
        body: &Value,
    ) -> Result<T, ApiError> {
        self.request(format!("$JS.API.STREAM.{action}.{stream}"), None, body.to_string().into())
            .await
    }

    pub(super) async fn request<T: DeserializeOwned>(
        &self,
        subject: String,
        headers: Option<HeaderMap>,
        payload: Bytes,
    ) -> Result<T, ApiError> {
        let outcome = self.request_once(subject, headers, payload).await;
        let is_time_to_move = {
            let mut since = self.failing_since.lock().unwrap_or_else(PoisonError::into_inner);
            let has_failed = outcome.as_ref().is_err_and(ApiError::may_be_isolation);
            *since = has_failed.then(|| since.unwrap_or_else(Instant::now));
            since.take_if(|since| since.elapsed() >= USELESS).is_some()
        };
        if is_time_to_move {
            _ = timeout(TIMEOUT, self.client.force_reconnect()).await;
        }
        outcome
    }

    async fn request_once<T: DeserializeOwned>(
        &self,
        subject: String,
        headers: Option<HeaderMap>,
        payload: Bytes,
    ) -> Result<T, ApiError> {
        #[derive(Deserialize)]
        struct Failure {
            error: Option<Refusal>,
        }

        self.check_connection()?;
        let request = headers.into_iter().fold(Request::new().payload(payload), Request::headers);
        let answer = match timeout(TIMEOUT, self.client.send_request(subject, request)).await {
            Ok(Ok(answer)) => answer.payload,
            Ok(Err(error)) if error.kind() == RequestErrorKind::NoResponders => {
                return Err(ApiError::NoResponders);
            }
            Ok(Err(error)) => return Err(ApiError::Other(error.to_string())),
            Err(_) => return Err(ApiError::TimedOut),
        };
        let malformed =
            |cause| ApiError::Other(format!("NATS has given an unknown answer: {cause}"));
        match serde_json::from_slice(&answer).map_err(malformed)? {
            Failure { error: Some(refusal) } => Err(ApiError::Refused(refusal)),
            Failure { error: None } => serde_json::from_slice(&answer).map_err(malformed),
        }
    }
}

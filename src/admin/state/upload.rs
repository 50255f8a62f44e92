//! Reading a payload, which may be larger than the body of any other request.

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use futures_util::TryStreamExt;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::admin::MAX_BODY;
use crate::admin::error::ApiError;

/// How many payloads of more than [`MAX_BODY`] are held at once. One for each connection could take
/// four times the machine's memory.
const MAX_LARGE: usize = 4;

pub(in crate::admin) struct Uploads {
    large: Semaphore,
}

impl Default for Uploads {
    fn default() -> Self {
        Self { large: Semaphore::new(MAX_LARGE) }
    }
}

impl Uploads {
    /// Reads a payload of up to `limit` bytes. Keep the permit for as long as the payload.
    pub(super) async fn read(
        &self,
        body: Body,
        limit: usize,
    ) -> Result<(Bytes, Option<SemaphorePermit<'_>>), ApiError> {
        let declared = body.size_hint().lower().try_into().unwrap_or(usize::MAX);
        let mut permit = None;
        self.admit(declared, limit, &mut permit)?;
        let (mut chunks, mut payload) = (body.into_data_stream(), Vec::with_capacity(declared));
        while let Some(chunk) = chunks.try_next().await.map_err(ApiError::invalid)? {
            self.admit(payload.len() + chunk.len(), limit, &mut permit)?;
            payload.extend_from_slice(&chunk);
        }
        Ok((payload.into(), permit))
    }

    fn admit<'a>(
        &'a self,
        len: usize,
        limit: usize,
        permit: &mut Option<SemaphorePermit<'a>>,
    ) -> Result<(), ApiError> {
        if len > limit {
            let why = format!("message_size_limit or max_packet_size allows only {limit} bytes");
            return Err(ApiError(StatusCode::PAYLOAD_TOO_LARGE, why));
        } else if len > MAX_BODY && permit.is_none() {
            *permit = Some(self.large.try_acquire().map_err(|_| {
                ApiError::unavailable(format!(
                    "at most {MAX_LARGE} payloads of over {MAX_BODY} bytes can be sent at once"
                ))
            })?);
        }
        Ok(())
    }
}

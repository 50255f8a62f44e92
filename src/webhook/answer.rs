//! What a request can come to.

use std::time::Duration;

/// What has come of one request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Answer {
    /// The service has all the messages.
    Taken,
    /// The service will never take this body. The text is valid in an MQTT string.
    Rejected(String),
    /// The request may succeed later, or once the service or the configuration is mended.
    Failed { cause: String, retry_after: Option<Duration> },
}

impl Answer {
    pub(super) fn failed(cause: impl ToString) -> Self {
        Self::Failed { cause: cause.to_string(), retry_after: None }
    }
}

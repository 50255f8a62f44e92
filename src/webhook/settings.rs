//! What a `webhook` block says.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::endpoint::Endpoint;
use crate::http_client::Url;

/// One webhook. The keyword table explains each field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Webhook {
    pub(crate) name: String,
    pub(crate) url: Url,
    pub(crate) filters: Vec<String>,
    pub(crate) batch: usize,
    pub(crate) timeout: Duration,
    pub(crate) header_file: Option<PathBuf>,
    pub(crate) secret_file: Option<PathBuf>,
    pub(crate) cafile: Option<PathBuf>,
}

/// A webhook whose files have been read.
#[derive(Clone)]
pub(crate) struct PreparedWebhook {
    pub(super) settings: Webhook,
    pub(super) endpoint: Arc<Endpoint>,
}

impl Webhook {
    pub(crate) const MAX_BATCH: usize = 10_000;

    /// Whether each body is JSON lines, even one that has a single message.
    pub(crate) fn is_batched(&self) -> bool {
        self.batch > 1
    }
}

impl PreparedWebhook {
    pub(crate) fn new(settings: Webhook, endpoint: Arc<Endpoint>) -> Self {
        Self { settings, endpoint }
    }

    pub(crate) fn name(&self) -> &str {
        &self.settings.name
    }
}

impl fmt::Debug for PreparedWebhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.fmt(f)
    }
}

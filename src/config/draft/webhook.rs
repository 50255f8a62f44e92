//! What the lines of one `webhook` block have said.

use std::path::PathBuf;
use std::time::Duration;

use super::{Draft, OpenBlock};
use crate::config::error::{Position, Positions};
use crate::http_client::Url;

pub(in crate::config) struct WebhookDraft {
    pub(in crate::config) position: Position,
    pub(in crate::config) positions: Positions,
    pub(in crate::config) name: String,
    pub(in crate::config) url: Option<Url>,
    pub(in crate::config) filters: Vec<String>,
    pub(in crate::config) batch: usize,
    pub(in crate::config) timeout: Duration,
    pub(in crate::config) header_file: Option<PathBuf>,
    pub(in crate::config) secret_file: Option<PathBuf>,
    pub(in crate::config) cafile: Option<PathBuf>,
    pub(in crate::config) allow_plain_http: bool,
}

impl Draft {
    pub(in crate::config) fn add_webhook(&mut self, name: String) {
        self.open().webhook = OpenBlock::At(self.webhooks.len());
        self.webhooks.push(WebhookDraft::new(name, &self.position));
    }
}

impl WebhookDraft {
    pub(in crate::config) fn new(name: String, position: &Position) -> Self {
        Self {
            position: position.clone(),
            positions: Positions::new(),
            name,
            url: None,
            filters: Vec::new(),
            batch: 1,
            timeout: Duration::from_secs(30),
            header_file: None,
            secret_file: None,
            cafile: None,
            allow_plain_http: false,
        }
    }

    pub(in crate::config) fn add_filter(&mut self, filter: String) {
        if !self.filters.contains(&filter) {
            self.filters.push(filter);
        }
    }
}

//! The lines about an HTTP service for logins, which may come in any order.

use std::path::PathBuf;
use std::time::Duration;

use crate::login::{Service, Url};

/// A [`Service`] that may lack its URL so far.
#[derive(Clone, PartialEq)]
pub(in crate::config) struct ServiceDraft {
    pub(in crate::config) url: Option<Url>,
    pub(in crate::config) timeout: Duration,
    pub(in crate::config) max_requests: usize,
    pub(in crate::config) header_file: Option<PathBuf>,
    pub(in crate::config) cafile: Option<PathBuf>,
    pub(in crate::config) allow_plain_http: bool,
}

impl ServiceDraft {
    pub(in crate::config) fn finish(&self) -> Option<Service> {
        let Self { url, timeout, max_requests, header_file, cafile, allow_plain_http } =
            self.clone();
        Some(Service { url: url?, timeout, max_requests, header_file, cafile, allow_plain_http })
    }
}

impl Default for ServiceDraft {
    fn default() -> Self {
        Self {
            url: None,
            timeout: Service::TIMEOUT,
            max_requests: Service::MAX_REQUESTS,
            header_file: None,
            cafile: None,
            allow_plain_http: false,
        }
    }
}

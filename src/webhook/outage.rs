//! A run of failed requests: how long to wait, and what to tell the operator.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use log::{info, warn};

use super::report::Report;
use crate::broker::Broker;
use crate::broker::ops::EventKind;
use crate::client::machine::Backoff;
use crate::clock::unix_millis;
use crate::time::{Throttle, Time};

/// The first wait, and the longest unless the service asks for more.
const WAITS: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(30));

/// The requests that have failed since the service last took or rejected one.
pub(super) struct Outage {
    backoff: Backoff,
    failures: u32,
    cause: String,
    /// These two dates are in milliseconds since 1970.
    since: u64,
    retry_at: u64,
}

impl Outage {
    pub(super) fn new() -> Self {
        let backoff = Backoff::new(RandomState::new().hash_one(()));
        Self { backoff, failures: 0, cause: String::new(), since: unix_millis(), retry_at: 0 }
    }

    pub(super) fn failures(&self) -> u32 {
        self.failures
    }

    pub(super) fn cause(&self) -> &str {
        &self.cause
    }

    /// Notes a failure, and returns how long to wait.
    pub(super) fn add(&mut self, cause: String, retry_after: Option<Duration>) -> Duration {
        let wait = self.backoff.next(WAITS).max(retry_after.unwrap_or_default());
        (self.failures, self.cause) = (self.failures.saturating_add(1), cause);
        self.retry_at = unix_millis() + wait.as_millis() as u64;
        wait
    }

    pub(super) fn fill(&self, report: &mut Report) {
        report.error = Some(self.cause.clone());
        (report.failing_since, report.retry_at) = (Some(self.since), Some(self.retry_at));
    }
}

/// Tells the log and the events of outages. A service that fails now and then fills neither.
#[derive(Default)]
pub(super) struct OutageLog {
    warning: Throttle,
    /// Whether the present outage has been told of, so that its end must be.
    is_told: bool,
}

impl OutageLog {
    pub(super) fn failed(&mut self, text: impl FnOnce() -> String, broker: &mut Broker, now: Time) {
        if self.warning.allows(now) {
            let text = text();
            warn!("{text}");
            if !std::mem::replace(&mut self.is_told, true) {
                broker.operate().note_event(EventKind::Webhook, text);
            }
        }
    }

    pub(super) fn ended(&mut self, webhook: &str, broker: &mut Broker) {
        if std::mem::take(&mut self.is_told) {
            let text = format!("The service of webhook {webhook} answers again.");
            info!("{text}");
            broker.operate().note_event(EventKind::Webhook, text);
        }
    }
}

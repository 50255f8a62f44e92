//! Asking an HTTP service about each login.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use http::StatusCode;
use log::info;

use super::loading::{Fingerprint, InUse, KeywordFile};
use super::service_protocol::{decode_answer, encode_request};
use super::service_queue::{Place, ServiceQueue};
use crate::access::{Backend, Decision, Inquiry};
use crate::http_client::{HttpClient, Roots, Url, parse_headers};
use crate::login::Service;
use crate::server::StartError;
use crate::server::inquiry_pool::source_of;

/// A service may hold this fraction of `max_pending_connections`. The rest stay free for the
/// clients of other sources, however it hangs.
const PENDING_SHARE: usize = 4;
/// How long a failure is reported if no later request shows whether it has passed.
const TROUBLE_LASTS: Duration = Duration::from_secs(600);

/// The backends for services that are in use.
#[derive(Default)]
pub(super) struct ServiceBackends(InUse<(Service, usize, [Fingerprint; 2]), ServiceBackend>);

/// Each task shares the caller, so the requests that are under way at a reload can finish.
struct ServiceBackend(Arc<Caller>);

struct Caller {
    url: Url,
    timeout: Duration,
    client: HttpClient,
    queue: Arc<ServiceQueue>,
    health: Mutex<Health>,
}

#[derive(Default)]
struct Health {
    /// The last failure, unless an answer has come since.
    failure: Option<(Instant, String)>,
    /// The 4xx statuses that the log has explained.
    explained: BTreeSet<StatusCode>,
}

impl ServiceBackends {
    pub(super) fn load(
        &mut self,
        service: &Service,
        max_pending: usize,
    ) -> Result<Arc<dyn Backend>, StartError> {
        let headers = KeywordFile::read("auth_header_file", service.header_file.as_deref())?;
        let cafile = KeywordFile::read("auth_cafile", service.cafile.as_deref())?;
        let places = max_pending.div_ceil(PENDING_SHARE);
        let origin = (service.clone(), places, [&headers, &cafile].map(KeywordFile::fingerprint));
        let backend = self.0.get_or_make(origin, || {
            let Service { url, timeout, max_requests, .. } = service.clone();
            let roots = Roots::new(&url, cafile.bytes()).map_err(|cause| cafile.fault(cause))?;
            let client = HttpClient::new(&url, roots, headers.parse(parse_headers)?, timeout);
            let queue = Arc::new(ServiceQueue::new(max_requests, places));
            let health = Mutex::default();
            Ok(ServiceBackend(Arc::new(Caller { url, timeout, client, queue, health })))
        })?;
        Ok(backend)
    }
}

impl Backend for ServiceBackend {
    fn ask(&self, inquiry: Inquiry) {
        if inquiry.request().is_none_or(|request| request.method.is_some()) {
            return inquiry.answer(Decision::Pass);
        }
        let Some(place) = self.0.queue.join(source_of(&inquiry)) else {
            let cause = "the logins that wait for it fill its share of max_pending_connections";
            return inquiry.answer(self.0.fail(cause));
        };
        if let Err(error) = self.0.client.spawn(Arc::clone(&self.0).serve(inquiry, place)) {
            self.0.fail(format_args!("no thread can be started: {error}"));
        }
    }

    fn trouble(&self) -> Option<String> {
        let health = self.0.health();
        let (_, cause) = health.failure.as_ref().filter(|it| it.0.elapsed() < TROUBLE_LASTS)?;
        Some(format!("Logins fail for want of the auth_url at {}: {cause}.", self.0.url))
    }
}

impl Caller {
    /// The wait and the request each have the whole timeout. If they shared it, a long queue would
    /// leave every request too little, and the service would work for nobody.
    async fn serve(self: Arc<Self>, inquiry: Inquiry, place: Place) {
        let Ok(_turn) = tokio::time::timeout(self.timeout, place.turn()).await else {
            let cause = "all of auth_max_requests have been under way for auth_timeout";
            return inquiry.answer(self.fail(cause));
        };
        let Some(body) = inquiry.request().map(|request| encode_request(&request)) else { return };
        inquiry.answer(match body {
            Some(body) => self.call(body).await,
            None => {
                Decision::Refuse("its password is not UTF-8, and cannot be sent as JSON".into())
            }
        });
    }

    async fn call(&self, body: String) -> Decision {
        let response = match self.client.post_json(body.into()).await {
            Ok(response) => response,
            Err(error) => return self.fail(error),
        };
        let decision = match decode_answer(&response) {
            Ok(decision) => decision,
            Err(error) => return self.fail(error),
        };
        let (status, mut health) = (response.status(), self.health());
        health.failure = None;
        // A wrong path or header would otherwise look like any unknown user.
        if status.is_client_error() && health.explained.insert(status) {
            info!("The auth_url at {} has answered {status}, which counts as `ignore`.", self.url);
        }
        decision
    }

    fn fail(&self, cause: impl Display) -> Decision {
        self.health().failure = Some((Instant::now(), cause.to_string()));
        Decision::Unavailable(format!("auth_url: {cause}"))
    }

    fn health(&self) -> MutexGuard<'_, Health> {
        self.health.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

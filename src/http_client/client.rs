//! Requests to one URL, over pooled connections.

use std::error::Error;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderValue};
use http::{Method, Request, Response, Uri};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};

use super::Url;
use super::connector::{Connector, Roots};
use crate::runtime::SideRuntime;

/// The largest body of a response. It has room for the most rules or keys that are taken.
const MAX_BODY: usize = 1024 * 1024;
/// How long an unused connection is kept. Firewalls forget older ones without telling either end.
const IDLE: Duration = Duration::from_secs(30);
/// How long a body that nothing depends on is waited for. Reading it keeps its connection usable.
const OPTIONAL_BODY: Duration = Duration::from_secs(1);
const JSON: HeaderValue = HeaderValue::from_static("application/json");
const AGENT: HeaderValue = HeaderValue::from_static(concat!("culex/", env!("CARGO_PKG_VERSION")));

/// A client for one URL. It follows no redirect and uses no proxy, so what it sends goes nowhere
/// else. Its requests must be awaited in a task from [`spawn`](Self::spawn).
pub(crate) struct HttpClient {
    uri: Uri,
    headers: HeaderMap,
    timeout: Duration,
    pool: Client<Connector, Full<Bytes>>,
    runtime: SideRuntime,
}

/// Why a request has no response. The text holds nothing that was sent.
#[derive(Debug, thiserror::Error)]
pub(crate) enum HttpError {
    #[error("it has not answered within {0:?}")]
    TimedOut(Duration),
    #[error("its answer is larger than {MAX_BODY} bytes")]
    TooLarge,
    #[error("{0}")]
    Failed(String),
}

impl HttpClient {
    /// Each request has these headers, and may take `timeout` up to the end of its response.
    /// Nothing is started or opened yet.
    pub(crate) fn new(url: &Url, roots: Roots, mut headers: HeaderMap, timeout: Duration) -> Self {
        if let Some(Ok(mut value)) = url.authorization.as_deref().map(HeaderValue::from_str) {
            value.set_sensitive(true);
            headers.entry(header::AUTHORIZATION).or_insert(value);
        }
        headers.entry(header::ACCEPT).or_insert(JSON);
        headers.entry(header::USER_AGENT).or_insert(AGENT);
        let pool = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE)
            .build(Connector::new(roots, timeout));
        Self {
            uri: url.uri.clone(),
            headers,
            timeout,
            pool,
            runtime: SideRuntime::new("culex-http"),
        }
    }

    /// Runs a task on the client's thread, for no longer than the client lasts.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> io::Result<()> {
        self.runtime.handle().map(|runtime| _ = runtime.spawn(task))
    }

    #[cfg_attr(not(feature = "jwt"), expect(dead_code))]
    pub(crate) async fn get(&self) -> Result<Response<Bytes>, HttpError> {
        self.send(Request::default()).await
    }

    /// The server may get the request twice.
    pub(crate) async fn post_json(&self, json: Bytes) -> Result<Response<Bytes>, HttpError> {
        let mut request = Request::new(Full::new(json));
        *request.method_mut() = Method::POST;
        request.headers_mut().insert(header::CONTENT_TYPE, JSON);
        self.send(request).await
    }

    /// For a request whose outcome is its status. The response's body is empty unless it has come
    /// whole and promptly. The server may get the request twice.
    pub(crate) async fn post(
        &self,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Bytes>, HttpError> {
        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.headers_mut()) = (Method::POST, headers);
        let (head, body) = within(self.timeout, self.begin(request)).await?.into_parts();
        let body = within(OPTIONAL_BODY.min(self.timeout), read(body)).await;
        Ok(Response::from_parts(head, body.unwrap_or_default()))
    }

    async fn send(&self, request: Request<Full<Bytes>>) -> Result<Response<Bytes>, HttpError> {
        let exchange = async {
            let (head, body) = self.begin(request).await?.into_parts();
            Ok(Response::from_parts(head, read(body).await?))
        };
        within(self.timeout, exchange).await
    }

    /// The request's own headers take the place of the client's that have the same names.
    async fn begin(
        &self,
        mut request: Request<Full<Bytes>>,
    ) -> Result<Response<Incoming>, HttpError> {
        *request.uri_mut() = self.uri.clone();
        let own = std::mem::replace(request.headers_mut(), self.headers.clone());
        request.headers_mut().extend(own);
        let response = match self.pool.request(request.clone()).await {
            // The server may have closed an idle connection just as the request went out.
            Err(error) if !error.is_connect() => self.pool.request(request).await,
            outcome => outcome,
        };
        response.map_err(|error| HttpError::of(&error))
    }
}

async fn read(body: Incoming) -> Result<Bytes, HttpError> {
    let body = Limited::new(body, MAX_BODY).collect().await;
    Ok(body.map_err(|error| HttpError::of(&*error))?.to_bytes())
}

async fn within<T>(
    limit: Duration,
    step: impl Future<Output = Result<T, HttpError>>,
) -> Result<T, HttpError> {
    tokio::time::timeout(limit, step).await.unwrap_or(Err(HttpError::TimedOut(limit)))
}

impl HttpError {
    /// Only the innermost error says what happened. The others name the layers that it came through.
    fn of(mut error: &(dyn Error + 'static)) -> Self {
        while let Some(source) = error.source() {
            error = source;
        }
        if error.is::<LengthLimitError>() {
            Self::TooLarge
        } else {
            Self::Failed(error.to_string())
        }
    }
}

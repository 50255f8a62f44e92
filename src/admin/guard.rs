//! Authorization: the token, the checks against other web sites, and the ways to get the token.

use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::extract::{Query, Request};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{ApiError, Params, Posted, Reply};
use super::listener::Caller;
use super::scope::Scope;
use super::{AdminState, Secret, State, Token};

/// How long a request's body may take to arrive and its answer to begin.
const DEADLINE: Duration = Duration::from_secs(60);

const HEADERS: [(HeaderName, &str); 5] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

/// A request's timeout.
#[derive(Clone, Default)]
pub(super) struct Deadline(Arc<AtomicBool>);

impl Deadline {
    /// Lets the request take as long as it needs. Its body must have been read.
    pub(super) fn lift(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    fn is_lifted(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Wraps every request, with a timeout and the security headers that it has not set itself.
pub(super) async fn frame(mut request: Request, next: Next) -> Response {
    let late = |_| ApiError(StatusCode::REQUEST_TIMEOUT, format!("it took over {DEADLINE:?}"));
    let deadline = Deadline::default();
    request.extensions_mut().insert(deadline.clone());
    let mut answer = pin!(next.run(request));
    let outcome = match tokio::time::timeout(DEADLINE, &mut answer).await {
        Err(_) if deadline.is_lifted() => Ok(answer.await),
        outcome => outcome,
    };
    let mut response = outcome.map_err(late).into_response();
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Refuses a page from another site, and one whose name has been pointed at this machine.
pub(super) async fn check_origin(
    shared: State,
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    verify_origin(&shared, caller, request.headers())?;
    Ok(next.run(request).await)
}

fn verify_origin(shared: &AdminState, caller: Caller, headers: &HeaderMap) -> Result<(), ApiError> {
    let Caller::Network { has_tls, .. } = caller else { return Ok(()) };
    let forbid = |why: &str| Err(ApiError(StatusCode::FORBIDDEN, why.into()));
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text(header::HOST).unwrap_or_default();
    let is_ours = |authority: Authority| {
        let name = authority.host().trim_matches(['[', ']']).trim_end_matches('.');
        name.parse::<IpAddr>().is_ok()
            || shared.context().hosts.iter().any(|it| it.eq_ignore_ascii_case(name))
    };
    // With TLS, the browser has checked the name against the certificate.
    if !has_tls && !host.parse().is_ok_and(is_ours) {
        return forbid(
            "this Host is not known; use an IP address, or add the name with admin_host",
        );
    }
    // Do not compare the scheme, which a proxy that ends TLS changes.
    let is_same =
        |origin: &str| origin.split_once("://").is_some_and(|it| it.1.eq_ignore_ascii_case(host));
    if !text(header::ORIGIN).is_none_or(is_same) {
        return forbid("requests from other web pages are refused");
    }
    Ok(())
}

/// What authorized a request.
#[derive(Clone)]
pub(super) struct Authorization {
    /// `None` on the control socket, and from another node.
    offered: Option<Secret>,
    /// The name of a token with less power.
    name: Option<String>,
    scope: Scope,
}

impl Authorization {
    const fn unlimited(offered: Option<Secret>) -> Self {
        Self { offered, name: None, scope: Scope::UNLIMITED }
    }

    fn of_node(scope: Scope) -> Self {
        Self { offered: None, name: None, scope }
    }

    fn by_token(offered: Secret, shared: &AdminState) -> Option<Self> {
        let admin = token(shared).ok()?;
        if admin.secret().is(offered.expose()) {
            return Some(Self::unlimited(Some(offered)));
        }
        let info = admin.limited().find(offered.expose())?;
        let (name, scope) = (Some(info.name().into()), info.scope().clone());
        Some(Self { offered: Some(offered), name, scope })
    }

    pub(super) fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub(super) fn scope(&self) -> &Scope {
        &self.scope
    }

    /// A token stops being valid once it is withdrawn, or its limits change.
    pub(super) fn is_valid(&self, shared: &AdminState) -> bool {
        let is_same = |now: Self| now.scope == self.scope;
        self.offered.clone().is_none_or(|it| Self::by_token(it, shared).is_some_and(is_same))
    }
}

pub(super) async fn check_token(
    shared: State,
    Extension(caller): Extension<Caller>,
    mut request: Request,
    next: Next,
) -> Response {
    let authorization = match caller {
        Caller::Operator => Some(Authorization::unlimited(None)),
        Caller::Node => request.extensions().get().cloned().map(Authorization::of_node),
        Caller::Network { .. } => {
            bearer(request.headers()).and_then(|it| Authorization::by_token(it, &shared))
        }
    };
    let Some(authorization) = authorization else {
        return unauthorized("this needs the admin token, as `Authorization: Bearer TOKEN`");
    };
    if let Err(refusal) =
        authorization.scope.check_operation(request.method(), request.uri().path())
    {
        return refusal.into_response();
    }
    request.extensions_mut().insert(authorization);
    next.run(request).await
}

fn bearer(headers: &HeaderMap) -> Option<Secret> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Secret::parse(token).filter(|_| scheme.eq_ignore_ascii_case("bearer"))
}

pub(super) fn token(shared: &AdminState) -> Result<Arc<Token>, ApiError> {
    shared.context().token.clone().ok_or_else(|| {
        ApiError::not_found(
            "the page and its tokens need an admin listener; add the lines `listener 9883 127.0.0.1` and \
             `protocol http_api` to the configuration, and reload",
        )
    })
}

fn unauthorized(why: &str) -> Response {
    let refusal = ApiError(StatusCode::UNAUTHORIZED, why.into());
    ([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response()
}

#[derive(Deserialize)]
pub(super) struct HelloParams {
    nonce: String,
}

/// Tells a program on this machine where the token is, and proves that it is this broker's.
/// Without the proof, whoever took the port could have any file sent to it.
pub(super) async fn hello(
    shared: State,
    Extension(caller): Extension<Caller>,
    params: Params<HelloParams>,
) -> Reply<Value> {
    let Query(HelloParams { nonce }) = params?;
    let local = match caller {
        Caller::Network { local, peer, .. }
            if peer.ip().is_loopback() || peer.ip() == local.ip() =>
        {
            local
        }
        _ => {
            let why = "only a program on the broker's machine can find the token; give it with --token-file or CULEX_TOKEN";
            return Err(ApiError(StatusCode::FORBIDDEN, why.into()));
        }
    };
    let token = token(&shared)?;
    let proof = token.secret().proof(&nonce, local);
    Ok(Json(json!({ "token_file": token.path().to_string_lossy(), "proof": proof })))
}

pub(super) async fn issue_code(shared: State) -> Reply<Value> {
    let code = token(&shared)?.issue_code().map_err(ApiError::unavailable)?;
    let url = shared.context().ports.first().map(|port| port.url());
    Ok(Json(json!({ "code": code.expose(), "url": url })))
}

#[derive(Deserialize)]
pub(super) struct SignIn {
    code: String,
}

pub(super) async fn sign_in(shared: State, body: Posted<SignIn>) -> Result<Response, ApiError> {
    Ok(match token(&shared)?.redeem(&body?.code) {
        Some(token) => Json(json!({ "token": token.expose() })).into_response(),
        None => unauthorized("that link is used or too old; `culex ctl page` makes a new one"),
    })
}

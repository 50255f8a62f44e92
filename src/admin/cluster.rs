//! The API of a cluster's node. A request about clients, messages or users goes to the owner.
//!
//! The node that a request comes to checks its token, and tells the owner only that token's limits.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header;
use axum::middleware::Next;
use axum::response::Response;
use axum::{Extension, Json, Router};
use http_body_util::BodyExt;
use http_body_util::channel::Channel;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpStream;
use tokio::runtime::Handle;

use super::error::{ApiError, Reply};
use super::guard::{Authorization, Deadline};
use super::listener::{self, Caller};
use super::scope::Scope;
use super::{API_ROOT, AdminState, State};
use crate::cluster::node::{AdminHook, Node, Status};
use crate::cluster::tunnel::{Detached, Purpose};
use crate::shards::ShardId;
use crate::transport::FilteredStream;

/// The paths that each node answers for itself.
const OWN_PATHS: [&str; 6] =
    ["/cluster", "/codes", "/openapi.json", "/reload", "/token", "/tokens"];

pub(super) async fn status(shared: State) -> Reply<Status> {
    let node = shared.broker.node().ok_or(ApiError::not_found("this broker is in no cluster"))?;
    Ok(Json(node.status()))
}

pub(super) async fn forward(
    shared: State,
    (Extension(caller), Extension(authorization)): (Extension<Caller>, Extension<Authorization>),
    Extension(deadline): Extension<Deadline>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let is_shared = !OWN_PATHS.contains(&request.uri().path());
    let Some(node) = shared.broker.node().filter(|_| is_shared) else {
        return Ok(next.run(request).await);
    };
    if node.serving().contains(ShardId::FIRST) || matches!(caller, Caller::Node) {
        if !request.method().is_safe() {
            confirm_owner(&shared).await?;
        }
        return Ok(next.run(request).await);
    }
    // The owner knows which requests may take long, and times the others out.
    deadline.lift();
    let (parts, body) = ask_owner(node, authorization.scope(), request).await?.into_parts();
    Ok(Response::from_parts(parts, relay(body, Arc::clone(&shared), authorization)))
}

/// A deposed owner could report success for an action that finds nothing to change in its outdated
/// state, and so has nothing to append.
async fn confirm_owner(shared: &AdminState) -> Result<(), ApiError> {
    let asked = shared.event_loop.ask(|it| it.broker.operate().confirm()).await?;
    let stalled =
        |_| ApiError::unavailable("nothing was done, as the owner cannot append to the stream");
    shared.event_loop.await_durable(asked).await.map_err(stalled)
}

async fn ask_owner(
    node: &Node,
    scope: &Scope,
    mut request: Request,
) -> Result<Response<Incoming>, ApiError> {
    let target = request.uri().path_and_query().map_or("/", |it| it.as_str());
    *request.uri_mut() = format!("{API_ROOT}{target}").parse().map_err(ApiError::invalid)?;
    request.headers_mut().remove(header::AUTHORIZATION);
    let tunnel = node.forwarder().open(ShardId::FIRST, &Purpose::Admin(None, json!(scope))).await;
    let tunnel =
        tunnel.map_err(|cause| ApiError::unavailable(format!("nothing was done, as {cause}")))?;
    let (mut sender, connection) =
        http1::handshake(TokioIo::new(tunnel)).await.map_err(ApiError::unavailable)?;
    let deposed = node.forwarder().next_epoch(ShardId::FIRST);
    tokio::spawn(async {
        tokio::select! {
            _ = connection => {}
            () = deposed => {}
        }
    });
    let lost = |_| ApiError::unavailable("the owner was lost, so it may have been done or not");
    sender.send_request(request).await.map_err(lost)
}

/// Passes an answer on for as long as its token is valid, since a trace has no end.
fn relay(mut answer: Incoming, shared: Arc<AdminState>, authorization: Authorization) -> Body {
    let (mut sender, body) = Channel::new(1);
    tokio::spawn(async move {
        while let Some(frame) = answer.frame().await.filter(|_| authorization.is_valid(&shared)) {
            match frame {
                Ok(frame) => sender.send(frame).await.ok()?,
                Err(cause) => {
                    sender.abort(cause);
                    break;
                }
            }
        }
        Some(())
    });
    Body::new(body)
}

/// Serves the tunnels that other nodes open for their callers.
pub(super) fn hook(runtime: Handle, router: Router) -> AdminHook {
    Arc::new(move |Detached { socket, stack, input }, _, limits| {
        let Ok(scope) = serde_json::from_value::<Scope>(limits) else { return };
        let router = router.clone().layer(Extension(scope));
        runtime.spawn(async move {
            let socket = TcpStream::from_std(socket.into())?;
            let tunnel = FilteredStream::resume(socket, stack, input, || None);
            listener::answer(tunnel, router, Caller::Node, || true).await
        });
    })
}

//! The API of a cluster's node. A request about messages or users goes to the owner of the first
//! shard. The node that is asked answers any other, from what the shards tell it.
//!
//! The node that a request comes to checks its token, and passes on only that token's limits.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header;
use axum::middleware::Next;
use axum::response::Response;
use axum::{Extension, Json, Router};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::runtime::Handle;

use super::drained::Drained;
use super::error::{ApiError, Reply};
use super::guard::{Authorization, Deadline};
use super::listener::{self, Caller};
use super::nodes::NodeSummary;
use super::scope::Scope;
use super::shards::{self, Asked, Visit};
use super::{
    API_ROOT, AdminState, State, api, clients, groups, publish, ranking, refused, removal, status,
    topics, trace, users, webhooks,
};
use crate::cluster::node::{AdminHook, Node, Status};
use crate::cluster::tunnel::{AdminPurpose, Purpose};
use crate::shards::ShardId;

/// The first levels of the paths that the first shard's owner answers. That shard has the users and
/// every retained message, and messages that enter by one shard keep their order.
const FIRST_SHARD_PATHS: [&str; 8] =
    ["follow", "publish", "retained", "state", "topic", "topics", "user", "users"];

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
    let request = if matches!(caller, Caller::Node) { request.map(Drained::wrap) } else { request };
    let level = request.uri().path().split('/').nth(1).unwrap_or_default();
    let Some(node) = shared.broker.node().filter(|_| FIRST_SHARD_PATHS.contains(&level)) else {
        return Ok(next.run(request).await);
    };
    if node.serving().contains(ShardId::FIRST) || matches!(caller, Caller::Node) {
        if !request.method().is_safe() {
            shared.shards.first().confirm_owner().await?;
        }
        return Ok(next.run(request).await);
    }
    // The owner knows which requests may take long, and times the others out.
    deadline.lift();
    Ok(ask_owner(node, authorization.scope(), request).await?.map(Body::new))
}

async fn ask_owner(
    node: &Node,
    scope: &Scope,
    mut request: Request,
) -> Result<Response<Incoming>, ApiError> {
    let target = request.uri().path_and_query().map_or("/", |it| it.as_str());
    *request.uri_mut() = format!("{API_ROOT}{target}").parse().map_err(ApiError::invalid)?;
    request.headers_mut().remove(header::AUTHORIZATION);
    let purpose = Purpose::Admin(AdminPurpose::Requests(json!(scope)));
    let tunnel = node.forwarder().open(ShardId::FIRST, &purpose).await;
    let tunnel = tunnel.map_err(|cause| {
        ApiError::unavailable(format!("nothing was done, as shard 0 is not served: {cause}"))
    })?;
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

/// Serves the tunnels that other nodes open for their callers.
pub(super) fn hook(runtime: Handle, router: Router, shared: Arc<AdminState>) -> AdminHook {
    Arc::new(move |tunnel, purpose| match purpose {
        AdminPurpose::Requests(limits) => {
            let Ok(scope) = serde_json::from_value::<Scope>(limits) else { return };
            let router = router.clone().layer(Extension(scope));
            runtime.spawn(async {
                listener::answer(tunnel.into_tunnel()?, router, Caller::Node, || true, |_| {}).await
            });
        }
        AdminPurpose::Shard(shard) => {
            let visit = shared.shards.visit(shard);
            runtime.spawn(async { shards::serve(tunnel.into_tunnel()?, visit, answer).await });
        }
        AdminPurpose::Node => {
            let shared = Arc::clone(&shared);
            runtime.spawn(async move {
                shards::reply(tunnel.into_tunnel()?, NodeSummary::own(&shared).await).await
            });
        }
        AdminPurpose::Refused => {
            let front = shared.shards.front().clone();
            runtime.spawn(async move {
                shards::reply(tunnel.into_tunnel()?, refused::AllRefused::of(&front).await).await
            });
        }
    })
}

/// Answers any question that a shard can be asked.
async fn answer(asked: &Asked, visit: &Visit) -> Option<Vec<u8>> {
    macro_rules! any_of {
        ($($question:ty),+ $(,)?) => {$(
            if let Some(answer) = asked.answer_as::<$question>(visit).await {
                return Some(answer);
            }
        )+};
    }
    any_of!(
        api::ListBridges,
        clients::ListClients,
        clients::ShowClient,
        groups::DropBacklog,
        groups::ListGroups,
        groups::ShowGroups,
        publish::Foretell,
        ranking::RankClients,
        refused::ListRefused,
        removal::Remove,
        removal::WeighRemovals,
        super::history::TakeReading,
        status::Summarize,
        topics::CollectSamples,
        trace::CollectLines,
        users::FindConnections,
        webhooks::ActOnWebhook,
        webhooks::ListRejected,
        webhooks::ListWebhooks,
    );
    None
}

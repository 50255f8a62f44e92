//! Both ends of a tunnel that carries questions to a shard on another node.
//!
//! A question is two messages, its name and its JSON. The answer is one, with a result in JSON. A
//! tunnel to a node itself has only an answer.

use std::collections::BTreeMap;
use std::io;
use std::pin::Pin;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use futures_util::FutureExt;
use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, timeout};

use super::question::{Question, Visit};
use crate::admin::error::ApiError;
use crate::admin::lock;
use crate::cluster::node::{Node, NodeState};
use crate::cluster::tunnel::{AdminPurpose, Purpose, Tunnel, put_message, read_message};
use crate::shards::ShardId;

/// How often a question that waits looks whether its shard is down. A planned move takes less.
const OUTAGE_CHECK: Duration = Duration::from_millis(250);
const FAILOVER_CHECK: Duration = Duration::from_millis(20);
/// The shard's end closes a tunnel that is unused for this long, and so ends its visit.
const UNUSED: Duration = Duration::from_secs(30);
/// The asker uses an idle tunnel again only for this long, which is well before that.
const REUSABLE: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(50);
/// How long the status waits for a node that is still heard from.
const NODE_TIMEOUT: Duration = Duration::from_secs(3);

/// An answer, or the status and the sentence of a refusal.
type Outcome<T> = Result<T, (u16, String)>;

/// The asker's end. It is of no more use after a failure.
pub(super) struct Remote {
    node: Node,
    shard: ShardId,
    tunnel: Tunnel,
    /// Ends when the shard has a new owner.
    moved: Pin<Box<dyn Future<Output = ()> + Send>>,
}

/// At most one tunnel for each shard, which spares a page that polls a handshake each time.
#[derive(Default)]
pub(super) struct IdleTunnels(Mutex<BTreeMap<ShardId, (Box<Remote>, Instant)>>);

/// A question as it has come.
pub(in crate::admin) struct Asked {
    name: Vec<u8>,
    json: Vec<u8>,
}

impl Remote {
    pub(super) async fn open(node: &Node, shard: ShardId) -> Result<Self, ApiError> {
        let purpose = Purpose::Admin(AdminPurpose::Shard(shard));
        let opened = tokio::select! {
            opened = node.forwarder().open(shard, &purpose) => opened,
            cause = outage(node, shard) => Err(cause),
        };
        let tunnel = opened.map_err(ApiError::unavailable)?;
        let moved = Box::pin(node.forwarder().next_epoch(shard));
        Ok(Self { node: node.clone(), shard, tunnel, moved })
    }

    pub(super) async fn ask<Q: Question>(&mut self, question: &Q) -> Result<Q::Answer, ApiError> {
        let exchange = async {
            send(&mut self.tunnel, &[Q::NAME.as_bytes(), &serde_json::to_vec(question)?]).await?;
            let answer = timeout(ANSWER_TIMEOUT, read_message(&mut self.tunnel)).await??;
            io::Result::Ok(serde_json::from_slice::<Outcome<Q::Answer>>(&answer)?)
        };
        let outcome = tokio::select! {
            outcome = exchange => outcome.map_err(|cause| format!("the owner was lost: {cause}")),
            () = &mut self.moved => Err("the owner has changed".into()),
            // An owner that cannot append counts as down, and still says what it did of an action.
            cause = outage(&self.node, self.shard), if !Q::IS_ACTION => Err(cause),
        };
        let doubt = if Q::IS_ACTION { ", so it may have been done or not" } else { "" };
        outcome.map_err(|cause| ApiError::unavailable(cause + doubt))?.map_err(refusal)
    }
}

/// What each other node says of itself, by its address. A silent one is not asked, since the
/// cluster's own warnings name it.
pub(in crate::admin) async fn ask_other_nodes<T: DeserializeOwned>(
    node: &Node,
    purpose: AdminPurpose,
) -> Vec<(String, Result<T, ApiError>)> {
    let (own, all) = (node.address(), node.status().nodes);
    let others = all.iter().filter(|it| it.address != own && it.state != NodeState::Silent);
    let purpose = Purpose::Admin(purpose);
    let ask = async |address| {
        let exchange = async {
            let mut tunnel = node.forwarder().open_to(address, &purpose).await?;
            io::Result::Ok(serde_json::from_slice::<Outcome<T>>(&read_message(&mut tunnel).await?)?)
        };
        let outcome = timeout(NODE_TIMEOUT, exchange).await;
        let outcome = outcome.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
        outcome.map_err(ApiError::unavailable)?.map_err(refusal)
    };
    let (mut names, mut asked) = (Vec::new(), Vec::new());
    for other in others {
        names.push(other.address.to_string());
        asked.push(ask(&other.address));
    }
    names.into_iter().zip(join_all(asked).await).collect()
}

/// Sends a node's own answer.
pub(in crate::admin) async fn reply<T: serde::Serialize>(
    mut tunnel: Tunnel,
    answer: Result<T, ApiError>,
) -> io::Result<()> {
    timeout(NODE_TIMEOUT, send(&mut tunnel, &[&encode(answer)])).await?
}

fn refusal((status, why): (u16, String)) -> ApiError {
    ApiError(StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY), why)
}

/// Ends, with the cause, once a shard is found to be down.
async fn outage(node: &Node, shard: ShardId) -> String {
    loop {
        sleep(OUTAGE_CHECK).await;
        if let Some(cause) = node.outage(shard) {
            return cause;
        }
    }
}

/// Waits for as long as a shard has no owner and one is expected.
pub(super) async fn await_failover(node: &Node, shard: ShardId) -> Result<(), ApiError> {
    while let Some(cause) = node.outage(shard).filter(|_| !node.serving().contains(shard)) {
        if !node.holds_clients(shard) {
            return Err(ApiError::unavailable(format!("shard {shard} is not served, as {cause}")));
        }
        sleep(FAILOVER_CHECK).await;
    }
    Ok(())
}

impl IdleTunnels {
    pub(super) fn take(&self, shard: ShardId) -> Option<Box<Remote>> {
        let (mut remote, since) = lock(&self.0).remove(&shard)?;
        let has_moved = (&mut remote.moved).now_or_never().is_some();
        (since.elapsed() < REUSABLE && !has_moved).then_some(remote)
    }

    pub(super) fn put(&self, remote: Box<Remote>) {
        lock(&self.0).insert(remote.shard, (remote, Instant::now()));
    }
}

/// Answers the questions of a tunnel until it ends. `dispatch` gives `None` for an unknown one.
pub(in crate::admin) async fn serve(
    mut tunnel: Tunnel,
    visit: Visit,
    dispatch: impl AsyncFn(&Asked, &Visit) -> Option<Vec<u8>>,
) -> io::Result<()> {
    loop {
        let read = async {
            let name = read_message(&mut tunnel).await?;
            io::Result::Ok(Asked { name, json: read_message(&mut tunnel).await? })
        };
        let asked = timeout(UNUSED, read).await??;
        let answer = dispatch(&asked, &visit).await.unwrap_or_else(|| {
            encode::<()>(Err(ApiError::unavailable("the owner's release lacks this operation")))
        });
        timeout(UNUSED, send(&mut tunnel, &[&answer])).await??;
    }
}

impl Asked {
    /// The answer as it is sent, if this is a question of that kind.
    pub(in crate::admin) async fn answer_as<Q: Question>(&self, visit: &Visit) -> Option<Vec<u8>> {
        (self.name == Q::NAME.as_bytes()).then_some(())?;
        Some(encode(visit.answer(serde_json::from_slice::<Q>(&self.json).ok()?).await))
    }
}

fn encode<T: serde::Serialize>(answer: Result<T, ApiError>) -> Vec<u8> {
    let outcome: Outcome<T> = answer.map_err(|ApiError(status, why)| (status.as_u16(), why));
    serde_json::to_vec(&outcome).expect("every key is text")
}

async fn send(tunnel: &mut Tunnel, messages: &[&[u8]]) -> io::Result<()> {
    let mut bytes = Vec::new();
    messages.iter().for_each(|message| put_message(&mut bytes, message));
    tunnel.write_all(&bytes).await?;
    tunnel.flush().await
}

//! One node's requests to another about the users. Each is some messages, and has one as its answer.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use arcstr::ArcStr;
use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::host::Host;
use crate::cluster::settings::NodeAddress;
use crate::cluster::tunnel::{Call, Forwarder, Purpose, Tunnel, put_message, read_message};
use crate::shards::ShardId;
use crate::users::ChangeError;

/// How long commands may take, which can hash many passwords, and how long a look-up may.
const COMMANDS_TIMEOUT: Duration = Duration::from_secs(300);
const LOOK_UP_TIMEOUT: Duration = Duration::from_secs(3);

/// Has the owner of the first shard carry out a client's commands, and returns their reply.
pub(super) async fn run_commands(
    forwarder: &Forwarder,
    actor: String,
    payload: Vec<u8>,
) -> Result<Vec<u8>, ChangeError> {
    let tunnel = forwarder.open(ShardId::FIRST, &Purpose::Call(Call::Commands)).await;
    let (mut tunnel, request) =
        (tunnel.map_err(ChangeError::NoOwner)?, [actor.as_bytes(), &payload]);
    let reply = tokio::select! {
        reply = timeout(COMMANDS_TIMEOUT, ask(&mut tunnel, &request)) => reply.ok(),
        () = forwarder.next_epoch(ShardId::FIRST) => None,
    };
    reply.and_then(Result::ok).ok_or(ChangeError::Unconfirmed)
}

/// Adds the addresses from which each of these users is connected to these nodes. A node that does
/// not answer adds none.
pub(super) async fn add_addresses(
    forwarder: &Forwarder,
    nodes: &[NodeAddress],
    usernames: &[ArcStr],
    found: &mut [Vec<IpAddr>],
) {
    let request =
        serde_json::json!(Vec::from_iter(usernames.iter().map(ArcStr::as_str))).to_string();
    let look_up = async |node| {
        let mut tunnel = forwarder.open_to(node, &Purpose::Call(Call::Addresses)).await?;
        let answer = timeout(LOOK_UP_TIMEOUT, ask(&mut tunnel, &[request.as_bytes()])).await??;
        io::Result::Ok(serde_json::from_slice::<Vec<Vec<IpAddr>>>(&answer)?)
    };
    for answer in join_all(nodes.iter().map(look_up)).await.into_iter().flatten() {
        found.iter_mut().zip(answer).for_each(|(all, more)| all.extend(more));
    }
}

async fn ask(tunnel: &mut Tunnel, request: &[&[u8]]) -> io::Result<Vec<u8>> {
    send(tunnel, request).await?;
    read_message(tunnel).await
}

async fn send(tunnel: &mut Tunnel, messages: &[&[u8]]) -> io::Result<()> {
    let mut bytes = Vec::new();
    messages.iter().for_each(|message| put_message(&mut bytes, message));
    tunnel.write_all(&bytes).await?;
    tunnel.flush().await
}

pub(super) async fn answer(mut tunnel: Tunnel, call: Call, host: Arc<dyn Host>) -> io::Result<()> {
    let exchange = async {
        let first = read_message(&mut tunnel).await?;
        let answer = match call {
            Call::Commands => {
                let (actor, (done, reply)) = (String::from_utf8_lossy(&first), oneshot::channel());
                let payload = read_message(&mut tunnel).await?;
                host.run_commands(actor.into(), payload, Box::new(|reply| _ = done.send(reply)));
                reply.await.map_err(io::Error::other)?
            }
            Call::Addresses => {
                let names =
                    serde_json::from_slice::<Vec<String>>(&first)?.into_iter().map(ArcStr::from);
                serde_json::to_vec(
                    &tokio::task::spawn_blocking(move || host.addresses(names.collect())).await?,
                )?
            }
        };
        send(&mut tunnel, &[&answer]).await
    };
    timeout(COMMANDS_TIMEOUT, exchange).await?
}

//! Opening tunnels, and finding out whether each shard's owner would take one.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use log::{info, warn};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout, timeout_at};

use super::header::{self, Answer, Purpose};
use super::key::Key;
use super::route::{Route, Routers};
use crate::clock::Clock;
use crate::cluster::settings::NodeAddress;
use crate::shards::{ShardCount, ShardId};
use crate::time::{Throttle, Time};
use crate::transport::FilteredStream;
use crate::transport::tls::Connector;

/// A returning fleet queues here and not at the owner, where it would time out. Each shard has its
/// own queue, so that one that is down holds up no other.
const MAX_DIALS: usize = 64;
pub(super) const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// A failover explains this many failed probes in a row.
const UNEXPLAINED: u32 = 5;
const KEEPALIVE: Duration = Duration::from_secs(30);
const MAX_ANSWER: u64 = 256;

/// A connection to another node, which has accepted its purpose.
pub(crate) type Tunnel = FilteredStream<TcpStream>;

pub(super) struct Dialler {
    connector: Connector,
    routers: Routers,
    dials: [Semaphore; ShardCount::MAX],
    warning: Mutex<(Clock, Throttle)>,
}

impl Dialler {
    pub(super) fn new(key: &Key, routers: Routers) -> io::Result<Self> {
        Ok(Self {
            connector: Connector::load(&key.tls().1).map_err(io::Error::other)?,
            routers,
            dials: std::array::from_fn(|_| Semaphore::new(MAX_DIALS)),
            warning: Mutex::new((Clock::starting_at(Time::ZERO), Throttle::default())),
        })
    }

    pub(super) fn routers(&self) -> &Routers {
        &self.routers
    }

    /// Waits through a failover. Returns the tunnel, and the epoch of its owner.
    pub(super) async fn open(
        &self,
        shard: ShardId,
        purpose: &Purpose,
    ) -> Result<(Tunnel, u64), String> {
        let router = &self.routers[shard];
        let mut routes = router.watch();
        loop {
            let permit = self.dials[shard.index()].acquire().await;
            let route = routes.borrow_and_update().clone();
            let hold_ends = route.hold_ends();
            match (route, hold_ends) {
                (Route { outage: Some((_, cause)), .. }, Some(end)) => {
                    drop(permit);
                    timeout_at(end, routes.changed()).await.or(Err(cause))?.ok();
                }
                (Route { epoch, owner, .. }, _) => {
                    let owner = owner.ok_or("no node is known to be the owner")?;
                    let outcome = tokio::select! {
                        outcome = self.dial(&owner, purpose) => outcome,
                        _ = routes.wait_for(|route| route.epoch > epoch) => continue,
                    };
                    match outcome {
                        Ok((tunnel, Answer::Accepted)) => return Ok((tunnel, epoch)),
                        Ok((_, Answer::NotServing)) => {
                            router.note(epoch, Err(failure(&owner, Answer::NotServing)));
                        }
                        Ok((_, answer)) => return Err(failure(&owner, answer)),
                        Err(cause) => router.note(epoch, Err(failure(&owner, cause))),
                    }
                }
            }
        }
    }

    /// Opens a tunnel to one node, with one attempt.
    pub(super) async fn open_to(
        &self,
        node: &NodeAddress,
        purpose: &Purpose,
    ) -> io::Result<Tunnel> {
        match self.dial(node, purpose).await? {
            (tunnel, Answer::Accepted) => Ok(tunnel),
            (_, refusal) => Err(io::Error::other(refusal)),
        }
    }

    async fn dial(&self, owner: &NodeAddress, purpose: &Purpose) -> io::Result<(Tunnel, Answer)> {
        let dial = async {
            let socket = TcpStream::connect((owner.host(), owner.port())).await?;
            socket.set_nodelay(true)?;
            SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
            let handshake = FilteredStream::connect(socket, self.connector.clone(), owner.host());
            let mut tunnel = handshake.await.map_err(|cause| {
                io::Error::other(format!(
                    "{cause}; do both nodes have the same cluster_secret_file?"
                ))
            })?;
            tunnel.write_all(&header::encode(purpose)).await?;
            tunnel.flush().await?;
            let mut line = Vec::new();
            (&mut tunnel).take(MAX_ANSWER).read_until(b'\n', &mut line).await?;
            Ok((tunnel, header::decode(&line).ok_or(io::ErrorKind::UnexpectedEof)?))
        };
        timeout(DIAL_TIMEOUT, dial).await?
    }

    /// Keeps finding out whether each owner would take a client.
    pub(super) async fn probe(self: Arc<Self>) {
        let mut failures = BTreeMap::<NodeAddress, u32>::new();
        for round in 0_usize.. {
            sleep(PROBE_INTERVAL).await;
            let mut owners = BTreeMap::<_, Vec<_>>::new();
            for (shard, router) in self.routers.iter() {
                let Route { epoch, owner, outage } = router.route().clone();
                let Some(owner) = owner else { continue };
                owners.entry(owner).or_default().push((shard, epoch, outage.is_some()));
            }
            failures.retain(|node, _| owners.contains_key(node));
            let probes = owners.iter().map(|(owner, shards)| self.probe_node(owner, shards, round));
            for (outcome, owner) in join_all(probes).await.into_iter().zip(owners.keys()) {
                let failures = failures.entry(owner.clone()).or_default();
                match &outcome {
                    _ if *failures < UNEXPLAINED => {}
                    Ok(()) => info!("Clients reach the owner, {owner}, again."),
                    Err(cause) => {
                        self.warn(format_args!("Clients cannot be forwarded, as {cause}."))
                    }
                }
                *failures = if outcome.is_ok() { 0 } else { *failures + 1 };
            }
        }
    }

    /// Probes those of a node's shards that have an outage, and one more in each round. Each shard
    /// comes with its epoch, and whether it has an outage.
    async fn probe_node(
        &self,
        owner: &NodeAddress,
        shards: &[(ShardId, u64, bool)],
        round: usize,
    ) -> Result<(), String> {
        let due = shards.iter().enumerate().filter(|(at, it)| it.2 || *at == round % shards.len());
        let mut worst = Ok(());
        for (_, &(shard, epoch, _)) in due {
            let outcome = match self.dial(owner, &Purpose::Probe(shard)).await {
                Ok((_, Answer::Accepted)) => Ok(()),
                Ok((_, answer)) => Err(failure(owner, answer)),
                Err(cause) => {
                    let outcome = Err(failure(owner, cause));
                    shards.iter().for_each(|it| self.routers[it.0].note(it.1, outcome.clone()));
                    return outcome;
                }
            };
            self.routers[shard].note(epoch, outcome.clone());
            worst = worst.and(outcome);
        }
        worst
    }

    pub(super) fn warn(&self, sentence: std::fmt::Arguments<'_>) {
        let (clock, throttle) = &mut *self.warning.lock().unwrap_or_else(PoisonError::into_inner);
        if throttle.allows(clock.now()) {
            warn!("{sentence}");
        }
    }
}

fn failure(owner: &NodeAddress, cause: impl std::fmt::Display) -> String {
    format!("the owner, {owner}, cannot be used: {cause}")
}

//! Carrying parcels between shards: in memory on one node, and by one tunnel to each other node.
//!
//! A parcel is dropped if its shard has no known owner, or if too much waits already. The shards
//! send again whatever they must not lose.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::dialler::{Dialler, Tunnel};
use super::framing::{put_message, read_message};
use super::header::Purpose;
use crate::cluster::settings::NodeAddress;
use crate::shards::{ShardCount, ShardId};

/// How much may wait for one shard's loop, and for one node.
const MAX_WAITING: usize = 64 << 20;
/// The receiver sends a byte this often. TCP alone would take minutes to find a dead node.
const PULSE: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_secs(3);
/// The sender closes a tunnel that it has no use for, and the receiver one that seems dead.
const IDLE: Duration = Duration::from_secs(5);
const DEAD: Duration = Duration::from_secs(60);
const REDIAL: Duration = Duration::from_millis(100);

pub(crate) struct Exchange {
    mailboxes: [Mutex<Option<OpenMailbox>>; ShardCount::MAX],
    /// What waits for each node. An entry lasts as long as the task that sends it.
    outgoing: Mutex<BTreeMap<NodeAddress, Outgoing>>,
    dialler: Arc<Dialler>,
    runtime: Handle,
}

struct Outgoing {
    waiting: Vec<u8>,
    ready: Arc<Notify>,
}

struct OpenMailbox {
    epoch: u64,
    wake: Box<dyn Fn() + Send>,
    parcels: Vec<Bytes>,
    bytes: usize,
}

/// Where the parcels for a shard arrive, for as long as its broker runs here.
pub(crate) struct Mailbox {
    exchange: Arc<Exchange>,
    shard: ShardId,
    epoch: u64,
}

impl Exchange {
    pub(super) fn new(dialler: Arc<Dialler>, runtime: Handle) -> Self {
        let (mailboxes, outgoing) = (std::array::from_fn(|_| Mutex::default()), Mutex::default());
        Self { mailboxes, outgoing, dialler, runtime }
    }

    pub(crate) fn open(
        self: &Arc<Self>,
        (shard, epoch): (ShardId, u64),
        wake: impl Fn() + Send + 'static,
    ) -> Mailbox {
        let new = OpenMailbox { epoch, wake: Box::new(wake), parcels: Vec::new(), bytes: 0 };
        let mut slot = lock(&self.mailboxes[shard.index()]);
        if slot.as_ref().is_none_or(|old| old.epoch < epoch) {
            *slot = Some(new);
        }
        Mailbox { exchange: Arc::clone(self), shard, epoch }
    }

    /// Gives the parcel back unless the shard runs here in this epoch or a later one.
    fn deliver(&self, (to, epoch): (ShardId, u64), parcel: Vec<u8>) -> Result<(), Vec<u8>> {
        let mut slot = lock(&self.mailboxes[to.index()]);
        let Some(mailbox) = slot.as_mut().filter(|it| it.epoch >= epoch) else {
            return Err(parcel);
        };
        if mailbox.parcels.is_empty() {
            (mailbox.wake)();
        }
        if mailbox.bytes < MAX_WAITING {
            mailbox.bytes += parcel.len();
            mailbox.parcels.push(parcel.into());
        }
        Ok(())
    }

    fn send(self: &Arc<Self>, to: ShardId, parcel: Vec<u8>) {
        let route = self.dialler.routers()[to].route();
        let Err(parcel) = self.deliver((to, route.epoch), parcel) else { return };
        let Some(node) = &route.owner else { return };
        let mut outgoing = lock(&self.outgoing);
        if !outgoing.contains_key(node) {
            let ready = Arc::new(Notify::new());
            self.runtime.spawn(Arc::clone(self).serve(node.clone(), Arc::clone(&ready)));
            outgoing.insert(node.clone(), Outgoing { waiting: Vec::new(), ready });
        }
        if let Some(Outgoing { waiting, ready }) =
            outgoing.get_mut(node).filter(|it| it.waiting.len() < MAX_WAITING)
        {
            waiting.push(to.index() as u8);
            put_message(waiting, &parcel);
            ready.notify_one();
        }
    }

    /// Sends one node its parcels, until its tunnel fails or is idle.
    async fn serve(self: Arc<Self>, node: NodeAddress, ready: Arc<Notify>) {
        let take = || lock(&self.outgoing).get_mut(&node).map(|it| std::mem::take(&mut it.waiting));
        if let Ok(tunnel) = self.dialler.open_to(&node, &Purpose::Parcels).await {
            let (mut from, mut to) = tokio::io::split(tunnel);
            let send = async {
                while timeout(IDLE, ready.notified()).await.is_ok() {
                    to.write_all(&take().unwrap_or_default()).await?;
                    to.flush().await?;
                }
                io::Result::Ok(())
            };
            tokio::select! {
                _ = send => {}
                () = async { while let Ok(Ok(_)) = timeout(SILENCE, from.read_u8()).await {} } => {}
            }
        }
        sleep(REDIAL).await;
        lock(&self.outgoing).remove(&node);
    }

    /// Takes the parcels that another node sends, until its tunnel ends.
    pub(crate) async fn receive(&self, tunnel: Tunnel) -> io::Result<()> {
        let (mut from, mut to) = tokio::io::split(tunnel);
        let next = async |from: &mut _| {
            let shard = ShardId::new(AsyncReadExt::read_u8(from).await?.into());
            io::Result::Ok((shard.ok_or(io::ErrorKind::InvalidData)?, read_message(from).await?))
        };
        let take = async {
            loop {
                let (shard, parcel) = timeout(DEAD, next(&mut from)).await??;
                _ = self.deliver((shard, 0), parcel);
            }
        };
        let pulse = async {
            loop {
                sleep(PULSE).await;
                to.write_u8(0).await?;
                to.flush().await?;
            }
        };
        tokio::select! {
            outcome = take => outcome,
            outcome = pulse => outcome,
        }
    }
}

impl Mailbox {
    /// The parcels that have come since the last call.
    pub(crate) fn take(&self) -> Vec<Bytes> {
        let mut slot = lock(&self.exchange.mailboxes[self.shard.index()]);
        let Some(mailbox) = slot.as_mut().filter(|it| it.epoch == self.epoch) else {
            return Vec::new();
        };
        mailbox.bytes = 0;
        std::mem::take(&mut mailbox.parcels)
    }

    pub(crate) fn send(&self, to: ShardId, parcel: Vec<u8>) {
        self.exchange.send(to, parcel);
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        lock(&self.exchange.mailboxes[self.shard.index()]).take_if(|it| it.epoch == self.epoch);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! The threads that relay the forwarded clients, and the one that runs the node's other tunnels.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, thread};

use socket2::Socket;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::timeout;

use super::dialler::{DIAL_TIMEOUT, Dialler, Tunnel};
use super::exchange::Exchange;
use super::header::{ForwardedClient, Purpose};
use super::key::Key;
use super::relay::{close, relay};
use super::route::Routers;
use crate::cluster::settings::NodeAddress;
use crate::codec::{ConnAck, Connect, Frame, Packet, Properties, ReasonCode};
use crate::runtime::SideRuntime;
use crate::shards::ShardId;
use crate::stomp;
use crate::transport::tls::Acceptor;
use crate::transport::{FilteredStream, Stack};

/// The TLS files that a client's listener has now. The client is disconnected if this is closed.
pub(crate) type ListenerWatch = watch::Receiver<Option<Arc<Acceptor>>>;

/// A connection that the loop has given up, after its handshakes.
pub(crate) struct Detached {
    pub(crate) socket: Socket,
    pub(crate) stack: Stack,
    /// What has been read of the stream.
    pub(crate) input: Vec<u8>,
}

impl Detached {
    /// Another node's connection, on the runtime that calls this.
    pub(crate) fn into_tunnel(self) -> io::Result<Tunnel> {
        let socket = TcpStream::from_std(self.socket.into())?;
        Ok(FilteredStream::resume(socket, self.stack, self.input, || None))
    }
}

/// Dropping this closes every tunnel and every forwarded client.
pub(crate) struct Forwarder {
    dialler: Arc<Dialler>,
    exchange: Arc<Exchange>,
    runtime: Handle,
    /// Relaying a client costs about as much as serving it, so there is a thread for each core.
    relays: Vec<Handle>,
    next_relay: AtomicUsize,
    _threads: Vec<SideRuntime>,
}

impl Forwarder {
    pub(crate) fn start(key: &Key, routers: Routers) -> io::Result<Self> {
        let (dialler, thread) =
            (Arc::new(Dialler::new(key, routers)?), SideRuntime::new("culex-tunnels"));
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let mut threads = Vec::from_iter((0..cores).map(|_| SideRuntime::new("culex-forward")));
        let relays = threads.iter().map(SideRuntime::handle).collect::<io::Result<_>>()?;
        let runtime = thread.handle()?;
        threads.push(thread);
        runtime.spawn(Arc::clone(&dialler).probe());
        let exchange = Arc::new(Exchange::new(Arc::clone(&dialler), runtime.clone()));
        Ok(Self { dialler, exchange, runtime, relays, next_relay: 0.into(), _threads: threads })
    }

    pub(crate) fn runtime(&self) -> &Handle {
        &self.runtime
    }

    pub(crate) fn exchange(&self) -> &Arc<Exchange> {
        &self.exchange
    }

    /// Relays a client to its shard's owner, until either leaves or another node becomes the owner.
    /// A client whose shard is not known is refused.
    pub(crate) fn forward(
        &self,
        detached: Detached,
        who: (Option<ShardId>, ForwardedClient),
        listener: ListenerWatch,
    ) {
        let (Detached { socket, stack, input }, dialler) = (detached, Arc::clone(&self.dialler));
        let turn = self.next_relay.fetch_add(1, Ordering::Relaxed);
        self.relays[turn % self.relays.len()].spawn(async move {
            if socket.local_addr()?.is_unix() {
                serve(
                    &dialler,
                    UnixStream::from_std(socket.into())?,
                    (stack, input),
                    who,
                    listener,
                )
                .await;
            } else {
                serve(&dialler, TcpStream::from_std(socket.into())?, (stack, input), who, listener)
                    .await;
            }
            io::Result::Ok(())
        });
    }

    /// Opens a tunnel to a shard's owner on the caller's runtime, waiting through a failover. The
    /// error says why there is no owner to take it.
    pub(crate) async fn open(&self, shard: ShardId, purpose: &Purpose) -> Result<Tunnel, String> {
        self.dialler.open(shard, purpose).await.map(|(tunnel, _)| tunnel)
    }

    /// Opens a tunnel to one node, with one attempt.
    pub(crate) async fn open_to(
        &self,
        node: &NodeAddress,
        purpose: &Purpose,
    ) -> io::Result<Tunnel> {
        self.dialler.open_to(node, purpose).await
    }

    /// Ends when a later epoch of a shard is heard of than the one that is known now.
    pub(crate) fn next_epoch(&self, shard: ShardId) -> impl Future<Output = ()> + use<> {
        let mut routes = self.dialler.routers()[shard].watch();
        let epoch = routes.borrow().epoch;
        async move { _ = routes.wait_for(|route| route.epoch > epoch).await }
    }
}

async fn serve<S: AsyncRead + AsyncWrite + Unpin>(
    dialler: &Dialler,
    socket: S,
    (stack, input): (Stack, Vec<u8>),
    (shard, who): (Option<ShardId>, ForwardedClient),
    mut listener: ListenerWatch,
) {
    let files = listener.clone();
    let mut client = FilteredStream::resume(socket, stack, input, move || files.borrow().clone());
    let speaks_stomp = who.speaks_stomp;
    // The state of a dial would otherwise stay part of the task for as long as the client does.
    let open = async {
        let shard = shard.ok_or("the cluster's streams have not been found")?;
        let (tunnel, epoch) = dialler.open(shard, &Purpose::Client(shard, who)).await?;
        Ok::<_, String>((tunnel, epoch, dialler.routers()[shard].watch()))
    };
    let (mut tunnel, epoch, mut routes) = match Box::pin(open).await {
        Ok(opened) => opened,
        Err(cause) => {
            dialler.warn(format_args!("Clients are being refused, as {cause}."));
            _ = timeout(DIAL_TIMEOUT, refuse(&mut client, speaks_stomp)).await;
            return Box::pin(close(client)).await;
        }
    };
    let has_moved = tokio::select! {
        () = relay(&mut client, &mut tunnel) => false,
        () = async { while listener.changed().await.is_ok() {} } => false,
        _ = routes.wait_for(|route| route.epoch > epoch) => true,
    };
    drop((listener, routes));
    // An owner that has been deposed may never answer a close.
    let tunnel = async move {
        if !has_moved {
            close(tunnel).await;
        }
    };
    Box::pin(async { tokio::join!(close(client), tunnel) }).await;
}

/// Answers a CONNECT with "server unavailable", if it has come whole.
async fn refuse(
    client: &mut (impl AsyncBufReadExt + AsyncWrite + Unpin),
    speaks_stomp: bool,
) -> io::Result<()> {
    if speaks_stomp {
        return client.write_all(stomp::UNAVAILABLE).await;
    }
    let frame = Frame::parse(client.fill_buf().await?).ok().flatten();
    let Some(Ok(Connect { version, .. })) = frame.map(Connect::decode) else { return Ok(()) };
    let (code, properties, mut packet) =
        (ReasonCode::ServerUnavailable, Properties::NONE, Vec::new());
    Packet::ConnAck(ConnAck { session_present: false, code, properties })
        .encode(version, &mut packet);
    client.write_all(&packet).await
}

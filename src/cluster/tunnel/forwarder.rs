//! The thread that opens tunnels, and that relays each forwarded client.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use log::{info, warn};
use socket2::{SockRef, Socket, TcpKeepalive};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout, timeout_at};

use super::header::{self, Answer, ForwardedClient, Purpose};
use super::key::Key;
use super::relay::{close, relay};
use super::route::{Route, Router};
use crate::clock::Clock;
use crate::cluster::settings::NodeAddress;
use crate::codec::{ConnAck, Connect, Frame, Packet, Properties, ReasonCode};
use crate::runtime::SideRuntime;
use crate::time::{Throttle, Time};
use crate::transport::tls::{Acceptor, Connector};
use crate::transport::{FilteredStream, Stack};

/// A returning fleet queues here and not at the owner, where it would time out.
const MAX_DIALS: usize = 64;
const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const KEEPALIVE: Duration = Duration::from_secs(30);
const MAX_ANSWER: u64 = 256;

/// A connection to the owner, which has accepted its purpose.
pub(crate) type Tunnel = FilteredStream<TcpStream>;

/// The TLS files that a client's listener has now. The client is disconnected if this is closed.
pub(crate) type ListenerWatch = watch::Receiver<Option<Arc<Acceptor>>>;

/// A connection that the loop has given up, after its handshakes.
pub(crate) struct Detached {
    pub(crate) socket: Socket,
    pub(crate) stack: Stack,
    /// What has been read of the stream.
    pub(crate) input: Vec<u8>,
}

/// Dropping this closes every tunnel and every forwarded client.
pub(crate) struct Forwarder {
    dialler: Arc<Dialler>,
    runtime: Handle,
    _thread: SideRuntime,
}

struct Dialler {
    connector: Connector,
    router: Router,
    dials: Semaphore,
    warning: Mutex<(Clock, Throttle)>,
}

impl Forwarder {
    pub(crate) fn start(key: &Key, router: Router) -> io::Result<Self> {
        let connector = Connector::load(&key.tls().1).map_err(io::Error::other)?;
        let warning = Mutex::new((Clock::starting_at(Time::ZERO), Throttle::default()));
        let dialler =
            Arc::new(Dialler { connector, router, dials: Semaphore::new(MAX_DIALS), warning });
        let thread = SideRuntime::new("culex-forward");
        let runtime = thread.handle()?;
        runtime.spawn(Arc::clone(&dialler).probe());
        Ok(Self { dialler, runtime, _thread: thread })
    }

    /// Relays a client to the owner, until either leaves or another node becomes the owner.
    pub(crate) fn forward(
        &self,
        detached: Detached,
        who: ForwardedClient,
        listener: ListenerWatch,
    ) {
        let (Detached { socket, stack, input }, dialler) = (detached, Arc::clone(&self.dialler));
        self.runtime.spawn(async move {
            if socket.local_addr()?.is_unix() {
                dialler
                    .serve(UnixStream::from_std(socket.into())?, (stack, input), who, listener)
                    .await;
            } else {
                dialler
                    .serve(TcpStream::from_std(socket.into())?, (stack, input), who, listener)
                    .await;
            }
            io::Result::Ok(())
        });
    }

    /// Opens a tunnel on the caller's runtime. The error says why there is no owner to take it.
    pub(crate) async fn open(&self, purpose: &Purpose) -> Result<Tunnel, String> {
        self.dialler.open(purpose).await.map(|(tunnel, _)| tunnel)
    }

    /// Ends when a later epoch is heard of than the one that is known now.
    pub(crate) fn next_epoch(&self) -> impl Future<Output = ()> + use<> {
        let mut routes = self.dialler.router.watch();
        let epoch = routes.borrow().epoch;
        async move { _ = routes.wait_for(|route| route.epoch > epoch).await }
    }
}

impl Dialler {
    async fn serve<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        socket: S,
        (stack, input): (Stack, Vec<u8>),
        who: ForwardedClient,
        mut listener: ListenerWatch,
    ) {
        let files = listener.clone();
        let mut client =
            FilteredStream::resume(socket, stack, input, move || files.borrow().clone());
        // The state of a dial would otherwise stay part of the task for as long as the client does.
        let (mut tunnel, epoch) = match Box::pin(self.open(&Purpose::Client(who))).await {
            Ok(opened) => opened,
            Err(cause) => {
                self.warn(format_args!("Clients are being refused, as {cause}."));
                _ = timeout(DIAL_TIMEOUT, refuse(&mut client)).await;
                return Box::pin(close(client)).await;
            }
        };
        let mut routes = self.router.watch();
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

    /// Waits through a failover. Returns the tunnel, and the epoch of its owner.
    async fn open(&self, purpose: &Purpose) -> Result<(Tunnel, u64), String> {
        let mut routes = self.router.watch();
        loop {
            let permit = self.dials.acquire().await;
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
                            self.router.note(epoch, Err(failure(&owner, Answer::NotServing)));
                        }
                        Ok((_, answer)) => return Err(failure(&owner, answer)),
                        Err(cause) => self.router.note(epoch, Err(failure(&owner, cause))),
                    }
                }
            }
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

    /// Keeps finding out whether the owner would take a client.
    async fn probe(self: Arc<Self>) {
        let (routes, mut failures) = (self.router.watch(), 0);
        loop {
            sleep(PROBE_INTERVAL).await;
            let Route { epoch, owner, .. } = routes.borrow().clone();
            let Some(owner) = owner else { continue };
            let outcome = match self.dial(&owner, &Purpose::Probe).await {
                Ok((_, Answer::Accepted)) => Ok(()),
                Ok((_, answer)) => Err(failure(&owner, answer)),
                Err(cause) => Err(failure(&owner, cause)),
            };
            // A failover explains the first few failures.
            const UNEXPLAINED: u32 = 5;
            match &outcome {
                Ok(()) if failures >= UNEXPLAINED => {
                    info!("Clients reach the owner, {owner}, again.")
                }
                Err(cause) if failures >= UNEXPLAINED => {
                    self.warn(format_args!("Clients cannot be forwarded, as {cause}."));
                }
                _ => {}
            }
            failures = if outcome.is_ok() { 0 } else { failures + 1 };
            self.router.note(epoch, outcome);
        }
    }

    fn warn(&self, sentence: std::fmt::Arguments<'_>) {
        let (clock, throttle) = &mut *self.warning.lock().unwrap_or_else(PoisonError::into_inner);
        if throttle.allows(clock.now()) {
            warn!("{sentence}");
        }
    }
}

fn failure(owner: &NodeAddress, cause: impl std::fmt::Display) -> String {
    format!("the owner, {owner}, cannot be used: {cause}")
}

/// Answers a CONNECT with "server unavailable", if it has come whole.
async fn refuse(client: &mut (impl AsyncBufReadExt + AsyncWrite + Unpin)) -> io::Result<()> {
    let frame = Frame::parse(client.fill_buf().await?).ok().flatten();
    let Some(Ok(Connect { version, .. })) = frame.map(Connect::decode) else { return Ok(()) };
    let (code, properties, mut packet) =
        (ReasonCode::ServerUnavailable, Properties::NONE, Vec::new());
    Packet::ConnAck(ConnAck { session_present: false, code, properties })
        .encode(version, &mut packet);
    client.write_all(&packet).await
}

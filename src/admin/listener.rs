//! The admin sockets, and the bounds on what a connection to them can hold.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::HttpBody;
use axum::response::Response;
use futures_util::future::{Either, select};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::Socket;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::{JoinHandle, yield_now};
use tokio::time::{sleep, timeout};

use super::lock;
use crate::broker::Peer;
use crate::server::{Binding, Certificates, ListenAddr, ListenSocket, Listener};
use crate::transport::{FilteredStream, tls};

/// The most connections on each socket. Past this the oldest is closed, so that idle connections
/// lock nobody out.
const MAX_CONNECTIONS: usize = 128;
/// Up to this many connections are passed over for that while they carry a stream. Those are
/// usually the oldest, and only a caller with a token can have one.
const MAX_SPARED: usize = 96;
/// How long a TLS handshake, and the head of each request, may take.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// Room for a client id of any length in a query. This is also the most that is buffered for a slow
/// reader.
const BUFFER: usize = 256 * 1024;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// How long the requests on a closed listener have to finish. One may be the reload that closed it.
const GRACE: Duration = Duration::from_secs(6);

/// An admin listener, bound and with its files read.
#[derive(Clone)]
pub(crate) struct AdminPort {
    pub(crate) binding: Binding,
    pub(crate) certificates: Option<Arc<Certificates>>,
}

/// The connection that a request came by.
#[derive(Clone, Copy)]
pub(super) enum Caller {
    /// The control socket, which only root and the broker's user get through.
    Operator,
    /// Another node of the cluster, which has checked the token. The request has that token's
    /// [limits](super::scope::Scope) with it.
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    Node,
    Network {
        local: SocketAddr,
        peer: SocketAddr,
        has_tls: bool,
    },
}

/// Closes the connection that a request came by, whatever it is waiting for.
#[derive(Clone, Default)]
pub(super) struct Hangup(Arc<Notify>);

/// The sockets that are being served.
pub(super) struct AdminListeners {
    runtime: Handle,
    router: Router,
    failed_handshakes: Arc<AtomicU64>,
    served: Vec<(Listener, ServedSocket)>,
    control: Option<ServedSocket>,
}

/// Dropping this closes the socket, and then its connections.
struct ServedSocket {
    acceptor: Arc<SocketService>,
    task: JoinHandle<()>,
    runtime: Handle,
}

/// What the tasks of one socket share.
struct SocketService {
    router: Router,
    socket: std::sync::Weak<ListenSocket>,
    certificates: Mutex<Option<Arc<Certificates>>>,
    failed_handshakes: Arc<AtomicU64>,
    connections: Mutex<VecDeque<Connection>>,
    is_closed: AtomicBool,
}

struct Connection {
    task: JoinHandle<io::Result<()>>,
    /// Whether its last answer was of unknown length.
    is_streaming: Arc<AtomicBool>,
}

impl Hangup {
    pub(super) fn now(&self) {
        self.0.notify_one();
    }
}

impl AdminPort {
    /// The listener's first address.
    pub(crate) fn address(&self) -> SocketAddr {
        self.binding.addresses().next().expect("an admin listener is never a Unix socket")
    }

    pub(super) fn listen_addr(&self) -> ListenAddr {
        ListenAddr::Tcp(self.address())
    }

    pub(crate) fn warn_if_in_the_clear(&self) {
        let address = self.address();
        if self.certificates.is_none() && !address.ip().is_loopback() {
            log::warn!(
                "The admin listener on {address} has no TLS, so its token crosses the network in the clear."
            );
        }
    }

    /// Where a browser on this machine finds the page.
    pub(crate) fn url(&self) -> String {
        let mut address = self.address();
        match address {
            _ if !address.ip().is_unspecified() => {}
            SocketAddr::V4(_) => address.set_ip(std::net::Ipv4Addr::LOCALHOST.into()),
            SocketAddr::V6(_) => address.set_ip(std::net::Ipv6Addr::LOCALHOST.into()),
        }
        format!("http{}://{address}", if self.certificates.is_some() { "s" } else { "" })
    }
}

impl AdminListeners {
    pub(super) fn new(runtime: Handle, router: Router, failed_handshakes: Arc<AtomicU64>) -> Self {
        Self { runtime, router, failed_handshakes, served: Vec::new(), control: None }
    }

    /// Serves these ports and no others. A listener that is no stricter than before keeps its
    /// connections.
    pub(super) fn serve(&mut self, ports: &[AdminPort]) {
        let mut old = std::mem::take(&mut self.served);
        for AdminPort { binding: Binding { listener, sockets, .. }, certificates } in ports {
            for socket in sockets {
                let stays = |(before, served): &(Listener, ServedSocket)| {
                    served.acceptor.socket.as_ptr() == Arc::as_ptr(socket)
                        && listener.admits_clients_of(before)
                };
                let served = match old.iter().position(stays) {
                    Some(at) => old.swap_remove(at).1,
                    None => self.start(Arc::clone(socket), certificates.clone()),
                };
                lock(&served.acceptor.certificates).clone_from(certificates);
                self.served.push((listener.clone(), served));
            }
        }
    }

    pub(super) fn serve_control(&mut self, socket: Arc<ListenSocket>) {
        self.control = Some(self.start(socket, None));
    }

    fn start(
        &self,
        socket: Arc<ListenSocket>,
        certificates: Option<Arc<Certificates>>,
    ) -> ServedSocket {
        let acceptor = Arc::new(SocketService {
            router: self.router.clone(),
            socket: Arc::downgrade(&socket),
            certificates: Mutex::new(certificates),
            failed_handshakes: Arc::clone(&self.failed_handshakes),
            connections: Mutex::default(),
            is_closed: AtomicBool::new(false),
        });
        let task = self.runtime.spawn(Arc::clone(&acceptor).accept(socket));
        ServedSocket { acceptor, task, runtime: self.runtime.clone() }
    }
}

impl Drop for ServedSocket {
    fn drop(&mut self) {
        self.task.abort();
        self.acceptor.is_closed.store(true, Ordering::Relaxed);
        let acceptor = Arc::clone(&self.acceptor);
        self.runtime.spawn(async move {
            sleep(GRACE).await;
            lock(&acceptor.connections).drain(..).for_each(|connection| connection.task.abort());
        });
    }
}

impl SocketService {
    async fn accept(self: Arc<Self>, socket: Arc<ListenSocket>) {
        loop {
            match socket.accept() {
                Ok((stream, peer)) => {
                    self.admit(stream, peer);
                    yield_now().await;
                }
                Err(error)
                    if error.kind() == io::ErrorKind::WouldBlock
                        && readable(&socket).await.is_ok() => {}
                Err(_) => sleep(ACCEPT_RETRY).await,
            }
        }
    }

    fn admit(self: &Arc<Self>, stream: Socket, peer: Peer) {
        let mut connections = lock(&self.connections);
        connections.retain(|connection| !connection.task.is_finished());
        if connections.len() == MAX_CONNECTIONS {
            let is_idle = |it: &Connection| !it.is_streaming.load(Ordering::Relaxed);
            let oldest = connections.iter().take(MAX_SPARED + 1).position(is_idle).unwrap_or(0);
            connections.remove(oldest).iter().for_each(|it| it.task.abort());
        }
        let is_streaming = Arc::default();
        let task = tokio::spawn(Arc::clone(self).open(stream, peer, Arc::clone(&is_streaming)));
        connections.push_back(Connection { task, is_streaming });
    }

    async fn open(
        self: Arc<Self>,
        stream: Socket,
        peer: Peer,
        is_streaming: Arc<AtomicBool>,
    ) -> io::Result<()> {
        let Peer::Ip(peer) = peer else {
            let stream = UnixStream::from_std(stream.into())?;
            // Check the peer's user too, in case someone has opened up the folder's permissions.
            return match [0, rustix::process::geteuid().as_raw()]
                .contains(&stream.peer_cred()?.uid())
            {
                true => self.answer(stream, Caller::Operator, &is_streaming).await,
                false => Ok(()),
            };
        };
        let stream = TcpStream::from_std(stream.into())?;
        let tls = self.tls();
        let caller = Caller::Network { local: stream.local_addr()?, peer, has_tls: tls.is_some() };
        let Some(tls) = tls else { return self.answer(stream, caller, &is_streaming).await };
        // A port probe has not begun a handshake, and must not count as a failed one.
        if timeout(HEAD_TIMEOUT, stream.peek(&mut [0])).await?? == 0 {
            return Ok(());
        }
        let this = Arc::clone(&self);
        let handshake = FilteredStream::accept(stream, tls, move || this.tls());
        let handshake = timeout(HEAD_TIMEOUT, handshake).await;
        let stream = handshake.unwrap_or_else(|late| Err(late.into())).inspect_err(|_| {
            self.failed_handshakes.fetch_add(1, Ordering::Relaxed);
        })?;
        self.answer(stream, caller, &is_streaming).await
    }

    fn tls(&self) -> Option<Arc<tls::Acceptor>> {
        lock(&self.certificates).as_ref().map(|it| it.current())
    }

    async fn answer(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        caller: Caller,
        is_streaming: &AtomicBool,
    ) -> io::Result<()> {
        let is_open = || !self.is_closed.load(Ordering::Relaxed);
        let note = |response: &Response| {
            is_streaming.store(response.body().size_hint().exact().is_none(), Ordering::Relaxed);
        };
        answer(stream, self.router.clone(), caller, is_open, note).await
    }
}

/// Answers a connection's requests, for as long as its listener `is_open`. Each answer is shown to
/// `note` before it is sent.
pub(super) async fn answer(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    caller: Caller,
    is_open: impl Fn() -> bool,
    note: impl Fn(&Response) + Copy,
) -> io::Result<()> {
    let (router, hangup) = (TowerToHyperService::new(router), Hangup::default());
    let service = service_fn(|mut request| {
        request.extensions_mut().insert(caller);
        request.extensions_mut().insert(hangup.clone());
        let response = is_open().then(|| router.call(request));
        async move {
            response
                .ok_or(io::ErrorKind::ConnectionAborted)?
                .await
                .inspect(note)
                .map_err(io::Error::other)
        }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(BUFFER);
    let served = builder.serve_connection(TokioIo::new(stream), service);
    match select(pin!(served), pin!(hangup.0.notified())).await {
        Either::Left((outcome, _)) => outcome.map_err(io::Error::other),
        Either::Right(_) => Err(io::ErrorKind::ConnectionAborted.into()),
    }
}

/// Waits for a connection to come. The socket is registered afresh for each wait, because tokio
/// would take one that a failed reload has stopped and restarted to be ready for ever.
async fn readable(socket: &ListenSocket) -> io::Result<()> {
    TcpStream::from_std(socket.as_fd().try_clone_to_owned()?.into())?.readable().await
}

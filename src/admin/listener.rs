//! The admin sockets, and the bounds on what a connection to them can hold.

use std::collections::VecDeque;
use std::io;
use std::net::{self, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::server::{self, Certificates, Listener, StartError};

/// For each socket. Past it the oldest goes, so that idle connections lock nobody out.
const MAX_CONNECTIONS: usize = 128;
/// For a TLS handshake, and for the head of each request.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// Room for a client id of any length in a query, and all that a slow reader is buffered.
const BUFFER: usize = 256 * 1024;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// The sockets of the admin listeners, bound and not yet served.
#[derive(Default)]
pub(crate) struct Sockets(Vec<Port>);

struct Port {
    sockets: Vec<(net::TcpListener, SocketAddr)>,
    certificates: Option<Certificates>,
}

/// The connection that a request came by.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    pub(super) local: SocketAddr,
    peer: SocketAddr,
    pub(super) has_tls: bool,
}

impl Caller {
    pub(super) fn is_local(self) -> bool {
        self.peer.ip().is_loopback() || self.peer.ip() == self.local.ip()
    }
}

impl Sockets {
    pub(crate) fn bind(listeners: &[Listener]) -> Result<Self, StartError> {
        let bind = |listener| {
            Ok(Port {
                certificates: Certificates::of(listener)?,
                sockets: server::bind_tcp(listener)?,
            })
        };
        listeners.iter().map(bind).collect::<Result<_, _>>().map(Self)
    }

    /// Reads the files that [`bind`](Self::bind) would.
    pub(crate) fn check(listeners: &[Listener]) -> Result<(), StartError> {
        listeners.iter().try_for_each(|listener| Certificates::of(listener).map(drop))
    }

    /// The first address of each listener, and whether it has TLS.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = (SocketAddr, bool)> {
        self.0.iter().map(|port| (port.sockets[0].1, port.certificates.is_some()))
    }

    /// Starts a task for each socket, on the current runtime.
    pub(super) fn serve(self, router: &Router) -> io::Result<()> {
        for Port { sockets, mut certificates } in self.0 {
            certificates.iter_mut().for_each(Certificates::watch);
            let certificates = certificates.map(Arc::new);
            for (socket, _) in sockets {
                let socket = TcpListener::from_std(socket)?;
                tokio::spawn(accept(socket, certificates.clone(), router.clone()));
            }
        }
        Ok(())
    }
}

async fn accept(socket: TcpListener, certificates: Option<Arc<Certificates>>, router: Router) {
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, peer)) = socket.accept().await else {
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MAX_CONNECTIONS {
            connections.pop_front().iter().for_each(JoinHandle::abort);
        }
        let tls = certificates.as_ref().map(|certificates| certificates.current().into());
        connections.push_back(tokio::spawn(open(stream, peer, tls, router.clone())));
    }
}

async fn open(
    stream: TcpStream,
    peer: SocketAddr,
    tls: Option<TlsAcceptor>,
    router: Router,
) -> io::Result<()> {
    let caller = Caller { local: stream.local_addr()?, peer, has_tls: tls.is_some() };
    match tls {
        Some(tls) => {
            answer(timeout(HEAD_TIMEOUT, tls.accept(stream)).await??, caller, router).await
        }
        None => answer(stream, caller, router).await,
    }
}

async fn answer(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    caller: Caller,
    router: Router,
) -> io::Result<()> {
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request| {
        request.extensions_mut().insert(caller);
        router.call(request)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(BUFFER);
    builder.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}

//! A stack of filters on one of tokio's streams, so that HTTP and a cluster's tunnels get the
//! same TLS as MQTT.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IoSlice, Read};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};

use super::tls::{Acceptor, Connector, TlsSession};
use super::{FilterScratch, InputEnd, MAX_HELD, Stack};

const READ: usize = 32 * 1024;

thread_local! {
    /// The working space of all of a thread's streams, so that an idle one holds no buffer.
    static SPACE: RefCell<(Box<[u8]>, FilterScratch)> =
        RefCell::new((vec![0; MAX_HELD + READ].into(), FilterScratch::default()));
}

/// Gives the acceptor that a listener has now.
type CurrentAcceptor = Box<dyn Fn() -> Option<Arc<Acceptor>> + Send>;

/// A connection over `S`, through TLS or other filters.
pub(crate) struct FilteredStream<S> {
    socket: S,
    stack: Stack,
    /// What has been decrypted and not yet read.
    plain: VecDeque<u8>,
    /// `None` at a client's end.
    current: Option<CurrentAcceptor>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> FilteredStream<S> {
    /// Nothing is read or written once the client would no longer pass the `current` acceptor.
    pub(crate) async fn accept(
        socket: S,
        acceptor: Arc<Acceptor>,
        current: impl Fn() -> Option<Arc<Acceptor>> + Send + 'static,
    ) -> io::Result<Self> {
        let (mut stack, mut session) = (Stack::default(), TlsSession::accept(acceptor));
        session.allow_record(usize::MAX);
        stack.add_tls(session);
        Self::open(socket, stack, Some(Box::new(current))).await
    }

    pub(crate) async fn connect(socket: S, connector: Connector, host: &str) -> io::Result<Self> {
        let mut stack = Stack::default();
        stack.connect_tls(connector, host).map_err(io::Error::other)?;
        Self::open(socket, stack, None).await
    }

    /// Goes on with a connection that has had its handshakes elsewhere, and of whose stream `input`
    /// has been read. See [`accept`](Self::accept) for `current`.
    #[cfg(feature = "cluster")]
    pub(crate) fn resume(
        socket: S,
        stack: Stack,
        input: Vec<u8>,
        current: impl Fn() -> Option<Arc<Acceptor>> + Send + 'static,
    ) -> Self {
        Self { socket, stack, plain: input.into(), current: Some(Box::new(current)) }
    }

    /// Whether each write is one WebSocket message of a text protocol.
    #[cfg(feature = "cluster")]
    pub(crate) fn carries_text(&self) -> bool {
        self.stack.carries_text()
    }

    #[cfg(feature = "cluster")]
    pub(crate) fn socket(&self) -> &S {
        &self.socket
    }

    #[cfg(feature = "cluster")]
    pub(crate) fn into_socket(self) -> S {
        self.socket
    }

    async fn open(socket: S, stack: Stack, current: Option<CurrentAcceptor>) -> io::Result<Self> {
        let mut stream = Self { socket, stack, plain: VecDeque::new(), current };
        while !stream.stack.tls().is_some_and(TlsSession::is_established) {
            if !poll_fn(|cx| stream.poll_receive(cx)).await? {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(stream)
    }

    /// Reads the socket once, and returns whether the input goes on.
    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        // The peer may be waiting for a part of the handshake, or be owed an alert.
        let flushed = self.poll_wire(cx, |stack, wire| stack.flush(wire));
        match self.stack.end() {
            None => _ = flushed?,
            Some(InputEnd::Closed) => return Poll::Ready(Ok(false)),
            Some(InputEnd::Tls(fault)) if self.current.is_none() => {
                return Poll::Ready(Err(io::Error::other(fault.for_client())));
            }
            Some(end) => return Poll::Ready(Err(io::Error::other(end.to_string()))),
        }
        SPACE.with_borrow_mut(|(buffer, scratch)| {
            let held = self.stack.restore(buffer);
            let mut space = ReadBuf::new(&mut buffer[held..]);
            if Pin::new(&mut self.socket).poll_read(cx, &mut space)?.is_pending() {
                self.plain.shrink_to_fit();
                return Poll::Pending;
            }
            let fresh = space.filled().len();
            if fresh > 0 {
                self.plain.extend(self.stack.receive(&mut buffer[..held + fresh], scratch));
            }
            Poll::Ready(Ok(fresh > 0))
        })
    }

    /// Runs `send` with the socket as its wire, which registers for a wake-up when it blocks.
    fn poll_wire<T>(
        &mut self,
        cx: &mut Context<'_>,
        send: impl FnOnce(&mut Stack, &mut dyn FnMut(&[u8]) -> usize) -> T,
    ) -> io::Result<T> {
        let mut failure = None;
        let mut wire = |bytes: &[u8]| {
            let mut sent = 0;
            while sent < bytes.len() && failure.is_none() {
                match Pin::new(&mut self.socket).poll_write(cx, &bytes[sent..]) {
                    Poll::Ready(Ok(0)) => failure = Some(io::ErrorKind::WriteZero.into()),
                    Poll::Ready(Ok(len)) => sent += len,
                    Poll::Ready(Err(error)) => failure = Some(error),
                    Poll::Pending => break,
                }
            }
            sent
        };
        let outcome = send(&mut self.stack, &mut wire);
        failure.map_or(Ok(outcome), Err)
    }

    fn recheck(&mut self) -> io::Result<()> {
        let Some(acceptor) = self.current.as_ref().and_then(|current| current()) else {
            return Ok(());
        };
        self.stack.tls_mut().map_or(Ok(()), |tls| tls.recheck(&acceptor).map_err(io::Error::other))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for FilteredStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        space: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_fill_buf(cx))?;
        let len = self.plain.read(space.initialize_unfilled())?;
        space.advance(len);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncBufRead for FilteredStream<S> {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let this = self.get_mut();
        while this.plain.is_empty() && ready!(this.poll_receive(cx))? {}
        this.recheck()?;
        Poll::Ready(Ok(this.plain.as_slices().0))
    }

    fn consume(mut self: Pin<&mut Self>, len: usize) {
        self.plain.drain(..len);
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for FilteredStream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.recheck()?;
        let slices = [IoSlice::new(bytes)];
        let send = |stack: &mut Stack, wire: &mut dyn FnMut(&[u8]) -> usize| {
            if !stack.carries_text() {
                return SPACE.with_borrow_mut(|(_, scratch)| stack.send(&slices, scratch, wire));
            } else if !stack.flush(&mut *wire) {
                return 0;
            }
            stack.queue(std::iter::once((bytes, 0..bytes.len())));
            stack.flush(wire);
            bytes.len()
        };
        match self.poll_wire(cx, send)? {
            _ if self.stack.is_mute() => Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())),
            0 if !bytes.is_empty() => Poll::Pending,
            taken => Poll::Ready(Ok(taken)),
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.poll_wire(cx, |stack, wire| stack.flush(wire))? {
            true => Pin::new(&mut self.socket).poll_flush(cx),
            false => Poll::Pending,
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.stack.end().is_none() {
            self.stack.close();
        }
        ready!(self.as_mut().poll_flush(cx))?;
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

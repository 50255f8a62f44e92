//! Passing bytes between a client and its tunnel, with no buffer but the two streams' own.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{self, AsyncBufRead, AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, interval_at, timeout};

use crate::stomp::Splitter;
use crate::transport::FilteredStream;

/// How long the last bytes have to go out.
const LINGER: Duration = Duration::from_secs(5);
/// How often to see whether the owner has closed a tunnel that is not being read, because its
/// client reads nothing either.
const CHECK: Duration = Duration::from_secs(30);

/// One direction.
#[derive(Default)]
struct Pump {
    /// Whether the output has failed. The input is still read, since the peer that sends it would
    /// otherwise never get to take what goes the other way.
    is_discarding: bool,
    /// Set if the output takes each STOMP frame as a WebSocket message of its own.
    frames: Option<Box<Splitter>>,
}

impl Pump {
    /// Ends with the input.
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        mut from: Pin<&mut impl AsyncBufRead>,
        mut to: Pin<&mut impl AsyncWrite>,
    ) -> Poll<()> {
        loop {
            while let Some(frames) = self.frames.as_mut().filter(|_| !self.is_discarding)
                && let Some(frame) = frames.peek()
            {
                match ready!(to.as_mut().poll_write(cx, frame)) {
                    Ok(len) => frames.consume(len),
                    Err(_) => self.is_discarding = true,
                }
            }
            let bytes = match from.as_mut().poll_fill_buf(cx) {
                Poll::Ready(Ok([]) | Err(_)) => return Poll::Ready(()),
                Poll::Ready(Ok(bytes)) => bytes,
                Poll::Pending if self.is_discarding => return Poll::Pending,
                Poll::Pending => {
                    self.is_discarding = ready!(to.poll_flush(cx)).is_err();
                    return Poll::Pending;
                }
            };
            let written = if self.is_discarding {
                None
            } else if let Some(frames) = &mut self.frames {
                frames.push(bytes);
                Some(bytes.len())
            } else {
                ready!(to.as_mut().poll_write(cx, bytes)).ok()
            };
            self.is_discarding = written.is_none();
            let taken = written.unwrap_or(bytes.len());
            from.as_mut().consume(taken);
        }
    }
}

/// Relays until either side ends.
pub(super) async fn relay<S: AsyncRead + AsyncWrite + Unpin>(
    client: &mut FilteredStream<S>,
    tunnel: &mut FilteredStream<TcpStream>,
) {
    let (mut up, mut down) = (Pump::default(), Pump::default());
    down.frames = client.carries_text().then(Box::default);
    let mut checks = interval_at(Instant::now() + CHECK, CHECK);
    poll_fn(|cx| {
        while checks.poll_tick(cx).is_ready() {
            if up.is_discarding || down.is_discarding || tunnel.socket().peer_addr().is_err() {
                return Poll::Ready(());
            }
        }
        match up.poll(cx, Pin::new(&mut *client), Pin::new(&mut *tunnel)) {
            Poll::Pending => down.poll(cx, Pin::new(&mut *tunnel), Pin::new(&mut *client)),
            ended => ended,
        }
    })
    .await;
}

/// Ends a stream after what it has taken. Closing a socket with unread input would reset it, and
/// the peer could then lose the last packet.
pub(super) async fn close<S: AsyncRead + AsyncWrite + Unpin>(mut stream: FilteredStream<S>) {
    let orderly = async {
        stream.shutdown().await?;
        io::copy(&mut stream.into_socket(), &mut io::sink()).await
    };
    _ = timeout(LINGER, orderly).await;
}

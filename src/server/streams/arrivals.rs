//! The streams whose first bytes a cluster's node looks at before its broker does.

use std::os::fd::AsRawFd;

use mio::unix::SourceFd;
use mio::{Registry, Token};
use socket2::Socket;

use super::{ClientStreams, key};
use crate::broker::ConnectionHandle;
use crate::server::filters::TunnelState;
use crate::server::inquiries::Inquiries;
use crate::server::logins::Logins;
use crate::server::stream::InputState;
use crate::transport::Stack;

/// Which streams' first bytes are kept from the broker.
#[derive(Clone, Copy)]
pub(in crate::server) enum Diversion {
    /// Those of other nodes, which begin with a header.
    Tunnels,
    All,
}

/// A stream that is not read until it is [admitted](ClientStreams::admit) or
/// [detached](ClientStreams::detach).
pub(in crate::server) struct Arrival {
    pub(in crate::server) token: Token,
    pub(in crate::server) connection: ConnectionHandle,
    pub(in crate::server) listener: usize,
    pub(in crate::server) bytes: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Arrivals {
    /// `None` outside a cluster.
    diversion: Option<Diversion>,
    waiting: Vec<(Token, Vec<u8>)>,
    /// How many clients of each listener the forwarder has.
    forwarded: Vec<usize>,
}

impl Arrivals {
    pub(super) fn forwarded(&self, listener: usize) -> usize {
        self.forwarded.get(listener).copied().unwrap_or(0)
    }

    /// Each forwarded client has its own socket and its tunnel's.
    pub(super) fn descriptors(&self) -> usize {
        2 * self.forwarded.iter().sum::<usize>()
    }
}

impl ClientStreams {
    pub(in crate::server) fn divert(&mut self, diversion: Diversion) {
        self.arrivals.diversion = Some(diversion);
    }

    /// Keeps these bytes if they are not for the broker, and returns whether it has.
    #[inline]
    pub(in crate::server) fn intercepts(&mut self, token: Token, bytes: &[u8]) -> bool {
        self.arrivals.diversion.is_some_and(|diversion| self.intercept(diversion, token, bytes))
    }

    #[inline(never)]
    fn intercept(&mut self, diversion: Diversion, token: Token, bytes: &[u8]) -> bool {
        let is_diverted = |it: &&mut super::ClientStream| {
            matches!(diversion, Diversion::All) || it.tunnel() == Some(TunnelState::AwaitsHeader)
        };
        let Some(stream) = self.get_mut(token).filter(is_diverted) else { return false };
        stream.input = InputState::Diverted;
        self.arrivals.waiting.push((token, bytes.to_vec()));
        true
    }

    pub(in crate::server) fn next_arrival(&mut self) -> Option<Arrival> {
        loop {
            let (token, bytes) = self.arrivals.waiting.pop()?;
            // A reload may have taken the stream's listener since.
            if let Some(stream) = self.get_mut(token).filter(|it| it.input == InputState::Diverted)
                && let Some((connection, listener)) = stream.connection.zip(stream.listener)
            {
                return Some(Arrival { token, connection, listener: listener.get(), bytes });
            }
        }
    }

    /// Lets the rest of a tunnel's bytes go to the broker, as those of a client of this listener.
    pub(in crate::server) fn admit(&mut self, token: Token, listener: usize) {
        if let Some(stream) = self.get_mut(token) {
            stream.set_tunnel(TunnelState::For(listener as u16));
            stream.input = InputState::Wanted;
            self.schedule(token);
        }
    }

    /// Takes a stream out of the loop, with its filters.
    pub(in crate::server) fn detach(
        &mut self,
        token: Token,
        registry: &Registry,
    ) -> Option<(Socket, Stack)> {
        let listener = self.get_mut(token)?.listener?;
        self.counts[listener.get()] -= 1;
        let (socket, stack) = self.slab.remove(key(token)).into_parts();
        registry.deregister(&mut SourceFd(&socket.as_raw_fd())).ok().map(|()| (socket, stack))
    }

    pub(in crate::server) fn set_forwarded(&mut self, counts: impl Iterator<Item = usize>) {
        self.arrivals.forwarded.clear();
        self.arrivals.forwarded.extend(counts);
    }

    /// Closes every socket. The generations go on, so no earlier token is taken for a later one.
    pub(in crate::server) fn start_over(&mut self, logins: Logins, inquiries: Inquiries) {
        (self.slab, self.ready, self.handshakes, self.lingering, self.expelled) =
            Default::default();
        (self.lingering_bytes, self.pipes, self.arrivals) = Default::default();
        (self.logins, self.inquiries) = (logins, inquiries);
        self.counts.fill(0);
    }
}

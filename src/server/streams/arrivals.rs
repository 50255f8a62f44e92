//! The streams of a node's front loop, each of which leaves it after its first bytes.

use std::os::fd::AsRawFd;

use mio::unix::SourceFd;
use mio::{Registry, Token};
use socket2::Socket;

use super::{ClientStreams, Counts, key};
use crate::broker::ConnectionHandle;
use crate::server::filters::{Filters, TunnelState};
use crate::server::stream::InputState;

/// A tunnel that is not read until it is [detached](ClientStreams::detach).
pub(in crate::server) struct NewTunnel {
    pub(in crate::server) token: Token,
    pub(in crate::server) connection: ConnectionHandle,
    pub(in crate::server) header: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Arrivals {
    diverts_tunnels: bool,
    headers: Vec<(Token, Vec<u8>)>,
    /// The connections that have left the loop, and are still the node's.
    pub(super) elsewhere: Counts,
}

impl ClientStreams {
    /// Keeps each tunnel's header from the broker.
    pub(in crate::server) fn divert_tunnels(&mut self) {
        self.arrivals.diverts_tunnels = true;
    }

    /// Keeps these bytes if they are not for the broker, and returns whether it has.
    #[inline]
    pub(in crate::server) fn intercepts(&mut self, token: Token, bytes: &[u8]) -> bool {
        self.arrivals.diverts_tunnels && self.intercept(token, bytes)
    }

    #[inline(never)]
    fn intercept(&mut self, token: Token, bytes: &[u8]) -> bool {
        let stream =
            self.get_mut(token).filter(|it| it.tunnel() == Some(TunnelState::AwaitsHeader));
        let Some(stream) = stream else { return false };
        stream.input = InputState::Diverted;
        self.arrivals.headers.push((token, bytes.to_vec()));
        true
    }

    pub(in crate::server) fn next_tunnel(&mut self) -> Option<NewTunnel> {
        loop {
            let (token, header) = self.arrivals.headers.pop()?;
            // A reload may have taken the stream's listener since.
            if let Some(stream) = self.get_mut(token).filter(|it| it.input == InputState::Diverted)
                && let Some(connection) = stream.connection
            {
                return Some(NewTunnel { token, connection, header });
            }
        }
    }

    /// Whether the broker still has the stream's connection, and the stream its listener.
    pub(in crate::server) fn is_open(&mut self, token: Token) -> bool {
        let stream = self.get_mut(token).filter(|it| it.input != InputState::Expelled);
        stream.is_some_and(|it| it.connection.is_some())
    }

    /// Takes a stream out of the loop, with its filters and the index of its listener.
    pub(in crate::server) fn detach(
        &mut self,
        token: Token,
        registry: &Registry,
    ) -> Option<(Socket, Option<Box<Filters>>, usize)> {
        let listener = self.get_mut(token)?.listener?.get();
        self.counts[listener] -= 1;
        let (socket, filters) = self.slab.remove(key(token)).into_parts();
        registry.deregister(&mut SourceFd(&socket.as_raw_fd())).ok()?;
        Some((socket, filters, listener))
    }

    /// Starts the count of the node's other connections again.
    pub(in crate::server) fn recount_others(&mut self) -> &mut Counts {
        self.arrivals.elsewhere.set(&[], 0);
        &mut self.arrivals.elsewhere
    }

    pub(in crate::server) fn count_into(&self, counts: &mut Counts) {
        counts.set(&self.counts, self.slab.len());
    }
}

//! What the broker and its caller tell each other about connections.

use std::io::IoSlice;

use crate::broker::auth::Question;
use crate::broker::base::{ConnectionId, Peer};

/// Where a broker's output goes.
pub trait Links {
    /// Sends what the link can, and returns how many bytes that was. If it was not all, nothing
    /// more is offered until [`Broker::writable`](crate::broker::Broker::writable).
    fn write(&mut self, link: LinkId, bytes: &[IoSlice<'_>]) -> usize;

    /// Does what [`write`](Self::write) does for each of several links, which are all different. A
    /// caller that can write many sockets in one system call overrides this.
    fn write_many(&mut self, writes: &mut [LinkWrite<'_>]) {
        for write in writes {
            write.taken = self.write(write.link, &[IoSlice::new(write.bytes)]);
        }
    }

    /// The memory for what a link has taken and not yet sent, as TLS must keep once it has
    /// encrypted it. Only a link that has had an [`Introduction`] is asked.
    fn unsent(&mut self, _link: LinkId) -> usize {
        0
    }

    /// Ends a link after what it has taken. Its [`ConnectionHandle`] must not be used again.
    fn close(&mut self, link: LinkId);

    /// Has a question about a link's login answered elsewhere, and the answer given to
    /// [`Broker::answer`](crate::broker::Broker::answer).
    fn ask(&mut self, link: LinkId, question: Question);

    /// Ends a [`Reading::Pause`](crate::broker::Reading::Pause), as the link's becoming writable
    /// would.
    fn resume(&mut self, link: LinkId);
}

/// One write of [`Links::write_many`].
#[derive(Debug)]
pub struct LinkWrite<'a> {
    /// The link to write to.
    pub link: LinkId,
    /// What to write.
    pub bytes: &'a [u8],
    /// How many of the bytes the link has taken, which the write sets.
    pub taken: usize,
}

/// The caller's name for a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub usize);

/// The broker's name for a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectionHandle(pub(in crate::broker) ConnectionId);

/// What a transport has learned of a client before its first packet.
#[derive(Clone, Debug, Default)]
pub struct Introduction {
    /// The client's real address, from a proxy.
    pub peer: Option<Peer>,
    /// The name in the client's verified certificate.
    pub username: Option<String>,
    /// Whether the client speaks STOMP, and its packets are a translator's.
    pub speaks_stomp: bool,
}

/// How far a connection has come before its first byte of MQTT.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandshakeStage {
    /// The client itself has sent nothing, although a proxy may have.
    Silent,
    /// The TLS handshake has begun.
    Tls,
    /// The WebSocket request has begun, or is due after TLS.
    WebSocket,
    /// Only CONNECT is still to come.
    Connect,
}

//! A connection on its way from a node's front loop to a shard's.

use socket2::Socket;

use super::filters::Filters;
use crate::broker::Peer;

pub(super) struct Passed {
    pub(super) socket: Socket,
    pub(super) filters: Option<Box<Filters>>,
    /// The listener that accepted the socket, and the one whose rules the client is under. They
    /// differ for a tunnel.
    pub(super) listener: usize,
    pub(super) rules_of: usize,
    pub(super) peer: Peer,
    /// The name in the client's verified certificate.
    pub(super) username: Option<String>,
    /// The MQTT bytes that have been read.
    pub(super) input: Vec<u8>,
}

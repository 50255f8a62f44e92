//! The packet ids of outgoing messages at the other broker.

use crate::broker::Part;
use crate::client::machine::Relaying;
use crate::codec::PacketId;

/// How many ids each of the three sessions that send has. It divides 65,535, so that the ids at
/// the other broker go round when a session's own do.
const RANGE: u16 = Relaying::LAST_ID / 3;
const _: () = assert!(u16::MAX.is_multiple_of(RANGE));

/// The id at the other broker of a message that has this one in a local session. The store keeps
/// the local id, so a message has the same after a restart, and a repeat is known for one.
pub(super) fn remote_id(part: Part, local: PacketId) -> PacketId {
    PacketId::FIRST.after(part as u16 * RANGE + (local.get() - 1) % RANGE)
}

/// What the other broker may hold under an id. It takes a QoS 2 message whose id it has not seen
/// released for a repeat, acknowledges it and drops it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// Nothing.
    Free,
    /// The message that the local session has in flight under it, which this relay has sent.
    Sent,
    /// That message, if the local session sends it as a repeat, and otherwise any. An earlier
    /// relay of this session was connected to the same one there.
    Inherited,
    /// Any message, so the id must be released before it is used.
    Stale,
}

/// The standing of every id.
pub(super) struct Ids {
    /// That of the ids past the end of `known`.
    usual: Standing,
    known: Vec<Standing>,
}

impl Ids {
    pub(super) fn all(usual: Standing) -> Self {
        Self { usual, known: Vec::new() }
    }

    pub(super) fn get(&self, id: PacketId) -> Standing {
        self.known.get(usize::from(id.get())).copied().unwrap_or(self.usual)
    }

    pub(super) fn set(&mut self, id: PacketId, standing: Standing) {
        if self.get(id) != standing {
            let at = usize::from(id.get());
            self.known.resize(self.known.len().max(at + 1), self.usual);
            self.known[at] = standing;
        }
    }

    pub(super) fn stale(&self) -> impl Iterator<Item = PacketId> {
        (1..=u16::MAX).filter_map(PacketId::new).filter(|&id| self.get(id) == Standing::Stale)
    }
}

//! What is remembered of connections that have ended, within fixed bounds.

use std::collections::BTreeMap;
use std::ops::Bound;

use arcstr::ArcStr;

use crate::broker::auth::Identity;
use crate::broker::base::{CloseReason, Peer};
use crate::broker::link::Protocol;
use crate::time::Time;

/// The memory for clients that have no session, which is some 15,000 of them.
const FORMER_BYTES: usize = 4 << 20;
const FORMER_OVERHEAD: usize = 256;

/// How a client's last connection ended.
pub(crate) struct Departure {
    pub(crate) at: Time,
    /// When the client last sent anything, which after a timeout is long before.
    pub(crate) last_heard: Time,
    pub(crate) peer: Peer,
    pub(crate) protocol: Protocol,
    pub(crate) why: CloseReason,
    /// How many of the client's connections are known to have ended.
    pub(crate) count: u32,
    /// How many of those were taken over.
    pub(crate) takeovers: u32,
}

/// A client whose session has ended.
pub(crate) struct FormerClient {
    pub(crate) identity: Identity,
    pub(crate) departure: Box<Departure>,
    serial: u64,
}

#[derive(Default)]
pub(crate) struct History {
    /// No id here has a session. A session keeps its own [`Departure`].
    former: BTreeMap<ArcStr, FormerClient>,
    by_age: BTreeMap<u64, ArcStr>,
    serial: u64,
    bytes: usize,
}

impl History {
    /// Takes on the client of a session that has ended, and forgets the oldest to make room.
    pub(super) fn remember(&mut self, identity: Identity, departure: Box<Departure>) {
        let id = identity.client_id.clone();
        self.serial += 1;
        self.bytes += FORMER_OVERHEAD + identity.text_len();
        self.by_age.insert(self.serial, id.clone());
        self.former.insert(id, FormerClient { identity, departure, serial: self.serial });
        while self.bytes > FORMER_BYTES
            && let Some((_, oldest)) = self.by_age.pop_first()
        {
            self.recall(&oldest);
        }
    }

    /// Gives up what is known of a client, to its new session.
    pub(super) fn recall(&mut self, client_id: &str) -> Option<Box<Departure>> {
        let FormerClient { identity, departure, serial } = self.former.remove(client_id)?;
        self.by_age.remove(&serial);
        self.bytes -= FORMER_OVERHEAD + identity.text_len();
        Some(departure)
    }

    pub(crate) fn len(&self) -> usize {
        self.former.len()
    }

    pub(crate) fn find(&self, client_id: &str) -> Option<&FormerClient> {
        self.former.get(client_id)
    }

    /// The former clients from `start` on, in the order of their ids.
    pub(crate) fn from(&self, start: Bound<&str>) -> impl Iterator<Item = &FormerClient> {
        self.former.range::<str, _>((start, Bound::Unbounded)).map(|(_, former)| former)
    }
}

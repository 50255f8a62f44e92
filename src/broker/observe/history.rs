//! What is remembered of connections that have ended, within fixed bounds.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::rc::Rc;

use serde::Serialize;

use crate::broker::access::Identity;
use crate::broker::close::Close;
use crate::broker::{Broker, Peer, Time};
use crate::codec::Version;

/// The memory for clients that have no session, which is some 15,000 of them.
const FORMER_BYTES: usize = 4 << 20;
const FORMER_OVERHEAD: usize = 256;
/// How many incidents of each kind are kept, and how many bytes of a name in them.
const INCIDENTS: usize = 256;
const NAME: usize = 256;

/// How a client's last connection ended.
pub(in crate::broker) struct Departure {
    pub(in crate::broker) at: Time,
    pub(in crate::broker) peer: Peer,
    pub(in crate::broker) version: Version,
    pub(in crate::broker) why: Close,
    /// How many of its connections are known to have ended.
    pub(in crate::broker) count: u32,
}

/// A client whose session has ended.
pub(super) struct Former {
    pub(super) identity: Identity,
    pub(super) departure: Box<Departure>,
    serial: u64,
}

/// A connection that was refused, or that lost its session to another.
#[derive(Clone, Debug, Serialize)]
pub struct Incident {
    /// When it was.
    pub at: u64,
    /// The client id, which for a refusal is only claimed. A very long one is cut, and ends in `…`.
    pub client: Option<String>,
    /// Likewise the user name.
    pub username: Option<String>,
    /// Where the connection came from.
    pub address: Peer,
    /// Why it ended.
    pub reason: String,
}

/// The latest incidents, oldest first. The kinds are apart, so that neither crowds the other out.
#[derive(Clone, Debug, Default)]
pub struct Incidents {
    /// Connections that sent CONNECT and were not let in.
    pub refusals: VecDeque<Incident>,
    /// Connections that were taken over.
    pub takeovers: VecDeque<Incident>,
}

#[derive(Default)]
pub(in crate::broker) struct History {
    /// No id here has a session. A session keeps its own [`Departure`].
    former: BTreeMap<Rc<str>, Former>,
    by_age: BTreeMap<u64, Rc<str>>,
    serial: u64,
    bytes: usize,
    pub(super) incidents: Incidents,
}

impl History {
    /// Takes on the client of a session that has ended, and forgets the oldest to make room.
    pub(in crate::broker) fn remember(&mut self, identity: Identity, departure: Box<Departure>) {
        let id = Rc::clone(&identity.client_id);
        self.serial += 1;
        self.bytes += FORMER_OVERHEAD + identity.text_len();
        self.by_age.insert(self.serial, Rc::clone(&id));
        self.former.insert(id, Former { identity, departure, serial: self.serial });
        while self.bytes > FORMER_BYTES
            && let Some((_, oldest)) = self.by_age.pop_first()
        {
            self.recall(&oldest);
        }
    }

    /// Gives up what is known of a client, to its new session.
    pub(in crate::broker) fn recall(&mut self, client_id: &str) -> Option<Box<Departure>> {
        let Former { identity, departure, serial } = self.former.remove(client_id)?;
        self.by_age.remove(&serial);
        self.bytes -= FORMER_OVERHEAD + identity.text_len();
        Some(departure)
    }

    pub(super) fn find(&self, client_id: &str) -> Option<&Former> {
        self.former.get(client_id)
    }

    /// In the order of their ids.
    pub(super) fn from(&self, start: Bound<&str>) -> impl Iterator<Item = &Former> {
        self.former.range::<str, _>((start, Bound::Unbounded)).map(|(_, former)| former)
    }

    pub(in crate::broker) fn note(
        &mut self,
        at: u64,
        (client, username): (Option<&str>, Option<&str>),
        address: Peer,
        why: Close,
    ) {
        let Incidents { refusals, takeovers } = &mut self.incidents;
        let list = if why == Close::TakenOver { takeovers } else { refusals };
        if list.len() == INCIDENTS {
            list.pop_front();
        }
        let cut = |name: &str| match name.split_at(name.floor_char_boundary(NAME)) {
            (whole, "") => whole.to_owned(),
            (start, _) => format!("{start}…"),
        };
        let (client, username) = (client.map(cut), username.map(cut));
        list.push_back(Incident { at, client, username, address, reason: why.to_string() });
    }
}

impl Broker {
    /// The latest refused logins and takeovers.
    pub fn incidents(&self) -> Incidents {
        self.hub.history.incidents.clone()
    }
}

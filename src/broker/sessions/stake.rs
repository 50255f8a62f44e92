//! What a session has to lose, with its connection or with its end.
//!
//! This foretells what `offline.rs`, `reaper.rs` and `reclaim.rs` do, and changes nothing.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::Sessions;
use super::queue::Entry;
use crate::broker::base::{Fuel, GroupId, Recipient, SessionId, Settings};

/// Some of the messages for a session or a group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Owed {
    /// How many wait in a backlog.
    pub queued: usize,
    /// Their size there.
    pub queued_bytes: usize,
    /// How many were sent, and are not acknowledged.
    pub in_flight: usize,
}

impl Owed {
    /// How many there are in all.
    pub fn messages(self) -> usize {
        self.queued + self.in_flight
    }
}

impl AddAssign for Owed {
    fn add_assign(&mut self, other: Self) {
        self.queued += other.queued;
        self.queued_bytes += other.queued_bytes;
        self.in_flight += other.in_flight;
    }
}

impl Sessions {
    /// What waits for a session or a group.
    pub(crate) fn waiting_for(&self, recipient: Recipient) -> Owed {
        self.all.backlog(recipient).map_or(Owed::default(), |it| Owed {
            queued: it.messages(),
            queued_bytes: it.total_bytes(),
            in_flight: 0,
        })
    }

    /// What a persistent session loses with its connection, and how many messages it keeps.
    pub(crate) fn lost_offline(&self, id: SessionId, settings: &Settings) -> (Owed, usize) {
        let (in_flight, recipient) = (&self[id].in_flight, Recipient::Session(id));
        let backlog = self.all.backlog(recipient).filter(|_| !settings.queue_qos0_messages);
        let (queued, queued_bytes) =
            backlog.map_or((0, 0), |it| (it.lossy.len(), it.lossy.bytes()));
        let kept = self.all.queued(recipient) - queued + in_flight.copies();
        (Owed { queued, queued_bytes, in_flight: in_flight.uncopied() }, kept)
    }

    /// What is lost with a session's end, and what goes back to each shared group if that goes on.
    /// A QoS 2 message that the client has answered is in neither.
    pub(crate) fn lost_at_end(
        &self,
        id: SessionId,
        fuel: &mut Fuel,
    ) -> (Owed, BTreeMap<GroupId, Owed>) {
        let (in_flight, recipient) = (&self[id].in_flight, Recipient::Session(id));
        let sent = in_flight.uncopied() + in_flight.copies();
        let mut lost = Owed { in_flight: sent, ..self.waiting_for(recipient) };
        let mut returning = BTreeMap::<_, Owed>::new();
        if self.all.groups.counts().0 == 0 {
            return (lost, returning);
        }
        let mut group_of = |entry: &Entry| {
            fuel.spend(1);
            let group = entry.options().returns_to();
            group.filter(|&it| self.all.groups.still_wants(it, entry.sequence()))
        };
        for group in in_flight.copied().filter_map(&mut group_of) {
            lost.in_flight -= 1;
            returning.entry(group).or_default().in_flight += 1;
        }
        for entry in self.all.backlog(recipient).into_iter().flat_map(|it| it.maybe_shared()) {
            let Some(group) = group_of(entry) else { continue };
            (lost.queued, lost.queued_bytes) = (lost.queued - 1, lost.queued_bytes - entry.size());
            *returning.entry(group).or_default() +=
                Owed { queued: 1, queued_bytes: entry.size(), in_flight: 0 };
        }
        (lost, returning)
    }
}

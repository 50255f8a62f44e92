//! Counting and ranking the clients that match, a slice at a time.

use arcstr::ArcStr;
use serde::{Deserialize, Serialize};

use super::clients::{ClientQuery, ClientSummary, KnownClient, Presence};
use super::{Inspector, Page};
use crate::broker::base::{Fuel, Recipient};

/// An order of the clients. Those that are level in it go by their ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ClientOrder {
    /// All are level.
    #[default]
    Id,
    /// The most queued messages come first.
    Queued,
    /// The most queued bytes come first.
    QueuedBytes,
    /// The backlog with the oldest message comes first.
    WaitingSince,
    /// The longest silence comes first.
    LastSeen,
}

impl Inspector<'_> {
    /// The next clients after this id that match, each with its rank in `order`. The lowest rank
    /// comes first in that order, and the ranks of different shards can be compared.
    pub fn survey(
        self,
        query: &ClientQuery,
        order: ClientOrder,
        after: Option<&str>,
    ) -> Page<(u64, ArcStr), String> {
        self.search(query, after, usize::MAX, |it| (self.rank(it, order), it.id().clone()))
    }

    /// How many clients match, if that is known without a survey.
    pub fn client_count(self, query: &ClientQuery) -> Option<usize> {
        let (sessions, online) = (self.sessions.table().len(), self.connections.open_count());
        let gone = self.sessions.history().len();
        let ClientQuery { search, username, state, group } = query;
        (search.trim().is_empty() && username.is_none() && group.is_none()).then(|| match state {
            None => sessions + gone,
            Some(Presence::Online) => online,
            Some(Presence::Offline) => sessions - online,
            Some(Presence::Gone) => gone,
        })
    }

    /// The first few of these clients, with `None` for one that has been forgotten.
    pub fn summaries(self, ids: &[ArcStr]) -> Vec<Option<ClientSummary>> {
        let mut fuel = Fuel::SLICE;
        let summary = |id: &ArcStr| {
            let has_fuel = !fuel.is_spent();
            fuel.spend(2 * Fuel::UPDATE + id.len() / 16);
            has_fuel.then(|| self.find(id).map(|client| self.client_summary(client)))
        };
        ids.iter().map_while(summary).collect()
    }

    fn rank(self, client: KnownClient<'_>, order: ClientOrder) -> u64 {
        let backlog = || {
            let recipient = Recipient::Session(client.session_id()?);
            self.sessions.recipients().backlog(recipient)
        };
        let date = |time| self.ops.steady_calendar.unix_millis(time);
        match order {
            ClientOrder::Id => 0,
            ClientOrder::Queued => !(backlog().map_or(0, |it| it.messages()) as u64),
            ClientOrder::QueuedBytes => !(backlog().map_or(0, |it| it.total_bytes()) as u64),
            ClientOrder::WaitingSince => {
                backlog().filter(|it| it.messages() > 0).map_or(u64::MAX, |it| date(it.oldest()))
            }
            ClientOrder::LastSeen => date(client.last_seen()),
        }
    }
}

//! Listing clients: those that are connected, offline sessions, and those that have gone.

use std::ops::Bound;

use serde::{Deserialize, Serialize};

use super::history::{Departure, Former, Incident};
use super::{Excerpt, Missed, Page, ShareSummary};
use crate::broker::access::Identity;
use crate::broker::fuel::Fuel;
use crate::broker::hub::Hub;
use crate::broker::session::{Expiry, SessionId};
use crate::broker::subscriptions::{Grant, Holder};
use crate::broker::{Broker, Peer};

/// How much of a will's payload is shown.
const WILL_BYTES: usize = 1024;

/// Whether a client is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Presence {
    /// It is connected.
    Online,
    /// Its session waits for it.
    Offline,
    /// Its session has ended.
    Gone,
}

/// Which clients to list.
#[derive(Clone, Debug, Default)]
pub struct ClientQuery {
    /// A part of the id, user name or address, in any letter case.
    pub search: String,
    /// Only those in this state.
    pub state: Option<Presence>,
}

/// One client in a list.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the API's description has each field")]
pub struct ClientSummary {
    pub id: String,
    pub state: Presence,
    pub username: Option<String>,
    pub address: Option<Peer>,
    pub version: Option<&'static str>,
    pub connected_at: Option<u64>,
    pub last_seen: u64,
    pub subscriptions: usize,
    pub queued: usize,
    pub queued_bytes: usize,
    pub in_flight: usize,
    pub suspended: bool,
    pub missed: Option<Missed>,
    pub disconnects: u32,
    pub last_disconnect: Option<Disconnect>,
}

/// How a connection ended.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the API's description has each field")]
pub struct Disconnect {
    pub at: u64,
    pub address: Peer,
    pub reason: String,
}

/// All that is known of one client.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the API's description has each field")]
pub struct ClientDetail {
    #[serde(flatten)]
    pub summary: ClientSummary,
    pub port: Option<u16>,
    pub keep_alive: Option<u16>,
    pub session_expiry: Option<u32>,
    pub held: usize,
    pub share: Option<ShareSummary>,
    pub will: Option<WillSummary>,
    pub filters: Page<FilterSummary, usize>,
    pub refusals: Vec<Incident>,
}

/// What a client has asked to be published if it is lost.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the API's description has each field")]
pub struct WillSummary {
    pub topic: String,
    pub qos: u8,
    pub retain: bool,
    pub payload: Excerpt,
}

/// One subscription.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the API's description has each field")]
pub struct FilterSummary {
    pub filter: String,
    pub qos: u8,
    pub group: Option<GroupSummary>,
}

/// How the group of a shared subscription stands.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the API's description has each field")]
pub struct GroupSummary {
    pub queued: usize,
    pub suspended: bool,
    pub missed: Option<Missed>,
}

/// A client as it is kept.
#[derive(Clone, Copy)]
enum Record<'a> {
    Session(SessionId),
    Former(&'a Former),
}

impl Broker {
    /// Up to `limit` clients whose id comes after `after`, in the order of their ids.
    pub fn clients(
        &self,
        query: &ClientQuery,
        after: Option<&str>,
        limit: usize,
    ) -> Page<ClientSummary, String> {
        let (hub, start) = (&self.hub, after.map_or(Bound::Unbounded, Bound::Excluded));
        let mut sessions = hub.sessions.from(start).map(Record::Session).peekable();
        let mut former = hub.history.from(start).map(Record::Former).peekable();
        let id = |record: &Record<'_>| record.identity(hub).client_id.clone();
        let mut records = std::iter::from_fn(|| match (sessions.peek(), former.peek()) {
            (Some(session), Some(gone)) if id(gone) < id(session) => former.next(),
            _ => sessions.next().or_else(|| former.next()),
        });

        let (needle, mut fuel) = (query.search.to_lowercase(), Fuel::SLICE);
        let mut page = Page { items: Vec::new(), next: None };
        while let Some(record) = records.next() {
            let who = record.identity(hub);
            fuel.spend(Fuel::UPDATE / 2 + who.text_len() / 16);
            if query.state.is_none_or(|state| state == record.presence(hub))
                && record.mentions(hub, &needle)
            {
                page.items.push(record.summary(hub));
            }
            if page.items.len() >= limit || fuel.is_spent() {
                page.next = records.next().map(|_| who.client_id.to_string());
                break;
            }
        }
        page
    }

    /// One client, with a page of its subscriptions from `offset` on.
    pub fn client(&self, client_id: &str, offset: usize) -> Option<ClientDetail> {
        let hub = &self.hub;
        let id = hub.sessions.find(client_id);
        let record = id.map(Record::Session).or(hub.history.find(client_id).map(Record::Former))?;
        let session = id.map(|id| &hub.sessions[id]);
        let connection = session.and_then(|it| it.connection).map(|id| &hub.connections[id]);
        let will = session.and_then(|it| it.will.as_ref()).map(|will| will.message.view());
        let refusals = hub.history.incidents.refusals.iter().rev();
        Some(ClientDetail {
            summary: record.summary(hub),
            port: hub.realms.port_of(record.identity(hub).realm),
            keep_alive: connection.map(|it| it.keep_alive),
            session_expiry: session.map(|it| it.expiry).map(|Expiry(seconds)| seconds),
            held: connection.map_or(0, |it| it.inlet.parked()),
            share: id.map(|id| hub.share_summary(Holder::Session(id))),
            will: will.map(|will| WillSummary {
                topic: will.topic.to_string(),
                qos: will.qos as u8,
                retain: will.retain,
                payload: Excerpt::of(will.payload, WILL_BYTES),
            }),
            filters: id
                .map_or(Page { items: Vec::new(), next: None }, |id| self.filters(id, offset)),
            refusals: refusals
                .filter(|it| it.client.as_deref() == Some(client_id))
                .cloned()
                .collect(),
        })
    }

    fn filters(&self, id: SessionId, offset: usize) -> Page<FilterSummary, usize> {
        let (groups, subscriptions) = (&self.hub.groups, &self.router.subscriptions);
        let own = subscriptions.of(Holder::Session(id)).map(|filter| (None, filter));
        let shared = groups.of(id).map(|group| (Some(group), groups[group].filter()));
        let (mut page, mut fuel) = (Page { items: Vec::new(), next: None }, Fuel::SLICE);
        for (group, filter) in own.chain(shared).skip(offset) {
            if fuel.is_spent() {
                page.next = Some(offset + page.items.len());
                break;
            }
            let text = subscriptions.text(filter);
            let (filter, grant) = match group {
                Some(it) => (format!("$share/{}/{text}", groups[it].name), groups[it].terms_of(id)),
                None => (text, subscriptions.grant(Holder::Session(id), filter)),
            };
            fuel.spend(Fuel::UPDATE + filter.len() / 16);
            let Grant { qos, .. } = grant.unwrap_or_default();
            let group = group.map(|it| GroupSummary {
                queued: groups[it].backlog.map_or(0, |id| self.hub.backlogs[id].messages()),
                suspended: groups[it].losses.is_suspended(),
                missed: self.hub.missed(Holder::Group(it)),
            });
            page.items.push(FilterSummary { filter, qos: qos as u8, group });
        }
        page
    }
}

impl<'a> Record<'a> {
    fn identity(self, hub: &'a Hub) -> &'a Identity {
        match self {
            Self::Session(id) => &hub.sessions[id].identity,
            Self::Former(former) => &former.identity,
        }
    }

    fn departure(self, hub: &'a Hub) -> Option<&'a Departure> {
        match self {
            Self::Session(id) => hub.sessions[id].departure.as_deref(),
            Self::Former(former) => Some(&former.departure),
        }
    }

    fn session(self) -> Option<SessionId> {
        if let Self::Session(id) = self { Some(id) } else { None }
    }

    fn presence(self, hub: &Hub) -> Presence {
        match self.session().map(|id| hub.sessions[id].connection) {
            Some(Some(_)) => Presence::Online,
            Some(None) => Presence::Offline,
            None => Presence::Gone,
        }
    }

    fn address(self, hub: &Hub) -> Option<Peer> {
        let connection = self.session().and_then(|id| hub.sessions[id].connection);
        connection.map(|id| hub.connections[id].peer).or(self.departure(hub).map(|it| it.peer))
    }

    fn mentions(self, hub: &Hub, needle: &str) -> bool {
        let (who, has) = (self.identity(hub), |text: &str| text.to_lowercase().contains(needle));
        needle.is_empty()
            || has(&who.client_id)
            || who.username.as_deref().is_some_and(has)
            || self.address(hub).is_some_and(|peer| peer.address().contains(needle))
    }

    fn summary(self, hub: &Hub) -> ClientSummary {
        let (who, departure) = (self.identity(hub), self.departure(hub));
        let session = self.session().map(|id| &hub.sessions[id]);
        let connection = session.and_then(|it| it.connection).map(|id| &hub.connections[id]);
        let backlog = session.and_then(|it| it.backlog).map(|id| &hub.backlogs[id]);
        let left = session.map(|it| it.offline_since).or(departure.map(|it| it.at));
        let last_seen = connection.map(|it| it.inlet.last_heard).or(left).unwrap_or_default();
        let version = connection.map(|it| it.outlet.version).or(departure.map(|it| it.version));
        ClientSummary {
            id: who.client_id.to_string(),
            state: self.presence(hub),
            username: who.username.as_deref().map(str::to_owned),
            address: self.address(hub),
            version: version.map(|version| version.name()),
            connected_at: connection.map(|it| hub.unix_millis(it.opened)),
            last_seen: hub.unix_millis(last_seen),
            subscriptions: session.map_or(0, |it| it.subscriptions),
            queued: backlog.map_or(0, |it| it.messages()),
            queued_bytes: backlog.map_or(0, |it| it.bytes() + it.lossy.bytes()),
            in_flight: session.map_or(0, |it| it.in_flight.len()),
            suspended: session.is_some_and(|it| it.losses.is_suspended()),
            missed: self.session().and_then(|id| hub.missed(Holder::Session(id))),
            disconnects: departure.map_or(0, |it| it.count),
            last_disconnect: departure.map(|it| Disconnect {
                at: hub.unix_millis(it.at),
                address: it.peer,
                reason: it.why.to_string(),
            }),
        }
    }
}

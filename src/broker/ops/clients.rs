//! Listing clients: those that are connected, offline sessions, and those that have gone.

use std::ops::Bound;

use arcstr::ArcStr;
use serde::{Deserialize, Serialize};

use super::backlogs::{Missed, ShareSummary};
use super::incidents::Incident;
use super::{Inspector, Page};
use crate::broker::auth::Identity;
use crate::broker::base::{Excerpt, Fuel, GroupId, Peer, Recipient, SessionId};
use crate::broker::link::Connection;
use crate::broker::sessions::{Departure, FormerClient, Session};
use crate::time::Time;
use crate::topic::{FilterId, TopicFilter};

/// How much of a will's payload is shown.
const WILL_BYTES: usize = 1024;

/// Whether a client is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Presence {
    /// The client is connected.
    Online,
    /// The client's session waits for it.
    Offline,
    /// The client's session has ended.
    Gone,
}

/// Which clients to list.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct ClientQuery {
    /// A part of the id, user name or address, in any letter case. Blanks around it are ignored.
    pub search: String,
    /// The user name that the clients must have, if any.
    pub username: Option<String>,
    /// The state that the clients must be in, if any.
    pub state: Option<Presence>,
    /// The name and the filter of the shared group that they must be in, if any.
    pub group: Option<(String, String)>,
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
    pub waiting_since: Option<u64>,
    pub in_flight: usize,
    pub suspended: bool,
    pub missed: Option<Missed>,
    pub disconnects: u32,
    pub takeovers: u32,
    pub last_disconnect: Option<DisconnectSummary>,
}

impl ClientSummary {
    /// The length of all the text in it that the client has chosen.
    pub fn text_len(&self) -> usize {
        self.id.len() + self.username.as_ref().map_or(0, String::len)
    }
}

/// How a connection ended.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the API's description has each field")]
pub struct DisconnectSummary {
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

/// What the core has of one client. A client whose session has ended has only its departure.
#[derive(Clone, Copy)]
pub(super) struct KnownClient<'a> {
    identity: &'a Identity,
    departure: Option<&'a Departure>,
    session: Option<(SessionId, &'a Session)>,
    connection: Option<&'a Connection>,
}

impl<'a> From<&'a FormerClient> for KnownClient<'a> {
    fn from(former: &'a FormerClient) -> Self {
        let (identity, departure) = (&former.identity, Some(&*former.departure));
        Self { identity, departure, session: None, connection: None }
    }
}

impl<'a> KnownClient<'a> {
    pub(super) fn id(self) -> &'a ArcStr {
        &self.identity.client_id
    }

    pub(super) fn session_id(self) -> Option<SessionId> {
        self.session.map(|(id, _)| id)
    }

    /// The store keeps only when a session went offline, so that stands in after a restart.
    pub(super) fn last_seen(self) -> Time {
        let heard = self.connection.map(|it| it.inbound().last_heard());
        let heard = heard.or(self.departure.map(|it| it.last_heard));
        heard.or(self.session.map(|(_, it)| it.offline_since())).unwrap_or_default()
    }

    fn presence(self) -> Presence {
        match (self.connection, self.session) {
            (Some(_), _) => Presence::Online,
            (None, Some(_)) => Presence::Offline,
            (None, None) => Presence::Gone,
        }
    }

    fn address(self) -> Option<Peer> {
        self.connection.map(Connection::peer).or(self.departure.map(|it| it.peer))
    }

    fn mentions(self, needle: &str) -> bool {
        let has = |text: &str| text.to_lowercase().contains(needle);
        needle.is_empty()
            || has(&self.identity.client_id)
            || self.identity.username.as_deref().is_some_and(has)
            || self.address().is_some_and(|peer| peer.address().contains(needle))
    }
}

impl<'a> Inspector<'a> {
    /// Up to `limit` clients whose id comes after `after`, in the order of their ids.
    pub fn clients(
        self,
        query: &ClientQuery,
        after: Option<&str>,
        limit: usize,
    ) -> Page<ClientSummary, String> {
        self.search(query, after, limit, |client| self.client_summary(client))
    }

    /// Describes up to `limit` clients that match, as far as a slice of fuel goes.
    pub(super) fn search<T>(
        self,
        query: &ClientQuery,
        after: Option<&str>,
        limit: usize,
        describe: impl Fn(KnownClient<'a>) -> T,
    ) -> Page<T, String> {
        let (groups, mut page) = (self.sessions.groups(), Page { items: Vec::new(), next: None });
        let group = query.group.as_ref().map(|(name, filter)| {
            groups.find(name, TopicFilter::new(filter.as_bytes()).ok()?, &self.topics.subscriptions)
        });
        let group = match group {
            Some(None) => return page,
            group => group.flatten().map(|id| &groups[id]),
        };
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        let mut current = self.sessions.table().from(start).map(|id| self.known(id)).peekable();
        let mut former = self.sessions.history().from(start).map(KnownClient::from).peekable();
        let mut all = std::iter::from_fn(|| match (current.peek(), former.peek()) {
            (Some(here), Some(gone)) if gone.identity.client_id < here.identity.client_id => {
                former.next()
            }
            _ => current.next().or_else(|| former.next()),
        });

        let (needle, mut fuel) = (query.search.trim().to_lowercase(), Fuel::SLICE);
        while let Some(client) = all.next() {
            fuel.spend(Fuel::UPDATE / 2 + client.identity.text_len() / 16);
            if query.state.is_none_or(|state| state == client.presence())
                && group
                    .is_none_or(|it| client.session_id().and_then(|id| it.options_of(id)).is_some())
                && query
                    .username
                    .as_deref()
                    .is_none_or(|it| client.identity.username.as_deref() == Some(it))
                && client.mentions(&needle)
            {
                page.items.push(describe(client));
            }
            if page.items.len() >= limit || fuel.is_spent() {
                page.next = all.next().map(|_| client.identity.client_id.to_string());
                break;
            }
        }
        page
    }

    /// One client, with a page of its subscriptions from `offset` on.
    pub fn client(self, client_id: &str, offset: usize) -> Option<ClientDetail> {
        let client = self.find(client_id)?;
        let (id, session) = client.session.unzip();
        Some(ClientDetail {
            summary: self.client_summary(client),
            port: self.resources.listeners.port_of(client.identity.listener),
            keep_alive: client.connection.map(Connection::keep_alive),
            session_expiry: session.map(|it| it.expiry().0),
            held: client.connection.map_or(0, |it| it.inbound().held()),
            share: id.map(|id| self.share_summary(Recipient::Session(id))),
            will: session.and_then(Session::will).map(|will| will.parts()).map(|will| {
                WillSummary {
                    topic: will.topic.to_string(),
                    qos: will.qos as u8,
                    retain: will.retain,
                    payload: Excerpt::of(will.payload, WILL_BYTES),
                }
            }),
            filters: id
                .map_or(Page { items: Vec::new(), next: None }, |id| self.filters(id, offset)),
            refusals: self.refusals_of(client_id),
        })
    }

    pub(super) fn find(self, client_id: &str) -> Option<KnownClient<'a>> {
        let current = self.sessions.table().find(client_id).map(|id| self.known(id));
        current.or_else(|| self.sessions.history().find(client_id).map(KnownClient::from))
    }

    fn known(self, id: SessionId) -> KnownClient<'a> {
        let session = &self.sessions[id];
        KnownClient {
            identity: session.identity(),
            departure: session.departure(),
            session: Some((id, session)),
            connection: session.connection().map(|id| &self.connections[id]),
        }
    }

    pub(super) fn client_summary(self, client: KnownClient<'_>) -> ClientSummary {
        let KnownClient { identity, departure, connection, .. } = client;
        let (id, session) = client.session.unzip();
        let backlog = id.and_then(|id| self.sessions.recipients().backlog(Recipient::Session(id)));
        let protocol = connection.map(Connection::protocol).or(departure.map(|it| it.protocol));
        ClientSummary {
            id: identity.client_id.to_string(),
            state: client.presence(),
            username: identity.username.as_deref().map(str::to_owned),
            address: client.address(),
            version: protocol.map(|protocol| protocol.name()),
            connected_at: connection.map(|it| self.date(it.opened())),
            last_seen: self.date(client.last_seen()),
            subscriptions: session.map_or(0, Session::subscription_count),
            queued: backlog.map_or(0, |it| it.messages()),
            queued_bytes: backlog.map_or(0, |it| it.total_bytes()),
            waiting_since: self.waiting_since(backlog),
            in_flight: session.map_or(0, Session::in_flight_len),
            suspended: session.is_some_and(|it| it.losses().is_suspended()),
            missed: id.and_then(|id| self.missed(Recipient::Session(id))),
            disconnects: departure.map_or(0, |it| it.count),
            takeovers: departure.map_or(0, |it| it.takeovers),
            last_disconnect: departure.map(|it| DisconnectSummary {
                at: self.date(it.at),
                address: it.peer,
                reason: it.why.to_string(),
            }),
        }
    }

    /// A session's own subscriptions, and then its shared ones, each with its group.
    pub(super) fn subscriptions_of(
        self,
        id: SessionId,
    ) -> impl Iterator<Item = (Option<GroupId>, FilterId)> {
        let groups = self.sessions.groups();
        let own = self.topics.subscriptions.of(Recipient::Session(id)).map(|filter| (None, filter));
        own.chain(groups.of(id).map(|group| (Some(group), groups[group].filter())))
    }

    /// A subscription as it is written in a SUBSCRIBE.
    pub(super) fn filter_text(self, (group, filter): (Option<GroupId>, FilterId)) -> String {
        let text = self.topics.subscriptions.text(filter);
        match group {
            Some(id) => format!("$share/{}/{text}", self.sessions.groups()[id].name()),
            None => text,
        }
    }

    fn filters(self, id: SessionId, offset: usize) -> Page<FilterSummary, usize> {
        let (mut page, mut fuel) = (Page { items: Vec::new(), next: None }, Fuel::SLICE);
        for (group, filter) in self.subscriptions_of(id).skip(offset) {
            if fuel.is_spent() {
                page.next = Some(offset + page.items.len());
                break;
            }
            let granted = match group {
                Some(group) => self.sessions.groups()[group].options_of(id),
                None => self.topics.subscriptions.granted(Recipient::Session(id), filter),
            };
            let (filter, qos) =
                (self.filter_text((group, filter)), granted.unwrap_or_default().qos);
            fuel.spend(Fuel::UPDATE + filter.len() / 16);
            let group = group.map(Recipient::Group).map(|group| GroupSummary {
                queued: self.sessions.recipients().queued(group),
                suspended: self.sessions.recipients().losses(group).is_suspended(),
                missed: self.missed(group),
            });
            page.items.push(FilterSummary { filter, qos: qos as u8, group });
        }
        page
    }
}

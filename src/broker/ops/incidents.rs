//! Refused clients and takeovers, as an operator sees them.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::{Inspector, Page};
use crate::broker::base::{Fuel, Peer, RefusalCause};
use crate::broker::sessions::{Attempts, Claimant};

/// How many refusals one client's details have.
const REFUSALS: usize = 100;
/// How many of the ids with the most takeovers are reported.
const CONTESTED: usize = 20;
/// For this many milliseconds after its last attempt, a refused client counts in the status.
const DAY: u64 = 24 * 3600 * 1000;

/// A client that was not let in.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[allow(missing_docs, reason = "the API's description has each field")]
pub struct RefusedClient {
    pub client: Option<String>,
    pub username: Option<String>,
    pub host: String,
    pub address: String,
    pub port: Option<u16>,
    pub cause: RefusalCause,
    pub reason: String,
    pub attempts: u64,
    pub first_at: u64,
    pub last_at: u64,
    pub admitted_at: Option<u64>,
}

/// The last refusal of one client id, user name and host.
#[derive(Clone, Debug, Serialize)]
#[allow(missing_docs, reason = "the API's description has each field")]
pub struct Incident {
    pub at: u64,
    pub client: Option<String>,
    pub username: Option<String>,
    pub address: Peer,
    pub reason: String,
}

/// What has happened lately to connections.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct RecentIncidents {
    /// How many refused clients have tried within a day, and have not been let in since.
    pub refused_clients: usize,
    /// Each host with a failed login in the last five minutes.
    pub failed_logins: Vec<HostFailures>,
    /// The ids with the most takeovers in that time, the most first.
    pub takeovers: Vec<ContestedId>,
}

/// One host's failed logins of the last five minutes.
#[derive(Debug, Deserialize, Serialize)]
pub struct HostFailures {
    /// The address without its port.
    pub host: String,
    /// How many failed.
    pub count: u64,
    /// When the last did.
    pub at: u64,
    /// The client id that the last gave.
    pub client: Option<String>,
    /// The user name that it gave.
    pub username: Option<String>,
    /// Why it failed.
    pub reason: String,
}

/// One client id's takeovers of the last five minutes.
#[derive(Debug, Deserialize, Serialize)]
pub struct ContestedId {
    /// The id. A very long one is cut, and ends in `…`.
    pub id: String,
    /// How many there were.
    pub count: u64,
    /// The last few hosts that lost their connection.
    pub hosts: Vec<String>,
}

impl RecentIncidents {
    /// Adds those of another shard or node.
    pub fn include(&mut self, other: Self) {
        self.refused_clients += other.refused_clients;
        self.failed_logins.extend(other.failed_logins);
        self.takeovers.extend(other.takeovers);
    }
}

impl Inspector<'_> {
    /// Some of the refused clients, from the place `after` on.
    pub fn refused(self, after: Option<Claimant>) -> Page<RefusedClient, Claimant> {
        let (mut page, mut fuel) = (Page { items: Vec::new(), next: None }, Fuel::SLICE);
        for (who, attempts) in self.sessions.incidents().refused(after) {
            page.items.push(describe(who, attempts));
            fuel.spend(2 * Fuel::UPDATE);
            if fuel.is_spent() {
                page.next = Some(who.clone());
                break;
            }
        }
        page
    }

    /// How many refused clients have been forgotten, to make room for others.
    pub fn forgotten_refusals(self) -> u64 {
        self.sessions.incidents().forgotten()
    }

    /// What the warnings about logins and takeovers are made from.
    pub fn incidents(self) -> RecentIncidents {
        let (incidents, now) = (self.sessions.incidents(), self.resources.now);
        let is_out = |it: &Attempts| it.admitted_at.is_none() && it.last.at + DAY > self.date(now);
        let failed_logins = incidents.failed_logins().filter_map(|it| {
            let (count, (who, refusal)) = (it.recent.count(now), &it.last);
            (count > 0).then(|| HostFailures {
                host: who.host.to_string(),
                count,
                at: refusal.at,
                client: who.client.as_deref().map(String::from),
                username: who.username.as_deref().map(String::from),
                reason: refusal.reason.to_string(),
            })
        });
        let takeovers = incidents.takeovers().map(|(id, it)| (it.recent.count(now), id, it));
        let mut takeovers = Vec::from_iter(takeovers.filter(|&(count, ..)| count > 0));
        takeovers.sort_by_key(|&(count, ..)| Reverse(count));
        let takeovers = takeovers.into_iter().take(CONTESTED).map(|(count, id, it)| {
            let hosts = it.hosts(now).map(|host| host.to_string()).collect();
            ContestedId { id: id.to_string(), count, hosts }
        });
        RecentIncidents {
            refused_clients: incidents.refused(None).filter(|(_, it)| is_out(it)).count(),
            failed_logins: failed_logins.collect(),
            takeovers: takeovers.collect(),
        }
    }

    /// The latest refusals under one client id, newest first.
    pub(super) fn refusals_of(self, client_id: &str) -> Vec<Incident> {
        let mut all = Vec::from_iter(self.sessions.incidents().refused_as(client_id));
        all.sort_by_key(|(_, it)| Reverse(it.last.at));
        let incident = |(who, Attempts { last, .. }): (&Claimant, &Attempts)| Incident {
            at: last.at,
            client: who.client.as_deref().map(String::from),
            username: who.username.as_deref().map(String::from),
            address: last.peer,
            reason: last.reason.to_string(),
        };
        all.into_iter().take(REFUSALS).map(incident).collect()
    }
}

fn describe(who: &Claimant, attempts: &Attempts) -> RefusedClient {
    let &Attempts { count, first_at, ref last, admitted_at } = attempts;
    RefusedClient {
        client: who.client.as_deref().map(String::from),
        username: who.username.as_deref().map(String::from),
        host: who.host.to_string(),
        address: last.peer.address(),
        port: last.port,
        cause: last.cause,
        reason: last.reason.to_string(),
        attempts: count,
        first_at,
        last_at: last.at,
        admitted_at,
    }
}

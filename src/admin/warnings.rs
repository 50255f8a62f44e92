//! What an operator should be told, in plain words.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use super::backlogs::Backlog;
use super::certificates::ExpiryReport;
use super::shards::Missing;
use crate::bridge::Report;
use crate::broker::ops::{BacklogSummary, Incident, Incidents, Stats};
use crate::broker::{DropReason, Peer};
use crate::shards::ShardId;

/// How far back incidents count, in milliseconds, and how many make a pattern.
const WINDOW: u64 = 5 * 60 * 1000;
const TAKEOVERS: usize = 3;
const REFUSALS: usize = 5;
/// The most warnings of one kind.
const MOST: usize = 5;
/// A backlog gets a warning from this length, once it has waited for this many milliseconds.
const LONG: usize = 100;
const OLD: u64 = 5000;
/// A backlog counts as growing for this many milliseconds after it last grew.
const GROWING: u64 = 60 * 1000;
const HOUR: u64 = 3600 * 1000;
const DAY: u64 = 24 * HOUR;

#[derive(Deserialize, Serialize)]
pub(super) struct Warning {
    kind: String,
    text: String,
    /// The client whose details say more.
    client: Option<String>,
}

impl Warning {
    fn new(kind: &str, text: String) -> Self {
        Self { kind: kind.into(), text, client: None }
    }

    fn of_backlog(kind: &str, text: String, backlog: &Backlog) -> Self {
        let BacklogSummary { name, is_group, to_shard, .. } = backlog.report();
        match *is_group || to_shard.is_some() {
            true => Self::new(kind, text).on(backlog.shard()),
            false => Self { client: Some(name.clone()), ..Self::new(kind, text) },
        }
    }

    /// Says which of a cluster's shards the warning is about.
    pub(super) fn on(mut self, shard: Option<ShardId>) -> Self {
        shard.into_iter().for_each(|shard| self.text.insert_str(0, &format!("Shard {shard}: ")));
        self
    }

    /// Says which of a cluster's nodes the warning is about.
    pub(super) fn on_node(mut self, node: Option<&str>) -> Self {
        node.into_iter().for_each(|node| self.text.insert_str(0, &format!("Node {node}: ")));
        self
    }
}

pub(super) fn of_missing(missing: &Missing) -> Option<Warning> {
    let warning = |clause| Warning::new("missing", format!("Figures are missing, as {clause}."));
    missing.clause().map(warning)
}

#[cfg(feature = "cluster")]
pub(super) fn of_missing_node(node: &str, cause: &str) -> Warning {
    let text = format!(
        "The listeners and certificates of the node {node} are missing, as it did not answer: {cause}."
    );
    Warning::new("missing", text)
}

/// The first few of each kind, where every shard may have given the same.
pub(super) fn of_shards(warnings: Vec<Warning>) -> impl Iterator<Item = Warning> {
    // One broker can have a warning for each of its budgets.
    const BUDGETS: usize = 6;
    let mut counts = BTreeMap::<String, usize>::new();
    warnings.into_iter().filter(move |warning| {
        *counts.entry(warning.kind.clone()).and_modify(|count| *count += 1).or_insert(1) <= BUDGETS
    })
}

/// Whom a backlog is for, as a sentence names it.
fn recipient(BacklogSummary { name, is_group, to_shard, .. }: &BacklogSummary) -> String {
    match to_shard {
        Some(shard) => format!("shard {shard}"),
        None if *is_group => format!("the shared group {name}"),
        None => name.clone(),
    }
}

/// A backlog's length, with its unit.
fn length(BacklogSummary { messages, to_shard, .. }: &BacklogSummary) -> String {
    format!("{messages} {}", if to_shard.is_some() { "blocks of messages" } else { "messages" })
}

pub(super) fn of_store(failure: &str) -> Warning {
    Warning::new("store", format!("Messages that need the disk may be waiting: {failure}."))
}

pub(super) fn of_listeners(failures: &[String]) -> impl Iterator<Item = Warning> {
    let warning = |it| Warning::new("listener", format!("Some clients cannot connect, as {it}."));
    failures.iter().take(MOST).map(warning)
}

#[cfg(feature = "cluster")]
pub(super) fn of_cluster(sentences: Vec<String>) -> impl Iterator<Item = Warning> {
    sentences.into_iter().take(MOST).map(|text| Warning::new("cluster", text))
}

pub(super) fn of_logins(troubles: Vec<String>) -> impl Iterator<Item = Warning> {
    troubles.into_iter().take(MOST).map(|sentence| Warning::new("login_source", sentence))
}

pub(super) fn of_stats(Stats { counters, usage, budgets, .. }: &Stats) -> Vec<Warning> {
    let (lost, stretches) = (counters.dropped[DropReason::Damaged], counters.damaged_stretches);
    let damage = (lost > 0 || stretches > 0).then(|| {
        let at_start = (stretches > 0).then(|| {
            let loss = counters.damage_loss;
            format!("{stretches} stretches could not be read at the start, which cost {loss}. ")
        });
        let text = format!(
            "The store was damaged. {}So far {lost} messages are known to be lost. The log says more.",
            at_start.unwrap_or_default()
        );
        Warning::new("damage", text)
    });
    let held = (usage.held_publishers > 0).then(|| {
        let count = usage.held_publishers;
        Warning::new("held", format!("Publishers are held back until there is room: {count} now."))
    });
    let budgets = budgets.iter().filter(|&&(_, used, limit)| used > limit / 4 * 3);
    let budgets = budgets.map(|(name, used, limit)| {
        Warning::new("budget", format!("{name} is {}% used.", used / (limit / 100).max(1)))
    });
    damage.into_iter().chain(held).chain(budgets).collect()
}

pub(super) fn of_strained(backlogs: &[Backlog], now: u64) -> impl Iterator<Item = Warning> {
    backlogs.iter().take(MOST).map(move |backlog| {
        let BacklogSummary { share, suspended, missed, .. } = backlog.report();
        let (whom, length) = (recipient(backlog.report()), length(backlog.report()));
        let (kind, text) = if *suspended {
            let missed =
                missed.as_ref().and_then(|it| it.reasons.get(DropReason::Suspended.name()));
            let text = format!(
                "The backlog of {whom} is suspended. It keeps its {length}, and \
                 has missed {} new ones.",
                missed.unwrap_or(&0)
            );
            ("suspended", text)
        } else {
            let room = if share.on_disk { "the disk" } else { "queue_budget" };
            let outlook = match share.full_at.map(|at| at.saturating_sub(now)) {
                None => "It is not growing".into(),
                Some(..1000) => "It is full".into(),
                Some(left) => format!("At this rate it is full in {}", span(left)),
            };
            let text = format!(
                "The {length} for {whom} take {}% of its share of {room}. {outlook}.",
                (100 * share.used as u128 / share.limit.max(1) as u128).min(100),
            );
            ("backlog", text)
        };
        Warning::of_backlog(kind, text, backlog)
    })
}

/// The longest backlogs as they last were, each with when it was last seen to grow.
#[derive(Default)]
pub(super) struct Growth(Mutex<BTreeMap<BacklogKey, (usize, u64)>>);

/// A backlog's shard, whether it is a group's, and its name.
type BacklogKey = (Option<ShardId>, bool, String);

impl Growth {
    pub(super) fn warnings(&self, backlogs: &[Backlog], now: u64) -> Vec<Warning> {
        let mut seen = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (before, mut warnings) = (std::mem::take(&mut *seen), Vec::new());
        // Suspended and large backlogs have a warning already.
        for backlog in
            backlogs.iter().filter(|it| !it.report().suspended && !it.report().share.is_large)
        {
            let &BacklogSummary { ref name, is_group, online, messages, waiting_since, .. } =
                backlog.report();
            let key = (backlog.shard(), is_group, name.clone());
            let grew_at =
                before.get(&key).map_or(0, |&(was, at)| if messages > was { now } else { at });
            seen.insert(key, (messages, grew_at));
            if messages < LONG || now < waiting_since + OLD {
                continue;
            }
            let (whom, length) = (recipient(backlog.report()), length(backlog.report()));
            let trend = if now < grew_at + GROWING { ", and the backlog is growing" } else { "" };
            let cause = if online { "is not keeping up" } else { "is offline" };
            let text = format!("{length} wait for {whom}, which {cause}{trend}.");
            warnings.push(Warning::of_backlog("backlog", text, backlog));
        }
        warnings
    }
}

/// The refused logins and takeovers that count. One address's logins may be spread over the shards.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct RecentIncidents {
    refusals: Vec<RecentIncident>,
    takeovers: Vec<RecentIncident>,
}

#[derive(Deserialize, Serialize)]
struct RecentIncident {
    at: u64,
    client: Option<String>,
    username: Option<String>,
    host: String,
    reason: String,
}

impl RecentIncidents {
    pub(super) fn new(Incidents { refusals, takeovers }: Incidents, now: u64) -> Self {
        let recent = |all: VecDeque<Incident>| {
            let recent = all.into_iter().filter(|it| it.at + WINDOW > now);
            Vec::from_iter(recent.map(|Incident { at, client, username, address, reason }| {
                RecentIncident { at, client, username, host: host(address), reason }
            }))
        };
        Self { refusals: recent(refusals), takeovers: recent(takeovers) }
    }

    pub(super) fn include(&mut self, other: Self) {
        self.refusals.extend(other.refusals);
        self.takeovers.extend(other.takeovers);
    }

    pub(super) fn warnings(&self) -> Vec<Warning> {
        let conflicts =
            patterns(&self.takeovers, TAKEOVERS, |it| it.client.as_deref().unwrap_or_default());
        let conflicts = conflicts.map(|(id, incidents)| {
            let hosts: BTreeSet<_> = incidents.iter().map(|it| &*it.host).collect();
            let hosts = hosts.into_iter().take(MOST).collect::<Vec<_>>().join(", ");
            let text = format!(
                "The client id {id} was taken over {} times in five minutes, from {hosts}. Two \
                 devices may be using it: give each its own.",
                incidents.len(),
            );
            let client = (!id.ends_with('…')).then(|| id.into());
            Warning { client, ..Warning::new("takeover", text) }
        });
        let logins = patterns(&self.refusals, REFUSALS, |it| &it.host);
        let logins = logins.filter_map(|(host, incidents)| {
            let RecentIncident { client, username, reason, .. } =
                incidents.iter().max_by_key(|it| it.at)?;
            let named = [("client", client), ("user", username)].into_iter();
            let named =
                named.filter_map(|(what, name)| Some(format!(", {what} {}", name.as_ref()?)));
            let (count, named) = (incidents.len(), named.collect::<String>());
            let text = format!(
                "{count} logins from {host} failed in five minutes. The last{named}: {reason}."
            );
            Some(Warning::new("logins", text))
        });
        conflicts.chain(logins).collect()
    }
}

/// The incidents by `key`, where there are at least `least`.
fn patterns(
    incidents: &[RecentIncident],
    least: usize,
    key: fn(&RecentIncident) -> &str,
) -> impl Iterator<Item = (&str, Vec<&RecentIncident>)> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for incident in incidents {
        groups.entry(key(incident)).or_default().push(incident);
    }
    groups.into_iter().filter(move |(_, group)| group.len() >= least).take(MOST)
}

fn host(peer: Peer) -> String {
    if let Peer::Ip(address) = peer { address.ip().to_string() } else { peer.address() }
}

pub(super) fn of_bridges(bridges: &[Report]) -> impl Iterator<Item = Warning> {
    bridges.iter().flat_map(Report::warnings).map(|text| Warning::new("bridge", text))
}

/// A revocation list is often good for only a week, so it gets less notice than a certificate.
pub(super) fn of_certificates(all: &[ExpiryReport], now: u64) -> impl Iterator<Item = Warning> {
    let warning =
        move |ExpiryReport { used_by, kind, subject, expires_at, node }: &ExpiryReport| {
            let (what, notice) = match kind.as_str() {
                "crl" => ("revocation list from", DAY),
                "certificate" => ("certificate", 14 * DAY),
                _ => ("CA certificate", 14 * DAY),
            };
            let when = match expires_at.checked_sub(now) {
                None => "has expired".into(),
                Some(left) if left < notice => format!("expires in {}", span(left)),
                Some(_) => return None,
            };
            let text = format!("The {what} {subject} ({used_by}) {when}.");
            Some(Warning::new("certificate", text).on_node(node.as_deref()))
        };
    all.iter().filter_map(warning).take(MOST)
}

pub(super) fn of_restart(sentences: &[String]) -> impl Iterator<Item = Warning> {
    sentences.iter().map(|text| Warning::new("restart", text.clone()))
}

/// A length of time, in the one unit that suits it.
pub(crate) fn span(millis: u64) -> String {
    match millis {
        ..120_000 => format!("{} s", millis / 1000),
        _ if millis < 2 * HOUR => format!("{} min", millis / 60_000),
        _ if millis < 2 * DAY => format!("{} h", millis / HOUR),
        _ => format!("{} days", millis / DAY),
    }
}

//! What an operator should be told, in plain words.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use super::backlogs::{Backlog, Backlogs};
use super::certificates::ExpiryReport;
use super::shards::Missing;
use crate::bridge::Report;
use crate::broker::DropReason;
use crate::broker::ops::{BacklogSummary, Stats};
use crate::shards::ShardId;
use crate::webhook;

/// The most warnings of one kind.
pub(super) const MOST: usize = 5;
/// A backlog gets a warning from this length or size, once it has waited for this many milliseconds.
const LONG: usize = 100;
const LARGE: usize = 1 << 20;
const OLD: u64 = 5000;
/// A backlog is said to be growing if it is known to have grown within this many milliseconds.
const GROWING: u64 = 5000;
const HOUR: u64 = 3600 * 1000;
const DAY: u64 = 24 * HOUR;

#[derive(Deserialize, Serialize)]
pub(super) struct Warning {
    kind: String,
    text: String,
    /// The client whose details say more.
    client: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<GroupName>,
    /// The host whose refused clients say more.
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<String>,
}

#[derive(Deserialize, Serialize)]
struct GroupName {
    name: String,
    filter: String,
}

impl Warning {
    pub(super) fn new(kind: &str, text: String) -> Self {
        Self { kind: kind.into(), text, client: None, group: None, host: None }
    }

    fn of_backlog(kind: &str, text: String, backlog: &Backlog) -> Self {
        let BacklogSummary { name, is_group, filter, to_shard, .. } = backlog.report();
        let group = filter.clone().map(|filter| GroupName { name: name.clone(), filter });
        match *is_group || to_shard.is_some() {
            true => Self { group, ..Self::new(kind, text) }.on(backlog.shard()),
            false => Self::new(kind, text).about_client(Some(name.clone())),
        }
    }

    pub(super) fn about_client(self, client: Option<String>) -> Self {
        Self { client, ..self }
    }

    pub(super) fn about_host(self, host: String) -> Self {
        Self { host: Some(host), ..self }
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

/// The largest and the longest backlogs as they were last seen.
#[derive(Default)]
pub(super) struct Growth(Mutex<BTreeMap<BacklogKey, Sighting>>);

/// A backlog's shard, the shard that it is for, its name, and its filter if it is a group's.
type BacklogKey = (Option<ShardId>, Option<ShardId>, String, Option<String>);

struct Sighting {
    at: u64,
    messages: usize,
    /// The backlog has grown since this time. That of the look which found it longer would be too
    /// late, as the look before may be from hours ago.
    grew_after: u64,
}

impl Growth {
    /// The backlogs with the most bytes come first.
    pub(super) fn warnings(&self, backlogs: &Backlogs, now: u64) -> Vec<Warning> {
        let mut seen = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (before, mut warnings) = (std::mem::take(&mut *seen), Vec::new());
        // Suspended backlogs, and those past half of their share, have a warning already.
        let all = backlogs.largest().iter().chain(backlogs.longest());
        for backlog in all.filter(|it| !it.report().suspended && !it.report().share.is_large) {
            let it = backlog.report();
            let key = (backlog.shard(), it.to_shard, it.name.clone(), it.filter.clone());
            let grew_after = before.get(&key).map_or(0, |last| {
                if it.messages > last.messages { last.at } else { last.grew_after }
            });
            if seen.insert(key, Sighting { at: now, messages: it.messages, grew_after }).is_some()
                || it.messages < LONG && it.bytes < LARGE
                || now < it.waiting_since + OLD
            {
                continue;
            }
            let (whom, length) = (recipient(it), length(it));
            let size = (it.bytes >= LARGE).then(|| format!(" ({} MiB)", it.bytes >> 20));
            let trend =
                if now < grew_after + GROWING { ", and the backlog is growing" } else { "" };
            let cause = if it.online { "is not keeping up" } else { "is offline" };
            let size = size.unwrap_or_default();
            let text = format!("{length}{size} wait for {whom}, which {cause}{trend}.");
            warnings.push(Warning::of_backlog("backlog", text, backlog));
        }
        warnings.truncate(MOST);
        warnings
    }
}

pub(super) fn of_bridges(bridges: &[Report]) -> impl Iterator<Item = Warning> {
    bridges.iter().flat_map(Report::warnings).map(|text| Warning::new("bridge", text))
}

pub(super) fn of_webhooks(webhooks: &[webhook::Report]) -> impl Iterator<Item = Warning> {
    webhooks.iter().flat_map(webhook::Report::warnings).map(|text| Warning::new("webhook", text))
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

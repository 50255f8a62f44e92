//! What waits for whom, how near each backlog is to its share, and what has been missed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};

use super::Inspector;
use crate::broker::base::{DropReason, Recipient};
use crate::broker::sessions::{Backlog, Medium};
use crate::shards::ShardId;

/// What waits for one session or shared group.
#[derive(Debug, Deserialize, Serialize)]
#[allow(missing_docs, reason = "the API's description has each field")]
pub struct BacklogSummary {
    pub name: String,
    pub is_group: bool,
    pub filter: Option<String>,
    pub online: bool,
    pub messages: usize,
    pub bytes: usize,
    pub waiting_since: u64,
    pub share: ShareSummary,
    pub suspended: bool,
    pub missed: Option<Missed>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to_shard: Option<ShardId>,
}

/// How one backlog stands toward the room that it may take.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct ShareSummary {
    /// Whether that room is on disk, or in `queue_budget`.
    pub on_disk: bool,
    /// The bytes that the backlog takes there, with what is in flight.
    pub used: usize,
    /// The size at which the backlog is full, if the other backlogs stay as they are.
    pub limit: usize,
    /// Whether the backlog is past half of that size.
    pub is_large: bool,
    /// When a large backlog will be full at its present rate. For a full one that is now, and one
    /// that is not growing has none.
    pub full_at: Option<u64>,
}

/// The messages that one session or group was subscribed to, and will not get.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Missed {
    /// How many messages were missed.
    pub messages: u64,
    /// The count for each [reason](DropReason::name) that has one.
    #[serde(deserialize_with = "known_reasons")]
    pub reasons: BTreeMap<&'static str, u64>,
    /// When the first was missed.
    pub first: u64,
    /// When the last was missed.
    pub last: u64,
}

impl Missed {
    /// Adds what the same group has missed on another shard.
    pub(super) fn add(mut self, other: Self) -> Self {
        for (why, count) in other.reasons {
            *self.reasons.entry(why).or_default() += count;
        }
        let (first, last) = (self.first.min(other.first), self.last.max(other.last));
        Self { messages: self.messages + other.messages, first, last, ..self }
    }
}

/// A node of a later release may know more reasons, which then count only in the total.
fn known_reasons<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<&'static str, u64>, D::Error> {
    let counts = BTreeMap::<String, u64>::deserialize(deserializer)?;
    let names = DropReason::ALL.into_iter().map(DropReason::name);
    Ok(names.filter_map(|name| Some((name, *counts.get(name)?))).collect())
}

/// A look at some of the backlogs.
#[derive(Debug, Default)]
pub struct BacklogPage {
    /// The backlogs with the most messages.
    pub longest: Vec<BacklogSummary>,
    /// The backlogs with the most bytes.
    pub largest: Vec<BacklogSummary>,
    /// The backlogs that are suspended or past half of their share, the suspended and the largest
    /// first.
    pub strained: Vec<BacklogSummary>,
    /// How many are past half of their share.
    pub large: usize,
    /// When the oldest message in any of them began to wait.
    pub waiting_since: Option<u64>,
}

impl Inspector<'_> {
    /// One page of all backlogs, with up to `limit` in each list. `None` past the last page.
    pub fn backlog_page(self, page: usize, limit: usize) -> Option<BacklogPage> {
        let (recipients, shares) =
            (self.sessions.recipients(), self.sessions.shares(self.resources));
        let all = self.sessions.backlogs().page(page)?.map(|(_, backlog)| backlog);
        let mut all: Vec<_> = all.filter(|backlog| backlog.messages() > 0).collect();
        let is_large = |it: &Backlog| shares.of(it.recipient()).is_past_half();
        let is_suspended = |it: &Backlog| recipients.losses(it.recipient()).is_suspended();
        let mut strained = all.clone();
        strained.retain(|it| is_suspended(it) || is_large(it));
        strained.sort_unstable_by_key(|it| Reverse((is_suspended(it), it.bytes())));
        let mut largest = all.clone();
        largest.sort_unstable_by_key(|backlog| Reverse(backlog.total_bytes()));
        all.sort_unstable_by_key(|backlog| Reverse(backlog.messages()));
        let summaries = |list: &[&Backlog]| {
            list.iter().take(limit).map(|it| self.backlog_summary(it)).collect()
        };
        Some(BacklogPage {
            longest: summaries(&all),
            largest: summaries(&largest),
            strained: summaries(&strained),
            large: strained.iter().filter(|it| is_large(it)).count(),
            waiting_since: all.iter().map(|it| it.oldest()).min().map(|it| self.date(it)),
        })
    }

    /// The `limit` longest backlogs in one page of them. `None` past the last page.
    pub fn backlogs(self, page: usize, limit: usize) -> Option<Vec<BacklogSummary>> {
        self.backlog_page(page, limit).map(|page| page.longest)
    }

    fn backlog_summary(self, backlog: &Backlog) -> BacklogSummary {
        let (recipients, recipient) = (self.sessions.recipients(), backlog.recipient());
        BacklogSummary {
            name: recipients.actor(recipient).name().unwrap_or_default().into(),
            is_group: matches!(recipient, Recipient::Group(_)),
            filter: match recipient {
                Recipient::Group(id) => {
                    Some(self.topics.subscriptions.text(self.sessions.groups()[id].filter()))
                }
                Recipient::Session(_) | Recipient::Channel(_) => None,
            },
            online: recipients.is_online(recipient),
            messages: backlog.messages(),
            bytes: backlog.total_bytes(),
            waiting_since: self.date(backlog.oldest()),
            share: self.share_summary(recipient),
            suspended: recipients.losses(recipient).is_suspended(),
            missed: self.missed(recipient),
            to_shard: if let Recipient::Channel(id) = recipient { Some(id.shard()) } else { None },
        }
    }

    /// When the oldest message in a backlog began to wait, if it has any.
    pub(super) fn waiting_since(self, backlog: Option<&Backlog>) -> Option<u64> {
        backlog.filter(|it| it.messages() > 0).map(|it| self.date(it.oldest()))
    }

    pub(super) fn share_summary(self, recipient: Recipient) -> ShareSummary {
        let share = self.sessions.shares(self.resources).of(recipient);
        let full_at = || self.sessions.full_at(recipient, share, self.resources.now);
        ShareSummary {
            on_disk: share.medium == Medium::Disk,
            used: share.used,
            limit: share.limit(),
            is_large: share.is_past_half(),
            full_at: share.is_past_half().then(full_at).flatten().map(|time| self.date(time)),
        }
    }

    pub(super) fn missed(self, recipient: Recipient) -> Option<Missed> {
        let (counts, first, last) = self.sessions.recipients().losses(recipient).missed()?;
        let reasons = DropReason::ALL.into_iter().map(|why| (why.name(), counts[why]));
        Some(Missed {
            messages: counts.total(),
            reasons: reasons.filter(|&(_, count)| count > 0).collect(),
            first: self.date(first),
            last: self.date(last),
        })
    }
}

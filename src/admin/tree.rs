//! The topics that have a retained message or recent values, within a budget.
//!
//! The tree has only the names of the former. An answer takes their messages from the broker.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::error::ApiError;
use super::samples::ShardSamples;
use super::shards::Missing;
use crate::broker::ops::{RetainedSummary, Sample};
use crate::shards::ShardId;
use crate::topic::{TopicFilter, TopicName};

/// The most memory, which is some 250,000 topics with small values.
const BUDGET: usize = 96 << 20;
const TOPIC_OVERHEAD: usize = 128;
const VALUES_PER_TOPIC: usize = 120;
/// How much of a value is in a listing, or is kept once the budget is used.
pub(super) const PREVIEW: usize = 120;
/// How many milliseconds a sample may take to reach the tree.
const SAMPLE_DELAY: u64 = 1500;
/// For how long the tree says that it is sampled after a message was passed over.
const SAMPLED_FOR: Duration = Duration::from_secs(5);

/// A topic with its `/` as NUL, which no topic holds and which sorts first. So all that lies under
/// a topic comes straight after it.
type TopicKey = Box<str>;

fn key(topic: &str) -> TopicKey {
    topic.replace('/', "\0").into()
}

fn topic(key: &str) -> String {
    key.replace('\0', "/")
}

/// The only topics that a viewer may know of, if there is such a limit. Such a viewer is not told
/// who has published either.
type Within<'a> = Option<TopicFilter<'a>>;

fn is_within(key: &str, within: Within<'_>) -> bool {
    within.is_none_or(|filter| filter.matches(TopicName::from_checked(topic(key).as_bytes())))
}

pub(super) struct TopicTree {
    topics: BTreeMap<TopicKey, TopicValues>,
    bytes: usize,
    budget: usize,
    /// The topic whose history was last asked for. This topic keeps a history even when the budget
    /// allows no other to.
    focus: TopicKey,
    /// How many scans of the retained topics have ended.
    scans: u64,
    /// Whether a sampled topic was ever left out, and a retained one in the last scan or this one.
    is_full: bool,
    left_out_in: Option<u64>,
    sampled_at: Option<Instant>,
    /// The shards whose samples do not come at present.
    missing: Missing,
}

#[derive(Default)]
struct TopicValues {
    messages: u64,
    /// The recent values, oldest first.
    values: VecDeque<Sample>,
    /// The last scan that found a retained message here, unless a later one has found none.
    retained_in: Option<u64>,
}

#[derive(Serialize)]
pub(super) struct TopicListing {
    items: Vec<Branch>,
    next: Option<String>,
    total: usize,
    loading: bool,
    sampled: bool,
    full: bool,
    #[serde(skip_serializing_if = "Missing::is_empty")]
    missing: Missing,
}

/// A topic, and the sums over all that lies under it.
#[derive(Serialize)]
struct Branch {
    topic: String,
    below: usize,
    messages: u64,
    updated_at: Option<u64>,
    last: Option<Sample>,
    retained: Option<RetainedSummary>,
    retained_below: usize,
}

/// Where a page of a listing begins.
pub(super) enum Start {
    First,
    At(String),
    After(String),
}

#[derive(Serialize)]
pub(super) struct TopicHistory {
    topic: String,
    messages: u64,
    values: VecDeque<Sample>,
    retained: Option<RetainedSummary>,
    #[serde(skip_serializing_if = "Missing::is_empty")]
    missing: Missing,
}

impl TopicTree {
    /// Makes a tree for a process that may use this much memory.
    pub(super) fn new(memory: usize) -> Self {
        Self {
            topics: BTreeMap::new(),
            bytes: 0,
            budget: BUDGET.min(memory / 16),
            focus: TopicKey::default(),
            scans: 0,
            is_full: false,
            left_out_in: None,
            sampled_at: None,
            missing: Missing::default(),
        }
    }

    /// Notes some of the topics that the present scan finds a retained message on.
    pub(super) fn mark_retained(&mut self, topics: &[String]) {
        for key in topics.iter().map(|topic| key(topic)) {
            match self.topics.entry(key) {
                Entry::Occupied(known) => known.into_mut().retained_in = Some(self.scans),
                // A quarter is left for what is published live.
                Entry::Vacant(_) if self.bytes > self.budget / 4 * 3 => {
                    self.left_out_in = Some(self.scans);
                }
                Entry::Vacant(new) => {
                    self.bytes += TOPIC_OVERHEAD + new.key().len();
                    new.insert(TopicValues::default()).retained_in = Some(self.scans);
                }
            }
        }
    }

    /// Forgets the retained messages that the scan has not found.
    pub(super) fn end_scan(&mut self) {
        self.left_out_in.take_if(|scan| *scan != self.scans);
        self.topics.retain(|key, topic| {
            topic.retained_in.take_if(|scan| *scan != self.scans);
            let is_kept = topic.retained_in.is_some() || !topic.values.is_empty();
            self.bytes -= if is_kept { 0 } else { TOPIC_OVERHEAD + key.len() };
            is_kept
        });
        self.scans += 1;
    }

    pub(super) fn add(&mut self, shard: ShardId, samples: ShardSamples) {
        self.missing.remove(shard);
        self.sampled_at = samples.is_partial().then(Instant::now).or(self.sampled_at);
        for (name, count, values) in samples.into_topics() {
            self.update(key(&name), count, values);
        }
    }

    /// Notes that a shard has given no samples.
    pub(super) fn miss(&mut self, shard: ShardId, error: ApiError) {
        self.missing.add(shard, error);
    }

    fn update(&mut self, key: TopicKey, count: u64, values: impl IntoIterator<Item = Sample>) {
        let (is_spent, is_focus) = (self.bytes >= self.budget, key == self.focus);
        if is_spent && !is_focus && self.topics.get(&key).is_none_or(|it| it.values.is_empty()) {
            self.is_full = true;
            return;
        }
        let may_grow = is_focus || self.bytes < self.budget / 4;
        let topic = self.topics.entry(key).or_insert_with_key(|key| {
            self.bytes += TOPIC_OVERHEAD + key.len();
            TopicValues::default()
        });
        topic.values.reserve_exact(usize::from(topic.values.is_empty()));
        topic.messages += count;
        for mut value in values {
            if is_spent && !is_focus {
                value.payload = value.payload.cut(PREVIEW);
            }
            let is_long = !may_grow || topic.values.len() >= VALUES_PER_TOPIC;
            let is_long = is_long && !topic.values.is_empty();
            // Another shard may have reported a later value first.
            let is_later = |it: &&Sample| it.at > value.at && it.publisher != value.publisher;
            let at = topic.values.len() - topic.values.iter().rev().take_while(is_later).count();
            self.bytes += size(&value);
            let oldest = match at {
                0 if is_long => Some(value),
                _ => {
                    let oldest = topic.values.pop_front_if(|_| is_long);
                    topic.values.insert(at - usize::from(is_long), value);
                    oldest
                }
            };
            self.bytes -= oldest.as_ref().map_or(0, size);
        }
    }

    /// `None` if the topic has neither a recent value nor this `retained` message.
    pub(super) fn history(
        &mut self,
        name: &str,
        retained: Option<RetainedSummary>,
    ) -> Option<TopicHistory> {
        let old = std::mem::replace(&mut self.focus, key(name));
        // Take back what the last focused topic was allowed beyond the budget.
        if let Some(old) =
            self.topics.get_mut(&old).filter(|_| old != self.focus && self.bytes > self.budget)
        {
            self.bytes -= old
                .values
                .drain(..old.values.len().saturating_sub(1))
                .map(|it| size(&it))
                .sum::<usize>();
            old.values.shrink_to_fit();
        }
        let known = self.topics.get(&self.focus);
        let (messages, mut values) =
            known.map(|it| (it.messages, it.values.clone())).unwrap_or_default();
        match (&retained, values.iter().rfind(|it| it.retain)) {
            (Some(retained), None) => values.push_front(value_of(retained)),
            (Some(retained), Some(seen)) if !is_value_of(seen, retained) && !is_recent(seen) => {
                values.push_back(value_of(retained));
            }
            _ => {}
        }
        values.drain(..values.len().saturating_sub(VALUES_PER_TOPIC));
        let (topic, missing) = (name.into(), self.missing.clone());
        (!values.is_empty()).then_some(TopicHistory { topic, messages, values, retained, missing })
    }

    /// The levels under `parent`, or at the top.
    pub(super) fn children(
        &self,
        parent: Option<&str>,
        start: &Start,
        limit: usize,
        within: Within<'_>,
    ) -> TopicListing {
        let prefix = parent.map_or(String::new(), |parent| format!("{}\0", key(parent)));
        let start = match start {
            Start::First => String::new(),
            Start::At(topic) => key(topic).into(),
            Start::After(topic) => format!("{}\u{1}", key(topic)),
        };
        let start = start.max(prefix.clone());
        let under = self.topics.range::<str, _>((Included(&*start), Unbounded));
        let under = under.take_while(|(key, _)| key.starts_with(&prefix));
        let mut branches = Vec::<(&str, Branch)>::new();
        for (key, entry) in under.filter(|(key, _)| is_within(key, within)) {
            let end = key[prefix.len()..].find('\0').map_or(key.len(), |at| prefix.len() + at);
            let has_enough = branches.len() > limit;
            match branches.last_mut() {
                Some((child, branch)) if **child == key[..end] => branch.include(entry),
                _ if has_enough => break,
                _ => {
                    branches.push((&key[..end], Branch::new(&key[..end], entry, end == key.len())))
                }
            }
        }
        self.listing(branches.into_iter().map(|(_, branch)| branch), limit, within)
    }

    /// The topics that hold `text`, in any letter case.
    pub(super) fn search(
        &self,
        text: &str,
        start: &Start,
        limit: usize,
        within: Within<'_>,
    ) -> TopicListing {
        let needle = key(&text.trim().to_lowercase());
        let start = match start {
            Start::First => Unbounded,
            Start::At(topic) => Included(key(topic)),
            Start::After(topic) => Excluded(key(topic)),
        };
        let all = self.topics.range((start, Unbounded));
        let found =
            all.filter(|(key, _)| key.to_lowercase().contains(&*needle) && is_within(key, within));
        self.listing(found.map(|(key, entry)| Branch::new(key, entry, true)), limit, within)
    }

    fn listing(
        &self,
        mut branches: impl Iterator<Item = Branch>,
        limit: usize,
        within: Within<'_>,
    ) -> TopicListing {
        let mut items: Vec<_> = branches.by_ref().take(limit).collect();
        let mut total = self.topics.len();
        if within.is_some() {
            items.iter_mut().flat_map(|it| &mut it.last).for_each(|last| last.publisher = None);
            total = self.topics.keys().filter(|key| is_within(key, within)).count();
        }
        TopicListing {
            next: branches.next().and(items.last()).map(|last| last.topic.clone()),
            items,
            total,
            loading: self.scans == 0,
            sampled: self.sampled_at.is_some_and(|at| at.elapsed() < SAMPLED_FOR),
            full: self.is_full || self.left_out_in.is_some(),
            missing: self.missing.clone().shown_to(within.is_some()),
        }
    }
}

impl TopicListing {
    pub(super) fn topics(&self) -> Vec<String> {
        self.items.iter().map(|it| it.topic.clone()).collect()
    }

    /// Takes the retained message, if any, of each of the [`topics`](Self::topics).
    pub(super) fn with_retained(mut self, messages: Vec<Option<RetainedSummary>>) -> Self {
        for (branch, retained) in self.items.iter_mut().zip(messages) {
            let is_outdated = |retained: &&RetainedSummary| {
                branch.last.as_ref().is_none_or(|it| it.retain && !is_value_of(it, retained))
            };
            if let Some(retained) = retained.as_ref().filter(is_outdated) {
                branch.last = Some(value_of(retained));
            }
            branch.retained = retained;
        }
        self
    }
}

impl TopicHistory {
    pub(super) fn without_publishers(mut self) -> Self {
        self.values.iter_mut().for_each(|value| value.publisher = None);
        Self { missing: self.missing.shown_to(true), ..self }
    }
}

impl Branch {
    /// Starts a branch from its first topic, which may be the branch's own.
    fn new(key: &str, first: &TopicValues, is_own: bool) -> Self {
        let last = first.values.back();
        let preview = |it: &Sample| Sample {
            payload: it.payload.cut(PREVIEW),
            publisher: it.publisher.clone(),
            ..*it
        };
        Self {
            topic: topic(key),
            below: usize::from(!is_own),
            messages: first.messages,
            updated_at: last.and_then(|it| it.at),
            last: last.filter(|_| is_own).map(preview),
            retained: None,
            retained_below: usize::from(!is_own && first.retained_in.is_some()),
        }
    }

    fn include(&mut self, topic: &TopicValues) {
        self.below += 1;
        self.retained_below += usize::from(topic.retained_in.is_some());
        self.messages += topic.messages;
        self.updated_at = self.updated_at.max(topic.values.back().and_then(|it| it.at));
    }
}

/// A retained message whose publish was not sampled.
fn value_of(RetainedSummary { qos, payload, .. }: &RetainedSummary) -> Sample {
    Sample { at: None, publisher: None, qos: *qos, retain: true, payload: payload.clone() }
}

/// The sample of a later value may still be on its way, and will name its publisher.
fn is_recent(value: &Sample) -> bool {
    value.at.is_some_and(|at| at + SAMPLE_DELAY > crate::clock::unix_millis())
}

/// The two may be cut at different lengths.
fn is_value_of(Sample { payload: seen, .. }: &Sample, retained: &RetainedSummary) -> bool {
    seen.size == retained.payload.size
        && seen.bytes.iter().zip(&retained.payload.bytes).all(|(a, b)| a == b)
}

/// The memory that a value takes, with its share of the list's spare capacity.
fn size(value: &Sample) -> usize {
    let publisher = value.publisher.as_ref().map_or(0, String::capacity);
    3 * size_of::<Sample>() / 2 + value.payload.bytes.capacity() + publisher
}

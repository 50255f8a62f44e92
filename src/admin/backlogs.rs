//! Summarising the backlogs, one page for each question to a loop.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::error::ApiError;
use super::shards::{OnShard, Visit};
use crate::broker::ops::{BacklogPage, BacklogSummary};

/// How many of the longest backlogs are named, and of the largest.
const LONGEST: usize = 5;
/// How many backlogs that are suspended or past half of their share are named. This bounds the
/// metrics' series.
const STRAINED: usize = 20;

pub(super) type Backlog = OnShard<BacklogSummary>;

/// A summary of every backlog of some shards.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Backlogs {
    longest: Vec<Backlog>,
    largest: Vec<Backlog>,
    strained: Vec<Backlog>,
    large: usize,
    waiting_since: Option<u64>,
}

impl Backlogs {
    pub(super) async fn of(visit: &Visit) -> Result<Self, ApiError> {
        let (mut all, mut page) = (Self::default(), 0);
        while let Some(BacklogPage { longest, largest, strained, large, waiting_since }) = visit
            .event_loop()
            .ask(move |it| it.broker.inspect().backlog_page(page, STRAINED))
            .await?
        {
            let [longest, largest, strained] = [longest, largest, strained]
                .map(|list| list.into_iter().map(|it| visit.label(it)).collect());
            all.include(Self { longest, largest, strained, large, waiting_since });
            page += 1;
        }
        Ok(all)
    }

    pub(super) fn include(&mut self, other: Self) {
        self.longest.extend(other.longest);
        self.longest.sort_by_key(|it| Reverse(it.report().messages));
        self.longest.truncate(LONGEST);
        self.largest.extend(other.largest);
        self.largest.sort_by_key(|it| Reverse(it.report().bytes));
        self.largest.truncate(LONGEST);
        self.strained.extend(other.strained);
        self.strained.sort_by_key(|it| Reverse((it.report().suspended, it.report().bytes)));
        self.strained.truncate(STRAINED);
        self.large += other.large;
        self.waiting_since = self.waiting_since.into_iter().chain(other.waiting_since).min();
    }

    /// The backlogs with the most messages.
    pub(super) fn longest(&self) -> &[Backlog] {
        &self.longest
    }

    /// The backlogs with the most bytes.
    pub(super) fn largest(&self) -> &[Backlog] {
        &self.largest
    }

    /// The backlogs that are suspended or past half of their share, the suspended and the largest
    /// first.
    pub(super) fn strained(&self) -> &[Backlog] {
        &self.strained
    }

    /// How many are past half of their share.
    pub(super) fn large(&self) -> usize {
        self.large
    }

    /// When the oldest message in any of them began to wait.
    pub(super) fn waiting_since(&self) -> Option<u64> {
        self.waiting_since
    }
}

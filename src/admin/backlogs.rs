//! Summarising the backlogs, one page for each question to the loop.

use std::cmp::Reverse;

use super::AdminState;
use super::error::ApiError;
use crate::broker::ops::BacklogPage;

/// How many of the longest backlogs are named.
const LONGEST: usize = 5;
/// How many backlogs that are suspended or past half of their share are named. This bounds the
/// metrics' series.
const STRAINED: usize = 20;

/// A summary of every backlog.
pub(super) async fn summarize(shared: &AdminState) -> Result<BacklogPage, ApiError> {
    let (mut all, mut page) = (BacklogPage::default(), 0);
    while let Some(part) = shared
        .event_loop
        .ask_any(move |it| it.broker.inspect().backlog_page(page, STRAINED))
        .await?
    {
        all.longest.extend(part.longest);
        all.longest.sort_by_key(|backlog| Reverse(backlog.messages));
        all.longest.truncate(LONGEST);
        all.strained.extend(part.strained);
        all.strained.sort_by_key(|backlog| Reverse((backlog.suspended, backlog.bytes)));
        all.strained.truncate(STRAINED);
        all.large += part.large;
        all.waiting_since = all.waiting_since.into_iter().chain(part.waiting_since).min();
        page += 1;
    }
    Ok(all)
}

//! Counting the clients that match, and listing them in another order than that of their ids.
//!
//! No loop keeps such an order, since that would cost each message. So every page takes a survey of
//! all the clients, a slice in each turn, and the admin thread keeps the first few.

use std::cmp::Ordering;
use std::sync::Arc;

use arcstr::ArcStr;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::error::ApiError;
use super::paging::{PageLimit, Place, Room};
use super::shards::{Missing, Question, Shards, Visit};
use crate::broker::ops::{ClientOrder, ClientQuery, ClientSummary, Page};

/// A client's rank and id.
type Rank<Id = String> = Place<Id>;

#[derive(Clone, Copy, Deserialize, Serialize)]
pub(super) struct Sorting {
    pub(super) order: ClientOrder,
    pub(super) reverse: bool,
}

impl Sorting {
    fn compare(self, a: &Rank<impl AsRef<str>>, b: &Rank<impl AsRef<str>>) -> Ordering {
        let ordering = (a.0, a.1.as_ref()).cmp(&(b.0, b.1.as_ref()));
        if self.reverse { ordering.reverse() } else { ordering }
    }
}

/// A page of the clients that match, and how many match in all.
pub(super) async fn list(
    shards: &Shards,
    (query, sorting): (ClientQuery, Sorting),
    after: Option<&str>,
    limit: PageLimit,
) -> Result<(Page<Box<RawValue>, String>, usize, Missing), ApiError> {
    let (after, room) =
        (after.map(str::parse).transpose()?, Room::shared_by(shards.count()?.get(), limit));
    let answers = shards.ask_all(RankClients { query, sorting, after, room }).await;
    let (parts, missing) = answers.at_least_one()?;
    let (pages, totals): (Vec<_>, Vec<usize>) = parts.into_iter().unzip();
    let Page { items, next } = limit.merge(pages, |a, b| sorting.compare(a, b));
    let page = Page { items, next: next.map(|place| place.to_string()) };
    Ok((page, totals.into_iter().sum(), missing))
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct RankClients {
    query: ClientQuery,
    sorting: Sorting,
    after: Option<Rank>,
    room: Room,
}

impl Question for RankClients {
    const NAME: &str = "rank_clients";
    type Answer = (Page<(Rank, Box<RawValue>), Rank>, usize);

    async fn answer(self, visit: &Visit) -> Result<Self::Answer, ApiError> {
        let Self { query, sorting, after, room } = self;
        let mut page = Page { items: Vec::<(Rank, ClientSummary)>::new(), next: None };
        let (most, mut first, mut total, mut later) = (room.left(&page), Vec::new(), 0, 0);
        survey(visit, query, sorting.order, |slice| {
            total += slice.len();
            let is_later = |it: &_| after.as_ref().is_none_or(|at| sorting.compare(it, at).is_gt());
            let before = first.len();
            first.extend(slice.into_iter().map(|(rank, id)| Place(rank, id)).filter(is_later));
            later += first.len() - before;
            if first.len() > most {
                first.select_nth_unstable_by(most, |a, b| sorting.compare(a, b));
                first.truncate(most);
            }
        })
        .await?;
        first.sort_unstable_by(|a, b| sorting.compare(a, b));

        let (mut described, owned) = (0, |it: &Rank<ArcStr>| Place(it.0, it.1.to_string()));
        while described < first.len() {
            let rest = &first[described..];
            let ids = Vec::from_iter(rest.iter().map(|it| it.1.clone()));
            let slice =
                visit.event_loop().ask(move |it| it.broker.inspect().summaries(&ids)).await?;
            described += slice.len();
            let items = rest.iter().zip(slice).filter_map(|(at, it)| Some((owned(at), it?)));
            let next = (described < later).then(|| owned(&first[described - 1]));
            if room.add(Page { items: items.collect(), next }, &mut page, |it| it.1.text_len()) {
                break;
            }
        }
        let describe = |(at, it)| (at, to_raw_value(&visit.label(it)).expect("every key is text"));
        Ok((Page { items: page.items.into_iter().map(describe).collect(), next: page.next }, total))
    }
}

/// How many clients match.
pub(super) async fn count(visit: &Visit, query: ClientQuery) -> Result<usize, ApiError> {
    let (asked, mut total) = (query.clone(), 0);
    match visit.event_loop().ask(move |it| it.broker.inspect().client_count(&asked)).await? {
        Some(known) => total = known,
        None => survey(visit, query, ClientOrder::Id, |slice| total += slice.len()).await?,
    }
    Ok(total)
}

async fn survey(
    visit: &Visit,
    query: ClientQuery,
    order: ClientOrder,
    mut each: impl FnMut(Vec<(u64, ArcStr)>),
) -> Result<(), ApiError> {
    let (query, mut after) = (Arc::new(query), None::<String>);
    loop {
        let query = Arc::clone(&query);
        let slice = visit
            .event_loop()
            .ask(move |it| it.broker.inspect().survey(&query, order, after.as_deref()));
        let Page { items, next } = slice.await?;
        each(items);
        after = next;
        if after.is_none() {
            return Ok(());
        }
    }
}

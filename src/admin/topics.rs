//! The live topic tree: filled for as long as somebody asks for it, and then let go.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::extract::Query;
use axum::{Extension, Json};
use serde::Deserialize;

use super::api::PageLimit;
use super::error::{ApiError, Params, Reply};
use super::guard::Authorization;
use super::scope::FilterParam;
use super::tree::{TopicHistory, TopicListing, TopicTree};
use super::{AdminState, State};
use crate::broker::ops::Sample;
use crate::topic::{TopicFilter, TopicName};

const INTERVAL: Duration = Duration::from_millis(200);
/// How long the tree outlives the last request for it.
const LINGER: Duration = Duration::from_secs(60);

/// The tree, and when it was last asked for.
#[derive(Default)]
pub(super) struct LiveTree(Mutex<Option<(TopicTree, Instant)>>);

impl LiveTree {
    fn lock(&self) -> MutexGuard<'_, Option<(TopicTree, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change<T>(&self, change: impl FnOnce(&mut TopicTree) -> T) -> Option<T> {
        self.lock().as_mut().map(|(tree, _)| change(tree))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TopicListParams {
    parent: Option<String>,
    search: Option<String>,
    after: Option<String>,
    #[serde(default)]
    limit: PageLimit,
}

pub(super) async fn list(
    shared: State,
    Extension(caller): Extension<Authorization>,
    params: Params<TopicListParams>,
) -> Reply<TopicListing> {
    let Query(TopicListParams { parent, search, after, limit: PageLimit(limit) }) = params?;
    let within = caller.scope().filter().map(FilterParam::get);
    Ok(Json(read(&shared, |tree| match &search {
        Some(text) => tree.search(text, after.as_deref(), limit, within),
        None => tree.children(parent.as_deref(), after.as_deref(), limit, within),
    })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TopicNameParam {
    name: String,
}

pub(super) async fn one(
    shared: State,
    Extension(caller): Extension<Authorization>,
    params: Params<TopicNameParam>,
) -> Reply<TopicHistory> {
    let Query(TopicNameParam { name }) = params?;
    let is_limited = caller.scope().filter().is_some();
    if is_limited {
        caller.scope().check_topic(TopicName::new(name.as_bytes())?)?;
    }
    let history = read(&shared, |tree| tree.history(&name));
    let history = history.map(|it| if is_limited { it.without_publishers() } else { it });
    history.map(Json).ok_or_else(|| ApiError::not_found("no message has been seen on that topic"))
}

fn read<T>(shared: &Arc<AdminState>, look: impl FnOnce(&mut TopicTree) -> T) -> T {
    let mut open = shared.topics.lock();
    let (tree, asked_at) = open.get_or_insert_with(|| {
        tokio::spawn(keep(Arc::clone(shared)));
        (TopicTree::new(shared.context().memory), Instant::now())
    });
    *asked_at = Instant::now();
    look(tree)
}

/// The one task that fills the tree, and drops it when nobody asks any more.
async fn keep(shared: Arc<AdminState>) {
    _ = fill(&shared).await;
    shared.event_loop.ask_until_done(|it| it.broker.operate().stop_sampling()).await;
    shared.topics.lock().take();
}

async fn fill(shared: &AdminState) -> Result<(), ApiError> {
    let mut collected = collect(shared).await?;
    for filter in ["#", "$SYS/#"].map(|text| TopicFilter::from_checked(text.as_bytes())) {
        let mut next = Some(0);
        while let Some(start) = next {
            let page = shared
                .event_loop
                .ask(move |it| {
                    it.broker.inspect().retained(filter, start, 1000, Sample::PAYLOAD_BYTES)
                })
                .await?;
            let has_room = shared.topics.change(|tree| tree.seed(page.items));
            next = page.next.filter(|_| has_room == Some(true));
            if collected.elapsed() >= INTERVAL {
                collected = collect(shared).await?;
            }
        }
    }
    shared.topics.change(TopicTree::finish_seeding);
    while shared.topics.lock().as_ref().is_some_and(|(_, asked_at)| asked_at.elapsed() < LINGER) {
        tokio::time::sleep(INTERVAL).await;
        collect(shared).await?;
    }
    Ok(())
}

async fn collect(shared: &AdminState) -> Result<Instant, ApiError> {
    let samples = shared.event_loop.ask(|it| it.broker.operate().samples()).await?;
    shared.topics.change(|tree| tree.add(samples));
    Ok(Instant::now())
}

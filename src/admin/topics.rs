//! The live topic tree: filled for as long as somebody asks for it, and then let go.
//!
//! In a cluster the owner of the first shard keeps it, from the samples of every shard.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::extract::Query;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};

use super::error::{ApiError, Params, Reply};
use super::guard::Authorization;
use super::paging::PageLimit;
use super::samples::ShardSamples;
use super::scope::FilterParam;
use super::shards::{Question, Rounds, Visit};
use super::tree::{PREVIEW, Start, TopicHistory, TopicListing, TopicTree};
use super::{AdminState, State};
use crate::broker::ops::Sample;
use crate::server::LoopView;
use crate::shards::ShardId;
use crate::topic::TopicName;

const INTERVAL: Duration = Duration::from_millis(200);
/// A scan of the retained topics takes at most one part in so many of the time.
const SCAN_SPACING: u32 = 8;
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
    from: Option<String>,
    #[serde(default)]
    limit: PageLimit,
}

pub(super) async fn list(
    shared: State,
    Extension(caller): Extension<Authorization>,
    params: Params<TopicListParams>,
) -> Reply<TopicListing> {
    let Query(TopicListParams { parent, search, after, from, limit: PageLimit(limit) }) = params?;
    let start = after.map(Start::After).or(from.map(Start::At)).unwrap_or(Start::First);
    let within = caller.scope().filter().map(FilterParam::get);
    let listing = read(&shared, |tree| match &search {
        Some(text) => tree.search(text, &start, limit, within),
        None => tree.children(parent.as_deref(), &start, limit, within),
    });
    let (topics, within) = (listing.topics(), caller.scope().filter().cloned());
    let look = move |it: LoopView<'_>| {
        // A level on the way to a token's topics is listed, and need not be one of them.
        let is_within =
            |&topic: &TopicName<'_>| within.as_ref().is_none_or(|it| it.get().matches(topic));
        let retained = |topic: &String| {
            let topic = TopicName::new(topic.as_bytes()).ok().filter(is_within)?;
            it.broker.inspect().retained_on(topic, PREVIEW)
        };
        topics.iter().map(retained).collect()
    };
    Ok(Json(listing.with_retained(shared.shards.first().ask(look).await?)))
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
    let topic = name.clone();
    let look = move |it: LoopView<'_>| {
        it.broker
            .inspect()
            .retained_on(TopicName::new(topic.as_bytes()).ok()?, Sample::PAYLOAD_BYTES)
    };
    let retained = shared.shards.first().ask(look).await?;
    let history = read(&shared, |tree| tree.history(&name, retained));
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
    shared.topics.lock().take();
}

async fn fill(shared: &AdminState) -> Result<(), ApiError> {
    let mut rounds = Rounds::new(&shared.shards, shared.shards.count()?.all(), CollectSamples);
    let (first, mut scanned, mut next_scan) = (shared.shards.first(), None, Instant::now());
    while shared.topics.lock().as_ref().is_some_and(|(_, asked_at)| asked_at.elapsed() < LINGER) {
        let revision = first.ask(|it| it.broker.inspect().retained_revision()).await?;
        let began = collect(shared, &mut rounds).await;
        let mut collected = began;
        if began >= next_scan && (revision.is_none() || revision != scanned) {
            let mut next = Some(0);
            while let Some(start) = next {
                let page = first.ask(move |it| it.broker.inspect().retained_topics(start)).await?;
                shared.topics.change(|tree| tree.mark_retained(&page.items));
                next = page.next;
                if collected.elapsed() >= INTERVAL {
                    collected = collect(shared, &mut rounds).await;
                }
            }
            shared.topics.change(TopicTree::end_scan);
            (scanned, next_scan) = (revision, began + began.elapsed() * SCAN_SPACING);
        }
        tokio::time::sleep(INTERVAL).await;
    }
    Ok(())
}

/// Call this only after the first shard has answered here. Once it has left, its next owner keeps
/// the tree, and needs the samples.
async fn collect(shared: &AdminState, rounds: &mut Rounds<CollectSamples>) -> Instant {
    for (shard, answer) in rounds.next().await {
        shared.topics.change(|tree| match answer {
            Ok(samples) => tree.add(shard, samples),
            Err(error) => tree.miss(shard, error),
        });
    }
    Instant::now()
}

/// Starts the sampling, or collects the samples. The sampling ends with the visit.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct CollectSamples;

impl Question for CollectSamples {
    const NAME: &str = "collect_samples";
    type Answer = ShardSamples;

    async fn answer(self, visit: &Visit) -> Result<ShardSamples, ApiError> {
        visit.end_with(|it, _| it.broker.operate().stop_sampling());
        let mut samples = visit.event_loop().ask(|it| it.broker.operate().samples()).await?;
        // Each shard publishes the cluster's figures by itself, and the tree is to count them once.
        if visit.event_loop().shard().is_some_and(|shard| shard != ShardId::FIRST) {
            let is_figure = |it: &Sample| it.retain && it.publisher.is_none();
            samples.topics.retain(|topic, (_, values)| {
                !topic.starts_with(b"$SYS/") || !values.iter().all(is_figure)
            });
        }
        Ok(samples.into())
    }
}

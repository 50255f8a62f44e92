//! Asking some shards the same question again and again, as a trace and the topic tree do.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::answers::Answers;
use super::directory::Shards;
use super::link::Link;
use super::question::Question;
use crate::admin::error::ApiError;
use crate::shards::{ShardId, ShardSet};

/// How long a round waits for a slow shard, whose answer then counts for a later round.
const PATIENCE: Duration = Duration::from_millis(100);

/// Each shard has one visit, for as long as it answers. Dropping this ends them all.
pub(in crate::admin) struct Rounds<Q: Question> {
    shards: Shards,
    question: Q,
    /// The shards that have no question under way, each with its link if that has worked.
    resting: BTreeMap<ShardId, Option<Link>>,
    asked: JoinSet<Reply<Q::Answer>>,
    is_first: bool,
}

type Reply<T> = (ShardId, Result<(T, Link), ApiError>);

impl<Q: Question> Rounds<Q> {
    pub(in crate::admin) fn new(shards: &Shards, whom: ShardSet, question: Q) -> Self {
        let resting = whom.iter().map(|shard| (shard, None)).collect();
        Self { shards: shards.clone(), question, resting, asked: JoinSet::new(), is_first: true }
    }

    /// The first round has every shard's answer or failure. A shard that has failed is looked for
    /// again.
    pub(in crate::admin) async fn next(&mut self) -> Answers<Q::Answer> {
        for (shard, link) in std::mem::take(&mut self.resting) {
            let (shards, question) = (self.shards.clone(), self.question.clone());
            let ask = async move {
                let mut link = match link {
                    Some(link) => link,
                    None => shards.open(shard).await?,
                };
                Ok((link.ask(question).await?, link))
            };
            self.asked.spawn(async move { (shard, ask.await) });
        }
        let (end, mut outcomes) = (Instant::now() + PATIENCE, Vec::new());
        while let Some(joined) = match self.is_first {
            true => self.asked.join_next().await,
            false => timeout_at(end, self.asked.join_next()).await.ok().flatten(),
        } {
            let (shard, outcome) = joined.expect("a question's task is never aborted");
            let (outcome, link) = match outcome {
                Ok((answer, link)) => (Ok(answer), Some(link)),
                Err(error) => (Err(error), None),
            };
            self.resting.insert(shard, link);
            outcomes.push((shard, outcome));
        }
        self.is_first = false;
        Answers::new(outcomes)
    }
}

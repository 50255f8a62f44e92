//! The answers of several shards, and the shards that gave none.

use serde::Serialize;

use crate::admin::error::ApiError;
use crate::shards::ShardId;

/// What each shard that was asked has said, in the order of the shards.
pub(in crate::admin) struct Answers<T>(Vec<(ShardId, Result<T, ApiError>)>);

/// The shards whose part an answer lacks.
#[derive(Clone, Default, Serialize)]
pub(in crate::admin) struct Missing(Vec<Gap>);

#[derive(Clone, Serialize)]
struct Gap {
    shard: ShardId,
    cause: String,
}

/// A page of a listing that comes from all shards.
#[derive(Serialize)]
pub(in crate::admin) struct Listing<T, Place> {
    pub(in crate::admin) items: Vec<T>,
    pub(in crate::admin) next: Option<Place>,
    #[serde(skip_serializing_if = "Missing::is_empty")]
    pub(in crate::admin) missing: Missing,
}

impl<T> Answers<T> {
    pub(super) fn new(mut outcomes: Vec<(ShardId, Result<T, ApiError>)>) -> Self {
        outcomes.sort_by_key(|&(shard, _)| shard);
        Self(outcomes)
    }

    /// The answers that came, however few.
    pub(in crate::admin) fn split(self) -> (Vec<T>, Missing) {
        let (mut answers, mut missing) = (Vec::new(), Missing::default());
        for (shard, outcome) in self.0 {
            match outcome {
                Ok(answer) => answers.push(answer),
                Err(error) => missing.add(shard, error),
            }
        }
        (answers, missing)
    }

    /// As [`split`](Self::split), but fails with the first shard's error if none has answered.
    pub(in crate::admin) fn at_least_one(self) -> Result<(Vec<T>, Missing), ApiError> {
        match &self.0[..] {
            all @ [(_, Err(first)), ..] if all.iter().all(|it| it.1.is_err()) => Err(first.clone()),
            _ => Ok(self.split()),
        }
    }
}

impl<T> IntoIterator for Answers<T> {
    type Item = (ShardId, Result<T, ApiError>);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl Missing {
    pub(in crate::admin) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(in crate::admin) fn add(&mut self, shard: ShardId, ApiError(_, cause): ApiError) {
        if let Err(at) = self.0.binary_search_by_key(&shard, |it| it.shard) {
            self.0.insert(at, Gap { shard, cause });
        }
    }

    pub(in crate::admin) fn include(&mut self, other: Self) {
        other.0.into_iter().for_each(|it| self.add(it.shard, ApiError::unavailable(it.cause)));
    }

    pub(in crate::admin) fn remove(&mut self, shard: ShardId) {
        self.0.retain(|it| it.shard != shard);
    }

    /// A cause names nodes, which a token that is only for some topics is not told of.
    pub(in crate::admin) fn shown_to(mut self, sees_only_topics: bool) -> Self {
        for gap in self.0.iter_mut().filter(|_| sees_only_topics) {
            gap.cause = "it does not answer".into();
        }
        self
    }

    /// Adds this to a JSON object as `missing`, unless nothing is.
    pub(in crate::admin) fn note_in(&self, answer: &mut serde_json::Value) {
        if !self.is_empty() {
            answer["missing"] = serde_json::json!(self);
        }
    }

    /// The shards by name, with the first one's cause. `None` if nothing is missing.
    pub(in crate::admin) fn clause(&self) -> Option<String> {
        let (cause, plural) = (&self.0.first()?.cause, if self.0.len() > 1 { "s" } else { "" });
        let shards = Vec::from_iter(self.0.iter().map(|it| it.shard.to_string())).join(", ");
        Some(format!("shard{plural} {shards} did not answer: {cause}"))
    }
}

//! Why a step of a shard has not gone as planned.

use std::io;

use super::engine::EngineError;
use crate::store::StoreError;

/// Why a step has not gone as planned.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is the documentation")]
pub enum Fault {
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error("the engine refuses an append, and does not show the entry that is in its way")]
    Unsettled,
    #[error("another node has claimed the shard")]
    Deposed,
    #[error("this node has released the shard")]
    Released,
    #[error("the stream has been trimmed past it")]
    Trimmed,
    #[error("the stream is empty; `culex cluster create` has not finished, or it has been purged")]
    Empty,
    #[error("the cache has failed: {0}")]
    Cache(#[from] io::Error),
    #[error("the base at position {0} is missing or damaged in the engine")]
    Base(u64),
    #[error("the stream is broken at position {0}: {1}")]
    Broken(u64, &'static str),
    #[error(
        "the stream has format {stream} with store format {store}, which a later release of culex wrote"
    )]
    NewerFormat { stream: u16, store: u16 },
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self::Cache(io::Error::other(error))
    }
}

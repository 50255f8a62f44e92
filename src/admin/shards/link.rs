//! The way to one shard, for as long as it stays where it is.

use super::question::{Question, Visit};
#[cfg(feature = "cluster")]
use super::remote::Remote;
use crate::admin::error::ApiError;

pub(super) enum Link {
    Local(Visit),
    #[cfg(feature = "cluster")]
    Remote(Box<Remote>),
}

impl Link {
    pub(super) async fn ask<Q: Question>(&mut self, question: Q) -> Result<Q::Answer, ApiError> {
        match self {
            Self::Local(visit) => visit.answer(question).await,
            #[cfg(feature = "cluster")]
            Self::Remote(remote) => remote.ask(&question).await,
        }
    }
}

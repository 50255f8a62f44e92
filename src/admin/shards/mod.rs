//! Asking the shards, on this node or on another, and saying which of them gave no answer.
//!
//! A single broker counts as a cluster with one shard, which is always here. So each operation is
//! written once, as a [`Question`] for one shard and a way to put the answers together.

mod answers;
mod directory;
mod link;
mod question;
#[cfg(feature = "cluster")]
mod remote;
mod rounds;

pub(super) use self::answers::{Answers, Listing, Missing};
pub(super) use self::directory::Shards;
pub(super) use self::question::{OnShard, Question, Visit};
#[cfg(feature = "cluster")]
pub(super) use self::remote::{Asked, ask_other_nodes, reply, serve};
pub(super) use self::rounds::Rounds;

//! The ids by which the parts of the core refer to each other. An id is reused once its owner has
//! been removed, so whoever keeps one across turns must check it before use.

use crate::arena::Id;
use crate::shards::ChannelId;

pub(crate) type ConnectionId = Id<ConnectionTag>;
/// [`SessionId::MAX`] stands for the broker itself, as a publisher.
pub(crate) type SessionId = Id<SessionTag>;
pub(crate) type GroupId = Id<GroupTag>;
pub(crate) type BacklogId = Id<BacklogTag>;

/// Stands for the publisher of a message that has come from another shard.
pub(crate) const ELSEWHERE: SessionId = SessionId::BELOW_MAX;

pub(crate) enum ConnectionTag {}
pub(crate) enum SessionTag {}
pub(crate) enum GroupTag {}
pub(crate) enum BacklogTag {}

/// What holds a subscription, and is given its messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Recipient {
    Session(SessionId),
    Group(GroupId),
    /// Another shard. Its backlog holds blocks, and not messages.
    Channel(ChannelId),
}

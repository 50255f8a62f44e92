//! The fixed parts into which a cluster splits its sessions, and the channels between them.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How the ids of bridges' sessions begin. No client may connect with such an id.
pub const BRIDGE_PREFIX: &str = "$bridge/";
/// Likewise, for webhooks.
pub const WEBHOOK_PREFIX: &str = "$webhook/";

/// The prefix of a client id, if that belongs to one of the broker's own bridges or webhooks.
pub(crate) fn reserved_prefix(client_id: &str) -> Option<&'static str> {
    [BRIDGE_PREFIX, WEBHOOK_PREFIX].into_iter().find(|prefix| client_id.starts_with(prefix))
}

/// One shard of a cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(try_from = "usize", into = "usize")]
pub struct ShardId(u8);

/// How many shards a cluster has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShardCount(u8);

/// Some of a cluster's shards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShardSet(u64);

/// What a channel carries. Filters have their own, so that messages that wait do not delay them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelKind {
    /// Messages, retained or not.
    Messages,
    /// Filters, as they are announced and withdrawn.
    Filters,
}

/// One of the two channels between a shard and another. Blocks go both ways on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChannelId(u8);

impl ShardId {
    /// The shard that every cluster has. Its stream has the users too.
    pub const FIRST: Self = Self(0);

    /// `None` if no cluster has a shard with this number.
    pub fn new(index: usize) -> Option<Self> {
        (index < ShardCount::MAX).then_some(Self(index as u8))
    }

    /// The shard's number.
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

impl TryFrom<usize> for ShardId {
    type Error = &'static str;

    fn try_from(index: usize) -> Result<Self, Self::Error> {
        Self::new(index).ok_or("there is no such shard")
    }
}

impl From<ShardId> for usize {
    fn from(shard: ShardId) -> Self {
        shard.index()
    }
}

impl fmt::Display for ShardId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl ShardCount {
    /// The most shards that a cluster can have.
    pub const MAX: usize = u64::BITS as usize;
    /// A cluster that only fails over.
    pub const ONE: Self = Self(1);

    /// `None` unless the count is from 1 to [`MAX`](Self::MAX).
    pub fn new(count: usize) -> Option<Self> {
        (1..=Self::MAX).contains(&count).then_some(Self(count as u8))
    }

    /// The count.
    pub fn get(self) -> usize {
        self.0.into()
    }

    /// Every shard.
    pub fn all(self) -> ShardSet {
        ShardSet(u64::MAX >> (Self::MAX - self.get()))
    }

    /// The shard that has the session with this client id. This is part of a cluster's format.
    pub fn shard_of(self, client_id: &str) -> ShardId {
        // All the sessions of one bridge or webhook go by the id of its first.
        let start = reserved_prefix(client_id).map(str::len);
        let end = start.and_then(|start| Some(start + client_id[start..].find('/')?));
        let name = end.map_or(client_id, |end| &client_id[..end]);
        ShardId((crc32fast::hash(name.as_bytes()) % u32::from(self.0)) as u8)
    }
}

impl ShardSet {
    /// No shard.
    pub const EMPTY: Self = Self(0);

    pub(crate) fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    pub(crate) fn bits(self) -> u64 {
        self.0
    }

    /// These shards, and one more.
    #[inline]
    #[must_use]
    pub fn with(self, shard: ShardId) -> Self {
        Self(self.0 | 1 << shard.0)
    }

    /// These shards, but for one.
    #[inline]
    #[must_use]
    pub fn without(self, shard: ShardId) -> Self {
        Self(self.0 & !(1 << shard.0))
    }

    /// The shards that are in both sets.
    #[inline]
    #[must_use]
    pub fn among(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// Whether the shard is one of these.
    #[inline]
    pub fn contains(self, shard: ShardId) -> bool {
        self.0 >> shard.0 & 1 == 1
    }

    /// Whether there is no shard.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// How many shards there are.
    #[inline]
    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    /// The shards, in order.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = ShardId> + Clone {
        let rest = |bits: u64| Some(bits).filter(|&bits| bits != 0);
        std::iter::successors(rest(self.0), move |&bits| rest(bits & (bits - 1)))
            .map(|bits| ShardId(bits.trailing_zeros() as u8))
    }
}

impl From<ShardId> for ShardSet {
    #[inline]
    fn from(shard: ShardId) -> Self {
        Self::EMPTY.with(shard)
    }
}

impl FromIterator<ShardId> for ShardSet {
    fn from_iter<T: IntoIterator<Item = ShardId>>(shards: T) -> Self {
        shards.into_iter().fold(Self::EMPTY, Self::with)
    }
}

impl ChannelKind {
    pub(crate) const ALL: [Self; 2] = [Self::Messages, Self::Filters];
}

impl ChannelId {
    pub(crate) const COUNT: usize = 2 * ShardCount::MAX;

    /// The channel of this kind to a shard.
    #[inline]
    pub fn new(shard: ShardId, kind: ChannelKind) -> Self {
        Self(2 * shard.0 + kind as u8)
    }

    #[inline]
    pub(crate) fn for_messages(shard: ShardId) -> Self {
        Self::new(shard, ChannelKind::Messages)
    }

    pub(crate) fn at(index: usize) -> Option<Self> {
        (index < Self::COUNT).then_some(Self(index as u8))
    }

    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0.into()
    }

    /// The shard at the other end.
    #[inline]
    pub fn shard(self) -> ShardId {
        ShardId(self.0 / 2)
    }

    /// What the channel carries.
    #[inline]
    pub fn kind(self) -> ChannelKind {
        ChannelKind::ALL[self.index() % 2]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_id_keeps_its_shard_in_every_release() {
        // The check value of CRC-32 is 0xCBF43926.
        let shard = |count| ShardCount::new(count).unwrap().shard_of("123456789").index();
        assert_eq!([1, 6, 24, 64].map(shard), [0, 2, 14, 38]);
    }

    #[test]
    fn the_sessions_of_a_bridge_stay_together() {
        let count = ShardCount::new(64).unwrap();
        assert_eq!(count.shard_of("$bridge/cloud/behind"), count.shard_of("$bridge/cloud"));
        assert_eq!(count.all().iter().map(ShardId::index).last(), Some(63));
    }
}

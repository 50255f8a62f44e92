//! A shared group's members on other shards, as those have announced them.

use thin_vec::ThinVec;

use crate::journal::record::Members;
use crate::shards::{ShardId, ShardSet};

#[derive(Default)]
pub(super) struct RemoteMembers {
    shards: ThinVec<RemoteShard>,
    /// Counts the messages that have been shared out among the shards.
    turn: u64,
}

struct RemoteShard {
    id: ShardId,
    members: Members,
    /// What is left of the credit that was last announced.
    credit: u32,
}

impl RemoteMembers {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.shards.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (ShardId, Members)> + Clone {
        self.shards.iter().map(|shard| (shard.id, shard.members))
    }

    pub(super) fn set(&mut self, id: ShardId, members: Members) {
        let at = self.shards.partition_point(|shard| shard.id < id);
        let new = RemoteShard { id, members, credit: members.credit };
        match self.shards.get_mut(at).filter(|shard| shard.id == id) {
            Some(known) => *known = new,
            None => self.shards.insert(at, new),
        }
    }

    pub(super) fn remove(&mut self, id: ShardId) {
        self.shards.retain(|shard| shard.id != id);
    }

    pub(super) fn has_credit(&self) -> bool {
        self.shards.iter().any(|shard| shard.credit > 0)
    }

    pub(super) fn with_credit(&self) -> ShardSet {
        self.shards.iter().filter(|shard| shard.credit > 0).map(|shard| shard.id).collect()
    }

    /// The shard whose turn it is to get a new message, among those that have a member with room
    /// and `is_open`. `None` stands for this shard, which has `own` such members.
    pub(super) fn take_turn(
        &mut self,
        own: usize,
        is_open: impl Fn(ShardId) -> bool,
    ) -> Option<ShardId> {
        self.turn += 1;
        let ready = self.iter().filter(|&(id, members)| members.credit > 0 && is_open(id));
        let mut weights = ready.map(|(id, members)| (id, u64::from(members.online)));
        let total = weights.clone().map(|(_, weight)| weight).sum::<u64>() + own as u64;
        let mut place = self.turn.checked_rem(total)?;
        weights.find_map(|(id, weight)| {
            let is_its = place < weight;
            place = place.wrapping_sub(weight);
            is_its.then_some(id)
        })
    }

    /// Spends one of the credit of the shard that has the most left, among those that `is_open`.
    pub(super) fn spend_credit(&mut self, is_open: impl Fn(ShardId) -> bool) -> Option<ShardId> {
        let open = self.shards.iter_mut().filter(|shard| shard.credit > 0 && is_open(shard.id));
        let richest = open.max_by_key(|shard| shard.credit)?;
        richest.credit -= 1;
        Some(richest.id)
    }

    /// Gives back credit that was spent on a message which is not sent after all.
    pub(super) fn refund(&mut self, id: ShardId) {
        self.shards.iter_mut().filter(|shard| shard.id == id).for_each(|shard| shard.credit += 1);
    }
}

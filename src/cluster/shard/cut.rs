//! Whether the states of several shards, each read at its own moment, fit together.
//!
//! They fit if no shard has freed a block that its receiver has not taken, and none has taken a
//! block that its sender has not made. The states of any one moment fit. So reading on in whichever
//! shard lags, and no further than that takes, comes to an end however busy the cluster is.

use crate::journal::record::{ChannelProgress, Key, Record};
use crate::shards::{ChannelId, ChannelKind, ShardId};
use crate::store::Snapshot;

/// Each shard's end of each of its channels.
pub(super) struct Cut(Vec<[End; ChannelId::COUNT]>);

#[derive(Clone, Copy, Default)]
struct End {
    progress: ChannelProgress,
    /// The last block that the shard has queued for the channel.
    queued: u64,
}

impl Cut {
    pub(super) fn of(shards: &[Snapshot]) -> Self {
        let mut cut = Self(vec![[End::default(); ChannelId::COUNT]; shards.len()]);
        for (shard, snapshot) in (0..).map_while(ShardId::new).zip(shards) {
            cut.add(shard, snapshot.records());
        }
        cut
    }

    pub(super) fn add_batch(&mut self, shard: ShardId, mut records: &[u8]) {
        self.add(shard, std::iter::from_fn(|| Record::decode(&mut records)));
    }

    fn add<'a>(&mut self, shard: ShardId, records: impl Iterator<Item = Record<'a>>) {
        let (ends, mut last_spooled) = (&mut self.0[shard.index()], 0);
        for record in records {
            let (holder, sequence): (Key, u64) = match record {
                Record::Channel { channel, progress } => {
                    ends[channel.index()].progress = progress;
                    continue;
                }
                Record::Queue { holder, item, .. } => (holder, item.sequence),
                Record::Spool { holder, item } => {
                    last_spooled = item.sequence;
                    (holder, last_spooled)
                }
                Record::SpoolAlso { holder } => (holder, last_spooled),
                Record::Spooled { holder, summary } if summary.len > 0 => (holder, summary.last),
                _ => continue,
            };
            if let Some(end) = holder.channel().map(|channel| &mut ends[channel.index()]) {
                end.queued = end.queued.max(sequence);
            }
        }
    }

    /// A shard that lacks something on which another's state rests.
    pub(super) fn lagging(&self) -> Option<ShardId> {
        let shards = (0..self.0.len()).map_while(ShardId::new);
        let end =
            |of: ShardId, to| self.0[of.index()][ChannelId::new(to, ChannelKind::Messages).index()];
        shards.clone().find_map(|sender| {
            shards.clone().find_map(|receiver| {
                let (sent, got) = (end(sender, receiver), end(receiver, sender).progress);
                let begun = got.taken + u64::from(got.offset > 0);
                let is_behind = sent.queued.max(sent.progress.freed) < begun;
                (got.taken < sent.progress.freed)
                    .then_some(receiver)
                    .or(is_behind.then_some(sender))
            })
        })
    }
}

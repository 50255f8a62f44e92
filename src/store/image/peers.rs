//! What a shard's journal has of its channels, of announced filters and of retained versions.

use std::collections::BTreeMap;

use super::EncodedRecord;
use crate::journal::record::{Key, Record};
use crate::shards::{ChannelId, ShardId};

type FilterName = (ShardId, Box<str>, Box<[u8]>);

/// A single broker's store has none of this.
#[derive(Default)]
pub(super) struct PeersImage {
    channels: BTreeMap<ChannelId, EncodedRecord>,
    samples: BTreeMap<(ChannelId, u16), EncodedRecord>,
    filters: BTreeMap<FilterName, EncodedRecord>,
    /// Each version's record, after its time.
    versions: BTreeMap<Box<[u8]>, (u64, EncodedRecord)>,
    horizon: Option<(u64, EncodedRecord)>,
    /// How many versions were left when they were last pruned.
    kept: usize,
}

impl PeersImage {
    pub(super) fn apply(&mut self, record: &Record<'_>) {
        let encoded = || EncodedRecord::new(record);
        match *record {
            Record::Channel { channel, .. } => _ = self.channels.insert(channel, encoded()),
            Record::Sample { channel, slot, .. } => {
                self.samples.insert((channel, slot), encoded());
            }
            Record::Announce { shard, filter, group, .. } => {
                let group = group.map_or("", |group| group.name);
                self.filters.insert((shard, group.into(), filter.as_bytes().into()), encoded());
            }
            Record::Withdraw { shard, filter, group } => {
                self.filters.remove(&(shard, group.unwrap_or("").into(), filter.as_bytes().into()));
            }
            Record::Version { topic, version } => {
                self.versions.insert(topic.as_bytes().into(), (version.time, encoded()));
            }
            Record::Horizon { horizon, .. } => {
                self.horizon = Some((horizon, encoded()));
                if self.versions.len() > 2 * self.kept {
                    self.prune();
                }
            }
            _ => {}
        }
    }

    pub(super) fn prune(&mut self) {
        if let Some((horizon, _)) = self.horizon {
            self.versions.retain(|_, (time, _)| *time > horizon);
            self.kept = self.versions.len();
        }
    }

    /// The keys of the channels, and of the groups that have members on other shards.
    pub(super) fn holders(&self) -> impl Iterator<Item = Key> {
        let group_of = |record: &EncodedRecord| match record.decode() {
            Record::Announce { group, .. } => group?.key,
            _ => None,
        };
        let channels = self.channels.keys().map(|&channel| Key::of_channel(channel));
        channels.chain(self.filters.values().filter_map(group_of))
    }

    pub(super) fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let versions = self.horizon.iter().chain(self.versions.values()).map(|(_, record)| record);
        let channels = self.channels.values().chain(self.samples.values());
        channels.chain(self.filters.values()).chain(versions).map(EncodedRecord::decode)
    }
}

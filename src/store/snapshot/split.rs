//! One broker's state as the first states of a cluster's shards.

use std::collections::{BTreeMap, HashMap};
use std::io;

use super::Snapshot;
use super::rewrite::{Keys, Rewriter};
use crate::codec::QoS;
use crate::journal::record::{AnnouncedGroup, Key, Members, Record, StoredSubscription};
use crate::shards::{ShardCount, ShardId, reserved_prefix};
use crate::store::disk::Disk;

/// A state, and where in a cluster each part of it goes.
///
/// Every shard starts with all the retained messages and with the others' filters, as if those had
/// been announced. So the promise holds for each subscription from the cluster's first message.
pub struct Split<'a> {
    snapshot: &'a Snapshot,
    count: ShardCount,
    sessions: BTreeMap<Key, ShardId>,
    /// The shard that gets each group's queue, which is one that has a member.
    groups: BTreeMap<Key, ShardId>,
    /// Each shard's filters, by their group's key and their text. The subscription is the one with
    /// the highest QoS.
    filters: BTreeMap<(ShardId, Option<Key>, &'a [u8]), StoredSubscription<'a>>,
}

impl Snapshot {
    /// Shares a single broker's state out among this many shards.
    pub fn split(&self, count: ShardCount) -> Split<'_> {
        let (sessions, groups, filters) = Default::default();
        let mut split = Split { snapshot: self, count, sessions, groups, filters };
        self.image.holders().for_each(|record| split.add(record));
        split
    }

    /// The id of a session that may be a bridge's queue, and is not yet under that bridge's name.
    pub fn unclaimed_bridge(&self) -> Option<&str> {
        // Format 1 kept such a queue under any id. Mosquitto's usual one begins with `local.`.
        let may_be = |id: &str| id.starts_with("local.") || self.has_format_1();
        self.image.holders().find_map(|record| match record {
            Record::Session { client, .. } if client.port.is_none() => {
                Some(client.id).filter(|id| reserved_prefix(id).is_none() && may_be(id))
            }
            _ => None,
        })
    }

    /// Whether there is no session, no filter of another shard and no retained message.
    pub fn is_blank(&self) -> bool {
        self.records().all(|it| {
            matches!(it, Record::Channel { .. } | Record::Sample { .. } | Record::Horizon { .. })
        })
    }
}

impl<'a> Split<'a> {
    fn add(&mut self, record: Record<'a>) {
        match record {
            Record::Session { key, client, .. } => {
                self.sessions.insert(key, self.count.shard_of(client.id));
            }
            Record::Subscribe { session, subscription, .. } => {
                let Some(&shard) = self.sessions.get(&session) else { return };
                let group = subscription.group.map(|group| group.key);
                self.groups.extend(group.map(|key| (key, shard)));
                let name = (shard, group, subscription.filter.as_bytes());
                let known = self.filters.entry(name).or_insert(subscription);
                known.qos = known.qos.max(subscription.qos);
            }
            _ => {}
        }
    }

    /// Writes one shard's state as the only file of an empty store.
    pub fn write(&self, shard: ShardId, disk: &dyn Disk) -> io::Result<()> {
        let mut out = Rewriter::new(disk, self.snapshot.now)?;
        let own = self.sessions.iter().filter(|&(_, &home)| home == shard);
        let keys: Keys =
            HashMap::from_iter(own.chain(&self.groups).map(|(&key, _)| (key, out.next_key())));
        out.copy_retained(self.snapshot, |_| true)?;
        let takes_queue = |key| self.groups.get(&key).is_none_or(|&home| home == shard);
        out.copy_holders(self.snapshot, &keys, takes_queue)?;
        let filters = self.filters.iter().filter(|_| self.count != ShardCount::ONE);
        for (&(from, ..), &StoredSubscription { group, filter, qos, .. }) in filters {
            let members = Members { is_reliable: qos > QoS::AtMostOnce, ..Members::default() };
            let group = group.map(|group| AnnouncedGroup {
                name: group.name,
                key: (from != shard).then(|| keys[&group.key]),
                members,
            });
            out.push(&Record::Announce { shard: from, filter, group, number: 0 })?;
        }
        out.finish()
    }
}

//! The states of a cluster's shards as that of one broker.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::ops::ControlFlow;

use super::Snapshot;
use super::rewrite::{Keys, Rewriter};
use crate::broker::{Crossing, Stamp, StampIds};
use crate::codec::QoS;
use crate::journal::record::{
    ChannelProgress, Item, Key, Record, RetainedVersion, StoredMessage, StoredOptions,
    StoredSubscription,
};
use crate::shards::{ChannelId, ShardId, WEBHOOK_PREFIX};
use crate::store;
use crate::store::disk::Disk;
use crate::topic::{FilterTree, TopicFilter, TopicName};

/// The new key of each group that has a stored member on any shard, by its name and filter.
type Groups<'a> = HashMap<(&'a str, &'a [u8]), Key>;

/// Which shard has the latest word on each topic's retained message.
struct Latest<'a> {
    /// The shard with the highest horizon, which has every change up to that.
    usual: usize,
    later: HashMap<&'a [u8], (RetainedVersion, usize)>,
}

/// One shard as the receiver of the blocks that it has not taken yet.
struct Receiver<'a, 's> {
    filters: FilterTree<Vec<(Key, StoredSubscription<'s>)>>,
    groups: &'a Groups<'s>,
    /// How far it has come in each other shard's blocks.
    progress: BTreeMap<ChannelId, ChannelProgress>,
    /// The new keys of the sessions that are webhooks' queues.
    webhooks: HashSet<Key>,
    stamp_ids: StampIds,
    now: store::Stamp,
}

impl Snapshot {
    /// Writes the states of all of a cluster's shards, in their order, as the only file of an empty
    /// store. Each group gets one queue, and what is on its way between shards is queued for its
    /// subscribers.
    pub fn join(shards: &[Self], disk: &dyn Disk) -> io::Result<()> {
        let now = shards.iter().map(|it| it.now).max_by_key(|now| now.time);
        let now = now.ok_or(io::ErrorKind::InvalidInput)?;
        let (mut out, latest) = (Rewriter::new(disk, now)?, Latest::among(shards));
        let mut groups = Groups::new();
        for (at, shard) in shards.iter().enumerate() {
            out.copy_retained(shard, |topic| latest.shard(topic) == at)?;
            for (_, StoredSubscription { group, filter, .. }) in shard.subscriptions() {
                let name = group.map(|group| (group.name, filter.as_bytes()));
                name.into_iter()
                    .for_each(|it| _ = groups.entry(it).or_insert_with(|| out.next_key()));
            }
        }
        let ids = (0..).map_while(ShardId::new);
        for (id, shard) in ids.clone().zip(shards) {
            let keys = shard.new_keys(&groups, &mut out);
            out.copy_holders(shard, &keys, |_| true)?;
            let mut receiver = Receiver::new(shard, &keys, &groups, now)?;
            for (from, sender) in ids.clone().zip(shards) {
                receiver.take_all(sender, (from, id), &mut out)?;
            }
        }
        shards.iter().try_for_each(Self::refuse_damage)?;
        out.finish()
    }

    fn subscriptions(&self) -> impl Iterator<Item = (Key, StoredSubscription<'_>)> {
        self.image.holders().filter_map(|record| match record {
            Record::Subscribe { session, subscription, .. } => Some((session, subscription)),
            _ => None,
        })
    }

    fn new_keys(&self, groups: &Groups<'_>, out: &mut Rewriter<'_>) -> Keys {
        let of_group =
            |name, filter: TopicFilter<'_>| groups.get(&(name, filter.as_bytes())).copied();
        let keys = self.image.holders().filter_map(|record| match record {
            Record::Session { key, .. } => Some((key, out.next_key())),
            Record::Subscribe {
                subscription: StoredSubscription { group, filter, .. }, ..
            } => Some((group?.key, of_group(group?.name, filter)?)),
            Record::Announce { group, filter, .. } => {
                Some((group?.key?, of_group(group?.name, filter)?))
            }
            _ => None,
        });
        keys.collect()
    }

    /// The blocks that are queued for a channel, rising.
    fn blocks(&self, channel: ChannelId) -> io::Result<Vec<u64>> {
        let key = Key::of_channel(channel);
        let mut blocks = self.image.queued_for(key).collect::<Vec<_>>();
        if let Some(summary) = self.image.spool_of(key) {
            self.read_spool(key, summary, |item| {
                blocks.push(item.sequence);
                Ok(ControlFlow::Continue(()))
            })?;
        }
        Ok(blocks)
    }
}

impl<'a> Latest<'a> {
    fn among(shards: &'a [Snapshot]) -> Self {
        let records =
            || (0..).zip(shards).flat_map(|(at, it)| it.image.holders().map(move |it| (at, it)));
        let horizons = records().filter_map(|(at, record)| match record {
            Record::Horizon { horizon, .. } => Some((horizon, at)),
            _ => None,
        });
        let ((horizon, usual), mut later) = (horizons.max().unwrap_or_default(), HashMap::new());
        for (at, record) in records() {
            if let Record::Version { topic, version } = record
                && version.time > horizon
            {
                let known = later.entry(topic.as_bytes()).or_insert((version, at));
                *known = (version, at).max(*known);
            }
        }
        Self { usual, later }
    }

    fn shard(&self, topic: TopicName<'_>) -> usize {
        self.later.get(topic.as_bytes()).map_or(self.usual, |&(_, shard)| shard)
    }
}

impl<'a, 's> Receiver<'a, 's> {
    fn new(
        shard: &'s Snapshot,
        keys: &Keys,
        groups: &'a Groups<'s>,
        now: store::Stamp,
    ) -> io::Result<Self> {
        let mut filters = FilterTree::default();
        for (session, subscription) in shard.subscriptions().filter(|it| it.1.group.is_none()) {
            let id = filters.find_or_insert(subscription.filter, Vec::new);
            filters[id].extend(keys.get(&session).map(|&key| (key, subscription)));
        }
        let progress = shard.image.holders().filter_map(|record| match record {
            Record::Channel { channel, progress } => Some((channel, progress)),
            _ => None,
        });
        let webhooks = shard.image.holders().filter_map(|record| match record {
            Record::Session { key, client, .. } if client.id.starts_with(WEBHOOK_PREFIX) => {
                keys.get(&key).copied()
            }
            _ => None,
        });
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(io::Error::other)?;
        let stamp_ids = StampIds::starting_at(u128::from_ne_bytes(random));
        let (progress, webhooks) = (progress.collect(), webhooks.collect());
        Ok(Self { filters, groups, progress, webhooks, stamp_ids, now })
    }

    fn take_all(
        &mut self,
        sender: &Snapshot,
        (from, to): (ShardId, ShardId),
        out: &mut Rewriter<'_>,
    ) -> io::Result<()> {
        let progress = self.progress.get(&ChannelId::for_messages(from));
        let ChannelProgress { taken, mut offset, .. } = progress.copied().unwrap_or_default();
        let (mut blocks, shift) =
            (sender.blocks(ChannelId::for_messages(to))?, out.shift_of(sender));
        blocks.retain(|&block| block > taken);
        let take = |_, block: StoredMessage<'_>| {
            let mut rest =
                block.payload.get(std::mem::take(&mut offset) as usize..).unwrap_or_default();
            while let Some(crossing) = Crossing::decode(&mut rest) {
                if let Some((message, holders)) = self.route(&crossing) {
                    self.queue(shift.message(message), holders, out)?;
                }
            }
            Ok(())
        };
        sender.search_among((&blocks, &[]), take, drop)
    }

    /// A crossing's message, and how each session or group is to get it. The access rules are not
    /// known here, but a broker asks them again before it sends anything from a queue.
    fn route<'m>(
        &mut self,
        crossing: &Crossing<'m>,
    ) -> Option<(StoredMessage<'m>, BTreeMap<Key, StoredOptions<'static>>)> {
        let options = |qos, retain| StoredOptions {
            qos,
            retain,
            subscription_ids: Vec::new().into(),
            group: None,
        };
        let message = match *crossing {
            Crossing::Message { message } | Crossing::Retained { message, is_live: true, .. } => {
                message
            }
            Crossing::Shared { message, group, filter, .. } => {
                let key = *self.groups.get(&(group, filter.as_bytes()))?;
                return Some((message, [(key, options(message.qos, message.retain))].into()));
            }
            _ => return None,
        };
        let mut holders = BTreeMap::new();
        self.filters.search(message.topic);
        for (key, subscription) in self.filters.matches().iter().flat_map(|&id| &self.filters[id]) {
            let all = holders.entry(*key).or_insert_with(|| options(QoS::AtMostOnce, false));
            all.qos = all.qos.max(subscription.qos.min(message.qos));
            all.retain |= subscription.retain_as_published && message.retain;
            all.subscription_ids.to_mut().extend(subscription.id);
        }
        Some((message, holders))
    }

    /// Queues a message as a broker would for sessions that are offline. Each webhook gets a stamped
    /// copy of its own, which is at QoS 1 whatever the message's QoS.
    fn queue(
        &mut self,
        message: StoredMessage<'_>,
        mut holders: BTreeMap<Key, StoredOptions<'_>>,
        out: &mut Rewriter<'_>,
    ) -> io::Result<()> {
        let mut spool = |message: StoredMessage<'_>, holders: BTreeMap<Key, StoredOptions<'_>>| {
            let sequence = out.push_message(message)?;
            holders.into_iter().try_for_each(|(holder, options)| {
                out.spool(holder, &Item::new(sequence, &message, options, self.now.time))
            })
        };
        for (holder, options) in holders.extract_if(.., |key, _| self.webhooks.contains(key)) {
            let id = self.stamp_ids.next(self.now.unix_millis);
            let mut properties = Stamp { id, qos: message.qos, reason: "" }.to_properties();
            properties.append(message.properties);
            let (properties, qos) = (properties.as_properties(), QoS::AtLeastOnce);
            let copy = StoredMessage { properties, qos, ..message };
            spool(copy, [(holder, StoredOptions { qos, ..options })].into())?;
        }
        holders.retain(|_, options| options.qos > QoS::AtMostOnce);
        if holders.is_empty() { Ok(()) } else { spool(message, holders) }
    }
}

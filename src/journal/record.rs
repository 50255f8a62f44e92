//! The changes that must outlive a crash. Their encoding is part of the store's format.

use std::borrow::Cow;

use super::wire::{Field, fields, tagged};
use crate::codec::{PacketId, Properties, QoS};
use crate::message::MessageRef;
use crate::shards::{ChannelId, ShardId};
use crate::time::{Date, Time};
use crate::topic::{TopicFilter, TopicName};

pub use super::wire::Key;

/// The memory that an item is taken to need once it is read back, beyond its topic, properties and
/// payload. Loads are sized by it, and it is not stored.
pub(crate) const ITEM_OVERHEAD: usize = 168;

/// The memory that this many items take once they are read back, given the sizes of their parts.
#[inline]
pub(crate) fn size_in_memory(len: u64, head_bytes: u64, payload_bytes: u64) -> usize {
    (len * ITEM_OVERHEAD as u64 + head_bytes + payload_bytes) as usize
}

tagged! {
    /// One change. A message is written once, and named afterwards by its sequence number. Those
    /// numbers rise through the journal.
    pub enum Record;

    /// A message, which lasts as long as something names it.
    1 Message { sequence: u64, message: StoredMessage<'a> }
    /// A message is its topic's retained message, since `at` if that date is known. The source is
    /// there for `check_retain_source`.
    2 Retain { sequence: u64, topic: TopicName<'a>, expires: Time, source: Option<StoredClient<'a>> } or 30 { at: Date }
    /// The topic has no retained message.
    3 Unretain { topic: TopicName<'a> }
    /// A session exists, and is now like this. `expiry` is in seconds from `offline_since`.
    4 Session { key: Key, client: StoredClient<'a>, expiry: u32, offline_since: Option<Time>, will: Option<StoredWill<'a>> }
    /// A session or a group is gone, with all that it held.
    5 End { key: Key }
    /// A subscription is added or replaced. `replay` is the routing sequence at a SUBSCRIBE whose
    /// retained messages are still owed. Only a STOMP client's durable subscription has a `name`.
    6 Subscribe { session: Key, subscription: StoredSubscription<'a>, replay: Option<u64> } or 31 { name: &'a str }
    /// The retained messages of that SUBSCRIBE have all been sent.
    7 Replayed { session: Key, filter: TopicFilter<'a>, replay: u64 }
    /// A subscription is removed.
    8 Unsubscribe { session: Key, group: Option<&'a str>, filter: TopicFilter<'a> }
    /// A message waits for a session or a group or, with `id`, is in flight to a session.
    9 Queue { holder: Key, id: Option<PacketId>, item: Item<'a> }
    /// A message no longer waits.
    10 Unqueue { holder: Key, sequence: u64 }
    /// The client has a QoS 2 message, and only PUBREL and PUBCOMP remain.
    11 Release { session: Key, id: PacketId }
    /// An exchange toward the client is over.
    12 Finish { session: Key, id: PacketId }
    /// A QoS 2 message from the client was routed under this id.
    13 Receive { session: Key, id: PacketId }
    /// The client has released that id.
    14 Forget { session: Key, id: PacketId }
    /// The packet id for the session's next message.
    15 NextId { session: Key, id: PacketId }
    /// A message joins the end of the spool of a session or a group.
    16 Spool { holder: Key, item: Item<'a> }
    /// The item of the batch's last `Spool` joins this holder's spool too.
    17 SpoolAlso { holder: Key }
    /// A spool is now like this. One with no messages is gone.
    18 Spooled { holder: Key, summary: SpoolSummary }
    /// This is all that a session or a group has missed.
    19 Missed { holder: Key, misses: MissSummary<'a> }
    /// The user in the session's last `Session` record was verified, by this method.
    20 Verified { session: Key, method: u16 }
    /// Messages have ever been given this many places, in a queue or as a retained message. That
    /// shows how many a lost batch held.
    21 Written { places: u64 }
    /// The base that this ends has so many places, of the `written` that were ever given.
    22 Total { places: u64, written: u64 }
    /// The login of the session's last `Session` record came with these rules, in JSON.
    23 Granted { session: Key, rules: &'a [u8] }
    /// A channel between this shard and another has come this far.
    24 Channel { channel: ChannelId, progress: ChannelProgress }
    /// A shard, which may be this one, has announced a filter. `number` is the routing sequence at
    /// this shard's own announcement.
    25 Announce { shard: ShardId, filter: TopicFilter<'a>, group: Option<AnnouncedGroup<'a>>, number: u64 }
    /// A shard has withdrawn a filter.
    26 Withdraw { shard: ShardId, filter: TopicFilter<'a>, group: Option<&'a str> }
    /// The topic's retained message, or its lack of one, has this version.
    27 Version { topic: TopicName<'a>, version: RetainedVersion }
    /// This shard will send no retained message with a time up to `marked`, and be sent none with
    /// a time up to `horizon`. The versions up to `horizon` are forgotten.
    28 Horizon { marked: u64, horizon: u64 }
    /// A message like `crossing` waits in the channel's first block from `sequence` on. This
    /// replaces the channel's earlier sample in the same slot.
    29 Sample { channel: ChannelId, slot: u16, sequence: u64, crossing: &'a [u8] }
    /// The client in the session's last `Session` record speaks STOMP.
    32 Stomp { session: Key }
}

/// A message as the format has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoredMessage<'a> {
    /// The topic.
    pub topic: TopicName<'a>,
    /// The properties that every subscriber gets, in MQTT's encoding.
    pub properties: Properties<'a>,
    /// The payload.
    pub payload: &'a [u8],
    /// The QoS that the message was published at.
    pub qos: QoS,
    /// Whether the message was published with RETAIN.
    pub retain: bool,
    /// The last moment at which the message may be sent.
    pub expires: Time,
}

// Both conversions name every field, so that a new field of the live type is a compile error here.
impl<'a> From<MessageRef<'a>> for StoredMessage<'a> {
    #[inline]
    fn from(
        MessageRef { topic, properties, payload, qos, retain, expires }: MessageRef<'a>,
    ) -> Self {
        Self { topic, properties, payload, qos, retain, expires }
    }
}

impl<'a> From<StoredMessage<'a>> for MessageRef<'a> {
    #[inline]
    fn from(stored: StoredMessage<'a>) -> Self {
        let StoredMessage { topic, properties, payload, qos, retain, expires } = stored;
        Self { topic, properties, payload, qos, retain, expires }
    }
}

/// Who a client is to the access rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoredClient<'a> {
    /// The client id.
    pub id: &'a str,
    /// The user name.
    pub username: Option<&'a str>,
    /// The port of the listener that the client came through. Without one, no rules apply until it
    /// connects.
    pub port: Option<u16>,
}

/// A session's will.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoredWill<'a> {
    /// The message.
    pub message: StoredMessage<'a>,
    /// The Will Delay Interval.
    pub delay: u32,
    /// The Message Expiry Interval.
    pub lifetime: Option<u32>,
}

/// One subscription.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoredSubscription<'a> {
    /// The group, if the subscription is shared.
    pub group: Option<StoredGroup<'a>>,
    /// The filter, with any mount point.
    pub filter: TopicFilter<'a>,
    /// The QoS that was granted.
    pub qos: QoS,
    /// No Local.
    pub no_local: bool,
    /// Retain As Published.
    pub retain_as_published: bool,
    /// The subscription identifier.
    pub id: Option<u32>,
}

/// A shared group. It exists for as long as a subscription names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoredGroup<'a> {
    /// The group's name.
    pub name: &'a str,
    /// The key that the group's queue is kept under.
    pub key: Key,
}

/// A place in a queue, with all that the queue needs to know while the message stays on disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item<'a> {
    /// The message's sequence number.
    pub sequence: u64,
    /// The size of the message's topic and properties, up to 65,535.
    pub head_len: u16,
    /// The size of the message's payload.
    pub payload_len: u32,
    /// When the message expires.
    pub expires: Time,
    /// When the message began to wait, in seconds.
    pub since: u32,
    /// How the message is to be delivered.
    pub options: StoredOptions<'a>,
}

/// How one recipient is to get a message.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StoredOptions<'a> {
    /// The QoS.
    pub qos: QoS,
    /// The RETAIN flag.
    pub retain: bool,
    /// The subscription identifiers.
    pub subscription_ids: Cow<'a, [u32]>,
    /// The group that the message came through.
    pub group: Option<Key>,
}

/// All that the broker knows of a spool: the end of a queue, whose items only the store has.
///
/// Items join a spool in rising order. They leave when `first` or `swept` passes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpoolSummary {
    /// No item has a lower sequence number.
    pub first: u64,
    /// No item has a higher one.
    pub last: u64,
    /// The sequence number of the last item at QoS 0, or 0. Later QoS 0 messages must not pass it.
    pub last_qos0: u64,
    /// The number of items.
    pub len: u64,
    /// The sum of their `head_len`.
    pub head_bytes: u64,
    /// The sum of their `payload_len`.
    pub payload_bytes: u64,
    /// When the first began to wait, in seconds.
    pub since: u32,
    /// No item expires earlier.
    pub expires: Time,
    /// The items that expired before this time have left.
    pub swept: Time,
}

/// The messages that a session or a group was subscribed to and will not get.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MissSummary<'a> {
    /// The count for each reason, at the index that [`MissReason`] gives it.
    pub counts: Cow<'a, [u64]>,
    /// When the first was missed.
    pub first: Time,
    /// When the last was missed.
    pub last: Time,
    /// Whether the holder is suspended.
    pub suspended: bool,
    /// The misses through suspension that no CONNACK has told of.
    pub untold: Option<Gap>,
}

/// Why a message was missed. The number is its place in [`MissSummary::counts`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the broker's `DropReason` of the same name explains each")]
pub enum MissReason {
    Expired = 0,
    SessionEnded = 1,
    TooLarge = 2,
    Overflow = 3,
    Qos0 = 4,
    Will = 5,
    Denied = 6,
    Damaged = 7,
    Suspended = 8,
    Undeliverable = 9,
}

impl MissSummary<'_> {
    /// The count for one reason, which is 0 if the record is older than the reason.
    pub fn count(&self, reason: MissReason) -> u64 {
        self.counts.get(reason as usize).copied().unwrap_or(0)
    }
}

/// Messages that a suspended session has missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    /// How many messages were missed.
    pub count: u64,
    /// When the first was missed.
    pub first: Time,
    /// When the last was missed.
    pub last: Time,
}

/// How far the two directions of a channel have come. A block is known by its sequence number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChannelProgress {
    /// The last of this shard's blocks that the other has stored.
    pub freed: u64,
    /// The last of the other shard's blocks that this one has taken whole.
    pub taken: u64,
    /// How many bytes this shard has taken of the block after that.
    pub offset: u64,
    /// No retained message that the other shard has yet to send has a time up to this one.
    pub mark: u64,
}

/// A shared group, as one shard has announced it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AnnouncedGroup<'a> {
    /// The group's name.
    pub name: &'a str,
    /// The key of the group's queue here, unless the announcement is this shard's own.
    pub key: Option<Key>,
    /// That shard's members.
    pub members: Members,
}

/// What a shard says of its members of a shared group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Members {
    /// How many are connected.
    pub online: u32,
    /// How many messages of its backlog each other shard may pass on. Zero if no member has room.
    pub credit: u32,
    /// Whether any has subscribed above QoS 0.
    pub is_reliable: bool,
}

/// Of two retained messages for one topic, every shard keeps the one with the higher version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RetainedVersion {
    /// A hybrid logical clock, in 1,024ths of a millisecond since 1970.
    pub time: u64,
    /// The shard that the message was published on.
    pub shard: ShardId,
    /// That shard's epoch, since a deposed owner and its successor may read the same time.
    pub epoch: u64,
}

fields! {
    ChannelProgress { freed, taken, offset, mark }
    AnnouncedGroup<'a> { name, key, members }
    Members { online, credit, is_reliable }
    RetainedVersion { time, shard, epoch }
    StoredMessage<'a> { topic, properties, payload, qos, retain, expires }
    StoredClient<'a> { id, username, port }
    StoredWill<'a> { message, delay, lifetime }
    StoredSubscription<'a> { group, filter, qos, no_local, retain_as_published, id }
    StoredGroup<'a> { name, key }
    Item<'a> { sequence, head_len, payload_len, expires, since, options }
    StoredOptions<'a> { qos, retain, subscription_ids, group }
    SpoolSummary { first, last, last_qos0, len, head_bytes, payload_bytes, since, expires, swept }
    MissSummary<'a> { counts, first, last, suspended, untold }
    Gap { count, first, last }
}

impl RetainedVersion {
    /// The date of the change, on which every shard agrees.
    pub(crate) fn date(self) -> Option<Date> {
        Date::from_unix_millis(self.time >> 10)
    }
}

impl SpoolSummary {
    /// An empty spool, which this item is about to join.
    pub(crate) fn starting_with(item: &Item<'_>) -> Self {
        Self {
            first: item.sequence,
            last: item.sequence,
            last_qos0: 0,
            len: 0,
            head_bytes: 0,
            payload_bytes: 0,
            since: item.since,
            expires: Time::NEVER,
            swept: Time::ZERO,
        }
    }

    #[inline]
    pub(crate) fn add(&mut self, item: &Item<'_>) {
        self.last = self.last.max(item.sequence);
        if item.options.qos == QoS::AtMostOnce {
            self.last_qos0 = item.sequence;
        }
        self.len += 1;
        self.head_bytes += u64::from(item.head_len);
        self.payload_bytes += u64::from(item.payload_len);
        self.expires = self.expires.min(item.expires);
    }

    /// The sum of its items' [sizes](Item::size).
    pub(crate) fn size(&self) -> usize {
        size_in_memory(self.len, self.head_bytes, self.payload_bytes)
    }

    /// Whether an item that once joined the spool is still in it.
    #[inline]
    pub(crate) fn holds(&self, item: &Item<'_>) -> bool {
        (self.first..=self.last).contains(&item.sequence) && item.expires >= self.swept
    }
}

impl StoredOptions<'_> {
    /// `==` without a call to `memcmp`, which is slow for the dangling pointer of an empty slice.
    #[inline]
    pub(crate) fn is(&self, other: &StoredOptions<'_>) -> bool {
        let Self { qos, retain, subscription_ids, group } = self;
        (*qos, *retain, *group) == (other.qos, other.retain, other.group)
            && subscription_ids.iter().eq(&*other.subscription_ids)
    }

    pub(crate) fn to_owned(&self) -> StoredOptions<'static> {
        StoredOptions { subscription_ids: self.subscription_ids.to_vec().into(), ..*self }
    }
}

impl<'a> Item<'a> {
    /// The same item, borrowing nothing.
    pub fn to_owned(&self) -> Item<'static> {
        Item { options: self.options.to_owned(), ..*self }
    }

    /// The memory that the item takes in a queue once its message has been read back.
    #[inline]
    pub fn size(&self) -> usize {
        size_in_memory(1, self.head_len.into(), self.payload_len.into())
    }

    /// The item for a message that begins to wait at `now`.
    #[inline]
    pub fn new(
        sequence: u64,
        message: &StoredMessage<'_>,
        options: StoredOptions<'a>,
        now: Time,
    ) -> Self {
        let head_len = message.topic.as_bytes().len() + message.properties.as_bytes().len();
        Self {
            sequence,
            head_len: head_len.try_into().unwrap_or(u16::MAX),
            payload_len: message.payload.len() as u32,
            expires: message.expires,
            since: now.seconds_left(Time::ZERO),
            options,
        }
    }
}

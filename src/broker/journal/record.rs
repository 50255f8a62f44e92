//! The changes that must outlive a crash. Their encoding is part of the store's format.

use std::borrow::Cow;
use std::num::NonZeroU64;

use super::wire::{Field, fields};
use crate::broker::{Time, View};
use crate::codec::{PacketId, QoS};
use crate::topic::{TopicFilter, TopicName};

/// Names a session or a shared group in the journal, for as long as it lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub NonZeroU64);

macro_rules! records {
    ($($(#[$doc:meta])+ $tag:literal $name:ident { $($field:ident: $type:ty),+ })+) => {
        /// One change. A message is written once, and named afterwards by its sequence number.
        /// Those numbers rise through the journal.
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "each variant explains its fields")]
        pub enum Record<'a> {
            $($(#[$doc])+ $name { $($field: $type),+ },)+
        }

        impl<'a> Record<'a> {
            /// Appends the record to `out`.
            #[inline(always)]
            pub fn encode(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$name { $($field),+ } => {
                        out.push($tag);
                        $($field.put(out);)+
                    })+
                }
            }

            /// Takes a record off the front of `from`. `None` if there is no valid one.
            #[inline]
            pub fn decode(from: &mut &'a [u8]) -> Option<Self> {
                match from.split_off_first()? {
                    $($tag => Some(Self::$name { $($field: Field::take(from)?),+ }),)+
                    _ => None,
                }
            }
        }
    };
}

records! {
    /// A message, which lasts as long as something names it.
    1 Message { sequence: u64, message: View<'a> }
    /// It is its topic's retained message. The source is there for `check_retain_source`.
    2 Retain { sequence: u64, topic: TopicName<'a>, expires: Time, source: Option<Client<'a>> }
    /// The topic has no retained message.
    3 Unretain { topic: TopicName<'a> }
    /// A session exists, and is now like this. `expiry` is in seconds from `offline_since`.
    4 Session { key: Key, client: Client<'a>, expiry: u32, offline_since: Option<Time>, will: Option<Will<'a>> }
    /// A session or a group is gone, with all that it held.
    5 End { key: Key }
    /// A subscription is added or replaced. `replay` is the routing sequence at a SUBSCRIBE whose
    /// retained messages are still owed.
    6 Subscribe { session: Key, subscription: Subscription<'a>, replay: Option<u64> }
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
}

/// Who a client is to the access rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Client<'a> {
    /// Its id.
    pub id: &'a str,
    /// Its user.
    pub username: Option<&'a str>,
    /// The listener that it came through. Without one, no rules apply until it connects.
    pub port: Option<u16>,
}

/// A session's will.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Will<'a> {
    /// The message.
    pub message: View<'a>,
    /// The Will Delay Interval.
    pub delay: u32,
    /// The Message Expiry Interval.
    pub lifetime: Option<u32>,
}

/// One subscription.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subscription<'a> {
    /// The group that shares it.
    pub group: Option<Group<'a>>,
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
pub struct Group<'a> {
    /// Its name.
    pub name: &'a str,
    /// What its queue is kept under.
    pub key: Key,
}

/// A place in a queue, with all that the queue needs to know while the message stays on disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item<'a> {
    /// The message.
    pub sequence: u64,
    /// The size of its topic and properties, up to 65,535.
    pub head_len: u16,
    /// The size of its payload.
    pub payload_len: u32,
    /// When it expires.
    pub expires: Time,
    /// When it began to wait, in seconds.
    pub since: u32,
    /// How it is to be delivered.
    pub manner: Manner<'a>,
}

/// How one recipient is to get a message.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Manner<'a> {
    /// The QoS.
    pub qos: QoS,
    /// The RETAIN flag.
    pub retain: bool,
    /// The subscription identifiers.
    pub subscription_ids: Cow<'a, [u32]>,
    /// The group that it came through.
    pub group: Option<Key>,
}

fields! {
    View { topic, properties, payload, qos, retain, expires }
    Client { id, username, port }
    Will { message, delay, lifetime }
    Subscription { group, filter, qos, no_local, retain_as_published, id }
    Group { name, key }
    Item { sequence, head_len, payload_len, expires, since, manner }
    Manner { qos, retain, subscription_ids, group }
}

impl Manner<'_> {
    /// `==` without a call to `memcmp`, which is slow for the dangling pointer of an empty slice.
    #[inline]
    pub(crate) fn is(&self, other: &Manner<'_>) -> bool {
        let Self { qos, retain, subscription_ids, group } = self;
        (*qos, *retain, *group) == (other.qos, other.retain, other.group)
            && subscription_ids.iter().eq(&*other.subscription_ids)
    }
}

impl<'a> Item<'a> {
    /// The item for a message that begins to wait at `now`.
    #[inline]
    pub fn new(sequence: u64, message: &View<'_>, manner: Manner<'a>, now: Time) -> Self {
        let head_len = message.topic.as_bytes().len() + message.properties.as_bytes().len();
        Self {
            sequence,
            head_len: head_len.try_into().unwrap_or(u16::MAX),
            payload_len: message.payload.len() as u32,
            expires: message.expires,
            since: now.seconds_left(Time::ZERO),
            manner,
        }
    }
}

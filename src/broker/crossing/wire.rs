//! The encodings of what crosses. That of a block is part of a cluster's stored format.

use std::borrow::Cow;

use crate::journal::record::{Members, RetainedVersion, StoredClient, StoredMessage};
use crate::journal::wire::{Field, tagged};
use crate::shards::{ChannelKind, ShardId, ShardSet};
use crate::time::Time;
use crate::topic::TopicFilter;

/// The format of the parcels that this release sends, and the only one that it takes.
const FORMAT: u16 = 1;

tagged! {
    /// One thing in a block. A message's expiry is on its sender's clock.
    pub(crate) enum Crossing;

    /// A message for the receiver's own sessions.
    1 Message { message: StoredMessage<'a> }
    /// A topic's retained message is now this one or, unless it `is_kept`, none. The message is for
    /// the receiver's sessions too if it `is_live`.
    2 Retained { message: StoredMessage<'a>, version: RetainedVersion, source: Option<StoredClient<'a>>, is_kept: bool, is_live: bool }
    /// A message for one member of a group. No member on the `denied` shards may read it. If it
    /// `is_passed`, it comes from a backlog and has used up credit.
    3 Shared { message: StoredMessage<'a>, group: &'a str, filter: TopicFilter<'a>, denied: ShardSet, is_passed: bool }
    /// No later `Retained` in the sender's blocks has a time up to this one.
    4 Mark { time: u64 }
    /// The sender has sessions with this filter.
    5 Announce { filter: TopicFilter<'a> }
    /// The sender has these members of a group.
    6 AnnounceGroup { filter: TopicFilter<'a>, group: &'a str, members: Members }
    /// The sender no longer has a filter, or members of a group.
    7 Withdraw { filter: TopicFilter<'a>, group: Option<&'a str> }
}

tagged! {
    /// One thing in a parcel. `now` is the time on the sender's clock.
    pub(crate) enum Frame;

    /// A durable block, which follows the block `after` on its channel.
    1 Block { kind: ChannelKind, after: u64, sequence: u64, now: Time, bytes: &'a [u8] }
    /// The sender has sent the blocks up to `last`, and waits for a `Status`. Later blocks have
    /// crossings like the `samples`. If the channel `is_awaited`, it delays somebody at the sender.
    2 Probe { kind: ChannelKind, last: u64, is_awaited: bool, samples: &'a [u8] }
    /// The blocks up to `received` have come, and those up to `stored` are durably taken. If one
    /// `is_missing`, the rest must be sent again.
    3 Status { kind: ChannelKind, received: u64, stored: u64, is_missing: bool }
    /// So many QoS 0 messages, which follow `before` others of the same epoch.
    4 Lossy { epoch: u64, before: u64, count: u64, now: Time, bytes: &'a [u8] }
    /// The sender's [`Figures`](crate::broker::base::Figures), which also show that it is up.
    5 Figures { values: Cow<'a, [u64]> }
}

/// A parcel is all the frames that one shard has for another at the end of a turn.
pub(crate) fn begin_parcel(from: ShardId, out: &mut Vec<u8>) {
    FORMAT.put(out);
    from.put(out);
}

/// The sender and the frames of a parcel, unless it has another format.
pub(crate) fn open_parcel(mut parcel: &[u8]) -> Option<(ShardId, impl Iterator<Item = Frame<'_>>)> {
    u16::take(&mut parcel).filter(|&format| format == FORMAT)?;
    Some((ShardId::take(&mut parcel)?, std::iter::from_fn(move || Frame::decode(&mut parcel))))
}

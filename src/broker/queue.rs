//! A line of messages that wait for one recipient.

use std::collections::VecDeque;
use std::rc::Rc;

use super::Time;
use super::fuel::Fuel;
use super::groups::GroupId;
use super::message::Stored;
use super::meter::{Charge, Meter};
use crate::codec::QoS;

const BLOCK: usize = 512;
/// A guess at what a block takes beyond its entries, and a backlog beyond its first block.
const BLOCK_OVERHEAD: usize = 512;

/// How one recipient is to get a message.
#[derive(Clone, Copy, Debug)]
pub(super) struct Terms<'a> {
    pub(super) qos: QoS,
    pub(super) retain: bool,
    pub(super) subscription_ids: &'a [u32],
    /// The shared group that it came through.
    pub(super) group: Option<GroupId>,
}

impl Terms<'_> {
    /// The group that takes the message back if the session ends without acknowledging it.
    /// QoS 2 must not go to a second member [MQTT-4.8.2-5].
    #[inline]
    pub(super) fn returns_to(&self) -> Option<GroupId> {
        self.group.filter(|_| self.qos == QoS::AtLeastOnce)
    }
}

/// A message and its [`Terms`], kept.
#[derive(Debug)]
pub(super) struct Entry {
    pub(super) stored: Rc<Stored>,
    subscription_ids: SubscriptionIds,
    group: Option<GroupId>,
    qos: QoS,
    retain: bool,
}

#[derive(Debug)]
enum SubscriptionIds {
    None,
    One([u32; 1]),
    Many(Box<Box<[u32]>>),
}

impl Entry {
    #[inline]
    pub(super) fn new(stored: Rc<Stored>, terms: Terms<'_>) -> Self {
        let subscription_ids = match *terms.subscription_ids {
            [] => SubscriptionIds::None,
            [id] => SubscriptionIds::One([id]),
            _ => SubscriptionIds::Many(Box::new(terms.subscription_ids.into())),
        };
        Self { stored, subscription_ids, group: terms.group, qos: terms.qos, retain: terms.retain }
    }

    #[inline]
    pub(super) fn terms(&self) -> Terms<'_> {
        let subscription_ids = match &self.subscription_ids {
            SubscriptionIds::None => &[][..],
            SubscriptionIds::One(id) => id,
            SubscriptionIds::Many(ids) => ids,
        };
        Terms { qos: self.qos, retain: self.retain, subscription_ids, group: self.group }
    }

    /// The memory that the entry itself takes.
    #[inline]
    pub(super) fn own_size(&self) -> usize {
        size_of::<Self>()
            + match &self.subscription_ids {
                SubscriptionIds::Many(ids) => 48 + size_of_val::<[u32]>(ids),
                _ => 0,
            }
    }

    /// The memory that it keeps in use, though others may share the message.
    #[inline]
    pub(super) fn size(&self) -> usize {
        self.own_size() + self.stored.message.size()
    }
}

/// Entries in blocks, so that a long queue grows, shrinks and expires a block at a time.
///
/// No block is empty.
pub(super) struct Queue {
    blocks: VecDeque<Block>,
    tally: Tally,
}

struct Block {
    entries: VecDeque<Entry>,
    /// No later than the first expiry among them.
    expires: Time,
}

/// Sums over the entries.
struct Tally {
    len: usize,
    bytes: usize,
    payload_bytes: usize,
    /// For the entries and blocks. Messages carry their own.
    charge: Charge,
}

impl Queue {
    pub(super) fn new(meter: &Meter) -> Self {
        let tally = Tally { len: 0, bytes: 0, payload_bytes: 0, charge: meter.charge(0) };
        Self { blocks: VecDeque::new(), tally }
    }

    #[inline]
    pub(super) fn push_back(&mut self, entry: Entry) {
        if self.blocks.back().is_none_or(|block| block.entries.len() >= BLOCK) {
            self.blocks.push_back(self.tally.new_block());
        }
        let last = self.blocks.len() - 1;
        self.enter(last, &entry).push_back(entry);
    }

    pub(super) fn push_front(&mut self, entry: Entry) {
        if self.blocks.front().is_none_or(|block| block.entries.len() >= BLOCK) {
            self.blocks.push_front(self.tally.new_block());
        }
        self.enter(0, &entry).push_front(entry);
    }

    #[inline]
    fn enter(&mut self, block: usize, entry: &Entry) -> &mut VecDeque<Entry> {
        let block = &mut self.blocks[block];
        block.expires = block.expires.min(entry.stored.message.expires);
        self.tally.add(entry);
        &mut block.entries
    }

    #[inline]
    pub(super) fn front(&self) -> Option<&Stored> {
        Some(&self.blocks.front()?.entries.front()?.stored)
    }

    #[inline]
    pub(super) fn pop_front(&mut self) -> Option<Entry> {
        let entries = &mut self.blocks.front_mut()?.entries;
        let entry = entries.pop_front()?;
        self.tally.subtract(&entry);
        if entries.is_empty() {
            self.blocks.pop_front();
            self.tally.remove_block();
        }
        Some(entry)
    }

    /// Moves all the entries to a queue of their own.
    pub(super) fn take(&mut self) -> Self {
        let empty = Self::new(self.tally.charge.meter());
        std::mem::replace(self, empty)
    }

    /// Drops the oldest entries until at most `bytes` are left, and returns how many went.
    pub(super) fn trim_to(&mut self, bytes: usize) -> u64 {
        let mut dropped = 0;
        while self.bytes() > bytes && self.pop_front().is_some() {
            dropped += 1;
        }
        dropped
    }

    /// Drops expired entries for as long as the fuel lasts. Returns how many went, and a time
    /// no later than the next expiry.
    pub(super) fn expire(&mut self, now: Time, fuel: &mut Fuel) -> (u64, Time) {
        let (before, mut next) = (self.len(), Time::NEVER);
        let tally = &mut self.tally;
        self.blocks.retain_mut(|Block { entries, expires }| {
            if *expires < now && !fuel.is_spent() {
                fuel.spend(entries.len());
                *expires = Time::NEVER;
                entries.retain(|entry| {
                    let expired = entry.stored.message.has_expired(now);
                    match expired {
                        true => tally.subtract(entry),
                        false => *expires = entry.stored.message.expires.min(*expires),
                    }
                    !expired
                });
                entries.shrink_to_fit();
            }
            next = next.min(*expires);
            if entries.is_empty() {
                tally.remove_block();
            }
            !entries.is_empty()
        });
        ((before - self.len()) as u64, next)
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.tally.len
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.tally.len == 0
    }

    /// The memory that it keeps in use, though others may share the messages.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.tally.bytes
    }

    pub(super) fn payload_bytes(&self) -> usize {
        self.tally.payload_bytes
    }
}

impl Tally {
    #[inline]
    fn add(&mut self, entry: &Entry) {
        self.len += 1;
        self.bytes += entry.size();
        self.payload_bytes += entry.stored.message.payload_len();
        self.charge.set(self.charge.bytes() + entry.own_size());
    }

    #[inline]
    fn subtract(&mut self, entry: &Entry) {
        self.len -= 1;
        self.bytes -= entry.size();
        self.payload_bytes -= entry.stored.message.payload_len();
        self.charge.set(self.charge.bytes() - entry.own_size());
    }

    fn new_block(&mut self) -> Block {
        self.charge.set(self.charge.bytes() + BLOCK_OVERHEAD);
        Block { entries: VecDeque::new(), expires: Time::NEVER }
    }

    fn remove_block(&mut self) {
        self.charge.set(self.charge.bytes() - BLOCK_OVERHEAD);
    }
}

//! What a broker asks of its store, and what the store answers.

use std::ops::{Range, RangeInclusive};

use super::record::{Item, Key};
use crate::message::Message;
use crate::time::Time;

/// Neighbouring messages share a [`Span`] up to this size, which is the most that reading one
/// back costs beyond its own.
const SPAN: usize = 512;

/// The number of a batch. They count up from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(super) u64);

impl Ticket {
    const EPOCH_SHIFT: u32 = 42;

    /// The ticket before the first of a cluster's owner. It is above those of earlier epochs, so
    /// that no ticket of a deposed broker passes for one of its successor's.
    pub(super) fn before_epoch(epoch: u64) -> Self {
        Self(epoch << Self::EPOCH_SHIFT)
    }

    pub(super) fn epoch(self) -> u64 {
        self.0 >> Self::EPOCH_SHIFT
    }
}

/// What a broker asks of its store.
#[derive(Debug)]
pub enum Request {
    /// Write this, and report [`Progress`].
    Commit(Batch),
    /// Read this, and answer with [`Loaded`].
    Load(Load),
}

/// Records that must be kept or lost together.
#[derive(Debug)]
pub struct Batch {
    /// The batch's number.
    pub ticket: Ticket,
    /// The encoded records. There may be none.
    pub records: Vec<u8>,
    /// What the store has to index among them.
    pub outline: Outline,
    /// Whether a peer is waiting for the batch. If none is, the batch may go unsynced for a second.
    pub urgent: bool,
    /// No less than the bytes of earlier records that are no longer needed.
    pub freed: u64,
}

/// Where a batch has what may be read back, so that the store need not decode every record.
#[derive(Debug, Default)]
pub struct Outline {
    /// The messages, in rising order.
    pub spans: Vec<Span>,
    /// Whether any record adds to a spool.
    pub has_spooled: bool,
}

/// Whole records, of which the first and the last are messages.
#[derive(Debug)]
pub struct Span {
    /// The sequence numbers of those two.
    pub sequences: RangeInclusive<u64>,
    /// Where the records are in the batch.
    pub bytes: Range<usize>,
}

impl Outline {
    /// Notes that these bytes of the batch are a message's record.
    #[inline]
    pub(crate) fn add_message(&mut self, sequence: u64, bytes: Range<usize>) {
        match self.spans.last_mut() {
            Some(last) if bytes.end - last.bytes.start <= SPAN => {
                (last.sequences, last.bytes.end) = (*last.sequences.start()..=sequence, bytes.end);
            }
            _ => self.spans.push(Span { sequences: sequence..=sequence, bytes }),
        }
    }
}

/// Something to read back. All of it is durable.
#[derive(Clone, Debug)]
pub struct Load {
    /// The number by which the answer names this load.
    pub id: u64,
    /// What to read.
    pub source: LoadSource,
}

/// What a [`Load`] reads.
#[derive(Clone, Debug)]
pub enum LoadSource {
    /// The messages with these sequence numbers, which rise.
    Messages(Vec<u64>),
    /// The first items of a spool.
    Spool(SpoolPart),
}

/// A part of a spool.
#[derive(Clone, Debug)]
pub struct SpoolPart {
    /// The key of the spool.
    pub holder: Key,
    /// The sequence numbers that the items must have.
    pub sequences: RangeInclusive<u64>,
    /// How much to read.
    pub extent: Extent,
}

/// How much of a spool a [`Load`] reads. Items with the same sequence number are never parted.
#[derive(Clone, Copy, Debug)]
pub enum Extent {
    /// This many items, without their messages.
    Items(usize),
    /// The items that fit in `bytes` by [`Item::size`], with the messages that are live at `now`.
    #[allow(missing_docs, reason = "the variant explains its fields")]
    Messages { bytes: usize, now: Time },
}

/// The answer to a [`Load`]. What is lost to damage is left out.
#[derive(Debug, Default)]
pub struct Loaded {
    /// The load that this answers.
    pub id: u64,
    /// The messages, in rising order.
    pub messages: Vec<Message>,
    /// The items of a spool, in order.
    pub items: Vec<Item<'static>>,
    /// The item that follows them, if the extent ended the load and the part did not.
    pub next: Option<Item<'static>>,
}

/// How far a store has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// This batch and all before it are safe.
    pub durable: Ticket,
    /// What more the store can take.
    pub room: DiskState,
    /// How many bytes may be on their way to the store before publishers should wait.
    pub window: usize,
    /// The size of the store's files.
    pub size: u64,
    /// How much larger they may get, and still leave a compaction its room.
    pub spare: u64,
    /// Whether the compaction that is under way needs all the room that is left.
    pub awaits_compaction: bool,
}

/// What more a store can take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum DiskState {
    /// Anything.
    #[default]
    Ample,
    /// The store has used its share of the disk, and large backlogs must not grow.
    Scarce,
    /// The disk is full. What lets consumers drain can still be written, and no more messages.
    Reserve,
    /// Nothing can be written.
    Failing,
}

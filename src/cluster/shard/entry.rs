//! The entries of a shard's stream. `docs/store-format.md` has their format.

use bytes::Bytes;

use super::engine::Stored;
use super::fault::Fault;
use crate::journal::wire::{Field, fields};
use crate::store::{self, Numbering, Stamp};

/// The format of the entries that this release writes, and the newest that it reads.
pub const FORMAT: u16 = 1;
/// The most bytes of pieces in one entry.
pub(super) const MAX_BODY: usize = 512 * 1024;
/// No node's counters reach this value, and one that went on from far above it would overflow.
const IMPLAUSIBLE: u64 = 1 << 60;

#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    pub(super) position: u64,
    /// The checksum of the entry before this one.
    pub(super) previous: u32,
    /// Each claim begins the next epoch.
    pub(super) epoch: u64,
    /// The process that wrote the entry. It keeps the claims of two nodes from being equal.
    pub(super) writer: u64,
    /// Whether the owner has ended its epoch with this entry.
    pub(super) releases: bool,
    pub(super) stamp: Stamp,
    pub(super) checkpoints: Checkpoints,
}

/// The bases that the engine keeps. It has every entry after the earlier one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Checkpoints {
    pub(super) latest: Checkpoint,
    pub(super) earlier: Option<Checkpoint>,
}

/// A base in the engine: a store's file, followed by the users.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Checkpoint {
    /// The last entry that the base covers. No two bases have the same.
    pub(super) position: u64,
    pub(super) entry_checksum: u32,
    /// The highest numbers up to that entry, including those that the base has no use for.
    pub(super) numbering: Numbering,
    /// The position of the base's first chunk among all chunks.
    pub(super) first_chunk: u64,
    pub(super) marker: u32,
    pub(super) file_len: u64,
    pub(super) users_len: u64,
    /// The CRC-32 of the file and the users.
    pub(super) checksum: u32,
}

/// A batch or a document, or a part of one.
#[derive(Clone, Copy)]
pub(super) struct Piece<'a> {
    pub(super) kind: PieceKind,
    /// See [`Batch::freed`](crate::journal::Batch::freed).
    pub(super) freed: u64,
    pub(super) bytes: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PieceKind {
    /// The bytes belong in front of those of the next piece.
    Part = 0,
    Records = 1,
    Users = 2,
    UserChanges = 3,
}

pub(super) struct Entry<'a> {
    pub(super) header: Header,
    pub(super) pieces: Vec<Piece<'a>>,
    pub(super) checksum: u32,
}

fields! {
    Header { position, previous, epoch, writer, releases, stamp, checkpoints }
    Stamp { time, unix_millis }
    Checkpoints { latest, earlier }
    Checkpoint {
        position, entry_checksum, numbering, first_chunk, marker, file_len, users_len, checksum
    }
    Numbering { last_key, last_sequence }
    Piece<'a> { kind, freed, bytes }
}

impl Field<'_> for PieceKind {
    fn put(&self, out: &mut Vec<u8>) {
        (*self as u64).put(out);
    }

    fn take(from: &mut &[u8]) -> Option<Self> {
        let number = u64::take(from)?;
        let kinds = [Self::Part, Self::Records, Self::Users, Self::UserChanges];
        kinds.into_iter().find(|&kind| kind as u64 == number)
    }
}

impl Checkpoint {
    /// The number that the engine has the chunks under. Two attempts to create a stream both have a
    /// base at position 0, and the one that loses must not overwrite the other's.
    pub(super) fn number(&self) -> u64 {
        if self.position == 0 { 1 << 62 | u64::from(self.marker) } else { self.position }
    }

    pub(super) fn len(&self) -> u64 {
        self.file_len.saturating_add(self.users_len)
    }
}

impl Header {
    fn is_plausible(&self) -> bool {
        let Checkpoints { latest, earlier } = self.checkpoints;
        let fits = |it: Checkpoint| {
            let Numbering { last_key, last_sequence } = it.numbering;
            it.position < self.position && it.len().max(last_key).max(last_sequence) < IMPLAUSIBLE
        };
        let highest = self.epoch.max(self.stamp.time.as_millis());
        highest < IMPLAUSIBLE && fits(latest) && earlier.is_none_or(fits)
    }

    /// The entry with this header, and with pieces that are already encoded.
    pub(super) fn encode(&self, body: &[u8]) -> Bytes {
        let mut out = Vec::with_capacity(body.len() + 256);
        FORMAT.put(&mut out);
        store::FORMAT.put(&mut out);
        self.put(&mut out);
        out.extend_from_slice(body);
        out.extend_from_slice(&crc32fast::hash(&out).to_le_bytes());
        out.into()
    }
}

impl<'a> Entry<'a> {
    pub(super) fn decode(stored: &'a Stored) -> Result<Self, Fault> {
        let broken = |why| Fault::Broken(stored.position, why);
        let checked =
            |&(rest, sum): &(&[u8], &[u8; 4])| crc32fast::hash(rest).to_le_bytes() == *sum;
        let (mut rest, checksum) = (stored.bytes.split_last_chunk().filter(checked))
            .ok_or(broken("the entry's checksum is wrong"))?;
        let malformed = || broken("the entry is malformed");
        let (stream, store) =
            u16::take(&mut rest).zip(u16::take(&mut rest)).ok_or_else(malformed)?;
        if stream > FORMAT || store > store::FORMAT {
            return Err(Fault::NewerFormat { stream, store });
        }
        let (header, mut pieces) = (Header::take(&mut rest).ok_or_else(malformed)?, Vec::new());
        while !rest.is_empty() {
            pieces.push(Piece::take(&mut rest).ok_or_else(malformed)?);
        }
        if !header.is_plausible() || pieces.iter().any(|piece| piece.freed >= IMPLAUSIBLE) {
            return Err(malformed());
        } else if header.position != stored.position {
            return Err(broken("the entry was written for another position"));
        }
        Ok(Self { header, pieces, checksum: u32::from_le_bytes(*checksum) })
    }
}

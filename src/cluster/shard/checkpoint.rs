//! Moving a base into the engine and out of it, in chunks.

use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use crc32fast::Hasher;

use super::engine::{Engine, EngineError};
use super::entry::Checkpoint;
use super::fault::Fault;
use crate::store::Base;
use crate::users::Document;

/// Small enough that a chunk does not hold the owner's appends up for long.
const CHUNK: u64 = 256 * 1024;
/// How often one chunk is tried. One late answer should not cost a long upload.
const ATTEMPTS: usize = 8;

/// Stores a base and reads it back. Returns the checkpoint, with what that has added to it.
pub(super) fn upload(
    engine: &dyn Engine,
    checkpoint: Checkpoint,
    base: &Base,
    users: Option<&Document>,
    cancelled: &AtomicBool,
) -> Result<Checkpoint, Fault> {
    let (file_len, users) = (base.file().size()?, users.map_or("", Document::text).as_bytes());
    let mut checkpoint =
        Checkpoint { marker: base.marker(), file_len, users_len: users.len() as u64, ..checkpoint };
    let of_file = (0..file_len).step_by(CHUNK as usize).map(|offset| {
        let mut chunk = vec![0; CHUNK.min(file_len - offset) as usize];
        base.file().read_at(offset, &mut chunk).map(|()| Bytes::from(chunk))
    });
    let of_users = users.chunks(CHUNK as usize).map(|chunk| Ok(Bytes::copy_from_slice(chunk)));
    let (number, mut hasher) = (checkpoint.number(), Hasher::new());
    for (index, chunk) in (0..).zip(of_file.chain(of_users)) {
        let chunk = chunk?;
        hasher.update(&chunk);
        let stored = retry(cancelled, || Ok(engine.put_chunk(number, index, chunk.clone())?))?;
        if index == 0 {
            checkpoint.first_chunk = stored;
        }
    }
    // The checksum is of what the disk gave, which may not be what was written to it.
    base.check()?;
    checkpoint.checksum = hasher.finalize();
    let mut download = Download::new(checkpoint);
    while retry(cancelled, || download.next(engine))?.is_some() {}
    Ok(checkpoint)
}

fn retry<T>(
    cancelled: &AtomicBool,
    mut call: impl FnMut() -> Result<T, Fault>,
) -> Result<T, Fault> {
    let mut outcome = Err(EngineError::Unavailable("the upload was cancelled".into()).into());
    for _ in (0..ATTEMPTS).take_while(|_| !cancelled.load(Ordering::Relaxed)) {
        outcome = call();
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

/// The chunks of one base, in order.
pub(super) struct Download {
    checkpoint: Checkpoint,
    index: u64,
    offset: u64,
    hasher: Hasher,
}

/// A chunk, which is not known to be intact until the last has come.
pub(super) enum Chunk {
    /// A stretch of the store's file, and its offset.
    File(u64, Bytes),
    Users(Bytes),
}

impl Download {
    pub(super) fn new(checkpoint: Checkpoint) -> Self {
        Self { checkpoint, index: 0, offset: 0, hasher: Hasher::new() }
    }

    pub(super) fn checkpoint(&self) -> Checkpoint {
        self.checkpoint
    }

    /// The next chunk, or `None` once all have come and their checksum is right.
    pub(super) fn next(&mut self, engine: &dyn Engine) -> Result<Option<Chunk>, Fault> {
        let (Checkpoint { position, file_len, checksum, .. }, offset) =
            (self.checkpoint, self.offset);
        if offset >= self.checkpoint.len() {
            let is_intact = self.hasher.clone().finalize() == checksum;
            return if is_intact { Ok(None) } else { Err(Fault::Base(position)) };
        }
        let chunk = engine.chunk(self.checkpoint.number(), self.index)?;
        let chunk = chunk.filter(|chunk| !chunk.is_empty()).ok_or(Fault::Base(position))?;
        self.hasher.update(&chunk);
        (self.index, self.offset) = (self.index + 1, offset + chunk.len() as u64);
        Ok(Some(if offset < file_len { Chunk::File(offset, chunk) } else { Chunk::Users(chunk) }))
    }
}

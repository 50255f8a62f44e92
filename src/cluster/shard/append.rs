//! One append, from its first attempt until it is known to have landed or not.

use bytes::Bytes;

use super::engine::{Engine, Stored};
use super::entry::Header;
use super::fault::Fault;

/// An entry that may be in the stream. No other may be appended until it is settled: a second one
/// could land after another node's claim.
pub(super) struct Append(Stored);

pub(super) enum Settled {
    /// The entry is in the stream.
    Landed(Stored),
    /// The stream has gone on without the entry, or so far past it that it may have been trimmed.
    Displaced,
}

impl Append {
    pub(super) fn new(header: &Header, body: &[u8]) -> Self {
        Self(Stored { position: header.position, bytes: header.encode(body) })
    }

    /// After an error, the same must be attempted again.
    pub(super) fn attempt(&self, engine: &dyn Engine) -> Result<Settled, Fault> {
        let Stored { position, bytes } = &self.0;
        if engine.append(position - 1, Bytes::clone(bytes))? {
            return Ok(Settled::Landed(self.0.clone()));
        }
        // An earlier attempt may be what is in the way.
        match engine.read(*position)?.ok_or(Fault::Unsettled)? {
            found if found.position == *position && found.bytes == bytes => {
                Ok(Settled::Landed(found))
            }
            _ => Ok(Settled::Displaced),
        }
    }
}

//! What a shard needs of the system that replicates it.

use bytes::Bytes;

/// The size of the largest entry or chunk, which leaves room for headers in NATS's 1 MiB.
pub const MAX_MESSAGE: usize = 512 * 1024 + 1024;

/// A shard's two streams: its entries, and the chunks of its bases. Each call blocks.
///
/// A call that fails may still take effect, at any later time. A read may be stale, but what it
/// gives is durable.
pub trait Engine: Send + Sync {
    /// Appends an entry if the stream's last position is `after`, and returns whether it was. The
    /// first position is 1.
    fn append(&self, after: u64, entry: Bytes) -> Result<bool, EngineError>;

    /// The first entry at `position` or later.
    fn read(&self, position: u64) -> Result<Option<Stored>, EngineError>;

    /// The last entry.
    fn last(&self) -> Result<Option<Stored>, EngineError>;

    /// Removes the entries before `position`.
    fn trim(&self, position: u64) -> Result<(), EngineError>;

    /// Stores one chunk of a base, and returns its position among all chunks.
    fn put_chunk(&self, base: u64, index: u64, chunk: Bytes) -> Result<u64, EngineError>;

    /// The chunk that was last stored under these numbers.
    fn chunk(&self, base: u64, index: u64) -> Result<Option<Bytes>, EngineError>;

    /// Removes the chunks before `position`.
    fn trim_chunks(&self, position: u64) -> Result<(), EngineError>;
}

/// An entry as the engine has it.
#[derive(Clone, Debug)]
pub struct Stored {
    /// The entry's place in the stream.
    pub position: u64,
    /// What was appended.
    pub bytes: Bytes,
}

/// Why a call to the engine has no outcome.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EngineError {
    /// The engine cannot be reached, or cannot answer now.
    #[error("{0}")]
    Unavailable(String),
    /// The engine is set up in a way that could lose messages, or refuses this node.
    #[error("{0}")]
    Unfit(String),
}

//! The journal on disk. `docs/persistence.md` has the guarantee, `docs/store-format.md` the format.
//!
//! A store is a folder with at most one *base*, which holds a whole state, and the *logs* of the
//! changes since. [`Log`] appends to it, a [`Compaction`] folds logs into a new base, and a
//! [`Snapshot`] reads it. All three work on any [`Disk`] and take the time as an argument, so a
//! test can run them step by step. `threads` runs them for a server.

mod base;
mod compaction;
mod disk;
mod folder;
mod frame;
mod image;
mod index;
mod log;
mod lookup;
pub mod mosquitto;
mod numbering;
mod replay;
mod segment;
mod segment_set;
mod settings;
mod shortfall;
mod snapshot;
mod space;
mod stamp;
pub(crate) mod sync;
mod threads;

use std::io;

pub use self::base::{Base, BaseWriter};
pub use self::compaction::{Compacted, Compaction, Replay};
pub use self::disk::{Disk, File};
pub use self::folder::Folder;
pub use self::log::Log;
pub use self::numbering::Numbering;
pub use self::replay::Damage;
pub use self::segment::FORMAT;
pub use self::segment_set::SegmentSet;
pub use self::settings::{Durability, Persistence};
pub use self::snapshot::{Snapshot, Split};
pub use self::stamp::Stamp;
pub(crate) use self::threads::{Store, StoreEvent, watched};
pub use crate::clock::unix_millis;

/// Why a store cannot be opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// Another process holds the folder.
    #[error("another broker is using it; stop that one, or give this one a folder of its own")]
    InUse,
    /// A later release wrote the store. Nothing was changed.
    #[error(
        "it has format {0}, and this release of culex reads only up to format {FORMAT}; run the release that wrote it"
    )]
    NewerFormat(u16),
    /// The system refused something.
    #[error(transparent)]
    Io(#[from] io::Error),
}

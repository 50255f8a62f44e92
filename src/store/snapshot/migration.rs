//! Deciding whether a start must make spools of long queues, whose entries would fill memory.

use super::Snapshot;

/// A queue of this many messages takes about as much memory as an empty one.
const FEW: usize = 32;
/// A broker begins a spool long before this. Such a queue is left by a migration that failed.
const TOO_LONG: usize = 256 * 1024;

impl Snapshot {
    /// Whether the store has long queues from a writer that had no spools.
    pub(in crate::store) fn needs_spools(&self) -> bool {
        // An import is a base that no log came before or after.
        let is_imported = self.tail.last_frame == 0 && self.image.spools().next().is_none();
        self.image.longest_tail() > if self.has_format_1() || is_imported { FEW } else { TOO_LONG }
    }

    pub(super) fn has_format_1(&self) -> bool {
        self.segments.iter().any(|it| matches!(it.format(), Ok(Some(1))))
    }

    /// Makes spools of the long queues, for the base that is written next.
    pub(in crate::store) fn make_spools(&mut self) {
        self.image.spool_tails(FEW);
    }

    /// Undoes [`make_spools`](Self::make_spools), because the base was not written.
    pub(in crate::store) fn unmake_spools(&mut self) {
        self.image.unspool_tails();
    }
}

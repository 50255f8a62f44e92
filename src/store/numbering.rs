//! The highest numbers that a journal has used, from which its next broker goes on.

use crate::journal::record::{Key, Record};

/// The highest key and sequence number among some records.
///
/// A base forgets the numbers of what has ended. That is harmless to one store, whose other files
/// are gone by then. Each copy of a shared store is compacted at its own times, so another copy may
/// still have a message or a spool under such a number, and none may ever be used again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Numbering {
    /// The highest key of a session, a group or a spool.
    pub(crate) last_key: u64,
    /// The highest sequence number.
    pub(crate) last_sequence: u64,
}

impl Numbering {
    #[inline]
    pub(super) fn add(&mut self, record: &Record<'_>) {
        match *record {
            Record::Message { sequence, .. } | Record::Retain { sequence, .. } => {
                self.add_sequence(sequence);
            }
            Record::Session { key, .. } | Record::SpoolAlso { holder: key } => self.add_key(key),
            Record::Subscribe { subscription, replay, .. } => {
                subscription.group.into_iter().for_each(|group| self.add_key(group.key));
                // Count the replay's sequence number, or later messages could be numbered before
                // the replay and overtake it.
                replay.into_iter().for_each(|sequence| self.add_sequence(sequence));
            }
            Record::Queue { holder, ref item, .. } => {
                // Count the group's key too: the group may have ended, and a new one must not reuse
                // the key.
                item.options.group.into_iter().chain([holder]).for_each(|key| self.add_key(key));
                self.add_sequence(item.sequence);
            }
            Record::Spool { holder, ref item } => {
                self.add_key(holder);
                self.add_sequence(item.sequence);
            }
            Record::Channel { progress, .. } => self.add_sequence(progress.freed),
            Record::Announce { group, .. } => {
                group.and_then(|group| group.key).into_iter().for_each(|key| self.add_key(key));
            }
            Record::Spooled { holder, summary } if summary.len > 0 => {
                self.add_key(holder);
                self.add_sequence(summary.last);
            }
            _ => {}
        }
    }

    pub(super) fn raise_to(&mut self, other: Self) {
        self.last_key = self.last_key.max(other.last_key);
        self.add_sequence(other.last_sequence);
    }

    fn add_key(&mut self, key: Key) {
        self.last_key = self.last_key.max(key.0.get());
    }

    fn add_sequence(&mut self, sequence: u64) {
        self.last_sequence = self.last_sequence.max(sequence);
    }
}

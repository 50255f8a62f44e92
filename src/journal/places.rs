//! Counting the places that a journal gives to messages, in a queue or as a retained message.
//!
//! The broker and a replay count alike, so their difference is what lost batches held.

use super::record::Record;

#[derive(Default)]
pub(crate) struct Places {
    count: u64,
    /// The sequence number of the batch's first message.
    first_message: Option<u64>,
}

impl Places {
    /// Goes on from this count, with a new batch.
    pub(crate) fn starting_at(count: u64) -> Self {
        Self { count, first_message: None }
    }

    pub(crate) fn count(&self) -> u64 {
        self.count
    }

    pub(crate) fn begin_batch(&mut self) {
        self.first_message = None;
    }

    /// Takes in a record of a batch.
    #[inline(always)]
    pub(crate) fn add(&mut self, record: &Record<'_>) {
        match record {
            Record::Message { sequence, .. } => _ = self.first_message.get_or_insert(*sequence),
            // An older message gives up its place in the same batch, and keeps it if that is lost.
            Record::Queue { id: Some(_), item, .. } => {
                self.count += u64::from(self.first_message.is_some_and(|it| it <= item.sequence));
            }
            Record::Queue { .. }
            | Record::Spool { .. }
            | Record::SpoolAlso { .. }
            | Record::Retain { .. } => self.count += 1,
            _ => {}
        }
    }

    /// Takes in a record of a base, which names each place once.
    #[inline]
    pub(crate) fn add_from_base(&mut self, record: &Record<'_>) {
        let places = match record {
            Record::Queue { .. } | Record::Retain { .. } => 1,
            Record::Spooled { summary, .. } => summary.len,
            _ => 0,
        };
        self.count = self.count.saturating_add(places);
    }
}

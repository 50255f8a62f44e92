//! The most that damage to a store can have cost.

use std::io;
use std::ops::ControlFlow;

use super::Snapshot;
use crate::broker::LossBound;
use crate::journal::record::Record;

impl Snapshot {
    /// Bounds the loss. The queues of missing sessions must still be in the image.
    pub(super) fn bound_loss(&self) -> io::Result<LossBound> {
        if self.damage.is_empty() {
            return Ok(LossBound::UpTo(0));
        }
        let shortfall = self.image.shortfall();
        let Some(missing) = shortfall.places() else { return Ok(LossBound::Unknown) };
        // A log has each message in one frame with its queue entries, so losses there are counted
        // already.
        let unreadable = if shortfall.is_base_damaged() { self.unreadable_places()? } else { 0 };
        let orphaned = self.image.orphaned_places();
        Ok(LossBound::UpTo(missing.saturating_add(unreadable).saturating_add(orphaned)))
    }

    /// How many queue entries of stored sessions and groups lack their message, or their item in a
    /// spool.
    fn unreadable_places(&self) -> io::Result<u64> {
        let (mut missing, mut count) = (Vec::new(), 0u64);
        self.search_messages(|_, _| Ok(()), |sequence| missing.push(sequence))?;
        let (is_missing, is_orphan) =
            (|sequence| missing.binary_search(&sequence).is_ok(), self.image.orphan_test());
        for record in self.records() {
            let unreadable = match record {
                Record::Retain { sequence, .. } => is_missing(sequence).into(),
                Record::Queue { holder, item, .. } if !is_orphan(&holder) => {
                    is_missing(item.sequence).into()
                }
                Record::Spooled { holder, summary } if !is_orphan(&holder) => {
                    let mut intact = 0;
                    self.read_spool(holder, summary, |item| {
                        intact += u64::from(!is_missing(item.sequence));
                        Ok(ControlFlow::Continue(()))
                    })?;
                    summary.len.saturating_sub(intact)
                }
                _ => 0,
            };
            count = count.saturating_add(unreadable);
        }
        Ok(count)
    }
}

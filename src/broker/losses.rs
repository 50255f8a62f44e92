//! What one session or shared group has missed, and whether it is suspended.

use super::Time;
use super::journal::record::{Gap, MissSummary};
use super::stats::{DropReason, Drops};

/// A holder that has missed nothing pays one word for this.
#[derive(Default)]
pub(super) struct Losses(Option<Box<Ledger>>);

#[derive(Default)]
struct Ledger {
    counts: Drops,
    first: Time,
    last: Time,
    is_suspended: bool,
    untold: Option<Gap>,
    /// Whether the journal has been asked to write it, and has not yet.
    is_unsaved: bool,
}

impl Losses {
    #[inline]
    pub(super) fn is_suspended(&self) -> bool {
        self.0.as_ref().is_some_and(|it| it.is_suspended)
    }

    pub(super) fn set_suspended(&mut self, is_suspended: bool) {
        self.0.get_or_insert_default().is_suspended = is_suspended;
    }

    pub(super) fn add(&mut self, why: DropReason, count: u64, now: Time) {
        let ledger = self.0.get_or_insert_default();
        if ledger.counts.total() == 0 {
            ledger.first = now;
        }
        ledger.counts[why] += count;
        ledger.last = now;
        if why == DropReason::Suspended {
            let gap = ledger.untold.get_or_insert(Gap { count: 0, first: now, last: now });
            (gap.count, gap.last) = (gap.count + count, now);
        }
    }

    /// The count for each reason, and when the first and the last message were missed.
    pub(super) fn missed(&self) -> Option<(Drops, Time, Time)> {
        let ledger = self.0.as_ref().filter(|it| it.counts.total() > 0)?;
        Some((ledger.counts, ledger.first, ledger.last))
    }

    /// What it has missed while suspended, since its client was last told.
    pub(super) fn untold(&self) -> Option<Gap> {
        self.0.as_ref()?.untold
    }

    pub(super) fn mark_told(&mut self) {
        self.0.iter_mut().for_each(|ledger| ledger.untold = None);
    }

    /// Notes that it must be written again. Returns false if that was noted already.
    pub(super) fn mark_unsaved(&mut self) -> bool {
        self.0.as_mut().is_some_and(|it| !std::mem::replace(&mut it.is_unsaved, true))
    }

    /// What the journal is to write, if there is anything.
    pub(super) fn save(&mut self) -> Option<MissSummary<'static>> {
        let Ledger { counts, first, last, is_suspended, untold, is_unsaved } =
            self.0.as_deref_mut()?;
        *is_unsaved = false;
        let counts = DropReason::ALL.map(|why| counts[why]).to_vec().into();
        Some(MissSummary {
            counts,
            first: *first,
            last: *last,
            suspended: *is_suspended,
            untold: *untold,
        })
    }

    pub(super) fn restored(summary: &MissSummary<'_>) -> Self {
        let MissSummary { first, last, suspended: is_suspended, untold, .. } = *summary;
        let mut ledger = Ledger { first, last, is_suspended, untold, ..Ledger::default() };
        DropReason::ALL
            .into_iter()
            .zip(&*summary.counts)
            .for_each(|(why, &it)| ledger.counts[why] = it);
        Self(Some(Box::new(ledger)))
    }
}

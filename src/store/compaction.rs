//! Replacing the files that are no longer written by one base, and deciding when to.
//!
//! A compaction replays those files itself, so the broker takes no part and never pauses.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use log::error;

use super::StoreError;
use super::base::{Base, BaseWriter};
use super::disk::Disk;
use super::numbering::Numbering;
use super::replay::{Damage, Indexing};
use super::segment::{Segment, SegmentName};
use super::segment_set::SegmentSet;
use super::snapshot::Snapshot;
use super::stamp::Stamp;
use crate::time::Time;

/// A store smaller than `SMALL` is not compacted while it is being written. One smaller than
/// `SMALL_WHEN_QUIET` is not compacted when it is quiet either.
const SMALL: u64 = 32 * 1024 * 1024;
const SMALL_WHEN_QUIET: u64 = 256 * 1024;
const QUIET: Duration = Duration::from_secs(2);
/// Each start and each failure adds a file.
const MANY_FILES: usize = 32;
/// Many spools that grow side by side make many small chunks, which a base merges. A base is
/// written once the logs' indexes take this much more memory than the present base's.
const LARGE_INDEX: usize = 12 * 1024 * 1024;

/// One compaction, which can run on any thread.
pub struct Compaction {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) segment_set: SegmentSet,
    /// The files to replace. There is at least one, and all are synced.
    pub(super) sealed: Vec<Arc<Segment>>,
    pub(super) last_frame: u64,
    pub(super) now: Stamp,
}

/// The reading of a store that is open, for a broker that is to take it over. It can run on any
/// thread.
pub struct Replay(pub(super) Compaction, pub(super) Numbering);

impl Replay {
    /// Reads the state. Damage is an error.
    pub fn run(self) -> Result<Snapshot, StoreError> {
        Ok(self.0.replay()?.whole()?.for_broker().numbered_from(self.1))
    }
}

/// The size of the files that were replaced, and of the new base.
#[derive(Clone, Copy, Debug)]
pub struct Compacted {
    before: u64,
    after: u64,
}

impl Compaction {
    /// Writes the base. If this fails, is `cancelled` or is cut short, the store still holds the
    /// same state.
    pub fn run(self, cancelled: &AtomicBool) -> Result<Compacted, StoreError> {
        let snapshot = self.replay()?;
        report(&snapshot);
        Ok(self.replace(&snapshot, cancelled)?)
    }

    /// As [`run`](Self::run), but damage is an error. This is for a store that has copies.
    pub fn run_whole(self, cancelled: &AtomicBool) -> Result<(Compacted, Base), StoreError> {
        let (snapshot, segment_set) = (self.replay()?.whole()?, self.segment_set.clone());
        let compacted = self.replace(&snapshot, cancelled)?;
        let base = Base::new(Arc::clone(&segment_set.segments()[0]));
        Ok((compacted, base))
    }

    fn replay(&self) -> Result<Snapshot, StoreError> {
        let mut snapshot = Snapshot::of(self.sealed.clone(), Indexing::Done, |_| self.now)?;
        if let Some(last) =
            self.sealed.last().filter(|_| snapshot.tail.last_frame < self.last_frame)
        {
            let (file, bytes) = (last.name.text(), snapshot.torn_bytes);
            let batches = Some(self.last_frame - snapshot.tail.last_frame);
            snapshot.lose_end(Damage { file, offset: last.size() - bytes, bytes, batches });
        }
        Ok(snapshot)
    }

    pub(super) fn replace(
        self,
        snapshot: &Snapshot,
        cancelled: &AtomicBool,
    ) -> io::Result<Compacted> {
        let (disk, number) = (&*self.disk, self.sealed.last().map_or(0, |it| it.name.number));
        // Two bases with one number could not be told apart, so a base that replaces only a base
        // takes the next number.
        let number = number + u64::from(self.sealed.last().is_some_and(|it| it.name.is_base));
        let base = BaseWriter::replacing(disk, number, self.last_frame, self.now)?;
        let base = Arc::new(snapshot.write_base(base, &|| cancelled.load(Ordering::Relaxed))?);
        self.segment_set.segments().splice(..self.sealed.len(), [Arc::clone(&base)]);
        // A gap is found where the next file starts, but the damage may be at the end of the file
        // before. So keep all the old files.
        remove_replaced(disk, base.name, !snapshot.damage.is_empty())?;
        Ok(Compacted { before: snapshot.size(), after: base.size() })
    }
}

pub(super) fn report(snapshot: &Snapshot) {
    let damage = &snapshot.damage;
    for damage in damage.iter().take(20) {
        error!("The store is damaged: {damage}.");
    }
    if !damage.is_empty() {
        error!("The damage to the store has cost {}.", snapshot.loss());
        error!("What is intact is kept. The old files stay in the store's folder, as *.damaged.");
    }
}

/// Removes the files that a base has replaced, or sets them aside.
pub(super) fn remove_replaced(disk: &dyn Disk, base: SegmentName, damaged: bool) -> io::Result<()> {
    for name in disk.list()?.iter().filter(|it| SegmentName::parse(it).is_some_and(|it| it < base))
    {
        if damaged { disk.rename(name, &format!("{name}.damaged"))? } else { disk.remove(name)? }
    }
    Ok(())
}

/// Compacts once half of the store may be garbage, so that it stays within twice its live size.
#[derive(Default)]
pub(super) struct CompactionSchedule {
    /// An upper bound on the garbage that the last compaction did not see.
    pub(super) freed: u64,
    pub(super) last_write: Time,
    /// When the running compaction began, and the garbage that it was begun for.
    running: Option<(Time, u64)>,
    /// After a compaction that failed or freed little: when the next may begin, and the size from
    /// which a store that is short of space begins it early.
    not_before: Time,
    outgrown_at: u64,
}

impl CompactionSchedule {
    /// When a store of these files should next be compacted, if nothing more is written.
    pub(super) fn due(&self, files: &[Arc<Segment>], spare: u64, short_of_space: bool) -> Time {
        let size: u64 = files.iter().map(|file| file.size()).sum();
        let index = |is_base| -> usize {
            let files = files.iter().filter(|file| file.name.is_base == is_base);
            files.map(|file| file.index().footprint()).sum()
        };
        // Garbage counts against the backlogs' shares of the disk, so compact sooner when space is
        // short.
        let is_crowded = short_of_space || spare < size / 3;
        let share = if is_crowded { size / 16 } else { (spare / 4).clamp(size / 8, size / 2) };
        let short_of_space = short_of_space || spare < size;
        let wanted = match size {
            _ if self.running.is_some() || files.is_empty() => Time::NEVER,
            _ if files.len() > MANY_FILES => Time::ZERO,
            _ if index(false) > LARGE_INDEX + index(true) => Time::ZERO,
            _ if self.freed <= share => Time::NEVER,
            SMALL.. => Time::ZERO,
            _ if short_of_space => Time::ZERO,
            SMALL_WHEN_QUIET.. => self.last_write + QUIET,
            _ => Time::NEVER,
        };
        if is_crowded && size >= self.outgrown_at { wanted } else { wanted.max(self.not_before) }
    }

    pub(super) fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub(super) fn begin(&mut self, now: Time) {
        self.running = Some((now, std::mem::take(&mut self.freed)));
    }

    pub(super) fn end(&mut self, outcome: Option<Compacted>, now: Time) {
        let Some((began, freed)) = self.running.take() else { return };
        // A message that many sessions held looks freed each time that one of them is done with it.
        if outcome.is_none_or(|it| it.after > it.before - it.before / 16) {
            self.not_before = now + (20 * now.since(began)).max(QUIET);
        }
        self.outgrown_at = outcome.map_or(u64::MAX, |it| it.after + it.after / 16);
        self.freed += if outcome.is_none() { freed } else { 0 };
    }
}

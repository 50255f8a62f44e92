//! Appending to the journal: group commit, and starting afresh after a failure.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use log::{error, info, warn};

use super::base::UNFINISHED;
use super::compaction::{self, Compacted, Compaction, CompactionSchedule, Replay};
use super::disk::Disk;
use super::frame::LogFrame;
use super::numbering::Numbering;
use super::replay::{self, UnsyncedFrame};
use super::segment::{Segment, SegmentName};
use super::segment_set::SegmentSet;
use super::snapshot::Snapshot;
use super::space::{self, DiskSpace};
use super::stamp::Stamp;
use super::{Durability, StoreError};
use crate::journal::{Batch, DiskState, Outline, Progress, Ticket};
use crate::time::{Throttle, Time};

/// How long a change that nobody waits for may stay unsynced.
const LAZY: Duration = Duration::from_secs(1);
/// How long to wait after a second failure in a row.
const RETRY: Duration = Duration::from_millis(500);
/// How often to see whether the wall clock has been set.
const CLOCK_CHECK: Duration = Duration::from_secs(10);
const WRITE: usize = 1024 * 1024;

/// The writing end of a store. A log has no thread or clock of its own.
///
/// [`append`](Self::append) the batches that have come, then [`commit`](Self::commit). Commit again
/// at the [`deadline`](Self::deadline), and after each time ask for a
/// [`compaction`](Self::compaction).
pub struct Log {
    disk: Arc<dyn Disk>,
    durability: Durability,
    segment_set: SegmentSet,
    /// The file being written. A file is made only when there is something to write.
    active: Option<ActiveSegment>,
    last_file: u64,
    /// The frames that are not known to be synced, which a fresh file would have to repeat.
    pending: VecDeque<PendingFrame>,
    pending_bytes: usize,
    last_frame: u64,
    /// How many of the last frames hold no change, and may have been left unsynced by the last run.
    /// These marks are repeated only before another frame, so that an idle start writes nothing.
    unsynced_marks: usize,
    /// When the pending frames must be synced.
    sync_due: Time,
    /// Whether a peer waits for any of the pending frames.
    urgent: bool,
    durable: Ticket,
    /// When to try again, after two failures in a row.
    failing: Option<Time>,
    /// The stamp of the last frame, and when that was last compared with the clocks.
    last_stamp: Option<(Stamp, Time)>,
    /// Whether the last frame holds changes. No later frame then shows that it was synced.
    needs_mark: bool,
    space: DiskSpace,
    schedule: CompactionSchedule,
    /// The numbers that other processes have used.
    numbering: Numbering,
    warning: Throttle,
    buffer: Vec<u8>,
}

struct ActiveSegment {
    segment: Arc<Segment>,
    /// How many of the pending frames the file has.
    written: usize,
    /// Whether anything in the file has been reported as durable.
    relied_on: bool,
}

struct PendingFrame {
    records: Vec<u8>,
    outline: Outline,
    ticket: Ticket,
}

impl PendingFrame {
    fn mark(ticket: Ticket) -> Self {
        Self { records: Vec::new(), outline: Outline::default(), ticket }
    }
}

impl Log {
    /// Recovers a store, for a broker that starts at `unix_millis`. The caller holds its lock.
    pub fn open(
        disk: Arc<dyn Disk>,
        durability: Durability,
        unix_millis: u64,
    ) -> Result<(Self, Snapshot), StoreError> {
        let snapshot = Snapshot::read(&*disk, unix_millis)?;
        Self::after(snapshot, disk, durability)
    }

    /// Opens a copy of a shared store, whose writers have got as far as `numbering`. Damage is an
    /// error. No downtime is counted, because the time goes on from the stamps of the next batches.
    pub fn open_copy(disk: Arc<dyn Disk>, numbering: Numbering) -> Result<Self, StoreError> {
        let first = Stamp { time: Time::ZERO, unix_millis: 0 };
        let snapshot = Snapshot::read_as_of(&*disk, |last| last.unwrap_or(first))?.whole()?;
        Ok(Self { numbering, ..Self::after(snapshot, disk, Durability::Always)?.0 })
    }

    fn after(
        mut snapshot: Snapshot,
        disk: Arc<dyn Disk>,
        durability: Durability,
    ) -> Result<(Self, Snapshot), StoreError> {
        _ = disk.remove(UNFINISHED);
        let (now, size) = (snapshot.now, snapshot.size());
        let space = DiskSpace::claim(&*disk, size, now.time)?;
        // After `kill -9` the last frames may be only in the page cache, as after a failed sync. So
        // write them again.
        let mut maybe_unsynced = std::mem::take(&mut snapshot.tail.maybe_unsynced);
        let only_marks = maybe_unsynced.iter().all(|it| it.records.is_empty());
        let unsynced_marks = if only_marks { std::mem::take(&mut maybe_unsynced).len() } else { 0 };
        let pending: VecDeque<_> = maybe_unsynced
            .into_iter()
            .map(|UnsyncedFrame { records, outline, .. }| PendingFrame {
                records,
                outline,
                ticket: Ticket::default(),
            })
            .collect();
        let mut log = Self {
            durability,
            segment_set: SegmentSet::new(snapshot.segments.clone()),
            active: None,
            last_file: snapshot
                .segments
                .last()
                .map_or(0, |last| last.name.number + u64::from(last.name.is_base)),
            pending_bytes: pending.iter().map(|frame| frame.records.len()).sum(),
            sync_due: if pending.is_empty() { Time::NEVER } else { Time::ZERO },
            pending,
            last_frame: snapshot.tail.last_frame.min(u64::MAX / 2),
            unsynced_marks,
            urgent: false,
            durable: Ticket::default(),
            failing: None,
            last_stamp: snapshot.tail.last_stamp.map(|_| (now, now.time)),
            needs_mark: false,
            space,
            schedule: CompactionSchedule::default(),
            numbering: Numbering::default(),
            warning: Throttle::default(),
            buffer: Vec::new(),
            disk,
        };
        log.tidy(&mut snapshot)?;
        log.commit(now);
        Ok((log, snapshot))
    }

    /// Cleans up after a crash, after damage, and after a writer that had no spools.
    fn tidy(&mut self, snapshot: &mut Snapshot) -> io::Result<()> {
        if snapshot.torn_bytes > 0 {
            info!(
                "The store ends in {} bytes that a crash cut short. They are left out.",
                snapshot.torn_bytes
            );
        }
        // The amount of garbage is not known, only that some records have been undone.
        self.schedule.freed =
            if snapshot.tail.churn > snapshot.size() / 256 { snapshot.size() } else { 0 };
        self.schedule.last_write = snapshot.now.time;
        let base = snapshot.segments.first().map(|first| first.name).filter(|name| name.is_base);
        // A crash may have come between the base's rename and its sync.
        let mut outcome = self.disk.sync();
        let needs_spools = snapshot.needs_spools();
        if needs_spools || !snapshot.damage.is_empty() {
            compaction::report(snapshot);
            if needs_spools {
                info!("Writing the store anew, so that its long queues take no memory.");
                snapshot.make_spools();
            }
            outcome = self
                .sealed(snapshot.now)
                .replace(snapshot, &AtomicBool::new(false))
                .map(|_| self.synced());
            if needs_spools && outcome.is_err() {
                // If the new base was renamed into place, the next start would read spools where
                // this run has queues. So fail.
                let names = self.disk.list()?;
                let bases =
                    names.iter().filter_map(|it| SegmentName::parse(it)).filter(|it| it.is_base);
                if bases.max() != base {
                    return outcome;
                }
                snapshot.unmake_spools();
            }
        } else if let Some(base) = base {
            outcome = outcome.and_then(|()| compaction::remove_replaced(&*self.disk, base, false));
        }
        if let Err(cause) = outcome {
            warn!("Cannot tidy the store: {cause}.");
        }
        Ok(())
    }

    /// The store's files, for reading messages back.
    pub fn segment_set(&self) -> SegmentSet {
        self.segment_set.clone()
    }

    /// The highest numbers that the writers of a [copy](Self::open_copy) have ever used.
    pub fn numbering(&self) -> Numbering {
        self.numbering
    }

    /// Takes a batch. Nothing is written until the next [`commit`](Self::commit).
    pub fn append(&mut self, Batch { ticket, records, outline, urgent, freed }: Batch, now: Time) {
        self.schedule.freed = self.schedule.freed.saturating_add(freed).min(u64::MAX / 4);
        self.urgent |= urgent;
        match self.pending.back_mut() {
            _ if !records.is_empty() => self.push(PendingFrame { records, outline, ticket }, now),
            Some(last) => last.ticket = ticket,
            None => self.durable = ticket,
        }
    }

    /// Takes a batch that another process has sealed. Returns false if its records make no sense.
    #[must_use]
    pub fn append_records(&mut self, records: Vec<u8>, freed: u64, now: Time) -> bool {
        let Some(outline) = replay::outline(&records, &mut self.numbering) else { return false };
        self.append(Batch { ticket: self.durable, records, outline, urgent: true, freed }, now);
        true
    }

    fn push(&mut self, frame: PendingFrame, now: Time) {
        let marks = 0..std::mem::take(&mut self.unsynced_marks);
        self.pending.extend(marks.map(|_| PendingFrame::mark(self.durable)));
        self.needs_mark = !frame.records.is_empty();
        self.pending_bytes += frame.records.len();
        self.pending.push_back(frame);
        self.last_frame += 1;
        self.sync_due = self.sync_due.min(now + LAZY);
        self.schedule.last_write = now;
        self.schedule.freed += LogFrame::OVERHEAD;
    }

    /// Adds an empty frame, which records the time and that the frames before it are synced.
    fn push_mark(&mut self, now: Time) {
        let ticket = self.pending.back().map_or(self.durable, |last| last.ticket);
        self.push(PendingFrame::mark(ticket), now);
    }

    /// Writes what has been appended, and syncs it once if that is due.
    pub fn commit(&mut self, now: Stamp) -> Progress {
        if let Some((last, checked)) = &mut self.last_stamp {
            *checked = now.time;
            // Record a jump of the wall clock, or the next start would take the jump for downtime.
            let written = self.active.as_ref().map_or(0, |active| active.written);
            if now.has_jumped_since(*last) && self.pending.len() == written {
                self.push_mark(now.time);
            }
        }
        if self.failing.is_none_or(|retry| now.time >= retry) {
            let failure = self.attempt(now).or_else(|_| self.attempt(now)).err();
            if failure.is_none() && self.failing.is_some() {
                info!("The store can be written again.");
            }
            self.failing = failure.map(|_| now.time + RETRY);
        }
        self.space.update(
            &*self.disk,
            self.segment_set.size(),
            self.schedule.is_running(),
            now.time,
        );
        self.progress()
    }

    /// What is durable, and how much disk space is left.
    pub fn progress(&self) -> Progress {
        let room = if self.failing.is_some() { DiskState::Failing } else { self.space.room };
        let (size, spare) = (self.segment_set.size(), self.space.spare(self.segment_set.size()));
        let (durable, window) = (self.durable, self.space.window());
        let awaits_compaction = spare == 0 && self.schedule.is_running();
        Progress { durable, room, window, size, spare, awaits_compaction }
    }

    /// When to commit next, if no batch comes before.
    pub fn deadline(&self) -> Time {
        let writing = self.failing.unwrap_or_else(|| self.sync_due.min(self.compaction_due()));
        let clock = self.last_stamp.map_or(Time::NEVER, |(_, checked)| checked + CLOCK_CHECK);
        writing.min(self.space.deadline()).min(clock)
    }

    fn attempt(&mut self, now: Stamp) -> io::Result<()> {
        self.write(now).inspect_err(|cause| {
            if space::is_full(cause) {
                self.space.exhausted(&*self.disk);
            } else if self.warning.allows(now.time) {
                error!("Cannot write to the store: {cause}. Nothing that needs it is acknowledged until that works.");
            }
            // Abandon the file. The kernel may have dropped what it could not write, and would not
            // report that again.
            if let Some(failed) = self.active.take().filter(|active| !active.relied_on) {
                self.segment_set.segments().pop();
                _ = self.disk.remove(&failed.segment.name.text());
            }
        })
    }

    fn write(&mut self, now: Stamp) -> io::Result<()> {
        let Some(last) = self.pending.back().map(|last| last.ticket) else { return Ok(()) };
        let active = match self.active.take() {
            Some(active) => active,
            None => self.start_file()?,
        };
        let ActiveSegment { segment, written, relied_on } = self.active.insert(active);
        let synced = self.last_frame - self.pending.len() as u64;
        while *written < self.pending.len() {
            let (marker, start) = (segment.name.marker, segment.size());
            self.buffer.clear();
            while let Some(PendingFrame { records, outline, .. }) =
                self.pending.get(*written).filter(|_| self.buffer.len() < WRITE)
            {
                *written += 1;
                let (number, mut index) = (synced + *written as u64, segment.index());
                index.add(start + self.buffer.len() as u64 + LogFrame::OVERHEAD, records, outline);
                LogFrame { number, synced, stamp: now, records }.encode(marker, &mut self.buffer);
                index.write(marker, start, number, &mut self.buffer);
            }
            segment.append(&self.buffer)?;
            self.last_stamp = Some((now, now.time));
        }
        self.buffer.shrink_to(2 * WRITE);

        let always = self.durability == Durability::Always;
        let due = now.time >= self.sync_due || self.pending_bytes > self.space.window() / 2;
        // A file that replaces a failed one is not trusted until it has been synced once.
        if due || always && self.urgent || self.failing.is_some() {
            segment.file.sync()?;
            segment.index().synced(self.last_frame);
            *relied_on = true;
            self.synced();
        } else if !always {
            (*relied_on, self.durable) = (true, last);
        }
        Ok(())
    }

    fn synced(&mut self) {
        self.durable = self.pending.back().map_or(self.durable, |last| last.ticket);
        self.pending.clear();
        (self.pending_bytes, self.sync_due, self.urgent) = (0, Time::NEVER, false);
        self.active.iter_mut().for_each(|active| active.written = 0);
    }

    fn start_file(&mut self) -> io::Result<ActiveSegment> {
        self.last_file += 1;
        let name = SegmentName::new(self.last_file, false);
        let started = Segment::create(&*self.disk, name, &name.text()).and_then(|segment| {
            segment.file.sync()?;
            self.disk.sync().map(|()| Arc::new(segment))
        });
        let segment = started.inspect_err(|_| _ = self.disk.remove(&name.text()))?;
        self.segment_set.segments().push(Arc::clone(&segment));
        Ok(ActiveSegment { segment, written: 0, relied_on: false })
    }

    fn compaction_due(&self) -> Time {
        let (size, short_of_space) = (self.segment_set.size(), self.space.room > DiskState::Ample);
        self.schedule.due(&self.segment_set.segments(), self.space.spare(size), short_of_space)
    }

    /// Starts a compaction if one is due. Pass its outcome to [`compacted`](Self::compacted).
    pub fn compaction(&mut self, now: Stamp) -> Option<Compaction> {
        (self.compaction_due() <= now.time).then(|| self.compact_now(now))?
    }

    /// Starts a compaction, due or not, if the store has files and all could be synced. No other
    /// compaction may be running.
    pub fn compact_now(&mut self, now: Stamp) -> Option<Compaction> {
        if self.unsynced_marks > 0 {
            self.push_mark(now.time);
        }
        self.sync(now);
        if !self.pending.is_empty() || self.segment_set.segments().is_empty() {
            return None;
        }
        self.active = None;
        self.schedule.begin(now.time);
        let compaction = self.sealed(now);
        self.last_file += u64::from(compaction.sealed.last().is_some_and(|it| it.name.is_base));
        Some(compaction)
    }

    /// Begins to read the state that has been committed, as of `now`. No records may be appended
    /// until that is done.
    pub fn replay(&self, now: Stamp) -> Replay {
        Replay(self.sealed(now), self.numbering)
    }

    fn sealed(&self, now: Stamp) -> Compaction {
        let (disk, segment_set, sealed) =
            (Arc::clone(&self.disk), self.segment_set(), self.segment_set.segments().clone());
        Compaction { disk, segment_set, sealed, last_frame: self.last_frame, now }
    }

    /// Takes the outcome of [`Compaction::run`].
    pub fn compacted(&mut self, outcome: Result<Compacted, StoreError>, now: Time) {
        if let Err(cause) = &outcome
            && self.warning.allows(now)
        {
            warn!("Cannot compact the store: {cause}. It will be tried again.");
        }
        self.schedule.end(outcome.ok(), now);
    }

    fn sync(&mut self, now: Stamp) {
        if !self.pending.is_empty() {
            self.sync_due = Time::ZERO;
            self.commit(now);
        }
    }

    /// Syncs everything, and writes a frame that says so, so that later damage to the end of the
    /// file is not taken for a crash. Returns whether all is on disk.
    pub fn close(mut self, now: Stamp) -> bool {
        self.failing = self.failing.map(|_| Time::ZERO);
        self.sync(now);
        let complete = self.pending.is_empty();
        // The next start would take a step of the wall clock for downtime.
        let has_stepped = self.last_stamp.is_some_and(|(last, _)| now.has_jumped_since(last));
        if complete && (self.needs_mark || has_stepped) {
            self.push_mark(now.time);
            self.sync(now);
        }
        complete
    }
}

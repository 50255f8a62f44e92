//! A node's copy of a shard: a base from the engine, and the entries since.

use std::io;
use std::sync::Arc;

use super::checkpoint::{Chunk, Download};
use super::engine::{Engine, EngineError, Stored};
use super::entry::{Checkpoint, Entry, Header, Piece, PieceKind};
use super::fault::Fault;
use super::job::{Coverage, Work};
use super::users::UserCopy;
use crate::journal::{DiskState, Progress};
use crate::store::{Base, Compacted, Disk, File, Log, Stamp};
use crate::users::{Document, Documents};

/// An entry counts as this much more than its pieces, so that heartbeats too are trimmed in time.
const ENTRY_COST: u64 = 1024;

/// The state that the entries up to one position add up to.
pub(super) struct Replica {
    log: Log,
    users: UserCopy,
    /// The header and the checksum of the last entry that was applied. After a rebuild, only the
    /// position and the checksum are that entry's.
    last: Header,
    checksum: u32,
    /// The parts so far of a piece that spans entries.
    unfinished: Vec<u8>,
    /// How much the stream has grown since it named its latest base.
    growth: u64,
    /// Whether the epoch is known to have begun after a release.
    follows_release: bool,
}

/// The fetching of a base into an emptied cache.
pub(super) struct Rebuild {
    /// The last header of the stream when the rebuild began.
    latest: Header,
    download: Download,
    file: Arc<dyn File>,
    users: Vec<u8>,
}

impl Rebuild {
    pub(super) fn begin(engine: &dyn Engine, disk: &dyn Disk) -> Result<Self, Fault> {
        let latest = Entry::decode(&engine.last()?.ok_or(Fault::Empty)?)?.header;
        Self::of(latest, latest.checkpoints.latest, disk)
    }

    fn of(latest: Header, checkpoint: Checkpoint, disk: &dyn Disk) -> Result<Self, Fault> {
        disk.list()?.iter().try_for_each(|name| disk.remove(name))?;
        let file = Base::create_copy(disk, checkpoint.marker)?;
        Ok(Self { latest, download: Download::new(checkpoint), file, users: Vec::new() })
    }

    /// Fetches one chunk. Returns the replica after the last.
    pub(super) fn step(
        &mut self,
        engine: &dyn Engine,
        disk: &Arc<dyn Disk>,
    ) -> Result<Option<Replica>, Fault> {
        match (self.download.next(engine), self.latest.checkpoints.earlier) {
            (Ok(Some(Chunk::File(offset, bytes))), _) => self.file.write_at(offset, &bytes)?,
            (Ok(Some(Chunk::Users(bytes))), _) => self.users.extend_from_slice(&bytes),
            (Ok(None), _) => return self.open(disk).map(Some),
            (Err(Fault::Base(failed)), Some(earlier)) if failed != earlier.position => {
                *self = Self::of(self.latest, earlier, &**disk)?;
            }
            (Err(fault), _) => return Err(fault),
        }
        Ok(None)
    }

    fn open(&self, disk: &Arc<dyn Disk>) -> Result<Replica, Fault> {
        let Checkpoint { position, entry_checksum, numbering, .. } = self.download.checkpoint();
        let log = Log::open_copy(Arc::clone(disk), numbering)?;
        let mut users = UserCopy::default();
        if !self.users.is_empty() {
            let text = str::from_utf8(&self.users).or(Err(Fault::Base(position)))?;
            users.push(Document::Whole(text.into()));
        }
        let last = Header { position, epoch: 0, releases: false, ..self.latest };
        Ok(Replica {
            log,
            users,
            last,
            checksum: entry_checksum,
            follows_release: false,
            unfinished: Vec::new(),
            growth: 0,
        })
    }
}

impl Replica {
    pub(super) fn position(&self) -> u64 {
        self.last.position
    }

    pub(super) fn epoch(&self) -> u64 {
        self.last.epoch
    }

    pub(super) fn last(&self) -> &Header {
        &self.last
    }

    pub(super) fn users(&self) -> &Documents {
        self.users.documents()
    }

    pub(super) fn log(&self) -> &Log {
        &self.log
    }

    pub(super) fn follows_release(&self) -> bool {
        self.follows_release
    }

    pub(super) fn growth(&self) -> u64 {
        self.growth
    }

    pub(super) fn progress(&self) -> Progress {
        self.log.progress()
    }

    /// The header for the next entry of the same epoch.
    pub(super) fn next_header(&self, writer: u64, stamp: Stamp) -> Header {
        let (position, previous) = (self.position() + 1, self.checksum);
        Header { position, previous, writer, releases: false, stamp, ..self.last }
    }

    /// The broker's clock, for an owner that starts at this reading of the wall clock.
    pub(super) fn resume_clock(&self, unix_millis: u64) -> Stamp {
        // The last owner's wall clock may be a little ahead of this node's.
        let last = self.last.stamp;
        let time = Stamp::resume(Some(last), unix_millis.max(last.unix_millis)).time;
        Stamp { time, unix_millis }
    }

    /// Reads the next entry, if there is one yet. [`Fault::Broken`] may come of a stale read.
    pub(super) fn read_next(&self, engine: &dyn Engine) -> Result<Option<Stored>, Fault> {
        let next = self.position() + 1;
        let found = match engine.read(next)? {
            Some(found) if found.position != next => found,
            found => return Ok(found),
        };
        // A read from a trimmed position skips ahead. The entry that it finds was written before
        // the base that allowed the trim, so only the end of the stream can explain the gap.
        let last = engine.last()?.filter(|last| last.position >= found.position);
        let last = last.ok_or(EngineError::Unavailable("a read of the stream is stale".into()))?;
        let is_covered = Entry::decode(&last)?.header.checkpoints.latest.position >= next;
        Err(if is_covered { Fault::Trimmed } else { Fault::Broken(next, "it is missing") })
    }

    /// Applies what the engine has given as the next entry.
    pub(super) fn apply(&mut self, stored: &Stored) -> Result<(), Fault> {
        self.apply_and_show(stored, |_| {})
    }

    /// Applies it, and calls `show` with the records of each batch that it completes.
    pub(super) fn apply_and_show(
        &mut self,
        stored: &Stored,
        mut show: impl FnMut(&[u8]),
    ) -> Result<(), Fault> {
        let Entry { header, pieces, checksum } = Entry::decode(stored)?;
        let next = self.position() + 1;
        if header.position != next {
            return Err(Fault::Broken(next, "it is missing"));
        } else if header.previous != self.checksum {
            return Err(Fault::Broken(next, "the entry before it is not the one that was read"));
        }
        if header.epoch != self.last.epoch {
            (self.unfinished, self.follows_release) = (Vec::new(), self.last.releases);
        }
        let size: usize = pieces.iter().map(|piece| piece.bytes.len()).sum();
        pieces.into_iter().try_for_each(|piece| self.add(piece, &header, &mut show))?;
        if self.log.commit(header.stamp).room == DiskState::Failing {
            return Err(io::Error::other("it cannot be written").into());
        }
        if header.checkpoints.latest != self.last.checkpoints.latest {
            self.growth = 0;
        }
        self.growth += size as u64 + ENTRY_COST;
        (self.last, self.checksum) = (header, checksum);
        Ok(())
    }

    fn add(
        &mut self,
        Piece { kind, freed, bytes }: Piece<'_>,
        header: &Header,
        show: impl FnOnce(&[u8]),
    ) -> Result<(), Fault> {
        self.unfinished.extend_from_slice(bytes);
        let mut whole = || std::mem::take(&mut self.unfinished);
        let mut text = || String::from_utf8(whole()).ok().map(Arc::from);
        let applied = match kind {
            PieceKind::Part => Some(()),
            PieceKind::Users => text().map(|it| self.users.push(Document::Whole(it))),
            PieceKind::UserChanges => text().map(|it| self.users.push(Document::Changes(it))),
            PieceKind::Records => {
                let records = whole();
                show(&records);
                self.log.append_records(records, freed, header.stamp.time).then_some(())
            }
        };
        applied.ok_or(Fault::Broken(header.position, "the entry's contents make no sense"))
    }

    /// Begins a compaction of the cache or a fold of the users, if one is due.
    pub(super) fn work(&mut self) -> Option<Work> {
        let compaction = self.log.compaction(self.last.stamp).map(|it| Work::Compact(it, None));
        compaction.or_else(|| self.users.begin_fold().map(Work::Fold))
    }

    /// Begins a compaction whose base is for the engine, unless a piece is half applied.
    pub(super) fn checkpoint(&mut self) -> Option<Work> {
        let compaction =
            self.unfinished.is_empty().then(|| self.log.compact_now(self.last.stamp))??;
        let (position, entry_checksum, numbering) =
            (self.position(), self.checksum, self.log.numbering());
        let checkpoint =
            Checkpoint { position, entry_checksum, numbering, ..Checkpoint::default() };
        let coverage = Coverage { epoch: self.epoch(), checkpoint, users: self.users().clone() };
        Some(Work::Compact(compaction, Some(coverage)))
    }

    pub(super) fn end_fold(&mut self, folded: Option<Document>) {
        self.users.end_fold(folded);
    }

    pub(super) fn compacted(&mut self, outcome: Result<Compacted, Fault>) -> Result<(), Fault> {
        outcome.map(|compacted| self.log.compacted(Ok(compacted), self.last.stamp.time))
    }
}

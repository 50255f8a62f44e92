//! A disk in memory that keeps only the promises of [`Disk`] and [`File`], and breaks on request.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use culex::store::{Disk, File};

use super::Dice;

/// What reaches the medium whole or not at all. Smaller than a real sector, so that more tears.
const SECTOR: usize = 128;

/// Each call that changes it is one *step*, at which it can fail or halt.
#[derive(Clone)]
pub(crate) struct FakeDisk(Arc<Mutex<State>>);

/// What has been asked of a disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Wear {
    pub(crate) steps: usize,
    pub(crate) syncs: usize,
    pub(crate) written: usize,
}

#[derive(Default)]
struct State {
    dice: Dice,
    /// How many bytes have been read.
    read: usize,
    inodes: Vec<Inode>,
    names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
    unsynced_names: Vec<Naming>,
    capacity: usize,
    wear: Wear,
    failing: Range<usize>,
    halts_at: Option<usize>,
    unreadable: bool,
    /// How many writes come before the one that is garbled.
    garbles_after: Option<usize>,
}

/// The name that goes and the name that comes, in one step.
type Naming = (Option<String>, Option<(String, usize)>);

#[derive(Default)]
struct Inode {
    cache: Vec<u8>,
    medium: Vec<u8>,
    dirty: Vec<Range<usize>>,
    /// What a failed sync has left in the cache, never to be written.
    doomed: Vec<Range<usize>>,
    allocated: usize,
}

impl FakeDisk {
    pub(crate) fn new(seed: u64) -> Self {
        let state = State { dice: Dice(seed), capacity: 1 << 30, ..State::default() };
        Self(Arc::new(Mutex::new(state)))
    }

    pub(crate) fn wear(&self) -> Wear {
        self.state().wear
    }

    pub(crate) fn bytes_read(&self) -> usize {
        self.state().read
    }

    pub(crate) fn used(&self) -> usize {
        self.state().used()
    }

    pub(crate) fn set_capacity(&self, bytes: usize) {
        self.state().capacity = bytes;
    }

    /// Fails `count` steps, from the one that is `after` steps away.
    pub(crate) fn fail(&self, after: usize, count: usize) {
        let mut state = self.state();
        let first = state.wear.steps + after;
        state.failing = first..first.saturating_add(count);
    }

    /// Changes one byte of the write that is `after` writes away, and reports no error.
    pub(crate) fn garble(&self, after: usize) {
        self.state().garbles_after = Some(after);
    }

    pub(crate) fn set_unreadable(&self, unreadable: bool) {
        self.state().unreadable = unreadable;
    }

    /// Has the process die in the step that is `after` steps away. No later one has any effect.
    pub(crate) fn halt(&self, after: usize) {
        let mut state = self.state();
        state.halts_at = Some(state.wear.steps + after);
    }

    pub(crate) fn has_halted(&self) -> bool {
        self.state().has_halted()
    }

    /// Ends every fault.
    pub(crate) fn mend(&self) {
        let state = &mut *self.state();
        (state.failing, state.halts_at, state.unreadable) = (0..0, None, false);
        (state.capacity, state.garbles_after) = (1 << 30, None);
    }

    /// Drops from the cache what failed syncs have left there.
    pub(crate) fn evict(&self) {
        for Inode { cache, medium, doomed, .. } in &mut self.state().inodes {
            for at in doomed.drain(..).flatten() {
                cache[at] = medium.get(at).copied().unwrap_or(0);
            }
        }
    }

    /// The process has gone, and the cache is as it was.
    pub(crate) fn kill(&self) {
        let mut state = self.state();
        state.halts_at = state.halts_at.filter(|_| !state.has_halted());
    }

    /// Keeps any part of what was not synced.
    pub(crate) fn cut_power(&self) {
        self.kill();
        let State { dice, inodes, names, durable_names, unsynced_names, .. } = &mut *self.state();
        for (gone, come) in unsynced_names.drain(..).filter(|_| dice.one_in(2)) {
            gone.into_iter().for_each(|name| _ = durable_names.remove(&name));
            durable_names.extend(come);
        }
        names.clone_from(durable_names);
        for inode in names.values() {
            let inode = &mut inodes[*inode];
            inode.write_some(dice);
            let unsynced = inode.cache.len() - inode.medium.len();
            inode.medium.resize(inode.medium.len() + dice.below(unsynced + 1), 0);
            inode.cache.clone_from(&inode.medium);
            inode.doomed.clear();
        }
    }

    /// The files that have contents.
    pub(crate) fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let state = self.state();
        let files = state.names.iter().map(|(name, &at)| (name.clone(), &state.inodes[at].cache));
        files.filter(|it| !it.1.is_empty()).map(|(name, bytes)| (name, bytes.clone())).collect()
    }

    /// Gives a file these contents, behind the back of whoever has it open.
    pub(crate) fn put(&self, name: &str, bytes: &[u8]) {
        let state = &mut *self.state();
        let at = *state.names.entry(name.into()).or_insert_with(|| {
            state.inodes.push(Inode::default());
            state.inodes.len() - 1
        });
        state.inodes[at] = Inode { cache: bytes.into(), medium: bytes.into(), ..Inode::default() };
        state.durable_names.insert(name.into(), at);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

impl State {
    fn has_halted(&self) -> bool {
        self.halts_at.is_some_and(|step| self.wear.steps > step)
    }

    fn step(&mut self) -> io::Result<()> {
        let fails = self.failing.contains(&self.wear.steps);
        self.wear.steps += usize::from(!self.has_halted());
        if fails || self.has_halted() {
            Err(io::Error::other("input/output error"))
        } else {
            Ok(())
        }
    }

    fn used(&self) -> usize {
        let inodes = self.names.values().map(|&at| &self.inodes[at]);
        inodes.map(|inode| inode.cache.len().max(inode.allocated)).sum()
    }

    fn free(&self) -> usize {
        self.capacity.saturating_sub(self.used())
    }

    fn unlink(&mut self, name: &str) -> io::Result<usize> {
        self.step()?;
        self.names.remove(name).ok_or(ErrorKind::NotFound.into())
    }
}

impl Inode {
    fn write_back(&mut self, range: Range<usize>) {
        self.medium.resize(self.medium.len().max(range.end), 0);
        self.medium[range.clone()].copy_from_slice(&self.cache[range]);
    }

    /// Writes back none, some or all of the dirty sectors, and gives up on the rest.
    fn write_some(&mut self, dice: &mut Dice) {
        let odds = [1, 2, 10, usize::MAX][dice.below(4)];
        for range in std::mem::take(&mut self.dirty) {
            for start in range.clone().step_by(SECTOR) {
                let sector = start..range.end.min(start + SECTOR);
                if dice.one_in(odds) { self.doomed.push(sector) } else { self.write_back(sector) }
            }
        }
    }
}

impl Disk for FakeDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.state().names.keys().cloned().collect())
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let inode = *self.state().names.get(name).ok_or(ErrorKind::NotFound)?;
        Ok(Arc::new(FakeFile { disk: self.clone(), inode }))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let mut state = self.state();
        state.step()?;
        let inode = state.inodes.len();
        state.inodes.push(Inode::default());
        state.names.insert(name.into(), inode);
        state.unsynced_names.push((None, Some((name.into(), inode))));
        Ok(Arc::new(FakeFile { disk: self.clone(), inode }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.state();
        let inode = state.unlink(from)?;
        state.names.insert(to.into(), inode);
        state.unsynced_names.push((Some(from.into()), Some((to.into(), inode))));
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.state();
        state.unlink(name)?;
        state.unsynced_names.push((Some(name.into()), None));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.state();
        state.step()?;
        state.wear.syncs += 1;
        state.durable_names.clone_from(&state.names);
        state.unsynced_names.clear();
        Ok(())
    }

    fn free_space(&self) -> io::Result<u64> {
        Ok(self.state().free() as u64)
    }
}

struct FakeFile {
    disk: FakeDisk,
    inode: usize,
}

impl File for FakeFile {
    fn size(&self) -> io::Result<u64> {
        let inode = &self.disk.state().inodes[self.inode];
        Ok(inode.cache.len().max(inode.allocated) as u64)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut state = self.disk.state();
        state.read += buffer.len();
        let bytes =
            state.inodes[self.inode].cache.get(offset as usize..offset as usize + buffer.len());
        let bytes = bytes.filter(|_| !state.unreadable);
        buffer.copy_from_slice(bytes.ok_or_else(|| io::Error::other("input/output error"))?);
        Ok(())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let state = &mut *self.disk.state();
        if state.has_halted() {
            return state.step();
        }
        let (outcome, offset) = (state.step(), offset as usize);
        let len = if outcome.is_ok() { bytes.len() } else { state.dice.below(bytes.len() + 1) };
        let len = len.min(state.free());
        let Inode { cache, dirty, .. } = &mut state.inodes[self.inode];
        assert_eq!(offset, cache.len(), "the store only appends");
        cache.extend_from_slice(&bytes[..len]);
        if state.garbles_after == Some(0) && len > 0 {
            cache[offset + state.dice.below(len)] ^= 0x10;
        }
        state.garbles_after = state.garbles_after.and_then(|after| after.checked_sub(1));
        dirty.push(offset..offset + len);
        state.wear.written += len;
        outcome.and(if len < bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) })
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        let mut state = self.disk.state();
        state.step()?;
        if len as usize > state.free() {
            return Err(ErrorKind::StorageFull.into());
        }
        state.inodes[self.inode].allocated = len as usize;
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.disk.state();
        let (outcome, halted) = (state.step(), state.has_halted());
        state.wear.syncs += 1;
        let inode = &mut state.inodes[self.inode];
        if outcome.is_ok() {
            std::mem::take(&mut inode.dirty).into_iter().for_each(|it| inode.write_back(it));
        } else if !halted {
            inode.write_some(&mut state.dice);
        }
        outcome
    }
}

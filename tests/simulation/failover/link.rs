//! One node's way to the engine, and all that can go wrong on it.

use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use culex::cluster::shard::{self, Engine, EngineError, Stored};
use culex::store::Snapshot;

use super::streams::{Streams, View, Write};
use crate::support::{Dice, FIRST_MILLIS, FakeDisk};

/// How a link behaves for a while.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Condition {
    #[default]
    Sound,
    /// One call in this many goes wrong, in any way.
    Flaky(usize),
    /// No call reaches the engine.
    Cut,
    /// Writes land, and their replies are lost.
    Deaf,
    /// Writes time out, and land later or never.
    Slow,
    /// The node's server has lost the others. Its reads stand still, and its writes time out.
    Isolated,
    /// Each read may come from a server that lags.
    Stale,
    /// Each chunk is stored with a wrong byte.
    Corrupting,
}

pub(super) struct Link {
    streams: Arc<Mutex<Streams>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    dice: Dice,
    now: u64,
    condition: Condition,
    until: u64,
    /// The streams when the condition began.
    frozen: View,
    /// How many more writes that are not small get through before the link is cut.
    large_writes_left: Option<usize>,
    is_follower: bool,
    /// What has gone wrong, for the tally.
    mishaps: Vec<&'static str>,
}

enum Fate {
    Answered,
    Lost,
    Unanswered,
    Late,
}

impl Link {
    pub(super) fn new(streams: &Arc<Mutex<Streams>>, seed: u64) -> Self {
        let state = Mutex::new(State { dice: Dice(seed), ..State::default() });
        Self { streams: Arc::clone(streams), state }
    }

    /// A sound link to empty streams, in which it creates a shard.
    pub(super) fn to_new_shard(streams: &Arc<Mutex<Streams>>) -> Self {
        let link = Self::new(streams, 0);
        let empty = Snapshot::read(&FakeDisk::new(0), FIRST_MILLIS).unwrap();
        assert!(shard::create(&link, (&empty, None), Arc::new(FakeDisk::new(0))).unwrap());
        link
    }

    pub(super) fn streams(&self) -> MutexGuard<'_, Streams> {
        self.streams.lock().unwrap()
    }

    pub(super) fn set_condition(&self, condition: Condition, until: u64) {
        let state = &mut *self.state();
        (state.condition, state.until, state.large_writes_left) = (condition, until, None);
        state.frozen = self.streams().view(0);
    }

    /// Cuts the link for some seconds after this many more chunks or full entries, and so in the
    /// middle of a checkpoint or of a batch.
    pub(super) fn cut_after(&self, large_writes: usize) {
        self.state().large_writes_left = Some(large_writes);
    }

    pub(super) fn set_time(&mut self, now: u64) {
        let state = self.state.get_mut().unwrap();
        state.now = now;
        if now >= state.until {
            state.condition = Condition::Sound;
        }
    }

    /// A follower appends nothing but claims, so the engine knows them without reading them.
    pub(super) fn set_follower(&mut self, is_follower: bool) {
        self.state.get_mut().unwrap().is_follower = is_follower;
    }

    pub(super) fn take_mishaps(&mut self) -> impl Iterator<Item = &'static str> {
        self.state.get_mut().unwrap().mishaps.drain(..)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn write(&self, write: Write) -> Result<Option<u64>, EngineError> {
        let (state, mut streams) = (&mut *self.state(), self.streams());
        let fate = state.fate();
        state.count_down(&write);
        match fate {
            Fate::Answered => return Ok(streams.apply(write)),
            Fate::Lost => {}
            Fate::Unanswered => state.mishaps.extend(streams.apply(write).map(|_| "replies lost")),
            Fate::Late => {
                let most = state.dice.pick(&[50, 500, 5000, 15_000]);
                streams.apply_at(state.now + state.dice.below(most) as u64, write);
            }
        }
        Err(timeout())
    }

    fn look<T>(&self, look: impl FnOnce(&Streams, View) -> T) -> Result<T, EngineError> {
        let (state, streams) = (&mut *self.state(), self.streams());
        let is_stale = match state.condition {
            Condition::Cut => return Err(timeout()),
            Condition::Isolated => return Ok(look(&streams, state.frozen)),
            Condition::Flaky(odds) if state.dice.one_in(2 * odds) => return Err(timeout()),
            Condition::Flaky(odds) => state.dice.one_in(odds),
            Condition::Stale => state.dice.one_in(2),
            _ => false,
        };
        let age = if is_stale { state.dice.pick(&[1, 2, 5, 20, 100]) } else { 0 };
        state.mishaps.extend(is_stale.then_some("stale reads"));
        Ok(look(&streams, streams.view(age)))
    }
}

impl State {
    fn fate(&mut self) -> Fate {
        match self.condition {
            Condition::Cut => Fate::Lost,
            Condition::Deaf => Fate::Unanswered,
            Condition::Slow | Condition::Isolated if self.dice.one_in(3) => Fate::Late,
            Condition::Slow | Condition::Isolated => Fate::Lost,
            Condition::Flaky(odds) => match self.dice.below(3 * odds) {
                0 => Fate::Lost,
                1 => Fate::Unanswered,
                2 => Fate::Late,
                _ => Fate::Answered,
            },
            _ => Fate::Answered,
        }
    }

    fn count_down(&mut self, write: &Write) {
        let mishap = match write {
            Write::Append { entry, .. } if entry.len() > 512 * 1024 => "cuts within a batch",
            Write::Chunk { .. } => "cuts within a checkpoint",
            _ => return,
        };
        if self.large_writes_left == Some(1) {
            (self.condition, self.until) = (Condition::Cut, self.now + 5000);
            self.mishaps.push(mishap);
        }
        self.large_writes_left = self.large_writes_left.and_then(|left| left.checked_sub(1));
    }
}

fn timeout() -> EngineError {
    EngineError::Unavailable("the call has timed out".into())
}

impl Engine for Link {
    fn append(&self, after: u64, entry: Bytes) -> Result<bool, EngineError> {
        let is_claim = self.state().is_follower;
        Ok(self.write(Write::Append { after, entry, is_claim })?.is_some())
    }

    fn read(&self, position: u64) -> Result<Option<Stored>, EngineError> {
        let found = self.look(|streams, view| streams.read(view, position))?;
        if found.as_ref().is_some_and(|it| it.position > position) {
            self.state().mishaps.push("reads that skip ahead");
        }
        Ok(found)
    }

    fn last(&self) -> Result<Option<Stored>, EngineError> {
        self.look(Streams::last)
    }

    fn trim(&self, position: u64) -> Result<(), EngineError> {
        self.write(Write::Trim(position)).map(drop)
    }

    fn put_chunk(&self, base: u64, index: u64, mut bytes: Bytes) -> Result<u64, EngineError> {
        let mut state = self.state();
        if state.condition == Condition::Corrupting {
            let mut corrupted = bytes.to_vec();
            corrupted[state.dice.below(bytes.len())] ^= 0x10;
            bytes = corrupted.into();
            state.mishaps.push("chunks corrupted");
        }
        drop(state);
        Ok(self.write(Write::Chunk { base, index, bytes })?.expect("no chunk is refused"))
    }

    fn chunk(&self, base: u64, index: u64) -> Result<Option<Bytes>, EngineError> {
        self.look(|streams, view| streams.chunk(view, (base, index)))
    }

    fn trim_chunks(&self, position: u64) -> Result<(), EngineError> {
        self.write(Write::TrimChunks(position)).map(drop)
    }
}

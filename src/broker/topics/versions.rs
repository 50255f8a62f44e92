//! The versions by which the shards of a cluster agree on each topic's retained message.
//!
//! Whatever a shard stores as a retained message, or as its deletion, is in a block for every
//! other shard, and the highest version wins everywhere. A version is needed only until no lower
//! one can still arrive. So each shard *marks* its blocks with a time below all that it will yet
//! send, and the lowest mark, the *horizon*, says which versions can be forgotten.
//!
//! A QoS 0 message is shown before it is stored, on its own shard and on those that it reaches. Its
//! own shard stores it in the next pass. If that shard has crashed instead, the others do so.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use crate::journal::Journal;
use crate::journal::record::{Record, RetainedVersion};
use crate::shards::ShardId;
use crate::time::Time;
use crate::topic::TopicName;

/// With the append that follows, a change at QoS 0 is stored within a second.
const PASS_INTERVAL: Duration = Duration::from_millis(800);
/// How long a shard waits for a block with a message that has reached it at QoS 0.
const ADOPTION: Duration = Duration::from_secs(5);
/// The memory of one version, beyond its topic.
const OVERHEAD: usize = 112;

pub(crate) struct Versions {
    /// The highest time that this shard has seen, with its own number and epoch.
    clock: RetainedVersion,
    marked: u64,
    horizon: u64,
    recent: BTreeMap<Box<[u8]>, Recent>,
    bytes: usize,
    next_pass: Time,
    pass: Option<Pass>,
    /// The clock at the start of the last pass. A mark lags by this much, so that it seldom rules
    /// out a QoS 0 message that is on its way.
    next_mark: u64,
}

/// A topic that is not here has a version below the horizon.
#[derive(Default)]
struct Recent {
    /// The version in memory, and that in the journal, which is never higher.
    shown: RetainedVersion,
    saved: RetainedVersion,
    /// When the two were last the same, or `saved` rose.
    since: Time,
}

struct Pass {
    cursor: Box<[u8]>,
    /// Below each version that the pass has left unsaved.
    mark: u64,
}

/// Where a change to a topic takes effect.
#[derive(Clone, Copy)]
pub(crate) struct Effect {
    pub(crate) shows: bool,
    pub(crate) saves: bool,
}

/// What one step of a pass asks for.
pub(crate) enum PassStep {
    /// Store this topic's retained message, and send it to the other shards.
    Save(Box<[u8]>, RetainedVersion),
    /// Send the other shards this mark.
    Mark(u64),
}

impl Versions {
    pub(crate) fn new(shard: ShardId, epoch: u64) -> Self {
        Self {
            clock: RetainedVersion { time: 0, shard, epoch },
            marked: 0,
            horizon: 0,
            recent: BTreeMap::new(),
            bytes: 0,
            next_pass: Time::ZERO,
            pass: None,
            next_mark: 0,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// A version above all that this shard has seen.
    pub(crate) fn next(&mut self, unix_millis: u64) -> RetainedVersion {
        self.clock.time = self.clock.time.saturating_add(1).max(unix_millis << 10);
        self.clock
    }

    /// Notes a change, which `is_durable` if it is in a block.
    pub(crate) fn change(
        &mut self,
        topic: TopicName<'_>,
        (version, is_durable): (RetainedVersion, bool),
        now: Time,
    ) -> Effect {
        // This shard could not store a version that it has marked as past, should it come to that.
        if !is_durable && version.time <= self.marked.max(self.horizon) {
            return Effect { shows: false, saves: false };
        }
        self.clock.time = self.clock.time.max(version.time);
        if let Some(pass) = self.pass.as_mut().filter(|_| !is_durable) {
            pass.mark = pass.mark.min(version.time - 1);
        }
        let recent = self.entry(topic);
        let (shows, saves) = (version > recent.shown, is_durable && version > recent.saved);
        if saves || recent.shown == recent.saved {
            recent.since = now;
        }
        recent.shown = recent.shown.max(version);
        if saves {
            recent.saved = version;
        }
        Effect { shows, saves }
    }

    fn entry(&mut self, topic: TopicName<'_>) -> &mut Recent {
        let name = topic.as_bytes();
        if !self.recent.contains_key(name) {
            self.bytes += OVERHEAD + name.len();
            self.recent.insert(name.into(), Recent::default());
        }
        self.recent.get_mut(name).expect("it has just been inserted")
    }

    pub(crate) fn restore_horizon(&mut self, marked: u64, horizon: u64) {
        (self.marked, self.horizon) = (marked, horizon);
        self.clock.time = self.clock.time.max(marked).max(horizon);
    }

    /// When [`step`](Self::step) has work.
    #[inline]
    pub(crate) fn deadline(&self) -> Time {
        match self.pass {
            Some(_) => Time::ZERO,
            None if self.recent.is_empty() && self.marked >= self.clock.time => Time::NEVER,
            None => self.next_pass,
        }
    }

    /// Begins a pass, unless one is under way. `horizon` is the lowest of the other shards' marks.
    pub(crate) fn begin_pass(&mut self, horizon: u64, journal: &mut Journal) {
        if self.pass.is_none() {
            let mark = std::mem::replace(&mut self.next_mark, self.clock.time);
            self.pass = Some(Pass { cursor: Box::default(), mark });
            self.log_horizon((self.marked, horizon), journal);
        }
    }

    /// Looks at the next topic of the pass. Unless the channels have `room`, none is saved.
    pub(crate) fn step(
        &mut self,
        room: bool,
        journal: &mut Journal,
        now: Time,
    ) -> Option<PassStep> {
        let pass = self.pass.as_mut()?;
        let mut later = self.recent.range_mut::<[u8], _>((Excluded(&*pass.cursor), Unbounded));
        let Some((topic, recent)) = later.next() else {
            let (mark, before) = (pass.mark, self.marked);
            (self.pass, self.next_pass) = (None, now + PASS_INTERVAL);
            self.log_horizon((mark, self.horizon), journal);
            return (mark > before).then_some(PassStep::Mark(mark));
        };
        pass.cursor.clone_from(topic);
        let is_due = recent.shown.shard == self.clock.shard || now >= recent.since + ADOPTION;
        if recent.shown == recent.saved {
            if recent.saved.time <= self.horizon {
                self.bytes -= OVERHEAD + pass.cursor.len();
                self.recent.remove(&pass.cursor);
            }
        } else if is_due && room {
            recent.saved = recent.shown;
            return Some(PassStep::Save(pass.cursor.clone(), recent.saved));
        } else {
            pass.mark = pass.mark.min(recent.shown.time - 1);
        }
        None
    }

    pub(crate) fn is_in_pass(&self) -> bool {
        self.pass.is_some()
    }

    fn log_horizon(&mut self, (marked, horizon): (u64, u64), journal: &mut Journal) {
        if marked > self.marked || horizon > self.horizon {
            self.restore_horizon(marked.max(self.marked), horizon.max(self.horizon));
            journal.append(&Record::Horizon { marked: self.marked, horizon: self.horizon });
        }
    }
}

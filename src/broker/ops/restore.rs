//! Giving a new broker the state that a store has kept.

use crate::broker::base::{DropReason, LossBound};
use crate::broker::mqtt::Handler;
use crate::broker::sessions::Restoration;
use crate::journal::record::{Key, Record};
use crate::journal::{Progress, Resumption};

/// Fills a broker that has its listeners and no client yet.
///
/// A restorer takes records that only add: all sessions and subscriptions first, then the rest. A
/// message comes just before it is retained, or at any time before it is in flight. A message that
/// only waits is not given at all: it is [loaded](crate::journal::Load) when its turn nears.
pub struct Restorer<'a> {
    core: Handler<'a>,
    restoration: Restoration,
}

impl<'a> Restorer<'a> {
    pub(in crate::broker) fn new(core: Handler<'a>, resumption: Resumption) -> Self {
        core.cx.journal.resume(resumption);
        if core.sessions.peers().is_some() {
            core.cx.journal.reserve_channel_keys();
        }
        Self { core, restoration: Restoration::default() }
    }

    /// Applies one record. A record that names what is not there, as after damage, is passed over.
    pub fn apply(&mut self, record: Record<'_>) -> Option<()> {
        let Handler { cx, topics, sessions, .. } = &mut self.core;
        self.restoration.apply(cx, topics, sessions, record)
    }

    /// Counts messages that have expired while the broker was down.
    pub fn count_expired(&mut self, key: Key, count: u64) {
        self.restoration.count_expired(&mut self.core.cx, self.core.sessions, key, count);
    }

    /// Counts the stretches of the store that could not be read, and the `retained` messages that
    /// are lost. A queued message is counted as dropped only if its queue is found to lack it.
    pub fn count_damage(&mut self, stretches: usize, loss: LossBound, retained: u64) {
        let counters = &mut *self.core.cx.counters;
        counters.damaged_stretches += stretches as u64;
        counters.damage_loss = loss;
        counters.dropped[DropReason::Damaged] += retained;
    }

    /// Ends a stored queue of about this size that nobody is left to take.
    pub fn discard(&mut self, key: Key, bytes: usize) {
        self.core.cx.journal.log_end(Some(key), bytes);
    }

    /// Starts the clocks. Wills that are due are published, and sessions that are over end.
    pub fn finish(self, progress: Progress) {
        let Self { mut core, restoration } = self;
        core.cx.journal.advance(progress);
        for id in restoration.finish(&mut core.cx, core.sessions) {
            core.operation(|core| {
                core.sessions.start_restored(&mut core.cx, core.topics, id, core.router)
            });
        }
        core.seal();
    }
}

//! The sessions' background work. Each kind has a deadline, and is done in bounded steps.

use super::Sessions;
use super::offline::WillPublisher;
use crate::broker::base::BacklogId;
use crate::broker::context::Context;
use crate::broker::topics::Topics;
use crate::journal::{Journal, Loaded};
use crate::time::Time;

impl Sessions {
    /// When the first of the chores here is due.
    #[inline]
    pub(crate) fn deadline(&self, journal: &Journal) -> Time {
        if self.is_reaping() {
            return Time::ZERO;
        }
        let store = self.loads.deadline().min(self.misses_deadline(journal));
        let peers = self.peers().map_or(Time::NEVER, |it| Self::peers_deadline(it, journal));
        self.timer_deadline().min(self.reclaim_deadline()).min(store).min(peers)
    }

    #[inline]
    pub(crate) fn timer_deadline(&self) -> Time {
        let (session, backlog) = (self.all.sessions.first_timer(), self.all.backlogs.first_timer());
        session.map_or(Time::NEVER, |it| it.0).min(backlog.map_or(Time::NEVER, |it| it.0))
    }

    /// Does what the earliest timer of a session or a backlog was set for.
    pub(crate) fn fire_timer(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        wills: &mut impl WillPublisher,
    ) {
        match (self.all.sessions.first_timer(), self.all.backlogs.first_timer()) {
            (Some((at, id)), backlog) if backlog.is_none_or(|it| at <= it.0) => {
                self.age(cx, topics, id, wills);
            }
            (_, Some((_, id))) => self.expire_messages(cx, id),
            _ => {}
        }
    }

    fn expire_messages(&mut self, cx: &mut Context<'_>, id: BacklogId) {
        let recipient = self.all.backlogs[id].recipient;
        self.all.drop_expired(cx, id);
        self.loads.want_sweep(&mut self.all.backlogs, id, cx.now);
        self.all.close_backlog_if_empty(recipient);
        self.all.wake_readers(cx, recipient);
    }

    /// Whether [`reap_next`](Self::reap_next) has work.
    #[inline]
    pub(crate) fn is_reaping(&self) -> bool {
        !self.reaper.is_idle()
    }

    /// Frees a little of what has ended.
    pub(crate) fn reap_next(&mut self, cx: &mut Context<'_>, topics: &mut Topics) {
        let (reaper, mut parts) = self.reaping(topics);
        reaper.free_next(&mut parts, cx);
    }

    #[inline]
    pub(crate) fn reclaim_deadline(&self) -> Time {
        self.reclaims.deadline()
    }

    /// Gives the messages of one offline member back to its groups.
    pub(crate) fn reclaim_next(&mut self, cx: &mut Context<'_>) {
        self.reclaims.reclaim_next(&mut self.all, cx);
    }

    #[inline]
    pub(crate) fn misses_deadline(&self, journal: &Journal) -> Time {
        self.all.unsaved_misses.deadline(journal)
    }

    pub(crate) fn has_unsaved_misses(&self) -> bool {
        !self.all.unsaved_misses.is_empty()
    }

    /// Journals one recipient's counts of missed messages.
    pub(crate) fn save_next_misses(&mut self, cx: &mut Context<'_>) {
        self.all.save_next_misses(cx);
    }

    /// Asks the store for the messages that readers will soon need.
    pub(crate) fn request_loads(&mut self, cx: &mut Context<'_>) {
        self.loads.advance(&mut self.all, cx);
    }

    /// Puts what the store has read in its backlog, and wakes the readers.
    pub(crate) fn finish_load(&mut self, cx: &mut Context<'_>, loaded: &Loaded) {
        let Some(id) = self.loads.finish(&mut self.all, cx, loaded) else { return };
        let recipient = self.all.backlogs[id].recipient;
        self.finish_eviction(cx, id);
        self.all.wake_readers(cx, recipient);
        self.all.close_backlog_if_empty(recipient);
    }
}

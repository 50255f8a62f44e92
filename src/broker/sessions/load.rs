//! Reading backlogs back from the store, ahead of their readers.
//!
//! When a fleet comes back, its devices wait for memory. Short backlogs go first. The others start
//! with small loads too, and then take turns at loads that are large enough to be cheap. If memory
//! stops coming back, each reader that holds none still gets a small load, so that readers that are
//! stuck starve nobody.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use log::error;

use super::backlog::Backlogs;
use super::queue::{LoadAnswer, SharedCopies};
use super::recipients::Recipients;
use crate::broker::base::{BacklogId, DropReason, Fuel, Recipient, SMALL};
use crate::broker::context::Context;
use crate::journal::{Journal, Load, LoadSource, Loaded};
use crate::time::{Throttle, Time};

/// How much of one backlog is kept in memory ahead of its reader.
const AHEAD: usize = 2 * 1024 * 1024;
/// The most that one load takes, unless it is one message.
const LOAD: usize = 256 * 1024;
/// The factor by which a reader's loads grow until they are that large.
const GROWTH: usize = 16;
/// How much may be on its way from the store, which bounds the work when it arrives.
const UNDER_WAY: usize = 2 * 1024 * 1024;
/// A backlog up to this size does not wait behind larger ones.
const SHORT: usize = 16 * 1024;
/// With more long backlogs than this in line, the next waits until there is memory for a full load.
const CROWD: usize = 16;
/// The longest that a backlog waits for that memory.
const PATIENCE: Duration = Duration::from_millis(200);
/// How long to wait for memory, or for messages to become durable.
const PAUSE: Duration = Duration::from_millis(5);
/// Sweeps read at most this many items in a millisecond, which leaves the store to its readers.
const SWEEP_RATE: usize = 2048;

/// The backlogs that are in line for the store. Some may have gone.
#[derive(Default)]
pub(super) struct Loads {
    short: VecDeque<BacklogId>,
    long: VecDeque<BacklogId>,
    /// The backlogs that had to wait, and ask again when the pause is over.
    paused: Vec<BacklogId>,
    not_before: Time,
    /// When there last was memory for a full load.
    last_ample: Time,
    sweeps: VecDeque<BacklogId>,
    /// The one step of a sweep that is under way, and when the next may begin.
    sweeping: Option<u64>,
    next_sweep: Time,
    /// The backlog and the size of each load that the store has yet to answer.
    under_way: BTreeMap<u64, (BacklogId, usize)>,
    /// The sum of those sizes.
    bytes: usize,
    last_id: u64,
    last_answer: Option<Time>,
    copies: SharedCopies,
    /// The memory in use when a large message was last read past the budget, and until when that
    /// counts.
    overdraft: (usize, Time),
    warning: Throttle,
}

/// What became of a backlog's turn at the store.
#[derive(PartialEq, Eq)]
enum LoadTurn {
    Asked,
    /// The backlog must ask again after a pause.
    Later,
    /// The backlog needs nothing now. Its reader's next step has it ask again.
    NotNeeded,
}

/// Getting in line.
impl Loads {
    /// Has a backlog read back, if its reader is nearing what is on disk only.
    #[inline]
    pub(super) fn want(&mut self, backlogs: &mut Backlogs, cx: &Context<'_>, id: BacklogId) {
        let backlog = &backlogs[id];
        if !backlog.wants_load && backlog.reliable.next_to_load(reach(cx)).is_some() {
            self.line_up(backlogs, id);
        }
    }

    /// Has the first items of a spool read, so that they can be dropped.
    pub(super) fn want_refill(&mut self, backlogs: &mut Backlogs, id: BacklogId) {
        if !backlogs[id].wants_load {
            self.line_up(backlogs, id);
        }
    }

    /// Has a backlog's spool searched for expired messages, if it may have any.
    pub(super) fn want_sweep(&mut self, backlogs: &mut Backlogs, id: BacklogId, now: Time) {
        let backlog = &mut backlogs[id];
        if backlog.reliable.needs_sweep(now) && !std::mem::replace(&mut backlog.wants_sweep, true) {
            self.sweeps.push_back(id);
        }
    }

    fn line_up(&mut self, backlogs: &mut Backlogs, id: BacklogId) {
        let backlog = &mut backlogs[id];
        let is_short = backlog.reliable.bytes() <= SHORT || backlog.eviction.is_some();
        if is_short { &mut self.short } else { &mut self.long }.push_back(id);
        (backlog.wants_load, self.not_before) = (true, Time::ZERO);
    }

    /// When [`advance`](Self::advance) next has work.
    #[inline]
    pub(super) fn deadline(&self) -> Time {
        let cannot_sweep = self.sweeps.is_empty() || self.sweeping.is_some();
        let sweep = if cannot_sweep { Time::NEVER } else { self.next_sweep };
        let is_idle = self.short.is_empty() && self.long.is_empty() && self.paused.is_empty();
        sweep.min(if is_idle || self.bytes >= UNDER_WAY { Time::NEVER } else { self.not_before })
    }

    /// Whether the store has answered a load in the last `period`.
    #[inline]
    pub(super) fn answered_within(&self, period: Duration, now: Time) -> bool {
        self.last_answer.is_some_and(|at| now < at + period)
    }

    /// Panics unless each backlog that wants the store is in line for it.
    pub(super) fn check_invariants(&self, backlogs: &Backlogs) {
        let sizes = self.under_way.values().map(|&(_, bytes)| bytes);
        assert_eq!(self.bytes, sizes.sum::<usize>(), "the loads under way");
        let lines = self.short.iter().chain(&self.long).chain(&self.paused);
        let in_line: std::collections::BTreeSet<_> = lines.collect();
        for (id, backlog) in backlogs.iter() {
            assert!(!backlog.wants_load || in_line.contains(&id), "{id:?} is never loaded");
            assert!(!backlog.wants_sweep || self.sweeps.contains(&id), "{id:?} is never swept");
        }
    }
}

/// Asking the store.
impl Loads {
    /// Asks the store for what the backlogs in line want, as far as there is room.
    pub(super) fn advance(&mut self, all: &mut Recipients, cx: &mut Context<'_>) {
        self.sweep(&mut all.backlogs, cx);
        if self.not_before > cx.now {
            return;
        }
        let wants_load =
            |all: &Recipients, id| all.backlogs.get(id).is_some_and(|it| it.wants_load);
        for id in std::mem::take(&mut self.paused) {
            if wants_load(all, id) {
                self.line_up(&mut all.backlogs, id);
            }
        }
        let full_load = LOAD.min(cx.settings.queue_budget / 16);
        while self.bytes < UNDER_WAY && !cx.fuel.is_spent() {
            let is_ample = cx.budget.headroom() >= self.bytes + full_load;
            if is_ample {
                self.last_ample = cx.now;
            }
            let may_go =
                is_ample || self.long.len() <= CROWD || cx.now.since(self.last_ample) >= PATIENCE;
            let Some(id) = self.short.pop_front().or_else(|| may_go.then(|| self.next_long())?)
            else {
                return self.not_before = cx.now + PAUSE;
            };
            cx.fuel.spend(Fuel::UPDATE);
            if wants_load(all, id) {
                match self.take_turn(all, cx, id, full_load) {
                    LoadTurn::Later => self.paused.push(id),
                    LoadTurn::Asked | LoadTurn::NotNeeded => all.backlogs[id].wants_load = false,
                }
            }
        }
    }

    /// Serving the newest every other time keeps a crowd from holding up one who comes after it.
    fn next_long(&mut self) -> Option<BacklogId> {
        if self.last_id.is_multiple_of(2) { self.long.pop_front() } else { self.long.pop_back() }
    }

    fn take_turn(
        &mut self,
        all: &mut Recipients,
        cx: &mut Context<'_>,
        id: BacklogId,
        full_load: usize,
    ) -> LoadTurn {
        let (backlog, load) = (&all.backlogs[id], self.last_id + 1);
        let (recipient, durable) = (backlog.recipient, cx.journal.readable_to());
        let is_evicting = backlog.eviction.is_some();
        // What leaves a spool is written again, and those records must not pile up in memory.
        if cx.journal.lags_by(cx.settings.queue_budget) {
            return LoadTurn::Later;
        } else if is_evicting && backlog.reliable.has_spool() && all.queue_key(recipient).is_some()
        {
            let items = (cx.budget.headroom() / all.backlogs.len() / 64).clamp(8, 1024);
            let source = all.backlogs[id].reliable.begin_refill(load, items, durable);
            return self.ask(cx.journal, id, source, 64 * items);
        }
        let block = backlog.reliable.next_to_load(reach(cx));
        let Some(block) = block.filter(|_| all.is_online(recipient) || is_evicting) else {
            return LoadTurn::NotNeeded;
        };
        let in_flight = match recipient {
            Recipient::Session(id) => all.sessions[id].in_flight.copy_bytes(),
            Recipient::Group(_) | Recipient::Channel(_) => 0,
        };
        let held = if is_evicting { 0 } else { in_flight + backlog.unacked_bytes() + block.ahead };
        let room = cx.budget.room_for(true).saturating_sub(self.bytes + held);
        let least = if held == 0 { SMALL } else { 0 };
        // A reader earns more by taking what it was given, so a crowd that takes nothing holds
        // little.
        let first = cx.budget.headroom() / 2 / all.backlogs.len();
        let earned = if held == 0 { GROWTH * backlog.last_load } else { backlog.last_load };
        let (wanted, queued) = (full_load.min(first.max(earned)), backlog.reliable.bytes());
        if held > 0
            && (wanted < full_load || room < block.first_size.max(full_load.min(queued) / 4))
        {
            return LoadTurn::NotNeeded;
        } else if block.first_size > room.max(least) && !self.may_overdraw(cx) {
            return LoadTurn::Later;
        }
        let bytes = wanted.min(room.max(least)).min(queued).max(block.first_size).max(1);
        let backlog = &mut all.backlogs[id];
        backlog.last_load = wanted.max(block.first_size);
        let source = backlog.reliable.begin_load(block, load, bytes, (cx.now, durable));
        self.ask(cx.journal, id, source, bytes)
    }

    /// Whether a message may be read that its reader has no room for. What exhausts the budget may
    /// be waiting behind that message, so one message at a time is read past the budget: the next
    /// when that memory has come back, or when its reader has had its time.
    fn may_overdraw(&mut self, cx: &Context<'_>) -> bool {
        let (used, (level, until)) = (cx.budget.queued().used(), self.overdraft);
        if used + self.bytes < cx.settings.queue_budget {
            return true;
        }
        let is_allowed = self.under_way.is_empty() && (used <= level || until <= cx.now);
        if is_allowed {
            self.overdraft = (used, cx.now + cx.settings.stall_timeout);
        }
        is_allowed
    }

    /// Sends off a load that is numbered one above the last, unless its source is not durable yet.
    fn ask(
        &mut self,
        journal: &mut Journal,
        id: BacklogId,
        source: Option<LoadSource>,
        bytes: usize,
    ) -> LoadTurn {
        let Some(source) = source else { return LoadTurn::Later };
        self.last_id += 1;
        self.under_way.insert(self.last_id, (id, bytes));
        self.bytes += bytes;
        journal.request_load(Load { id: self.last_id, source });
        LoadTurn::Asked
    }

    fn sweep(&mut self, backlogs: &mut Backlogs, cx: &mut Context<'_>) {
        while self.sweeping.is_none() && self.next_sweep <= cx.now && !cx.fuel.is_spent() {
            let Some(id) = self.sweeps.pop_front() else { return };
            cx.fuel.spend(Fuel::UPDATE);
            if backlogs.get(id).is_none() {
                continue;
            }
            let (backlog, load) = (&mut backlogs[id], self.last_id + 1);
            backlog.wants_sweep = false;
            if !backlog.reliable.needs_sweep(cx.now) || cx.journal.is_overrun() {
                continue;
            }
            let source = backlog.reliable.begin_sweep(load, cx.now, cx.journal.readable_to());
            if self.ask(cx.journal, id, source, 0) == LoadTurn::Asked {
                self.sweeping = Some(load);
            } else {
                self.want_sweep(backlogs, id, cx.now);
                self.next_sweep = cx.now + 20 * PAUSE;
            }
        }
    }

    /// Puts what the store has read in its place. Returns the backlog, unless that has gone.
    pub(super) fn finish(
        &mut self,
        all: &mut Recipients,
        cx: &mut Context<'_>,
        loaded: &Loaded,
    ) -> Option<BacklogId> {
        let (id, bytes) = self.under_way.remove(&loaded.id)?;
        let now = cx.now;
        (self.bytes, self.last_answer) = (self.bytes - bytes, Some(now));
        if self.sweeping.take_if(|load| *load == loaded.id).is_some() {
            self.next_sweep = now + Duration::from_millis((loaded.items.len() / SWEEP_RATE) as u64);
        }
        let recipient = all.backlogs.get(id)?.recipient;
        let (copies, queue_key) = (&mut self.copies, all.queue_key(recipient));
        let answer = LoadAnswer { loaded, copies, journal: cx.journal, now, queue_key };
        let outcome = all.backlogs[id].reliable.end_load(answer);
        all.count_expired(cx, recipient, [0, outcome.expired]);
        all.miss(cx, recipient, DropReason::Damaged, outcome.damaged);
        if outcome.damaged > 0 && self.warning.allows(now) {
            let (lost, name) = (outcome.damaged, all.name(recipient));
            error!("The store is damaged: {lost} messages queued for {name} are lost.");
        }
        if outcome.is_sweeping {
            self.want_sweep(&mut all.backlogs, id, now);
        }
        Some(id)
    }
}

/// How far ahead of its reader a backlog is read. Under a budget that is filling, a backlog gets
/// only the block that its reader needs next.
fn reach(cx: &Context<'_>) -> usize {
    if cx.budget.is_half_used() { 0 } else { AHEAD.min(cx.settings.queue_budget / 16) }
}

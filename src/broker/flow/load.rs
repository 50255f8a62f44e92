//! Reading backlogs back from the store, ahead of their readers.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use log::error;

use crate::broker::backlog::BacklogId;
use crate::broker::fuel::Fuel;
use crate::broker::hub::Hub;
use crate::broker::journal::Load;
use crate::broker::message::Message;
use crate::broker::stats::DropReason;
use crate::broker::time::Throttle;
use crate::broker::{Broker, Time};

/// How much of one backlog is kept in memory ahead of its reader.
const AHEAD: usize = 2 * 1024 * 1024;
/// How much may be on its way from the store, which bounds the work when it arrives.
const UNDER_WAY: usize = 2 * 1024 * 1024;
/// How long to wait for memory, or for messages to become durable.
const PAUSE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(crate) struct Loads {
    /// The backlogs that asked, in turn. Some may have gone.
    wanted: VecDeque<BacklogId>,
    /// Each load's backlog and size.
    under_way: BTreeMap<u64, (BacklogId, usize)>,
    bytes: usize,
    last_id: u64,
    not_before: Time,
    /// What was in use when a block was last read past an exhausted budget, and until when that
    /// counts.
    overdraft: (usize, Time),
    warning: Throttle,
}

impl Loads {
    #[inline]
    pub(crate) fn deadline(&self) -> Time {
        if self.wanted.is_empty() || self.bytes >= UNDER_WAY {
            Time::NEVER
        } else {
            self.not_before
        }
    }
}

/// Under a budget that is filling, a backlog gets only the block that its reader needs next.
fn ahead(hub: &Hub) -> usize {
    if hub.budget.is_full_for(0) { 0 } else { AHEAD.min(hub.settings.queue_budget / 16) }
}

/// What exhausts the budget may be waiting behind messages that are on disk only, and then nothing
/// would ever be freed. So one block at a time is read past it: the next when that memory has come
/// back, or when its reader has had its time.
fn has_memory(hub: &Hub) -> bool {
    let (level, until) = hub.loads.overdraft;
    let is_repaid = hub.budget.queued.used() <= level || until <= hub.now;
    !hub.budget.is_exhausted() || hub.loads.under_way.is_empty() && is_repaid
}

/// Has a backlog read back, if its reader is nearing what is on disk only.
#[inline]
pub(crate) fn want(hub: &mut Hub, id: BacklogId) {
    let ahead = ahead(hub);
    let backlog = &mut hub.backlogs[id];
    if !backlog.wants_load && backlog.reliable.next_to_load(ahead).is_some() {
        backlog.wants_load = true;
        hub.loads.wanted.push_back(id);
        hub.loads.not_before = Time::ZERO;
    }
}

/// Asks the store for one block of each backlog that wants one, as far as there is room.
pub(crate) fn advance(Broker { hub, .. }: &mut Broker) {
    let mut waiting = 0;
    while hub.loads.deadline() <= hub.now && !hub.fuel.is_spent() {
        if waiting == hub.loads.wanted.len() || !has_memory(hub) {
            hub.loads.not_before = hub.now + PAUSE;
            return;
        }
        let Some(id) = hub.loads.wanted.pop_front() else { return };
        hub.fuel.spend(Fuel::UPDATE);
        let Some(backlog) = hub.backlogs.get(id) else { continue };
        let block =
            backlog.reliable.next_to_load(ahead(hub)).filter(|_| hub.is_online(backlog.holder));
        let block = block.map(|(at, sequences)| (at, sequences.collect::<Vec<_>>()));
        match block {
            Some((_, sequences)) if !sequences.iter().all(|&it| hub.journal.has_stored(it)) => {
                waiting += 1;
                hub.loads.wanted.push_back(id);
            }
            Some((at, mut sequences)) => {
                let loads = &mut hub.loads;
                if hub.budget.is_exhausted() {
                    loads.overdraft =
                        (hub.budget.queued.used(), hub.now + hub.settings.stall_timeout);
                }
                loads.last_id += 1;
                let bytes = hub.backlogs[id].reliable.begin_load(at, loads.last_id);
                loads.under_way.insert(loads.last_id, (id, bytes));
                loads.bytes += bytes;
                loads.wanted.push_back(id);
                sequences.dedup();
                hub.journal.ask_for(Load { id: loads.last_id, sequences });
            }
            None => hub.backlogs[id].wants_load = false,
        }
    }
}

/// Puts what the store has read in its place, and wakes the readers.
pub(crate) fn finish(hub: &mut Hub, load: u64, messages: &[Message]) {
    let Some((id, bytes)) = hub.loads.under_way.remove(&load) else { return };
    hub.loads.bytes -= bytes;
    let Some(holder) = hub.backlogs.get(id).map(|backlog| backlog.holder) else { return };
    let (mut lost, soon) = (0, hub.now.plus_seconds(1));
    hub.backlogs[id].reliable.end_load(load, messages, |remnant, expires| {
        // Compaction leaves out what has expired, and the queue knows that only to the second.
        let reason = if expires <= soon { DropReason::Expired } else { DropReason::Damaged };
        hub.counters.dropped[reason] += 1;
        lost += usize::from(reason == DropReason::Damaged);
        hub.journal.unqueue(remnant.account, remnant.sequence, remnant.size);
    });
    if lost > 0 && hub.loads.warning.allows(hub.now) {
        error!("The store is damaged: {lost} messages queued for {} are lost.", hub.name(holder));
    }
    hub.wake_readers(holder);
    hub.close_backlog_if_empty(holder);
}

//! Looking over the whole broker: its figures and its events.

use std::cell::Cell;

use super::Inspector;
use crate::broker::base::{Counters, Event, Meter, Usage};
use crate::broker::context::Resources;
use crate::journal::{DiskState, Ticket};

/// A broker's figures at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Stats {
    /// Totals since the start.
    pub counters: Counters,
    /// What the broker holds, without its own retained figures.
    pub usage: Usage,
    /// Each memory budget's setting, with the bytes that are used and those that may be.
    pub budgets: [(&'static str, usize, usize); 6],
    /// What more the store can take, if there is one.
    pub store: Option<DiskState>,
    /// The size of the store's files, and how much larger they may get, if there is one.
    pub disk: Option<(u64, u64)>,
}

impl Inspector<'_> {
    /// Whether the store has this batch.
    pub fn is_durable(self, ticket: Ticket) -> bool {
        self.resources.journal.is_durable(ticket)
    }

    pub(in crate::broker) fn counters(self) -> Counters {
        let (sent, bytes_sent) = self.connections.sent();
        Counters { sent, bytes_sent, ..*self.counters }
    }

    pub(in crate::broker) fn usage(self) -> Usage {
        let (Self { topics, sessions, connections, .. }, budget) = (self, self.resources.budget);
        let (groups, memberships) = sessions.groups().counts();
        let meters = [budget.queued(), budget.wills(), budget.qos0()];
        let count = |dial: fn(&Meter) -> &Cell<usize>| {
            meters.map(|it| dial(it).get()).iter().sum::<usize>()
        };
        Usage {
            connections: connections.len(),
            sessions: sessions.table().len(),
            online: connections.open_count(),
            shared_subscriptions: memberships,
            queued: count(Meter::waiting) + budget.unacked().used(),
            stored: count(Meter::messages) + count(Meter::on_disk),
            suspended: sessions.overload().suspended(),
            subscriptions: topics.subscriptions.len() - groups + memberships,
            retained: topics.retained.len(),
            held_publishers: self.router.held().len(),
            queued_bytes: budget.queued().used() + budget.wills().used(),
            qos0_bytes: budget.qos0().used(),
            input_bytes: budget.input().used(),
            output_bytes: connections.output_bytes(),
            session_bytes: budget.sessions().used(),
            retained_bytes: topics.retained.bytes(),
        }
    }

    /// The figures that take no search.
    pub fn stats(self) -> Stats {
        let (usage, Resources { settings, journal, .. }) = (self.usage(), self.resources);
        let (size, spare) = journal.space();
        // A write has found the disk full, whatever was free when the store last looked.
        let spare = if journal.disk() == DiskState::Reserve { 0 } else { spare };
        Stats {
            counters: self.counters(),
            usage: Usage {
                retained: usage.retained.saturating_sub(self.ops.sys.topics()),
                ..usage
            },
            budgets: [
                ("queue_budget", usage.queued_bytes, settings.queue_budget),
                ("qos0_budget", usage.qos0_bytes, settings.qos0_budget),
                ("input_budget", usage.input_bytes, settings.input_budget),
                ("output_budget", usage.output_bytes, settings.output_budget),
                ("session_budget", usage.session_bytes, settings.session_budget),
                ("retained_budget", usage.retained_bytes, settings.retained_budget),
            ],
            store: journal.is_enabled().then(|| journal.disk()),
            disk: journal.is_enabled().then_some((size, spare)),
        }
    }

    /// The epoch of a shard's broker. The totals start from 0 in each.
    pub fn epoch(self) -> u64 {
        self.resources.journal.epoch()
    }

    /// The events from the date `since` on, as far as they are remembered, the latest first.
    pub fn events(self, since: u64) -> Vec<Event> {
        self.events.since(since)
    }
}

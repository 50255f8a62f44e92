//! The work of a turn that concerns the other shards of a cluster.

use super::Handler;
use crate::broker::base::Fuel;
use crate::broker::link::Links;
use crate::broker::routing::{Import, Router};
use crate::time::Time;

/// The fuel for one source's turn.
const SOURCE_TURN: usize = Fuel::INPUT.steps() / 8;

impl Handler<'_> {
    /// Does a slice of each such chore that is due.
    #[inline(never)]
    pub(in crate::broker) fn serve_peers(&mut self, links: &mut dyn Links) {
        self.take_crossings(links);
        self.chore(
            |this| this.sessions.is_sweep_due(&this.cx),
            |this| this.sessions.sweep_announcement(&mut this.cx, this.topics),
        );
        self.cx.fuel = Fuel::SLICE;
        for group in self.sessions.due_to_pass(self.cx.now) {
            self.operation(|this| this.sessions.pass_on(&mut this.cx, group));
        }
        if self.versions_deadline() <= self.cx.now {
            let has_room = Router::can_save_retained(&mut self.cx, self.sessions);
            self.chore(
                |this| this.versions_deadline() <= this.cx.now,
                |this| this.review_version(has_room),
            );
        }
    }

    fn versions_deadline(&self) -> Time {
        self.topics.retained.versions().map_or(Time::NEVER, |it| it.deadline())
    }

    fn review_version(&mut self, has_room: bool) {
        Router::review_version(&mut self.cx, &mut self.topics.retained, self.sessions, has_room);
    }

    /// Stores this shard's QoS 0 changes to retained messages, however long that takes.
    pub(super) fn save_versions(&mut self) {
        let is_in_pass =
            |this: &Self| this.topics.retained.versions().is_some_and(|it| it.is_in_pass());
        // The first round only ends a pass that is under way.
        for _ in 0..2 {
            self.operation(|this| this.review_version(true));
            while is_in_pass(self) {
                self.operation(|this| this.review_version(true));
            }
        }
    }

    /// Routes what the other shards have sent, each in turn, for as much fuel as one client gets.
    fn take_crossings(&mut self, links: &mut dyn Links) {
        self.cx.fuel = Fuel::INPUT;
        while !self.cx.fuel.is_spent()
            && let Some((source, unread)) = self.sessions.next_source(&mut self.cx)
        {
            let (mut rest, floor) =
                (unread.bytes(), self.cx.fuel.steps().saturating_sub(SOURCE_TURN));
            loop {
                let taken = self.operation(|Self { cx, topics, sessions, router, scratch }| {
                    let mut import = Import { cx, topics, sessions, source, unread: &unread };
                    let taken = router.import(&mut import, rest, &mut scratch.run)?;
                    sessions.advance_source(source, taken);
                    Some(taken)
                });
                self.cx.connections.relieve(self.cx.now, links);
                let Some(taken) = taken else { break };
                rest = &rest[taken..];
                if rest.is_empty() || self.cx.fuel.steps() <= floor {
                    break;
                }
            }
        }
    }
}

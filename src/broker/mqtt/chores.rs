//! The work of a turn that no packet asks for. Each chore takes one slice of fuel at most.

use super::Handler;
use crate::broker::base::{CloseReason, ConnectionId, Fuel};
use crate::broker::link::{Links, Timeout};

impl Handler<'_> {
    /// Fires the timers that are due, earliest first.
    pub(in crate::broker) fn fire_timers(&mut self) {
        self.chore(
            |this| {
                this.cx.connections.timer_deadline().min(this.sessions.timer_deadline())
                    <= this.cx.now
            },
            |this| {
                this.cx.fuel.spend(Fuel::UPDATE);
                match this.cx.connections.first_timer() {
                    Some((at, id)) if at <= this.sessions.timer_deadline() => {
                        this.fire_connection_timer(id)
                    }
                    _ => this.sessions.fire_timer(&mut this.cx, this.topics, this.router),
                }
            },
        );
    }

    fn fire_connection_timer(&mut self, id: ConnectionId) {
        let cx = &mut self.cx;
        match cx.connections.fire_timer(id, cx.journal.is_failing(), cx.now) {
            Timeout::Over => {}
            Timeout::Idle { session, has_released_connack } => {
                self.sessions.shrink_window(session);
                if has_released_connack {
                    self.sessions.wake(cx, session);
                }
                self.sessions.review_wait(cx, id);
            }
            Timeout::KeepAlive => self.close(id, CloseReason::KeepAlive),
            Timeout::LoginEnded => self.close(id, CloseReason::LoginEnded),
            Timeout::Connect
                if cx.connections[id].credentials().is_some_and(|it| it.awaits_backend()) =>
            {
                self.close(id, CloseReason::LoginUnavailable)
            }
            Timeout::Connect => {
                self.close(id, CloseReason::ConnectTimeout(self.cx.settings.connect_timeout))
            }
        }
    }

    /// Frees what has ended.
    pub(in crate::broker) fn reap(&mut self) {
        self.chore(
            |this| this.sessions.is_reaping(),
            |this| this.sessions.reap_next(&mut this.cx, this.topics),
        );
    }

    /// Gives shared groups back the messages of members that have stayed offline.
    pub(in crate::broker) fn reclaim(&mut self) {
        self.chore(
            |this| this.sessions.reclaim_deadline() <= this.cx.now,
            |this| this.sessions.reclaim_next(&mut this.cx),
        );
    }

    pub(in crate::broker) fn request_loads(&mut self) {
        self.cx.fuel = Fuel::SLICE;
        self.sessions.request_loads(&mut self.cx);
    }

    /// Removes expired retained messages, journals what was put off, and frees unused buffers.
    pub(in crate::broker) fn tidy(&mut self) {
        let (now, cx) = (self.cx.now, &mut self.cx);
        cx.fuel = Fuel::SLICE;
        self.topics.retained.sweep(cx.journal, &mut cx.fuel, now);
        self.repeat(
            |this| this.topics.retained.save_deadline(this.cx.journal) <= now,
            Self::save_retained,
        );
        self.repeat(
            |this| this.sessions.misses_deadline(this.cx.journal) <= now,
            Self::save_misses,
        );
        self.cx.connections.trim_buffers(now);
    }

    /// Journals all that was put off, however long that takes.
    pub(in crate::broker) fn save_everything(&mut self) {
        while self.topics.retained.has_unsaved() {
            self.operation(Self::save_retained);
        }
        self.save_versions();
        while self.sessions.has_unsaved_misses() {
            self.operation(Self::save_misses);
        }
    }

    fn save_retained(&mut self) {
        let cx = &mut self.cx;
        self.topics.retained.save_next(cx.journal, cx.listeners, &mut cx.fuel, cx.now);
    }

    fn save_misses(&mut self) {
        self.sessions.save_next_misses(&mut self.cx);
    }

    /// Serves backlogs for a slice, seals the open batch, writes every chain, and closes the links
    /// of the connections that have ended.
    pub(in crate::broker) fn flush(&mut self, links: &mut dyn Links) {
        self.cx.fuel = Fuel::SLICE;
        for _ in 0..self.cx.connections.runnable() {
            self.operation(|this| this.serve_next(links));
            if self.cx.fuel.is_spent() || self.cx.connections.is_overfull() {
                break;
            }
        }
        self.seal();
        if self.sessions.peers().is_some() {
            self.sessions.fill_parcels(&mut self.cx);
        }
        self.cx.connections.flush(self.cx.now, links);
    }

    /// Gives the next connection in line its turn at its backlog.
    fn serve_next(&mut self, links: &mut dyn Links) {
        let Self { cx, topics, sessions, .. } = self;
        let Some((id, session, mut allowance)) = cx.connections.next_runnable() else { return };
        let slice = cx.fuel;
        // Only the last round is taken from the slice. The allowance has paid for the others.
        let (more, spent) = loop {
            cx.fuel = Fuel::SLICE;
            let more = sessions.serve(cx, topics, session);
            let outbound = cx.connections[id].outbound();
            allowance = allowance.saturating_sub(outbound.unsent().max(cx.connections.water()));
            if !more || allowance == 0 || outbound.is_blocked() || outbound.is_gated() {
                break (more, Fuel::SLICE.steps() - cx.fuel.steps() + Fuel::SOCKET);
            }
            cx.connections.write(id, cx.now, links);
        };
        cx.fuel = slice;
        cx.fuel.spend(spent);
        if more {
            sessions.wake(cx, session);
        }
    }
}

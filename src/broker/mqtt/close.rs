//! Closing connections: for their own reasons, and to keep within the limits on all of them.

use super::events::{self, ClientEvent};
use super::{Handler, log_lines, reply};
use crate::broker::base::{CloseReason, ConnectionId, Figure, Fuel, SessionId};
use crate::broker::link::{Connection, HandshakeStage, Phase, Vacancy};

impl Handler<'_> {
    /// Ends a connection, telling the client why if it can be told. The next flush closes the link.
    pub(in crate::broker) fn close(&mut self, id: ConnectionId, reason: CloseReason) {
        let Self { cx, topics, sessions, router, .. } = self;
        let connection = &cx.connections[id];
        let (session, has_spoken) = (connection.session(), connection.inbound().has_spoken());
        if connection.phase() == Phase::Closed {
            return;
        }
        cx.fuel.spend(Fuel::SOCKET);
        if session.is_some() || !reason.is_warning() || cx.connections.may_warn(cx.now) {
            log_lines::closed(cx, sessions, id, reason);
        }
        router.forget_connection(cx, sessions, id);
        if let Some(session) = session {
            sessions.end_stomp_connection(cx, topics, session);
        }
        cx.connections.close(id, cx.now);
        if let Some(session) = session {
            reply::disconnect(cx, id, reason);
            cx.tracer.release(id, reason);
            sessions.detach(
                cx,
                topics,
                &mut **router,
                (session, reason),
                |cx, topics, sessions, router| {
                    events::publish(
                        cx,
                        topics,
                        sessions,
                        router,
                        (id, session),
                        ClientEvent::Disconnected(reason),
                    );
                },
            );
        } else if has_spoken {
            reply::refuse_connect(cx, id, reason);
            cx.tracer.release(id, reason);
            sessions.note_refusal(cx, id, reason);
        } else if let CloseReason::ConnectTimeout(_) = reason
            && cx.connections[id].stage() != HandshakeStage::Silent
        {
            let peer = cx.connections[id].peer();
            sessions.note_failed_handshake(cx, (id, peer), (reason.into(), &reason.to_string()));
        }
    }

    /// Ends a session now, whatever its expiry, and closes its connection for `reason`.
    pub(in crate::broker) fn end_session(&mut self, id: SessionId, reason: CloseReason) {
        let (connection, is_persistent) =
            (self.sessions[id].connection(), self.sessions[id].is_persistent());
        // A session that is not persistent ends with its connection.
        connection.into_iter().for_each(|connection| self.close(connection, reason));
        if is_persistent {
            self.sessions.end(&mut self.cx, self.topics, id, self.router);
        }
    }

    /// Closes a pending connection if the next one needs its place, or says why that one is
    /// refused.
    pub(in crate::broker) fn make_place(&mut self) -> Result<(), CloseReason> {
        let elsewhere = self.sessions.elsewhere(Figure::Online);
        let (connections, settings, now) =
            (&mut *self.cx.connections, self.cx.settings, self.cx.now);
        let most_pending = settings.max_pending_connections;
        if let Some(most) =
            settings.global_max_connections.filter(|&most| connections.live() + elsewhere >= most)
        {
            let reason = CloseReason::Busy("global_max_connections", most);
            let Vacancy::Now(handle) = connections.vacancy(None, now, |_| false) else {
                return Err(reason);
            };
            self.close(handle.0, reason);
        } else if connections.pending_count() >= most_pending
            && let Some(id) = connections.first_to_go(now)
        {
            self.close(id, CloseReason::Busy("max_pending_connections", most_pending));
        }
        Ok(())
    }

    /// Closes the connections that hold the most input, if `input_budget` is exceeded.
    #[inline]
    pub(in crate::broker) fn enforce_input_budget(&mut self) {
        let budget = self.cx.settings.input_budget;
        if self.cx.budget.input().used() > budget {
            self.close_largest("input_budget", budget, |connection| connection.inbound().bytes());
        }
    }

    /// Closes the connections that hold the most output, if `output_budget` is exceeded.
    #[inline]
    pub(in crate::broker) fn enforce_output_budget(&mut self) {
        let budget = self.cx.settings.output_budget;
        if self.cx.connections.output_bytes() > budget {
            self.close_largest("output_budget", budget, |connection| {
                connection.outbound().stuck_bytes()
            });
        }
    }

    #[cold]
    fn close_largest(&mut self, name: &'static str, budget: usize, held: fn(&Connection) -> usize) {
        for id in self.cx.connections.largest(budget, held) {
            self.operation(|this| this.close(id, CloseReason::Quota(name, budget)));
        }
    }
}

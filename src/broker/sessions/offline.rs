//! How a session loses its connection, waits offline and ends, and when its will is published.

use log::info;

use super::Sessions;
use super::history::Departure;
use super::session::{Expiry, WillMessage};
use crate::broker::base::{CloseReason, DropReason, Fuel, Recipient, SessionId, connection_log};
use crate::broker::context::Context;
use crate::broker::topics::Topics;
use crate::message::Message;
use crate::time::Time;

/// Whoever routes a will. The will goes into the same batch as the change that brings it about, so
/// that a crash can neither lose it nor repeat it.
pub(crate) trait WillPublisher {
    fn publish_will(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        sessions: &mut Sessions,
        will: (SessionId, &Message),
    );
}

impl Sessions {
    /// Takes on the Session Expiry Interval of a DISCONNECT.
    pub(crate) fn change_expiry(
        &mut self,
        cx: &Context<'_>,
        id: SessionId,
        expiry: Expiry,
    ) -> Result<(), CloseReason> {
        let session = &mut self.all.sessions[id];
        if expiry != Expiry::AT_ONCE && !session.is_persistent() {
            return Err(CloseReason::Protocol(
                "DISCONNECT cannot make a session outlive its connection",
            ));
        }
        session.expiry = expiry.capped(cx.settings);
        Ok(())
    }

    /// Forgets a session's will. The detachment or attachment that must follow journals that.
    pub(crate) fn discard_will(&mut self, id: SessionId) {
        self.all.sessions[id].will = None;
    }

    /// Takes a session from its connection, which has been closed. The session then ends, or waits
    /// for its client. `announce` runs in between, so that its message precedes the will.
    pub(crate) fn detach<W: WillPublisher>(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        wills: &mut W,
        (id, why): (SessionId, CloseReason),
        announce: impl FnOnce(&mut Context<'_>, &mut Topics, &mut Self, &mut W),
    ) {
        self.record_departure(cx, id, why);
        self.interrupt(cx, id);
        announce(cx, topics, self, wills);
        let session = &mut self.all.sessions[id];
        if !session.is_persistent() {
            return self.end(cx, topics, id, wills);
        }
        // What the session had read back, or never had to spill, would take room from those online.
        if let Some((queue_key, backlog)) = session.key.zip(session.backlog)
            && cx.budget.is_half_used()
        {
            self.all.backlogs[backlog].reliable.evict_to_disk(queue_key, &mut cx.fuel);
        }
        session.save(cx.journal, cx.listeners);
        self.reclaims.member_left(&self.all, id);
        self.age(cx, topics, id, wills);
    }

    fn record_departure(&mut self, cx: &Context<'_>, id: SessionId, why: CloseReason) {
        let session = &mut self.all.sessions[id];
        let Some(connection) = session.connection.map(|id| &cx.connections[id]) else { return };
        let (at, peer, protocol) = (cx.now, connection.peer(), connection.protocol());
        let (last_heard, is_takeover) =
            (connection.inbound().last_heard(), why == CloseReason::TakenOver);
        let (count, takeovers) = session.departure().map_or((0, 0), |it| (it.count, it.takeovers));
        let (count, takeovers) =
            (count.saturating_add(1), takeovers.saturating_add(is_takeover.into()));
        session.absence_mut().departure =
            Some(Box::new(Departure { at, last_heard, peer, protocol, why, count, takeovers }));
        if is_takeover {
            self.incidents.note_takeover(session.client_id(), peer.host(), at);
        }
    }

    /// Marks a session as offline, and keeps what its connection left unacknowledged.
    fn interrupt(&mut self, cx: &mut Context<'_>, id: SessionId) {
        let (all, recipient) = (&mut self.all, Recipient::Session(id));
        let session = &mut all.sessions[id];
        session.connection = None;
        session.absence_mut().since = cx.now;
        cx.counters.dropped[DropReason::SessionEnded] += session.in_flight.uncopied() as u64;
        let unacked = session.in_flight.interrupt();
        all.groups.for_each_of(id, |group| group.online -= 1);
        if !unacked.is_empty() {
            let backlog = all.open_backlog(recipient, cx.budget);
            all.backlogs[backlog].keep_unacked(unacked);
        }
        let Some(backlog) = all.sessions[id].backlog else { return };
        all.backlogs[backlog].last_load = 0;
        if !cx.settings.queue_qos0_messages {
            let lossy = all.backlogs[backlog].lossy.take();
            all.miss(cx, recipient, DropReason::Qos0, lossy.len() as u64);
            self.reaper.free(lossy);
            all.close_backlog_if_empty(recipient);
        }
    }

    /// Does what is due for an offline session, and sets its timer for what is not.
    pub(super) fn age(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        id: SessionId,
        wills: &mut impl WillPublisher,
    ) {
        let session = &self.all.sessions[id];
        if session.ends_at() <= cx.now {
            let name = session.client_id();
            info!(target: connection_log::TARGET, "Expiring client {name} due to timeout.");
            cx.counters.expired_sessions += 1;
            return self.end(cx, topics, id, wills);
        } else if session.will_due() <= cx.now {
            self.publish_will(cx, topics, id, wills);
            self.all.sessions[id].save(cx.journal, cx.listeners);
        }
        let session = &mut self.all.sessions[id];
        session.recount();
        let next = session.ends_at().min(session.will_due());
        self.all.sessions.set_timer(id, next);
    }

    /// Ends a session that is offline: publishes its will, journals its end, and frees it.
    pub(crate) fn end(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        id: SessionId,
        wills: &mut impl WillPublisher,
    ) {
        debug_assert!(self.all.sessions[id].connection.is_none());
        cx.fuel.spend(4 * Fuel::UPDATE);
        self.all.sessions.end(id);
        let session = &mut self.all.sessions[id];
        if let Some(departure) = session.absence_mut().departure.take() {
            self.history.remember(session.identity.clone(), departure);
        }
        self.publish_will(cx, topics, id, wills);
        let session = &self.all.sessions[id];
        cx.journal.log_end(session.key, session.bytes());
        let (reaper, mut parts) = self.reaping(topics);
        reaper.free_session(&mut parts, cx, id);
    }

    fn publish_will(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        id: SessionId,
        wills: &mut impl WillPublisher,
    ) {
        let Some(will) = self.all.sessions[id].will.take() else { return };
        let WillMessage { message, lifetime, .. } = *will;
        let expires = lifetime.map_or(Time::NEVER, |seconds| cx.now.plus_seconds(seconds));
        wills.publish_will(cx, topics, self, (id, &message.with_expiry(expires)));
    }
}

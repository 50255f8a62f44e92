//! The transitions that only the sessions of this broker's own bridges and webhooks go through.

use super::Sessions;
use super::in_flight::AckOutcome;
use super::limit::Limit;
use super::queue::{DeliveryOptions, Entry};
use super::session::Expiry;
use crate::broker::base::{
    DropReason, Drops, Origin, Overflow, Recipient, RoutedMessage, SessionId,
};
use crate::broker::context::Context;
use crate::codec::{AckKind, PacketId};
use crate::journal::record::Record;
use crate::message::MessageRef;
use crate::time::Time;

/// What has come of moving a message from one session to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Move {
    Done,
    /// The other session has no room, and the operator has asked for drops. The message is counted
    /// as missed there.
    Dropped,
    /// The message is where it was.
    Waits,
}

impl Sessions {
    /// Adds an offline session for a bridge, under a client id that has none.
    pub(crate) fn create_for_bridge(&mut self, cx: &mut Context<'_>, client_id: &str) -> SessionId {
        let id = self.all.sessions.create(client_id, cx.budget.sessions());
        self.keep_for_bridge(cx, id);
        id
    }

    /// Makes an offline session a bridge's, under a client id that has none.
    pub(crate) fn give_to_bridge(&mut self, cx: &mut Context<'_>, id: SessionId, client_id: &str) {
        self.all.sessions.rename(id, client_id);
        self.keep_for_bridge(cx, id);
    }

    /// Makes an offline session one that no rule restricts, and that never expires.
    fn keep_for_bridge(&mut self, cx: &mut Context<'_>, id: SessionId) {
        self.all.sessions.set_timer(id, Time::NEVER);
        let listener = cx.listeners.for_bridges().unwrap_or(self[id].identity.listener);
        self.all.sessions.identify(id, (None, None), listener, cx.listeners);
        let session = &mut self.all.sessions[id];
        (session.access, session.will) = (None, None);
        session.expiry = Expiry::NEVER;
        session.absence_mut().since = cx.now;
        session.recount();
        session.save(cx.journal, cx.listeners);
    }

    /// Changes a session's user name. The session's next CONNACK waits for the store to have the
    /// name, even while the store fails.
    pub(crate) fn set_username(&mut self, cx: &mut Context<'_>, id: SessionId, username: &str) {
        let session = &mut self.all.sessions[id];
        session.identity.username = Some(username.into());
        session.recount();
        session.save(cx.journal, cx.listeners);
        session.await_journal(cx.journal);
    }

    /// Counts messages that a session's bridge has given up.
    pub(crate) fn count_missed(
        &mut self,
        cx: &mut Context<'_>,
        id: SessionId,
        why: DropReason,
        count: u64,
    ) {
        self.all.miss(cx, Recipient::Session(id), why, count);
    }

    /// Adds the counts of a session that has ended to another's. The totals have them already.
    pub(crate) fn inherit_misses(&mut self, cx: &mut Context<'_>, id: SessionId, missed: Drops) {
        let losses = &mut self.all.sessions[id].losses;
        let reasons = DropReason::ALL.into_iter().filter(|&why| missed[why] > 0);
        reasons.for_each(|why| losses.add(why, missed[why], cx.now));
        self.all.save_misses(Recipient::Session(id), cx.journal);
    }

    /// The packet id that an offline session would give out next, and those of its open exchanges.
    pub(crate) fn packet_ids(&mut self, id: SessionId) -> Option<(PacketId, Vec<PacketId>)> {
        let (session, backlogs) = (&mut self.all.sessions[id], &self.all.backlogs);
        let sent = session.backlog.into_iter().flat_map(|id| backlogs[id].unacked_ids());
        let open = session.in_flight.released().chain(sent).collect();
        session.connection.is_none().then(|| (session.in_flight.free_id(), open))
    }

    /// Has a session pass over its next packet ids.
    pub(crate) fn skip_packet_ids(&mut self, id: SessionId, count: usize) {
        self.all.sessions[id].in_flight.skip_ids(count as u64);
    }

    /// Frees these ids of incoming QoS 2 messages, whose sender will never release them.
    pub(crate) fn forget_received(
        &mut self,
        cx: &mut Context<'_>,
        session: SessionId,
        ids: impl Iterator<Item = PacketId>,
    ) {
        let session = &mut self.all.sessions[session];
        if session.unreleased.is_empty() {
            return;
        }
        for id in ids {
            if session.unreleased.remove(id) {
                session.log_change(cx.journal, |session| Record::Forget { session, id });
            }
        }
    }

    /// Ends the exchange of a message that session `from` has in flight, at whatever step `ack`
    /// would end it, and queues the message in session `to`. The store gets both changes or
    /// neither.
    ///
    /// Only a message that `adds` to what the bridge has set aside is checked against the limits.
    /// Moving any other frees as much as it takes, and may be what lets the rest drain.
    pub(crate) fn move_message(
        &mut self,
        cx: &mut Context<'_>,
        (from, ack, id): (SessionId, AckKind, PacketId),
        mut message: MessageRef<'_>,
        (to, adds): (SessionId, bool),
    ) -> Move {
        let (recipient, qos) = (Recipient::Session(to), message.qos);
        let must_wait = self
            .lacks_room(cx, recipient, qos, message.size())
            .is_some_and(|it| it.limit == Limit::Store || adds && it.policy == Overflow::Hold);
        if must_wait || cx.journal.is_congested() {
            return Move::Waits;
        }
        let Some(copy) = self.end_exchange(cx, (from, ack, id)) else { return Move::Waits };
        // The packet had the message's expiry only to the second.
        message.expires = copy.map_or(message.expires, |copy| copy.shared().expires());
        let options = DeliveryOptions::new(qos, message.retain, &[]);
        let mut message = RoutedMessage::new(message);
        message.number(cx.journal);
        if adds && !self.make_room(cx, (recipient, qos), &message, Origin::Publisher) {
            return Move::Dropped;
        }
        self.send_or_enqueue(cx, to, &mut message, options);
        Move::Done
    }

    /// Ends the exchange of a message in flight, at whatever step `ack` would end it. Gives the
    /// session's copy of the message, if it had one, or `None` if there is no such exchange.
    pub(crate) fn end_exchange(
        &mut self,
        cx: &mut Context<'_>,
        (from, ack, id): (SessionId, AckKind, PacketId),
    ) -> Option<Option<Entry>> {
        let session = &mut self.all.sessions[from];
        let AckOutcome::Taken(copy) = session.in_flight.acknowledge(ack, id, true, &mut cx.fuel)
        else {
            return None;
        };
        match &copy {
            Some(copy) => {
                let delivered = (copy.sequence(), copy.size());
                session.log_delivered(cx.journal, copy.options().queue_key, Some(id), delivered);
            }
            None => session.log_change(cx.journal, |session| Record::Finish { session, id }),
        }
        self.all.wake(cx, from);
        Some(copy)
    }
}

//! The steps of QoS 1 and 2 exchanges that a client's packets bring about, in both directions.

use std::time::Duration;

use log::debug;

use super::Sessions;
use super::backlog::Backlogs;
use super::in_flight::AckOutcome;
use super::queue::Entry;
use super::session::Session;
use crate::broker::base::{CloseReason, Fuel, SessionId};
use crate::broker::context::Context;
use crate::broker::link::ConnectedClient;
use crate::codec::{Ack, AckKind, Kind, PacketId};
use crate::journal::record::Record;

/// How many acknowledgements to take in one go. The replies to them stay small beside the limit on
/// unread replies.
const BATCH: usize = 1024;
/// How long a session keeps the memory of a window that has emptied.
const SHRINK_DELAY: Duration = Duration::from_secs(1);

impl Sessions {
    /// Remembers that a client's QoS 2 publish is being routed under this id, which it has not
    /// [received](Session::has_received) yet, until the client releases the id.
    #[inline]
    pub(crate) fn receive_qos2(
        &mut self,
        cx: &mut Context<'_>,
        client: ConnectedClient,
        id: PacketId,
    ) {
        let session = &mut self.all.sessions[client.session];
        session.unreleased.insert(id);
        if let Some(key) = session.queue_key() {
            session.commit = cx.journal.log_receive(key, id);
        }
        cx.connections[client.connection].inbound_mut().note_qos2_received();
    }

    /// Sends an acknowledgement, once the store has the session's last change.
    pub(crate) fn acknowledge(&self, cx: &mut Context<'_>, client: ConnectedClient, ack: Ack<'_>) {
        let commit = cx.journal.for_ack(self.all.sessions[client.session].commit);
        cx.connections.writer(client.connection).ack(ack, commit, cx.tracer);
    }

    /// Acts on an acknowledgement, and on as many of those that are `following` it as the fuel
    /// allows.
    #[inline]
    pub(crate) fn take_acks<'a>(
        &mut self,
        cx: &mut Context<'_>,
        client: ConnectedClient,
        first: Ack<'_>,
        following: &mut (impl Iterator<Item = Ack<'a>> + Clone),
    ) -> Result<(), CloseReason> {
        let Context { connections, journal, tracer, counters, fuel, now, .. } = cx;
        let (session, backlogs) = (&mut self.all.sessions[client.session], &mut self.all.backlogs);
        let (mut writer, mut released) = (connections.writer(client.connection), 0);
        let (mut kind, mut id, mut failed) = (first.kind, first.id, first.verdict.code.is_error());
        if session.in_flight.copy_bytes() > 0 {
            session.in_flight.warm(following.clone().take(BATCH).count());
        }
        for left in (0..BATCH).rev() {
            debug!("Received {} from {} (Mid: {id})", Kind::from(kind), session.client_id());
            if kind == AckKind::PubRel {
                // An id that is not known was released before the last connection was lost.
                if session.unreleased.remove(id) {
                    released += 1;
                    session.log_change(journal, |session| Record::Forget { session, id });
                }
                writer.ack(Ack::new(AckKind::PubComp, id), journal.for_ack(session.commit), tracer);
            } else {
                let releases = kind == AckKind::PubRec && !failed;
                let copy = match session.in_flight.acknowledge(kind, id, failed, fuel) {
                    AckOutcome::Wrong => return Err(CloseReason::Unexpected(kind.into())),
                    AckOutcome::Taken(copy) => {
                        writer.note_progress(*now);
                        if let Some(key) = session.queue_key().filter(|_| kind == AckKind::PubComp)
                        {
                            journal.log_finish(key, id, 0);
                        }
                        copy
                    }
                    AckOutcome::Unknown => {
                        take_early(session, backlogs, fuel, (kind, id), releases)
                    }
                };
                match copy {
                    Some(copy) if releases => {
                        journal.note_garbage(copy.stored_size());
                        session.log_change(journal, |session| Record::Release { session, id });
                    }
                    Some(copy) if journal.is_enabled() => {
                        let message = (copy.sequence(), copy.size());
                        session.log_delivered(journal, copy.options().queue_key, Some(id), message);
                    }
                    _ => {}
                }
                if releases {
                    writer.ack(Ack::new(AckKind::PubRel, id), session.commit, tracer);
                }
            }
            fuel.spend(1);
            counters.received.add(kind, 1);
            let more = left > 0 && !fuel.is_spent();
            let Some(next) = more.then(|| following.next()).flatten() else { break };
            (kind, id, failed) = (next.kind, next.id, false);
        }
        if released > 0 {
            connections[client.connection].inbound_mut().note_qos2_released(released);
        }
        // A fleet that drains from disk would keep all its windows. Otherwise a window is not freed
        // at once, or a busy client would have it allocated again for each batch.
        if session.in_flight.has_slack() && self.loads.answered_within(SHRINK_DELAY, *now) {
            session.in_flight.shrink();
        } else if session.in_flight.has_slack() {
            connections.advance_timer(client.connection, *now + SHRINK_DELAY);
        }
        self.all.wake(cx, client.session);
        Ok(())
    }

    /// Frees the memory of an idle session's window.
    pub(crate) fn shrink_window(&mut self, id: SessionId) {
        let in_flight = &mut self.all.sessions[id].in_flight;
        if in_flight.has_slack() {
            in_flight.shrink();
        }
    }
}

/// Takes a message that the client acknowledges from its last connection, before it has been sent
/// again. Sending it anyway would repeat a QoS 2 message.
#[cold]
fn take_early(
    session: &mut Session,
    backlogs: &mut Backlogs,
    fuel: &mut Fuel,
    (kind, id): (AckKind, PacketId),
    releases: bool,
) -> Option<Entry> {
    let backlog = session.backlog.filter(|_| kind != AckKind::PubComp)?;
    let copy = backlogs[backlog].take_unacked(|unacked| unacked.remove(id, fuel))?;
    if releases {
        session.in_flight.await_completion(id);
    }
    Some(copy)
}

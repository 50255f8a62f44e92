//! PUBACK, PUBREC, PUBREL and PUBCOMP.

use std::time::Duration;

use log::debug;

use super::Client;
use crate::broker::backlog::Backlogs;
use crate::broker::close::Close;
use crate::broker::fuel::Fuel;
use crate::broker::hub::Hub;
use crate::broker::journal::record::Record;
use crate::broker::out::Outlet;
use crate::broker::queue::Entry;
use crate::broker::session::{Receipt, Session};
use crate::broker::time::Timer;
use crate::codec::{Ack, AckKind, Kind, PacketId};

/// How many to take in one go. Their replies stay small beside the limit on unread ones.
const BATCH: usize = 1024;
const SHRINK_DELAY: Duration = Duration::from_secs(1);

/// Acts on `first`, and on the plain acknowledgements that follow it in `stream`.
#[inline(never)]
pub(super) fn handle(
    hub: &mut Hub,
    client: Client,
    first: Ack<'_>,
    stream: &mut &[u8],
) -> Result<(), Close> {
    let Hub { sessions, connections, backlogs, output, journal, fuel, .. } = hub;
    let (session, connection) =
        (&mut sessions[client.session], &mut connections[client.connection]);
    let mut reply = |session: &Session, outlet: &mut Outlet, kind, id| {
        output.ack(outlet, Ack::new(kind, id), session.commit);
    };
    let (mut kind, mut id, mut failed) = (first.kind, first.id, first.verdict.code.is_error());
    if session.in_flight.copy_bytes() > 0 {
        let mut ahead = *stream;
        session
            .in_flight
            .warm(std::iter::from_fn(|| Ack::take_plain(&mut ahead)).take(BATCH).count());
    }
    for left in (0..BATCH).rev() {
        debug!("Received {} from {} (Mid: {id})", Kind::from(kind), session.identity.client_id);
        if kind == AckKind::PubRel {
            // An id that is not known was released before the connection was lost.
            if session.unreleased.remove(id) {
                connection.inlet.unreleased = connection.inlet.unreleased.saturating_sub(1);
                session.promise(journal, |session| Record::Forget { session, id });
            }
            reply(session, &mut connection.outlet, AckKind::PubComp, id);
        } else {
            let releases = kind == AckKind::PubRec && !failed;
            let copy = match session.in_flight.acknowledge(kind, id, failed, fuel) {
                Receipt::Wrong => return Err(Close::Unexpected(kind.into())),
                Receipt::Taken(copy) => {
                    connection.outlet.last_progress = hub.now;
                    if let Some(session) = session.account().filter(|_| kind == AckKind::PubComp) {
                        journal.note(&Record::Finish { session, id });
                    }
                    copy
                }
                Receipt::Unknown => early(session, backlogs, fuel, kind, id, releases),
            };
            match copy {
                Some(copy) if releases => {
                    journal.free(copy.terms().account.map_or(0, |_| copy.size()));
                    session.promise(journal, |session| Record::Release { session, id });
                }
                Some(copy) if journal.is_enabled() => {
                    let sent = session.key.map(|session| (session, id));
                    journal.settle(copy.terms().account, sent, copy.sequence(), copy.size());
                }
                _ => {}
            }
            if releases {
                reply(session, &mut connection.outlet, AckKind::PubRel, id);
            }
        }
        fuel.spend(1);
        hub.counters.received.add(kind, 1);
        let more = left > 0 && !fuel.is_spent();
        let Some(next) = more.then(|| Ack::take_plain(stream)).flatten() else { break };
        (kind, id, failed) = (next.kind, next.id, false);
    }
    // A fleet that drains from disk would keep all its windows. Otherwise they are not freed at
    // once, or a busy client would have it all allocated again for each batch.
    if session.in_flight.has_slack() && hub.loads.answered_within(SHRINK_DELAY, hub.now) {
        session.in_flight.shrink();
    } else if session.in_flight.has_slack() && connection.alarm.at() > hub.now + SHRINK_DELAY {
        hub.timers.set(
            Timer::Connection(client.connection),
            &mut connection.alarm,
            hub.now + SHRINK_DELAY,
        );
    }
    hub.wake(client.session);
    Ok(())
}

/// A client may acknowledge what it got on its last connection before that is sent again.
/// Sending it anyway would repeat a QoS 2 message.
#[cold]
fn early(
    session: &mut Session,
    backlogs: &mut Backlogs,
    fuel: &mut Fuel,
    kind: AckKind,
    id: PacketId,
    releases: bool,
) -> Option<Entry> {
    let backlog = session.backlog.filter(|_| kind != AckKind::PubComp)?;
    let copy = backlogs[backlog].take_unconfirmed(|copies| copies.remove(id, fuel))?;
    if releases {
        session.in_flight.await_completion(id);
    }
    Some(copy)
}

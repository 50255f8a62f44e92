//! PUBACK, PUBREC, PUBREL and PUBCOMP.

use log::debug;

use super::Client;
use crate::broker::close::Close;
use crate::broker::hub::Hub;
use crate::broker::session::Receipt;
use crate::broker::subscriptions::Holder;
use crate::codec::{Ack, AckKind, Kind, PacketId};

#[inline]
pub(super) fn handle(hub: &mut Hub, client: Client, ack: Ack<'_>) -> Result<(), Close> {
    let Ack { kind, id, verdict } = ack;
    let (session, connection) =
        (&mut hub.sessions[client.session], &mut hub.connections[client.connection]);
    debug!("Received {} from {} (Mid: {id})", Kind::from(kind), session.client_id);
    if kind == AckKind::PubRel {
        // An id that is not known was released before the connection was lost.
        if session.unreleased.remove(id) {
            connection.inlet.unreleased = connection.inlet.unreleased.saturating_sub(1);
        }
        hub.output.ack(&mut connection.outlet, Ack::new(AckKind::PubComp, id));
        return Ok(());
    }

    let failed = verdict.code.is_error();
    let receipt = session.in_flight.acknowledge(kind, id, failed, &mut hub.fuel);
    if kind == AckKind::PubRec && !failed && receipt != Receipt::Wrong {
        hub.output.ack(&mut connection.outlet, Ack::new(AckKind::PubRel, id));
    }
    match receipt {
        Receipt::Wrong => return Err(Close::Unexpected(kind.into())),
        Receipt::Taken => connection.outlet.last_progress = hub.now,
        Receipt::Unknown => early(hub, client, kind, id, failed),
    }
    hub.wake(client.session);
    Ok(())
}

/// A client may acknowledge what it got on its last connection before that is sent again.
/// Sending it anyway would repeat a QoS 2 message.
#[cold]
fn early(hub: &mut Hub, client: Client, kind: AckKind, id: PacketId, failed: bool) {
    let session = &mut hub.sessions[client.session];
    if kind != AckKind::PubComp
        && let Some(backlog) = session.backlog
        && hub.backlogs[backlog].unconfirmed.remove(id, &mut hub.fuel).is_some()
    {
        if kind == AckKind::PubRec && !failed {
            session.in_flight.await_completion(id);
        }
        hub.close_backlog_if_empty(Holder::Session(client.session));
    }
}

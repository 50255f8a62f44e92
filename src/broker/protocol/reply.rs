//! Control packets to a client, with a reason string when it is welcome and fits.

use log::debug;

use crate::broker::close::Close;
use crate::broker::connection::ConnectionId;
use crate::broker::hub::Hub;
use crate::codec::{
    ConnAck, DecodeError, Packet, Properties, Property, PropertyList, ReasonCode, Verdict, Version,
};

/// Sends a packet that the client must get if the connection is to go on.
pub(crate) fn send(hub: &mut Hub, to: ConnectionId, packet: &Packet<'_>) -> Result<(), Close> {
    let connection = &mut hub.connections[to];
    debug!("Sending {} to {}", packet.kind(), connection.peer);
    let fits = hub.output.control(&mut connection.outlet, packet);
    if fits { Ok(()) } else { Err(Close::TinyPackets(packet.kind())) }
}

/// Like [`send`], with a reason string unless that would make the packet too large.
pub(crate) fn send_explained(
    hub: &mut Hub,
    to: ConnectionId,
    packet: Packet<'_>,
    why: &str,
) -> Result<(), Close> {
    let list = PropertyList::from_iter([Property::ReasonString(why)]);
    let (properties, mut explained) = (list.as_properties(), packet);
    match &mut explained {
        Packet::ConnAck(connack) => connack.properties = properties,
        Packet::Disconnect(verdict) => verdict.properties = properties,
        // Only those two may explain themselves unasked [MQTT-3.1.2-29].
        _ if !hub.connections[to].wants_reasons => {}
        Packet::Ack(ack) => ack.verdict.properties = properties,
        Packet::SubAck(ack) => ack.properties = properties,
        _ => {}
    }
    send(hub, to, &explained).or_else(|_| send(hub, to, &packet))
}

/// Tells an MQTT 5 client why its connection ends.
pub(crate) fn disconnect(hub: &mut Hub, to: ConnectionId, reason: Close) {
    let version = hub.connections[to].outlet.version;
    if let Some(code) = reason.code(version).filter(|_| version.is_v5()) {
        _ = send_explained(hub, to, Packet::Disconnect(Verdict::of(code)), &reason.to_string());
    }
}

/// Tells a client why it is not let in, as far as its version can.
pub(crate) fn refuse_connect(hub: &mut Hub, to: ConnectionId, reason: Close) {
    let version = &mut hub.connections[to].outlet.version;
    if let Close::Decode(DecodeError::ProtocolLevel(level)) = reason {
        *version = if matches!(level, 3 | 4) { Version::V311 } else { Version::V5 };
    }
    if let Some(code) =
        reason.code(*version).filter(|_| version.is_v5() || reason.has_return_code())
    {
        // Only a DISCONNECT may say that.
        let code = if reason == Close::Shutdown { ReasonCode::ServerUnavailable } else { code };
        let connack = ConnAck { session_present: false, code, properties: Properties::NONE };
        _ = send_explained(hub, to, Packet::ConnAck(connack), &reason.to_string());
    }
}

//! Control packets to a client, with a reason string when it is welcome and fits.

use log::debug;

use crate::broker::base::{CloseReason, ConnectionId};
use crate::broker::context::Context;
use crate::codec::{
    ConnAck, DecodeError, Packet, Properties, Property, PropertyList, ReasonCode, Verdict, Version,
};

/// Sends a packet that the client must get if the connection is to go on.
pub(super) fn send(
    cx: &mut Context<'_>,
    to: ConnectionId,
    packet: &Packet<'_>,
) -> Result<(), CloseReason> {
    debug!("Sending {} to {}", packet.kind(), cx.connections[to].peer());
    let acknowledges = matches!(packet, Packet::Ack(_) | Packet::SubAck(_) | Packet::UnsubAck(_));
    if acknowledges && cx.journal.is_shared() {
        cx.connections.writer(to).gate_packet(cx.journal.request_sync(), packet);
    }
    let fits = cx.connections.writer(to).control(packet, cx.tracer);
    if fits { Ok(()) } else { Err(CloseReason::TinyPackets(packet.kind())) }
}

/// Like [`send`], with a reason string unless that would make the packet too large.
pub(super) fn send_explained(
    cx: &mut Context<'_>,
    to: ConnectionId,
    packet: Packet<'_>,
    why: &str,
) -> Result<(), CloseReason> {
    let list = PropertyList::from_iter([Property::ReasonString(why)]);
    let (properties, mut explained) = (list.as_properties(), packet);
    match &mut explained {
        Packet::ConnAck(connack) => connack.properties = properties,
        Packet::Disconnect(verdict) => verdict.properties = properties,
        // Only CONNACK and DISCONNECT may explain themselves unasked [MQTT-3.1.2-29].
        _ if !cx.connections[to].wants_reasons() => {}
        Packet::Ack(ack) => ack.verdict.properties = properties,
        Packet::SubAck(ack) => ack.properties = properties,
        _ => {}
    }
    send(cx, to, &explained).or_else(|_| send(cx, to, &packet))
}

/// Tells an MQTT 5 client why its connection ends.
pub(super) fn disconnect(cx: &mut Context<'_>, to: ConnectionId, reason: CloseReason) {
    let version = cx.connections[to].version();
    if let Some(code) = reason.code(version).filter(|_| version.is_v5()) {
        _ = send_explained(cx, to, Packet::Disconnect(Verdict::of(code)), &reason.to_string());
    }
}

/// Tells a client why it is not let in, as far as its version can.
pub(super) fn refuse_connect(cx: &mut Context<'_>, to: ConnectionId, reason: CloseReason) {
    if let CloseReason::Decode(DecodeError::ProtocolLevel(level)) = reason {
        cx.connections[to].set_version(if matches!(level, 3 | 4) {
            Version::V311
        } else {
            Version::V5
        });
    }
    let version = cx.connections[to].version();
    if let Some(code) = reason.code(version).filter(|_| version.is_v5() || reason.has_return_code())
    {
        // Only a DISCONNECT may say that the server is shutting down.
        let code =
            if reason == CloseReason::Shutdown { ReasonCode::ServerUnavailable } else { code };
        let connack = ConnAck { session_present: false, code, properties: Properties::NONE };
        _ = send_explained(cx, to, Packet::ConnAck(connack), &reason.to_string());
    }
}

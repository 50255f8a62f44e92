//! Refusing a packet by its first bytes, before the rest has come.

use crate::broker::base::{CloseReason, Settings};
use crate::codec::{Header, Kind};

/// Names the protocol of a client that has come to the wrong listener. No CONNECT starts
/// with any of these bytes.
pub(super) fn check_start(stream: &[u8]) -> Result<(), CloseReason> {
    match stream {
        [0x16, 0x03, ..] => Err(CloseReason::UnexpectedTls),
        _ if stream.starts_with(b"GET ") => Err(CloseReason::UnexpectedHttp),
        _ if stream.starts_with(b"PROXY ") || stream.starts_with(b"\r\n\r\n\0") => {
            Err(CloseReason::UnexpectedProxy)
        }
        _ if stream.starts_with(b"CONNECT") || stream.starts_with(b"STOMP") => {
            Err(CloseReason::Stomp("this connection expects MQTT; see protocol stomp"))
        }
        _ => Ok(()),
    }
}

/// Refuses a packet by its first byte, so that another protocol's client is not kept waiting.
#[inline]
pub(super) fn check_kind(kind: Kind, has_connected: bool) -> Result<(), CloseReason> {
    match kind {
        Kind::Connect if !has_connected => Ok(()),
        _ if !has_connected => Err(CloseReason::NotConnect),
        // A second CONNECT is not decoded, as its faults have codes that only a CONNACK may carry.
        Kind::Connect | Kind::Reserved => Err(CloseReason::Unexpected(kind)),
        _ => Ok(()),
    }
}

/// Refuses a packet by its declared size, before any memory is spent on it.
#[inline]
pub(super) fn check_size(settings: &Settings, header: Header) -> Result<(), CloseReason> {
    let within = |setting, limit| match header.packet_len() <= limit {
        true => Ok(()),
        false => Err(CloseReason::TooLarge(setting, limit)),
    };
    match header.kind() {
        Kind::Publish => {}
        Kind::Subscribe | Kind::Unsubscribe => {
            within("max_subscribe_size", settings.max_subscribe_size)?;
        }
        _ => within("max_connect_size", settings.max_connect_size)?,
    }
    within("max_packet_size", settings.max_packet_size)
}

//! What the log says when a client logs in, is refused, or leaves. The words are Mosquitto's
//! wherever a filter for fail2ban depends on them.

use log::{Level, info, log};

use crate::broker::base::connection_log::{self, TARGET};
use crate::broker::base::{CloseReason, ConnectionId};
use crate::broker::context::Context;
use crate::broker::link::HandshakeStage;
use crate::broker::sessions::{SessionRequest, Sessions};
use crate::codec::Connect;

/// This is logged once a connection's fate is known, so that a port probe leaves no line.
fn arrived(cx: &Context<'_>, id: ConnectionId) {
    let connection = &cx.connections[id];
    if !connection.peer().is_own() {
        connection_log::new_connection(connection.peer(), cx.listeners[connection.listener()].port);
    }
}

pub(super) fn logged_in(
    cx: &Context<'_>,
    id: ConnectionId,
    connect: &Connect<'_>,
    request: &SessionRequest<'_>,
) {
    arrived(cx, id);
    info!(
        target: TARGET,
        "New {} connected from {} as {} (p{}, c{}, k{}{}){}.",
        if connect.bridge { "bridge" } else { "client" },
        cx.connections[id].peer(),
        request.client_id,
        connect.version as u8,
        u8::from(connect.clean_start),
        request.keep_alive,
        request.username.as_ref().map(|name| format!(", u'{name}'")).unwrap_or_default(),
        if cx.connections[id].speaks_stomp() { " over STOMP" } else { "" },
    );
}

/// Logs a connection that is about to be closed.
pub(super) fn closed(cx: &Context<'_>, sessions: &Sessions, id: ConnectionId, reason: CloseReason) {
    let connection = &cx.connections[id];
    let (peer, has_spoken) = (connection.peer(), connection.inbound().has_spoken());
    let client = match connection.session() {
        Some(session) => sessions[session].client_id(),
        None => connection.credentials().and_then(|it| it.claims().0).unwrap_or("<unknown>"),
    };
    // The transport knows best why a client has left in a handshake, and logs that itself.
    let is_cut_off = connection.stage() != HandshakeStage::Silent && reason != CloseReason::Lost;
    let (level, target) = match reason.is_warning() {
        true => (Level::Warn, module_path!()),
        false if has_spoken || is_cut_off => (Level::Info, TARGET),
        // This is a health check or a port scan.
        false => (Level::Debug, module_path!()),
    };
    let cause = connection.credentials().and_then(|it| it.cause());
    let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
    if connection.session().is_none() && has_spoken {
        // The cause comes first, because filters for fail2ban expect the other lines together.
        if let CloseReason::NotAuthorized(failure) = reason {
            info!(target: TARGET, "Refusing the CONNECT from {peer}: {failure}{cause}.");
        }
        arrived(cx, id);
        if matches!(reason, CloseReason::NotAuthorized(_) | CloseReason::NoCertifiedName) {
            connection_log::not_authorised();
        }
    }
    let handshake = match connection.stage() {
        _ if has_spoken || !is_cut_off => None,
        HandshakeStage::Tls => Some("TLS"),
        HandshakeStage::WebSocket => Some("WebSocket"),
        HandshakeStage::Silent | HandshakeStage::Connect => None,
    };
    if let Some(name) = handshake {
        let failed = format_args!("Client connection from {peer} failed: its {name} handshake");
        return match reason {
            CloseReason::ConnectTimeout(limit) => {
                log!(target: target, level, "{failed} took longer than connect_timeout ({limit:?}).")
            }
            _ => log!(target: target, level, "{failed} was broken off: {reason}."),
        };
    }
    match reason {
        CloseReason::Disconnect => {
            log!(target: target, level, "Client {client} [{peer}] disconnected.")
        }
        CloseReason::LoginUnavailable | CloseReason::NotRenewed => {
            log!(target: target, level, "Client {client} [{peer}] disconnected: {reason}{cause}.")
        }
        _ => log!(target: target, level, "Client {client} [{peer}] disconnected: {reason}."),
    }
}

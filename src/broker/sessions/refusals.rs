//! Noting the connections that are not let in, and those that get in after all.

use super::Sessions;
use super::incidents::{Claimant, Refusal};
use crate::broker::base::{CloseReason, ConnectionId, Peer, RefusalCause};
use crate::broker::context::Context;

impl Sessions {
    /// Remembers a connection that sent something and was not let in.
    pub(crate) fn note_refusal(
        &mut self,
        cx: &mut Context<'_>,
        id: ConnectionId,
        why: CloseReason,
    ) {
        cx.counters.refused_logins += 1;
        let (peer, credentials) = (cx.connections[id].peer(), cx.connections[id].credentials());
        let mut reason = match why {
            CloseReason::NotAuthorized(failure) => format!("{why}: {failure}"),
            _ => why.to_string(),
        };
        reason.extend(credentials.and_then(|it| it.cause()).map(|cause| format!(": {cause}")));
        let who = Claimant::new(credentials.map(|it| it.claims()).unwrap_or_default(), peer);
        let refusal = refusal(cx, id, peer, (why.into(), &reason));
        self.incidents.note_failed_login(who.clone(), refusal.clone(), cx.now);
        self.incidents.note_refusal(who, refusal);
    }

    /// Remembers a connection that did not get as far as MQTT, and so has no names.
    pub(crate) fn note_failed_handshake(
        &mut self,
        cx: &Context<'_>,
        (id, peer): (ConnectionId, Peer),
        why: (RefusalCause, &str),
    ) {
        self.incidents.note_refusal(Claimant::new((None, None), peer), refusal(cx, id, peer, why));
    }

    /// Notes that a CONNECT with this client id and user name has been let in.
    pub(crate) fn note_admission(
        &mut self,
        cx: &Context<'_>,
        id: ConnectionId,
        (client_id, username): (&str, Option<&str>),
    ) {
        let who = || Claimant::new((Some(client_id), username), cx.connections[id].peer());
        self.incidents.note_admission(who, cx.calendar.unix_millis(cx.now));
    }
}

fn refusal(
    cx: &Context<'_>,
    id: ConnectionId,
    peer: Peer,
    (cause, reason): (RefusalCause, &str),
) -> Refusal {
    let (at, listener) = (cx.calendar.unix_millis(cx.now), cx.connections[id].listener());
    let port = cx.listeners.port_of(listener);
    Refusal { at, peer, port, cause, reason: Refusal::kept_of(reason) }
}

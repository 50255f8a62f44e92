//! Whose a session is, so that no other user can take or erase its messages.

use super::recipients::Recipients;
use crate::broker::auth::ListenerTable;
use crate::broker::base::{Recipient, SessionId};

/// The user who keeps a client from a session, if there is one. `verified` is the user that the
/// client has been verified as.
pub(super) fn other_owner<'a>(
    all: &'a Recipients,
    listeners: &ListenerTable,
    id: SessionId,
    verified: Option<&str>,
) -> Option<&'a str> {
    let owner = listeners.owner(&all.sessions[id].identity);
    owner.filter(|&owner| Some(owner) != verified && is_in_use(all, id))
}

/// A group's backlog counts as the session's, since it goes with the last member.
fn is_in_use(all: &Recipients, id: SessionId) -> bool {
    let session = &all.sessions[id];
    let mut recipients = all.groups.of(id).map(Recipient::Group).chain([Recipient::Session(id)]);
    session.connection.is_some()
        || session.in_flight.len() > 0
        || recipients.any(|recipient| all.queued(recipient) > 0)
}

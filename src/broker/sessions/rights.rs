//! Bringing a session under rules that have changed.

use std::sync::Arc;

use super::Sessions;
use crate::access::TopicRules;
use crate::broker::auth::AuthMethod;
use crate::broker::base::{Fuel, SessionId};
use crate::broker::context::Context;

impl Sessions {
    /// Gives a session what today's rules allow it, under the mount point that it has. Its
    /// subscriptions stay, and bring only what it may read.
    pub(crate) fn renew_access(&mut self, cx: &mut Context<'_>, id: SessionId) {
        cx.fuel.spend(Fuel::UPDATE);
        if !self[id].has_ended() {
            self.all.sessions.index_user(id, cx.listeners);
            let session = &mut self.all.sessions[id];
            session.regrant(session.granted().cloned(), cx.listeners);
        }
    }

    /// Takes on a connected client's login that has been judged again, and journals any change. The
    /// client's further output waits for that.
    pub(crate) fn renew_login(
        &mut self,
        cx: &mut Context<'_>,
        id: SessionId,
        verified_by: Option<AuthMethod>,
        granted: Option<Arc<TopicRules>>,
    ) {
        let session = &mut self.all.sessions[id];
        if session.identity.verified_by == verified_by && session.granted() == granted.as_ref() {
            return;
        }
        session.identity.verified_by = verified_by;
        session.regrant(granted, cx.listeners);
        session.recount();
        session.save(cx.journal, cx.listeners);
        if let Some(connection) = session.connection
            && session.is_stored()
            && !cx.journal.is_failing()
        {
            session.await_journal(cx.journal);
            cx.connections.writer(connection).gate(session.commit);
        }
    }
}

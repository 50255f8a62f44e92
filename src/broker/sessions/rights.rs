//! Bringing a session under rules that have changed.

use std::sync::Arc;

use log::info;

use super::Sessions;
use crate::access::TopicRules;
use crate::broker::auth::AuthMethod;
use crate::broker::base::{Fuel, Recipient, SessionId};
use crate::broker::context::Context;
use crate::broker::topics::Topics;
use crate::codec::QoS;
use crate::topic::{Subscription, TopicFilter};

impl Sessions {
    /// Gives a session what today's rules allow it, under the mount point that it has. Returns
    /// whether that has cost it a subscription.
    pub(crate) fn renew_access(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        id: SessionId,
    ) -> bool {
        cx.fuel.spend(Fuel::UPDATE);
        if self[id].has_ended() {
            return false;
        }
        self.all.sessions.index_user(id, cx.listeners);
        let session = &mut self.all.sessions[id];
        session.regrant(session.granted().cloned(), cx.listeners);
        self.end_denied_subscriptions(cx, topics, id)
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

    /// Ends the subscriptions that a session's roles would not let it make now, and returns whether
    /// there were any.
    pub(super) fn end_denied_subscriptions(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        id: SessionId,
    ) -> bool {
        let Some(access) = self[id].access().filter(|access| access.judges_subscriptions()) else {
            return false;
        };
        let (subscriptions, groups) = (&topics.subscriptions, &self.all.groups);
        let own = subscriptions.of(Recipient::Session(id)).map(|filter| (None, filter));
        let shared = groups.of(id).map(|id| (Some(groups[id].name().clone()), groups[id].filter()));
        let mut denied = Vec::new();
        for (group, filter) in own.chain(shared) {
            cx.fuel.spend(Fuel::UPDATE);
            let filter = subscriptions.text(filter);
            // Roles do not ask about the QoS.
            if !access.may_subscribe(subscription(group.as_deref(), &filter), QoS::AtMostOnce) {
                denied.push((group, filter));
            }
        }
        for (group, filter) in &denied {
            self.remove_subscription(cx, topics, id, subscription(group.as_deref(), filter));
        }
        if !denied.is_empty() {
            let (name, count) = (self[id].client_id(), denied.len());
            info!(
                "Client {name} loses {count} of its subscriptions, which its roles do not allow."
            );
        }
        !denied.is_empty()
    }
}

fn subscription<'a>(group: Option<&'a str>, filter: &'a str) -> Subscription<'a> {
    Subscription { group, filter: TopicFilter::from_checked(filter.as_bytes()) }
}

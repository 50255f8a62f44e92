//! Giving a client that has logged in a new session, or its old one.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use log::warn;

use arcstr::ArcStr;

use super::Sessions;
use super::in_flight::Window;
use super::ownership::other_owner;
use super::session::{Expiry, WillMessage};
use crate::access::TopicRules;
use crate::broker::auth::AuthMethod;
use crate::broker::base::{CloseReason, ConnectionId, Figure, LoginFailure, SessionId, Takeover};
use crate::broker::context::Context;
use crate::codec::{Ack, AckKind};
use crate::journal::{DiskState, Ticket};
use crate::shards::reserved_prefix;
use crate::time::Time;

/// The longest that a CONNACK waits for the disk when only a will has to be stored.
const WILL_WAIT: Duration = Duration::from_millis(250);

/// The session that a CONNECT asks for.
pub(crate) struct SessionRequest<'a> {
    pub(crate) client_id: Cow<'a, str>,
    pub(crate) username: Option<ArcStr>,
    pub(crate) verified_by: Option<AuthMethod>,
    /// The rules that came with the login.
    pub(crate) granted: Option<Arc<TopicRules>>,
    pub(crate) clean_start: bool,
    pub(crate) expiry: Expiry,
    pub(crate) keep_alive: u16,
    pub(crate) window: Window,
    pub(crate) will: Option<Box<WillMessage>>,
}

/// The finding that a [`SessionRequest`] can be granted. Only [`Sessions::approve`] makes one.
pub(crate) struct Approval {
    existing: Option<SessionId>,
    is_resumed: bool,
    wait: ConnackWait,
}

/// How long a CONNACK waits for what its CONNECT has the store write.
enum ConnackWait {
    Not,
    /// For [`WILL_WAIT`] at most.
    Briefly,
    ForTheDisk,
}

impl Approval {
    /// The session that the client will resume. Its connection must be closed before the
    /// attachment.
    pub(crate) fn resumed(&self) -> Option<SessionId> {
        self.existing.filter(|_| self.is_resumed)
    }

    /// The session that has the client's id, and must be ended before the attachment.
    pub(crate) fn replaced(&self) -> Option<SessionId> {
        self.existing.filter(|_| !self.is_resumed)
    }
}

impl Sessions {
    /// A client id that nobody has, and that nobody can guess.
    pub(crate) fn unused_client_id(&mut self, prefix: &str) -> String {
        let (sessions, peers) = (&mut self.all.sessions, self.all.peers.as_deref());
        loop {
            let id = sessions.unused_client_id(prefix);
            if peers.is_none_or(|peers| peers.is_home_of(&id)) {
                return id;
            }
        }
    }

    /// A figure's sum over the other shards, as of a second ago at most.
    pub(crate) fn elsewhere(&self, figure: Figure) -> usize {
        self.peers().map_or(0, |peers| peers.figures()[figure].min(i32::MAX as u64) as usize)
    }

    /// Checks that a connection may have the session that it asks for. This changes no session.
    pub(crate) fn approve(
        &mut self,
        cx: &Context<'_>,
        connection: ConnectionId,
        request: &SessionRequest<'_>,
    ) -> Result<Approval, CloseReason> {
        let (sessions, connection) = (&self.all.sessions, &cx.connections[connection]);
        let existing = sessions.find(&request.client_id);
        let is_for_bridges = |listener| cx.listeners[listener].is_for_bridges;
        // A client is refused the id of a bridge or a webhook, whose queue Clean Start would delete.
        let is_reserved = reserved_prefix(&request.client_id).is_some()
            || existing.is_some_and(|old| is_for_bridges(sessions[old].identity.listener));
        if is_reserved && !is_for_bridges(connection.listener()) {
            return Err(CloseReason::NotAuthorized(LoginFailure::BridgeId));
        }
        if self.peers().is_some_and(|peers| !peers.is_home_of(&request.client_id)) {
            return Err(CloseReason::OtherShard);
        }
        let user = request.username.as_deref().filter(|_| request.verified_by.is_some());
        let guarded = existing.filter(|_| cx.settings.session_takeover == Takeover::Owner);
        if let Some(owner) = guarded.and_then(|old| other_owner(&self.all, cx.listeners, old, user))
        {
            if self.takeover_warning.allows(cx.now) {
                warn!(
                    "Refusing a client from {} the id {}: its session belongs to user {owner}, and \
                     is connected or has messages waiting. To drop that session, run `culex ctl \
                     drop-session ID`. With `session_takeover any`, whoever has the id gets the \
                     session.",
                    connection.peer(),
                    request.client_id,
                );
            }
            return Err(CloseReason::OtherUser);
        }
        let was_persistent = existing.is_some_and(|old| sessions[old].is_persistent());
        let is_resumed = was_persistent && !request.clean_start;
        // A client that takes its own earlier place is let in even at this limit. So are bridges
        // and webhooks, which would otherwise miss messages for as long as clients filled it.
        let limit = cx.settings.global_max_clients.filter(|_| existing.is_none() && !is_reserved);
        if let Some(limit) =
            limit.filter(|&it| sessions.len() + self.elsewhere(Figure::Sessions) >= it)
        {
            return Err(CloseReason::Busy("global_max_clients", limit));
        }
        check_budget(cx, request, is_resumed)?;
        let wait = check_store(cx, request, was_persistent, is_resumed)?;
        Ok(Approval { existing, is_resumed, wait })
    }

    /// Notes that a CONNACK has told the client what its session missed while it was suspended.
    pub(crate) fn note_gap_told(&mut self, id: SessionId) {
        self.all.sessions[id].losses.mark_told();
    }

    /// Gives a connection its session, journals that, and holds back the connection's CONNACK for
    /// as long as the store needs.
    pub(crate) fn attach(
        &mut self,
        cx: &mut Context<'_>,
        connection: ConnectionId,
        request: SessionRequest<'_>,
        approval: Approval,
    ) -> SessionId {
        let id = approval.resumed().unwrap_or_else(|| {
            let id = self.all.sessions.create(&request.client_id, cx.budget.sessions());
            if let Some(departure) = self.history.recall(&request.client_id) {
                self.all.sessions[id].absence_mut().departure = Some(departure);
            }
            id
        });
        cx.connections.open(connection, id, request.keep_alive, cx.now);
        cx.counters.logins += 1;
        self.all.sessions.set_timer(id, Time::NEVER);
        let user = (request.username, request.verified_by);
        self.all.sessions.identify(id, user, cx.connections[connection].listener(), cx.listeners);
        let session = &mut self.all.sessions[id];
        session.connection = Some(connection);
        session.speaks_stomp = cx.connections[connection].speaks_stomp();
        session.grant(request.granted, cx.listeners);
        (session.expiry, session.will) = (request.expiry, request.will);
        session.in_flight.window = request.window;
        session.recount();
        let mut writer = cx.connections.writer(connection);
        for released in session.in_flight.released() {
            writer.ack(Ack::new(AckKind::PubRel, released), Ticket::default(), cx.tracer);
        }
        for group in self.all.groups.of(id).collect::<Vec<_>>() {
            self.all.groups[group].online += 1;
            self.reclaims.member_came(&mut self.all, group);
        }

        let session = &mut self.all.sessions[id];
        session.save(cx.journal, cx.listeners);
        let earlier = session.commit;
        match approval.wait {
            ConnackWait::Not => {}
            ConnackWait::Briefly => {
                cx.connections.delay_connack(
                    connection,
                    cx.journal.request_sync(),
                    cx.now + WILL_WAIT,
                );
            }
            ConnackWait::ForTheDisk => session.await_journal(cx.journal),
        }
        cx.connections.writer(connection).gate_from(0, session.commit);
        // If this write is the first to fail, the client's next attempts must not wait for it too.
        if approval.is_resumed {
            session.commit = earlier;
        }
        id
    }
}

fn check_budget(
    cx: &Context<'_>,
    request: &SessionRequest<'_>,
    is_resumed: bool,
) -> Result<(), CloseReason> {
    let bytes = request.client_id.len()
        + request.username.as_ref().map_or(0, |name| name.len())
        + request.granted.as_ref().map_or(0, |rules| rules.footprint())
        + request.will.as_ref().map_or(0, |will| will.message.size());
    match cx.budget.admits_session_state(bytes, request.expiry != Expiry::AT_ONCE && !is_resumed) {
        true => Ok(()),
        false => Err(CloseReason::Quota("session_budget", cx.settings.session_budget)),
    }
}

/// Decides how the CONNACK waits for the disk, unless the store cannot take the session at all.
///
/// While nothing can be written, a session can still be resumed or given a will, so that consumers
/// and devices get in. Both are written once the store is back.
fn check_store(
    cx: &Context<'_>,
    request: &SessionRequest<'_>,
    was_persistent: bool,
    is_resumed: bool,
) -> Result<ConnackWait, CloseReason> {
    let (journal, is_persistent) = (&*cx.journal, request.expiry != Expiry::AT_ONCE);
    let writes = is_persistent || was_persistent;
    match writes && journal.is_overrun()
        || !is_resumed && is_persistent && journal.disk() >= DiskState::Reserve
        || !is_resumed && was_persistent && journal.is_failing()
    {
        true => Err(CloseReason::Store),
        false if journal.is_failing() || !journal.is_enabled() => Ok(ConnackWait::Not),
        false if writes || journal.is_shared() => Ok(ConnackWait::ForTheDisk),
        false if request.will.is_some() && !journal.is_overrun() => Ok(ConnackWait::Briefly),
        false => Ok(ConnackWait::Not),
    }
}

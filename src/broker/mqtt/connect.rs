//! CONNECT: letting a client in, and answering it.

use std::borrow::Cow;

use super::events::{self, ClientEvent};
use super::login::{self, LoginStep};
use super::negotiate::negotiate;
use super::{Handler, log_lines, reply};
use crate::broker::auth::{Purpose, Verified};
use crate::broker::base::{CloseReason, ConnectionId, Fuel, LoginFailure, SessionId};
use crate::broker::context::Context;
use crate::broker::sessions::SessionRequest;
use crate::codec::{ConnAck, Connect, Frame, Packet, Property, PropertyList, ReasonCode};

impl Handler<'_> {
    /// Acts on a packet of a client that has not logged in. Returns false if a question about the
    /// login is out, after whose answer the same frame must be given again.
    pub(super) fn handle_login(
        &mut self,
        id: ConnectionId,
        frame: Frame<'_>,
    ) -> Result<bool, CloseReason> {
        self.cx.fuel.spend(4 * Fuel::UPDATE);
        let kept = self.cx.connections[id].credentials().and_then(|it| it.connect()).map(Vec::from);
        let first = match &kept {
            Some(packet) => Frame::parse(packet)?.ok_or(CloseReason::NotConnect)?,
            None => frame,
        };
        let connect = Connect::decode(first)?;
        self.cx.tracer.claim(id, connect.client_id, &Packet::Connect(connect));
        let response = if kept.is_some() { self.take_response(id, frame) } else { Ok(()) };
        let outcome = response.and_then(|()| self.log_in(id, &connect));
        let connection = &mut self.cx.connections[id];
        match outcome {
            Ok(LoginStep::Waiting) => return Ok(false),
            Ok(LoginStep::Passed(())) => {}
            Ok(LoginStep::Challenged) => {
                connection.credentials_mut().keep_connect(first.bytes());
                connection.recount_login();
            }
            Err(_) => connection.credentials_mut().set_claims(connect.client_id, connect.username),
        }
        self.cx.counters.received.add(frame.kind(), 1);
        outcome.map(|_| true)
    }

    fn log_in(
        &mut self,
        id: ConnectionId,
        connect: &Connect<'_>,
    ) -> Result<LoginStep<()>, CloseReason> {
        let cx = &mut self.cx;
        let (mut request, mut answer) = negotiate(cx, self.sessions, id, connect)?;
        let names = (&*request.client_id, request.username.as_deref());
        let verified = match login::judge(cx, id, names, Purpose::Connect)? {
            LoginStep::Passed(verified) => verified,
            LoginStep::Waiting => return Ok(LoginStep::Waiting),
            LoginStep::Challenged => return Ok(LoginStep::Challenged),
        };
        identify(cx, id, &mut request, &verified)?;
        cx.tracer.claim(id, &request.client_id, &Packet::Connect(*connect));
        // Only a client that sent no id may be told one [MQTT-3.2.2-16].
        if connect.client_id.is_empty() {
            answer.push(Property::AssignedClientId(&request.client_id));
        }
        login::add_authentication(&cx.connections[id], verified.grant.data(), &mut answer);
        login::settle(cx, id, &verified);
        let approval = self.sessions.approve(cx, id, &request)?;
        let resumed = approval.resumed();
        let resumed_by_stomp = resumed.filter(|_| cx.connections[id].speaks_stomp());
        if let Some(session) = resumed_by_stomp {
            let mount = cx.listeners[cx.connections[id].listener()].policy.mount_point.as_deref();
            self.sessions.list_durables(self.topics, (session, mount), &mut answer);
        }
        // The last step that can fail comes before the old connection is touched.
        self.send_connack(id, &answer, resumed)?;

        if let Some(session) = resumed {
            // The session goes on, so nobody is told that its client has gone.
            self.sessions.discard_will(session);
            if let Some(old) = self.sessions[session].connection() {
                self.close(old, CloseReason::TakenOver);
            }
        } else if let Some(old) = approval.replaced() {
            self.end_session(old, CloseReason::TakenOver);
        }
        let Self { cx, topics, sessions, router, .. } = self;
        log_lines::logged_in(cx, id, connect, &request);
        let session = sessions.attach(cx, id, request, approval);
        if resumed_by_stomp.is_some() {
            sessions.resume_for_stomp(cx, topics, session);
        }
        sessions.note_admission(cx, id, (connect.client_id, connect.username));
        sessions.serve_now(cx, topics, session);
        let event = ClientEvent::Connected { session_present: resumed.is_some() };
        events::publish(cx, topics, sessions, router, (id, session), event);
        Ok(LoginStep::Passed(()))
    }

    /// Sends the CONNACK that lets a client in. It tells of the messages that the session has
    /// missed while it was suspended, unless that would make the packet too large.
    fn send_connack(
        &mut self,
        id: ConnectionId,
        answer: &PropertyList,
        resumed: Option<SessionId>,
    ) -> Result<(), CloseReason> {
        let send = |cx: &mut Context<'_>, answer: &PropertyList| {
            let (code, properties) = (ReasonCode::Success, answer.as_properties());
            let connack = ConnAck { session_present: resumed.is_some(), code, properties };
            reply::send(cx, id, &Packet::ConnAck(connack))
        };
        let gap = resumed.and_then(|id| Some((id, self.sessions[id].losses().untold()?)));
        let Some((session, gap)) = gap else { return send(&mut self.cx, answer) };
        let mut explained = PropertyList::default();
        explained.append(answer.as_properties());
        let reason =
            format!("the session missed {} messages while its backlog was full", gap.count);
        explained.push(Property::ReasonString(&reason));
        let [first, last] =
            [gap.first, gap.last].map(|time| self.cx.calendar.unix_millis(time) / 1000);
        for (name, value) in [("missed", gap.count), ("missed-first", first), ("missed-last", last)]
        {
            explained.push(Property::User((name, &value.to_string())));
        }
        send(&mut self.cx, &explained).or_else(|_| send(&mut self.cx, answer))?;
        self.sessions.note_gap_told(session);
        Ok(())
    }
}

/// Makes a request that of the user whom its login has verified.
fn identify(
    cx: &Context<'_>,
    id: ConnectionId,
    request: &mut SessionRequest<'_>,
    Verified { method, grant }: &Verified,
) -> Result<(), CloseReason> {
    request.username = grant.username().map(Into::into).or(request.username.take());
    (request.verified_by, request.granted) = (*method, grant.rules().cloned());
    if cx.listeners[cx.connections[id].listener()].policy.use_username_as_clientid {
        let name = request.username.as_ref();
        let name = name.ok_or(CloseReason::NotAuthorized(LoginFailure::NoNameForId))?;
        request.client_id = Cow::Owned(name.to_string());
    }
    Ok(())
}

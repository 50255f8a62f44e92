//! Judging a connection's login: at CONNECT, at AUTH, and whenever the rules change.

use super::{Handler, reply};
use crate::access::Decision;
use crate::broker::auth::{Login, LoginOutcome, Purpose, Verified};
use crate::broker::base::{CloseReason, ConnectionId};
use crate::broker::context::Context;
use crate::broker::link::{ConnectedClient, Connection};
use crate::codec::{Frame, Packet, Property, PropertyList, ReasonCode, Verdict};

/// How far a login has come, unless it is refused.
pub(super) enum LoginStep<T> {
    Passed(T),
    /// A question is out, or a recheck has found nothing to change.
    Waiting,
    /// The client has been sent an AUTH packet, which it must answer.
    Challenged,
}

/// Judges a connection's login under this client id and user name, and asks whatever that needs.
pub(super) fn judge(
    cx: &mut Context<'_>,
    id: ConnectionId,
    (client_id, username): (&str, Option<&str>),
    purpose: Purpose,
) -> Result<LoginStep<Verified>, CloseReason> {
    let (connection, deadline) = (&mut cx.connections[id], cx.now + cx.settings.connect_timeout);
    let (rules, peer) = (&cx.listeners[connection.listener()], connection.peer());
    let (users, date) = (cx.listeners.users_of(rules), cx.calendar.date(cx.now));
    match connection.judge(&Login { purpose, client_id, username, peer, rules, users, date }) {
        LoginOutcome::Passed(verified) => Ok(LoginStep::Passed(verified)),
        LoginOutcome::Refused(reason) => Err(reason),
        LoginOutcome::Unchanged => Ok(LoginStep::Waiting),
        LoginOutcome::Ask(question) => {
            cx.connections.ask(id, question, deadline);
            Ok(LoginStep::Waiting)
        }
        LoginOutcome::Challenge(data) => {
            send_auth(cx, id, ReasonCode::ContinueAuthentication, &data)?;
            Ok(LoginStep::Challenged)
        }
    }
}

/// Notes that a connection's login has passed, and when it ends.
pub(super) fn settle(cx: &mut Context<'_>, id: ConnectionId, verified: &Verified) {
    if cx.connections[id].credentials().is_none() {
        return;
    }
    let left = verified.grant.ends().map(|ends| ends.duration_since(cx.calendar.date(cx.now)));
    let (ends, connection) =
        (left.map(|left| cx.now + left.unwrap_or_default()), &mut cx.connections[id]);
    connection.credentials_mut().settle(verified.method, ends);
    connection.recount_login();
    ends.into_iter().for_each(|ends| cx.connections.advance_timer(id, ends));
}

/// Every answer to a client that has named an Authentication Method repeats it [MQTT-4.12.0-5].
pub(super) fn add_authentication(connection: &Connection, data: &[u8], to: &mut PropertyList) {
    if let Some(method) = connection.credentials().and_then(|it| it.method()) {
        to.push(Property::AuthenticationMethod(method));
        if !data.is_empty() {
            to.push(Property::AuthenticationData(data));
        }
    }
}

fn send_auth(
    cx: &mut Context<'_>,
    id: ConnectionId,
    code: ReasonCode,
    data: &[u8],
) -> Result<(), CloseReason> {
    let mut properties = PropertyList::default();
    add_authentication(&cx.connections[id], data, &mut properties);
    reply::send(cx, id, &Packet::Auth(Verdict { code, properties: properties.as_properties() }))
}

/// The Authentication Data of an AUTH packet, which must name the method that CONNECT did.
fn data_of<'a>(connection: &Connection, auth: Verdict<'a>) -> Result<&'a [u8], CloseReason> {
    let (mut method, mut data) = (None, &[][..]);
    for property in auth.properties.iter() {
        match property {
            Property::AuthenticationMethod(name) => method = Some(name),
            Property::AuthenticationData(bytes) => data = bytes,
            _ => {}
        }
    }
    match connection.credentials().and_then(|it| it.method()) {
        None => Err(CloseReason::Protocol("AUTH needs an Authentication Method in CONNECT")),
        first if first != method => {
            Err(CloseReason::Protocol("AUTH has another method than CONNECT"))
        }
        Some(_) => Ok(data),
    }
}

impl Handler<'_> {
    /// Takes the packet that follows a challenge before CONNACK. It may have been taken already.
    pub(super) fn take_response(
        &mut self,
        id: ConnectionId,
        frame: Frame<'_>,
    ) -> Result<(), CloseReason> {
        let connection = &mut self.cx.connections[id];
        match Packet::decode(frame, connection.version())? {
            Packet::Auth(auth) if auth.code == ReasonCode::ContinueAuthentication => {
                let data = data_of(connection, auth)?;
                connection.credentials_mut().note_response(data);
                Ok(())
            }
            Packet::Disconnect(_) => Err(CloseReason::Disconnect),
            packet => Err(CloseReason::Unexpected(packet.kind())),
        }
    }

    /// Begins or continues the renewal of a login. The client's next packets wait for the answer.
    pub(super) fn handle_auth(
        &mut self,
        client: ConnectedClient,
        auth: Verdict<'_>,
    ) -> Result<(), CloseReason> {
        let (id, deadline) = (client.connection, self.cx.now + self.cx.settings.connect_timeout);
        let data = data_of(&self.cx.connections[id], auth)?;
        let credentials = self.cx.connections[id].credentials_mut();
        match auth.code {
            ReasonCode::Reauthenticate if !credentials.is_renewing() => {
                credentials.begin_renewal(data, deadline);
            }
            ReasonCode::ContinueAuthentication if credentials.is_challenged() => {
                credentials.note_response(data);
            }
            _ => return Err(CloseReason::Protocol("AUTH is out of turn")),
        }
        self.cx.connections.advance_timer(id, deadline);
        self.cx.connections.begin_wait(id);
        self.judge_open(client)
    }

    /// Takes the answer to the question about a connection's login. One that has not logged in yet
    /// goes on when its packet is read again.
    pub(in crate::broker) fn take_answer(&mut self, id: ConnectionId, decision: Decision) {
        self.cx.connections[id].credentials_mut().note_answer(decision);
        self.judge_again(id);
    }

    /// Disconnects a client that is logged in, if its login no longer passes.
    pub(in crate::broker) fn judge_again(&mut self, id: ConnectionId) {
        if let Some(client) = self.cx.connections[id].client()
            && let Err(reason) = self.judge_open(client)
        {
            self.close(id, reason);
        }
    }

    fn judge_open(&mut self, client: ConnectedClient) -> Result<(), CloseReason> {
        let (cx, id, who) =
            (&mut self.cx, client.connection, self.sessions[client.session].identity());
        let is_renewal = cx.connections[id].credentials().is_some_and(|it| it.is_renewing());
        let (purpose, failure) = match is_renewal {
            true => (Purpose::Renewal(who.verified_by), CloseReason::NotRenewed),
            false => (Purpose::Recheck(who.verified_by), CloseReason::Revoked),
        };
        match judge(cx, id, (&who.client_id, who.username.as_deref()), purpose).or(Err(failure))? {
            LoginStep::Waiting => {}
            LoginStep::Challenged => cx.connections.end_wait(id),
            LoginStep::Passed(verified) => {
                settle(cx, id, &verified);
                let rules = verified.grant.rules().cloned();
                self.sessions.renew_login(cx, client.session, verified.method, rules);
                if is_renewal {
                    cx.connections.end_wait(id);
                    send_auth(cx, id, ReasonCode::Success, verified.grant.data())?;
                }
            }
        }
        Ok(())
    }

    /// Closes a connection that its listener would no longer take. The new rules judge its will.
    pub(in crate::broker) fn expel(&mut self, id: ConnectionId, reason: CloseReason) {
        if let Some(session) = self.cx.connections[id].session() {
            self.sessions.renew_access(&mut self.cx, session);
        }
        self.close(id, reason);
    }
}

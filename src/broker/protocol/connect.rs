//! CONNECT: letting a client in, and giving it a new session or its old one.

use std::borrow::Cow;

use log::info;

use super::{publish, reply};
use crate::broker::close::Close;
use crate::broker::connection::{ConnectionId, Phase};
use crate::broker::flow::drain;
use crate::broker::fuel::Fuel;
use crate::broker::hub::Hub;
use crate::broker::lifecycle::{self, CONNECTION_LOG};
use crate::broker::message::{Message, View};
use crate::broker::session::{Expiry, SessionId, Will, Window};
use crate::broker::time::Timer;
use crate::broker::{Broker, Policy, Settings, Time};
use crate::codec::{
    self, Ack, AckKind, ConnAck, Connect, Frame, MAX_PACKET_SIZE, Packet, Property, PropertyList,
    QoS, ReasonCode, Version,
};
use crate::topic::TopicName;

/// The window that an MQTT 3 client starts with. Such clients were written against this size.
const FIRST_WINDOW: u16 = 20;

/// What a CONNECT asks for, once it is known that it can be had.
struct Request<'a> {
    client_id: Cow<'a, str>,
    expiry: Expiry,
    keep_alive: u16,
    window: Window,
    will: Option<Box<Will>>,
    /// What the CONNACK must tell of all this.
    answer: PropertyList,
}

/// Learns the version from the start of a CONNECT, so that a refusal can be put in its terms.
pub(crate) fn note_version(hub: &mut Hub, id: ConnectionId, start: &[u8]) {
    if let Ok(version) = Connect::version_of(start) {
        hub.connections[id].outlet.version = version;
    }
}

pub(crate) fn connect(
    broker: &mut Broker,
    id: ConnectionId,
    frame: Frame<'_>,
) -> Result<(), Close> {
    let hub = &mut broker.hub;
    hub.fuel.spend(4 * Fuel::UPDATE);
    let connect = Connect::decode(frame)?;
    let request = negotiate(hub, id, &connect)?;
    if !hub.connections[id].policy.allow_anonymous {
        return Err(Close::NotAuthorized);
    }
    let existing = hub.sessions.find(&request.client_id);
    let resumed = existing.filter(|&old| !connect.clean_start && hub.sessions[old].is_lasting());
    check_capacity(hub, &request, existing, resumed.is_some())?;

    // The last step that can fail comes before the old connection is touched.
    let (code, properties) = (ReasonCode::Success, request.answer.as_properties());
    let connack = ConnAck { session_present: resumed.is_some(), code, properties };
    reply::send(hub, id, &Packet::ConnAck(connack))?;

    if let Some(session) = resumed {
        take_over(broker, session);
    } else if let Some(old) = existing {
        lifecycle::evict(broker, old, Close::TakenOver);
    }
    let hub = &mut broker.hub;
    let create = || hub.sessions.create(&request.client_id, &hub.budget.sessions);
    let session = resumed.unwrap_or_else(create);
    info!(
        target: CONNECTION_LOG,
        "New {} connected from {} as {} (p{}, c{}, k{}{}).",
        if connect.bridge { "bridge" } else { "client" },
        hub.connections[id].peer,
        request.client_id,
        connect.version as u8,
        u8::from(connect.clean_start),
        request.keep_alive,
        connect.username.map(|name| format!(", u'{name}'")).unwrap_or_default(),
    );
    attach(hub, id, session, request);
    drain::serve_now(hub, &mut broker.router, session);
    Ok(())
}

fn negotiate<'a>(
    hub: &mut Hub,
    id: ConnectionId,
    connect: &Connect<'a>,
) -> Result<Request<'a>, Close> {
    let (settings, connection) = (&hub.settings, &mut hub.connections[id]);
    let (policy, v5) = (&connection.policy, connect.version.is_v5());
    let mut asked_expiry = if v5 || connect.clean_start { Expiry::AT_ONCE } else { Expiry::NEVER };
    let (mut receive_maximum, mut max_packet_size, mut aliases) = (u16::MAX, u32::MAX, 0);
    let (mut method, mut data) = (false, false);
    for property in connect.properties.iter() {
        match property {
            Property::SessionExpiry(seconds) => asked_expiry = Expiry(seconds),
            Property::ReceiveMaximum(count) => receive_maximum = count,
            Property::MaximumPacketSize(bytes) => max_packet_size = bytes,
            Property::TopicAliasMaximum(count) => aliases = count,
            Property::RequestProblemInformation(flag) => connection.wants_reasons = flag == 1,
            Property::AuthenticationMethod(_) => method = true,
            Property::AuthenticationData(_) => data = true,
            _ => {}
        }
    }
    connection.outlet.limit(max_packet_size, aliases.min(policy.max_topic_alias_broker));
    connection.bridge = connect.bridge;
    if method {
        return Err(Close::AuthenticationMethod);
    } else if data {
        return Err(Close::Protocol("there is authentication data but no method"));
    }

    let mut answer = advertised(settings, policy);
    let expiry = asked_expiry.capped(settings);
    if expiry != asked_expiry {
        answer.push(Property::SessionExpiry(expiry.0));
    }
    let keep_alive = match settings.max_keepalive {
        Some(most) if (1..=most).contains(&connect.keep_alive) => connect.keep_alive,
        Some(most) if !v5 => return Err(Close::KeepAliveRefused(most)),
        Some(most) => {
            answer.push(Property::ServerKeepAlive(most));
            most
        }
        None => connect.keep_alive,
    };
    let client_id = match connect.client_id {
        "" if !v5 && (connect.version == Version::V31 || !connect.clean_start) => {
            return Err(Close::EmptyClientId);
        }
        "" if !policy.allow_zero_length_clientid => return Err(Close::EmptyClientIdRefused),
        "" => {
            let assigned = hub.sessions.unused_client_id(&policy.auto_id_prefix);
            answer.push(Property::AssignedClientId(&assigned));
            Cow::Owned(assigned)
        }
        given => Cow::Borrowed(given),
    };
    let will = connect.will.map(|will| keep_will(settings, policy, will)).transpose()?;
    let window = window(settings, connect, receive_maximum);
    Ok(Request { client_id, expiry, keep_alive, window, will, answer })
}

/// The limits that differ from what the specification lets a client assume.
fn advertised(settings: &Settings, policy: &Policy) -> PropertyList {
    let (packet_size, receive_maximum) = (settings.max_packet_size, settings.receive_maximum());
    [
        (policy.max_topic_alias > 0).then_some(Property::TopicAliasMaximum(policy.max_topic_alias)),
        (packet_size < MAX_PACKET_SIZE).then_some(Property::MaximumPacketSize(packet_size as u32)),
        (receive_maximum < u16::MAX).then_some(Property::ReceiveMaximum(receive_maximum)),
        (policy.max_qos < QoS::ExactlyOnce).then_some(Property::MaximumQoS(policy.max_qos as u8)),
        (!settings.retain_available).then_some(Property::RetainAvailable(0)),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn window(settings: &Settings, connect: &Connect<'_>, receive_maximum: u16) -> Window {
    let ceiling = settings.receive_maximum().min(receive_maximum);
    let (messages, ceiling) = match connect.version {
        _ if settings.max_inflight_messages.is_some() => (ceiling, ceiling),
        Version::V5 => (ceiling, ceiling),
        // The broker at the other end may drop what exceeds its own window.
        _ if connect.bridge => (FIRST_WINDOW, FIRST_WINDOW),
        _ => (FIRST_WINDOW, ceiling),
    };
    Window { messages, ceiling, payload_bytes: settings.max_inflight_bytes.unwrap_or(usize::MAX) }
}

fn keep_will(
    settings: &Settings,
    policy: &Policy,
    will: codec::Will<'_>,
) -> Result<Box<Will>, Close> {
    let (mut delay, mut lifetime, mut kept) = (0, None, PropertyList::default());
    for (property, encoded) in will.properties.iter_encoded() {
        match property {
            Property::WillDelay(seconds) => delay = seconds,
            Property::MessageExpiry(seconds) => lifetime = Some(seconds),
            _ => kept.append(encoded),
        }
    }
    let codec::Will { qos, retain, payload, .. } = will;
    let (topic, properties) = (TopicName::new(will.topic)?, kept.as_properties());
    let view = View { topic, properties, payload, qos, retain, expires: Time::NEVER };
    publish::check(settings, policy, &view)?;
    if will.topic.starts_with(b"$CONTROL") {
        return Err(Close::Protocol("a will cannot be a $CONTROL command"));
    }
    if let Some(limit) = settings.message_size_limit.filter(|&limit| payload.len() > limit) {
        return Err(Close::WillTooLarge(limit));
    }
    Ok(Box::new(Will { message: Message::new(&view), delay, lifetime }))
}

/// A client that takes its own earlier place is let in even at a limit.
fn check_capacity(
    hub: &Hub,
    request: &Request<'_>,
    existing: Option<SessionId>,
    resumed: bool,
) -> Result<(), Close> {
    let settings = &hub.settings;
    let connected = existing.is_some_and(|old| hub.sessions[old].connection.is_some());
    let reached = |limit: Option<usize>, count| limit.filter(|&limit| count >= limit);
    if !connected
        && let Some(limit) = reached(settings.global_max_connections, hub.connections.open())
    {
        return Err(Close::Busy("global_max_connections", limit));
    }
    if existing.is_none()
        && let Some(limit) = reached(settings.global_max_clients, hub.sessions.len())
    {
        return Err(Close::Busy("global_max_clients", limit));
    }
    let bytes =
        request.client_id.len() + request.will.as_ref().map_or(0, |will| will.message.size());
    match hub.budget.admits_session_state(bytes, request.expiry != Expiry::AT_ONCE && !resumed) {
        true => Ok(()),
        false => Err(Close::Quota("session_budget", settings.session_budget)),
    }
}

/// Frees a session for a new connection. It goes on, so nobody is told that its client has gone.
fn take_over(broker: &mut Broker, id: SessionId) {
    let session = &mut broker.hub.sessions[id];
    session.will = None;
    if let Some(old) = session.connection {
        lifecycle::close(broker, old, Close::TakenOver);
    }
}

fn attach(hub: &mut Hub, id: ConnectionId, session_id: SessionId, request: Request<'_>) {
    hub.connections.enter(id, Phase::Open(session_id));
    let (connection, session) = (&mut hub.connections[id], &mut hub.sessions[session_id]);
    connection.keep_alive = request.keep_alive;
    connection.outlet.last_progress = hub.now;
    let deadline = connection.silence_ends();
    hub.timers.set(Timer::Connection(id), &mut connection.alarm, deadline);
    hub.timers.set(Timer::Session(session_id), &mut session.alarm, Time::NEVER);
    session.connection = Some(id);
    session.expiry = request.expiry;
    session.will = request.will;
    session.in_flight.window = request.window;
    session.recount();
    for released in session.in_flight.released() {
        hub.output.ack(&mut connection.outlet, Ack::new(AckKind::PubRel, released));
    }
    hub.groups.for_each_of(session_id, |group| group.online += 1);
}

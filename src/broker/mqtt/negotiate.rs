//! What a CONNECT asks for, and what of that the settings allow.

use std::borrow::Cow;

use arcstr::ArcStr;

use super::resolve::mount;
use crate::broker::base::{CloseReason, ConnectionId, LoginFailure, Policy, Settings};
use crate::broker::context::Context;
use crate::broker::link::ClientOptions;
use crate::broker::routing::rules::{self, PublishRefusal};
use crate::broker::sessions::{Expiry, SessionRequest, Sessions, WillMessage, Window};
use crate::codec::{Connect, MAX_PACKET_SIZE, Property, PropertyList, QoS, Version, Will};
use crate::message::{Message, MessageRef};
use crate::shards::WEBHOOK_PREFIX;
use crate::topic::TopicName;

/// The window that an MQTT 3 client starts with. Such clients were written against this size.
const FIRST_WINDOW: u16 = 20;

/// Sets a connection's options from its CONNECT. Returns the session that the client asks for, as
/// yet unverified, and the properties that its CONNACK must carry.
pub(super) fn negotiate<'a>(
    cx: &mut Context<'_>,
    sessions: &mut Sessions,
    id: ConnectionId,
    connect: &Connect<'a>,
) -> Result<(SessionRequest<'a>, PropertyList), CloseReason> {
    let (settings, connection) = (cx.settings, &mut cx.connections[id]);
    let (listener, v5) = (&cx.listeners[connection.listener()], connect.version.is_v5());
    let (policy, is_own_bridge) = (&listener.policy, listener.is_for_bridges);
    if !policy.accept_protocol_versions.contains(&connect.version) {
        return Err(CloseReason::VersionRefused);
    }
    let mut options = ClientOptions {
        max_packet_size: u32::MAX,
        aliases: 0,
        receive_maximum: settings.receive_maximum(),
        wants_reasons: true,
        is_bridge: connect.bridge,
        password: connect.password,
        authentication: None,
    };
    let mut asked_expiry = if v5 || connect.clean_start { Expiry::AT_ONCE } else { Expiry::NEVER };
    let (mut receive_maximum, mut method, mut data) = (u16::MAX, None, None);
    for property in connect.properties.iter() {
        match property {
            Property::SessionExpiry(seconds) => asked_expiry = Expiry(seconds),
            Property::ReceiveMaximum(count) => receive_maximum = count,
            Property::MaximumPacketSize(bytes) => options.max_packet_size = bytes,
            Property::TopicAliasMaximum(count) => {
                options.aliases = count.min(policy.max_topic_alias_broker)
            }
            Property::RequestProblemInformation(flag) => options.wants_reasons = flag == 1,
            Property::AuthenticationMethod(name) => method = Some(name),
            Property::AuthenticationData(bytes) => data = Some(bytes),
            _ => {}
        }
    }
    options.authentication = method.map(|method| (method, data.unwrap_or_default()));
    connection.negotiate(options);
    let has_backends = listener.backends().next().is_some();
    if method.is_some() && !has_backends {
        return Err(CloseReason::AuthenticationMethod);
    } else if data.is_some() && method.is_none() {
        return Err(CloseReason::Protocol("there is authentication data but no method"));
    }

    let mut answer = advertised(settings, policy);
    let expiry = if is_own_bridge { asked_expiry } else { asked_expiry.capped(settings) };
    if expiry != asked_expiry {
        answer.push(Property::SessionExpiry(expiry.0));
    }
    let keep_alive = match settings.max_keepalive {
        Some(most) if is_own_bridge || (1..=most).contains(&connect.keep_alive) => {
            connect.keep_alive
        }
        Some(most) if !v5 => return Err(CloseReason::KeepAliveRefused(most)),
        Some(most) => {
            answer.push(Property::ServerKeepAlive(most));
            most
        }
        None => connect.keep_alive,
    };
    let username = match policy.username_from_certificate {
        Some(_) => connection.credentials().and_then(|credentials| credentials.certified()),
        // Firmware with a blank login form sends an empty name, and means none.
        None => connect.username.filter(|name| !name.is_empty()),
    };
    let username = username.map(ArcStr::from);
    let client_id = match connection.credentials().and_then(|it| it.assigned_id()) {
        Some(assigned) => Cow::Owned(assigned.into()),
        None if is_own_bridge => connect.client_id.into(),
        None => choose_id(sessions, settings, policy, connect)?,
    };
    if has_backends && connect.client_id.is_empty() {
        connection.credentials_mut().set_assigned_id(&client_id);
    }
    let request = SessionRequest {
        client_id,
        username,
        verified_by: None,
        granted: None,
        clean_start: connect.clean_start,
        expiry,
        keep_alive,
        window: window(settings, connect, receive_maximum),
        will: connect.will.map(|will| keep_will(settings, policy, will)).transpose()?,
    };
    Ok((request, answer))
}

fn choose_id<'a>(
    sessions: &mut Sessions,
    settings: &Settings,
    policy: &Policy,
    connect: &Connect<'a>,
) -> Result<Cow<'a, str>, CloseReason> {
    let needs_own =
        connect.version == Version::V31 || !connect.version.is_v5() && !connect.clean_start;
    let id = match connect.client_id {
        "" if needs_own => return Err(CloseReason::EmptyClientId),
        "" if !policy.allow_zero_length_clientid => return Err(CloseReason::EmptyClientIdRefused),
        "" => Cow::Owned(sessions.unused_client_id(&policy.auto_id_prefix)),
        given => Cow::Borrowed(given),
    };
    if settings.clientid_prefixes.as_ref().is_some_and(|prefix| !id.starts_with(prefix)) {
        return Err(CloseReason::NotAuthorized(LoginFailure::IdPrefix));
    }
    Ok(id)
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
    // `max_inflight_messages` spares devices, and would only cut a webhook's batches short.
    let ceiling = match connect.client_id.starts_with(WEBHOOK_PREFIX) {
        true => receive_maximum,
        false => settings.receive_maximum().min(receive_maximum),
    };
    let (messages, ceiling) = match connect.version {
        _ if settings.max_inflight_messages.is_some() => (ceiling, ceiling),
        Version::V5 => (ceiling, ceiling),
        // The broker at the other end may drop what exceeds its own window.
        _ if connect.bridge => (FIRST_WINDOW, FIRST_WINDOW),
        _ => (FIRST_WINDOW, ceiling),
    };
    Window { messages, ceiling }
}

fn keep_will(
    settings: &Settings,
    policy: &Policy,
    will: Will<'_>,
) -> Result<Box<WillMessage>, CloseReason> {
    let (mut delay, mut lifetime, mut kept) = (0, None, PropertyList::default());
    for (property, encoded) in will.properties.iter_encoded() {
        match property {
            Property::WillDelay(seconds) => delay = seconds,
            Property::MessageExpiry(seconds) => lifetime = Some(seconds),
            _ => kept.append(encoded),
        }
    }
    let Will { qos, retain, payload, .. } = will;
    let mounted = mount(policy.mount_point.as_deref(), will.topic);
    let (topic, properties) =
        (TopicName::new(&mounted).map_err(CloseReason::WillTopic)?, kept.as_properties());
    let message = MessageRef { properties, ..MessageRef::plain(topic, payload, qos, retain) };
    rules::check_limits(settings, policy, &message).map_err(CloseReason::of_will)?;
    if will.topic.starts_with(b"$CONTROL") {
        return Err(CloseReason::Protocol("a will cannot be a $CONTROL command"));
    }
    if let Err(PublishRefusal::Size(limit)) = rules::check_payload(settings, payload) {
        return Err(CloseReason::WillTooLarge(limit));
    }
    Ok(Box::new(WillMessage { message: Message::new(&message), delay, lifetime }))
}

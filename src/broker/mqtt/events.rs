//! Connects and disconnects, as JSON under `$SYS`.

use serde_json::{Value, json};

use crate::broker::base::{CloseReason, ConnectionId, SessionId};
use crate::broker::context::Context;
use crate::broker::routing::Router;
use crate::broker::sessions::Sessions;
use crate::broker::topics::Topics;
use crate::topic::TopicName;

// The client id is in the payload and not the topic, where `/`, `+` and `#` would mean something.
const CONNECTED: &str = "$SYS/broker/events/connected";
const DISCONNECTED: &str = "$SYS/broker/events/disconnected";

pub(super) enum ClientEvent {
    Connected { session_present: bool },
    Disconnected(CloseReason),
}

/// Publishes an event, if `sys_events` is on and anybody is subscribed.
pub(super) fn publish(
    cx: &mut Context<'_>,
    topics: &mut Topics,
    sessions: &mut Sessions,
    router: &mut Router,
    (connection, session): (ConnectionId, SessionId),
    event: ClientEvent,
) {
    let topic =
        if matches!(event, ClientEvent::Connected { .. }) { CONNECTED } else { DISCONNECTED };
    let topic = TopicName::from_checked(topic.as_bytes());
    if !cx.settings.sys_events || !router.is_subscribed(cx, topics, topic) {
        return;
    }
    let (connection, who) = (&cx.connections[connection], sessions[session].identity());
    let (key, value): (_, Value) = match event {
        ClientEvent::Connected { session_present } => ("session_present", session_present.into()),
        ClientEvent::Disconnected(why) => ("reason", why.to_string().into()),
    };
    let payload = json!({
        "at": cx.calendar.unix_millis(cx.now),
        "client": &*who.client_id,
        "username": who.username.as_deref(),
        "address": connection.peer(),
        "version": connection.protocol().name(),
        key: value,
    });
    router.announce(cx, topics, sessions, (topic, payload.to_string().as_bytes()), false);
}

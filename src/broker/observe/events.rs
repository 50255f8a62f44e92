//! Connects and disconnects, as JSON under `$SYS`.

use serde_json::{Value, json};

use crate::broker::close::Close;
use crate::broker::connection::ConnectionId;
use crate::broker::session::SessionId;
use crate::broker::{Broker, sys};
use crate::topic::TopicName;

// The id is in the payload and not the topic, where `/`, `+` and `#` would mean something.
const CONNECTED: &str = "$SYS/broker/events/connected";
const DISCONNECTED: &str = "$SYS/broker/events/disconnected";

pub(in crate::broker) fn connected(
    broker: &mut Broker,
    id: ConnectionId,
    session: SessionId,
    session_present: bool,
) {
    publish(broker, CONNECTED, id, session, || ("session_present", session_present.into()));
}

pub(in crate::broker) fn disconnected(
    broker: &mut Broker,
    id: ConnectionId,
    session: SessionId,
    why: Close,
) {
    publish(broker, DISCONNECTED, id, session, || ("reason", why.to_string().into()));
}

fn publish(
    Broker { hub, router, .. }: &mut Broker,
    topic: &str,
    id: ConnectionId,
    session: SessionId,
    particular: impl FnOnce() -> (&'static str, Value),
) {
    let topic = TopicName::from_checked(topic.as_bytes());
    if !hub.settings.sys_events || !router.is_subscribed(topic, &mut hub.fuel) {
        return;
    }
    let (connection, who) = (&hub.connections[id], &hub.sessions[session].identity);
    let (key, value) = particular();
    let event = json!({
        "at": hub.unix_millis(hub.now),
        "client": &*who.client_id,
        "username": who.username.as_deref(),
        "address": connection.peer,
        "version": connection.outlet.version.name(),
        key: value,
    });
    sys::announce(hub, router, topic, event.to_string().as_bytes(), false);
}

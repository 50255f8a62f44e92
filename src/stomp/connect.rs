//! CONNECT and CONNECTED, and what the two settle for the connection.

use super::fault::Fault;
use super::frame::{Frame, Version};
use super::headers::checked;
use super::heart_beats::HeartBeats;
use super::output::Output;
use crate::broker::DURABLE_PROPERTY;
use crate::codec::{self, ConnAck, Connect, Property, PropertyList};

/// The `version` header of the ERROR for a client that speaks none of them.
pub(super) const VERSIONS: (&str, &str) = ("version", "1.0,1.1,1.2");

/// What the CONNACK has granted.
pub(super) struct Grant<'a> {
    /// How many publishes may be unanswered at once.
    pub(super) receive_maximum: u16,
    /// Whether the listener takes QoS 1, without which no publish is answered.
    pub(super) acknowledges: bool,
    pub(super) durables: Vec<Durable<'a>>,
}

/// A durable subscription that the session has from an earlier connection.
pub(super) struct Durable<'a> {
    pub(super) identifier: u32,
    /// Empty for a queue.
    pub(super) name: &'a str,
    pub(super) filter: &'a str,
}

impl<'a> Durable<'a> {
    /// Reads a user property of the CONNACK. See [`DURABLE_PROPERTY`].
    fn of((key, filter): (&'a str, &'a str)) -> Option<Self> {
        let (identifier, name) = key.strip_prefix(DURABLE_PROPERTY)?.split_once(':')?;
        Some(Self { identifier: identifier.parse().ok()?, name, filter })
    }
}

/// The highest version that a CONNECT accepts.
pub(super) fn negotiate(connect: &Frame<'_>) -> Result<Version, Fault> {
    let accepted = connect.get("accept-version").unwrap_or("1.0");
    let is_accepted = |version: &Version| accepted.split(',').any(|it| it.trim() == version.name());
    let highest = Version::ALL.into_iter().rfind(is_accepted);
    highest.ok_or_else(|| Fault::with("no version in accept-version is spoken here", accepted))
}

/// Appends the MQTT CONNECT, and returns the client's own id. With one, the session is persistent.
pub(super) fn encode(
    connect: &Frame<'_>,
    (version, heart_beats): (Version, &HeartBeats),
    out: &mut Vec<u8>,
) -> Result<Option<String>, Fault> {
    let text = |name| connect.get(name).filter(|it| !it.is_empty()).map(|it| checked(name, it));
    let (client_id, username) = (text("client-id").transpose()?, text("login").transpose()?);
    // What waits for a session stays with the broker until the client has subscribed again.
    let mut properties = PropertyList::from_iter([Property::ReceiveMaximum(1)]);
    // This is for a trace, which shows the packets.
    properties.push(Property::User(("STOMP", version.name())));
    if client_id.is_some() {
        properties.push(Property::SessionExpiry(u32::MAX));
    }
    let packet = Connect {
        version: codec::Version::V5,
        bridge: false,
        clean_start: client_id.is_none(),
        keep_alive: heart_beats.keep_alive(),
        properties: properties.as_properties(),
        client_id: client_id.unwrap_or_default(),
        will: None,
        username,
        password: connect.get("passcode").filter(|it| !it.is_empty()).map(str::as_bytes),
    };
    packet.encode(out);
    Ok(client_id.map(Into::into))
}

/// Answers the CONNECT of a client that the broker has let in.
pub(super) fn accept<'a>(
    connack: ConnAck<'a>,
    (version, client_id, heart_beats): (Version, Option<&str>, &HeartBeats),
    output: &mut Output,
) -> Result<Grant<'a>, Fault> {
    let mut grant = Grant { receive_maximum: u16::MAX, acknowledges: true, durables: Vec::new() };
    let (mut session, mut notes) = (client_id, Vec::new());
    for property in connack.properties.iter() {
        match property {
            Property::ReceiveMaximum(count) => grant.receive_maximum = count,
            Property::MaximumQoS(qos) => grant.acknowledges = qos > 0,
            Property::AssignedClientId(id) => session = Some(id),
            // A server cannot make a client send heart-beats more often than it has offered.
            Property::ServerKeepAlive(most) => {
                let summary = "the client must offer heart-beats within half of max_keepalive";
                return Err(Fault::with(summary, format_args!("{most} s")));
            }
            Property::User(pair) => match Durable::of(pair) {
                Some(durable) => grant.durables.push(durable),
                None => notes.push(pair),
            },
            _ => {}
        }
    }
    // No version escapes the headers of a CONNECTED.
    let mut frame = output.begin("CONNECTED", Version::V10);
    frame.header("version", version.name());
    frame.header("heart-beat", &heart_beats.header());
    frame.header("session", session.unwrap_or_default());
    frame.header("server", concat!("culex/", env!("CARGO_PKG_VERSION")));
    notes.into_iter().for_each(|(name, value)| frame.header(name, value));
    frame.finish();
    Ok(grant)
}

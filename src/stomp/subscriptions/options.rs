//! What a SUBSCRIBE asks for.

use crate::stomp::destination::{self, Kind};
use crate::stomp::fault::Fault;
use crate::stomp::frame::{Frame, Version, invalid_header};
use crate::stomp::headers::checked;

/// How many messages may be unacknowledged if the SUBSCRIBE does not say.
const DEFAULT_PREFETCH: u16 = 1000;

/// The longest name of a durable subscription, in bytes. The session keeps each name.
const MAX_NAME: usize = 1024;

/// The headers in which ActiveMQ and Artemis take the name of a durable subscription.
const DURABLE_NAMES: [&str; 3] =
    ["activemq.subscriptionName", "durable-subscription-name", "durable-subscriber-name"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AckMode {
    Auto,
    /// An ACK or NACK is also for all the subscription's earlier messages.
    Client,
    ClientIndividual,
}

/// How the client takes one subscription's messages.
pub(super) struct Options {
    /// STOMP 1.0 needs no id, and the destination then stands for it.
    pub(super) id: String,
    pub(super) destination: String,
    pub(super) kind: Kind,
    /// Whether the destination is that of every message, since it has no wildcard.
    pub(super) is_literal: bool,
    pub(super) ack: AckMode,
    pub(super) prefetch: u16,
}

impl Options {
    /// The options of a SUBSCRIBE, and its filter.
    pub(super) fn of(frame: &Frame<'_>, version: Version) -> Result<(Self, String), Fault> {
        let destination = frame.require("destination")?;
        let (kind, filter) = destination::to_filter(destination)?;
        let id = match version {
            Version::V10 => frame.get("id").unwrap_or(destination),
            Version::V11 | Version::V12 => frame.require("id")?,
        };
        // To ignore a selector would be to send messages that the client has ruled out.
        if frame.get("selector").is_some_and(|it| !it.trim().is_empty()) {
            return Err(Fault::new("selectors are not supported"));
        }
        let ack = match frame.get("ack").unwrap_or("auto") {
            "auto" => AckMode::Auto,
            "client" => AckMode::Client,
            "client-individual" => AckMode::ClientIndividual,
            other => return Err(invalid_header("ack", other)),
        };
        let asked = frame.parsed::<u64>("prefetch-count")?;
        let prefetch = match asked.or(frame.parsed("activemq.prefetchSize")?) {
            _ if ack == AckMode::Auto => u16::MAX,
            None | Some(0) => DEFAULT_PREFETCH,
            Some(count) => count.try_into().unwrap_or(u16::MAX),
        };
        let is_literal = !filter.contains(['+', '#']) && !destination.contains("$share");
        let (id, destination) = (id.into(), destination.into());
        Ok((Self { id, destination, kind, is_literal, ack, prefetch }, filter))
    }
}

/// The name of the durable subscription that a SUBSCRIBE or UNSUBSCRIBE is about, if there is one.
/// In RabbitMQ's form, the name is that of its queue or else the subscription's id.
pub(super) fn durable_name<'a>(frame: &'a Frame<'_>) -> Result<Option<&'a str>, Fault> {
    let is_durable = frame.parsed("durable")?.or(frame.parsed("persistent")?) == Some(true);
    let outlives = is_durable && frame.parsed("auto-delete")? != Some(true);
    let implied = || frame.get_any(&["x-queue-name", "id", "destination"]).filter(|_| outlives);
    let Some(name) = frame.get_any(&DURABLE_NAMES).or_else(implied) else { return Ok(None) };
    if name.len() > MAX_NAME {
        return Err(Fault::over("the name of a durable subscription is too long", MAX_NAME));
    }
    checked("the name of a durable subscription", name).map(Some)
}

//! Following the packets of one client, or the messages of one filter.
//!
//! Lines wait here until their viewer collects them. A watcher that is full stops watching until
//! then, so a slow viewer or a flood costs the broker nothing more.

mod describe;
mod receipt;

use std::collections::BTreeMap;
use std::fmt::{self, Arguments};

use serde::Serialize;

use arcstr::ArcStr;

pub use self::receipt::{Delivered, Outcome, Receipt};
use super::excerpt::Excerpt;
use super::ids::ConnectionId;
use super::timers::Calendar;
use crate::codec::{Frame, Kind, Packet, Version};
use crate::message::MessageRef;
use crate::time::Time;
use crate::topic::{TopicError, TopicFilter, TopicName};

/// What one watcher holds at most.
const LINES: usize = 1000;
const BYTES: usize = 1 << 20;
const PAYLOAD_BYTES: usize = 512;

/// What a trace follows.
#[derive(Clone, Debug)]
pub struct Subject(Followed);

#[derive(Clone, Debug)]
enum Followed {
    Client(Box<str>),
    Filter(Box<[u8]>),
}

impl Subject {
    /// The packets of a client, and the fates of the messages from it and for it.
    pub fn client(id: &str) -> Self {
        Self(Followed::Client(id.into()))
    }

    /// The fates of the messages whose topics match.
    pub fn filter(filter: &str) -> Result<Self, TopicError> {
        Ok(Self(Followed::Filter(TopicFilter::new(filter.as_bytes())?.as_bytes().into())))
    }

    /// The client that is followed, unless the subject is a filter.
    pub(crate) fn client_id(&self) -> Option<&str> {
        if let Followed::Client(id) = &self.0 { Some(id) } else { None }
    }

    fn is_client(&self, client_id: &str) -> bool {
        self.client_id() == Some(client_id)
    }
}

/// What a line tells of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TraceEvent {
    /// A packet came from the client.
    Received,
    /// A packet was committed to the client's connection.
    Sent,
    /// A message waits for the client or group.
    Queued,
    /// The client or group will not get a message that it is subscribed to.
    Dropped,
    /// The client's publish waits for room.
    Held,
    /// The client's publish was turned down.
    Refused,
    /// The client's publish has no recipient.
    Unrouted,
    /// The client's publish goes on to other shards of a cluster.
    Forwarded,
    /// A message was published that no client has just sent.
    Published,
    /// The client's connection has ended.
    Closed,
}

/// One step of a trace.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the API's description has each field")]
pub struct TraceLine {
    pub at: u64,
    pub event: TraceEvent,
    pub client: Option<String>,
    pub group: Option<String>,
    pub packet: Option<String>,
    pub publisher: Option<String>,
    pub message: Option<TracedMessage>,
    pub detail: String,
}

/// The message that a line is about.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the API's description has each field")]
pub struct TracedMessage {
    pub topic: String,
    pub qos: u8,
    pub retain: bool,
    pub properties: String,
    pub payload: Excerpt,
}

/// The lines since the last collection.
#[derive(Debug, Default)]
pub struct Trace {
    /// The lines, in order.
    pub lines: Vec<TraceLine>,
    /// From when on lines were lost, if any were.
    pub lost_since: Option<u64>,
}

/// Whom a line is about.
#[derive(Clone, Copy)]
pub(crate) enum Actor<'a> {
    Client(&'a str),
    Group(&'a str),
    Broker,
}

impl<'a> Actor<'a> {
    pub(crate) fn name(self) -> Option<&'a str> {
        match self {
            Self::Client(name) | Self::Group(name) => Some(name),
            Self::Broker => None,
        }
    }
}

struct Watcher {
    subject: Subject,
    trace: Trace,
    bytes: usize,
}

#[derive(Default)]
pub(crate) struct Tracer {
    /// Whether any watcher has room, or a receipt is open. Otherwise nothing here is looked at.
    is_on: bool,
    watchers: BTreeMap<u64, Watcher>,
    /// The connections that have, or ask for, a client id that is watched.
    followed: BTreeMap<ConnectionId, ArcStr>,
    /// The publisher of the message that is being routed.
    publisher: Option<ArcStr>,
    /// The receipt that is open, with the address of its message's topic. Routing one message can
    /// drop older ones, and the address tells those apart even if they are alike.
    receipt: Option<Box<(usize, Receipt)>>,
    now: Time,
}

impl Tracer {
    #[inline]
    pub(crate) fn set_time(&mut self, now: Time) {
        self.now = now;
    }

    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.is_on
    }

    #[inline]
    pub(crate) fn follows(&self, connection: ConnectionId) -> bool {
        self.is_on && self.followed.contains_key(&connection)
    }

    #[inline]
    pub(crate) fn follows_topic(&self, topic: TopicName<'_>) -> bool {
        let matches = |watcher: &Watcher| match &watcher.subject.0 {
            Followed::Filter(filter) => TopicFilter::from_checked(filter).matches(topic),
            Followed::Client(_) => false,
        };
        self.is_on && self.watchers.values().filter(|it| it.trace.lost_since.is_none()).any(matches)
    }

    /// Follows a connection from its CONNECT on, if that client id is watched.
    pub(crate) fn claim(&mut self, id: ConnectionId, client_id: &str, connect: &Packet<'_>) {
        if self.watchers.values().any(|watcher| watcher.subject.is_client(client_id))
            && self.followed.insert(id, client_id.into()).is_none()
        {
            self.packet(TraceEvent::Received, id, connect);
        }
    }

    /// The last line of a connection.
    pub(crate) fn release(&mut self, id: ConnectionId, why: impl fmt::Display) {
        if let Some(name) = self.followed.remove(&id) {
            self.note(TraceEvent::Closed, Actor::Client(&name), None, None, format_args!("{why}"));
        }
    }

    /// Names the publisher in the lines that follow.
    #[cold]
    pub(crate) fn set_publisher(&mut self, publisher: Option<&ArcStr>) {
        self.publisher = publisher.cloned();
    }

    /// A frame from a connection that is followed. A PUBLISH is noted once its topic is known.
    #[cold]
    pub(crate) fn frame(&mut self, id: ConnectionId, frame: Frame<'_>, version: Version) {
        match Packet::decode(frame, version) {
            Ok(Packet::Publish(_)) | Err(_) => {}
            Ok(packet) => self.packet(TraceEvent::Received, id, &packet),
        }
    }

    /// A packet other than PUBLISH.
    #[cold]
    pub(crate) fn packet(&mut self, event: TraceEvent, id: ConnectionId, packet: &Packet<'_>) {
        if let Some(name) = self.followed.get(&id).cloned() {
            let (actor, kind) = (Actor::Client(&name), Some(packet.kind()));
            self.note(event, actor, kind, None, format_args!("{}", describe::packet(packet)));
        }
    }

    /// A step in the life of a message.
    #[cold]
    pub(crate) fn message(
        &mut self,
        event: TraceEvent,
        actor: Actor<'_>,
        message: Option<&MessageRef<'_>>,
        detail: Arguments<'_>,
    ) {
        let packet =
            matches!(event, TraceEvent::Received | TraceEvent::Sent).then_some(Kind::Publish);
        if let Some((address, receipt)) = self.receipt.as_deref_mut()
            && message.is_some_and(|it| address_of(it.topic) == *address)
        {
            receipt.take_step(event, actor, detail);
        }
        self.note(event, actor, packet, message, detail);
    }

    fn note(
        &mut self,
        event: TraceEvent,
        actor: Actor<'_>,
        packet: Option<Kind>,
        message: Option<&MessageRef<'_>>,
        detail: Arguments<'_>,
    ) {
        let client = actor.name().filter(|_| matches!(actor, Actor::Client(_)));
        let (publisher, at) =
            (self.publisher.as_deref().filter(|_| message.is_some()), self.now.as_millis());
        for Watcher { subject, trace, bytes } in self.watchers.values_mut() {
            let is_wanted = match &subject.0 {
                _ if trace.lost_since.is_some() => false,
                Followed::Client(id) => [client, publisher].contains(&Some(id)),
                Followed::Filter(filter) => message.is_some_and(|message| {
                    TopicFilter::from_checked(filter).matches(message.topic)
                }),
            };
            if !is_wanted {
                continue;
            } else if trace.lines.len() == LINES || *bytes >= BYTES {
                trace.lost_since = Some(at);
                continue;
            }
            *bytes += [actor.name(), publisher].iter().flatten().map(|it| it.len()).sum::<usize>();
            *bytes += message.map_or(0, |message| message.topic.as_bytes().len());
            trace.lines.push(TraceLine {
                at,
                event,
                client: client.map(str::to_owned),
                group: actor.name().filter(|_| client.is_none()).map(str::to_owned),
                packet: packet.map(|kind| kind.to_string()),
                publisher: publisher.map(str::to_owned),
                message: message.map(|message| TracedMessage {
                    topic: message.topic.to_string(),
                    qos: message.qos as u8,
                    retain: message.retain,
                    properties: describe::bounded(describe::properties(message.properties)),
                    payload: Excerpt::of(message.payload, shown_bytes(message)),
                }),
                detail: describe::bounded(detail),
            });
        }
        self.refresh();
    }

    fn refresh(&mut self) {
        self.is_on = self.receipt.is_some()
            || self.watchers.values().any(|watcher| watcher.trace.lost_since.is_none());
    }
}

fn address_of(topic: TopicName<'_>) -> usize {
    topic.as_bytes().as_ptr().addr()
}

/// Commands under `$CONTROL` may hold passwords, even those that are refused.
fn shown_bytes(message: &MessageRef<'_>) -> usize {
    if message.topic.is_control() { 0 } else { PAYLOAD_BYTES }
}

/// What a viewer does.
impl Tracer {
    /// Collects the lines of the trace that the viewer knows as `id`. The first call starts it.
    /// `connection` is that of the subject's client, if there is one.
    pub(crate) fn collect(
        &mut self,
        id: u64,
        subject: &Subject,
        connection: Option<ConnectionId>,
        calendar: Calendar,
    ) -> Trace {
        let fresh = Watcher { subject: subject.clone(), trace: Trace::default(), bytes: 0 };
        let mut trace = self.watchers.insert(id, fresh).map(|old| old.trace).unwrap_or_default();
        (self.is_on, self.publisher) = (true, None);
        self.followed.extend(connection.zip(subject.client_id().map(ArcStr::from)));
        for at in trace.lines.iter_mut().map(|line| &mut line.at).chain(&mut trace.lost_since) {
            *at = calendar.unix_millis(Time::from_millis(*at));
        }
        trace
    }

    /// Notes what becomes of the message that has this very topic, until the receipt is closed.
    pub(crate) fn open_receipt(&mut self, topic: TopicName<'_>) {
        self.receipt = Some(Box::new((address_of(topic), Receipt::default())));
        self.refresh();
    }

    pub(crate) fn close_receipt(&mut self) -> Receipt {
        let receipt = self.receipt.take().map(|it| it.1).unwrap_or_default();
        self.refresh();
        receipt
    }

    pub(crate) fn stop(&mut self, id: u64) {
        let Self { watchers, followed, .. } = self;
        watchers.remove(&id);
        followed.retain(|_, name| watchers.values().any(|it| it.subject.is_client(name)));
        self.refresh();
    }
}

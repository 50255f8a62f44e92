//! Packets in owned forms that are short to write and easy to compare.

use std::net::SocketAddr;

use culex::Policy;
use culex::broker::Introduction;
use culex::codec::{
    Ack, AckKind, Connect, Delivery, FilterList, Packet, PacketId, Properties, Property,
    PropertyList, Publish, QoS, ReasonCode, RetainHandling, SubscriptionOptions, Version, Will,
};

use super::Door;

/// A CONNECT, and the listener that it arrives at.
#[derive(Clone, Debug)]
pub(crate) struct Hello {
    client_id: String,
    version: Version,
    clean_start: bool,
    bridge: bool,
    keep_alive: u16,
    properties: PropertyList,
    will: Option<Message>,
    username: Option<String>,
    password: Option<String>,
    /// Without one, it has a listener of its own, with `policy`.
    pub(super) door: Option<Door>,
    pub(super) policy: Policy,
    pub(super) introduction: Introduction,
    pub(super) acknowledges: bool,
}

/// An MQTT 5 client with a clean session and no keep-alive.
pub(crate) fn hello(client_id: &str) -> Hello {
    let mut policy = Policy::default();
    policy.allow_anonymous = true;
    Hello {
        client_id: client_id.into(),
        version: Version::V5,
        clean_start: true,
        bridge: false,
        keep_alive: 0,
        properties: PropertyList::default(),
        will: None,
        username: None,
        password: None,
        door: None,
        policy,
        introduction: Introduction::default(),
        acknowledges: true,
    }
}

impl Hello {
    pub(crate) fn version(self, version: Version) -> Self {
        Self { version, ..self }
    }

    /// Resumes its session, which never expires.
    pub(crate) fn persistent(self) -> Self {
        self.expiry(u32::MAX)
    }

    /// Resumes its session, which outlives the connection by this long.
    pub(crate) fn expiry(self, seconds: u32) -> Self {
        Self { clean_start: false, ..self }.with(Property::SessionExpiry(seconds))
    }

    pub(crate) fn bridge(self) -> Self {
        Self { bridge: true, ..self }
    }

    pub(crate) fn keep_alive(self, keep_alive: u16) -> Self {
        Self { keep_alive, ..self }
    }

    pub(crate) fn will(self, will: Message) -> Self {
        Self { will: Some(will), ..self }
    }

    pub(crate) fn with(mut self, property: Property<'_>) -> Self {
        self.properties.push(property);
        self
    }

    pub(crate) fn policy(mut self, change: impl FnOnce(&mut Policy)) -> Self {
        change(&mut self.policy);
        self
    }

    pub(crate) fn at(self, door: Door) -> Self {
        Self { door: Some(door), ..self }
    }

    pub(crate) fn user(self, name: &str) -> Self {
        Self { username: Some(name.into()), ..self }
    }

    pub(crate) fn password(self, password: &str) -> Self {
        Self { password: Some(password.into()), ..self }
    }

    /// Has shown a certificate with this name.
    pub(crate) fn certified(mut self, name: &str) -> Self {
        self.introduction.username = Some(name.into());
        self
    }

    /// Comes through a proxy, from this address.
    pub(crate) fn proxied(mut self, address: &str) -> Self {
        self.introduction.peer = Some(address.parse::<SocketAddr>().unwrap().into());
        self
    }

    /// Leaves every acknowledgement to the test.
    pub(crate) fn manual(self) -> Self {
        Self { acknowledges: false, ..self }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let will = self.will.as_ref().map(|will| Will {
            qos: level(will.qos),
            retain: will.retain,
            properties: will.properties.as_properties(),
            topic: will.topic.as_bytes(),
            payload: &will.payload,
        });
        let connect = Connect {
            version: self.version,
            bridge: self.bridge,
            clean_start: self.clean_start,
            keep_alive: self.keep_alive,
            properties: self.properties.as_properties(),
            client_id: &self.client_id,
            will,
            username: self.username.as_deref(),
            password: self.password.as_deref().map(str::as_bytes),
        };
        encode(Packet::Connect(connect), self.version)
    }
}

impl From<&str> for Hello {
    fn from(client_id: &str) -> Self {
        hello(client_id)
    }
}

impl From<&Self> for Hello {
    fn from(hello: &Self) -> Self {
        hello.clone()
    }
}

/// A PUBLISH in either direction, or a will.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Message {
    pub(crate) topic: String,
    pub(crate) payload: Vec<u8>,
    pub(crate) qos: u8,
    pub(crate) retain: bool,
    pub(crate) dup: bool,
    /// Zero at QoS 0, and for the client to choose.
    pub(crate) id: u16,
    properties: PropertyList,
}

/// A plain QoS 0 message.
pub(crate) fn msg(topic: &str, text: impl ToString) -> Message {
    Message { topic: topic.into(), payload: text.to_string().into(), ..Message::default() }
}

impl Message {
    pub(crate) fn qos(self, qos: u8) -> Self {
        Self { qos, ..self }
    }

    pub(crate) fn retained(self) -> Self {
        Self { retain: true, ..self }
    }

    pub(crate) fn repeated(self) -> Self {
        Self { dup: true, ..self }
    }

    pub(crate) fn id(self, id: u16) -> Self {
        Self { id, ..self }
    }

    /// Pads the payload to this size, with zeros that [`text`](Self::text) leaves out.
    pub(crate) fn sized(mut self, bytes: usize) -> Self {
        self.payload.extend_from_slice(&vec![0; bytes.saturating_sub(self.payload.len())]);
        self
    }

    pub(crate) fn with(mut self, property: Property<'_>) -> Self {
        self.properties.push(property);
        self
    }

    pub(crate) fn text(&self) -> String {
        let text = self.payload.split(|&byte| byte == 0).next().unwrap_or_default();
        String::from_utf8_lossy(text).into()
    }

    pub(crate) fn properties(&self) -> Vec<Property<'_>> {
        self.properties.as_properties().iter().collect()
    }

    pub(crate) fn encode(&self, version: Version) -> Vec<u8> {
        let delivery = Delivery::new(level(self.qos), packet_id(self.id.max(1)));
        let publish = Publish {
            delivery: if self.dup { delivery.repeated() } else { delivery },
            retain: self.retain,
            topic: self.topic.as_bytes(),
            properties: self.properties.as_properties(),
            payload: &self.payload,
        };
        encode(Packet::Publish(publish), version)
    }
}

/// One entry of a SUBSCRIBE.
#[derive(Clone, Debug)]
pub(crate) struct Filter {
    pub(super) text: String,
    pub(super) options: SubscriptionOptions,
    pub(super) id: Option<u32>,
}

pub(crate) fn filter(text: &str, qos: u8) -> Filter {
    let options = SubscriptionOptions { qos: level(qos), ..SubscriptionOptions::default() };
    Filter { text: text.into(), options, id: None }
}

impl Filter {
    pub(crate) fn no_local(mut self) -> Self {
        self.options.no_local = true;
        self
    }

    pub(crate) fn retain_as_published(mut self) -> Self {
        self.options.retain_as_published = true;
        self
    }

    pub(crate) fn retain_handling(mut self, handling: RetainHandling) -> Self {
        self.options.retain_handling = handling;
        self
    }

    pub(crate) fn id(self, id: u32) -> Self {
        Self { id: Some(id), ..self }
    }
}

/// One SUBSCRIBE.
pub(crate) fn subscription(filters: impl IntoIterator<Item = Filter>, version: Version) -> Vec<u8> {
    let (mut list, mut properties) = (FilterList::default(), PropertyList::default());
    for Filter { text, options, id } in filters {
        list.push(&text, options);
        id.into_iter().for_each(|id| properties.push(Property::SubscriptionId(id)));
    }
    let request = list.subscribe(packet_id(u16::MAX), properties.as_properties());
    encode(Packet::Subscribe(request), version)
}

/// A packet from the broker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Got {
    ConnAck { session_present: bool, code: ReasonCode },
    Publish(Message),
    Ack(AckKind, u16, ReasonCode),
    SubAck(Vec<u8>),
    UnsubAck(Vec<u8>),
    PingResp,
    Disconnect(ReasonCode),
    Auth(ReasonCode),
}

impl Got {
    pub(crate) fn ack(kind: AckKind, id: u16) -> Self {
        Self::Ack(kind, id, ReasonCode::Success)
    }

    /// The packet, and its properties unless it is a PUBLISH.
    pub(crate) fn of(packet: Packet<'_>) -> (Self, Option<Properties<'_>>) {
        let (got, properties) = match packet {
            Packet::Publish(Publish { delivery, retain, topic, properties, payload }) => {
                let message = Message {
                    topic: String::from_utf8(topic.into()).expect("a topic is text"),
                    payload: payload.into(),
                    qos: delivery.qos() as u8,
                    retain,
                    dup: delivery.is_repeat(),
                    id: delivery.id().map_or(0, PacketId::get),
                    properties: properties.iter().collect(),
                };
                return (Self::Publish(message), None);
            }
            Packet::ConnAck(ack) => {
                let session_present = ack.session_present;
                (Self::ConnAck { session_present, code: ack.code }, ack.properties)
            }
            Packet::Ack(Ack { kind, id, verdict }) => {
                (Self::Ack(kind, id.get(), verdict.code), verdict.properties)
            }
            Packet::SubAck(ack) => (Self::SubAck(ack.codes.into()), ack.properties),
            Packet::UnsubAck(ack) => (Self::UnsubAck(ack.codes.into()), ack.properties),
            Packet::PingResp => (Self::PingResp, Properties::NONE),
            Packet::Disconnect(verdict) => (Self::Disconnect(verdict.code), verdict.properties),
            Packet::Auth(verdict) => (Self::Auth(verdict.code), verdict.properties),
            _ => panic!("the broker sent {packet:?}"),
        };
        (got, Some(properties))
    }
}

pub(crate) fn encode(packet: Packet<'_>, version: Version) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.encode(version, &mut bytes);
    bytes
}

pub(crate) fn packet_id(number: u16) -> PacketId {
    PacketId::new(number).expect("a packet id is not zero")
}

fn level(qos: u8) -> QoS {
    qos.try_into().expect("QoS is 0, 1 or 2")
}

//! One connection: its bytes each way, and the routine part of the client at its far end.

use std::collections::{BTreeSet, VecDeque};
use std::io::IoSlice;

use culex::broker::{ConnectionHandle, LinkId, Links, Question, Reading};
use culex::codec::{
    Ack, AckKind, Connect, DecodeError, Frame, Packet, Property, PropertyList, Version,
};

use super::{Got, KIB};

/// The size of the event loop's read buffer.
const READ_SIZE: usize = 256 * KIB;

/// Every connection that there has been, by [`LinkId`].
#[derive(Default)]
pub(super) struct Wires(pub(super) Vec<Wire>);

impl Links for Wires {
    fn write(&mut self, link: LinkId, slices: &[IoSlice<'_>]) -> usize {
        let wire = &mut self.0[link.0];
        assert!(wire.connection.is_some(), "the broker wrote to a link that it had closed");
        assert!(!wire.blocked, "the broker wrote to a link that was not writable");
        let mut taken = 0;
        for slice in slices {
            let part = &slice[..slice.len().min(wire.room - taken)];
            wire.tape.as_mut().unwrap_or(&mut wire.output).extend_from_slice(part);
            wire.recording.iter_mut().for_each(|bytes| bytes.extend_from_slice(part));
            taken += part.len();
            wire.blocked |= part.len() < slice.len();
        }
        wire.room -= taken;
        taken
    }

    fn resume(&mut self, link: LinkId) {
        let reading = &mut self.0[link.0].reading;
        if *reading == Reading::Pause {
            *reading = Reading::Yield;
        }
    }

    fn ask(&mut self, link: LinkId, question: Question) {
        let earlier = self.0[link.0].question.replace(question);
        assert!(earlier.is_none(), "the broker asked before its last question had an answer");
    }

    fn close(&mut self, link: LinkId) {
        self.0[link.0].connection.take().expect("a link is closed once");
    }
}

pub(super) struct Wire {
    /// `None` once the broker has closed it.
    pub(super) connection: Option<ConnectionHandle>,
    pub(super) version: Version,

    /// What each of the broker's next reads will return.
    pub(super) reads: VecDeque<Vec<u8>>,
    /// Whether the input ends after those, and the output goes nowhere.
    pub(super) hung_up: bool,
    /// What the broker last said about the input.
    pub(super) reading: Reading,
    /// The question about the login that waits for its answer.
    pub(super) question: Option<Question>,
    /// The start of a packet that the client is sending.
    sending: Vec<u8>,
    greeted: bool,
    pub(super) last_id: u16,

    /// How many more bytes the link takes.
    pub(super) room: usize,
    /// Whether a write fell short. Only then is the broker told of room, as by an edge trigger.
    pub(super) blocked: bool,
    output: Vec<u8>,
    pub(super) inbox: VecDeque<Got>,
    /// Takes the output in place of the inbox, if the test wants bytes.
    pub(super) tape: Option<Vec<u8>>,
    /// A copy of the output, if the test has asked for one.
    pub(super) recording: Option<Vec<u8>>,
    /// Those of the last packet other than a PUBLISH.
    pub(super) reply_properties: PropertyList,
    /// Whether the client does its part of each QoS exchange by itself.
    pub(super) acknowledges: bool,

    pub(super) traces: Traces,
}

/// What a connection may have left in the broker.
#[derive(Default)]
pub(super) struct Traces {
    pub(super) client_id: Option<String>,
    /// What its topics are under.
    pub(super) mount_point: String,
    pub(super) retained_topics: BTreeSet<String>,
}

impl Traces {
    pub(super) fn mounted_topics(&self) -> impl Iterator<Item = String> {
        self.retained_topics.iter().map(|topic| format!("{}{topic}", self.mount_point))
    }
}

impl Wire {
    pub(super) fn new(connection: ConnectionHandle, acknowledges: bool) -> Self {
        Self {
            connection: Some(connection),
            version: Version::V311,
            reads: VecDeque::new(),
            hung_up: false,
            reading: Reading::Continue,
            question: None,
            sending: Vec::new(),
            greeted: false,
            last_id: 0,
            room: usize::MAX,
            blocked: false,
            output: Vec::new(),
            inbox: VecDeque::new(),
            tape: None,
            recording: None,
            reply_properties: PropertyList::default(),
            acknowledges,
            traces: Traces::default(),
        }
    }

    /// Whether the event loop would have something to tell the broker.
    pub(super) fn is_ready(&self) -> bool {
        let readable = match self.reading {
            Reading::Yield => true,
            Reading::Pause | Reading::Wait => false,
            Reading::Continue | Reading::Stop => self.hung_up || !self.reads.is_empty(),
        };
        self.connection.is_some() && (readable || self.blocked && self.room > 0)
    }

    /// Puts bytes on their way to the broker.
    pub(super) fn send(&mut self, bytes: &[u8]) {
        if self.connection.is_some() && !self.hung_up {
            self.reads.extend(bytes.chunks(READ_SIZE).map(Vec::from));
            self.overhear(bytes);
        }
    }

    /// Learns the version and the traces from the bytes, however a test has put them together.
    fn overhear(&mut self, bytes: &[u8]) {
        self.sending.extend_from_slice(bytes);
        if !self.greeted {
            self.version = match Connect::version_of(&self.sending) {
                Ok(version) => version,
                Err(DecodeError::ProtocolLevel(level)) if !matches!(level, 3 | 4) => Version::V5,
                Err(_) => Version::V311,
            };
        }
        let mut rest = &self.sending[..];
        while let Ok(Some(frame)) = Frame::parse(rest) {
            rest = &rest[frame.bytes().len()..];
            let topic = match Packet::decode(frame, self.version) {
                Ok(Packet::Connect(connect)) if !self.greeted => {
                    self.traces.client_id = Some(connect.client_id.into());
                    connect.will.filter(|will| will.retain).map(|will| will.topic)
                }
                // One with properties may define an alias for a retained one to use.
                Ok(Packet::Publish(publish)) => {
                    (publish.retain || !publish.properties.is_empty()).then_some(publish.topic)
                }
                _ => None,
            };
            self.traces.retained_topics.extend(topic.map(|it| String::from_utf8_lossy(it).into()));
            self.greeted = true;
        }
        self.sending.drain(..self.sending.len() - rest.len());
    }

    /// Decodes and answers the whole packets that have arrived. Returns whether there were any.
    pub(super) fn take_packets(&mut self) -> bool {
        let (mut rest, mut answers) = (&self.output[..], Vec::new());
        while let Some(frame) = Frame::parse(rest).expect("the broker sends valid headers") {
            rest = &rest[frame.bytes().len()..];
            let packet = Packet::decode(frame, self.version)
                .unwrap_or_else(|error| panic!("the broker sent {:?}: {error}", frame.bytes()));
            let (got, properties) = Got::of(packet);
            if let Some(properties) = properties {
                self.reply_properties = properties.iter().collect();
                for property in properties.iter() {
                    if let Property::AssignedClientId(id) = property {
                        self.traces.client_id = Some(id.into());
                    }
                }
            }
            if !self.hung_up {
                self.inbox.push_back(got);
            }
            if let Some(ack) = answer_to(packet).filter(|_| self.acknowledges) {
                ack.encode(self.version, &mut answers);
            }
        }
        let taken = self.output.len() - rest.len();

        self.output.drain(..taken);
        if !answers.is_empty() {
            self.send(&answers);
        }
        taken > 0
    }
}

/// The client's next step in a QoS exchange.
pub(crate) fn answer_to(packet: Packet<'_>) -> Option<Ack<'static>> {
    Some(match packet {
        Packet::Publish(publish) => {
            let id = publish.delivery.id()?;
            let once = publish.delivery.qos() == culex::QoS::ExactlyOnce;
            Ack::new(if once { AckKind::PubRec } else { AckKind::PubAck }, id)
        }
        Packet::Ack(Ack { kind: AckKind::PubRec, id, verdict }) if !verdict.code.is_error() => {
            Ack::new(AckKind::PubRel, id)
        }
        Packet::Ack(Ack { kind: AckKind::PubRel, id, .. }) => Ack::new(AckKind::PubComp, id),
        _ => return None,
    })
}

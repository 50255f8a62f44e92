//! A client that keeps its side of a session across connections, as a real library does.

use std::collections::{BTreeSet, VecDeque};

use culex::codec::{AckKind, Property, Version};

use crate::model::Model;
use crate::support::*;

pub(crate) struct Actor {
    pub(crate) name: &'static str,
    version: Version,
    lasting: bool,
    /// What it subscribes to, and for whom the model counts what it gets.
    filters: Vec<Filter>,
    reader: Option<&'static str>,
    client: Option<Client>,
    /// The will of this connection, once the broker has accepted it.
    will: Option<Message>,
    accepted: bool,
    has_session: bool,
    subscribed: bool,
    /// Its unfinished publishes, each with whether it has been released.
    outbox: VecDeque<(Message, bool)>,
    last_id: u16,
    /// The QoS 2 messages that it has taken, and that the broker has not released.
    unreleased: BTreeSet<u16>,
}

impl Actor {
    pub(crate) fn new(name: &'static str, version: Version, lasting: bool) -> Self {
        Self {
            name,
            version,
            lasting,
            filters: Vec::new(),
            reader: None,
            client: None,
            will: None,
            accepted: false,
            has_session: false,
            subscribed: false,
            outbox: VecDeque::new(),
            last_id: 0,
            unreleased: BTreeSet::new(),
        }
    }

    pub(crate) fn reading(self, reader: &'static str, text: &str, qos: u8) -> Self {
        Self { filters: vec![filter(text, qos)], reader: Some(reader), ..self }
    }

    pub(crate) fn is_online(&self) -> bool {
        self.accepted && self.client.as_ref().is_some_and(|client| !client.is_closed())
    }

    pub(crate) fn unfinished(&self) -> usize {
        self.outbox.len() + self.unreleased.len()
    }

    /// Connects, unless it is connected.
    pub(crate) fn connect(&mut self, net: &Net, model: &mut Model) {
        if self.client.as_ref().is_some_and(|client| !client.is_closed()) {
            return;
        }
        if !self.lasting {
            (self.subscribed, self.outbox, self.unreleased) = Default::default();
        }
        let will = model.compose(&format!("data/will/{}", self.name), 2);
        let hello = hello(self.name).version(self.version).manual().will(will.clone());
        let hello = hello.with(Property::ReceiveMaximum(5));
        self.client = Some(net.attempt(if self.lasting { hello.lasting() } else { hello }));
        (self.accepted, self.will) = (false, Some(will));
    }

    /// Loses the connection, with whatever it has not read.
    pub(crate) fn hang_up(&mut self) {
        self.client.take().inspect(|client| client.hang_up());
        self.accepted = false;
    }

    /// Its will, if the broker has accepted one for the connection that it has.
    pub(crate) fn will(&self) -> Option<&Message> {
        self.will.as_ref().filter(|_| self.is_online())
    }

    pub(crate) fn publish(&mut self, messages: Vec<Message>) {
        let first = self.outbox.len();
        for message in messages {
            self.last_id += 1;
            self.outbox.push_back((message.id(self.last_id), false));
        }
        let messages = self.outbox.range(first..).map(|(message, _)| message.clone());
        self.client.as_ref().expect("it is online").publish_all(messages);
    }

    /// Acts on up to so many packets. Returns whether there were any.
    pub(crate) fn read(&mut self, most: usize, model: &mut Model) -> bool {
        let Some(client) = self.client.take() else { return false };
        let packets = std::iter::from_fn(|| client.next()).take(most);
        let count = packets.map(|got| self.handle(&client, got, model)).count();
        self.client = Some(client);
        count > 0
    }

    fn handle(&mut self, client: &Client, got: Got, model: &mut Model) {
        match got {
            Got::ConnAck { code, .. } if code.is_error() => {}
            Got::ConnAck { session_present, .. } => {
                let is_told = self.version != Version::V31;
                assert!(
                    session_present || !self.has_session || !is_told,
                    "{} lost its session",
                    self.name
                );
                (self.accepted, self.has_session) = (true, self.lasting);
                self.resume(client, model);
            }
            Got::SubAck(codes) => self.note_subscription(&codes, model),
            Got::Publish(message) => {
                if message.qos < 2 || self.unreleased.insert(message.id) {
                    model.delivered(self.reader.expect("it has subscribed"), &message);
                }
                let kind = if message.qos == 2 { AckKind::PubRec } else { AckKind::PubAck };
                client.ack(kind, message.id);
            }
            Got::Ack(AckKind::PubRel, id, _) => {
                self.unreleased.remove(&id);
                client.ack(AckKind::PubComp, id);
            }
            Got::Ack(kind, id, code) => {
                assert!(!code.is_error(), "{} was refused: {}", self.name, client.reason());
                let at = self.outbox.iter().position(|it| it.0.id == id).expect("a known id");
                model.acknowledged(&self.outbox[at].0);
                if kind == AckKind::PubRec {
                    self.outbox[at].1 = true;
                    client.ack(AckKind::PubRel, id);
                } else {
                    self.outbox.remove(at);
                }
            }
            Got::Disconnect(_) => {}
            Got::UnsubAck(_) | Got::PingResp => panic!("{} did not ask for {got:?}", self.name),
        }
    }

    fn resume(&mut self, client: &Client, model: &mut Model) {
        for (message, released) in &self.outbox {
            match released {
                true => client.ack(AckKind::PubRel, message.id),
                false => client.publish(message.clone().repeated()),
            }
        }
        if !self.subscribed && !self.filters.is_empty() {
            self.note_subscription(&client.subscribe(self.filters.clone()), model);
        }
    }

    fn note_subscription(&mut self, codes: &[u8], model: &mut Model) {
        self.subscribed = matches!(codes, [0..=2]);
        if let Some(reader) = self.reader.filter(|_| self.subscribed && self.lasting) {
            model.subscribed(reader);
        }
    }
}

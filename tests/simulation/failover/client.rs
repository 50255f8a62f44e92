//! A client that speaks raw packets, keeps its part of a session, and tells the model all it sees.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use culex::codec::{
    Ack, AckKind, FilterList, Frame, Packet, Properties, Property, Publish, QoS, ReasonCode,
    SubscriptionOptions, Verdict, Version,
};

use super::model::{Branch, Model, Purpose, Topic};
use super::scene::Scene;
use super::wire::{Answer, Wire};
use crate::model::number_in;
use crate::support::{Message, encode, filter, hello, msg, packet_id, subscription};
use crate::transcript::Brief;

/// The most publishes that wait for their acknowledgement. Few ids are soon used again.
const WINDOW: u16 = 8;

pub(super) struct Client {
    name: usize,
    id: String,
    version: Version,
    is_persistent: bool,
    /// The QoS of its subscriptions.
    qos: u8,
    /// How long it waits for an answer before it tries another connection.
    patience: u64,
    connection: Option<Connection>,
    /// The connections that it has left and that a broker may still have, with their wills.
    left: Vec<(Rc<RefCell<Wire>>, usize)>,
    /// Until then it neither reads nor connects.
    asleep_until: u64,
    has_session: bool,
    outgoing: VecDeque<Outgoing>,
    /// The ids of the QoS 2 messages that it has taken, and that the broker has not released.
    unreleased: BTreeSet<u16>,
}

struct Connection {
    wire: Rc<RefCell<Wire>>,
    input: Vec<u8>,
    is_accepted: bool,
    will: Option<usize>,
    /// What the SUBSCRIBE or UNSUBSCRIBE that has no answer yet is about.
    request: Option<Branch>,
    /// When it last heard something or had nothing to wait for.
    content_at: u64,
}

struct Outgoing {
    number: usize,
    message: Message,
    has_pubrec: bool,
}

/// Connecting.
impl Client {
    pub(super) fn new((name, id): (usize, String), is_persistent: bool, scene: &mut Scene) -> Self {
        Self {
            name,
            id,
            version: scene.dice().pick(&[Version::V311, Version::V5]),
            is_persistent,
            qos: scene.dice().pick(&[1, 2, 2]),
            patience: scene.dice().pick(&[1500, 5000, 20_000]),
            connection: None,
            left: Vec::new(),
            asleep_until: 0,
            has_session: false,
            outgoing: VecDeque::new(),
            unreleased: BTreeSet::new(),
        }
    }

    pub(super) fn name(&self) -> usize {
        self.name
    }

    pub(super) fn id(&self) -> &str {
        &self.id
    }

    /// The messages that it has sent, and whose exchanges are not over.
    pub(super) fn unfinished(&self) -> impl Iterator<Item = usize> {
        self.outgoing.iter().map(|outgoing| outgoing.number)
    }

    pub(super) fn wants_connection(&self, now: u64) -> bool {
        self.connection.is_none() && now >= self.asleep_until
    }

    /// The epoch of the broker that has accepted it, if it waits for no answer.
    pub(super) fn settled_in(&self) -> Option<u64> {
        let connection = self.connection.as_ref().filter(|_| !self.is_waiting())?;
        Some(connection.wire.borrow().epoch())
    }

    pub(super) fn will(&self) -> Option<usize> {
        self.connection.as_ref()?.will
    }

    pub(super) fn sleep(&mut self, until: u64) {
        self.asleep_until = until;
    }

    pub(super) fn connect(
        &mut self,
        wire: Rc<RefCell<Wire>>,
        model: &mut Model,
        scene: &mut Scene,
    ) {
        let (name, epoch) = (self.name, wire.borrow().epoch());
        let mut hello = hello(&self.id).version(self.version);
        self.left.retain(|(wire, _)| !wire.borrow().is_closed());
        if self.is_persistent {
            hello = hello.persistent();
            // A session that is taken from one connection to another does not publish its will.
            let taken_over = self.left.iter().filter(|(wire, _)| wire.borrow().epoch() == epoch);
            taken_over.for_each(|&(_, will)| model.withdraw_will(will));
        }
        let qos = scene.dice().pick(&[0, 1, 2]);
        let will = (Topic::own(name, qos), qos, Purpose::Will);
        let will = (qos > 0).then(|| model.new_message(name, will));
        if let Some(number) = will {
            hello = hello.will(msg(&format!("{name}/will"), number).qos(qos));
        }
        scene.note(format_args!("client {name} connects in epoch {epoch}, with will {will:?}"));
        wire.borrow_mut().send(hello.encode(), Some(Answer::ConnAck));
        let (input, content_at) = (Vec::new(), scene.now());
        self.connection =
            Some(Connection { wire, input, is_accepted: false, will, request: None, content_at });
    }

    /// Gives up its connection. Unless it `hangs_up`, the broker does not hear of that.
    pub(super) fn leave(&mut self, hangs_up: bool, model: &mut Model, scene: &mut Scene) {
        let Some(Connection { wire, will, .. }) = self.connection.take() else { return };
        scene.note(format_args!("client {} leaves its connection", self.name));
        wire.borrow_mut().lose_input();
        if hangs_up {
            wire.borrow_mut().hang_up();
        }
        self.left.extend(will.map(|will| (wire, will)));
        if !self.is_persistent {
            self.outgoing.clear();
            self.unreleased.clear();
            model.begin_session(self.name);
        }
    }

    pub(super) fn disconnect(&mut self, model: &mut Model, scene: &mut Scene) {
        let Some(connection) = self.connection.as_ref().filter(|it| it.is_accepted) else { return };
        let wire = Rc::clone(&connection.wire);
        connection.will.into_iter().for_each(|will| model.withdraw_will(will));
        self.leave(true, model, scene);
        let goodbye = Packet::Disconnect(Verdict::of(ReasonCode::Success));
        wire.borrow_mut().send(encode(goodbye, self.version), None);
    }

    fn is_waiting(&self) -> bool {
        let asks = |it: &Connection| !it.is_accepted || it.request.is_some();
        !self.outgoing.is_empty() || self.connection.as_ref().is_some_and(asks)
    }
}

/// Asking.
impl Client {
    pub(super) fn publish(
        &mut self,
        (topic, qos, purpose): (Topic, u8, Purpose),
        size: usize,
        model: &mut Model,
        scene: &mut Scene,
    ) {
        let is_free = |id: &u16| self.outgoing.iter().all(|it| it.message.id != *id);
        let is_accepted = self.connection.as_ref().is_some_and(|it| it.is_accepted);
        let Some(id) = (1..=WINDOW).find(is_free).filter(|_| is_accepted) else { return };
        let cannot_expire = self.version != Version::V5;
        let purpose = match purpose {
            Purpose::Brief | Purpose::Lasting if cannot_expire => Purpose::Plain,
            purpose => purpose,
        };
        let (name, number) = (self.name, model.new_message(self.name, (topic, qos, purpose)));
        let topic = topic.to_string();
        let message = match purpose {
            Purpose::Retain => msg(&topic, number).sized(size).retained(),
            Purpose::Unretain => msg(&topic, "").retained(),
            Purpose::Brief => msg(&topic, number).sized(size).with(Property::MessageExpiry(1)),
            Purpose::Lasting => msg(&topic, number).sized(size).with(Property::MessageExpiry(3600)),
            Purpose::Refused => msg("$SYS/broker", number),
            Purpose::Plain | Purpose::Will => msg(&topic, number).sized(size),
        };
        scene.note(format_args!("client {name} sends #{number}: {purpose:?} {topic}, QoS {qos}"));
        if qos == 0 {
            return self.send(message.encode(self.version), None);
        }
        let outgoing = Outgoing { number, message: message.qos(qos).id(id), has_pubrec: false };
        self.transmit(&outgoing);
        self.outgoing.push_back(outgoing);
    }

    pub(super) fn subscribe(&mut self, branch: Branch, model: &mut Model, scene: &mut Scene) {
        if self.begin_request(branch) {
            scene.note(format_args!("client {} subscribes to {branch}", self.name));
            model.send_subscribe(self.name, branch);
            let entry = filter(&branch.filter_of(self.name), self.qos_for(branch));
            self.send(subscription([entry], self.version), Some(Answer::SubAck));
        }
    }

    pub(super) fn unsubscribe(&mut self, branch: Branch, model: &mut Model, scene: &mut Scene) {
        if self.begin_request(branch) {
            scene.note(format_args!("client {} unsubscribes from {branch}", self.name));
            model.send_unsubscribe(self.name, branch);
            let mut list = FilterList::default();
            list.push(&branch.filter_of(self.name), SubscriptionOptions::default());
            let request = Packet::Unsubscribe(list.unsubscribe(packet_id(99), Properties::NONE));
            self.send(encode(request, self.version), Some(Answer::UnsubAck));
        }
    }

    fn begin_request(&mut self, branch: Branch) -> bool {
        let idle = self.connection.as_mut().filter(|it| it.is_accepted && it.request.is_none());
        idle.map(|connection| connection.request = Some(branch)).is_some()
    }

    /// A group's QoS 2 message would end with the session of the member that has it.
    fn qos_for(&self, branch: Branch) -> u8 {
        if branch.is_shared_by(self.name) && !self.is_persistent { 1 } else { self.qos }
    }

    /// Sends the packet that an exchange has got to.
    fn transmit(&self, Outgoing { message, has_pubrec, .. }: &Outgoing) {
        let (packet, kind) = match (has_pubrec, message.qos) {
            (true, _) => (self.ack(AckKind::PubRel, message.id), AckKind::PubComp),
            (false, 1) => (message.encode(self.version), AckKind::PubAck),
            (false, _) => (message.encode(self.version), AckKind::PubRec),
        };
        self.send(packet, Some(Answer::Ack(kind, message.id)));
    }

    fn ack(&self, kind: AckKind, id: u16) -> Vec<u8> {
        encode(Packet::Ack(Ack::new(kind, packet_id(id))), self.version)
    }

    fn send(&self, packet: Vec<u8>, answer: Option<Answer>) {
        self.connection.as_ref().expect("it is connected").wire.borrow_mut().send(packet, answer);
    }
}

/// Listening.
impl Client {
    /// Reads all that has come, and leaves a connection that has ended or is too slow.
    pub(super) fn listen(&mut self, model: &mut Model, scene: &mut Scene) {
        let (now, was_waiting) = (scene.now(), self.is_waiting());
        let Some(connection) = self.connection.as_mut().filter(|_| now >= self.asleep_until) else {
            return;
        };
        let (output, is_closed) = {
            let mut wire = connection.wire.borrow_mut();
            (wire.take_output(), wire.is_closed())
        };
        if !was_waiting || !output.is_empty() {
            connection.content_at = now;
        }
        let has_ended = is_closed || now - connection.content_at > self.patience;
        if !output.is_empty() {
            let mut input = std::mem::take(&mut connection.input);
            input.extend_from_slice(&output);
            let mut rest = &input[..];
            while let Some(frame) = Frame::parse(rest).expect("a valid header") {
                rest = &rest[frame.bytes().len()..];
                let packet = Packet::decode(frame, self.version).expect("a valid packet");
                scene.note(format_args!("client {} gets {}", self.name, Brief(packet)));
                self.take(packet, model, scene);
            }
            self.connection.iter_mut().for_each(|connection| connection.input = rest.into());
        }
        if has_ended {
            self.leave(scene.dice().one_in(2), model, scene);
        }
    }

    fn take(&mut self, packet: Packet<'_>, model: &mut Model, scene: &mut Scene) {
        let (name, connection) = (self.name, self.connection.as_mut().expect("it is connected"));
        let answer = match packet {
            Packet::ConnAck(ack) if ack.code == ReasonCode::Success => Answer::ConnAck,
            Packet::SubAck(_) => Answer::SubAck,
            Packet::UnsubAck(_) => Answer::UnsubAck,
            Packet::Ack(ack) => Answer::Ack(ack.kind, ack.id.get()),
            Packet::Publish(publish) => return self.take_message(publish, model, scene),
            _ => return,
        };
        let is_forbidden = connection.wire.borrow().is_forbidden(answer);
        assert!(!is_forbidden, "a deposed owner gives client {name} {answer:?}");
        match packet {
            Packet::ConnAck(ack) => {
                assert!(ack.session_present || !self.has_session, "client {name} has no session");
                (connection.is_accepted, self.has_session) = (true, self.is_persistent);
                connection.will.into_iter().for_each(|will| model.acknowledge(will));
                model.begin_connection(name);
                self.outgoing.iter_mut().for_each(|outgoing| outgoing.message.dup = true);
                self.outgoing.iter().for_each(|outgoing| self.transmit(outgoing));
            }
            Packet::SubAck(ack) => {
                let branch = connection.request.take().expect("it has asked");
                if ack.codes == [self.qos_for(branch)] {
                    model.take_suback(name, branch);
                }
            }
            Packet::Ack(ack) => self.take_ack(ack, model),
            _ => model.take_unsuback(name, connection.request.take().expect("it has asked")),
        }
    }

    fn take_ack(&mut self, Ack { kind, id, verdict }: Ack<'_>, model: &mut Model) {
        if kind == AckKind::PubRel {
            self.unreleased.remove(&id.get());
            return self.send(self.ack(AckKind::PubComp, id.get()), None);
        }
        let at = self.outgoing.iter().position(|it| it.message.id == id.get());
        let at = at.expect("only a publish is acknowledged");
        let is_taken = kind != AckKind::PubComp && !verdict.code.is_error();
        if is_taken {
            model.acknowledge(self.outgoing[at].number);
        }
        if is_taken && kind == AckKind::PubRec {
            self.outgoing[at].has_pubrec = true;
            self.transmit(&self.outgoing[at]);
        } else {
            self.outgoing.remove(at);
        }
    }

    fn take_message(&mut self, publish: Publish<'_>, model: &mut Model, scene: &mut Scene) {
        let qos = publish.delivery.qos();
        if let Some(id) = publish.delivery.id().map(|id| id.get()) {
            let kind = if qos == QoS::ExactlyOnce { AckKind::PubRec } else { AckKind::PubAck };
            self.send(self.ack(kind, id), None);
            if qos == QoS::ExactlyOnce && !self.unreleased.insert(id) {
                return;
            }
        }
        if publish.payload.is_empty() {
            return;
        }
        let number = number_in(publish.payload).expect("a message has its number");
        if publish.retain {
            scene.tally().count("retained deliveries");
            model.deliver_retained(self.name, number);
        } else {
            model.deliver(self.name, number, qos as u8);
        }
    }
}

//! What each frame from the client means.

use super::{Phase, Translator};
use crate::broker::DURABLE_NAME;
use crate::codec::{
    self, FilterList, Packet, Properties, Property, PropertyList, QoS, SubscriptionOptions,
};
use crate::stomp::connect;
use crate::stomp::fault::Fault;
use crate::stomp::frame::{Command, Frame};
use crate::stomp::headers::Publication;
use crate::stomp::heart_beats::HeartBeats;
use crate::stomp::input::FrameLimit;
use crate::stomp::subscriptions::Change;
use crate::stomp::transactions::Step;

/// The most frames that one turn acts on, so that other connections get theirs.
const FRAMES_PER_TURN: usize = 1024;
/// How many frames an UNSUBSCRIBE counts as, since it may look at every subscription.
const UNSUBSCRIBE_COST: usize = 32;

impl Translator {
    pub(super) fn read_frames(&mut self) {
        let mut input = std::mem::take(&mut self.input);
        let mut spent = 0;
        while spent < FRAMES_PER_TURN {
            spent += 1;
            let limit = match self.phase {
                Phase::AwaitingConnect => {
                    FrameLimit(self.max_connect_size, "a frame is larger than max_connect_size")
                }
                Phase::Open if self.requests.has_room() => {
                    FrameLimit(self.max_packet_size, "a frame is larger than max_packet_size")
                }
                _ => break,
            };
            if let Some(step) = self.transactions.next_step() {
                self.commit(step);
                continue;
            }
            match input.first(self.version, limit) {
                Ok(Some(frame)) if self.would_overtake_commit(&frame) => {
                    self.requests.hold_for_acknowledgements();
                    break;
                }
                Ok(Some(frame)) => {
                    spent +=
                        UNSUBSCRIBE_COST * usize::from(frame.command() == Command::Unsubscribe);
                    self.take_frame(&frame);
                }
                Ok(None) => break,
                Err(fault) => self.refuse(fault, None),
            }
            if self.phase == Phase::Open {
                input.advance();
            }
        }
        self.input = input;
    }

    /// Whether a frame could take away a message for which a committed ACK or NACK has yet to count.
    fn would_overtake_commit(&self, frame: &Frame<'_>) -> bool {
        self.requests.has_acknowledgements()
            && match frame.command() {
                Command::Unsubscribe => true,
                Command::Ack | Command::Nack if frame.get("transaction").is_none() => {
                    let acknowledgement = self.subscriptions.acknowledgement(frame);
                    acknowledgement.is_ok_and(|it| self.subscriptions.is_cumulative(&it))
                }
                _ => false,
            }
    }

    fn take_frame(&mut self, frame: &Frame<'_>) {
        let (receipt, before) = (frame.get("receipt"), self.requests.len());
        let outcome = match (&self.phase, frame.command()) {
            (Phase::AwaitingConnect, Command::Connect) => self.connect(frame),
            (Phase::AwaitingConnect, _) => Err(Fault::new("the first frame is not CONNECT")),
            _ => self.act(frame),
        };
        match (outcome, receipt, frame.command()) {
            (Err(fault), ..) => self.refuse(fault, receipt),
            (Ok(()), None, _)
            | (Ok(()), _, Command::Connect | Command::Commit | Command::Disconnect) => {}
            (Ok(()), Some(id), _) => self.requests.push_receipt(id, self.requests.len() > before),
        }
    }

    fn connect(&mut self, frame: &Frame<'_>) -> Result<(), Fault> {
        match connect::negotiate(frame) {
            Ok(version) => self.version = version,
            Err(fault) => {
                self.output.error(&fault.to_string(), Some(connect::VERSIONS), self.version);
                self.phase = Phase::Failed(Some(fault.summary()));
                return Ok(());
            }
        }
        self.heart_beats = HeartBeats::agree(frame)?;
        self.client_id =
            connect::encode(frame, (self.version, &self.heart_beats), &mut self.packets)?;
        self.phase = Phase::AwaitingConnAck;
        Ok(())
    }

    fn act(&mut self, frame: &Frame<'_>) -> Result<(), Fault> {
        let (transaction, receipt) = (frame.get("transaction"), frame.get("receipt"));
        match frame.command() {
            Command::Connect => return Err(Fault::new("the client is connected already")),
            Command::Send => {
                let message = Publication::of(frame)?;
                if let Some(name) = transaction {
                    return self.transactions.add_message(name, message);
                }
                self.check_receipt(receipt)?;
                self.publish(&message);
            }
            Command::Subscribe => {
                let is_persistent = self.client_id.is_some();
                let changes = self.subscriptions.subscribe(frame, self.version, is_persistent)?;
                changes.into_iter().for_each(|change| self.change(change));
            }
            Command::Unsubscribe => {
                let changes = self.subscriptions.unsubscribe(frame)?;
                changes.into_iter().for_each(|change| self.change(change));
            }
            Command::Ack | Command::Nack => {
                let acknowledgement = self.subscriptions.acknowledgement(frame)?;
                match transaction {
                    Some(name) => self.transactions.add_acknowledgement(name, acknowledgement)?,
                    None => self.subscriptions.acknowledge(acknowledgement, self.now),
                }
            }
            Command::Begin => self.transactions.begin(frame.require("transaction")?)?,
            Command::Abort => self.transactions.abort(frame.require("transaction")?)?,
            Command::Commit => {
                self.check_receipt(receipt)?;
                self.transactions.commit(frame.require("transaction")?, receipt)?;
            }
            Command::Disconnect => self.phase = Phase::Disconnecting(receipt.map(Into::into)),
        }
        Ok(())
    }

    /// A RECEIPT says that the broker has taken a message, which at QoS 0 nobody knows.
    fn check_receipt(&self, receipt: Option<&str>) -> Result<(), Fault> {
        match receipt.is_some() && !self.acknowledges {
            true => Err(Fault::new("a message can have no receipt on a listener with max_qos 0")),
            false => Ok(()),
        }
    }

    fn publish(&mut self, message: &Publication<'_>) {
        let id = self.acknowledges.then(|| self.requests.push_packet(message.size()));
        message.encode(id, &mut self.packets);
    }

    fn commit(&mut self, step: Step) {
        match step {
            Step::Publish(message) => self.publish(&message),
            Step::Finish(acknowledgements, receipt) => {
                self.requests.push_acknowledgements(acknowledgements);
                receipt.iter().for_each(|id| self.requests.push_receipt(id, true));
            }
        }
    }

    fn change(&mut self, change: Change) {
        let (Change::Subscribe { filter, .. } | Change::Unsubscribe(filter)) = &change;
        let (id, mut filters) = (self.requests.push_packet(filter.len()), FilterList::default());
        let options = SubscriptionOptions { qos: QoS::AtLeastOnce, ..Default::default() };
        let properties;
        let packet = match change {
            Change::Subscribe { identifier, ref name, retain_handling, .. } => {
                filters.push(filter, SubscriptionOptions { retain_handling, ..options });
                let name = name.as_deref().map(|name| Property::User((DURABLE_NAME, name)));
                let identifier = Property::SubscriptionId(identifier);
                properties = PropertyList::from_iter([identifier].into_iter().chain(name));
                Packet::Subscribe(filters.subscribe(id, properties.as_properties()))
            }
            Change::Unsubscribe(_) => {
                filters.push(filter, options);
                Packet::Unsubscribe(filters.unsubscribe(id, Properties::NONE))
            }
        };
        packet.encode(codec::Version::V5, &mut self.packets);
    }

    /// The ERROR comes after the answers to all earlier frames.
    fn refuse(&mut self, fault: Fault, receipt: Option<&str>) {
        self.requests.push_fault(fault);
        receipt.into_iter().for_each(|id| self.requests.push_receipt(id, true));
        self.phase = Phase::Failing;
    }
}

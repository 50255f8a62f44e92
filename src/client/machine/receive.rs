//! What comes out of the link.

use std::time::Instant;

use super::handshake::Negotiated;
use super::inbox::Novelty;
use super::liveness::Liveness;
use super::outbox::{FIRST, SendStage, Serial};
use super::request::ClientRequest;
use super::stale_ids::StalePacketIds;
use super::{LinkPhase, Machine, News, OpenLink, RelayedMessage, RelayedPacket};
use crate::client::{Error, Message, Outcome, Reason, RetainHandling, Status};
use crate::codec::{
    Ack, AckKind, ConnAck, DecodeError, Frame, Header, Kind, Packet, Publish, QoS, ReasonCode,
    SubAck, Version,
};

impl<T> Machine<T> {
    /// Takes bytes from the link.
    pub fn receive(&mut self, bytes: &[u8], now: Instant) {
        self.options.tap.iter().for_each(|tap| tap.received(bytes));
        let mut input = std::mem::take(&mut self.input);
        let used = if input.is_empty() {
            self.handle_all(bytes, now).inspect(|&used| input.extend_from_slice(&bytes[used..]))
        } else {
            input.extend_from_slice(bytes);
            self.handle_all(&input, now).inspect(|&used| _ = input.drain(..used))
        };
        match used {
            Ok(used) => {
                if used > 0 {
                    input.shrink_to(bytes.len());
                }
                self.input = input;
                self.excuse_silence(now);
            }
            Err(cause) => self.link_down(cause, now),
        }
    }

    /// Handles each whole packet in `bytes`, and returns their total length.
    fn handle_all(&mut self, bytes: &[u8], now: Instant) -> Result<usize, Error> {
        let (mut rest, limit) = (bytes, self.options.max_packet_size);
        while let Some(header) = Header::parse(rest).map_err(Error::protocol)? {
            match self.phase {
                LinkPhase::AwaitingConnAck { .. } if header.kind() == Kind::Auth => {
                    return Err(Error::protocol("the broker wants a login of several steps"));
                }
                LinkPhase::AwaitingConnAck { .. } if header.kind() != Kind::ConnAck => {
                    return Err(Error::protocol(
                        "the answer is not CONNACK, so that may not be an MQTT port",
                    ));
                }
                LinkPhase::AwaitingConnAck { .. } | LinkPhase::Open(_) => {}
                _ => return Ok(bytes.len()),
            }
            if header.packet_len() > limit {
                return Err(Error::protocol(format_args!(
                    "a packet exceeds max_packet_size {limit}"
                )));
            }
            let Some(frame) = header.frame(rest) else { break };
            rest = &rest[frame.bytes().len()..];
            // A broker that does not speak MQTT 5 says so in MQTT 3.
            let is_old = matches!(frame.bytes(), [0x20, 2, _, 1..=5]);
            let version = if is_old { Version::V311 } else { self.options.version };
            match Packet::decode(frame, version) {
                Ok(packet) => self.handle(packet, now)?,
                Err(error) if self.relaying.is_some() => {
                    self.salvage(frame, version, error, now)?
                }
                Err(error) => return Err(Error::protocol(error)),
            }
        }
        Ok(bytes.len() - rest.len())
    }

    /// Gives a relay what can be read of a packet that the broker would send on every connection.
    #[cold]
    fn salvage(
        &mut self,
        frame: Frame<'_>,
        version: Version,
        error: DecodeError,
        now: Instant,
    ) -> Result<(), Error> {
        let repaired = frame.repaired(version).unwrap_or_default();
        match Frame::parse(&repaired).ok().flatten().map(|it| Packet::decode(it, version)) {
            Some(Ok(packet)) => self.handle(packet, now),
            _ if frame.kind() == Kind::Publish => {
                let message = RelayedMessage::new(&Publish::salvage(frame), Some(error), now);
                self.relayed.push_back(RelayedPacket::Publish(message));
                Ok(())
            }
            _ => Err(Error::protocol(error)),
        }
    }

    fn handle(&mut self, packet: Packet<'_>, now: Instant) -> Result<(), Error> {
        if self.relaying.is_some() && self.relay(&packet, now) {
            return Ok(());
        }
        match (packet, &mut self.phase) {
            (Packet::ConnAck(ConnAck { code, properties, .. }), _) if code.is_error() => {
                return Err(Error::Refused(Reason::new(code, properties)));
            }
            (Packet::ConnAck(connack), &mut LinkPhase::AwaitingConnAck { sent, clean, .. }) => {
                self.accepted(&connack, clean, sent, now);
            }
            (Packet::Publish(publish), _) => self.arrived(&publish)?,
            (Packet::Ack(Ack { kind: AckKind::PubRel, id, .. }), _) => {
                self.session.inbox.release(id);
                self.send(Packet::Ack(Ack::new(AckKind::PubComp, id)));
            }
            (Packet::Ack(ack), _) => self.acknowledged(&ack),
            (Packet::SubAck(ack) | Packet::UnsubAck(ack), _) => {
                self.answered(packet.kind(), &ack)?
            }
            (Packet::Auth(auth), _) => self.renewed(auth.code, now)?,
            (Packet::PingResp, LinkPhase::Open(link)) => link.liveness.ponged(now),
            // A broker should not send PINGREQ, but libmosquitto answers one.
            (Packet::PingReq, _) => self.send(Packet::PingResp),
            (Packet::Disconnect(verdict), _) => {
                return Err(Error::Dismissed(Reason::new(verdict.code, verdict.properties)));
            }
            _ => return Err(Error::protocol(format_args!("unexpected {}", packet.kind()))),
        }
        Ok(())
    }

    fn accepted(&mut self, connack: &ConnAck<'_>, clean: bool, sent: Instant, now: Instant) {
        let (session, version) = (&mut self.session, self.options.version);
        // MQTT 3.1 does not say whether it has kept the session.
        let may_be_resumed = !clean && (connack.session_present || version == Version::V31);
        let resumed = may_be_resumed && connack.session_present;
        let is_certain = !std::mem::take(&mut session.may_be_new) && resumed;
        let endpoint = &self.options.endpoint;
        let is_other_broker = session.broker.replace(endpoint.clone()).as_ref() != Some(endpoint);
        if is_other_broker {
            // This broker's packet ids have nothing to do with the last broker's, which may route a
            // QoS 2 message only at a PUBREL that it will now never get.
            session.outbox.requeue_if(|_| true);
            session.inbox.session_lost();
        }
        if !may_be_resumed {
            session.outbox.session_lost();
            session.inbox.session_lost();
            session.stale_ids = StalePacketIds::NONE;
        } else if is_other_broker {
            session.stale_ids = StalePacketIds::ALL;
        } else if !is_certain {
            // A broker that has lost the message sends PUBCOMP just the same.
            let released =
                session.outbox.in_flight.iter().filter(|it| it.1.stage == SendStage::Released);
            let released: Vec<_> = released.map(|(&serial, _)| serial).collect();
            released.into_iter().for_each(|serial| session.outbox.give_up_on(serial));
        }
        if self.relaying.is_some() {
            session.outbox.put_first(std::iter::empty(), now);
        } else if !is_certain {
            let all = session.subscriptions.values().cloned().map(|mut it| {
                if resumed && it.retain_handling == RetainHandling::Always {
                    it.retain_handling = RetainHandling::IfNew;
                }
                it
            });
            session.outbox.put_first(all.map(ClientRequest::Subscribe), now);
        }
        if clean && !self.options.clean_start && !version.is_v5() {
            // In MQTT 3 a session that starts clean is not persistent, so this connection only
            // wiped the old session.
            return self.leave(now);
        }
        let mut negotiated = Negotiated::new(&self.options, connack.properties);
        self.relaying.iter().for_each(|relaying| relaying.narrow(&mut negotiated));
        let patience = self.options.patience.saturating_mul(1 << self.stretch);
        let liveness = Liveness::new(negotiated.keep_alive, patience, now - sent, now);
        let to_resend = session.outbox.in_flight.keys().copied().collect();
        self.phase =
            LinkPhase::Open(Box::new(OpenLink { negotiated, liveness, since: now, to_resend }));
        self.news.push_back(News::Status(Status::Connected { resumed }));
    }

    fn arrived(&mut self, publish: &Publish<'_>) -> Result<(), Error> {
        let message =
            Message::from_packet(publish).ok_or(Error::protocol("a topic is not valid"))?;
        if let Novelty::New(ack_token) = self.session.inbox.arrive(publish)? {
            self.news.push_back(News::Message(message, ack_token));
        }
        Ok(())
    }

    /// Takes a PUBACK, PUBREC or PUBCOMP. An answer that fits no exchange is ignored, because
    /// brokers repeat answers after a reconnect.
    fn acknowledged(&mut self, &Ack { kind, id, verdict }: &Ack<'_>) {
        if kind == AckKind::PubComp && self.session.stale_ids.answered(id) {
            return;
        }
        let outbox = &mut self.session.outbox;
        let found = outbox.serial_of(id).and_then(|it| Some((it, outbox.in_flight.get_mut(&it)?)));
        let Some((serial, sent_request)) = found else {
            if kind == AckKind::PubRec && !verdict.code.is_error() {
                self.send(Packet::Ack(Ack::new(AckKind::PubRel, id)));
            }
            return;
        };
        let outcome = match (kind, sent_request.item.what.qos(), sent_request.stage) {
            (AckKind::PubAck, Some(QoS::AtLeastOnce), stage)
            | (AckKind::PubRec, Some(QoS::ExactlyOnce), stage)
                if verdict.code.is_error() =>
            {
                match stage {
                    SendStage::Sent => {
                        Outcome::Rejected(Reason::new(verdict.code, verdict.properties))
                    }
                    // An earlier copy may have been taken.
                    SendStage::Repeated | SendStage::Released => Outcome::Unknown,
                }
            }
            (AckKind::PubRec, Some(QoS::ExactlyOnce), _) => {
                sent_request.stage = SendStage::Released;
                return self.send(Packet::Ack(Ack::new(AckKind::PubRel, id)));
            }
            (AckKind::PubAck, Some(QoS::AtLeastOnce), _)
            | (AckKind::PubComp, _, SendStage::Released) => Outcome::Acknowledged,
            _ => return,
        };
        self.complete(serial, outcome);
    }

    fn answered(&mut self, kind: Kind, ack: &SubAck<'_>) -> Result<(), Error> {
        let outbox = &self.session.outbox;
        let Some(serial) = outbox.serial_of(ack.id) else { return Ok(()) };
        match (kind, &outbox.in_flight[&serial].item.what.request) {
            (Kind::SubAck, ClientRequest::Subscribe(_))
            | (Kind::UnsubAck, ClientRequest::Unsubscribe(_)) => {}
            _ => {
                return Err(Error::protocol(format_args!("{kind} answers another kind of packet")));
            }
        }
        let number = ack.codes.first().copied().unwrap_or(0);
        let code = ReasonCode::decode(number, kind).map_err(Error::protocol)?;
        let granted = QoS::try_from(number).map_err(|_| Reason::new(code, ack.properties));
        let outcome = match &granted {
            Err(reason) if code.is_error() => Outcome::Rejected(reason.clone()),
            _ => Outcome::Acknowledged,
        };
        match self.complete(serial, outcome) {
            Some(ClientRequest::Subscribe(subscription)) => {
                let filter = subscription.filter.clone();
                // A subscription that is renewed after a reconnect is stored already, as the
                // program gave it.
                if granted.is_ok() && serial >= FIRST {
                    self.session.subscriptions.insert(filter.clone(), subscription);
                }
                self.news.push_back(News::Status(Status::Subscribed { filter, granted }));
            }
            Some(ClientRequest::Unsubscribe(filter)) => {
                _ = self.session.subscriptions.remove(&filter)
            }
            _ => {}
        }
        Ok(())
    }

    fn complete(&mut self, serial: Serial, outcome: Outcome) -> Option<ClientRequest> {
        if let LinkPhase::Open(link) = &mut self.phase {
            link.to_resend.remove(&serial);
        }
        self.stretch = 0;
        self.session.outbox.complete(serial, outcome)
    }
}

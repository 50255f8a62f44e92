//! What each packet from the broker means.

use super::{Phase, Translator};
use crate::codec::{
    self, Ack, AckKind, ConnAck, DecodeError, Frame, Header, Kind, Packet, PacketId, ReasonCode,
    SubAck, Verdict,
};
use crate::stomp::connect;
use crate::stomp::fault::Fault;

impl Translator {
    /// Takes the broker's next bytes while there is [room](Self::has_room), and returns how many
    /// that was.
    pub fn send(&mut self, bytes: &[u8]) -> usize {
        // The deliveries of earlier packets get the room first. Each packet may bring many, so they
        // would otherwise pile up, and no window limits those with QoS 0.
        self.write();
        let mut rest = bytes;
        while !rest.is_empty() && self.has_room() {
            if matches!(self.phase, Phase::Failed(_)) {
                return bytes.len();
            } else if let Err(error) = self.cut_packet(&mut rest) {
                self.fail(&Fault::with("the broker has sent a malformed packet", error), None);
            }
        }
        bytes.len() - rest.len()
    }

    /// Moves past the first packet of `stream`, or past as much of it as is there.
    fn cut_packet(&mut self, stream: &mut &[u8]) -> Result<(), DecodeError> {
        if self.unfinished.is_empty()
            && let Some(frame) = Frame::parse(stream)?
        {
            *stream = &stream[frame.bytes().len()..];
            return self.take_packet(frame);
        }
        let mut packet = std::mem::take(&mut self.unfinished);
        let lacks = Header::parse(&packet)?.map_or(1, |it| it.packet_len() - packet.len());
        let part;
        (part, *stream) = stream.split_at(lacks.min(stream.len()));
        packet.extend_from_slice(part);
        match Frame::parse(&packet)? {
            Some(frame) => self.take_packet(frame)?,
            None => self.unfinished = packet,
        }
        Ok(())
    }

    fn take_packet(&mut self, frame: Frame<'_>) -> Result<(), DecodeError> {
        match Packet::decode(frame, codec::Version::V5)? {
            Packet::Publish(_) if self.is_ending() => {}
            Packet::Publish(publish) => {
                self.subscriptions.take_publish(frame.bytes(), &publish, self.now)
            }
            Packet::Ack(Ack { kind: AckKind::PubRel, id, .. }) => {
                self.subscriptions.take_release(id)
            }
            Packet::Ack(Ack { id, verdict, .. }) => self.take_answer(id, verdict),
            Packet::SubAck(ack) | Packet::UnsubAck(ack) => self.take_suback(ack, frame.kind())?,
            Packet::ConnAck(ConnAck { code, properties, .. }) if code.is_error() => {
                self.take_farewell(Verdict { code, properties });
            }
            Packet::ConnAck(connack) => self.take_connack(connack),
            Packet::Disconnect(verdict) => self.take_farewell(verdict),
            _ => return Err(DecodeError::PacketType),
        }
        self.write();
        Ok(())
    }

    fn take_connack(&mut self, connack: ConnAck<'_>) {
        let terms = (self.version, self.client_id.as_deref(), &self.heart_beats);
        let grant = match connect::accept(connack, terms, &mut self.output) {
            Ok(grant) => grant,
            Err(fault) => return self.fail(&fault, None),
        };
        self.requests.limit_to(grant.receive_maximum);
        self.acknowledges = grant.acknowledges;
        grant.durables.into_iter().for_each(|durable| self.subscriptions.restore(durable));
        self.input.advance();
        self.phase = Phase::Connected;
    }

    fn take_suback(&mut self, ack: SubAck<'_>, kind: Kind) -> Result<(), DecodeError> {
        let code = ReasonCode::decode(*ack.codes.first().ok_or(DecodeError::NoFilters)?, kind)?;
        self.take_answer(ack.id, Verdict { code, properties: ack.properties });
        Ok(())
    }

    fn take_answer(&mut self, id: PacketId, Verdict { code, properties }: Verdict<'_>) {
        if self.requests.answer(id, code, properties.reason_string()) {
            self.phase = Phase::Failing;
        }
    }

    /// Passes on why the broker refuses the client, or ends its connection.
    fn take_farewell(&mut self, Verdict { code, properties }: Verdict<'_>) {
        let cause = properties.reason_string().map_or_else(|| format!("{code:?}"), Into::into);
        self.output.error(&cause, None, self.version);
        self.phase = Phase::Failed(None);
    }
}

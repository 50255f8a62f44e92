//! An MQTT 5 connection to one of a webhook's sessions. It does not reconnect.

use std::collections::VecDeque;

use bytes::BytesMut;

use super::message::WebhookMessage;
use crate::broker::{Broker, DropReason};
use crate::codec::{
    Connect, Frame, Header, Kind, Packet, Properties, Property, PropertyList, ReasonCode, Verdict,
    Version,
};
use crate::pipe::{LocalLink, LocalSide, Pipes};
use crate::time::Time;

/// With this much in its inbox, a connection leaves further messages in the session.
const INBOX_BYTES: usize = 4 << 20;

pub(super) struct Connection {
    client_id: String,
    link: LocalLink,
    /// The start of a packet that the pipe has yet to finish.
    input: BytesMut,
    output: Vec<u8>,
    /// The messages that have come and have no outcome yet, oldest first.
    inbox: VecDeque<WebhookMessage>,
    inbox_bytes: usize,
    /// Why the broker has refused a subscription, until that is asked for.
    refusal: Option<String>,
}

impl Connection {
    /// Resumes the session or makes it. The broker hears of that at the first flush.
    pub(super) fn open(client_id: &str, window: u16, local_side: &mut LocalSide<'_>) -> Self {
        let properties = [Property::SessionExpiry(u32::MAX), Property::ReceiveMaximum(window)];
        let properties = PropertyList::from_iter(properties);
        let mut this = Self {
            client_id: client_id.into(),
            link: LocalLink::open(local_side),
            input: BytesMut::new(),
            output: Vec::new(),
            inbox: VecDeque::new(),
            inbox_bytes: 0,
            refusal: None,
        };
        this.send(&Packet::Connect(Connect {
            version: Version::V5,
            bridge: false,
            clean_start: false,
            keep_alive: 0,
            properties: properties.as_properties(),
            client_id,
            will: None,
            username: None,
            password: None,
        }));
        this
    }

    pub(super) fn send(&mut self, packet: &Packet<'_>) {
        packet.encode(Version::V5, &mut self.output);
    }

    pub(super) fn inbox(&self) -> &VecDeque<WebhookMessage> {
        &self.inbox
    }

    /// Whether the inbox has as many bytes as it takes.
    pub(super) fn is_full(&self) -> bool {
        self.inbox_bytes >= INBOX_BYTES
    }

    /// Takes a message out of the inbox. The caller must end its exchange.
    pub(super) fn remove(&mut self, at: usize) -> Option<WebhookMessage> {
        self.inbox.remove(at).inspect(|message| self.inbox_bytes -= message.size())
    }

    /// Drops a message from the inbox and the session if it has expired, and says whether it had.
    pub(super) fn drop_if_expired(&mut self, at: usize, broker: &mut Broker, now: Time) -> bool {
        let Some(message) = self.inbox.get(at).filter(|it| it.expires() < now) else {
            return false;
        };
        let id = message.packet_id();
        broker.operate().discard_in_flight(&self.client_id, id, DropReason::Expired);
        self.remove(at);
        true
    }

    pub(super) fn take_refusal(&mut self) -> Option<String> {
        self.refusal.take()
    }

    pub(super) fn has_work(&self, pipes: &Pipes) -> bool {
        self.link.has_work(pipes)
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.output.is_empty()
    }

    /// Takes in what the broker has written. An error says why the connection has ended.
    pub(super) fn pull(&mut self, local_side: &mut LocalSide<'_>, now: Time) -> Result<(), String> {
        let bytes = self.link.read(local_side).ok_or("the broker has closed its connection")?;
        self.input.extend_from_slice(&bytes);
        let known = self.inbox.len();
        while let Some(header) = Header::parse(&self.input).map_err(|it| it.to_string())?
            && header.packet_len() <= self.input.len()
        {
            let packet = self.input.split_to(header.packet_len()).freeze();
            if header.kind() == Kind::Publish {
                let message = WebhookMessage::new(packet, local_side.broker, now)?;
                self.inbox_bytes += message.size();
                self.inbox.push_back(message);
            } else if let Some(frame) = header.frame(&packet) {
                self.handle(frame)?;
            }
        }
        self.correct_expiries(known, local_side.broker);
        Ok(())
    }

    /// Gives the messages from this place on the expiry that the session has for them. A packet has
    /// only the seconds that were left when it was written, and may have waited for the pipe since.
    fn correct_expiries(&mut self, from: usize, broker: &Broker) {
        let mut in_flight = broker.inspect().expiries_in_flight(&self.client_id);
        for message in self.inbox.range_mut(from..).rev().filter(|it| it.expires() != Time::NEVER) {
            if let Some((_, expires)) = in_flight.find(|&(id, _)| id == message.packet_id()) {
                message.set_expires(expires);
            }
        }
    }

    fn handle(&mut self, frame: Frame<'_>) -> Result<(), String> {
        match Packet::decode(frame, Version::V5).map_err(|it| it.to_string())? {
            Packet::ConnAck(ack) if ack.code != ReasonCode::Success => {
                return Err(explain(ack.code, ack.properties));
            }
            Packet::Disconnect(Verdict { code, properties }) => {
                return Err(explain(code, properties));
            }
            Packet::SubAck(ack) if ack.codes.iter().any(|&code| code >= 0x80) => {
                self.refusal = Some(explain(ReasonCode::QuotaExceeded, ack.properties));
            }
            _ => {}
        }
        Ok(())
    }

    /// Gives the broker one turn's worth of output, and lets more messages come until the inbox has
    /// `wanted`.
    pub(super) fn flush(&mut self, wanted: usize, local_side: &mut LocalSide<'_>) {
        self.link.resume(local_side);
        if !self.output.is_empty() && self.link.write(&self.output, local_side) {
            self.output.clear();
        }
        self.link.admit(self.inbox.len() < wanted && !self.is_full(), local_side);
    }

    /// Hangs up after the last output. The session keeps the messages of the inbox.
    pub(super) fn close(mut self, local_side: &mut LocalSide<'_>) {
        self.send(&Packet::Disconnect(Verdict::SUCCESS));
        self.flush(0, local_side);
        self.link.close(local_side);
    }
}

fn explain(code: ReasonCode, properties: Properties<'_>) -> String {
    properties.reason_string().map_or_else(|| format!("{code:?}"), Into::into)
}

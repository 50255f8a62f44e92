//! Passing each packet of a client that has logged in to its handler.

use log::debug;

use super::Handler;
use crate::broker::base::CloseReason;
use crate::broker::link::ConnectedClient;
use crate::broker::sessions::Expiry;
use crate::codec::{Ack, AckKind, Frame, Kind, Packet, Property, ReasonCode, Verdict};

/// The acknowledgements with no reason code and no properties at the start of a stream.
#[derive(Clone)]
struct PlainAcks<'a>(&'a [u8]);

impl<'a> Iterator for PlainAcks<'a> {
    type Item = Ack<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Ack<'a>> {
        Ack::take_plain(&mut self.0)
    }
}

impl Handler<'_> {
    /// Acts on `frame`, which starts `stream`, and perhaps on more of its kind. Moves `stream` past
    /// them.
    #[inline]
    pub(super) fn handle_packet(
        &mut self,
        client: ConnectedClient,
        frame: Frame<'_>,
        stream: &mut &[u8],
    ) -> Result<(), CloseReason> {
        let taken = self.take_runs(client, stream);
        *stream = &stream[taken.max(frame.bytes().len())..];
        let kind = match frame.kind() {
            Kind::Publish if taken > 0 => return Ok(()),
            Kind::Publish => return self.handle_publish(client, frame),
            Kind::PubAck => AckKind::PubAck,
            Kind::PubRec => AckKind::PubRec,
            Kind::PubRel => AckKind::PubRel,
            Kind::PubComp => AckKind::PubComp,
            _ => return self.handle_rare(client, frame),
        };
        self.handle_acks(client, Ack::decode(kind, frame, client.version)?, stream)
    }

    #[inline(never)]
    fn handle_acks(
        &mut self,
        client: ConnectedClient,
        first: Ack<'_>,
        stream: &mut &[u8],
    ) -> Result<(), CloseReason> {
        let mut following = PlainAcks(stream);
        self.sessions.take_acks(&mut self.cx, client, first, &mut following)?;
        *stream = following.0;
        Ok(())
    }

    #[inline(never)]
    fn handle_rare(
        &mut self,
        client: ConnectedClient,
        frame: Frame<'_>,
    ) -> Result<(), CloseReason> {
        debug!("Received {} from {}", frame.kind(), self.sessions[client.session].client_id());
        self.cx.counters.received.add(frame.kind(), 1);
        match Packet::decode(frame, client.version)? {
            Packet::Subscribe(request) => self.handle_subscribe(client, request),
            Packet::Unsubscribe(request) => self.handle_unsubscribe(client, request),
            Packet::PingReq => {
                let mut writer = self.cx.connections.writer(client.connection);
                // The answer is put in ahead of a gate, which moves all that waits behind that.
                self.cx.fuel.spend_bytes(if writer.is_gated() { writer.unsent() / 4 } else { 0 });
                writer.pong(self.cx.tracer);
                Ok(())
            }
            Packet::Disconnect(verdict) => self.handle_disconnect(client, verdict),
            Packet::Auth(verdict) => self.handle_auth(client, verdict),
            packet => Err(CloseReason::Unexpected(packet.kind())),
        }
    }

    /// The result is always the reason to close the connection.
    fn handle_disconnect(
        &mut self,
        client: ConnectedClient,
        verdict: Verdict<'_>,
    ) -> Result<(), CloseReason> {
        for property in verdict.properties.iter() {
            if let Property::SessionExpiry(seconds) = property {
                self.sessions.change_expiry(&self.cx, client.session, Expiry(seconds))?;
            }
        }
        // Any other code, an error's too, leaves the will to be published [MQTT-3.1.2-8].
        if verdict.code == ReasonCode::Success {
            self.sessions.discard_will(client.session);
        }
        Err(CloseReason::Disconnect)
    }
}

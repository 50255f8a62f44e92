//! What lies between a listener's sockets and MQTT, and what the broker and the log learn from it.

#[cfg(feature = "tls")]
mod handshake;
mod stomp;

use std::io::IoSlice;
#[cfg(feature = "websocket")]
use std::sync::Arc;

use arcstr::ArcStr;
use log::info;

#[cfg(feature = "tls")]
pub(super) use self::handshake::HandshakeJob;
pub(super) use self::stomp::Stomp;
#[cfg(feature = "tls")]
use super::jobs::Claim;
#[cfg(feature = "tls")]
use super::packet_sizes::PacketSizes;
#[cfg(feature = "tls")]
use super::renewal::Certificates;
use super::renewed::Renewed;
use super::{Listener, Proxy, StartError};
use crate::broker::{CertificateName, HandshakeStage, Introduction, Peer, RefusalCause, Settings};
use crate::logging::CONNECTION;
#[cfg(feature = "tls")]
use crate::transport::tls;
#[cfg(feature = "websocket")]
use crate::transport::websocket;
use crate::transport::{FilterScratch, InputEnd, Stack};

/// Makes the filters for a listener's connections.
#[derive(Clone)]
pub(super) struct Transport {
    proxy: Option<Proxy>,
    #[cfg(feature = "tls")]
    tls: Option<Certificates>,
    #[cfg(feature = "websocket")]
    websocket: Option<Arc<websocket::UpgradeRules>>,
    username: Option<CertificateName>,
    is_for_nodes: bool,
    is_for_stomp: bool,
}

impl Transport {
    /// Reads the listener's certificates, if it has any.
    pub(super) fn load(listener: &Listener) -> Result<Self, StartError> {
        let port = listener.port;
        if listener.tls.is_some() && !cfg!(feature = "tls") {
            return Err(StartError::NotBuilt { port, feature: "tls" });
        } else if listener.websocket.is_some() && !cfg!(feature = "websocket") {
            return Err(StartError::NotBuilt { port, feature: "websocket" });
        }
        Ok(Self {
            proxy: listener.proxy,
            #[cfg(feature = "tls")]
            tls: Certificates::of(listener)?,
            #[cfg(feature = "websocket")]
            websocket: listener.websocket.as_ref().map(|settings| {
                Arc::new(websocket::UpgradeRules {
                    subprotocols: &["mqtt", "mqttv3.1"],
                    text_subprotocols: crate::stomp::SUBPROTOCOLS,
                    origins: settings.origins.clone(),
                    headers_size: settings.headers_size,
                })
            }),
            username: listener.certificate_name(),
            is_for_nodes: listener.is_for_nodes,
            is_for_stomp: listener.speaks_only_stomp(),
        })
    }

    /// Picks up renewed certificates from now on, until this is dropped.
    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    pub(super) fn watch_files(&mut self, renewed: Renewed) {
        #[cfg(feature = "tls")]
        if let Some(certificates) = &mut self.tls {
            certificates.watch(move || renewed.raise());
        }
    }

    pub(super) fn has_tls(&self) -> bool {
        #[cfg(feature = "tls")]
        if self.tls.is_some() {
            return true;
        }
        false
    }

    #[cfg(feature = "admin")]
    pub(super) fn certificates(&self) -> Option<&Certificates> {
        self.tls.as_ref()
    }

    /// Makes the filters for a new connection. Plain MQTT has none.
    pub(super) fn filters_for(&self, peer: Peer) -> Option<Box<Filters>> {
        let mut stack = self.is_for_stomp.then(Stack::default);
        if let Some(version) = self.proxy {
            stack.get_or_insert_default().expect_proxy(version);
        }
        #[cfg(feature = "tls")]
        if let Some(certificates) = &self.tls {
            stack.get_or_insert_default().add_tls(tls::TlsSession::accept(certificates.current()));
        }
        #[cfg(feature = "websocket")]
        if let Some(rules) = &self.websocket {
            let session = websocket::WebSocketSession::accept(Arc::clone(rules));
            stack.get_or_insert_default().add_websocket(session);
        }
        let username = self.username;
        let filters = |stack| Filters {
            stack,
            peer,
            username,
            introduced: false,
            is_for_stomp: self.is_for_stomp,
            stomp: None,
            tunnel: self.is_for_nodes.then_some(TunnelState::AwaitsHeader),
            reported: 0,
            stage: None,
            #[cfg(feature = "tls")]
            packets: PacketSizes::default(),
            #[cfg(feature = "tls")]
            claim: None,
            certified_name: None,
        };
        stack.map(filters).map(Box::new)
    }
}

/// One connection's filters.
pub(super) struct Filters {
    pub(super) stack: Stack,
    /// The other end of the socket, which may be a proxy.
    peer: Peer,
    username: Option<CertificateName>,
    introduced: bool,
    /// Whether the listener speaks nothing but STOMP.
    is_for_stomp: bool,
    /// Set from a STOMP client's first bytes on.
    pub(super) stomp: Option<Box<Stomp>>,
    pub(super) tunnel: Option<TunnelState>,
    /// The size of the buffered input, as last reported to the broker.
    reported: u32,
    /// The stage that the broker was last told of.
    stage: Option<HandshakeStage>,
    /// The position in the output's packets. It is tracked only while TLS records may still grow.
    #[cfg(feature = "tls")]
    packets: PacketSizes,
    /// The claim on the step of the handshake that the workers have.
    #[cfg(feature = "tls")]
    claim: Option<Claim>,
    /// The user name from the TLS handshake, until the broker is told of it.
    certified_name: Option<ArcStr>,
}

/// What is known of a connection from another node of the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TunnelState {
    AwaitsHeader,
    /// It carries a client that is under the listener with this index.
    For(u16),
}

/// How far an unfinished TLS handshake has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "tls"), allow(dead_code))]
pub(super) enum TlsProgress {
    Silent,
    /// The client has sent something, which has cost no signature yet.
    Unanswered,
    Answered,
}

impl Filters {
    /// As [`Stack::send`], in TLS records no larger than the client must be able to take.
    pub(super) fn send(
        &mut self,
        bytes: &[IoSlice<'_>],
        scratch: &mut FilterScratch,
        wire: impl FnMut(&[u8]) -> usize,
    ) -> usize {
        #[cfg(feature = "tls")]
        if let Some(tls) = self.stack.tls_mut().filter(|tls| tls.may_grow_records()) {
            let before = self.packets;
            tls.allow_record(self.packets.advance(bytes, usize::MAX));
            let taken = self.stack.send(bytes, scratch, wire);
            if taken < bytes.iter().map(|slice| slice.len()).sum() {
                self.packets = before;
                self.packets.advance(bytes, taken);
            }
            return taken;
        }
        self.stack.send(bytes, scratch, wire)
    }

    /// Puts a translator between the stack and the broker.
    pub(super) fn add_stomp(&mut self, settings: &Settings) {
        // Small records are for small MQTT devices, and are sized by their packets.
        #[cfg(feature = "tls")]
        self.stack.tls_mut().into_iter().for_each(|tls| tls.allow_record(usize::MAX));
        self.stomp = Some(Box::new(Stomp::new(settings)));
    }

    /// As [`Stack::flush`], with a translator's frames too.
    #[inline]
    pub(super) fn flush(&mut self, mut wire: impl FnMut(&[u8]) -> usize) -> bool {
        while self.stack.flush(&mut wire) {
            if !self.stomp.as_mut().is_some_and(|it| it.pass_on(&mut self.stack)) {
                return true;
            }
        }
        false
    }

    /// The memory for output that the socket has not taken.
    pub(super) fn unsent(&self) -> usize {
        self.stack.unsent() + self.stomp.as_ref().map_or(0, |it| it.unsent())
    }

    /// Whether the client passes the TLS files that its listener has now. A failure is logged.
    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    pub(super) fn passes(&mut self, transport: &Transport) -> bool {
        #[cfg(feature = "tls")]
        if let (Some(session), Some(certificates)) = (self.stack.tls_mut(), &transport.tls)
            && let Err(fault) = session.recheck(&certificates.current())
        {
            let client = self.client();
            info!(target: CONNECTION, "Client connection from {client} no longer passes: {fault}.");
            return false;
        }
        true
    }

    pub(super) fn handshake(&self) -> Option<TlsProgress> {
        #[cfg(feature = "tls")]
        if let Some(tls) = self.stack.tls().filter(|tls| tls.is_handshaking()) {
            return Some(match (tls.has_begun(), tls.has_answered()) {
                (false, _) => TlsProgress::Silent,
                (true, false) => TlsProgress::Unanswered,
                (true, true) => TlsProgress::Answered,
            });
        }
        None
    }

    /// Whether a TLS handshake was begun and not completed. Call this after [`close`](Self::close).
    pub(super) fn has_failed_handshake(&self) -> bool {
        #[cfg(feature = "tls")]
        if let Some(tls) = self.stack.tls() {
            return tls.has_begun() && !tls.is_established();
        }
        false
    }

    /// How much unfinished input the filters hold, if that has changed since the last call.
    pub(super) fn take_holding(&mut self) -> Option<usize> {
        let bytes = self.stack.held() + self.stomp.as_ref().map_or(0, |it| it.translator.held());
        (std::mem::replace(&mut self.reported, bytes as u32) != bytes as u32).then_some(bytes)
    }

    /// Call this when the connection passes to another broker.
    #[cfg(feature = "cluster")]
    pub(super) fn forget_holding(&mut self) {
        self.reported = 0;
    }

    /// How far the handshakes have come and who the client is, unless the broker knows already.
    pub(super) fn take_stage(&mut self) -> Option<(HandshakeStage, Peer)> {
        if self.introduced || self.stack.end().is_some() {
            return None;
        }
        let stage = match self.handshake() {
            Some(TlsProgress::Silent) => HandshakeStage::Silent,
            Some(_) => HandshakeStage::Tls,
            None if self.stack.is_plain() => HandshakeStage::Silent,
            None if self.stack.is_open() => HandshakeStage::Connect,
            None if self.stack.unfinished_request() > 0 || self.has_tls() => {
                HandshakeStage::WebSocket
            }
            None => HandshakeStage::Silent,
        };
        // A PROXY header may still change the address of a silent client.
        let is_news = self.stage.replace(stage) != Some(stage) || stage == HandshakeStage::Silent;
        is_news.then(|| (stage, self.client()))
    }

    fn has_tls(&self) -> bool {
        #[cfg(feature = "tls")]
        if self.stack.tls().is_some() {
            return true;
        }
        false
    }

    /// Whether the first MQTT bytes have come.
    #[inline]
    pub(super) fn is_introduced(&self) -> bool {
        self.introduced
    }

    /// Returns who the client is, on the first call only. The handshakes must have ended.
    pub(super) fn take_introduction(&mut self, settings: &Settings) -> Option<Introduction> {
        if std::mem::replace(&mut self.introduced, true) {
            return None;
        } else if self.is_for_stomp || self.stack.carries_text() {
            self.add_stomp(settings);
        }
        Some(Introduction {
            speaks_stomp: self.stomp.is_some(),
            peer: Some(self.client()),
            username: self.username.and_then(|part| self.take_certified_name(part)),
        })
    }

    fn take_certified_name(&mut self, part: CertificateName) -> Option<String> {
        if self.has_tls() {
            return self.certified_name.take().map(|name| name.to_string());
        }
        let header = self.stack.proxy_header().filter(|_| part == CertificateName::CommonName)?;
        header.common_name.clone()
    }

    /// The client's address, which a proxy may have named.
    pub(super) fn client(&self) -> Peer {
        self.stack.proxy_header().and_then(|header| header.source).map_or(self.peer, Peer::Ip)
    }

    /// Who the client is and why its handshakes have failed, if they have. Call this once its input
    /// has ended. A client that has sent nothing has not failed.
    pub(super) fn refusal(&self) -> Option<(Peer, RefusalCause, String)> {
        let (cause, reason) = match self.stack.end() {
            _ if self.introduced || self.tunnel.is_some() => return None,
            #[cfg(feature = "tls")]
            None | Some(InputEnd::Closed)
                if self.handshake().is_some_and(|it| it != TlsProgress::Silent) =>
            {
                (RefusalCause::Tls, tls::TlsError::Unfinished.to_string())
            }
            None | Some(InputEnd::Closed) => return None,
            #[cfg(feature = "tls")]
            Some(InputEnd::Tls(fault)) => match fault.is_about_credentials() {
                true => (RefusalCause::Certificate, fault.to_string()),
                false => (RefusalCause::Tls, fault.to_string()),
            },
            Some(fault) => (RefusalCause::Protocol, fault.to_string()),
        };
        Some((self.client(), cause, reason))
    }

    /// Queues each filter's closing message, and logs the client's error if there was one. If the
    /// broker ended the handshake, the broker logs why.
    pub(super) fn close(&mut self, has_hung_up: bool) {
        #[cfg(feature = "tls")]
        drop(self.claim.take());
        let has_ended = has_hung_up || self.stack.end().is_some();
        #[cfg(feature = "websocket")]
        let unfinished = self.stack.unfinished_request();
        if let Some(mut stomp) = self.stomp.take() {
            stomp.translator.close();
            while stomp.pass_on(&mut self.stack) {}
        }
        self.stack.close();
        let client = self.client();
        match self.stack.end().filter(|_| has_ended) {
            #[cfg(feature = "websocket")]
            Some(InputEnd::Closed) if unfinished > 0 => {
                let fault = websocket::WebSocketError::CutShort(unfinished);
                info!(target: CONNECTION, "Client connection from {client} failed: {fault}.");
            }
            None | Some(InputEnd::Closed) => {}
            Some(InputEnd::Proxy(fault)) => {
                info!(target: CONNECTION, "Connection from {client} rejected, {fault}.");
            }
            #[cfg(any(feature = "tls", feature = "websocket"))]
            Some(fault) => {
                info!(target: CONNECTION, "Client connection from {client} failed: {fault}.");
            }
        }
    }
}

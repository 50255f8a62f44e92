//! One network connection as the protocol sees it.

use std::time::Duration;

use super::aliases::Aliases;
use super::caller::{HandshakeStage, Introduction, LinkId};
use super::inbound::Inbound;
use super::outbound::Outbound;
use crate::broker::auth::{Credentials, ListenerId, Login, LoginOutcome};
use crate::broker::base::{Alarm, CompactPeer, ConnectionId, Meter, Peer, SessionId};
use crate::codec::Version;
use crate::time::Time;

/// A connection's phase and timer change only through [`Connections`](super::Connections), which
/// indexes them.
pub(crate) struct Connection {
    pub(super) outbound: Outbound,
    pub(super) inbound: Inbound,
    pub(super) phase: Phase,
    pub(super) stage: HandshakeStage,
    pub(super) link: LinkId,
    pub(super) peer: CompactPeer,
    listener: ListenerId,
    opened: Time,
    credentials: Option<Box<Credentials>>,
    /// The Receive Maximum that the client was told, which holds whatever the setting becomes.
    receive_maximum: u16,
    /// In seconds, or 0 for none.
    pub(super) keep_alive: u16,
    wants_reasons: bool,
    is_bridge: bool,
    speaks_stomp: bool,
    /// Set for the wait for CONNECT, the keep-alive, the end of the login, a rate limit, or the last
    /// wait for the store.
    pub(super) alarm: Alarm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// The connection waits for CONNECT, or for its password to be checked.
    Connecting,
    Open(SessionId),
    /// Only the connection's last bytes remain, until the next flush.
    Closed,
}

/// What a client speaks.
#[derive(Clone, Copy)]
pub(crate) enum Protocol {
    Mqtt(Version),
    Stomp,
}

impl Protocol {
    /// The version of MQTT, or `STOMP`.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Mqtt(version) => version.name(),
            Self::Stomp => "STOMP",
        }
    }
}

/// A connection that has logged in, for as long as its packets are accepted.
#[derive(Clone, Copy)]
pub(crate) struct ConnectedClient {
    pub(crate) connection: ConnectionId,
    pub(crate) session: SessionId,
    pub(crate) version: Version,
}

/// What a CONNECT settles about its connection, whether or not the client is let in.
pub(crate) struct ClientOptions<'a> {
    pub(crate) max_packet_size: u32,
    /// How many topic aliases the broker may define.
    pub(crate) aliases: u16,
    /// The broker's own Receive Maximum.
    pub(crate) receive_maximum: u16,
    pub(crate) wants_reasons: bool,
    pub(crate) is_bridge: bool,
    pub(crate) password: Option<&'a [u8]>,
    /// The Authentication Method and Data.
    pub(crate) authentication: Option<(&'a str, &'a [u8])>,
}

impl Connection {
    pub(super) fn new(
        id: ConnectionId,
        link: LinkId,
        peer: Peer,
        listener: ListenerId,
        input: &Meter,
        now: Time,
    ) -> Self {
        Self {
            outbound: Outbound::new(id, now),
            inbound: Inbound::new(input, now),
            phase: Phase::Connecting,
            stage: HandshakeStage::Silent,
            link,
            peer: peer.into(),
            listener,
            opened: now,
            credentials: None,
            receive_maximum: 0,
            keep_alive: 0,
            wants_reasons: true,
            is_bridge: false,
            speaks_stomp: false,
            alarm: Alarm::OFF,
        }
    }

    #[inline]
    pub(crate) fn phase(&self) -> Phase {
        self.phase
    }

    #[inline]
    pub(crate) fn session(&self) -> Option<SessionId> {
        match self.phase {
            Phase::Open(session) => Some(session),
            _ => None,
        }
    }

    /// `None` unless the connection is open.
    #[inline]
    pub(crate) fn client(&self) -> Option<ConnectedClient> {
        Some(ConnectedClient {
            connection: self.outbound.id,
            session: self.session()?,
            version: self.version(),
        })
    }

    pub(crate) fn link(&self) -> LinkId {
        self.link
    }

    pub(crate) fn stage(&self) -> HandshakeStage {
        self.stage
    }

    #[inline]
    pub(crate) fn peer(&self) -> Peer {
        self.peer.into()
    }

    #[inline]
    pub(crate) fn listener(&self) -> ListenerId {
        self.listener
    }

    #[inline]
    pub(crate) fn version(&self) -> Version {
        self.outbound.version
    }

    pub(crate) fn opened(&self) -> Time {
        self.opened
    }

    pub(crate) fn keep_alive(&self) -> u16 {
        self.keep_alive
    }

    /// Whether acknowledgements may carry a reason string.
    pub(crate) fn wants_reasons(&self) -> bool {
        self.wants_reasons
    }

    /// Whether the client is another broker, which must not be sent its own messages.
    pub(crate) fn is_bridge(&self) -> bool {
        self.is_bridge
    }

    /// Whether the packets are a translator's, and the client itself speaks STOMP.
    pub(crate) fn speaks_stomp(&self) -> bool {
        self.speaks_stomp
    }

    pub(crate) fn protocol(&self) -> Protocol {
        if self.speaks_stomp { Protocol::Stomp } else { Protocol::Mqtt(self.version()) }
    }

    pub(crate) fn receive_maximum(&self) -> u16 {
        self.receive_maximum
    }

    /// Whether one more QoS 1 or 2 publish would exceed the Receive Maximum.
    #[inline]
    pub(crate) fn is_at_receive_maximum(&self) -> bool {
        self.inbound.unacknowledged() >= self.receive_maximum.into()
    }

    #[inline]
    pub(crate) fn inbound(&self) -> &Inbound {
        &self.inbound
    }

    #[inline]
    pub(crate) fn inbound_mut(&mut self) -> &mut Inbound {
        &mut self.inbound
    }

    #[inline]
    pub(crate) fn outbound(&self) -> &Outbound {
        &self.outbound
    }

    pub(crate) fn credentials(&self) -> Option<&Credentials> {
        self.credentials.as_deref()
    }

    pub(crate) fn credentials_mut(&mut self) -> &mut Credentials {
        self.credentials.get_or_insert_default()
    }

    pub(crate) fn judge(&mut self, login: &Login<'_>) -> LoginOutcome {
        login.judge(&mut self.credentials)
    }

    /// Counts what is kept of the login against `input_budget`.
    pub(crate) fn recount_login(&mut self) {
        self.inbound.set_for_login(self.credentials().map_or(0, Credentials::footprint));
    }

    pub(super) fn login_ends(&self) -> Time {
        self.credentials().map_or(Time::NEVER, Credentials::ends)
    }

    /// Takes on what the transport has learned. A name that MQTT could not carry counts as none.
    pub(crate) fn introduce(&mut self, introduction: Introduction) {
        let Introduction { peer, username, speaks_stomp } = introduction;
        self.speaks_stomp = speaks_stomp;
        self.peer = peer.map_or(self.peer, CompactPeer::from);
        self.outbound.filtered = true;
        if let Some(name) = username.filter(|name| crate::text::is_name(name)) {
            self.credentials_mut().set_certified(name.into());
        }
    }

    /// Sets the version in which packets to the client are encoded.
    pub(crate) fn set_version(&mut self, version: Version) {
        self.outbound.version = version;
    }

    pub(crate) fn negotiate(&mut self, options: ClientOptions<'_>) {
        let outbound = &mut self.outbound;
        outbound.max_packet_size = outbound.max_packet_size.min(options.max_packet_size);
        outbound.aliases = (options.aliases > 0).then(|| Box::new(Aliases::new(options.aliases)));
        self.receive_maximum = options.receive_maximum;
        (self.wants_reasons, self.is_bridge) = (options.wants_reasons, options.is_bridge);
        if let Some(password) = options.password {
            self.credentials_mut().set_password(password);
        }
        if let Some((method, data)) = options.authentication {
            self.credentials_mut().set_method(method, data);
        }
        self.recount_login();
    }

    /// When the client will have been silent for one and a half keep-alives [MQTT-3.1.2-22].
    pub(super) fn silence_ends(&self) -> Time {
        match self.keep_alive {
            0 => Time::NEVER,
            seconds => self.inbound.last_heard + Duration::from_millis(u64::from(seconds) * 1500),
        }
    }
}

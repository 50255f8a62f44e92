//! What a client is told before it starts.

use std::fmt;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::{Endpoint, Error, Message, Password, Tls, TokenSource, endpoint};
use crate::codec::{MAX_PACKET_SIZE, PropertyList, Version};

/// Where and how to connect. Start from [`Options::new`], and set the fields that should differ.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The broker.
    pub endpoint: Endpoint,
    /// How to speak TLS, if at all.
    pub tls: Option<Tls>,
    /// The path to ask for, if the broker is reached by WebSocket.
    pub websocket_path: Option<String>,
    /// A proxy to connect through.
    pub socks5: Option<Socks5>,
    /// The local host name or address to connect from.
    pub bind_address: Option<String>,
    /// The version of MQTT to speak, 5 by default.
    pub version: Version,
    /// The client id, random by default. A session that is to outlast the program needs a fixed
    /// one.
    pub client_id: String,
    /// The user name.
    pub username: Option<String>,
    /// The password.
    pub password: Option<Password>,
    /// Where to get a token for each connection, which then takes the place of the password.
    pub token: Option<TokenSource>,
    /// Whether to begin with an empty session, and end it on leaving. True by default.
    ///
    /// With MQTT 5, a reconnect resumes the session either way. MQTT 3 resumes only if this is
    /// false.
    pub clean_start: bool,
    /// How long an MQTT 5 broker keeps the session without a connection. 5 minutes by default.
    pub session_expiry: Duration,
    /// How often an idle link is checked; zero for never. 60 s by default.
    pub keep_alive: Duration,
    /// What the broker publishes if the connection is lost.
    pub will: Option<Message>,
    /// How long an MQTT 5 broker waits for a reconnect before it publishes the will.
    pub will_delay: Duration,
    /// The user properties of CONNECT.
    pub user_properties: Vec<(String, String)>,
    /// How long a request may take. 30 s by default; [`Duration::MAX`] for no deadline.
    pub deadline: Duration,
    /// The bytes that unsent and unacknowledged requests may take. 16 MiB by default. An empty
    /// queue takes a message of any size.
    pub queue_limit: usize,
    /// Keeps only the latest of the unsent messages for each topic.
    pub keep_latest: bool,
    /// Gives up the session, with what the broker has queued in it, rather than resend messages
    /// that have all passed their deadline.
    pub restart_when_stale: bool,
    /// How long a link may show no sign of life while something is outstanding. 5 s by default. The
    /// time is stretched for a link that has proved slow. It also doubles, up to 8 times this
    /// value, after each link that dies with nothing acknowledged, since a buffer on the way can
    /// hide progress.
    pub patience: Duration,
    /// How long each attempt to connect may take. 10 s by default.
    pub connect_timeout: Duration,
    pub(crate) extra: Arc<ExtraProperties>,
    pub(crate) tap: Option<Arc<dyn Tap>>,
    /// The first and the longest wait between attempts, 250 ms and 30 s by default. The wait
    /// doubles, with jitter, and starts afresh after a connection of 10 s. With `None`, the client
    /// stops when its connection ends.
    pub reconnect: Option<(Duration, Duration)>,
    /// Acknowledges a message only when the program calls [`ack`](super::Received::ack).
    pub manual_ack: bool,
    /// How many QoS 1 and 2 messages an MQTT 5 broker may send ahead. 1,024 by default.
    pub receive_maximum: u16,
    /// How many QoS 1 and 2 messages to send ahead. By default 20 in MQTT 3, and in MQTT 5 what the
    /// broker allows, which is never exceeded.
    pub send_maximum: Option<NonZeroU16>,
    /// The largest packet to accept. By default, the largest that MQTT allows.
    pub max_packet_size: usize,
}

/// Further properties for each packet of a kind. Whoever adds one has checked that it belongs.
#[derive(Debug, Default)]
pub(crate) struct ExtraProperties {
    pub(crate) connect: PropertyList,
    pub(crate) subscribe: PropertyList,
    pub(crate) unsubscribe: PropertyList,
    pub(crate) disconnect: PropertyList,
    /// Once this is set, the client leaves in such a way that its will is published.
    pub(crate) keeps_will: AtomicBool,
}

/// Sees the MQTT bytes of each link. The methods are called with the client locked.
pub(crate) trait Tap: fmt::Debug + Send + Sync {
    /// A new link begins.
    fn opened(&self);
    fn sent(&self, bytes: &[u8]);
    fn received(&self, bytes: &[u8]);
}

/// A SOCKS5 proxy, which is given the broker's host name and looks that up itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Socks5 {
    /// The proxy's host name or address.
    pub host: String,
    /// The proxy's port.
    pub port: u16,
    /// A user name and password, which go to the proxy unencrypted.
    pub login: Option<(String, Password)>,
}

impl Options {
    /// The defaults, for `mqtt://[USER[:PASSWORD]@]HOST[:PORT]`, the same with `mqtts://`, with
    /// `ws://` or `wss://` and a path, or `unix:///PATH`. `mqtt+srv://` and `mqtts+srv://` take a
    /// [domain](Endpoint::Srv).
    pub fn new(url: &str) -> Result<Self, Error> {
        let endpoint::Url { endpoint, tls, websocket_path, username, password } = url.parse()?;
        // The id stays within the 23 letters and digits that every broker must accept.
        let client_id = format!("culex{:016x}", getrandom::u64().map_err(std::io::Error::other)?);
        let tls = tls.then(Tls::default);
        Ok(Self { tls, websocket_path, username, password, ..Self::with(endpoint, client_id) })
    }

    pub(crate) fn with(endpoint: Endpoint, client_id: String) -> Self {
        Self {
            endpoint,
            tls: None,
            websocket_path: None,
            socks5: None,
            bind_address: None,
            version: Version::V5,
            client_id,
            username: None,
            password: None,
            token: None,
            clean_start: true,
            session_expiry: Duration::from_secs(300),
            keep_alive: Duration::from_secs(60),
            will: None,
            will_delay: Duration::ZERO,
            user_properties: Vec::new(),
            deadline: Duration::from_secs(30),
            queue_limit: 16 * 1024 * 1024,
            keep_latest: false,
            restart_when_stale: false,
            patience: Duration::from_secs(5),
            connect_timeout: Duration::from_secs(10),
            extra: Arc::default(),
            tap: None,
            reconnect: Some((Duration::from_millis(250), Duration::from_secs(30))),
            manual_ack: false,
            receive_maximum: 1024,
            send_maximum: None,
            max_packet_size: MAX_PACKET_SIZE,
        }
    }
}

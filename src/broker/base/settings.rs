//! What an operator can decide. Each field is named for its `mosquitto.conf` keyword.

use std::time::Duration;

use crate::codec::{QoS, Version};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// The limits and choices that hold for the whole broker. Sizes are in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The largest packet that a client may send.
    pub max_packet_size: usize,
    /// The largest CONNECT, which anyone can send, and the largest acknowledgement or DISCONNECT.
    pub max_connect_size: usize,
    /// The largest SUBSCRIBE or UNSUBSCRIBE, each of which is applied in one go.
    pub max_subscribe_size: usize,
    /// The largest payload. A larger one is refused, and its client stays connected.
    pub message_size_limit: Option<usize>,
    /// The most `/` separators in a topic or filter.
    pub max_topic_depth: usize,

    /// The time from accepting a connection to the end of its CONNECT.
    pub connect_timeout: Duration,
    /// The most connections that have not logged in. Past it, one of them is closed.
    pub max_pending_connections: usize,
    /// The most connections over all listeners. A further one takes the place of a silent one, or
    /// is closed unanswered.
    pub global_max_connections: Option<usize>,
    /// The most sessions, online or not.
    pub global_max_clients: Option<usize>,
    /// The longest keep-alive, in seconds.
    pub max_keepalive: Option<u16>,
    /// The longest that a session outlives its connection.
    pub persistent_client_expiration: Option<Duration>,
    /// Who may connect with the id of a session that was made under a verified login.
    pub session_takeover: Takeover,
    /// The most subscriptions in one session.
    pub max_subscriptions: usize,
    /// Memory for sessions, wills and subscriptions. Past it, only small clean sessions get in.
    pub session_budget: usize,

    /// The most publishes a second from one client. Past it, the client is read more slowly.
    pub max_message_rate: Option<usize>,
    /// The most bytes of PUBLISH a second from one client, which is enforced in the same way.
    pub max_byte_rate: Option<usize>,

    /// The most unacknowledged messages each way. Unset, it is 1,024, and the window toward an
    /// MQTT 3 client starts at 20 and grows.
    pub max_inflight_messages: Option<u16>,
    /// The most unacknowledged payload toward one client. One message may always be in flight.
    pub max_inflight_bytes: Option<usize>,

    /// Memory for the QoS 1 and 2 messages that wait for all sessions together.
    pub queue_budget: usize,
    /// A cap on the messages queued for one session.
    pub max_queued_messages: Option<usize>,
    /// A cap on the payload queued for one session.
    pub max_queued_bytes: Option<usize>,
    /// What to do at a cap, or when a backlog has used its share. Unset, a cap drops the newest,
    /// and a full backlog holds its publishers until that delays others, when it is suspended.
    pub queue_overflow: Option<Overflow>,
    /// How long an MQTT 5 publish is held before it is refused.
    pub hold_timeout: Duration,
    /// How long a connected client may take nothing while that holds publishers back.
    pub stall_timeout: Duration,
    /// How long the oldest message of a large offline backlog may wait before its session expires,
    /// if others need the room.
    pub abandon_after: Option<Duration>,
    /// The most held publishes, in bytes, for one connection.
    pub max_parked_bytes: usize,
    /// Memory for unfinished packets and handshakes, held publishes, topic aliases and passwords,
    /// over all connections.
    pub input_budget: usize,
    /// Memory for what has been encoded for clients that are slow to read it.
    pub output_budget: usize,

    /// The most QoS 0 messages, in bytes, that wait for one reader.
    pub max_qos0_bytes: usize,
    /// Memory for the QoS 0 messages that wait for all readers together.
    pub qos0_budget: usize,
    /// Whether QoS 0 messages wait for an offline session.
    pub queue_qos0_messages: bool,

    /// Whether messages may be retained.
    pub retain_available: bool,
    /// Memory for retained messages.
    pub retained_budget: usize,

    /// Whether a session gets one copy for each matching subscription, in place of one in all.
    pub allow_duplicate_messages: bool,
    /// Whether to deliver at the subscription's QoS even if the message was published lower.
    pub upgrade_outgoing_qos: bool,
    /// Whether a retained message is sent only while its publisher may still write its topic.
    pub check_retain_source: bool,
    /// How every client id must begin.
    pub clientid_prefixes: Option<String>,
    /// How often the `$SYS` topics are brought up to date. Unset, there are none.
    pub sys_interval: Option<Duration>,
    /// Whether each connect and disconnect is published under `$SYS`, with the client's id, user
    /// name and address.
    pub sys_events: bool,
}

impl Settings {
    /// Mosquitto's limit, and the default.
    pub(crate) const USUAL_TOPIC_DEPTH: usize = 200;

    /// The defaults for a broker whose budgets are shares of this much memory.
    pub fn for_memory(bytes: usize) -> Self {
        Self {
            // One on its way to the disk is in memory several times over.
            max_packet_size: (bytes / 32).clamp(256 * KIB, 16 * MIB),
            max_connect_size: 256 * KIB,
            max_subscribe_size: MIB,
            message_size_limit: None,
            max_topic_depth: Self::USUAL_TOPIC_DEPTH,
            connect_timeout: Duration::from_secs(60),
            max_pending_connections: 16_384,
            global_max_connections: None,
            global_max_clients: None,
            max_keepalive: None,
            persistent_client_expiration: None,
            session_takeover: Takeover::Owner,
            max_subscriptions: 1_000_000,
            session_budget: bytes / 8,
            max_message_rate: None,
            max_byte_rate: None,
            max_inflight_messages: None,
            max_inflight_bytes: None,
            queue_budget: (bytes / 4).min(1024 * MIB),
            max_queued_messages: None,
            max_queued_bytes: None,
            queue_overflow: None,
            hold_timeout: Duration::from_secs(30),
            stall_timeout: Duration::from_secs(30),
            abandon_after: Some(Duration::from_secs(14 * 24 * 3600)),
            max_parked_bytes: 32 * MIB,
            input_budget: (bytes / 8).min(512 * MIB),
            output_budget: (bytes / 8).min(1024 * MIB),
            max_qos0_bytes: 16 * MIB,
            qos0_budget: (bytes / 8).min(256 * MIB),
            queue_qos0_messages: false,
            retain_available: true,
            retained_budget: bytes / 8,
            allow_duplicate_messages: false,
            upgrade_outgoing_qos: false,
            check_retain_source: false,
            clientid_prefixes: None,
            sys_interval: Some(Duration::from_secs(10)),
            sys_events: false,
        }
    }

    /// The settings for one of this many brokers that share a machine's budgets. Each share has
    /// room for two of the largest packets, if the whole has.
    #[cfg(feature = "cluster")]
    pub(crate) fn shared_by(&self, brokers: usize) -> Self {
        let least = self.max_packet_size.saturating_mul(2);
        let share = |budget: usize| (budget / brokers).max(budget.min(least));
        Self {
            session_budget: share(self.session_budget),
            queue_budget: share(self.queue_budget),
            input_budget: share(self.input_budget),
            output_budget: share(self.output_budget),
            qos0_budget: share(self.qos0_budget),
            retained_budget: share(self.retained_budget),
            ..self.clone()
        }
    }

    #[inline]
    pub(crate) fn limits_rates(&self) -> bool {
        self.max_message_rate.is_some() || self.max_byte_rate.is_some()
    }

    /// The QoS at which a subscription gets a message.
    #[inline]
    pub(crate) fn delivery_qos(&self, published: QoS, granted: QoS) -> QoS {
        if self.upgrade_outgoing_qos { granted } else { published.min(granted) }
    }

    #[inline]
    pub(crate) fn receive_maximum(&self) -> u16 {
        self.max_inflight_messages.unwrap_or(1024)
    }
}

/// What happens to a QoS 1 or 2 message for a session that has no room for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    /// The message's publisher waits, unacknowledged. Nothing is lost.
    Hold,
    /// The session does not get the message.
    DropNewest,
    /// The session loses its oldest queued messages.
    DropOldest,
}

/// Who may take a session that was made under a verified login.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Takeover {
    /// Only that user, while the session is connected or has messages waiting.
    Owner,
    /// Any client that is let in, as in Mosquitto.
    Any,
}

/// The rules for the clients of one listener.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Policy {
    /// Whether clients get in without a login that can be checked.
    pub allow_anonymous: bool,
    /// Whether a client may leave its id for the broker to choose.
    pub allow_zero_length_clientid: bool,
    /// How the ids that the broker chooses begin.
    pub auto_id_prefix: String,
    /// The highest QoS that is accepted or granted.
    pub max_qos: QoS,
    /// The most topic aliases that a client may define.
    pub max_topic_alias: u16,
    /// The most topic aliases that the broker defines toward a client.
    pub max_topic_alias_broker: u16,
    /// The versions of the protocol that clients may speak.
    pub accept_protocol_versions: Vec<Version>,
    /// What is put before its clients' topics and filters, and taken off the topics that they get.
    pub mount_point: Option<String>,
    /// Whether a client's user name replaces its id.
    pub use_username_as_clientid: bool,
    /// Whether the user name comes from the client's certificate, in place of any login.
    pub username_from_certificate: Option<CertificateName>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            allow_anonymous: false,
            allow_zero_length_clientid: true,
            auto_id_prefix: "auto-".into(),
            max_qos: QoS::ExactlyOnce,
            max_topic_alias: 10,
            max_topic_alias_broker: 10,
            accept_protocol_versions: vec![Version::V31, Version::V311, Version::V5],
            mount_point: None,
            use_username_as_clientid: false,
            username_from_certificate: None,
        }
    }
}

/// The part of a client certificate that is taken for the user name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CertificateName {
    /// The first common name: `use_identity_as_username`.
    CommonName,
    /// The whole subject, as in RFC 2253: `use_subject_as_username`.
    Subject,
}

//! Why a connection ends, in words for the log and in a code for the client.

use std::time::Duration;

use crate::codec::{DecodeError, Kind, ReasonCode, Version};
use crate::topic::TopicError;

/// Why a connection ends. A variant for a limit names the setting behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum CloseReason {
    #[error("it sent DISCONNECT")]
    Disconnect,
    #[error("connection closed by client")]
    Lost,
    #[error("session taken over")]
    TakenOver,
    #[error("exceeded timeout")]
    KeepAlive,
    #[error("the broker is shutting down")]
    Shutdown,
    /// The cause is for the log alone, since it would tell a client which users exist.
    #[error("not authorised")]
    NotAuthorized(LoginFailure),
    #[error("not authorised: the session with its client id belongs to another user")]
    OtherUser,
    #[error(
        "with use_username_as_clientid, a cluster needs the user name of its login in its CONNECT"
    )]
    OtherShard,
    #[error("an administrator closed it")]
    Administrator,
    #[error("not authorised: its certificate gives no user name")]
    NoCertifiedName,
    #[error("its login no longer passes")]
    Revoked,
    #[error("its login has run out")]
    LoginEnded,
    #[error("its login was not renewed")]
    NotRenewed,
    #[error("an administrator has changed its user or its permissions")]
    UserChanged,
    #[error("its login cannot be checked now")]
    LoginUnavailable,
    #[error("its listener has been closed or changed")]
    Listener,
    #[error("its certificate or pre-shared key is no longer accepted")]
    Untrusted,
    #[error("its version of MQTT is not among accept_protocol_versions")]
    VersionRefused,

    #[error("malformed packet: {0}")]
    Decode(#[from] DecodeError),
    #[error("malformed packet: {0}")]
    Topic(#[from] TopicError),
    #[error("malformed packet: its will topic is not valid: {0}")]
    WillTopic(TopicError),
    #[error("it began a TLS handshake, and this listener expects plain MQTT")]
    UnexpectedTls,
    #[error("it sent an HTTP request, and this listener does not have protocol websockets")]
    UnexpectedHttp,
    #[error("it sent a PROXY header, and this listener does not have enable_proxy_protocol")]
    UnexpectedProxy,
    #[error("protocol error: the first packet is not CONNECT")]
    NotConnect,
    #[error("protocol error: unexpected {0}")]
    Unexpected(Kind),
    #[error("protocol error: {0}")]
    Protocol(&'static str),
    #[error("STOMP error: {0}")]
    Stomp(&'static str),
    #[error("it names an authentication method that is not offered")]
    AuthenticationMethod,
    #[error("an empty client id needs a clean session, and MQTT 3.1.1 or later")]
    EmptyClientId,
    #[error("its Maximum Packet Size leaves no room for {0}")]
    TinyPackets(Kind),

    #[error("no CONNECT within connect_timeout ({0:?})")]
    ConnectTimeout(Duration),
    #[error("oversize packet: more than {0} ({1} bytes)")]
    TooLarge(&'static str, usize),
    #[error("its will is larger than message_size_limit ({0} bytes)")]
    WillTooLarge(usize),
    #[error("a topic has more separators than max_topic_depth ({0})")]
    TooDeep(usize),
    #[error("a topic alias is 0 or above max_topic_alias ({0})")]
    TopicAlias(u16),
    #[error("more unacknowledged publishes than max_inflight_messages ({0})")]
    ReceiveMaximum(u16),
    #[error("the QoS is above max_qos")]
    QoS,
    #[error("retain_available is false")]
    Retain,
    #[error("its will topic has more separators than max_topic_depth ({0})")]
    WillTooDeep(usize),
    #[error("its will QoS is above max_qos")]
    WillQoS,
    #[error("its will is retained, and retain_available is false")]
    WillRetain,
    #[error("its client id is empty, and allow_zero_length_clientid is false")]
    EmptyClientIdRefused,
    #[error("its keep-alive is 0 or above max_keepalive ({0})")]
    KeepAliveRefused(u16),
    #[error("{0} ({1}) is reached")]
    Busy(&'static str, usize),
    #[error("{0} ({1} bytes) is used up")]
    Quota(&'static str, usize),
    #[error("the store cannot be written")]
    Store,
    #[error("it took nothing for stall_timeout ({1:?}) while {0} was full")]
    Stalled(&'static str, Duration),
}

/// What about a CONNECT is not authorised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum LoginFailure {
    #[error("it has no user name, and allow_anonymous is false")]
    Anonymous,
    #[error("there is no password_file for its user name, and allow_anonymous is false")]
    NoPasswordFile,
    #[error("it has a user name and no password")]
    NoPassword,
    #[error("its user name is not known")]
    UnknownUser,
    #[error("its password is wrong")]
    WrongPassword,
    #[error("its user has been given no password")]
    UserHasNoPassword,
    #[error("its user is disabled")]
    Disabled,
    #[error("its user may have only another client id")]
    OtherId,
    #[error("its token is not valid")]
    Token,
    #[error("the service at auth_url has refused it")]
    Service,
    #[error("the authenticator has refused it")]
    Program,
    #[error("it has no user name, which use_username_as_clientid needs")]
    NoNameForId,
    #[error("its client id does not begin with clientid_prefixes")]
    IdPrefix,
    #[error("its client id is reserved for a bridge or a webhook")]
    BridgeId,
}

impl CloseReason {
    /// The same fault, where the message that has it is a will.
    pub(crate) fn of_will(self) -> Self {
        match self {
            Self::TooDeep(depth) => Self::WillTooDeep(depth),
            Self::QoS => Self::WillQoS,
            Self::Retain => Self::WillRetain,
            other => other,
        }
    }

    /// What to tell the client, if it is still there to be told.
    pub(crate) fn code(self, version: Version) -> Option<ReasonCode> {
        Some(match self {
            Self::Disconnect | Self::Lost | Self::NotConnect | Self::ConnectTimeout(_) => {
                return None;
            }
            Self::UnexpectedTls | Self::UnexpectedHttp | Self::UnexpectedProxy => return None,
            // Only a translator can tell the client.
            Self::Stomp(_) => return None,
            Self::TakenOver => ReasonCode::SessionTakenOver,
            Self::KeepAlive => ReasonCode::KeepAliveTimeout,
            Self::Shutdown => ReasonCode::ServerShuttingDown,
            Self::Administrator | Self::Listener | Self::Untrusted | Self::UserChanged => {
                ReasonCode::AdministrativeAction
            }
            Self::NotAuthorized(_) | Self::OtherUser | Self::Revoked => ReasonCode::NotAuthorized,
            Self::LoginEnded | Self::NotRenewed => ReasonCode::NotAuthorized,
            Self::LoginUnavailable => ReasonCode::ServerUnavailable,
            Self::NoCertifiedName => ReasonCode::BadUserNameOrPassword,
            Self::VersionRefused => ReasonCode::UnsupportedProtocolVersion,
            Self::WillTooLarge(_) if !version.is_v5() => ReasonCode::NotAuthorized,
            Self::Decode(error) => error.reason_code(),
            Self::Topic(_) | Self::TooDeep(_) | Self::WillTopic(_) | Self::WillTooDeep(_) => {
                ReasonCode::MalformedPacket
            }
            Self::Unexpected(_) | Self::Protocol(_) => ReasonCode::ProtocolError,
            Self::AuthenticationMethod => ReasonCode::BadAuthenticationMethod,
            Self::EmptyClientIdRefused if version.is_v5() => ReasonCode::UnspecifiedError,
            Self::EmptyClientId
            | Self::EmptyClientIdRefused
            | Self::KeepAliveRefused(_)
            | Self::OtherShard => ReasonCode::ClientIdNotValid,
            Self::TooLarge(..) | Self::WillTooLarge(_) | Self::TinyPackets(_) => {
                ReasonCode::PacketTooLarge
            }
            Self::TopicAlias(_) => ReasonCode::TopicAliasInvalid,
            Self::ReceiveMaximum(_) => ReasonCode::ReceiveMaximumExceeded,
            Self::QoS | Self::WillQoS => ReasonCode::QoSNotSupported,
            Self::Retain | Self::WillRetain => ReasonCode::RetainNotSupported,
            Self::Busy(..) | Self::Store => ReasonCode::ServerBusy,
            Self::Quota(..) | Self::Stalled(..) => ReasonCode::QuotaExceeded,
        })
    }

    /// Whether an MQTT 3 client gets a CONNACK for this. A faulty CONNECT gets none
    /// [MQTT-3.1.4-1].
    pub(crate) fn has_return_code(self) -> bool {
        matches!(
            self,
            Self::Decode(DecodeError::ProtocolLevel(_))
                | Self::NotAuthorized(_)
                | Self::OtherUser
                | Self::OtherShard
                | Self::NoCertifiedName
                | Self::LoginUnavailable
                | Self::VersionRefused
                | Self::EmptyClientId
                | Self::EmptyClientIdRefused
                | Self::KeepAliveRefused(_)
                | Self::WillTooLarge(_)
                | Self::Store
                | Self::Busy(..)
                | Self::Quota(..)
        )
    }

    /// Whether the broker is short of something, which the operator must hear of.
    pub(crate) fn is_warning(self) -> bool {
        matches!(
            self,
            Self::Busy(..)
                | Self::Quota(..)
                | Self::Stalled(..)
                | Self::Store
                | Self::LoginUnavailable
        )
    }
}

//! The kinds of reason for which a client is not let in. They are for the operator alone.

use serde::{Deserialize, Serialize};

use super::close::{CloseReason, LoginFailure};

/// What an operator has to look at, for a client that was not let in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RefusalCause {
    /// Its user has another password, or none.
    WrongPassword,
    /// No source knows its user name.
    UnknownUser,
    /// It sent no user name, or no password.
    NoCredentials,
    /// Its user is disabled.
    Disabled,
    /// Its certificate or pre-shared key is refused, or it refuses the listener's certificate.
    Certificate,
    /// Its TLS handshake failed in another way.
    Tls,
    /// Its token is not valid.
    Token,
    /// A service or the embedding program has refused it.
    Service,
    /// Another user's session has its client id.
    IdTaken,
    /// It may not have that client id.
    ClientId,
    /// It breaks a protocol, or speaks one that the listener does not.
    Protocol,
    /// It meets a limit of the configuration.
    Limit,
    /// A source of logins, or the store, is failing.
    Unavailable,
    /// Anything else, such as leaving before the answer.
    #[serde(other)]
    Other,
}

impl From<LoginFailure> for RefusalCause {
    fn from(failure: LoginFailure) -> Self {
        use LoginFailure::*;
        match failure {
            WrongPassword | UserHasNoPassword => Self::WrongPassword,
            UnknownUser | NoPasswordFile => Self::UnknownUser,
            Anonymous | NoPassword | NoNameForId => Self::NoCredentials,
            Disabled => Self::Disabled,
            Token => Self::Token,
            Service | Program => Self::Service,
            OtherId | IdPrefix | BridgeId => Self::ClientId,
        }
    }
}

impl From<CloseReason> for RefusalCause {
    fn from(reason: CloseReason) -> Self {
        use CloseReason::*;
        match reason {
            NotAuthorized(failure) => failure.into(),
            NoCertifiedName | Untrusted => Self::Certificate,
            UnexpectedTls => Self::Tls,
            OtherUser => Self::IdTaken,
            OtherShard | EmptyClientId | EmptyClientIdRefused => Self::ClientId,
            LoginUnavailable | Store => Self::Unavailable,
            VersionRefused | Decode(_) | Topic(_) | WillTopic(_) | UnexpectedHttp
            | UnexpectedProxy | NotConnect | Unexpected(_) | Protocol(_) | AuthenticationMethod
            | TinyPackets(_) | Stomp(_) => Self::Protocol,
            ConnectTimeout(_) | TooLarge(..) | WillTooLarge(_) | TooDeep(_) | TopicAlias(_)
            | ReceiveMaximum(_) | QoS | Retain | WillTooDeep(_) | WillQoS | WillRetain
            | KeepAliveRefused(_) | Busy(..) | Quota(..) | Stalled(..) => Self::Limit,
            Disconnect | Lost | TakenOver | KeepAlive | Shutdown | Administrator | Revoked
            | LoginEnded | NotRenewed | UserChanged | Listener => Self::Other,
        }
    }
}

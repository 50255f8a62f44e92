//! How a request ends, and why a connection does.

use std::sync::Arc;
use std::{fmt, io};

use crate::codec::{Properties, ReasonCode};

/// How a publish, subscribe or unsubscribe ended. An outcome claims no more than the client knows.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[must_use = "the request may have failed"]
pub enum Outcome {
    /// The broker has acknowledged the request; at QoS 2, all the way to PUBCOMP.
    ///
    /// MQTT 3 has no way to refuse a message, so its brokers acknowledge those that they deny.
    #[error("acknowledged")]
    Acknowledged,
    /// A QoS 0 message has been handed to a link that seemed to work. The message may still be
    /// lost.
    #[error("written, at QoS 0")]
    Written,
    /// The broker has refused the request, and has no copy.
    #[error("rejected by the broker: {0}")]
    Rejected(Reason),
    /// The broker has not got the request and never will, so it is safe to try again.
    #[error("never sent: {0}")]
    NeverSent(Unsent),
    /// The request was sent and not answered in time. It may have arrived, or may yet. A
    /// subscription also ends so if it still waits for the broker.
    #[error("sent, but not acknowledged")]
    Unknown,
}

impl Outcome {
    /// `Ok` if the request was acknowledged or, at QoS 0, written.
    pub fn ok(self) -> Result<(), Self> {
        if matches!(self, Self::Acknowledged | Self::Written) { Ok(()) } else { Err(self) }
    }
}

/// Why a request was never sent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unsent {
    /// The request's deadline or the message's expiry came first.
    #[error("its deadline passed")]
    Deadline,
    /// The message is at QoS 0, which does not wait for a connection.
    #[error("there is no connection, and QoS 0 is not queued")]
    Offline,
    /// The queue has reached its [limit](super::Options::queue_limit).
    #[error("the queue is at its queue_limit")]
    QueueFull,
    /// A [later](super::Options::keep_latest) message for the same topic replaced this one.
    #[error("a later message for its topic replaced it")]
    Superseded,
    /// The client has stopped.
    #[error("the client has stopped")]
    Stopped,
    /// The broker has said that it does not take such a request, for this reason.
    #[error("the broker does not take it: {0:?}")]
    Unsupported(ReasonCode),
    /// MQTT does not allow the request.
    #[error("{0}")]
    Invalid(String),
}

impl Unsent {
    pub(super) fn invalid(why: impl fmt::Display) -> Self {
        Self::Invalid(why.to_string())
    }
}

/// A broker's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reason {
    /// The reason code. An MQTT 3 code is given as its MQTT 5 equivalent.
    pub code: ReasonCode,
    /// The broker's own words, which hold no control character.
    pub text: Option<String>,
}

impl Reason {
    pub(super) fn new(code: ReasonCode, properties: Properties<'_>) -> Self {
        Self { code, text: properties.reason_string().map(Into::into) }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} (0x{:02X})", self.code, self.code as u8)?;
        self.text.iter().try_for_each(|text| write!(f, ", {text}"))
    }
}

/// Why there is no connection.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The URL or an option cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// The network, or the system, reported an error.
    #[error(transparent)]
    Io(Arc<io::Error>),
    /// The TLS handshake failed, or a record is not valid.
    #[error("TLS: {0}")]
    Tls(String),
    /// The other end closed the connection, and gave no reason.
    #[error("the broker closed the connection")]
    Closed,
    /// Connecting took longer than the [limit](super::Options::connect_timeout).
    #[error("no broker answered within connect_timeout")]
    TimedOut,
    /// The link stopped carrying anything.
    #[error("the broker stopped answering")]
    Silent,
    /// The [source of tokens](super::TokenSource) has given none that can be used.
    #[error("there is no token: {0}")]
    Token(Arc<dyn std::error::Error + Send + Sync>),
    /// The broker refused the connection.
    #[error("the broker refused the connection: {0}")]
    Refused(Reason),
    /// The broker ended the connection.
    #[error("the broker ended the connection: {0}")]
    Dismissed(Reason),
    /// The other end does not follow MQTT, or has passed a limit.
    #[error("protocol error: {0}")]
    Protocol(String),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(Arc::new(error))
    }
}

impl Error {
    pub(super) fn token(why: &'static str) -> Self {
        Self::Token(Arc::new(io::Error::other(why)))
    }

    pub(super) fn protocol(what: impl fmt::Display) -> Self {
        Self::Protocol(what.to_string())
    }
}

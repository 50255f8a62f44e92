//! The changes in a connection or a subscription that a client reports.

use std::time::Duration;

use super::{Error, Reason};
use crate::codec::QoS;

/// A change in the connection or a subscription.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Status {
    /// The broker has accepted the client.
    Connected {
        /// Whether the broker says that it has kept the session. If not, messages may have been
        /// missed, and the client subscribes again by itself.
        resumed: bool,
    },
    /// The connection is lost, or an attempt has failed.
    Disconnected {
        /// Why the connection was lost or the attempt failed.
        cause: Error,
        /// When the next attempt comes. With `None`, the client has stopped.
        retry_in: Option<Duration>,
    },
    /// The broker has accepted a new [token](super::TokenSource) for the present connection.
    Renewed,
    /// No new token could be had. The connection lasts for as long as the old one does.
    NotRenewed {
        /// Why there is no token.
        cause: Error,
        /// When the source is asked again.
        retry_in: Duration,
    },
    /// The broker has answered a subscription, or one that was made again after a reconnect.
    Subscribed {
        /// The subscription's filter.
        filter: String,
        /// The highest QoS that the broker delivers at, or why it refused the subscription.
        granted: Result<QoS, Reason>,
    },
}

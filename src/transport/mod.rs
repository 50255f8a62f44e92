//! TLS, WebSocket and PROXY as filters on a stream of bytes. The filters know no socket, and no
//! MQTT.
//!
//! ```text
//! wire → proxy → tls → websocket → stream
//! wire ←──────── tls ← websocket ← stream
//! ```
//!
//! A [`Stack`] is one connection's filters. The filters work in buffers that all connections share,
//! and keep only the unfinished end of the input and what the wire did not take. An idle connection
//! keeps nothing.

#![cfg_attr(
    not(all(feature = "tls", feature = "websocket")),
    allow(unused, clippy::ptr_arg, reason = "the stack is shaped for all of its filters")
)]

pub mod proxy;
mod psk;
mod settings;
mod stack;
#[cfg(feature = "admin")]
mod stream;
#[cfg(feature = "tls")]
pub mod tls;
#[cfg(feature = "websocket")]
pub mod websocket;

pub use self::psk::{PreSharedKey, PskError};
pub use self::settings::{ClientTls, Proxy, Tls, WebSocket};
#[cfg(feature = "tls")]
pub use self::stack::HandshakeStep;
pub use self::stack::{FilterScratch, Stack};
#[cfg(feature = "admin")]
pub(crate) use self::stream::FilteredStream;

/// The most unfinished input that a filter keeps. This is enough for the largest TLS record, and
/// for a client's certificate chain several times over.
pub const MAX_HELD: usize = 32 * 1024;

/// Why a stack takes no more input.
#[derive(Debug, thiserror::Error)]
pub enum InputEnd {
    /// The peer closed the stream in good order, or only checked that the port is served.
    #[error("closed by the peer")]
    Closed,
    /// The PROXY header is missing or wrong, or tells of a client that may not connect.
    #[error(transparent)]
    Proxy(#[from] proxy::ProxyError),
    /// The TLS handshake failed, or a record is not valid.
    #[cfg(feature = "tls")]
    #[error(transparent)]
    Tls(#[from] tls::TlsError),
    /// The WebSocket request was refused, or a frame is not valid.
    #[cfg(feature = "websocket")]
    #[error(transparent)]
    WebSocket(#[from] websocket::WebSocketError),
}

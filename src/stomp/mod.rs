//! STOMP 1.0 to 1.2, translated to MQTT 5 and back, with no socket, thread or clock.
//!
//! ```text
//! client's frames → input → translator → packets → broker
//! client ← output ← translator ← packets ← broker
//! ```
//!
//! To the broker, a [`Translator`] is one MQTT 5 client, so logins, permissions, limits and the
//! store are those of MQTT.
//!
//! | STOMP | MQTT |
//! |---|---|
//! | CONNECT | CONNECT, with a persistent session if there is a `client-id` |
//! | SEND | PUBLISH at QoS 1 |
//! | SUBSCRIBE | SUBSCRIBE at QoS 1, shared if it is to a queue |
//! | ACK | PUBACK, once each subscription that got the message has acknowledged it |
//! | RECEIPT | The PUBACK, SUBACK or UNSUBACK, and all those before it |
//! | ERROR | A refusal in any of those or in a CONNACK, or a DISCONNECT |
//!
//! What no packet can ask for goes beside the packets, in a [`Prefetch`](crate::broker::Prefetch).

mod connect;
mod destination;
mod fault;
mod frame;
mod headers;
mod heart_beats;
mod input;
mod output;
mod requests;
mod scanner;
#[cfg(feature = "cluster")]
mod splitter;
mod subscriptions;
mod transactions;
mod translator;

pub use self::output::Output;
#[cfg(feature = "cluster")]
pub(crate) use self::splitter::Splitter;
pub use self::translator::{Translator, Turn};

/// The WebSocket subprotocols, the newest first.
pub const SUBPROTOCOLS: &[&str] = &["v12.stomp", "v11.stomp", "v10.stomp"];

/// The ERROR for a client whose shard has no owner. It is the same in every version.
#[cfg(feature = "cluster")]
pub(crate) const UNAVAILABLE: &[u8] = b"ERROR\nmessage:the server is unavailable\n\n\0";

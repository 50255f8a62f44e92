//! Connections: their input that is still unread or held, their out chains, and the gates behind
//! which output waits for the store. A connection knows its session only by id.

mod aliases;
mod caller;
mod chain;
mod connection;
mod connections;
mod flush;
mod gates;
mod inbound;
mod outbound;
mod pending;
mod writer;

pub use self::caller::{ConnectionHandle, HandshakeStage, Introduction, LinkId, LinkWrite, Links};
pub(super) use self::connection::{ClientOptions, ConnectedClient, Connection, Phase, Protocol};
pub(super) use self::connections::{Connections, Timeout};
pub(super) use self::inbound::HeldPublish;
pub(super) use self::outbound::{HIGH_WATER, MAX_UNFLUSHED};
pub(crate) use self::pending::Vacancy;
pub(super) use self::writer::Writer;

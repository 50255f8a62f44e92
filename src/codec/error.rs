//! The ways in which a peer's bytes can fail to be a packet.

use super::ReasonCode;

/// Why bytes are not a valid packet. Each is the sender's fault, and ends the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message is the documentation")]
pub enum DecodeError {
    #[error("the packet ends in the middle of a field")]
    Truncated,
    #[error("the packet has bytes after its last field")]
    TrailingBytes,
    #[error("a variable byte integer is too long or not in its shortest form")]
    VarInt,
    #[error("the packet type is reserved")]
    PacketType,
    #[error("the fixed header has flags that its packet type does not allow")]
    Flags,
    #[error("QoS is not 0, 1 or 2")]
    QoS,
    #[error("the packet identifier is zero")]
    ZeroPacketId,
    #[error("a string is not UTF-8, or holds a control character")]
    Text,
    #[error("the client id is not UTF-8, or holds a control character")]
    ClientId,
    #[error("the protocol name is not MQTT")]
    ProtocolName,
    #[error("protocol level {0} is not supported under that protocol name")]
    ProtocolLevel(u8),
    #[error("the connect flags contradict each other or set a reserved bit")]
    ConnectFlags,
    #[error("the subscription options are not valid")]
    SubscriptionOptions,
    #[error("the packet names no topic filter")]
    NoFilters,
    #[error("reason code {0:#04x} is not valid in this packet")]
    ReasonCode(u8),
    #[error("property {0:#04x} is not valid in this packet")]
    PropertyMisplaced(u8),
    #[error("property {0:#04x} appears twice")]
    PropertyRepeated(u8),
    #[error("property {0:#04x} has a value that is not allowed")]
    PropertyValue(u8),
}

impl DecodeError {
    /// The code that tells an MQTT 5 peer of this error.
    pub fn reason_code(self) -> ReasonCode {
        match self {
            Self::ClientId => ReasonCode::ClientIdNotValid,
            Self::ProtocolName | Self::ProtocolLevel(_) => ReasonCode::UnsupportedProtocolVersion,
            Self::ZeroPacketId
            | Self::NoFilters
            | Self::ReasonCode(_)
            | Self::PropertyRepeated(_)
            | Self::PropertyValue(_) => ReasonCode::ProtocolError,
            _ => ReasonCode::MalformedPacket,
        }
    }
}

//! A stream of bytes in WebSocket's binary frames (RFC 6455).
//!
//! Where a frame or a message ends means nothing to the stream, so none is ever gathered: payload
//! is unmasked where it lies and passed on as it comes. A text protocol is read in the same way, but
//! is sent in whole messages.

mod frames;
mod head;
mod request;
mod upgrade;

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use tungstenite::protocol::Role;
use tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

use self::frames::{Content, Decoder, Stop};
use self::request::AcceptKey;
use self::upgrade::Upgrade;
pub use self::upgrade::UpgradeRules;
use super::InputEnd;

/// The most payload in a frame that is sent. Several libraries refuse more unless told otherwise.
const MAX_FRAME: usize = u16::MAX as usize;

/// One end of a WebSocket connection.
#[derive(Debug)]
pub struct WebSocketSession {
    role: Role,
    state: WebSocketState,
    carries_text: bool,
    /// The request, the answer to it, or a Close frame.
    replies: Vec<u8>,
}

#[derive(Debug)]
enum WebSocketState {
    AwaitingRequest(Upgrade),
    AwaitingAnswer(AcceptKey),
    Open(Decoder),
    /// The input has ended, and a Close frame with this code is owed.
    Closing(CloseCode),
    Closed,
}

/// Why a WebSocket connection fails.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum WebSocketError {
    #[error("it sent no valid HTTP request, and this listener expects WebSocket")]
    NotHttp,
    #[error("it began a TLS handshake, and this WebSocket listener has no certfile")]
    UnexpectedTls,
    #[error("it sent MQTT without WebSocket, and this listener has protocol websockets")]
    BareMqtt,
    #[error("its HTTP request is longer than {0} bytes; see websockets_headers_size")]
    RequestTooLong(usize),
    #[error("it hung up after {0} bytes of its WebSocket request")]
    CutShort(usize),
    #[error("the method of its WebSocket request is not GET")]
    Method,
    #[error("its request lacks the header {0}; a proxy in between may have dropped it")]
    MissingHeader(&'static str),
    #[error("it does not speak WebSocket version 13")]
    Version,
    #[error("its origin {0:?} is not a websockets_origin")]
    Origin(String),
    #[error("it does not offer the WebSocket subprotocol {0}")]
    Subprotocol(&'static str),
    #[error("the server answers the WebSocket request with HTTP status {0}; check the path")]
    Status(u16),
    #[error("the server does not speak WebSocket on that port")]
    NotUpgraded,
    #[error("it sent a WebSocket text frame, and only binary ones are allowed")]
    Text,
    #[error("WebSocket protocol error: {0}")]
    Frame(&'static str),
}

impl WebSocketSession {
    /// The server's end, which waits for a request that meets `rules`.
    pub fn accept(rules: Arc<UpgradeRules>) -> Self {
        Self {
            role: Role::Server,
            state: WebSocketState::AwaitingRequest(Upgrade::new(rules)),
            carries_text: false,
            replies: Vec::new(),
        }
    }

    /// The client's end. `host` and `path` hold only visible ASCII.
    pub fn connect(host: &str, path: &str, subprotocol: &str) -> Self {
        let mut replies = Vec::new();
        let state =
            WebSocketState::AwaitingAnswer(AcceptKey::issue(host, path, subprotocol, &mut replies));
        Self { role: Role::Client, state, carries_text: false, replies }
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.state, WebSocketState::Open(_))
    }

    pub(super) fn carries_text(&self) -> bool {
        self.carries_text
    }

    /// How many bytes of an unfinished request are buffered.
    pub(super) fn held(&self) -> usize {
        if let WebSocketState::AwaitingRequest(upgrade) = &self.state {
            upgrade.received()
        } else {
            0
        }
    }

    /// Moves the stream's bytes to the front of `input`, and returns how many they are. With that
    /// comes how much of `input` was used; the rest is untouched, and must be offered again.
    pub(super) fn decode(&mut self, input: &mut [u8]) -> (usize, Result<usize, InputEnd>) {
        let mut start = 0;
        let handshake = match &mut self.state {
            WebSocketState::AwaitingRequest(upgrade) => {
                Some(upgrade.answer(input, &mut self.replies))
            }
            WebSocketState::AwaitingAnswer(accept_key) => {
                let len = accept_key.check(input).map_err(InputEnd::from);
                Some(len.map(|len| len.map(|len| (len, Content::Binary))))
            }
            _ => None,
        };
        if let Some(outcome) = handshake {
            match outcome {
                Ok(None) if self.role == Role::Server => return (0, Ok(input.len())),
                Ok(None) => return (0, Ok(0)),
                Ok(Some((len, content))) => {
                    (start, self.state) = (len, WebSocketState::Open(Decoder::new(content)))
                }
                Err(end) => {
                    self.state = WebSocketState::Closed;
                    return (0, Err(end));
                }
            }
        }
        let WebSocketState::Open(decoder) = &mut self.state else {
            return (0, Err(InputEnd::Closed));
        };
        let (len, outcome) = decoder.decode(self.role, input, start);
        self.carries_text = decoder.content == Content::Text;
        let (code, end) = match outcome {
            Ok(used) => return (len, Ok(used)),
            Err(Stop::Close) => (CloseCode::Normal, InputEnd::Closed),
            Err(Stop::Fault(WebSocketError::Text)) => {
                (CloseCode::Unsupported, WebSocketError::Text.into())
            }
            Err(Stop::Fault(fault)) => (CloseCode::Protocol, fault.into()),
        };
        self.state = WebSocketState::Closing(code);
        (len, Err(end))
    }

    /// Frames `len` bytes of the stream, having `payload` append each frame's share.
    pub(super) fn encode(
        &self,
        mut len: usize,
        out: &mut Vec<u8>,
        mut payload: impl FnMut(usize, &mut Vec<u8>),
    ) {
        while len > 0 && self.may_send() {
            let share = len.min(MAX_FRAME);
            frames::write(self.role, (OpCode::Data(Data::Binary), true), share, out, |out| {
                payload(share, out)
            });
            len -= share;
        }
    }

    /// Frames the next part of a message. The message is text if it is UTF-8, and a browser would
    /// refuse it otherwise.
    pub(super) fn encode_message(&self, message: &[u8], part: Range<usize>, out: &mut Vec<u8>) {
        for start in part.clone().step_by(MAX_FRAME).filter(|_| self.may_send()) {
            let end = part.end.min(start + MAX_FRAME);
            let kind = match start {
                0 if str::from_utf8(message).is_ok() => Data::Text,
                0 => Data::Binary,
                _ => Data::Continue,
            };
            let header = (OpCode::Data(kind), end == message.len());
            frames::write(self.role, header, end - start, out, |out| {
                out.extend(&message[start..end])
            });
        }
    }

    fn may_send(&self) -> bool {
        matches!(self.state, WebSocketState::Open(_) | WebSocketState::Closing(_))
    }

    /// What is owed to the peer. Of several pings only the last is answered, as 5.5.3 allows.
    pub(super) fn take_replies(&mut self) -> Option<Vec<u8>> {
        if let WebSocketState::Open(decoder) = &mut self.state
            && let Some(payload) = decoder.ping.take()
        {
            self.reply(Control::Pong, &payload);
        }
        (!self.replies.is_empty()).then(|| mem::take(&mut self.replies))
    }

    pub(super) fn close(&mut self) {
        let code = match mem::replace(&mut self.state, WebSocketState::Closed) {
            WebSocketState::Open(_) => CloseCode::Normal,
            WebSocketState::Closing(code) => code,
            WebSocketState::AwaitingRequest(_)
            | WebSocketState::AwaitingAnswer(_)
            | WebSocketState::Closed => return,
        };
        self.reply(Control::Close, &u16::from(code).to_be_bytes());
    }

    fn reply(&mut self, kind: Control, payload: &[u8]) {
        let (role, opcode) = (self.role, (OpCode::Control(kind), true));
        frames::write(role, opcode, payload.len(), &mut self.replies, |out| out.extend(payload));
    }
}

//! Frames, read in place.

use std::hash::{BuildHasher, RandomState};
use std::io::Cursor;

use tungstenite::protocol::Role;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use super::WebSocketError;

/// RFC 6455, 5.5.
const MAX_CONTROL_PAYLOAD: u64 = 125;

/// Where the input stands among its frames.
#[derive(Debug, Default)]
pub(super) struct Decoder {
    /// How much of the current data frame's payload is still to come.
    remaining: u64,
    /// The frame's mask, rotated so that the first byte is for the next byte of payload.
    mask: [u8; 4],
    /// Whether the next data frame must continue a message.
    fragmented: bool,
    /// The payload of the last ping, until it is answered.
    pub(super) ping: Option<Box<[u8]>>,
    pub(super) content: Content,
}

/// What a connection's messages hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Content {
    /// A stream of bytes, in binary messages only.
    #[default]
    Binary,
    /// A text protocol, whose messages may be of either type.
    Text,
    /// No subprotocol was agreed on, so the type of the first message decides.
    Undecided,
}

/// Why no frame can follow.
pub(super) enum Stop {
    Close,
    Fault(WebSocketError),
}

impl Decoder {
    pub(super) fn new(content: Content) -> Self {
        Self { content, ..Self::default() }
    }

    /// Moves the payloads of the frames from `read` on to the front of `input`. Returns their
    /// length, and where an unfinished header or control frame begins.
    pub(super) fn decode(
        &mut self,
        role: Role,
        input: &mut [u8],
        mut read: usize,
    ) -> (usize, Result<usize, Stop>) {
        let mut len = 0;
        while read < input.len() {
            if self.remaining == 0 {
                match self.begin_frame(role, &mut input[read..]) {
                    Ok(Some(used)) => read += used,
                    Ok(None) => break,
                    Err(stop) => return (len, Err(stop)),
                }
            }
            let count = self.remaining.min((input.len() - read) as u64) as usize;
            unmask(&mut input[read..read + count], self.mask);
            input.copy_within(read..read + count, len);
            self.mask =
                u32::from_le_bytes(self.mask).rotate_right(count as u32 % 4 * 8).to_le_bytes();
            self.remaining -= count as u64;
            (read, len) = (read + count, len + count);
        }
        (len, Ok(read))
    }

    /// Takes a data frame's header, or a whole control frame, and returns its length.
    fn begin_frame(&mut self, role: Role, input: &mut [u8]) -> Result<Option<usize>, Stop> {
        let broken = |rule| Stop::Fault(WebSocketError::Frame(rule));
        let mut cursor = Cursor::new(&*input);
        let parsed = FrameHeader::parse(&mut cursor).map_err(|_| broken("unknown opcode"))?;
        let Some((header, len)) = parsed else { return Ok(None) };
        let start = cursor.position() as usize;
        let mask = match (role, header.mask) {
            (Role::Server, None) => return Err(broken("a frame is not masked")),
            (Role::Client, Some(_)) => return Err(broken("a frame is masked")),
            (_, mask) => mask.unwrap_or_default(),
        };
        if header.rsv1 || header.rsv2 || header.rsv3 {
            return Err(broken("a reserved bit is set"));
        }
        match (header.opcode, self.content) {
            (OpCode::Data(Data::Text), Content::Binary) => {
                return Err(Stop::Fault(WebSocketError::Text));
            }
            (OpCode::Data(Data::Text), Content::Undecided) => self.content = Content::Text,
            (OpCode::Data(_), Content::Undecided) => self.content = Content::Binary,
            _ => {}
        }
        match (header.opcode, self.fragmented) {
            (OpCode::Data(Data::Binary | Data::Text), false)
            | (OpCode::Data(Data::Continue), true) => {
                (self.remaining, self.mask, self.fragmented) = (len, mask, !header.is_final);
                Ok(Some(start))
            }
            (OpCode::Data(_), _) => Err(broken("fragments are out of order")),
            (OpCode::Control(_), _) if !header.is_final || len > MAX_CONTROL_PAYLOAD => {
                Err(broken("a control frame is fragmented or too long"))
            }
            (OpCode::Control(Control::Close), _) => Err(Stop::Close),
            (OpCode::Control(kind), _) => {
                let end = start + len as usize;
                let Some(payload) = input.get_mut(start..end) else { return Ok(None) };
                if kind == Control::Ping {
                    unmask(payload, mask);
                    self.ping = Some(payload.into());
                }
                Ok(Some(end))
            }
        }
    }
}

/// Appends a frame of `len` bytes, which `payload` appends.
pub(super) fn write(
    role: Role,
    (opcode, is_final): (OpCode, bool),
    len: usize,
    out: &mut Vec<u8>,
    payload: impl FnOnce(&mut Vec<u8>),
) {
    // The keys of std's hasher are random, and differ for each that is made.
    let mask =
        (role == Role::Client).then(|| (RandomState::new().hash_one(len) as u32).to_ne_bytes());
    let header = FrameHeader { is_final, opcode, mask, ..FrameHeader::default() };
    header.format(len as u64, out).expect("a Vec takes every write");
    let start = out.len();
    payload(out);
    mask.into_iter().for_each(|mask| unmask(&mut out[start..], mask));
}

fn unmask(payload: &mut [u8], mask: [u8; 4]) {
    let (words, tail) = payload.as_chunks_mut();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(mask)).to_ne_bytes();
    }
    tail.iter_mut().zip(mask).for_each(|(byte, mask)| *byte ^= mask);
}

//! What a client has sent that has not been acted on.

use super::fault::Fault;
use super::frame::{Frame, Version};
use super::scanner::{Extent, Scanner};

/// The most bytes in a frame's command and headers.
const MAX_HEAD: usize = 64 * 1024;

/// The largest frame, and what a larger one is told.
#[derive(Clone, Copy)]
pub(super) struct FrameLimit(pub(super) usize, pub(super) &'static str);

/// The buffer grows with the bytes that arrive, never with a length that was declared. An idle
/// connection has none.
#[derive(Default)]
pub(super) struct Input {
    buffer: Vec<u8>,
    /// Where the first frame starts.
    start: usize,
    scanner: Scanner,
    /// The first frame, once it is known to be whole.
    first: Option<Extent>,
    /// Whether bytes have come since the last search that found no frame.
    may_have_frame: bool,
    has_arrival: bool,
}

impl Input {
    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
        self.may_have_frame |= !bytes.is_empty();
        self.has_arrival |= !bytes.is_empty();
    }

    /// Whether bytes have come since the last call.
    pub(super) fn take_arrival(&mut self) -> bool {
        std::mem::take(&mut self.has_arrival)
    }

    pub(super) fn may_have_frame(&self) -> bool {
        self.may_have_frame
    }

    /// The first frame, if it is whole. It stays the first until [`advance`](Self::advance).
    pub(super) fn first(
        &mut self,
        version: Version,
        FrameLimit(limit, too_large): FrameLimit,
    ) -> Result<Option<Frame<'_>>, Fault> {
        // An end of line between frames is a heart-beat, and some clients send a second NUL.
        self.start += self.unread().iter().take_while(|it| b"\r\n\0".contains(it)).count();
        let unread = &self.buffer[self.start..];
        self.first = self.scanner.scan(unread)?;
        if self.scanner.head_len() > MAX_HEAD {
            return Err(Fault::over("a frame's headers are too long", MAX_HEAD));
        } else if self.first.or(self.scanner.declared()).map_or(unread.len(), Extent::len) > limit {
            return Err(Fault::over(too_large, limit));
        }
        let Some(Extent { head, body }) = self.first else {
            self.may_have_frame = false;
            if self.start > 0 {
                (self.buffer, self.start) = (self.unread().to_vec(), 0);
            }
            return Ok(None);
        };
        let (head, rest) = self.unread().split_at(head);
        Frame::parse(head, &rest[..body], version).map(Some)
    }

    /// Moves past the first frame.
    pub(super) fn advance(&mut self) {
        self.start += self.first.take().map_or(0, Extent::len);
        self.scanner = Scanner::default();
    }

    /// Whether more than ends of line has come after the first frame.
    pub(super) fn has_more_than_one_frame(&self) -> bool {
        self.first.is_some_and(|first| !self.unread()[first.len()..].trim_ascii_start().is_empty())
    }

    pub(super) fn unread(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub(super) fn memory(&self) -> usize {
        self.buffer.capacity()
    }
}

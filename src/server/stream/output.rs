//! Writing one socket through its filters, alone or as a part of a batch.

use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::ops::Range;

use socket2::Socket;

use super::{ClientStream, InputState};
use crate::server::transfer::SEND_FLAGS;
use crate::transport::FilterScratch;

/// Filters encode no more than this for a batch, since they must keep what a socket then refuses.
const MAX_STAGED: usize = 4096;

/// Where the bytes are that a batch is to write to one socket.
pub(in crate::server) enum Staged {
    AsTheyAre,
    Encoded(Range<usize>),
}

impl ClientStream {
    /// Writes, and returns how many bytes were taken. Returns `None` if the link is dead, and the
    /// stream then needs a turn.
    #[inline]
    pub(in crate::server) fn write(
        &mut self,
        bytes: &[IoSlice<'_>],
        scratch: &mut FilterScratch,
    ) -> Option<usize> {
        let taken = match (&mut self.filters, bytes) {
            (None, [one]) => sent(self.socket.send_with_flags(one, SEND_FLAGS)),
            (None, _) => sent(self.socket.send_vectored_with_flags(bytes, SEND_FLAGS)),
            (Some(filters), _) => {
                let mut dead = false;
                let taken = filters.send(bytes, scratch, wire(&self.socket, &mut dead));
                // What cannot be encrypted is discarded, so the connection must end.
                (!dead && !filters.stack.is_mute()).then_some(taken)
            }
        };
        if taken.is_none() {
            self.mark_dead();
        }
        taken
    }

    /// Gets bytes ready to be written in a batch. Filters encode them on to the end of `staged`.
    /// Returns `None` if the bytes must be [written](Self::write) by themselves.
    #[inline]
    pub(in crate::server) fn stage(
        &mut self,
        bytes: &[u8],
        scratch: &mut FilterScratch,
        staged: &mut Vec<u8>,
    ) -> Option<Staged> {
        let Some(filters) = &mut self.filters else { return Some(Staged::AsTheyAre) };
        if bytes.len() > MAX_STAGED || filters.stack.unsent() > 0 || filters.stomp.is_some() {
            return None;
        }
        let start = staged.len();
        filters.send(&[IoSlice::new(bytes)], scratch, |encoded| {
            staged.extend_from_slice(encoded);
            encoded.len()
        });
        Some(Staged::Encoded(start..staged.len()))
    }

    /// Notes the outcome of a batch's write of `len` bytes, which filters may have `encoded`. The
    /// result is that of [`write`](Self::write).
    #[inline]
    pub(in crate::server) fn note_written(
        &mut self,
        outcome: io::Result<usize>,
        len: usize,
        encoded: Option<&[u8]>,
    ) -> Option<usize> {
        let taken = sent(outcome).and_then(|count| match self.filters.as_mut().zip(encoded) {
            None => Some(count),
            Some((filters, encoded)) => {
                filters.stack.put_back(&encoded[count..]);
                (!filters.stack.is_mute()).then_some(len)
            }
        });
        if taken.is_none() {
            self.mark_dead();
        }
        taken
    }

    /// Sends the output that waits in the filters, as far as the socket has room.
    #[inline]
    pub(in crate::server) fn flush(&mut self) {
        let Some(filters) = &mut self.filters else { return };
        let mut dead = false;
        let flushed = filters.flush(wire(&self.socket, &mut dead));
        // A translator's frames are encrypted only here, and are discarded if that fails.
        if dead || filters.stomp.is_some() && filters.stack.is_mute() {
            self.mark_dead();
        } else if flushed && self.connection.is_none() {
            self.filters = None;
            _ = self.socket.shutdown(Shutdown::Write);
        }
    }

    /// The memory taken by output that waits in the filters.
    pub(in crate::server) fn unsent(&self) -> usize {
        self.filters.as_ref().map_or(0, |filters| filters.unsent())
    }

    /// Ends the output after what has been taken, and returns whether the socket should linger.
    pub(in crate::server) fn end_output(&mut self, failed_handshakes: &mut u64) -> bool {
        let Some(filters) = &mut self.filters else {
            return !self.ending && self.socket.shutdown(Shutdown::Write).is_ok();
        };
        filters.close(self.ending);
        *failed_handshakes += u64::from(filters.has_failed_handshake());
        self.flush();
        !self.ending
    }

    /// Marks the link as dead. What the client sent before must still be read.
    #[cold]
    fn mark_dead(&mut self) {
        self.may_read(true);
        self.stomp().into_iter().for_each(|it| it.translator.lose_output());
        if self.input == InputState::Paused {
            self.input = InputState::Unfinished;
        }
        _ = self.socket.shutdown(Shutdown::Read);
    }
}

/// How much a write took, or `None` if the link is dead.
#[inline]
fn sent(outcome: io::Result<usize>) -> Option<usize> {
    match outcome {
        Ok(count) => Some(count),
        Err(error) => (error.kind() == io::ErrorKind::WouldBlock).then_some(0),
    }
}

/// Wraps a socket as the write function that filters take. A dead socket discards everything.
fn wire(socket: &Socket, dead: &mut bool) -> impl FnMut(&[u8]) -> usize {
    |bytes| {
        sent(socket.send_with_flags(bytes, SEND_FLAGS)).unwrap_or_else(|| {
            *dead = true;
            bytes.len()
        })
    }
}

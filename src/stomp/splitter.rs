//! Cutting a server's stream back into frames, so that each can be one WebSocket message.

use super::scanner::Scanner;

/// A longer frame is passed on in pieces, so that a slow client holds no more than this.
const MAX_WHOLE: usize = 256 * 1024;

/// The frames that another node's translator has written, as they come out of a tunnel.
#[derive(Default)]
pub(crate) struct Splitter {
    buffer: Vec<u8>,
    start: usize,
    scanner: Scanner,
    /// How much is left of the frame that is being passed on.
    left: usize,
}

impl Splitter {
    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.buffer.extend_from_slice(bytes);
    }

    /// The next frame, heart-beat or piece. It stays the next until [`consume`](Self::consume).
    pub(crate) fn peek(&mut self) -> Option<&[u8]> {
        let unread = Some(&self.buffer[self.start..]).filter(|it| !it.is_empty())?;
        if self.left == 0 {
            self.left = match self.scanner.scan(unread) {
                _ if unread[0] == b'\n' => 1,
                Ok(Some(whole)) => whole.len(),
                Ok(None) => self.scanner.declared().filter(|it| it.len() > MAX_WHOLE)?.len(),
                // What is no frame is passed on as it is, for the client to judge.
                Err(_) => unread.len(),
            };
            self.scanner = Scanner::default();
        }
        Some(&unread[..self.left.min(unread.len())])
    }

    /// Moves past this much of what [`peek`](Self::peek) gave.
    pub(crate) fn consume(&mut self, len: usize) {
        (self.start, self.left) = (self.start + len, self.left - len);
        if self.start == self.buffer.len() {
            (self.buffer, self.start) = (Vec::new(), 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(stream: &[u8], cut: usize) -> Vec<Vec<u8>> {
        let (mut splitter, mut pieces) = (Splitter::default(), Vec::new());
        for part in stream.chunks(cut) {
            splitter.push(part);
            while let Some(piece) = splitter.peek().map(<[u8]>::to_vec) {
                splitter.consume(piece.len());
                pieces.push(piece);
            }
        }
        pieces
    }

    #[test]
    fn frames_and_heart_beats_come_out_whole_however_the_stream_is_cut() {
        let frames: [&[u8]; 5] =
            [b"\n", b"MESSAGE\ncontent-length:3\n\n\0\n\0\0", b"\n", b"\n", b"RECEIPT\na:b\n\n\0"];
        for cut in 1..50 {
            assert_eq!(split(&frames.concat(), cut), frames, "{cut}");
        }
    }

    #[test]
    fn a_long_frame_is_not_gathered_and_the_next_is_found() {
        let head = format!("MESSAGE\ncontent-length:{MAX_WHOLE}\n\n");
        let stream = [head.as_bytes(), &vec![0; MAX_WHOLE + 1], b"RECEIPT\n\n\0"].concat();
        let pieces = split(&stream, 1000);
        assert!(pieces.iter().all(|piece| piece.len() <= 1000));
        assert_eq!(pieces.last().unwrap(), b"RECEIPT\n\n\0");
        assert!(pieces.concat() == stream);
    }
}

//! The frames that wait to be sent to a client.

use std::io::Write;
use std::ops::Range;

use super::fault::Fault;
use super::frame::Version;

/// No further MESSAGE is encoded once this much waits. The rest stays in the broker's backlog.
const HIGH_WATER: usize = 64 * 1024;
/// How much is passed on at once, so that what a socket refuses of a long frame is not moved again
/// and again. Only a long frame reaches past the first piece.
const PIECE: usize = 2 * HIGH_WATER;

/// Whole frames and heart-beats, with the place where each ends.
#[derive(Default)]
pub struct Output {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    /// How many of the bytes have been passed on.
    taken: usize,
}

impl Output {
    /// Each frame or heart-beat, in order.
    pub fn frames(&self) -> impl Iterator<Item = &[u8]> {
        let starts = std::iter::once(&0).chain(&self.ends);
        starts.zip(&self.ends).map(|(&start, &end)| &self.bytes[start..end])
    }

    /// Takes the next piece: each frame that has a part in it, with the range of that part.
    pub fn take_piece(&mut self) -> impl Iterator<Item = (&[u8], Range<usize>)> {
        let (from, to) = (self.taken, self.bytes.len().min(self.taken + PIECE));
        self.taken = to;
        self.frames().zip(&self.ends).filter_map(move |(frame, &end)| {
            let start = end - frame.len();
            (start < to && from < end)
                .then(|| (frame, from.max(start) - start..to.min(end) - start))
        })
    }

    /// Whether nothing is left to be taken.
    pub fn is_empty(&self) -> bool {
        self.taken == self.bytes.len()
    }

    pub(super) fn has_room(&self) -> bool {
        self.bytes.len() < HIGH_WATER
    }

    /// The memory that the frames take.
    pub fn memory(&self) -> usize {
        self.bytes.capacity() + self.ends.capacity() * size_of::<usize>()
    }

    /// Begins a frame, whose headers are escaped as `version` has it.
    pub(super) fn begin(&mut self, command: &str, version: Version) -> FrameWriter<'_> {
        self.bytes.extend_from_slice(command.as_bytes());
        self.bytes.push(b'\n');
        FrameWriter { output: self, version }
    }

    pub(super) fn heart_beat(&mut self) {
        self.bytes.push(b'\n');
        self.ends.push(self.bytes.len());
    }

    pub(super) fn receipt(&mut self, id: &str, version: Version) {
        let mut frame = self.begin("RECEIPT", version);
        frame.header("receipt-id", id);
        frame.finish();
    }

    /// `header` names the frame that has failed, or the versions that there are.
    pub(super) fn error(&mut self, cause: &str, header: Option<(&str, &str)>, version: Version) {
        let mut frame = self.begin("ERROR", version);
        frame.header("message", cause);
        header.into_iter().for_each(|(name, value)| frame.header(name, value));
        frame.header("content-type", "text/plain;charset=utf-8");
        frame.content_length(cause.len());
        frame.finish_with(cause.as_bytes());
    }

    pub(super) fn fault(&mut self, fault: &Fault, receipt: Option<&str>, version: Version) {
        self.error(&fault.to_string(), receipt.map(|id| ("receipt-id", id)), version);
    }
}

/// A frame whose headers are being written.
#[must_use]
pub(super) struct FrameWriter<'a> {
    output: &'a mut Output,
    version: Version,
}

impl FrameWriter<'_> {
    pub(super) fn header(&mut self, name: &str, value: &str) {
        self.text(name, true);
        self.output.bytes.push(b':');
        self.text(value, false);
        self.output.bytes.push(b'\n');
    }

    pub(super) fn content_length(&mut self, len: usize) {
        writeln!(self.output.bytes, "content-length:{len}").expect("a Vec takes every write");
    }

    pub(super) fn finish(self) {
        self.finish_with(&[]);
    }

    pub(super) fn finish_with(self, body: &[u8]) {
        let Output { bytes, ends, .. } = self.output;
        bytes.reserve(body.len() + 2);
        bytes.push(b'\n');
        bytes.extend_from_slice(body);
        bytes.push(0);
        ends.push(bytes.len());
    }

    /// A character that would end the name or the line, and for which the version has no escape,
    /// is replaced by one that looks like it.
    fn text(&mut self, text: &str, is_name: bool) {
        let (bytes, mut plain_from) = (&mut self.output.bytes, 0);
        for (at, byte) in text.bytes().enumerate() {
            let escape = match (byte, self.version) {
                (b'\r', Version::V12) => "\\r",
                (b'\r', _) => "\u{240D}",
                (b'\n', Version::V10) => "\u{240A}",
                (b':', Version::V10) if is_name => "\u{FF1A}",
                (_, Version::V10) => continue,
                (b'\n', _) => "\\n",
                (b':', _) => "\\c",
                (b'\\', _) => "\\\\",
                _ => continue,
            };
            bytes.extend_from_slice(&text.as_bytes()[plain_from..at]);
            bytes.extend_from_slice(escape.as_bytes());
            plain_from = at + 1;
        }
        bytes.extend_from_slice(&text.as_bytes()[plain_from..]);
    }
}

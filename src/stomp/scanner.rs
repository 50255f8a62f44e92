//! Finding where a frame ends, in bytes that come a few at a time.

use memchr::{memchr, memchr2};

use super::fault::Fault;

/// The length of the longest command, UNSUBSCRIBE.
const MAX_COMMAND: usize = 11;

/// How far one frame has been searched. No byte is looked at twice, however the frame is cut.
#[derive(Default)]
pub(super) struct Scanner {
    scanned: usize,
    line_start: usize,
    /// The length of the command and the headers with the empty line after them, once it is known.
    head: Option<usize>,
    content_length: Option<usize>,
}

/// The parts of a whole frame.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub(super) head: usize,
    pub(super) body: usize,
}

impl Extent {
    /// The length of the frame with its NUL.
    pub(super) fn len(self) -> usize {
        self.head.saturating_add(self.body).saturating_add(1)
    }
}

impl Scanner {
    /// Returns the extent of the frame that starts `input`, if all of it is there. Each call must
    /// be given the same bytes as the last, or more.
    pub(super) fn scan(&mut self, input: &[u8]) -> Result<Option<Extent>, Fault> {
        let Some(head) = self.scan_head(input)? else { return Ok(None) };
        if let Some(extent) = self.declared() {
            return match input.get(extent.len() - 1) {
                None => Ok(None),
                Some(0) => Ok(Some(extent)),
                Some(_) => Err(Fault::new("a body does not end where its content-length says")),
            };
        }
        let end = memchr(0, &input[self.scanned..]).map(|at| self.scanned + at);
        self.scanned = end.unwrap_or(input.len());
        Ok(end.map(|end| Extent { head, body: end - head }))
    }

    /// The extent that the headers have announced, once they have all come.
    pub(super) fn declared(&self) -> Option<Extent> {
        Some(Extent { head: self.head?, body: self.content_length? })
    }

    /// The length of the command and the headers, as far as they have come.
    pub(super) fn head_len(&self) -> usize {
        self.head.unwrap_or(self.scanned)
    }

    fn scan_head(&mut self, input: &[u8]) -> Result<Option<usize>, Fault> {
        if self.line_start == 0 {
            check_start(input)?;
        }
        while self.head.is_none() {
            let Some(at) = memchr2(b'\n', 0, &input[self.scanned..]) else {
                self.scanned = input.len();
                break;
            };
            let end = self.scanned + at;
            if input[end] == 0 {
                return Err(Fault::new("a frame has no empty line after its headers"));
            }
            let line = &input[self.line_start..end];
            (self.line_start, self.scanned) = (end + 1, end + 1);
            if matches!(line, b"" | b"\r") {
                self.head = Some(end + 1);
            } else if let Some(value) = line.strip_prefix(b"content-length:")
                && self.content_length.is_none()
            {
                let length = str::from_utf8(value).ok().and_then(|it| it.trim().parse().ok());
                let fault = || Fault::new("a content-length is not a number");
                self.content_length = Some(length.ok_or_else(fault)?);
            }
        }
        Ok(self.head)
    }
}

/// Refuses a frame by its first bytes, so that another protocol's client is not kept waiting.
fn check_start(input: &[u8]) -> Result<(), Fault> {
    let letters = input.iter().take(MAX_COMMAND).take_while(|it| it.is_ascii_uppercase()).count();
    let summary = match input {
        _ if matches!(input.get(letters), None | Some(b'\r' | b'\n')) => return Ok(()),
        [0x10, ..] => "this is MQTT, and the connection expects STOMP",
        [0x16, ..] => "this is a TLS handshake, and the listener has no certfile",
        _ if input.starts_with(b"GET ") => {
            "this is an HTTP request, and the listener does not have protocol websockets"
        }
        _ if input.starts_with(b"PROXY ") => {
            "this is a PROXY header, and the listener does not have enable_proxy_protocol"
        }
        _ => "a frame does not start with a command",
    };
    Err(Fault::new(summary))
}

//! One connection's filters, and the bytes that wait between them.

#[cfg(feature = "tls")]
mod step;

use std::io::IoSlice;
use std::mem;
use std::ops::Range;

#[cfg(feature = "tls")]
pub use self::step::HandshakeStep;
#[cfg(feature = "tls")]
use super::tls;
#[cfg(feature = "websocket")]
use super::websocket;
use super::{InputEnd, Proxy, proxy};

/// The most of the stream that is encoded for one write, and so about the most that waits here when
/// the wire is blocked. This makes five full TLS records.
const BATCH: usize = 80 * 1024;

/// The filters between a wire and the stream of bytes that it carries.
///
/// To read, call [`restore`](Self::restore), add the wire's bytes, and pass it all to
/// [`receive`](Self::receive). Call [`flush`](Self::flush) after that, after
/// [`close`](Self::close), and whenever the wire has room again.
///
/// A `wire` function sends what it can and returns how much that was. Less than all means blocked.
#[derive(Debug, Default)]
pub struct Stack {
    /// The header that is still to come.
    proxy: Option<Proxy>,
    /// What the header said.
    header: Option<Box<proxy::ProxyHeader>>,
    #[cfg(feature = "tls")]
    tls: Option<Box<tls::TlsSession>>,
    #[cfg(feature = "websocket")]
    websocket: Option<websocket::WebSocketSession>,
    /// The wire's bytes that the first filter could not use yet.
    held: Vec<u8>,
    /// The decrypted bytes that the filter after TLS could not use yet.
    held_plain: Vec<u8>,
    /// Bytes for the wire, which go before any others.
    unsent: Vec<u8>,
    end: Option<Box<InputEnd>>,
}

/// Working space for any number of stacks.
#[derive(Debug, Default)]
pub struct FilterScratch {
    plain: Vec<u8>,
    sealed: Vec<u8>,
}

impl Stack {
    /// Expects a PROXY header before all else.
    pub fn expect_proxy(&mut self, version: Proxy) {
        self.proxy = Some(version);
    }

    /// Speaks TLS.
    #[cfg(feature = "tls")]
    pub fn add_tls(&mut self, session: tls::TlsSession) {
        self.tls = Some(Box::new(session));
    }

    /// Speaks TLS as a client of `host`.
    #[cfg(feature = "tls")]
    pub fn connect_tls(&mut self, connector: tls::Connector, host: &str) -> Result<(), InputEnd> {
        tls::TlsSession::connect(connector, host, &mut self.unsent).map(|it| self.add_tls(it))
    }

    /// Speaks WebSocket, inside TLS if there is that too.
    #[cfg(feature = "websocket")]
    pub fn add_websocket(&mut self, session: websocket::WebSocketSession) {
        self.websocket = Some(session);
    }

    /// Puts what the last input left over, at most [`MAX_HELD`] bytes, at the start of `buffer`.
    pub fn restore(&self, buffer: &mut [u8]) -> usize {
        buffer[..self.held.len()].copy_from_slice(&self.held);
        self.held.len()
    }

    /// Returns the stream's next bytes. The bytes are valid even if the input has now
    /// [ended](Self::end).
    pub fn receive<'a>(&mut self, input: &'a mut [u8], scratch: &'a mut FilterScratch) -> &'a [u8] {
        let input = self.skip_header(input);
        if input.is_empty() {
            return &[];
        }
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            scratch.plain.clear();
            scratch.plain.extend_from_slice(&mem::take(&mut self.held_plain));
            match tls.decrypt(input, &mut scratch.plain, &mut self.unsent) {
                Ok(used) => self.held = input[used..].to_vec(),
                Err(end) => self.end = Some(Box::new(end)),
            }
            return self.unframe(&mut scratch.plain, |stack| &mut stack.held_plain);
        }
        self.unframe(input, |stack| &mut stack.held)
    }

    /// Whether a PROXY header is still to come.
    pub fn awaits_header(&self) -> bool {
        self.proxy.is_some()
    }

    /// As [`receive`](Self::receive), but what follows the PROXY header is only held, and must be
    /// less than [`MAX_HELD`](super::MAX_HELD). Returns whether anything follows.
    pub fn receive_header(&mut self, input: &mut [u8]) -> bool {
        let rest = self.skip_header(input);
        self.held.extend_from_slice(rest);
        !rest.is_empty()
    }

    /// Returns the part of the input that is for the filters after PROXY.
    fn skip_header<'a>(&mut self, input: &'a mut [u8]) -> &'a mut [u8] {
        if self.end.is_some() {
            return &mut [];
        }
        self.held = Vec::new();
        let Some(version) = self.proxy else { return input };
        match self.read_header(version, input) {
            Ok(Some(len)) => return &mut input[len..],
            Ok(None) => self.held = input.to_vec(),
            Err(end) => self.end = Some(Box::new(end)),
        }
        &mut []
    }

    /// Takes the stream out of its WebSocket frames, if it has any. What is unfinished goes to
    /// `held`.
    fn unframe<'a>(
        &mut self,
        input: &'a mut [u8],
        held: impl FnOnce(&mut Self) -> &mut Vec<u8>,
    ) -> &'a [u8] {
        #[cfg(feature = "websocket")]
        if let Some(websocket) = &mut self.websocket {
            let (len, outcome) = websocket.decode(input);
            match outcome {
                Ok(used) => *held(self) = input[used..].to_vec(),
                Err(end) => self.end = Some(Box::new(end)),
            }
            return &input[..len];
        }
        input
    }

    fn read_header(&mut self, version: Proxy, input: &[u8]) -> Result<Option<usize>, InputEnd> {
        let Some((header, len)) = proxy::parse(version, input)? else { return Ok(None) };
        self.proxy = None;
        self.header.insert(Box::new(header)).satisfies(version)?;
        Ok(Some(len))
    }

    /// Takes bytes of the stream until the wire blocks, and returns how many that was.
    pub fn send(
        &mut self,
        slices: &[IoSlice<'_>],
        scratch: &mut FilterScratch,
        mut wire: impl FnMut(&[u8]) -> usize,
    ) -> usize {
        if !self.flush(&mut wire) {
            return 0;
        }
        let total = slices.iter().map(|slice| slice.len()).sum();
        let mut source = SliceReader { current: &[], rest: slices };
        let mut taken = 0;
        while taken < total && self.unsent.is_empty() {
            let len = BATCH.min(total - taken);
            let plain = self.frame(&mut source, len, &mut scratch.plain);
            let bytes = self.seal(plain, &mut scratch.sealed);
            self.unsent = bytes[wire(bytes)..].to_vec();
            taken += len;
        }
        taken
    }

    /// Takes a part of each of these messages of a text protocol, however many bytes wait already.
    /// They go out at the next [`flush`](Self::flush). A message's parts must come in a row.
    pub fn queue<'a>(&mut self, messages: impl Iterator<Item = (&'a [u8], Range<usize>)>) {
        let (mut plain, mut sealed) = (Vec::new(), Vec::new());
        for (message, part) in messages {
            #[cfg(feature = "websocket")]
            if let Some(websocket) = &self.websocket {
                websocket.encode_message(message, part, &mut plain);
                continue;
            }
            plain.extend_from_slice(&message[part]);
        }
        let bytes = self.seal(&plain, &mut sealed);
        self.unsent.extend_from_slice(bytes);
    }

    /// Whether this is a WebSocket for a text protocol, whose messages must be
    /// [queued](Self::queue). That is known by the time of the stream's first bytes.
    pub fn carries_text(&self) -> bool {
        #[cfg(feature = "websocket")]
        if let Some(websocket) = &self.websocket {
            return websocket.carries_text();
        }
        false
    }

    /// Sends what is waiting, and returns whether that was all.
    pub fn flush(&mut self, mut wire: impl FnMut(&[u8]) -> usize) -> bool {
        loop {
            if !self.unsent.is_empty() {
                self.unsent.drain(..wire(&self.unsent));
                if !self.unsent.is_empty() {
                    return false;
                }
                self.unsent = Vec::new();
            }
            // Queue replies only once all else is sent, so that a peer that sends pings and reads
            // nothing is owed one pong.
            self.queue_replies();
            if self.unsent.is_empty() {
                return true;
            }
        }
    }

    /// Takes back the last bytes that a `wire` function has claimed, and could not send after all.
    pub fn put_back(&mut self, bytes: &[u8]) {
        self.unsent.splice(..0, bytes.iter().copied());
    }

    /// Queues each filter's closing message.
    pub fn close(&mut self) {
        #[cfg(feature = "websocket")]
        if let Some(websocket) = &mut self.websocket {
            websocket.close();
        }
        self.queue_replies();
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls
            && let Err(fault) = tls.close(&mut self.held, &mut self.unsent)
        {
            self.end.get_or_insert_with(|| Box::new(fault.into()));
        }
        self.end.get_or_insert_with(|| Box::new(InputEnd::Closed));
    }

    /// Whether the handshakes are over, so that the stream may be sent.
    pub fn is_open(&self) -> bool {
        #[cfg(feature = "websocket")]
        if let Some(websocket) = &self.websocket {
            return websocket.is_open();
        }
        !self.is_handshaking()
    }

    /// Whether what is sent goes on the wire as it is.
    pub fn is_plain(&self) -> bool {
        #[cfg(feature = "tls")]
        if self.tls.is_some() {
            return false;
        }
        #[cfg(feature = "websocket")]
        if self.websocket.is_some() {
            return false;
        }
        true
    }

    fn is_handshaking(&self) -> bool {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return tls.is_handshaking();
        }
        false
    }

    /// The memory for input that is not yet whole, and for unfinished handshakes.
    pub fn held(&self) -> usize {
        let held = self.held.capacity() + self.held_plain.capacity() + self.unfinished_request();
        #[cfg(feature = "tls")]
        let held = held + self.tls().map_or(0, tls::TlsSession::handshake_memory);
        held
    }

    /// How many bytes have come of a WebSocket request that has not ended.
    pub fn unfinished_request(&self) -> usize {
        #[cfg(feature = "websocket")]
        if let Some(websocket) = &self.websocket {
            return websocket.held();
        }
        0
    }

    /// The memory for what the wire has not taken.
    pub fn unsent(&self) -> usize {
        self.unsent.capacity()
    }

    /// Why no more input is taken, if that is so.
    pub fn end(&self) -> Option<&InputEnd> {
        self.end.as_deref()
    }

    /// Whether TLS has failed, so that whatever is sent is lost.
    pub fn is_mute(&self) -> bool {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return tls.has_failed();
        }
        false
    }

    /// What the PROXY header said, once it has come.
    pub fn proxy_header(&self) -> Option<&proxy::ProxyHeader> {
        self.header.as_deref()
    }

    /// The TLS filter.
    #[cfg(feature = "tls")]
    pub fn tls(&self) -> Option<&tls::TlsSession> {
        self.tls.as_deref()
    }

    /// The TLS filter, to change.
    #[cfg(feature = "tls")]
    pub fn tls_mut(&mut self) -> Option<&mut tls::TlsSession> {
        self.tls.as_deref_mut()
    }

    /// The next `len` bytes of `source` in one piece, as they go into TLS.
    fn frame<'a, 's: 'a>(
        &self,
        source: &mut SliceReader<'s>,
        len: usize,
        space: &'a mut Vec<u8>,
    ) -> &'a [u8] {
        space.clear();
        #[cfg(feature = "websocket")]
        if let Some(websocket) = &self.websocket {
            websocket.encode(len, space, |len, space| source.copy(len, space));
            return space;
        }
        let first = source.next(len);
        if first.len() == len {
            return first;
        }
        space.extend_from_slice(first);
        source.copy(len - first.len(), space);
        space
    }

    /// `plain` as it goes on the wire.
    fn seal<'a>(&mut self, plain: &'a [u8], space: &'a mut Vec<u8>) -> &'a [u8] {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            space.clear();
            if let Err(fault) = tls.encrypt(plain, &mut self.held, space) {
                self.end.get_or_insert_with(|| Box::new(fault.into()));
            }
            return space;
        }
        plain
    }

    fn queue_replies(&mut self) {
        #[cfg(feature = "websocket")]
        if !self.is_handshaking()
            && let Some(replies) =
                self.websocket.as_mut().and_then(websocket::WebSocketSession::take_replies)
        {
            let mut space = Vec::new();
            let bytes = self.seal(&replies, &mut space);
            self.unsent.extend_from_slice(bytes);
        }
    }
}

/// A cursor over a list of slices. The caller must ask for no more than the slices hold.
struct SliceReader<'a> {
    current: &'a [u8],
    rest: &'a [IoSlice<'a>],
}

impl<'a> SliceReader<'a> {
    /// Up to `most` bytes that lie together.
    fn next(&mut self, most: usize) -> &'a [u8] {
        if self.current.is_empty() {
            (self.current, self.rest) = (&self.rest[0], &self.rest[1..]);
        }
        let part;
        (part, self.current) = self.current.split_at(most.min(self.current.len()));
        part
    }

    fn copy(&mut self, len: usize, to: &mut Vec<u8>) {
        let end = to.len() + len;
        while to.len() < end {
            to.extend_from_slice(self.next(end - to.len()));
        }
    }
}

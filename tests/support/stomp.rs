//! A STOMP client on a real socket, which shares no code with the broker's.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use super::socket::dial;

/// A frame from the broker. Its headers are as they were sent, escapes and all.
#[derive(Debug)]
pub(crate) struct StompFrame {
    pub(crate) command: String,
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) body: Vec<u8>,
}

impl StompFrame {
    /// Reads past any heart-beats. Returns `None` at the end of the stream.
    pub(crate) fn read(stream: &mut impl BufRead) -> Option<Self> {
        let mut lines = stream.lines().map(Result::unwrap).skip_while(String::is_empty);
        let command = lines.next()?;
        let header = |line: String| line.split_once(':').map(|(a, b)| (a.into(), b.into()));
        let mut frame = Self { command, headers: lines.map_while(header).collect(), body: vec![] };
        frame.body = vec![0; frame.get("content-length").map_or(0, |it| it.parse().unwrap()) + 1];
        stream.read_exact(&mut frame.body).unwrap();
        assert_eq!(frame.body.pop(), Some(0));
        Some(frame)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(own, _)| own == name).map(|(_, value)| &**value)
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8(self.body.clone()).unwrap()
    }
}

impl std::ops::Index<&str> for StompFrame {
    type Output = str;

    #[track_caller]
    fn index(&self, name: &str) -> &str {
        self.get(name).unwrap_or_else(|| panic!("there is no {name} in {self:?}"))
    }
}

/// A frame's bytes. In `head`, a `|` stands for the end of a line.
pub(crate) fn frame(head: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    [head.trim_end_matches('|').replace('|', "\n").as_bytes(), b"\n\n", body.as_ref(), b"\0"]
        .concat()
}

pub(crate) struct Stomp<S = TcpStream> {
    pub(crate) stream: BufReader<S>,
    /// The messages that came while a RECEIPT was awaited.
    inbox: Vec<StompFrame>,
}

impl Stomp {
    /// A client of STOMP 1.2 that has been let in with these further headers.
    #[track_caller]
    pub(crate) fn connect(address: SocketAddr, headers: &str) -> Self {
        Self::on(dial(address)).greeted(headers)
    }
}

impl<S: Read + Write> Stomp<S> {
    pub(crate) fn on(stream: S) -> Self {
        Self { stream: BufReader::new(stream), inbox: Vec::new() }
    }

    #[track_caller]
    pub(crate) fn greeted(mut self, headers: &str) -> Self {
        self.send(&format!("CONNECT|accept-version:1.2|host:any|{headers}"), "");
        self.expect("CONNECTED");
        self
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) {
        self.stream.get_mut().write_all(bytes).unwrap();
    }

    pub(crate) fn send(&mut self, head: &str, body: impl AsRef<[u8]>) {
        self.write(&frame(head, body));
    }

    /// Sends a frame, and waits for its RECEIPT.
    #[track_caller]
    pub(crate) fn ask(&mut self, head: &str, body: impl AsRef<[u8]>) {
        self.send(&format!("{}|receipt:r", head.trim_end_matches('|')), body);
        loop {
            let frame = StompFrame::read(&mut self.stream).expect("the connection goes on");
            match &*frame.command {
                "MESSAGE" => self.inbox.push(frame),
                "RECEIPT" => return assert_eq!(&frame["receipt-id"], "r"),
                _ => panic!("{frame:?}"),
            }
        }
    }

    #[track_caller]
    pub(crate) fn subscribed(mut self, headers: &str) -> Self {
        self.ask(&format!("SUBSCRIBE|{headers}"), "");
        self
    }

    #[track_caller]
    pub(crate) fn expect(&mut self, command: &str) -> StompFrame {
        let frame = StompFrame::read(&mut self.stream).expect("the connection goes on");
        assert_eq!(frame.command, command, "{frame:?}");
        frame
    }

    #[track_caller]
    pub(crate) fn message(&mut self) -> StompFrame {
        if self.inbox.is_empty() { self.expect("MESSAGE") } else { self.inbox.remove(0) }
    }

    #[track_caller]
    pub(crate) fn texts(&mut self, count: usize) -> Vec<String> {
        (0..count).map(|_| self.message().text()).collect()
    }

    #[track_caller]
    pub(crate) fn ack(&mut self, message: &StompFrame) {
        self.ask(&format!("ACK|id:{}", &message["ack"]), "");
    }

    /// Fails if a message comes within a few round trips through the broker.
    #[track_caller]
    pub(crate) fn assert_quiet(&mut self) {
        for _ in 0..3 {
            self.ask("SEND|destination:/topic/$nobody", "");
        }
        assert!(self.inbox.is_empty(), "{:?}", self.inbox);
    }

    /// The next frame must be an ERROR with these words, and the last.
    #[track_caller]
    pub(crate) fn assert_error(&mut self, words: &str) -> StompFrame {
        let error = self.expect("ERROR");
        assert!(error.text().contains(words), "{:?} lacks {words:?}", error.text());
        assert!(StompFrame::read(&mut self.stream).is_none());
        error
    }

    /// Says goodbye, and waits for the broker to close.
    #[track_caller]
    pub(crate) fn leave(mut self) {
        self.ask("DISCONNECT", "");
        assert!(StompFrame::read(&mut self.stream).is_none());
    }
}

/// A WebSocket on which each message from the broker must be one whole frame or heart-beat, and
/// must be text if it can be.
#[cfg(feature = "websocket")]
pub(crate) struct Messages<S>(tungstenite::WebSocket<S>, std::io::Cursor<Vec<u8>>);

#[cfg(feature = "websocket")]
impl<S: Read + Write> Messages<S> {
    /// Returns the subprotocol that the broker has chosen, too.
    pub(crate) fn open(stream: S, subprotocols: &[&str]) -> (Self, Option<String>) {
        let request = tungstenite::ClientRequestBuilder::new("ws://localhost/".parse().unwrap());
        let request = subprotocols.iter().fold(request, |it, name| it.with_sub_protocol(*name));
        let Ok((socket, answer)) = tungstenite::client(request, stream) else { panic!("refused") };
        let chosen = answer.headers().get("Sec-WebSocket-Protocol");
        (Self(socket, Default::default()), chosen.map(|it| it.to_str().unwrap().into()))
    }
}

#[cfg(feature = "websocket")]
impl<S: Read + Write> Read for Messages<S> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if self.1.fill_buf()?.is_empty() {
            let message = self.0.read().map_err(std::io::Error::other)?;
            if message.is_close() {
                return Ok(0);
            }
            let (is_text, bytes) = (message.is_text(), message.into_data());
            assert_eq!(is_text, str::from_utf8(&bytes).is_ok());
            let mut rest = &*bytes;
            assert!(bytes == "\n" || StompFrame::read(&mut rest).is_some() && rest.is_empty());
            self.1 = std::io::Cursor::new(bytes.into());
        }
        self.1.read(buffer)
    }
}

#[cfg(feature = "websocket")]
impl<S: Read + Write> Write for Messages<S> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let binary = |_| tungstenite::Message::binary(bytes.to_vec());
        let message = str::from_utf8(bytes).map_or_else(binary, tungstenite::Message::text);
        self.0.send(message).map_err(std::io::Error::other)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

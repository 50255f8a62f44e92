//! An MQTT 5 client on a real socket, which does only what it is told to.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use culex::codec::{AckKind, Frame, Packet, Property, ReasonCode, Verdict, Version::V5};
use socket2::{Domain, Socket, Type};

use crate::harness::PATIENCE;
use crate::support::*;

/// The most publishes that are sent before their answers are read.
const WINDOW: usize = 500;

pub(crate) struct Peer<S = TcpStream> {
    pub(crate) stream: S,
    input: Vec<u8>,
    /// How much of `input` has been handed out.
    taken: usize,
    /// Acknowledgements, which go out before anything else is sent or awaited.
    answers: Vec<u8>,
    /// The messages that came while something else was awaited.
    pub(crate) inbox: Vec<Message>,
    /// The last reason string.
    pub(crate) reason: String,
    /// As the broker has announced it.
    pub(crate) max_packet_size: usize,
}

pub(crate) fn dial(address: SocketAddr) -> TcpStream {
    dial_with(address, |_| ())
}

/// The kernel takes little for it, so what it does not read stays with the broker.
pub(crate) fn dial_narrow(address: SocketAddr) -> TcpStream {
    dial_with(address, |socket| {
        socket.set_recv_buffer_size(2 * KIB).unwrap();
        socket.set_tcp_mss(1400).unwrap();
    })
}

fn dial_with(address: SocketAddr, change: impl FnOnce(&Socket)) -> TcpStream {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    change(&socket);
    socket.set_tcp_nodelay(true).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.set_write_timeout(Some(PATIENCE)).unwrap();
    // A reset leaves no port in TIME_WAIT, of which there would be too many.
    socket.set_linger(Some(std::time::Duration::ZERO)).unwrap();
    socket.connect(&address.into()).expect("the broker listens");
    socket.into()
}

impl<S: Read + Write> Peer<S> {
    pub(crate) fn on(stream: S) -> Self {
        let (input, answers, inbox, reason) = Default::default();
        Self { stream, input, taken: 0, answers, inbox, reason, max_packet_size: usize::MAX }
    }

    /// Logs in, or says why it could not.
    pub(crate) fn greet(mut self, hello: impl Into<Hello>) -> Result<Self, String> {
        self.send(&hello.into().encode());
        if self.is_let_in() { Ok(self) } else { Err(self.reason) }
    }

    pub(crate) fn is_let_in(&mut self) -> bool {
        matches!(self.reply(), Some(Got::ConnAck { code: ReasonCode::Success, .. }))
    }

    /// Returns whether the connection took it all.
    pub(crate) fn send(&mut self, bytes: &[u8]) -> bool {
        let answers = std::mem::take(&mut self.answers);
        let sent = [&answers, bytes].iter().try_for_each(|part| self.stream.write_all(part));
        unless_ended(sent.and_then(|()| self.stream.flush())).is_some()
    }

    /// The codes of the SUBACK, or none if the connection has ended.
    pub(crate) fn subscribe(&mut self, filters: impl IntoIterator<Item = Filter>) -> Vec<u8> {
        self.send(&subscription(filters, V5));
        if let Some(Got::SubAck(codes)) = self.reply() { codes } else { Vec::new() }
    }

    #[track_caller]
    pub(crate) fn subscribed(mut self, text: &str, qos: u8) -> Self {
        assert_eq!(self.subscribe([filter(text, qos)]), [qos], "{}", self.reason);
        self
    }

    /// Returns how many were accepted. It stops after a window in which some were not.
    pub(crate) fn publish_all(&mut self, messages: impl IntoIterator<Item = Message>) -> usize {
        let (mut messages, mut accepted) = (messages.into_iter().peekable(), 0);
        while messages.peek().is_some() {
            let (mut bytes, mut sent, mut open, mut refused) = (Vec::new(), 0, 0, 0);
            while let Some(message) = messages.next_if(|_| sent < WINDOW && bytes.len() < MIB) {
                (sent, open) = (sent + 1, open + usize::from(message.qos > 0));
                bytes.extend_from_slice(&message.id(sent as u16).encode(V5));
            }
            let mut alive = self.send(&bytes);
            while open > 0 && alive {
                match self.reply() {
                    Some(Got::Ack(_, _, code)) if code.is_error() => {
                        (open, refused) = (open - 1, refused + 1);
                    }
                    Some(Got::Ack(AckKind::PubAck | AckKind::PubComp, ..)) => open -= 1,
                    Some(_) => {}
                    None => alive = false,
                }
            }
            accepted += sent - open - refused;
            if refused > 0 || !alive {
                break;
            }
        }
        accepted
    }

    #[track_caller]
    pub(crate) fn publish(&mut self, message: Message) {
        assert_eq!(self.publish_all([message]), 1, "{}", self.reason);
    }

    /// The next `count` messages.
    #[track_caller]
    pub(crate) fn take(&mut self, count: usize) -> Vec<Message> {
        while self.inbox.len() < count {
            match self.next() {
                Some(Got::Publish(message)) => self.inbox.push(message),
                Some(_) => {}
                None => panic!("the connection has ended: {}", self.reason),
            }
        }
        self.inbox.drain(..count).collect()
    }

    /// Whether a ping is answered. The broker has then read all that was sent before.
    pub(crate) fn ping(&mut self) -> bool {
        self.send(&encode(Packet::PingReq, V5));
        std::iter::from_fn(|| self.reply()).any(|got| got == Got::PingResp)
    }

    /// Says goodbye, and waits for the broker to close.
    pub(crate) fn leave(mut self) {
        self.send(&encode(Packet::Disconnect(Verdict::SUCCESS), V5));
        self.farewell();
    }

    /// Reads to the end, and returns the last reason.
    pub(crate) fn farewell(&mut self) -> &str {
        while self.next().is_some() {}
        &self.reason
    }

    fn reply(&mut self) -> Option<Got> {
        loop {
            match self.next()? {
                Got::Publish(message) => self.inbox.push(message),
                got => return Some(got),
            }
        }
    }

    fn next(&mut self) -> Option<Got> {
        loop {
            if let Some(frame) = Frame::parse(&self.input[self.taken..]).unwrap() {
                self.taken += frame.bytes().len();
                let packet = Packet::decode(frame, V5).unwrap();
                answer_to(packet).into_iter().for_each(|ack| ack.encode(V5, &mut self.answers));
                let (got, properties) = Got::of(packet);
                for property in properties.iter().flat_map(|properties| properties.iter()) {
                    match property {
                        Property::ReasonString(text) => self.reason = text.into(),
                        Property::MaximumPacketSize(size) => self.max_packet_size = size as usize,
                        _ => {}
                    }
                }
                return Some(got);
            }
            self.send(&[]);
            self.input.drain(..std::mem::take(&mut self.taken));
            let mut buffer = [0; 32 * KIB];
            let len = unless_ended(self.stream.read(&mut buffer)).filter(|&len| len > 0)?;
            self.input.extend_from_slice(&buffer[..len]);
        }
    }
}

/// The broker may end a connection, but not leave it hanging.
fn unless_ended<T>(outcome: std::io::Result<T>) -> Option<T> {
    outcome.inspect_err(|error| assert_ne!(error.kind(), ErrorKind::WouldBlock, "it hangs")).ok()
}

//! A client on a real socket, which leaves every step to the test.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use culex::codec::{Ack, AckKind, Frame, Packet, ReasonCode, Version};

use crate::support::{Got, Hello, Message, encode, hello, packet_id};

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Peer {
    socket: TcpStream,
    unread: Vec<u8>,
    pub(crate) resumed: bool,
}

impl Peer {
    pub(crate) fn connect(address: SocketAddr, hello: Hello) -> io::Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_nodelay(true)?;
        let mut peer = Self { socket, unread: Vec::new(), resumed: false };
        peer.socket.write_all(&hello.encode())?;
        match peer.next()? {
            Got::ConnAck { session_present, code: ReasonCode::Success } => {
                Ok(Self { resumed: session_present, ..peer })
            }
            other => panic!("{other:?}"),
        }
    }

    /// Takes up a session that must be there.
    #[track_caller]
    pub(crate) fn resume(address: SocketAddr, client_id: &str) -> Self {
        let peer = Self::connect(address, hello(client_id).lasting()).unwrap();
        assert!(peer.resumed, "{client_id}");
        peer
    }

    pub(crate) fn subscribe(&mut self, filter: &str, qos: u8) {
        let len = filter.len() as u8;
        let packet = [&[0x82, len + 6, 0, 1, 0, 0, len], filter.as_bytes(), &[qos]].concat();
        self.socket.write_all(&packet).unwrap();
        assert_eq!(self.next().unwrap(), Got::SubAck(vec![qos]));
    }

    pub(crate) fn publish(&mut self, message: &Message) -> io::Result<()> {
        self.socket.write_all(&message.encode(Version::V5))
    }

    pub(crate) fn ack(&mut self, kind: AckKind, id: u16) -> io::Result<()> {
        self.socket.write_all(&encode(Packet::Ack(Ack::new(kind, packet_id(id))), Version::V5))
    }

    pub(crate) fn next(&mut self) -> io::Result<Got> {
        loop {
            if let Some(frame) = Frame::parse(&self.unread).unwrap() {
                let (got, _) = Got::of(Packet::decode(frame, Version::V5).unwrap());
                self.unread.drain(..frame.bytes().len());
                return Ok(got);
            }
            let mut buffer = [0; 4096];
            match self.socket.read(&mut buffer)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                len => self.unread.extend_from_slice(&buffer[..len]),
            }
        }
    }

    /// The next packets, which must be messages.
    #[track_caller]
    pub(crate) fn messages<const N: usize>(&mut self) -> [Message; N] {
        std::array::from_fn(|_| match self.next().unwrap() {
            Got::Publish(message) => message,
            other => panic!("{other:?}"),
        })
    }
}

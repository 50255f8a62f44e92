//! With bare sockets, for what a well-made client never does.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;

use culex::{Address, Config, Listener, Server, StartError};

use crate::{PATIENCE, start};

const PINGREQ: &[u8] = b"\xC0\x00";
const PINGRESP: &[u8] = b"\xD0\x00";
const SUBSCRIBE_T: &[u8] = b"\x82\x06\x00\x01\x00\x01t\x00";
const SUBACK: &[u8] = b"\x90\x03\x00\x01\x00";

struct Socket(TcpStream);

impl Socket {
    fn dial(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self(stream)
    }

    fn mqtt3(address: SocketAddr) -> Self {
        let mut socket = Self::dial(address);
        socket.ask(b"\x10\x0C\x00\x04MQTT\x04\x02\x00\x3C\x00\x00", b"\x20\x02\x00\x00");
        socket
    }

    fn mqtt5(address: SocketAddr) -> Self {
        let mut socket = Self::dial(address);
        socket.send(b"\x10\x0D\x00\x04MQTT\x05\x02\x00\x3C\x00\x00\x00");
        let header = socket.read(2);
        assert_eq!(socket.read(header[1].into())[..2], [0, 0]);
        socket
    }

    fn send(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    fn read(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    fn ask(&mut self, question: &[u8], answer: &[u8]) {
        self.send(question);
        assert_eq!(self.read(answer.len()), answer);
    }

    fn read_to_end(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.0.read_to_end(&mut bytes).unwrap();
        bytes
    }
}

#[test]
fn one_port_serves_every_loopback_address_that_the_host_has() {
    let broker = start();
    let has_ipv6 = TcpListener::bind("[::1]:0").is_ok();
    assert_eq!(broker.addresses().len(), 1 + usize::from(has_ipv6));
    for &address in broker.addresses() {
        assert!(address.ip().is_loopback() && address.port() == broker.address().port());
        Socket::mqtt3(address).ask(PINGREQ, PINGRESP);
    }
}

#[test]
fn a_taken_port_is_an_error_that_says_so() {
    let first = start();
    let error = Server::start(Config::local(first.address().port())).unwrap_err();
    assert!(matches!(error, StartError::Bind { .. }));
    assert!(error.to_string().contains("already in use"), "{error}");
}

#[test]
fn stopping_tells_mqtt5_clients_why_and_frees_the_port() {
    let broker = start();
    let address = broker.address();
    let mut client = Socket::mqtt5(address);
    broker.stop().unwrap();
    let goodbye = client.read_to_end();
    assert_eq!((goodbye[0], goodbye[2]), (0xE0, 0x8B));
    assert!(Server::start(Config::local(address.port())).is_ok());
}

#[test]
fn the_reason_for_a_close_can_be_read_though_the_client_went_on_sending() {
    let broker = start();
    let (mut faulty, mut bystander) =
        (Socket::mqtt5(broker.address()), Socket::mqtt3(broker.address()));
    faulty.send(&[&b"\x36\x06\x00\x01t\x00\x01\x00"[..], &vec![0; 1 << 20]].concat());
    let goodbye = faulty.read_to_end();
    assert_eq!((goodbye[0], goodbye[2]), (0xE0, 0x81));
    bystander.ask(PINGREQ, PINGRESP);
}

#[test]
fn all_that_was_sent_before_a_half_close_is_handled_and_answered() {
    let broker = start();
    let mut client = Socket::mqtt3(broker.address());
    client.send(&PINGREQ.repeat(1000));
    client.0.shutdown(Shutdown::Write).unwrap();
    assert_eq!(client.read_to_end(), PINGRESP.repeat(1000));
}

#[test]
fn a_client_that_reads_its_replies_late_gets_them_all() {
    let broker = start();
    let mut client = Socket::mqtt3(broker.address());
    let mut writer = Socket(client.0.try_clone().unwrap());
    let count = 1 << 20;
    thread::scope(|scope| {
        scope.spawn(move || writer.send(&PINGREQ.repeat(count)));
        thread::sleep(PATIENCE / 20);
        Socket::mqtt3(broker.address()).ask(PINGREQ, PINGRESP);
        assert!(client.read(2 * count) == PINGRESP.repeat(count));
    });
}

#[test]
fn a_ping_is_answered_ahead_of_a_backlog() {
    let broker = start();
    let (mut slow, mut publisher) =
        (Socket::mqtt3(broker.address()), Socket::mqtt3(broker.address()));
    slow.ask(SUBSCRIBE_T, SUBACK);
    let message = [&b"\x30\xE8\x07\x00\x01t"[..], &[b'x'; 997]].concat();
    publisher.send(&message.repeat(12_000));
    publisher.ask(PINGREQ, PINGRESP);

    slow.send(PINGREQ);
    publisher.ask(PINGREQ, PINGRESP);
    let mut ahead = 0;
    while slow.read(2) != PINGRESP {
        assert_eq!(slow.read(message.len() - 2), message[2..]);
        ahead += 1;
    }
    assert!(ahead < 2000, "{ahead} messages came first");
    assert!(slow.read(message.len() * (12_000 - ahead)) == message.repeat(12_000 - ahead));
}

#[test]
fn a_listener_takes_no_more_than_max_connections() {
    let mut listener = Listener::new(Address::Host("127.0.0.1".into()), 0);
    (listener.max_connections, listener.policy.allow_anonymous) = (Some(1), true);
    let mut config = Config::default();
    config.listeners.push(listener);
    let broker = Server::start(config).unwrap();

    let mut first = Socket::mqtt3(broker.address());
    assert_eq!(Socket::dial(broker.address()).read_to_end(), b"");
    first.send(b"\xE0\x00");
    first.read_to_end();
    Socket::mqtt3(broker.address()).ask(PINGREQ, PINGRESP);
}

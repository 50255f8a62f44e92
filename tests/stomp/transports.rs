//! STOMP over TLS, WebSocket and PROXY.

use std::io::{Read, Write};

use culex::{Proxy, WebSocket};

use crate::Broker;
use crate::support::server::LoggedServer;
use crate::support::socket::{Talk, dial};
use crate::support::stomp::{Messages, Stomp, frame};
use crate::support::tls::{Pki, TLS12, TLS13};

/// Text, bytes that are no text, and more than one WebSocket frame or TLS record holds.
fn echoes(client: Stomp<impl Read + Write>) {
    let mut client = client.greeted("").subscribed("id:0|destination:/topic/t");
    for body in ["süß".into(), b"\xFF\0".to_vec(), "ü".repeat(300_000).into_bytes()] {
        let head = format!("SEND|destination:/topic/t|content-length:{}", body.len());
        let twice = frame(&head, &body).repeat(2);
        let (start, rest) = twice.split_at(10);
        [start, rest].into_iter().for_each(|part| client.write(part));
        assert!(client.message().body == body && client.message().body == body);
    }
    client.send("NONSENSE", "");
    client.assert_error("unknown command");
}

#[test]
fn a_websocket_listener_takes_stomp_by_its_subprotocol_or_by_a_first_message_of_text() {
    let broker = Broker::with(|it| it.listeners[0].websocket = Some(WebSocket::default()));
    for offer in [&["v12.stomp", "v11.stomp"][..], &["v10.stomp"], &[]] {
        let (socket, chosen) = Messages::open(broker.0.dial(), offer);
        assert_eq!(chosen.as_deref(), offer.first().copied());
        echoes(Stomp::on(socket));
    }
}

#[test]
fn tls_carries_stomp_with_or_without_websocket() {
    let pki = Pki::new();
    let mut listener = pki.listener(|_| ());
    listener.stomp = true;
    let broker = LoggedServer::start(listener.clone());
    [TLS12, TLS13].into_iter().for_each(|it| echoes(Stomp::on(pki.client(broker.dial(), it))));
    listener.websocket = Some(WebSocket::default());
    let broker = LoggedServer::start(listener);
    echoes(Stomp::on(Messages::open(pki.client(broker.dial(), TLS13), &["v12.stomp"]).0));
}

#[test]
fn a_proxy_names_the_client() {
    let broker = Broker::with_listener(|it| it.proxy = Some(Proxy::V1));
    let mut socket = dial(broker.address());
    socket.say(b"PROXY TCP4 192.0.2.7 192.0.2.1 4000 61613\r\n");
    echoes(Stomp::on(socket));
    broker.0.logged("New client connected from 192.0.2.7:4000");
}

//! What happens while a TLS handshake waits for a worker, or is with one.
//!
//! A key log that cannot be opened makes the first handshake log a warning from its worker. The
//! tests stop the worker there, and the other handshakes then wait.

use std::io::{IoSlice, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::Duration;

use culex::broker::{Broker, LinkId, Links, ListenerRules, Question, Time};
use culex::{Config, Listener, Proxy, WebSocket};

use crate::streams::publish;
use crate::support::certificates::{Party, plain};
use crate::support::server::{LoggedServer, config, listener};
use crate::support::socket::{ACCEPTED, CONNACK, CONNECT, PINGREQ, PINGRESP, Talk, connect, dial};
use crate::support::tls::{Pki, TLS12, TLS13, TlsStream};
use crate::support::wait::PATIENCE;
use crate::support::{KIB, Tripwire, password_file};

/// More steps than the workers are handed at once, on any machine.
const CROWD: usize = 140;

/// Starts a server whose first listener has TLS, and whose second is plain.
fn start(
    pki: &Pki,
    mut secure: Listener,
    change: impl FnOnce(&mut Config),
) -> (LoggedServer, Tripwire) {
    let path = pki.folder.path().join("missing/keys");
    let tripwire = Tripwire::at(path.to_str().unwrap());
    secure.tls.as_mut().unwrap().keylog = Some(path);
    let mut config = config(secure);
    config.listeners.push(listener(|_| {}));
    change(&mut config);
    (LoggedServer::with_config(config), tripwire)
}

/// Sends what the client has to send, and waits for no answer.
fn send_flight(mut client: TlsStream) -> TlsStream {
    while client.conn.wants_write() {
        client.conn.write_tls(&mut client.sock).unwrap();
    }
    client
}

/// Reads until the client has its second flight ready.
fn hear_flight(client: &mut TlsStream) {
    let unsent =
        |client: &mut TlsStream| client.conn.process_new_packets().unwrap().tls_bytes_to_write();
    // A ChangeCipherSpec of six bytes may be ready sooner.
    while unsent(client) <= 6 {
        assert_ne!(client.conn.read_tls(&mut client.sock).unwrap(), 0);
    }
}

fn begin(pki: &Pki, broker: &LoggedServer) -> TlsStream {
    let client = send_flight(pki.client(broker.dial(), TLS13));
    (0..2).for_each(|_| assert!(broker.handle.ping(PATIENCE)));
    client
}

/// A whole ClientHello of this size, which a worker finds to be nonsense.
fn bad_hello(len: u16) -> Vec<u8> {
    let headers = [&[22, 3, 1][..], &(len + 4).to_be_bytes(), &[1, 0], &len.to_be_bytes()];
    [headers.concat(), vec![0; len.into()]].concat()
}

#[test]
fn messages_are_routed_and_passwords_checked_while_handshakes_wait() {
    let pki = Pki::new();
    let passwords = pki.write("passwd", password_file("salt", &[("ann", "secret")]));
    let (broker, tripwire) =
        start(&pki, pki.listener(|_| {}), |it| it.listeners[1].password_file = Some(passwords));
    let mut crowd = Vec::from_iter((0..CROWD).map(|_| begin(&pki, &broker)));
    tripwire.await_tripped();
    let (mut ann, code) = connect(broker.addresses[1], Some("ann"));
    assert_eq!(code, ACCEPTED);
    ann.ask(PINGREQ, PINGRESP);
    drop(tripwire);
    assert!(crowd.iter_mut().all(Talk::gets_in));
}

#[test]
fn the_wait_for_a_worker_does_not_count_toward_connect_timeout_and_a_stall_does() {
    let pki = Pki::new();
    let (broker, tripwire) = start(&pki, pki.listener(|_| {}), |it| {
        it.settings.connect_timeout = Duration::from_secs(3)
    });
    let mut with_worker = begin(&pki, &broker);
    tripwire.await_tripped();
    let mut stalling = Vec::from_iter((0..CROWD).map(|_| begin(&pki, &broker)));
    let mut queued = begin(&pki, &broker);
    // A silent client that came after them all times out first.
    assert_eq!(broker.dial().rest(), b"");
    drop(tripwire);
    assert!(with_worker.gets_in() && queued.gets_in());
    stalling.iter_mut().for_each(|client| assert_eq!(client.sock.rest()[0], 22));
    broker.logged("its TLS handshake took longer than connect_timeout");
}

#[test]
fn a_connection_is_displaced_only_for_the_time_that_was_its_own() {
    struct Closed(Vec<usize>);
    impl Links for Closed {
        fn write(&mut self, _: LinkId, bytes: &[IoSlice<'_>]) -> usize {
            bytes.iter().map(|slice| slice.len()).sum()
        }
        fn close(&mut self, link: LinkId) {
            self.0.push(link.0);
        }
        fn ask(&mut self, _: LinkId, _: Question) {}
        fn resume(&mut self, _: LinkId) {}
    }

    let mut settings = Config::default().settings;
    settings.global_max_connections = Some(1);
    let (mut broker, mut closed) = (Broker::new(settings), Closed(Vec::new()));
    let door = broker.add_listener(ListenerRules::default());
    let mut arrive = |broker: &mut Broker, second: usize| {
        broker.set_time(Time::ZERO + Duration::from_secs(second as u64));
        let peer = SocketAddr::from(([192, 0, 2, 1], 1)).into();
        let connection = broker.accept(LinkId(second), peer, door);
        broker.finish_turn(&mut closed);
        broker.check_invariants();
        connection
    };
    let first = arrive(&mut broker, 0);
    broker.set_time(Time::ZERO + Duration::from_secs(4));
    broker.pause_clock(first);
    arrive(&mut broker, 100);
    broker.resume_clock(first);
    // A handshake keeps its place for ten seconds, of which this one has used four.
    arrive(&mut broker, 105);
    arrive(&mut broker, 106);
    assert_eq!(closed.0, [100, 105, 0]);
}

#[test]
fn near_max_pending_connections_newcomers_wait_and_displace_no_handshake() {
    let pki = Pki::new();
    let (broker, _tripwire) =
        start(&pki, pki.listener(|_| {}), |it| it.settings.max_pending_connections = 160);
    let _crowd = Vec::from_iter((0..200).map(|_| begin(&pki, &broker)));
    assert!(dial(broker.addresses[1]).gets_in());
    let log = broker.take_log();
    assert!(log.iter().all(|line| !line.contains("max_pending_connections")), "{log:#?}");
}

#[test]
fn a_client_that_hangs_up_while_it_waits_is_let_go_unanswered() {
    let pki = Pki::new();
    let (broker, tripwire) = start(&pki, pki.listener(|_| {}), |_| ());
    let crowd = Vec::from_iter((0..CROWD).map(|_| begin(&pki, &broker)));
    tripwire.await_tripped();
    for mut client in crowd {
        client.sock.shutdown(Shutdown::Write).unwrap();
        // A socket that is closed with its hello unread is reset.
        let end = client.sock.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(end, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{end:?}");
    }
    drop(tripwire);
    assert!(pki.client(broker.dial(), TLS13).gets_in());
}

#[test]
fn the_addresses_behind_a_proxy_take_turns() {
    let pki = Pki::new();
    let (broker, tripwire) =
        start(&pki, pki.listener(|_| {}), |it| it.listeners[0].proxy = Some(Proxy::V1));
    let from = |host: u8, rest: &[u8]| -> TcpStream {
        let mut socket = broker.dial();
        socket.say(
            &[format!("PROXY TCP4 192.0.2.{host} 127.0.0.1 1 1883\r\n").as_bytes(), rest].concat(),
        );
        socket
    };
    let _first = send_flight(pki.client(from(3, b""), TLS13));
    tripwire.await_tripped();
    // The other workers of a large machine must be stopped too.
    let _others = [(); 4].map(|()| send_flight(pki.client(from(3, b""), TLS13)));
    broker.take_log();
    let mut crowd = Vec::from_iter((0..3 * CROWD).map(|_| from(1, &bad_hello(40))));
    crowd.push(from(2, &bad_hello(40)));
    (0..10).for_each(|_| _ = broker.take_log());
    drop(tripwire);
    crowd.iter_mut().for_each(|socket| _ = socket.rest());
    let log = broker.take_log();
    let place = log.iter().position(|line| line.contains("192.0.2.2:1 failed")).unwrap();
    assert!(place < 2 * CROWD && log.len() > 3 * CROWD, "{place} of {}", log.len());
}

#[test]
fn input_that_is_with_the_workers_counts_against_input_budget() {
    let pki = Pki::new();
    let (broker, _tripwire) =
        start(&pki, pki.listener(|_| {}), |it| it.settings.input_budget = 64 * KIB);
    let _first = [(); 4].map(|()| begin(&pki, &broker));
    let mut crowd = [(); 8].map(|()| broker.dial());
    crowd.iter_mut().for_each(|socket| socket.say(&bad_hello(12_000)));
    broker.logged("input_budget");
}

#[test]
fn a_handshake_that_ends_after_a_reload_or_a_renewal_is_judged_by_the_new_list() {
    for (reloads, is_revoked) in [(true, true), (true, false), (false, true)] {
        let pki = Pki::new();
        let (ann, bob) = (pki.root.issue("ann", plain), pki.root.issue("bob", plain));
        let revoking = |parties: &[&Party]| {
            pki.listener(|tls| {
                (tls.cafile, tls.require_certificate) =
                    (Some(pki.write("ca.crt", pki.root.pem())), true);
                tls.crlfile = Some(pki.write("crl.pem", pki.root.revoke(parties, 2999)));
            })
        };
        let (broker, tripwire) = start(&pki, revoking(&[]), |it| it.listeners.truncate(1));
        // TLS 1.2 has its first secret in the last step, when the certificate has passed.
        let mut client =
            send_flight(pki.client_with(broker.dial(), TLS12, Some((&[&bob], &bob.key))));
        hear_flight(&mut client);
        let mut client = send_flight(client);
        tripwire.await_tripped();

        let revoked = [if is_revoked { &bob } else { &ann }];
        if reloads {
            broker.handle.reload(config(revoking(&revoked))).unwrap();
        } else {
            let renewal =
                Tripwire::at(&format!("Reloaded {:?}", pki.folder.path().join("server.crt")));
            revoking(&revoked);
            renewal.await_tripped();
        }
        broker.take_log();
        drop(tripwire);
        assert_eq!(client.gets_in(), !is_revoked);
        broker.logged(if is_revoked { r#""CN=bob" is revoked"# } else { "New client connected" });
    }
}

#[test]
fn a_closed_listener_and_a_shutdown_do_not_wait_for_the_workers() {
    for stops in [false, true] {
        let pki = Pki::new();
        let (broker, tripwire) = start(&pki, pki.listener(|_| {}), |_| ());
        let crowd = Vec::from_iter((0..CROWD).map(|_| begin(&pki, &broker)));
        tripwire.await_tripped();
        let broker = (!stops).then_some(broker);
        broker.iter().for_each(|it| it.handle.reload(config(listener(|_| {}))).unwrap());
        crowd.into_iter().for_each(|mut client| assert_eq!(client.sock.rest(), b""));
        drop(tripwire);
        broker.iter().for_each(|it| assert!(dial(it.handle.addresses()[0]).gets_in()));
    }
}

#[test]
fn packets_that_come_with_the_last_flight_are_taken_even_from_a_client_that_has_left() {
    let pki = Pki::new();
    let broker = LoggedServer::start(pki.listener(|_| {}));
    let mut reader = pki.client(broker.dial(), TLS13);
    reader.ask(CONNECT, CONNACK);
    reader.ask(b"\x82\x06\x00\x01\x00\x01t\x00", b"\x90\x03\x00\x01\x00");
    for packets in [publish(5), [publish(5), publish(40 * KIB), publish(7)].concat()] {
        let mut client = send_flight(pki.client(broker.dial(), TLS13));
        client.conn.writer().write_all(&[CONNECT, &packets].concat()).unwrap();
        hear_flight(&mut client);
        let client = send_flight(client);
        client.sock.shutdown(Shutdown::Write).unwrap();
        reader.hear(&packets);
    }
}

#[test]
fn a_websocket_request_may_come_with_the_last_flight_and_the_hello_with_a_proxy_header() {
    let pki = Pki::new();
    let mut door = pki.listener(|_| {});
    (door.proxy, door.websocket) = (Some(Proxy::V1), Some(WebSocket::default()));
    let broker = LoggedServer::start(door);
    let mut client = pki.client(broker.dial(), TLS13);
    let mut start = b"PROXY TCP4 192.0.2.5 127.0.0.1 1 1883\r\n".to_vec();
    client.conn.write_tls(&mut start).unwrap();
    client.sock.say(&start);
    let request = "GET / HTTP/1.1\r\nHost: h\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
                   Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n\r\n";
    client.conn.writer().write_all(request.as_bytes()).unwrap();
    hear_flight(&mut client);
    send_flight(client).hear(b"HTTP/1.1 101");
}

#[test]
#[cfg(target_os = "linux")]
fn no_worker_starts_before_the_first_hello_and_an_idle_one_sleeps() {
    use std::fs;

    use crate::support::program::Culex;
    use crate::support::wait::eventually;

    let pki = Pki::new();
    let folder = pki.folder.path().display();
    let file = format!(
        "allow_anonymous true\nlistener 0 127.0.0.1\ncertfile {folder}/server.crt\n\
         keyfile {folder}/server.key"
    );
    let culex = Culex::with_file(&file, &[]).running();
    let workers = || {
        let threads = fs::read_dir(format!("/proc/{}/task", culex.child.id())).unwrap().flatten();
        let states = threads.filter_map(|it| fs::read_to_string(it.path().join("status")).ok());
        Vec::from_iter(states.filter(|it| it.contains("culex-worker")))
    };
    let switches = || {
        let states = workers().concat();
        String::from_iter(states.lines().filter(|it| it.contains("ctxt") || it.contains("State")))
    };
    let mut probe = dial(culex.addresses()[0]);
    probe.say(b"GET / HTTP/1.1\r\n\r\n");
    assert_eq!((probe.rest().len(), workers().len()), (0, 0));
    assert!(pki.client(dial(culex.addresses()[0]), TLS13).gets_in());
    eventually(|| {
        let before = switches();
        std::thread::sleep(Duration::from_millis(300));
        before.contains("sleeping") && switches() == before
    });
}

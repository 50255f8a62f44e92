//! CONNECT, heart-beats, and each way in which a connection ends with an ERROR.

use std::io::Read;
use std::time::Duration;

use culex::QoS;

use crate::Broker;
use crate::support::admin::AdminBroker;
use crate::support::program::Site;
use crate::support::socket::{CONNECT, Talk, dial};
use crate::support::stomp::{Stomp, frame};
use crate::support::*;

#[test]
fn a_client_with_no_version_in_common_is_told_those_that_there_are() {
    let broker = Broker::new();
    let mut client = broker.dial();
    client.send("CONNECT|accept-version:2.0", "");
    assert_eq!(&client.assert_error("accept-version")["version"], "1.0,1.1,1.2");
}

#[test]
fn what_is_not_a_connect_is_named() {
    let broker = Broker::new();
    for (bytes, cause) in [
        (CONNECT, "this is MQTT"),
        (b"\x16\x03\x01", "a TLS handshake"),
        (b"GET / HTTP/1.1\r\n", "protocol websockets"),
        (b"SEND\n\n\0", "the first frame is not CONNECT"),
        (b"CONNECT\nheart-beat:soon\n\n\0", "a header's value is not valid"),
        (b"CONNECT\ncontent-length:300000\n\n", "larger than max_connect_size"),
    ] {
        let mut client = broker.dial();
        client.write(bytes);
        client.assert_error(cause);
        broker.0.logged(cause);
    }
    broker.0.dial().say(b"CONNECT\n\n\0");
    broker.0.logged("see protocol stomp");
}

#[test]
fn a_bad_frame_gets_an_error_with_its_cause_after_the_earlier_receipts() {
    let broker = Broker::with(|it| it.settings.max_packet_size = 100_000);
    let send = |rest: &str| frame(&format!("SEND|destination:/topic/t|{rest}"), "body");
    for (bytes, cause) in [
        (frame("PUBLISH", ""), "unknown command (PUBLISH)"),
        (frame("CONNECT", ""), "connected already"),
        (frame("SEND", ""), "lacks a header (destination)"),
        (frame("SEND|destination:t", ""), "must begin with /topic/ or /queue/"),
        (frame("SEND|destination:/topic/*", ""), "cannot hold + or #"),
        (frame("SUBSCRIBE|destination:/topic/t", ""), "lacks a header (id)"),
        (frame("SUBSCRIBE|id:0|destination:/topic/t|ack:maybe", ""), "ack is maybe"),
        (frame("SUBSCRIBE|id:0|destination:/topic/t|selector:a=1", ""), "selectors"),
        (frame("ACK|id:0-0-0", ""), "no message with that id"),
        (send("no colon"), "not NAME:VALUE"),
        (send("a:\\t"), "undefined escape"),
        (send("a:\x1B[0m"), "control character"),
        (send("content-length:2"), "does not end where its content-length says"),
        (send("content-length:-1"), "not a number"),
        (send("content-length:18446744073709551615"), "max_packet_size (100000 bytes)"),
        (send(&"a:b|".repeat(20_000)), "headers are too long (65536 bytes)"),
        (b"SEND\na:\xFF\n\n\0".to_vec(), "not UTF-8"),
        (b"SEND\na:b\n\0".to_vec(), "no empty line"),
        ([&b"SEND\n\n"[..], &[b'x'; 100_000]].concat(), "max_packet_size (100000 bytes)"),
    ] {
        let mut client = broker.stomp("");
        client.write(&[send("receipt:1"), bytes].concat());
        client.expect("RECEIPT");
        client.assert_error(cause);
    }
}

#[test]
fn logins_and_permissions_are_those_of_mqtt() {
    let site = Site::new("");
    site.write("acl", "user ann\ntopic readwrite ann/#\n");
    site.write("passwd", &password_file("salt-of-12by", &[("ann", "a:\\c ")]));
    let broker = Broker::with_listener(|it| {
        (it.password_file, it.acl_file) = (Some(site.path("passwd")), Some(site.path("acl")));
        it.policy.allow_anonymous = false;
    });
    for login in ["", "login:ann|passcode:wrong"] {
        let mut client = broker.dial();
        client.send(&format!("CONNECT|accept-version:1.2|{login}"), "");
        client.assert_error("not authorised");
    }
    let login = "login:ann|passcode:a:\\c ";
    let mut ann = broker.stomp(login).subscribed("id:0|destination:/topic/**");
    broker.0.logged("u'ann') over STOMP.");
    broker.publish("bob/x", ["not hers"]);

    // This client waits for nothing, not even for its password to be checked.
    let hasty =
        [frame(&format!("CONNECT|{login}"), ""), frame("SEND|destination:/topic/ann", "hers")];
    let mut socket = dial(broker.address());
    socket.say(&hasty.concat());
    socket.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(ann.texts(1), ["hers"]);

    ann.send("SEND|destination:/topic/bob.x|receipt:9", "");
    assert_eq!(&ann.assert_error("may not write to that topic")["receipt-id"], "9");
}

#[test]
fn a_limit_of_the_broker_is_an_error_and_never_a_receipt() {
    let broker = Broker::with(|it| {
        (it.settings.message_size_limit, it.settings.max_subscriptions) = (Some(3), 1);
        it.settings.retain_available = false;
    });
    for (head, body, cause) in [
        ("SEND|destination:/topic/t", "four", "message_size_limit"),
        ("SEND|destination:/topic/$SYS.x", "", "may not write"),
        ("SEND|destination:/topic/t|retain:true", "", "retain_available"),
        ("SUBSCRIBE|id:1|destination:/topic/b", "", "max_subscriptions (1)"),
    ] {
        let mut client = broker.stomp("").subscribed("id:0|destination:/topic/a");
        client.send(&format!("{head}|receipt:1"), body);
        client.assert_error(cause);
    }
}

#[test]
fn a_listener_without_qos_1_takes_messages_and_gives_no_receipt_for_them() {
    let broker = Broker::with_listener(|it| it.policy.max_qos = QoS::AtMostOnce);
    let mut client = broker.stomp("").subscribed("id:0|destination:/topic/t");
    client.send("SEND|destination:/topic/t", "one");
    assert_eq!(client.texts(1), ["one"]);
    client.send("SEND|destination:/topic/t|receipt:1", "two");
    client.assert_error("max_qos 0");
}

#[test]
fn heart_beats_go_both_ways_and_silence_ends_the_connection() {
    let broker = Broker::new();
    let mut client = broker.dial();
    client.send("CONNECT|accept-version:1.1|heart-beat:1500,10", "");
    assert_eq!(&client.expect("CONNECTED")["heart-beat"], "1000,1500");
    // Answering each keeps the client connected for longer than two of its intervals.
    for _ in 0..5 {
        let mut byte = [0];
        client.stream.read_exact(&mut byte).unwrap();
        assert_eq!(&byte, b"\n");
        client.write(b"\n");
    }
    client.assert_quiet();
    client.assert_error("missed two heart-beats");
}

#[test]
fn a_silent_client_is_found_out_while_it_is_sent_messages() {
    let broker = Broker::new();
    let _silent = broker.stomp("heart-beat:1000,0").subscribed("id:0|destination:/topic/t");
    let mut device = broker.mqtt();
    wait::eventually(|| {
        device.publish(msg("t", "").qos(1));
        std::thread::sleep(Duration::from_millis(100));
        broker.0.take_log().iter().any(|line| line.contains("missed two heart-beats"))
    });
}

#[test]
fn max_keepalive_demands_heart_beats() {
    let broker = Broker::with(|it| it.settings.max_keepalive = Some(20));
    broker.stomp("heart-beat:10000,0").leave();
    let mut client = broker.dial();
    client.send("CONNECT|accept-version:1.2", "");
    client.assert_error("max_keepalive (20 s)");
}

#[test]
fn the_operator_sees_a_stomp_client_and_a_takeover_is_explained() {
    let broker = AdminBroker::new("listener 0 127.0.0.1\nprotocol stomp");
    let address = broker.culex.addresses()[1];
    let mut first = Stomp::connect(address, "client-id:app");
    assert_eq!(broker.get("/client?id=app")["version"], "STOMP");
    let second = Stomp::connect(address, "client-id:app");
    first.assert_error("session taken over");
    second.leave();
    assert_eq!(broker.get("/client?id=app")["version"], "STOMP");
}

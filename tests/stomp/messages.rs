//! SEND, SUBSCRIBE and MESSAGE: destinations, headers and bodies.

use std::io::Read;

use culex::codec::Property;

use crate::support::stomp::frame;
use crate::support::*;
use crate::{Broker, numbers};

#[test]
fn a_send_is_a_publish_with_its_headers_as_properties() {
    let broker = Broker::new();
    let mut device = broker.mqtt().subscribed("#", 1);
    let head = "SEND|destination:/topic/fw.v1%2E2|content-type:a/b|reply-to:/queue/to.me|\
        correlation-id:7|content-length:3|a\\cb:c\\\\d\\ne|k:1|k:2|content-type:ignored";
    broker.stomp("").ask(head, b"\0\xFF\0");
    let message = &device.take(1)[0];
    assert_eq!((&*message.topic, &*message.payload, message.qos), ("fw/v1.2", &b"\0\xFF\0"[..], 1));
    let expected = [
        Property::ContentType("a/b"),
        Property::ResponseTopic("to/me"),
        Property::CorrelationData(b"7"),
        Property::User(("a:b", "c\\d\u{240A}e")),
        Property::User(("k", "1")),
        Property::User(("k", "2")),
    ];
    assert_eq!(message.properties(), expected);
}

#[test]
fn a_device_gets_its_answer_with_binary_correlation_data() {
    let broker = Broker::new();
    let mut service = broker.stomp("").subscribed("id:s|destination:/topic/ask.*");
    let mut device = broker.mqtt().subscribed("to/a.b", 1);
    let data = Property::CorrelationData(b"\0\xFF");
    device.publish(msg("ask/*", "?").qos(1).with(Property::ResponseTopic("to/a.b")).with(data));
    let request = service.message();
    assert_eq!((&request["destination"], &request["subscription"]), ("/topic/ask.%2A", "s"));
    let (to, id) = (&request["reply-to"], &request["correlation-id"]);
    service.ask(&format!("SEND|destination:{to}|correlation-id:{id}"), "!");
    assert_eq!(device.take(1)[0].properties(), [data]);
}

#[test]
fn headers_are_escaped_as_each_version_has_it_and_cannot_be_forged() {
    let broker = Broker::new();
    let versions = [
        ("1.0", "a\u{FF1A}b", "x:\\\u{240D}\u{240A}y"),
        ("1.1", "a\\cb", "x\\c\\\\\u{240D}\\ny"),
        ("1.2", "a\\cb", "x\\c\\\\\\r\\ny"),
    ];
    for (version, name, value) in versions {
        let mut reader = broker.dial();
        reader.send(&format!("CONNECT|accept-version:{version}"), "");
        reader.expect("CONNECTED");
        let mut reader = reader.subscribed("id:s|destination:/topic/t");
        broker.stomp("").ask("SEND|destination:/topic/t|a\\cb:x\\c\\\\\\r\\ny", "");
        assert_eq!(&reader.message()[name], value);

        let forged = [("ack", "1"), (" content-length", "0"), ("redelivered", "true"), ("", "")];
        let message = msg("t", "body").qos(1);
        broker.mqtt().publish(forged.into_iter().map(Property::User).fold(message, Message::with));
        let names: Vec<_> = reader.message().headers.into_iter().map(|(name, _)| name).collect();
        assert_eq!(names, ["destination", "subscription", "message-id", "content-length"]);
    }
}

#[test]
fn a_client_of_1_0_needs_no_ids_and_has_no_escapes() {
    let broker = Broker::new();
    let mut client = broker.dial();
    client.send("CONNECT|login: |passcode:", "");
    assert_eq!(&client.expect("CONNECTED")["version"], "1.0");
    client.ask("SUBSCRIBE|destination: /queue/a|ack: client", "");
    client.ask("SEND|destination:/queue/a|path:C:\\temp", "one");
    let message = client.message();
    assert_eq!((&message["path"], message.get("ack")), ("C:\\temp", None));
    client.ask(&format!("ACK|message-id:{}", &message["message-id"]), "");
    client.ask("UNSUBSCRIBE|destination:/queue/a", "");
    client.ask("SEND|destination:/queue/a", "two");
    client.assert_quiet();
}

#[test]
fn frames_may_have_cr_lf_and_heart_beats_between_them_and_come_a_byte_at_a_time() {
    let broker = Broker::new();
    let mut client = broker.dial();
    let stream = b"\r\nSTOMP\r\naccept-version:1.1,1.2\r\n\r\n\0\n\r\n\
        SUBSCRIBE\r\nid:0\r\ndestination:/topic/a/b\r\n\r\n\0\0\n\
        SEND\r\ndestination:/topic/a.b\r\ncontent-length:4\r\n\r\n\r\n\0\n\0";
    stream.chunks(1).for_each(|byte| client.write(byte));
    assert_eq!(&client.expect("CONNECTED")["version"], "1.2");
    let message = client.message();
    assert_eq!((&message["destination"], &*message.body), ("/topic/a/b", &b"\r\n\0\n"[..]));
}

#[test]
fn each_subscription_that_matches_gets_its_own_message() {
    for duplicates in [false, true] {
        let broker = Broker::with(|it| it.settings.allow_duplicate_messages = duplicates);
        let mut client = broker.stomp("");
        let all = ["/topic/a.b", "/topic/a.b", "/topic/a.*", "/topic/**", "/queue/a.b", "/topic/x"];
        for (id, destination) in all.iter().enumerate() {
            client.ask(&format!("SUBSCRIBE|id:{id}|destination:{destination}"), "");
        }
        for expected in [0..5, 1..5] {
            client.ask("SEND|destination:/topic/a.b", "");
            let mut ids = Vec::from_iter(
                expected.clone().map(|_| client.message()["subscription"].to_owned()),
            );
            ids.sort();
            assert_eq!(ids, numbers(expected));
            client.ask("UNSUBSCRIBE|id:0", "");
        }
        client.send("SUBSCRIBE|id:1|destination:/topic/c", "");
        client.assert_error("has that id already");
    }
}

#[test]
fn a_retained_message_comes_once_to_each_new_subscription() {
    let broker = Broker::new();
    let mut client = broker.stomp("");
    client.ask("SEND|destination:/topic/door|retain:true", "open");
    let subscribe = |id| frame(&format!("SUBSCRIBE|id:{id}|destination:/topic/door"), "");
    client.write(&[subscribe("a"), subscribe("b")].concat());
    for id in ["a", "b"] {
        let message = client.message();
        assert_eq!((&message["subscription"], &message["retained"]), (id, "true"));
    }
    client.assert_quiet();
    assert_eq!(broker.mqtt().subscribed("door", 1).take(1)[0].text(), "open");
}

#[test]
fn receipts_come_in_order_and_that_of_a_disconnect_comes_last() {
    let broker = Broker::new();
    let (mut device, mut client) = (broker.mqtt().subscribed("t", 1), broker.dial());
    let mut stream = frame("CONNECT|accept-version:1.2", "");
    for number in 0..3000 {
        let head = match number % 3 {
            0 => "SEND|destination:/topic/t".into(),
            1 => format!("SUBSCRIBE|id:{number}|destination:/topic/{number}"),
            _ => "UNSUBSCRIBE|id:none".into(),
        };
        stream.extend(frame(&format!("{head}|receipt:{number}"), (number / 3).to_string()));
    }
    client.write(&[stream, frame("DISCONNECT|receipt:3000", "")].concat());
    client.expect("CONNECTED");
    for number in numbers(0..3001) {
        assert_eq!(client.expect("RECEIPT")["receipt-id"], number);
    }
    assert_eq!(Vec::from_iter(device.take(1000).iter().map(Message::text)), numbers(0..1000));
}

#[test]
fn a_mount_point_applies() {
    let broker = Broker::with_listener(|it| it.policy.mount_point = Some("web/".into()));
    let durable = "id:0|destination:/topic/a.*|durable:true";
    broker.stomp("client-id:c").subscribed(durable).leave();
    broker.publish("web/a/b", ["kept"]);
    let message = broker.stomp("client-id:c").subscribed(durable).message();
    assert_eq!((&message["destination"], &*message.text()), ("/topic/a.b", "kept"));
}

#[test]
fn a_frame_that_fits_and_whose_packet_would_not_gets_an_error() {
    let broker = Broker::with(|it| {
        (it.settings.max_packet_size, it.settings.input_budget) = (256 * MIB, 1024 * MIB);
    });
    let mut client = broker.stomp("");
    // Each of these headers takes two bytes more as a user property.
    let (headers, len) = ("a:b\n".repeat(10_000), 256 * MIB - 41_000);
    client
        .write(format!("SEND\ndestination:/topic/t\ncontent-length:{len}\n{headers}\n").as_bytes());
    std::io::copy(&mut std::io::repeat(0).take(len as u64 + 1), client.stream.get_mut()).unwrap();
    client.assert_error("larger than an MQTT packet can be");
}

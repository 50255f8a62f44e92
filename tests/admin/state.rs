//! Retained messages as HTTP resources.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::SystemTime;

use base64ct::{Base64, Encoding};
use culex::client::Message;
use serde_json::{Value, json};

use crate::ctl::said;
use crate::support::admin::{AdminBroker, Answer, HOSTILE, LISTENERS, column, encode};
use crate::support::peer::Peer;
use crate::support::program::Site;
use crate::support::socket::dial;
use crate::support::wait::eventually;
use crate::support::{hello, msg};
use crate::tokens::switch_to;

const STORED: &str = "persistence true\nadmin_token_file token";

pub(crate) fn peer(broker: &AdminBroker, id: &str) -> Peer {
    Peer::on(dial(broker.culex.addresses()[0])).greet(id).unwrap()
}

pub(crate) fn put(broker: &AdminBroker, topic: &str, payload: &str) -> u16 {
    broker.send("PUT", &format!("/state/{topic}"), &[], payload).status
}

fn get(broker: &AdminBroker, topic: &str) -> Answer {
    broker.send("GET", &format!("/state/{topic}"), &[], "")
}

fn retain(broker: &AdminBroker, topic: &str, payload: &[u8], content_type: Option<&str>) {
    let mut message = Message::new(topic, payload.to_vec()).retained();
    message.properties.content_type = content_type.map(Into::into);
    broker.client("writer").publish(message).wait().ok().unwrap();
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

#[track_caller]
fn retained_at(answer: &Answer) -> u64 {
    answer.header("culex-retained-at").unwrap().parse().unwrap()
}

#[test]
fn a_payload_comes_whole_with_its_type_and_time() {
    let (broker, before) = (AdminBroker::new("max_packet_size 8M"), now());
    let image = Vec::from_iter((0..5_000_001).map(|at| (at % 251) as u8));
    retain(&broker, "camera/1", &image, Some("image/png"));
    let answer = get(&broker, "camera/1");
    assert_eq!(answer.header("content-type"), Some("image/png"));
    // The broker's two clocks are each read to the millisecond.
    assert!((before - 2..=now() + 2).contains(&retained_at(&answer)));
    assert!(answer.header("last-modified").unwrap().ends_with(" gmt"));
    assert!(answer.bytes() == image);

    let head = broker.send("HEAD", "/state/camera/1", &[], "");
    assert_eq!(head.header("content-length"), Some("5000001"));
    let listed = &broker.get("/state")["items"][0];
    assert!(Base64::decode_vec(listed["payload_base64"].as_str().unwrap()).unwrap() == image);
    assert_eq!(listed["at"], retained_at(&head));
    assert_eq!(get(&broker, "camera/2").status, 404);

    // The pieces in which text is encoded end inside its characters.
    let text = "€\n\"\u{1}".repeat(50_001);
    assert_eq!(put(&broker, "text", &format!("x{text}")), 201);
    assert!(broker.get("/state?filter=text")["items"][0]["payload"] == format!("x{text}"));
}

#[test]
fn a_payload_is_never_a_document_and_its_type_never_a_bad_header() {
    let broker = AdminBroker::new("");
    retain(&broker, "page", HOSTILE.as_bytes(), Some("text/html"));
    let answer = get(&broker, "page");
    assert!(
        answer
            .header("content-security-policy")
            .unwrap()
            .starts_with("sandbox; default-src 'none'")
    );
    assert_eq!(answer.header("x-content-type-options"), Some("nosniff"));
    assert_eq!(answer.header("content-disposition"), Some("attachment"));
    for unfit in [None, Some(""), Some(" "), Some("tëxt/plain"), Some(&*"x".repeat(2000))] {
        retain(&broker, "page", b"x", unfit);
        assert_eq!(get(&broker, "page").header("content-type"), Some("application/octet-stream"));
        assert_eq!(broker.get("/state")["items"][0]["content_type"], json!(unfit));
    }
}

#[test]
fn every_topic_can_be_named() {
    let broker = AdminBroker::new("");
    let topics =
        ["/", "/a", "a/", "a//b", "a/../b", ".", "..", "100%", "%2F", "a b?c", "ü", "$x", HOSTILE];
    for topic in topics {
        assert_eq!(put(&broker, &encode(topic), topic), 201, "{topic}");
        assert_eq!(get(&broker, &format!("?topic={}", encode(topic))).text(), topic);
        assert_eq!(
            column(&broker.get(&format!("/state?filter={}", encode(topic))), "topic"),
            [topic]
        );
    }
    for topic in &topics[..5] {
        assert_eq!(get(&broker, topic).text(), *topic);
    }
    for unfit in ["", "a/+", "a/%23", "%ff", "a%0Ab", "a%00", "a?topic=b", "a?other=1"] {
        assert_eq!((get(&broker, unfit).status, put(&broker, unfit, "x")), (400, 400), "{unfit}");
    }
    let (status, answer) = broker.call("GET", "/state?filter=a/+/b", Value::Null);
    assert!(status == 400 && answer["error"].as_str().unwrap().contains("%2B"));
}

#[test]
fn a_put_is_published_with_its_type_and_a_delete_as_an_empty_message() {
    let broker = AdminBroker::new("");
    let client = broker.client("reader");
    client.subscribe("t").wait().ok().unwrap();
    let next = || client.next_message(crate::support::wait::PATIENCE).unwrap();
    assert_eq!(broker.send("PUT", "/state/t", &["Content-Type: text/csv"], "1,2").status, 201);
    let message = next();
    assert_eq!((&*message.payload, message.qos as u8), (&b"1,2"[..], 1));
    assert_eq!(message.properties.content_type.as_deref(), Some("text/csv"));
    assert_eq!(put(&broker, "t?qos=0", "3"), 204);
    assert_eq!(next().qos as u8, 0);
    assert_eq!(broker.send("DELETE", "/state/t", &[], "").status, 204);
    assert!(next().payload.is_empty());
    assert_eq!(get(&broker, "t").status, 404);

    let brief = broker.send("PUT", "/state/t?expiry=1", &[], "x");
    assert_eq!(brief.header("culex-expires-at"), Some(&*(retained_at(&brief) + 1000).to_string()));
    eventually(|| get(&broker, "t").status == 404);
    assert_eq!(broker.get("/state")["items"], json!([]));
}

#[test]
fn a_put_that_is_refused_says_why_and_changes_nothing() {
    let broker = AdminBroker::new("message_size_limit 100000\nretained_budget 64K");
    assert_eq!(put(&broker, "t", "kept"), 201);
    for (target, header, body, status, words) in [
        ("t", "A: b", "", 400, "DELETE"),
        ("t", "A: b", &*"x".repeat(90_000), 503, "retained_budget"),
        ("t?qos=3", "A: b", "x", 400, "qos"),
        ("t?expiry=0", "A: b", "x", 400, "expiry"),
        ("t", "Content-Encoding: gzip", "x", 415, "Content-Encoding"),
        ("t", "Content-Range: bytes 0-0/9", "x", 400, "Content-Range"),
        ("t", "Content-Type: a\tb", "x", 400, "Content-Type"),
        ("t", "If-Unmodified-Since: Thu, 01 Jan 1970 00:00:00 GMT", "x", 400, "If-Match"),
        ("$SYS/broker/connection/x/state", "A: b", "x", 400, "broker's own"),
        ("$CONTROL/x", "A: b", "x", 400, "broker's own"),
    ] {
        let answer = broker.send("PUT", &format!("/state/{target}"), &[header], body);
        assert_eq!(answer.status, status, "{words}");
        assert!(answer.text().contains(words), "{words}");
    }
    let (status, text) = answer_to_head(&broker, 100_001);
    assert!(status == 413 && text.contains("only 100000 bytes"), "{text}");
    assert_eq!(get(&broker, "t").text(), "kept");
    assert_eq!(put(&AdminBroker::new("retain_available false"), "t", "x"), 400);
}

/// Begins a PUT of this many bytes, and sends none of them.
fn begin_put(broker: &AdminBroker, len: usize) -> std::net::TcpStream {
    let (mut socket, token) = (dial(broker.admin), &broker.token);
    let head = format!("Host: localhost\r\nAuthorization: Bearer {token}\r\nContent-Length: {len}");
    write!(socket, "PUT /api/v1/state/t HTTP/1.1\r\n{head}\r\nExpect: 100-continue\r\n\r\n")
        .unwrap();
    socket
}

fn answer_to_head(broker: &AdminBroker, len: usize) -> (u16, String) {
    let text = std::io::read_to_string(begin_put(broker, len)).unwrap();
    (text[9..12].parse().unwrap(), text)
}

#[test]
fn only_a_few_large_payloads_are_sent_at_once() {
    let broker = AdminBroker::new("max_packet_size 8M");
    let admitted = [(); 4].map(|()| {
        let (mut socket, mut line) = (begin_put(&broker, 3 << 20), [0; 12]);
        std::io::Read::read_exact(&mut socket, &mut line).unwrap();
        assert_eq!(&line, b"HTTP/1.1 100");
        socket
    });
    let (status, text) = answer_to_head(&broker, 3 << 20);
    assert!(status == 503 && text.contains("at most 4"), "{text}");
    assert_eq!(put(&broker, "small", "x"), 201);
    drop(admitted);
    eventually(|| {
        let mut line = [0; 12];
        std::io::Read::read_exact(&mut begin_put(&broker, 3 << 20), &mut line).unwrap();
        &line == b"HTTP/1.1 100"
    });
    assert_eq!(get(&broker, "t").status, 404);
}

#[test]
fn a_tag_spares_a_download_and_guards_a_change() {
    let broker = AdminBroker::new("");
    let status = |method, header: &str| broker.send(method, "/state/t", &[header], "new").status;
    assert_eq!(status("PUT", "If-Match: *"), 412);
    let first = broker.send("PUT", "/state/t", &["If-None-Match: *"], "old");
    let tag = first.header("etag").unwrap();
    assert_eq!(status("PUT", "If-None-Match: *"), 412);
    assert_eq!(status("GET", &format!("If-None-Match: \"other\", W/{tag}")), 304);
    assert_eq!(status("PUT", &format!("If-Match: W/{tag}")), 412);
    assert_eq!(status("PUT", &format!("If-Match: {tag}")), 204);
    assert_eq!(status("GET", &format!("If-None-Match: {tag}")), 200);
    for method in ["GET", "PUT", "DELETE"] {
        assert_eq!(status(method, &format!("If-Match: {tag}")), 412);
    }
    assert_eq!(get(&broker, "t").text(), "new");
}

#[test]
fn a_value_keeps_its_time_and_its_tag_across_a_kill() {
    let mut broker = AdminBroker::new(STORED);
    let will = hello("device").persistent().will(msg("will", "gone").qos(1).retained());
    let _device = Peer::on(dial(broker.culex.addresses()[0])).greet(will).unwrap();
    let set = broker.send("PUT", "/state/t", &["Content-Type: text/plain"], "x");
    broker.start_again();
    let read = get(&broker, "t");
    for name in ["etag", "last-modified", "culex-retained-at"] {
        assert_eq!(read.header(name).unwrap(), set.header(name).unwrap());
    }
    assert_eq!(read.header("content-type"), Some("text/plain"));
    assert_eq!(broker.get("/retained?filter=t")["items"][0]["retained_at"], retained_at(&set));
    assert!(said(broker.ctl(&["retained", "t"])).contains(" 20"));
    // This one was published as the store was read.
    assert!((retained_at(&set)..=now() + 2).contains(&retained_at(&get(&broker, "will"))));
}

#[test]
fn a_value_from_format_1_has_no_time() {
    let site = Site::new(&format!("user root\n{LISTENERS}{STORED}"));
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/store/fixtures/format-1");
    fs::create_dir(site.path("mosquitto.db.culex")).unwrap();
    for file in fs::read_dir(fixture).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), site.path("mosquitto.db.culex").join(file.file_name())).unwrap();
    }
    let broker = AdminBroker::on(site);
    let answer = get(&broker, "state/kept");
    assert_eq!([answer.header("last-modified"), answer.header("culex-retained-at")], [None; 2]);
    assert_eq!(answer.bytes(), b"\x00\xff");
    assert_eq!(broker.get("/state?filter=state/kept")["items"][0]["at"], Value::Null);
}

#[test]
fn a_long_listing_has_each_topic_once() {
    let broker = AdminBroker::new("");
    let topics = Vec::from_iter((0..20_000).map(|number| format!("fleet/{number:05}/state")));
    let mut writer = peer(&broker, "writer");
    writer.publish_all(topics.iter().map(|topic| msg(topic, "on").qos(1).retained()));
    writer.publish(msg("fleet/1/other", "x").qos(1).retained());
    let listing = broker.get("/state?filter=fleet/%2B/state");
    let mut listed = column(&listing, "topic");
    listed.sort_unstable();
    assert!(listed == topics);
}

#[test]
fn a_token_keeps_to_its_filter() {
    let mut broker = AdminBroker::new("");
    for topic in ["plant/1", "office/1", "$own/1"] {
        assert_eq!(put(&broker, topic, "x"), 201);
    }
    let admin = switch_to(&mut broker, &["plant", "--topic", "plant/#"]);
    assert_eq!((put(&broker, "plant/2", "x"), get(&broker, "plant/1").status), (201, 200));
    assert_eq!(column(&broker.get("/state"), "topic"), ["plant/1", "plant/2"]);
    for topic in
        ["office/1", "absent", "?topic=office/1", "/plant/1", "plants", "$SYS/broker/version"]
    {
        for method in ["GET", "HEAD", "PUT", "DELETE"] {
            let status = broker.send(method, &format!("/state/{topic}"), &[], "x").status;
            assert_eq!(status, 403, "{method} {topic}");
        }
    }
    assert_eq!(get(&broker, "plant/../office/1").status, 404);
    let refuses = |broker: &AdminBroker, filter| {
        let status =
            |path| broker.open("GET", &format!("{path}?filter={}", encode(filter)), "").status;
        assert_eq!(["/state", "/follow"].map(status), [403; 2], "{filter}");
    };
    ["#", "+/1", "office/#"].into_iter().for_each(|filter| refuses(&broker, filter));

    broker.token = admin;
    switch_to(&mut broker, &["wall", "--topic", "#", "--read-only"]);
    assert_eq!((put(&broker, "plant/1", "y"), get(&broker, "$own/1").status), (403, 403));
    assert_eq!(broker.send("DELETE", "/state/plant/1", &[], "").status, 403);
    assert_eq!(column(&broker.get("/state"), "topic"), ["plant/1", "plant/2", "office/1"]);
    refuses(&broker, "$SYS/#");
}

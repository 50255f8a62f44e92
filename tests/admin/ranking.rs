//! Who is filling the queue: the overview's ranking, and the clients sorted and counted.

use std::cmp::Reverse;

use serde_json::Value;

use crate::ctl::said;
use crate::support::admin::{AdminBroker, column, encode};
use crate::support::peer::Peer;
use crate::support::socket::dial;
use crate::support::wait::eventually;
use crate::support::{Hello, hello, msg};

pub(crate) fn peer(broker: &AdminBroker, hello: impl Into<Hello>) -> Peer {
    Peer::on(dial(broker.culex.addresses()[0])).greet(hello).unwrap()
}

pub(crate) fn publish(broker: &AdminBroker, topic: &str, count: usize, size: usize) {
    let messages = (0..count).map(|n| msg(topic, n).qos(1).sized(size));
    assert_eq!(peer(broker, "writer").publish_all(messages), count);
}

/// The clients on every page.
fn listed(broker: &AdminBroker, query: &str) -> Vec<Value> {
    let (mut all, mut after) = (Vec::new(), String::new());
    loop {
        let page = broker.get(&format!("/clients?count=true&{query}{after}"));
        all.extend(page["items"].as_array().unwrap().iter().cloned());
        let Some(next) = page["next"].as_str() else {
            assert_eq!(page["total"], all.len());
            return all;
        };
        after = format!("&after={}", encode(next));
    }
}

fn ids(broker: &AdminBroker, query: &str) -> String {
    listed(broker, query).iter().map(|it| it["id"].as_str().unwrap()).collect()
}

#[test]
fn a_few_large_messages_outrank_many_small_ones_and_stop_being_called_growing() {
    let broker = AdminBroker::new("");
    (0..5).for_each(|n| broker.subscribe_and_leave(&format!("sensor-{n}"), "small"));
    broker.subscribe_and_leave("camera", "large");
    publish(&broker, "large", 33, 100_000);
    publish(&broker, "small", 120, 8);
    let status = broker.get("/status");
    assert_eq!(status["largest"][0]["name"], "camera");
    assert_eq!(status["backlogs"][4]["messages"], 120);
    let text = said(broker.ctl(&["status"]));
    assert!(text.lines().find(|it| it.starts_with("Backlog")).unwrap().contains("camera: 33 "));

    let first_warning = || broker.get("/status")["warnings"][0]["text"].clone();
    eventually(|| first_warning().is_string());
    publish(&broker, "large", 1, 100_000);
    let start = "34 messages (3 MiB) wait for camera, which is offline";
    assert_eq!(first_warning(), format!("{start}, and the backlog is growing."));
    eventually(|| first_warning() == format!("{start}."));
}

#[test]
fn clients_are_sorted_counted_and_narrowed_to_a_group() {
    let broker = AdminBroker::new("");
    for (id, filter) in
        [("a", "new"), ("b", "old"), ("c", "large"), ("d", "$share/g/x/y"), ("e", "old")]
    {
        broker.subscribe_and_leave(id, filter);
    }
    for (topic, count, size) in [("old", 2, 10), ("large", 1, 9000), ("new", 5, 10), ("x/y", 3, 10)]
    {
        std::thread::sleep(std::time::Duration::from_millis(5));
        publish(&broker, topic, count, size);
    }
    for (order, expected) in [
        ("sort=id", "abcde"),
        ("reverse=true", "edcba"),
        ("sort=queued", "abecd"),
        ("sort=queued_bytes", "cabed"),
        ("sort=queued_bytes&reverse=true", "debac"),
        ("sort=waiting_since", "becad"),
        ("sort=last_seen", "abcde"),
    ] {
        for limit in [1, 2, 5, 100] {
            assert_eq!(ids(&broker, &format!("state=offline&limit={limit}&{order}")), expected);
        }
    }
    assert_eq!(ids(&broker, "search=%20WRIT%20"), "writer");
    assert_eq!(ids(&broker, "group=g&filter=x/y"), "d");
    assert_eq!(ids(&broker, "group=g&filter=x&sort=queued"), "");
    for query in ["group=g", "sort=size", "sort=queued&after=a"] {
        assert_eq!(broker.call("GET", &format!("/clients?{query}"), Value::Null).0, 400, "{query}");
    }
    let group = broker.get("/group?name=g");
    assert!(group["queued"] == 3 && group["waiting_since"].is_u64(), "{group}");
    assert_eq!(broker.call("GET", "/group?name=g&filter=x", Value::Null).0, 404);

    let table = said(broker.ctl(&["clients", "--sort", "queued_bytes"]));
    assert!(table.lines().nth(1).unwrap().starts_with("c "), "{table}");
    assert_eq!(said(broker.ctl(&["clients", "--count", "--group", "g/x/y"])), "1\n");
}

#[test]
fn a_ranking_of_more_clients_than_one_turn_takes_is_whole() {
    let broker = AdminBroker::new("");
    for n in 0..2500 {
        let hello = hello(&format!("device-{n}")).persistent();
        peer(&broker, hello).subscribed(&format!("t/{}", n % 3), 1).leave();
    }
    eventually(|| broker.get("/status")["online"] == 0);
    (1..3).for_each(|n| publish(&broker, &format!("t/{n}"), n, 10));
    let all = listed(&broker, "search=device&sort=queued&limit=700");
    let key = |it: &Value| (Reverse(it["queued"].as_u64()), it["id"].as_str().map(String::from));
    assert!(all.len() == 2500 && all.is_sorted_by(|a, b| key(a) < key(b)));
    let by_age = listed(&broker, "search=device&sort=waiting_since&limit=300");
    assert_eq!(by_age.len(), 2500);
    let page = broker.get("/clients?count=true&limit=1&search=device-1");
    assert_eq!((column(&page, "id"), page["total"].as_u64()), (vec!["device-1"], Some(1111)));

    let dropped = said(broker.ctl(&["drop-session", "--search", "device"]));
    assert!(dropped.starts_with("Dropped 2500 clients, with 2499 queued messages"), "{dropped}");
    assert_eq!(broker.get("/status")["offline"], 0);
}

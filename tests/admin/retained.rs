//! What the API says is retained is what the broker has.

use std::time::Duration;

use culex::client::{Client, Message};
use serde_json::{Value, json};

use crate::support::admin::{AdminBroker, column, encode};
use crate::support::peer::Peer;
use crate::support::socket::dial;
use crate::support::wait::eventually;
use crate::support::{hello, msg};

fn retain(client: &Client, topic: &str, payload: &str) {
    client.publish(Message::new(topic, payload).retained()).wait().ok().unwrap();
}

fn branch(broker: &AdminBroker, topic: &str) -> Value {
    let parent = topic.rsplit_once('/').map(|it| format!("&parent={}", encode(it.0)));
    let path = format!("/topics?limit=1&from={}{}", encode(topic), parent.unwrap_or_default());
    broker.get(&path)["items"][0].clone()
}

#[test]
fn a_topic_and_its_branch_are_counted_and_deleted_apart() {
    let broker = AdminBroker::new("");
    let writer = broker.client("writer");
    for topic in ["z2m/plug", "z2m/plug/set", "z2m/plug/availability", "z2m/plug2"] {
        retain(&writer, topic, "on");
    }
    let count = |filter| broker.get(&format!("/retained/count?filter={}", encode(filter)));
    let delete = |filter| {
        broker.call("DELETE", &format!("/retained?filter={}", encode(filter)), Value::Null).1
    };
    assert_eq!(count("z2m/plug"), json!({ "messages": 1, "bytes": 2, "deletable": 1 }));
    assert_eq!(count("z2m/plug/#")["messages"], 3);
    assert_eq!(delete("z2m/plug"), json!({ "deleted": 1 }));
    assert_eq!(delete("z2m/plug/#")["deleted"], 2);
    let printed = broker.ctl(&["retained", "#", "--count"]).output().unwrap().stdout;
    assert_eq!(printed, b"1 retained messages, with 2 B.\n");

    let own = "$SYS/broker/version";
    eventually(|| count(own)["messages"] == 1);
    assert_eq!(count(own)["deletable"], 0);
    assert_eq!(delete(own), json!({ "deleted": 0, "kept": 1 }));
}

#[test]
fn a_deletion_that_stops_half_way_says_so_and_is_logged() {
    let mut broker = AdminBroker::new("queue_budget 64K\nupgrade_outgoing_qos true");
    let writer = broker.client("writer");
    let topic = |number| format!("t/{number}/{}", "x".repeat(1000));
    (0..200).for_each(|number| retain(&writer, &topic(number), "x"));
    let reader = Peer::on(dial(broker.culex.addresses()[0])).greet(hello("reader").persistent());
    let mut reader = reader.unwrap().subscribed("t/#", 1);
    reader.take(200);
    reader.leave();

    let (status, answer) = broker.call("DELETE", "/retained?filter=t/%23", Value::Null);
    let left = broker.get("/retained/count?filter=t/%23")["messages"].as_u64().unwrap();
    let words = format!("has stopped after {} retained messages: queue_budget", 200 - left);
    assert!(status == 503 && (1..200).contains(&left), "{answer}");
    assert!(answer["error"].as_str().unwrap().contains(&words), "{answer}");
    broker.culex.await_line(&words);
}

#[test]
fn the_tree_has_every_value_of_a_burst() {
    const COUNT: usize = 20_000;
    let broker = AdminBroker::new("sys_interval 0");
    let mut writer = Peer::on(dial(broker.culex.addresses()[0])).greet("writer").unwrap();
    eventually(|| broker.get("/topics")["loading"] == false);
    for value in ["old", "new"] {
        for number in 0..COUNT {
            writer.send_publish(&msg(&format!("t/{number}"), value).retained()).unwrap();
        }
        assert!(writer.ping());
        eventually(|| branch(&broker, "t")["retained_below"] == COUNT);
        let (mut after, mut right) = (String::new(), 0);
        for _ in 0..COUNT / 1000 {
            let page = broker.get(&format!("/topics?parent=t&limit=1000&after={after}"));
            let texts =
                |it: &Value| ["last", "retained"].map(|key| it[key]["payload"]["text"].clone());
            let items = page["items"].as_array().unwrap();
            right += items.iter().filter(|it| texts(it) == [value; 2]).count();
            after = page["next"].as_str().unwrap_or_default().into();
        }
        assert_eq!(right, COUNT);
    }
    assert_eq!(branch(&broker, "t/9000")["topic"], "t/9000");

    broker.call("DELETE", "/retained?filter=t/%23", Value::Null);
    assert_eq!(branch(&broker, "t/9000")["retained"], Value::Null);
    eventually(|| branch(&broker, "t")["retained_below"].as_u64().unwrap_or(0) == 0);
}

#[test]
fn a_retained_topic_is_found_at_once_until_it_expires() {
    let broker = AdminBroker::new("sys_interval 0");
    let writer = broker.client("writer");
    retain(&writer, "$custom/x", "1");
    assert_eq!(broker.get("/topic?name=$custom/x")["retained"]["payload"]["text"], "1");
    assert_eq!(column(&broker.get("/retained"), "topic"), ["$custom/x"]);
    eventually(|| branch(&broker, "$custom")["retained_below"] == 1);

    let brief = Message::new("brief/x", "1").retained().expiring(Duration::from_secs(1));
    writer.publish(brief).wait().ok().unwrap();
    eventually(|| {
        let (_, topic) = broker.call("GET", "/topic?name=brief/x", Value::Null);
        topic["messages"] == 1 && topic["retained"].is_null()
    });
    eventually(|| branch(&broker, "brief")["retained_below"] == 0);
}

//! What waits and what was missed, as the API, the metrics and `culex ctl` show it.

use std::fs;

use culex::client::{Client, Message};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::ctl::{complaint, said};
use crate::support::admin::{AdminBroker, HOSTILE, encode};
use crate::support::wait::{PATIENCE, eventually};

fn publish(broker: &AdminBroker, topic: &str, count: usize, size: usize) {
    let writer = broker.client("writer");
    for _ in 0..count / 10 {
        let receipts = writer.publish_all(vec![Message::new(topic, vec![b'x'; size]); 10]);
        receipts.last().unwrap().wait().ok().unwrap();
    }
}

fn resume(broker: &AdminBroker, id: &str) -> Client {
    let mut options = broker.options(id);
    (options.clean_start, options.session_expiry) = (false, 10 * PATIENCE);
    Client::connect_with(options).unwrap()
}

/// Stops the broker, does something to its site, and starts another.
fn restart(mut broker: AdminBroker, meanwhile: impl FnOnce(&AdminBroker)) -> AdminBroker {
    broker.culex.signal(Signal::TERM);
    assert!(broker.culex.child.wait().unwrap().success());
    meanwhile(&broker);
    broker.start_again();
    broker
}

/// A broker in which the session `HOSTILE` and the group `workers` have held up a live reader.
pub(crate) fn with_suspended_backlogs() -> AdminBroker {
    let broker = AdminBroker::new("queue_budget 1048576");
    broker.subscribe_and_leave(HOSTILE, "t");
    broker.subscribe_and_leave("worker", "$share/workers/t");
    let live = broker.client("live");
    live.subscribe("t").wait().ok().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| live.messages().take(1000).count());
        publish(&broker, "t", 1000, 1000);
    });
    broker
}

#[test]
fn queue_counts_and_the_oldest_age_include_the_disk() {
    let broker = AdminBroker::new("persistence true");
    assert_eq!(broker.get("/status")["waiting_since"], Value::Null);
    broker.subscribe_and_leave("archive", "t");
    publish(&broker, "t", 500, 100);
    let broker = restart(broker, |_| ());
    let status = broker.get("/status");
    assert_eq!(
        (&status["queued"], broker.metric("culex_queued_messages")),
        (&json!(500), Some(500.0))
    );
    assert!(status["waiting_since"].as_u64().unwrap() <= status["now"].as_u64().unwrap());
    eventually(|| broker.metric("culex_oldest_queued_message_age_seconds") >= Some(1.0));
    assert!(
        status["disk"]["size"].as_u64() > Some(50_000)
            && broker.metric("culex_store_size_bytes") > Some(50_000.0)
    );
    assert!(said(broker.ctl(&["status"])).contains("to spare"));
}

#[test]
fn only_so_many_large_backlogs_are_named_and_each_with_its_outlook() {
    let broker = AdminBroker::new("queue_budget 1048576");
    // These two have one label.
    for filter in ["$share/twins/t", "$share/twins/+"] {
        broker.subscribe_and_leave("member", filter);
    }
    publish(&broker, "t", 300, 1000);
    let series = r#"culex_backlog_messages{kind="group",name="twins"} 300"#;
    assert_eq!(broker.request("GET /metrics", &[], "").text().matches(series).count(), 1);
    eventually(|| broker.get("/status")["strained"][0]["share"]["full_at"].is_u64());
    assert!(broker.metric(r#"culex_backlog_full_in_seconds{kind="group",name="twins"}"#).is_some());
    assert!(said(broker.ctl(&["status"])).contains("% of its share of queue_budget."));

    let broker = AdminBroker::new("queue_budget 4194304");
    (0..30).for_each(|n| broker.subscribe_and_leave(&format!("{n}{:200}", "x"), "t"));
    publish(&broker, "t", 120, 10_000);
    let text = broker.request("GET /metrics", &[], "").text();
    let named: Vec<_> =
        text.lines().filter(|it| it.starts_with("culex_backlog_messages{")).collect();
    assert_eq!((named.len(), broker.metric("culex_large_backlogs")), (20, Some(30.0)));
    assert!(named.iter().all(|line| line.len() < 200));
}

#[test]
fn a_suspended_backlog_and_its_misses_are_shown_under_its_name() {
    let broker = with_suspended_backlogs();
    let (session, group) =
        (broker.get(&format!("/client?id={}", encode(HOSTILE))), broker.get("/groups"));
    for recipient in [&session, &group["items"][0]] {
        let (missed, queued) = (&recipient["missed"], recipient["queued"].as_u64().unwrap());
        assert_eq!(
            (&recipient["suspended"], &missed["reasons"]),
            (&json!(true), &json!({ "suspended": 1000 - queued }))
        );
        assert!(missed["first"].as_u64() <= missed["last"].as_u64());
    }
    let status = broker.get("/status");
    let kinds =
        status["warnings"].as_array().unwrap().iter().filter(|it| it["kind"] == "suspended");
    assert_eq!((&status["suspended_backlogs"], kinds.count()), (&json!(2), 2));
    let labels = format!(r#"{{kind="session",name="{}"}}"#, HOSTILE.replace('"', "\\\""));
    assert_eq!(broker.metric(&format!("culex_backlog_suspended{labels}")), Some(1.0));
    let missed = &session["missed"]["messages"];
    assert_eq!(broker.metric(&format!("culex_backlog_missed_messages{labels}")), missed.as_f64());
    assert!(
        said(broker.ctl(&["clients", HOSTILE])).contains(&format!("{missed} messages, from 2"))
    );
    for args in [&["groups"][..], &["clients", "worker"]] {
        assert!(said(broker.ctl(args)).contains("(suspended)"), "{args:?}");
    }

    said(broker.ctl(&["drop-group", "workers"]));
    let group = said(broker.ctl(&["groups", "workers"]));
    assert!(group.contains("0 queued") && group.contains("1000 messages, from"), "{group}");
    assert_eq!(broker.metric("culex_suspended_backlogs"), Some(1.0));
}

#[test]
fn a_groups_backlog_is_dropped_for_good_and_its_members_stay() {
    let broker = AdminBroker::new("persistence true");
    for (id, filter) in [("ann", "$share/g/a"), ("bob", "$share/g/a"), ("bob", "$share/g/b")] {
        broker.subscribe_and_leave(id, filter);
    }
    // So many that some are on disk only.
    publish(&broker, "a", 1000, 10_000);
    publish(&broker, "b", 10, 1);
    assert!(complaint(&mut broker.ctl(&["drop-group", "g"])).contains("give the filter too"));
    assert!(complaint(&mut broker.ctl(&["drop-group", "h"])).contains("no such group"));
    let bytes = broker.get("/group?name=g&filter=a")["queued_bytes"].as_u64().unwrap();
    assert!(bytes >= 1000 * 10_000);
    assert_eq!(
        broker.call("DELETE", "/group?name=g&filter=a", Value::Null),
        (200, json!({ "dropped": 1000, "dropped_bytes": bytes }))
    );
    publish(&broker, "a", 10, 2);

    let mut broker = broker;
    broker.start_again();
    let groups = broker.get("/groups?name=g");
    let group = groups["items"].as_array().unwrap().iter().find(|it| it["filter"] == "a").unwrap();
    assert_eq!([&group["members"], &group["queued"], &group["missed"]["messages"]], [2, 10, 1000]);
    assert_eq!(broker.get("/status")["queued"], 20);
    let ann = resume(&broker, "ann");
    assert!(ann.messages().take(10).all(|it| it.payload.len() == 2));

    // A member that is online goes on being served.
    eventually(|| broker.get("/status")["queued"] == 10);
    assert_eq!(
        said(broker.ctl(&["drop-group", "g", "a"])),
        "Dropped the 0 queued messages of group g.\n"
    );
    publish(&broker, "a", 10, 3);
    assert!(ann.messages().take(10).all(|it| it.payload.len() == 3));
}

#[test]
fn damage_to_the_store_is_counted_and_warned_of() {
    let broker = AdminBroker::new("persistence true");
    broker.subscribe_and_leave("archive", "t");
    publish(&broker, "t", 100, 1000);
    let broker = restart(broker, |broker| {
        let files = fs::read_dir(broker.site.path("mosquitto.db.culex"))
            .unwrap()
            .map(|it| it.unwrap().path());
        let log =
            files.filter(|path| path.extension().is_some_and(|it| it == "log")).max().unwrap();
        let mut bytes = fs::read(&log).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 0xFF;
        fs::write(log, bytes).unwrap();
    });
    let status = broker.get("/status");
    assert_eq!(
        (&status["damaged_stretches"], &status["warnings"][0]["kind"]),
        (&json!(1), &json!("damage"))
    );
    assert_eq!(broker.metric("culex_store_damaged_stretches_total"), Some(1.0));
    let lost = 100 - status["queued"].as_u64().unwrap();
    assert_eq!(broker.metric("culex_store_lost_messages_max"), Some(lost as f64));
    assert_eq!(status["lost_at_most"], lost);
    let warning = status["warnings"][0]["text"].as_str().unwrap();
    assert!(warning.contains(&format!("up to {lost} messages")), "{warning}");
}

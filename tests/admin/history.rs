//! The last day's figures and events.

use std::net::TcpListener;

use culex::client::Message;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::admin::{AdminBroker, column};
use crate::support::library::bridge;
use crate::support::wait::eventually;

fn events(broker: &AdminBroker, kind: &str) -> Vec<String> {
    let all = broker.get("/events");
    let pairs = column(&all, "kind").into_iter().zip(column(&all, "text"));
    pairs.filter(|it| it.0 == kind).map(|it| it.1.into()).collect()
}

#[test]
fn the_figures_are_kept_by_the_minute() {
    let broker = AdminBroker::new("");
    broker.get("/history");
    broker.subscribe_and_leave("reader", "t");
    let writer = broker.client("writer");
    (0..30).for_each(|_| writer.publish(Message::new("t", "x")).wait().ok().unwrap());
    let history = broker.get("/history");
    let last = history["items"].as_array().unwrap().last().unwrap();
    assert_eq!(
        [&last["queued"], &last["offline"], &last["partial"]],
        [&30.into(), &1.into(), &Value::from(false)]
    );
    let rates = history["items"].as_array().unwrap().iter().map(|it| it["received"].as_f64());
    assert!(rates.flatten().sum::<f64>() > 0.0);
    let later = last["at"].as_u64().unwrap() + 3_600_000;
    assert_eq!(broker.get(&format!("/history?since={later}"))["items"][0], Value::Null);
}

#[test]
fn reloads_are_listed_with_their_outcome() {
    let broker = AdminBroker::new("");
    assert_eq!(events(&broker, "start").len(), 1);
    assert_eq!(broker.call("POST", "/reload", Value::Null).0, 200);
    broker.site.write("FILE", "no_such_keyword 1\n");
    broker.culex.signal(Signal::HUP);
    eventually(|| events(&broker, "reload").len() == 2);
    let texts = events(&broker, "reload").join("\n");
    assert!(texts.contains("is reloaded.") && texts.contains("no_such_keyword"), "{texts}");
}

#[test]
fn a_bridges_outage_is_one_event_however_often_it_tries() {
    let remote = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = remote.local_addr().unwrap();
    let broker = AdminBroker::new(&bridge(address, "topic # out 1"));
    remote.incoming().take(3).for_each(drop);
    drop(remote);
    let _hub =
        AdminBroker::new(&format!("listener {} 127.0.0.1\nallow_anonymous true", address.port()));
    eventually(|| events(&broker, "bridge").iter().any(|it| it.contains("is connected")));
    let texts = events(&broker, "bridge");
    assert!(texts.len() == 2 && texts[1].contains("has no connection"), "{texts:?}");
}

#[test]
fn each_suspension_is_listed_under_its_name() {
    let texts = events(&crate::backlogs::with_suspended_backlogs(), "suspension");
    for whose in ["that of client ", "that of shared group "] {
        assert!(texts.iter().any(|it| it.contains("suspended") && it.contains(whose)), "{texts:?}");
    }
}

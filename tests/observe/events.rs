//! Connects and disconnects under `$SYS`.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::*;

fn events(client: &Client) -> Vec<Value> {
    client.texts().iter().map(|text| serde_json::from_str(text).unwrap()).collect()
}

#[test]
fn events_are_json_and_reach_only_those_who_may_read_them() {
    let net = Net::with(|settings| settings.sys_events = true);
    let door = net.listen(rules().acl("user ops\ntopic read $SYS/#\nuser guest\ntopic #"));
    let [guest, ops] = ["guest", "ops"]
        .map(|user| net.connect(door.user(user)).subscribed("$SYS/broker/events/+", 1));
    net.wait(1);

    let id = r##"a/+/#"\"##;
    let _first = net.connect(hello(id).user("ann").password("secret").proxied("10.0.0.1:5"));
    let _second = net.connect(id);
    let seen = events(&ops);
    let who = |key: &str, value: Value| json!({ "at": 1000, "client": id, "username": "ann", "address": "10.0.0.1:5", "version": "5", key: value });
    assert_eq!(
        seen[..2],
        [who("session_present", false.into()), who("reason", "session taken over".into())]
    );
    assert_eq!((seen.len(), &seen[2]["username"]), (3, &Value::Null));
    assert_eq!(guest.texts(), [""; 0]);

    net.reconfigure(|settings| settings.sys_events = false);
    net.connect("unseen").hang_up();
    assert_eq!(ops.texts(), [""; 0]);
}

#[test]
fn by_default_sys_names_nobody() {
    let net = Net::with(|settings| settings.sys_interval = Some(Duration::from_secs(10)));
    let guest = net.connect("guest").subscribed("$SYS/#", 0);
    net.connect(hello("private-id").user("private-name")).hang_up();
    net.wait(11);
    let texts = guest.texts();
    assert!(!texts.is_empty() && texts.iter().all(|text| !text.contains("private")));
}

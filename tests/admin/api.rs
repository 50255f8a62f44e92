//! Each operation of the API.

use std::io::BufRead;

use culex::QoS;
use culex::client::{Client, Message, Password};
use serde_json::{Value, json};

use crate::support::admin::schema;
use crate::support::admin::{AdminBroker, HOSTILE, LISTENERS, column, dead_bridge, encode};
use crate::support::program::Site;
use crate::support::wait::eventually;

const NOTHING: Value = Value::Null;

fn warning(broker: &AdminBroker, kind: &str) -> Option<String> {
    let status = broker.get("/status");
    let found = status["warnings"].as_array().unwrap().iter().find(|it| it["kind"] == kind);
    found.map(|it| it["text"].as_str().unwrap().into())
}

#[test]
fn clients_are_listed_shown_disconnected_and_dropped() {
    let broker = AdminBroker::new("");
    let (hostile, query) = (broker.client(HOSTILE), format!("?id={}", encode(HOSTILE)));
    broker.subscribe_and_leave("away", "a/#");
    hostile.publish(Message::new("a/b", "x")).wait().ok().unwrap();

    let first = broker.get("/clients?limit=1");
    assert_eq!((column(&first, "id"), &first["next"]), (vec![HOSTILE], &json!(HOSTILE)));
    let second = broker.get(&format!("/clients?limit=1&after={}", encode(HOSTILE)));
    assert_eq!((column(&second, "state"), &second["next"]), (vec!["offline"], &NOTHING));
    assert_eq!(column(&broker.get("/clients?search=IMG&state=online"), "id"), [HOSTILE]);
    let away = broker.get("/client?id=away");
    assert_eq!((&away["queued"], column(&away["filters"], "filter")), (&json!(1), vec!["a/#"]));

    assert_eq!(broker.call("POST", &format!("/client/disconnect{query}"), NOTHING).0, 200);
    let reason = &broker.get(&format!("/client{query}"))["last_disconnect"]["reason"];
    assert_eq!(reason, "an administrator closed it");
    assert_eq!(broker.call("DELETE", "/client?id=away", NOTHING).1["dropped"], 1);
    assert_eq!(broker.call("DELETE", "/client?id=away", NOTHING).0, 404);
    assert_eq!(broker.call("GET", "/client?id=nobody", NOTHING).0, 404);
}

#[test]
fn what_is_published_or_deleted_survives_a_kill() {
    let mut broker = AdminBroker::new("persistence true");
    broker.subscribe_and_leave("away", "a/#");
    for (topic, payload) in [
        ("a/text", json!({ "text": "süß" })),
        ("a/bytes", json!({ "base64": "/wA=" })),
        ("b", json!({ "text": "x" })),
    ] {
        let mut body = json!({ "topic": topic, "qos": 1, "retain": true });
        body.as_object_mut().unwrap().extend(payload.as_object().unwrap().clone());
        assert_eq!(broker.call("POST", "/publish", body).1["subscribers"], u8::from(topic != "b"));
    }
    assert_eq!(
        broker.call("DELETE", "/retained?filter=%2B", NOTHING),
        (200, json!({ "deleted": 1 }))
    );
    assert_eq!(broker.call("DELETE", "/retained?filter=%24SYS/%23", NOTHING).1["deleted"], 0);
    broker.culex.child.kill().unwrap();
    broker.culex.child.wait().unwrap();

    broker.culex = broker.site.start(&[]).running();
    broker.admin = crate::support::admin::announced(&broker.culex.log).0;
    assert_eq!(broker.get("/client?id=away")["queued"], 2);
    let first = broker.get("/retained?limit=1");
    let second = broker.get(&format!("/retained?after={}", first["next"]));
    let mut topics = [column(&first, "topic"), column(&second, "topic")].concat();
    topics.sort_unstable();
    assert_eq!(topics, ["a/bytes", "a/text"]);
    let bytes = &broker.get("/retained?filter=a/bytes")["items"][0]["payload"];
    assert_eq!(*bytes, json!({ "base64": "/wA=", "size": 2, "truncated": false }));
}

#[test]
fn a_faulty_request_is_told_what_is_wrong() {
    let broker = AdminBroker::new("");
    for (method, path, body, cause) in [
        ("GET", "/clients?limit=0", NOTHING, "from 1 to 1000"),
        ("GET", "/clients?serach=x", NOTHING, "serach"),
        ("GET", "/retained?filter=a%23", NOTHING, "# must come last"),
        ("DELETE", "/retained", NOTHING, "filter"),
        ("GET", "/trace", NOTHING, "either"),
        ("POST", "/publish", json!({ "topic": "a/+", "text": "" }), "cannot hold +"),
        ("POST", "/publish", json!({ "topic": "a" }), "either"),
        ("POST", "/publish", json!({ "topic": "a", "text": "", "qos": 3 }), "0, 1 or 2"),
        ("POST", "/publish", json!({ "topic": "$SYS/a", "text": "" }), "broker's own"),
    ] {
        let (status, answer) = broker.call(method, path, body);
        assert!(
            status == 400 && answer["error"].as_str().unwrap().contains(cause),
            "{path}: {answer}"
        );
    }
}

#[test]
fn a_reload_applies_or_says_why_not() {
    let broker = AdminBroker::new("");
    broker.site.write("FILE", &format!("{LISTENERS}max_pakket_size 9"));
    let (status, answer) = broker.call("POST", "/reload", NOTHING);
    assert!(status == 409 && answer["error"].as_str().unwrap().contains("FILE:5"), "{answer}");
    broker.site.write("FILE", &format!("{LISTENERS}allow_anonymous false"));
    assert_eq!(broker.call("POST", "/reload", NOTHING).0, 200);
    assert_eq!(broker.culex.connect(), crate::support::socket::NOT_AUTHORIZED);
}

#[test]
fn the_status_warns_of_fights_failed_logins_backlogs_and_bridges() {
    let (bridge, _far_end) = dead_bridge("up");
    let site = Site::new(&format!("{LISTENERS}password_file passwd\n{bridge}"));
    site.set_user("ann");
    let broker = AdminBroker::on(site);
    eventually(|| warning(&broker, "bridge").is_some());
    assert_eq!(column(&broker.get("/bridges"), "name"), ["up"]);
    assert_eq!(broker.get("/status")["warnings"].as_array().unwrap().len(), 1);
    let bridge = format!("/client?id={}", encode(column(&broker.get("/bridges"), "client")[0]));
    assert_eq!(broker.call("DELETE", &bridge, NOTHING).0, 400);

    let _rivals: Vec<_> = (0..4).map(|_| broker.client("twin")).collect();
    assert!(warning(&broker, "takeover").unwrap().contains("twin was taken over 3 times"));
    for _ in 0..5 {
        let mut options = broker.options("guess");
        (options.username, options.password) = (Some("ann".into()), Some(Password::new("wrong")));
        assert!(Client::connect_with(options).is_err());
    }
    assert!(warning(&broker, "logins").unwrap().starts_with("5 logins from 127.0.0.1 failed"));

    broker.subscribe_and_leave("away", "a");
    let writer = broker.client("writer");
    eventually(|| {
        writer.publish(Message::new("a", "x")).wait().ok().unwrap();
        warning(&broker, "backlog")
            .is_some_and(|it| it.ends_with("away, which is offline, and the backlog is growing."))
    });
}

#[test]
fn a_trace_streams_and_only_so_many_run_at_once() {
    let broker = AdminBroker::new("");
    let mut lines = broker.open("GET", "/trace?filter=t", "").body.lines().map(|line| {
        let line = serde_json::from_str(&line.unwrap()).unwrap();
        schema::check("GET", "/trace", 200, &line);
        line
    });
    assert_eq!(lines.next().unwrap()["event"], "started");
    let writer = broker.client("writer");
    writer.publish(Message::new("t", HOSTILE)).wait().ok().unwrap();
    let line = lines.next().unwrap();
    assert_eq!(
        (&line["client"], &line["message"]["payload"]["text"]),
        (&json!("writer"), &json!(HOSTILE))
    );
    eventually(|| {
        writer.publish_all(vec![Message::new("t", "").qos(QoS::AtMostOnce); 5000]);
        lines.by_ref().take(1100).any(|line| line["event"] == "lost")
    });

    let others: Vec<_> = (1..8).map(|_| broker.open("GET", "/trace?client=c", "")).collect();
    assert!(others.iter().all(|answer| answer.status == 200));
    assert!(broker.open("GET", "/trace?client=c", "").text().contains("at most 8 traces"));
    drop(others);
    eventually(|| broker.open("GET", "/trace?client=c", "").status == 200);
}

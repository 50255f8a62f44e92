//! The API, `culex ctl` and the users, from any node.

use std::io::{BufRead, Read};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::lab::*;
use crate::support::admin::{AdminBroker, column};
use crate::support::peer::Peer;
use crate::support::program::feed;
use crate::support::socket::dial;
use crate::support::wait::eventually;
use crate::support::*;

const USERS: &str = "users_file users.json";

fn ctl(node: &AdminBroker, args: &[&str]) -> String {
    let ran = feed(node.ctl(args).env("CULEX_TOKEN", &node.token), "");
    assert_eq!(ran.code, Some(0), "{ran:?}");
    ran.out
}

pub(crate) fn add_user(node: &AdminBroker, name: &str) -> String {
    let added: Value = serde_json::from_str(&ctl(node, &["users", "add", name, "--json"])).unwrap();
    added["password"].as_str().unwrap().into()
}

pub(crate) fn logs_in(node: &AdminBroker, name: &str, password: &str) -> bool {
    Peer::on(dial(mqtt(node))).greet(hello(name).user(name).password(password)).is_ok()
}

#[test]
#[ignore = "needs nats-server"]
fn a_follower_answers_for_the_owner() {
    let engine = Engine::new();
    let [owner, follower] = engine.pair("");
    let mut reader = Peer::on(dial(mqtt(&owner))).greet("reader").unwrap().subscribed("t", 1);
    assert_eq!(column(&follower.get("/clients"), "id"), ["reader"]);
    let message = json!({ "topic": "t", "text": "hello", "qos": 1 });
    assert_eq!(follower.call("POST", "/publish", message).1["sent"], 1);
    assert_eq!(reader.take(1)[0].text(), "hello");
    assert!(ctl(&follower, &["clients"]).contains("reader"));
    assert_eq!(follower.request("GET /api/v1/clients", &[], "").status, 401);

    eventually(|| follower.get("/cluster")["nodes"].as_array().unwrap().len() == 2);
    let shard_owner = |status: Value| status["shards"][0]["owner"].clone();
    assert_eq!(shard_owner(follower.get("/cluster")), owner.get("/status")["node"]);
    assert_eq!(shard_owner(engine.status()), owner.get("/status")["node"]);
    assert_eq!(
        [&owner, &follower].map(|it| it.metric(r#"culex_cluster_owner{shard="0"}"#)),
        [Some(1.0), Some(0.0)]
    );
    let text = engine.run(&["cluster", "status", &engine.url()]).ok();
    assert!(
        text.contains(&address_of(&follower)) && text.contains("1 of the 3 replicas"),
        "{text}"
    );
}

#[test]
#[ignore = "needs nats-server"]
fn a_tokens_limits_and_its_withdrawal_hold_through_a_follower() {
    let engine = Engine::new();
    let [owner, mut follower] = engine.pair("");
    let limited =
        ctl(&follower, &["tokens", "add", "plant", "--topic", "plant/#"]).trim().to_owned();
    let full = std::mem::replace(&mut follower.token, limited);
    let publish =
        |topic| follower.call("POST", "/publish", json!({ "topic": topic, "text": "x" })).0;
    assert_eq!([publish("plant/a"), publish("office/a")], [200, 403]);
    assert_eq!(follower.open("GET", "/clients", "").status, 403);

    let mut trace = follower.open("GET", "/trace?filter=plant/%23", "").body;
    assert!((&mut trace).lines().any(|line| line.unwrap().contains("started")));
    follower.token = full;
    ctl(&follower, &["tokens", "revoke", "plant"]);
    owner.call("POST", "/publish", json!({ "topic": "plant/secret", "text": "x" }));
    let mut rest = String::new();
    trace.read_to_string(&mut rest).unwrap();
    assert!(!rest.contains("plant/secret"), "{rest}");
}

#[test]
#[ignore = "needs nats-server"]
fn users_hold_on_every_node_and_through_a_failover() {
    let engine = Engine::new();
    let [mut owner, follower] = engine.pair(USERS);
    let (kept, revoked) = (add_user(&follower, "kept"), add_user(&owner, "revoked"));
    assert!(logs_in(&owner, "kept", &kept) && logs_in(&follower, "revoked", &revoked));
    ctl(&follower, &["users", "disable", "revoked"]);

    fail_over(&mut owner, Signal::KILL, &follower);
    assert!(logs_in(&follower, "kept", &kept));
    assert!(!logs_in(&follower, "revoked", &revoked) && !logs_in(&follower, "kept", "wrong"));
    assert!(!follower.site.path("users.json").exists());
}

#[test]
#[ignore = "needs nats-server"]
fn only_a_cluster_with_no_users_reads_a_nodes_file() {
    let single = AdminBroker::new(USERS);
    let password = add_user(&single, "first");
    let file = std::fs::read_to_string(single.site.path("users.json")).unwrap();
    let engine = Engine::new();
    let with_file = |file: &str| {
        let site = engine.site(USERS);
        site.write("users.json", file);
        ready(AdminBroker::on(site))
    };
    let mut owner = with_file(&file);
    let mut follower = with_file(&file.replace("first", "other"));
    assert!(logs_in(&follower, "first", &password));

    fail_over(&mut owner, Signal::TERM, &follower);
    assert!(logs_in(&follower, "first", &password) && !logs_in(&follower, "other", &password));
    follower.culex.await_line("has 1 users that the cluster does not have");
}

#[test]
#[ignore = "needs nats-server"]
fn an_owner_that_cannot_append_reports_no_action_as_done() {
    let engine = Engine::new();
    let owner = engine.node("");
    engine.server.signal(Signal::STOP);
    let (status, answer) = owner.call("DELETE", "/retained?filter=%23", Value::Null);
    assert!(status == 503 && answer.to_string().contains("nothing was done"), "{answer}");
}

#[test]
#[ignore = "needs nats-server"]
fn a_node_that_dies_is_missed_and_one_that_is_stopped_is_not() {
    let engine = Engine::new();
    let (owner, [dead, stopped]) = (engine.node(""), engine.pair(""));
    eventually(|| owner.metric("culex_cluster_nodes") == Some(3.0));
    stopped.culex.signal(Signal::TERM);
    dead.culex.signal(Signal::KILL);
    eventually(|| owner.metric("culex_cluster_nodes") == Some(1.0));
    eventually(|| engine.status()["warnings"].to_string().matches("fallen silent").count() == 1);
}

#[test]
#[ignore = "needs nats-server"]
fn many_changes_to_users_come_back_whole() {
    let engine = Engine::new();
    let [mut owner, follower] = engine.pair(USERS);
    // Together they outweigh the database several times.
    let names = Vec::from_iter((0..200).map(|number| format!("{number:0>200}")));
    let add = |name| owner.call("POST", "/users", json!({ "name": name })).1["password"].take();
    let passwords = Vec::from_iter(names.iter().map(add));
    fail_over(&mut owner, Signal::TERM, &follower);
    for (name, password) in names.iter().zip(passwords).step_by(9) {
        assert!(logs_in(&follower, name, password.as_str().unwrap()));
    }
}

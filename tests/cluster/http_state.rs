//! Retained messages over HTTP, through any node and from any shard.

use std::collections::BTreeMap;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::lab::*;
use crate::one_broker::{missing, take_down};
use crate::support::admin::events::Events;
use crate::support::admin::{AdminBroker, LISTENERS, column};
use crate::support::program::{PROGRAM, Site, feed};
use crate::support::wait::eventually;
use crate::support::*;

/// Three nodes, of which the first owns shard 0.
fn trio(engine: &Engine) -> [AdminBroker; 3] {
    let mut nodes = engine.trio("");
    nodes.sort_by_key(|node| !shards_of(node).contains(&0));
    nodes
}

#[test]
#[ignore = "needs nats-server"]
fn any_node_follows_what_is_published_on_any_shard() {
    let engine = Engine::sharded();
    let mut nodes = trio(&engine);
    let (_, made) = nodes[2].call("POST", "/tokens", json!({ "name": "a", "filter": "t/#" }));
    let admin = std::mem::replace(&mut nodes[2].token, made["token"].as_str().unwrap().into());
    assert_eq!(nodes[2].send("GET", "/state/other", &[], "").status, 403);
    let mut streams = nodes.each_ref().map(|node| Events::ready(node, "t/#"));
    for shard in 0..SHARDS {
        let mut writer = peer(&nodes[1], &*id_in(shard, "writer"));
        for qos in [0, 1] {
            for message in [msg("t/1", "a"), msg("t/1", "b").retained(), msg("t/1", "").retained()]
            {
                writer.publish(message.qos(qos));
            }
            for events in &mut streams {
                assert_eq!(events.briefs(3), ["message t/1 a", "retained t/1 b", "delete t/1"]);
            }
        }
    }
    nodes[2].token = admin;
    assert_eq!(nodes[2].open("DELETE", "/tokens?name=a", "").status, 200);
    assert_eq!(nodes[1].send("PUT", "/state/t/2", &[], "x").status, 201);
    let expected = [&["retained t/2 x"][..], &["retained t/2 x"], &[]];
    assert_eq!(streams.map(|mut it| it.briefs(1)), expected);
}

#[test]
#[ignore = "needs nats-server"]
fn a_value_keeps_its_time_through_a_failover_that_ends_its_streams() {
    let engine = Engine::sharded();
    let [mut owner, other, third] = trio(&engine);
    let large = "x".repeat(200_000);
    assert_eq!(
        other.send("PUT", "/state/t/put", &["Content-Type: text/plain"], &large).status,
        201
    );
    peer(&third, &*id_in(3, "writer")).publish(msg("t/published", "y").qos(1).retained());
    eventually(|| column(&third.get("/state"), "topic").len() == 2);
    let described = |node: &AdminBroker| {
        ["put", "published"].map(|name| {
            let answer = node.send("GET", &format!("/state/t/{name}"), &[], "");
            let names = ["etag", "culex-retained-at", "content-type", "content-security-policy"];
            (names.map(|it| answer.header(it).unwrap().to_owned()), answer.text())
        })
    };
    let before = described(&owner);
    assert!(described(&third) == before);
    let mut events = Events::open(&other, "t/#");
    assert_eq!(events.briefs(3)[2], "ready");

    owner.culex.signal(Signal::KILL);
    owner.culex.child.wait().unwrap();
    assert_eq!(events.count(), 0);
    eventually(|| {
        [&other, &third].iter().all(|it| it.open("GET", "/state/t/put", "").status == 200)
    });
    assert!(described(&other) == before && described(&third) == before);
    let mut copy = BTreeMap::new();
    Events::open(&other, "t/#").mirror(&mut copy, |name, _| name == "ready");
    assert!(copy.into_values().eq(["y", &large]));
}

#[test]
#[ignore = "needs nats-server"]
fn a_value_keeps_its_time_into_a_cluster_and_out_in_a_backup() {
    let single_site = || Site::new(&format!("user root\n{LISTENERS}persistence true"));
    let mut single = AdminBroker::on(single_site());
    assert_eq!(single.send("PUT", "/state/t", &[], "x").status, 201);
    let listing = single.get("/state");
    assert!(listing["items"][0]["at"].is_u64());
    single.culex.signal(Signal::TERM);
    single.culex.child.wait().unwrap();

    let (engine, store) = (Engine::bare(Site::new(""), ""), single.site.path("mosquitto.db.culex"));
    engine.create_sharded(&["--from", store.to_str().unwrap()]).ok();
    let node = engine.node("");
    await_owner(&node);
    assert_eq!(node.get("/state")["items"], listing["items"]);
    let (site, mut backup) = (single_site(), Command::new(PROGRAM));
    backup.current_dir(node.site.path("")).args(["store", "backup", "-c", "FILE", "-o"]);
    feed(backup.arg(site.path("mosquitto.db.culex")), "").ok();
    assert_eq!(AdminBroker::on(site).get("/state"), listing);
}

#[test]
#[ignore = "needs nats-server and curl"]
fn a_payload_that_the_owner_refuses_unread_gets_that_refusal() {
    let engine = Engine::new();
    let [_owner, other] = engine.pair("max_packet_size 1M");
    other.site.write("payload", &"x".repeat(16 << 20));
    for _ in 0..5 {
        let mut curl = Command::new("curl");
        curl.current_dir(other.site.path("")).args(["-s", "--noproxy", "*", "-T", "payload"]);
        curl.args(["--oauth2-bearer", &other.token, &format!("{}/api/v1/state/t", other.admin)]);
        let answer = String::from_utf8(curl.output().unwrap().stdout).unwrap();
        assert!(answer.contains("only 1048576 bytes"), "{answer}");
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_listing_names_a_shard_that_is_down() {
    let engine = Engine::sharded();
    let nodes = trio(&engine);
    assert_eq!(nodes[1].send("PUT", "/state/t", &[], "kept").status, 201);
    take_down(3, &engine, &nodes);
    for node in &nodes {
        eventually(|| missing(&node.get("/state")) == [3]);
        assert_eq!(node.get("/state")["items"][0]["payload"], "kept");
    }
}

//! Refused clients, rankings, losses and a publish's outcomes, over all the shards.

use std::io::Write;

use serde_json::{Value, json};

use crate::lab::*;
use crate::one_broker::all_pages;
use crate::support::admin::column;
use crate::support::peer::Peer;
use crate::support::socket::dial;
use crate::support::wait::eventually;
use crate::support::*;

#[test]
#[ignore = "needs nats-server"]
fn every_node_lists_what_any_shard_or_node_has_refused() {
    let engine = Engine::sharded();
    let nodes = engine.trio("users_file users.json");
    let mut ids = Vec::from_iter((0..SHARDS).map(|shard| id_in(shard, "device")));
    for (id, node) in ids.iter().zip(nodes.iter().cycle()) {
        for id in [id, ""] {
            assert!(Peer::on(dial(mqtt(node))).greet(hello(id).user("eve").password("x")).is_err());
        }
    }
    nodes.iter().for_each(|it| dial(mqtt(it)).write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap());
    ids.sort();
    for node in &nodes {
        let attempts = |cause: &str| {
            let mut all = node.get("/refused")["items"].take();
            let mut entries = all.as_array_mut().unwrap().iter_mut();
            let entry = entries.find(|it| it["client"].is_null() && it["cause"] == cause);
            entry.map_or(Value::Null, |it| it["attempts"].take())
        };
        eventually(|| attempts("protocol") == 3 && attempts("unknown_user") == SHARDS);
        assert_eq!(node.get("/refused?limit=1")["total"], SHARDS + 2);
        let mut listed = all_pages(node, "/refused?limit=2&search=device", "client");
        listed.sort();
        assert_eq!(listed, ids);
        assert_eq!(column(&node.get(&format!("/refused?client={}", ids[1])), "client"), [&ids[1]]);
        let warnings = node.get("/status")["warnings"].to_string();
        assert!(warnings.contains(&format!("{} logins from", 2 * SHARDS + 3)), "{warnings}");
    }
}

#[test]
#[ignore = "needs nats-server"]
fn clients_are_ranked_and_dropped_across_the_shards_with_their_group() {
    let engine = Engine::sharded();
    let nodes = engine.trio("");
    let mut ids = Vec::from_iter((0..SHARDS).map(|shard| id_in(shard, "member")));
    for (shard, id) in ids.iter().enumerate() {
        nodes[0].subscribe_and_leave(id, "$share/g/t");
        nodes[0].subscribe_and_leave(id, &format!("own/{shard}"));
    }
    for shard in 0..SHARDS {
        let mut writer = peer(&nodes[1], &*id_in(shard, "writer"));
        writer.publish(msg("t", "job").qos(1));
        writer.publish(msg(&format!("own/{shard}"), "").sized(100 * (shard + 1)).qos(1));
    }
    ids.reverse();
    let members = "/clients?group=g&filter=t&sort=queued_bytes&limit=2";
    eventually(|| all_pages(&nodes[2], members, "id") == ids);
    assert_eq!(nodes[1].get("/clients?search=member&count=true&limit=1")["total"], SHARDS);
    assert_eq!(nodes[1].get("/group?name=g")["queued"], SHARDS);

    let drop = |ids: &[String], dry_run| {
        let body = json!({ "ids": ids, "dry_run": dry_run });
        let loss = nodes[2].call("POST", "/clients/drop", body).1["loss"].take();
        ["sessions", "queued", "group_queued"].map(|name| loss[name].as_u64().unwrap() as usize)
    };
    assert_eq!(drop(&ids, true), [SHARDS; 3]);
    assert_eq!(drop(&ids[1..], false), [SHARDS - 1, SHARDS - 1, 0]);
    let last = nodes[0].call("DELETE", &format!("/client?id={}", ids[0]), Value::Null).1;
    assert_eq!([&last["dropped"], &last["loss"]["messages"]], [1, SHARDS + 1]);
    eventually(|| nodes[0].get("/status")["totals"]["dropped"] == 2 * SHARDS);
}

#[test]
#[ignore = "needs nats-server"]
fn a_publish_claims_no_outcome_on_another_shard() {
    let engine = Engine::sharded();
    let nodes = engine.trio("");
    let [here, away, there] = [0, 1, 2].map(|shard| id_in(shard, "reader"));
    let _readers = [&here, &there].map(|id| peer(&nodes[0], &**id).subscribed("t", 0));
    nodes[0].subscribe_and_leave(&away, "t");
    let (_, answer) = nodes[2].call("POST", "/publish", json!({ "topic": "t", "text": "x" }));
    assert_eq!(["sent", "missed", "forwarded"].map(|name| &answer[name]), [1, 0, 2]);
    let recipients = answer["recipients"].as_array().unwrap().iter();
    let recipients = recipients.map(|it| json!([it["client"], it["outcome"], it["expected"]]));
    assert_eq!(
        Value::from_iter(recipients),
        json!([[away, "forwarded", "missed"], [there, "forwarded", "sent"], [here, "sent", null]])
    );
}

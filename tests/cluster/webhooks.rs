//! A webhook runs once in a cluster, and moves with its shard.

use std::collections::HashMap;

use culex::QoS::AtLeastOnce;
use culex::shards::ShardCount;
use rustix::process::Signal;
use serde_json::Value;

use crate::lab::*;
use crate::support::admin::{AdminBroker, column};
use crate::support::library::{first_copies, number, numbered, send};
use crate::support::wait::eventually;
use crate::support::web::{Web, status};

fn report(node: &AdminBroker) -> Value {
    node.get("/webhooks")["items"][0].clone()
}

/// Publishes a hundred messages from a session in each shard, on a topic for each.
fn publish(node: &AdminBroker, round: usize) {
    for shard in 0..SHARDS {
        let (topic, first) = (format!("orders/{shard}"), 100 * (round * SHARDS + shard));
        let client = node.client(&id_in(shard, "till"));
        send(&client, (first..first + 100).map(|it| numbered(&topic, it, AtLeastOnce)));
    }
}

#[test]
#[ignore = "needs nats-server"]
fn each_message_is_posted_once_and_a_failover_keeps_its_id() {
    let (engine, web) = (Engine::sharded(), Web::new(status(200)));
    let lines = format!(
        "webhook orders\nwebhook_url http://{}\ntopic orders/#\nwebhook_batch 40",
        web.address
    );
    let mut nodes = Vec::from(engine.trio(&lines));
    let posted = || Vec::from_iter(web.requests().iter().flat_map(|request| request.lines()));
    // This SUBACK shows that the webhook's earlier filter has reached every shard too.
    let home = ShardCount::new(SHARDS).unwrap().shard_of("$webhook/orders").index();
    nodes[0].client(&id_in(home, "probe")).subscribe("probe").wait().ok().unwrap();
    publish(&nodes[0], 0);
    eventually(|| report(&nodes[1])["delivered"] == 600);
    assert_eq!((posted().len(), column(&nodes[2].get("/webhooks"), "name")), (600, vec!["orders"]));

    web.answer_by(|request| status(if request.text.contains("\"600\"") { 400 } else { 503 }));
    publish(&nodes[0], 1);
    eventually(|| report(&nodes[0])["queued"] == 599 && report(&nodes[0])["error"].is_string());
    let mut owner =
        nodes.remove(nodes.iter().position(|it| shards_of(it).contains(&home)).unwrap());
    owner.culex.signal(Signal::KILL);
    owner.culex.child.wait().unwrap();
    await_balance(&[&nodes[0], &nodes[1]]);
    publish(&nodes[0], 2);

    let failed = posted();
    web.answer(status(200));
    let other = nodes.iter().find(|it| !shards_of(it).contains(&home)).unwrap();
    assert_eq!(other.get("/webhook/rejected?name=orders")["items"][0]["payload"]["text"], "600");
    assert_eq!(other.call("POST", "/webhook/retry?name=orders", Value::Null).0, 200);
    let number_of = |message: &Value| number(message["payload"].as_str().unwrap().as_bytes());
    let taken = || Vec::from_iter(posted()[failed.len()..].iter().map(number_of));
    eventually(|| first_copies(&taken()).len() == 1199);
    for shard in 0..SHARDS {
        assert!(first_copies(&taken()).iter().filter(|&it| it / 100 % SHARDS == shard).is_sorted());
    }
    assert_eq!(other.call("POST", "/webhook/resend?name=orders", Value::Null).1["resending"], 1);
    eventually(|| taken().contains(&600));
    let (all, mut ids) = (posted(), HashMap::new());
    for message in &all {
        assert_eq!(*ids.entry(number_of(message)).or_insert(&message["id"]), &message["id"]);
    }
}

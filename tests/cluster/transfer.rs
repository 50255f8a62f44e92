//! A single broker's state into several shards, and theirs back into one store.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use culex::shards::ShardCount;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::lab::*;
use crate::support::admin::{AdminBroker, LISTENERS};
use crate::support::peer::Peer;
use crate::support::program::{PROGRAM, Site, feed};
use crate::support::wait::eventually;
use crate::support::web::{Web, status};
use crate::support::*;

fn single_site() -> Site {
    Site::new(&format!("user root\n{LISTENERS}persistence true"))
}

fn stop(broker: &mut AdminBroker, signal: Signal) {
    broker.culex.signal(signal);
    broker.culex.child.wait().unwrap();
}

/// A single broker on a backup of this node's cluster.
fn restored(node: &AdminBroker) -> AdminBroker {
    AdminBroker::on(backup_of(node))
}

fn backup_of(node: &AdminBroker) -> Site {
    let (site, mut backup) = (single_site(), Command::new(PROGRAM));
    backup.current_dir(node.site.path("")).args(["store", "backup", "-c", "FILE", "-o"]);
    feed(backup.arg(site.path("mosquitto.db.culex")), "").ok();
    site
}

fn kept(shard: usize, prefix: &str) -> Hello {
    hello(&id_in(shard, prefix)).persistent()
}

fn numbers(peer: &mut Peer, count: usize) -> Vec<usize> {
    texts(peer, count).iter().map(|text| text.parse().unwrap()).collect()
}

/// Checks that each shard's reader, and the group, has the numbers below `count` and nothing else.
#[track_caller]
fn assert_queued(broker: &AdminBroker, count: usize) {
    for shard in 0..SHARDS {
        let mut reader = peer(broker, kept(shard, "reader"));
        assert_eq!(numbers(&mut reader, count), Vec::from_iter(0..count), "shard {shard}");
        assert!(reader.ping(), "nothing else comes");
    }
    let mut member = peer(broker, kept(1, "member"));
    assert_eq!(BTreeSet::from_iter(numbers(&mut member, count)), BTreeSet::from_iter(0..count));
    assert!(member.ping(), "nothing comes twice");
}

fn subscribe_all(broker: &AdminBroker) {
    for shard in 0..SHARDS {
        peer(broker, kept(shard, "reader")).subscribed("t/#", 2).leave();
    }
    for shard in [1, 4] {
        peer(broker, kept(shard, "member")).subscribed("$share/g/t/#", 2).leave();
    }
}

fn send(broker: &AdminBroker, shard: usize, numbers: std::ops::Range<usize>) {
    let mut writer = peer(broker, &*id_in(shard, "writer"));
    numbers.for_each(|number| writer.publish(msg("t/n", number).qos(2)));
}

#[track_caller]
fn assert_retained(broker: &AdminBroker, expected: &[&str]) {
    for shard in 0..SHARDS {
        let mut late = peer(broker, &*id_in(shard, "late")).subscribed("r/#", 1);
        assert_eq!(
            BTreeSet::from_iter(texts(&mut late, expected.len())).into_iter().collect::<Vec<_>>(),
            expected
        );
        assert!(late.ping(), "nothing else is retained");
    }
}

fn retain(broker: &AdminBroker, shard: usize, topic: &str, text: &str) {
    peer(broker, &*id_in(shard, "keeper")).publish(msg(topic, text).qos(1).retained());
}

#[test]
#[ignore = "needs nats-server"]
fn a_store_is_shared_out_among_the_shards_and_a_backup_joins_them() {
    let mut single = AdminBroker::on(single_site());
    subscribe_all(&single);
    send(&single, 0, 0..100);
    for topic in ["r/a", "r/b", "r/c"] {
        retain(&single, 0, topic, topic);
    }
    stop(&mut single, Signal::TERM);

    let engine = Engine::bare(Site::new(""), "");
    let store = single.site.path("mosquitto.db.culex");
    engine.create_sharded(&["--from", store.to_str().unwrap()]).ok();
    let node = engine.node("");
    await_balance(&[&node]);
    // No subscriber has been back, so this shard knows their filters from the store alone.
    send(&node, 3, 100..200);
    retain(&node, 2, "r/b", "");
    retain(&node, 5, "r/c", "r/c again");

    for broker in [&restored(&node), &node] {
        assert_queued(broker, 200);
        assert_retained(broker, &["r/a", "r/c again"]);
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_backup_has_what_is_on_its_way_to_a_shard_that_is_down() {
    let engine = Engine::sharded();
    let [mut kept, mut lost] = engine.pair("");
    await_balance(&[&kept, &lost]);
    subscribe_all(&kept);
    retain(&kept, shards_of(&lost)[0], "r/a", "old");
    retain(&kept, shards_of(&lost)[0], "r/b", "old");
    let shard = shards_of(&kept)[0];
    eventually(|| peer(&kept, &*id_in(shard, "late")).subscribed("r/b", 1).take(1).len() == 1);
    stop(&mut lost, Signal::KILL);
    send(&kept, shard, 0..20);
    retain(&kept, shard, "r/a", "new");
    retain(&kept, shard, "r/b", "");
    stop(&mut kept, Signal::KILL);

    let single = restored(&kept);
    assert_queued(&single, 20);
    assert_retained(&single, &["new"]);
}

#[test]
#[ignore = "needs nats-server"]
fn what_a_backup_finds_on_its_way_to_a_webhook_is_posted_once_under_one_id() {
    let (engine, web) = (Engine::sharded(), Web::new(status(503)));
    let block = format!("webhook all\nwebhook_url http://{}\ntopic t/#", web.address);
    let mut nodes = engine.pair(&block);
    await_balance(&nodes.each_ref());
    let home = ShardCount::new(SHARDS).unwrap().shard_of("$webhook/all").index();
    nodes.sort_by_key(|node| shards_of(node).contains(&home));
    let [mut kept, mut lost] = nodes;
    // This SUBACK shows that the webhook's earlier filter has reached every shard too.
    peer(&kept, &*id_in(home, "probe")).subscribed("probe", 1).leave();
    let shard = shards_of(&kept)[0];
    stop(&mut lost, Signal::KILL);
    send(&kept, shard, 0..20);
    stop(&mut kept, Signal::KILL);

    let site = backup_of(&kept);
    site.write("FILE", &format!("user root\n{LISTENERS}persistence true\n{block}"));
    let mut single = AdminBroker::on(site);
    eventually(|| !web.requests().is_empty());
    stop(&mut single, Signal::KILL);
    web.answer(status(200));
    single.start_again();
    eventually(|| single.get("/webhooks")["items"][0]["delivered"] == 20);
    assert_eq!(single.get("/webhooks")["items"][0]["queued"], 0);
    let mut posted = Vec::from_iter(web.requests().iter().map(|it| it.body.clone()));
    posted.dedup();
    let brief = |it: &Value| (it["payload"].as_str().unwrap().parse().unwrap(), it["qos"] == 2);
    assert_eq!(
        Vec::from_iter(posted.iter().map(brief)),
        Vec::from_iter((0..20).map(|n| (n, true)))
    );
}

#[test]
#[ignore = "needs nats-server"]
fn a_backup_of_a_busy_cluster_has_no_gap_and_no_repeat() {
    let engine = Engine::sharded();
    let node = engine.node("");
    await_balance(&[&node]);
    subscribe_all(&node);
    let (sent, is_done) = (AtomicUsize::new(0), AtomicBool::new(false));
    let (least, single) = thread::scope(|scope| {
        let mut writer = peer(&node, &*id_in(SHARDS - 1, "writer"));
        let (sent, is_done) = (&sent, &is_done);
        scope.spawn(move || {
            for number in (0..20_000).take_while(|_| !is_done.load(SeqCst)) {
                writer.publish(msg("t/n", number).qos(2));
                sent.store(number + 1, SeqCst);
            }
        });
        eventually(|| sent.load(SeqCst) > 20);
        let outcome = (sent.load(SeqCst), restored(&node));
        is_done.store(true, SeqCst);
        outcome
    });
    let count =
        single.get(&format!("/client?id={}", id_in(0, "reader")))["queued"].as_u64().unwrap();
    assert!(count as usize >= least);
    assert_queued(&single, count as usize);
}

#[test]
#[ignore = "needs nats-server"]
fn creating_goes_on_after_an_attempt_that_was_cut_short() {
    let engine = Engine::sharded();
    engine.create(&["--if-missing"]).ok();
    engine.ask("STREAM.DELETE.culex-0-journal", &json!({}));
    let mut single = AdminBroker::on(single_site());
    subscribe_all(&single);
    stop(&mut single, Signal::TERM);
    let store = single.site.path("mosquitto.db.culex");
    engine.create_sharded(&["--from", store.to_str().unwrap()]).fails(1, "an earlier attempt");
    engine.create(&[]).fails(1, "an earlier attempt");
    engine.create_sharded(&[]).ok();
    await_balance(&[&engine.node("")]);
}

//! Messages and wills that cross from one shard to another.

use std::time::Duration;

use culex::broker::DropReason;
use culex::codec::Property::*;
use culex::codec::ReasonCode::*;

use crate::cluster::Cluster;
use crate::support::stories::{bulk, list, series};
use crate::support::*;

#[test]
fn messages_reach_every_shard_in_order_at_each_qos() {
    for qos in 0..3 {
        let cluster = Cluster::new(3);
        let readers = [0, 1, 2].map(|at| cluster.subscribed(cluster.connect(at, "r"), "t/#", 2));
        cluster.publish(0, series("t/a", qos, 0..300));
        for reader in readers {
            let messages = reader.messages();
            assert!(messages.iter().all(|it| it.qos == qos && it.topic == "t/a"));
            let numbers = messages.iter().map(|it| it.text().parse().unwrap());
            assert_eq!(numbers.collect::<Vec<usize>>(), list(0..300));
        }
    }
}

#[test]
fn a_publisher_keeps_its_order_among_topics_that_go_to_different_shards() {
    let cluster = Cluster::new(3);
    let all = cluster.subscribed(cluster.connect(1, "all"), "#", 1);
    let some = cluster.subscribed(cluster.connect(2, "some"), "both", 1);
    let message = |n: usize| msg(["one", "both"][n % 2], n).qos(1).sized([1, 1, 600][n % 3]);
    cluster.publish(0, (0..100).map(message));
    assert_eq!(all.numbers(), list(0..100));
    assert_eq!(some.numbers(), Vec::from_iter((1..100).step_by(2)));
}

#[test]
fn properties_cross_and_the_expiry_counts_the_wait() {
    let cluster = Cluster::new(2);
    let reader = cluster.subscribed(cluster.connect(1, "reader"), "t", 1);
    cluster.set_cut_off(1, true);
    let lasting = msg("t", "lasting").qos(1).with(ContentType("text")).with(MessageExpiry(60));
    cluster.publish(0, [msg("t", "brief").qos(1).with(MessageExpiry(5)), lasting]);
    cluster.wait(10);
    cluster.set_cut_off(1, false);
    cluster.wait_ms(500);
    let message = reader.message();
    assert_eq!(message.text(), "lasting");
    let properties = message.properties();
    assert!(properties.contains(&ContentType("text")), "{properties:?}");
    assert!(properties.contains(&MessageExpiry(50)), "{properties:?}");
    assert_eq!(cluster[1].drops(), [(DropReason::Expired, 1)]);
}

#[test]
fn a_message_goes_only_to_the_shards_with_a_match() {
    let cluster = Cluster::new(3);
    let reader = cluster.subscribed(cluster.connect(1, "reader"), "t", 1);
    cluster.subscribed(cluster.connect(2, "other"), "u", 1);
    cluster.take_received(2);
    cluster.publish(0, bulk("t", 0, 0..5));
    cluster.publish(0, bulk("t", 1, 5..10));
    assert_eq!((reader.numbers(), cluster.take_received(2)), (list(0..10), vec![]));
}

#[test]
fn a_shard_that_is_down_delays_only_its_own_subscribers() {
    let cluster = Cluster::new(3);
    let near = cluster.subscribed(cluster.connect(1, "near"), "t", 2);
    cluster.subscribed(cluster.resume(2, "far"), "t", 2);
    cluster.set_cut_off(2, true);
    let writer = cluster.connect(0, "writer");
    writer.publish_all(bulk("t", 2, 0..20));
    cluster.carry();
    assert_eq!((writer.receipts(), near.numbers()), (vec![Success; 20], list(0..20)));

    [0, 2].into_iter().for_each(|shard| cluster.crash(shard));
    cluster[0].compact();
    cluster.crash(0);
    cluster.set_cut_off(2, false);
    let far = cluster.resume(2, "far");
    cluster.wait(1);
    assert_eq!((far.numbers(), near.numbers()), (list(0..20), vec![]));
}

#[test]
fn a_backlog_larger_than_the_memory_waits_on_disk_for_its_shard() {
    let cluster = Cluster::with(2, |settings| settings.queue_budget = MIB);
    let reader = cluster.subscribed(cluster.connect(1, "reader"), "t", 1);
    cluster.set_cut_off(1, true);
    let writer = cluster.connect(0, "writer");
    writer.publish_all(bulk("t", 1, 0..8000));
    cluster.wait(1);
    assert_eq!(writer.receipts().len(), 8000);
    assert!(cluster[0].usage().queued_bytes <= MIB, "{:?}", cluster[0].usage());
    cluster.set_cut_off(1, false);
    cluster.wait(10);
    assert_eq!(reader.numbers(), list(0..8000));
    assert_eq!(cluster[0].usage().queued_bytes, 0);
}

#[test]
fn a_will_crosses_at_once_and_after_a_crash_of_its_shard() {
    let cluster = Cluster::new(2);
    let reader = cluster.subscribed(cluster.connect(1, "reader"), "gone", 1);
    let device = |name| cluster.connect_with(0, name, |it| it.will(msg("gone", name).qos(1)));
    device("first").hang_up();
    cluster.carry();
    assert_eq!(reader.texts(), ["first"]);
    device("second");
    cluster.crash(0);
    cluster.wait(2);
    assert_eq!(reader.texts(), ["second"]);
}

#[test]
fn a_shard_takes_only_its_own_sessions_and_assigns_only_its_own_ids() {
    let cluster = Cluster::new(6);
    assert!(cluster[0].attempt(&*cluster.id(1, "stray")).is_closed());
    assert!((0..20).all(|_| cluster[3].connect("").ping()));
}

#[test]
fn sys_has_the_totals_of_all_shards_once() {
    let cluster = Cluster::with(3, |it| it.sys_interval = Some(Duration::from_secs(2)));
    let topic = "$SYS/broker/clients/connected";
    let monitor = cluster.subscribed(cluster.connect(0, "monitor"), topic, 0);
    for (shard, name) in [(1, "a"), (1, "b"), (2, "c")] {
        cluster.connect(shard, name);
    }
    cluster.wait(7);
    assert_eq!(monitor.texts(), ["0", "4"]);
}

#[test]
fn a_webhook_is_shown_no_id_that_a_failover_would_change() {
    let cluster = Cluster::new(2);
    let door = cluster[0].listen(own_rules());
    let webhook = cluster.connect_with(0, "$webhook/orders", |it| it.persistent().at(door));
    let webhook = cluster.subscribed(webhook, "t", 2);
    cluster[0].set_storing(false);
    cluster.publish(1, [msg("t", "x").qos(1)]);
    assert_eq!(webhook.inbox(), []);
    cluster[0].set_storing(true);
    assert_eq!(webhook.texts(), ["x"]);
}

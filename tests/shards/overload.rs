//! The overload rules between shards.

use culex::Overflow;
use culex::codec::Version::V311;

use crate::cluster::Cluster;
use crate::support::stories::{bulk, list, series};
use crate::support::*;

/// Three shards whose disks a [`flood`] fills. A session on the second is away, and wants `t`.
fn with_stuck_subscriber() -> Cluster {
    let cluster = Cluster::on_disks_of(3, 24 * MIB, |_| {});
    cluster.subscribed(cluster.resume(1, "stuck"), "t", 1).disconnect();
    cluster
}

#[test]
fn a_full_backlog_holds_its_channel_and_misses_nothing() {
    let cluster = with_stuck_subscriber();
    cluster[1].reconfigure(|settings| {
        (settings.max_queued_messages, settings.queue_overflow) = (Some(10), Some(Overflow::Hold));
    });
    let elsewhere = cluster.subscribed(cluster.connect(2, "elsewhere"), "t", 1);
    cluster.publish(0, bulk("t", 1, 0..100));
    cluster.wait(10);
    assert_eq!((elsewhere.numbers(), cluster[1].usage().queued), (list(0..100), 10));
    let stuck = cluster.resume(1, "stuck");
    cluster.wait(2);
    assert_eq!((stuck.numbers(), cluster[1].drops()), (list(0..100), vec![]));
}

/// Publishes 20 MiB for the stuck subscriber, and then one message on `door`.
fn flood(cluster: &Cluster) -> Client {
    let writer = cluster.connect_with(0, "writer", |it| it.version(V311));
    let large = (0..1280).map(|number| msg("t", number).qos(1).sized(16 * KIB));
    writer.publish_all(large.chain([msg("door", "open").qos(1)]));
    cluster.wait(30);
    writer
}

#[test]
fn a_stuck_subscriber_starves_nobody_on_any_shard() {
    for shard in 0..3 {
        let cluster = with_stuck_subscriber();
        let alarm = cluster.subscribed(cluster.connect(shard, "alarm"), "door", 1);
        let writer = flood(&cluster);
        assert_eq!(
            (alarm.texts(), writer.receipts().len()),
            (vec!["open".into()], 1281),
            "{shard}"
        );
        assert!(cluster[1].shown(&cluster.id(1, "stuck")).suspended, "{shard}");
    }
}

#[test]
fn a_stuck_subscriber_that_delays_nobody_holds_its_publisher_on_another_shard() {
    let cluster = with_stuck_subscriber();
    let writer = flood(&cluster);
    assert!(writer.receipts().len() < 1280);
    let stuck = cluster.resume(1, "stuck");
    cluster.wait(60);
    assert_eq!((stuck.numbers(), cluster[1].drops()), (list(0..1280), vec![]));
}

#[test]
fn a_message_far_behind_a_held_one_counts_as_delayed() {
    let cluster = with_stuck_subscriber();
    flood(&cluster).hang_up();
    let alarm = cluster.subscribed(cluster.connect(1, "alarm"), "bell", 1);
    let writer = cluster.connect_with(2, "gateway", |it| it.version(V311));
    writer.publish_all(series("t", 1, 0..20_000).chain([msg("bell", "rings").qos(1)]));
    cluster.wait(3);
    assert_eq!((writer.receipts().len(), alarm.messages()), (20_001, vec![]));
    cluster.wait(5);
    assert_eq!(alarm.texts(), ["rings"]);
}

/// As [`with_stuck_subscriber`], with windows of about 85 KiB and a backlog that is full.
fn with_full_backlog() -> Cluster {
    let cluster = Cluster::on_disks_of(3, 4 * MIB, |settings| settings.queue_budget = MIB);
    cluster.subscribed(cluster.resume(1, "stuck"), "t", 1).disconnect();
    let writer = cluster.connect_with(0, "writer", |it| it.version(V311));
    writer.publish_all((0..100).map(|number| msg("t", number).qos(1).sized(12 * KIB)));
    cluster.wait(3);
    cluster
}

/// Publishes on `bell`, between two messages for the stuck subscriber that each fill a window.
fn ring_behind_a_window(cluster: &Cluster) {
    let large = msg("t", 0).qos(1).sized(90 * KIB);
    cluster.publish(2, [large.clone(), msg("bell", "rings").qos(1), large]);
    cluster.wait(1);
}

#[test]
fn a_new_owner_knows_what_waits_behind_a_window() {
    for compacts in [false, true] {
        let cluster = with_full_backlog();
        let alarm = cluster.subscribed(cluster.connect(1, "alarm"), "bell", 1);
        ring_behind_a_window(&cluster);
        if compacts {
            cluster[2].compact();
        }
        cluster.crash(2);
        assert_eq!(alarm.messages(), []);
        cluster.wait(8);
        assert_eq!(alarm.texts(), ["rings"]);
    }
}

#[test]
fn a_groups_message_counts_as_delayed_in_a_channel_and_in_front_of_a_full_one() {
    for is_full in [false, true] {
        let cluster = with_full_backlog();
        let member = cluster.subscribed(cluster.connect(1, "member"), "$share/crew/bell", 1);
        for _ in 0..=usize::from(is_full) {
            cluster.publish(2, [msg("t", 0).qos(1).sized(90 * KIB)]);
        }
        cluster.publish(2, [msg("bell", "rings").qos(1)]);
        cluster.wait(1);
        assert_eq!(member.messages(), []);
        cluster.wait(8);
        assert_eq!(member.texts(), ["rings"], "{is_full}");
    }
}

#[test]
fn what_has_been_sent_to_a_shard_that_is_down_counts_toward_its_share() {
    let cluster = Cluster::on_disks_of(2, 2 * MIB, |_| {});
    let reader = cluster.subscribed(cluster.connect(1, "reader"), "t", 1);
    cluster.set_cut_off(1, true);
    let writer = cluster.connect_with(0, "writer", |it| it.version(V311));
    writer.publish_all((0..60).map(|number| msg("t", number).qos(1).sized(12 * KIB)));
    cluster.wait(3);
    let taken = writer.receipts().len();
    assert!((10..40).contains(&taken), "{taken}");
    cluster.set_cut_off(1, false);
    cluster.wait(10);
    assert_eq!(reader.numbers(), list(0..60));
}

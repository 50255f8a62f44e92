//! The retained messages, which every shard holds.

use crate::cluster::Cluster;
use crate::support::*;

/// What a new subscriber gets on each of three shards.
fn retained(cluster: &Cluster) -> [Vec<String>; 3] {
    [0, 1, 2].map(|shard| cluster.subscribed(cluster.connect(shard, "late"), "#", 1).texts())
}

#[test]
fn every_shard_keeps_and_deletes_a_retained_message() {
    for qos in 0..3 {
        let cluster = Cluster::new(3);
        for (shard, text, expected) in [(0, "a", &["a"][..]), (1, "b", &["b"]), (2, "", &[])] {
            cluster.publish(shard, [msg("t", text).qos(qos).retained()]);
            assert_eq!(retained(&cluster), [expected; 3]);
            cluster.wait(3);
            (0..3).for_each(|shard| cluster.crash(shard));
            assert_eq!(retained(&cluster), [expected; 3]);
        }
    }
}

#[test]
fn a_deletion_outlasts_an_older_message_that_comes_late() {
    let cluster = Cluster::new(3);
    cluster.set_cut_off(2, true);
    cluster.publish(2, [msg("t", "old").qos(1).retained()]);
    cluster.wait(1);
    cluster.publish(0, [msg("t", "").qos(1).retained()]);
    cluster.wait(20);
    cluster[1].compact();
    cluster.crash(1);
    cluster.set_cut_off(2, false);
    cluster.wait(2);
    assert_eq!(retained(&cluster), [[""; 0]; 3]);
}

#[test]
fn deletions_are_forgotten_once_every_shard_has_passed_them() {
    let cluster = Cluster::new(3);
    let empty = cluster[1].usage().retained_bytes;
    cluster.publish(0, (0..100).map(|n| msg(&format!("t/{n}"), "").qos(1).retained()));
    assert!(cluster[1].usage().retained_bytes > empty);
    cluster.wait(10);
    assert_eq!([0, 1, 2].map(|shard| cluster[shard].usage().retained_bytes), [empty; 3]);
}

#[test]
fn a_lost_qos_0_message_is_retained_later_and_not_delivered() {
    let cluster = Cluster::new(3);
    let reader = cluster.subscribed(cluster.connect(2, "reader"), "t", 1);
    cluster.set_cut_off(2, true);
    cluster.publish(0, [msg("t", "x").retained()]);
    cluster.set_cut_off(2, false);
    cluster.wait(3);
    assert_eq!(retained(&cluster), [["x"]; 3]);
    assert_eq!(reader.messages(), []);
}

#[test]
fn a_qos_0_message_whose_shard_crashes_is_stored_by_one_that_it_reached() {
    let cluster = Cluster::new(3);
    cluster.set_cut_off(2, true);
    let writer = cluster.connect(0, "writer");
    cluster[0].set_storing(false);
    writer.publish(msg("t", "x").retained());
    cluster.carry();
    cluster.crash(0);
    cluster[0].set_storing(true);
    cluster.set_cut_off(2, false);
    cluster.wait(10);
    assert_eq!(retained(&cluster), [["x"]; 3]);
}

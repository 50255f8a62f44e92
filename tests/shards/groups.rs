//! Shared groups whose members are on several shards.

use culex::Overflow;
use culex::codec::ReasonCode::*;

use crate::cluster::Cluster;
use crate::support::stories::{list, series};
use crate::support::*;

const GROUP: &str = "$share/crew/t";

#[test]
fn each_member_gets_an_equal_part_whatever_its_shard() {
    for qos in 0..3 {
        let cluster = Cluster::new(3);
        let members = [(0, "a"), (1, "b"), (1, "c"), (2, "d")]
            .map(|(shard, name)| cluster.subscribed(cluster.connect(shard, name), GROUP, 2));
        cluster.wait(1);
        cluster.publish(0, series("t", qos, 0..200));
        let parts = members.map(|member| member.numbers());
        assert_eq!(parts.each_ref().map(Vec::len), [50; 4]);
        let mut all = parts.concat();
        all.sort_unstable();
        assert_eq!(all, list(0..200));
    }
}

#[test]
fn a_groups_queue_outlives_the_shard_of_its_only_member() {
    let cluster = Cluster::new(3);
    cluster.subscribed(cluster.resume(1, "first"), GROUP, 2);
    cluster.set_cut_off(1, true);
    cluster.wait(3);
    cluster.publish(0, series("t", 2, 0..500));
    cluster[0].compact();
    cluster.crash(0);
    cluster.crash(1);
    cluster.set_cut_off(1, false);
    cluster.wait(1);
    let second = cluster.subscribed(cluster.connect(2, "second"), GROUP, 2);
    cluster.wait(1);
    assert_eq!(second.numbers(), list(0..500));
}

#[test]
fn the_members_that_are_left_get_everything_while_a_shard_is_down() {
    let cluster = Cluster::new(3);
    let [_, left] = [1, 2].map(|shard| cluster.subscribed(cluster.resume(shard, "m"), GROUP, 1));
    cluster.set_cut_off(1, true);
    cluster.wait(3);
    cluster.publish(0, series("t", 1, 0..100));
    assert_eq!(left.numbers(), list(0..100));
}

#[test]
fn what_a_member_has_not_acknowledged_goes_to_one_on_another_shard() {
    let cluster = Cluster::new(2);
    let idle = cluster.subscribed(cluster.connect_with(0, "idle", Hello::manual), GROUP, 1);
    let busy = cluster.subscribed(cluster.connect(1, "busy"), GROUP, 1);
    cluster.publish(1, series("t", 1, 0..10));
    idle.hang_up();
    cluster.wait(1);
    let mut numbers = busy.numbers();
    numbers.sort_unstable();
    assert_eq!(numbers, list(0..10));
}

#[test]
fn a_group_ends_on_every_shard_with_its_last_member() {
    let cluster = Cluster::new(2);
    cluster.subscribed(cluster.resume(1, "member"), GROUP, 1).disconnect();
    cluster.wait(2);
    cluster.publish(0, series("t", 1, 0..10));
    assert_eq!(cluster[0].usage().queued, 10);
    cluster.connect(1, "member");
    cluster.wait(3);
    let writer = cluster.connect(0, "writer");
    writer.publish(msg("t", "x").qos(1));
    assert_eq!((writer.receipts(), cluster[0].usage().queued), (vec![NoMatchingSubscribers], 0));
}

#[test]
fn a_group_ends_if_its_first_member_leaves_while_a_shard_is_down() {
    let cluster = Cluster::new(3);
    cluster.set_cut_off(2, true);
    assert!(cluster.connect(1, "member").subscribe([filter(GROUP, 1)]).is_empty());
    let writer = cluster.connect(0, "writer");
    for code in [Success, NoMatchingSubscribers] {
        cluster.wait(3);
        writer.publish(msg("t", "x").qos(1));
        assert_eq!(writer.receipts(), [code]);
        cluster.connect(1, "member");
    }
}

#[test]
fn two_full_groups_do_not_hold_each_others_channel() {
    let cluster = Cluster::with(2, |it| {
        (it.max_queued_messages, it.queue_overflow) = (Some(3), Some(Overflow::Hold));
        it.queue_budget = MIB;
    });
    let group = |topic: usize| format!("$share/crew/{topic}");
    let first = [0, 1].map(|at| cluster.subscribed(cluster.resume(at, "first"), &group(at), 1));
    (0..2).for_each(|shard| drop(cluster.subscribed(cluster.connect(shard, "reader"), "t", 1)));
    cluster.set_cut_off(1, true);
    for (shard, topic) in [(0, "1"), (1, "0")] {
        let filler = (0..40).map(|number| msg("t", number).qos(1).sized(12 * KIB));
        cluster.publish(shard, series(topic, 1, 0..10).chain(filler));
    }
    first.into_iter().for_each(|member| member.disconnect());
    cluster.wait(1);
    cluster.set_cut_off(1, false);
    cluster.wait(1);
    let next = [0, 1].map(|at| cluster.connect(1 - at, "next"));
    (0..2).for_each(|at| drop(next[at].subscribe([filter(&group(at), 1)])));
    cluster.wait(5);
    for member in next {
        let count = member.inbox().iter().filter(|it| !matches!(it, Got::SubAck(_))).count();
        assert_eq!(count, 10);
    }
}

//! A follower on one shard, of what is published on the others.

use culex::broker::ops::Next;

use crate::cluster::Cluster;
use crate::support::*;

#[test]
fn a_follower_is_ready_once_every_shard_has_its_filter_and_keeps_that_announced() {
    let cluster = Cluster::new(3);
    cluster.set_cut_off(2, true);
    let follower = cluster[0].follow(0, "t").unwrap();
    cluster.wait(2);
    assert_eq!(follower.take(), Ok((vec![], Next::Soon)));
    cluster.set_cut_off(2, false);
    cluster.wait(150);
    assert_eq!(follower.take(), Ok((vec![], Next::WhenWoken)));
    for qos in 0..3 {
        cluster.publish(2, [msg("t", "a").qos(qos)]);
        cluster.publish(2, [msg("t", "b").qos(qos).retained()]);
        cluster.wait(3);
        assert_eq!(follower.briefs(), ["published a", "retained b"]);
    }
}

#[test]
fn a_retained_message_that_is_lost_at_qos_0_comes_later_with_its_date() {
    let cluster = Cluster::new(3);
    let follower = cluster[0].follow(0, "t").unwrap();
    cluster.wait(1);
    cluster.set_cut_off(0, true);
    cluster.publish(2, [msg("t", "x").retained()]);
    cluster.set_cut_off(0, false);
    let date = cluster[2].retained_at("t").unwrap();
    assert!((FIRST_MILLIS + 1000..FIRST_MILLIS + 1100).contains(&date));
    cluster.wait(3);
    assert_eq!(follower.briefs(), ["retained x"]);
    drop(follower);
    (0..3).for_each(|shard| cluster.crash(shard));
    assert_eq!([0, 1, 2].map(|it| cluster[it].retained_at("t")), [Some(date); 3]);
}

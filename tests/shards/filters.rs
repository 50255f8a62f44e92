//! How the shards learn each other's filters, and what that costs.

use culex::codec::ReasonCode::*;

use crate::cluster::Cluster;
use crate::support::*;

#[test]
fn a_suback_waits_for_every_shard_unless_its_filter_is_known() {
    let cluster = Cluster::new(3);
    cluster.subscribed(cluster.connect(0, "early"), "known", 1);
    cluster.set_cut_off(2, true);
    let reader = cluster.connect(0, "reader").subscribed("known", 1);
    assert!(reader.subscribe([filter("new", 1)]).is_empty());
    cluster.wait(5);
    assert_eq!(reader.inbox(), []);
    cluster.set_cut_off(2, false);
    cluster.wait(1);
    assert_eq!(reader.inbox(), [Got::SubAck(vec![1])]);
    cluster.crash(2);
    cluster.publish(2, [msg("new", "x").qos(1)]);
    assert_eq!(reader.texts(), ["x"]);
}

#[test]
fn a_client_is_not_timed_out_while_its_subscribe_waits() {
    let cluster = Cluster::new(2);
    cluster.set_cut_off(1, true);
    let reader = cluster.connect_with(0, "reader", |it| it.keep_alive(2));
    reader.subscribe([filter("new", 1)]);
    for _ in 0..8 {
        reader.send_packet(culex::codec::Packet::PingReq);
        cluster.wait(1);
    }
    cluster.set_cut_off(1, false);
    cluster.wait(1);
    assert!(reader.inbox().contains(&Got::SubAck(vec![1])) && !reader.is_closed());
}

#[test]
fn a_client_that_hangs_up_while_its_subscribe_waits_is_soon_gone() {
    for (says_goodbye, expected) in [(false, &["last", "will"][..]), (true, &["last"])] {
        let cluster = Cluster::new(2);
        let watcher = cluster.subscribed(cluster.connect(0, "watcher"), "t", 1);
        cluster.set_cut_off(1, true);
        let device =
            cluster.connect_with(0, "device", |it| it.will(msg("t", "will")).keep_alive(1));
        device.subscribe([filter("new", 1)]);
        device.subscribe([filter("newer", 1)]);
        device.publish(msg("t", "last"));
        if says_goodbye {
            device.disconnect();
        }
        device.hang_up();
        cluster.wait(3);
        assert_eq!(watcher.texts(), expected);
        assert!(device.is_closed());
    }
}

#[test]
fn a_client_that_does_not_wait_for_its_suback_is_subscribed_all_the_same() {
    let cluster = Cluster::new(2);
    let device = cluster.resume(0, "device");
    device.subscribe([filter("t", 1)]);
    device.disconnect();
    device.hang_up();
    cluster.wait(1);
    cluster.publish(1, [msg("t", "x").qos(1)]);
    assert_eq!(cluster.resume(0, "device").texts(), ["x"]);
}

#[test]
fn an_unused_filter_is_withdrawn_after_a_minute() {
    let cluster = Cluster::new(2);
    cluster.subscribed(cluster.connect(1, "reader"), "t", 1).disconnect();
    let writer = cluster.connect(0, "writer");
    for (seconds, code) in [(50, Success), (60, NoMatchingSubscribers)] {
        cluster.wait(seconds);
        writer.publish(msg("t", "x").qos(1));
        assert_eq!(writer.receipts(), [code]);
    }
}

/// Connects devices with a filter each, and returns the number and the size of the parcels.
fn connect_fleet(cluster: &Cluster, devices: usize) -> (usize, usize) {
    (0..3).for_each(|shard| drop(cluster.take_received(shard)));
    for number in 0..devices {
        let device = cluster.connect(number % 3, &format!("device {number}"));
        cluster.subscribed(device, &format!("commands/{number:04}"), 1).disconnect();
    }
    let parcels = Vec::from_iter((0..3).flat_map(|shard| cluster.take_received(shard)));
    (parcels.len(), parcels.iter().map(|parcel| parcel.len()).sum())
}

#[test]
fn each_filter_of_a_fleet_costs_the_same_and_a_reconnection_costs_nothing() {
    for devices in [60, 600] {
        let cluster = Cluster::new(3);
        let (parcels, bytes) = connect_fleet(&cluster, devices);
        // Each of the two other shards gets a block, and answers with a status.
        assert!(parcels == 4 * devices && bytes < 100 * devices, "{parcels}, {bytes}");
        cluster.crash(1);
        cluster.wait(1);
        assert_eq!(connect_fleet(&cluster, devices), (0, 0));
    }
}

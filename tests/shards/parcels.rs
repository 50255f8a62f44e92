//! Parcels that no sound shard would send.

use std::time::Duration;

use bytes::Bytes;
use culex::codec::Property::MessageExpiry;

use crate::cluster::Cluster;
use crate::support::*;

/// Two shards, of which the second has subscribers of each kind.
fn pair() -> Cluster {
    let cluster = Cluster::with(2, |settings| {
        settings.sys_interval = Some(Duration::from_secs(1));
        (settings.global_max_clients, settings.global_max_connections) = (Some(99), Some(99));
    });
    cluster.subscribed(cluster.resume(1, "reader"), "t", 2);
    cluster.subscribed(cluster.resume(1, "member"), "$share/crew/t", 2);
    cluster.take_received(1);
    cluster
}

/// What the second shard of a [`pair`] is sent, with every kind of frame and of crossing.
fn sound_parcels() -> Vec<Bytes> {
    let cluster = pair();
    cluster.subscribed(cluster.connect(0, "reader"), "u/+", 1);
    cluster.subscribed(cluster.connect(0, "member"), "$share/crew/u", 1).disconnect();
    for qos in 0..3 {
        let message = msg("t", "x").qos(qos);
        cluster.publish(0, [message.clone().with(MessageExpiry(9)), message.retained()]);
    }
    cluster.wait(2);
    cluster.take_received(1)
}

fn take(net: &Net, parcel: impl Into<Bytes>) -> bool {
    net.operate(|broker| broker.take_parcel(&parcel.into()))
}

#[test]
fn a_parcel_of_another_format_or_from_no_peer_is_refused() {
    let cluster = pair();
    for parcel in [&[][..], &[1], &[2, 0], &[1, 1], &[1, 2], &[1, 64]] {
        assert!(!take(&cluster[1], parcel), "{parcel:?}");
    }
    assert!(take(&cluster[1], &[1, 0][..]) && !take(&Net::new(), &[1, 0][..]));
}

#[test]
fn a_shard_serves_its_clients_and_starts_again_after_garbled_parcels() {
    const HUGE: [u8; 10] = [255, 255, 255, 255, 255, 255, 255, 255, 255, 1];
    let parcels = sound_parcels();
    for seed in seeds_or(0..150) {
        let (cluster, mut dice) = (pair(), Dice(seed));
        for parcel in &parcels {
            let mut bytes = parcel.to_vec();
            let at = dice.below(bytes.len());
            match dice.below(8) {
                0 => bytes[at] = dice.below(256) as u8,
                1 => bytes[at] = dice.below(8) as u8,
                2 => drop(bytes.splice(at..=at, HUGE)),
                3 => bytes.truncate(at),
                _ => {}
            }
            take(&cluster[1], bytes);
        }
        cluster[1].wait(3);
        // The figures may say that the cluster is full.
        cluster[1].attempt(&*cluster.id(1, "new"));
        cluster[1].compact();
        cluster.crash(1);
        let reader = cluster.resume(1, "reader");
        assert!(reader.session_present && reader.ping(), "seed {seed}");
    }
}

#[test]
fn a_shard_that_ignores_its_window_is_not_listened_to() {
    let cluster = pair();
    let padding = vec![0; MIB];
    let parcels = (0..100).map(|after| {
        // The first shard's block for messages, at time 0, whose length is 2 to the power of 20.
        Bytes::from([&[1, 0, 1, 0, after, after + 1, 1, 0x80, 0x80, 0x40], &padding[..]].concat())
    });
    let parcels = Vec::from_iter(parcels);
    let kept = cluster[1].operate(|broker| {
        assert!(parcels.iter().all(|parcel| broker.take_parcel(parcel)));
        parcels.iter().filter(|parcel| !parcel.is_unique()).count()
    });
    assert!((4..=9).contains(&kept), "{kept}");
}

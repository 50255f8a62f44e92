//! State into a cluster and out of it, and the size of its streams.

use std::process::Command;

use rustix::process::Signal;

use crate::admin::{add_user, logs_in};
use crate::lab::*;
use crate::support::admin::{AdminBroker, LISTENERS};
use crate::support::peer::Peer;
use crate::support::program::{PROGRAM, Site, feed};
use crate::support::socket::dial;
use crate::support::wait::eventually;
use crate::support::*;

const USERS: &str = "users_file users.json";

fn reader(node: &AdminBroker) -> Peer {
    Peer::on(dial(mqtt(node))).greet(hello("reader").persistent()).unwrap()
}

fn send(node: &AdminBroker, numbers: std::ops::Range<usize>) {
    let mut writer = Peer::on(dial(mqtt(node))).greet("writer").unwrap();
    let messages = numbers.clone().map(|number| msg("t", format!("{number:<1000}")).qos(1));
    assert_eq!(writer.publish_all(messages), numbers.len());
}

#[track_caller]
fn assert_queued(node: &AdminBroker, numbers: std::ops::Range<usize>) {
    let queued = reader(node).take(numbers.len());
    assert!(queued.iter().map(|it| library::number(&it.payload)).eq(numbers));
}

/// Lets anonymous clients use every topic, though there are users.
fn open_site(site: Site) -> Site {
    site.write("acl", "topic readwrite #");
    site
}

#[test]
#[ignore = "needs nats-server"]
fn a_single_brokers_state_goes_in_and_a_backup_brings_it_out() {
    let lines = format!("{USERS}\nacl_file acl\n");
    let single_site = || open_site(Site::new(&format!("{LISTENERS}{lines}persistence true")));
    let mut single = AdminBroker::on(single_site());
    let first = add_user(&single, "first");
    reader(&single).subscribed("t", 1).leave();
    send(&single, 0..6000);

    let engine = Engine::bare(Site::new(""), "");
    let [store, users] = ["mosquitto.db.culex", "users.json"].map(|it| single.site.path(it));
    let flags = ["--from", store.to_str().unwrap(), "--users", users.to_str().unwrap()];
    engine.create(&flags).fails(1, "another broker is using it");
    single.culex.signal(Signal::TERM);
    single.culex.child.wait().unwrap();
    engine.create(&flags).ok();
    engine.create(&[]).fails(1, "exists already");
    engine.create(&["--if-missing"]).ok();

    let node = ready(AdminBroker::on(open_site(engine.site(&lines))));
    assert!(logs_in(&node, "first", &first));
    let second = add_user(&node, "second");
    send(&node, 6000..7000);

    let site = single_site();
    let mut backup = Command::new(PROGRAM);
    backup.current_dir(node.site.path("")).args(["store", "backup", "-c", "FILE", "-o"]);
    feed(backup.arg(site.path("mosquitto.db.culex")), "").ok();
    std::fs::rename(site.path("mosquitto.db.culex/users.json"), site.path("users.json")).unwrap();
    site.write("FILE", &format!("user root\n{LISTENERS}{lines}persistence true"));
    let single = AdminBroker::on(site);
    assert!(logs_in(&single, "first", &first) && logs_in(&single, "second", &second));
    assert_queued(&single, 0..7000);
    assert_queued(&node, 0..7000);
}

#[test]
#[ignore = "needs nats-server"]
fn the_streams_stay_short_and_a_new_node_rebuilds_from_a_base() {
    let (engine, lines) =
        (Engine::new(), format!("{USERS}\nacl_file acl\ncluster_checkpoint_size 256K"));
    let mut owner = ready(AdminBroker::on(open_site(engine.site(&lines))));
    let password = add_user(&owner, "early");
    let mut live = reader(&owner).subscribed("t", 1);
    for round in 0..100 {
        send(&owner, 100 * round..100 * (round + 1));
        live.take(100);
    }
    live.ping();
    live.leave();
    send(&owner, 10_000..10_050);
    eventually(|| {
        let streams = &engine.status()["engine"];
        ["journal_bytes", "bases_bytes"].iter().all(|it| streams[it].as_u64() < Some(3_000_000))
    });

    let fresh = ready(AdminBroker::on(open_site(engine.site(&lines))));
    fail_over(&mut owner, Signal::KILL, &fresh);
    assert_queued(&fresh, 10_000..10_050);
    assert!(logs_in(&fresh, "early", &password));
}

#[test]
#[ignore = "needs nats-server"]
fn a_store_from_before_the_cluster_is_left_whole() {
    let (engine, single) = (Engine::new(), format!("{LISTENERS}persistence true"));
    let site = engine.site("");
    let as_node = std::fs::read_to_string(site.path("FILE")).unwrap();
    site.write("FILE", &single);
    let mut broker = AdminBroker::on(site);
    reader(&broker).subscribed("t", 1).leave();
    send(&broker, 0..10);

    broker.site.write("FILE", &as_node);
    broker.start_again();
    assert!(broker.culex.log.contains("holds the state of a single broker"));
    await_owner(&broker);
    assert!(!reader(&broker).resumed);

    broker.site.write("FILE", &single);
    broker.start_again();
    assert_queued(&broker, 0..10);
}

//! A single node's store into a new shard, and out again.

use std::fs;
use std::sync::Arc;

use culex::cluster::shard::{self, Engine, Fault};
use culex::store::Snapshot;
use culex::users::{Document, Documents};

use super::fixture::{describe, engine_with, entries, state_of};
use super::link::{Condition, Link};
use super::lone::LoneNode;
use crate::support::stories::{bulk, list, subscribe_and_leave};
use crate::support::{FIRST_MILLIS, FakeDisk, KIB, Net, Stop, hello, msg};

fn create(engine: &Link, disk: &FakeDisk) -> Result<bool, Fault> {
    let state = Snapshot::read(disk, FIRST_MILLIS).unwrap();
    shard::create(engine, (&state, None), Arc::new(FakeDisk::new(0)))
}

/// Checks that the state is the same in a new shard. Returns a store with what comes out of that.
#[track_caller]
fn pass_through(disk: &FakeDisk, unix_millis: u64) -> FakeDisk {
    let (engine, mut users) = (Link::new(&Arc::default(), 0), Documents::default());
    let whole = Document::Whole(r#"{"clients":[{"username":"ann"}]}"#.into());
    users.push(whole.clone());
    let before = (Snapshot::read(disk, unix_millis).unwrap(), users);
    assert!(shard::create(&engine, (&before.0, Some(&whole)), Arc::new(FakeDisk::new(0))).unwrap());
    let after = state_of(&engine, unix_millis);
    assert_eq!(describe(&after), describe(&before));
    let copy = FakeDisk::new(0);
    after.0.copy_to(&copy).unwrap();
    copy
}

fn fixture(name: &str) -> FakeDisk {
    let (disk, folder) = (FakeDisk::new(0), env!("CARGO_MANIFEST_DIR"));
    for file in fs::read_dir(format!("{folder}/tests/store/fixtures/{name}")).unwrap() {
        let file = file.unwrap();
        disk.put(file.file_name().to_str().unwrap(), &fs::read(file.path()).unwrap());
    }
    disk
}

#[track_caller]
fn assert_drains(disk: &FakeDisk, client_id: &str, count: usize) {
    let net = Net::on(disk, |_| {});
    let reader = net.connect(hello(client_id).persistent());
    net.wait(5);
    assert_eq!(reader.numbers(), list(0..count));
    net.abandon();
}

#[test]
fn a_store_with_long_queues_comes_back_whole() {
    let disk = FakeDisk::new(0);
    let net = Net::on(&disk, |settings| settings.queue_budget = 64 * KIB);
    subscribe_and_leave(&net, "one", "jobs");
    subscribe_and_leave(&net, "other", "jobs");
    let writer = net.connect("writer");
    writer.publish_all(bulk("jobs", 1, 0..700));
    writer.publish(msg("state", "kept").qos(1).retained());
    net.stop(Stop::Orderly);
    net.abandon();
    assert!(disk.files().values().map(Vec::len).sum::<usize>() > 512 * KIB, "too few chunks");
    assert_drains(&pass_through(&disk, FIRST_MILLIS), "other", 700);
}

#[test]
fn the_stores_of_earlier_releases_come_back_whole() {
    pass_through(&fixture("format-1"), 1_790_000_000_000);
    pass_through(&fixture("format-2"), FIRST_MILLIS + 3_600_000);
    assert_drains(&pass_through(&fixture("format-1-backlog"), FIRST_MILLIS), "old", 2000);
}

#[test]
fn a_long_queue_in_format_1_outlasts_an_owner_and_its_checkpoints() {
    let engine = Link::new(&Arc::default(), 0);
    assert!(create(&engine, &fixture("format-1-backlog")).unwrap());
    let created = engine.streams().view(0);
    LoneNode::new(1).run(&engine, 300_000);
    assert!(engine.streams().is_trimmed_past(created));
    let copy = FakeDisk::new(0);
    state_of(&engine, FIRST_MILLIS).0.copy_to(&copy).unwrap();
    assert_drains(&copy, "old", 2000);
}

#[test]
fn a_stream_that_has_entries_is_not_created_again() {
    let engine = engine_with(&entries());
    let before = (engine.last().unwrap().unwrap().position, engine.streams().base_sizes());
    assert!(!create(&engine, &FakeDisk::new(0)).unwrap());
    assert_eq!((engine.last().unwrap().unwrap().position, engine.streams().base_sizes()), before);
}

#[test]
fn a_create_that_loses_a_race_leaves_the_other_state_whole() {
    let (streams, mut losses) = (Arc::default(), 0);
    let (winner, loser) = (Link::new(&streams, 0), Link::new(&streams, 0));
    assert!(create(&winner, &fixture("format-2")).unwrap());
    let before = (describe(&state_of(&winner, FIRST_MILLIS)), winner.streams().base_sizes());
    // A stale read shows the stream as empty, as it is to a create that began at the same time.
    loser.set_condition(Condition::Stale, u64::MAX);
    for _ in 0..8 {
        losses += usize::from(matches!(create(&loser, &FakeDisk::new(0)), Ok(false)));
    }
    assert!(losses > 0 && winner.streams().base_sizes() != before.1, "no base was uploaded");
    assert_eq!(describe(&state_of(&winner, FIRST_MILLIS)), before.0);
}

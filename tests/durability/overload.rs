//! Shares of the disk, and suspension through restarts.

use std::time::Duration;

use culex::codec::ReasonCode::Success;
use culex::codec::Version::V311;

use crate::support::*;
use crate::*;

/// A broker on a disk of 8 MiB, on which the offline session `away` has a full backlog of `a`.
/// With it comes the length of that.
fn with_full_backlog() -> (FakeDisk, Net, usize) {
    let disk = FakeDisk::new(0);
    disk.set_capacity(8 * MIB);
    let net = Net::on(&disk, |settings| settings.queue_budget = 256 * KIB);
    subscribe_and_leave(&net, "away", "a");
    let writer = net.connect(hello("filler").version(V311));
    let queued = fill(&writer, "a");
    writer.hang_up();
    (disk, net, queued)
}

#[test]
fn a_backlog_on_disk_leaves_room_for_a_later_one() {
    let (disk, net, first) = with_full_backlog();
    assert!((MIB..3 * MIB / 2).contains(&size(&disk)), "{}", size(&disk));
    subscribe_and_leave(&net, "later", "b");
    let second = fill(&net.connect(hello("writer").version(V311)), "b");
    assert!((first * 2 / 5..first * 3 / 5).contains(&second), "{first}, then {second}");
}

#[test]
fn a_suspension_and_its_count_survive_any_stop() {
    for how in [Stop::Orderly, Stop::Kill, Stop::PowerCut] {
        let (_, net, queued) = with_full_backlog();
        net.connect("live").subscribed("a", 1);
        net.connect("writer").publish_all(bulk("a", 0..7));
        net.wait(8);
        let before = net.shown("away").missed.unwrap();
        net.restart(how);
        net.compact();
        net.restart(how);
        let shown = net.shown("away");
        let after = shown.missed.unwrap();
        assert_eq!((shown.suspended, shown.queued, net.usage().queued), (true, queued, queued));
        assert_eq!((after.messages, after.first, after.last), (7, before.first, before.last));

        let live = net.connect("live").subscribed("a", 1);
        net.connect("writer").publish(msg("a", "at once").qos(1));
        assert_eq!(live.texts(), ["at once"]);
        let away = resume(&net, "away");
        assert!(away.reason().contains("missed 8 messages"));
        assert_eq!(away.numbers(), list(0..queued));
    }
}

#[test]
fn no_publish_is_acknowledged_before_the_disk_knows_that_it_was_missed() {
    let (_, net, _) = with_full_backlog();
    net.connect("live").subscribed("a", 1);
    let writer = net.connect("writer");
    writer.publish(msg("a", 0).qos(1));
    while writer.receipts().is_empty() {
        net.wait_ms(1);
    }
    net.restart(Stop::PowerCut);
    assert_eq!(net.missed("away"), [("suspended", 1)]);
}

#[test]
fn the_garbage_of_other_traffic_does_not_use_up_the_room() {
    let (_, net, _) = with_full_backlog();
    let (reader, writer) = (resume(&net, "reader").subscribed("b", 1), net.connect("writer"));
    for _ in 0..100 {
        writer.publish_all(bulk("b", 0..200));
        assert_eq!((writer.receipts(), reader.numbers()), (vec![Success; 200], list(0..200)));
        net.wait(1);
    }
}

#[test]
fn many_small_backlogs_leave_room_to_compact_for_a_reader_that_keeps_up() {
    let disk = FakeDisk::new(0);
    disk.set_capacity(8 * MIB);
    let net = Net::on(&disk, |_| {});
    for name in (0..100).map(|number| format!("device{number}")) {
        subscribe_and_leave(&net, &name, &name);
        let writer = net.connect(hello("filler").version(V311));
        fill(&writer, &name);
        writer.hang_up();
    }
    let (reader, writer) = (resume(&net, "reader").subscribed("b", 1), net.connect("writer"));
    for _ in 0..100 {
        writer.publish_all(bulk("b", 0..100));
        net.wait(1);
        assert_eq!((writer.receipts(), reader.numbers()), (vec![Success; 100], list(0..100)));
    }
    assert_eq!((net.log("disk is full"), net.drops()), (vec![], vec![]));
}

#[test]
fn a_forgotten_session_stops_nobody_on_a_disk_that_others_have_filled() {
    let (disk, net) = fresh();
    subscribe_and_leave(&net, "away", "a");
    disk.set_capacity(disk.used() + 20 * KIB);
    fill(&net.connect(hello("filler").version(V311)), "a");
    let live = net.connect("live").subscribed("a", 1);
    net.wait(6);
    assert_eq!((live.messages().len(), net.missed("away")), (1, vec![("suspended", 1)]));
}

#[test]
fn a_disk_that_fails_gets_nobody_suspended() {
    let (disk, net) = fresh();
    subscribe_and_leave(&net, "away", "a");
    net.connect("live").subscribed("a", 1);
    disk.fail(0, usize::MAX);
    let writer = net.connect(hello("writer").version(V311));
    bulk("a", 0..3).for_each(|message| writer.publish(message));
    net.wait(60);
    disk.mend();
    net.wait(2);
    assert_eq!((resume(&net, "away").numbers(), net.drops()), (list(0..3), vec![]));
}

#[test]
fn one_abandoned_session_is_expired_for_the_disk_and_not_the_next_while_that_is_freed() {
    let (_, net, _) = with_full_backlog();
    net.reconfigure(|settings| settings.abandon_after = Some(Duration::from_secs(3600)));
    subscribe_and_leave(&net, "second", "b");
    let writer = net.connect(hello("writer").version(V311));
    fill(&writer, "b");
    writer.hang_up();
    net.wait(4000);
    subscribe_and_leave(&net, "new", "c");
    let writer = net.connect(hello("writer").version(V311));
    fill(&writer, "c");
    net.wait(120);
    let [line] = net.log("abandoned").try_into().unwrap();
    assert!(line.contains("client away"), "{line}");
    assert_eq!(writer.receipts(), [Success]);
}

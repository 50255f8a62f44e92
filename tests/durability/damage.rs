//! Files that are not as they were written.

use std::collections::BTreeMap;

use culex::broker::{DropReason, LossBound, Time};
use culex::store::{BaseWriter, Durability, Stamp, StoreError};

use crate::support::*;
use crate::*;

type Files = BTreeMap<String, Vec<u8>>;

const VALUES: usize = 6;
/// Where a file's header has its format.
const FORMAT: Range<usize> = 12..16;

#[test]
fn a_torn_tail_is_cut_and_is_not_damage() {
    let (disk, net) = fresh();
    let writer = net.connect("writer");
    writer.publish(msg("a", "whole").qos(1).retained());
    let whole = size(&disk);
    writer.publish(msg("b", "torn").qos(1).retained());
    let (name, bytes) = disk.files().pop_first().unwrap();
    for len in whole + 1..bytes.len() {
        let (_, net) = stopped_with(&[(name.clone(), bytes[..len].into())].into());
        net.start().unwrap();
        net.assert_logged("a crash cut short");
        net.connect("writer").publish(msg("c", "later").qos(1).retained());
        net.restart(Stop::PowerCut);
        assert_eq!(retained(&net), ["later", "whole"]);
        assert_eq!(net.log("damaged"), [""; 0]);
        net.abandon();
    }
}

#[test]
fn a_flipped_byte_anywhere_costs_one_frame_at_most_and_is_reported() {
    let files = sample();
    for (name, bytes) in &files {
        for at in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[at] ^= 0xFF;
            let most = if name.ends_with(".base") { 2 } else { 1 };
            assert!(lost_with(&files, name, &damaged) <= most, "byte {at} of {name}");
        }
    }
}

#[test]
fn a_zeroed_file_costs_only_what_it_held() {
    let files = sample();
    for (name, bytes) in &files {
        assert_eq!(lost_with(&files, name, &vec![0; bytes.len()]), 2, "{name}");
    }
}

#[test]
fn a_newer_format_is_refused_untouched() {
    for at in 0..3 {
        let mut files = sample();
        files.values_mut().nth(at).unwrap()[FORMAT].copy_from_slice(&[3, 0, 2, 0]);
        let (disk, net) = stopped_with(&files);
        assert!(matches!(net.start(), Err(StoreError::NewerFormat(3))));
        assert_eq!((disk.files(), disk.wear().steps), (files, 0));
    }
}

#[test]
fn damage_under_a_running_broker_costs_only_the_messages_in_it() {
    let (disk, net) = fresh();
    subscribe_and_leave(&net, "reader", "a");
    let writer = net.connect("writer");
    bulk("a", 0..3).for_each(|message| writer.publish(message));
    net.restart(Stop::Orderly);
    let (name, mut bytes) = disk.files().pop_first().unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    disk.put(&name, &bytes);
    assert_eq!(resume(&net, "reader").numbers(), [0, 2]);
    net.assert_logged("1 messages queued for client reader are lost");
    assert_eq!(net.missed("reader"), [("damaged", 1)]);
    net.compact();
    assert_eq!(disk.files()[&format!("{name}.damaged")], bytes);
}

#[test]
fn the_messages_that_damage_costs_are_counted_wherever_they_were() {
    for (budget, compacts) in [(512 * MIB, false), (512 * MIB, true), (0, false), (0, true)] {
        let (disk, net) = with_budget(budget);
        subscribe_and_leave(&net, "reader", "a");
        let writer = net.connect("writer");
        (0..200).step_by(5).for_each(|start| writer.publish_all(bulk("a", start..start + 5)));
        if compacts {
            net.compact();
        }
        net.stop(Stop::Orderly);
        damage_first_file(&disk);
        net.start().unwrap();
        let reader = resume(&net, "reader");
        net.wait(1);
        let (got, counters) = (reader.numbers(), net.counters());
        assert!(got.is_sorted() && (160..200).contains(&got.len()), "{got:?}");
        let lost = 200 - got.len() as u64;
        assert_eq!((counters.damage_loss, counters.damaged_stretches), (LossBound::UpTo(lost), 1));
        // Only a base keeps a message apart from its place, which then shows whose it was.
        assert_eq!(counters.dropped[DropReason::Damaged], if compacts { lost } else { 0 });
    }
}

#[test]
fn an_impossible_time_does_not_make_every_deadline_due() {
    let (disk, net) = stopped_with(&Files::new());
    let now = Stamp { time: Time::NEVER, unix_millis: FIRST_MILLIS };
    BaseWriter::new(&disk, now).unwrap().finish().unwrap();
    net.start().unwrap();
    let client = net.connect(hello("client").keep_alive(10));
    net.wait(5);
    assert!(client.ping());
}

/// A base and two logs, with two retained messages each.
fn sample() -> Files {
    let (disk, net) = fresh();
    for number in 0..VALUES {
        net.connect("writer").publish(msg(&number.to_string(), number).qos(1).retained());
        match number {
            1 => net.compact(),
            3 | 5 => net.restart(Stop::Orderly),
            _ => {}
        }
    }
    assert_eq!(disk.files().len(), 3);
    disk.files()
}

fn stopped_with(files: &Files) -> (FakeDisk, Net) {
    let disk = FakeDisk::new(0);
    files.iter().for_each(|(name, bytes)| disk.put(name, bytes));
    let net = Net::stopped_on(&disk, Durability::Always, |_| {});
    (disk, net)
}

/// How many values a store loses if one file has these contents. It must start, own up to a loss
/// and keep the file, and be sound from then on.
fn lost_with(files: &Files, name: &str, damaged: &[u8]) -> usize {
    let (disk, net) = stopped_with(files);
    disk.put(name, damaged);
    net.start().unwrap();
    let (values, reports) = (retained(&net), net.log("The store is damaged"));
    if values.len() < VALUES {
        assert!(!reports.is_empty(), "a loss in {name} is not reported");
        assert_eq!(disk.files()[&format!("{name}.damaged")], damaged);
    }
    net.restart(Stop::PowerCut);
    assert_eq!((retained(&net), net.log("The store is damaged")), (values.clone(), reports));
    net.abandon();
    VALUES - values.len()
}

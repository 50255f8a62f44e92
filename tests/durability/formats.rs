//! Going on from a store in each format. The fixtures are never made anew.

use std::fs;

use culex::Durability;

use crate::support::*;
use crate::*;

/// A stopped broker whose disk holds the fixture of this name.
fn stopped_with(fixture: &str) -> (FakeDisk, Net) {
    let (disk, folder) = (FakeDisk::new(0), env!("CARGO_MANIFEST_DIR"));
    for file in fs::read_dir(format!("{folder}/tests/store/fixtures/{fixture}")).unwrap() {
        let file = file.unwrap();
        disk.put(file.file_name().to_str().unwrap(), &fs::read(file.path()).unwrap());
    }
    let net = Net::stopped_on(&disk, Durability::Always, |it| it.queue_budget = 64 * KIB);
    (disk, net)
}

#[test]
fn a_queue_in_format_1_goes_on_into_a_spool_and_through_a_compaction() {
    for compacts in [false, true] {
        let (disk, net) = stopped_with("format-1");
        // Ten days after it was written.
        net.jump_clock(-9_136_000);
        net.start().unwrap();
        net.connect("writer").publish_all(bulk("jobs/new", 0..200));
        if compacts {
            net.compact();
            assert!(disk.files().values().all(|bytes| bytes[12..14] == [2, 0]));
        }
        net.restart(Stop::PowerCut);
        let texts = resume(&net, "keeper").texts();
        let (old, new) = texts.split_at(3);
        assert_eq!(old, ["two", "five", "four"]);
        assert_eq!(new, (0..200).map(|number| number.to_string()).collect::<Vec<_>>());
        assert_eq!(net.log("damaged"), [""; 0]);
        net.abandon();
    }
}

/// A base and a log, each with a part of two spools and of the directory.
#[test]
fn format_2_has_its_spools_misses_and_owners() {
    let (_, net) = stopped_with("format-2");
    net.jump_clock(3600);
    // With its listener gone, only the store says whose a session is.
    net.listen(rules().port(8883));
    net.start().unwrap();
    assert_eq!((net.usage().queued, net.missed("open")), (1000, vec![("expired", 1)]));
    assert!(net.attempt("owned").is_closed());
    let messages = resume(&net, "open").messages();
    let found: Vec<_> = messages.iter().map(|it| (it.text(), it.qos, it.payload.len())).collect();
    let written = |number: usize| {
        (number.to_string(), 1 + u8::from(number.is_multiple_of(3)), 100 + number % 5)
    };
    assert_eq!(found, (0..500).map(written).collect::<Vec<_>>());
    assert_eq!(net.log("damaged"), [""; 0]);
    net.abandon();
}

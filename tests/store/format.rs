//! Stores that earlier releases wrote. Every release must open them, so they are never made anew.

use std::fs;
use std::path::Path;

use culex::codec::AckKind;
use culex::journal::record::{Record, StoredMessage};
use culex::store::{Folder, Snapshot};

use crate::support::peer::Peer;
use crate::support::recorded::brief;
use crate::support::{Got, hello};
use crate::{STORE, site, start};

/// A base and a log, which between them have each type of record.
const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/store/fixtures/format-1");
const WRITTEN: u64 = 1_790_000_000_000;

#[test]
fn format_1_is_read_field_for_field() {
    let snapshot = Snapshot::read(&Folder::open(Path::new(FORMAT_1)).unwrap(), WRITTEN).unwrap();
    assert!(snapshot.damage.is_empty() && snapshot.torn_bytes == 0);
    let mut found = Vec::new();
    let print = |record| {
        found.push(format!("{record:?}\n"));
        Ok(())
    };
    snapshot.read_records(print).unwrap();
    let note = |sequence, message: StoredMessage<'_>| {
        found.push(format!("{sequence}: {message:?}\n"));
        Ok(())
    };
    assert_eq!(snapshot.read_messages(note).unwrap(), 0);
    assert_eq!(found.concat(), include_str!("fixtures/format-1.txt"));
}

#[test]
fn a_broker_starts_from_format_1() {
    let site = site();
    fs::create_dir(site.path(STORE)).unwrap();
    for file in fs::read_dir(FORMAT_1).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), site.path(STORE).join(file.file_name())).unwrap();
    }
    let (_culex, address) = start(&site);

    let mut keeper = Peer::resume(address, "keeper");
    let mut resumed = [(); 4].map(|()| match keeper.next().unwrap() {
        Got::Publish(message) => brief(&message),
        other => format!("{other:?}"),
    });
    resumed.sort();
    assert_eq!(
        resumed,
        [
            &format!("{:?}", Got::ack(AckKind::PubRel, 11)),
            "jobs/flying two 2 dup:12 id:7",
            "jobs/waiting four 1 retain id:7 id:300",
            "work/shared five 1",
        ]
    );
    let mut reader = Peer::connect(address, hello("reader")).unwrap();
    reader.assert_granted("state/#", 1);
    let mut retained = reader.messages().each_ref().map(brief);
    retained.sort();
    assert_eq!(retained, [r"state/kept \x00\xff 1 retain", "state/will gone 1 retain"]);
    assert!(!Peer::connect(address, hello("ended").persistent()).unwrap().resumed);
}

#[test]
fn a_subscription_takes_another_tag_if_it_has_a_name() {
    let fields = b"\x01\x00\x01t\x01\x00\x00\x01\x07\x00";
    for (tag, suffix, expected) in [(6, &b""[..], None), (31, b"\x03log", Some("log"))] {
        let bytes = [&[tag], &fields[..], suffix].concat();
        let record = Record::decode(&mut &*bytes).unwrap();
        assert!(matches!(record, Record::Subscribe { name, .. } if name == expected));
        let mut written = Vec::new();
        record.encode(&mut written);
        assert_eq!(written, bytes);
    }
}

//! Damage to the index of a cache's log. A replay passes over the index, so this shows only when
//! messages are read, and the histories seldom have a log that is long enough to have one.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use culex::broker::Broker;
use culex::store::{Log, Stamp};
use culex::{Durability, Settings};

use crate::support::{FIRST_MILLIS, FakeDisk, MIB, Net, Stop, msg};

/// The lengths of a file's header and of a frame's.
const FILE_HEADER: usize = 16;
const FRAME_HEADER: usize = 44;

/// An open log of retained messages, each of whose index frames has been damaged since.
fn log_with_a_damaged_index() -> (Log, Stamp) {
    let disk = FakeDisk::new(0);
    let net = Net::on(&disk, |_| {});
    let retained = (0..1000)
        .map(|number| msg(&format!("state/{number}"), number).sized(600).qos(1).retained());
    net.connect("writer").publish_all(retained);
    net.stop(Stop::Orderly);
    net.abandon();
    let (log, snapshot) =
        Log::open(Arc::new(disk.clone()), Durability::Always, FIRST_MILLIS).unwrap();
    let (name, mut bytes) = disk.files().pop_first().unwrap();
    let (mut at, mut damaged) = (FILE_HEADER, 0);
    while at < bytes.len() {
        let is_index = bytes[at + 12..at + 20] == [0; 8];
        at +=
            FRAME_HEADER + u32::from_le_bytes(bytes[at + 8..at + 12].try_into().unwrap()) as usize;
        bytes[at - 1] ^= u8::from(is_index);
        damaged += usize::from(is_index);
    }
    assert!(damaged > 0, "the log has no index");
    disk.put(&name, &bytes);
    (log, snapshot.now)
}

#[test]
fn a_broker_is_not_restored_from_what_is_left() {
    let (log, now) = log_with_a_damaged_index();
    let mut broker = Broker::new(Settings::for_memory(2048 * MIB));
    let outcome = log.replay(now).run().unwrap().restore(&mut broker, log.progress());
    assert!(outcome.unwrap_err().to_string().ends_with(".log is damaged"));
}

/// Loads and takeovers read the files while the shard has not yet heard of the failure.
#[test]
fn a_compaction_does_not_put_what_is_left_in_place() {
    let (mut log, now) = log_with_a_damaged_index();
    let (compaction, size) = (log.compact_now(now).unwrap(), log.segment_set().size());
    assert!(compaction.run_whole(&AtomicBool::new(false)).is_err());
    assert_eq!(log.segment_set().size(), size);
}

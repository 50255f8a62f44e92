//! A stream in format 1, which every release must read. The fixture is never made anew.
//!
//! It has three bases, each kind of piece, a release, and at its end the next node's claim.

use std::sync::Arc;

use bytes::Bytes;
use culex::cluster::shard::{self, Engine};
use culex::store::{Disk, Snapshot};
use culex::users::Documents;

use super::link::Link;
use super::lone::LoneNode;
use crate::support::{FIRST_MILLIS, FakeDisk};

const STREAM: &str = include_str!("fixtures/format-1.stream");

/// The words and the bytes of each line that starts with this word.
fn lines(kind: &str) -> impl Iterator<Item = (Vec<&str>, Bytes)> {
    STREAM.lines().filter(move |line| line.starts_with(kind)).map(|line| {
        let (words, hex) = line.rsplit_once(' ').unwrap();
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        (words.split(' ').collect(), (0..hex.len()).step_by(2).map(byte).collect())
    })
}

pub(super) fn entries() -> Vec<Bytes> {
    lines("entry").map(|(_, bytes)| bytes).collect()
}

/// An engine with these entries, and the fixture's chunks.
pub(super) fn engine_with(entries: &[Bytes]) -> Link {
    let engine = Link::new(&Arc::default(), 0);
    for (words, bytes) in lines("chunk") {
        engine.put_chunk(words[1].parse().unwrap(), words[2].parse().unwrap(), bytes).unwrap();
    }
    entries.iter().for_each(|entry| append(&engine, entry.clone()));
    engine
}

pub(super) fn append(engine: &Link, entry: Bytes) {
    let last = engine.last().unwrap().map_or(0, |last| last.position);
    assert!(engine.append(last, entry).unwrap());
}

/// The entry with a change to what its checksum covers, and a checksum that is right again.
pub(super) fn edited(entry: &[u8], change: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut bytes = entry[..entry.len() - 4].to_vec();
    change(&mut bytes);
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes.into()
}

pub(super) fn state_of(engine: &Link, unix_millis: u64) -> (Snapshot, Documents) {
    let scratch: Arc<dyn Disk> = Arc::new(FakeDisk::new(0));
    shard::read_state(engine, &scratch, unix_millis).unwrap()
}

/// Every record and message of a state, and its users, a line each.
pub(super) fn describe((snapshot, users): &(Snapshot, Documents)) -> String {
    let mut lines = Vec::new();
    let records = snapshot.read_records(|record| {
        lines.push(format!("{record:?}\n"));
        Ok(())
    });
    let missing = snapshot.read_messages(|sequence, message| {
        lines.push(format!("{sequence}: {message:?}\n"));
        Ok(())
    });
    assert_eq!((records.unwrap(), missing.unwrap()), ((), 0));
    lines.extend(users.fold().unwrap().map(|whole| format!("{}\n", whole.text().trim_end())));
    lines.concat()
}

#[test]
fn format_1_is_read_from_each_of_its_bases() {
    let entries = entries();
    for length in 1..=entries.len() {
        // The node rebuilds from the latest base that these entries name, and follows the rest.
        let (engine, mut node) = (engine_with(&entries[..length]), LoneNode::follower());
        node.run(&engine, 1);
        entries[length..].iter().for_each(|entry| append(&engine, entry.clone()));
        node.run(&engine, 100);
        assert_eq!(node.shard().position(), (2, entries.len() as u64), "{:?}", node.status());
        assert!(node.shard().users().fold().unwrap().unwrap().text().contains("split"));
    }
    let state = state_of(&engine_with(&entries), FIRST_MILLIS);
    assert_eq!(describe(&state), include_str!("fixtures/format-1.txt"));
}

/// Nodes are upgraded one at a time, so what a release writes must not change either.
#[test]
fn a_claim_is_written_as_in_format_1() {
    let mut entries = entries();
    let (claim, engine) = (entries.pop().unwrap(), engine_with(&entries));
    LoneNode::new(2).run(&engine, 1);
    assert_eq!(engine.read(entries.len() as u64 + 1).unwrap().unwrap().bytes, claim);
}

//! Streams that a node must not go on from.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use culex::cluster::shard::{self, Engine, Role};
use culex::store;

use super::fixture::{append, edited, engine_with, entries};
use super::lone::LoneNode;
use crate::support::{Dice, seeds_or};

/// How many of the fixture's entries name no base but the first.
const EARLY: usize = 4;

fn halted(why: &str) -> (Role, String) {
    (Role::Halted, why.into())
}

#[test]
fn a_newer_format_of_the_stream_or_of_the_store_halts_a_node() {
    let entries = entries();
    for (stream, store) in [(shard::FORMAT + 1, store::FORMAT), (shard::FORMAT, store::FORMAT + 1)]
    {
        let newer =
            edited(&entries[EARLY], |it| it[..2].copy_from_slice(&[stream as u8, store as u8]));
        let (engine, mut running) = (engine_with(&entries[..EARLY]), LoneNode::new(7));
        running.run(&engine, 1);
        append(&engine, newer);
        for mut node in [running, LoneNode::new(8)] {
            node.run(&engine, 5000);
            let why = format!(
                "the stream has format {stream} with store format {store}, which a later release \
                 of culex wrote"
            );
            assert_eq!(node.status(), halted(&why));
        }
        assert_eq!(engine.last().unwrap().unwrap().position, EARLY as u64 + 1);
    }
}

#[test]
fn a_gap_that_no_base_covers_halts_a_node() {
    let (engine, mut node) = (engine_with(&entries()[..EARLY]), LoneNode::new(7));
    engine.trim(3).unwrap();
    node.run(&engine, 10_000);
    assert_eq!(node.status(), halted("the stream is broken at position 1: it is missing"));
    assert_eq!(engine.last().unwrap().unwrap().position, EARLY as u64);
}

#[test]
fn a_gap_that_a_base_covers_has_a_node_rebuild() {
    let entries = entries();
    let (engine, mut node) = (engine_with(&entries[..EARLY]), LoneNode::follower());
    node.run(&engine, 1);
    entries[EARLY..].iter().for_each(|entry| append(&engine, entry.clone()));
    engine.trim(EARLY as u64 + 2).unwrap();
    node.run(&engine, 1000);
    assert_eq!(node.status(), (Role::Follower, String::new()));
    assert_eq!(node.shard().position(), (2, entries.len() as u64));
}

/// An engine that has lost an acknowledged entry can give its position to another.
#[test]
fn a_fork_halts_a_node() {
    let (entries, mut node) = (entries(), LoneNode::follower());
    node.run(&engine_with(&entries[..2]), 1);
    let fork = engine_with(&entries[..1]);
    LoneNode::new(7).run(&fork, 2000);
    node.run(&fork, 1000);
    let why =
        "the stream is broken at position 3: the entry before it is not the one that was read";
    assert_eq!(node.status(), halted(why));
}

#[test]
fn an_entry_with_a_wrong_checksum_halts_a_node() {
    let (mut entries, mut node) = (entries(), LoneNode::follower());
    let mut damaged = entries[2].to_vec();
    damaged[20] ^= 1;
    entries[2] = damaged.into();
    node.run(&engine_with(&entries[..EARLY]), 1000);
    let why = "the stream is broken at position 3: the entry's checksum is wrong";
    assert_eq!(node.status(), halted(why));
}

/// The node follows the entry or rebuilds from it. If it gets past that, it claims the shard,
/// starts a broker and makes a checkpoint.
#[test]
fn every_entry_with_a_right_checksum_is_taken_or_refused_without_a_panic() {
    let (entries, mut roles) = (entries(), Vec::new());
    let seeds = seeds_or(0..600);
    for seed in seeds.clone() {
        let mut dice = Dice(seed);
        let length = 1 + dice.below(entries.len() - 1);
        let garbled = edited(&entries[length], |bytes| {
            (0..dice.pick(&[1, 1, 2, 8])).for_each(|_| garble(bytes, &mut dice));
        });
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let (engine, mut node) = (engine_with(&entries[..length]), LoneNode::follower());
            node.run(&engine, seed % 2);
            append(&engine, garbled);
            node.shard().claim_after(Some(Duration::ZERO));
            node.run(&engine, 12_000);
            node.status().0
        }));
        roles.push(outcome.unwrap_or_else(|_| panic!("seed {seed} fails")));
    }
    let has_both = roles.contains(&Role::Halted) && roles.contains(&Role::Owner);
    assert!(has_both || seeds.count() < 100, "too tame");
}

fn garble(bytes: &mut Vec<u8>, dice: &mut Dice) {
    let at = dice.below(bytes.len() + 1);
    // Most fields are numbers, each of which ends in a byte below 128.
    let end = bytes[at..].iter().position(|&byte| byte < 0x80).map_or(at, |last| at + last + 1);
    let (range, new) = match dice.below(8) {
        0 => (at..bytes.len(), Vec::new()),
        1 => (at..at, (0..dice.below(40)).map(|_| dice.below(256) as u8).collect()),
        2 => (at..end, [&[dice.pick(&[0xFF, 0xFE]); 1][..], &[0xFF; 8], &[1]].concat()),
        3 => (at..end, [&[0xFF; 8][..], &[0x0F]].concat()),
        4 => (at..end, vec![dice.below(4) as u8]),
        _ => (at..bytes.len().min(at + 1), vec![dice.below(256) as u8]),
    };
    bytes.splice(range, new);
}

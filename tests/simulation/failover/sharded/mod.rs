//! Two to six shards, each with two nodes and its own streams, and the parcels between them.

mod cluster;
mod history;
mod network;
mod plan;
mod traffic;

use std::ops::Range;

use self::history::History;
use crate::play_seeds;

/// What even the quick set must come across.
const EXPECTED: [&str; 18] = [
    "parcels lost",
    "parcels repeated",
    "parcels overtaken",
    "parcels from a deposed owner",
    "parcels to a deposed owner",
    "requests to a deposed owner",
    "kills within a job",
    "planned stops",
    "loads from a spool",
    "deliveries to another shard",
    "deliveries through a group",
    "wills delivered",
    "retained deliveries",
    "retained messages agreed on",
    "outages of a shard",
    "messages that expire in an outage",
    "stuck subscribers suspended",
    "restarts of every shard",
];

#[test]
fn every_history_of_several_shards_keeps_every_promise() {
    const QUICK: Range<u64> = 0..100;
    let (seeds, tally) = play_seeds(QUICK, |seed, is_alone| History::new(seed, is_alone).play().0);
    let missing = tally.missing_among(&EXPECTED);
    assert!(seeds != QUICK || missing.is_empty(), "too tame: {missing:?}");
}

#[test]
fn a_history_of_several_shards_replays_exactly() {
    super::check_replay(|seed| History::new(seed, true).play().1);
}

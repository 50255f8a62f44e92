//! Three nodes of a cluster, each with the real shard, broker and cache, on an engine in memory.
//!
//! ```text
//! CARGO_PROFILE_TEST_OPT_LEVEL=2 CULEX_SEEDS=0..50000 cargo test --test simulation
//! failover::every_ -- --nocapture
//! ```
//!
//! For 45 seconds the clients publish and subscribe, while the nodes, their disks and their links
//! to the engine fail. Then the faults end. One seed in 32 has writes larger than an entry.
//!
//! | What must hold | Checked in |
//! |---|---|
//! | Delivery, order, QoS 2 at most once, retained messages and wills | `model` |
//! | A deposed owner acknowledges nothing that it has read since the claim | `client`, `wire` |
//! | No user that was confirmed is lost | `users` |
//! | No node halts | `process` |
//! | The engine alone has the state, even without its latest base | `audit` |
//! | In the end a node serves, and all that the faults left in the engine is trimmed | `history` |
//!
//! To judge a change to the model or to the dice, plant these faults again. The numbers are those
//! of the rules in `culex::cluster::shard`.
//!
//!TABLE

mod audit;
mod client;
mod damage;
mod faults;
mod fixture;
mod history;
mod link;
mod lone;
mod model;
mod node;
mod process;
mod refusals;
mod scene;
mod service;
mod streams;
mod transfer;
mod users;
mod wire;

use std::ops::Range;

use self::history::History;
use crate::play_seeds;

/// What even the quick set must come across.
const EXPECTED: [&str; 22] = [
    "appends that land late",
    "replies lost",
    "stale reads",
    "reads that skip ahead",
    "chunks corrupted",
    "cuts within a batch",
    "cuts within a checkpoint",
    "kills within a job",
    "planned stops",
    "owners deposed",
    "owners that give up",
    "requests to a deposed owner",
    "rebuilds after a fault of the cache",
    "rebuilds after a trim",
    "takeovers that fail",
    "loads",
    "loads from a spool",
    "writes larger than an entry",
    "deliveries owed",
    "retained deliveries",
    "wills delivered",
    "users confirmed",
];

#[test]
fn every_history_of_failovers_keeps_every_promise() {
    const QUICK: Range<u64> = 0..24;
    let (seeds, tally) = play_seeds(QUICK, |seed, is_alone| History::new(seed, is_alone).play().0);
    let missing = tally.missing_among(&EXPECTED);
    assert!(seeds != QUICK || missing.is_empty(), "too tame: {missing:?}");
}

#[test]
fn a_history_of_failovers_replays_exactly() {
    let transcript = |seed| History::new(seed, true).play().1;
    let first: Vec<_> = crate::support::seeds_or(0..3).map(transcript).collect();
    assert!(first.iter().all(|lines| lines.len() > 10) && first[0] != first[1]);
    for (seed, first) in (0..).zip(first) {
        let again = transcript(seed);
        assert_eq!(first.iter().zip(&again).find(|(one, other)| one != other), None, "{seed}");
        assert_eq!(first.len(), again.len());
    }
}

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
//! | Delivery, order, no QoS 2 message twice, retained messages and wills | `model` |
//! | A deposed owner acknowledges nothing that it has read since the claim | `client`, `wire` |
//! | No user that was confirmed is lost | `users` |
//! | No node halts | `process` |
//! | The engine alone has the state, even without its latest base | `audit` |
//! | In the end a node serves, and all that the faults left in the engine is trimmed | `history` |
//!
//! To judge a change to the model or to the dice, plant these faults again. The numbers are those
//! of the rules in `culex::cluster::shard`.
//!
//! | Rule | Fault | First seed that catches it |
//! |---|---|---|
//! | 1 | Appending after the stream's last entry, applied or not | 0 |
//! | 2 | Taking a refusal, or any entry at the position, for success | 0 |
//! | 2 | Going on to other bytes after a timeout | 1 |
//! | 3 | Applying an entry whose append has timed out | 0 |
//! | 3 | Reporting such an entry | 15 |
//! | 4 | Reporting an empty batch without an entry | 1 |
//! | 5 | Checking neither the position nor the predecessor's checksum | 11 |
//! | 6 | Keeping parts into the next epoch, or making a base between two parts | 35 |
//! | 7 | Trimming up to the latest base, or never trimming | 0 |
//! | 7 | Not reading a base back | 7 |
//! | 8 | Salvaging in a replay | 8 |
//! | 8 | Salvaging in a compaction | 15 |
//! | 8 | Not checking the file that a base was uploaded from | 77 |
//! | 8 | Going on after the cache could not be written | 198 |
//! | 8 | Salvaging in a load | 499 |
//! | 9 | Numbering on from what the cache still has | 1003 |
//! | | Not holding back a clean session's CONNACK, in `attach.rs` | 0 |
//! | | Not holding back a SUBACK, an UNSUBACK or a refusal, in `reply.rs` | 1 |
//! | | Not asking for a batch in `Journal::for_ack` | 1 |
//!
//! Three faults need tests of their own. This engine never forks, so it is `refusals` that catches
//! leaving out only the predecessor's checksum. `damage` catches a restore or a compaction that
//! passes over damage to an index.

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
mod sharded;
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
    check_replay(|seed| History::new(seed, true).play().1);
}

/// Checks that a few seeds differ from each other, and that each gives the same transcript again.
fn check_replay(transcript: impl Fn(u64) -> Vec<String>) {
    let first: Vec<_> = crate::support::seeds_or(0..3).map(&transcript).collect();
    assert!(first.iter().all(|lines| lines.len() > 10) && first[0] != first[1]);
    for (seed, first) in (0..).zip(first) {
        let again = transcript(seed);
        assert_eq!(first.iter().zip(&again).find(|(one, other)| one != other), None, "{seed}");
        assert_eq!(first.len(), again.len());
    }
}

//! Two to six shards, each with two nodes and its own streams, and the parcels between them.
//!
//! ```text
//! CARGO_PROFILE_TEST_OPT_LEVEL=2 CULEX_SEEDS=0..50000 cargo test --test simulation
//! sharded::every_ -- --nocapture
//! ```
//!
//! The nodes fail as those of one shard do, and parcels are lost, repeated and delayed. The model
//! is the same. Once the faults have ended, `history` also checks that the shards agree on the
//! retained messages, that nothing is left in a channel, and that neither a stuck subscriber nor a
//! shard that is down delays what does not need it.
//!
//! To judge a change to the model or to the dice, plant these faults again:
//!
//! | Fault | In | First seed that catches it |
//! |---|---|---|
//! | Not asking for a batch | `Journal::for_ack` | 12 |
//! | Sending a second entry while the first has timed out | `Owner::step` | 3 |
//! | Sending a block that is not durable | `fill_window` | 0 |
//! | Sealing the batch before its blocks | `close_blocks` | 23 |
//! | Sealing the batch before its positions | `close_blocks` | 7 |
//! | Leaving the positions out of a batch that is sealed for its size | `close_blocks` | 1667 |
//! | Taking a block after a gap | `Inbox::receive` | 0 |
//! | Reporting a position that is not durable, for messages | `Inbox::status` | 0 |
//! | The same, for filters | `Inbox::status` | 3 |
//! | Not having a SUBSCRIBE wait | `announce`, `is_confirmed` | 3 |
//! | Forgetting a version before the horizon has passed it | `Versions::step` | 0 |
//! | Never storing another shard's retained QoS 0 message | `Versions::step` | 18 |
//! | Not keeping the queue of a group whose members are elsewhere | `PeersImage::holders` | 5 |
//! | Giving a group's messages to a shard that is down | `open_shards` | 11 |
//! | Taking a held channel to delay nobody | `must_wait` | 325 |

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

//! The real core, store and client machines, through seeded histories of faults.
//!
//! ```text
//! CARGO_PROFILE_TEST_OPT_LEVEL=3 CULEX_SEEDS=0..100000 cargo test --test simulation every_seed --
//! --nocapture
//! ```
//!
//! A failure names its seed. A range of one seed, such as `7..8`, prints its transcript.
//!
//! To judge a change to the model or to the dice, plant these faults again:
//!
//! | Fault | First seed that catches it |
//! |---|---|
//! | Acknowledging before the sync, or forgetting a QoS 2 id at a restart | 0 |
//! | Reordering a resend, or a receipt that says "never sent" of a sent message | 0 |
//! | Sending QoS 2 before the sync, or not storing a will | 2 |
//! | Leaking one byte of a budget | 3 |
//! | Skipping the ACL for queued messages | 9 |
//! | Not storing the deletion of a retained message | 32 |
//! | Skipping the ACL for a will | 40 |
//! | Not returning an unacknowledged message to its group | 41 |
//! | A receipt that says "rejected" of a repeated message | 239 |

#[path = "../../tests/support/mod.rs"]
mod support;

mod bridged;
mod cast;
#[cfg(feature = "cluster")]
mod failover;
mod misses;
mod model;
mod moves;
mod tally;
mod transcript;
mod world;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, RefUnwindSafe, catch_unwind};

use self::cast::Setting;
use self::tally::Tally;
use self::world::World;

/// Plays the seeds that `CULEX_SEEDS` names, or else the `quick` ones, and fails if any does.
/// `play` is told whether its seed is the only one. Returns the seeds and their tally.
fn play_seeds(
    quick: Range<u64>,
    play: impl Fn(u64, bool) -> Tally + RefUnwindSafe,
) -> (Range<u64>, Tally) {
    let seeds = support::seeds_or(quick);
    let mut tally = Tally::default();
    let mut fails = |&seed: &u64| {
        let outcome = catch_unwind(|| play(seed, seeds.end - seeds.start == 1));
        outcome
            .map(|counts| tally += counts)
            .inspect_err(|_| println!("seed {seed} fails"))
            .is_err()
    };
    let failures: Vec<_> = seeds.clone().filter(&mut fails).take(20).collect();
    println!("{tally}");
    assert!(failures.is_empty(), "these seeds fail: {failures:?}");
    (seeds, tally)
}

#[test]
fn every_seed_keeps_every_promise() {
    const QUICK: Range<u64> = 0..60;
    let (seeds, tally) =
        play_seeds(QUICK, |seed, is_alone| World::new(Setting::of(seed), is_alone).play().tally);
    assert!(seeds != QUICK || tally.missing().is_empty(), "too tame: {:?}", tally.missing());
}

/// In the first, a member that may not read a stored QoS 2 message passes it to one whose session
/// is not persistent, and the broker is killed. In the second, backlogs are full by turns.
#[test]
fn rare_histories_keep_every_promise() {
    for seed in [65_048, 99_637] {
        assert!(catch_unwind(|| World::new(Setting::of(seed), false).play()).is_ok(), "{seed}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let transcript = |seed| World::new(Setting::of(seed), true).play().transcript;
    let first: Vec<_> = (0..6).map(transcript).collect();
    assert!(first.iter().all(|lines| lines.len() > 100) && first[0] != first[1]);
    for (seed, first) in (0..).zip(first) {
        let again = transcript(seed);
        assert_eq!(first.iter().zip(&again).find(|(one, other)| one != other), None);
        assert_eq!(first.len(), again.len());
    }
}

#[test]
fn a_crash_or_a_failure_at_each_step_of_the_disk_in_turn_breaks_no_promise() {
    let world = || World::new(Setting::short(1), false);
    let steps = world().play().disk_steps;
    assert!(steps > 20, "only {steps} steps");
    for step in 0..steps {
        let (halting, failing) = (world(), world());
        halting.disk.halt(step);
        failing.disk.fail(step, 1);
        for (world, how) in [(halting, "halting"), (failing, "failing")] {
            let outcome = catch_unwind(AssertUnwindSafe(|| world.play()));
            assert!(outcome.is_ok(), "{how} at step {step}");
        }
    }
}

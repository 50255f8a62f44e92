//! Three nodes of a cluster.

mod audit;
mod client;
mod faults;
mod history;
mod link;
mod model;
mod node;
mod process;
mod scene;
mod service;
mod streams;
mod users;
mod wire;

use self::history::History;
use crate::play_seeds;

#[test]
fn every_history_of_failovers_keeps_every_promise() {
    play_seeds(0..32, |seed, is_alone| History::new(seed, is_alone).play().0);
}

#[test]
fn a_history_of_failovers_replays_exactly() {
    let transcript = |seed| History::new(seed, true).play().1;
    for seed in crate::support::seeds_or(0..3) {
        let (first, again) = (transcript(seed), transcript(seed));
        assert_eq!(first.iter().zip(&again).find(|(one, other)| one != other), None, "{seed}");
    }
}

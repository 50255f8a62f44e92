//! Property tests of the codec and the topic trees. Each run draws the same cases.

mod codec;
mod trees;

use proptest::test_runner::{Config, RngSeed};

fn config() -> Config {
    Config {
        cases: 400,
        rng_seed: RngSeed::Fixed(1883),
        failure_persistence: None,
        ..Config::default()
    }
}

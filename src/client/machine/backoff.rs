//! How long to wait before the next attempt.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

/// The wait between attempts. It doubles, and is spread over its upper half so that a fleet does
/// not return all at once.
pub(crate) struct Backoff {
    seed: u64,
    draws: u64,
    failures: u32,
}

impl Backoff {
    pub(crate) fn new(seed: u64) -> Self {
        Self { seed, draws: 0, failures: 0 }
    }

    pub(crate) fn reset(&mut self) {
        self.failures = 0;
    }

    pub(crate) fn next(&mut self, (first, longest): (Duration, Duration)) -> Duration {
        let full =
            first.saturating_mul(2u32.saturating_pow(self.failures).saturating_mul(2)).min(longest);
        (self.failures, self.draws) = (self.failures.saturating_add(1), self.draws + 1);
        let draw = BuildHasherDefault::<DefaultHasher>::new().hash_one((self.seed, self.draws));
        let least = first.max(full / 2).min(full);
        least + (full - least) / 1024 * (draw % 1024) as u32
    }
}

//! How much the histories have tried.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

/// What even the quick set must come across.
const EXPECTED: [&str; 19] = [
    "deliveries owed",
    "deliveries through a group",
    "retained deliveries",
    "wills delivered",
    "receipts: acknowledged",
    "receipts: written",
    "receipts: rejected",
    "receipts: never sent",
    "receipts: unknown",
    "crashes: kill",
    "crashes: power cut",
    "reloads of the ACL",
    "changes of roles",
    "takeovers",
    "moves with a publisher held",
    "dropped: expired",
    "dropped: denied",
    "suspensions",
    "deliveries missed while suspended",
];

#[derive(Default)]
pub(crate) struct Tally(BTreeMap<&'static str, u64>);

impl Tally {
    pub(crate) fn count(&mut self, what: &'static str) {
        self.add(what, 1);
    }

    pub(crate) fn add(&mut self, what: &'static str, count: u64) {
        *self.0.entry(what).or_default() += count;
    }

    pub(crate) fn missing(&self) -> Vec<&str> {
        self.missing_among(&EXPECTED)
    }

    pub(crate) fn missing_among<'a>(&self, expected: &[&'a str]) -> Vec<&'a str> {
        let is_missing = |what: &&str| self.0.get(what).is_none_or(|&it| it == 0);
        expected.iter().copied().filter(is_missing).collect()
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        other.0.into_iter().for_each(|(what, count)| self.add(what, count));
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(what, count)| writeln!(f, "{count:>12} {what}"))
    }
}

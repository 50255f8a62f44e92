//! A bounded table that one noisy client id or address cannot empty of the others.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Bound;

/// A crowd is noisy once it has more than a sixteenth of the table.
const NOISY_PART: usize = 16;

/// Entries that have something in common, such as their address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Crowd(u64);

impl Crowd {
    pub(super) fn of(what: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        what.hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// Up to `MOST` entries, each in two different crowds. Room is made at the cost of the largest
/// crowd if that is noisy, and otherwise of the entry that was written longest ago.
pub(super) struct Ledger<K, V, const MOST: usize> {
    entries: BTreeMap<K, Slot<V>>,
    /// The keys by their serial numbers, which rise with each write.
    by_age: BTreeMap<u64, K>,
    members: BTreeSet<(Crowd, u64)>,
    /// `sizes` and `by_size` hold the same pairs, and no crowd that is empty.
    sizes: BTreeMap<Crowd, usize>,
    by_size: BTreeSet<(usize, Crowd)>,
    serial: u64,
    forgotten: u64,
}

struct Slot<V> {
    value: V,
    serial: u64,
    crowds: [Crowd; 2],
}

impl<K: Clone + Ord, V, const MOST: usize> Ledger<K, V, MOST> {
    /// Writes an entry, given what it has held so far.
    pub(super) fn write(&mut self, key: K, change: impl FnOnce(Option<V>) -> (V, [Crowd; 2])) {
        let (value, crowds) = change(self.remove(&key));
        if self.entries.len() >= MOST
            && let Some(first) = self.first_to_go().cloned()
        {
            self.remove(&first);
            self.forgotten += 1;
        }
        self.serial += 1;
        for crowd in crowds {
            self.members.insert((crowd, self.serial));
            self.resize(crowd, |size| size + 1);
        }
        self.by_age.insert(self.serial, key.clone());
        self.entries.insert(key, Slot { value, serial: self.serial, crowds });
    }

    /// The entries from `start` on, in the order of their keys.
    pub(super) fn from(&self, start: Bound<K>) -> impl Iterator<Item = (&K, &V)> {
        self.entries.range((start, Bound::Unbounded)).map(|(key, slot)| (key, &slot.value))
    }

    /// As [`from`](Self::from), for changes that do not make an entry younger.
    pub(super) fn amend_from(&mut self, start: K) -> impl Iterator<Item = (&K, &mut V)> {
        self.entries.range_mut(start..).map(|(key, slot)| (key, &mut slot.value))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// How many entries have made room for others.
    pub(super) fn forgotten(&self) -> u64 {
        self.forgotten
    }

    fn first_to_go(&self) -> Option<&K> {
        match *self.by_size.last()? {
            (size, crowd) if size > MOST / NOISY_PART => {
                self.by_age.get(&self.members.range((crowd, 0)..).next()?.1)
            }
            _ => self.by_age.values().next(),
        }
    }

    fn remove(&mut self, key: &K) -> Option<V> {
        let Slot { value, serial, crowds } = self.entries.remove(key)?;
        self.by_age.remove(&serial);
        for crowd in crowds {
            self.members.remove(&(crowd, serial));
            self.resize(crowd, |size| size - 1);
        }
        Some(value)
    }

    fn resize(&mut self, crowd: Crowd, change: fn(usize) -> usize) {
        let old = self.sizes.remove(&crowd).unwrap_or(0);
        self.by_size.remove(&(old, crowd));
        if let new @ 1.. = change(old) {
            self.sizes.insert(crowd, new);
            self.by_size.insert((new, crowd));
        }
    }
}

impl<K, V, const MOST: usize> Default for Ledger<K, V, MOST> {
    fn default() -> Self {
        let (entries, by_age, members, sizes, by_size) = Default::default();
        Self { entries, by_age, members, sizes, by_size, serial: 0, forgotten: 0 }
    }
}

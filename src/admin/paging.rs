//! Filling a page of a listing from the slices that a loop gives.

use serde::{Deserialize, Serialize};

use crate::broker::ops::Page;

/// A page ends early once it holds about this much text.
const PAGE_BYTES: usize = 4 << 20;

/// How many items a page may have.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "usize")]
pub(super) struct PageLimit(pub(super) usize);

impl Default for PageLimit {
    fn default() -> Self {
        Self(100)
    }
}

impl TryFrom<usize> for PageLimit {
    type Error = &'static str;

    fn try_from(limit: usize) -> Result<Self, Self::Error> {
        (1..=1000).contains(&limit).then_some(Self(limit)).ok_or("it must be from 1 to 1000")
    }
}

/// How much one shard is to put in a page.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub(super) struct Room {
    items: usize,
    bytes: usize,
}

impl Room {
    pub(super) fn whole(PageLimit(items): PageLimit) -> Self {
        Self { items, bytes: PAGE_BYTES }
    }

    /// The room for each of several shards among which the items are spread by a hash. Twice the
    /// average nearly always fills the page, and keeps its cost from growing with the shards.
    pub(super) fn shared_by(shards: usize, PageLimit(items): PageLimit) -> Self {
        Self { items: items.min(2 * items / shards + 16), bytes: PAGE_BYTES / shards }
    }

    /// How many more items fit.
    pub(super) fn left<T, P>(self, page: &Page<T, P>) -> usize {
        self.items - page.items.len()
    }

    /// Adds a slice to a page, and returns whether that is now complete.
    pub(super) fn add<T, P>(
        self,
        slice: Page<T, P>,
        page: &mut Page<T, P>,
        size: fn(&T) -> usize,
    ) -> bool {
        page.items.extend(slice.items);
        page.next = slice.next;
        page.next.is_none()
            || page.items.len() >= self.items
            || page.items.iter().map(size).sum::<usize>() >= self.bytes
    }
}

//! Filling a page of a listing from the slices that a loop gives.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::error::ApiError;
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

impl PageLimit {
    /// Makes one page of the shards' pages, whose items each come with their place. It ends where
    /// the first shard has stopped, since that one may have more beyond there.
    pub(super) fn merge<P: Clone, T>(
        self,
        pages: Vec<Page<(P, T), P>>,
        compare: impl Fn(&P, &P) -> Ordering,
    ) -> Page<T, P> {
        let mut next = pages.iter().filter_map(|page| page.next.clone()).min_by(&compare);
        let mut items = Vec::from_iter(pages.into_iter().flat_map(|page| page.items));
        items.retain(|(place, _)| next.as_ref().is_none_or(|end| compare(place, end).is_le()));
        items.sort_by(|a, b| compare(&a.0, &b.0));
        if items.len() > self.0 {
            items.truncate(self.0);
            next = items.last().map(|(place, _)| place.clone());
        }
        Page { items: items.into_iter().map(|(_, item)| item).collect(), next }
    }
}

/// A place in a ranking: a rank, and what parts the items that have the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub(super) struct Place<T>(pub(super) u64, pub(super) T);

impl<T: fmt::Display> fmt::Display for Place<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}.{}", self.0, self.1)
    }
}

impl<T: FromStr> FromStr for Place<T> {
    type Err = ApiError;

    fn from_str(text: &str) -> Result<Self, ApiError> {
        let place = text.split_once('.').and_then(|(rank, rest)| {
            Some(Self(u64::from_str_radix(rank, 16).ok()?, rest.parse().ok()?))
        });
        place.ok_or_else(|| ApiError::invalid("`after` must be the `next` of the page before"))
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

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(pages: &[(&str, Option<&str>)], limit: usize) -> (String, Option<String>) {
        let page = |&(ids, next): &(&str, Option<&str>)| Page {
            items: ids.chars().map(|id| (id.to_string(), id)).collect(),
            next: next.map(String::from),
        };
        let Page { items, next } =
            PageLimit(limit).merge(pages.iter().map(page).collect(), String::cmp);
        (items.into_iter().collect(), next)
    }

    #[test]
    fn a_merged_page_passes_over_no_id_that_a_shard_has_yet_to_give() {
        assert_eq!(merged(&[("ad", None), ("bc", None)], 4), ("abcd".into(), None));
        assert_eq!(merged(&[("ad", None), ("bc", None)], 3), ("abc".into(), Some("c".into())));
        assert_eq!(merged(&[("az", None), ("b", Some("m"))], 9), ("ab".into(), Some("m".into())));
    }
}

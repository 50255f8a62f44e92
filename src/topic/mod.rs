//! Topic names and filters, and the arena trees that match one kind against many of the other.
//!
//! [`FilterTree`] holds filters and answers "which match this name?". [`NameTree`] holds names
//! and answers "which match this filter?", a few at a time. Both are loops over integer ids.

mod edges;
mod filter_tree;
mod level;
mod memo;
mod name;
mod name_tree;
mod nodes;

pub use filter_tree::FilterTree;
pub use name::{Subscription, TopicError, TopicFilter, TopicName};
pub use name_tree::{Cursor, NameTree, Step};

use crate::arena::Id;

/// Whether a filter matches a name, where neither has been checked. Invalid text matches nothing.
pub(crate) fn text_matches(filter: &str, name: &str) -> bool {
    let (filter, name) = (TopicFilter::new(filter.as_bytes()), TopicName::new(name.as_bytes()));
    matches!((filter, name), (Ok(filter), Ok(name)) if filter.matches(name))
}

/// Identifies a filter in a [`FilterTree`], until the filter is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FilterId(Id<()>);

impl FilterId {
    pub(crate) fn index(self) -> usize {
        self.0.index()
    }

    pub(crate) const MIN: Self = Self(Id::MIN);
    pub(crate) const MAX: Self = Self(Id::MAX);
}

//! Typed integer ids, and the paged slab that they index.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

use slab::Slab;

const PAGE: usize = 1024;
/// An arena with no more values than this takes less than a page.
const SMALL: usize = 64;

/// A slab in pages, so that growing moves nothing and an emptied page gives its memory back.
///
/// New values go to the lowest page with room, which lets the high pages drain after a burst.
/// The ids are `Id<Tag>`, so that they can be named where `T` is not known.
pub(crate) struct Arena<T, Tag = T> {
    pages: Vec<Slab<T>>,
    /// The pages that hold fewer than `PAGE` values.
    open: BTreeSet<usize>,
    len: usize,
    tag: PhantomData<fn() -> Tag>,
}

impl<T, Tag> Arena<T, Tag> {
    pub(crate) fn insert(&mut self, value: T) -> Id<Tag> {
        self.insert_with(|_| value)
    }

    /// Inserts a value that needs to know its own id.
    pub(crate) fn insert_with(&mut self, make: impl FnOnce(Id<Tag>) -> T) -> Id<Tag> {
        let number = self.open.first().copied().unwrap_or_else(|| {
            self.open.insert(self.pages.len());
            self.pages.push(Slab::new());
            self.pages.len() - 1
        });
        let page = &mut self.pages[number];
        // Growing by steps would leave each smaller copy of the page with the allocator.
        if page.len() == page.capacity() && (number > 0 || page.len() >= SMALL) {
            page.reserve_exact(PAGE - page.len());
        }
        let id = Id::at(number * PAGE + page.vacant_key());
        page.insert(make(id));
        if page.len() == PAGE {
            self.open.remove(&number);
        }
        self.len += 1;
        id
    }

    /// The id that the next value will get.
    pub(crate) fn vacant_id(&self) -> Id<Tag> {
        let open = self.open.first().map(|&number| number * PAGE + self.pages[number].vacant_key());
        Id::at(open.unwrap_or(self.index_limit()))
    }

    /// Every id's index is less than this.
    pub(crate) fn index_limit(&self) -> usize {
        self.pages.len() * PAGE
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.pages.iter_mut().flatten().map(|(_, value)| value)
    }

    pub(crate) fn remove(&mut self, id: Id<Tag>) -> T {
        let number = id.index() / PAGE;
        let page = &mut self.pages[number];
        if page.len() == PAGE {
            self.open.insert(number);
        }
        let value = page.remove(id.index() % PAGE);
        // The first page stays, or one value that comes and goes would allocate each time.
        if page.is_empty() && number > 0 {
            *page = Slab::new();
        }
        self.len -= 1;
        value
    }

    #[inline]
    pub(crate) fn get(&self, id: Id<Tag>) -> Option<&T> {
        self.pages.get(id.index() / PAGE)?.get(id.index() % PAGE)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: Id<Tag>) -> Option<&mut T> {
        self.pages.get_mut(id.index() / PAGE)?.get_mut(id.index() % PAGE)
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Id<Tag>, &T)> {
        self.from(0)
    }

    /// The values whose ids have this index or a higher one.
    pub(crate) fn from(&self, index: usize) -> impl Iterator<Item = (Id<Tag>, &T)> {
        let pages = (index / PAGE..self.pages.len()).filter_map(|number| self.page(number));
        pages.flatten().skip_while(move |(id, _)| id.index() < index)
    }

    /// The values on one page, for a walk that is spread over many turns. `None` past the end.
    pub(crate) fn page(&self, number: usize) -> Option<impl Iterator<Item = (Id<Tag>, &T)>> {
        let page = self.pages.get(number)?;
        Some(page.iter().map(move |(slot, value)| (Id::at(number * PAGE + slot), value)))
    }
}

impl<T, Tag> Default for Arena<T, Tag> {
    fn default() -> Self {
        Self { pages: Vec::new(), open: BTreeSet::new(), len: 0, tag: PhantomData }
    }
}

impl<T, Tag> Index<Id<Tag>> for Arena<T, Tag> {
    type Output = T;

    #[inline]
    fn index(&self, id: Id<Tag>) -> &T {
        self.get(id).expect("an id is not used after its removal")
    }
}

impl<T, Tag> IndexMut<Id<Tag>> for Arena<T, Tag> {
    #[inline]
    fn index_mut(&mut self, id: Id<Tag>) -> &mut T {
        self.get_mut(id).expect("an id is not used after its removal")
    }
}

/// The index of a `T` in its arena. An id is reused after its value is removed.
pub(crate) struct Id<T>(NonZeroU32, PhantomData<fn() -> T>);

impl<T> Id<T> {
    pub(crate) const MIN: Self = Self(NonZeroU32::MIN, PhantomData);
    pub(crate) const MAX: Self = Self(NonZeroU32::MAX, PhantomData);
    /// Like [`MAX`](Self::MAX), an id that no value ever gets.
    pub(crate) const BELOW_MAX: Self = Self(NonZeroU32::new(u32::MAX - 1).unwrap(), PhantomData);

    #[inline]
    pub(crate) fn at(index: usize) -> Self {
        let number = u32::try_from(index + 1).ok().and_then(NonZeroU32::new);
        Self(number.expect("the budgets run out before 32-bit ids do"), PhantomData)
    }

    /// The same id under another type, for a holder that should not be generic over `T`.
    #[inline]
    pub(crate) fn cast<U>(self) -> Id<U> {
        Id(self.0, PhantomData)
    }

    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

// These traits are written out, because deriving them would demand the same traits of `T`.

impl<T> Clone for Id<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Id<T> {}

impl<T> PartialEq for Id<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Id<T> {}

impl<T> PartialOrd for Id<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> Ord for Id<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

impl<T> Hash for Id<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<T> fmt::Debug for Id<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}", self.index())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn emptied_pages_are_released_and_low_ids_are_reused_first() {
        let mut arena = Arena::<usize>::default();
        let ids: Vec<_> = (0..3 * PAGE).map(|n| arena.insert(n)).collect();
        for &id in &ids[1..3 * PAGE - 1] {
            assert_eq!(arena.remove(id), id.index());
        }
        assert_eq!(arena.pages[1].capacity(), 0);
        assert_eq!(arena.iter().map(|(_, &n)| n).collect::<Vec<_>>(), [0, 3 * PAGE - 1]);
        assert!(arena.insert(7).index() < PAGE);
        assert_eq!(arena.len(), 3);
    }
}

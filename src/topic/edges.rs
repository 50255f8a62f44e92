//! The edges of a tree, in hash tables that stay small enough to grow within one turn.

use hashbrown::HashTable;

/// One table serves up to this many edges, which is the most that 32,768 buckets hold.
const SPLIT_AT: usize = 28 * 1024;
/// The shards become one table again below this many edges.
const JOIN_AT: usize = SPLIT_AT / 8;
/// The top byte of a hash picks the shard.
const SHARDS: usize = 256;

/// A set of ids, each found by a hash that the caller supplies.
///
/// A table moves all its entries when it doubles, and the loop waits for that. So a large set is
/// cut into shards, each of which doubles by itself.
pub(super) struct Edges<I> {
    /// There is one table, or [`SHARDS`]. An entry keeps its hash, so moving it touches no node.
    tables: Box<[HashTable<(u32, I)>]>,
    len: usize,
}

impl<I: Copy + Eq> Edges<I> {
    pub(super) fn new() -> Self {
        Self { tables: Box::new([HashTable::new()]), len: 0 }
    }

    #[inline(always)]
    pub(super) fn find(&self, hash: u32, is_it: impl Fn(I) -> bool) -> Option<I> {
        let table = self.tables.get(self.shard(hash))?;
        table.find(widen(hash), |&(other, id)| other == hash && is_it(id)).map(|&(_, id)| id)
    }

    /// Adds an id that is not in the set.
    pub(super) fn insert(&mut self, hash: u32, id: I) {
        if self.len == SPLIT_AT && self.tables.len() == 1 {
            self.redistribute(SHARDS);
        }
        self.place(hash, id);
        self.len += 1;
    }

    pub(super) fn remove(&mut self, hash: u32, id: I) {
        let table = &mut self.tables[self.shard(hash)];
        let Ok(edge) = table.find_entry(widen(hash), |&(_, other)| other == id) else { return };
        edge.remove();
        if table.num_buckets() > 1024.max(table.len() * 16) {
            table.shrink_to(table.len() * 2, |&(hash, _)| widen(hash));
        }
        self.len -= 1;
        if self.len == JOIN_AT && self.tables.len() > 1 {
            self.redistribute(1);
        }
    }

    #[inline(always)]
    fn shard(&self, hash: u32) -> usize {
        (hash >> 24) as usize & self.tables.len().wrapping_sub(1)
    }

    fn place(&mut self, hash: u32, id: I) {
        let table = &mut self.tables[self.shard(hash)];
        table.insert_unique(widen(hash), (hash, id), |&(hash, _)| widen(hash));
    }

    #[cold]
    fn redistribute(&mut self, count: usize) {
        let tables = (0..count).map(|_| HashTable::with_capacity(self.len / count)).collect();
        let old = std::mem::replace(&mut self.tables, tables);
        old.into_iter().flatten().for_each(|(hash, id)| self.place(hash, id));
    }
}

/// A table takes a bucket from the low bits of a hash, and a tag from the top seven. The tag must
/// not come from the byte that picks the shard, which all of a shard's entries have in common.
#[inline(always)]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 40 | u64::from(hash)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_table_grows_large_and_every_edge_outlives_the_split_and_the_join() {
        const COUNT: u32 = 300_000;
        // Each hash is shared by two ids.
        let hash = |id: u32| (id / 2).wrapping_mul(0x9E37_79B9);
        let has = |edges: &Edges<u32>, id| edges.find(hash(id), |it| it == id).is_some();
        let mut edges = Edges::new();
        (0..COUNT).for_each(|id| edges.insert(hash(id), id));
        assert!(edges.tables.iter().all(|table| table.len() < 2 * COUNT as usize / SHARDS));
        assert!((0..COUNT).all(|id| has(&edges, id)));

        (0..COUNT).filter(|id| id % 1000 != 0).for_each(|id| edges.remove(hash(id), id));
        assert!((0..COUNT).all(|id| has(&edges, id) == (id % 1000 == 0)));
        assert!(matches!(&*edges.tables, [table] if table.num_buckets() <= 16 * table.len()));
    }
}

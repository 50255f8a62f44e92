//! The blocks of the open batch.
//!
//! All that is in one block goes to the same shards, so a block is sent as it is stored, and no
//! shard's backlog holds another's messages. No two open blocks share a shard, which keeps the
//! order on each channel.

use super::wire::Crossing;
use crate::shards::{ChannelKind, ShardSet};

/// A message is copied for each of its shards while the copies take no more than this. That costs
/// less than closing the blocks that are open for them.
const CHEAP_COPIES: usize = 512;

#[derive(Default)]
pub(crate) struct OpenBlocks {
    /// In the order of closing.
    closed: Vec<Block>,
    open: Vec<Block>,
    /// A batch has one block of filters, so the first block that is numbered after a filter's
    /// announcement is the one that has it.
    filters: Vec<u8>,
    scratch: Vec<u8>,
}

struct Block {
    to: ShardSet,
    bytes: Vec<u8>,
}

impl OpenBlocks {
    /// Adds something for these shards, and returns how many bytes that has taken.
    #[inline]
    pub(crate) fn push(&mut self, to: ShardSet, crossing: &Crossing<'_>) -> usize {
        if let Some(block) = self.open.iter_mut().find(|block| block.to == to) {
            let before = block.bytes.len();
            crossing.encode(&mut block.bytes);
            return block.bytes.len() - before;
        }
        let mut bytes = std::mem::take(&mut self.scratch);
        crossing.encode(&mut bytes);
        let is_alone = |shard| self.open.iter().any(|block| block.to == ShardSet::from(shard));
        let (size, copies) = (bytes.len(), bytes.len() * to.len());
        if copies > CHEAP_COPIES || !to.iter().any(is_alone) {
            self.begin(Block { to, bytes });
            return size;
        }
        for to in to.iter().map(ShardSet::from) {
            match self.open.iter_mut().find(|block| block.to == to) {
                Some(block) => block.bytes.extend_from_slice(&bytes),
                None => self.begin(Block { to, bytes: bytes.clone() }),
            }
        }
        bytes.clear();
        self.scratch = bytes;
        copies
    }

    fn begin(&mut self, block: Block) {
        self.closed.extend(self.open.extract_if(.., |open| !open.to.among(block.to).is_empty()));
        self.open.push(block);
    }

    /// Adds an announcement or a withdrawal, and returns its size.
    pub(crate) fn push_filter(&mut self, crossing: &Crossing<'_>) -> usize {
        let before = self.filters.len();
        crossing.encode(&mut self.filters);
        self.filters.len() - before
    }

    /// Takes every block, in order. That of the filters is for all `peers`.
    pub(crate) fn take(&mut self, peers: ShardSet) -> Vec<(ChannelKind, ShardSet, Vec<u8>)> {
        let messages = self.closed.drain(..).chain(self.open.drain(..));
        let messages = messages.map(|Block { to, bytes }| (ChannelKind::Messages, to, bytes));
        let filters = Some(std::mem::take(&mut self.filters)).filter(|bytes| !bytes.is_empty());
        filters.map(|it| (ChannelKind::Filters, peers, it)).into_iter().chain(messages).collect()
    }
}

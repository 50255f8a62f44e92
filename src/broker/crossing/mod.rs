//! What passes between the shards of a cluster. `docs/shards.md` has the reasoning.
//!
//! A shard gathers [`Crossing`]s in blocks. A block is stored as one message, and queued for each
//! shard that it is for. The channel between two shards may lose, repeat, delay and reorder
//! frames, and a deposed owner may go on using it. Safety rests on these rules:
//!
//! 1. A block is stored in the same batch as all else that its messages brought about.
//! 2. Only a durable block is sent.
//! 3. A block is taken only right after the one that it names as its predecessor.
//! 4. How far a shard has taken is stored in the same batch as what it has routed.
//! 5. Only a durable position is reported, and only that lets the sender free a block.
//! 6. A SUBSCRIBE is acted on only once every other shard has stored its filters.

mod blocks;
mod inbox;
mod lossy;
mod wire;

pub(super) use self::blocks::OpenBlocks;
pub(super) use self::inbox::{Inbox, Unread};
pub(super) use self::lossy::{LossyInbox, LossyOutbox};
pub(crate) use self::wire::Crossing;
pub(super) use self::wire::{Frame, begin_parcel, open_parcel};

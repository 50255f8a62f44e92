//! Failover.
#[cfg(feature = "cluster")]
pub mod shard;

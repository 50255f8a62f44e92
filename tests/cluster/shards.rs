//! Clients of a cluster with several shards.

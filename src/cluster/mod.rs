//! Sharing the shards out among machines, and failover. `docs/cluster.md` has the guarantee and the set-up.
//!
//! ```text
//!        a shard's owner                           its standby
//! clients → broker → shard ⇄ NATS JetStream ⇄ shard      ← clients
//!              ↑___________________ tunnel _______________│
//! ```
//!
//! | Folder | What it has |
//! |---|---|
//! | `shard` | The stream's entries, and the rules for following, claiming and owning it, with no I/O |
//! | `nats` | The engine: JetStream's API, and the checks of its servers and streams |
//! | `tunnel` | The connections by which a node forwards clients, requests and parcels to another |
//! | `node` | The threads that run the above, what the nodes tell each other, and where each shard goes |

#[cfg(feature = "cluster")]
pub(crate) mod nats;
#[cfg(feature = "cluster")]
pub(crate) mod node;
mod settings;
#[cfg(feature = "cluster")]
pub mod shard;
#[cfg(feature = "cluster")]
pub(crate) mod tunnel;

pub(crate) use self::settings::{Cluster, ClusterName, EngineSettings, EngineUrls, NodeAddress};

//! Failover between machines. `docs/cluster.md` has the guarantee and the set-up.
//!
//! ```text
//!           the owner                               a follower
//! clients → broker → shard ⇄ NATS JetStream ⇄ shard      ← clients
//!              ↑___________________ tunnel _______________│
//! ```
//!
//! | Folder | What it has |
//! |---|---|
//! | `shard` | The stream's entries, and the rules for following, claiming and owning it, with no I/O |
//! | `nats` | The engine: JetStream's API, and the checks of its servers and streams |
//! | `tunnel` | The connections by which a node forwards clients and requests to the owner |
//! | `node` | The threads that run the above, and what the nodes tell each other |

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

//! What a node's threads need of the server that they are part of.

use std::io;
use std::net::IpAddr;

use arcstr::ArcStr;

pub(crate) trait Host: Send + Sync + 'static {
    /// Wakes the loop that accepts connections.
    fn wake(&self);

    /// Has the user database read the cluster's, and blocks until that is in effect.
    fn read_users(&self) -> io::Result<()>;

    /// Has the user database carry out the commands of another node's client. `done` gets their
    /// reply, and is dropped if there will be none.
    fn run_commands(&self, actor: String, payload: Vec<u8>, done: Box<dyn FnOnce(Vec<u8>) + Send>);

    /// The addresses from which each of these users is connected to this node's shards. This
    /// blocks.
    fn addresses(&self, usernames: Vec<ArcStr>) -> Vec<Vec<IpAddr>>;
}

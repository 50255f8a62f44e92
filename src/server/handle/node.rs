//! Starting a cluster's node beside a server.

use std::io;
use std::net::IpAddr;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Weak};

use arcstr::ArcStr;

use super::{Handle, HandleState};
use crate::cluster::node::{Claim, Host, Node};
use crate::server::StartError;
use crate::store::Disk;

impl Handle {
    /// Whether the server is configured as a cluster's node.
    pub(crate) fn is_node(&self) -> bool {
        self.0.membership.is_some()
    }

    /// The node, once the store has been opened.
    pub(crate) fn node(&self) -> Option<&Node> {
        self.0.node.get()
    }

    /// Starts the node, if the server is one, with its cache on `disk`.
    pub(in crate::server) fn start_node(
        &self,
        disk: Arc<dyn Disk>,
    ) -> Result<Option<Receiver<Claim>>, StartError> {
        let Some(membership) = &self.0.membership else { return Ok(None) };
        let host = Arc::new(NodeHost(Arc::downgrade(&self.0)));
        let (node, claims) = Node::start(membership.parts(), disk, host)
            .map_err(|cause| StartError::Cluster(cause.into()))?;
        self.0.node.get_or_init(|| node);
        Ok(Some(claims))
    }
}

/// The server, for the threads of the node that it owns.
struct NodeHost(Weak<HandleState>);

impl NodeHost {
    fn handle(&self) -> Option<Handle> {
        self.0.upgrade().map(Handle)
    }
}

impl Host for NodeHost {
    fn wake(&self) {
        self.handle().iter().for_each(Handle::wake);
    }

    fn read_users(&self) -> io::Result<()> {
        let users = self.handle().and_then(|handle| handle.users());
        users.map_or(Ok(()), |users| users.reread().map_err(io::Error::other))
    }

    fn run_commands(&self, actor: String, payload: Vec<u8>, done: Box<dyn FnOnce(Vec<u8>) + Send>) {
        if let Some(users) = self.handle().and_then(|handle| handle.users()) {
            users.submit_relayed((actor, payload), done);
        }
    }

    fn addresses(&self, usernames: Vec<ArcStr>) -> Vec<Vec<IpAddr>> {
        let look_up = |it: Handle| Some(it.user_host().addresses(it.node()?.serving(), &usernames));
        self.handle().and_then(look_up).unwrap_or_default()
    }
}

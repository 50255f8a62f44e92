//! Starting a cluster's node beside a server.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use super::Handle;
use crate::cluster::node::{Claim, Hooks, Node};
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
        let (waker, state) = (Arc::clone(&self.0.waker), Arc::downgrade(&self.0));
        let hooks = Hooks {
            wake: Arc::new(move || _ = waker.wake()),
            read_users: Arc::new(move || {
                let users = state.upgrade().and_then(|state| Self(state).users());
                users.map_or(Ok(()), |users| users.reread().map_err(io::Error::other))
            }),
        };
        let (node, claims) = Node::start(membership.parts(), disk, hooks)
            .map_err(|cause| StartError::Cluster(cause.into()))?;
        self.0.node.get_or_init(|| node);
        Ok(Some(claims))
    }
}

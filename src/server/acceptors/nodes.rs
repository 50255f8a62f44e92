//! The listeners as a cluster's node needs them.

use std::sync::Arc;

use super::{Acceptors, ListenerState};
use crate::broker::ListenerId;
use crate::cluster::tunnel::RulesDigest;
use crate::server::Listener;
use crate::server::binding::Binding;
use crate::server::prepare::PreparedListener;

impl Acceptors {
    /// Each listener's settings, with the digest of its rules.
    pub(in crate::server) fn configs(&self) -> impl Iterator<Item = (&Listener, RulesDigest)> {
        self.listeners.iter().map(|it| (&it.config, it.prepared.digest))
    }

    /// The id under which the broker takes a listener's new connections.
    pub(in crate::server) fn listener_id(&self, listener: usize) -> ListenerId {
        self.listeners[listener].listener_ids[0]
    }

    /// The listeners, for a shard's loop.
    pub(in crate::server) fn copy(&self) -> Vec<(Binding, PreparedListener)> {
        let copy = |(index, state): (usize, &ListenerState)| {
            let own = self.sockets.iter().filter(|it| it.listener == index);
            let (listener, sockets) = (state.config.clone(), own.map(|it| Arc::clone(&it.socket)));
            let binding =
                Binding { listener, sockets: sockets.collect(), late: Default::default() };
            (binding, state.prepared.clone())
        };
        self.listeners.iter().enumerate().map(copy).collect()
    }
}

//! The listeners as a cluster's node needs them.

use super::Acceptors;
use crate::broker::{Broker, ListenerId, Pace};
use crate::cluster::tunnel::RulesDigest;
use crate::server::Listener;
use crate::time::{Throttle, Time};

impl Acceptors {
    /// Each listener's settings, with the digest of its rules.
    pub(in crate::server) fn configs(&self) -> impl Iterator<Item = (&Listener, RulesDigest)> {
        self.listeners.iter().map(|it| (&it.config, it.prepared.digest))
    }

    /// The id under which the broker takes a listener's new connections.
    pub(in crate::server) fn listener_id(&self, listener: usize) -> ListenerId {
        self.listeners[listener].listener_ids[0]
    }

    /// Gives the listeners to a new broker, whose clock is another.
    pub(in crate::server) fn start_over(&mut self, broker: &mut Broker) {
        self.records.truncate(self.listeners.len());
        for (state, record) in self.listeners.iter_mut().zip(&mut self.records) {
            record.listener_ids = vec![broker.add_listener(state.prepared.rules.clone())];
            (state.listener_ids, state.pace) = (record.listener_ids.clone(), Pace::default());
        }
        self.reloading_since = None;
        for acceptor in &mut self.sockets {
            (acceptor.due, acceptor.warning) = (Time::ZERO, Throttle::default());
        }
    }
}

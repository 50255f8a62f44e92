//! Going on after the machine has been suspended.

use std::time::Duration;

use super::Broker;

impl Broker {
    /// Notes that the time that was last set includes this much for which the machine was
    /// suspended. Messages and sessions have aged by it. No keep-alive runs out for it, since the
    /// broker could not have heard the client.
    pub fn resumed(&mut self, after: Duration) {
        let connections: Vec<_> = self.hub.connections.iter().map(|(id, _)| id).collect();
        for id in connections {
            let inlet = &mut self.hub.connections[id].inlet;
            inlet.last_heard = (inlet.last_heard + after).min(self.hub.now);
        }
    }
}

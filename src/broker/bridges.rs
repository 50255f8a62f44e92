//! What the core does for bridges, beyond what it does for any client.

use std::ops::Bound;

use super::Broker;
use super::hub::Hub;

/// How the ids of bridges' sessions begin. No client may connect with such an id.
pub const BRIDGE_PREFIX: &str = "$bridge/";

impl Broker {
    /// Whether another broker's bridge has yet to acknowledge a message. It does so only after its
    /// own disk, and would pass the message on twice if this broker stopped meanwhile.
    pub fn awaits_bridge(&self) -> bool {
        let bridges = self.hub.connections.iter().filter(|(_, connection)| connection.bridge);
        bridges
            .filter_map(|(_, connection)| connection.session())
            .any(|id| self.hub.sessions[id].in_flight.len() > 0)
    }

    /// How many messages wait for the session with this client id.
    pub fn queued_for(&self, client_id: &str) -> usize {
        let backlog =
            self.hub.sessions.find(client_id).and_then(|id| self.hub.sessions[id].backlog);
        backlog.map_or(0, |id| self.hub.backlogs[id].messages())
    }

    /// The sessions from the store or an import whose ids begin with `prefix`, and that neither a
    /// client nor a bridge has resumed.
    pub(crate) fn unclaimed(&self, prefix: &str) -> impl Iterator<Item = &str> {
        let Hub { sessions, realms, .. } = &self.hub;
        let all = sessions.from(Bound::Included(prefix)).map(|id| &sessions[id].identity);
        all.take_while(move |who| who.client_id.starts_with(prefix))
            .filter(|who| realms.is_unknown(who.realm))
            .map(|who| &*who.client_id)
    }
}

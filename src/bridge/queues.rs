//! Which stored queue is which bridge's, and what becomes of one whose bridge is gone.

use log::{info, warn};

use super::{Bridge, Report};
use crate::broker::{Broker, Part};

/// How Mosquitto, and culex 0.1, begin the usual id of a bridge's session.
const LOCAL: &str = "local.";
/// How many sessions without a bridge the log names.
const NAMED: usize = 10;

/// Gives each bridge that has nothing queued the session that it had under a client id.
pub(super) fn adopt(broker: &mut Broker, bridges: &[Bridge]) {
    for bridge in bridges {
        // Once a bridge has its own session, a session with that id can be an ordinary client's.
        let id = &bridge.local_clientid;
        let is_first = !broker.inspect().has_session(&Part::Queue.id(&bridge.name));
        if is_first && broker.inspect().is_offline(id)
            || broker.inspect().unclaimed(id).next() == Some(id)
        {
            give(broker, id, bridge);
        }
    }
    // The usual id holds the host's name, which changes when a container is made anew.
    let fits = |id: &str, bridge: &Bridge| {
        let host = id[LOCAL.len()..].strip_suffix(&bridge.name);
        host.is_some_and(|host| host.len() > 1 && host.ends_with('.'))
    };
    for bridge in bridges {
        let has_own = broker.inspect().has_session(&Part::Queue.id(&bridge.name));
        let ids: Vec<_> = broker
            .inspect()
            .unclaimed(LOCAL)
            .filter(|id| fits(id, bridge))
            .take(2)
            .map(String::from)
            .collect();
        if let [id] = &ids[..]
            && !has_own
            && bridges.iter().filter(|it| fits(id, it)).count() == 1
        {
            give(broker, id, bridge);
        }
    }
}

fn give(broker: &mut Broker, id: &str, Bridge { name, .. }: &Bridge) {
    let own = Part::Queue.id(name);
    if broker.inspect().kept_for(&own) == 0 {
        let count = broker.inspect().kept_for(id);
        info!("Bridge {name} takes over the stored session {id}, with {count} queued messages.");
        broker.operate().give_to_bridge(id, &own);
    }
}

/// Handles a bridge that is no longer configured. Its queue stays, unless its local session is
/// clean.
pub(super) fn leave(broker: &mut Broker, name: &str, is_clean: bool) {
    info!("Bridge {name} is removed.");
    if is_clean {
        broker.operate().end_own_session(&Part::Queue.id(name));
    }
}

/// Names the queues that nothing will drain.
pub(super) fn warn_of_waiting(broker: &Broker) {
    for name in broker.inspect().absent_bridges() {
        Report::new(name, broker).warnings().for_each(|text| warn!("{text}"));
    }
    for id in broker.inspect().unclaimed(LOCAL).take(NAMED) {
        warn!(
            "No bridge has the stored session {id}, with {} queued messages. To send them, give \
             `local_clientid {id}` to a bridge that has nothing queued. Or drop the session.",
            broker.inspect().queued_for(id)
        );
    }
}

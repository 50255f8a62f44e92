//! Closing the connections that hold the most, when a budget for connections is exceeded.

use std::cmp::Reverse;

use crate::broker::close::Close;
use crate::broker::connection::{Connection, Phase};
use crate::broker::{Broker, lifecycle};

#[inline]
pub(crate) fn input(broker: &mut Broker) {
    let budget = broker.hub.settings.input_budget;
    if broker.hub.budget.input.used() > budget {
        largest(broker, "input_budget", budget, |connection| connection.inlet.bytes());
    }
}

#[inline]
pub(crate) fn output(broker: &mut Broker) {
    let budget = broker.hub.settings.output_budget;
    if broker.hub.output.stuck.used() > budget {
        largest(broker, "output_budget", budget, |connection| connection.outlet.stuck_bytes());
    }
}

/// It goes an eighth under, which pays for the search. Of equals, the newest go first.
#[cold]
fn largest(broker: &mut Broker, name: &'static str, budget: usize, held: fn(&Connection) -> usize) {
    let open = broker.hub.connections.iter().filter(|(_, it)| it.phase != Phase::Closed);
    let holders = open.map(|(id, connection)| (held(connection), connection.opened, id));
    let mut holders: Vec<_> = holders.filter(|&(bytes, ..)| bytes > 0).collect();
    holders.sort_unstable_by_key(|&holder| Reverse(holder));
    let mut used: usize = holders.iter().map(|&(bytes, ..)| bytes).sum();
    for (bytes, _, id) in holders {
        if used <= budget - budget / 8 {
            break;
        }
        used -= bytes;
        lifecycle::close(broker, id, Close::Quota(name, budget));
    }
}

//! Handing out chains to their links: once a turn, and sooner for those that grow long.

use std::io::IoSlice;

use super::connection::{ConnectionId, Phase};
use super::flow::drain;
use super::fuel::Fuel;
use super::hub::Hub;
use super::out::{HIGH_WATER, MAX_UNFLUSHED, Output};
use super::time::Timer;
use super::{Broker, LinkId, Links, Time};

/// While memory for output is scarce, a link that encodes is given no more than this at once.
const PIECE: usize = 4 * 1024;

/// Serves backlogs for a slice, then writes every chain and closes what has ended.
pub(super) fn all(broker: &mut Broker, links: &mut dyn Links) {
    broker.hub.fuel = Fuel::SLICE;
    for _ in 0..broker.hub.output.runnable() {
        let next = (!broker.hub.fuel.is_spent()).then(|| broker.hub.output.pop_runnable());
        let Some(id) = next.flatten() else { break };
        serve(broker, id, links);
        broker.hub.journal.seal_if_large();
        if broker.hub.output.is_overfull() {
            break;
        }
    }
    broker.hub.journal.seal();
    broker.hub.resumed.drain(..).for_each(|link| links.resume(link));
    broker.hub.challenges.drain(..).for_each(|(link, challenge)| links.verify(link, challenge));
    write_dirty(broker, links);
}

/// Writes the chains that should not wait for the end of the turn.
#[inline(never)]
pub(super) fn relieve(broker: &mut Broker, links: &mut dyn Links) {
    if broker.hub.output.is_overfull() {
        return write_dirty(broker, links);
    }
    while let Some(id) = broker.hub.output.pop_full() {
        write(&mut broker.hub, id, links);
    }
}

/// Gives a connection its turn at its backlog.
///
/// The turn is longer by what has joined the backlog since the last. Those who published that
/// have paid for the time, and without it a reader that fell behind once would never catch up.
fn serve(Broker { hub, router, .. }: &mut Broker, id: ConnectionId, links: &mut dyn Links) {
    let Some(connection) = hub.connections.get_mut(id) else { return };
    Output::unschedule(&mut connection.outlet);
    let Some(session) = connection.session() else { return };
    let inflow = std::mem::take(&mut connection.outlet.inflow);
    let slice = hub.fuel;
    let mut allowance = HIGH_WATER + inflow.min(MAX_UNFLUSHED);
    let (more, spent) = loop {
        hub.fuel = Fuel::SLICE;
        let more = drain::serve(hub, router, session);
        let outlet = &hub.connections[id].outlet;
        allowance = allowance.saturating_sub(outlet.unsent().max(hub.output.water()));
        if !more || allowance == 0 || outlet.is_blocked() || outlet.is_gated() {
            break (more, Fuel::SLICE.0 - hub.fuel.0 + Fuel::SOCKET);
        }
        write(hub, id, links);
    };
    hub.fuel = slice;
    hub.fuel.spend(spent);
    if more {
        hub.wake(session);
    }
}

fn write_dirty(Broker { hub, flushing, .. }: &mut Broker, links: &mut dyn Links) {
    hub.output.swap_dirty(flushing);
    for id in flushing.drain(..) {
        write(hub, id, links);
        let connection = &mut hub.connections[id];
        Output::unlist(&mut connection.outlet);
        if connection.phase != Phase::Closed {
            continue;
        }
        // Its last acknowledgements can still be read, if the store is quick.
        let waits = connection.outlet.is_gated() && connection.alarm.at() != Time::NEVER;
        if !waits {
            hub.timers.set(Timer::Connection(id), &mut connection.alarm, Time::NEVER);
            links.close(hub.connections.remove(id).link);
            hub.output.review();
        }
    }
}

#[inline]
fn write(hub: &mut Hub, id: ConnectionId, links: &mut dyn Links) {
    let connection = &mut hub.connections[id];
    let (link, outlet) = (connection.link, &mut connection.outlet);
    let is_frugal = outlet.filtered && hub.output.water() < HIGH_WATER;
    hub.output.write(outlet, hub.now, |bytes| match is_frugal {
        true => write_in_pieces(link, bytes, links),
        false => links.write(link, bytes),
    });
    let in_link = if outlet.filtered { links.unsent(link) } else { 0 };
    hub.output.recount(outlet, in_link);
}

/// So that the link is left with one piece at most.
#[cold]
fn write_in_pieces(link: LinkId, bytes: &[IoSlice<'_>], links: &mut dyn Links) -> usize {
    let mut total = 0;
    for piece in bytes.iter().flat_map(|slice| slice.chunks(PIECE)) {
        let taken = links.write(link, &[IoSlice::new(piece)]);
        total += taken;
        if taken < piece.len() {
            break;
        }
    }
    total
}

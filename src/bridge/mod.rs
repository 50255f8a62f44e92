//! Connections that this broker makes to others.
//!
//! ```text
//! broker ⇄ pipe ⇄ local machine ⇄ relay ⇄ remote machine ⇄ link ⇄ the other broker
//! ```
//!
//! A bridge is two clients back to back. It passes each step of an exchange from one broker to the
//! other, under a packet id that follows from the sender's. So the two brokers' sessions hold all
//! the state, and a bridge that is killed recovers in the same way as one that has lost its link.
//!
//! Only `sockets` touches the network. The rest runs on any [`RemoteLink`], and is given the time.

mod ack_timer;
mod capabilities;
mod inbound;
mod local;
mod opening;
mod outbound;
mod queues;
mod relay;
mod remote;
mod report;
mod routes;
mod settings;
mod sockets;
mod subscriptions;
mod turn;

use std::time::Instant;

use self::relay::Relay;
pub use self::remote::RemoteLink;
pub(crate) use self::remote::check;
pub use self::report::Report;
pub(crate) use self::settings::{
    Bridge, BridgeTls, Direction, Remote, RestartTimeout, StartType, TopicMapping,
};
pub(crate) use self::sockets::Bridges;
use crate::broker::{Broker, ListenerId, ListenerRules, Peer};
use crate::pipe::LocalSide;
pub use crate::pipe::{Host, Pipes};

/// With this much on its way to one side, no more is taken from the other.
const BACKLOG: usize = 4 * 1024 * 1024;

/// The bridges of one configuration, for a caller that runs [`Relays`] without a server.
#[derive(Debug)]
pub struct BridgeList(Vec<Bridge>);

impl BridgeList {
    pub(crate) fn new(bridges: Vec<Bridge>) -> Self {
        Self(bridges)
    }
}

/// Every bridge of one broker.
///
/// Make this before the broker's store is restored. Call [`turn`](Self::turn) before each of the
/// broker's turns ends, and start a turn at the [`deadline`](Self::deadline).
pub struct Relays {
    relays: Vec<Relay>,
    /// The bridges that are to start or end in the next turn.
    wanted: Option<Vec<Bridge>>,
    listener_id: ListenerId,
    /// How many remote links have been made.
    links: usize,
    new_link: Box<dyn FnMut(usize) -> Box<dyn RemoteLink>>,
    failed_handshakes: u64,
}

impl Relays {
    /// `new_link` makes each bridge's remote link, and is given a number that no other link has.
    pub fn new(
        broker: &mut Broker,
        new_link: impl FnMut(usize) -> Box<dyn RemoteLink> + 'static,
    ) -> Self {
        let listener_id = broker.add_listener(ListenerRules::for_bridges());
        Self {
            relays: Vec::new(),
            wanted: None,
            listener_id,
            links: 0,
            new_link: Box::new(new_link),
            failed_handshakes: 0,
        }
    }

    /// The listener for the broker's own clients.
    pub(crate) fn listener_id(&self) -> ListenerId {
        self.listener_id
    }

    /// Replaces the bridges with those of this list, in the next turn.
    pub fn load(&mut self, BridgeList(bridges): BridgeList) {
        self.configure(bridges);
    }

    /// Replaces the bridges with these, in the next turn. Each must have passed [`check`].
    pub(crate) fn configure(&mut self, bridges: Vec<Bridge>) {
        self.wanted = Some(bridges);
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.relays.is_empty() && self.wanted.is_none()
    }

    /// Whether the next turn starts or ends bridges.
    pub(crate) fn has_changed(&self) -> bool {
        self.wanted.is_some()
    }

    /// A report for each bridge, and then one for each queue whose bridge is not configured.
    pub fn reports(&self, broker: &Broker) -> Vec<Report> {
        let absent =
            broker.inspect().absent_bridges().into_iter().map(|name| Report::new(name, broker));
        self.relays.iter().map(|relay| relay.report(broker)).chain(absent).collect()
    }

    /// How many TLS handshakes have failed, with those of bridges that are gone.
    pub fn failed_handshakes(&self) -> u64 {
        self.failed_handshakes
    }

    /// Notes an event on the link with this number or, with `None`, on any link.
    pub fn mark_ready(&mut self, link: Option<usize>) {
        let is_meant = |relay: &&mut Relay| link.is_none_or(|link| link == relay.number());
        self.relays.iter_mut().filter(is_meant).for_each(Relay::mark_ready);
    }

    /// When the next turn is due.
    pub fn deadline(&self, pipes: &Pipes, now: Instant) -> Option<Instant> {
        let due = self.relays.iter().filter_map(|relay| relay.deadline(pipes, now));
        due.chain(self.wanted.as_ref().map(|_| now)).min()
    }

    /// Gives a turn to each bridge that has something to do.
    #[inline(never)]
    pub fn turn(&mut self, broker: &mut Broker, host: &mut dyn Host, now: Instant) {
        let local_side =
            &mut LocalSide { broker, host, listener_id: self.listener_id, peer: Peer::Bridge };
        if let Some(wanted) = self.wanted.take() {
            self.apply(wanted, local_side, now);
        }
        for at in 0..self.relays.len() {
            if let Some(settings) = self.relays[at].take_successor() {
                self.relays[at].stop(local_side, now);
                let successor = self.start(settings, local_side, now);
                let old = std::mem::replace(&mut self.relays[at], successor);
                self.relays[at].inherit(old);
            }
            let relay = &mut self.relays[at];
            if relay.deadline(local_side.host.pipes(), now).is_some_and(|at| at <= now) {
                relay.turn(local_side, now);
                self.failed_handshakes += relay.take_failed_handshakes();
            }
        }
    }

    fn apply(&mut self, mut wanted: Vec<Bridge>, local_side: &mut LocalSide<'_>, now: Instant) {
        local_side.broker.operate().set_bridges(wanted.iter().map(|it| it.name.clone()).collect());
        self.relays.retain_mut(|relay| {
            let Bridge { name, local_cleansession, .. } = relay.settings();
            let (name, is_clean) = (name.clone(), *local_cleansession);
            let stays = wanted.iter().any(|new| new.name == name);
            if !stays {
                relay.stop(local_side, now);
                queues::leave(local_side.broker, &name, is_clean);
            }
            stays
        });
        queues::adopt(local_side.broker, &wanted);
        for relay in &mut self.relays {
            let at = wanted.iter().position(|new| new.name == relay.settings().name);
            at.into_iter().for_each(|at| relay.succeed(wanted.remove(at)));
        }
        for settings in wanted {
            let relay = self.start(settings, local_side, now);
            self.relays.push(relay);
        }
        queues::warn_of_waiting(local_side.broker);
    }

    fn start(&mut self, settings: Bridge, local_side: &mut LocalSide<'_>, now: Instant) -> Relay {
        self.links += 1;
        Relay::start(settings, self.links, (self.new_link)(self.links), local_side, now)
    }

    /// Passes on no more messages, so that those under way can finish and are not repeated later.
    pub fn wind_down(&mut self) {
        self.relays.iter_mut().for_each(Relay::wind_down);
    }

    /// Whether no message is under way on a link that works.
    pub fn is_settled(&self) -> bool {
        self.relays.iter().all(Relay::is_settled)
    }

    /// Closes the links, so that the wills tell both sides.
    pub fn stop(&mut self, broker: &mut Broker, host: &mut dyn Host, now: Instant) {
        let local_side =
            &mut LocalSide { broker, host, listener_id: self.listener_id, peer: Peer::Bridge };
        self.relays.drain(..).for_each(|mut relay| relay.stop(local_side, now));
    }
}

//! Connections that this broker makes to others.
//!
//! ```text
//! broker ⇄ pipe ⇄ local machine ⇄ relay ⇄ remote machine ⇄ line ⇄ the other broker
//! ```
//!
//! A bridge is two clients back to back. Each acknowledges a message only once the other's broker
//! has, so the queue for the far side is an ordinary session, with its promise and its store.

mod local;
mod relay;
mod remote;
mod routes;
mod settings;

use std::io;
use std::sync::Arc;
use std::time::Instant;

use log::{info, warn};
use mio::{Registry, Token, Waker};

use self::local::Home;
pub(crate) use self::local::{Host, Pipes};
use self::relay::Relay;
pub(crate) use self::remote::check;
pub(crate) use self::settings::{Backoff, Bridge, BridgeTls, Direction, Remote, Route, StartType};
use crate::broker::{Broker, Realm, RealmId};
use crate::client::link::Space;

/// Above the tokens of clients and of listeners.
const FIRST_TOKEN: usize = 3 << (usize::BITS - 2);
/// How many sessions without a bridge the log names.
const NAMED: usize = 10;

/// How one bridge is doing.
#[derive(serde::Serialize)]
pub(crate) struct Report {
    pub(crate) name: String,
    pub(crate) address: String,
    pub(crate) connected: bool,
    pub(crate) error: Option<String>,
    /// The id of its local session.
    client: String,
    pub(crate) queued: usize,
}

/// Every bridge of one broker.
pub(crate) struct Bridges {
    relays: Vec<Relay>,
    /// The bridges that are to start or end in the next turn.
    wanted: Option<Vec<Bridge>>,
    realm: RealmId,
    next_token: usize,
    registry: Registry,
    waker: Arc<Waker>,
    space: Space,
}

impl Bridges {
    pub(crate) fn new(
        broker: &mut Broker,
        registry: &Registry,
        waker: Arc<Waker>,
    ) -> io::Result<Self> {
        Ok(Self {
            relays: Vec::new(),
            wanted: None,
            realm: broker.add_realm(Realm::for_bridges()),
            next_token: FIRST_TOKEN,
            registry: registry.try_clone()?,
            waker,
            space: Space::default(),
        })
    }

    /// Makes these the bridges, in the next turn. They have passed [`check`].
    pub(crate) fn configure(&mut self, bridges: Vec<Bridge>) {
        self.wanted = Some(bridges);
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.relays.is_empty() && self.wanted.is_none()
    }

    #[cfg_attr(not(feature = "admin"), allow(dead_code))]
    pub(crate) fn reports(&self, broker: &Broker) -> Vec<Report> {
        self.relays.iter().map(|relay| relay.report(broker)).collect()
    }

    /// Returns whether the event is for a bridge.
    #[inline]
    pub(crate) fn note(&mut self, token: Token) -> bool {
        if token.0 >= FIRST_TOKEN {
            self.relays.iter_mut().filter(|it| it.token == token).for_each(Relay::mark_ready);
        }
        token.0 >= FIRST_TOKEN
    }

    /// Another thread has finished something, which may be a dial.
    pub(crate) fn note_wake(&mut self) {
        self.relays.iter_mut().for_each(Relay::mark_ready);
    }

    /// When the next turn is due.
    pub(crate) fn deadline(&self, pipes: &Pipes, now: Instant) -> Option<Instant> {
        let due = self.relays.iter().filter_map(|relay| relay.deadline(pipes, now));
        due.chain(self.wanted.as_ref().map(|_| now)).min()
    }

    /// Gives a turn to each bridge that has something to do.
    #[inline(never)]
    pub(crate) fn turn(&mut self, broker: &mut Broker, host: &mut dyn Host, now: Instant) {
        let home = &mut Home { broker, host, realm: self.realm };
        if let Some(wanted) = self.wanted.take() {
            self.apply(wanted, home, now);
        }
        for at in 0..self.relays.len() {
            if let Some(settings) = self.relays[at].take_successor() {
                self.relays[at].stop(home, false);
                self.relays[at] = self.start(settings, home, now);
            }
            let relay = &mut self.relays[at];
            if relay.deadline(home.host.pipes(), now).is_some_and(|at| at <= now) {
                relay.turn(home, &self.registry, &mut self.space, now);
            }
        }
    }

    fn apply(&mut self, mut wanted: Vec<Bridge>, home: &mut Home<'_>, now: Instant) {
        self.relays.retain_mut(|relay| {
            let is_same = |new: &Bridge| new.local_clientid == relay.settings.local_clientid;
            let successor = wanted.iter().position(is_same).map(|at| wanted.remove(at));
            if successor.is_none() {
                info!("Bridge {} is removed, with its queue.", relay.settings.name);
                relay.stop(home, true);
            }
            successor.map(|settings| relay.succeed(settings)).is_some()
        });
        for settings in wanted {
            let relay = self.start(settings, home, now);
            self.relays.push(relay);
        }
        // The usual id holds the host's name, which changes when a container is made anew.
        for id in home.broker.unclaimed("local.").take(NAMED) {
            warn!(
                "No bridge has the stored session {id}, with {} queued messages. Give one \
                 `local_clientid {id}` to send them, or drop the session.",
                home.broker.queued_for(id)
            );
        }
    }

    fn start(&mut self, settings: Bridge, home: &mut Home<'_>, now: Instant) -> Relay {
        self.next_token += 1;
        Relay::start(settings, Token(self.next_token), Arc::clone(&self.waker), home, now)
    }

    /// Passes on no more messages, so that those under way can finish and are not repeated later.
    pub(crate) fn wind_down(&mut self) {
        self.relays.iter_mut().for_each(Relay::wind_down);
    }

    /// Whether no message is under way on a link that works.
    pub(crate) fn is_settled(&self) -> bool {
        self.relays.iter().all(Relay::is_settled)
    }

    /// Closes the links, so that the wills tell both sides.
    pub(crate) fn stop(&mut self, broker: &mut Broker, host: &mut dyn Host) {
        let home = &mut Home { broker, host, realm: self.realm };
        self.relays.drain(..).for_each(|mut relay| relay.stop(home, false));
    }
}

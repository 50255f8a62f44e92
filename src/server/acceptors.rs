//! Taking connections from the listening sockets, a bounded number in each turn.

use std::io;
use std::time::Duration;

use log::warn;
use mio::{Registry, Token};

use super::contexts::Contexts;
use super::filters::Transport;
use super::listener::{Bound, Listening};
use super::prepare::Prepared;
use crate::broker::{Broker, Pace, Realm, RealmId, Throttle, Time};

/// The token of the first listening socket. The others follow it.
const FIRST_TOKEN: usize = 1 << (usize::BITS - 1);
const ACCEPTS_PER_TURN: usize = 128;
/// How long to wait when `accept` fails. No event tells when a descriptor is free again.
const RETRY: Duration = Duration::from_millis(100);
/// How long to wait when the loop itself is about to make room.
const PAUSE: Duration = Duration::from_millis(2);
/// While this many TLS handshakes wait, further TLS clients stay in the kernel's queue. There they
/// take no memory of ours, their `connect_timeout` has not begun, and they crowd nobody out.
const MAX_WAITING_HANDSHAKES: usize = 256;
/// The longest that new connections wait for a reload.
const RELOAD_WAIT: Duration = Duration::from_secs(1);

/// Every listening socket.
pub(super) struct Acceptors {
    sockets: Vec<Acceptor>,
    reloading_since: Option<Time>,
    listeners: Vec<Terms>,
}

struct Acceptor {
    socket: Listening,
    /// The index of the listener that it belongs to.
    listener: usize,
    /// When to call `accept` next.
    due: Time,
    warning: Throttle,
}

/// On what terms a listener takes connections.
struct Terms {
    realm: RealmId,
    max_connections: Option<usize>,
    /// The share of a second that one connection takes, under `max_connection_rate`.
    cost: Option<Duration>,
    pace: Pace,
    transport: Transport,
}

impl Terms {
    /// `realm` is given the rules for its clients, and says what they are known by.
    fn new(prepared: Prepared, realm: impl FnOnce(Realm) -> RealmId) -> Self {
        let Prepared { realm: rules, max_connections, max_connection_rate, mut transport } =
            prepared;
        transport.watch_files();
        let cost = max_connection_rate.map(|rate| Pace::cost(1, rate));
        Self { realm: realm(rules), max_connections, cost, pace: Pace::default(), transport }
    }
}

impl Acceptors {
    pub(super) fn new(
        bound: Vec<Bound>,
        registry: &Registry,
        broker: &mut Broker,
    ) -> io::Result<Self> {
        let mut all = Self { sockets: Vec::new(), listeners: Vec::new(), reloading_since: None };
        for (listener, Bound { prepared, sockets }) in bound.into_iter().enumerate() {
            all.listeners.push(Terms::new(prepared, |rules| broker.add_realm(rules)));
            for mut socket in sockets {
                socket.register(registry, Token(FIRST_TOKEN + all.sockets.len()))?;
                let (due, warning) = (Time::NEVER, Throttle::default());
                all.sockets.push(Acceptor { socket, listener, due, warning });
            }
        }
        Ok(all)
    }

    /// Applies new terms to the connections that are still to come, and returns the new realms.
    pub(super) fn reload(
        &mut self,
        listeners: Vec<Prepared>,
    ) -> impl Iterator<Item = (RealmId, Realm)> {
        let mut realms = Vec::new();
        for (terms, prepared) in self.listeners.iter_mut().zip(listeners) {
            let id = terms.realm;
            *terms = Terms::new(prepared, |rules| {
                realms.push((id, rules));
                id
            });
        }
        realms.into_iter()
    }

    pub(super) fn close(&mut self) {
        self.sockets.clear();
    }

    /// Notes an event, and returns whether it was for a listening socket.
    #[inline]
    pub(super) fn note(&mut self, token: Token) -> bool {
        let Some(index) = token.0.checked_sub(FIRST_TOKEN) else { return false };
        // One that has been told to wait goes on waiting.
        if let Some(acceptor) = self.sockets.get_mut(index).filter(|it| it.due == Time::NEVER) {
            acceptor.due = Time::ZERO;
        }
        true
    }

    #[inline]
    pub(super) fn deadline(&self) -> Time {
        self.sockets.iter().map(|acceptor| acceptor.due).fold(Time::NEVER, Time::min)
    }

    /// Gives each socket that is due its turn, unless new rules are about to come.
    #[inline]
    pub(super) fn accept(
        &mut self,
        registry: &Registry,
        contexts: &mut Contexts,
        broker: &mut Broker,
        reloading: bool,
    ) {
        let now = contexts.now;
        self.reloading_since = reloading.then(|| self.reloading_since.unwrap_or(now));
        let waits = self.reloading_since.is_some_and(|since| now < since + RELOAD_WAIT);
        for acceptor in self.sockets.iter_mut().filter(|acceptor| acceptor.due <= now) {
            if waits {
                acceptor.due = now + PAUSE;
                continue;
            }
            let terms = &mut self.listeners[acceptor.listener];
            acceptor.due = acceptor.take_turn(terms, registry, contexts, broker);
        }
    }
}

impl Acceptor {
    /// Returns when it is due again.
    fn take_turn(
        &mut self,
        terms: &mut Terms,
        registry: &Registry,
        contexts: &mut Contexts,
        broker: &mut Broker,
    ) -> Time {
        let now = contexts.now;
        if terms.transport.has_tls() && contexts.handshakes() >= MAX_WAITING_HANDSHAKES {
            return now + PAUSE;
        }
        for taken in 0..ACCEPTS_PER_TURN {
            if let Some(at) =
                terms.cost.map(|cost| terms.pace.ready_at(cost)).filter(|&at| at > now)
            {
                return at;
            }
            let Err(error) = self.take_one(terms, registry, contexts, broker) else {
                terms.pace.spend(terms.cost.unwrap_or_default(), now);
                continue;
            };
            match error.kind() {
                io::ErrorKind::ConnectionAborted | io::ErrorKind::Interrupted => {}
                io::ErrorKind::WouldBlock => return Time::NEVER,
                _ => {
                    if self.warning.allows(now) {
                        warn!(
                            "Cannot accept connections: {error}. \
                             Is the limit on open files (ulimit -n) too low?"
                        );
                    }
                    // Those just taken may have hung up while they waited, and go at once.
                    return now + if taken == 0 { RETRY } else { PAUSE };
                }
            }
        }
        now
    }

    fn take_one(
        &mut self,
        terms: &Terms,
        registry: &Registry,
        contexts: &mut Contexts,
        broker: &mut Broker,
    ) -> io::Result<()> {
        let (socket, peer) = self.socket.accept()?;
        if let Some(most) =
            terms.max_connections.filter(|&most| contexts.count(self.listener) >= most)
        {
            if self.warning.allows(contexts.now) {
                warn!("Client connection from {peer} denied: max_connections is {most}.");
            }
            return Ok(());
        }
        let filters = terms.transport.filters_for(peer)?;
        let accept = |link| broker.accept(link, peer, terms.realm);
        contexts.insert(registry, socket, filters, self.listener, accept)
    }
}

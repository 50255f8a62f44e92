//! Taking connections from the listening sockets, a bounded number in each turn.

#[cfg(feature = "cluster")]
mod nodes;

use std::io;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::Duration;

use log::{error, warn};
use mio::{Registry, Token};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::Listener;
use super::binding::Binding;
use super::filters::Transport;
use super::handover::{Handover, ListenerRecord};
use super::listen_socket::ListenSocket;
use super::prepare::PreparedListener;
use super::renewed::Renewed;
use super::streams::ClientStreams;
use crate::broker::{Broker, ListenerId, ListenerRules, Pace, Settings, Vacancy};
use crate::time::{Throttle, Time};

/// The token of the first listening socket. The others follow it.
const FIRST_TOKEN: usize = 1 << (usize::BITS - 1);
const ACCEPTS_PER_TURN: usize = 128;
/// How long to wait when `accept` fails. No event tells when a descriptor is free again.
const RETRY: Duration = Duration::from_millis(100);
/// How long to wait when the loop itself is about to free a connection slot.
const PAUSE: Duration = Duration::from_millis(2);
/// One in this many places under `max_pending_connections` is kept free of queued TLS handshakes,
/// so that a client of another listener displaces none of them.
const SPARE_PLACES: usize = 16;
/// The longest that new connections wait for a reload.
const RELOAD_WAIT: Duration = Duration::from_secs(1);
/// How many connections may be pending however few descriptors are left.
const FEW_PENDING: usize = 8;

/// Every listening socket.
pub(crate) struct Acceptors {
    sockets: Vec<SocketAcceptor>,
    reloading_since: Option<Time>,
    listeners: Vec<ListenerState>,
    /// One record for each listener, in the same order, followed by those of listeners that have
    /// closed.
    records: Vec<ListenerRecord>,
    /// Why each listener that has no socket yet could not be bound.
    failures: Vec<String>,
    /// `None` in a shard's loop, which leaves the sockets and the TLS files to the front loop.
    renewed: Option<Renewed>,
}

struct SocketAcceptor {
    socket: Arc<ListenSocket>,
    /// The index of the listener that owns the socket.
    listener: usize,
    /// When to call `accept` next.
    due: Time,
    warning: Throttle,
}

/// An open listener's settings, and its state for accepting connections.
struct ListenerState {
    config: Listener,
    /// The broker's ids for this listener. New connections get the first.
    listener_ids: Vec<ListenerId>,
    /// The limit on open files, when the listener was last configured.
    descriptors: usize,
    /// The share of a second that one connection takes, under `max_connection_rate`.
    cost: Option<Duration>,
    pace: Pace,
    prepared: PreparedListener,
}

impl ListenerState {
    fn new(config: Listener, listener_ids: Vec<ListenerId>, prepared: PreparedListener) -> Self {
        let cost = config.max_connection_rate.map(|rate| Pace::cost(1, rate));
        let limit = getrlimit(Resource::Nofile).current;
        let descriptors = limit.and_then(|it| it.try_into().ok()).unwrap_or(usize::MAX);
        Self { config, listener_ids, descriptors, cost, pace: Pace::default(), prepared }
    }

    /// Whether clients have begun to use the descriptors that are reserved for the store, the
    /// bridges and the admin listener.
    fn is_short_of_descriptors(&self, streams: &ClientStreams) -> bool {
        let reserve = (self.descriptors / 8).clamp(48, 256).min(self.descriptors / 2);
        streams.descriptors() >= self.descriptors - reserve
    }

    /// Closes a connection that has not logged in, to free its descriptor, and returns when to
    /// accept again. Returns `None` if too few connections are pending to close one.
    fn free_descriptor(&self, streams: &mut ClientStreams, broker: &mut Broker) -> Option<Time> {
        if broker.pending() <= FEW_PENDING {
            return None;
        }
        Some(match vacancy(None, streams, broker) {
            Vacancy::Now(who) => {
                broker.displace(who, "the limit on open files", self.descriptors);
                streams.now
            }
            Vacancy::Soon => streams.now + PAUSE,
            Vacancy::None => streams.now + RETRY,
        })
    }
}

impl Acceptors {
    pub(super) fn new(
        listeners: Vec<(Binding, PreparedListener)>,
        registry: &Registry,
        broker: &mut Broker,
        renewed: Option<Renewed>,
    ) -> io::Result<Self> {
        let records = listeners.iter().map(|(binding, _)| ListenerRecord::of(binding)).collect();
        let mut all = Self {
            sockets: Vec::new(),
            reloading_since: None,
            listeners: Vec::new(),
            records,
            failures: Vec::new(),
            renewed,
        };
        all.open(listeners, broker);
        all.register(registry).map(|()| all)
    }

    /// Puts new listeners and settings in place. Connections that the new listeners would have
    /// refused are left for [`ClientStreams::next_expelled`].
    pub(super) fn reload(
        &mut self,
        listeners: Vec<(Binding, PreparedListener)>,
        settings: Settings,
        registry: &Registry,
        streams: &mut ClientStreams,
        broker: &mut Broker,
    ) {
        self.sockets.drain(..).for_each(|it| _ = it.socket.deregister(registry));
        let old_states = std::mem::take(&mut self.listeners);
        let mut records: Vec<_> =
            listeners.iter().map(|(binding, _)| ListenerRecord::of(binding)).collect();
        let mut handovers = Vec::new();
        for (at, old) in std::mem::take(&mut self.records).into_iter().enumerate() {
            // A listener that is not bound yet has no address to match, so match its settings.
            let waiting = old_states.get(at).filter(|_| old.listen_addrs.is_empty());
            let successor = match waiting {
                Some(old) => listeners.iter().position(|it| it.0.listener.binds_as(&old.config)),
                None => old.successor(&records[..listeners.len()]),
            };
            if let Some(ListenerState { config, .. }) = old_states.get(at) {
                let admits = |&new: &usize| listeners[new].0.listener.admits_clients_of(config);
                handovers
                    .push(successor.filter(admits).map(|at| Handover::new(&old, at, &records[at])));
            }
            match successor {
                Some(new) => records[new].listener_ids.extend(old.listener_ids),
                None => {
                    old.listener_ids.iter().for_each(|&id| broker.close_listener(id));
                    records.push(old);
                }
            }
        }
        self.records = records;
        streams.hand_over(listeners.len(), &handovers);
        let rules = self.open(listeners, broker);
        broker.reconfigure(settings, rules);
        if let Err(cause) = self.register(registry) {
            error!("Cannot accept connections until the next reload: {cause}.");
        }
    }

    /// Gives the same listeners the sockets that they have now.
    pub(super) fn rebind(&mut self, bindings: Vec<Binding>, registry: &Registry) {
        self.sockets.drain(..).for_each(|it| _ = it.socket.deregister(registry));
        self.failures = bindings.iter().filter_map(Binding::failure).collect();
        for (listener, (binding, record)) in bindings.into_iter().zip(&mut self.records).enumerate()
        {
            record.listen_addrs = ListenerRecord::of(&binding).listen_addrs;
            let sockets = binding.sockets.into_iter().filter(|_| self.renewed.is_some());
            self.sockets.extend(sockets.map(|it| SocketAcceptor::new(it, listener)));
        }
        if let Err(cause) = self.register(registry) {
            error!("Cannot accept connections until the next reload: {cause}.");
        }
    }

    /// Why each listener that has no socket yet could not be bound.
    #[cfg(feature = "admin")]
    pub(crate) fn failures(&self) -> &[String] {
        &self.failures
    }

    /// Opens listeners whose records are in place, and returns the rules for each of their ids.
    fn open(
        &mut self,
        listeners: Vec<(Binding, PreparedListener)>,
        broker: &mut Broker,
    ) -> Vec<(ListenerId, ListenerRules)> {
        let mut rules = Vec::new();
        self.failures = listeners.iter().filter_map(|(binding, _)| binding.failure()).collect();
        for (listener, (binding, mut prepared)) in listeners.into_iter().enumerate() {
            let PreparedListener { rules: listener_rules, transport, .. } = &mut prepared;
            listener_rules.backends().for_each(|backend| backend.start());
            let listener_ids = &mut self.records[listener].listener_ids;
            rules.extend(listener_ids.iter().map(|&id| (id, listener_rules.clone())));
            if listener_ids.is_empty() {
                listener_ids.push(broker.add_listener(listener_rules.clone()));
            }
            self.renewed.iter().for_each(|renewed| transport.watch_files(renewed.clone()));
            self.listeners.push(ListenerState::new(
                binding.listener,
                listener_ids.clone(),
                prepared,
            ));
            let sockets = binding.sockets.into_iter().filter(|_| self.renewed.is_some());
            self.sockets.extend(sockets.map(|it| SocketAcceptor::new(it, listener)));
        }
        rules
    }

    /// Registers every socket. One on which connections already wait reports an event at once.
    fn register(&self, registry: &Registry) -> io::Result<()> {
        let mut sockets = self.sockets.iter().zip(FIRST_TOKEN..);
        sockets.try_for_each(|(it, token)| it.socket.register(registry, Token(token)))
    }

    /// The certificates of each listener that has TLS, with the listener's first address.
    #[cfg(feature = "admin")]
    pub(crate) fn certificates(
        &self,
    ) -> impl Iterator<Item = (&super::ListenAddr, &super::Certificates)> {
        let all = self.records.iter().zip(&self.listeners);
        all.filter_map(|(record, state)| {
            Some((record.listen_addrs.first()?, state.prepared.transport.certificates()?))
        })
    }

    pub(super) fn transport(&self, listener: usize) -> &Transport {
        &self.listeners[listener].prepared.transport
    }

    pub(super) fn close(&mut self) {
        self.sockets.clear();
    }

    /// Handles a poll event, and returns whether the event was for a listening socket.
    #[inline]
    pub(super) fn handle_event(&mut self, token: Token) -> bool {
        let Some(index) = token.0.checked_sub(FIRST_TOKEN) else { return false };
        // A socket that is backing off keeps its deadline.
        if let Some(acceptor) = self.sockets.get_mut(index).filter(|it| it.due == Time::NEVER) {
            acceptor.due = Time::ZERO;
        }
        true
    }

    #[inline]
    pub(super) fn deadline(&self) -> Time {
        self.sockets.iter().map(|acceptor| acceptor.due).fold(Time::NEVER, Time::min)
    }

    /// Accepts on each socket that is due, unless a reload is about to change the rules, or a
    /// node to find its cluster.
    #[inline]
    pub(super) fn accept(
        &mut self,
        registry: &Registry,
        streams: &mut ClientStreams,
        broker: &mut Broker,
        reloading: bool,
        awaits_cluster: bool,
    ) {
        let now = streams.now;
        self.reloading_since = reloading.then(|| self.reloading_since.unwrap_or(now));
        let waits = self.reloading_since.is_some_and(|since| now < since + RELOAD_WAIT);
        for acceptor in self.sockets.iter_mut().filter(|acceptor| acceptor.due <= now) {
            if waits || awaits_cluster {
                acceptor.due = now + PAUSE;
                continue;
            }
            let state = &mut self.listeners[acceptor.listener];
            acceptor.due = acceptor.take_turn(state, registry, streams, broker);
        }
    }
}

impl SocketAcceptor {
    fn new(socket: Arc<ListenSocket>, listener: usize) -> Self {
        Self { socket, listener, due: Time::NEVER, warning: Throttle::default() }
    }

    /// Accepts a bounded number of connections, and returns when the socket is due again.
    fn take_turn(
        &mut self,
        state: &mut ListenerState,
        registry: &Registry,
        streams: &mut ClientStreams,
        broker: &mut Broker,
    ) -> Time {
        let now = streams.now;
        for taken in 0..ACCEPTS_PER_TURN {
            if state.prepared.transport.has_tls() && is_full_of_handshakes(streams, broker) {
                return now + PAUSE;
            }
            if let Some(at) =
                state.cost.map(|cost| state.pace.ready_at(cost)).filter(|&at| at > now)
            {
                return at;
            }
            while state.is_short_of_descriptors(streams) && streams.close_lingering() {}
            if state.is_short_of_descriptors(streams)
                && let Some(at) = state.free_descriptor(streams, broker)
            {
                return at;
            }
            // Let the loop read the connections just accepted before it picks one to close or
            // refuses a new one.
            let is_full = self.connection_limit(state, streams).is_some();
            if (is_full || broker.is_full())
                && vacancy(is_full.then_some(&state.listener_ids), streams, broker) == Vacancy::Soon
            {
                return now + PAUSE;
            }
            let Err(error) = self.take_one(state, registry, streams, broker) else {
                state.pace.spend(state.cost.unwrap_or_default(), now);
                continue;
            };
            match error.kind() {
                io::ErrorKind::ConnectionAborted | io::ErrorKind::Interrupted => {}
                io::ErrorKind::WouldBlock => return Time::NEVER,
                // A reload has stopped the socket, and will either drop it or start it again.
                io::ErrorKind::InvalidInput => return now + RETRY,
                _ => {
                    if self.warning.allows(now) {
                        warn!(
                            "Cannot accept connections: {error}. \
                             Is the limit on open files (ulimit -n) too low?"
                        );
                    }
                    if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) {
                        if streams.close_lingering() {
                            continue;
                        } else if let Some(at) = state.free_descriptor(streams, broker) {
                            return at;
                        }
                    }
                    // The connections just accepted may have hung up in the queue, and will free
                    // their descriptors at once.
                    return now + if taken == 0 { RETRY } else { PAUSE };
                }
            }
        }
        now
    }

    /// Returns `max_connections` if the listener has reached it.
    fn connection_limit(&self, state: &ListenerState, streams: &ClientStreams) -> Option<usize> {
        state.config.max_connections.filter(|&most| streams.count(self.listener) >= most)
    }

    fn take_one(
        &mut self,
        state: &ListenerState,
        registry: &Registry,
        streams: &mut ClientStreams,
        broker: &mut Broker,
    ) -> io::Result<()> {
        let (socket, peer) = self.socket.accept()?;
        if let Some(most) = self.connection_limit(state, streams) {
            let Vacancy::Now(who) = vacancy(Some(&state.listener_ids), streams, broker) else {
                if self.warning.allows(streams.now) {
                    warn!("Client connection from {peer} denied: max_connections is {most}.");
                }
                return Ok(());
            };
            broker.displace(who, "max_connections", most);
        }
        let filters = state.prepared.transport.filters_for(peer);
        let accept = |link| broker.accept(link, peer, state.listener_ids[0]);
        streams.insert(registry, socket, filters, self.listener, accept)
    }
}

/// Whether further TLS clients must stay in the kernel's queue, where they crowd nobody out. Any
/// sooner would be unfair, since addresses do not take turns there.
fn is_full_of_handshakes(streams: &ClientStreams, broker: &Broker) -> bool {
    let most = broker.settings().max_pending_connections;
    streams.has_queued_handshakes() && broker.pending() >= most - most / SPARE_PLACES
}

/// Finds a connection that would give way to a new one. A busy loop may not yet have read what a
/// client has sent, so this peeks at the client's socket.
fn vacancy(
    listener_ids: Option<&[ListenerId]>,
    streams: &mut ClientStreams,
    broker: &mut Broker,
) -> Vacancy {
    broker.checked_vacancy(listener_ids, |link| {
        // A link without a socket is a bridge's, which is never silent for long.
        let stream = streams.get_mut(Token(link.0));
        stream.is_none_or(|it| matches!(it.socket().peek(&mut [MaybeUninit::uninit()]), Ok(1)))
    })
}

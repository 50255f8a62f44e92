//! The protocol and all its state, with no socket, file, thread or clock.
//!
//! Each folder owns its state, and imports only those above it in this table.
//!
//! | Folder | What it has |
//! |---|---|
//! | `base` | Ids, fuel, budgets, settings, counters, messages on their way, the tracer |
//! | `auth` | The listeners' rules, identities, permissions and logins |
//! | `link` | Connections: their unread input, out chains and gates |
//! | `crossing` | Blocks and frames, which pass between the shards of a cluster |
//! | `context` | The bundle in which an operation borrows all of the above, and the journal |
//! | `topics` | Subscriptions, routes and retained messages |
//! | `sessions` | Sessions, shared groups, backlogs and messages in flight |
//! | `routing` | The rules, admission and fan-out of a publish, and held publishers |
//! | `mqtt` | The packet handlers, with no state of their own |
//! | `ops` | An operator's reports and actions, `$SYS`, and restoring |

mod auth;
mod base;
mod context;
mod crossing;
mod link;
mod mqtt;
pub mod ops;
mod routing;
mod sessions;
mod topics;

use std::time::Duration;

use bytes::Bytes;

use self::auth::ListenerTable;
pub use self::auth::{AuthMethod, ListenerId, ListenerRules, LoginSource};
pub use self::auth::{BackendQuestion, PasswordCheck, Question};
use self::base::{Budget, Calendar, CloseReason, EventLog, Fuel, Tracer};
pub use self::base::{CertificateName, Overflow, Peer, Policy, RefusalCause, Settings, Takeover};
pub use self::base::{Counters, DropReason, Drops, LossBound, Packets, Usage};
pub(crate) use self::base::{Pace, Stamp, StampIds};
use self::context::{Context, Resources};
pub(crate) use self::crossing::Crossing;
pub(crate) use self::link::Vacancy;
pub use self::link::{ConnectionHandle, HandshakeStage, Introduction, LinkId, LinkWrite, Links};
use self::link::{Connections, Phase};
pub use self::mqtt::{Arrival, Command, CommandId, CommandReply, Reading};
use self::mqtt::{Handler, Scratch};
pub use self::ops::Restorer;
use self::ops::{Inspector, Operator, Ops};
pub(crate) use self::ops::{Part, WebhookPart, bridge_name};
use self::routing::Router;
pub(crate) use self::sessions::Move;
use self::sessions::Sessions;
pub use self::sessions::{
    DURABLE_IDENTIFIER, DURABLE_NAME, DURABLE_PROPERTY, MAX_STOMP_SUBSCRIPTIONS, Prefetch,
};
use self::topics::{Topics, Versions};
use crate::access::Decision;
use crate::access::users::{UserUpdate, Users};
use crate::journal::{DiskState, Journal, Loaded, Progress, Request, Resumption};
pub use crate::message::{Message, MessageRef};
pub use crate::shards::BRIDGE_PREFIX;
use crate::shards::{ShardCount, ShardId};
pub use crate::time::{Date, Time};
use crate::topic::TopicName;

/// An MQTT broker, driven by its caller in turns.
///
/// In each turn, call [`set_time`](Self::set_time); then [`accept`](Self::accept),
/// [`receive`](Self::receive), [`writable`](Self::writable) and [`lost`](Self::lost) for whatever
/// happened; then [`finish_turn`](Self::finish_turn). Start the next turn when something else
/// happens, or at [`deadline`](Self::deadline). Every call does a bounded amount of work.
pub struct Broker {
    settings: Settings,
    listeners: ListenerTable,
    /// The time that the caller last gave.
    now: Time,
    calendar: Calendar,
    budget: Budget,
    counters: Counters,
    events: EventLog,
    tracer: Tracer,
    journal: Journal,
    connections: Connections,
    topics: Topics,
    sessions: Sessions,
    router: Router,
    scratch: Scratch,
    ops: Ops,
}

/// Settings and time.
impl Broker {
    /// A broker with no clients and no messages, at [`Time::ZERO`].
    pub fn new(settings: Settings) -> Self {
        let mut broker = Self {
            listeners: ListenerTable::default(),
            now: Time::ZERO,
            calendar: Calendar::default(),
            budget: Budget::new(&settings),
            counters: Counters::default(),
            events: EventLog::default(),
            tracer: Tracer::default(),
            journal: Journal::default(),
            connections: Connections::default(),
            topics: Topics::default(),
            sessions: Sessions::default(),
            router: Router::default(),
            scratch: Scratch::default(),
            ops: Ops::default(),
            settings,
        };
        broker.apply_settings();
        broker
    }

    /// Moves the clock forward.
    #[inline]
    pub fn set_time(&mut self, now: Time) {
        self.now = self.now.max(now);
        self.tracer.set_time(self.now);
    }

    /// Says what the date is now. Retained messages are stored with it, and logins end by it.
    #[inline]
    pub fn set_date(&mut self, unix_millis: u64) {
        self.calendar = Calendar::new(self.now, unix_millis);
        self.ops.steady_calendar.follow(self.calendar);
    }

    /// Notes that the time that was last set includes this much for which the machine was
    /// suspended. Messages and sessions have aged by that much. No keep-alive runs out for it,
    /// since the broker could not have heard the client.
    pub fn resumed(&mut self, after: Duration) {
        self.connections.excuse_silence(after, self.now);
    }

    /// Adds a listener's rules.
    pub fn add_listener(&mut self, rules: ListenerRules) -> ListenerId {
        self.listeners.add(rules)
    }

    /// Notes that a listener is gone. From the next [`reconfigure`](Self::reconfigure) on, its
    /// sessions are under the rules of the listeners that are left.
    pub fn close_listener(&mut self, id: ListenerId) {
        self.listeners.close(id);
    }

    /// Applies new settings and rules. Over the next turns each session is brought under them, and
    /// a client whose login no longer passes is disconnected.
    pub fn reconfigure(
        &mut self,
        settings: Settings,
        listeners: impl IntoIterator<Item = (ListenerId, ListenerRules)>,
    ) {
        listeners.into_iter().for_each(|(id, rules)| self.listeners.replace(id, rules));
        self.settings = settings;
        self.apply_settings();
        self.ops.review.add_all();
    }

    fn apply_settings(&mut self) {
        self.router.configure(&self.settings);
        self.budget.reconfigure(&self.settings);
        self.connections.set_output_budget(self.settings.output_budget);
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Whether input may be left waiting for a rate limit, and is better read in small pieces.
    #[inline]
    pub fn limits_rates(&self) -> bool {
        self.settings.limits_rates()
    }
}

/// The user database.
impl Broker {
    /// Puts a whole database in place, or none. Over the next turns each session is brought under
    /// it.
    pub fn set_users(&mut self, users: Option<Users>) {
        self.listeners.set_users(users);
        self.ops.review.add_all();
    }

    /// Puts a new version of the database in place. Over the next turns the sessions that it
    /// affects are brought under it, and then the replies are sent.
    pub fn update_users(&mut self, update: UserUpdate, replies: Vec<CommandReply>) {
        self.listeners.set_users(Some(update.users));
        if update.affects_all {
            self.ops.review.add_all();
        }
        self.ops.review.add_users(&update.affected, replies);
    }

    /// Sends the reply to commands that have changed nothing.
    pub fn reply(&mut self, reply: CommandReply) {
        self.ops.review.add_users(&[], vec![reply]);
    }

    /// The commands that clients have sent in this turn. Each must get a reply.
    #[inline]
    pub fn commands(&mut self) -> impl Iterator<Item = Command> {
        self.scratch.commands.drain(..)
    }
}

/// Connections before their login.
impl Broker {
    /// Takes on a new connection.
    pub fn accept(&mut self, link: LinkId, peer: Peer, listener: ListenerId) -> ConnectionHandle {
        self.handle(|core| {
            // The configuration bounds the broker's own clients, which must not wait for a place.
            let place = if peer.is_own() { Ok(()) } else { core.make_place() };
            let cx = &mut core.cx;
            let timeout = cx.settings.connect_timeout;
            let id =
                cx.connections.accept((link, peer, listener), cx.budget.input(), cx.now, timeout);
            cx.counters.sockets += 1;
            if let Err(reason) = place {
                core.close(id, reason);
            }
            ConnectionHandle(id)
        })
    }

    /// Notes what a transport has learned of a connection, before its first bytes.
    pub fn introduce(&mut self, connection: ConnectionHandle, introduction: Introduction) {
        self.connections[connection.0].introduce(introduction);
    }

    /// Notes how far a connection's transport has come, and who its client is now known to be.
    pub fn transport_reached(
        &mut self,
        connection: ConnectionHandle,
        stage: HandshakeStage,
        peer: Peer,
    ) {
        self.connections.note_stage(connection.0, stage, peer);
    }

    /// Notes that a connection's handshake waits for the caller. Until
    /// [`resume_clock`](Self::resume_clock), the time does not count toward `connect_timeout`, and
    /// the connection is not displaced for being slow.
    pub fn pause_clock(&mut self, connection: ConnectionHandle) {
        self.connections.pause_clock(connection.0, self.now);
    }

    /// Notes that a connection's handshake waits for its client again.
    pub fn resume_clock(&mut self, connection: ConnectionHandle) {
        self.connections.resume_clock(connection.0, self.now);
    }

    /// Gives the answer to a connection's [`Question`].
    pub fn answer(&mut self, connection: ConnectionHandle, decision: Decision) {
        self.handle(|core| core.take_answer(connection.0, decision));
    }

    /// Whether a connection that [waits](Reading::Wait) has sent more than its CONNECT. If it has
    /// not, and has hung up, it can be given up as [`lost`](Self::lost).
    pub fn has_pipelined(&self, connection: ConnectionHandle) -> bool {
        self.connections[connection.0].inbound().has_more_than_one_packet()
    }

    /// How many connections have not logged in.
    pub(crate) fn pending(&self) -> usize {
        self.connections.pending_count()
    }

    /// Whether the next connection needs the place of another, under a limit for all listeners.
    pub(crate) fn is_full(&self) -> bool {
        self.settings.global_max_connections.is_some_and(|most| self.connections.live() >= most)
            || self.pending() >= self.settings.max_pending_connections
    }

    /// See [`Connections::vacancy`].
    pub(crate) fn checked_vacancy(
        &mut self,
        listeners: Option<&[ListenerId]>,
        has_input: impl FnMut(LinkId) -> bool,
    ) -> Vacancy {
        self.connections.vacancy(listeners, self.now, has_input)
    }

    /// Closes the connection that a [`Vacancy`] names, for the sake of this limit.
    pub(crate) fn displace(
        &mut self,
        connection: ConnectionHandle,
        name: &'static str,
        limit: usize,
    ) {
        debug_assert_eq!(self.connections[connection.0].phase(), Phase::Connecting);
        self.handle(|core| core.close(connection.0, CloseReason::Busy(name, limit)));
    }
}

/// What happens on a connection.
impl Broker {
    /// Takes all of these bytes from a connection, and acts on as many as its turn allows.
    pub fn receive(
        &mut self,
        from: ConnectionHandle,
        bytes: &[u8],
        links: &mut dyn Links,
    ) -> Reading {
        self.handle(|core| core.receive(from.0, bytes, links))
    }

    /// Notes how much unfinished input a connection's transport now holds.
    pub fn transport_holds(&mut self, connection: ConnectionHandle, bytes: usize) {
        let connection = &mut self.connections[connection.0];
        if connection.phase() != Phase::Closed {
            connection.inbound_mut().set_in_transport(bytes);
            self.handle(Handler::enforce_input_budget);
        }
    }

    /// Notes that a connection's link can take more.
    #[inline]
    pub fn writable(&mut self, to: ConnectionHandle) {
        if let Some(session) = self.connections.note_writable(to.0, self.now) {
            self.handle(|core| core.sessions.wake(&mut core.cx, session));
        }
    }

    /// Notes that the client of a [paused](Reading::Pause) connection has hung up. What it has sent
    /// is still read, but does not wait for a shard that is down.
    pub fn hung_up(&mut self, connection: ConnectionHandle) {
        self.handle(|core| core.sessions.note_hang_up(&mut core.cx, connection.0));
    }

    /// Notes that a connection's input has ended.
    pub fn lost(&mut self, connection: ConnectionHandle) {
        self.handle(|core| core.close(connection.0, CloseReason::Lost));
    }

    /// Lists a connection whose TLS, WebSocket or PROXY handshake has failed as refused. The caller
    /// must then report it as [lost](Self::lost).
    pub(crate) fn handshake_failed(
        &mut self,
        connection: ConnectionHandle,
        peer: Peer,
        why: (RefusalCause, &str),
    ) {
        self.handle(|core| {
            core.sessions.note_failed_handshake(&core.cx, (connection.0, peer), why)
        });
    }

    /// Closes a connection that no listener would now take. The new rules judge its will.
    pub fn expel(&mut self, connection: ConnectionHandle) {
        self.handle(|core| core.expel(connection.0, CloseReason::Listener));
    }

    /// Like [`expel`](Self::expel), for a client whose certificate or key is no longer accepted.
    pub fn distrust(&mut self, connection: ConnectionHandle) {
        self.handle(|core| core.expel(connection.0, CloseReason::Untrusted));
    }
}

/// What a STOMP client's translator asks for beside its packets.
impl Broker {
    /// Sets what the client may be sent, and takes back the messages that it returns.
    pub fn set_prefetch(&mut self, connection: ConnectionHandle, prefetch: &Prefetch) {
        if let Some(session) = self.connections[connection.0].session() {
            self.handle(|core| core.sessions.set_prefetch(&mut core.cx, session, prefetch));
        }
    }

    /// Closes a connection whose client has been sent an ERROR for this cause.
    pub fn fail(&mut self, connection: ConnectionHandle, cause: &'static str) {
        self.handle(|core| core.close(connection.0, CloseReason::Stomp(cause)));
    }
}

/// The turn.
impl Broker {
    /// How many links [`finish_turn`](Self::finish_turn) would now have to write to, and how many
    /// new bytes.
    #[inline]
    pub fn unflushed(&self) -> (usize, usize) {
        self.connections.unflushed()
    }

    /// Does a slice of each chore that is due, then writes all output.
    pub fn finish_turn(&mut self, links: &mut dyn Links) {
        let has_chores = self.chores_due() <= self.now;
        let mut operator = self.operate();
        if has_chores {
            if operator.core.sessions.peers().is_some() {
                operator.core.serve_peers(links);
                operator.send_figures();
            }
            operator.core.fire_timers();
            operator.core.reap();
            operator.core.reclaim();
            operator.core.retry_held();
            operator.watch_backlogs();
            operator.review();
            operator.update_sys();
            operator.core.request_loads();
            operator.core.tidy();
        }
        operator.core.sessions.renew_allowance();
        operator.core.enforce_output_budget();
        operator.core.flush(links);
    }

    /// When the next turn is due, if nothing happens before. That may be in the past.
    pub fn deadline(&self) -> Time {
        if self.connections.is_idle() { self.chores_due() } else { Time::ZERO }
    }

    #[inline]
    fn chores_due(&self) -> Time {
        let Self { connections, topics: Topics { retained, .. }, journal, .. } = self;
        let connections = connections.timer_deadline().min(connections.trim_deadline());
        let versions = retained.versions().map_or(Time::NEVER, Versions::deadline);
        let retained = retained.sweep_deadline().min(retained.save_deadline(journal)).min(versions);
        let sessions = self.sessions.deadline(journal).min(self.router.held().deadline());
        connections.min(retained).min(sessions).min(self.inspect().deadline())
    }

    /// Publishes a message of the broker's own, unretained.
    pub fn announce(&mut self, topic: TopicName<'_>, payload: &[u8]) {
        self.handle(|Handler { cx, topics, sessions, router, .. }| {
            router.announce(cx, topics, sessions, (topic, payload), false);
        });
    }

    /// Closes every connection, telling MQTT 5 clients why. Their wills are published.
    pub fn shut_down(&mut self, links: &mut dyn Links) {
        for id in self.connections.ids() {
            self.handle(|core| core.close(id, CloseReason::Shutdown));
        }
        let mut core = self.operate().core;
        core.save_everything();
        core.flush(links);
    }

    /// Does one [operation](Handler::operation).
    #[inline(always)]
    fn handle<'a, T>(&'a mut self, work: impl FnOnce(&mut Handler<'a>) -> T) -> T {
        self.operate().core.operation(work)
    }
}

/// The store.
impl Broker {
    /// Turns the journal on, and gives the means to take in what the store has kept.
    pub fn restore(&mut self, resumption: Resumption, now: Time) -> Restorer<'_> {
        self.set_time(now);
        Restorer::new(self.operate().core, resumption)
    }

    /// What the turn has asked of the store, in order. Call this after each turn.
    #[inline]
    pub fn requests(&mut self) -> impl Iterator<Item = Request> {
        self.journal.take_requests()
    }

    /// Notes how far the store has got, and lets out what waited for that.
    pub fn stored(&mut self, progress: Progress, links: &mut dyn Links) {
        // Connections that are paused for the disk must be read again once it takes no more.
        let has_stalled =
            progress.room >= DiskState::Reserve && self.journal.disk() < DiskState::Reserve;
        self.journal.advance(progress);
        let Handler { mut cx, sessions, .. } = self.operate().core;
        for id in cx.connections.note_durable(progress.durable, has_stalled) {
            if let Some(session) = cx.connections.open_gates(id, links) {
                sessions.wake(&mut cx, session);
            }
        }
    }

    /// Takes the answer to a [`Request::Load`].
    pub fn loaded(&mut self, loaded: Loaded) {
        self.handle(|core| core.sessions.finish_load(&mut core.cx, &loaded));
    }
}

/// A cluster.
impl Broker {
    /// Makes this broker the owner of a shard in this epoch, before it is
    /// [restored](Self::restore). It then acknowledges nothing until the store has confirmed a later
    /// batch, even an empty one.
    pub fn own_shard(&mut self, (shard, count): (ShardId, ShardCount), epoch: u64) {
        self.journal.share(epoch);
        if count != ShardCount::ONE {
            self.sessions.join_shards(shard, count);
            self.topics.retained.keep_versions(Versions::new(shard, epoch));
        }
    }

    /// What the turn has for each other shard. Call this after each turn. A parcel may be lost,
    /// repeated or delayed on its way.
    pub fn parcels(&mut self) -> impl Iterator<Item = (ShardId, Vec<u8>)> {
        self.sessions.take_parcels()
    }

    /// Takes a parcel from another shard, and returns whether it had this release's format.
    pub fn take_parcel(&mut self, parcel: &Bytes) -> bool {
        self.handle(|core| core.sessions.take_parcel(&mut core.cx, parcel)).is_some()
    }

    /// Makes this a broker that lets nobody in. It screens each connection up to its CONNECT, and
    /// then lists it among the [`arrivals`](Self::arrivals).
    pub fn direct_logins(&mut self, count: ShardCount) {
        self.scratch.directs_to = Some(count);
    }

    /// The connections whose CONNECT has come. Some may have been closed since.
    pub fn arrivals(&mut self) -> Vec<Arrival> {
        std::mem::take(&mut self.scratch.arrivals)
    }

    /// Forgets a connection that has not logged in, because the caller serves it in another way.
    /// Returns what was known of its client and all that it has sent, unless it has been closed.
    pub fn give_up(&mut self, connection: ConnectionHandle) -> Option<(Introduction, Vec<u8>)> {
        let known = Some(&mut self.connections[connection.0]);
        let known = known.filter(|it| it.phase() == Phase::Connecting)?;
        let (peer, name) = (Some(known.peer()), known.credentials().and_then(|it| it.certified()));
        let (username, speaks_stomp) = (name.map(Into::into), known.speaks_stomp());
        let introduction = Introduction { peer, username, speaks_stomp };
        let input = known.inbound_mut().take_unread().unwrap_or_default();
        self.connections.close(connection.0, self.now);
        // Whoever serves the connection counts it.
        self.counters.sockets -= 1;
        self.counters.bytes_received -= input.len() as u64;
        Some((introduction, input))
    }
}

/// Operators and tests.
impl Broker {
    /// What an operator can see.
    #[inline]
    pub fn inspect(&self) -> Inspector<'_> {
        let Self { settings, listeners, budget, journal, counters, connections, .. } = self;
        let Self { now, calendar, ref topics, ref sessions, ref router, ref ops, .. } = *self;
        let resources = Resources { settings, listeners, now, budget, journal };
        let events = &self.events;
        Inspector {
            resources,
            calendar,
            counters,
            events,
            connections,
            topics,
            sessions,
            router,
            ops,
        }
    }

    /// What an operator can do.
    #[inline(always)]
    pub fn operate(&mut self) -> Operator<'_> {
        let cx = Context {
            settings: &self.settings,
            listeners: &self.listeners,
            now: self.now,
            calendar: self.calendar,
            fuel: Fuel::INPUT,
            budget: &mut self.budget,
            counters: &mut self.counters,
            events: &mut self.events,
            tracer: &mut self.tracer,
            journal: &mut self.journal,
            connections: &mut self.connections,
        };
        let Self { topics, sessions, router, scratch, ops, .. } = self;
        Operator { core: Handler { cx, topics, sessions, router, scratch }, ops }
    }

    /// Totals since the start.
    pub fn counters(&self) -> Counters {
        self.inspect().counters()
    }

    /// What the broker holds now.
    pub fn usage(&self) -> Usage {
        self.inspect().usage()
    }

    /// Panics unless all that must hold between two calls does. This looks at everything that the
    /// broker holds, so it is for tests, the simulation and the fuzzers.
    pub fn check_invariants(&self) {
        let Self { connections, budget, topics: Topics { subscriptions, .. }, .. } = self;
        connections.check_invariants();
        subscriptions.check_invariants();
        self.sessions.check_invariants(connections, subscriptions, budget);
        self.router.held().check_invariants(connections);
        let input = connections.iter().map(|(_, connection)| connection.inbound().bytes());
        assert_eq!(budget.input().used(), input.sum::<usize>(), "the input budget");
    }
}

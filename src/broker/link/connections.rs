//! The set of connections, and the transitions in the life of one.
//!
//! ```text
//! accept → Connecting → open → Open → close → Closed → flush → gone
//!               └────────────── close ──────────↗
//! ```

use std::cmp::Reverse;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use super::caller::{ConnectionHandle, HandshakeStage, LinkId};
use super::connection::{Connection, Phase};
use super::outbound::SharedOutput;
use super::pending::{PendingSet, Vacancy};
use super::writer::Writer;
use crate::arena::Arena;
use crate::broker::auth::{ListenerId, Question};
use crate::broker::base::{
    ConnectionId, ConnectionTag, Meter, Pace, Peer, SessionId, Settings, Timers,
};
use crate::journal::Ticket;
use crate::time::{Throttle, Time};

/// How long a closed connection's last output waits for the store.
const LAST_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Connections {
    pub(super) arena: Arena<Connection, ConnectionTag>,
    /// The connections in [`Phase::Connecting`].
    pending: PendingSet,
    /// How many connections are in [`Phase::Open`].
    open: usize,
    pub(super) timers: Timers<ConnectionId>,
    pub(super) output: SharedOutput,
    /// The links whose pause the next flush ends.
    pub(super) resumed: Vec<LinkId>,
    /// The questions that the next flush hands out.
    pub(super) questions: Vec<(LinkId, Question)>,
    /// Scratch space for a flush.
    pub(super) flushing: Vec<ConnectionId>,
    limit_warning: Throttle,
}

/// What a connection's timer has shown.
pub(crate) enum Timeout {
    /// Nothing is left to do.
    Over,
    /// The client is still within its keep-alive. A delayed CONNACK may have been let out.
    Idle {
        session: SessionId,
        has_released_connack: bool,
    },
    KeepAlive,
    LoginEnded,
    Connect,
}

/// Transitions.
impl Connections {
    /// Adds a connection, which must log in within `timeout`.
    pub(crate) fn accept(
        &mut self,
        (link, peer, listener): (LinkId, Peer, ListenerId),
        input: &Meter,
        now: Time,
        timeout: Duration,
    ) -> ConnectionId {
        let id = self.arena.insert_with(|id| Connection::new(id, link, peer, listener, input, now));
        self.pending.insert(id, peer, listener, now);
        self.set_timer(id, now + timeout);
        id
    }

    /// Notes how far a connection's transport has come, and who its client is now known to be.
    pub(crate) fn note_stage(&mut self, id: ConnectionId, stage: HandshakeStage, peer: Peer) {
        (self.arena[id].stage, self.arena[id].peer) = (stage, peer.into());
        self.pending.set_peer(id, peer);
        if stage != HandshakeStage::Silent {
            self.pending.heard(id);
        }
    }

    /// Notes that a pending connection has sent something.
    pub(crate) fn note_spoken(&mut self, id: ConnectionId) {
        self.pending.heard(id);
    }

    /// Stops the clock of a pending connection whose input waits for the caller.
    pub(crate) fn pause_clock(&mut self, id: ConnectionId, now: Time) {
        if self.pending.pause(id, now, self.arena[id].alarm.at()) {
            self.set_timer(id, Time::NEVER);
        }
    }

    /// Gives a pending connection the time that it had left when its clock was stopped.
    pub(crate) fn resume_clock(&mut self, id: ConnectionId, now: Time) {
        if let Some(deadline) = self.pending.resume(id, now) {
            self.set_timer(id, deadline);
        }
    }

    /// Has the next flush hand out a question about a connection's login.
    ///
    /// The wait for a password's hash is the broker's own, and `max_pending_connections` bounds how
    /// many share it. So it stops the clock, which any other question starts with `deadline`.
    pub(crate) fn ask(&mut self, id: ConnectionId, question: Question, deadline: Time) {
        match (self.arena[id].phase, &question) {
            (Phase::Connecting, Question::Password(_)) => self.set_timer(id, Time::NEVER),
            (Phase::Connecting, Question::Backend(_)) => self.advance_timer(id, deadline),
            _ => {}
        }
        self.arena[id].recount_login();
        self.questions.push((self.arena[id].link, question));
    }

    /// Reads no further packet of an open connection until [`end_wait`](Self::end_wait).
    pub(crate) fn begin_wait(&mut self, id: ConnectionId) {
        self.arena[id].inbound.waits = true;
    }

    pub(crate) fn end_wait(&mut self, id: ConnectionId) {
        if std::mem::take(&mut self.arena[id].inbound.waits) {
            self.resumed.push(self.arena[id].link);
        }
    }

    /// The connection of that id, if it still has this link. An id is used again, and a link is not.
    pub(crate) fn on_link(&self, id: ConnectionId, link: LinkId) -> Option<&Connection> {
        self.arena.get(id).filter(|connection| connection.link == link)
    }

    /// Gives a connection that has logged in its session, and starts its keep-alive.
    pub(crate) fn open(
        &mut self,
        id: ConnectionId,
        session: SessionId,
        keep_alive: u16,
        now: Time,
    ) {
        self.enter(id, Phase::Open(session));
        let connection = &mut self.arena[id];
        // Only AUTH packets can have been written so far.
        connection.outbound.has_written = false;
        (connection.keep_alive, connection.outbound.last_progress) = (keep_alive, now);
        let deadline = connection.silence_ends().min(connection.login_ends());
        self.set_timer(id, deadline);
    }

    /// Holds back a connection's CONNACK until a batch is durable, and no later than `latest`.
    pub(crate) fn delay_connack(&mut self, id: ConnectionId, ticket: Ticket, latest: Time) {
        self.writer(id).delay_connack(ticket);
        self.advance_timer(id, latest);
    }

    /// Drops a connection's input. The next flush writes what is left and closes the link, or a
    /// later one if that output waits for the store.
    pub(crate) fn close(&mut self, id: ConnectionId, now: Time) {
        self.enter(id, Phase::Closed);
        self.arena[id].inbound.clear();
        let mut writer = self.writer(id);
        writer.commit_acks();
        writer.mark_dirty();
        let last_wait = if writer.is_gated() { now + LAST_WAIT } else { Time::NEVER };
        self.set_timer(id, last_wait);
    }

    fn enter(&mut self, id: ConnectionId, phase: Phase) {
        match std::mem::replace(&mut self.arena[id].phase, phase) {
            Phase::Connecting => self.pending.remove(id),
            Phase::Open(_) => self.open -= 1,
            Phase::Closed => {}
        }
        self.open += usize::from(matches!(phase, Phase::Open(_)));
    }

    /// Counts a client's PUBLISH of this size against its rates, or says when they will allow it.
    pub(crate) fn spend_rate(
        &mut self,
        id: ConnectionId,
        size: usize,
        settings: &Settings,
        now: Time,
    ) -> Result<(), Time> {
        let cost_of = |count, rate: Option<usize>| rate.map(|rate| Pace::cost(count, rate));
        let cost = cost_of(1, settings.max_message_rate).max(cost_of(size, settings.max_byte_rate));
        let (cost, connection) = (cost.unwrap_or_default(), &mut self.arena[id]);
        match connection.inbound.pace.ready_at(cost) {
            ready_at if ready_at > now && !connection.peer().is_own() => {
                return Err(ready_at);
            }
            _ => connection.inbound.pace.spend(cost, now),
        }
        Ok(())
    }

    /// Notes that a connection is not read until its rates allow that, when its timer resumes it.
    #[cold]
    pub(crate) fn throttle(&mut self, id: ConnectionId, until: Time) {
        self.arena[id].inbound.throttled = true;
        self.advance_timer(id, until);
    }

    /// Takes a time for which the machine was suspended off every client's silence.
    pub(crate) fn excuse_silence(&mut self, suspended_for: Duration, now: Time) {
        for id in self.ids() {
            let inbound = &mut self.arena[id].inbound;
            inbound.last_heard = (inbound.last_heard + suspended_for).min(now);
        }
    }
}

/// Timers.
impl Connections {
    #[inline]
    pub(crate) fn first_timer(&self) -> Option<(Time, ConnectionId)> {
        self.timers.first()
    }

    #[inline]
    pub(crate) fn timer_deadline(&self) -> Time {
        self.timers.deadline()
    }

    /// Has a connection's timer fire no later than `at`.
    #[inline]
    pub(crate) fn advance_timer(&mut self, id: ConnectionId, at: Time) {
        if at < self.arena[id].alarm.at() {
            self.set_timer(id, at);
        }
    }

    pub(super) fn set_timer(&mut self, id: ConnectionId, at: Time) {
        self.timers.set(id, &mut self.arena[id].alarm, at);
    }

    /// Does what a connection's timer was set for. The caller must close the connection if it has
    /// timed out, or the timer stays due.
    pub(crate) fn fire_timer(&mut self, id: ConnectionId, disk_fails: bool, now: Time) -> Timeout {
        let Connection { inbound, link, .. } = &mut self.arena[id];
        // A client cannot be heard while the broker does not read it.
        if inbound.paused && !disk_fails || inbound.waits {
            inbound.last_heard = now;
        }
        if std::mem::take(&mut inbound.throttled) {
            inbound.last_heard = now;
            self.resumed.push(*link);
        }
        let login_ends = self.arena[id].login_ends();
        match (self.arena[id].phase, self.arena[id].silence_ends().min(login_ends)) {
            (Phase::Closed, _) => {
                self.set_timer(id, Time::NEVER);
                self.writer(id).mark_dirty();
                Timeout::Over
            }
            (Phase::Open(session), deadline) if deadline > now => {
                self.set_timer(id, deadline);
                let has_released_connack = self.writer(id).stop_delaying_connack();
                Timeout::Idle { session, has_released_connack }
            }
            (Phase::Open(_), _) if login_ends <= now => Timeout::LoginEnded,
            (Phase::Open(_), _) => Timeout::KeepAlive,
            (Phase::Connecting, _) => Timeout::Connect,
        }
    }
}

/// Who gives way at a limit.
impl Connections {
    /// Who would give way among the pending connections of these listeners, or of all. Those that
    /// only seem silent, because `has_input` says that they are still to be read, are passed over.
    pub(crate) fn vacancy(
        &mut self,
        listeners: Option<&[ListenerId]>,
        now: Time,
        mut has_input: impl FnMut(LinkId) -> bool,
    ) -> Vacancy {
        let is_in = |id| listeners.is_none_or(|listeners| listeners.contains(&id));
        loop {
            let vacancy = self.pending.vacancy(now, is_in);
            let Vacancy::Now(ConnectionHandle(id)) = vacancy else { return vacancy };
            if self.pending.has_spoken(id) || !has_input(self.arena[id].link) {
                return vacancy;
            }
            self.pending.heard(id);
        }
    }

    /// Whether the log may be told of one more pending connection that a limit has closed. Anyone
    /// can run into such a limit a thousand times a second.
    pub(crate) fn may_warn(&mut self, now: Time) -> bool {
        self.limit_warning.allows(now)
    }

    /// The pending connection to close when one must be, however new they all are.
    pub(crate) fn first_to_go(&self, now: Time) -> Option<ConnectionId> {
        self.pending.first_to_go(now)
    }

    /// The connections to close so that what all of them hold is within 7/8 of `budget`. The margin
    /// keeps this O(n) scan rare. The largest go first, and of equals the newest.
    #[cold]
    pub(crate) fn largest(
        &self,
        budget: usize,
        held: fn(&Connection) -> usize,
    ) -> Vec<ConnectionId> {
        let live = self.iter().filter(|(_, it)| it.phase != Phase::Closed);
        let sizes = live.map(|(id, connection)| (held(connection), connection.opened(), id));
        let mut sizes: Vec<_> = sizes.filter(|&(bytes, ..)| bytes > 0).collect();
        sizes.sort_unstable_by_key(|&size| Reverse(size));
        let mut used: usize = sizes.iter().map(|&(bytes, ..)| bytes).sum();
        let mut must_go = |bytes| {
            let is_over = used > budget - budget / 8;
            used -= bytes;
            is_over
        };
        sizes.into_iter().take_while(|&(bytes, ..)| must_go(bytes)).map(|(.., id)| id).collect()
    }
}

/// Access.
impl Connections {
    #[inline]
    pub(crate) fn writer(&mut self, id: ConnectionId) -> Writer<'_> {
        Writer::new(&mut self.arena[id].outbound, &mut self.output)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (ConnectionId, &Connection)> {
        self.arena.iter()
    }

    pub(crate) fn ids(&self) -> Vec<ConnectionId> {
        self.iter().map(|(id, _)| id).collect()
    }

    /// See [`Arena::page`].
    pub(crate) fn page(
        &self,
        number: usize,
    ) -> Option<impl Iterator<Item = (ConnectionId, &Connection)>> {
        self.arena.page(number)
    }

    pub(crate) fn len(&self) -> usize {
        self.arena.len()
    }

    /// How many connections have logged in.
    pub(crate) fn open_count(&self) -> usize {
        self.open
    }

    /// How many connections have not been closed.
    pub(crate) fn live(&self) -> usize {
        self.open + self.pending.len()
    }

    /// How many connections have not logged in yet.
    pub(crate) fn pending_count(&self) -> usize {
        self.pending.len()
    }

    /// Panics unless the counts, lists and timers agree with the connections themselves.
    pub(crate) fn check_invariants(&self) {
        let count = |is_it: fn(&Connection) -> bool| self.iter().filter(|it| is_it(it.1)).count();
        assert_eq!(self.open, count(|it| it.session().is_some()), "open connections");
        assert_eq!(self.pending.len(), count(|it| it.phase == Phase::Connecting), "pending ones");
        assert_eq!(self.output.dirty.len(), count(|it| it.outbound.dirty), "dirty ones");
        self.timers.check_invariants(self.iter().map(|(id, it)| (id, &it.alarm)));
        let stuck = self.iter().map(|(_, it)| it.outbound.stuck_bytes()).sum::<usize>();
        assert_eq!(self.output.stuck.used(), stuck, "the output budget");
        for (id, Connection { phase, outbound, alarm, .. }) in self.iter() {
            assert_eq!(self.pending.contains(id), *phase == Phase::Connecting);
            assert!(
                !outbound.runnable || self.output.runnable.contains(&id),
                "{id:?} is not served"
            );
            let will_be_flushed = outbound.dirty || alarm.at() != Time::NEVER;
            assert!(*phase != Phase::Closed || will_be_flushed, "{id:?} is never removed");
            let is_awaited = || self.output.gated.values().any(|ids| ids.contains(&id));
            assert!(!outbound.awaits_store() || is_awaited(), "the gate of {id:?} never opens");
        }
    }
}

impl Index<ConnectionId> for Connections {
    type Output = Connection;

    #[inline]
    fn index(&self, id: ConnectionId) -> &Connection {
        &self.arena[id]
    }
}

impl IndexMut<ConnectionId> for Connections {
    #[inline]
    fn index_mut(&mut self, id: ConnectionId) -> &mut Connection {
        &mut self.arena[id]
    }
}

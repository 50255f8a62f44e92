//! The loop: poll, give each ready socket a bounded turn, flush.

#[cfg_attr(not(feature = "cluster"), path = "event_loop/no_cluster.rs")]
mod cluster;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use log::info;
use mio::event::Event;
use mio::{Events, Poll, Token, Waker};

use self::cluster::Member;
use super::acceptors::Acceptors;
use super::binding::Binding;
use super::handle::{Handle, LoopCommand, LoopView, WAKER};
#[cfg(feature = "tls")]
use super::handshakes::Handshakes;
use super::heap_trim::HeapTrimmer;
use super::inquiries::Inquiries;
use super::intake;
use super::logins::Logins;
use super::loop_users::LoopUsers;
use super::own_clients::OwnClients;
use super::prepare::PreparedListener;
use super::read_batch::ReadBatch;
use super::recheck::Recheck;
use super::socket_io::SocketIo;
use super::storage::Recovered;
use super::stream::{InputState, ReadBuffers};
use super::streams::ClientStreams;
use super::suspend::{LONGEST_POLL, SuspendDetector};
use super::timings::Timings;
use super::workers::Workers;
use crate::bridge::Bridges;
use crate::broker::{Broker, Settings};
use crate::clock::{Clock, unix_millis};
use crate::store::{self, Store};
use crate::time::Time;
use crate::topic::TopicName;
use crate::users::UserService;
use crate::webhook::Webhooks;

const EVENTS: usize = 1024;
/// How long reading may go on before output is flushed and new events are looked for.
const TURN: Duration = Duration::from_millis(2);
/// A flush to this many sockets is worth a poll for more input beforehand.
const WIDE_FLUSH: usize = 8;
/// How many connections of a closed listener are ended in one turn.
const EXPULSIONS: usize = 256;
/// How long clients have to read their last packets when the broker stops.
const FINAL_FLUSH: Duration = Duration::from_millis(200);

/// How long bridges and webhooks have to finish the messages that are under way.
const WIND_DOWN: Duration = Duration::from_secs(2);

/// Where a loop stands in its process.
pub(super) enum Place {
    /// It accepts connections, and keeps them waiting while this flag says that a reload is coming.
    First(Arc<AtomicBool>),
    /// It runs one of a cluster's shards.
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    Shard { of: usize },
}

pub(super) struct EventLoop {
    poll: Poll,
    acceptors: Acceptors,
    streams: ClientStreams,
    broker: Broker,
    bridges: Bridges,
    webhooks: Webhooks,
    users: LoopUsers,
    commands: Receiver<LoopCommand>,
    buffers: ReadBuffers,
    batch: ReadBatch,
    #[cfg(feature = "tls")]
    handshakes: Handshakes,
    clock: Clock,
    suspends: SuspendDetector,
    recheck: Recheck,
    /// Whether events were taken late in the last turn, after the store and the bridges had theirs.
    had_late_events: bool,
    store: Option<Store>,
    /// What the loops of a cluster's node have in place of a store.
    member: Option<Member>,
    heap_trimmer: HeapTrimmer,
    timings: Timings,
    reload_coming: Arc<AtomicBool>,
}

impl EventLoop {
    pub(super) fn new(
        poll: Poll,
        listeners: Vec<(Binding, PreparedListener)>,
        (settings, service): (Settings, Option<UserService>),
        (commands, waker): (Receiver<LoopCommand>, Arc<Waker>),
        place: Place,
    ) -> io::Result<Self> {
        let recheck = Recheck::new(Arc::clone(&waker));
        let (workers, io, renewed, reload_coming) = match place {
            Place::First(flag) => {
                (Workers::new(), SocketIo::new(), Some(recheck.renewed().clone()), flag)
            }
            Place::Shard { of } => (Workers::share(of), SocketIo::another(), None, Arc::default()),
        };
        let logins = Logins::new(workers.clone(), Arc::clone(&waker));
        let streams =
            ClientStreams::new(listeners.len(), logins, Inquiries::new(Arc::clone(&waker)), io);
        let (mut broker, mut users) = (Broker::new(settings), LoopUsers::default());
        users.replace(service, &mut broker);
        let acceptors = Acceptors::new(listeners, poll.registry(), &mut broker, renewed)?;
        let bridges = Bridges::new(&mut broker, poll.registry(), Arc::clone(&waker))?;
        Ok(Self {
            #[cfg(feature = "tls")]
            handshakes: Handshakes::new(workers, Arc::clone(&waker)),
            webhooks: Webhooks::new(&mut broker, bridges.listener_id(), waker)?,
            bridges,
            poll,
            acceptors,
            streams,
            broker,
            users,
            commands,
            buffers: ReadBuffers::new(),
            batch: ReadBatch::new(),
            clock: Clock::starting_at(Time::ZERO),
            suspends: SuspendDetector::new(),
            recheck,
            had_late_events: false,
            store: None,
            member: None,
            heap_trimmer: HeapTrimmer::IDLE,
            timings: Timings::default(),
            reload_coming,
        })
    }

    /// Gives the broker a store's state, and adopts the store's clock. Call this before the first
    /// turn.
    pub(super) fn attach(&mut self, recovered: Recovered, waker: Arc<Waker>) -> io::Result<()> {
        self.clock = recovered.clock;
        self.store = Some(recovered.attach(&mut self.broker, waker)?);
        // The broker's deadlines would otherwise be measured from zero.
        self.turn(&mut Events::with_capacity(EVENTS), Time::ZERO)
    }

    /// Sets the bridges and the webhooks. They start in the next turn, before timers could expire one
    /// of their sessions.
    pub(super) fn set_own_clients(&mut self, OwnClients { bridges, webhooks }: OwnClients) {
        self.bridges.configure(bridges);
        self.webhooks.configure(webhooks);
    }

    pub(super) fn run(mut self, handle: &Handle) -> io::Result<()> {
        let mut events = Events::with_capacity(EVENTS);
        self.turn_until(&mut events, |_| handle.is_stopped())?;
        self.shut_down(&mut events)
    }

    fn turn_until(
        &mut self,
        events: &mut Events,
        is_done: impl Fn(&Self) -> bool,
    ) -> io::Result<()> {
        while !is_done(self) {
            self.turn(events, Time::NEVER)?;
        }
        Ok(())
    }

    fn shut_down(&mut self, events: &mut Events) -> io::Result<()> {
        self.acceptors.close();
        self.bridges.wind_down();
        self.webhooks.wind_down();
        let end = self.streams.now + WIND_DOWN;
        while !(self.bridges.is_settled() && self.webhooks.is_settled()) && self.streams.now < end {
            self.turn(events, end)?;
        }
        let end = self.streams.now + FINAL_FLUSH;
        while self.broker.inspect().awaits_bridge() && self.streams.now < end {
            self.turn(events, end)?;
        }
        self.bridges.stop(&mut self.broker, &mut self.streams);
        self.webhooks.stop(&mut self.broker, &mut self.streams);
        self.broker.shut_down(&mut self.streams);
        self.submit();
        self.member.iter().for_each(Member::release);
        let end = self.streams.now + FINAL_FLUSH;
        while !self.streams.is_empty() && self.streams.now < end {
            self.turn(events, end)?;
        }
        self.store.as_mut().map_or(Ok(()), Store::close)
    }

    fn turn(&mut self, events: &mut Events, latest: Time) -> io::Result<()> {
        let deadline = self.deadline().min(latest);
        let timeout =
            (deadline != Time::NEVER).then(|| deadline.since(self.streams.now).min(LONGEST_POLL));
        self.wait(events, timeout)?;
        let mut start = Clock::uptime();
        let now = self.clock.at(start);
        self.broker.set_time(now);
        if let Some(asleep) = self.suspends.before_turn(start) {
            info!("The machine was suspended for {} s.", asleep.as_secs());
            self.broker.resumed(asleep);
        }
        if std::mem::replace(&mut self.streams.now, now) != now || now == Time::ZERO {
            self.broker.set_date(unix_millis());
        }

        events.iter().for_each(|event| self.dispatch(event));
        self.handle_store_events()?;
        if self.member.is_some() {
            self.follow_cluster()?;
        }
        // Bridges go first, so that one that has just connected gets what clients send in this
        // turn.
        if self.runs_bridges() {
            self.bridges.turn(&mut self.broker, &mut self.streams, Instant::now());
            start = Clock::uptime();
        }
        if !self.webhooks.is_empty() {
            let may_post = self.is_current();
            self.webhooks.turn(&mut self.broker, &mut self.streams, may_post, now);
        }

        self.read_ready(start + TURN);
        let had_events = !events.is_empty();
        self.read_late_input(events, start + TURN)?;
        if self.streams.translation_deadline() <= now {
            self.translate_due();
        }
        #[cfg(feature = "tls")]
        if self.handshakes.is_busy(&self.streams) {
            let Self { handshakes, acceptors, streams, buffers, broker, .. } = self;
            handshakes.turn(acceptors, streams, buffers, broker);
        }

        if self.recheck.is_due() {
            self.recheck.step(&self.acceptors, &mut self.streams, &mut self.broker);
        }
        if self.streams.has_expelled() {
            let expelled = std::iter::from_fn(|| self.streams.next_expelled());
            expelled.take(EXPULSIONS).for_each(|connection| self.broker.expel(connection));
        }

        self.broker.finish_turn(&mut self.streams);
        self.users.after_turn(&mut self.broker, |command| match &self.member {
            Some(member) => member.relay(command),
            None => Some(command),
        });
        self.submit();
        self.streams.expire(now);
        if self.member.is_some() {
            self.settle_connections();
        }
        // Accept after the flush, which frees the slots of the clients that have just left.
        self.acceptors.accept(
            self.poll.registry(),
            &mut self.streams,
            &mut self.broker,
            self.reload_coming.load(Ordering::SeqCst),
            self.member.as_ref().is_some_and(Member::holds_clients),
        );
        self.heap_trimmer.after_turn(now, had_events);
        self.timings.turns.record(Clock::uptime() - start);
        Ok(())
    }

    /// A change of the bridges connects nothing yet, and must come before their sessions' timers.
    #[inline]
    fn runs_bridges(&self) -> bool {
        !self.bridges.is_empty() && (self.bridges.has_changed() || self.is_current())
    }

    /// False while another node may have taken this loop's shard over.
    fn is_current(&self) -> bool {
        !self.member.as_ref().is_some_and(Member::may_be_deposed)
    }

    fn wait(&mut self, events: &mut Events, timeout: Option<Duration>) -> io::Result<()> {
        match self.poll.poll(events, timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(()),
            outcome => outcome,
        }
    }

    /// Before a flush to many sockets, reads what has arrived during the turn, without waiting for
    /// more. Its output then shares their writes, each of which costs far more than a poll. Input
    /// that adds no output, as a trickle of acknowledgements, ends this.
    fn read_late_input(&mut self, events: &mut Events, end: Duration) -> io::Result<()> {
        self.had_late_events = false;
        let mut bytes_before = 0;
        while let (WIDE_FLUSH.., bytes) = self.broker.unflushed()
            && bytes > std::mem::replace(&mut bytes_before, bytes)
            && Clock::uptime() < end
        {
            self.wait(events, Some(Duration::ZERO))?;
            if events.is_empty() {
                break;
            }
            self.had_late_events = true;
            events.iter().for_each(|event| self.dispatch(event));
            self.read_ready(end);
        }
        Ok(())
    }

    fn deadline(&self) -> Time {
        if self.streams.ready() + self.batch.len() > 0
            || self.streams.has_expelled()
            || self.recheck.is_due()
            || self.had_late_events
        {
            return Time::ZERO;
        }
        #[cfg(feature = "tls")]
        if self.handshakes.is_due(&self.streams) {
            return Time::ZERO;
        }
        let mut others = self.streams.deadline().min(self.heap_trimmer.deadline());
        others = others.min(self.member.as_ref().map_or(Time::NEVER, Member::deadline));
        if self.runs_bridges() {
            let now = Instant::now();
            others = others.min(match self.bridges.deadline(&self.streams.pipes, now) {
                None => Time::NEVER,
                Some(at) if at <= now => Time::ZERO,
                // Round up, or the loop would spin through the last millisecond.
                Some(at) => self.clock.at(Clock::uptime() + (at - now)) + Duration::from_millis(1),
            });
        }
        if !self.webhooks.is_empty() {
            others = others.min(self.webhooks.deadline(&self.streams.pipes, self.is_current()));
        }
        self.broker.deadline().min(self.acceptors.deadline()).min(others)
    }

    fn dispatch(&mut self, event: &Event) {
        let token = event.token();
        if token == WAKER {
            return self.handle_wake();
        }
        if self.bridges.handle_event(token) || self.acceptors.handle_event(token) {
            return;
        }
        let Some(stream) = self.streams.get_mut(token) else { return };
        let ending = event.is_read_closed() || event.is_error();
        if event.is_readable() || ending {
            stream.may_read(ending);
        }
        if let Some(connection) = stream.connection
            && stream.input == InputState::Waiting
            && stream.has_hung_up()
            && !self.broker.has_pipelined(connection)
        {
            return self.broker.lost(connection);
        }
        if let Some(connection) = stream.connection
            && stream.input == InputState::Handshaking
            && stream.has_abandoned_handshake()
        {
            return intake::lose(token, connection, &mut self.streams, &mut self.broker);
        }
        if let Some(connection) = stream.connection
            && stream.input == InputState::Paused
            && ending
        {
            self.broker.hung_up(connection);
        }
        if event.is_writable() || event.is_write_closed() {
            stream.flush();
            stream.connection.into_iter().for_each(|connection| self.broker.writable(connection));
            if stream.input == InputState::Paused {
                stream.input = InputState::Unfinished;
            }
            if stream.speaks_stomp() {
                self.streams.set_translation(token);
            }
        }
        self.streams.schedule(token);
    }

    fn submit(&mut self) {
        if let Some(store) = &self.store {
            self.broker.requests().for_each(|request| store.submit(request));
        } else if let Some(member) = &self.member {
            member.submit(&mut self.broker);
        }
    }

    fn handle_store_events(&mut self) -> io::Result<()> {
        while let Some(event) = self.store.as_ref().and_then(Store::next_event) {
            match event {
                store::StoreEvent::Progress(progress, took) => {
                    took.into_iter().for_each(|took| self.timings.commits.record(took));
                    self.broker.stored(progress, &mut self.streams)
                }
                store::StoreEvent::Loaded(loaded) => self.broker.loaded(loaded),
                store::StoreEvent::Broken => {
                    return Err(io::Error::other("the store's thread panicked"));
                }
            }
        }
        Ok(())
    }

    fn handle_wake(&mut self) {
        self.bridges.handle_wake();
        let answers = [self.streams.logins.take_answers(), self.streams.inquiries.take_answers()];
        for (link, decision) in answers.into_iter().flatten() {
            let Some(stream) = self.streams.get_mut(Token(link.0)) else { continue };
            let Some(connection) = stream.connection else { continue };
            self.broker.answer(connection, decision);
            if stream.input == InputState::Waiting {
                stream.input = InputState::Unfinished;
                self.streams.schedule(Token(link.0));
            }
        }
        // Each command comes with a wake-up of its own, so commands past the limit do not wait
        // long.
        let commands = Vec::from_iter(self.commands.try_iter().take(4096));
        let renewal = self.recheck.renewed().take().then_some(LoopCommand::Recheck);
        for command in commands.into_iter().chain(renewal) {
            self.obey_as_member(command).into_iter().for_each(|command| self.obey(command));
        }
    }

    fn obey(&mut self, command: LoopCommand) {
        match command {
            LoopCommand::Reload { settings, listeners, own_clients, users } => {
                self.users.replace(users, &mut self.broker);
                self.set_own_clients(own_clients);
                let Self { acceptors, poll, streams, broker, .. } = self;
                acceptors.reload(listeners, *settings, poll.registry(), streams, broker);
                self.recheck.restart();
            }
            LoopCommand::UpdateUsers(update, replies, done) => {
                self.users.update((*update, replies), done, &mut self.broker);
            }
            LoopCommand::Rebind(all) => self.acceptors.rebind(all, self.poll.registry()),
            LoopCommand::Recheck => self.recheck.restart(),
            LoopCommand::Announce { topic, payload } => {
                if let Ok(topic) = TopicName::new(topic.as_bytes()) {
                    self.broker.announce(topic, &payload);
                }
            }
            LoopCommand::Run(task) | LoopCommand::RunOn(_, task) => task(LoopView {
                broker: &mut self.broker,
                bridges: &self.bridges,
                webhooks: &mut self.webhooks,
                listeners: &self.acceptors,
                store: self.store.as_ref(),
                timings: &self.timings,
                failed_handshakes: self.streams.failed_handshakes,
            }),
            #[cfg(feature = "cluster")]
            LoopCommand::TakeIn(_) | LoopCommand::Reply(_) => {}
        }
    }

    /// Gives each translator that is due one turn, unless that takes too long.
    #[inline(never)]
    fn translate_due(&mut self) {
        let end = Clock::uptime() + TURN;
        for _ in 0..self.streams.translations() {
            let Some(token) = self.streams.next_translation() else { break };
            intake::translate(token, &mut self.streams, &mut self.broker);
            if Clock::uptime() >= end {
                break;
            }
        }
    }

    /// Gives each stream that is ready one turn, unless the time runs out at `end`.
    #[inline]
    fn read_ready(&mut self, end: Duration) {
        let Self { streams, batch, buffers, broker, .. } = self;
        for left in (0..streams.ready() + batch.len()).rev() {
            if batch.len() == 0 {
                streams.read_ready(batch, left + 1);
            }
            let Some((token, slot)) = batch.pop() else { break };
            intake::read(token, slot, streams, buffers, broker);
            if left > 0 && Clock::uptime() >= end {
                break;
            }
        }
    }
}

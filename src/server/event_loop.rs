//! The loop: poll, give each ready socket a bounded turn, flush.

use std::io;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use log::warn;
use mio::event::Event;
use mio::net::TcpListener;
use mio::{Events, Interest, Poll, Token};

use super::contexts::{Contexts, Input, Received};
use super::handle::{Command, Handle};
use super::listener::Bound;
use super::logins::{Answer, Logins};
use super::prepare::Prepared;
use super::settle::Settler;
use crate::broker::{Broker, Reading, RealmId, Settings, Throttle, Time};
use crate::topic::TopicName;

pub(super) const WAKER: Token = Token(usize::MAX - 1);
/// The token of the first listening socket. The others follow it.
const FIRST_ACCEPTOR: usize = 1 << (usize::BITS - 1);

const READ_BUFFER: usize = 256 * 1024;
const EVENTS: usize = 1024;
/// How long reading may go on before output is flushed and new events are looked for.
const TURN: Duration = Duration::from_millis(2);
const ACCEPTS_PER_TURN: usize = 128;
/// How long to wait when `accept` fails. No event tells when a descriptor is free again.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// How long clients have to read their last packets when the broker stops.
const FAREWELL: Duration = Duration::from_millis(200);

pub(super) struct EventLoop {
    poll: Poll,
    acceptors: Vec<Acceptor>,
    contexts: Contexts,
    broker: Broker,
    commands: Receiver<Command>,
    /// Shared by all connections, whose packets are parsed where they land.
    buffer: Box<[u8]>,
    epoch: Instant,
    settler: Settler,
}

/// One listening socket.
struct Acceptor {
    socket: TcpListener,
    /// The index of the listener that it belongs to.
    listener: usize,
    max_connections: Option<usize>,
    realm: RealmId,
    /// When to call `accept` next.
    due: Time,
    warning: Throttle,
}

impl EventLoop {
    pub(super) fn new(
        poll: Poll,
        listeners: Vec<Bound>,
        settings: Settings,
        commands: Receiver<Command>,
        logins: Logins,
    ) -> io::Result<Self> {
        let (contexts, mut broker) =
            (Contexts::new(listeners.len(), logins), Broker::new(settings));
        let mut acceptors = Vec::new();
        for (listener, Bound { prepared, sockets }) in listeners.into_iter().enumerate() {
            let realm = broker.add_realm(prepared.realm);
            for (mut socket, _) in sockets {
                let token = Token(FIRST_ACCEPTOR + acceptors.len());
                poll.registry().register(&mut socket, token, Interest::READABLE)?;
                acceptors.push(Acceptor {
                    socket,
                    listener,
                    max_connections: prepared.max_connections,
                    realm,
                    due: Time::NEVER,
                    warning: Throttle::default(),
                });
            }
        }
        let buffer = vec![0; READ_BUFFER].into();
        Ok(Self {
            poll,
            acceptors,
            contexts,
            broker,
            commands,
            buffer,
            epoch: Instant::now(),
            settler: Settler::IDLE,
        })
    }

    pub(super) fn run(mut self, handle: &Handle) -> io::Result<()> {
        let mut events = Events::with_capacity(EVENTS);
        while !handle.is_stopped() {
            self.turn(&mut events, Time::NEVER)?;
        }
        self.acceptors.clear();
        self.broker.shut_down(&mut self.contexts);
        let end = self.contexts.now + FAREWELL;
        while !self.contexts.is_empty() && self.contexts.now < end {
            self.turn(&mut events, end)?;
        }
        Ok(())
    }

    fn turn(&mut self, events: &mut Events, latest: Time) -> io::Result<()> {
        let deadline = self.deadline().min(latest);
        let timeout = (deadline != Time::NEVER).then(|| deadline.since(self.contexts.now));
        match self.poll.poll(events, timeout) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
        let start = Instant::now();
        let now = Time::ZERO + (start - self.epoch);
        self.contexts.now = now;
        self.broker.set_time(now);

        events.iter().for_each(|event| self.note(event));
        for left in (0..self.contexts.ready()).rev() {
            self.read_next();
            if left > 0 && start.elapsed() >= TURN {
                break;
            }
        }
        self.broker.finish_turn(&mut self.contexts);
        self.contexts.expire(now);
        // After the flush, which frees the places of the clients that have just left.
        for index in 0..self.acceptors.len() {
            if self.acceptors[index].due <= now {
                self.accept(index, now);
            }
        }
        self.settler.after_turn(now, !events.is_empty());
        Ok(())
    }

    fn deadline(&self) -> Time {
        if self.contexts.ready() > 0 {
            return Time::ZERO;
        }
        let accepting = self.acceptors.iter().map(|acceptor| acceptor.due);
        let others = self.contexts.deadline().min(self.settler.deadline());
        accepting.fold(self.broker.deadline().min(others), Time::min)
    }

    fn note(&mut self, event: &Event) {
        let token = event.token();
        if token == WAKER {
            return self.hear_other_threads();
        }
        if let Some(index) = token.0.checked_sub(FIRST_ACCEPTOR) {
            // One that is waiting after a failure goes on waiting.
            let acceptor = self.acceptors.get_mut(index).filter(|it| it.due == Time::NEVER);
            acceptor.into_iter().for_each(|acceptor| acceptor.due = Time::ZERO);
            return;
        }
        let Some(context) = self.contexts.get_mut(token) else { return };
        let ending = event.is_read_closed() || event.is_error();
        if event.is_readable() || ending {
            context.may_read(ending);
        }
        if let Some(connection) = context.connection
            && context.input == Input::Waiting
            && context.is_deserted()
            && !self.broker.has_pipelined(connection)
        {
            return self.broker.lost(connection);
        }
        if let Some(connection) = context.connection
            && (event.is_writable() || event.is_write_closed())
        {
            self.broker.writable(connection);
            if context.input == Input::Paused {
                context.input = Input::Unfinished;
            }
        }
        self.contexts.schedule(token);
    }

    fn hear_other_threads(&mut self) {
        for Answer { link, hash, matched } in self.contexts.logins.take_answers() {
            let Some(context) = self.contexts.get_mut(Token(link.0)) else { continue };
            let Some(connection) = context.connection else { continue };
            context.challenge.take_if(|challenge| challenge.hash == hash);
            self.broker.verified(connection, hash, matched);
            if context.input == Input::Waiting {
                context.input = Input::Unfinished;
                self.contexts.schedule(Token(link.0));
            }
        }
        // Each command comes with a wake-up of its own, so none that is left waits for long.
        for command in self.commands.try_iter().take(4096).collect::<Vec<_>>() {
            match command {
                Command::Reload(settings, listeners) => self.reload(*settings, &listeners),
                Command::Announce { topic, payload } => {
                    if let Ok(topic) = TopicName::new(topic.as_bytes()) {
                        self.broker.announce(topic, &payload);
                    }
                }
                Command::Ping(answer) => _ = answer.send(()),
            }
        }
    }

    fn reload(&mut self, settings: Settings, listeners: &[Prepared]) {
        let realms = self.acceptors.iter_mut().map(|acceptor| {
            let prepared = &listeners[acceptor.listener];
            acceptor.max_connections = prepared.max_connections;
            (acceptor.realm, prepared.realm.clone())
        });
        self.broker.reconfigure(settings, realms);
    }

    fn read_next(&mut self) {
        let Some((token, context)) = self.contexts.next_ready() else { return };
        let received = match context.input {
            Input::Wanted => context.read(&mut self.buffer),
            Input::Unfinished => Received::Bytes(0),
            Input::Paused | Input::Waiting => return,
        };
        match (received, context.connection) {
            (Received::Bytes(count), Some(connection)) => {
                let reading =
                    self.broker.receive(connection, &self.buffer[..count], &mut self.contexts);
                if let Some(context) = self.contexts.get_mut(token) {
                    context.input = match reading {
                        Reading::Continue | Reading::Stop => Input::Wanted,
                        Reading::Yield => Input::Unfinished,
                        Reading::Pause => Input::Paused,
                        Reading::Wait
                            if context.is_deserted() && !self.broker.has_pipelined(connection) =>
                        {
                            self.broker.lost(connection);
                            Input::Waiting
                        }
                        Reading::Wait => Input::Waiting,
                    };
                }
            }
            (Received::End, Some(connection)) => {
                context.may_read(true);
                return self.broker.lost(connection);
            }
            (Received::End, None) => return self.contexts.remove(token),
            _ => {}
        }
        self.contexts.schedule(token);
    }

    fn accept(&mut self, index: usize, now: Time) {
        let Self { acceptors, contexts, broker, poll, .. } = self;
        let Acceptor { socket, listener, max_connections, realm, due, warning } =
            &mut acceptors[index];
        for taken in 0..ACCEPTS_PER_TURN {
            let accepted = socket.accept().and_then(|(stream, peer)| {
                if let Some(most) =
                    max_connections.filter(|&most| contexts.count(*listener) >= most)
                {
                    if warning.allows(now) {
                        warn!("Client connection from {peer} denied: max_connections is {most}.");
                    }
                    return Ok(());
                }

                let accept = |link| broker.accept(link, peer.into(), *realm);
                contexts.insert(poll.registry(), stream, *listener, accept)
            });
            match accepted.map_err(|error| (error.kind(), error)) {
                Ok(())
                | Err((io::ErrorKind::ConnectionAborted | io::ErrorKind::Interrupted, _)) => {}
                Err((io::ErrorKind::WouldBlock, _)) => return *due = Time::NEVER,
                Err((_, error)) => {
                    if warning.allows(now) {
                        warn!(
                            "Cannot accept connections: {error}. \
                             Is the limit on open files (ulimit -n) too low?"
                        );
                    }
                    // Those just taken may have hung up while they waited, and go at once.
                    return *due = now + if taken == 0 { ACCEPT_RETRY } else { TURN };
                }
            }
        }
    }
}

//! The loop of one shard, which lasts for one epoch of this node as its owner.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use log::{error, info, warn};
use mio::{Events, Token};

use super::Member;
use crate::broker::{Broker, Command, Introduction, Settings};
use crate::clock::unix_millis;
use crate::cluster::node::{Claim, Node, Term, TermEvent};
use crate::cluster::tunnel::Mailbox;
use crate::server::binding::Binding;
use crate::server::event_loop::{EVENTS, EventLoop, Place};
use crate::server::handle::LoopCommand;
use crate::server::intake;
use crate::server::own_clients::OwnClients;
use crate::server::passed::Passed;
use crate::server::prepare::PreparedListener;
use crate::server::shard_loops::{Inbox, LoopSender};
use crate::server::stream::ReadResult;
use crate::server::streams::ClientStreams;
use crate::shards::{ShardCount, ShardId};
use crate::time::{Throttle, Time};
use crate::users::UserService;

/// How often the loop shows the node that it runs.
const TICK: Duration = Duration::from_millis(500);
/// The shard's thread gives up sooner than this, unless it hangs, as on a dead disk.
const SILENT_SHARD: Duration = Duration::from_secs(20);

/// The configuration, as far as it concerns one shard.
pub(super) struct Setup {
    pub(super) settings: Settings,
    pub(super) listeners: Vec<(Binding, PreparedListener)>,
    pub(super) own_clients: OwnClients,
    pub(super) users: Option<UserService>,
}

pub(in crate::server::event_loop) struct Owner {
    node: Node,
    term: Term,
    state: State,
    mailbox: Mailbox,
    to_self: LoopSender,
    /// When the last append was reported.
    heard_at: Time,
    /// Whether the last append is so recent that no other node can have begun one.
    is_current: bool,
    next_tick: Time,
    /// The listener of each connection that has been taken in during this turn.
    taken_in: Vec<usize>,
    warning: Throttle,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Serving,
    HandingOver,
    /// Another node may be the owner, so the broker must be discarded with its sockets.
    Ended,
}

/// Restores a shard's state, and serves its clients on this thread until the epoch ends.
pub(super) fn serve(node: Node, claim: Claim, setup: Setup, inbox: Inbox) -> io::Result<()> {
    let Setup { settings, listeners, own_clients, users } = setup;
    let Inbox { poll, commands, sender } = inbox;
    let (waker, count) =
        (Arc::clone(sender.waker()), node.shard_count().unwrap_or(ShardCount::ONE));
    let wake = || {
        let waker = Arc::clone(&waker);
        move || _ = waker.wake()
    };
    let (channel, place) = ((commands, Arc::clone(&waker)), Place::Shard { of: count.get() });
    let mut this = EventLoop::new(poll, listeners, (settings, users), channel, place)?;
    this.clock = claim.clock();
    this.broker.set_time(this.clock.now());
    this.broker.set_date(unix_millis());
    let news = claim.event(node.address());
    let Some(term) = claim.restore(&mut this.broker, wake()) else { return Ok(()) };
    this.broker.operate().add_event(news);
    this.streams.now = this.clock.now();
    this.set_own_clients(own_clients);
    info!("This node serves the clients of shard {}.", term.shard());
    this.member = Some(Member::Owner(Owner {
        mailbox: node.forwarder().exchange().open((term.shard(), term.epoch()), wake()),
        node,
        term,
        state: State::Serving,
        to_self: sender,
        heard_at: this.streams.now,
        is_current: false,
        next_tick: Time::ZERO,
        taken_in: Vec::new(),
        warning: Throttle::default(),
    }));
    let is_in = |this: &EventLoop, state| matches!(&this.member, Some(Member::Owner(owner)) if owner.state == state);
    let mut events = Events::with_capacity(EVENTS);
    this.turn_until(&mut events, |this| !is_in(this, State::Serving))?;
    if is_in(&this, State::HandingOver) { this.shut_down(&mut events) } else { Ok(()) }
}

impl Owner {
    pub(super) fn is_current(&self) -> bool {
        self.is_current
    }

    pub(super) fn deadline(&self) -> Time {
        self.next_tick
    }

    pub(super) fn submit(&self, broker: &mut Broker) {
        broker.requests().for_each(|request| self.term.submit(request));
        broker.parcels().for_each(|(to, parcel)| self.mailbox.send(to, parcel));
    }

    pub(super) fn relay(&self, command: Command) -> Option<Command> {
        if self.node.serving().contains(ShardId::FIRST) {
            return Some(command);
        }
        let to_self = self.to_self.clone();
        self.node.relay(command, move |reply| to_self.send(LoopCommand::Reply(reply)));
        None
    }

    pub(super) fn release(&self) {
        self.term.release();
    }

    pub(super) fn follow(&mut self, this: &mut EventLoop) -> io::Result<()> {
        let (shard, now) = (self.term.shard(), this.streams.now);
        while let Some(event) = self.term.next_event() {
            match event {
                TermEvent::Progress(progress, took) => {
                    self.heard_at = now;
                    this.timings.commits.record(took);
                    this.broker.stored(progress, &mut this.streams);
                }
                TermEvent::Loaded(loaded) => this.broker.loaded(loaded),
                TermEvent::HandOver => self.state = State::HandingOver,
                TermEvent::Ended => self.state = State::Ended,
            }
        }
        if self.state == State::Serving && now.since(self.heard_at) >= SILENT_SHARD {
            error!(
                "Shard {shard} closes its connections, as it has appended nothing for \
                 {SILENT_SHARD:?}."
            );
            self.term.abandon(io::ErrorKind::TimedOut.into());
            self.state = State::Ended;
        }
        for parcel in self.mailbox.take() {
            if !this.broker.take_parcel(&parcel) && self.warning.allows(now) {
                warn!(
                    "Shard {shard} cannot read what another sends. Is that node of a later release?"
                );
            }
        }
        let has_own_clients = !this.bridges.is_empty() || !this.webhooks.is_empty();
        self.is_current =
            self.state != State::Ended && has_own_clients && self.node.is_current(shard);
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.term.note_alive();
        }
        Ok(())
    }

    pub(super) fn count_connections(&mut self, streams: &ClientStreams) {
        self.to_self.report(streams, self.taken_in.drain(..));
    }

    pub(super) fn obey(
        &mut self,
        command: LoopCommand,
        this: &mut EventLoop,
    ) -> Option<LoopCommand> {
        self.to_self.note_taken();
        match command {
            LoopCommand::TakeIn(passed) => {
                self.taken_in.push(passed.listener);
                if self.state == State::Serving {
                    take_in(*passed, this);
                }
            }
            LoopCommand::Reply(reply) => this.broker.reply(reply),
            LoopCommand::Run(_) if self.state != State::Serving => {}
            command => return Some(command),
        }
        None
    }
}

/// Goes on with a connection where the front loop has left off.
fn take_in(passed: Passed, this: &mut EventLoop) {
    let Passed { socket, filters, listener, rules_of, peer, username, input } = passed;
    let EventLoop { poll, acceptors, streams, broker, .. } = this;
    let speaks_stomp = filters.as_ref().is_some_and(|it| it.stomp.is_some());
    let mut accepted = None;
    let inserted = streams.insert(poll.registry(), socket, filters, listener, |link| {
        let connection = broker.accept(link, peer, acceptors.listener_id(rules_of));
        accepted.insert((Token(link.0), connection)).1
    });
    let (Ok(()), Some((token, connection))) = (inserted, accepted) else { return };
    broker.introduce(connection, Introduction { peer: Some(peer), username, speaks_stomp });
    // The filters may have seen the end of the input, of which no event would tell.
    streams.get_mut(token).into_iter().for_each(|stream| stream.may_read(false));
    let received = if input.is_empty() { ReadResult::Nothing } else { ReadResult::Bytes(&input) };
    intake::deliver(token, received, Some(connection), streams, broker);
}

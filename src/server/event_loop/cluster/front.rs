//! A node's front loop, which starts the shards' loops and keeps them up to date.

use std::io;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Duration;

use mio::Events;

use super::Member;
use super::shard::{self, Setup};
use crate::cluster::node::{Claim, Node};
use crate::server::event_loop::{EVENTS, EventLoop};
use crate::server::gateway::{Gateway, Lobby};
use crate::server::handle::{Handle, LoopCommand};
use crate::server::own_clients::OwnClients;
use crate::server::shard_loops::ShardLoops;
use crate::shards::{ShardCount, ShardId};
use crate::time::Time;

/// How often the loop shows the node that it runs.
const TICK: Duration = Duration::from_millis(500);
/// How often the loop looks again while clients wait for a shard, or it waits for the shards' end.
const RETRY: Duration = Duration::from_millis(5);
/// The shards' threads give up handing over sooner than this.
const HANDOVER: Duration = Duration::from_secs(6);

pub(in crate::server::event_loop) struct Front {
    node: Node,
    claims: Receiver<Claim>,
    /// `None` until the cluster's streams have been found.
    count: Option<ShardCount>,
    gateway: Gateway,
    loops: ShardLoops,
    /// The bridges and webhooks of all the shards.
    own_clients: OwnClients,
    /// Among how many shards the budgets were last divided.
    sharers: usize,
    next_tick: Time,
    next_retry: Time,
    is_stopping: bool,
}

impl EventLoop {
    /// Runs this as the front loop of a node, until the handle stops it.
    pub(in crate::server) fn run_front(
        mut self,
        (node, claims): (Node, Receiver<Claim>),
        own_clients: OwnClients,
        handle: &Handle,
    ) -> io::Result<()> {
        self.streams.divert_tunnels();
        self.broker.direct_logins(ShardCount::ONE);
        self.member = Some(Member::Front(Front {
            gateway: Gateway::new(node.clone(), &self.acceptors),
            node: node.clone(),
            claims,
            count: None,
            loops: ShardLoops::default(),
            own_clients,
            sharers: 1,
            next_tick: Time::ZERO,
            next_retry: Time::NEVER,
            is_stopping: false,
        }));
        let mut events = Events::with_capacity(EVENTS);
        let served = self.turn_until(&mut events, |_| handle.is_stopped());
        if let Some(Member::Front(front)) = &mut self.member {
            front.is_stopping = true;
        }
        node.stop();
        self.acceptors.close();
        let end = self.streams.now + HANDOVER;
        let outcome = served.and_then(|()| {
            while matches!(&self.member, Some(Member::Front(it)) if !it.loops.is_empty())
                && self.streams.now < end
            {
                self.turn(&mut events, self.streams.now + RETRY)?;
            }
            self.shut_down(&mut events)
        });
        // The node's threads may be waiting for this loop to answer.
        drop(self);
        node.join();
        outcome
    }
}

impl Front {
    pub(super) fn holds_clients(&self) -> bool {
        self.count.is_none() && self.node.holds_clients(ShardId::FIRST)
    }

    pub(super) fn deadline(&self) -> Time {
        self.next_tick.min(self.next_retry)
    }

    pub(super) fn follow(&mut self, front: &mut EventLoop) -> io::Result<()> {
        if self.count.is_none() {
            self.count = self.node.shard_count();
            self.count.into_iter().for_each(|count| front.broker.direct_logins(count));
        }
        self.loops.reap()?;
        if self.is_stopping {
            return Ok(());
        }
        loop {
            match self.claims.try_recv() {
                Ok(claim) => self.take_over(claim, front)?,
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return Err(lost_thread()),
            }
        }
        if self.sharers != self.loops.len().max(1) {
            self.reconfigure_shards(front);
        }
        if front.streams.now >= self.next_tick {
            self.next_tick = front.streams.now + TICK;
            self.node.note_front(self.gateway.rules_digest());
            self.gateway.forget_closed(&mut front.streams);
            if self.node.has_lost_a_thread() {
                return Err(lost_thread());
            }
        }
        Ok(())
    }

    fn take_over(&mut self, claim: Claim, front: &EventLoop) -> io::Result<()> {
        let (shard, epoch) = (claim.term().shard(), claim.term().epoch());
        // The state of an epoch that was lost at once may have taken longer to read.
        if self.loops.has_seen(shard, epoch) {
            return Ok(());
        }
        let sharers = self.loops.len() + 1;
        let (node, setup) = (self.node.clone(), self.setup(shard, sharers, front));
        self.loops.spawn((shard, epoch), |inbox| shard::serve(node, claim, setup, inbox))
    }

    fn setup(&self, shard: ShardId, sharers: usize, front: &EventLoop) -> Setup {
        let count = self.node.shard_count().unwrap_or(ShardCount::ONE);
        Setup {
            settings: front.broker.settings().shared_by(sharers),
            listeners: front.acceptors.copy(),
            own_clients: self.own_clients.of_shard(shard, count),
            users: front.users.service().cloned(),
        }
    }

    fn reconfigure_shards(&mut self, front: &EventLoop) {
        self.sharers = self.loops.len().max(1);
        for target in self.loops.iter() {
            let Setup { settings, listeners, own_clients, users } =
                self.setup(target.shard(), self.sharers, front);
            let settings = Box::new(settings);
            target.send(LoopCommand::Reload { settings, listeners, own_clients, users });
        }
    }

    pub(super) fn direct_arrivals(&mut self, front: &mut EventLoop) {
        let EventLoop { streams, broker, poll, .. } = front;
        let mut lobby = Lobby { streams, broker, registry: poll.registry() };
        let are_waiting = self.gateway.turn(self.count, &self.loops, &mut lobby);
        self.next_retry = if are_waiting { streams.now + RETRY } else { Time::NEVER };
    }

    pub(super) fn obey(
        &mut self,
        command: LoopCommand,
        front: &mut EventLoop,
    ) -> Option<LoopCommand> {
        match command {
            LoopCommand::Reload { .. } | LoopCommand::Rebind(_) if self.is_stopping => {}
            LoopCommand::Reload { settings, listeners, own_clients, users } => {
                self.own_clients = own_clients;
                let own_clients = OwnClients::default();
                front.obey(LoopCommand::Reload { settings, listeners, own_clients, users });
                self.gateway.follow_listeners(&front.acceptors);
                self.reconfigure_shards(front);
            }
            LoopCommand::Rebind(all) => {
                self.loops.iter().for_each(|it| it.send(LoopCommand::Rebind(all.clone())));
                return Some(LoopCommand::Rebind(all));
            }
            LoopCommand::Recheck => {
                self.gateway.follow_listeners(&front.acceptors);
                self.loops.iter().for_each(|it| it.send(LoopCommand::Recheck));
                return Some(LoopCommand::Recheck);
            }
            LoopCommand::UpdateUsers(update, mut replies, done) => {
                for target in self.loops.iter() {
                    let own = replies.extract_if(.., |it| it.id.broker() == target.id()).collect();
                    target.send(LoopCommand::UpdateUsers(update.clone(), own, done.clone()));
                }
            }
            command @ LoopCommand::Announce { .. } => {
                self.loops.iter().next()?.offer(command);
            }
            LoopCommand::RunOn(shard, task) => self.loops.get(shard)?.offer(LoopCommand::Run(task)),
            command => return Some(command),
        }
        None
    }
}

fn lost_thread() -> io::Error {
    io::Error::other("one of the cluster's threads panicked")
}

//! The loop of a cluster's node, whose broker changes with its role.
//!
//! While another node is the owner, the broker is empty. It only keeps the limits on connections
//! until their first byte of MQTT, with which they are forwarded. The owner has a new broker for
//! each epoch, and closes every socket when it takes it or discards it.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Duration;

use log::{error, info};
use mio::Waker;

use super::EventLoop;
use crate::bridge::{Bridge, Bridges};
use crate::broker::Broker;
use crate::clock::{Clock, unix_millis};
use crate::cluster::node::{Claim, Node, Term, TermEvent};
use crate::server::acceptors::Acceptors;
use crate::server::gateway::Gateway;
use crate::server::handshakes::Handshakes;
use crate::server::heap_trim::HeapTrimmer;
use crate::server::inquiries::Inquiries;
use crate::server::logins::Logins;
use crate::server::read_batch::ReadBatch;
use crate::server::streams::Diversion;
use crate::server::workers::Workers;
use crate::time::Time;

/// How often the loop shows the node that it runs.
const TICK: Duration = Duration::from_millis(500);
/// The shard's thread gives up sooner than this, unless it hangs, as on a dead disk.
const SILENT_SHARD: Duration = Duration::from_secs(20);

pub(super) struct Member {
    node: Node,
    claims: Receiver<Claim>,
    /// The term while this node is the owner, and when its last append was reported.
    term: Option<(Term, Time)>,
    /// Whether the term's last append is so recent that no other node can have begun one.
    is_current: bool,
    last_epoch: u64,
    gateway: Gateway,
    /// The bridges that run while this node is the owner.
    bridges: Vec<Bridge>,
    next_tick: Time,
    waker: Arc<Waker>,
    workers: Workers,
}

impl Member {
    pub(super) fn is_standby(&self) -> bool {
        self.term.is_none()
    }

    /// Whether new connections are better left in the kernel's queue for now.
    pub(super) fn holds_clients(&self) -> bool {
        self.is_standby() && self.node.holds_clients()
    }

    /// The bridges of an owner that may have been deposed would take the remote session from those
    /// of its successor.
    pub(super) fn stalls_bridges(&self) -> bool {
        !self.is_current
    }

    /// Call this after each reload, and after each renewal of a listener's files.
    pub(super) fn follow_listeners(&mut self, acceptors: &Acceptors) {
        self.gateway.follow_listeners(acceptors);
    }

    pub(super) fn deadline(&self) -> Time {
        self.next_tick
    }

    pub(super) fn submit(&self, broker: &mut Broker) {
        if let Some((term, _)) = &self.term {
            broker.requests().for_each(|request| term.submit(request));
        }
    }

    /// Takes the configured bridges, and returns those that this node is to run now.
    pub(super) fn bridges_to_run(&mut self, bridges: Vec<Bridge>) -> Vec<Bridge> {
        self.bridges = bridges;
        if self.is_standby() { Vec::new() } else { self.bridges.clone() }
    }

    pub(super) fn wind_down(&self) {
        self.node.wind_down();
    }

    pub(super) fn release(&self) {
        self.node.release();
    }

    pub(super) fn join(&self) {
        self.node.join();
    }
}

impl EventLoop {
    /// Makes this a node's loop. Call this before the bridges are set.
    pub(in crate::server) fn join_cluster(
        &mut self,
        node: Node,
        claims: Receiver<Claim>,
        waker: Arc<Waker>,
    ) {
        self.streams.divert(Diversion::All);
        self.member = Some(Member {
            gateway: Gateway::new(node.clone(), &self.acceptors),
            node,
            claims,
            term: None,
            is_current: false,
            last_epoch: 0,
            bridges: Vec::new(),
            next_tick: Time::ZERO,
            waker,
            workers: Workers::new(),
        });
    }

    /// Takes what the node has to tell, which may replace the broker.
    pub(super) fn follow_cluster(&mut self) -> io::Result<()> {
        let Some(mut member) = self.member.take() else { return Ok(()) };
        let outcome = self.follow(&mut member);
        self.member = Some(member);
        outcome
    }

    fn follow(&mut self, member: &mut Member) -> io::Result<()> {
        if self.has_term_ended(member) {
            self.replace_broker(member, Clock::starting_at(Time::ZERO))?;
        }
        match member.claims.try_recv() {
            // The state of an epoch that was lost at once may have taken longer to read.
            Ok(claim) if claim.epoch() > member.last_epoch && !self.is_stopping => {
                self.take_over(member, claim)?;
            }
            Err(TryRecvError::Disconnected) if !self.is_stopping => {
                return Err(io::Error::other("the cluster's thread panicked"));
            }
            _ => {}
        }
        member.is_current = member.term.is_some() && member.node.is_current();
        if self.streams.now >= member.next_tick {
            member.next_tick = self.streams.now + TICK;
            let serving = member.term.as_ref().map(|(term, _)| term.epoch());
            member.node.note_loop(serving, member.gateway.rules_digest());
        }
        Ok(())
    }

    fn has_term_ended(&mut self, member: &mut Member) -> bool {
        let Some((term, heard_at)) = &mut member.term else { return false };
        while let Some(event) = term.next_event() {
            match event {
                TermEvent::Progress(progress, took) => {
                    *heard_at = self.streams.now;
                    self.timings.commits.record(took);
                    self.broker.stored(progress, &mut self.streams);
                }
                TermEvent::Loaded(loaded) => self.broker.loaded(loaded),
                // After its release, a broker still sends the acknowledgements that are durable.
                TermEvent::Ended => return !self.is_stopping,
            }
        }
        let now = self.streams.now;
        let hung = member.term.take_if(|(_, heard_at)| now.since(*heard_at) >= SILENT_SHARD);
        hung.map(|(term, _)| {
            error!(
                "This node closes its connections, as it has appended nothing for {SILENT_SHARD:?}."
            );
            term.abandon(io::ErrorKind::TimedOut.into());
        })
        .is_some()
    }

    fn take_over(&mut self, member: &mut Member, claim: Claim) -> io::Result<()> {
        member.last_epoch = claim.epoch();
        self.replace_broker(member, claim.clock())?;
        let Some(term) = claim.restore(&mut self.broker) else {
            return self.replace_broker(member, Clock::starting_at(Time::ZERO));
        };
        self.streams.now = self.clock.now();
        self.broker.set_time(self.streams.now);
        member.term = Some((term, self.streams.now));
        self.streams.divert(Diversion::Tunnels);
        self.bridges.configure(member.bridges.clone());
        info!("This node serves the cluster's clients.");
        Ok(())
    }

    /// Closes every socket, and puts an empty broker in place, which runs on `clock`.
    fn replace_broker(&mut self, member: &mut Member, clock: Clock) -> io::Result<()> {
        (member.term, member.next_tick) = (None, Time::ZERO);
        let waker = || Arc::clone(&member.waker);
        self.broker = Broker::new(self.broker.settings().clone());
        self.acceptors.start_over(&mut self.broker);
        self.users.restate(&mut self.broker);
        self.bridges = Bridges::new(&mut self.broker, self.poll.registry(), waker())?;
        let workers = member.workers.clone();
        self.streams.start_over(Logins::new(workers.clone(), waker()), Inquiries::new(waker()));
        self.streams.divert(Diversion::All);
        (self.handshakes, self.batch) = (Handshakes::new(workers, waker()), ReadBatch::new());
        (self.clock, self.streams.now, self.heap_trimmer) = (clock, clock.now(), HeapTrimmer::IDLE);
        self.broker.set_time(self.streams.now);
        self.broker.set_date(unix_millis());
        Ok(())
    }

    /// Forwards the clients that have just spoken, or takes in those that other nodes forward.
    pub(super) fn direct_arrivals(&mut self) {
        let Self { member: Some(member), acceptors, streams, broker, poll, .. } = self else {
            return;
        };
        let is_owner = !member.is_standby();
        member.gateway.turn(is_owner, acceptors, streams, broker, poll.registry());
    }
}

//! The thread that runs one of a node's shards against the engine.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use log::{info, warn};

use super::host::Host;
use super::placement::Duty;
use super::shared::{Shared, UserState};
use super::term::{self, Claim, Order, TermEvent, TermEvents, catch_panic};
use crate::clock::Clock;
use crate::cluster::nats::ShardEngine;
use crate::cluster::shard::{Event, Fault, Finished, Job, Role, Shard, Takeover};
use crate::shards::{ShardCount, ShardId};
use crate::store::Stamp;
use crate::time::{Throttle, Time};

/// The longest wait for an order.
const IDLE: Duration = Duration::from_secs(1);
/// A node claims a shard only if the loop that would start its broker has run this recently.
const FRONT_FRESH: Duration = Duration::from_secs(2);
/// An owner whose loop hangs for this long gives the shard up, which its heartbeats would prevent.
const LOOP_HANG: Duration = Duration::from_secs(30);
/// The same while the loop restores a state, which may be large.
const RESTORE_HANG: Duration = Duration::from_secs(600);
/// How long a node that stops waits for its broker to shut down, and tries to append its release.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
/// A failure of the engine that passes sooner than this is not logged.
const BLIP: Duration = Duration::from_secs(2);

/// What all the drivers of a node have.
#[derive(Clone)]
pub(super) struct Surroundings {
    pub(super) shared: Arc<Shared>,
    pub(super) host: Arc<dyn Host>,
    pub(super) claims: Sender<Claim>,
}

pub(super) struct Driver {
    id: ShardId,
    count: ShardCount,
    shard: Shard,
    engine: Arc<ShardEngine>,
    node: Surroundings,
    clock: Clock,
    to_self: Sender<Order>,
    duty: Duty,
    term: Option<OpenTerm>,
    stop_by: Option<Time>,
    outage: Option<Outage>,
}

struct OpenTerm {
    epoch: u64,
    events: TermEvents,
    /// Those who wait for documents, in order.
    savers: VecDeque<Sender<u64>>,
    /// When the term began or its loop last showed that it runs, and whether that ever has.
    seen_at: Time,
    has_run: bool,
    is_handing_over: bool,
}

struct Outage {
    since: Time,
    warning: Throttle,
    is_logged: bool,
}

impl Driver {
    pub(super) fn new(
        (id, count): (ShardId, ShardCount),
        (shard, engine): (Shard, Arc<ShardEngine>),
        node: Surroundings,
        to_self: Sender<Order>,
    ) -> Self {
        let (clock, (duty, term, stop_by, outage)) =
            (Clock::starting_at(Time::ZERO), Default::default());
        Self { id, count, shard, engine, node, clock, to_self, duty, term, stop_by, outage }
    }

    pub(super) fn run(mut self, orders: &Receiver<Order>) {
        while self.goes_on() {
            let wait = self.shard.deadline().since(self.clock.now()).min(IDLE);
            let first = orders.recv_timeout(wait).ok();
            first.into_iter().chain(orders.try_iter()).for_each(|order| self.obey(order));
            self.follow_duty();
            let start = Instant::now();
            let event = self.shard.step(&*self.engine, Stamp::now(self.clock));
            self.publish(event.as_ref(), start);
            event.into_iter().for_each(|event| self.act(event, start.elapsed()));
            self.shard.job(Stamp::now(self.clock)).into_iter().for_each(|job| self.spawn(job));
            self.log_outage();
        }
        self.shard.cancel_job();
        self.act(Event::Ended, Duration::ZERO);
    }

    fn goes_on(&self) -> bool {
        match self.stop_by {
            Some(_) if self.shard.role() != Role::Owner => false,
            Some(end) if self.clock.now() >= end => {
                warn!("Shard {} could not be released, so its next owner has to wait.", self.id);
                false
            }
            _ => true,
        }
    }

    fn obey(&mut self, order: Order) {
        let now = self.clock.now();
        match order {
            Order::Commit(epoch, batch) => self.shard.submit(epoch, batch, now),
            Order::SaveUsers(epoch, document, saver) => {
                if let Some(term) =
                    self.term.as_mut().filter(|_| self.shard.save_users(epoch, document))
                {
                    term.savers.push_back(saver);
                }
            }
            Order::Alive(epoch) => {
                if let Some(term) = self.term.as_mut().filter(|term| term.epoch == epoch) {
                    (term.seen_at, term.has_run) = (now, true);
                }
            }
            Order::Release(epoch) => {
                self.stop_by = self.stop_by.map(|end| end.min(now + RELEASE_TIMEOUT));
                self.shard.release(epoch);
            }
            Order::Abandon(epoch, cause) => self.shard.abandon(epoch, cause),
            Order::Finished(finished) => self.shard.finish(finished, now),
            Order::Duty(duty) => self.duty = duty,
            Order::Look => self.shard.look_now(),
            Order::Stop => {
                self.stop_by.get_or_insert(now + SHUTDOWN_TIMEOUT + RELEASE_TIMEOUT);
            }
        }
    }

    fn follow_duty(&mut self) {
        let state = self.node.shared.lock();
        let is_able = state.front_seen_at.is_some_and(|at| at.elapsed() < FRONT_FRESH)
            && state.own.users.is_some()
            && self.stop_by.is_none();
        drop(state);
        self.shard.set_wanted(self.duty.keeps_copy);
        self.shard.claim_after(self.duty.claims_after.filter(|_| is_able));
        let Some(term) = &mut self.term else { return };
        let limit = if term.has_run { LOOP_HANG } else { RESTORE_HANG };
        if self.clock.now().since(term.seen_at) > limit {
            let cause = io::Error::other(format!("its broker has not run for {limit:?}"));
            self.shard.abandon(term.epoch, cause);
        } else if (self.duty.hands_over || self.stop_by.is_some()) && !term.is_handing_over {
            if let Some(standby) = &self.duty.standby {
                info!("This node hands shard {} over to {standby}.", self.id);
            }
            term.is_handing_over = true;
            term.events.send(TermEvent::HandOver);
        }
    }

    /// This comes before the step's event is acted on, so that whoever is told finds the new state.
    fn publish(&self, event: Option<&Event>, start: Instant) {
        let (shared, role, (epoch, position)) =
            (&self.node.shared, self.shard.role(), self.shard.position());
        if matches!(event, Some(Event::Claimed(_) | Event::Appended(..))) {
            shared.lock().appended_at[self.id.index()] = start;
        }
        let is_serving = self.term.as_ref().is_some_and(|it| it.has_run && !it.is_handing_over);
        let mut was_serving = is_serving;
        shared.change(self.id, |own| {
            (own.role, own.epoch, own.position) = (role, epoch, position);
            was_serving = std::mem::replace(&mut own.is_serving, is_serving);
            own.has_caught_up = self.shard.has_caught_up();
            own.standby = self.duty.standby.clone().filter(|_| role == Role::Owner);
            own.trouble = self.shard.trouble().map(Fault::to_string);
        });
        if is_serving != was_serving {
            self.node.host.wake();
        }
        if self.id == ShardId::FIRST {
            self.publish_users((role == Role::Owner).then_some(epoch), position);
        }
    }

    /// A copy that is catching up may have a user who has since been removed.
    fn publish_users(&self, epoch: Option<u64>, position: u64) {
        let (shared, documents) = (&self.node.shared, self.shard.users());
        let users = &mut shared.lock().users;
        let is_known = |it: &UserState| it.documents.is(&documents) && it.epoch == epoch;
        if self.shard.has_caught_up() && !users.as_ref().is_some_and(is_known) {
            *users = Some(UserState { documents, position, epoch });
            shared.users_changed.notify_all();
            shared.news.notify_one();
        } else if let Some(users) = users {
            users.epoch = epoch;
        }
    }

    fn act(&mut self, event: Event, took: Duration) {
        match (event, &mut self.term) {
            (Event::Claimed(takeover), _) => self.begin_term(*takeover),
            (Event::Appended(progress, documents), Some(term)) => {
                let (_, position) = self.shard.position();
                term.savers.drain(..documents).for_each(|saver| _ = saver.send(position));
                term.events.send(TermEvent::Progress(progress, took));
            }
            (Event::Ended, term) => {
                self.duty.hands_over = false;
                term.take().into_iter().for_each(|term| term.events.send(TermEvent::Ended));
            }
            (Event::Appended(..), None) => {}
        }
    }

    fn begin_term(&mut self, takeover: Takeover) {
        let (epoch, now) = (takeover.epoch, self.clock.now());
        if self.stop_by.is_some() {
            return self.shard.release(epoch);
        }
        let clock = Clock::starting_at(takeover.clock.at(now));
        let (channels, host) =
            ((self.to_self.clone(), self.node.claims.clone()), Arc::clone(&self.node.host));
        match term::begin((self.id, self.count), (takeover, clock), channels, host) {
            Ok(events) => {
                let (savers, has_run, is_handing_over) = Default::default();
                self.term = Some(OpenTerm {
                    epoch,
                    events,
                    savers,
                    seen_at: now,
                    has_run,
                    is_handing_over,
                });
            }
            Err(cause) => self.shard.abandon(epoch, cause),
        }
    }

    fn spawn(&mut self, job: Job) {
        let (engine, to_self) = (Arc::clone(&self.engine), self.to_self.clone());
        let work = move || {
            let finished = catch_panic(|| job.run(&*engine)).unwrap_or_else(Finished::failed);
            _ = to_self.send(Order::Finished(finished));
        };
        if let Err(cause) = thread::Builder::new().name("culex-compact".into()).spawn(work) {
            self.shard.finish(Finished::failed(cause), self.clock.now());
        }
    }

    fn log_outage(&mut self) {
        let now = self.clock.now();
        match self.shard.trouble() {
            Some(fault @ (Fault::Engine(_) | Fault::Unsettled | Fault::Empty)) => {
                let new = || Outage { since: now, warning: Throttle::default(), is_logged: false };
                let outage = self.outage.get_or_insert_with(new);
                if now.since(outage.since) >= BLIP && outage.warning.allows(now) {
                    warn!("The stream of shard {} cannot be used: {fault}.", self.id);
                    outage.is_logged = true;
                }
            }
            _ if self.outage.take().is_some_and(|it| it.is_logged) => {
                info!("The stream of shard {} can be used again.", self.id);
            }
            _ => {}
        }
    }
}

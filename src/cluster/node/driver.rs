//! The thread that runs a node's shard against the engine.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use log::{info, warn};

use super::shared::Shared;
use super::term::{self, Claim, Hooks, Order, TermEvent, catch_panic};
use super::watch;
use crate::clock::Clock;
use crate::cluster::nats::Nats;
use crate::cluster::shard::{Event, Fault, Finished, Job, Role, Shard, Takeover};
use crate::store::Stamp;
use crate::time::{Throttle, Time};

/// The longest wait for an order.
const IDLE: Duration = Duration::from_secs(1);
/// A node claims the shard only if its loop has run this recently.
const LOOP_FRESH: Duration = Duration::from_secs(2);
/// An owner whose loop hangs for this long gives the shard up, which its heartbeats would prevent.
const LOOP_HANG: Duration = Duration::from_secs(30);
/// The same while the loop restores a state, which may be large.
const RESTORE_HANG: Duration = Duration::from_secs(600);
/// How long a node that stops tries to append its release.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
/// A failure of the engine that passes sooner than this is not logged.
const BLIP: Duration = Duration::from_secs(2);

pub(super) struct Driver {
    shard: Shard,
    nats: Arc<Nats>,
    shared: Arc<Shared>,
    hooks: Hooks,
    clock: Clock,
    to_self: Sender<Order>,
    claims: Sender<Claim>,
    term: Option<OpenTerm>,
    stop_by: Option<Time>,
    outage: Option<Outage>,
}

struct OpenTerm {
    epoch: u64,
    events: Sender<TermEvent>,
    /// Those who wait for documents, in order.
    savers: VecDeque<Sender<()>>,
}

struct Outage {
    since: Time,
    warning: Throttle,
    is_logged: bool,
}

impl Driver {
    pub(super) fn new(
        shard: Shard,
        (nats, shared): (Arc<Nats>, Arc<Shared>),
        (to_self, claims): (Sender<Order>, Sender<Claim>),
        hooks: Hooks,
    ) -> Self {
        let (clock, term, stop_by, outage) = (Clock::starting_at(Time::ZERO), None, None, None);
        Self { shard, nats, shared, hooks, clock, to_self, claims, term, stop_by, outage }
    }

    pub(super) fn run(mut self, orders: &Receiver<Order>) {
        while self.goes_on() {
            let wait = self.shard.deadline().since(self.clock.now()).min(IDLE);
            let first = orders.recv_timeout(wait).ok();
            first.into_iter().chain(orders.try_iter()).for_each(|order| self.obey(order));
            self.watch_loop();
            let start = Instant::now();
            let event = self.shard.step(&*self.nats, Stamp::now(self.clock));
            self.publish(event.as_ref(), start);
            event.into_iter().for_each(|event| self.act(event, start.elapsed()));
            self.shard.job(Stamp::now(self.clock)).into_iter().for_each(|job| self.spawn(job));
            self.log_outage();
        }
        self.shard.cancel_job();
        watch::say_goodbye(&self.nats, &self.shared);
    }

    fn goes_on(&self) -> bool {
        match self.stop_by {
            Some(_) if self.shard.role() != Role::Owner => false,
            Some(end) if self.clock.now() >= end => {
                warn!("The shard could not be released, so the next owner has to wait for it.");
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
            Order::Abandon(epoch, cause) => self.shard.abandon(epoch, cause),
            Order::Finished(finished) => self.shard.finish(finished, now),
            Order::Stop => {
                self.stop_by = Some(now + RELEASE_TIMEOUT);
                self.term.iter().for_each(|term| self.shard.release(term.epoch));
            }
        }
    }

    fn watch_loop(&mut self) {
        let state = self.shared.lock();
        let silence = state.loop_seen_at.map_or(Duration::MAX, |at| at.elapsed());
        self.shard.allow_claims(silence < LOOP_FRESH && !state.own.is_stopping);
        let limit = if state.own.is_serving { LOOP_HANG } else { RESTORE_HANG };
        if let Some(term) = self.term.as_ref().filter(|_| silence > limit) {
            let cause = io::Error::other(format!("its broker has not run for {limit:?}"));
            self.shard.abandon(term.epoch, cause);
        }
    }

    /// This comes before the step's event is acted on, so that whoever is told finds the new state.
    fn publish(&self, event: Option<&Event>, start: Instant) {
        let (role, (epoch, position)) = (self.shard.role(), self.shard.position());
        self.shared.change(|state| {
            (state.own.role, state.own.epoch, state.own.position) = (role, epoch, position);
            state.own.trouble = self.shard.trouble().map(Fault::to_string);
            state.owned = (role == Role::Owner).then(|| (epoch, self.shard.users()));
            if matches!(event, Some(Event::Claimed(_) | Event::Appended(..))) {
                state.appended_at = start;
            }
        });
    }

    fn act(&mut self, event: Event, took: Duration) {
        match (event, &mut self.term) {
            (Event::Claimed(takeover), _) => return self.begin_term(*takeover),
            (Event::Appended(progress, documents), Some(term)) => {
                term.savers.drain(..documents).for_each(|saver| _ = saver.send(()));
                _ = term.events.send(TermEvent::Progress(progress, took));
            }
            (Event::Ended, term) => {
                if let Some(term) = term.take() {
                    _ = term.events.send(TermEvent::Ended);
                }
            }
            (Event::Appended(..), None) => {}
        }
        (self.hooks.wake)();
    }

    fn begin_term(&mut self, takeover: Takeover) {
        let epoch = takeover.epoch;
        if self.stop_by.is_some() {
            return self.shard.release(epoch);
        }
        let clock = Clock::starting_at(takeover.clock.at(self.clock.now()));
        let channels = (self.to_self.clone(), self.claims.clone());
        match term::begin(takeover, clock, channels, self.hooks.clone()) {
            Ok(events) => self.term = Some(OpenTerm { epoch, events, savers: VecDeque::new() }),
            Err(cause) => self.shard.abandon(epoch, cause),
        }
    }

    fn spawn(&mut self, job: Job) {
        let (nats, to_self) = (Arc::clone(&self.nats), self.to_self.clone());
        let work = move || {
            let finished = catch_panic(|| job.run(&*nats)).unwrap_or_else(Finished::failed);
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
                    warn!("The cluster's stream cannot be used: {fault}.");
                    outage.is_logged = true;
                }
            }
            _ if self.outage.take().is_some_and(|it| it.is_logged) => {
                info!("The cluster's stream can be used again.");
            }
            _ => {}
        }
    }
}

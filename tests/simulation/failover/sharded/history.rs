//! One seed's history: traffic under faults, and then quiet, in which every promise must be kept.

use std::collections::BTreeMap;
use std::ops::Range;

use super::super::client::Client;
use super::super::model::{Branch, CLIENTS, Debt, Model, Purpose, Recipient};
use super::super::scene::Scene;
use super::cluster::Cluster;
use super::plan::Plan;
use super::traffic;
use crate::tally::Tally;

/// The first clients are persistent, and the others clean.
const PERSISTENT: usize = 4;
/// The client that stops reading, if the history has a flood.
const STUCK: usize = 0;
/// How long each part of the recovery may take, in milliseconds.
const RECOVERY: u64 = 90_000;
/// No shard that has work left writes nothing for this long. The longest wait is that before a
/// shard stores another's retained QoS 0 message.
const QUIET: u64 = 7000;

pub(super) struct History {
    scene: Scene,
    plan: Plan,
    cluster: Cluster,
    clients: Vec<Client>,
    model: Model,
}

impl History {
    pub(super) fn new(seed: u64, transcribes: bool) -> Self {
        let mut scene = Scene::new(seed, transcribes);
        let plan = Plan::new(seed, &mut scene);
        let cluster = Cluster::new(plan.count, &mut scene);
        let client = |name| {
            let id = format!("client-{name}-{}", scene.dice().below(100));
            Client::new((name, id), name < PERSISTENT, &mut scene)
        };
        let clients: Vec<_> = (0..CLIENTS).map(client).collect();
        let homes = std::array::from_fn(|name| plan.count.shard_of(clients[name].id()).index());
        scene.note(format_args!("the clients are on {homes:?}, of {:?}", plan.count));
        Self { scene, plan, cluster, clients, model: Model::new(homes, PERSISTENT) }
    }

    /// Returns the tally and the transcript.
    pub(super) fn play(mut self) -> (Tally, Vec<String>) {
        if self.plan.has_flood {
            self.stop_reading();
        }
        self.suffer_faults();
        if self.plan.has_flood {
            self.check_nobody_starves();
        }
        self.await_deliveries();
        if !self.plan.has_flood && self.scene.dice().one_in(4) {
            self.check_outage();
        }
        let retained = self.check_retained();
        let wills = self.wills();
        self.model.check_wills(&wills, self.scene.tally());
        if self.scene.dice().one_in(8) {
            self.check_restart(&retained);
        }
        self.scene.into_records()
    }

    fn shards(&self) -> Range<usize> {
        0..self.plan.count.get()
    }

    /// The clients that are not stuck.
    fn active(&self) -> Range<usize> {
        usize::from(self.plan.has_flood)..CLIENTS
    }

    /// The wills of the connections that are up.
    fn wills(&self) -> Vec<usize> {
        self.clients.iter().filter_map(Client::will).collect()
    }

    /// Lets one of these times pass, in which each node and client does some of what is due.
    fn tick_by(&mut self, millis: &[u64]) {
        let Self { scene, cluster, clients, model, .. } = self;
        let millis = scene.dice().pick(millis);
        scene.advance(millis);
        cluster.run(scene);
        for client in clients {
            client.listen(model, scene);
            if client.wants_connection(scene.now())
                && let Some(wire) = cluster.accept(model.home_of(client.name()), scene)
            {
                client.connect(wire, model, scene);
            }
        }
    }

    fn tick(&mut self) {
        self.tick_by(&[1, 10, 50, 100]);
    }

    fn wait(&mut self, millis: u64) {
        let end = self.scene.now() + millis;
        while self.scene.now() < end {
            self.tick_by(&[100]);
        }
    }

    /// Ticks until `lack` finds nothing.
    #[track_caller]
    fn await_no(&mut self, mut lack: impl FnMut(&mut Self) -> Option<String>) {
        let limit = self.scene.now() + RECOVERY;
        while let Some(what) = lack(self) {
            if self.scene.now() >= limit {
                self.cluster.note_backlogs(&mut self.scene);
                panic!("in the end, {what}");
            }
            (0..4).for_each(|_| self.tick_by(&[10, 100, 100]));
        }
    }

    fn suffer_faults(&mut self) {
        let (mishaps, end) = (self.plan.mishaps(), self.scene.now() + self.plan.length);
        // A SUBSCRIBE needs every shard, so faults from the start would leave few subscriptions.
        let first_fault = self.scene.now() + self.scene.dice().pick(&[0, 2000, 4000, 4000]);
        while self.scene.now() < end {
            let active = self.active();
            let Self { scene, plan, cluster, clients, model } = self;
            if scene.now() >= first_fault && scene.dice().one_in(plan.calm) {
                cluster.strike(&mishaps, scene);
            }
            for _ in 0..2 {
                if scene.dice().one_in(plan.idleness) {
                    let name = active.start + scene.dice().below(active.len());
                    traffic::act(&mut clients[name], plan, model, scene);
                }
            }
            self.tick();
        }
        self.cluster.heal(&mut self.scene);
        self.active().for_each(|name| self.clients[name].sleep(0));
    }
}

/// Deliveries.
impl History {
    /// Waits until the present owners have answered every client, and nothing is owed.
    fn await_deliveries(&mut self) {
        self.await_no(Self::unsettled);
    }

    fn unsettled(&mut self) -> Option<String> {
        if let Some(shard) = self.shards().find(|&it| self.cluster.owner(it).is_none()) {
            return Some(format!("no node serves shard {shard}"));
        } else if let Some(name) = (0..CLIENTS).find(|&it| !self.is_answered(it)) {
            return Some(format!("client {name} waits"));
        }
        let is_excused = self.has_missed_messages(STUCK) && self.plan.has_flood;
        let wills = self.wills();
        let mut debts = self.model.undelivered(&wills);
        let debt = debts.find(|debt| !is_excused || debt.recipient != Recipient::Client(STUCK));
        debt.map(|debt| format!("{debt:?} is owed"))
    }

    fn is_answered(&self, client: usize) -> bool {
        self.clients[client].settled_in() == Some(self.cluster.epoch(self.model.home_of(client)))
    }

    /// Whether the operator is shown that a client has missed messages while it was suspended.
    fn has_missed_messages(&mut self, client: usize) -> bool {
        let owner = self.cluster.owner(self.model.home_of(client));
        let shown = owner.and_then(|it| it.broker().inspect().client(self.clients[client].id(), 0));
        shown
            .and_then(|it| it.summary.missed)
            .is_some_and(|it| it.reasons.contains_key("suspended"))
    }

    /// Checks that a shard that is down delays only its own clients.
    fn check_outage(&mut self) {
        let down = self.scene.dice().below(self.plan.count.get());
        let up = Vec::from_iter((0..CLIENTS).filter(|&it| self.model.home_of(it) != down));
        self.scene.tally().count("outages of a shard");
        self.cluster.wipe(down, &mut self.scene);
        // Until the others have missed its heartbeats, they still give its members their turns.
        self.await_no(|it| it.cluster.has_parcel_from(down).then(|| "a parcel is late".into()));
        self.wait(3000);
        let first = self.model.next_number();
        for &name in up.iter().cycle().take(12) {
            traffic::publish(&mut self.clients[name], &self.plan, &mut self.model, &mut self.scene);
            self.tick();
        }
        self.await_no(|this| {
            let is_due = |debt: &Debt| match debt.recipient {
                _ if debt.number < first || debt.purpose == Purpose::Will => false,
                Recipient::Client(name) => up.contains(&name),
                Recipient::Group(group) => up.iter().any(|&name| {
                    let branch = Branch::Group(group);
                    branch.is_shared_by(name) && this.model.subscribed_since(name, branch).is_some()
                }),
            };
            let debt = this.model.undelivered(&[]).find(is_due);
            debt.map(|debt| format!("{debt:?} waits for shard {down}"))
        });
        let expired = self.model.expire_for(down, first);
        self.scene.tally().add("messages that expire in an outage", expired as u64);
        self.wait(1500);
        self.cluster.heal(&mut self.scene);
        self.await_deliveries();
    }
}

/// A stuck subscriber.
impl History {
    fn stop_reading(&mut self) {
        self.await_no(|Self { scene, clients, model, .. }| {
            let lacks = model.subscribed_since(STUCK, Branch::Flood).is_none();
            if lacks {
                clients[STUCK].subscribe(Branch::Flood, model, scene);
            }
            lacks.then(|| "the stuck client has not subscribed".into())
        });
        if self.scene.dice().one_in(2) {
            self.clients[STUCK].disconnect(&mut self.model, &mut self.scene);
        }
        self.clients[STUCK].sleep(u64::MAX);
    }

    /// Checks that the others get all that is owed to them, and all that is held behind the flood.
    fn check_nobody_starves(&mut self) {
        self.await_no(|this| {
            let (wills, model) = (this.wills(), &this.model);
            let held = this.clients.iter().flat_map(Client::unfinished);
            let mut debts = model.undelivered(&wills).chain(held.flat_map(|it| model.awaited(it)));
            let debt = debts.find(|debt| debt.recipient != Recipient::Client(STUCK));
            debt.map(|debt| format!("{debt:?} waits for the stuck client"))
        });
        if self.has_missed_messages(STUCK) {
            self.scene.tally().count("stuck subscribers suspended");
        }
        self.clients[STUCK].sleep(0);
    }
}

/// The state in the end.
impl History {
    /// Waits until nothing is owed or queued, and no shard has written a record for a while.
    fn await_quiet(&mut self) {
        let mut last = (Vec::new(), 0);
        self.await_no(|this| {
            let written = |shard| this.cluster.owner(shard).map(|it| (it.epoch(), it.written()));
            let written = Vec::from_iter((0..this.plan.count.get()).map(written));
            if written != last.0 {
                last = (written, this.scene.now());
            }
            match this.scene.now() < last.1 + QUIET {
                true => Some("the shards go on writing".into()),
                false => this.unsettled(),
            }
        });
        for shard in self.shards() {
            let usage = self.cluster.owner(shard).unwrap().broker().usage();
            let is_empty = usage.stored + usage.queued_bytes + usage.qos0_bytes == 0;
            assert!(is_empty, "shard {shard} is left with {usage:?}");
        }
    }

    /// Checks that the shards agree on retained messages that the model allows, and returns those.
    fn check_retained(&mut self) -> BTreeMap<String, usize> {
        self.await_quiet();
        let first = self.cluster.retained(0);
        for shard in self.shards() {
            assert_eq!(self.cluster.retained(shard), first, "shards {shard} and 0 disagree");
        }
        self.model.check_retained(&first, self.plan.clocks_agree);
        first.values().for_each(|&number| self.model.check_had(number));
        self.scene.tally().add("retained messages agreed on", first.len() as u64);
        first
    }

    /// Checks that the engine alone has what the shards have settled on.
    fn check_restart(&mut self, retained: &BTreeMap<String, usize>) {
        self.scene.tally().count("restarts of every shard");
        self.shards().for_each(|shard| self.cluster.wipe(shard, &mut self.scene));
        self.cluster.heal(&mut self.scene);
        self.await_deliveries();
        for shard in self.shards() {
            assert_eq!(self.cluster.retained(shard), *retained, "shard {shard} after a restart");
        }
    }
}

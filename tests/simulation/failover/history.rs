//! One seed's history: traffic under faults, and then quiet, in which every promise must be kept.

use std::sync::Arc;

use culex::shards::{ShardCount, ShardId};

use super::audit::audit;
use super::client::Client;
use super::faults::{self, Mishap};
use super::link::Link;
use super::model::{Branch, CLIENTS, Model, Purpose, Topic};
use super::node::Node;
use super::scene::Scene;
use crate::support::KIB;
use crate::tally::Tally;

const NODES: usize = 3;
/// The first clients are persistent, and the others clean.
const PERSISTENT: usize = 3;
/// This client connects only at the end, to read the retained messages.
const LATECOMER: usize = CLIENTS - 1;
/// How long the faults go on, and how long each part of the recovery may take, in milliseconds.
const FAULTS: u64 = 45_000;
const RECOVERY: u64 = 90_000;

pub(super) struct History {
    scene: Scene,
    /// A link that nothing happens to.
    engine: Link,
    nodes: Vec<Node>,
    clients: Vec<Client>,
    model: Model,
}

impl History {
    pub(super) fn new(seed: u64, transcribes: bool) -> Self {
        let (mut scene, streams) = (Scene::new(seed, transcribes), Arc::default());
        let (engine, shard) = (Link::to_new_shard(&streams), (ShardId::FIRST, ShardCount::ONE));
        let nodes = (0..NODES).map(|name| Node::new(name, shard, &streams, &mut scene)).collect();
        let client = |at| Client::new((at, format!("client-{at}")), at < PERSISTENT, &mut scene);
        let mut clients: Vec<_> = (0..CLIENTS).map(client).collect();
        clients[LATECOMER].sleep(u64::MAX);
        Self { scene, engine, nodes, clients, model: Model::new([0; CLIENTS], PERSISTENT) }
    }

    /// Returns the tally and the transcript.
    pub(super) fn play(mut self) -> (Tally, Vec<String>) {
        let calm = self.scene.dice().pick(&[25, 50, 100]);
        // Only with little traffic does a deposed owner have no records that wait.
        let idleness = self.scene.dice().pick(&[1, 1, 1, 10]);
        while self.scene.now() < FAULTS {
            if self.scene.dice().one_in(calm) {
                faults::strike(&mut self.nodes, &faults::MISHAPS, &mut self.scene);
            }
            if self.scene.setting().has_large_writes() || self.scene.dice().one_in(idleness) {
                self.make_traffic();
            }
            if self.scene.dice().one_in(400) {
                audit(&self.engine, self.scene.dice().one_in(2), self.scene.users());
            }
            self.tick();
        }
        self.end_faults();
        self.check_trimming();
        self.check_deliveries();
        let confirmed = self.scene.users().confirmed() as u64;
        self.scene.tally().add("users confirmed", confirmed);
        self.scene.into_records()
    }

    /// Lets a little time pass, in which each node and client does some of what is due.
    fn tick(&mut self) {
        let Self { scene, engine, nodes, clients, model } = self;
        let millis = scene.dice().pick(&[1, 10, 50, 100]);
        scene.advance(millis);
        let landed = engine.streams().land(scene.now());
        if landed > 0 {
            scene.tally().add("appends that land late", landed);
        }
        let first = scene.dice().below(NODES);
        (0..NODES).for_each(|at| nodes[(first + at) % NODES].run(scene));
        for client in clients {
            client.listen(model, scene);
            if client.wants_connection(scene.now())
                && let Some(wire) = nodes[scene.dice().below(NODES)].accept()
            {
                client.connect(wire, model, scene);
            }
        }
    }

    fn make_traffic(&mut self) {
        let Self { scene, nodes, clients, model, .. } = self;
        let (name, other) = (scene.dice().below(LATECOMER), scene.dice().below(LATECOMER));
        let qos = scene.dice().pick(&[1, 2]);
        let (client, other, topic) =
            (&mut clients[name], Branch::Client(other), Topic::own(name, qos));
        let later = scene.now() + scene.dice().pick(&[0, 300, 3000, 12_000]);
        match scene.dice().below(400) {
            0..80 => {
                use Purpose::{Plain, Refused, Retain, Unretain};
                let purposes = [Plain, Plain, Plain, Plain, Retain, Retain, Unretain, Refused];
                for _ in 0..scene.dice().pick(&[1, 1, 1, 4]) {
                    let (purpose, padding) =
                        (scene.dice().pick(&purposes), scene.setting().padding());
                    client.publish(
                        (topic, qos, purpose),
                        scene.dice().below(padding),
                        model,
                        scene,
                    );
                }
            }
            80..110 => client.subscribe(other, model, scene),
            110..113 => client.unsubscribe(other, model, scene),
            113..117 => {
                client.leave(scene.dice().one_in(2), model, scene);
                client.sleep(later);
            }
            117..119 => {
                client.disconnect(model, scene);
                client.sleep(later);
            }
            119..121 => client.sleep(later),
            121..130 => {
                let (is_whole, node) = (scene.dice().one_in(4), scene.dice().below(NODES));
                nodes[node].process().into_iter().for_each(|it| it.add_user(is_whole, 0, scene));
            }
            130..134 if scene.setting().has_large_writes() => {
                let Some(owner) = faults::owner_among(nodes).map(|at| &mut nodes[at]) else {
                    return;
                };
                let size = scene.dice().pick(&[513, 513, 1100]) * KIB;
                scene.tally().count("writes larger than an entry");
                if scene.dice().one_in(2) {
                    Mishap::CutAfter(scene.dice().pick(&[1, 1, 2])).befall(owner, 0, scene);
                }
                match owner.process().filter(|_| scene.dice().one_in(3)) {
                    Some(process) => process.add_user(scene.dice().one_in(2), size, scene),
                    None => client.publish((topic, qos, Purpose::Plain), size, model, scene),
                }
            }
            _ => {}
        }
    }

    fn end_faults(&mut self) {
        self.scene.note(format_args!("the faults end"));
        let wipes_all = self.scene.dice().one_in(4);
        for node in &mut self.nodes {
            if wipes_all {
                node.wipe(0, &mut self.scene);
            }
            node.heal();
        }
        self.engine.streams().land(u64::MAX);
        self.clients[..LATECOMER].iter_mut().for_each(|client| client.sleep(0));
        audit(&self.engine, false, self.scene.users());
    }

    /// Ticks until `lack` finds nothing.
    #[track_caller]
    fn await_no(&mut self, mut lack: impl FnMut(&mut Self) -> Option<String>) {
        let limit = self.scene.now() + RECOVERY;
        while let Some(what) = lack(self) {
            assert!(self.scene.now() < limit, "in the end, {what}");
            (0..8).for_each(|_| self.tick());
        }
    }

    /// While the stream grows, all that the faults have left in the engine must go, and no more
    /// than a few bases may be kept.
    fn check_trimming(&mut self) {
        let then = self.engine.streams().view(0);
        self.await_no(|Self { scene, engine, nodes, .. }| {
            let base = engine.streams().base_sizes().into_iter().max().unwrap_or(0);
            let growth = base.max(scene.setting().checkpoint_after() as usize) / 2;
            let owner = faults::owner_among(nodes).and_then(|at| nodes[at].process());
            if let Some(owner) = owner.filter(|owner| !owner.has_job()) {
                owner.add_user(false, growth, scene);
            }
            (!engine.streams().is_trimmed_past(then)).then(|| "the streams are untrimmed".into())
        });
        let bases = self.engine.streams().base_sizes();
        assert!(bases.len() <= 4, "the engine keeps bases of the sizes {bases:?}");
        audit(&self.engine, true, self.scene.users());
    }

    fn check_deliveries(&mut self) {
        self.await_no(|this| this.unsettled(LATECOMER));
        self.clients[LATECOMER].sleep(0);
        // Damage to the cache can still end an epoch, and the latecomer's session with it.
        let mut subscribed = (0, 0);
        self.await_no(|this| {
            if let unsettled @ Some(_) = this.unsettled(CLIENTS) {
                return unsettled;
            }
            let Self { scene, engine, clients, model, .. } = this;
            let epoch = engine.streams().claims();
            subscribed = if subscribed.0 == epoch { subscribed } else { (epoch, 0) };
            if subscribed.1 < LATECOMER {
                clients[LATECOMER].subscribe(Branch::Client(subscribed.1), model, scene);
                subscribed.1 += 1;
                return Some("the latecomer has not subscribed".into());
            }
            let wills: Vec<_> = clients.iter().filter_map(Client::will).collect();
            if let Some(debt) = model.undelivered(&wills).next() {
                return Some(format!("{debt:?} is owed"));
            } else if let Some(topic) = model.missing_retained(LATECOMER) {
                return Some(format!("{topic} has no retained message"));
            }
            model.check_wills(&wills, scene.tally());
            None
        });
    }

    /// What keeps the present owner from having answered all of the first clients.
    fn unsettled(&mut self, clients: usize) -> Option<String> {
        let epoch = Some(self.engine.streams().claims());
        let owner = self.nodes.iter_mut().find(|node| node.served_epoch() == epoch);
        let Some(owner) = owner.and_then(Node::process) else {
            return Some("no node serves".into());
        };
        let waiting = self.clients[..clients].iter().position(|it| it.settled_in() != epoch);
        waiting.map(|client| format!("client {client} waits, and {:?}", owner.shard().trouble()))
    }
}

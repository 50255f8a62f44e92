//! The nodes of all shards, and the network between them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use culex::shards::{ShardCount, ShardId};
use culex::topic::TopicFilter;

use super::super::faults::{self, Mishap};
use super::super::link::Link;
use super::super::node::Node;
use super::super::scene::Scene;
use super::super::service::Service;
use super::super::wire::Wire;
use super::network::Network;
use crate::model::number_in;

/// Two are enough for one to depose the other.
const NODES: usize = 2;

pub(super) struct Cluster {
    shards: Vec<Shard>,
    network: Network,
}

struct Shard {
    /// A link that nothing happens to.
    engine: Link,
    nodes: Vec<Node>,
}

impl Cluster {
    pub(super) fn new(count: ShardCount, scene: &mut Scene) -> Self {
        let shard = |id: ShardId| {
            let streams = Arc::default();
            let node = |at| Node::new(10 * id.index() + at, (id, count), &streams, scene);
            Shard { engine: Link::to_new_shard(&streams), nodes: (0..NODES).map(node).collect() }
        };
        let shards = count.all().iter().map(shard).collect();
        Self { shards, network: Network::new(count.get(), scene) }
    }

    /// Lets each node do some of what is due, and carries the parcels.
    pub(super) fn run(&mut self, scene: &mut Scene) {
        for (from, Shard { engine, nodes }) in self.shards.iter_mut().enumerate() {
            engine.streams().land(scene.now());
            let first = scene.dice().below(NODES);
            (0..NODES).for_each(|at| nodes[(first + at) % NODES].run(scene));
            let epoch = engine.streams().claims();
            for service in nodes.iter_mut().filter_map(Node::service) {
                let is_deposed = service.epoch() < epoch;
                for (to, parcel) in service.parcels() {
                    if is_deposed {
                        scene.tally().count("parcels from a deposed owner");
                    }
                    self.network.send((from, to.index()), parcel.into(), scene);
                }
            }
        }
        for (to, parcel) in self.network.arrivals(scene) {
            let Shard { engine, nodes } = &mut self.shards[to];
            let epoch = engine.streams().claims();
            for service in nodes.iter_mut().filter_map(Node::service) {
                if service.epoch() < epoch {
                    scene.tally().count("parcels to a deposed owner");
                }
                // While two nodes take themselves for the owner, a parcel may reach either or both.
                if service.epoch() == epoch || scene.dice().one_in(2) {
                    service.post(parcel.clone());
                }
            }
        }
    }

    pub(super) fn accept(&mut self, shard: usize, scene: &mut Scene) -> Option<Rc<RefCell<Wire>>> {
        self.shards[shard].nodes[scene.dice().below(NODES)].accept()
    }
}

/// Faults.
impl Cluster {
    /// Lets something happen to the network, to one shard, or to each.
    pub(super) fn strike(&mut self, mishaps: &[Mishap], scene: &mut Scene) {
        let any = scene.dice().below(self.shards.len());
        let victims = match scene.dice().below(12) {
            0..3 => return self.network.strike(scene),
            3 => &mut self.shards[..],
            _ => &mut self.shards[any..=any],
        };
        victims.iter_mut().for_each(|shard| faults::strike(&mut shard.nodes, mishaps, scene));
    }

    /// Leaves a shard with no node until the cluster is [healed](Self::heal).
    pub(super) fn wipe(&mut self, shard: usize, scene: &mut Scene) {
        scene.note(format_args!("shard {shard} is wiped"));
        self.shards[shard].nodes.iter_mut().for_each(|node| node.wipe(u64::MAX, scene));
    }

    pub(super) fn heal(&mut self, scene: &mut Scene) {
        scene.note(format_args!("the faults end"));
        self.network.heal();
        for Shard { engine, nodes } in &mut self.shards {
            nodes.iter_mut().for_each(Node::heal);
            engine.streams().land(u64::MAX);
        }
    }
}

/// Questions.
impl Cluster {
    pub(super) fn epoch(&self, shard: usize) -> u64 {
        self.shards[shard].engine.streams().claims()
    }

    pub(super) fn has_parcel_from(&self, shard: usize) -> bool {
        self.network.has_parcel_from(shard)
    }

    /// Puts each owner's backlogs in the transcript, to show what a history is stuck on.
    pub(super) fn note_backlogs(&mut self, scene: &mut Scene) {
        for shard in 0..self.shards.len() {
            let Some(broker) = self.owner(shard).map(Service::broker) else { continue };
            scene.note(format_args!("shard {shard} has {:?}", broker.usage()));
            for backlog in broker.inspect().backlogs(0, usize::MAX).into_iter().flatten() {
                scene.note(format_args!("shard {shard} has {backlog:?}"));
            }
        }
    }

    /// The broker of a shard's present epoch, if that takes clients.
    pub(super) fn owner(&mut self, shard: usize) -> Option<&Service> {
        let epoch = Some(self.epoch(shard));
        let node = self.shards[shard].nodes.iter_mut().find(|it| it.served_epoch() == epoch)?;
        node.service().map(|service| &*service)
    }

    /// The number of each retained message of a shard that has an owner, by its topic.
    pub(super) fn retained(&mut self, shard: usize) -> BTreeMap<String, usize> {
        let broker = self.owner(shard).expect("the shard has an owner").broker();
        let page = broker.inspect().retained(TopicFilter::new(b"#").unwrap(), 0, usize::MAX, 16);
        assert_eq!(page.next, None);
        page.items.into_iter().map(|it| (it.topic, number_in(&it.payload.bytes).unwrap())).collect()
    }
}

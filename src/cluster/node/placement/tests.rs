//! Nodes that do at once whatever their duties say.

use super::*;
use crate::cluster::node::report::ShardReport;

struct Cluster {
    count: ShardCount,
    nodes: Vec<(Report, Placement)>,
    /// The last reports of nodes that have died.
    dead: Vec<Report>,
    now: Time,
    epoch: u64,
    /// How many times a shard has been handed over.
    moves: usize,
}

impl Cluster {
    fn new(shards: usize, nodes: usize) -> Self {
        let count = ShardCount::new(shards).unwrap();
        let (list, dead) = Default::default();
        let mut cluster = Self { count, nodes: list, dead, now: Time::ZERO, epoch: 0, moves: 0 };
        (0..nodes).for_each(|_| cluster.add());
        cluster.run(30);
        cluster
    }

    fn add(&mut self) {
        let address =
            format!("node:{}", 1000 + self.now.as_millis() / 100 + self.nodes.len() as u64);
        let mut report = Report::new(address.try_into().unwrap(), 0);
        report.shards = vec![ShardReport::IDLE; self.count.get()];
        self.nodes.push((report, Placement::new(self.count)));
    }

    fn run(&mut self, seconds: u32) {
        for _ in 0..10 * seconds {
            self.now = self.now + Duration::from_millis(100);
            let reports = Vec::from_iter(self.nodes.iter().map(|it| it.0.clone()));
            let (nodes, now) = (Vec::from_iter(reports.iter().chain(&self.dead)), self.now);
            let all = self.nodes.iter_mut().enumerate();
            let duties = Vec::from_iter(all.map(|(at, it)| it.1.decide((&nodes, at), true, now)));
            self.count.all().iter().for_each(|shard| self.obey(shard.index(), &duties));
        }
    }

    fn obey(&mut self, shard: usize, duties: &[Vec<Duty>]) {
        let mut copies = Vec::from_iter(self.nodes.iter_mut().map(|it| &mut it.0.shards[shard]));
        if copies.iter().all(|it| it.role != Role::Owner) {
            let claims = copies.iter_mut().zip(duties).filter(|it| it.0.could_take_over());
            let claims = claims.filter_map(|(copy, duty)| Some((duty[shard].claims_after?, copy)));
            if let Some((_, copy)) = claims.min_by_key(|it| it.0) {
                self.epoch += 1;
                (copy.role, copy.is_serving, copy.epoch) = (Role::Owner, true, self.epoch);
            }
        }
        for (copy, duty) in copies.into_iter().zip(duties.iter().map(|it| &it[shard])) {
            self.moves += usize::from(duty.hands_over);
            copy.role = match copy.role {
                Role::Owner if !duty.hands_over => Role::Owner,
                _ if !duty.keeps_copy => Role::Idle,
                Role::Idle => Role::Rebuilding,
                _ => Role::Follower,
            };
            (copy.is_serving, copy.has_caught_up) = (copy.role == Role::Owner, true);
            copy.standby.clone_from(&duty.standby);
        }
    }

    fn counts(&self, role: Role) -> Vec<usize> {
        let count = |it: &Report| it.shards.iter().filter(|it| it.role == role).count();
        self.nodes.iter().map(|it| count(&it.0)).collect()
    }
}

#[test]
fn the_load_is_even_and_each_shard_but_the_first_has_one_more_copy() {
    for (shards, nodes) in [(1, 3), (2, 3), (6, 1), (6, 3), (6, 4), (24, 5), (64, 7)] {
        let cluster = Cluster::new(shards, nodes);
        let (owned, followed) = (cluster.counts(Role::Owner), cluster.counts(Role::Follower));
        assert_eq!(owned.iter().sum::<usize>(), shards);
        assert!(owned.iter().max().unwrap() - owned.iter().min().unwrap() <= 1, "{owned:?}");
        let standbys = if nodes > 1 { shards - 1 } else { 0 };
        assert_eq!(followed.iter().sum::<usize>(), standbys + nodes - 1, "{shards} on {nodes}");
    }
}

#[test]
fn the_shards_of_a_node_that_dies_go_evenly_to_their_standbys() {
    let mut cluster = Cluster::new(12, 3);
    let before = cluster.moves;
    cluster.nodes.remove(1);
    cluster.run(1);
    assert_eq!(cluster.counts(Role::Owner), [6, 6]);
    cluster.run(30);
    assert_eq!((cluster.counts(Role::Follower), cluster.moves), (vec![6, 6], before));
}

#[test]
fn a_dead_node_whose_last_report_is_still_fresh_is_handed_no_shard() {
    let mut cluster = Cluster::new(6, 3);
    let (before, (dead, _)) = (cluster.moves, cluster.nodes.remove(2));
    cluster.dead.push(dead);
    for shard in 0..6 {
        let copy = &cluster.dead[0].shards[shard];
        let mut nodes = cluster.nodes.iter_mut().map(|it| &mut it.0);
        if copy.role == Role::Owner {
            let heir = nodes.find(|it| Some(&it.address) == copy.standby.as_ref()).unwrap();
            let copy = &mut heir.shards[shard];
            (copy.role, copy.is_serving, copy.epoch) = (Role::Owner, true, cluster.epoch + 1);
        }
    }
    cluster.run(4);
    assert_eq!((cluster.counts(Role::Owner), cluster.moves), (vec![3, 3], before));
    assert_eq!(cluster.counts(Role::Follower), [3, 3]);
}

#[test]
fn a_node_that_joins_gets_its_share_with_no_more_moves_than_that() {
    let mut cluster = Cluster::new(24, 3);
    let before = cluster.moves;
    cluster.add();
    cluster.run(30);
    assert_eq!((cluster.counts(Role::Owner), cluster.moves - before), (vec![6; 4], 6));
}

#[test]
fn a_shard_is_fetched_anew_when_its_owner_and_its_standby_die_together() {
    let mut cluster = Cluster::new(12, 4);
    cluster.nodes.drain(..2);
    cluster.run(1);
    assert_eq!(cluster.counts(Role::Owner).iter().sum::<usize>(), 12);
}

#[test]
fn a_node_that_drains_is_emptied_unless_no_other_takes_shards() {
    let mut cluster = Cluster::new(6, 3);
    cluster.nodes[0].0.is_draining = true;
    cluster.run(2);
    assert_eq!(cluster.counts(Role::Owner), [0, 3, 3]);
    cluster.nodes.iter_mut().for_each(|it| it.0.is_draining = true);
    cluster.run(30);
    assert_eq!(cluster.counts(Role::Owner), [0, 3, 3]);
}

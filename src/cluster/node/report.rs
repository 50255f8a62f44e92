//! What each node tells the others once a second, on a plain NATS subject.
//!
//! Reports say where to send clients and what to show an operator. No promise rests on them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::cluster::settings::NodeAddress;
use crate::cluster::shard::Role;
use crate::cluster::tunnel::RulesDigest;

pub(super) const INTERVAL: Duration = Duration::from_secs(1);
/// A node that has not reported for this long is shown as silent, unless it said that it stops.
const SILENT: Duration = Duration::from_secs(4);
/// A silent node is forgotten after this long, since it may have been retired. If another has
/// taken its place, the shorter time applies.
const FORGOTTEN: Duration = Duration::from_secs(24 * 3600);
const REPLACED: Duration = Duration::from_secs(60);
/// How many silent nodes a report names.
const MAX_MISSED: usize = 8;
const MAX_NODES: usize = 256;
pub(super) const MAX_SIZE: usize = 16 * 1024;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Report {
    pub(crate) address: NodeAddress,
    /// Tells apart two processes that have the same address by mistake.
    pub(crate) incarnation: u64,
    pub(crate) version: String,
    pub(crate) role: Role,
    /// Whether the node's broker runs as the owner.
    pub(crate) is_serving: bool,
    pub(crate) is_stopping: bool,
    pub(crate) epoch: u64,
    pub(crate) position: u64,
    pub(crate) rules: RulesDigest,
    /// Why a client should not be sent to the node, if it should not.
    pub(crate) unready: Option<String>,
    /// What is wrong with the node's copy of the shard, or with its engine.
    pub(crate) trouble: Option<String>,
    /// The nodes that it has heard from, and that have fallen silent.
    pub(crate) misses: Vec<NodeAddress>,
}

/// The last report of each node.
#[derive(Default)]
pub(crate) struct Roster(BTreeMap<NodeAddress, Heard>);

#[derive(Clone)]
pub(crate) struct Heard {
    pub(crate) report: Report,
    at: Instant,
    /// How many nodes were alive then, this one included.
    among: usize,
    /// How many entries the node lacked of those that the owner had told of, when it reported.
    pub(crate) lag: u64,
    /// When a process was last heard with this address after another one, and then that one again.
    shared_at: Option<Instant>,
    earlier_incarnation: u64,
}

impl Heard {
    pub(crate) fn is_silent(&self) -> bool {
        self.at.elapsed() > SILENT
    }

    pub(crate) fn could_take_over(&self) -> bool {
        !self.is_silent() && !self.report.is_stopping && self.report.role == Role::Follower
    }

    fn is_gone(&self) -> bool {
        self.at.elapsed() > if self.report.is_stopping { SILENT } else { FORGOTTEN }
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.shared_at.is_some_and(|at| at.elapsed() < SILENT)
    }
}

impl Roster {
    pub(crate) fn add(&mut self, report: Report) {
        let others = self.live().filter(|it| it.address != report.address).count();
        let is_replaced = |it: &Heard| it.at.elapsed() > REPLACED && others + 1 >= it.among;
        self.0.retain(|_, heard| !heard.is_gone() && !is_replaced(heard));
        let old = self.0.get(&report.address);
        if old.is_none() && self.0.len() >= MAX_NODES {
            return;
        }
        let (at, owner) = (Instant::now(), self.owner().map_or(0, |owner| owner.position));
        let (shared_at, earlier_incarnation) = match old {
            Some(old) if old.report.incarnation == report.incarnation => {
                (old.shared_at, old.earlier_incarnation)
            }
            Some(old) => (
                (old.earlier_incarnation == report.incarnation).then_some(at),
                old.report.incarnation,
            ),
            None => (None, report.incarnation),
        };
        let lag = owner.saturating_sub(report.position);
        self.0.insert(
            report.address.clone(),
            Heard { report, at, among: others + 1, lag, shared_at, earlier_incarnation },
        );
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Heard> {
        self.0.values().filter(|heard| !heard.is_gone())
    }

    fn live(&self) -> impl Iterator<Item = &Report> {
        self.nodes().filter(|it| !it.is_silent()).map(|it| &it.report)
    }

    pub(crate) fn latest_epoch(&self) -> u64 {
        self.live().map(|it| it.epoch).max().unwrap_or(0)
    }

    /// The node that serves in the latest epoch that any has seen, unless it is silent.
    pub(crate) fn owner(&self) -> Option<&Report> {
        let epoch = self.latest_epoch();
        self.live().find(|it| it.is_serving && it.epoch == epoch)
    }

    pub(super) fn silent(&self) -> Vec<NodeAddress> {
        let silent = self.nodes().filter(|it| it.is_silent());
        silent.map(|it| it.report.address.clone()).take(MAX_MISSED).collect()
    }

    /// The nodes that others miss, and that fell silent before this roster was begun.
    pub(super) fn missed_by_others(&self) -> BTreeSet<&NodeAddress> {
        self.live().flat_map(|it| &it.misses).filter(|it| !self.0.contains_key(it)).collect()
    }
}

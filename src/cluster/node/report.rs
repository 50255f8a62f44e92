//! What each node tells the others once a second, on a plain NATS subject.
//!
//! Reports say where to send clients and what to show an operator. No promise rests on them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::cluster::settings::NodeAddress;
use crate::cluster::shard::Role;
use crate::cluster::tunnel::RulesDigest;
use crate::shards::ShardId;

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
const MAX_SIZE: usize = 256 * 1024;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Report {
    pub(crate) address: NodeAddress,
    /// Tells apart two processes that have the same address by mistake.
    pub(crate) incarnation: u64,
    pub(crate) version: String,
    pub(crate) is_stopping: bool,
    /// Whether an operator has asked the node to give its shards away.
    pub(crate) is_draining: bool,
    /// This is empty until the node has found the cluster's streams.
    pub(crate) shards: Vec<ShardReport>,
    /// The users that are in effect on the node are those at this position of the first shard.
    pub(crate) users: Option<u64>,
    pub(crate) rules: RulesDigest,
    /// Why a client should not be sent to the node, if it should not.
    pub(crate) unready: Option<String>,
    /// The nodes that it has heard from, and that have fallen silent.
    pub(crate) misses: Vec<NodeAddress>,
}

/// What one node is to one shard.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct ShardReport {
    pub(crate) role: Role,
    /// Whether the node's broker runs as the owner.
    pub(crate) is_serving: bool,
    /// Whether the node has had all of the stream since it fetched its base.
    pub(crate) has_caught_up: bool,
    pub(crate) epoch: u64,
    pub(crate) position: u64,
    /// The node that an owner wants to succeed it.
    pub(crate) standby: Option<NodeAddress>,
    /// What is wrong with the node's copy, or with the shard's streams.
    pub(crate) trouble: Option<String>,
}

impl ShardReport {
    pub(super) const IDLE: Self = Self {
        role: Role::Idle,
        is_serving: false,
        has_caught_up: false,
        epoch: 0,
        position: 0,
        standby: None,
        trouble: None,
    };

    pub(super) fn could_take_over(&self) -> bool {
        self.role == Role::Follower && self.has_caught_up
    }
}

impl Report {
    /// The report of a node that has just started.
    pub(super) fn new(address: NodeAddress, incarnation: u64) -> Self {
        Self {
            address,
            incarnation,
            version: env!("CARGO_PKG_VERSION").into(),
            is_stopping: false,
            is_draining: false,
            shards: Vec::new(),
            users: None,
            rules: RulesDigest::default(),
            unready: None,
            misses: Vec::new(),
        }
    }

    pub(super) fn decode(payload: &[u8]) -> Option<Self> {
        serde_json::from_slice(payload).ok().filter(|_| payload.len() <= MAX_SIZE)
    }

    pub(super) fn shard(&self, shard: ShardId) -> &ShardReport {
        static IDLE: ShardReport = ShardReport::IDLE;
        self.shards.get(shard.index()).unwrap_or(&IDLE)
    }

    pub(super) fn each_shard(&self) -> impl Iterator<Item = (ShardId, &ShardReport)> {
        (0..).map_while(ShardId::new).zip(&self.shards)
    }

    /// Whether the node may be given shards.
    pub(super) fn takes_shards(&self) -> bool {
        !self.is_stopping && !self.is_draining && !self.shards.is_empty()
    }
}

/// The one of these nodes that owns a shard in the latest epoch that any of them has seen.
pub(super) fn owner_among<'a>(
    mut nodes: impl Iterator<Item = &'a Report> + Clone,
    shard: ShardId,
) -> Option<&'a Report> {
    let epoch = nodes.clone().map(|it| it.shard(shard).epoch).max()?;
    nodes.find(|it| it.shard(shard).role == Role::Owner && it.shard(shard).epoch == epoch)
}

/// The last report of each node.
#[derive(Clone, Default)]
pub(crate) struct Roster(BTreeMap<NodeAddress, Heard>);

#[derive(Clone)]
pub(crate) struct Heard {
    pub(crate) report: Report,
    at: Instant,
    /// How many nodes were alive then, this one included.
    among: usize,
    /// How many entries the node lacked of those that the owners had told of, when it reported.
    /// This is for the shard in which it was furthest behind.
    pub(crate) lag: u64,
    /// When a process was last heard with this address after another one, and then that one again.
    shared_at: Option<Instant>,
    earlier_incarnation: u64,
}

impl Heard {
    pub(crate) fn is_silent(&self) -> bool {
        self.at.elapsed() > SILENT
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
        let at = Instant::now();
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
        let copies = report.each_shard().filter(|(_, it)| it.role != Role::Idle);
        let lag = |(shard, copy): (ShardId, &ShardReport)| {
            self.owner(shard)?.shard(shard).position.checked_sub(copy.position)
        };
        let lag = copies.filter_map(lag).max().unwrap_or(0);
        self.0.insert(
            report.address.clone(),
            Heard { report, at, among: others + 1, lag, shared_at, earlier_incarnation },
        );
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Heard> + Clone {
        self.0.values().filter(|heard| !heard.is_gone())
    }

    pub(super) fn live(&self) -> impl Iterator<Item = &Report> + Clone {
        self.nodes().filter(|it| !it.is_silent()).map(|it| &it.report)
    }

    pub(super) fn latest_epoch(&self, shard: ShardId) -> u64 {
        self.live().map(|it| it.shard(shard).epoch).max().unwrap_or(0)
    }

    /// The node that serves a shard in the latest epoch that any has seen, unless it is silent.
    pub(super) fn owner(&self, shard: ShardId) -> Option<&Report> {
        owner_among(self.live(), shard).filter(|it| it.shard(shard).is_serving)
    }

    /// Whether this process has heard its own report lately, and so would have heard the others'.
    pub(super) fn has_echo_of(&self, own: &Report) -> bool {
        let heard = self.0.get(&own.address);
        heard.is_some_and(|it| it.at.elapsed() < 2 * INTERVAL)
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

//! Which shards a node copies, claims and hands over. No promise rests on this.
//!
//! Each owner names one *standby* for each of its shards, which keeps a copy and has the first
//! claim. A shard moves by making its next owner the standby, and releasing it once that has caught
//! up. Every node copies the first shard, for the users.

use std::time::Duration;

use super::report::{Report, owner_among};
use crate::cluster::settings::NodeAddress;
use crate::cluster::shard::Role;
use crate::shards::{ShardCount, ShardId};
use crate::time::Time;

/// A node has heard every other once it has listened for this long.
const HEARING: Duration = Duration::from_millis(1200);
/// How long a node leaves a vacant shard to its standby, and one that drains to any other node.
const SECOND_CLAIM: Duration = Duration::from_secs(1);
const LAST_CLAIM: Duration = Duration::from_secs(10);
/// A shard that has been vacant for this long is copied by every node.
const ABANDONED: Duration = Duration::from_secs(15);
/// Shards move to even the load once no node has come or gone for this long.
const STEADY: Duration = Duration::from_secs(3);

/// What a node is to do about one shard.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Duty {
    pub(super) keeps_copy: bool,
    pub(super) claims_after: Option<Duration>,
    /// The next two are for an owner.
    pub(super) standby: Option<NodeAddress>,
    pub(super) hands_over: bool,
}

pub(super) struct Placement {
    count: ShardCount,
    /// Each shard's standby as its last owner named it, and since when it has had no owner.
    shards: Vec<(Option<NodeAddress>, Option<Time>)>,
    /// The nodes that take shards, and since when those have been the same.
    members: (Vec<NodeAddress>, Time),
    hearing_since: Option<Time>,
}

/// Where a shard is, and where it is to be, as places in a list of nodes.
#[derive(Clone, Copy)]
struct Plan {
    owner: Option<usize>,
    standby: Option<usize>,
    moves: bool,
}

impl Placement {
    pub(super) fn new(count: ShardCount) -> Self {
        let (shards, members) = (vec![(None, None); count.get()], Default::default());
        Self { count, shards, members, hearing_since: None }
    }

    /// The duties of the node at the place `own` among the live `nodes`, which are in the order of
    /// their addresses. Unless it `can_hear`, the other nodes may only seem to have gone.
    pub(super) fn decide(
        &mut self,
        (nodes, own): (&[&Report], usize),
        can_hear: bool,
        now: Time,
    ) -> Vec<Duty> {
        self.hearing_since = can_hear.then(|| self.hearing_since.unwrap_or(now));
        let has_heard = self.hearing_since.is_some_and(|since| now >= since + HEARING);
        let takes_shards = |&at: &usize| nodes[at].takes_shards() && !is_deposed(nodes[at], nodes);
        let takers = Vec::from_iter((0..nodes.len()).filter(takes_shards));
        let members = Vec::from_iter(takers.iter().map(|&at| nodes[at].address.clone()));
        if members != self.members.0 || !has_heard {
            self.members = (members, now);
        }
        let known = self.observe(nodes, has_heard, now);
        let (mut plans, shards) = (known.clone(), self.count.all().iter());
        plan_moves(&mut plans, nodes, &takers);
        plan_standbys(&mut plans, &takers);
        let is_served = |(shard, plan): (ShardId, &Plan)| {
            plan.owner.is_some_and(|at| nodes[at].shard(shard).is_serving)
        };
        let mut may_move =
            now >= self.members.1 + STEADY && shards.clone().zip(&plans).all(is_served);
        let duty = |shard: ShardId| {
            let (plan, known) = (plans[shard.index()], known[shard.index()]);
            let is_ready = |at: usize| nodes[at].shard(shard).could_take_over();
            let has_copy =
                |at: &usize| !matches!(nodes[*at].shard(shard).role, Role::Idle | Role::Halted);
            let standby = known.standby.filter(|at| takers.contains(at));
            let vacant_since = self.shards[shard.index()].1;
            // With no standby, the shards of a node that has gone are dealt out among the others.
            let dealt = takers.iter().copied().cycle().skip(shard.index()).take(takers.len());
            let first = standby.filter(|&at| is_ready(at)).or(dealt.clone().find(has_copy));
            let is_needed = match vacant_since {
                None => has_copy(&own) && !standby.is_some_and(is_ready),
                Some(since) if has_copy(&own) || now >= since + ABANDONED => true,
                Some(_) => has_heard && first.or(dealt.clone().next()) == Some(own),
            };
            let is_owner = plan.owner == Some(own);
            let is_due = is_owner && plan.moves && plan.standby.is_some_and(is_ready);
            let named = if nodes[own].is_stopping { known.standby } else { plan.standby };
            Duty {
                keeps_copy: shard == ShardId::FIRST
                    || standby == Some(own)
                    || is_needed
                    || is_owner,
                claims_after: match nodes[own] {
                    Report { is_stopping: true, .. } => None,
                    Report { is_draining: true, .. } => Some(LAST_CLAIM),
                    _ if first == Some(own) && !is_owner => Some(Duration::ZERO),
                    _ => Some(SECOND_CLAIM),
                },
                standby: named.filter(|_| is_owner).map(|at| nodes[at].address.clone()),
                // A node hands over one shard at a time, unless it drains.
                hands_over: is_due
                    && plan.standby == known.standby
                    && (nodes[own].is_draining || std::mem::take(&mut may_move)),
            }
        };
        shards.map(duty).collect()
    }

    /// Each shard's owner and standby, as they are now.
    fn observe(&mut self, nodes: &[&Report], has_heard: bool, now: Time) -> Vec<Plan> {
        let place = |address: &NodeAddress| nodes.iter().position(|it| it.address == *address);
        let observe = |(shard, (standby, vacant_since)): (_, &mut (Option<_>, Option<Time>))| {
            let owner = owner_among(nodes.iter().copied(), shard);
            if let Some(owner) = owner {
                standby.clone_from(&owner.shard(shard).standby);
            }
            *vacant_since =
                owner.is_none().then(|| vacant_since.filter(|_| has_heard).unwrap_or(now));
            let owner = owner.and_then(|it| place(&it.address));
            Plan { owner, standby: standby.as_ref().and_then(place), moves: false }
        };
        self.count.all().iter().zip(&mut self.shards).map(observe).collect()
    }
}

/// Whether a node has lost a shard and has not said so. It has probably died, though its last report
/// is still fresh, and must not be taken for a node with room.
fn is_deposed(node: &Report, nodes: &[&Report]) -> bool {
    let mut owned = node.each_shard().filter(|(_, it)| it.role == Role::Owner);
    owned.any(|(shard, it)| nodes.iter().any(|other| other.shard(shard).epoch > it.epoch))
}

/// Moves every shard off the nodes that take none, and then from the fullest node to the emptiest
/// for as long as those differ by two.
fn plan_moves(plans: &mut [Plan], nodes: &[&Report], takers: &[usize]) {
    let count = |at| plans.iter().filter(|plan| plan.owner == Some(at)).count();
    let mut loads = Vec::from_iter((0..nodes.len()).map(count));
    loop {
        let least = takers.iter().map(|&at| loads[at]).min();
        let excess = |at: usize| match takers.contains(&at) {
            true => Some(loads[at]).filter(|&load| Some(load) > least.map(|least| least + 1)),
            false => Some(usize::MAX),
        };
        let emptiest = || takers.iter().copied().filter(|&at| Some(loads[at]) == least);
        // A shard whose standby is among the emptiest nodes needs no new copy.
        let best = plans.iter_mut().filter(|plan| !plan.moves).filter_map(|plan| {
            let (from, kept) = (plan.owner?, emptiest().find(|&at| Some(at) == plan.standby));
            Some(((excess(from)?, kept.is_some()), from, kept.or(emptiest().next())?, plan))
        });
        let Some((_, from, to, plan)) = best.max_by_key(|it| it.0) else { return };
        (plan.standby, plan.moves) = (Some(to), true);
        (loads[from], loads[to]) = (loads[from] - 1, loads[to] + 1);
    }
}

/// Shares the shards that stay with each owner out evenly among the other nodes, and changes as
/// few standbys as that allows.
fn plan_standbys(plans: &mut [Plan], takers: &[usize]) {
    for (turn, &owner) in takers.iter().enumerate() {
        let others = takers.iter().cycle().skip(turn + 1).take(takers.len() - 1);
        let mut loads = Vec::from_iter(others.map(|&at| (at, 0)));
        let mut own =
            Vec::from_iter(plans.iter_mut().filter(|it| it.owner == Some(owner) && !it.moves));
        let most = own.len().div_ceil(loads.len().max(1));
        own.retain(|plan| {
            let kept = loads.iter_mut().find(|it| Some(it.0) == plan.standby && it.1 < most);
            kept.map(|(_, load)| *load += 1).is_none()
        });
        for plan in own {
            plan.standby = loads.iter_mut().min_by_key(|it| it.1).map(|(at, load)| {
                *load += 1;
                *at
            });
        }
    }
}

#[cfg(test)]
mod tests;

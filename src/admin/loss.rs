//! Adding up what the removal of some clients destroys.
//!
//! A shared group ends with its last member on any shard, and takes along its backlog and what its
//! members had of it. So only all the stakes together tell what is lost.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::error::ApiError;
use super::groups::{GroupKey, look_up};
use super::shards::{Missing, Shards};
use crate::broker::ops::{GroupStake, Owed, Stake};

/// How many of the groups that end are named.
const NAMED: usize = 100;

/// A group's name and its filter.
type GroupName = (String, String);
/// The groups that no one session's stake tells all of, each with its members and its backlog.
pub(super) type Groups = BTreeMap<GroupName, (usize, Owed)>;

/// The fields have the names that the API gives them.
#[derive(Default, Serialize)]
pub(super) struct Loss {
    messages: usize,
    #[serde(flatten)]
    own: Owed,
    group_queued: usize,
    groups: Vec<EndedGroup>,
    returned: usize,
    kept: usize,
    sessions: usize,
    subscriptions: usize,
    connections: usize,
    wills: usize,
    #[serde(skip)]
    ended: BTreeSet<GroupName>,
}

#[derive(Serialize)]
struct EndedGroup {
    name: String,
    filter: String,
    queued: usize,
    queued_bytes: usize,
}

impl Loss {
    pub(super) fn of<'a>(stakes: impl Iterator<Item = &'a Stake> + Clone, groups: &Groups) -> Self {
        let (mut loss, mut leaving) = (Self::default(), BTreeMap::<_, usize>::new());
        for stake in stakes.clone().flat_map(|it| &it.groups).filter(|it| it.is_member) {
            let left = *leaving.entry(name_of(stake)).and_modify(|count| *count += 1).or_insert(1);
            let whole = groups.get(&name_of(stake)).copied().or(stake.backlog.map(|it| (1, it)));
            if let Some((_, Owed { queued, queued_bytes, .. })) = whole.filter(|it| it.0 == left) {
                let (name, filter) = name_of(stake);
                loss.ended.insert(name_of(stake));
                loss.group_queued += queued;
                loss.groups.push(EndedGroup { name, filter, queued, queued_bytes });
            }
        }
        loss.groups.sort_by_key(|it| Reverse(it.queued_bytes));
        loss.groups.truncate(NAMED);
        for stake in stakes {
            let lost = loss.of_client(stake);
            let returning: usize = stake.groups.iter().map(|it| it.returning.messages()).sum();
            loss.own += lost;
            loss.returned += stake.lost.messages() + returning - lost.messages();
            loss.kept += stake.kept;
            loss.sessions += usize::from(stake.ends);
            loss.subscriptions += stake.subscriptions;
            loss.connections += usize::from(stake.is_online);
            loss.wills += usize::from(stake.has_will);
        }
        Self { messages: loss.own.messages() + loss.group_queued, ..loss }
    }

    /// The part of one client's messages that is lost.
    pub(super) fn of_client(&self, stake: &Stake) -> Owed {
        let mut lost = stake.lost;
        let ended = stake.groups.iter().filter(|it| self.ended.contains(&name_of(it)));
        ended.for_each(|group| lost += group.returning);
        lost
    }
}

/// Asks every shard about the groups that these sessions leave, and may share with others.
pub(super) async fn look_up_groups(
    shards: &Shards,
    stakes: impl Iterator<Item = &Stake>,
    missing: &mut Missing,
) -> Result<Groups, ApiError> {
    let left = stakes.flat_map(|it| &it.groups).filter(|it| it.is_member && it.backlog.is_none());
    let names = BTreeSet::from_iter(left.map(name_of));
    if names.is_empty() {
        return Ok(Groups::new());
    }
    let keys = names.iter().map(|(name, filter)| GroupKey::new(name, filter));
    let keys = keys.collect::<Result<_, _>>()?;
    let (details, unheard) = look_up(shards, shards.count()?.all(), keys).await;
    missing.include(unheard);
    let groups = names.into_iter().zip(details).filter_map(|(name, detail)| {
        let it = detail?;
        let backlog = Owed { queued: it.queued, queued_bytes: it.queued_bytes, in_flight: 0 };
        Some((name, (it.members, backlog)))
    });
    Ok(groups.collect())
}

/// While the members of a group are removed one by one, its messages pass from each to the next.
/// So for the `groups` that were looked up, only the figures from beforehand count each one once.
pub(super) fn keep_foreseen_groups(done: &mut Stake, foreseen: Stake, groups: &Groups) {
    let before = foreseen.groups.into_iter().map(|it| (name_of(&it), it));
    let mut before = BTreeMap::from_iter(before.filter(|(name, _)| groups.contains_key(name)));
    for stake in &mut done.groups {
        if let Some(earlier) = before.remove(&name_of(stake)) {
            *stake = earlier;
        }
    }
}

fn name_of(stake: &GroupStake) -> GroupName {
    (stake.name.clone(), stake.filter.clone())
}

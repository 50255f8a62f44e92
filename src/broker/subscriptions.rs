//! Who is subscribed to what, and who should therefore get a given topic.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use smallvec::SmallVec;

use super::fuel::Fuel;
use super::groups::{GroupId, Groups};
use super::observe::Party;
use super::session::{SessionId, Sessions};
use crate::codec::QoS;
use crate::topic::{FilterId, FilterTree, TopicFilter, TopicName};

/// What holds a subscription, and is given its messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Holder {
    Session(SessionId),
    Group(GroupId),
}

impl Holder {
    pub(super) fn party<'a>(self, sessions: &'a Sessions, groups: &'a Groups) -> Party<'a> {
        match self {
            Self::Session(id) => Party::Client(&sessions[id].identity.client_id),
            Self::Group(id) => Party::Group(&groups[id].name),
        }
    }
}

/// The terms of one subscription.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Grant {
    pub(super) qos: QoS,
    pub(super) no_local: bool,
    pub(super) retain_as_published: bool,
    pub(super) id: Option<u32>,
}

impl Grant {
    /// A group takes every message as it was published. Its members' own terms apply later.
    pub(super) const GROUP: Self =
        Self { qos: QoS::ExactlyOnce, no_local: false, retain_as_published: true, id: None };
}

/// A [`Grant`] packed with its holder, for the dense lists that routing reads.
#[derive(Clone, Copy)]
struct Subscriber {
    holder: Holder,
    /// Zero for none.
    id: u32,
    qos: QoS,
    no_local: bool,
    retain_as_published: bool,
}

/// Every subscription. No filter in the tree has an empty list.
#[derive(Default)]
pub(super) struct Subscriptions {
    tree: FilterTree<SmallVec<[Subscriber; 1]>>,
    /// Where each subscriber is in its filter's list, so that leaving it needs no search.
    positions: BTreeMap<(Holder, FilterId), u32>,
    /// Counts changes, so that a [`Route`] knows when it is out of date.
    revision: u64,
}

impl Subscriptions {
    pub(super) fn find(&self, filter: TopicFilter<'_>) -> Option<FilterId> {
        self.tree.find(filter)
    }

    pub(super) fn contains(&self, holder: Holder, filter: TopicFilter<'_>) -> bool {
        self.find(filter).is_some_and(|filter| self.positions.contains_key(&(holder, filter)))
    }

    /// Adds or replaces a subscription. Returns the filter's id, and whether it was added.
    pub(super) fn insert(
        &mut self,
        holder: Holder,
        filter: TopicFilter<'_>,
        Grant { qos, no_local, retain_as_published, id }: Grant,
    ) -> (FilterId, bool) {
        self.revision += 1;
        let subscriber =
            Subscriber { holder, id: id.unwrap_or(0), qos, no_local, retain_as_published };
        let filter = self.tree.find_or_insert(filter, SmallVec::new);
        let list = &mut self.tree[filter];
        match self.positions.entry((holder, filter)) {
            Entry::Occupied(position) => {
                list[*position.get() as usize] = subscriber;
                (filter, false)
            }
            Entry::Vacant(position) => {
                position.insert(list.len() as u32);
                list.push(subscriber);
                (filter, true)
            }
        }
    }

    /// Returns whether there was such a subscription.
    pub(super) fn remove(&mut self, holder: Holder, filter: FilterId) -> bool {
        let Some(position) = self.positions.remove(&(holder, filter)) else { return false };
        self.revision += 1;
        let list = &mut self.tree[filter];
        list.swap_remove(position as usize);
        if let Some(moved) = list.get(position as usize) {
            self.positions.insert((moved.holder, filter), position);
        }
        if list.is_empty() {
            self.tree.remove(filter);
        } else if list.len() < list.capacity() / 4 {
            list.shrink_to_fit();
        }
        true
    }

    /// The filters that `holder` is subscribed to.
    pub(super) fn of(&self, holder: Holder) -> impl Iterator<Item = FilterId> {
        let held = (holder, FilterId::MIN)..=(holder, FilterId::MAX);
        self.positions.range(held).map(|(&(_, filter), _)| filter)
    }

    pub(super) fn grant(&self, holder: Holder, filter: FilterId) -> Option<Grant> {
        let position = *self.positions.get(&(holder, filter))? as usize;
        let Subscriber { id, qos, no_local, retain_as_published, .. } = self.tree[filter][position];
        Some(Grant { qos, no_local, retain_as_published, id: Some(id).filter(|&id| id != 0) })
    }

    pub(super) fn text(&self, filter: FilterId) -> String {
        self.tree.text(filter)
    }

    /// The number of subscriptions, counting a group as one.
    pub(super) fn len(&self) -> usize {
        self.positions.len()
    }

    /// The size of the tree of filters.
    pub(super) fn nodes(&self) -> usize {
        self.tree.node_count()
    }

    /// Finds the filters that match `topic`, and returns whether `route` holds their subscribers
    /// already. If not, [`reroute`](Self::reroute) puts them there.
    #[inline]
    pub(super) fn look_up(
        &mut self,
        topic: TopicName<'_>,
        publisher: SessionId,
        route: &Route,
        fuel: &mut Fuel,
    ) -> bool {
        fuel.spend(self.tree.search(topic));
        route.made_for == Some((publisher, self.revision))
            && route.filters.iter().eq(self.tree.matches())
    }

    /// Fills `route` with the recipients of the topic that was last looked up.
    pub(super) fn reroute(&self, publisher: SessionId, route: &mut Route, fuel: &mut Fuel) {
        route.restart((publisher, self.revision));
        for &filter in self.tree.matches() {
            route.filters.push(filter);
            for subscriber in &self.tree[filter] {
                if !(subscriber.no_local && subscriber.holder == Holder::Session(publisher)) {
                    route.add(subscriber);
                }
            }
        }
        fuel.spend(route.filters.len() + route.targets.len() / 4);
        if route.may_overlap() && !route.duplicates {
            route.merge();
        }
    }
}

/// The recipients of one topic. It is filled again and again, and keeps its memory.
#[derive(Default)]
pub(super) struct Route {
    pub(super) targets: Vec<Target>,
    /// Those that match, even if No Local then leaves nobody.
    filters: Vec<FilterId>,
    /// Whether a session is a target once for each of its subscriptions that match.
    duplicates: bool,
    subscription_ids: Vec<u32>,

    /// The publisher, and the revision of the subscriptions.
    made_for: Option<(SessionId, u64)>,
    /// For merging: by session, a place in `targets`. It is right if that target is the session.
    places: Vec<u32>,
    /// For merging: subscription identifiers, each with its target's place.
    loose_ids: Vec<(u32, u32)>,
}

/// One recipient in a [`Route`].
#[derive(Clone, Debug)]
pub(super) struct Target {
    pub(super) holder: Holder,
    pub(super) qos: QoS,
    pub(super) retain_as_published: bool,
    ids: Range<u32>,
}

impl Route {
    pub(super) fn new(duplicates: bool) -> Self {
        Self { duplicates, ..Self::default() }
    }

    pub(super) fn allow_duplicates(&mut self, duplicates: bool) {
        (self.duplicates, self.made_for) = (duplicates, None);
    }

    #[inline]
    pub(super) fn subscription_ids(&self, target: &Target) -> &[u32] {
        &self.subscription_ids[target.ids.start as usize..target.ids.end as usize]
    }

    /// How many subscription identifiers the targets have together.
    #[inline]
    pub(super) fn id_count(&self) -> usize {
        self.subscription_ids.len()
    }

    /// Whether any filter matches.
    #[inline]
    pub(super) fn is_matched(&self) -> bool {
        !self.filters.is_empty()
    }

    /// Whether a session may be a target more than once.
    #[inline]
    pub(super) fn has_duplicates(&self) -> bool {
        self.duplicates && self.may_overlap()
    }

    #[inline]
    fn may_overlap(&self) -> bool {
        self.filters.len() > 1 && self.targets.len() > 1
    }

    fn restart(&mut self, made_for: (SessionId, u64)) {
        self.targets.clear();
        self.subscription_ids.clear();
        self.filters.clear();
        self.made_for = Some(made_for);
    }

    #[inline]
    fn add(&mut self, &Subscriber { holder, id, qos, retain_as_published, .. }: &Subscriber) {
        let start = self.subscription_ids.len() as u32;
        if id != 0 {
            self.subscription_ids.push(id);
        }
        let ids = start..self.subscription_ids.len() as u32;
        self.targets.push(Target { holder, qos, retain_as_published, ids });
    }

    /// Leaves each session once, at its highest QoS and with all its subscription identifiers.
    fn merge(&mut self) {
        let mut kept = 0;
        for at in 0..self.targets.len() {
            let target = self.targets[at].clone();
            let place = self.place_among(kept, target.holder);
            for at in target.ids.clone() {
                self.loose_ids.push((place as u32, self.subscription_ids[at as usize]));
            }
            if place == kept {
                self.targets[kept] = Target { ids: 0..0, ..target };
                kept += 1;
            } else {
                let first = &mut self.targets[place];
                first.qos = first.qos.max(target.qos);
                first.retain_as_published |= target.retain_as_published;
            }
        }
        self.targets.truncate(kept);

        self.loose_ids.sort_unstable();
        self.subscription_ids.clear();
        for run in self.loose_ids.chunk_by(|a, b| a.0 == b.0) {
            let start = self.subscription_ids.len() as u32;
            self.subscription_ids.extend(run.iter().map(|&(_, id)| id));
            self.targets[run[0].0 as usize].ids = start..start + run.len() as u32;
        }
        self.loose_ids.clear();
    }

    /// The holder's place among the first `kept` targets, or `kept` if it is new.
    fn place_among(&mut self, kept: usize, holder: Holder) -> usize {
        let Holder::Session(session) = holder else { return kept };
        if self.places.len() <= session.index() {
            self.places.resize(session.index() + 1, 0);
        }
        let place = &mut self.places[session.index()];
        if self.targets[..kept].get(*place as usize).is_none_or(|target| target.holder != holder) {
            *place = kept as u32;
        }
        *place as usize
    }
}

//! Who is subscribed to what.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use smallvec::SmallVec;

use crate::broker::base::{Fuel, Recipient};
use crate::codec::QoS;
use crate::topic::{FilterId, FilterTree, TopicFilter, TopicName};

/// The options of one subscription.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct GrantedOptions {
    pub(crate) qos: QoS,
    pub(crate) no_local: bool,
    pub(crate) retain_as_published: bool,
    pub(crate) id: Option<u32>,
}

impl GrantedOptions {
    /// A group takes every message as it was published. Its members' own options apply later.
    pub(crate) const GROUP: Self =
        Self { qos: QoS::ExactlyOnce, no_local: false, retain_as_published: true, id: None };
}

/// A [`GrantedOptions`] packed with its recipient, for the dense lists that routing reads.
#[derive(Clone, Copy)]
pub(super) struct Subscriber {
    pub(super) recipient: Recipient,
    /// Zero for none.
    pub(super) id: u32,
    pub(super) qos: QoS,
    pub(super) no_local: bool,
    pub(super) retain_as_published: bool,
}

/// Every subscription. Only a filter that is followed may have an empty list.
#[derive(Default)]
pub(crate) struct Subscriptions {
    tree: FilterTree<SmallVec<[Subscriber; 1]>>,
    /// Where each subscriber is in its filter's list, so that leaving it needs no search.
    positions: BTreeMap<(Recipient, FilterId), u32>,
    /// The names that STOMP clients have given their durable subscriptions.
    names: BTreeMap<(Recipient, FilterId), Box<str>>,
    /// How many followers each followed filter has. It is in the tree so that a route knows of them,
    /// and other topics need no second search.
    followed: BTreeMap<FilterId, usize>,
    /// How many of the subscribers are other shards.
    remote: usize,
    /// Counts changes, so that a [`Route`](super::Route) knows when it is out of date.
    revision: u64,
}

impl Subscriptions {
    pub(crate) fn find(&self, filter: TopicFilter<'_>) -> Option<FilterId> {
        self.tree.find(filter)
    }

    pub(crate) fn contains(&self, recipient: Recipient, filter: TopicFilter<'_>) -> bool {
        self.find(filter).is_some_and(|filter| self.positions.contains_key(&(recipient, filter)))
    }

    /// Adds or replaces a subscription. Returns the filter's id, and whether it was added.
    pub(crate) fn insert(
        &mut self,
        recipient: Recipient,
        filter: TopicFilter<'_>,
        GrantedOptions { qos, no_local, retain_as_published, id }: GrantedOptions,
    ) -> (FilterId, bool) {
        self.revision += 1;
        let subscriber =
            Subscriber { recipient, id: id.unwrap_or(0), qos, no_local, retain_as_published };
        let filter = self.tree.find_or_insert(filter, SmallVec::new);
        let list = &mut self.tree[filter];
        match self.positions.entry((recipient, filter)) {
            Entry::Occupied(position) => {
                list[*position.get() as usize] = subscriber;
                (filter, false)
            }
            Entry::Vacant(position) => {
                position.insert(list.len() as u32);
                list.push(subscriber);
                self.remote += usize::from(matches!(recipient, Recipient::Channel(_)));
                (filter, true)
            }
        }
    }

    /// Gives a subscription that exists this name, or none. Returns the name that it had.
    pub(crate) fn rename(
        &mut self,
        recipient: Recipient,
        filter: FilterId,
        name: Option<&str>,
    ) -> Option<Box<str>> {
        match name {
            Some(name) => self.names.insert((recipient, filter), name.into()),
            None => self.names.remove(&(recipient, filter)),
        }
    }

    pub(crate) fn name(&self, recipient: Recipient, filter: FilterId) -> Option<&str> {
        self.names.get(&(recipient, filter)).map(|name| &**name)
    }

    /// Returns whether there was such a subscription.
    pub(crate) fn remove(&mut self, recipient: Recipient, filter: FilterId) -> bool {
        let Some(position) = self.positions.remove(&(recipient, filter)) else { return false };
        self.names.remove(&(recipient, filter));
        self.revision += 1;
        self.remote -= usize::from(matches!(recipient, Recipient::Channel(_)));
        let list = &mut self.tree[filter];
        list.swap_remove(position as usize);
        if let Some(moved) = list.get(position as usize) {
            self.positions.insert((moved.recipient, filter), position);
        }
        if list.is_empty() && !self.followed.contains_key(&filter) {
            self.tree.remove(filter);
        } else if list.len() < list.capacity() / 4 {
            list.shrink_to_fit();
        }
        true
    }

    pub(super) fn add_follower(&mut self, filter: TopicFilter<'_>) -> FilterId {
        self.revision += 1;
        let filter = self.tree.find_or_insert(filter, SmallVec::new);
        *self.followed.entry(filter).or_default() += 1;
        filter
    }

    pub(super) fn remove_follower(&mut self, filter: FilterId) {
        let Entry::Occupied(mut count) = self.followed.entry(filter) else { return };
        *count.get_mut() -= 1;
        if *count.get() == 0 {
            self.revision += 1;
            count.remove();
            if self.tree[filter].is_empty() {
                self.tree.remove(filter);
            }
        }
    }

    #[inline]
    pub(super) fn is_followed(&self, filter: FilterId) -> bool {
        !self.followed.is_empty() && self.followed.contains_key(&filter)
    }

    /// The filters that `recipient` is subscribed to.
    pub(crate) fn of(&self, recipient: Recipient) -> impl Iterator<Item = FilterId> {
        let held = (recipient, FilterId::MIN)..=(recipient, FilterId::MAX);
        self.positions.range(held).map(|(&(_, filter), _)| filter)
    }

    pub(crate) fn granted(&self, recipient: Recipient, filter: FilterId) -> Option<GrantedOptions> {
        let position = *self.positions.get(&(recipient, filter))? as usize;
        let Subscriber { id, qos, no_local, retain_as_published, .. } = self.tree[filter][position];
        Some(GrantedOptions {
            qos,
            no_local,
            retain_as_published,
            id: Some(id).filter(|&id| id != 0),
        })
    }

    pub(crate) fn text(&self, filter: FilterId) -> String {
        self.tree.text(filter)
    }

    /// The number of subscriptions, counting a group as one and another shard's as none.
    pub(crate) fn len(&self) -> usize {
        self.positions.len() - self.remote
    }

    /// Whether a follower has just this filter, or a session does outside a group.
    pub(crate) fn is_used(&self, filter: TopicFilter<'_>) -> bool {
        let is_session = |it: &Subscriber| matches!(it.recipient, Recipient::Session(_));
        self.find(filter)
            .is_some_and(|it| self.is_followed(it) || self.tree[it].iter().any(is_session))
    }

    /// The size of the tree of filters.
    pub(crate) fn nodes(&self) -> usize {
        self.tree.node_count()
    }

    /// Finds the filters that match `topic`, which [`matches`](Self::matches) then gives.
    #[inline]
    pub(super) fn search(&mut self, topic: TopicName<'_>, fuel: &mut Fuel) {
        fuel.spend(self.tree.search(topic));
    }

    #[inline]
    pub(super) fn matches(&self) -> &[FilterId] {
        self.tree.matches()
    }

    #[inline]
    pub(super) fn subscribers(&self, filter: FilterId) -> &[Subscriber] {
        &self.tree[filter]
    }

    #[inline]
    pub(super) fn revision(&self) -> u64 {
        self.revision
    }

    /// The recipient of each subscription.
    pub(crate) fn recipients(&self) -> impl Iterator<Item = Recipient> {
        self.positions.keys().map(|&(recipient, _)| recipient)
    }

    /// Panics unless each subscriber is where the index has it.
    pub(crate) fn check_invariants(&self) {
        for (&(recipient, filter), &position) in &self.positions {
            assert_eq!(self.tree[filter][position as usize].recipient, recipient);
        }
    }
}

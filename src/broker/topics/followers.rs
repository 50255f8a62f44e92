//! The readers outside MQTT that follow a filter, and the changes that they have yet to take.
//!
//! All followers share one log, so a change costs the same however many they are. Nobody waits for
//! a follower: a full log drops its oldest change, and whoever had yet to take that is *overrun*.

use std::collections::VecDeque;
use std::task::Waker;

use slab::Slab;

use super::Topics;
use crate::broker::base::Fuel;
use crate::message::Message;
use crate::time::Date;
use crate::topic::{FilterId, FilterTree, TopicFilter, TopicName};

/// Each follower has one bit of a [`Set`].
pub(crate) const MAX_FOLLOWERS: usize = Set::BITS as usize;

/// Some followers, as a bit for each key in the slab.
type Set = u64;

/// What has happened on a topic.
#[derive(Clone)]
pub(crate) enum Change {
    /// The message has become the topic's retained message.
    Retained(Message, Option<Date>),
    /// The message was published, and is not retained.
    Published(Message, Option<Date>),
    /// This topic has no retained message.
    Deleted(String),
}

#[derive(Default)]
pub(super) struct Followers {
    all: Slab<Follower>,
    filters: FilterTree<Set>,
    /// Each change, with the followers that it is for.
    log: VecDeque<(Change, Set)>,
    /// The position of the log's first change, counted from the first that it ever had.
    start: u64,
    bytes: usize,
    budget: usize,
    /// The followers that the log may have a change for. None of them is overrun.
    behind: Set,
    overrun: Set,
}

struct Follower {
    reader: u64,
    /// The filter in the followers' own tree, and in that of the subscriptions.
    filter: FilterId,
    subscribed: FilterId,
    /// While the follower is behind, it has taken all its changes before this position.
    position: u64,
    waker: Waker,
}

/// Some of a follower's changes, in order.
pub(crate) struct Taken {
    pub(crate) changes: Vec<Change>,
    pub(crate) has_more: bool,
}

impl Topics {
    /// Has a reader follow a filter, unless there are too many followers. The waker is woken when
    /// the reader, having taken all its changes, has another. The log may take `budget` bytes.
    pub(crate) fn follow(
        &mut self,
        reader: u64,
        filter: TopicFilter<'_>,
        waker: Waker,
        budget: usize,
    ) -> Option<()> {
        if let Some(full) = self.retained.followers.as_ref().filter(|it| it.is_full()) {
            // A reader that has stalled for good never learns that it is overrun, and never leaves.
            self.unfollow(full.all[members(full.overrun).next()?].reader);
        }
        let followers = self.retained.followers.get_or_insert_default();
        let subscribed = self.subscriptions.add_follower(filter);
        let filter = followers.filters.find_or_insert(filter, Set::default);
        let key = followers.all.insert(Follower { reader, filter, subscribed, position: 0, waker });
        followers.filters[filter] |= 1 << key;
        followers.budget = budget;
        Some(())
    }

    pub(crate) fn unfollow(&mut self, reader: u64) {
        let Some(followers) = &mut self.retained.followers else { return };
        let Some(key) = followers.find(reader) else { return };
        self.subscriptions.remove_follower(followers.remove(key).subscribed);
        if followers.all.is_empty() {
            self.retained.followers = None;
        }
    }

    /// Takes a reader's next changes, for as long as the fuel lasts. `None` if it has missed any.
    pub(crate) fn take_changes(&mut self, reader: u64, fuel: &mut Fuel) -> Option<Taken> {
        let followers = self.retained.followers.as_mut()?;
        let taken = followers.take(followers.find(reader)?, fuel);
        followers.trim();
        taken
    }
}

impl Followers {
    /// Logs a change for those who follow its topic. It is made only if there are any.
    #[inline(never)]
    pub(super) fn tell(&mut self, topic: TopicName<'_>, change: impl FnOnce() -> Change) {
        self.filters.search(topic);
        let matched = self.filters.matches().iter().fold(0, |set, &it| set | self.filters[it]);
        let set = matched & !self.overrun;
        if set == 0 {
            return;
        }
        for key in members(set & !self.behind) {
            self.all[key].position = self.start + self.log.len() as u64;
            self.all[key].waker.wake_by_ref();
        }
        self.behind |= set;
        let change = change();
        self.bytes += change.size();
        self.log.push_back((change, set));
        while self.bytes > self.budget && self.log.len() > 1 {
            self.drop_oldest();
        }
    }

    fn take(&mut self, key: usize, fuel: &mut Fuel) -> Option<Taken> {
        let (own, mut changes) = (1 << key, Vec::new());
        if self.overrun & own != 0 {
            return None;
        } else if self.behind & own == 0 {
            return Some(Taken { changes, has_more: false });
        }
        let position = &mut self.all[key].position;
        *position = self.start.max(*position);
        for (change, set) in self.log.range((*position - self.start) as usize..) {
            if fuel.is_spent() {
                return Some(Taken { changes, has_more: true });
            }
            *position += 1;
            fuel.spend(1);
            if set & own != 0 {
                fuel.spend_on_handing_over(change.size());
                changes.push(change.clone());
            }
        }
        self.behind &= !own;
        Some(Taken { changes, has_more: false })
    }

    /// Drops some of the changes that everybody has taken.
    fn trim(&mut self) {
        let first_needed = members(self.behind).map(|key| self.all[key].position).min();
        let taken =
            first_needed.map_or(self.log.len(), |it| it.saturating_sub(self.start) as usize);
        (0..taken.min(Fuel::SLICE.steps())).for_each(|_| self.drop_oldest());
        if self.log.is_empty() {
            self.log.shrink_to(Fuel::EAGER.steps());
        }
    }

    fn drop_oldest(&mut self) {
        let Some((change, set)) = self.log.pop_front() else { return };
        for key in members(set & self.behind).filter(|&key| self.all[key].position <= self.start) {
            self.overrun |= 1 << key;
        }
        self.behind &= !self.overrun;
        self.bytes -= change.size();
        self.start += 1;
    }

    /// The follower's bit may stay in the log, since the next with its key starts at a later position.
    fn remove(&mut self, key: usize) -> Follower {
        let (follower, others) = (self.all.remove(key), !(1 << key));
        self.behind &= others;
        self.overrun &= others;
        self.filters[follower.filter] &= others;
        if self.filters[follower.filter] == 0 {
            self.filters.remove(follower.filter);
        }
        follower
    }

    fn find(&self, reader: u64) -> Option<usize> {
        self.all.iter().find(|(_, it)| it.reader == reader).map(|(key, _)| key)
    }

    fn is_full(&self) -> bool {
        self.all.len() == MAX_FOLLOWERS
    }
}

impl Change {
    /// About how much memory the change takes in the log.
    fn size(&self) -> usize {
        match self {
            Self::Retained(message, _) | Self::Published(message, _) => message.size(),
            Self::Deleted(topic) => 2 * size_of::<Self>() + topic.len(),
        }
    }
}

/// The keys in a set.
fn members(mut set: Set) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let key = (set != 0).then_some(set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(key)
    })
}

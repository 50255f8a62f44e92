//! The recipients of one topic. The next message reuses them if it matches the same filters.

use std::ops::Range;

use super::subscriptions::{GrantedOptions, Subscriber, Subscriptions};
use crate::broker::base::{ELSEWHERE, Fuel, Recipient, SessionId};
use crate::codec::QoS;
use crate::shards::{ChannelId, ShardSet};
use crate::topic::{FilterId, TopicName};

/// The recipients of one topic. It is filled again and again, and keeps its memory.
#[derive(Default)]
pub(crate) struct Route {
    targets: Vec<Target>,
    /// The filters that match, even if No Local then leaves nobody.
    filters: Vec<FilterId>,
    /// Whether a session is a target once for each of its subscriptions that match.
    duplicates: bool,
    has_groups: bool,
    is_followed: bool,
    /// The other shards that have announced a filter that matches.
    shards: ShardSet,
    subscription_ids: Vec<u32>,

    /// The publisher, and the revision of the subscriptions.
    made_for: Option<(SessionId, u64)>,
    /// Scratch space for merging: by session, a place in `targets`. A place is right only if that
    /// target is the session.
    places: Vec<u32>,
    /// Scratch space for merging: subscription identifiers, each with its target's place.
    loose_ids: Vec<(u32, u32)>,
}

/// One recipient in a [`Route`].
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub(crate) recipient: Recipient,
    pub(crate) qos: QoS,
    pub(crate) retain_as_published: bool,
    ids: Range<u32>,
}

impl Route {
    /// Finds the filters that match `topic`, and returns whether the route holds their subscribers
    /// already. If it does not, [`refill`](Self::refill) puts them there.
    #[inline]
    pub(crate) fn look_up(
        &self,
        subscriptions: &mut Subscriptions,
        topic: TopicName<'_>,
        publisher: SessionId,
        fuel: &mut Fuel,
    ) -> bool {
        subscriptions.search(topic, fuel);
        self.made_for == Some((publisher, subscriptions.revision()))
            && self.filters.iter().eq(subscriptions.matches())
    }

    /// Fills the route with the recipients of the topic that was last looked up.
    pub(crate) fn refill(
        &mut self,
        subscriptions: &Subscriptions,
        publisher: SessionId,
        fuel: &mut Fuel,
    ) {
        self.restart(Some((publisher, subscriptions.revision())));
        for &filter in subscriptions.matches() {
            self.filters.push(filter);
            self.is_followed |= subscriptions.is_followed(filter);
            for subscriber in subscriptions.subscribers(filter) {
                match subscriber.recipient {
                    Recipient::Session(id) if subscriber.no_local && id == publisher => {}
                    Recipient::Session(_) => self.add(subscriber),
                    // The publisher's own shard has seen to the groups and to the other shards.
                    _ if publisher == ELSEWHERE => {}
                    Recipient::Group(_) => self.add(subscriber),
                    Recipient::Channel(to) => self.shards = self.shards.with(to.shard()),
                }
            }
        }
        fuel.spend(self.filters.len() + self.targets.len() / 4);
        if self.may_overlap() && !self.duplicates {
            self.merge();
        }
    }

    #[inline]
    pub(crate) fn targets(&self) -> &[Target] {
        &self.targets
    }

    #[inline]
    pub(crate) fn shards(&self) -> ShardSet {
        self.shards
    }

    /// The targets, and the channels to the other shards.
    #[inline]
    pub(crate) fn recipients(&self) -> impl Iterator<Item = Recipient> {
        let channels = self.shards.iter().map(ChannelId::for_messages).map(Recipient::Channel);
        self.targets.iter().map(|target| target.recipient).chain(channels)
    }

    /// A number that routes share if the same filters match.
    pub(crate) fn signature(&self) -> usize {
        self.filters.iter().fold(0, |sum, filter| sum.wrapping_mul(31).wrapping_add(filter.index()))
    }

    /// Makes one group the only target.
    pub(crate) fn lead_to(&mut self, group: Recipient) {
        self.restart(None);
        let GrantedOptions { qos, retain_as_published, .. } = GrantedOptions::GROUP;
        self.targets.push(Target { recipient: group, qos, retain_as_published, ids: 0..0 });
    }

    pub(crate) fn allow_duplicates(&mut self, duplicates: bool) {
        (self.duplicates, self.made_for) = (duplicates, None);
    }

    #[inline]
    pub(crate) fn subscription_ids(&self, target: &Target) -> &[u32] {
        &self.subscription_ids[target.ids.start as usize..target.ids.end as usize]
    }

    /// How many subscription identifiers the targets have together.
    #[inline]
    pub(crate) fn id_count(&self) -> usize {
        self.subscription_ids.len()
    }

    /// Whether any filter matches.
    #[inline]
    pub(crate) fn is_matched(&self) -> bool {
        !self.filters.is_empty()
    }

    /// Whether any filter that matches has a follower.
    #[inline]
    pub(crate) fn is_followed(&self) -> bool {
        self.is_followed
    }

    /// Whether any target is a shared group.
    #[inline]
    pub(crate) fn has_groups(&self) -> bool {
        self.has_groups
    }

    /// Whether a session may be a target more than once.
    #[inline]
    pub(crate) fn has_duplicates(&self) -> bool {
        self.duplicates && self.may_overlap()
    }

    #[inline]
    fn may_overlap(&self) -> bool {
        self.filters.len() > 1 && self.targets.len() > 1
    }

    fn restart(&mut self, made_for: Option<(SessionId, u64)>) {
        self.targets.clear();
        self.subscription_ids.clear();
        self.filters.clear();
        self.is_followed = false;
        (self.has_groups, self.shards, self.made_for) = (false, ShardSet::EMPTY, made_for);
    }

    #[inline]
    fn add(&mut self, &Subscriber { recipient, id, qos, retain_as_published, .. }: &Subscriber) {
        let start = self.subscription_ids.len() as u32;
        if id != 0 {
            self.subscription_ids.push(id);
        }
        let ids = start..self.subscription_ids.len() as u32;
        self.has_groups |= matches!(recipient, Recipient::Group(_));
        self.targets.push(Target { recipient, qos, retain_as_published, ids });
    }

    /// Leaves each session once, at its highest QoS and with all its subscription identifiers.
    fn merge(&mut self) {
        let mut kept = 0;
        for at in 0..self.targets.len() {
            let target = self.targets[at].clone();
            let place = self.place_among(kept, target.recipient);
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

    /// The recipient's place among the first `kept` targets, or `kept` if it is new.
    fn place_among(&mut self, kept: usize, recipient: Recipient) -> usize {
        let Recipient::Session(session) = recipient else { return kept };
        if self.places.len() <= session.index() {
            self.places.resize(session.index() + 1, 0);
        }
        let place = &mut self.places[session.index()];
        if self.targets[..kept]
            .get(*place as usize)
            .is_none_or(|target| target.recipient != recipient)
        {
            *place = kept as u32;
        }
        *place as usize
    }
}

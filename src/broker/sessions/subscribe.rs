//! Adding and removing subscriptions, shared or not.

use log::{debug, warn};

use super::Sessions;
use crate::broker::base::{CloseReason, DropReason, Fuel, GroupId, Recipient, SessionId};
use crate::broker::context::Context;
use crate::broker::link::ConnectedClient;
use crate::broker::topics::{GrantedOptions, Topics};
use crate::codec::RetainHandling;
use crate::journal::Journal;
use crate::journal::record::{Key, Record, StoredGroup, StoredSubscription};
use crate::topic::{Subscription, TopicFilter};

/// What a SUBSCRIBE gets for one of its filters.
#[derive(Clone, Copy)]
pub(crate) struct Terms<'a> {
    pub(crate) granted: GrantedOptions,
    pub(crate) retain_handling: RetainHandling,
    /// The name of a STOMP client's durable subscription. A shared subscription has none.
    pub(crate) name: Option<&'a str>,
}

/// What inserting a subscription did.
pub(super) struct Inserted {
    /// Whether the subscription replaced none.
    is_new: bool,
    pub(super) group: Option<GroupId>,
}

impl Sessions {
    /// Adds or replaces one subscription. The client's further output, and so its SUBACK, waits
    /// until the store has the change. The error is the limit that prevents it.
    pub(crate) fn subscribe(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        client: ConnectedClient,
        subscription: Subscription<'_>,
        terms: Terms<'_>,
    ) -> Result<(), CloseReason> {
        let mut outcome = self.check_subscription(cx, topics, client.session, subscription);
        if outcome.is_ok() && !self.is_confirmed(subscription, terms.granted.qos) {
            outcome = Err(CloseReason::Quota("session_budget", cx.settings.session_budget));
        }
        match outcome {
            Ok(()) => self.add_subscription(cx, topics, client.session, subscription, terms),
            Err(why) if self.subscribe_warning.allows(cx.now) => {
                warn!("Client {} cannot subscribe: {why}.", self[client.session].client_id());
            }
            Err(_) => {}
        }
        cx.connections.writer(client.connection).gate(self[client.session].commit);
        outcome
    }

    /// The limit that prevents a subscription, if any does.
    pub(crate) fn check_subscription(
        &self,
        cx: &mut Context<'_>,
        Topics { subscriptions, .. }: &Topics,
        id: SessionId,
        subscription: Subscription<'_>,
    ) -> Result<(), CloseReason> {
        let (Subscription { group, filter }, size) = (subscription, footprint(subscription));
        let (recipient, session, groups) = (Recipient::Session(id), &self[id], &self.all.groups);
        cx.fuel.spend(Fuel::UPDATE + size / 64);
        let exists = || match group {
            Some(name) => {
                groups.find(name, filter, subscriptions).is_some_and(|it| groups.is_member(it, id))
            }
            None => subscriptions.contains(recipient, filter),
        };
        let (most, budget) = (cx.settings.max_subscriptions, cx.settings.session_budget);
        if session.subscription_count() >= most && !exists() {
            return Err(CloseReason::Busy("max_subscriptions", most));
        }
        // The configuration bounds a webhook's filters. To refuse one for lack of room would lose
        // the messages of the filter that it replaces.
        if session.is_webhook {
            return Ok(());
        }
        // Subscribing again takes no memory, unless it adds to a pile of replays. Each replay is
        // about as large as a subscription.
        let replays = self.all.backlog(recipient).map_or(0, |backlog| backlog.replays.len());
        let bytes = session.bytes().saturating_add(size.saturating_mul(1 + replays));
        // A session counts its subscriptions in 32 bits, however large the budget is.
        let fits = u32::try_from(bytes).is_ok()
            && cx.budget.admits_session_state(bytes, session.is_persistent());
        if !fits && (replays > 0 || !exists()) {
            return Err(CloseReason::Quota("session_budget", budget));
        }
        if session.queue_key().is_some()
            && (cx.journal.is_overrun() || cx.journal.is_failing() && !exists())
        {
            return Err(CloseReason::Store);
        }
        Ok(())
    }

    fn add_subscription(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        id: SessionId,
        subscription: Subscription<'_>,
        Terms { granted, retain_handling, name }: Terms<'_>,
    ) {
        let Inserted { is_new, group } =
            self.insert_subscription(cx, topics, id, subscription, (granted, name));
        group.into_iter().for_each(|group| self.reclaims.member_came(&mut self.all, group));
        debug!(target: "culex::subscribe", "{} {} {subscription}", self[id].client_id(), granted.qos);
        let wants_retained = match retain_handling {
            _ if group.is_some() => false,
            RetainHandling::Always => true,
            RetainHandling::IfNew => is_new,
            RetainHandling::Never => false,
        };
        let (filter, sequence) = (subscription.filter, cx.journal.next_sequence());
        let replays =
            wants_retained && self.start_replay(cx, topics, id, (filter, granted), sequence);
        self.log_subscription(
            cx.journal,
            id,
            (group, filter),
            (granted, name),
            replays.then_some(sequence),
        );
        // A consumer that subscribes again, as most do, must be able to drain while the disk fails.
        if self[id].queue_key().is_some() && !cx.journal.is_failing() {
            self.all.sessions[id].await_journal(cx.journal);
        }
    }

    /// Adds or replaces a subscription in memory, whatever the limits.
    pub(super) fn insert_subscription(
        &mut self,
        cx: &Context<'_>,
        topics: &mut Topics,
        id: SessionId,
        subscription: Subscription<'_>,
        (granted, name): (GrantedOptions, Option<&str>),
    ) -> Inserted {
        let filter = subscription.filter;
        let group = subscription.group.map(|name| self.group_named(cx, topics, name, filter));
        let (session, groups) = (&mut self.all.sessions[id], &mut self.all.groups);
        let is_new = match group {
            None => {
                let (recipient, subscriptions) =
                    (Recipient::Session(id), &mut topics.subscriptions);
                let (filter, is_new) = subscriptions.insert(recipient, filter, granted);
                let former = subscriptions.rename(recipient, filter, name);
                session
                    .resize_subscription(name_footprint(former.as_deref()), name_footprint(name));
                is_new
            }
            Some(group) => groups.join(group, id, session.connection.is_some(), granted),
        };
        session.blocked |= group.is_some();
        if is_new {
            session.add_subscription(footprint(subscription));
        }
        Inserted { is_new, group }
    }

    /// Owes a session the retained messages older than `sequence`. Returns whether there may be
    /// any.
    pub(super) fn start_replay(
        &mut self,
        cx: &Context<'_>,
        topics: &mut Topics,
        id: SessionId,
        (filter, granted): (TopicFilter<'_>, GrantedOptions),
        sequence: u64,
    ) -> bool {
        let Some(replay) = topics.retained.open(filter, granted, sequence, cx.budget.sessions())
        else {
            return false;
        };
        let backlog = self.all.open_backlog(Recipient::Session(id), cx.budget);
        self.all.backlogs[backlog].replays.push_back(replay);
        true
    }

    /// Journals a subscription if its session is persistent, and gives its group a key if need be.
    fn log_subscription(
        &mut self,
        journal: &mut Journal,
        id: SessionId,
        (group, filter): (Option<GroupId>, TopicFilter<'_>),
        (granted, name): (GrantedOptions, Option<&str>),
        replay: Option<u64>,
    ) {
        let Some(session) = self[id].queue_key() else { return };
        let key = group.and_then(|id| self.group_key(journal, id));
        let group =
            group.zip(key).map(|(id, key)| StoredGroup { key, name: self.all.groups[id].name() });
        let GrantedOptions { qos, no_local, retain_as_published, id } = granted;
        let subscription =
            StoredSubscription { group, filter, qos, no_local, retain_as_published, id };
        journal.append(&Record::Subscribe { session, subscription, replay, name });
    }

    /// A group's key in the journal, which it is given if it has none.
    pub(super) fn group_key(&mut self, journal: &mut Journal, id: GroupId) -> Option<Key> {
        let group = &mut self.all.groups[id];
        // A spool that the group has already is kept from now on, under the key that it has.
        let spool = group.backlog.and_then(|id| self.all.backlogs[id].reliable.spool_key());
        group.key = group.key.or(spool).or_else(|| journal.new_key());
        group.key
    }

    /// Removes one subscription, and returns whether there was one. The client's further output,
    /// and so its UNSUBACK, waits until the store has the change.
    pub(crate) fn unsubscribe(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        client: ConnectedClient,
        subscription: Subscription<'_>,
    ) -> bool {
        let existed = self.remove_subscription(cx, topics, client.session, subscription);
        cx.connections.writer(client.connection).gate(self[client.session].commit);
        existed
    }

    pub(super) fn remove_subscription(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        id: SessionId,
        subscription: Subscription<'_>,
    ) -> bool {
        let (Subscription { group, filter }, mut size) = (subscription, footprint(subscription));
        let subscriptions = &mut topics.subscriptions;
        let existed = match group {
            None => subscriptions.find(filter).is_some_and(|it| {
                size += name_footprint(subscriptions.name(Recipient::Session(id), it));
                subscriptions.remove(Recipient::Session(id), it)
            }),
            Some(name) => match self.all.groups.find(name, filter, subscriptions) {
                Some(group) if self.all.groups.is_member(group, id) => {
                    let (reaper, mut parts) = self.reaping(topics);
                    reaper.leave_group(&mut parts, cx, group, id);
                    true
                }
                _ => false,
            },
        };
        cx.fuel.spend(Fuel::UPDATE + size / 64);
        let session = &mut self.all.sessions[id];
        if existed {
            session.remove_subscription(size);
            session.log_change(cx.journal, |session| Record::Unsubscribe {
                session,
                group,
                filter,
            });
        }
        debug!(target: "culex::unsubscribe", "{} {subscription}", session.client_id());
        // What waited behind a replay that has just been called off can now go.
        self.all.wake(cx, id);
        existed
    }

    /// Drops the messages that wait for a group. Its members stay in it, and keep all else.
    ///
    /// The group ends and is formed again within one batch, so the store needs no record of its own
    /// for this.
    pub(crate) fn drop_group_backlog(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        old: GroupId,
    ) {
        let queued = self.all.queued(Recipient::Group(old));
        let group = &mut self.all.groups[old];
        let ((name, filter), remote) = (group.names(), std::mem::take(&mut group.remote));
        let filter = TopicFilter::from_checked(&filter);
        let members: Vec<_> = group.members_with_options().collect();
        let mut losses = std::mem::take(&mut group.losses);
        if members.is_empty() {
            let (reaper, mut parts) = self.reaping(topics);
            reaper.end_group_if_empty(&mut parts, cx, old);
        }
        for &(member, _) in &members {
            if let Some(session) = self[member].queue_key() {
                cx.journal.append(&Record::Unsubscribe { session, group: Some(&name), filter });
            }
            let (reaper, mut parts) = self.reaping(topics);
            reaper.leave_group(&mut parts, cx, old, member);
        }

        let sequence = cx.journal.next_sequence();
        let new = self.all.groups.form(&name, filter, sequence, &mut topics.subscriptions);
        for (member, granted) in members {
            let session = &mut self.all.sessions[member];
            self.all.groups.join(new, member, session.connection.is_some(), granted);
            session.blocked = true;
            self.log_subscription(cx.journal, member, (Some(new), filter), (granted, None), None);
            self.all.wake(cx, member);
        }
        for (shard, members) in remote.iter() {
            self.set_remote_members(cx, (new, filter), shard, members);
        }
        losses.set_suspended(false);
        if queued > 0 {
            losses.add(DropReason::SessionEnded, queued as u64, cx.now);
        }
        self.all.groups[new].losses = losses;
        self.all.save_misses(Recipient::Group(new), cx.journal);
    }
}

/// About how much memory a subscription takes if it shares no node with another.
fn footprint(subscription: Subscription<'_>) -> usize {
    let group = subscription.group.map_or(0, |name| 768 + name.len());
    96 + group + subscription.filter.as_bytes().len() + 56 * (subscription.filter.depth() + 1)
}

fn name_footprint(name: Option<&str>) -> usize {
    name.map_or(0, |name| 64 + name.len())
}

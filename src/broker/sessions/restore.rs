//! Rebuilding sessions, groups and backlogs from the records that a store has kept.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arcstr::ArcStr;

use super::Sessions;
use super::announce::add_remote_filter;
use super::in_flight::Unacked;
use super::losses::Losses;
use super::offline::WillPublisher;
use super::peers::Channel;
use super::queue::{DeliveryOptions, Entry};
use super::session::{Expiry, Session, WillMessage};
use crate::access::TopicRules;
use crate::broker::auth::{AuthMethod, Identity, ListenerId, ListenerTable};
use crate::broker::base::{DropReason, GroupId, Lane, Recipient, RoutedMessage, SessionId};
use crate::broker::context::Context;
use crate::broker::topics::{GrantedOptions, Topics};
use crate::codec::{PacketId, QoS};
use crate::journal::record::{
    AnnouncedGroup, Item, Key, Record, StoredClient, StoredSubscription, StoredWill,
};
use crate::message::Message;
use crate::shards::ShardId;
use crate::shards::reserved_prefix;
use crate::time::Time;
use crate::topic::{Subscription, TopicFilter};

/// What has to be remembered between the records of a store.
#[derive(Default)]
pub(crate) struct Restoration {
    recipients: BTreeMap<Key, Recipient>,
    /// The messages that a later record may retain, or put in flight.
    messages: HashMap<u64, Message>,
    in_flight: BTreeMap<SessionId, Unacked>,
    /// The sessions that were online when the broker went down.
    interrupted: Vec<SessionId>,
    /// One entry for each message in flight that the store does not have.
    lost: Vec<(Recipient, DropReason)>,
}

impl Restoration {
    /// Applies one record. `None` if it names what is not there, as it may after damage.
    pub(crate) fn apply(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        sessions: &mut Sessions,
        record: Record<'_>,
    ) -> Option<()> {
        match record {
            Record::Message { sequence, message } => {
                self.messages.insert(sequence, Message::numbered(&message.into(), sequence));
            }
            Record::Retain { sequence, source, at, .. } => {
                let mut message = self.messages.remove(&sequence)?;
                // A value whose write-back was put off was numbered again when it was written,
                // perhaps after the start of a replay that is owed it.
                if message.parts().qos == QoS::AtMostOnce {
                    message = message.with_sequence(0);
                }
                let source = source.map(|client| identity(client, cx.listeners));
                topics.retained.restore(&message, source.as_ref(), at);
            }
            Record::Session { key, client, expiry, offline_since, will } => {
                self.add_session(
                    cx,
                    sessions,
                    (key, client),
                    (Expiry(expiry), offline_since),
                    will,
                );
            }
            Record::Subscribe { session, subscription, replay, name } => {
                self.subscribe(
                    cx,
                    topics,
                    sessions,
                    self.session_id(session)?,
                    (subscription, replay, name),
                );
            }
            Record::Queue { holder, id: None, item } => {
                let backlog = sessions.all.open_backlog(*self.recipients.get(&holder)?, cx.budget);
                sessions.all.backlogs.push_cold(backlog, &item, self.options(holder, &item));
            }
            Record::Queue { holder, id: Some(id), item } => {
                self.put_in_flight(cx, sessions, (holder, id), &item)?;
            }
            Record::Release { session, id } => {
                self.session(sessions, session)?.in_flight.await_completion(id);
            }
            Record::Receive { session, id } => {
                _ = self.session(sessions, session)?.unreleased.insert(id)
            }
            Record::NextId { session, id } => {
                self.session(sessions, session)?.in_flight.resume_at(id)
            }
            Record::Verified { session, method } => {
                let session = self.session(sessions, session)?;
                session.identity.verified_by = Some(AuthMethod::from_stored(method)?);
                session.grant(session.granted().cloned(), cx.listeners);
            }
            Record::Stomp { session } => self.session(sessions, session)?.speaks_stomp = true,
            Record::Granted { session, rules } => {
                let rules = Arc::new(TopicRules::from_stored(rules));
                self.session(sessions, session)?.grant(Some(rules), cx.listeners);
            }
            Record::Spooled { holder, summary } => {
                let backlog = sessions.all.open_backlog(*self.recipients.get(&holder)?, cx.budget);
                sessions.all.backlogs.restore_spool(backlog, holder, summary);
            }
            Record::Missed { holder, misses } => {
                let recipient = *self.recipients.get(&holder)?;
                *sessions.all.losses_mut(recipient) = Losses::restored(&misses);
                sessions.overload.restore(recipient, misses.suspended);
            }
            Record::Channel { channel, progress } => {
                sessions.peers().filter(|it| it.others().contains(channel.shard()))?;
                sessions.all.peers_mut()[channel] = Channel::restored(progress);
                self.recipients.insert(Key::of_channel(channel), Recipient::Channel(channel));
            }
            Record::Sample { channel, slot, sequence, crossing } => {
                sessions.peers().filter(|it| it.others().contains(channel.shard()))?;
                sessions.all.peers_mut()[channel].samples.restore(slot, sequence, crossing)?;
            }
            Record::Announce { shard, filter, group, number } => {
                self.add_filter(cx, topics, sessions, (shard, number), (filter, group))?;
            }
            Record::Version { topic, version } => {
                topics.retained.versions_mut()?.change(topic, (version, true), cx.now);
            }
            Record::Horizon { marked, horizon } => {
                topics.retained.versions_mut()?.restore_horizon(marked, horizon);
            }
            _ => return None,
        }
        Some(())
    }

    /// Counts messages of one queue that have expired while the broker was down.
    pub(crate) fn count_expired(
        &self,
        cx: &mut Context<'_>,
        sessions: &mut Sessions,
        key: Key,
        count: u64,
    ) {
        if let Some(&recipient) = self.recipients.get(&key) {
            sessions.all.miss(cx, recipient, DropReason::Expired, count);
        }
    }

    /// Completes the backlogs after the last record. Returns the sessions, each of which must then
    /// be [started](Sessions::start_restored).
    pub(crate) fn finish(self, cx: &mut Context<'_>, sessions: &mut Sessions) -> Vec<SessionId> {
        let all = &mut sessions.all;
        self.lost.into_iter().for_each(|(recipient, why)| all.miss(cx, recipient, why, 1));
        let ids = self.recipients.into_values().filter_map(|recipient| match recipient {
            Recipient::Session(id) => Some(id),
            _ => None,
        });
        let ids: Vec<_> = ids.collect();
        // The store has not managed to sync what the last run left, so a power cut could still
        // take that back.
        if cx.journal.is_failing() {
            cx.journal.distrust_restored();
            ids.iter().for_each(|&id| all.sessions[id].await_journal(cx.journal));
        }
        for (id, unacked) in self.in_flight {
            let backlog = all.open_backlog(Recipient::Session(id), cx.budget);
            all.backlogs[backlog].keep_unacked(unacked);
        }
        // Without a record of when they went offline, each restart would start their expiry afresh.
        self.interrupted.into_iter().for_each(|id| all.sessions[id].save(cx.journal, cx.listeners));
        ids
    }

    fn session_id(&self, key: Key) -> Option<SessionId> {
        match self.recipients.get(&key)? {
            Recipient::Session(id) => Some(*id),
            _ => None,
        }
    }

    fn session<'a>(&self, sessions: &'a mut Sessions, key: Key) -> Option<&'a mut Session> {
        Some(&mut sessions.all.sessions[self.session_id(key)?])
    }

    fn group_id(&self, key: Option<Key>) -> Option<GroupId> {
        match self.recipients.get(&key?)? {
            Recipient::Group(id) => Some(*id),
            _ => None,
        }
    }

    fn options<'i>(&self, queue_key: Key, item: &'i Item<'_>) -> DeliveryOptions<'i> {
        DeliveryOptions::from_stored(&item.options, queue_key, self.group_id(item.options.group))
    }

    fn add_session(
        &mut self,
        cx: &mut Context<'_>,
        sessions: &mut Sessions,
        (key, client): (Key, StoredClient<'_>),
        (expiry, offline_since): (Expiry, Option<Time>),
        will: Option<StoredWill<'_>>,
    ) {
        let table = &mut sessions.all.sessions;
        // The end of an older session of that id can be missing after damage.
        if table.find(client.id).is_some() || self.recipients.contains_key(&key) {
            return cx.journal.log_end(Some(key), 0);
        }
        let id = table.create(client.id, cx.budget.sessions());
        let Identity { username, listener, verified_by, .. } = identity(client, cx.listeners);
        table.identify(id, (username, verified_by), listener, cx.listeners);
        let session = &mut table[id];
        session.grant(None, cx.listeners);
        let is_bridge = cx.listeners[listener].is_for_bridges;
        session.expiry = if is_bridge { expiry } else { expiry.capped(cx.settings) };
        session.key = Some(key);
        // Nobody knows when the broker went down, so a client that was online gets all its time.
        session.absence_mut().since = offline_since.unwrap_or(cx.now).min(cx.now);
        session.will = will.map(|StoredWill { message, delay, lifetime }| {
            Box::new(WillMessage { message: Message::new(&message.into()), delay, lifetime })
        });
        self.interrupted.extend(offline_since.is_none().then_some(id));
        self.recipients.insert(key, Recipient::Session(id));
    }

    fn subscribe(
        &mut self,
        cx: &Context<'_>,
        topics: &mut Topics,
        sessions: &mut Sessions,
        id: SessionId,
        (stored, replay, name): (StoredSubscription<'_>, Option<u64>, Option<&str>),
    ) {
        let StoredSubscription { group, filter, qos, no_local, retain_as_published, .. } = stored;
        let subscription_id = stored.id.filter(|id| (1..1 << 28).contains(id));
        let granted = GrantedOptions { qos, no_local, retain_as_published, id: subscription_id };
        let subscription = Subscription { group: group.map(|group| group.name), filter };
        let joined =
            sessions.insert_subscription(cx, topics, id, subscription, (granted, name)).group;
        if let Some((joined, group)) = joined.zip(group) {
            sessions.all.groups[joined].restore(group.key);
            self.recipients.entry(group.key).or_insert(Recipient::Group(joined));
        } else if let Some(sequence) = replay {
            sessions.start_replay(cx, topics, id, (filter, granted), sequence);
        }
    }

    fn add_filter(
        &mut self,
        cx: &Context<'_>,
        topics: &mut Topics,
        sessions: &mut Sessions,
        (shard, number): (ShardId, u64),
        (filter, group): (TopicFilter<'_>, Option<AnnouncedGroup<'_>>),
    ) -> Option<()> {
        if shard == sessions.peers()?.own() {
            let subscription = Subscription { group: group.map(|it| it.name), filter };
            let members = group.map(|it| it.members).unwrap_or_default();
            sessions.restore_announcement(subscription, number, members);
            return Some(());
        }
        sessions.peers()?.others().contains(shard).then_some(())?;
        let Some(AnnouncedGroup { name, key, members }) = group else {
            add_remote_filter(topics, shard, filter);
            return Some(());
        };
        let (key, id) = (key?, sessions.group_named(cx, topics, name, filter));
        sessions.all.groups[id].restore(key);
        sessions.all.groups[id].remote.set(shard, members);
        sessions.all.note_group_backlog(id);
        self.recipients.entry(key).or_insert(Recipient::Group(id));
        Some(())
    }

    fn put_in_flight(
        &mut self,
        cx: &mut Context<'_>,
        sessions: &mut Sessions,
        (key, id): (Key, PacketId),
        item: &Item<'_>,
    ) -> Option<()> {
        let (session_id, options) = (self.session_id(key)?, self.options(key, item));
        let Some(message) = self.messages.get(&item.sequence) else {
            let session = &mut sessions.all.sessions[session_id];
            if item.options.qos == QoS::ExactlyOnce {
                // The client may have the message, and would take the id's next one for a repeat.
                session.in_flight.await_completion(id);
                session.log_change(cx.journal, |session| Record::Release { session, id });
            } else {
                cx.journal.log_finish(key, id, 0);
            }
            // A compaction leaves out a message that expired while its sending was unwritten.
            let why = if item.expires < cx.now { DropReason::Expired } else { DropReason::Damaged };
            self.lost.push((Recipient::Session(session_id), why));
            return None;
        };
        let since = Time::ZERO.plus_seconds(item.since);
        let shared = RoutedMessage::of(message).share(Lane::Reliable, cx.budget.queued(), since);
        self.in_flight.entry(session_id).or_default().push_back(id, Entry::new(shared, options));
        Some(())
    }
}

impl Sessions {
    /// Starts a restored session's clock. A will that is due is published, and a session that is
    /// over ends.
    pub(crate) fn start_restored(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        id: SessionId,
        wills: &mut impl WillPublisher,
    ) {
        self.end_stomp_connection(cx, topics, id);
        self.reclaims.member_left(&self.all, id);
        let session = &self[id];
        // `persistent_client_expiration` does not apply to a bridge, which claims its session
        // before the first timers fire.
        let may_be_a_bridge = session.identity.listener == ListenerId::UNKNOWN;
        if may_be_a_bridge && session.is_persistent() && session.ends_at() <= cx.now {
            self.all.sessions.set_timer(id, cx.now);
        } else {
            self.age(cx, topics, id, wills);
        }
    }
}

/// Who a client is under this broker's listeners.
pub(crate) fn identity(client: StoredClient<'_>, listeners: &ListenerTable) -> Identity {
    // Release 0.1 stored an empty user name as it came.
    let username = client.username.filter(|name| !name.is_empty()).map(ArcStr::from);
    let for_bridges = listeners.for_bridges().filter(|_| reserved_prefix(client.id).is_some());
    let listener = for_bridges.unwrap_or_else(|| listeners.on_port(client.port));
    // Format 1 has no `Verified` record. A listener that verifies the name now will have then.
    let verified_by = username.as_deref().and_then(|name| listeners.method_for(listener, name));
    Identity { client_id: client.id.into(), username, listener, verified_by }
}

//! What a STOMP client needs of its session, and no MQTT packet can ask for.

use super::Sessions;
use super::in_flight::{AckOutcome, Window};
use super::reclaim::give_back;
use super::session::Expiry;
use crate::broker::base::{Fuel, GroupId, Recipient, SessionId};
use crate::broker::context::Context;
use crate::broker::topics::{GrantedOptions, Topics};
use crate::codec::{AckKind, PacketId, Property, PropertyList};
use crate::topic::{FilterId, Subscription, TopicFilter};

/// A STOMP client's subscription outlasts its connection only if its identifier has this bit, and
/// it is shared or has a name.
pub const DURABLE_IDENTIFIER: u32 = 1 << 27;
/// The user property in which a STOMP client's SUBSCRIBE has the name of a durable subscription.
pub const DURABLE_NAME: &str = "durable-name";
/// A STOMP client's CONNACK has a user property for each durable subscription. Its name is this,
/// the identifier, a colon and any name of the subscription. Its value is the filter.
pub const DURABLE_PROPERTY: &str = "durable-";
/// The most subscriptions of one STOMP client, since they are all looked at in one go.
pub const MAX_STOMP_SUBSCRIPTIONS: usize = 4096;

/// How long a STOMP client's session lasts once it has no subscription. The session is not ended at
/// once, because whoever closes its connection may be about to resume it or to end it.
const EMPTY_EXPIRY: Expiry = Expiry(1);

/// What a STOMP client may be sent from now on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prefetch {
    /// How many messages may be unacknowledged at once, in the place of its Receive Maximum.
    pub window: u16,
    /// The identifiers of its shared subscriptions that take no message, in ascending order.
    pub paused: Vec<u32>,
    /// The unacknowledged messages that go back to their groups, oldest first.
    pub returned: Vec<PacketId>,
}

/// One subscription of a session.
struct Entry<'a> {
    group: Option<GroupId>,
    filter: FilterId,
    name: Option<&'a str>,
    /// Its identifier, if it is durable.
    durable: Option<u32>,
}

impl Sessions {
    pub(crate) fn set_prefetch(
        &mut self,
        cx: &mut Context<'_>,
        id: SessionId,
        prefetch: &Prefetch,
    ) {
        let messages = prefetch.window.min(cx.settings.receive_maximum());
        self.all.sessions[id].in_flight.window = Window { messages, ceiling: messages };
        self.pause_groups(id, |identifier| prefetch.paused.binary_search(&identifier).is_ok());
        prefetch.returned.iter().rev().for_each(|&packet_id| self.take_back(cx, id, packet_id));
        self.all.wake(cx, id);
    }

    /// Tells a client of its session's durable subscriptions. The mount point is that of its new
    /// connection, since a restored session may not know its own.
    pub(crate) fn list_durables(
        &self,
        topics: &Topics,
        (id, mount): (SessionId, Option<&str>),
        answer: &mut PropertyList,
    ) {
        let mount = mount.unwrap_or_default();
        for Entry { group, filter, name, durable } in self.entries(topics, id) {
            let Some(identifier) = durable else { continue };
            let mounted = topics.subscriptions.text(filter);
            let Some(filter) = mounted.strip_prefix(mount) else { continue };
            let share = group.map(|it| format!("$share/{}/", self.all.groups[it].name()));
            let filter = share.unwrap_or_default() + filter;
            let key = format!("{DURABLE_PROPERTY}{identifier}:{}", name.unwrap_or_default());
            answer.push(Property::User((&key, &filter)));
        }
    }

    /// Makes a session ready for a client that has yet to subscribe again. An MQTT client may have
    /// left it subscriptions that are not durable.
    pub(crate) fn resume_for_stomp(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        id: SessionId,
    ) {
        self.keep_only_durables(cx, topics, id);
        self.pause_groups(id, |_| true);
    }

    /// Leaves of a persistent session only what is to outlast its connection, if its client speaks
    /// STOMP. After a crash, the next start does this.
    pub(crate) fn end_stomp_connection(
        &mut self,
        cx: &mut Context<'_>,
        topics: &mut Topics,
        id: SessionId,
    ) {
        if !self[id].speaks_stomp || !self[id].is_persistent() {
            return;
        }
        self.keep_only_durables(cx, topics, id);
        self.pause_groups(id, |_| false);
        let session = &mut self.all.sessions[id];
        if session.subscription_count() == 0 {
            session.expiry = EMPTY_EXPIRY;
        }
    }

    fn keep_only_durables(&mut self, cx: &mut Context<'_>, topics: &mut Topics, id: SessionId) {
        let transient = self.entries(topics, id).filter(|it| it.durable.is_none());
        for (group, filter) in transient.map(|it| (it.group, it.filter)).collect::<Vec<_>>() {
            let name = group.map(|it| self.all.groups[it].name().clone());
            let text = topics.subscriptions.text(filter);
            let filter = TopicFilter::from_checked(text.as_bytes());
            self.remove_subscription(
                cx,
                topics,
                id,
                Subscription { group: name.as_deref(), filter },
            );
        }
    }

    fn entries<'a>(&self, topics: &'a Topics, id: SessionId) -> impl Iterator<Item = Entry<'a>> {
        let (groups, subscriptions) = (&self.all.groups, &topics.subscriptions);
        let durable =
            |granted: Option<GrantedOptions>| granted?.id.filter(|it| it & DURABLE_IDENTIFIER != 0);
        let session = Recipient::Session(id);
        let own = subscriptions.of(session).map(move |filter| {
            let name = subscriptions.name(session, filter);
            let durable = name.and(durable(subscriptions.granted(session, filter)));
            Entry { group: None, filter, name, durable }
        });
        let shared = groups.of(id).map(move |group| {
            let (filter, durable) = (groups[group].filter(), durable(groups[group].options_of(id)));
            Entry { group: Some(group), filter, name: None, durable }
        });
        own.chain(shared).take(MAX_STOMP_SUBSCRIPTIONS)
    }

    /// Pauses a session in the groups whose identifiers are picked, and in no others.
    fn pause_groups(&mut self, id: SessionId, is_picked: impl Fn(u32) -> bool) {
        let session = &mut self.all.sessions[id];
        self.all.groups.for_each_of(id, |group| {
            let identifier = group.options_of(id).and_then(|granted| granted.id);
            match identifier.is_some_and(&is_picked) {
                true => group.pause(id),
                false => session.blocked |= group.resume(id),
            }
        });
    }

    /// Ends an exchange, and puts its message back at the front of the group that it came through.
    fn take_back(&mut self, cx: &mut Context<'_>, id: SessionId, packet_id: PacketId) {
        cx.fuel.spend(Fuel::UPDATE);
        let session = &mut self.all.sessions[id];
        let outcome =
            session.in_flight.acknowledge(AckKind::PubAck, packet_id, false, &mut cx.fuel);
        let AckOutcome::Taken(Some(entry)) = outcome else { return };
        if let Some(key) = session.key.filter(|&key| entry.options().queue_key == Some(key)) {
            cx.journal.log_finish(key, packet_id, 0);
        }
        give_back(&mut self.all, cx, entry);
    }
}

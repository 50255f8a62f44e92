//! What this broker's webhooks ask of the core, beyond what its bridges do.

use uuid::Uuid;

use super::{Inspector, Operator};
use crate::broker::base::DropReason;
use crate::codec::{AckKind, PacketId};
use crate::shards::WEBHOOK_PREFIX;
use crate::time::Time;

/// One of the two sessions of a webhook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WebhookPart {
    /// The session with the subscriptions.
    Queue,
    /// The messages that are set aside. This session exists only while there are any.
    Rejected,
}

impl WebhookPart {
    pub(crate) const ALL: [Self; 2] = [Self::Queue, Self::Rejected];

    /// The client id of this session of the webhook with this name, which has no `/`.
    pub(crate) fn id(self, name: &str) -> String {
        match self {
            Self::Queue => format!("{WEBHOOK_PREFIX}{name}"),
            Self::Rejected => format!("{WEBHOOK_PREFIX}{name}/rejected"),
        }
    }

    /// The inverse of [`id`](Self::id).
    pub(crate) fn of(client_id: &str) -> Option<(&str, Self)> {
        let rest = client_id.strip_prefix(WEBHOOK_PREFIX)?;
        match rest.split_once('/') {
            None => Some((rest, Self::Queue)),
            Some((name, "rejected")) => Some((name, Self::Rejected)),
            Some(_) => None,
        }
    }
}

impl<'a> Inspector<'a> {
    /// The names of the webhooks that have a session and are not configured.
    pub(crate) fn absent_webhooks(self) -> Vec<String> {
        let ids = self.with_prefix(WEBHOOK_PREFIX).map(|it| &**it.client_id());
        let mut names = Vec::from_iter(ids.filter_map(|id| Some(WebhookPart::of(id)?.0.into())));
        names.retain(|name| !self.ops.webhooks.contains(name));
        names.sort_unstable();
        names.dedup();
        names
    }

    /// When each message that a session has in flight expires, the last that was sent first.
    pub(crate) fn expiries_in_flight(
        self,
        client_id: &str,
    ) -> impl Iterator<Item = (PacketId, Time)> + use<'a> {
        let (sessions, id) = (self.sessions, self.sessions.table().find(client_id));
        id.into_iter().flat_map(move |id| sessions.expiries_in_flight(id))
    }

    /// The time that the broker was last given.
    pub(crate) fn now(self) -> Time {
        self.resources.now
    }

    /// Whether another broker, with a configuration of its own, may take this one's sessions over.
    pub(crate) fn is_shard(self) -> bool {
        self.resources.journal.is_shared()
    }
}

impl Operator<'_> {
    /// Says which webhooks are configured, so that nobody drops their queues.
    pub(crate) fn set_webhooks(&mut self, names: Vec<String>) {
        self.ops.webhooks = names;
    }

    /// Makes the ids of webhooks' messages differ from those of any other broker. Call this before
    /// the store is restored, which may publish wills.
    pub(crate) fn seed_stamps(&mut self, random: u128) {
        self.core.sessions.seed_stamps(random);
    }

    pub(crate) fn next_stamp_id(&mut self) -> Uuid {
        self.core.sessions.next_stamp_id(&self.core.cx)
    }

    /// Drops a message that a webhook's session has in flight, and counts it as missed.
    pub(crate) fn discard_in_flight(&mut self, client_id: &str, id: PacketId, why: DropReason) {
        let Some(session) = self.find(client_id) else { return };
        self.core.operation(|core| {
            if core.sessions.end_exchange(&mut core.cx, (session, AckKind::PubAck, id)).is_some() {
                core.sessions.count_missed(&mut core.cx, session, why, 1);
            }
        });
    }
}

//! An operator's actions. They are under the same promise as a client's.

use log::info;

use super::Operator;
use crate::broker::base::{Event, EventKind, Policy, Receipt, Recipient, Subject, Trace};
use crate::broker::routing::rules::{self, PublishRefusal};
use crate::broker::routing::{Rejection, Samples};
use crate::broker::sessions::Owed;
use crate::codec::QoS;
use crate::journal::Ticket;
use crate::message::MessageRef;
use crate::shards::ShardSet;
use crate::topic::{TopicFilter, TopicName};

/// Why an action was not taken.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ActionError {
    /// There is nothing to act on.
    #[error("{0}")]
    Absent(&'static str),
    /// The action can never be taken as it was asked for.
    #[error("{0}")]
    Invalid(String),
    /// The action can be taken once this limit has room.
    #[error("{0} leaves no room")]
    NoRoom(&'static str),
}

/// An action that was taken. It must not be reported until its ticket
/// [is durable](super::Inspector::is_durable).
#[derive(Debug)]
pub struct Done<T> {
    /// What came of the action.
    pub outcome: T,
    /// The batch that holds the change.
    pub ticket: Ticket,
}

impl Operator<'_> {
    /// Drops the messages that wait for a group, and says what they were. The group's members stay
    /// in it, and keep what they have been sent.
    pub fn drop_group_backlog(
        &mut self,
        name: &str,
        filter: TopicFilter<'_>,
    ) -> Result<Done<Owed>, ActionError> {
        let (sessions, subscriptions) = (&*self.core.sessions, &self.core.topics.subscriptions);
        let id = sessions.groups().find(name, filter, subscriptions);
        let id = id.ok_or(ActionError::Absent("there is no such group"))?;
        let (waiting, is_stored) =
            (sessions.waiting_for(Recipient::Group(id)), sessions.groups()[id].is_stored());
        let queued = waiting.queued;
        info!("An administrator drops the {queued} queued messages of shared group {name}.");
        self.core.operation(|core| core.sessions.drop_group_backlog(&mut core.cx, core.topics, id));
        Ok(self.done(waiting, is_stored))
    }

    /// Publishes a message, and gives the number of sessions and groups that are subscribed to it.
    pub fn publish(
        &mut self,
        topic: TopicName<'_>,
        payload: &[u8],
        qos: QoS,
        retain: bool,
    ) -> Result<Done<usize>, ActionError> {
        self.publish_message(MessageRef::plain(topic, payload, qos, retain))
    }

    pub(super) fn publish_message(
        &mut self,
        message: MessageRef<'_>,
    ) -> Result<Done<usize>, ActionError> {
        let settings = self.core.cx.settings;
        rules::check_limits(settings, &Policy::default(), &message)
            .map_err(|why| ActionError::Invalid(why.to_string()))?;
        // No client could send a larger packet.
        if message.payload.len() > settings.max_packet_size {
            return Err(self.too_large());
        }
        let mark = self.core.cx.journal.mark();
        let outcome = self.route(message)?;
        Ok(Done { outcome, ticket: self.core.cx.journal.ticket_since(mark) })
    }

    /// As [`publish`](Self::publish), and also gives what has become of the message for each.
    pub fn publish_with_receipt(
        &mut self,
        topic: TopicName<'_>,
        payload: &[u8],
        qos: QoS,
        retain: bool,
    ) -> Result<Done<(usize, Receipt)>, ActionError> {
        self.core.cx.tracer.open_receipt(topic);
        let done = self.publish(topic, payload, qos, retain);
        let receipt = self.core.cx.tracer.close_receipt();
        done.map(|Done { outcome, ticket }| Done { outcome: (outcome, receipt), ticket })
    }

    /// The other shards of the cluster that have a filter which matches a topic.
    pub fn shards_for(&mut self, topic: TopicName<'_>) -> ShardSet {
        self.core.router.shards_for(&mut self.core.cx, self.core.topics, topic)
    }

    /// What would become of a message with this QoS and payload length for each of this broker's
    /// sessions, to judge by their present state. The shared groups are left out.
    pub fn foretell(&mut self, topic: TopicName<'_>, qos: QoS, payload_len: usize) -> Receipt {
        let size = MessageRef::plain(topic, b"", qos, false).size() + payload_len;
        let core = &mut self.core;
        core.router.foretell(&mut core.cx, (core.topics, core.sessions), (topic, qos, size))
    }

    pub(super) fn route(&mut self, message: MessageRef<'_>) -> Result<usize, ActionError> {
        let routed = self.core.operation(|core| {
            core.router.publish_as_operator(&mut core.cx, core.topics, core.sessions, message)
        });
        routed.map_err(|rejection| match rejection {
            Rejection::Refused(PublishRefusal::Topic) => {
                ActionError::Invalid("that topic is the broker's own".into())
            }
            Rejection::Refused(PublishRefusal::Size(_)) => self.too_large(),
            Rejection::RetainedBudget => ActionError::NoRoom("retained_budget"),
            Rejection::MustWait(limit) => ActionError::NoRoom(limit.setting()),
        })
    }

    fn too_large(&self) -> ActionError {
        let limit = self.inspect().max_payload();
        ActionError::Invalid(format!(
            "message_size_limit or max_packet_size allows only {limit} bytes"
        ))
    }

    /// Changes nothing. Once it is durable, the broker is known to have still spoken for its store.
    pub fn confirm(&mut self) -> Done<()> {
        self.done((), true)
    }

    pub(super) fn done<T>(&mut self, outcome: T, has_written: bool) -> Done<T> {
        let journal = &mut *self.core.cx.journal;
        let ticket = (has_written && journal.is_enabled()).then(|| journal.request_sync());
        Done { outcome, ticket: ticket.unwrap_or_default() }
    }
}

/// Noting what an operator may ask about afterwards.
impl Operator<'_> {
    /// Notes what is happening now.
    pub fn note_event(&mut self, kind: EventKind, text: String) {
        self.core.cx.note_event(kind, text);
    }

    /// Notes an event that has its date already.
    pub fn add_event(&mut self, event: Event) {
        self.core.cx.events.add(event);
    }
}

/// Watching the traffic.
impl Operator<'_> {
    /// Collects what has been published since the last call. The first call starts the sampling.
    pub fn samples(&mut self) -> Samples {
        self.core.router.take_samples()
    }

    /// Stops the sampling.
    pub fn stop_sampling(&mut self) {
        self.core.router.stop_sampling();
    }

    /// Collects the lines of the trace that the caller knows as `id`. The first call starts it.
    pub fn trace(&mut self, id: u64, subject: &Subject) -> Trace {
        let (cx, sessions) = (&mut self.core.cx, &*self.core.sessions);
        let session = subject.client_id().and_then(|client_id| sessions.table().find(client_id));
        cx.tracer.collect(
            id,
            subject,
            session.and_then(|id| sessions[id].connection()),
            cx.calendar,
        )
    }

    /// Ends a trace.
    pub fn stop_trace(&mut self, id: u64) {
        self.core.cx.tracer.stop(id);
    }
}

//! An operator's actions. They are under the same promise as a client's.

use log::info;

use super::Operator;
use super::bridge_id::{Part, bridge_name};
use crate::broker::base::{
    CloseReason, Event, EventKind, Policy, Recipient, SessionId, Subject, Trace,
};
use crate::broker::routing::rules::{self, PublishRefusal};
use crate::broker::routing::{Rejection, Samples};
use crate::codec::QoS;
use crate::journal::Ticket;
use crate::message::MessageRef;
use crate::shards::ShardSet;
use crate::topic::{TopicFilter, TopicName};

const CONFIGURED: &str = "that is a bridge, which the configuration controls";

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
    /// Closes a client's connection. Its session and its will follow their own rules.
    pub fn disconnect(&mut self, client_id: &str) -> Result<(), ActionError> {
        let session = &self.core.sessions[self.session_of(client_id)?];
        if self.core.cx.listeners[session.identity().listener].is_for_bridges {
            return Err(ActionError::Invalid(CONFIGURED.into()));
        }
        let connection =
            session.connection().ok_or(ActionError::Absent("that client is not connected"))?;
        self.core.operation(|core| core.close(connection, CloseReason::Administrator));
        Ok(())
    }

    /// Ends a session, and gives the number of messages that waited for it. A bridge's session
    /// takes with it what the bridge has set aside, and may be dropped only once the bridge is not
    /// configured.
    pub fn drop_session(&mut self, client_id: &str) -> Result<Done<usize>, ActionError> {
        let (id, sessions) = (self.session_of(client_id)?, &*self.core.sessions);
        let ids = match bridge_name(client_id) {
            None => vec![id],
            Some((name, Part::Queue)) if self.ops.bridges.contains(&name) => {
                return Err(ActionError::Invalid(CONFIGURED.into()));
            }
            Some((name, part)) => {
                let parts = if part == Part::Queue { &Part::ALL[..] } else { &Part::ASIDE };
                parts.iter().filter_map(|part| sessions.table().find(&part.id(&name))).collect()
            }
        };
        let queued =
            ids.iter().map(|&id| sessions.recipients().queued(Recipient::Session(id))).sum();
        let is_stored = ids.iter().any(|&id| sessions[id].is_stored());
        info!("An administrator drops the session of {client_id}, with {queued} queued messages.");
        self.core.operation(|core| {
            ids.into_iter().for_each(|id| core.end_session(id, CloseReason::Administrator))
        });
        Ok(self.done(queued, is_stored))
    }

    fn session_of(&self, client_id: &str) -> Result<SessionId, ActionError> {
        self.core
            .sessions
            .table()
            .find(client_id)
            .ok_or(ActionError::Absent("there is no such session"))
    }

    /// Drops the messages that wait for a group, and gives their number. The group's members stay
    /// in it, and keep what they have been sent.
    pub fn drop_group_backlog(
        &mut self,
        name: &str,
        filter: TopicFilter<'_>,
    ) -> Result<Done<usize>, ActionError> {
        let (sessions, subscriptions) = (&*self.core.sessions, &self.core.topics.subscriptions);
        let id = sessions.groups().find(name, filter, subscriptions);
        let id = id.ok_or(ActionError::Absent("there is no such group"))?;
        let (queued, is_stored) =
            (sessions.recipients().queued(Recipient::Group(id)), sessions.groups()[id].is_stored());
        info!("An administrator drops the {queued} queued messages of shared group {name}.");
        self.core.operation(|core| core.sessions.drop_group_backlog(&mut core.cx, core.topics, id));
        Ok(self.done(queued, is_stored))
    }

    /// Publishes a message, and gives the number of sessions and groups that are subscribed to it.
    pub fn publish(
        &mut self,
        topic: TopicName<'_>,
        payload: &[u8],
        qos: QoS,
        retain: bool,
    ) -> Result<Done<usize>, ActionError> {
        let (message, settings) =
            (MessageRef::plain(topic, payload, qos, retain), self.core.cx.settings);
        rules::check_limits(settings, &Policy::default(), &message)
            .map_err(|why| ActionError::Invalid(why.to_string()))?;
        // No client could send a larger packet.
        if payload.len() > settings.max_packet_size {
            return Err(self.too_large());
        }
        let mark = self.core.cx.journal.mark();
        let outcome = self.route(message)?;
        Ok(Done { outcome, ticket: self.core.cx.journal.ticket_since(mark) })
    }

    /// How many of this broker's sessions are subscribed to a topic other than by a group, and
    /// which other shards of its cluster have a filter that matches.
    pub fn audience(&mut self, topic: TopicName<'_>) -> (usize, ShardSet) {
        self.core.router.audience(&mut self.core.cx, self.core.topics, topic)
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
        let settings = self.core.cx.settings;
        let limit = settings.max_packet_size.min(settings.message_size_limit.unwrap_or(usize::MAX));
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

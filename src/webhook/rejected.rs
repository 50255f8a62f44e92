//! The messages that a webhook has set aside: looking at them, and sending them again.

use std::time::Duration;

use log::info;
use uuid::Uuid;

use super::connection::Connection;
use super::message::WebhookMessage;
use crate::broker::ops::ActionError;
use crate::broker::{Broker, DropReason, WebhookPart};
use crate::pipe::{LocalSide, Pipes};
use crate::time::Time;

/// How many of the oldest messages are in view at once.
const WINDOW: u16 = 1000;
/// How long the messages stay in view after an operator's last look.
const LINGER: Duration = Duration::from_secs(10);
/// The wait for room in the queue, or for another attempt to connect.
const RETRY: Duration = Duration::from_millis(100);

/// The messages wait in a session, which has them on disk. They come into view by being sent to a
/// connection that acknowledges none, and that exists only while an operator needs it.
pub(crate) struct RejectedMessages {
    webhook: String,
    client_id: String,
    connection: Option<Connection>,
    /// How many of the oldest are still to go back to the queue.
    resending: usize,
    wanted_until: Time,
    due: Time,
}

/// The oldest messages that are set aside.
pub(crate) struct RejectedPage {
    pub(crate) messages: Vec<WebhookMessage>,
    pub(crate) total: usize,
    /// Whether no more would come into view with time.
    pub(crate) is_complete: bool,
}

impl RejectedMessages {
    pub(super) fn new(webhook: &str) -> Self {
        Self {
            webhook: webhook.into(),
            client_id: WebhookPart::Rejected.id(webhook),
            connection: None,
            resending: 0,
            wanted_until: Time::ZERO,
            // A crash may have left the session behind with nothing in it.
            due: Time::ZERO,
        }
    }

    pub(super) fn resending(&self) -> usize {
        self.resending
    }

    pub(super) fn deadline(&self, pipes: &Pipes) -> Time {
        let has_work = self.connection.as_ref().is_some_and(|it| it.has_work(pipes));
        if has_work { Time::ZERO } else { self.due }
    }

    pub(super) fn turn(&mut self, local_side: &mut LocalSide<'_>, now: Time) {
        if self.connection.as_mut().is_some_and(|it| it.pull(local_side, now).is_err()) {
            self.close(local_side);
            return self.due = now + RETRY;
        }
        self.drop_expired(local_side.broker, now);
        self.resend_visible(local_side.broker);
        let total = local_side.broker.inspect().kept_for(&self.client_id);
        self.resending = self.resending.min(total);
        if total == 0 || self.resending == 0 && self.wanted_until <= now {
            self.close(local_side);
            if total == 0 {
                local_side.broker.operate().end_own_session(&self.client_id);
            }
            return self.due = Time::NEVER;
        }
        let open = || Connection::open(&self.client_id, WINDOW, local_side);
        self.connection.get_or_insert_with(open).flush(WINDOW.into(), local_side);
        self.due = if self.resending > 0 { now + RETRY } else { self.wanted_until };
    }

    /// A message that has been in view counts as sent, so the session never expires it.
    fn drop_expired(&mut self, broker: &mut Broker, now: Time) {
        let Some(connection) = &mut self.connection else { return };
        let mut at = 0;
        while at < connection.inbox().len() {
            if connection.drop_if_expired(at, broker, now) {
                self.resending -= usize::from(at < self.resending);
            } else {
                at += 1;
            }
        }
    }

    fn resend_visible(&mut self, broker: &mut Broker) {
        let Some(connection) = &mut self.connection else { return };
        while self.resending > 0
            && connection.inbox().front().is_some_and(|it| it.requeue(&self.webhook, broker))
        {
            connection.remove(0);
            self.resending -= 1;
        }
    }

    pub(super) fn close(&mut self, local_side: &mut LocalSide<'_>) {
        self.connection.take().into_iter().for_each(|connection| connection.close(local_side));
    }
}

/// An operator's actions.
impl RejectedMessages {
    /// Up to `limit` of the messages that are in view. Asking brings more into view.
    pub(crate) fn look(&mut self, limit: usize, broker: &Broker) -> RejectedPage {
        (self.wanted_until, self.due) = (broker.inspect().now() + LINGER, Time::ZERO);
        let (total, connection) = (broker.inspect().kept_for(&self.client_id), &self.connection);
        let visible = connection.iter().flat_map(|connection| connection.inbox());
        let messages = Vec::from_iter(visible.take(limit.min(total)).cloned());
        let is_complete = messages.len() >= total.min(limit).min(WINDOW.into())
            || connection.as_ref().is_some_and(Connection::is_full);
        RejectedPage { messages, total, is_complete }
    }

    /// Begins to put all the messages back at the end of the queue, and says how many they are.
    pub(crate) fn resend_all(&mut self, broker: &Broker) -> usize {
        (self.resending, self.due) = (broker.inspect().kept_for(&self.client_id), Time::ZERO);
        info!("An administrator resends {} messages of webhook {}.", self.resending, self.webhook);
        self.resending
    }

    /// Puts one message that is in view back at the end of the queue.
    pub(crate) fn resend(&mut self, id: Uuid, broker: &mut Broker) -> Result<(), ActionError> {
        let webhook = self.webhook.clone();
        self.take(id, broker, |message, broker| match message.requeue(&webhook, broker) {
            true => Ok(()),
            false => Err(ActionError::NoRoom("the webhook's queue")),
        })
    }

    /// Drops one message that is in view.
    pub(crate) fn discard(&mut self, id: Uuid, broker: &mut Broker) -> Result<(), ActionError> {
        let client_id = self.client_id.clone();
        self.take(id, broker, |message, broker| {
            broker.operate().discard_in_flight(
                &client_id,
                message.packet_id(),
                DropReason::Undeliverable,
            );
            Ok(())
        })?;
        info!("An administrator discards the message {id} of webhook {}.", self.webhook);
        Ok(())
    }

    /// Drops all the messages, and says how many they were.
    pub(crate) fn discard_all(&mut self, broker: &mut Broker) -> usize {
        let count = broker.inspect().kept_for(&self.client_id);
        info!("An administrator discards {count} messages of webhook {}.", self.webhook);
        broker.operate().end_own_session(&self.client_id);
        (self.resending, self.due) = (0, Time::ZERO);
        count
    }

    fn take(
        &mut self,
        id: Uuid,
        broker: &mut Broker,
        end_exchange: impl FnOnce(&WebhookMessage, &mut Broker) -> Result<(), ActionError>,
    ) -> Result<(), ActionError> {
        let absent =
            || ActionError::Absent("no such message is among the oldest that are set aside");
        // The session may have been dropped since the connection's last turn.
        let is_current = broker.inspect().kept_for(&self.client_id) > 0;
        let connection = self.connection.as_mut().filter(|_| is_current).ok_or_else(absent)?;
        let at = connection.inbox().iter().position(|it| it.id() == id).ok_or_else(absent)?;
        end_exchange(&connection.inbox()[at], broker)?;
        connection.remove(at);
        self.resending -= usize::from(at < self.resending);
        self.due = Time::ZERO;
        Ok(())
    }
}

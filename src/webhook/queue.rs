//! A webhook's own session: staying connected and subscribed, and cutting its messages into batches.

use std::time::Duration;

use log::warn;

use super::connection::Connection;
use super::message::WebhookMessage;
use super::subscriptions::Subscriptions;
use crate::broker::{Broker, Move, WebhookPart};
use crate::codec::{Ack, AckKind, Packet};
use crate::pipe::{LocalSide, Pipes};
use crate::time::{Throttle, Time};

/// The pipe limits what is in flight, so this only has to exceed two of the largest batches.
const WINDOW: u16 = 32_768;
/// The wait after the broker has refused the connection or a subscription.
const RETRY: Duration = Duration::from_secs(2);

pub(super) struct Queue {
    webhook: String,
    client_id: String,
    filters: Vec<String>,
    connection: Option<Connection>,
    /// `None` if they have to be looked up.
    subscriptions: Option<Subscriptions>,
    /// When to connect, and to subscribe to the filters.
    due: Time,
    /// How many of the inbox's first messages make the batch. It does not grow once it is cut, so
    /// that a retry has the same id.
    batch_len: usize,
    /// Why the broker has last refused the webhook, and until when that stands.
    trouble: Option<(String, Time)>,
    warning: Throttle,
}

impl Queue {
    pub(super) fn new(webhook: &str, filters: &[String]) -> Self {
        Self {
            webhook: webhook.into(),
            client_id: WebhookPart::Queue.id(webhook),
            filters: filters.to_vec(),
            connection: None,
            subscriptions: None,
            due: Time::ZERO,
            batch_len: 0,
            trouble: None,
            warning: Throttle::default(),
        }
    }

    pub(super) fn set_filters(&mut self, filters: &[String]) {
        (self.filters, self.due) = (filters.to_vec(), Time::ZERO);
    }

    pub(super) fn trouble(&self) -> Option<&str> {
        self.trouble.as_ref().map(|(why, _)| &**why)
    }

    pub(super) fn deadline(&self, pipes: &Pipes) -> Time {
        match &self.connection {
            Some(connection) if connection.has_work(pipes) => Time::ZERO,
            _ => self.trouble.as_ref().map_or(self.due, |&(_, until)| until.min(self.due)),
        }
    }

    /// Whether no message is at hand, and none is still to come from the session.
    pub(super) fn is_empty(&self, broker: &Broker) -> bool {
        self.first().is_none() && broker.inspect().kept_for(&self.client_id) == 0
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.connection.as_ref().is_none_or(Connection::is_flushed)
    }

    /// Takes in what the broker has sent, and connects or subscribes if that is due.
    pub(super) fn pull(&mut self, local_side: &mut LocalSide<'_>, now: Time) {
        self.trouble.take_if(|(_, until)| *until <= now);
        if let Some(connection) = &mut self.connection {
            if let Err(why) = connection.pull(local_side, now) {
                self.close(local_side);
                self.note_refusal(format!("its session is refused: {why}"), now);
            } else if let Some(why) = connection.take_refusal() {
                self.note_refusal(format!("a `topic` is refused: {why}"), now);
            }
        }
        if self.due <= now {
            let Self { client_id, connection, subscriptions, .. } = self;
            let open = || Connection::open(client_id, WINDOW, local_side);
            let connection = connection.get_or_insert_with(open);
            let stored = || Subscriptions::of(client_id, local_side.broker);
            subscriptions.get_or_insert_with(stored).change_to(&self.filters, connection);
            self.due = Time::NEVER;
        }
    }

    fn note_refusal(&mut self, why: String, now: Time) {
        if self.warning.allows(now) {
            warn!("Webhook {} cannot take its messages, as {why}.", self.webhook);
        }
        // The trouble outlasts the next attempt, which renews it if it fails too.
        (self.trouble, self.due) = (Some((why, now + 2 * RETRY)), now + RETRY);
        self.subscriptions = None;
    }

    /// Gives the broker the acknowledgements, and lets messages come until `wanted` are at hand.
    pub(super) fn flush(&mut self, wanted: usize, local_side: &mut LocalSide<'_>) {
        self.connection.iter_mut().for_each(|connection| connection.flush(wanted, local_side));
    }

    pub(super) fn close(&mut self, local_side: &mut LocalSide<'_>) {
        self.batch_len = 0;
        self.connection.take().into_iter().for_each(|connection| connection.close(local_side));
    }
}

/// The batch.
impl Queue {
    /// The oldest message, if any is at hand.
    pub(super) fn first(&self) -> Option<&WebhookMessage> {
        self.connection.as_ref()?.inbox().front()
    }

    pub(super) fn batch_len(&self) -> usize {
        self.batch_len
    }

    /// The batch, which is cut now if there is none, or else cut down to this many messages and
    /// bytes. Those that have expired meanwhile are dropped.
    pub(super) fn batch(
        &mut self,
        (most, most_bytes): (usize, usize),
        broker: &mut Broker,
        now: Time,
    ) -> Vec<WebhookMessage> {
        let Some(connection) = &mut self.connection else { return Vec::new() };
        let most = if self.batch_len == 0 { most } else { most.min(self.batch_len) };
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < most.min(connection.inbox().len()) {
            if connection.drop_if_expired(batch.len(), broker, now) {
                continue;
            }
            let message = &connection.inbox()[batch.len()];
            if batch.is_empty() || bytes + message.size() <= most_bytes {
                bytes += message.size();
                batch.push(message.clone());
            } else {
                break;
            }
        }
        self.batch_len = batch.len();
        batch
    }

    /// Ends the exchanges of the batch, and says how many they were.
    pub(super) fn acknowledge_batch(&mut self) -> usize {
        let count = std::mem::take(&mut self.batch_len);
        let Some(connection) = &mut self.connection else { return 0 };
        for _ in 0..count {
            let id = connection.remove(0).expect("the batch is in the inbox").packet_id();
            connection.send(&Packet::Ack(Ack::new(AckKind::PubAck, id)));
        }
        count
    }

    /// Sets the oldest message aside.
    pub(super) fn set_aside_first(&mut self, reason: &str, broker: &mut Broker) -> Move {
        let moved =
            self.first().map_or(Move::Waits, |it| it.set_aside(&self.webhook, reason, broker));
        if let Some(connection) = self.connection.as_mut().filter(|_| moved != Move::Waits) {
            self.batch_len = self.batch_len.saturating_sub(1);
            connection.remove(0);
        }
        moved
    }
}

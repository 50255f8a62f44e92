//! One webhook: it posts the oldest messages of its session, and acts on each answer.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use log::{info, warn};
use mio::Waker;

use super::answer::Answer;
use super::message::WebhookMessage;
use super::outage::{Outage, OutageLog};
use super::queue::Queue;
use super::rejected::RejectedMessages;
use super::report::Report;
use super::settings::PreparedWebhook;
use crate::broker::ops::ActionError;
use crate::broker::{Broker, Move};
use crate::pipe::{LocalSide, Pipes};
use crate::time::{Throttle, Time};

/// A batch ends before its topics, properties and payloads would pass this size. Its JSON then
/// usually stays under the 1 MiB that many servers take.
const BATCH_BYTES: usize = 384 * 1024;
/// From this many failures in a row on, a batch is halved, in case one message is their cause.
const SPLIT_AFTER: u32 = 5;
/// The wait for room among the messages that are set aside.
const AWAIT_ROOM: Duration = Duration::from_millis(50);
/// A rejected message that has found no such room for this long is posted again. The service may
/// have been mended, and nothing else would empty either session.
const ASK_AGAIN: Duration = Duration::from_secs(30);
/// How many characters of a topic a report has.
const LONGEST: usize = 512;

pub(crate) struct Sender {
    webhook: PreparedWebhook,
    queue: Queue,
    rejected: RejectedMessages,
    state: State,
    /// How many messages the next request may have. It is halved to find one that is rejected.
    limit: usize,
    outage: Option<Outage>,
    outage_log: OutageLog,
    /// The topic of the last message that was rejected or skipped, and the reason.
    rejection: Option<String>,
    rejection_warning: Throttle,
    delivered: u64,
    failed_requests: u64,
}

/// What is being done about the queue's batch.
enum State {
    /// The batch is posted at this time, or as soon after as there is a message.
    Ready(Time),
    /// A request with `sent` messages is under way. Some may have left the batch since. It is stale
    /// if the settings have changed since.
    Posting { sent: usize, answer: Arc<OnceLock<Answer>>, is_stale: bool },
    /// The batch's one message is rejected. The next attempt to set it aside is due `at` a time, and
    /// they go on `until` another.
    Rejecting { reason: String, at: Time, until: Time },
}

impl Sender {
    pub(super) fn new(webhook: PreparedWebhook) -> Self {
        Self {
            queue: Queue::new(webhook.name(), &webhook.settings.filters),
            rejected: RejectedMessages::new(webhook.name()),
            state: State::Ready(Time::ZERO),
            limit: webhook.settings.batch,
            outage: None,
            outage_log: OutageLog::default(),
            rejection: None,
            rejection_warning: Throttle::default(),
            delivered: 0,
            failed_requests: 0,
            webhook,
        }
    }

    /// The same webhook under new settings, which are tried at once if they differ.
    pub(super) fn reconfigured(mut self, webhook: PreparedWebhook) -> Self {
        if !Arc::ptr_eq(&self.webhook.endpoint, &webhook.endpoint) {
            self.queue.set_filters(&webhook.settings.filters);
            (self.limit, self.webhook) = (webhook.settings.batch, webhook);
            if let State::Posting { is_stale, .. } = &mut self.state {
                *is_stale = true;
            }
            self.retry();
        }
        self
    }

    pub(super) fn name(&self) -> &str {
        self.webhook.name()
    }

    pub(super) fn report(&self, broker: &Broker) -> Report {
        let mut report = Report {
            configured: true,
            url: self.webhook.settings.url.to_string(),
            resending: self.rejected.resending(),
            delivered: self.delivered,
            failed_requests: self.failed_requests,
            rejection: self.rejection.clone(),
            ..Report::new(self.name().into(), broker)
        };
        if let Some(outage) = &self.outage {
            outage.fill(&mut report);
            report.next_topic = self.queue.first().map(|it| format!("{:.LONGEST$}", it.topic()));
        }
        if let State::Rejecting { .. } = self.state {
            report.error = Some("there is no room to set a rejected message aside".into());
        }
        report.error = self.queue.trouble().map(Into::into).or(report.error);
        report
    }

    pub(super) fn deadline(&self, pipes: &Pipes, may_post: bool) -> Time {
        let own = match &self.state {
            State::Ready(at) if may_post && self.queue.first().is_some() => *at,
            State::Posting { answer, .. } if answer.get().is_some() => Time::ZERO,
            State::Rejecting { at, .. } => *at,
            State::Ready(_) | State::Posting { .. } => Time::NEVER,
        };
        own.min(self.queue.deadline(pipes)).min(self.rejected.deadline(pipes))
    }

    pub(super) fn is_settled(&self) -> bool {
        !matches!(self.state, State::Posting { .. }) && self.queue.is_flushed()
    }

    /// With a `waker`, a request may begin. It wakes the loop when it has its answer.
    pub(super) fn turn(
        &mut self,
        local_side: &mut LocalSide<'_>,
        waker: Option<&Arc<Waker>>,
        now: Time,
    ) {
        self.queue.pull(local_side, now);
        if let State::Posting { sent, answer, is_stale } = &self.state
            && let Some(answer) = answer.get()
        {
            self.state = match answer {
                // A failure under the old settings says nothing about the new ones.
                Answer::Failed { .. } | Answer::Rejected(_) if *is_stale => State::Ready(now),
                _ => self.take_answer(*sent, answer.clone(), local_side.broker, now),
            };
        }
        if let State::Rejecting { reason, until, .. } = &self.state {
            let (reason, until) = (reason.clone(), *until);
            let waits = self.queue.batch_len() > 0
                && self.set_aside(&reason, local_side.broker) == Move::Waits;
            self.state = match waits && now < until {
                true => State::Rejecting { reason, at: now + AWAIT_ROOM, until },
                false => State::Ready(now),
            };
        }
        if let Some(waker) = waker.filter(|_| matches!(self.state, State::Ready(at) if at <= now)) {
            self.post(local_side.broker, Arc::clone(waker), now);
        }
        // The messages may have expired, and no request would then end the outage.
        self.outage.take_if(|_| self.queue.is_empty(local_side.broker));
        // The next batch is read while this one is under way.
        self.queue.flush(2 * self.webhook.settings.batch, local_side);
        if self.rejected.deadline(local_side.host.pipes()) <= now {
            self.rejected.turn(local_side, now);
        }
    }

    fn post(&mut self, broker: &mut Broker, waker: Arc<Waker>, now: Time) {
        let messages = self.queue.batch((self.limit, BATCH_BYTES), broker, now);
        if messages.is_empty() {
            return;
        }
        let answer = Arc::new(OnceLock::new());
        self.state =
            State::Posting { sent: messages.len(), answer: Arc::clone(&answer), is_stale: false };
        let slot = Arc::clone(&answer);
        let reply = move |answer| {
            _ = slot.set(answer);
            // This fails only if the loop is gone.
            _ = waker.wake();
        };
        if let Err(error) = Arc::clone(&self.webhook.endpoint).post(messages, now, reply) {
            _ = answer.set(Answer::failed(format_args!("no thread can be started: {error}")));
        }
    }

    fn take_answer(
        &mut self,
        sent: usize,
        answer: Answer,
        broker: &mut Broker,
        now: Time,
    ) -> State {
        let PreparedWebhook { settings, .. } = &self.webhook;
        let half = (sent / 2).max(1);
        if !matches!(answer, Answer::Failed { .. }) {
            self.outage = None;
            self.outage_log.ended(&settings.name, broker);
        }
        match answer {
            Answer::Taken => {
                self.delivered += self.queue.acknowledge_batch() as u64;
                self.limit = (2 * self.limit).min(settings.batch);
            }
            Answer::Rejected(reason) if sent == 1 => {
                return State::Rejecting { reason, at: now, until: now + ASK_AGAIN };
            }
            Answer::Rejected(_) => self.limit = half,
            Answer::Failed { cause, retry_after } => {
                self.failed_requests += 1;
                let outage = self.outage.get_or_insert_with(Outage::new);
                let wait = outage.add(cause, retry_after);
                if outage.failures() >= SPLIT_AFTER && retry_after.is_none() {
                    self.limit = half;
                }
                let (name, url, cause) = (&settings.name, &settings.url, outage.cause());
                let text = || format!("Webhook {name} cannot deliver to {url}: {cause}.");
                self.outage_log.failed(text, broker, now);
                return State::Ready(now + wait);
            }
        }
        State::Ready(now)
    }

    /// Sets the oldest message aside.
    fn set_aside(&mut self, reason: &str, broker: &mut Broker) -> Move {
        let topic = self.queue.first().map(WebhookMessage::topic).unwrap_or_default();
        let moved = self.queue.set_aside_first(reason, broker);
        let action = match moved {
            Move::Done => "sets a message aside",
            Move::Dropped => "drops a message that it has no room to set aside",
            Move::Waits => return moved,
        };
        let text = format!("{topic:.LONGEST$}: {reason}");
        if self.rejection_warning.allows(broker.inspect().now()) {
            warn!("Webhook {} {action}, on {text}.", self.name());
        }
        self.rejection = Some(text);
        moved
    }

    pub(super) fn stop(mut self, local_side: &mut LocalSide<'_>) {
        self.queue.close(local_side);
        self.rejected.close(local_side);
    }
}

/// An operator's actions.
impl Sender {
    pub(crate) fn rejected(&mut self) -> &mut RejectedMessages {
        &mut self.rejected
    }

    /// Ends any wait for the next attempt.
    pub(crate) fn retry(&mut self) {
        if !matches!(self.state, State::Posting { .. }) {
            self.state = State::Ready(Time::ZERO);
        }
    }

    /// Sets aside the oldest message, for which the service keeps failing. Gives that message,
    /// and whether it was dropped for lack of room.
    pub(crate) fn skip(
        &mut self,
        broker: &mut Broker,
    ) -> Result<(WebhookMessage, bool), ActionError> {
        let (Some(outage), Some(message)) = (&self.outage, self.queue.first().cloned()) else {
            return Err(ActionError::Absent("no message of that webhook is failing"));
        };
        let cause = outage.cause().replace(crate::text::is_banned, " ");
        let moved =
            self.set_aside(&format!("skipped by an administrator, as {cause:.LONGEST$}"), broker);
        if moved == Move::Waits {
            return Err(ActionError::NoRoom("the share of the messages that are set aside"));
        }
        info!("An administrator skips the message {} of webhook {}.", message.id(), self.name());
        if self.queue.first().is_none() {
            self.outage = None;
        }
        self.retry();
        Ok((message, moved == Move::Dropped))
    }
}

//! Posting messages to HTTP services.
//!
//! ```text
//! broker ⇄ pipe ⇄ sender ⇄ endpoint's thread ⇄ the service
//! ```
//!
//! To the core, a webhook is an MQTT 5 client on a pipe, which acknowledges a message once the
//! service has taken it. So its session holds all the state, and a webhook that is killed recovers
//! as any client does. One request is under way at a time, which keeps the order.

mod absent;
mod answer;
#[cfg(feature = "http-client")]
mod body;
mod connection;
#[cfg_attr(not(feature = "http-client"), path = "no_endpoint.rs")]
mod endpoint;
mod message;
mod outage;
mod queue;
mod rejected;
mod report;
#[cfg(feature = "http-client")]
mod response;
mod sender;
mod settings;
#[cfg(feature = "http-client")]
mod signature;
mod subscriptions;

use std::io;
use std::sync::Arc;

use log::info;
use mio::Waker;

pub(crate) use self::endpoint::Endpoint;
pub(crate) use self::message::WebhookMessage;
pub(crate) use self::rejected::RejectedPage;
pub(crate) use self::report::Report;
pub(crate) use self::sender::Sender;
pub(crate) use self::settings::{PreparedWebhook, Webhook};
#[cfg(feature = "http-client")]
pub(crate) use self::signature::Signer;
use crate::broker::ops::ActionError;
use crate::broker::{Broker, ListenerId, Peer};
use crate::pipe::{Host, LocalSide, Pipes};
use crate::time::Time;

/// Every webhook of one broker.
///
/// Make this before the broker's store is restored. Call [`turn`](Self::turn) before each of the
/// broker's turns ends, and start a turn at the [`deadline`](Self::deadline) and at a wake-up.
pub(crate) struct Webhooks {
    senders: Vec<Sender>,
    /// The webhooks that are to run from the next turn on.
    wanted: Option<Vec<PreparedWebhook>>,
    listener_id: ListenerId,
    waker: Arc<Waker>,
    is_winding_down: bool,
}

impl Webhooks {
    pub(crate) fn new(
        broker: &mut Broker,
        listener_id: ListenerId,
        waker: Arc<Waker>,
    ) -> io::Result<Self> {
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(io::Error::other)?;
        broker.operate().seed_stamps(u128::from_ne_bytes(random));
        Ok(Self { senders: Vec::new(), wanted: None, listener_id, waker, is_winding_down: false })
    }

    /// Replaces the webhooks with these, in the next turn.
    pub(crate) fn configure(&mut self, webhooks: Vec<PreparedWebhook>) {
        self.wanted = Some(webhooks);
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.senders.is_empty() && self.wanted.is_none()
    }

    /// A report for each webhook, and then one for each queue whose webhook is not configured.
    pub(crate) fn reports(&self, broker: &Broker) -> Vec<Report> {
        let absent =
            broker.inspect().absent_webhooks().into_iter().map(|it| Report::new(it, broker));
        self.senders.iter().map(|sender| sender.report(broker)).chain(absent).collect()
    }

    /// The webhook with this name, for an operator to act on.
    pub(crate) fn find(&mut self, name: &str) -> Result<&mut Sender, ActionError> {
        let found = self.senders.iter_mut().find(|sender| sender.name() == name);
        found.ok_or(ActionError::Absent("no webhook with that name is configured"))
    }

    /// When the next turn is due.
    pub(crate) fn deadline(&self, pipes: &Pipes, may_post: bool) -> Time {
        let may_post = may_post && !self.is_winding_down;
        let due = self.senders.iter().map(|sender| sender.deadline(pipes, may_post)).min();
        if self.wanted.is_some() { Time::ZERO } else { due.unwrap_or(Time::NEVER) }
    }

    /// Gives each webhook a turn. Unless it `may_post`, none begins a request.
    #[inline(never)]
    pub(crate) fn turn(
        &mut self,
        broker: &mut Broker,
        host: &mut dyn Host,
        may_post: bool,
        now: Time,
    ) {
        let local_side =
            &mut LocalSide { broker, host, listener_id: self.listener_id, peer: Peer::Webhook };
        if let Some(wanted) = self.wanted.take() {
            self.apply(wanted, local_side);
        }
        let may_post = may_post && !self.is_winding_down;
        for sender in &mut self.senders {
            if sender.deadline(local_side.host.pipes(), may_post) <= now {
                sender.turn(local_side, may_post.then_some(&self.waker), now);
            }
        }
    }

    fn apply(&mut self, wanted: Vec<PreparedWebhook>, local_side: &mut LocalSide<'_>) {
        local_side
            .broker
            .operate()
            .set_webhooks(wanted.iter().map(|it| it.name().into()).collect());
        let mut old = std::mem::take(&mut self.senders);
        for webhook in wanted {
            let at = old.iter().position(|sender| sender.name() == webhook.name());
            self.senders.push(match at {
                Some(at) => old.swap_remove(at).reconfigured(webhook),
                None => Sender::new(webhook),
            });
        }
        for sender in old {
            info!("Webhook {} is removed.", sender.name());
            sender.stop(local_side);
        }
        absent::settle(local_side);
    }

    /// Begins no more requests, so that those under way can finish and are not repeated later.
    pub(crate) fn wind_down(&mut self) {
        self.is_winding_down = true;
    }

    /// Whether no request is under way, and the broker has heard the outcome of each.
    pub(crate) fn is_settled(&self) -> bool {
        self.senders.iter().all(Sender::is_settled)
    }

    pub(crate) fn stop(&mut self, broker: &mut Broker, host: &mut dyn Host) {
        let local_side =
            &mut LocalSide { broker, host, listener_id: self.listener_id, peer: Peer::Webhook };
        self.senders.drain(..).for_each(|sender| sender.stop(local_side));
    }
}

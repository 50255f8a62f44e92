//! One STOMP subscription, and the messages that it has yet to acknowledge.

use std::collections::{BTreeMap, VecDeque};

use super::ledger::Claim;
use super::options::{AckMode, Options};
use crate::stomp::destination;
use crate::stomp::frame::Version;
use crate::stomp::headers;
use crate::stomp::output::Output;
use crate::time::Time;

/// A message goes from `waiting` to `unacked`, and after a NACK through `nacked` and round again.
/// Those in `unacked` and `nacked` count against the prefetch.
pub(super) struct Consumer {
    /// The feed that it gets its messages from.
    pub(super) feed: usize,
    /// The Subscription Identifier that its retained messages come with.
    pub(super) identifier: u32,
    /// Whether it is a topic's durable subscription, which outlasts an UNSUBSCRIBE.
    pub(super) is_durable: bool,
    /// `None` for a durable subscription that the client is not subscribed to now.
    options: Option<Options>,
    waiting: VecDeque<Claim>,
    /// By the number of the delivery.
    unacked: BTreeMap<u64, Claim>,
    /// Each with the time of its next delivery, the earliest first.
    nacked: VecDeque<(Time, Claim)>,
}

impl Consumer {
    pub(super) fn new(feed: usize, identifier: u32, is_durable: bool) -> Self {
        let (waiting, unacked, nacked) = Default::default();
        Self { feed, identifier, is_durable, options: None, waiting, unacked, nacked }
    }

    pub(super) fn options(&self) -> Option<&Options> {
        self.options.as_ref()
    }

    pub(super) fn attach(&mut self, options: Options) {
        self.options = Some(options);
    }

    /// Ends the deliveries. All that the client has not acknowledged waits again, oldest first.
    pub(super) fn detach(&mut self) -> Option<Options> {
        let nacked = self.nacked.drain(..).map(|(_, claim)| claim);
        let claims = nacked.chain(std::mem::take(&mut self.unacked).into_values()).collect();
        self.redeliver(claims);
        self.options.take()
    }

    /// The messages of a consumer that has been detached.
    pub(super) fn into_claims(self) -> VecDeque<Claim> {
        self.waiting
    }

    /// How many more messages could be delivered at once.
    pub(super) fn credit(&self) -> usize {
        self.prefetch().saturating_sub(self.unacked.len() + self.nacked.len() + self.waiting.len())
    }

    pub(super) fn is_automatic(&self) -> bool {
        self.options.as_ref().is_some_and(|it| it.ack == AckMode::Auto)
    }

    /// A message with QoS 0 does not wait for the prefetch, since no window holds back the next.
    pub(super) fn push(&mut self, claim: Claim) {
        match claim.is_reliable() {
            true => self.waiting.push_back(claim),
            false => self.waiting.push_front(claim),
        }
    }

    /// Makes the next message the delivery with this number, if one may be delivered now.
    pub(super) fn begin_delivery(&mut self, number: u64) -> bool {
        let has_room = self.unacked.len() + self.nacked.len() < self.prefetch();
        let next = self.waiting.pop_front_if(|claim| has_room || !claim.is_reliable());
        next.map(|claim| self.unacked.insert(number, claim)).is_some()
    }

    /// Writes a delivery's MESSAGE. Returns its claim if no ACK is to be waited for.
    pub(super) fn write(
        &mut self,
        (number, message_id): (u64, &str),
        version: Version,
        output: &mut Output,
    ) -> Option<Claim> {
        let (options, claim) = (self.options.as_ref()?, self.unacked.get(&number)?);
        let (publish, mut frame) = (claim.publish(), output.begin("MESSAGE", version));
        if options.is_literal {
            frame.header("destination", &options.destination);
        } else {
            let topic = String::from_utf8_lossy(publish.topic);
            frame.header("destination", &destination::of_topic(options.kind, &topic));
        }
        frame.header("subscription", &options.id);
        frame.header("message-id", message_id);
        if options.ack != AckMode::Auto && version == Version::V12 {
            frame.header("ack", message_id);
        }
        frame.content_length(publish.payload.len());
        for (name, is_so) in [("redelivered", claim.is_redelivery), ("retained", publish.retain)] {
            if is_so {
                frame.header(name, "true");
            }
        }
        headers::write(publish.properties, &mut frame);
        frame.finish_with(publish.payload);
        let is_done = options.ack == AckMode::Auto || !claim.is_reliable();
        is_done.then(|| self.unacked.remove(&number))?
    }

    /// Takes the messages that an ACK or NACK of this delivery is for, oldest first.
    pub(super) fn take_acknowledged(&mut self, number: u64) -> Vec<Claim> {
        let first = match self.options.as_ref().map(|it| it.ack) {
            Some(AckMode::Client) => 0,
            Some(AckMode::ClientIndividual) => number,
            Some(AckMode::Auto) | None => return Vec::new(),
        };
        self.unacked.extract_if(first..=number, |_, _| true).map(|(_, claim)| claim).collect()
    }

    pub(super) fn put_off(&mut self, claims: Vec<Claim>, until: Time) {
        self.nacked.extend(claims.into_iter().map(|claim| (until, claim)));
    }

    /// Takes the messages whose wait after a NACK is over, oldest first.
    pub(super) fn take_due(&mut self, now: Time) -> Vec<Claim> {
        let due = self.nacked.partition_point(|&(until, _)| until <= now);
        self.nacked.drain(..due).map(|(_, claim)| claim).collect()
    }

    /// Has messages delivered again, before any that have not been yet.
    pub(super) fn redeliver(&mut self, claims: Vec<Claim>) {
        for mut claim in claims.into_iter().rev() {
            claim.is_redelivery = true;
            self.waiting.push_front(claim);
        }
    }

    fn prefetch(&self) -> usize {
        self.options.as_ref().map_or(0, |it| it.prefetch.into())
    }
}

//! A message's way from the broker to its consumers, and that of their ACKs and NACKs back.

use std::time::Duration;

use super::ledger::Claim;
use super::options::AckMode;
use super::{Subscriptions, feeds};
use crate::broker::Prefetch;
use crate::codec::{PacketId, Property, Publish};
use crate::stomp::fault::Fault;
use crate::stomp::frame::{Command, Frame, Version};
use crate::stomp::output::Output;
use crate::time::Time;

/// How long a message waits after a NACK, so that one which always fails costs little.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// The broker sends no further message with QoS 1 while those that are held take this much.
const MAX_HELD: usize = 4 << 20;
/// The most deliveries that the broker may bring about between two turns. Each of its messages may
/// be for every consumer.
const MAX_BURST: usize = 1 << 16;

/// An ACK or a NACK for a delivery that has been written.
pub(in crate::stomp) struct Acknowledgement {
    consumer: u64,
    number: u64,
    wants_redelivery: bool,
}

impl Subscriptions {
    /// Takes a PUBLISH from the broker, for each consumer that is to get it.
    pub(in crate::stomp) fn take_publish(
        &mut self,
        packet: &[u8],
        publish: &Publish<'_>,
        now: Time,
    ) {
        if self.is_stopped {
            return;
        }
        let claim = self.ledger.admit(packet, publish);
        for property in publish.properties.iter() {
            let Property::SubscriptionId(identifier) = property else { continue };
            let feed = self.feeds.with_identifier(identifier);
            if feeds::is_queue(identifier) {
                return self.give_to_one(feed, claim, now);
            }
            if let Some(feed) = feed {
                self.give_to_all(feed, &claim, publish.retain.then_some(identifier));
            }
        }
        self.ledger.settle(claim);
    }

    /// A retained message is only for the consumer whose SUBSCRIBE has brought it.
    fn give_to_all(&mut self, feed: usize, claim: &Claim, retained_for: Option<u32>) {
        for at in 0..self.feeds[feed].consumers.len() {
            let key = self.feeds[feed].consumers[at];
            let consumer = &self.consumers[&key];
            if retained_for.is_none_or(|identifier| identifier == consumer.identifier)
                && (claim.is_reliable() || consumer.options().is_some())
            {
                let claim = self.ledger.share(claim);
                self.give(key, claim);
            }
        }
    }

    /// Gives a queue's message to the next consumer that has room, or else to the next. While the
    /// session is a member, the message is not returned at once, since it might come straight back.
    fn give_to_one(&mut self, feed: Option<usize>, claim: Claim, now: Time) {
        let Some(feed) = feed.map(|it| &mut self.feeds[it]) else {
            return self.ledger.give_back(claim);
        };
        let at =
            feed.consumers.iter().position(|key| self.consumers[key].credit() > 0).unwrap_or(0);
        match feed.consumers.get(at).copied() {
            Some(key) => {
                feed.consumers.rotate_left(at + 1);
                self.give(key, claim);
            }
            None if claim.is_reliable() => {
                self.unclaimed.push_back((now + RETRY_DELAY, feed.identifier(), claim));
            }
            None => self.ledger.settle(claim),
        }
    }

    /// Gives a new consumer the messages that came for its queue while that had none.
    pub(super) fn adopt_unclaimed(&mut self, key: u64, identifier: u32) {
        for (until, queue, claim) in std::mem::take(&mut self.unclaimed) {
            match queue == identifier {
                true => self.give(key, claim),
                false => self.unclaimed.push_back((until, queue, claim)),
            }
        }
    }

    fn give(&mut self, key: u64, claim: Claim) {
        let consumer = self.consumers.get_mut(&key).expect("a feed lists only consumers");
        if claim.is_reliable() && !consumer.is_automatic() {
            self.headroom = None;
        }
        consumer.push(claim);
        self.begin_deliveries(key);
    }

    pub(super) fn begin_deliveries(&mut self, key: u64) {
        let Some(consumer) = self.consumers.get_mut(&key) else { return };
        while consumer.begin_delivery(self.last_begun + 1) {
            self.last_begun += 1;
            self.unwritten.push_back((key, self.last_begun));
        }
    }

    /// Writes MESSAGE frames while the output has room. A message for many subscriptions is thus
    /// encoded no faster than the client reads it.
    pub(in crate::stomp) fn write(&mut self, version: Version, output: &mut Output) {
        while output.has_room()
            && !self.is_stopped
            && let Some((key, number)) = self.unwritten.pop_front()
        {
            self.last_written = number;
            let message_id = format!("{:x}-{key}-{number}", self.nonce);
            let consumer = self.consumers.get_mut(&key);
            if let Some(claim) =
                consumer.and_then(|it| it.write((number, &message_id), version, output))
            {
                self.ledger.settle(claim);
            }
        }
    }

    /// Reads an ACK or a NACK. STOMP 1.2 names the message in `id`, and the others in `message-id`.
    pub(in crate::stomp) fn acknowledgement(
        &self,
        frame: &Frame<'_>,
    ) -> Result<Acknowledgement, Fault> {
        let id = frame.require("id").or_else(|fault| frame.get("message-id").ok_or(fault))?;
        let parse = || {
            let (nonce, rest) = id.split_once('-')?;
            let (consumer, number) = rest.split_once('-')?;
            let (consumer, number) = (consumer.parse().ok()?, number.parse().ok()?);
            let is_own = u64::from_str_radix(nonce, 16) == Ok(self.nonce);
            (is_own && number <= self.last_written).then_some((consumer, number))
        };
        let unknown = || Fault::with("no message with that id was sent on this connection", id);
        let (consumer, number) = parse().ok_or_else(unknown)?;
        let wants_redelivery =
            frame.command() == Command::Nack && frame.parsed("requeue")? != Some(false);
        Ok(Acknowledgement { consumer, number, wants_redelivery })
    }

    /// Whether an ACK or a NACK is for its subscription's earlier messages too.
    pub(in crate::stomp) fn is_cumulative(&self, acknowledgement: &Acknowledgement) -> bool {
        let options = self.consumers.get(&acknowledgement.consumer).and_then(|it| it.options());
        options.is_some_and(|it| it.ack == AckMode::Client)
    }

    /// Does nothing if the message has been acknowledged already, or its subscription has ended.
    pub(in crate::stomp) fn acknowledge(&mut self, acknowledgement: Acknowledgement, now: Time) {
        let Acknowledgement { consumer: key, number, wants_redelivery } = acknowledgement;
        let Some(consumer) = self.consumers.get_mut(&key) else { return };
        let claims = consumer.take_acknowledged(number);
        if claims.is_empty() {
            return;
        }
        if wants_redelivery {
            consumer.put_off(claims, now + RETRY_DELAY);
            self.retries.push_back((now + RETRY_DELAY, key));
        } else {
            claims.into_iter().for_each(|claim| self.ledger.settle(claim));
            self.headroom = None;
            self.begin_deliveries(key);
        }
    }

    /// Sends the messages whose wait after a NACK is over back to their queue, or to their consumer.
    pub(in crate::stomp) fn retry(&mut self, now: Time) {
        while let Some((.., claim)) = self.unclaimed.pop_front_if(|(until, ..)| *until <= now) {
            self.ledger.give_back(claim);
        }
        while let Some((_, key)) = self.retries.pop_front_if(|&mut (at, _)| at <= now) {
            let Some(consumer) = self.consumers.get_mut(&key) else { continue };
            let claims = consumer.take_due(now);
            if self.feeds[consumer.feed].is_queue() {
                claims.into_iter().for_each(|claim| self.ledger.give_back(claim));
                self.headroom = None;
            } else {
                consumer.redeliver(claims);
                self.begin_deliveries(key);
            }
        }
    }

    pub(in crate::stomp) fn deadline(&self) -> Time {
        if self.ledger.has_news()
            || self.headroom.is_none_or(|it| self.window(it) != self.told.window)
        {
            return Time::ZERO;
        }
        let unclaimed = self.unclaimed.front().map_or(Time::NEVER, |&(until, ..)| until);
        self.retries.front().map_or(unclaimed, |&(at, _)| at.min(unclaimed))
    }

    /// Takes a PUBREL, for a message with QoS 2 that an MQTT client has left in the session.
    pub(in crate::stomp) fn take_release(&mut self, id: PacketId) {
        self.ledger.complete(id);
    }

    /// Appends the PUBACKs that are due.
    pub(in crate::stomp) fn encode_acks(&mut self, out: &mut Vec<u8>) {
        self.ledger.encode_acks(out);
    }

    /// What the broker may send now, if that is news to it.
    pub(in crate::stomp) fn take_prefetch(&mut self) -> Option<Prefetch> {
        let (headroom, paused) = match self.headroom {
            Some(headroom) => (headroom, self.told.paused.clone()),
            None => self.survey(),
        };
        self.headroom = Some(headroom);
        let (window, returned) = (self.window(headroom), self.ledger.take_returned());
        let prefetch = Prefetch { window, paused, returned };
        (prefetch != self.told).then(|| {
            self.told = Prefetch { window, paused: prefetch.paused.clone(), returned: Vec::new() };
            prefetch
        })
    }

    fn window(&self, headroom: usize) -> u16 {
        match self.ledger.memory() < MAX_HELD && !self.is_stopped {
            true => (self.ledger.in_flight() + headroom).try_into().unwrap_or(u16::MAX),
            false => 0,
        }
    }

    /// How many more messages the broker may send, and the queues that have no room.
    ///
    /// The broker has one window for all subscriptions, and may fill it for any of them. So the
    /// headroom is that of the subscription with the least, and is renewed as it is used.
    fn survey(&self) -> (usize, Vec<u32>) {
        let credit = |key| match &self.consumers[key] {
            consumer if consumer.is_automatic() => usize::from(u16::MAX),
            consumer => consumer.credit(),
        };
        let (mut least, mut paused, mut has_topics) = (None::<usize>, Vec::new(), false);
        for feed in self.feeds.iter() {
            let credits = feed.consumers.iter().map(credit).filter(|&credit| credit > 0);
            let room = if feed.is_queue() { credits.reduce(|a, b| a + b) } else { credits.min() };
            least = least.into_iter().chain(room).min();
            has_topics |= !feed.is_queue();
            paused.extend((feed.is_queue() && room.is_none()).then(|| feed.identifier()));
        }
        paused.sort_unstable();
        // What is left for subscriptions that have ended is taken, or it would wait for ever.
        let leftovers = if has_topics { 0 } else { 1 };
        (least.unwrap_or(leftovers).min(MAX_BURST / self.consumers.len().max(1)), paused)
    }
}

//! Requests, from the moment that they are made until the broker is done with them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use foldhash::fast::RandomState;

use super::request::{CheckedRequest, ClientRequest};
use crate::client::{Outcome, Unsent};
use crate::codec::{PacketId, QoS};

/// A request's position in the order of sending.
pub(super) type Serial = u64;

/// The serials below this are for what a connection opens with, which goes before all else.
pub(super) const FIRST: Serial = 1 << 32;

/// Each request's token comes back in [`settled`](Self::settled) exactly once.
pub(super) struct Outbox<T> {
    /// The requests of which no byte has been offered to the present session.
    pub(super) waiting: BTreeMap<Serial, QueuedRequest<T>>,
    /// The requests that were sent. They stay until they are answered, even if their deadline
    /// passes.
    pub(super) in_flight: BTreeMap<Serial, SentRequest<T>>,
    ids: HashMap<PacketId, Serial, RandomState>,
    /// The requests that are not messages, whether they wait or are in flight.
    subscription_changes: BTreeSet<Serial>,
    /// The deadline of each request that has a token and a deadline.
    deadlines: BTreeSet<(Instant, Serial)>,
    /// The waiting message for each topic, if only the latest is kept.
    latest: Option<HashMap<String, Serial>>,
    next: Serial,
    bytes: usize,
    /// How many items have a token.
    open: usize,
    pub(super) settled: Vec<(T, Outcome)>,
}

pub(super) struct QueuedRequest<T> {
    pub(super) what: CheckedRequest,
    deadline: Option<Instant>,
    token: Option<T>,
}

pub(super) struct SentRequest<T> {
    pub(super) item: QueuedRequest<T>,
    pub(super) id: PacketId,
    pub(super) stage: SendStage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SendStage {
    Sent,
    /// More than one copy may have reached the broker.
    Repeated,
    /// PUBREC has come.
    Released,
}

impl<T> QueuedRequest<T> {
    pub(super) fn is_awaited(&self) -> bool {
        self.token.is_some()
    }
}

impl<T> Outbox<T> {
    pub(super) fn new(keep_latest: bool) -> Self {
        let (waiting, in_flight, ids, subscription_changes, deadlines, settled) =
            Default::default();
        let latest = keep_latest.then(HashMap::new);
        Self {
            waiting,
            in_flight,
            ids,
            subscription_changes,
            deadlines,
            latest,
            next: FIRST,
            bytes: 0,
            open: 0,
            settled,
        }
    }

    pub(super) fn has_room(&self, request: &ClientRequest, limit: usize) -> bool {
        let replaced =
            self.replaced_by(request).map_or(0, |it| self.waiting[&it].what.request.size());
        let others = self.bytes - replaced;
        others == 0 || others + request.size() <= limit
    }

    fn replaced_by(&self, request: &ClientRequest) -> Option<Serial> {
        let ClientRequest::Publish(message) = request else { return None };
        self.latest.as_ref()?.get(&message.topic).copied()
    }

    pub(super) fn push(&mut self, what: CheckedRequest, deadline: Option<Instant>, token: T) {
        if let Some(earlier) = self.replaced_by(&what.request) {
            self.withdraw(earlier, Unsent::Superseded);
        }
        let (serial, deadline) = (self.next, deadline.into_iter().chain(what.expires).min());

        self.deadlines.extend(deadline.map(|at| (at, serial)));
        (self.next, self.open) = (serial + 1, self.open + 1);
        self.admit(serial, &what);
        self.enqueue(serial, QueuedRequest { what, deadline, token: Some(token) });
    }

    /// Accounts for a new request, until [`end`](Self::end) undoes that.
    fn admit(&mut self, serial: Serial, what: &CheckedRequest) {
        self.bytes += what.request.size();
        if what.message().is_none() {
            self.subscription_changes.insert(serial);
        }
    }

    /// Takes a request out of the queue. The caller must pass it to [`mark_sent`](Self::mark_sent)
    /// or [`end`](Self::end).
    pub(super) fn take(&mut self, serial: Serial) -> Option<QueuedRequest<T>> {
        let item = self.waiting.remove(&serial)?;
        if let (Some(latest), Some(message)) = (&mut self.latest, item.what.message()) {
            latest.remove(&message.topic);
        }
        Some(item)
    }

    pub(super) fn withdraw(&mut self, serial: Serial, why: Unsent) -> Option<ClientRequest> {
        self.take(serial).map(|item| self.end(serial, item, Outcome::NeverSent(why)))
    }

    pub(super) fn mark_sent(&mut self, serial: Serial, item: QueuedRequest<T>, id: PacketId) {
        self.ids.insert(id, serial);
        self.in_flight.insert(serial, SentRequest { item, id, stage: SendStage::Sent });
    }

    /// The requests to subscribe and unsubscribe that are not answered, in the order of sending.
    pub(super) fn subscription_changes(&self) -> impl Iterator<Item = &ClientRequest> {
        let item =
            |serial| self.waiting.get(serial).or_else(|| Some(&self.in_flight.get(serial)?.item));
        self.subscription_changes.iter().filter_map(item).map(|it| &it.what.request)
    }

    pub(super) fn serial_of(&self, id: PacketId) -> Option<Serial> {
        self.ids.get(&id).copied()
    }

    pub(super) fn complete(&mut self, serial: Serial, outcome: Outcome) -> Option<ClientRequest> {
        let sent_request = self.in_flight.remove(&serial)?;
        self.ids.remove(&sent_request.id);
        Some(self.end(serial, sent_request.item, outcome))
    }

    /// Puts a request that the broker has no copy of back in its place in the queue, unless it is a
    /// message whose deadline has passed or that a later one has replaced.
    pub(super) fn requeue(&mut self, serial: Serial) {
        let Some(SentRequest { item, id, .. }) = self.in_flight.remove(&serial) else { return };
        self.ids.remove(&id);
        let is_late = item.token.is_none() && item.what.message().is_some() && serial >= FIRST;
        if is_late || self.replaced_by(&item.what.request).is_some() {
            self.end(serial, item, Outcome::NeverSent(Unsent::Superseded));
        } else {
            self.enqueue(serial, item);
        }
    }

    pub(super) fn requeue_if(&mut self, is_chosen: impl Fn(&SentRequest<T>) -> bool) {
        let chosen = self.in_flight.iter().filter(|(_, sent_request)| is_chosen(sent_request));
        let chosen: Vec<_> = chosen.map(|(&serial, _)| serial).collect();
        chosen.into_iter().for_each(|serial| self.requeue(serial));
    }

    fn enqueue(&mut self, serial: Serial, item: QueuedRequest<T>) {
        if let (Some(latest), Some(message)) = (&mut self.latest, item.what.message()) {
            latest.insert(message.topic.clone(), serial);
        }
        self.waiting.insert(serial, item);
    }

    pub(super) fn end(
        &mut self,
        serial: Serial,
        mut item: QueuedRequest<T>,
        outcome: Outcome,
    ) -> ClientRequest {
        self.settle(serial, item.deadline, item.token.take(), outcome);
        self.bytes -= item.what.request.size();
        if item.what.message().is_none() {
            self.subscription_changes.remove(&serial);
        }
        item.what.request
    }

    /// Stops waiting for the answer to a request that stays in flight.
    pub(super) fn give_up_on(&mut self, serial: Serial) {
        if let Some(SentRequest { item, .. }) = self.in_flight.get_mut(&serial) {
            let (deadline, token) = (item.deadline, item.token.take());
            self.settle(serial, deadline, token, Outcome::Unknown);
        }
    }

    fn settle(&mut self, serial: Serial, at: Option<Instant>, token: Option<T>, outcome: Outcome) {
        if let Some(token) = token {
            at.iter().for_each(|&at| _ = self.deadlines.remove(&(at, serial)));
            self.open -= 1;
            self.settled.push((token, outcome));
        }
    }

    pub(super) fn expire(&mut self, now: Instant) {
        while let Some(&(_, serial)) = self.deadlines.first().filter(|&&(at, _)| at <= now) {
            self.deadlines.pop_first();
            match self.waiting.get_mut(&serial) {
                // A subscription does not go stale, and a client without it would stay deaf.
                Some(item) if item.what.message().is_none() => {
                    let token = item.token.take();
                    self.settle(serial, None, token, Outcome::Unknown);
                }
                Some(_) => _ = self.withdraw(serial, Unsent::Deadline),
                None => self.give_up_on(serial),
            }
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|&(at, _)| at)
    }

    /// Whether anyone waits for an outcome.
    pub(super) fn is_awaited(&self) -> bool {
        self.open > 0
    }

    /// Whether messages would be resent, and all of them are past their deadline.
    pub(super) fn is_stale(&self, now: Instant) -> bool {
        let mut sent = self.in_flight.values().filter(|it| it.item.what.message().is_some());
        sent.clone().any(|it| it.stage != SendStage::Released)
            && sent.all(|it| it.item.deadline.is_some_and(|at| at <= now))
    }

    pub(super) fn link_lost(&mut self) {
        let qos0 = self.waiting.iter().filter(|(_, it)| it.what.qos() == Some(QoS::AtMostOnce));
        for serial in qos0.map(|(&serial, _)| serial).collect::<Vec<_>>() {
            self.withdraw(serial, Unsent::Offline);
        }
        let sent = self
            .in_flight
            .values_mut()
            .filter(|sent_request| sent_request.stage == SendStage::Sent);
        sent.for_each(|sent_request| sent_request.stage = SendStage::Repeated);
    }

    /// Ends the messages in flight as unknown, since they may have been delivered before the
    /// session was lost. Other requests are queued again, because subscribing twice does no harm.
    pub(super) fn session_lost(&mut self) {
        self.ids.clear();
        for (serial, SentRequest { item, .. }) in std::mem::take(&mut self.in_flight) {
            match item.what.message().is_none() && serial >= FIRST {
                true => _ = self.waiting.insert(serial, item),
                false => _ = self.end(serial, item, Outcome::Unknown),
            }
        }
    }

    /// Puts these requests at the head of the queue, in place of any that were put there before.
    pub(super) fn put_first(&mut self, all: impl Iterator<Item = ClientRequest>, now: Instant) {
        while let Some((&serial, _)) = self.waiting.range(..FIRST).next() {
            self.withdraw(serial, Unsent::Superseded);
        }
        while let Some((&serial, _)) = self.in_flight.range(..FIRST).next() {
            self.complete(serial, Outcome::Unknown);
        }
        let checked = all.filter_map(|it| CheckedRequest::new(it, now).ok());
        for (serial, what) in (0..).zip(checked) {
            self.admit(serial, &what);
            self.waiting.insert(serial, QueuedRequest { what, deadline: None, token: None });
        }
    }

    pub(super) fn stop(&mut self) {
        while let Some(&serial) = self.in_flight.keys().next() {
            self.complete(serial, Outcome::Unknown);
        }
        while let Some(&serial) = self.waiting.keys().next() {
            self.withdraw(serial, Unsent::Stopped);
        }
    }
}

//! One connection's subscriptions: adding and removing them here, and their messages in
//! `deliveries.rs`.

mod consumer;
mod deliveries;
mod feeds;
mod ledger;
mod options;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use self::consumer::Consumer;
pub(super) use self::deliveries::Acknowledgement;
use self::feeds::Feeds;
use self::ledger::{Claim, Ledger};
use self::options::{Options, durable_name};
use super::connect::Durable;
use super::destination;
use super::fault::Fault;
use super::frame::{Frame, Version};
use crate::broker::{MAX_STOMP_SUBSCRIPTIONS, Prefetch};
use crate::codec::RetainHandling;
use crate::time::Time;

/// About how much memory a consumer takes beside its text.
const OVERHEAD: usize = 640;

/// A packet that the broker must be sent.
pub(super) enum Change {
    Subscribe {
        filter: Arc<str>,
        identifier: u32,
        name: Option<Arc<str>>,
        retain_handling: RetainHandling,
    },
    Unsubscribe(Arc<str>),
}

/// Each consumer is in its feed's list. A feed has a consumer, unless it is a durable queue.
pub(super) struct Subscriptions {
    /// What makes this connection's message ids differ from every other's.
    nonce: u64,
    feeds: Feeds,
    /// By a key that is never used again, so that a late ACK cannot reach another consumer. They
    /// are boxed because the map has room for eleven as soon as it has one.
    consumers: BTreeMap<u64, Box<Consumer>>,
    last_key: u64,
    /// The keys of the consumers that are attached, by their `id` header.
    by_id: HashMap<String, u64>,
    option_bytes: usize,
    ledger: Ledger,
    /// The deliveries that have not been written, each as its consumer's key and its number.
    unwritten: VecDeque<(u64, u64)>,
    last_begun: u64,
    last_written: u64,
    /// When to look at a consumer's NACKed messages, the earliest first. It may have gone since.
    retries: VecDeque<(Time, u64)>,
    /// The messages of durable queues that have no consumer, each with the time when it goes back
    /// and with its queue's identifier. They are those that the last connection left unacknowledged,
    /// and those that no other member may read.
    unclaimed: VecDeque<(Time, u32, Claim)>,
    /// How many more messages the broker may send, or `None` if that must be worked out again.
    headroom: Option<usize>,
    /// What the broker was last told.
    told: Prefetch,
    /// Whether the link is dead. No message is then written, since `ack:auto` would acknowledge it.
    is_stopped: bool,
}

impl Subscriptions {
    pub(super) fn new(nonce: u64) -> Self {
        Self {
            nonce,
            feeds: Feeds::new(nonce),
            consumers: BTreeMap::new(),
            last_key: 0,
            by_id: HashMap::new(),
            option_bytes: 0,
            ledger: Ledger::default(),
            unwritten: VecDeque::new(),
            last_begun: 0,
            last_written: 0,
            retries: VecDeque::new(),
            unclaimed: VecDeque::new(),
            headroom: None,
            told: Prefetch { window: 1, ..Prefetch::default() },
            is_stopped: false,
        }
    }

    /// Takes on a durable subscription that the session has from an earlier connection.
    pub(super) fn restore(&mut self, Durable { identifier, name, filter }: Durable<'_>) {
        // An MQTT client that has had the session may have given two filters one identifier, or a
        // queue the identifier of a topic.
        let is_queue = filter.starts_with("$share/");
        if self.feeds.with_identifier(identifier).is_some()
            || feeds::is_queue(identifier) != is_queue
        {
            return;
        }
        let feed = self.feeds.restore(filter, identifier, (!is_queue).then_some(name));
        if !is_queue {
            self.add_consumer(feed, identifier, true);
        }
    }

    /// Ends all deliveries. The broker keeps what has not been acknowledged.
    pub(super) fn stop(&mut self) {
        self.is_stopped = true;
    }

    pub(super) fn has_durables(&self) -> bool {
        self.feeds.iter().any(feeds::Feed::is_durable)
    }

    /// Acts on a SUBSCRIBE. Only a persistent session can have durable subscriptions, and all its
    /// queues are durable.
    pub(super) fn subscribe(
        &mut self,
        frame: &Frame<'_>,
        version: Version,
        is_persistent: bool,
    ) -> Result<Vec<Change>, Fault> {
        let ((options, filter), name) = (Options::of(frame, version)?, durable_name(frame)?);
        if self.by_id.contains_key(&options.id) {
            return Err(Fault::with("a subscription has that id already", &options.id));
        } else if name.is_some() && !is_persistent {
            return Err(Fault::new("a durable subscription needs a client-id in the CONNECT"));
        }
        let is_queue = filter.starts_with("$share/");
        let (mut changes, durable) = (Vec::new(), name.filter(|_| !is_queue));
        let resumed = durable.map(|it| self.find_durable(it, &filter, &mut changes));
        let resumed = resumed.transpose()?.flatten();
        let is_new_feed = self.feeds.with_filter(&filter).is_none();
        if resumed.is_none() && self.consumers.len() >= MAX_STOMP_SUBSCRIPTIONS
            || is_new_feed && self.feeds.len() >= MAX_STOMP_SUBSCRIPTIONS
        {
            let summary = "a connection has too many subscriptions";
            return Err(Fault::with(summary, MAX_STOMP_SUBSCRIPTIONS));
        }

        let feed = self.feeds.open(&filter);
        if durable.is_some() || is_queue && is_persistent {
            self.feeds.make_durable(feed, durable);
        }
        let identifier = self.feeds[feed].renew_identifier();
        let key = resumed.unwrap_or_else(|| self.add_consumer(feed, identifier, durable.is_some()));
        self.option_bytes += footprint(&options);
        self.by_id.insert(options.id.clone(), key);
        self.consumers.entry(key).and_modify(|consumer| consumer.attach(options));
        self.headroom = None;
        self.begin_deliveries(key);
        self.adopt_unclaimed(key, identifier);
        // A durable subscription that goes on has had the retained messages, and all since.
        let retain_handling =
            if resumed.is_some() { RetainHandling::IfNew } else { RetainHandling::Always };
        let feed = &self.feeds[feed];
        let (filter, name) = (Arc::clone(feed.filter()), feed.name().cloned());
        changes.push(Change::Subscribe { filter, identifier, name, retain_handling });
        Ok(changes)
    }

    /// Acts on an UNSUBSCRIBE. A durable subscription ends only if the frame names it as one. As in
    /// MQTT, it is no fault that there is no such subscription.
    pub(super) fn unsubscribe(&mut self, frame: &Frame<'_>) -> Result<Vec<Change>, Fault> {
        let (name, id) = (durable_name(frame)?, frame.get("id"));
        let keys: Vec<u64> = match (id, frame.get("destination")) {
            (Some(id), _) => self.by_id.get(id).copied().into_iter().collect(),
            (None, Some(destination)) => {
                let has_it =
                    |it: &Consumer| it.options().is_some_and(|it| it.destination == destination);
                self.consumers.iter().filter(|(_, it)| has_it(it)).map(|(&key, _)| key).collect()
            }
            (None, None) if name.is_some() => Vec::new(),
            (None, None) => return Err(Fault::with("a frame lacks a header", "id")),
        };
        let mut feeds: Vec<usize> = keys.into_iter().filter_map(|key| self.detach(key)).collect();
        feeds.dedup();
        if let Some(name) = name.filter(|_| feeds.is_empty()) {
            let filter = frame.get("destination").map(destination::to_filter).transpose()?;
            let queue = filter.and_then(|(_, filter)| self.feeds.with_filter(&filter));
            let queue = queue.filter(|&feed| self.feeds[feed].is_queue());
            feeds.extend(self.feeds.with_name(name).or(queue));
        }
        let mut changes = Vec::new();
        for feed in feeds {
            let is_durable = self.feeds[feed].is_durable();
            if is_durable && name.is_some() || !is_durable && self.feeds[feed].consumers.is_empty()
            {
                changes.push(self.close_feed(feed)?);
            }
        }
        Ok(changes)
    }

    pub(super) fn memory(&self) -> usize {
        let own = self.consumers.len() * OVERHEAD + self.option_bytes;
        own + self.feeds.memory() + self.ledger.memory()
    }

    /// The consumer with which a durable subscription goes on, if the session has one for this
    /// filter. One of the same name for another filter is ended.
    fn find_durable(
        &mut self,
        name: &str,
        filter: &str,
        changes: &mut Vec<Change>,
    ) -> Result<Option<u64>, Fault> {
        let (named, wanted) = (self.feeds.with_name(name), self.feeds.with_filter(filter));
        if named != wanted && wanted.is_some_and(|feed| self.feeds[feed].is_durable()) {
            return Err(Fault::new(
                "the client-id has another durable subscription to that destination",
            ));
        }
        let Some(feed) = named else { return Ok(None) };
        if named != wanted {
            changes.push(self.close_feed(feed)?);
            return Ok(None);
        }
        let mut keys = self.feeds[feed].consumers.iter().copied();
        let free = keys.find(|key| self.consumers[key].options().is_none());
        free.map(Some).ok_or_else(|| Fault::new("that durable subscription is in use"))
    }

    fn add_consumer(&mut self, feed: usize, identifier: u32, is_durable: bool) -> u64 {
        self.last_key += 1;
        self.consumers.insert(self.last_key, Box::new(Consumer::new(feed, identifier, is_durable)));
        self.feeds[feed].consumers.push_back(self.last_key);
        self.last_key
    }

    /// Ends a consumer's deliveries, and removes it unless it is durable. Returns its feed.
    fn detach(&mut self, key: u64) -> Option<usize> {
        let consumer = self.consumers.get_mut(&key)?;
        let (options, feed) = (consumer.detach()?, consumer.feed);
        if !consumer.is_durable {
            self.remove_consumer(key);
        }
        self.by_id.remove(&options.id);
        self.option_bytes -= footprint(&options);
        self.unwritten.retain(|&(consumer, _)| consumer != key);
        self.headroom = None;
        Some(feed)
    }

    /// Removes a consumer that is detached. A queue gets its messages back.
    fn remove_consumer(&mut self, key: u64) {
        let Some(consumer) = self.consumers.remove(&key) else { return };
        let feed = &mut self.feeds[consumer.feed];
        feed.consumers.retain(|&it| it != key);
        let release = if feed.is_queue() { Ledger::give_back } else { Ledger::settle };
        consumer.into_claims().into_iter().for_each(|claim| release(&mut self.ledger, claim));
    }

    fn close_feed(&mut self, feed: usize) -> Result<Change, Fault> {
        let keys = self.feeds[feed].consumers.clone();
        if keys.iter().any(|key| self.consumers[key].options().is_some()) {
            return Err(Fault::new(
                "a durable subscription cannot end while its destination is in use",
            ));
        }
        keys.into_iter().for_each(|key| self.remove_consumer(key));
        self.headroom = None;
        Ok(Change::Unsubscribe(self.feeds.close(feed)))
    }
}

fn footprint(options: &Options) -> usize {
    2 * options.id.len() + options.destination.len()
}

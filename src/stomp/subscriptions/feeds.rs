//! The session's MQTT subscriptions, and the Subscription Identifiers that lead to them.
//!
//! A session has one subscription for a filter, however many STOMP subscriptions want it. An
//! identifier has these bits, from the top:
//!
//! | Bits | Meaning |
//! |---|---|
//! | 1 | Set if it is durable, and so outlasts the connection |
//! | 1 | Set for a queue |
//! | 16 | The feed's number |
//! | 10 | Random if it is durable. Otherwise, which of the feed's SUBSCRIBE packets it came in |
//!
//! A subscription that is ended and made again thus gets another identifier. The messages that
//! were queued for it before lead nowhere, and are discarded as they come.

use std::collections::{HashMap, VecDeque};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use slab::Slab;

use crate::broker::DURABLE_IDENTIFIER as DURABLE;

const SHARED: u32 = DURABLE >> 1;
const SERIAL_BITS: u32 = 10;
const SERIAL: u32 = (1 << SERIAL_BITS) - 1;
/// About how much memory a feed takes beside its filter.
const OVERHEAD: usize = 256;

/// One MQTT subscription.
pub(super) struct Feed {
    filter: Arc<str>,
    /// The identifier of its first SUBSCRIBE, unless it is durable.
    base: u32,
    serial: u32,
    durable: Option<u32>,
    /// The name of its durable subscription, if it is a topic that has one.
    name: Option<Arc<str>>,
    /// The keys of its consumers. Those of a queue take turns, from the front.
    pub(super) consumers: VecDeque<u64>,
}

impl Feed {
    pub(super) fn filter(&self) -> &Arc<str> {
        &self.filter
    }

    pub(super) fn name(&self) -> Option<&Arc<str>> {
        self.name.as_ref()
    }

    pub(super) fn is_queue(&self) -> bool {
        is_queue(self.base)
    }

    pub(super) fn is_durable(&self) -> bool {
        self.durable.is_some()
    }

    /// The identifier that the session has for the feed.
    pub(super) fn identifier(&self) -> u32 {
        self.durable.unwrap_or(self.base | self.serial)
    }

    /// Takes the identifier for one more SUBSCRIBE, which tells its retained messages from those of
    /// the others.
    pub(super) fn renew_identifier(&mut self) -> u32 {
        self.serial = (self.serial + 1) & SERIAL;
        self.identifier()
    }
}

pub(super) struct Feeds {
    slab: Slab<Feed>,
    by_filter: HashMap<Arc<str>, usize>,
    /// By each feed's base, and by its durable identifier.
    by_identifier: HashMap<u32, usize>,
    by_name: HashMap<Arc<str>, usize>,
    last_number: u16,
    /// The last bits of the identifiers of the durable feeds that this connection makes.
    salt: u32,
    bytes: usize,
}

impl Feeds {
    /// Numbers start at random, so that what a session has left from its last connection is not
    /// taken for a new feed's.
    pub(super) fn new(random: u64) -> Self {
        let (slab, by_filter, by_identifier, by_name) = Default::default();
        let (last_number, salt) = (random as u16, (random >> u16::BITS) as u32 & SERIAL);
        Self { slab, by_filter, by_identifier, by_name, last_number, salt, bytes: 0 }
    }

    pub(super) fn with_name(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub(super) fn with_filter(&self, filter: &str) -> Option<usize> {
        self.by_filter.get(filter).copied()
    }

    pub(super) fn with_identifier(&self, identifier: u32) -> Option<usize> {
        let key = if identifier & DURABLE == 0 { identifier & !SERIAL } else { identifier };
        self.by_identifier.get(&key).copied()
    }

    /// The feed for a filter, which is added if there is none. There must be a free number.
    pub(super) fn open(&mut self, filter: &str) -> usize {
        if let Some(key) = self.with_filter(filter) {
            return key;
        }
        let kind = if filter.starts_with("$share/") { SHARED } else { 0 };
        let base = loop {
            self.last_number = self.last_number.checked_add(1).unwrap_or(1);
            let base = kind | u32::from(self.last_number) << SERIAL_BITS;
            let wanted = [base, self.durable_identifier(base)];
            if wanted.iter().all(|it| !self.by_identifier.contains_key(it)) {
                break base;
            }
        };
        let (filter, consumers) = (Arc::<str>::from(filter), VecDeque::new());
        self.bytes += OVERHEAD + filter.len();
        self.by_identifier.insert(base, self.slab.vacant_key());
        self.by_filter.insert(Arc::clone(&filter), self.slab.vacant_key());
        self.slab.insert(Feed { filter, base, serial: 0, durable: None, name: None, consumers })
    }

    /// Makes a feed outlast the connection, unless it does already. A topic needs a name for that.
    pub(super) fn make_durable(&mut self, key: usize, name: Option<&str>) {
        if !self.slab[key].is_durable() {
            self.keep(key, self.durable_identifier(self.slab[key].base), name);
        }
    }

    /// Adds a feed that has outlasted an earlier connection.
    pub(super) fn restore(&mut self, filter: &str, identifier: u32, name: Option<&str>) -> usize {
        let key = self.open(filter);
        self.keep(key, identifier, name);
        key
    }

    /// Removes a feed, and returns its filter.
    pub(super) fn close(&mut self, key: usize) -> Arc<str> {
        let Feed { filter, base, durable, name, .. } = self.slab.remove(key);
        if let Some(name) = name {
            self.bytes -= name.len();
            self.by_name.remove(&name);
        }
        self.bytes -= OVERHEAD + filter.len();
        self.by_filter.remove(&filter);
        durable.into_iter().chain([base]).for_each(|it| _ = self.by_identifier.remove(&it));
        filter
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Feed> {
        self.slab.iter().map(|(_, feed)| feed)
    }

    pub(super) fn len(&self) -> usize {
        self.slab.len()
    }

    pub(super) fn memory(&self) -> usize {
        self.bytes
    }

    fn durable_identifier(&self, base: u32) -> u32 {
        DURABLE | base | self.salt
    }

    fn keep(&mut self, key: usize, identifier: u32, name: Option<&str>) {
        let feed = &mut self.slab[key];
        (feed.durable, feed.name) = (Some(identifier), name.map(Arc::from));
        self.by_identifier.insert(identifier, key);
        if let Some(name) = &feed.name {
            self.bytes += name.len();
            self.by_name.insert(Arc::clone(name), key);
        }
    }
}

impl Index<usize> for Feeds {
    type Output = Feed;

    fn index(&self, key: usize) -> &Feed {
        &self.slab[key]
    }
}

impl IndexMut<usize> for Feeds {
    fn index_mut(&mut self, key: usize) -> &mut Feed {
        &mut self.slab[key]
    }
}

pub(super) fn is_queue(identifier: u32) -> bool {
    identifier & SHARED != 0
}

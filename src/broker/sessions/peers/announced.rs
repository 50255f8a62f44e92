//! The filters that this shard has announced, and the clients that wait for the others to store
//! them.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use crate::broker::base::ConnectionId;
use crate::broker::link::LinkId;
use crate::journal::record::Members;
use crate::time::Time;
use crate::topic::{Subscription, TopicFilter};

/// How often plain filters and groups are looked over.
const SWEEP_INTERVALS: [Duration; 2] = [Duration::from_secs(20), Duration::from_millis(50)];
/// The memory of one announcement, beyond its text.
const OVERHEAD: usize = 96;

#[derive(Default)]
pub(crate) struct Announced {
    /// The plain filters, and the groups as `NAME/FILTER`.
    tables: [Table; 2],
    bytes: usize,
    /// Each connection whose SUBSCRIBE waits, with the announcement that it waits for.
    waiting: BTreeMap<ConnectionId, (LinkId, u64)>,
}

#[derive(Default)]
struct Table {
    entries: BTreeMap<Box<[u8]>, Announcement>,
    /// The last key of the sweep that is under way. No key is empty.
    cursor: Box<[u8]>,
    next_sweep: Time,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Announcement {
    /// The routing sequence when it was made.
    pub(crate) number: u64,
    /// When a sweep first found no subscriber.
    pub(crate) unused_since: Option<Time>,
    pub(crate) members: Members,
    /// Whether a member had room at the last sweep.
    pub(crate) had_room: bool,
    /// Whether another shard may have used credit since it was last given.
    pub(crate) owes_credit: bool,
}

/// The text of an announcement.
pub(crate) struct SweptKey(usize, Box<[u8]>);

impl SweptKey {
    pub(crate) fn subscription(&self) -> Subscription<'_> {
        let name_end = memchr::memchr(b'/', &self.1).filter(|_| self.0 == 1);
        Subscription {
            group: name_end.and_then(|end| str::from_utf8(&self.1[..end]).ok()),
            filter: TopicFilter::from_checked(&self.1[name_end.map_or(0, |end| end + 1)..]),
        }
    }
}

fn key(Subscription { group, filter }: Subscription<'_>) -> (usize, Box<[u8]>) {
    match group {
        None => (0, filter.as_bytes().into()),
        Some(name) => (1, [name.as_bytes(), b"/", filter.as_bytes()].concat().into()),
    }
}

impl Announced {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn get_mut(&mut self, subscription: Subscription<'_>) -> Option<&mut Announcement> {
        let (table, key) = key(subscription);
        self.tables[table].entries.get_mut(&key)
    }

    pub(crate) fn insert(&mut self, subscription: Subscription<'_>, announcement: Announcement) {
        let (table, key) = key(subscription);
        let size = OVERHEAD + key.len();
        if self.tables[table].entries.insert(key, announcement).is_none() {
            self.bytes += size;
        }
    }

    pub(crate) fn remove(&mut self, subscription: Subscription<'_>) {
        let (table, key) = key(subscription);
        if self.tables[table].entries.remove(&key).is_some() {
            self.bytes -= OVERHEAD + key.len();
        }
    }

    #[inline]
    pub(crate) fn sweep_deadline(&self) -> Time {
        self.tables.iter().map(Table::deadline).fold(Time::NEVER, Time::min)
    }

    /// Brings the next sweep of the plain filters forward.
    pub(crate) fn hurry(&mut self, latest: Time) {
        self.tables[0].next_sweep = self.tables[0].next_sweep.min(latest);
    }

    /// The next announcement of a sweep that is due. The groups go first.
    pub(crate) fn sweep_next(&mut self, now: Time) -> Option<(SweptKey, Announcement)> {
        let at = self.tables.iter().rposition(|table| table.deadline() <= now)?;
        let Table { entries, cursor, next_sweep } = &mut self.tables[at];
        let next = entries.range::<[u8], _>((Excluded(&**cursor), Unbounded)).next();
        *cursor = next.map(|(key, _)| key.clone()).unwrap_or_default();
        if next.is_none() {
            *next_sweep = now + SWEEP_INTERVALS[at];
        }
        next.map(|(key, &announcement)| (SweptKey(at, key.clone()), announcement))
    }

    pub(crate) fn wait(&mut self, (id, link): (ConnectionId, LinkId), number: u64) {
        self.waiting.insert(id, (link, number));
    }

    pub(crate) fn is_waiting(&self, (id, link): (ConnectionId, LinkId)) -> bool {
        self.waiting.get(&id).is_some_and(|&(waiter, _)| waiter == link)
    }

    pub(crate) fn stop_waiting(&mut self, id: ConnectionId) {
        self.waiting.remove(&id);
    }

    /// The connections that wait, each with its announcement's number. Some may have closed.
    pub(crate) fn waiters(&self) -> impl Iterator<Item = (ConnectionId, LinkId, u64)> {
        self.waiting.iter().map(|(&id, &(link, number))| (id, link, number))
    }

    /// The connections that need wait no more. Some may have closed.
    pub(crate) fn release(&mut self, confirmed: u64) -> Vec<(ConnectionId, LinkId)> {
        let released = self.waiting.extract_if(.., |_, &mut (_, number)| number <= confirmed);
        released.map(|(id, (link, _))| (id, link)).collect()
    }
}

impl Table {
    #[inline]
    fn deadline(&self) -> Time {
        if self.entries.is_empty() { Time::NEVER } else { self.next_sweep }
    }
}

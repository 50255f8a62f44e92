//! A database as the records of a base.
//!
//! A first pass checks every chunk and keeps all but the messages. The messages are read again one
//! at a time as they are written, so memory grows with their number and not their size.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Seek};
use std::mem;

use super::chunk::{self, Chunk};
use super::contents::{DbContents, ImportedDelivery, ImportedSubscription, options};
use super::reader::ChunkReader;
use super::{Hints, ImportError};
use crate::codec::{PropertyList, QoS};
use crate::journal::record::StoredMessage;
use crate::journal::record::{Item, Key, Record, StoredClient, StoredGroup, StoredSubscription};
use crate::store::Stamp;
use crate::text;
use crate::topic::{self, FilterTree};

/// A database that has been checked from end to end.
pub struct Import<R> {
    reader: ChunkReader<R>,
    now: Stamp,
    contents: DbContents,
    /// The store id for each sequence number, from 1.
    order: Vec<u64>,
    /// The store id of each topic's retained message.
    retained: BTreeMap<Box<[u8]>, u64>,
    expired: usize,
    absent: usize,
    unused: usize,
    /// The messages that waited for sessions whose expiry interval is 0.
    transient: usize,
}

impl<R: Read + Seek> Import<R> {
    /// Reads a database as of `now`.
    pub fn read(input: R, now: Stamp) -> Result<Self, ImportError> {
        Self::read_with(input, now, &Hints::default())
    }

    /// Reads a database as of `now`, with what the configuration says about its sessions.
    pub fn read_with(input: R, now: Stamp, hints: &Hints) -> Result<Self, ImportError> {
        let (mut reader, mut contents) = (ChunkReader::new(input)?, DbContents::default());
        while let Some(offset) = reader.next_offset() {
            let chunk = reader.chunk_at(offset)?;
            contents.add(offset, chunk, now, hints).ok_or(ImportError::Damaged(offset))?;
        }
        let (order, retained) = Default::default();
        let mut import = Self {
            reader,
            now,
            contents,
            order,
            retained,
            expired: 0,
            absent: 0,
            unused: 0,
            transient: 0,
        };
        import.prune();
        for store_id in mem::take(&mut import.contents.retained) {
            import.retain(store_id)?;
        }
        import.route()?;
        import.number();
        Ok(import)
    }

    /// Drops what has expired, and what names a message that is not there.
    fn prune(&mut self) {
        let DbContents { messages, sessions, retained, unrouted, queues, .. } = &mut self.contents;
        let mut is_live = |store_id: u64| {
            let Some(message) = messages.get_mut(&store_id) else {
                self.absent += 1;
                return false;
            };
            message.used = true;
            message.item.expires > self.now.time
        };
        retained.retain(|&store_id| is_live(store_id));
        unrouted.retain(|&(store_id, _)| is_live(store_id));
        queues.values_mut().for_each(|queue| queue.retain(|delivery| is_live(delivery.store_id)));
        self.unused = messages.extract_if(.., |_, it| !it.used).count();
        self.expired = messages.extract_if(.., |_, it| it.item.expires <= self.now.time).count();
        for (_, session) in sessions.extract_if(.., |_, session| session.expiry == 0) {
            let queue = queues.remove(&session.key).filter(|_| session.was_transient);
            self.transient += queue.map_or(0, |queue| queue.len());
            self.expired += 1;
        }
    }

    fn retain(&mut self, store_id: u64) -> Result<(), ImportError> {
        let (topic, is_empty) = self.with_message(store_id, |view, _| {
            (Box::from(view.topic.as_bytes()), view.payload.is_empty())
        })?;
        match is_empty {
            true => self.retained.remove(&topic),
            false => self.retained.insert(topic, store_id),
        };
        Ok(())
    }

    /// Routes the QoS 2 messages that Mosquitto would have routed at PUBREL. culex routes at
    /// PUBLISH, so a PUBREL would not pass them on.
    fn route(&mut self) -> Result<(), ImportError> {
        let mut tree = FilterTree::<usize>::default();
        let mut subscribers: Vec<BTreeMap<Key, ImportedSubscription>> = Vec::new();
        for session in self.contents.sessions.values() {
            for (filter, subscribed) in &session.subscriptions {
                let id = tree.find_or_insert(parsed(filter).filter, || subscribers.len());
                subscribers.resize_with(subscribers.len().max(tree[id] + 1), BTreeMap::new);
                subscribers[tree[id]].insert(subscribed.group.unwrap_or(session.key), *subscribed);
            }
        }
        for (store_id, sender) in self.contents.unrouted.clone() {
            let (qos, retain) = self.with_message(store_id, |view, _| {
                tree.search(view.topic);
                (view.qos, view.retain)
            })?;
            let mut by_holder = BTreeMap::new();
            for (&holder, subscribed) in
                tree.matches().iter().flat_map(|&id| &subscribers[tree[id]])
            {
                if !(subscribed.no_local && holder == sender) {
                    let options =
                        by_holder.entry(holder).or_insert(options(QoS::AtMostOnce, false, None));
                    // In a group's queue, the other options depend on the member that takes the
                    // message.
                    let is_own = subscribed.group.is_none();
                    options.qos =
                        if is_own { options.qos.max(subscribed.qos.min(qos)) } else { qos };
                    options.retain |= retain && is_own && subscribed.retain_as_published;
                    options.subscription_ids.to_mut().extend(subscribed.id.filter(|_| is_own));
                }
            }
            for (holder, options) in by_holder {
                let delivery = ImportedDelivery { store_id, sequence: 0, id: None, options };
                self.contents.queues.entry(holder).or_default().push(delivery);
            }
            if retain {
                self.retain(store_id)?;
            }
        }
        Ok(())
    }

    /// Gives each message its sequence number. A queue must be in the order of those numbers.
    /// Mosquitto's queues are mostly in the order of store ids, and where one is not, the message
    /// is written again under a later number.
    fn number(&mut self) {
        self.order = self.contents.messages.keys().copied().collect();
        let mut copies: BTreeSet<_> = self.order.iter().copied().zip(1..).collect();
        for (message, sequence) in self.contents.messages.values_mut().zip(1..) {
            message.item.sequence = sequence;
        }
        for queue in self.contents.queues.values_mut() {
            let mut last = 0;
            for ImportedDelivery { store_id, sequence, .. } in queue {
                let copy = copies.range((*store_id, last)..=(*store_id, u64::MAX)).next();
                last = copy.map_or(self.order.len() as u64 + 1, |&(_, sequence)| sequence);
                if copies.insert((*store_id, last)) {
                    self.order.push(*store_id);
                }
                *sequence = last;
            }
        }
    }

    /// Gives the records, in the order that a base takes them.
    pub fn write(
        &mut self,
        mut push: impl FnMut(&Record<'_>) -> io::Result<()>,
    ) -> Result<(), ImportError> {
        for (store_id, sequence) in self.order.clone().into_iter().zip(1..) {
            self.with_message(store_id, |message, _| {
                push(&Record::Message { sequence, message })
            })??;
        }
        self.write_sessions(&mut push)?;
        for (&holder, queue) in &self.contents.queues {
            for ImportedDelivery { store_id, sequence, id, options } in queue {
                let (sequence, options) = (*sequence, options.clone());
                let item = Item { sequence, options, ..self.contents.messages[store_id].item };
                push(&Record::Queue { holder, id: *id, item })?;
            }
        }
        for session in self.contents.sessions.values() {
            push(&Record::NextId { session: session.key, id: session.next_id })?;
        }
        for store_id in self.retained.values().copied().collect::<Vec<_>>() {
            let sequence = self.contents.messages[&store_id].item.sequence;
            self.with_message(store_id, |StoredMessage { topic, expires, .. }, source| {
                // A sender's user name can be trusted, unlike a session's.
                let (username, port) = (source.username(), Some(source.port).filter(|&it| it != 0));
                let id = text::check(source.id).filter(|id| !id.is_empty());
                let source = id.map(|id| StoredClient { id, username, port });
                push(&Record::Retain { sequence, topic, expires, source, at: None })
            })??;
        }
        Ok(())
    }

    fn write_sessions(
        &self,
        mut push: impl FnMut(&Record<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        for (id, kept) in &self.contents.sessions {
            // 2.0.11 may have written another client's user name. Leave out the port, so that no
            // listener's rules are applied to that name.
            let client = StoredClient { id, username: kept.username.as_deref(), port: None };
            let (session, expiry, offline_since) = (kept.key, kept.expiry, Some(self.now.time));
            push(&Record::Session { key: session, client, expiry, offline_since, will: None })?;
            for (filter, &ImportedSubscription { group, qos, no_local, retain_as_published, id }) in
                &kept.subscriptions
            {
                let topic::Subscription { group: name, filter } = parsed(filter);
                let group = name.zip(group).map(|(name, key)| StoredGroup { name, key });
                let subscription =
                    StoredSubscription { group, filter, qos, no_local, retain_as_published, id };
                push(&Record::Subscribe { session, subscription, replay: None, name: None })?;
            }
            kept.released.iter().try_for_each(|&id| push(&Record::Release { session, id }))?;
            kept.received.iter().try_for_each(|&id| push(&Record::Receive { session, id }))?;
        }
        Ok(())
    }

    fn with_message<T>(
        &mut self,
        store_id: u64,
        act: impl FnOnce(StoredMessage<'_>, chunk::DbClient<'_>) -> T,
    ) -> Result<T, ImportError> {
        let (offset, mut properties) =
            (self.contents.messages[&store_id].offset, PropertyList::default());
        let view = match self.reader.chunk_at(offset)? {
            Chunk::Message(it) => it.to_stored(&mut properties, self.now).zip(Some(it.source)),
            _ => None,
        };
        view.map(|((view, _), source)| act(view, source)).ok_or(ImportError::Damaged(offset))
    }

    /// What was imported, in words for the log.
    pub fn summary(&self) -> String {
        let DbContents { sessions, queues, unrouted, .. } = &self.contents;
        format!(
            "{} sessions, {} subscriptions, {} queued and {} retained messages; {} QoS 2 messages \
             were routed, and {} sessions and messages had expired",
            sessions.len(),
            sessions.values().map(|it| it.subscriptions.len()).sum::<usize>(),
            queues.values().map(Vec::len).sum::<usize>(),
            self.retained.len(),
            unrouted.len(),
            self.expired,
        )
    }

    /// The count and description of each kind of thing that was left out. The format has no
    /// checksum, so these may show damage.
    pub fn omissions(&self) -> impl Iterator<Item = (usize, &'static str)> + use<R> {
        let all = [
            (self.contents.unknown_chunks, "entries of an unknown kind"),
            (self.contents.dropped_properties, "message properties that MQTT forbids"),
            (self.absent, "references to messages that are not in the file"),
            (self.unused, "messages that nothing in the file refers to"),
            (
                self.transient,
                "messages for sessions with an expiry interval of 0, which are either MQTT 5 \
                 clients or bridges whose `local_clientid` is not in the configuration",
            ),
        ];
        all.into_iter().filter(|&(count, _)| count > 0)
    }
}

fn parsed(filter: &[u8]) -> topic::Subscription<'_> {
    topic::Subscription::new(filter).expect("it was checked when it was read")
}

//! A store's state as a database of format 6.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::time::Duration;

use super::chunk::{self, Chunk, DbDelivery, MAGIC, NEVER, state};
use crate::broker::{Part, bridge_name};
use crate::codec::{PacketId, QoS};
use crate::journal::record::{Item, Key, Record, StoredClient, StoredSubscription};
use crate::shards::WEBHOOK_PREFIX;
use crate::store::{Snapshot, Stamp};
use crate::time::Time;
use crate::topic;

/// The topic of an empty message that stands in for a released one. Mosquitto keeps a message until
/// PUBCOMP, and culex does not.
const RELEASED: &[u8] = b"$culex/released";

/// How Mosquitto begins the usual id of a bridge's session.
const LOCAL: &str = "local.";

/// How much of the state the format has no place for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exported {
    /// Wills.
    pub wills: usize,
    /// Ids of QoS 2 messages that were routed, and that their senders have not released.
    pub unreleased: usize,
    /// Subscriptions that are still owed retained messages.
    pub replays: usize,
    /// Names of STOMP clients' durable subscriptions, without which those end at the next CONNECT.
    pub durable_names: usize,
    /// Messages that wait for webhooks. They stay in offline sessions, which nothing there reads.
    pub for_webhooks: usize,
}

struct ExportedSession<'a> {
    header: chunk::DbSession<'a>,
    subscriptions: Vec<StoredSubscription<'a>>,
    deliveries: Vec<DbDelivery<'a>>,
    next_id: PacketId,
    /// The client id to write, where that differs from the session's own.
    alias: Option<String>,
}

#[derive(Default)]
struct ExportState<'a> {
    sessions: BTreeMap<Key, ExportedSession<'a>>,
    /// The members of each group. Mosquitto has no queue for a group, so the group's messages are
    /// dealt to its members in turn.
    members: BTreeMap<Key, Vec<(Key, StoredSubscription<'a>)>>,
    turn: usize,
    /// The sender of each retained message.
    retained: BTreeMap<u64, chunk::DbClient<'a>>,
    left_out: Exported,
}

/// Writes the snapshot as a `mosquitto.db`.
pub fn export(snapshot: &Snapshot, mut out: impl Write) -> io::Result<Exported> {
    let stand_in = snapshot.next_sequence();
    let mut state = ExportState::default();
    snapshot.read_records(|record| {
        state.add(record, stand_in, snapshot.now);
        Ok(())
    })?;
    state.convert_bridges();
    state.retire_webhooks();

    out.write_all(&[&MAGIC[..], &[0; 4], &6u32.to_be_bytes()].concat())?;
    let mut buffer = Vec::new();
    let mut put = |chunk: Chunk<'_>| {
        buffer.clear();
        chunk.encode(&mut buffer);
        out.write_all(&buffer)
    };
    put(Chunk::Settings { last_store_id: stand_in })?;
    snapshot.read_messages(|store_id, message| {
        put(Chunk::Message(chunk::DbMessage {
            store_id,
            deadline: deadline(message.expires, snapshot.now),
            source: state.retained.get(&store_id).copied().unwrap_or_default(),
            topic: message.topic.as_bytes(),
            payload: message.payload,
            properties: message.properties.as_bytes(),
            qos: message.qos,
            retain: message.retain,
        }))
    })?;
    if state.sessions.values().flat_map(|it| &it.deliveries).any(|it| it.store_id == stand_in) {
        let (store_id, qos) = (stand_in, QoS::ExactlyOnce);
        put(Chunk::Message(chunk::DbMessage {
            store_id,
            topic: RELEASED,
            qos,
            ..Default::default()
        }))?;
    }
    state.sessions.into_values().try_for_each(|session| session.write(&mut put))?;
    state.retained.into_keys().try_for_each(|store_id| put(Chunk::Retained { store_id }))?;
    out.flush().map(|()| state.left_out)
}

impl<'a> ExportState<'a> {
    /// Adds a record. Returns `None` if the record is for a session that is not persistent.
    fn add(&mut self, record: Record<'a>, stand_in: u64, now: Stamp) -> Option<()> {
        match record {
            Record::Session { key, client, expiry, offline_since, will } => {
                self.left_out.wills += usize::from(will.is_some());
                let end = match expiry {
                    0 => return None,
                    NEVER => Time::NEVER,
                    _ => offline_since.unwrap_or(now.time) + Duration::from_secs(expiry.into()),
                };
                let (client, deadline) = (client.into(), deadline(end, now));
                let header =
                    chunk::DbSession { client, deadline, interval: expiry, last_packet_id: 0 };
                let (subscriptions, deliveries) = Default::default();
                self.sessions.insert(
                    key,
                    ExportedSession {
                        header,
                        subscriptions,
                        deliveries,
                        next_id: PacketId::FIRST,
                        alias: None,
                    },
                );
            }
            Record::Subscribe { session, subscription, replay, name } => {
                self.sessions.get_mut(&session)?.subscriptions.push(subscription);
                self.left_out.replays += usize::from(replay.is_some());
                self.left_out.durable_names += usize::from(name.is_some());
                let group = subscription.group?.key;
                self.members.entry(group).or_default().push((session, subscription));
            }
            Record::Queue { holder, id, item } => self.queue(holder, id, &item)?,
            Record::Release { session, id } => {
                self.sessions.get_mut(&session)?.deliveries.push(DbDelivery {
                    store_id: stand_in,
                    packet_id: id.get(),
                    qos: QoS::ExactlyOnce,
                    state: state::AWAIT_PUBCOMP,
                    ..DbDelivery::default()
                });
            }
            Record::Receive { .. } => self.left_out.unreleased += 1,
            Record::NextId { session, id } => self.sessions.get_mut(&session)?.next_id = id,
            Record::Retain { sequence, source, .. } => {
                self.retained.insert(sequence, source.map(Into::into).unwrap_or_default());
            }
            _ => {}
        }
        Some(())
    }

    fn queue(&mut self, mut holder: Key, id: Option<PacketId>, item: &Item<'_>) -> Option<()> {
        let mut delivery = DbDelivery {
            store_id: item.sequence,
            packet_id: id.map_or(0, PacketId::get),
            qos: item.options.qos,
            state: match (id, item.options.qos) {
                (None, _) => state::QUEUED,
                (_, QoS::ExactlyOnce) => state::AWAIT_PUBREC,
                _ => state::AWAIT_PUBACK,
            },
            retain: item.options.retain,
            dup: id.is_some(),
            subscription_id: item.options.subscription_ids.first().copied(),
            ..DbDelivery::default()
        };
        if let Some(members) = self.members.get(&holder) {
            let (member, subscription) = members[self.turn % members.len()];
            (holder, self.turn) = (member, self.turn + 1);
            delivery.qos = delivery.qos.min(subscription.qos);
            delivery.subscription_id = subscription.id;
        }
        self.sessions.get_mut(&holder)?.deliveries.push(delivery);
        Some(())
    }

    /// A webhook's session keeps its messages, and loses the subscriptions that would fill it.
    fn retire_webhooks(&mut self) {
        self.sessions.retain(|_, session| {
            if !session.header.client.id.starts_with(WEBHOOK_PREFIX.as_bytes()) {
                return true;
            }
            session.subscriptions.clear();
            self.left_out.for_webhooks += session.deliveries.len();
            !session.deliveries.is_empty()
        });
    }

    /// Merges each bridge's sessions into one, under the id at which Mosquitto looks for the
    /// bridge's queue.
    fn convert_bridges(&mut self) {
        let mut taken = BTreeSet::new();
        let mut bridges = BTreeMap::<String, [Option<Key>; 4]>::new();
        for (&key, session) in &self.sessions {
            let id = String::from_utf8_lossy(session.header.client.id);
            if let Some((name, part)) = bridge_name(&id) {
                bridges.entry(name).or_default()[part as usize] = Some(key);
            } else if id.starts_with(LOCAL) {
                taken.insert(id.into_owned());
            }
        }
        for (name, keys) in bridges {
            let Some(queue) = keys[Part::Queue as usize] else { continue };
            let oldest_first = [Part::Refused, Part::StillBehind, Part::Behind];
            let aside = oldest_first.into_iter().filter_map(|part| keys[part as usize]);
            let aside = aside.filter_map(|key| self.sessions.remove(&key));
            // Each of these sessions had packet ids of its own, so their messages are queued
            // afresh.
            let mut deliveries: Vec<_> = aside
                .flat_map(|it| it.deliveries)
                .filter(|it| it.state != state::AWAIT_PUBCOMP)
                .map(|it| DbDelivery { state: state::QUEUED, packet_id: 0, dup: false, ..it })
                .collect();
            let Some(session) = self.sessions.get_mut(&queue) else { continue };
            deliveries.append(&mut session.deliveries);
            session.deliveries = deliveries;
            let id = usual_local_id(&name, std::mem::take(&mut session.header.client.username));
            session.alias = taken.insert(id.clone()).then_some(id);
        }
    }
}

impl ExportedSession<'_> {
    fn write(mut self, mut put: impl FnMut(Chunk<'_>) -> io::Result<()>) -> io::Result<()> {
        // Mosquitto gives a message its packet id when it queues it.
        let taken: BTreeSet<_> = self.deliveries.iter().map(|it| it.packet_id).collect();
        let ids = (0..u16::MAX).map(|steps| self.next_id.after(steps).get());
        let mut free = ids.filter(|id| !taken.contains(id)).cycle();
        let mut last_packet_id = self.next_id.get() - 1;
        for delivery in &mut self.deliveries {
            if delivery.state == state::QUEUED && delivery.qos != QoS::AtMostOnce {
                last_packet_id = free.next().unwrap_or(1);
                delivery.packet_id = last_packet_id;
            }
        }
        // Put released messages first. Beyond its window, Mosquitto would publish the stand-in
        // message.
        self.deliveries.sort_by_key(|it| it.state != state::AWAIT_PUBCOMP);

        let client_id = self.alias.as_ref().map_or(self.header.client.id, String::as_bytes);
        let client = chunk::DbClient { id: client_id, ..self.header.client };
        put(Chunk::Session(chunk::DbSession { client, last_packet_id, ..self.header }))?;
        for delivery in self.deliveries {
            put(Chunk::Delivery(DbDelivery { client_id, ..delivery }))?;
        }
        for StoredSubscription { group, filter, qos, no_local, retain_as_published, id } in
            self.subscriptions
        {
            let filter = topic::Subscription { group: group.map(|it| it.name), filter }.to_string();
            let filter = filter.as_bytes();
            put(Chunk::Subscription(chunk::DbSubscription {
                client_id,
                filter,
                qos,
                no_local,
                retain_as_published,
                id,
            }))?;
        }
        Ok(())
    }
}

impl<'a> From<StoredClient<'a>> for chunk::DbClient<'a> {
    fn from(StoredClient { id, username, port }: StoredClient<'a>) -> Self {
        let username = username.unwrap_or("").as_bytes();
        Self { id: id.as_bytes(), username, port: port.unwrap_or(0) }
    }
}

/// A bridge's session has the user name `REMOTE_CLIENTID@ADDRESS` once that bridge has connected.
fn usual_local_id(name: &str, username: &[u8]) -> String {
    match String::from_utf8_lossy(username).rsplit_once('@') {
        Some((remote_id, _)) => format!("{LOCAL}{remote_id}"),
        None => format!("{LOCAL}{}.{name}", rustix::system::uname().nodename().to_string_lossy()),
    }
}

fn deadline(time: Time, now: Stamp) -> u64 {
    if time == Time::NEVER { 0 } else { now.unix_seconds_at(time) }
}

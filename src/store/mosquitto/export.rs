//! A store's state as a database of format 6.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::time::Duration;

use super::chunk::{self, Chunk, Delivery, MAGIC, NEVER, state};
use crate::broker::Time;
use crate::broker::journal::record::{Client, Item, Key, Record, Subscription};
use crate::codec::{PacketId, QoS};
use crate::store::{Snapshot, Stamp};
use crate::topic;

/// Mosquitto keeps a message until PUBCOMP and culex does not, so an empty one stands in.
const RELEASED: &[u8] = b"$culex/released";

/// How much of the state the format has no place for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exported {
    /// Wills.
    pub wills: usize,
    /// Ids of QoS 2 messages that were routed, and that their senders have not released.
    pub unreleased: usize,
    /// Subscriptions that are still owed retained messages.
    pub replays: usize,
}

struct Session<'a> {
    header: chunk::Session<'a>,
    subscriptions: Vec<Subscription<'a>>,
    deliveries: Vec<Delivery<'a>>,
    next_id: PacketId,
}

#[derive(Default)]
struct State<'a> {
    sessions: BTreeMap<Key, Session<'a>>,
    /// Mosquitto has no queue for a group, so its members take turns at what waits.
    members: BTreeMap<Key, Vec<(Key, Subscription<'a>)>>,
    turn: usize,
    /// The sender of each retained message.
    retained: BTreeMap<u64, chunk::Client<'a>>,
    left_out: Exported,
}

/// Writes the snapshot as a `mosquitto.db`.
pub fn export(snapshot: &Snapshot, mut out: impl Write) -> io::Result<Exported> {
    let stand_in = snapshot.next_sequence();
    let mut state = State::default();
    snapshot.read_records(|record| {
        state.add(record, stand_in, snapshot.now);
        Ok(())
    })?;

    out.write_all(&[&MAGIC[..], &[0; 4], &6u32.to_be_bytes()].concat())?;
    let mut buffer = Vec::new();
    let mut put = |chunk: Chunk<'_>| {
        buffer.clear();
        chunk.encode(&mut buffer);
        out.write_all(&buffer)
    };
    put(Chunk::Settings { last_store_id: stand_in })?;
    snapshot.read_messages(|store_id, message| {
        put(Chunk::Message(chunk::Message {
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
        put(Chunk::Message(chunk::Message {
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

impl<'a> State<'a> {
    /// `None` for a record of a session that does not last.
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
                    chunk::Session { client, deadline, interval: expiry, last_packet_id: 0 };
                let (subscriptions, deliveries) = Default::default();
                self.sessions.insert(
                    key,
                    Session { header, subscriptions, deliveries, next_id: PacketId::FIRST },
                );
            }
            Record::Subscribe { session, subscription, replay } => {
                self.sessions.get_mut(&session)?.subscriptions.push(subscription);
                self.left_out.replays += usize::from(replay.is_some());
                let group = subscription.group?.key;
                self.members.entry(group).or_default().push((session, subscription));
            }
            Record::Queue { holder, id, item } => self.queue(holder, id, &item)?,
            Record::Release { session, id } => {
                self.sessions.get_mut(&session)?.deliveries.push(Delivery {
                    store_id: stand_in,
                    packet_id: id.get(),
                    qos: QoS::ExactlyOnce,
                    state: state::AWAIT_PUBCOMP,
                    ..Delivery::default()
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
        let mut delivery = Delivery {
            store_id: item.sequence,
            packet_id: id.map_or(0, PacketId::get),
            qos: item.manner.qos,
            state: match (id, item.manner.qos) {
                (None, _) => state::QUEUED,
                (_, QoS::ExactlyOnce) => state::AWAIT_PUBREC,
                _ => state::AWAIT_PUBACK,
            },
            retain: item.manner.retain,
            dup: id.is_some(),
            subscription_id: item.manner.subscription_ids.first().copied(),
            ..Delivery::default()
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
}

impl Session<'_> {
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
        // Past its window, Mosquitto would publish the stand-in.
        self.deliveries.sort_by_key(|it| it.state != state::AWAIT_PUBCOMP);

        let client_id = self.header.client.id;
        put(Chunk::Session(chunk::Session { last_packet_id, ..self.header }))?;
        for delivery in self.deliveries {
            put(Chunk::Delivery(Delivery { client_id, ..delivery }))?;
        }
        for Subscription { group, filter, qos, no_local, retain_as_published, id } in
            self.subscriptions
        {
            let filter = topic::Subscription { group: group.map(|it| it.name), filter }.to_string();
            let filter = filter.as_bytes();
            put(Chunk::Subscription(chunk::Subscription {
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

impl<'a> From<Client<'a>> for chunk::Client<'a> {
    fn from(Client { id, username, port }: Client<'a>) -> Self {
        let username = username.unwrap_or("").as_bytes();
        Self { id: id.as_bytes(), username, port: port.unwrap_or(0) }
    }
}

fn deadline(time: Time, now: Stamp) -> u64 {
    if time == Time::NEVER { 0 } else { now.unix_seconds_at(time) }
}

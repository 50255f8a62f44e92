//! A store's state as JSON lines. `docs/store-format.md` lists the types.

use std::io::{self, Write};

use base64ct::{Base64, Encoding};
use serde_json::{Map, Value, json};

use crate::broker::DropReason;
use crate::codec::Property;
use crate::journal::record::StoredMessage;
use crate::journal::record::{Record, StoredClient, StoredWill};
use crate::store::{Snapshot, Stamp};
use crate::text;
use crate::time::Time;

pub(super) fn write(snapshot: &Snapshot, mut out: impl Write) -> io::Result<()> {
    snapshot.read_records(|record| match line(record, snapshot.now) {
        Some(line) => writeln!(out, "{line}"),
        None => Ok(()),
    })?;
    snapshot.read_messages(|sequence, stored| {
        let mut line = message(&stored, snapshot.now);
        (line["type"], line["message"]) = ("message".into(), sequence.into());
        writeln!(out, "{line}")
    })?;
    out.flush()
}

fn line(record: Record<'_>, now: Stamp) -> Option<Value> {
    Some(match record {
        Record::Session { key, client: who, expiry, offline_since, will } => json!({
            "type": "session",
            "session": key.0,
            "client": client(who),
            "expiry_interval": (expiry != u32::MAX).then_some(expiry),
            "offline_since": offline_since.map(|time| now.unix_seconds_at(time)),
            "will": will.map(|StoredWill { message: stored, delay, lifetime }| json!({
                "message": message(&stored, now), "delay": delay, "expiry_interval": lifetime,
            })),
        }),
        Record::Subscribe { session, subscription, replay, name } => json!({
            "type": "subscription",
            "session": session.0,
            "group": subscription.group.map(|it| json!({ "name": it.name, "holder": it.key.0 })),
            "filter": subscription.filter.to_string(),
            "qos": subscription.qos as u8,
            "no_local": subscription.no_local,
            "retain_as_published": subscription.retain_as_published,
            "subscription_id": subscription.id,
            "durable_name": name,
            "owed_retained": replay.is_some(),
        }),
        Record::Queue { holder, id, item } => json!({
            "type": "queued",
            "holder": holder.0,
            "message": item.sequence,
            "packet_id": id.map(|id| id.get()),
            "qos": item.options.qos as u8,
            "retain": item.options.retain,
            "subscription_ids": item.options.subscription_ids,
        }),
        Record::Release { session, id } => {
            json!({ "type": "awaits_pubcomp", "session": session.0, "packet_id": id.get() })
        }
        Record::Receive { session, id } => {
            json!({ "type": "awaits_pubrel", "session": session.0, "packet_id": id.get() })
        }
        Record::Retain { sequence, topic, source, at, .. } => json!({
            "type": "retained",
            "topic": topic.to_string(),
            "message": sequence,
            "source": source.map(client),
            "retained_at": at.map(|it| it.unix_millis() / 1000),
        }),
        Record::Missed { holder, misses } => {
            let counts = DropReason::ALL.into_iter().map(|why| (why, misses.count(why.into())));
            let counts: Map<_, _> = counts
                .filter(|it| it.1 > 0)
                .map(|(why, it)| (why.name().into(), it.into()))
                .collect();
            let date = |time| (!counts.is_empty()).then(|| now.unix_seconds_at(time));
            json!({
                "type": "missed",
                "holder": holder.0,
                "suspended": misses.suspended,
                "first": date(misses.first),
                "last": date(misses.last),
                "reasons": counts,
            })
        }
        _ => return None,
    })
}

fn client(StoredClient { id, username, port }: StoredClient<'_>) -> Value {
    json!({ "id": id, "username": username, "port": port })
}

fn message(stored: &StoredMessage<'_>, now: Stamp) -> Value {
    let mut line = json!({
        "topic": stored.topic.to_string(),
        "qos": stored.qos as u8,
        "retain": stored.retain,
        "expires": (stored.expires != Time::NEVER).then(|| now.unix_seconds_at(stored.expires)),
    });
    match text::check(stored.payload) {
        Some(text) => line["payload"] = text.into(),
        None => line["payload_base64"] = Base64::encode_string(stored.payload).into(),
    }
    let mut user_properties = Vec::new();
    for property in stored.properties.iter() {
        match property {
            Property::PayloadFormat(format) => line["payload_format"] = format.into(),
            Property::ContentType(name) => line["content_type"] = name.into(),
            Property::ResponseTopic(topic) => line["response_topic"] = topic.into(),
            Property::CorrelationData(data) => {
                line["correlation_data_base64"] = Base64::encode_string(data).into();
            }
            Property::User(pair) => user_properties.push(pair),
            _ => {}
        }
    }
    if !user_properties.is_empty() {
        line["user_properties"] = json!(user_properties);
    }
    line
}

//! Stores with any contents: damaged files, and intact frames that hold any records at all.
//!
//! The broker must start, serve the sessions that it finds, compact, and start again.

#![no_main]

#[path = "../../tests/support/mod.rs"]
mod support;

use std::num::NonZeroU64;

use arbitrary::{Arbitrary, Result, Unstructured};
use culex::QoS;
use culex::broker::{Date, Time};
use culex::codec::Properties;
use culex::journal::record::{
    Gap, Item, Key, MissSummary, Record, SpoolSummary, StoredClient, StoredGroup, StoredMessage,
    StoredOptions, StoredSubscription, StoredWill,
};
use culex::store::{BaseWriter, Durability, Stamp, StoreError};
use culex::topic::{TopicFilter, TopicName};

use self::support::{FIRST_MILLIS, FakeDisk, KIB, Net, Stop, hello, msg, packet_id};

const IDS: [&str; 3] = ["a", "b", "c"];
const TOPICS: [&str; 3] = ["a", "a/b", "$SYS/a"];
const FILTERS: [&str; 3] = ["#", "a", "a/+"];
const NAMES: [&str; 3] =
    ["00000001-00000001.base", "00000002-00000001.log", "4294967295-00000001.log"];

/// What befalls the folder after the base is written.
#[derive(Arbitrary)]
enum Mishap<'a> {
    Overwrite {
        at: u16,
        bytes: &'a [u8],
    },
    Truncate {
        at: u16,
    },
    /// The base's frames are read again, as a log's.
    CopyAsLog,
    File {
        name: u8,
        bytes: &'a [u8],
    },
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let disk = FakeDisk::new(0);
    if fill(&disk, &mut Unstructured::new(bytes)).is_err() {
        return;
    }
    let net = Net::stopped_on(&disk, Durability::Always, |it| it.queue_budget = 64 * KIB);
    for _ in 0..2 {
        match net.start() {
            Err(StoreError::NewerFormat(_)) => break,
            outcome => outcome.unwrap(),
        }
        net.attempt("writer").publish(msg("a", "new").qos(2));
        let clients = IDS.map(|id| net.attempt(hello(id).persistent()));
        net.wait(3);
        net.compact();
        clients[0].hang_up();
        net.attempt(IDS[1]);
        net.stop(Stop::PowerCut);
    }
    net.abandon();
});

fn fill(disk: &FakeDisk, source: &mut Unstructured<'_>) -> Result<()> {
    let now = Stamp { time: time(source)?, unix_millis: FIRST_MILLIS };
    let mut base = BaseWriter::new(disk, now).unwrap();
    for _ in 0..source.int_in_range(0..=60)? {
        record(source)?.into_iter().for_each(|record| base.push(&record).unwrap());
    }
    base.finish().unwrap();
    let (name, mut bytes) = disk.files().pop_first().unwrap();
    for mishap in source.arbitrary_iter()?.take(4) {
        match mishap? {
            Mishap::Overwrite { at, bytes: new } => {
                bytes.iter_mut().skip(at.into()).zip(new).for_each(|(old, new)| *old = *new);
            }
            Mishap::Truncate { at } => bytes.truncate(at.into()),
            Mishap::CopyAsLog => disk.put(&format!("00000003{}.log", &name[8..17]), &bytes),
            Mishap::File { name, bytes } => disk.put(NAMES[usize::from(name) % NAMES.len()], bytes),
        }
    }
    disk.put(&name, &bytes);
    Ok(())
}

/// Mostly one that names the same few things as the others, and sometimes any that decodes.
fn record<'a>(source: &mut Unstructured<'a>) -> Result<Option<Record<'a>>> {
    let (session, sequence) = (key(source)?, number(source)?);
    let id = packet_id(source.int_in_range(1..=4)?);
    let filter = TopicFilter::new(source.choose(&FILTERS)?.as_bytes()).unwrap();
    let message = StoredMessage {
        topic: TopicName::new(source.choose(&TOPICS)?.as_bytes()).unwrap(),
        properties: Properties::NONE,
        payload: source.choose(&[&b""[..], b"text", &[0; 3000]])?,
        qos: *source.choose(&[QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce])?,
        retain: source.arbitrary()?,
        expires: time(source)?,
    };
    let StoredMessage { topic, qos, retain, expires, .. } = message;
    let group = source.arbitrary::<bool>()?.then(|| key(source)).transpose()?;
    Ok(Some(match source.int_in_range(0..=17)? {
        0 | 1 => Record::Message { sequence, message },
        2 => {
            let at = Date::from_unix_millis(number(source)?);
            Record::Retain { sequence, topic, expires, source: None, at }
        }
        3 | 4 => Record::Session {
            key: session,
            client: StoredClient {
                id: source.choose(&IDS)?,
                username: None,
                port: source.arbitrary()?,
            },
            expiry: number(source)? as u32,
            offline_since: Some(time(source)?).filter(|_| retain),
            will: group.and(Some(StoredWill { message, delay: sequence as u32, lifetime: None })),
        },
        5 => {
            let (group, no_local) =
                (group.map(|key| StoredGroup { name: "g", key }), source.arbitrary()?);
            let subscription = StoredSubscription {
                group,
                filter,
                qos,
                no_local,
                retain_as_published: retain,
                id: None,
            };
            let (replay, name) = (retain.then_some(sequence), no_local.then_some("durable"));
            Record::Subscribe { session, subscription, replay, name }
        }
        choice @ (6..=8 | 13 | 14) => {
            let options = StoredOptions { qos, retain, subscription_ids: Vec::new().into(), group };
            let mut item = Item::new(sequence, &message, options, time(source)?);
            item.payload_len = number(source)? as u32;
            match choice {
                13.. => Record::Spool { holder: session, item },
                _ => Record::Queue {
                    holder: session,
                    id: source.arbitrary::<bool>()?.then_some(id),
                    item,
                },
            }
        }
        9 if retain => Record::Stomp { session },
        9 => Record::Release { session, id },
        10 => Record::Receive { session, id },
        15 => Record::SpoolAlso { holder: session },
        16 => {
            let summary = SpoolSummary {
                first: sequence,
                last: number(source)?,
                last_qos0: number(source)?,
                len: number(source)?,
                head_bytes: number(source)?,
                payload_bytes: number(source)?,
                since: number(source)? as u32,
                expires,
                swept: time(source)?,
            };
            Record::Spooled { holder: session, summary }
        }
        17 => {
            let counts = vec![sequence; source.int_in_range(0..=12)?].into();
            let untold = group.and(Some(Gap { count: sequence, first: expires, last: expires }));
            let misses =
                MissSummary { counts, first: expires, last: expires, suspended: retain, untold };
            Record::Missed { holder: session, misses }
        }
        _ => return Ok(Record::decode(&mut source.arbitrary()?)),
    }))
}

fn number(source: &mut Unstructured<'_>) -> Result<u64> {
    match source.int_in_range(0..=9)? {
        8 => Ok(u64::MAX),
        9 => source.arbitrary(),
        small => Ok(small),
    }
}

fn key(source: &mut Unstructured<'_>) -> Result<Key> {
    Ok(Key(NonZeroU64::new(number(source)?).unwrap_or(NonZeroU64::MIN)))
}

fn time(source: &mut Unstructured<'_>) -> Result<Time> {
    number(source).map(|seconds| Time::from_millis(seconds.saturating_mul(1000)))
}

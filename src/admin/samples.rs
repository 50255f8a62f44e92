//! A shard's samples, as they cross to the node that keeps the topic tree.

use base64ct::{Base64, Encoding};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::broker::ops::{Excerpt, Sample, Samples};

#[derive(Deserialize, Serialize)]
pub(super) struct ShardSamples {
    /// Each topic, with how many messages were seen and the last few of them.
    topics: Vec<(String, u64, Vec<TopicValue>)>,
    is_partial: bool,
}

/// The API's form of a payload may lack its last bytes, so this one is different.
#[derive(Deserialize, Serialize)]
struct TopicValue {
    at: Option<u64>,
    publisher: Option<String>,
    qos: u8,
    retain: bool,
    #[serde(serialize_with = "encode", deserialize_with = "decode")]
    bytes: Vec<u8>,
    size: usize,
}

impl From<Samples> for ShardSamples {
    fn from(Samples { topics, is_partial }: Samples) -> Self {
        let value = |Sample { at, publisher, qos, retain, payload: Excerpt { bytes, size } }| {
            TopicValue { at, publisher, qos, retain, bytes, size }
        };
        let topics = topics.into_iter().map(|(topic, (count, values))| {
            (String::from_utf8_lossy(&topic).into(), count, values.into_iter().map(value).collect())
        });
        Self { topics: topics.collect(), is_partial }
    }
}

impl ShardSamples {
    /// Whether any message was passed over.
    pub(super) fn is_partial(&self) -> bool {
        self.is_partial
    }

    pub(super) fn into_topics(
        self,
    ) -> impl Iterator<Item = (String, u64, impl Iterator<Item = Sample>)> {
        let sample = |TopicValue { at, publisher, qos, retain, bytes, size }| Sample {
            at,
            publisher,
            qos,
            retain,
            payload: Excerpt { bytes, size },
        };
        let topics = self.topics.into_iter();
        topics.map(move |(topic, count, values)| (topic, count, values.into_iter().map(sample)))
    }
}

fn encode<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&Base64::encode_string(bytes))
}

fn decode<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    Base64::decode_vec(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

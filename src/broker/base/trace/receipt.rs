//! What has become of one message for each of its subscribers.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Actor, TraceEvent};

/// How many subscribers are named for each outcome, and how many bytes of names there are in all.
const NAMED: usize = 100;
const NAME_BYTES: usize = 1 << 20;

/// What has become of a message for one subscriber, from the worst to the best known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// It will not get the message.
    Missed,
    /// The message waits in its backlog.
    Queued,
    /// The message is on its way to the subscriber's shard.
    Forwarded,
    /// The message was committed to its connection.
    Sent,
}

/// One subscriber on a receipt.
#[derive(Debug, Deserialize, Serialize)]
#[allow(missing_docs, reason = "the API's description has each field")]
pub struct Delivered {
    pub client: Option<String>,
    pub group: Option<String>,
    pub outcome: Outcome,
    pub reason: Option<String>,
}

/// The outcomes of one message. All are counted, and the first few of each kind are named.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Receipt {
    counts: [usize; 4],
    named: Vec<Delivered>,
    #[serde(skip)]
    name_bytes: usize,
}

impl Receipt {
    /// The most subscribers that are named for one outcome.
    pub const NAMED: usize = NAMED;

    /// How many subscribers have this outcome.
    pub fn count(&self, outcome: Outcome) -> usize {
        self.counts[outcome as usize]
    }

    /// How many subscribers have any.
    pub fn total(&self) -> usize {
        self.counts.iter().sum()
    }

    /// The subscribers that are named, in the order in which they were served.
    pub fn into_named(self) -> Vec<Delivered> {
        self.named
    }

    /// Takes a step in the message's life, if that is its last for some subscriber.
    pub(super) fn take_step(
        &mut self,
        event: TraceEvent,
        actor: Actor<'_>,
        why: impl fmt::Display,
    ) {
        let outcome = match event {
            _ if matches!(actor, Actor::Broker) => return,
            TraceEvent::Sent => Outcome::Sent,
            TraceEvent::Queued => Outcome::Queued,
            TraceEvent::Dropped => Outcome::Missed,
            TraceEvent::Forwarded => Outcome::Forwarded,
            _ => return,
        };
        self.add(actor, outcome, why);
    }

    pub(crate) fn add(&mut self, actor: Actor<'_>, outcome: Outcome, why: impl fmt::Display) {
        self.counts[outcome as usize] += 1;
        if self.count(outcome) > NAMED || self.name_bytes >= NAME_BYTES {
            return;
        }
        let name = actor.name().map(String::from);
        self.name_bytes += name.as_ref().map_or(0, String::len);
        let (client, group) = if let Actor::Group(_) = actor { (None, name) } else { (name, None) };
        let reason = (outcome != Outcome::Sent).then(|| why.to_string());
        self.named.push(Delivered { client, group, outcome, reason });
    }
}

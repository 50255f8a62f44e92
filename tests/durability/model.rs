//! What clients have been promised and what they have got, judged from their side alone.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::*;

/// The reader that stands for all members of the shared group. They keep no common order.
pub(crate) const GROUP: &str = "group";

/// Each message has a number of its own, which is its payload.
#[derive(Default)]
pub(crate) struct Model {
    last_number: usize,
    /// With their topics.
    promised: BTreeMap<usize, String>,
    readers: BTreeMap<&'static str, Reader>,
    /// For each topic, the last value that was acknowledged and any that was sent since, each with
    /// whether it was. An empty one is a deletion.
    retained: BTreeMap<String, Vec<(Message, bool)>>,
}

#[derive(Default)]
struct Reader {
    /// It is owed what was composed after this, when its lasting subscription was granted.
    owed_after: Option<usize>,
    got: BTreeSet<usize>,
    got_exactly_once: BTreeSet<usize>,
    latest: BTreeMap<String, usize>,
}

impl Model {
    pub(crate) fn compose(&mut self, topic: &str, qos: u8) -> Message {
        self.last_number += 1;
        msg(topic, self.last_number).qos(qos)
    }

    /// A retained message or a deletion. Its topic must have no other that is unacknowledged.
    pub(crate) fn retain(&mut self, topic: &str, deletes: bool) -> Option<Message> {
        let message = if deletes { msg(topic, "").qos(1) } else { self.compose(topic, 1) };
        let nothing = || vec![(msg(topic, ""), true)];
        let values = self.retained.entry(topic.into()).or_insert_with(nothing);
        let is_settled = values.iter().all(|&(_, acknowledged)| acknowledged);
        is_settled.then(|| values.push((message.clone(), false)))?;
        Some(message.retained())
    }

    pub(crate) fn subscribed(&mut self, reader: &'static str) {
        self.readers.entry(reader).or_default().owed_after.get_or_insert(self.last_number);
    }

    pub(crate) fn acknowledged(&mut self, message: &Message) {
        match message.retain {
            true => _ = self.retained.insert(message.topic.clone(), vec![(message.clone(), true)]),
            false => _ = self.promised.insert(number(message), message.topic.clone()),
        }
    }

    pub(crate) fn delivered(&mut self, name: &'static str, message: &Message) {
        let (reader, number) = (self.readers.entry(name).or_default(), number(message));
        // A session that ends with its connection may be sent again what an earlier one had.
        let Some(owed_after) = reader.owed_after else { return };
        let is_repeat = message.qos == 2 && !reader.got_exactly_once.insert(number);
        assert!(!is_repeat, "{name} got QoS 2 message {number} twice");
        if reader.got.insert(number) && number > owed_after && name != GROUP {
            let before = reader.latest.insert(message.topic.clone(), number);
            assert!(before < Some(number), "{name} got {number} after {before:?}");
        }
    }

    pub(crate) fn check_retained(&self, found: &[Message]) {
        for (topic, values) in &self.retained {
            let text = found.iter().find(|it| it.topic == *topic).map(Message::text);
            let text = text.unwrap_or_default();
            assert!(
                values.iter().any(|it| it.0.text() == text),
                "{topic} holds {text:?}, not {values:?}"
            );
        }
    }

    /// Returns how many deliveries were owed.
    pub(crate) fn check_complete(&self) -> usize {
        let mut count = 0;
        for (name, reader) in &self.readers {
            let owed = self
                .promised
                .iter()
                .filter(|&(&it, _)| reader.owed_after.is_some_and(|at| it > at));
            let lost: Vec<_> =
                owed.inspect(|_| count += 1).filter(|it| !reader.got.contains(it.0)).collect();
            assert!(lost.is_empty(), "{name} never got {lost:?}");
        }
        count
    }
}

fn number(message: &Message) -> usize {
    message.text().parse().expect("a payload is a number")
}

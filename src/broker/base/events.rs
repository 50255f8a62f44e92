//! The latest things that have happened to a broker, which an operator may ask about afterwards.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// The most characters of an event's text. It may name a client, whose id can have 64 KiB.
const MAX_TEXT: usize = 512;

/// What an event is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    /// The process, or a new shard, has started.
    Start,
    /// The configuration has been reloaded, or that has failed.
    Reload,
    /// A backlog has been suspended or resumed.
    Suspension,
    /// A bridge has lost its connection, or has it again.
    Bridge,
    /// A webhook's service has begun to fail, or answers again.
    Webhook,
    /// A shard is down, or has a new owner.
    Failover,
    /// A kind that only a node of a later release knows.
    #[serde(other)]
    Other,
}

/// One thing that has happened.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Event {
    kind: EventKind,
    at: u64,
    text: String,
}

/// The last `MOST` events of each kind, so that a bridge that flaps erases no failover. An event
/// that is added twice is kept once.
#[derive(Debug, Default)]
pub(crate) struct EventLog<const MOST: usize = 64>(BTreeSet<Event>);

impl Event {
    /// `at` is in milliseconds since 1970, and `text` is whole sentences.
    pub fn new(kind: EventKind, at: u64, mut text: String) -> Self {
        if let Some((end, _)) = text.char_indices().nth(MAX_TEXT) {
            text = format!("{}…", &text[..end]);
        }
        Self { kind, at, text }
    }

    /// When it happened, in milliseconds since 1970.
    pub fn at(&self) -> u64 {
        self.at
    }

    /// What happened.
    pub fn text(&self) -> &str {
        &self.text
    }
}

impl<const MOST: usize> EventLog<MOST> {
    pub(crate) fn add(&mut self, event: Event) {
        let first = Event { kind: event.kind, at: 0, text: String::new() };
        self.0.insert(event);
        let mut of_kind = self.0.range(&first..).take_while(|it| it.kind == first.kind);
        if let Some(oldest) = of_kind.next().filter(|_| of_kind.count() >= MOST).cloned() {
            self.0.remove(&oldest);
        }
    }

    /// The events from the date `at` on, the latest first.
    pub(crate) fn since(&self, at: u64) -> Vec<Event> {
        let mut events = Vec::from_iter(self.0.iter().filter(|it| it.at >= at).cloned());
        events.sort_by_key(|it| std::cmp::Reverse(it.at));
        events
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_one_kind_erases_only_its_own() {
        let mut log = EventLog::<3>::default();
        log.add(Event::new(EventKind::Failover, 1, "first".into()));
        for at in [2, 3, 4, 5, 6, 6] {
            log.add(Event::new(EventKind::Bridge, at, "é".repeat(10_000)));
        }
        assert_eq!(Vec::from_iter(log.since(0).iter().map(Event::at)), [6, 5, 4, 1]);
        assert_eq!(log.since(6)[0].text().chars().count(), MAX_TEXT + 1);
    }
}

//! Retained messages, and their replay to new subscriptions.

use std::time::Duration;

use super::subscriptions::GrantedOptions;
use super::unsaved::UnsavedTopics;
use super::versions::{Effect, Versions};
use crate::broker::auth::{Identity, ListenerTable};
use crate::broker::base::{Charge, Fuel, Meter, RoutedMessage, SharedMessage};
use crate::journal::record::{Record, RetainedVersion};
use crate::journal::{DiskState, Journal};
use crate::message::{Message, MessageRef};
use crate::time::Time;
use crate::topic::{Cursor, NameTree, Step, TopicFilter, TopicName};

/// The least time between sweeps. An expired message is never sent, swept or not.
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// A guess at the memory for one level of a topic that shares no node with another.
const NODE: usize = 80;

/// The last retained message of each topic.
pub(crate) struct Retained {
    tree: NameTree<RetainedValue>,
    message_bytes: usize,
    /// How many times a topic has been removed from the tree.
    removals: u64,
    /// No later than the first expiry among the messages that the sweep will not yet come to.
    expires: Time,
    sweep: ExpirySweep,
    unsaved: UnsavedTopics,
    /// Only a shard that has peers has these.
    versions: Option<Box<Versions>>,
}

struct RetainedValue {
    message: Message,
    /// Who published it, if `check_retain_source` was on.
    source: Option<Box<Identity>>,
}

impl RetainedValue {
    fn size(&self) -> usize {
        self.message.size() + source_size(self.source.as_deref())
    }
}

/// The tree finds a value by its topic.
impl AsRef<[u8]> for RetainedValue {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self.message.parts().topic.as_bytes()
    }
}

fn source_size(source: Option<&Identity>) -> usize {
    source.map_or(0, |who| size_of::<Identity>() + who.text_len())
}

enum ExpirySweep {
    Rested { until: Time },
    At { page: usize },
}

/// The retained messages that one SUBSCRIBE is still owed. It must end in [`Retained::close`].
pub(crate) struct Replay {
    /// The routing sequence at SUBSCRIBE. A message from then on reaches the client live.
    sequence: u64,
    granted: GrantedOptions,
    filter: Box<[u8]>,
    cursor: Cursor,
    _charge: Charge,
}

/// When a change to a retained message is written to the store.
#[derive(Clone, Copy)]
pub(crate) enum WriteBack {
    /// In the batch that the publisher's acknowledgement waits for.
    Now,
    /// A little after this time, together with the topic's further changes.
    After(Time),
}

impl Replay {
    pub(crate) fn sequence(&self) -> u64 {
        self.sequence
    }

    pub(crate) fn granted(&self) -> GrantedOptions {
        self.granted
    }

    pub(crate) fn filter(&self) -> TopicFilter<'_> {
        TopicFilter::from_checked(&self.filter)
    }

    /// Moves on from the message that [`Retained::seek`] found.
    pub(crate) fn pass(&mut self) {
        self.cursor.pass();
    }
}

impl Retained {
    /// Whether keeping this message would stay within `budget`, or at least take no more.
    pub(crate) fn has_room_for(
        &self,
        message: &MessageRef<'_>,
        source: Option<&Identity>,
        budget: usize,
    ) -> bool {
        let size = message.size() + source_size(source);
        let fits = |separators: usize| self.bytes() + size + NODE * (separators + 1) <= budget;
        // The topic's length spares counting its levels, unless the budget is nearly used.
        message.payload.is_empty() && self.versions.is_none()
            || fits(message.topic.as_bytes().len())
            || fits(message.topic.depth())
            || self
                .tree
                .get(message.topic)
                .is_some_and(|old| old.size() >= size || message.payload.is_empty())
    }

    /// So many messages from this source, of so many bytes in all, are certain to stay within
    /// `budget`, whatever their topics.
    pub(crate) fn certain_room(&self, source: Option<&Identity>, budget: usize) -> (usize, usize) {
        let half = budget.saturating_sub(self.bytes()) / 2;
        (half / (SharedMessage::OVERHEAD + source_size(source) + NODE), half / (NODE + 2))
    }

    pub(crate) fn get(&self, topic: TopicName<'_>) -> Option<&Message> {
        self.tree.get(topic).map(|value| &value.message)
    }

    /// Makes `value` the retained message of `topic`, or leaves the topic with none, and journals
    /// that. `$SYS` is never stored.
    pub(crate) fn set(
        &mut self,
        topic: TopicName<'_>,
        value: Option<(&mut RoutedMessage<'_>, Option<&Identity>)>,
        write_back: WriteBack,
        journal: &mut Journal,
        listeners: &ListenerTable,
    ) {
        let old = match &value {
            Some((message, source)) => self.insert(message.to_message(), topic, *source),
            None => self.remove(topic),
        };
        if !journal.is_enabled() || topic.as_bytes().starts_with(b"$SYS") {
            return;
        }
        journal.note_garbage(if self.unsaved.contains(topic) { 0 } else { old });
        if let WriteBack::After(now) = write_back {
            return self.unsaved.note(topic, old > 0, value.is_some(), now);
        }
        self.unsaved.remove(topic);
        write(topic, value, journal, listeners);
    }

    /// As [`set`](Self::set), for a change that has a version and only this effect.
    pub(crate) fn set_version(
        &mut self,
        (topic, version): (TopicName<'_>, RetainedVersion),
        value: Option<(&mut RoutedMessage<'_>, Option<&Identity>)>,
        Effect { shows, saves }: Effect,
        journal: &mut Journal,
        listeners: &ListenerTable,
    ) {
        let old = match &value {
            Some((message, _)) if !shows => message.size(),
            Some((message, source)) => self.insert(message.to_message(), topic, *source),
            None if !shows => 0,
            None => self.remove(topic),
        };
        if saves {
            journal.note_garbage(old);
            write(topic, value, journal, listeners);
            journal.append(&Record::Version { topic, version });
        }
    }

    /// A topic's retained message, with its source.
    pub(crate) fn value(&self, topic: TopicName<'_>) -> Option<(Message, Option<Identity>)> {
        self.tree.get(topic).map(|it| (it.message.clone(), it.source.as_deref().cloned()))
    }

    pub(crate) fn keep_versions(&mut self, versions: Versions) {
        self.versions = Some(Box::new(versions));
    }

    #[inline]
    pub(crate) fn versions(&self) -> Option<&Versions> {
        self.versions.as_deref()
    }

    #[inline]
    pub(crate) fn versions_mut(&mut self) -> Option<&mut Versions> {
        self.versions.as_deref_mut()
    }

    /// Takes on a message that the store has.
    pub(crate) fn restore(&mut self, message: &Message, source: Option<&Identity>) {
        self.insert(message.clone(), message.parts().topic, source);
    }

    /// When [`save_next`](Self::save_next) has work that the store can take.
    #[inline]
    pub(crate) fn save_deadline(&self, journal: &Journal) -> Time {
        let waits = journal.is_congested() || journal.disk() >= DiskState::Reserve;
        if waits { Time::NEVER } else { self.unsaved.deadline() }
    }

    pub(crate) fn has_unsaved(&self) -> bool {
        self.unsaved.deadline() != Time::NEVER
    }

    /// Writes one of the topics whose write-back was put off.
    pub(crate) fn save_next(
        &mut self,
        journal: &mut Journal,
        listeners: &ListenerTable,
        fuel: &mut Fuel,
        now: Time,
    ) {
        let Some(name) = self.unsaved.take_next(now) else { return };
        let topic = TopicName::from_checked(&name);
        let value = self.tree.get(topic);
        fuel.spend(Fuel::UPDATE + value.map_or(0, |it| it.message.size() / 256));
        let mut value = value.map(|it| (RoutedMessage::of(&it.message), it.source.as_deref()));
        write(
            topic,
            value.as_mut().map(|(message, source)| (message, *source)),
            journal,
            listeners,
        );
        journal.request_sync();
    }

    /// Returns the size of the message that it replaces, or 0.
    fn insert(
        &mut self,
        message: Message,
        topic: TopicName<'_>,
        source: Option<&Identity>,
    ) -> usize {
        self.expires = self.expires.min(message.expires());
        let value = RetainedValue { message, source: source.cloned().map(Box::new) };
        self.message_bytes += value.size();
        let old = self.tree.insert(topic, value).map_or(0, |old| old.size());
        self.message_bytes -= old;
        old
    }

    /// Returns the size of the message that was there, or 0.
    fn remove(&mut self, topic: TopicName<'_>) -> usize {
        let old = self.tree.remove(topic).map_or(0, |old| old.size());
        self.removals += u64::from(old > 0);
        self.message_bytes -= old;
        old
    }

    /// Starts a replay, unless a short look shows that nothing matches.
    pub(crate) fn open(
        &mut self,
        filter: TopicFilter<'_>,
        granted: GrantedOptions,
        sequence: u64,
        meter: &Meter,
    ) -> Option<Replay> {
        if self.tree.is_empty() {
            return None;
        }
        let mut cursor = self.tree.open(filter);
        if let Step::Done = self.tree.seek(&mut cursor, &mut (2 * Fuel::UPDATE)) {
            self.tree.close(cursor);
            return None;
        }
        let size = size_of::<Replay>() + 2 * filter.as_bytes().len() + NODE * (filter.depth() + 1);
        let (filter, charge) = (filter.as_bytes().into(), meter.charge(size));
        Some(Replay { sequence, granted, filter, cursor, _charge: charge })
    }

    /// Finds the replay's next message, or the same one again if it was not passed.
    pub(crate) fn seek(
        &mut self,
        replay: &mut Replay,
        now: Time,
        fuel: &mut Fuel,
        mut allowed: impl FnMut(MessageRef<'_>, Option<&Identity>) -> bool,
    ) -> Step<&Message> {
        let sequence = replay.sequence;
        let is_owed = |RetainedValue { message, source }: &RetainedValue| {
            message.sequence() < sequence
                && !message.has_expired(now)
                && allowed(message.parts(), source.as_deref())
        };
        self.tree
            .seek_where(&mut replay.cursor, fuel.steps_mut(), is_owed)
            .map(|value| &value.message)
    }

    pub(crate) fn close(&mut self, replay: Replay) {
        self.tree.close(replay.cursor);
    }

    /// When [`sweep`](Self::sweep) next has work.
    pub(crate) fn sweep_deadline(&self) -> Time {
        match self.sweep {
            ExpirySweep::Rested { until } => until.max(self.expires + Duration::from_millis(1)),
            ExpirySweep::At { .. } => Time::ZERO,
        }
    }

    /// Removes expired messages for as long as the fuel lasts. The store sees for itself that they
    /// have expired.
    pub(crate) fn sweep(&mut self, journal: &mut Journal, fuel: &mut Fuel, now: Time) {
        let before = self.bytes();
        while self.sweep_deadline() <= now && !fuel.is_spent() {
            match self.sweep {
                ExpirySweep::At { page } => self.sweep = self.sweep_page(page, fuel, now),
                ExpirySweep::Rested { .. } => {
                    (self.sweep, self.expires) = (ExpirySweep::At { page: 0 }, Time::NEVER);
                }
            }
        }
        journal.note_garbage(before - self.bytes());
    }

    fn sweep_page(&mut self, page: usize, fuel: &mut Fuel, now: Time) -> ExpirySweep {
        let Some(messages) = self.tree.page(page) else {
            return ExpirySweep::Rested { until: now + SWEEP_INTERVAL };
        };
        let mut expired = Vec::new();
        for RetainedValue { message, .. } in messages {
            fuel.spend(1);
            match message.has_expired(now) {
                true => expired.push(message.clone()),
                false => self.expires = self.expires.min(message.expires()),
            }
        }
        fuel.spend(expired.len() * Fuel::UPDATE);
        expired.iter().for_each(|message| _ = self.remove(message.parts().topic));
        ExpirySweep::At { page: page + 1 }
    }

    /// The messages in the order of storage, each with its place.
    pub(crate) fn from(&self, place: usize) -> impl Iterator<Item = (usize, &Message)> {
        self.tree.from(place).map(|(place, value)| (place, &value.message))
    }

    /// How many times a topic has come or gone. `None` while an expired message may be unswept.
    pub(crate) fn revision(&self, now: Time) -> Option<u64> {
        let is_swept = matches!(self.sweep, ExpirySweep::Rested { .. }) && now < self.expires;
        is_swept.then(|| self.len() as u64 + 2 * self.removals)
    }

    pub(crate) fn len(&self) -> usize {
        self.tree.len()
    }

    /// About how much memory the messages and their tree take.
    pub(crate) fn bytes(&self) -> usize {
        self.message_bytes + self.tree.footprint() + self.versions().map_or(0, Versions::bytes)
    }
}

/// Journals a topic's retained message, or that it has none.
fn write(
    topic: TopicName<'_>,
    value: Option<(&mut RoutedMessage<'_>, Option<&Identity>)>,
    journal: &mut Journal,
    listeners: &ListenerTable,
) {
    let Some((message, source)) = value else { return journal.log_unretain(topic) };
    let (sequence, source) = (message.write(journal), source.map(|who| listeners.to_stored(who)));
    journal.log_retain(sequence, topic, message.expires, source);
}

impl Default for Retained {
    fn default() -> Self {
        let sweep = ExpirySweep::Rested { until: Time::ZERO };
        Self {
            tree: NameTree::default(),
            message_bytes: 0,
            removals: 0,
            expires: Time::NEVER,
            sweep,
            unsaved: UnsavedTopics::default(),
            versions: None,
        }
    }
}

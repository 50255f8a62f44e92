//! Retained messages, and their replay to new subscriptions.

use std::collections::BTreeMap;
use std::time::Duration;

use super::followers::{Change, Followers};
use super::subscriptions::GrantedOptions;
use super::unsaved::UnsavedTopics;
use super::versions::{Effect, Versions};
use crate::broker::auth::{Identity, ListenerTable};
use crate::broker::base::{Charge, Fuel, Meter, RoutedMessage, SharedMessage};
use crate::journal::record::{Record, RetainedVersion};
use crate::journal::{DiskState, Journal};
use crate::message::{Message, MessageRef};
use crate::time::{Date, Time};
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
    /// The walks of an operator's readers, by the readers' ids.
    walks: BTreeMap<u64, Walk>,
    /// Present while somebody follows. They are kept here so that no change can pass them by.
    pub(super) followers: Option<Box<Followers>>,
}

/// A place among the matches of a filter.
struct Walk {
    cursor: Cursor,
    /// The messages from this sequence number on are passed over.
    end: u64,
}

/// A message that is to be retained.
pub(crate) struct NewValue<'a, 'm> {
    pub(crate) message: &'a mut RoutedMessage<'m>,
    pub(crate) source: Option<&'a Identity>,
    pub(crate) at: Option<Date>,
    /// Whether its topic may have a follower. A route that knows better spares the search.
    pub(crate) may_be_followed: bool,
}

/// A retained message, with the date on which it was retained if that is known.
pub(crate) type Dated<'a> = (&'a Message, Option<Date>);

struct RetainedValue {
    message: Message,
    /// Who published it, if `check_retain_source` was on.
    source: Option<Box<Identity>>,
    /// When it was retained. Store format 1 and Mosquitto's database do not say.
    at: Option<Date>,
}

impl RetainedValue {
    fn dated(&self) -> Dated<'_> {
        (&self.message, self.at)
    }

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

    pub(crate) fn get(&self, topic: TopicName<'_>) -> Option<Dated<'_>> {
        self.tree.get(topic).map(RetainedValue::dated)
    }

    /// Makes `value` the retained message of `topic`, or leaves the topic with none, and journals
    /// that. `$SYS` is never stored.
    pub(crate) fn set(
        &mut self,
        topic: TopicName<'_>,
        value: Option<NewValue<'_, '_>>,
        write_back: WriteBack,
        journal: &mut Journal,
        listeners: &ListenerTable,
    ) {
        let old = match &value {
            Some(new) => self.insert_new(topic, new),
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
        value: Option<NewValue<'_, '_>>,
        Effect { shows, saves }: Effect,
        journal: &mut Journal,
        listeners: &ListenerTable,
    ) {
        let old = match &value {
            Some(new) if !shows => new.message.size(),
            Some(new) => self.insert_new(topic, new),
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
    pub(crate) fn restore(
        &mut self,
        message: &Message,
        source: Option<&Identity>,
        at: Option<Date>,
    ) {
        self.insert(message.clone(), message.parts().topic, source, at);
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
        let mut message = value.map(|it| RoutedMessage::of(&it.message));
        let value = message.as_mut().zip(value).map(|(message, it)| NewValue {
            message,
            source: it.source.as_deref(),
            at: it.at,
            may_be_followed: true,
        });
        write(topic, value, journal, listeners);
        journal.request_sync();
    }

    /// As [`insert`](Self::insert), and tells the followers.
    #[inline]
    fn insert_new(&mut self, topic: TopicName<'_>, new: &NewValue<'_, '_>) -> usize {
        let message = new.message.to_message();
        if let Some(followers) = self.followers.as_mut().filter(|_| new.may_be_followed) {
            followers.tell(topic, || Change::Retained(message.lend(), new.at));
        }
        self.insert(message, topic, new.source, new.at)
    }

    /// Returns the size of the message that it replaces, or 0.
    fn insert(
        &mut self,
        message: Message,
        topic: TopicName<'_>,
        source: Option<&Identity>,
        at: Option<Date>,
    ) -> usize {
        self.expires = self.expires.min(message.expires());
        let value = RetainedValue { message, source: source.cloned().map(Box::new), at };
        self.message_bytes += value.size();
        let old = self.tree.insert(topic, value).map_or(0, |old| old.size());
        self.message_bytes -= old;
        old
    }

    /// Returns the size of the message that was there, or 0.
    fn remove(&mut self, topic: TopicName<'_>) -> usize {
        let old = self.tree.remove(topic).map_or(0, |old| old.size());
        if let Some(followers) = &mut self.followers {
            followers.tell(topic, || Change::Deleted(topic.to_string()));
        }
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
        let is_owed = |RetainedValue { message, source, .. }: &RetainedValue| {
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

    /// Starts a reader's walk over the messages that match, and whose sequence numbers are below
    /// `end`. It must end in [`end_walk`](Self::end_walk).
    pub(crate) fn begin_walk(&mut self, reader: u64, filter: TopicFilter<'_>, end: u64) {
        self.end_walk(reader);
        self.walks.insert(reader, Walk { cursor: self.tree.open(filter), end });
    }

    /// Passes the next message of a reader's walk. `None` if the reader has no walk.
    pub(crate) fn walk(
        &mut self,
        reader: u64,
        now: Time,
        fuel: &mut Fuel,
    ) -> Option<Step<Dated<'_>>> {
        let Walk { cursor, end } = self.walks.get_mut(&reader)?;
        let is_owed =
            |it: &RetainedValue| it.message.sequence() < *end && !it.message.has_expired(now);
        let step = self.tree.seek_where(cursor, fuel.steps_mut(), is_owed);
        cursor.pass();
        Some(step.map(RetainedValue::dated))
    }

    pub(crate) fn end_walk(&mut self, reader: u64) {
        if let Some(walk) = self.walks.remove(&reader) {
            self.tree.close(walk.cursor);
        }
    }

    /// Tells the followers of a message that has not become its topic's retained message.
    #[cold]
    pub(crate) fn tell_followers(&mut self, message: &MessageRef<'_>, at: Option<Date>) {
        // An empty retained message is a deletion, of which they are told as it takes effect.
        let is_deletion = message.retain && message.payload.is_empty();
        if let Some(followers) = self.followers.as_mut().filter(|_| !is_deletion) {
            followers.tell(message.topic, || Change::Published(Message::new(message), at));
        }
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
    pub(crate) fn from(&self, place: usize) -> impl Iterator<Item = (usize, Dated<'_>)> {
        self.tree.from(place).map(|(place, value)| (place, value.dated()))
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
    value: Option<NewValue<'_, '_>>,
    journal: &mut Journal,
    listeners: &ListenerTable,
) {
    let Some(NewValue { message, source, at, .. }) = value else {
        return journal.log_unretain(topic);
    };
    let (sequence, source) = (message.write(journal), source.map(|who| listeners.to_stored(who)));
    journal.log_retain(sequence, topic, message.expires, source, at);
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
            walks: BTreeMap::new(),
            followers: None,
        }
    }
}

//! What a connection has sent that the broker is still holding. An idle one holds nothing.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use super::message::Message;
use super::meter::{Charge, Meter};
use super::session::IdSet;
use super::{Pace, Time};
use crate::codec::{Header, PacketId, QoS};

/// A topic that is remembered counts as part of the connection's fixed cost, so it must be short.
const LONGEST_TAKEN: usize = 512;

/// The receiving half of one connection.
pub(super) struct Inlet {
    pub(super) last_heard: Time,
    /// Whether any byte has come. A port probe sends none.
    pub(super) has_spoken: bool,
    /// Whether its input was paused, and the store may be what ends that.
    pub(super) paused: bool,
    /// Whether it was paused for a rate limit, which its timer ends.
    pub(super) throttled: bool,
    pub(super) pace: Pace,
    /// The QoS 2 publishes on this connection that await PUBREL.
    pub(super) unreleased: usize,
    /// The start of a packet, or all that was left when the connection's turn ended.
    unread: Vec<u8>,
    rare: Option<Box<Rare>>,
    /// What is kept for it elsewhere: by its transport, and to check its login.
    in_transport: u32,
    for_login: u32,
    /// For all of the above.
    charge: Charge,
}

#[derive(Default)]
struct Rare {
    parked: VecDeque<Parked>,
    parked_bytes: usize,
    parked_qos2: IdSet,
    /// When the parked publishes are next reviewed, and the one that the search has come to.
    next_review: Time,
    searched: usize,
    /// Since when a subscriber has been waiting for them, and none has been released.
    awaited_since: Option<Time>,
    /// The last topic that a subscriber had ample room for while another was short of it, and when.
    taken: Option<(Rc<[u8]>, Time)>,
    aliases: BTreeMap<u16, Rc<[u8]>>,
    alias_bytes: usize,
}

/// A QoS 1 or 2 publish that is held back: not routed, not acknowledged, and still the client's.
pub(super) struct Parked {
    pub(super) message: Message,
    pub(super) id: PacketId,
    pub(super) since: Time,
}

impl Inlet {
    pub(super) fn new(meter: &Meter, now: Time) -> Self {
        let (unread, charge) = (Vec::new(), meter.charge(0));
        Self {
            last_heard: now,
            has_spoken: false,
            paused: false,
            throttled: false,
            pace: Pace::default(),
            unreleased: 0,
            unread,
            rare: None,
            in_transport: 0,
            for_login: 0,
            charge,
        }
    }

    #[inline]
    pub(super) fn heard(&mut self, now: Time) {
        (self.last_heard, self.has_spoken) = (now, true);
    }

    /// What it holds of the input budget.
    pub(super) fn bytes(&self) -> usize {
        self.charge.bytes()
    }

    #[inline]
    pub(super) fn take_unread(&mut self) -> Option<Vec<u8>> {
        if self.unread.is_empty() {
            return None;
        }
        let unread = std::mem::take(&mut self.unread);
        self.recount();
        Some(unread)
    }

    /// Whether anything has come after the first unread packet.
    pub(super) fn has_more_than_one_packet(&self) -> bool {
        matches!(Header::parse(&self.unread), Ok(Some(first)) if first.packet_len() < self.unread.len())
    }

    pub(super) fn keep_unread(&mut self, unread: Vec<u8>) {
        self.unread = unread;
        self.recount();
    }

    #[inline]
    pub(super) fn parked(&self) -> usize {
        self.rare.as_ref().map_or(0, |rare| rare.parked.len())
    }

    pub(super) fn parked_bytes(&self) -> usize {
        self.rare.as_ref().map_or(0, |rare| rare.parked_bytes)
    }

    pub(super) fn has_parked_qos2(&self, id: PacketId) -> bool {
        self.rare.as_ref().is_some_and(|rare| rare.parked_qos2.contains(id))
    }

    /// Adds a publish behind those that are held.
    pub(super) fn park(&mut self, parked: Parked) {
        let rare = self.rare.get_or_insert_default();
        rare.parked_bytes += parked.message.size();
        if parked.message.view().qos == QoS::ExactlyOnce {
            rare.parked_qos2.insert(parked.id);
        }
        rare.parked.push_back(parked);
        self.recount();
    }

    pub(super) fn first_parked(&self) -> Option<&Parked> {
        self.rare.as_ref()?.parked.front()
    }

    /// The first parked message and its time, unless the last review was less than `interval` ago.
    pub(super) fn begin_review(
        &mut self,
        now: Time,
        interval: Duration,
    ) -> Option<(Message, Time)> {
        let rare = self.rare.as_mut().filter(|rare| rare.next_review <= now)?;
        rare.next_review = now + interval;
        rare.parked.front().map(|first| (first.message.clone(), first.since))
    }

    pub(super) fn awaited_since(&self) -> Option<Time> {
        self.rare.as_ref()?.awaited_since
    }

    pub(super) fn set_awaited_since(&mut self, since: Option<Time>) {
        self.rare.get_or_insert_default().awaited_since = since;
    }

    pub(super) fn taken(&self) -> Option<(Rc<[u8]>, Time)> {
        self.rare.as_ref()?.taken.clone()
    }

    pub(super) fn set_taken(&mut self, topic: &[u8], now: Time) {
        if topic.len() > LONGEST_TAKEN {
            return;
        }
        let taken = &mut self.rare.get_or_insert_default().taken;
        let known = taken.take().map(|(known, _)| known).filter(|known| **known == *topic);
        *taken = Some((known.unwrap_or_else(|| topic.into()), now));
    }

    /// The parked message that the search has come to, after passing over those that it has no need
    /// to see. At the end there is none, and the next search starts again.
    pub(super) fn search_parked(
        &mut self,
        is_passed: impl Fn(&Message) -> bool,
    ) -> Option<Message> {
        let Rare { parked, searched, .. } = self.rare.as_deref_mut()?;
        let next = parked.range(*searched..).position(|it| !is_passed(&it.message));
        *searched = next.map_or(0, |steps| *searched + steps);
        next.map(|_| parked[*searched].message.clone())
    }

    /// Lets go of the publish that has been held longest.
    pub(super) fn unpark(&mut self) {
        let Some(rare) = &mut self.rare else { return };
        let Some(Parked { message, id, .. }) = rare.parked.pop_front() else { return };
        rare.parked_bytes -= message.size();
        rare.searched = rare.searched.saturating_sub(1);
        if message.view().qos == QoS::ExactlyOnce {
            rare.parked_qos2.remove(id);
        }
        if rare.parked.is_empty() {
            (rare.parked, rare.parked_qos2) = Default::default();
        }
        self.recount();
    }

    pub(super) fn alias(&self, alias: u16) -> Option<Rc<[u8]>> {
        self.rare.as_ref()?.aliases.get(&alias).cloned()
    }

    pub(super) fn set_alias(&mut self, alias: u16, topic: &[u8]) {
        let rare = self.rare.get_or_insert_default();
        if rare.aliases.get(&alias).is_none_or(|known| **known != *topic) {
            rare.alias_bytes += topic.len();
            rare.alias_bytes -= rare.aliases.insert(alias, topic.into()).map_or(0, |old| old.len());
            self.recount();
        }
    }

    pub(super) fn set_in_transport(&mut self, bytes: usize) {
        self.in_transport = bytes as u32;
        self.recount();
    }

    pub(super) fn set_for_login(&mut self, bytes: usize) {
        self.for_login = bytes as u32;
        self.recount();
    }

    /// Lets go of everything.
    pub(super) fn clear(&mut self) {
        (self.rare, self.in_transport, self.for_login) = (None, 0, 0);
        self.keep_unread(Vec::new());
    }

    fn recount(&mut self) {
        let rare = self.rare.as_ref().map_or(0, |rare| rare.parked_bytes + rare.alias_bytes);
        let elsewhere = (self.in_transport + self.for_login) as usize;
        self.charge.set(self.unread.capacity() + rare + elsewhere);
    }
}

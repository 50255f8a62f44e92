//! What a connection has sent that the broker still holds. An idle connection holds nothing.

use std::collections::{BTreeMap, VecDeque};

use crate::broker::base::{Charge, IdSet, Meter, Pace};
use crate::codec::{Header, PacketId, QoS};
use crate::message::Message;
use crate::time::Time;

/// The receiving half of one connection.
pub(crate) struct Inbound {
    pub(super) last_heard: Time,
    /// Whether any byte has come. A port probe sends none.
    pub(super) has_spoken: bool,
    /// Whether reading is paused until the store has caught up.
    pub(super) paused: bool,
    /// Whether reading is paused for a rate limit, until the connection's timer fires.
    pub(super) throttled: bool,
    /// Whether reading is paused until a renewal of the login, or a command, has its answer.
    pub(super) waits: bool,
    pub(super) pace: Pace,
    /// How many QoS 2 publishes on this connection await PUBREL.
    unreleased: u32,
    rare: Option<Box<Rare>>,
    /// What is kept for the connection elsewhere: by its transport, and to check its login.
    in_transport: u32,
    for_login: u32,
    /// Counts all of the above against `input_budget`.
    charge: Charge,
}

/// What a device that sends one small packet at a time never needs.
#[derive(Default)]
struct Rare {
    /// The start of a packet, or all that was left when the connection's turn ended.
    unread: Vec<u8>,
    held: VecDeque<HeldPublish>,
    held_bytes: usize,
    held_qos2: IdSet,
    /// The place in `held` that [`Inbound::search_held`] has come to.
    searched: usize,
    aliases: BTreeMap<u16, Box<[u8]>>,
    alias_bytes: usize,
    /// See [`Inbound::subscribes_until`].
    subscribes_until: Option<Time>,
}

/// A QoS 1 or 2 publish that waits for room: not routed, not acknowledged, and still the client's.
#[derive(Clone)]
pub(crate) struct HeldPublish {
    pub(crate) message: Message,
    pub(crate) id: PacketId,
    pub(crate) since: Time,
}

impl Inbound {
    pub(super) fn new(meter: &Meter, now: Time) -> Self {
        Self {
            last_heard: now,
            has_spoken: false,
            paused: false,
            throttled: false,
            waits: false,
            pace: Pace::default(),
            unreleased: 0,
            rare: None,
            in_transport: 0,
            for_login: 0,
            charge: meter.charge(0),
        }
    }

    pub(crate) fn last_heard(&self) -> Time {
        self.last_heard
    }

    pub(crate) fn has_spoken(&self) -> bool {
        self.has_spoken
    }

    #[inline]
    pub(crate) fn waits(&self) -> bool {
        self.waits
    }

    /// Notes that the caller is giving the connection a turn, which ends any pause.
    #[inline]
    pub(crate) fn begin_turn(&mut self, now: Time) {
        (self.last_heard, self.has_spoken, self.paused) = (now, true, false);
    }

    /// Notes that reading stops until a gate of the connection opens.
    pub(crate) fn pause_for_store(&mut self) {
        self.paused = true;
    }

    /// From this time on the client's SUBSCRIBE packets are passed over, since it has hung up while
    /// one of them waited for other shards.
    pub(crate) fn subscribes_until(&self) -> Time {
        self.rare.as_ref().and_then(|rare| rare.subscribes_until).unwrap_or(Time::NEVER)
    }

    /// Sets that time, unless it is set.
    pub(crate) fn limit_subscribes(&mut self, until: Time) {
        self.rare.get_or_insert_default().subscribes_until.get_or_insert(until);
    }

    /// What the connection holds of the input budget.
    pub(crate) fn bytes(&self) -> usize {
        self.charge.bytes()
    }

    #[inline]
    pub(crate) fn take_unread(&mut self) -> Option<Vec<u8>> {
        let rare = self.rare.as_mut().filter(|rare| !rare.unread.is_empty())?;
        let unread = std::mem::take(&mut rare.unread);
        self.recount();
        Some(unread)
    }

    pub(crate) fn keep_unread(&mut self, unread: Vec<u8>) {
        if !unread.is_empty() || self.rare.is_some() {
            self.rare.get_or_insert_default().unread = unread;
        }
        self.recount();
    }

    /// Whether anything has come after the first unread packet.
    pub(crate) fn has_more_than_one_packet(&self) -> bool {
        let unread = self.rare.as_ref().map_or(&[][..], |rare| &rare.unread);
        matches!(Header::parse(unread), Ok(Some(first)) if first.packet_len() < unread.len())
    }

    /// How many of the client's publishes count against Receive Maximum.
    #[inline]
    pub(super) fn unacknowledged(&self) -> usize {
        self.held() + self.unreleased as usize
    }

    #[inline]
    pub(crate) fn note_qos2_received(&mut self) {
        self.unreleased += 1;
    }

    /// The publishes may have come on an earlier connection, so the count stops at zero.
    #[inline]
    pub(crate) fn note_qos2_released(&mut self, count: usize) {
        self.unreleased = self.unreleased.saturating_sub(count as u32);
    }

    /// How many publishes are held.
    #[inline]
    pub(crate) fn held(&self) -> usize {
        self.rare.as_ref().map_or(0, |rare| rare.held.len())
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.rare.as_ref().map_or(0, |rare| rare.held_bytes)
    }

    pub(crate) fn holds_qos2(&self, id: PacketId) -> bool {
        self.rare.as_ref().is_some_and(|rare| rare.held_qos2.contains(id))
    }

    /// Adds a publish behind those that are held.
    pub(crate) fn hold(&mut self, publish: HeldPublish) {
        let rare = self.rare.get_or_insert_default();
        rare.held_bytes += publish.message.size();
        if publish.message.parts().qos == QoS::ExactlyOnce {
            rare.held_qos2.insert(publish.id);
        }
        rare.held.push_back(publish);
        self.recount();
    }

    pub(crate) fn first_held(&self) -> Option<&HeldPublish> {
        self.rare.as_ref()?.held.front()
    }

    /// Moves the search past the held messages that `is_skipped`, and returns the one that it has
    /// come to. At the end there is none, and the next search starts again.
    pub(crate) fn search_held(&mut self, is_skipped: impl Fn(&Message) -> bool) -> Option<Message> {
        let Rare { held, searched, .. } = self.rare.as_deref_mut()?;
        let next = held.range(*searched..).position(|it| !is_skipped(&it.message));
        *searched = next.map_or(0, |steps| *searched + steps);
        next.map(|_| held[*searched].message.clone())
    }

    /// Lets go of the publish that has been held longest.
    pub(crate) fn release_first(&mut self) {
        let Some(rare) = &mut self.rare else { return };
        let Some(HeldPublish { message, id, .. }) = rare.held.pop_front() else { return };
        rare.held_bytes -= message.size();
        rare.searched = rare.searched.saturating_sub(1);
        if message.parts().qos == QoS::ExactlyOnce {
            rare.held_qos2.remove(id);
        }
        if rare.held.is_empty() {
            (rare.held, rare.held_qos2) = Default::default();
        }
        self.recount();
    }

    #[inline]
    pub(crate) fn alias(&self, alias: u16) -> Option<&[u8]> {
        self.rare.as_ref()?.aliases.get(&alias).map(|topic| &**topic)
    }

    pub(crate) fn set_alias(&mut self, alias: u16, topic: &[u8]) {
        let rare = self.rare.get_or_insert_default();
        if rare.aliases.get(&alias).is_none_or(|known| **known != *topic) {
            rare.alias_bytes += topic.len();
            rare.alias_bytes -= rare.aliases.insert(alias, topic.into()).map_or(0, |old| old.len());
            self.recount();
        }
    }

    pub(crate) fn set_in_transport(&mut self, bytes: usize) {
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
        self.recount();
    }

    fn recount(&mut self) {
        let bytes = |rare: &Rare| rare.unread.capacity() + rare.held_bytes + rare.alias_bytes;
        let rare = self.rare.as_deref().map_or(0, bytes);
        let elsewhere = (self.in_transport + self.for_login) as usize;
        self.charge.set(rare + elsewhere);
    }
}

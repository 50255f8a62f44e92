//! What one shard knows of the others, its *peers*, and what it has for them.

mod announced;
mod channel;
mod samples;
mod window;

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};
use std::time::Duration;

pub(super) use self::announced::{Announced, Announcement};
pub(crate) use self::channel::Channel;
use crate::broker::base::{Figures, GroupId, Settings};
use crate::broker::crossing::{Frame, LossyInbox, LossyOutbox, OpenBlocks, begin_parcel};
use crate::journal::Journal;
use crate::shards::{ChannelId, ChannelKind, ShardCount, ShardId, ShardSet};
use crate::time::Time;

/// How often each shard sends its figures, and how long it may fail to before it counts as down.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(1);
const DOWN: Duration = Duration::from_millis(2500);
/// What all the channels of one kind may have on their way together, and what each may at least,
/// if the queue budget allows.
const ALL_WINDOWS: usize = 8 << 20;
const LEAST_WINDOW: usize = 256 << 10;

pub(crate) struct Peers {
    own: ShardId,
    count: ShardCount,
    /// Both lists have an unused place for this shard itself.
    channels: Vec<Channel>,
    shards: Vec<PeerShard>,
    pub(super) blocks: OpenBlocks,
    pub(super) announced: Announced,
    /// The shards whose channel for messages may, by the end of the batch, have more than they can
    /// see of it.
    pub(super) backed_up: ShardSet,
    /// The groups that may have messages to pass on, and when to look at them.
    pub(super) passing: (BTreeSet<GroupId>, Time),
    pub(super) next_heartbeat: Time,
    /// The place among all [`Source`]s whose turn is next.
    turn: usize,
}

pub(crate) struct PeerShard {
    pub(super) name: String,
    pub(super) lossy_out: LossyOutbox,
    pub(super) lossy_in: LossyInbox,
    pub(super) figures: Figures,
    pub(super) heard_at: Option<Time>,
    parcel: Vec<u8>,
}

/// Where something from another shard waits to be taken.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    Lossy(ShardId),
    Channel(ChannelId),
}

impl Peers {
    pub(super) fn new(own: ShardId, count: ShardCount) -> Self {
        let shard = |id| PeerShard {
            name: format!("$shard/{id}"),
            lossy_out: LossyOutbox::default(),
            lossy_in: LossyInbox::default(),
            figures: Figures::default(),
            heard_at: None,
            parcel: Vec::new(),
        };
        Self {
            own,
            count,
            channels: (0..2 * count.get()).map(|_| Channel::new()).collect(),
            shards: count.all().iter().map(shard).collect(),
            blocks: OpenBlocks::default(),
            announced: Announced::default(),
            backed_up: ShardSet::EMPTY,
            passing: Default::default(),
            next_heartbeat: Time::ZERO,
            turn: 0,
        }
    }

    pub(crate) fn own(&self) -> ShardId {
        self.own
    }

    #[inline]
    pub(crate) fn others(&self) -> ShardSet {
        self.count.all().without(self.own)
    }

    /// Whether the session with this client id belongs on this shard.
    pub(crate) fn is_home_of(&self, client_id: &str) -> bool {
        self.count.shard_of(client_id) == self.own
    }

    pub(super) fn channel_ids(&self) -> impl Iterator<Item = ChannelId> + use<> {
        self.others().iter().flat_map(|shard| ChannelKind::ALL.map(|it| ChannelId::new(shard, it)))
    }

    /// How many bytes one channel may have sent that are not stored yet. They stay in memory while
    /// its shard is down, so all channels together get no more than a quarter of the queue budget.
    pub(super) fn window(&self, settings: &Settings) -> usize {
        self.largest_window().min(settings.queue_budget / 4 / self.count.get()).max(1)
    }

    /// The window of a shard with any settings is no larger.
    pub(super) fn largest_window(&self) -> usize {
        (ALL_WINDOWS / self.count.get()).max(LEAST_WINDOW)
    }

    pub(super) fn is_up(&self, shard: ShardId, now: Time) -> bool {
        self[shard].heard_at.is_some_and(|at| now.since(at) < DOWN)
    }

    /// The sum of the other shards' latest figures.
    pub(crate) fn figures(&self) -> Figures {
        self.shards.iter().fold(Figures::default(), |sum, shard| sum + shard.figures)
    }

    /// Every peer has stored the filters that were announced at this routing sequence or before.
    pub(super) fn confirmed(&self) -> u64 {
        let freed = |shard| self[ChannelId::new(shard, ChannelKind::Filters)].window.freed();
        self.others().iter().map(freed).min().unwrap_or(u64::MAX)
    }

    /// No retained message with a time up to this one can still arrive in a block.
    pub(crate) fn horizon(&self) -> u64 {
        self.others().iter().map(|it| self[ChannelId::for_messages(it)].mark).min().unwrap_or(0)
    }

    /// Adds a frame to this turn's parcel for a shard.
    pub(super) fn send(&mut self, to: ShardId, frame: &Frame<'_>) {
        let parcel = &mut self.shards[to.index()].parcel;
        if parcel.is_empty() {
            begin_parcel(self.own, parcel);
        }
        frame.encode(parcel);
    }

    pub(super) fn take_parcels(&mut self) -> impl Iterator<Item = (ShardId, Vec<u8>)> {
        let shards = self.count.all().iter().zip(&mut self.shards);
        let parcels = shards.map(|(id, shard)| (id, std::mem::take(&mut shard.parcel)));
        parcels.filter(|(_, parcel)| !parcel.is_empty())
    }

    fn source_at(&self, place: usize) -> Option<Source> {
        let shard = ShardId::new(place / 3)?;
        let kind = ChannelKind::ALL.get(place % 3);
        Some(kind.map_or(Source::Lossy(shard), |&it| Source::Channel(ChannelId::new(shard, it))))
    }

    fn due(&self, source: Source, journal: &Journal) -> Time {
        match source {
            Source::Lossy(shard) => {
                self[shard].lossy_in.first().map_or(Time::NEVER, |_| Time::ZERO)
            }
            Source::Channel(id) if id.kind() == ChannelKind::Messages && journal.is_congested() => {
                Time::NEVER
            }
            Source::Channel(id) => self[id].due(),
        }
    }

    /// When something from another shard can next be taken.
    pub(super) fn intake_deadline(&self, journal: &Journal) -> Time {
        let sources = (0..3 * self.count.get()).filter_map(|place| self.source_at(place));
        sources.map(|source| self.due(source, journal)).fold(Time::NEVER, Time::min)
    }

    /// The next source in turn that has something to take.
    pub(super) fn next_source(&mut self, journal: &Journal, now: Time) -> Option<Source> {
        let places = 3 * self.count.get();
        (0..places).find_map(|_| {
            self.turn = (self.turn + 1) % places;
            self.source_at(self.turn).filter(|&source| self.due(source, journal) <= now)
        })
    }
}

impl Index<ChannelId> for Peers {
    type Output = Channel;

    #[inline]
    fn index(&self, id: ChannelId) -> &Channel {
        &self.channels[id.index()]
    }
}

impl IndexMut<ChannelId> for Peers {
    #[inline]
    fn index_mut(&mut self, id: ChannelId) -> &mut Channel {
        &mut self.channels[id.index()]
    }
}

impl Index<ShardId> for Peers {
    type Output = PeerShard;

    #[inline]
    fn index(&self, id: ShardId) -> &PeerShard {
        &self.shards[id.index()]
    }
}

impl IndexMut<ShardId> for Peers {
    #[inline]
    fn index_mut(&mut self, id: ShardId) -> &mut PeerShard {
        &mut self.shards[id.index()]
    }
}

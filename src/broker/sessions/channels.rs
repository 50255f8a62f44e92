//! Putting messages in blocks for other shards, sending those, and taking in what the others send.

use std::borrow::Cow;

use bytes::Bytes;

use super::Sessions;
use super::limit::SubscriberWait;
use super::peers::{Channel, HEARTBEAT, Peers, Source};
use super::queue::DeliveryOptions;
use crate::broker::base::{DropReason, Figures, Fuel, Lane, Recipient, RoutedMessage, Settings};
use crate::broker::context::Context;
use crate::broker::crossing::{Crossing, Frame, Unread, open_parcel};
use crate::codec::QoS;
use crate::journal::Journal;
use crate::journal::record::Record;
use crate::message::MessageRef;
use crate::shards::{ChannelId, ShardCount, ShardId, ShardSet};
use crate::time::Time;
use crate::topic::TopicName;

/// The topic of the message that a block is stored as.
const BLOCK_TOPIC: &[u8] = b"$block";
/// The most that one batch puts in blocks before its last message.
const BATCH_GROWTH: usize = 128 * 1024;

/// Sending.
impl Sessions {
    pub(crate) fn join_shards(&mut self, own: ShardId, count: ShardCount) {
        self.all.peers = Some(Box::new(Peers::new(own, count)));
    }

    /// `None` unless this is one of several shards.
    #[inline]
    pub(crate) fn peers(&self) -> Option<&Peers> {
        self.all.peers.as_deref()
    }

    /// Has something cross to these shards: in a block of the open batch, or at the end of the turn.
    #[inline]
    pub(crate) fn export(
        &mut self,
        cx: &mut Context<'_>,
        (to, lane): (ShardSet, Lane),
        crossing: &Crossing<'_>,
    ) {
        let peers = self.all.peers_mut();
        match lane {
            Lane::Reliable => {
                let size = peers.blocks.push(to, crossing);
                cx.journal.defer(size);
                cx.fuel.spend_bytes(size);
            }
            Lane::Lossy => {
                to.iter().for_each(|shard| peers[shard].lossy_out.push(crossing));
                cx.fuel.spend(to.len());
            }
        }
    }

    /// Notes a message that is held or about to be exported, where its shard may not see it for
    /// long. `sample` gives a number that stands for its recipients, and its crossing.
    #[inline]
    pub(crate) fn sample<'a>(
        &mut self,
        journal: &Journal,
        to: ShardSet,
        sample: impl FnOnce() -> (usize, Crossing<'a>),
    ) {
        let peers = self.all.peers_mut();
        let to = peers.backed_up.among(to);
        if !to.is_empty() {
            let ((signature, crossing), sequence) = (sample(), journal.next_sequence());
            for id in to.iter().map(ChannelId::for_messages) {
                peers[id].sample((signature, &crossing), sequence);
            }
        }
    }

    /// Adds the open blocks and each channel's progress to the batch that is about to be sealed.
    #[inline(never)]
    pub(crate) fn close_blocks(&mut self, cx: &mut Context<'_>) {
        let peers = self.all.peers_mut();
        for (kind, to, bytes) in peers.blocks.take(peers.others()) {
            let (topic, qos) = (TopicName::from_checked(BLOCK_TOPIC), QoS::AtLeastOnce);
            let mut block = RoutedMessage::new(MessageRef::plain(topic, &bytes, qos, false));
            block.number(cx.journal);
            for id in to.iter().map(|shard| ChannelId::new(shard, kind)) {
                let options = DeliveryOptions::new(qos, false, &[]);
                self.enqueue(cx, Recipient::Channel(id), &mut block, options);
            }
        }
        let peers = self.all.peers_mut();
        for id in peers.channel_ids() {
            let channel = &mut peers[id];
            if std::mem::take(&mut channel.has_moved) {
                cx.journal.append(&Record::Channel { channel: id, progress: channel.progress() });
                channel.inbox.written(cx.journal.open_ticket());
            }
        }
        for id in peers.others().iter().map(ChannelId::for_messages) {
            peers[id].samples.save(id, cx.journal);
        }
        let is_backed_up = |&shard: &ShardId| self.is_backed_up(shard, cx.settings);
        self.all.peers_mut().backed_up =
            self.all.peers().others().iter().filter(is_backed_up).collect();
    }

    fn is_backed_up(&self, shard: ShardId, settings: &Settings) -> bool {
        let (peers, id) = (self.all.peers(), ChannelId::for_messages(shard));
        let unsent = self.all.backlog(Recipient::Channel(id)).map_or(0, |it| it.bytes());
        unsent + peers[id].window.bytes() + BATCH_GROWTH > peers.window(settings)
    }

    /// Puts in the turn's parcels all that is due.
    #[inline(never)]
    pub(crate) fn fill_parcels(&mut self, cx: &mut Context<'_>) {
        for id in self.all.peers().channel_ids() {
            self.fill_window(cx, id);
            let (peers, kind, now) = (self.all.peers_mut(), id.kind(), cx.now);
            while let Some((after, block)) = peers[id].window.next_unsent() {
                let block = block.shared().clone();
                let (sequence, bytes) = (block.sequence(), block.parts().payload);
                peers.send(id.shard(), &Frame::Block { kind, after, sequence, now, bytes });
            }
            if peers[id].window.probe_deadline() <= now {
                let mut samples = Vec::new();
                let probe = peers[id].probe(kind, &mut samples, now);
                peers[id].window.note_probed(now);
                peers.send(id.shard(), &probe);
            }
            if let Some(status) = peers[id].inbox.status(kind, cx.journal) {
                peers.send(id.shard(), &status);
            }
        }
        let peers = self.all.peers_mut();
        for shard in peers.others().iter() {
            if !peers[shard].lossy_out.is_empty() {
                let mut outbox = std::mem::take(&mut peers[shard].lossy_out);
                outbox.flush(cx.journal.epoch(), cx.now, |frame| peers.send(shard, frame));
                peers[shard].lossy_out = outbox;
            }
        }
    }

    /// Moves durable blocks from a channel's backlog to its window.
    fn fill_window(&mut self, cx: &Context<'_>, id: ChannelId) {
        let Some(backlog) = self.all.peers()[id].backlog else { return };
        let (limit, durable) = (self.all.peers().window(cx.settings), cx.journal.readable_to());
        while self.all.peers()[id].window.bytes() < limit {
            let queue = &mut self.all.backlogs[backlog].reliable;
            let is_ready = queue.head().is_some_and(|it| it.in_memory && it.sequence <= durable);
            let Some(Ok(block)) = is_ready.then(|| queue.pop_front()).flatten() else {
                self.loads.want(&mut self.all.backlogs, cx, backlog);
                break;
            };
            self.all.peers_mut()[id].window.push(block, cx.now);
        }
        self.all.close_backlog_if_empty(Recipient::Channel(id));
    }

    /// Sends every peer this shard's figures, if that is due.
    pub(crate) fn send_figures(&mut self, figures: Figures, now: Time) {
        let peers = self.all.peers_mut();
        peers.next_heartbeat = now + HEARTBEAT;
        for shard in peers.others().iter() {
            peers.send(shard, &Frame::Figures { values: Cow::Borrowed(figures.values()) });
        }
    }

    pub(crate) fn figures_deadline(&self) -> Time {
        self.peers().map_or(Time::NEVER, |peers| peers.next_heartbeat)
    }

    /// What the turn has for each other shard.
    pub(crate) fn take_parcels(&mut self) -> impl Iterator<Item = (ShardId, Vec<u8>)> {
        self.all.peers.iter_mut().flat_map(|peers| peers.take_parcels())
    }

    /// When anything that concerns the other shards is next due.
    #[inline(never)]
    pub(super) fn peers_deadline(peers: &Peers, journal: &Journal) -> Time {
        let probes = peers.channel_ids().map(|id| peers[id].window.probe_deadline());
        let passing = if peers.passing.0.is_empty() { Time::NEVER } else { peers.passing.1 };
        let others = [peers.next_heartbeat, peers.announced.sweep_deadline(), passing];
        probes.chain(others).fold(peers.intake_deadline(journal), Time::min)
    }
}

/// Receiving.
impl Sessions {
    /// Takes in another shard's frames. Their messages wait to be [taken](Self::next_source).
    /// Returns `None` if the parcel is from no peer, or has another format.
    pub(crate) fn take_parcel(&mut self, cx: &mut Context<'_>, parcel: &Bytes) -> Option<()> {
        let ((from, frames), peers) = (open_parcel(parcel)?, self.all.peers.as_deref_mut()?);
        peers.others().contains(from).then_some(())?;
        peers[from].heard_at = Some(cx.now);
        let (now, lossy_limit) = (cx.now, cx.settings.qos0_budget / 4);
        let unread = |bytes, sent| Unread::within(parcel, bytes, sent, now);
        let channel = |kind| ChannelId::new(from, kind);
        let (confirmed, limit) = (peers.confirmed(), 2 * peers.largest_window());
        for frame in frames {
            match frame {
                Frame::Block { kind, after, sequence, now, bytes } => {
                    peers[channel(kind)].inbox.receive(
                        (after, sequence),
                        unread(bytes, now),
                        limit,
                    );
                }
                Frame::Probe { kind, last, is_awaited, samples } => {
                    peers[channel(kind)].inbox.probed(last);
                    peers[channel(kind)].hear(is_awaited, samples, now);
                }
                Frame::Status { kind, received, stored, is_missing } => {
                    free(&mut peers[channel(kind)], stored, cx);
                    if is_missing {
                        peers[channel(kind)].window.rewind(received, now);
                    }
                }
                Frame::Lossy { epoch, before, count, now, bytes } => {
                    let (numbers, limit) =
                        ((epoch, before, count), lossy_limit / peers.others().len());
                    let lost = peers[from].lossy_in.receive(numbers, unread(bytes, now), limit);
                    // The sender chooses the count, which must not make the totals overflow.
                    cx.counters.dropped[DropReason::Qos0] += lost.min(1 << 24);
                }
                Frame::Figures { values } => peers[from].figures = Figures::from_values(&values),
            }
        }
        if peers.confirmed() > confirmed {
            for (id, link) in peers.announced.release(peers.confirmed()) {
                if cx.connections.on_link(id, link).is_some() {
                    cx.connections.end_wait(id);
                }
            }
        }
        Some(())
    }

    /// The next source in turn that has something, and the start of that.
    pub(crate) fn next_source(&mut self, cx: &mut Context<'_>) -> Option<(Source, Unread)> {
        let peers = self.all.peers.as_deref_mut()?;
        let source = peers.next_source(cx.journal, cx.now)?;
        cx.fuel.spend(Fuel::UPDATE);
        let unread = match source {
            Source::Lossy(shard) => peers[shard].lossy_in.first().cloned(),
            Source::Channel(id) => peers[id].unread().next(),
        };
        Some((source, unread?))
    }

    /// Notes that this much more of a source has been acted on, in this operation.
    #[inline]
    pub(crate) fn advance_source(&mut self, source: Source, bytes: usize) {
        match source {
            Source::Lossy(shard) => self.all.peers_mut()[shard].lossy_in.advance(bytes),
            Source::Channel(id) => self.all.peers_mut()[id].advance(bytes),
        }
    }

    pub(crate) fn take_mark(&mut self, id: ChannelId, time: u64) {
        self.all.peers_mut()[id].mark = time;
    }

    /// Notes that a channel's first message waits for room. Returns whether a review is due.
    pub(crate) fn hold_channel(&mut self, id: ChannelId, now: Time) -> bool {
        self.all.peers_mut()[id].hold(now)
    }

    /// Notes where the next review is to go on in the channel's inbox.
    pub(crate) fn note_searched(&mut self, id: ChannelId, bytes: usize) {
        self.all.peers_mut()[id].note_searched(bytes);
    }

    /// Takes the outcome of that review.
    pub(crate) fn review_channel(
        &mut self,
        id: ChannelId,
        is_awaited: bool,
        now: Time,
    ) -> Option<SubscriberWait> {
        self.all.peers_mut()[id].reviewed(is_awaited, now)
    }
}

fn free(channel: &mut Channel, stored: u64, cx: &mut Context<'_>) {
    while let Some(block) = channel.window.free_next(stored, cx.now) {
        cx.journal.log_dequeue(block.options().queue_key, block.sequence(), block.size());
        channel.has_moved = true;
    }
}

//! Whether one recipient has room for one more QoS 1 or 2 message, and what happens if it has not.

use super::Sessions;
use super::limit::{Eviction, Limit, Medium, NoRoom, SubscriberWait};
use super::queue::RemovedEntry;
use super::share::{Share, Shares};
use crate::broker::base::{
    BacklogId, DropReason, Lane, Origin, Overflow, Recipient, RoutedMessage, Settings, TraceEvent,
};
use crate::broker::context::{Context, Resources};
use crate::codec::QoS;
use crate::journal::DiskState;
use crate::time::Time;

/// Whether a publisher can be held while the budget has room.
#[inline]
pub(crate) fn caps_hold(settings: &Settings) -> bool {
    settings.queue_overflow == Some(Overflow::Hold) && has_caps(settings)
}

#[inline]
fn has_caps(settings: &Settings) -> bool {
    settings.max_queued_messages.is_some() || settings.max_queued_bytes.is_some()
}

impl Sessions {
    /// False if [`lacks_room`](Self::lacks_room) would pass every recipient, which spares asking
    /// about each.
    #[inline]
    pub(crate) fn may_lack_room(&self, resources: Resources<'_>, size: usize) -> bool {
        has_caps(resources.settings)
            || self.shares(resources).may_reach(1)
            || resources.budget.is_full_for(size)
            || resources.journal.disk_for_messages() > DiskState::Ample
    }

    /// The limit, if any, that stands between a recipient and a message of this size. There is none
    /// for a suspended recipient, which misses the message and keeps nobody waiting.
    pub(crate) fn lacks_room(
        &self,
        cx: &mut Context<'_>,
        recipient: Recipient,
        qos: QoS,
        size: usize,
    ) -> Option<NoRoom> {
        if qos == QoS::AtMostOnce
            || self.shares(cx.resources()).would_miss(recipient, size)
            || self.all.has_ended(recipient)
        {
            return None;
        } else if let Recipient::Channel(_) = recipient {
            let limit = self.shares(cx.resources()).shortage(recipient, size)?;
            return Some(NoRoom { limit, policy: Overflow::Hold });
        } else if let Recipient::Group(id) = recipient
            && cx.listeners.are_restricted()
        {
            cx.fuel.spend(self.all.groups[id].len());
        }
        let settings = cx.settings;
        let no_room =
            |limit, usual| NoRoom { limit, policy: settings.queue_overflow.unwrap_or(usual) };
        if let Some(queue) = self.all.backlog(recipient).map(|backlog| &backlog.reliable) {
            if settings.max_queued_messages.is_some_and(|cap| queue.len() >= cap) {
                return Some(no_room(Limit::Messages, Overflow::DropNewest));
            }
            if settings.max_queued_bytes.is_some_and(|cap| queue.payload_bytes() >= cap) {
                return Some(no_room(Limit::Bytes, Overflow::DropNewest));
            }
        }
        self.shares(cx.resources()).shortage(recipient, size).map(|limit| match limit {
            Limit::Store => NoRoom::STORE,
            limit => no_room(limit, Overflow::Hold),
        })
    }

    /// Drops what the operator's policy says must go. Returns whether the recipient gets the
    /// message.
    pub(super) fn make_room(
        &mut self,
        cx: &mut Context<'_>,
        (recipient, qos): (Recipient, QoS),
        message: &RoutedMessage<'_>,
        origin: Origin,
    ) -> bool {
        let size = message.size();
        let Some(NoRoom { limit, policy }) = self.lacks_room(cx, recipient, qos, size) else {
            return true;
        };
        let (reason, evicted, admitted) = match (policy, origin) {
            // The recipients before this one may have used the room that it was found to have.
            (Overflow::Hold, Origin::Publisher) => return true,
            // The will waits in the journal's own memory, which is bounded at CONNECT.
            (Overflow::Hold, Origin::Will) if limit.medium() == Some(Medium::Disk) => return true,
            (Overflow::Hold, Origin::Will)
                if message.is_shared(Lane::Reliable)
                    && cx.budget.admit_will_entry(super::queue::ENTRY_SIZE) =>
            {
                return true;
            }
            (Overflow::Hold, Origin::Will) => (DropReason::Will, 0, false),
            (Overflow::Hold, Origin::Qos0Publisher | Origin::Broker) => {
                (DropReason::Qos0, 0, false)
            }
            (Overflow::DropNewest, _) => (DropReason::Overflow, 0, false),
            (Overflow::DropOldest, _) => {
                let backlog = self.all.backlog_id(recipient);
                let evicted = backlog.map_or(0, |id| self.evict(cx, id, limit, Some(size)));
                let is_owed = backlog.is_some_and(|id| self.all.backlogs[id].eviction.is_some());
                // Evicting frees no memory while another session holds the same messages.
                let has_room =
                    self.shares(cx.resources()).needs_disk(recipient) || !cx.budget.is_exhausted();
                (DropReason::Overflow, evicted, (evicted > 0 || is_owed) && has_room)
            }
        };
        self.overload.note_need(&self.all, cx, recipient, limit.medium());
        self.all.count_drops(
            cx,
            recipient,
            (reason, evicted + u64::from(!admitted)),
            limit.setting(),
        );
        if !admitted {
            self.all.trace(cx, TraceEvent::Dropped, recipient, message, reason);
            self.all.close_backlog_if_empty(recipient);
        }
        admitted
    }

    /// Makes the drops that had to wait for a backlog's spool to be read.
    pub(super) fn finish_eviction(&mut self, cx: &mut Context<'_>, id: BacklogId) {
        if let Some(Eviction { limit, .. }) = self.all.backlogs[id].eviction {
            let dropped = (DropReason::Overflow, self.evict(cx, id, limit, None));
            self.all.count_drops(cx, self.all.backlogs[id].recipient, dropped, limit.setting());
        }
    }

    /// Drops a backlog's oldest messages until it is within a limit, with room for a `coming` one
    /// of that size. Returns how many went. Those in the spool go later, once it has been read.
    fn evict(
        &mut self,
        cx: &mut Context<'_>,
        id: BacklogId,
        limit: Limit,
        coming: Option<usize>,
    ) -> u64 {
        let (backlog, settings) = (&mut self.all.backlogs[id], cx.settings);
        let earlier = backlog.eviction.take().map_or(0, |earlier| earlier.bytes as usize);
        let (queue, mut evicted) = (&mut backlog.reliable, 0);
        let keep = queue.bytes().saturating_sub(earlier + coming.unwrap_or(0));
        let coming = usize::from(coming.is_some());
        while match limit {
            Limit::Messages => {
                settings.max_queued_messages.is_some_and(|cap| queue.len() + coming > cap)
            }
            // The last message that is let in may pass this cap, and must not be evicted for that.
            Limit::Bytes => settings
                .max_queued_bytes
                .is_some_and(|cap| queue.payload_bytes() >= cap && (coming > 0 || queue.len() > 1)),
            Limit::Budget | Limit::Disk | Limit::Store => queue.bytes() > keep,
        } {
            let Some(oldest) = queue.pop_front() else {
                let bytes = queue.bytes().saturating_sub(keep).try_into().unwrap_or(u32::MAX);
                backlog.eviction = queue.has_spool().then_some(Eviction { limit, bytes });
                break;
            };
            let RemovedEntry { queue_key, sequence, size } =
                oldest.map_or_else(|removed| removed, RemovedEntry::from);
            cx.journal.log_dequeue(queue_key, sequence, size);
            evicted += 1;
        }
        if backlog.eviction.is_some() {
            self.loads.want_refill(&mut self.all.backlogs, id);
        }
        evicted
    }
}

/// What routing and the watch tell [`Overload`](super::overload::Overload), which explains each.
impl Sessions {
    /// Whether any backlog may be past half of its share, or is suspended.
    #[inline]
    pub(crate) fn is_strained(&self, resources: Resources<'_>) -> bool {
        self.shares(resources).may_reach(3) || !self.overload.is_idle()
    }

    pub(crate) fn full_at(&self, recipient: Recipient, share: Share, now: Time) -> Option<Time> {
        self.overload.full_at(&self.all, (recipient, share), now)
    }

    pub(crate) fn note_routed(
        &mut self,
        resources: Resources<'_>,
        recipients: impl Iterator<Item = Recipient>,
    ) -> bool {
        self.overload.note_routed(Shares::new(&self.all, resources), recipients)
    }

    pub(crate) fn note_holding(
        &mut self,
        cx: &mut Context<'_>,
        holder: (Recipient, Limit),
        wait: Option<SubscriberWait>,
    ) -> bool {
        self.overload.note_holding(&mut self.all, cx, holder, wait)
    }

    pub(crate) fn note_given_up(&mut self, now: Time) {
        self.overload.note_given_up(now);
    }

    pub(crate) fn note_large(&mut self, recipient: Recipient, share: Share, now: Time) -> bool {
        self.overload.note_large(recipient, share, now)
    }

    pub(crate) fn note_relieved(&mut self, medium: Medium) {
        self.overload.note_relieved(medium);
    }

    pub(crate) fn review_overload(&mut self, cx: &mut Context<'_>) {
        self.overload.review(&mut self.all, cx);
    }
}

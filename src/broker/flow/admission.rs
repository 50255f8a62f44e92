//! Whether one recipient has room for one more QoS 1 or 2 message, and what happens if not.

use crate::broker::budget::Claim;
use crate::broker::groups::GroupId;
use crate::broker::hub::Hub;
use crate::broker::journal::Room;
use crate::broker::message::{Lane, Parcel};
use crate::broker::observe::Event;
use crate::broker::queue::Remnant;
use crate::broker::routing::Standing;
use crate::broker::stats::DropReason;
use crate::broker::subscriptions::Holder;
use crate::broker::{Overflow, Settings};
use crate::codec::QoS;

/// When disk space is scarce, a backlog above this does not grow.
const LARGE_ON_DISK: usize = 256 * 1024;

/// Why a recipient has no room, and what the operator wants done about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Refusal {
    pub(crate) limit: Limit,
    pub(crate) policy: Overflow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    Messages,
    Bytes,
    Budget,
    /// Backlogs have used the store's share of the disk.
    Disk,
    /// The store can take no message at all.
    Store,
}

impl Refusal {
    /// No drop would make room for this.
    pub(crate) const STORE: Self = Self { limit: Limit::Store, policy: Overflow::Hold };
}

impl Limit {
    pub(crate) fn setting(self) -> &'static str {
        match self {
            Self::Messages => "max_queued_messages",
            Self::Bytes => "max_queued_bytes",
            Self::Budget => "queue_budget",
            Self::Disk => "the free space on the store's disk",
            Self::Store => "a slow, full or failing disk",
        }
    }
}

/// False if [`check`] would pass any recipient, which spares asking for each.
#[inline]
pub(crate) fn may_refuse(hub: &Hub, size: usize) -> bool {
    has_caps(&hub.settings)
        || hub.budget.is_full_for(size)
        || hub.journal.room_for_messages() > Room::Ample
}

/// Whether a publisher can be held while the budget has room.
#[inline]
pub(crate) fn caps_hold(settings: &Settings) -> bool {
    settings.queue_overflow == Some(Overflow::Hold) && has_caps(settings)
}

#[inline]
fn has_caps(settings: &Settings) -> bool {
    settings.max_queued_messages.is_some() || settings.max_queued_bytes.is_some()
}

/// The limit, if any, that stands between a recipient and a message of this size.
pub(crate) fn check(hub: &mut Hub, holder: Holder, qos: QoS, size: usize) -> Option<Refusal> {
    let in_flight = match holder {
        _ if qos == QoS::AtMostOnce => return None,
        Holder::Session(id) if hub.sessions[id].has_ended() => return None,
        Holder::Session(id) => hub.sessions[id].in_flight.copy_bytes(),
        Holder::Group(id) => diverted_bytes(hub, id),
    };
    let settings = &hub.settings;
    let refusal =
        |limit, usual| Refusal { limit, policy: settings.queue_overflow.unwrap_or(usual) };
    let mut claim = Claim { bytes: in_flight, online: hub.is_online(holder) };
    if let Some(backlog) = hub.backlog_of(holder).map(|id| &hub.backlogs[id]) {
        if settings.max_queued_messages.is_some_and(|cap| backlog.reliable.len() >= cap) {
            return Some(refusal(Limit::Messages, Overflow::DropNewest));
        }
        if settings.max_queued_bytes.is_some_and(|cap| backlog.reliable.payload_bytes() >= cap) {
            return Some(refusal(Limit::Bytes, Overflow::DropNewest));
        }
        claim.bytes += backlog.bytes();
    }
    match hub.journal.room_for_messages() {
        _ if hub.account_of(holder).is_none() => {}
        Room::Reserve | Room::Failing => return Some(Refusal::STORE),
        Room::Scarce if claim.bytes > LARGE_ON_DISK => {
            return Some(refusal(Limit::Disk, Overflow::Hold));
        }
        Room::Scarce | Room::Ample => {}
    }
    let fits = !hub.budget.is_full_for(size) || hub.budget.reserve_admits(claim, size);
    (!fits).then(|| refusal(Limit::Budget, Overflow::Hold))
}

/// Where members' rules differ, a group's messages may wait with a member and not with the group.
fn diverted_bytes(hub: &mut Hub, group: GroupId) -> usize {
    if !hub.realms.are_restricted() {
        return 0;
    }
    hub.fuel.spend(hub.groups[group].len());
    let backlogs = hub.groups[group].members().filter_map(|member| hub.sessions[member].backlog);
    backlogs.map(|id| hub.backlogs[id].reliable.bytes()).max().unwrap_or(0)
}

/// Drops what the operator's policy says must go. Returns whether the recipient gets the message.
pub(crate) fn make_room(
    hub: &mut Hub,
    holder: Holder,
    qos: QoS,
    parcel: &Parcel<'_>,
    standing: Standing,
) -> bool {
    let size = parcel.view.size();
    let Some(Refusal { limit, policy }) = check(hub, holder, qos, size) else { return true };
    let (reason, evicted, admitted) = match (policy, standing) {
        // The recipients before this one may have used the room that it was found to have.
        (Overflow::Hold, Standing::Promised) => return true,
        // It waits in the journal's own memory, which is bounded at CONNECT.
        (Overflow::Hold, Standing::Will) if matches!(limit, Limit::Disk | Limit::Store) => {
            return true;
        }
        (Overflow::Hold, Standing::Will)
            if parcel.is_stored(Lane::Reliable) && hub.budget.admit_will_entry() =>
        {
            return true;
        }
        (Overflow::Hold, Standing::Will) => (DropReason::Will, 0, false),
        (Overflow::Hold, Standing::Unpromised | Standing::Broker) => (DropReason::Qos0, 0, false),
        (Overflow::DropNewest, _) => (DropReason::Overflow, 0, false),
        (Overflow::DropOldest, _) => {
            let evicted = evict(hub, holder, limit, size);
            // Evicting frees nothing while another session holds the same messages.
            (DropReason::Overflow, evicted, evicted > 0 && !hub.budget.is_exhausted())
        }
    };
    hub.count_drops(holder, reason, evicted + u64::from(!admitted), limit.setting());
    if !admitted {
        hub.trace(Event::Dropped, holder, &parcel.view, reason);
        hub.close_backlog_if_empty(holder);
    }
    admitted
}

fn evict(hub: &mut Hub, holder: Holder, limit: Limit, size: usize) -> u64 {
    let Some(backlog) = hub.backlog_of(holder) else { return 0 };
    let queue = &mut hub.backlogs[backlog].reliable;
    let mut evicted = 0;
    let keep = queue.bytes().saturating_sub(size);
    while match limit {
        Limit::Messages => Some(queue.len()) >= hub.settings.max_queued_messages,
        Limit::Bytes => Some(queue.payload_bytes()) >= hub.settings.max_queued_bytes,
        Limit::Budget | Limit::Disk | Limit::Store => queue.bytes() > keep,
    } && let Some(oldest) = queue.pop_front()
    {
        let Remnant { account, sequence, size } =
            oldest.map_or_else(|remnant| remnant, Remnant::from);
        hub.journal.unqueue(account, sequence, size);
        evicted += 1;
    }
    evicted
}

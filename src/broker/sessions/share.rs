//! How large one backlog may get: half of the room that all the others leave.
//!
//! A backlog has reached that size exactly when it is as large as the room that is still free. A
//! message that several backlogs share counts in full for each of them, and once against the room.
//!
//! On disk, backlogs get about a third of the free space and their reserve a further eighth. The
//! rest stays free for compaction.

use super::limit::{Limit, Medium};
use super::queue;
use super::recipients::Recipients;
use crate::broker::base::{Claim, GroupId, Recipient};
use crate::broker::context::Resources;
use crate::time::Time;

/// The most that a backlog may have of the reserve on disk.
const MOST_OF_RESERVE: u64 = 256 * 1024;

/// How one backlog stands toward its share.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Share {
    pub(crate) medium: Medium,
    /// The size of the backlog, with what is in flight.
    pub(crate) used: usize,
    /// The room that nobody is using.
    free: usize,
}

impl Share {
    /// The size at which the backlog is full, if the others stay as they are.
    pub(crate) fn limit(self) -> usize {
        self.used.midpoint(self.free)
    }

    pub(crate) fn left(self) -> usize {
        self.limit().saturating_sub(self.used)
    }

    pub(crate) fn is_full(self) -> bool {
        self.used >= self.free
    }

    pub(crate) fn is_past_half(self) -> bool {
        self.used > self.limit() / 2
    }
}

/// Answers questions about the room that recipients have. It changes nothing.
#[derive(Clone, Copy)]
pub(crate) struct Shares<'a> {
    recipients: &'a Recipients,
    resources: Resources<'a>,
}

impl<'a> Shares<'a> {
    #[inline]
    pub(super) fn new(recipients: &'a Recipients, resources: Resources<'a>) -> Self {
        Self { recipients, resources }
    }

    /// Whether any backlog can be as large as `1 / parts` of the free room. No backlog is larger
    /// than all of them together, so a "no" spares asking about each.
    #[inline]
    pub(crate) fn may_reach(self, parts: usize) -> bool {
        let Resources { budget, journal, .. } = self.resources;
        let (size, spare) = journal.space();
        // The factor allows for tiny messages, whose size on disk is overestimated.
        budget.is_used_to(parts)
            || journal.is_enabled() && size * 2 * parts as u64 >= outside_reserve(size, spare)
    }

    /// A recipient's share, of the medium that limits it.
    pub(crate) fn of(self, recipient: Recipient) -> Share {
        let Claim { bytes: used, online } = self.in_memory(recipient);
        let free = self.resources.budget.room_for(online);
        let memory = Share { medium: Medium::Memory, used, free };
        let is_limiting = |disk: &Share| match self.needs_disk(recipient) {
            true => used == 0 || disk.left() <= memory.left(),
            false => !self.is_diverting(recipient) && disk.left() > memory.left(),
        };
        self.on_disk(recipient).filter(is_limiting).unwrap_or(memory)
    }

    /// The room that a recipient lacks for a message of this size, whatever the caps.
    pub(super) fn shortage(self, recipient: Recipient, size: usize) -> Option<Limit> {
        let (claim, disk) = (self.in_memory(recipient), self.on_disk(recipient));
        let in_memory = || (!self.resources.budget.admits(claim, size)).then_some(Limit::Budget);
        match disk {
            // Whatever memory has no room for goes to a spool.
            _ if !self.needs_disk(recipient) => in_memory()
                .filter(|_| disk.is_none_or(Share::is_full) || self.is_diverting(recipient)),
            _ if !self.resources.journal.takes_messages() => Some(Limit::Store),
            Some(share) if share.is_full() => Some(Limit::Disk),
            _ if claim.bytes == 0 => None,
            _ => in_memory(),
        }
    }

    /// Whether a suspended recipient could be resumed for a message of this size. A reload that
    /// sets `queue_overflow` ends every suspension.
    pub(super) fn may_resume(self, recipient: Recipient, size: usize) -> bool {
        self.resources.settings.queue_overflow.is_some()
            || !self.of(recipient).is_past_half() && self.shortage(recipient, size).is_none()
    }

    /// Whether a recipient is suspended, and would miss a message of this size.
    #[inline]
    pub(crate) fn would_miss(self, recipient: Recipient, size: usize) -> bool {
        self.recipients.losses(recipient).is_suspended() && !self.may_resume(recipient, size)
    }

    /// Whether a recipient is offline, and has let a message wait for `abandon_after`. A bridge is
    /// never abandoned.
    pub(crate) fn is_abandoned(self, recipient: Recipient) -> bool {
        let (all, Resources { settings, listeners, now, .. }) = (self.recipients, self.resources);
        let is_bridge = |id| listeners[all.sessions[id].identity.listener].is_for_bridges;
        let since = all.backlog(recipient).map_or(Time::NEVER, |backlog| backlog.waiting_since());
        !all.is_online(recipient)
            && settings.abandon_after.is_some_and(|limit| since + limit <= now)
            && match recipient {
                Recipient::Session(id) => !is_bridge(id),
                Recipient::Group(id) => !all.groups[id].members().any(is_bridge),
                Recipient::Channel(_) => false,
            }
    }

    /// Whether a recipient's next message must go to disk: its messages have to survive a crash, or
    /// the earlier ones are in a spool.
    pub(super) fn needs_disk(self, recipient: Recipient) -> bool {
        self.recipients.queue_key(recipient).is_some()
            || self.recipients.backlog(recipient).is_some_and(|it| it.reliable.has_spool())
    }

    /// Whether a recipient whose messages need not survive a crash is to begin a spool all the
    /// same. It does so at half of its share of memory, which leaves the others more.
    pub(super) fn overflows(self, recipient: Recipient, size: usize) -> bool {
        let online = self.recipients.is_online(recipient);
        let claim = Claim { bytes: 3 * self.contents(recipient).1, online };
        !self.resources.budget.admits(claim, size)
            && self.on_disk(recipient).is_some_and(|share| !share.is_full())
    }

    /// `None` if there is no store, or the recipient can do without one that takes no messages.
    fn on_disk(self, recipient: Recipient) -> Option<Share> {
        let journal = self.resources.journal;
        (journal.is_enabled() && journal.takes_messages() || self.needs_disk(recipient)).then(
            || {
                let (len, bytes) = self.contents(recipient);
                let free = free_on_disk(journal.space(), self.recipients.is_online(recipient));
                let free = free.try_into().unwrap_or(usize::MAX);
                Share { medium: Medium::Disk, used: queue::size_on_disk(len, bytes), free }
            },
        )
    }

    /// What a recipient has of the queue budget, as far as its next message would add to that.
    fn in_memory(self, recipient: Recipient) -> Claim {
        let own = if self.needs_disk(recipient) { 0 } else { self.contents(recipient).1 };
        let diverted =
            if let Recipient::Group(id) = recipient { self.diverted_bytes(id) } else { 0 };
        Claim { bytes: own + diverted, online: self.recipients.is_online(recipient) }
    }

    /// The number and the size of the messages that a recipient has yet to acknowledge.
    fn contents(self, recipient: Recipient) -> (usize, usize) {
        let backlog = self.recipients.backlog(recipient);
        let (len, bytes) = backlog.map_or((0, 0), |it| (it.reliable_len(), it.bytes()));
        let (sent, sent_bytes) = match recipient {
            Recipient::Session(id) => {
                let in_flight = &self.recipients.sessions[id].in_flight;
                (in_flight.copies(), in_flight.copy_bytes())
            }
            Recipient::Group(_) => (0, 0),
            Recipient::Channel(id) => self.recipients.peers()[id].window.contents(),
        };
        (len + sent, bytes + sent_bytes)
    }

    /// Whether some of a group's messages wait with a member, where they cannot go to a spool.
    fn is_diverting(self, recipient: Recipient) -> bool {
        matches!(recipient, Recipient::Group(id) if self.diverted_bytes(id) > 0)
    }

    /// Where members' rules differ, a group's messages may wait with a member and not with the
    /// group.
    fn diverted_bytes(self, group: GroupId) -> usize {
        let (all, is_restricted) = (self.recipients, self.resources.listeners.are_restricted());
        let members = all.groups[group].members().take_while(|_| is_restricted);
        let backlogs = members.filter_map(|member| all.backlog(Recipient::Session(member)));
        backlogs.map(|backlog| backlog.reliable.diverted_bytes()).max().unwrap_or(0)
    }
}

/// The last quarter of the store's room is a reserve, of which a backlog may have a sixteenth of
/// what is left. Offline recipients get only the first half of the reserve, which leaves the second
/// for the garbage of those that keep up. A recipient that is online and owed nothing always has
/// room.
fn free_on_disk((size, spare): (u64, u64), online: bool) -> u64 {
    let reserve = if online { spare } else { spare.saturating_sub(size.saturating_add(spare) / 8) };
    outside_reserve(size, spare).max(MOST_OF_RESERVE.min(reserve / 16)).max(online.into())
}

#[inline]
fn outside_reserve(size: u64, spare: u64) -> u64 {
    spare.saturating_sub(size.saturating_add(spare) / 4)
}

//! Backlogs that are near or at their share: whom they delay, and when they are suspended.
//!
//! A full backlog holds its publishers back. Once that has delayed another subscriber for
//! [`PATIENCE`], the backlog is suspended: it keeps what it has, and misses new messages until it
//! has drained to half of its share.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use log::{info, warn};

use super::limit::{Limit, Medium, SubscriberWait};
use super::recipients::Recipients;
use super::share::{Share, Shares};
use crate::broker::base::{DropReason, EventKind, Recipient, TraceEvent};
use crate::broker::context::Context;
use crate::message::MessageRef;
use crate::time::Time;

/// How long a full backlog may delay others.
const PATIENCE: Duration = Duration::from_secs(5);
/// A hold or a shortage that was last seen this long ago is taken to be over.
const RECENT: Duration = Duration::from_millis(1500);
/// The shortest time from which a rate of growth is worked out.
const SAMPLE: Duration = Duration::from_secs(5);
/// How many changes of suspension the log names in a minute.
const NAMED: usize = 20;

/// What is known of the few recipients that are short of room. A recipient that ends is forgotten.
#[derive(Default)]
pub(crate) struct Overload {
    large: BTreeMap<Recipient, LargeBacklog>,
    /// Exactly the recipients whose [`Losses`](super::losses::Losses) say that they are suspended.
    suspended: BTreeSet<Recipient>,
    /// For each [`Medium`], until when somebody counts as needing its room.
    needed_until: [Time; 2],
    /// When a publisher last gave up on a publish that a subscriber was waiting for.
    given_up: Option<Time>,
    /// How many lines the log has had, and since when.
    lines: (usize, Time),
}

struct LargeBacklog {
    /// When the backlog was first seen to be large, and its size then.
    baseline: (Time, usize),
    /// Whether the log has named the backlog.
    is_named: bool,
    /// When the backlog last held a publisher back.
    held_at: Option<Time>,
    delay: Option<Delay>,
}

/// The time for which one backlog has kept other subscribers waiting.
struct Delay {
    total: Duration,
    seen: Time,
    /// The sequence number at the front of the backlog's queue when it was last seen.
    head: Option<u64>,
}

impl LargeBacklog {
    fn is_holding(&self, now: Time) -> bool {
        self.held_at.is_some_and(|at| now.since(at) < RECENT)
    }
}

/// Questions.
impl Overload {
    /// How many recipients are suspended.
    #[inline]
    pub(crate) fn suspended(&self) -> usize {
        self.suspended.len()
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.large.is_empty() && self.suspended.is_empty()
    }

    /// Whether a recipient's backlog has been holding a publisher back just now.
    pub(crate) fn is_holding(&self, recipient: Recipient, now: Time) -> bool {
        self.large.get(&recipient).is_some_and(|it| it.is_holding(now))
    }

    /// Whether a backlog that nobody has abandoned is out of room on this medium.
    pub(crate) fn is_needed(&self, medium: Medium, now: Time) -> bool {
        now < self.needed_until[medium as usize]
    }

    /// When a backlog will be full if it goes on growing as it has, unless it is not growing.
    pub(super) fn full_at(
        &self,
        all: &Recipients,
        (recipient, share): (Recipient, Share),
        now: Time,
    ) -> Option<Time> {
        if share.is_full() {
            return Some(now);
        }
        let baseline = self.large.get(&recipient).map(|it| it.baseline);
        let from_empty = || Some((all.backlog(recipient)?.waiting_since(), 0));
        let is_known = |&(since, _): &(Time, usize)| now.since(since) >= SAMPLE;
        // Until a backlog has been watched for long enough, its oldest message gives the rate.
        let (since, size) = baseline.filter(is_known).or_else(from_empty)?;
        let growth = share.used.checked_sub(size).filter(|&bytes| bytes > 0)?;
        let seconds = now.since(since).as_secs_f64() * share.left() as f64 / growth as f64;
        Some(now.plus_seconds(seconds.ceil() as u32))
    }

    /// Panics unless exactly the suspended recipients are listed as such.
    pub(super) fn check_invariants(&self, all: &Recipients) {
        let sessions = all.sessions.iter().map(|(id, _)| Recipient::Session(id));
        let recipients = sessions.chain(all.groups.from(0).map(|(id, _)| Recipient::Group(id)));
        let suspended = recipients.filter(|&recipient| all.losses(recipient).is_suspended());
        assert_eq!(self.suspended, suspended.collect(), "the suspended recipients");
    }
}

/// Observations.
impl Overload {
    /// Notes that room was made, so that only a need from now on counts.
    pub(super) fn note_relieved(&mut self, medium: Medium) {
        self.needed_until[medium as usize] = Time::ZERO;
    }

    /// Notes a backlog that is past half of its share. Returns whether the log has yet to name it.
    pub(super) fn note_large(&mut self, recipient: Recipient, share: Share, now: Time) -> bool {
        !std::mem::replace(&mut self.entry(recipient, share, now).is_named, true)
    }

    /// Notes that a subscriber will wait in vain for a publish that was held.
    pub(super) fn note_given_up(&mut self, now: Time) {
        self.given_up = Some(now);
    }

    /// Notes that a recipient had no room for a message on this medium.
    pub(super) fn note_need(
        &mut self,
        all: &Recipients,
        cx: &Context<'_>,
        recipient: Recipient,
        medium: Option<Medium>,
    ) {
        if let Some(medium) = medium
            && !Shares::new(all, cx.resources()).is_abandoned(recipient)
        {
            self.needed_until[medium as usize] = cx.now + RECENT;
        }
    }

    /// Notes that a message is about to be routed to these recipients. A recipient that has drained
    /// to half of its share is forgiven its delays. Returns whether any of them has that much room.
    pub(super) fn note_routed(
        &mut self,
        shares: Shares<'_>,
        recipients: impl Iterator<Item = Recipient>,
    ) -> bool {
        let mut has_room = false;
        for recipient in recipients {
            let has_delayed = self.large.get(&recipient).is_some_and(|it| it.delay.is_some());
            if (has_delayed || !has_room) && !shares.of(recipient).is_past_half() {
                has_room = true;
                self.large.entry(recipient).and_modify(|it| it.delay = None);
            }
        }
        has_room
    }

    /// Notes that a recipient is holding a publisher back, for which another subscriber may `wait`.
    /// Returns whether this has suspended the recipient.
    pub(super) fn note_holding(
        &mut self,
        all: &mut Recipients,
        cx: &mut Context<'_>,
        (recipient, limit): (Recipient, Limit),
        wait: Option<SubscriberWait>,
    ) -> bool {
        let (share, now) = (Shares::new(all, cx.resources()).of(recipient), cx.now);
        self.note_need(all, cx, recipient, limit.medium());
        // A disk that is slow or fails is no backlog's fault, and a reader that keeps up is not to
        // blame.
        let is_disk_at_fault =
            limit == Limit::Store && (cx.journal.is_behind() || cx.journal.is_failing());
        let keeps_up = share.used == 0 && all.is_online(recipient);
        let Some(medium) = limit.medium().filter(|_| !keeps_up && !is_disk_at_fault) else {
            return false;
        };
        let head = all.backlog(recipient).and_then(|backlog| backlog.reliable.head());
        let (given_up, head) = (self.given_up, head.map(|it| it.sequence));
        let large = self.entry(recipient, share, now);
        large.held_at = Some(now);
        let Some(wait) = wait else { return false };
        // A channel loses nothing. The other shard suspends whatever holds it up.
        if let Recipient::Channel(id) = recipient {
            all.peers_mut()[id].note_awaited(now);
            return false;
        }
        let total = large.delay.take().map_or(Duration::ZERO, |earlier| {
            let (gap, has_moved) = (now.since(earlier.seen), earlier.head != head);
            match has_moved {
                // A message that its publisher gave up on has been missing ever since.
                false if given_up >= Some(earlier.seen) => earlier.total + gap,
                _ if gap < RECENT => earlier.total + gap.min(wait.longest),
                false => earlier.total,
                true => Duration::ZERO,
            }
        });
        large.delay = Some(Delay { total, seen: now, head });
        // Backlogs that are full by turns can each be forgiven, and together hold one publish for
        // ever.
        if total < PATIENCE && wait.unbroken < 2 * PATIENCE {
            return false;
        } else if cx.settings.queue_overflow.is_some() {
            self.needed_until[medium as usize] = now + RECENT;
            return false;
        }
        large.delay = None;
        self.suspend(all, cx, recipient, limit);
        true
    }

    pub(super) fn forget(&mut self, recipient: Recipient) {
        self.large.remove(&recipient);
        self.suspended.remove(&recipient);
    }

    /// Resumes the recipients that have drained, and forgets those that are far from their share.
    pub(super) fn review(&mut self, all: &mut Recipients, cx: &mut Context<'_>) {
        cx.fuel.spend(2 * (self.large.len() + self.suspended()));
        let (shares, suspended) =
            (Shares::new(all, cx.resources()), self.suspended.iter().copied());
        let drained: Vec<_> = suspended.filter(|&it| shares.may_resume(it, 0)).collect();
        drained.into_iter().for_each(|recipient| self.resume(all, cx, recipient));
        self.large.retain(|&recipient, large| {
            let share = Shares::new(all, cx.resources()).of(recipient);
            share.used > share.limit() / 4 || large.is_holding(cx.now)
        });
    }

    fn entry(&mut self, recipient: Recipient, share: Share, now: Time) -> &mut LargeBacklog {
        let baseline = (now, share.used);
        let new = LargeBacklog { baseline, is_named: false, held_at: None, delay: None };
        self.large.entry(recipient).or_insert(new)
    }
}

/// Suspension.
impl Overload {
    /// Counts a message as missed by a suspended recipient, or resumes the recipient. Returns
    /// whether the message is missed.
    #[cold]
    pub(super) fn miss_or_resume(
        &mut self,
        all: &mut Recipients,
        cx: &mut Context<'_>,
        recipient: Recipient,
        message: &MessageRef<'_>,
    ) -> bool {
        if Shares::new(all, cx.resources()).may_resume(recipient, message.size()) {
            self.resume(all, cx, recipient);
            return false;
        }
        let is_first = all.losses(recipient).untold().is_none();
        cx.fuel.spend(2);
        all.miss(cx, recipient, DropReason::Suspended, 1);
        all.trace(cx, TraceEvent::Dropped, recipient, message, DropReason::Suspended);
        let medium = Shares::new(all, cx.resources()).of(recipient).medium;
        self.note_need(all, cx, recipient, Some(medium));
        // No crash may hide that there is a gap, though a crash may take back the last of the
        // count.
        if is_first && all.queue_key(recipient).is_some() && !cx.journal.is_failing() {
            all.save_misses(recipient, cx.journal);
            cx.journal.await_records();
        }
        true
    }

    /// Resumes a recipient that is suspended, if it has drained to half of its share.
    #[inline]
    pub(super) fn resume_if_drained(
        &mut self,
        all: &mut Recipients,
        cx: &mut Context<'_>,
        recipient: Recipient,
    ) {
        if all.losses(recipient).is_suspended()
            && Shares::new(all, cx.resources()).may_resume(recipient, 0)
        {
            self.resume(all, cx, recipient);
        }
    }

    /// Takes on whether a recipient was suspended when the store was written.
    pub(super) fn restore(&mut self, recipient: Recipient, is_suspended: bool) {
        match is_suspended {
            true => self.suspended.insert(recipient),
            false => self.suspended.remove(&recipient),
        };
    }

    fn suspend(
        &mut self,
        all: &mut Recipients,
        cx: &mut Context<'_>,
        recipient: Recipient,
        limit: Limit,
    ) {
        all.losses_mut(recipient).set_suspended(true);
        self.suspended.insert(recipient);
        cx.counters.suspensions += 1;
        all.save_misses(recipient, cx.journal);
        if self.may_log(cx) {
            let queued = all.backlog(recipient).map_or(0, |backlog| backlog.reliable_len());
            let text = format!(
                "A backlog of {queued} messages is suspended, as {} leaves no room: that of {}.",
                limit.setting(),
                all.name(recipient),
            );
            cx.note_event(EventKind::Suspension, text);
            warn!(
                "Suspending {}: {} leaves no room for it, and it has kept other subscribers waiting \
                 for {PATIENCE:?}. It keeps its {queued} queued messages, and misses new ones until \
                 it has taken half of them. {}",
                all.name(recipient),
                limit.setting(),
                remedy(recipient),
            );
        }
    }

    fn resume(&mut self, all: &mut Recipients, cx: &mut Context<'_>, recipient: Recipient) {
        all.losses_mut(recipient).set_suspended(false);
        self.suspended.remove(&recipient);
        all.save_misses(recipient, cx.journal);
        all.wake_readers(cx, recipient);
        if self.may_log(cx) {
            let missed = all.losses(recipient).missed().map_or(0, |it| it.0[DropReason::Suspended]);
            let name = all.name(recipient);
            info!("Resuming {name}. It has missed {missed} messages while suspended.");
            let text =
                format!("A backlog is resumed, having missed {missed} messages: that of {name}.");
            cx.note_event(EventKind::Suspension, text);
        }
    }

    fn may_log(&mut self, cx: &mut Context<'_>) -> bool {
        if cx.now >= self.lines.1.plus_seconds(60) {
            self.lines = (0, cx.now);
        }
        self.lines.0 += 1;
        if self.lines.0 == NAMED + 1 {
            warn!(
                "More backlogs are being suspended or resumed than the log names. `culex ctl \
                 status` has them."
            );
            let text = "More backlogs are suspended or resumed in this minute than are listed.";
            cx.note_event(EventKind::Suspension, text.into());
        }
        self.lines.0 <= NAMED
    }
}

/// What an operator can do about a backlog that nobody will come for.
pub(crate) fn remedy(recipient: Recipient) -> &'static str {
    match recipient {
        Recipient::Session(_) => {
            "To drop a session and its backlog, run `culex ctl drop-session ID`."
        }
        Recipient::Group(_) => "To drop a group's backlog, run `culex ctl drop-group NAME`.",
        Recipient::Channel(_) => "`culex cluster status` shows whether that shard has an owner.",
    }
}

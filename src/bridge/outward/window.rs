//! Noticing that the other broker is there and leaves a message unanswered.
//!
//! Some clouds discard what exceeds a rate limit, and MQTT allows a repeat only on a new connection.

use std::time::{Duration, Instant};

use crate::client::machine::{Machine, Ping};

/// How long the oldest exchange may wait for the other broker.
pub(in crate::bridge) const OVERDUE: Duration = Duration::from_secs(20);
/// How much of that must follow the answer to a ping that was sent after it. On a slow link, the
/// message may have taken all the time until then.
const GRACE: Duration = Duration::from_secs(5);
/// A window that has been cut doubles each time that this passes with answers and no cut.
const RECOVERY: Duration = Duration::from_secs(60);
/// Over a short round trip even a window of one can exceed a rate limit. The time between two
/// messages then doubles from the first of these to the second, and recovers before the window does.
const SHORTEST_GAP: Duration = Duration::from_millis(10);
const LONGEST_GAP: Duration = Duration::from_millis(640);

/// How many exchanges may be under way, where that is fewer than the other broker says.
#[derive(Default)]
pub(super) struct Window {
    /// The limit, and when it last changed.
    limit: Option<(usize, Instant)>,
    /// The least time between two messages, and when the next may go.
    gap: Duration,
    not_before: Option<Instant>,
    /// Whether this link has had an answer. One that has had none is not suffering from its rate.
    has_had_answer: bool,
    watch: Option<Watch>,
}

/// The wait for one step of one exchange, since it became the oldest.
struct Watch {
    step: u64,
    since: Instant,
    ping: Option<Ping>,
    ponged: Option<Instant>,
}

impl Window {
    pub(super) fn limit(&self) -> Option<usize> {
        self.limit.map(|(limit, _)| limit)
    }

    /// When the next message may go, if that is later than now.
    pub(super) fn not_before(&self, now: Instant) -> Option<Instant> {
        self.not_before.filter(|&at| at > now)
    }

    pub(super) fn sent(&mut self, now: Instant) {
        self.not_before = (!self.gap.is_zero()).then(|| now + self.gap);
    }

    /// Makes the window half of what was `under_way`, and returns it.
    pub(super) fn cut(&mut self, under_way: usize, now: Instant) -> usize {
        if self.limit() == Some(1) && self.has_had_answer {
            self.gap = (2 * self.gap).clamp(SHORTEST_GAP, LONGEST_GAP);
        }
        let limit = (self.limit().unwrap_or(usize::MAX).min(under_way) / 2).max(1);
        self.limit = Some((limit, now));
        limit
    }

    /// A message has been acknowledged. Without a cut, the window would be `full`.
    pub(super) fn acknowledged(&mut self, full: usize, now: Instant) {
        self.has_had_answer = true;
        let Some((limit, _)) = self.limit.take_if(|(_, since)| now - *since >= RECOVERY) else {
            return;
        };
        if self.gap.is_zero() {
            self.limit = (2 * limit < full).then_some((2 * limit, now));
        } else {
            self.gap = if self.gap > SHORTEST_GAP { self.gap / 2 } else { Duration::ZERO };
            self.limit = Some((limit, now));
        }
    }

    /// Takes the number of the oldest step that awaits the other broker, if any does and its
    /// answer would be read. Returns whether that is overdue.
    pub(super) fn is_overdue(
        &mut self,
        step: Option<u64>,
        remote: &mut Machine<()>,
        now: Instant,
    ) -> bool {
        if self.watch.as_ref().map(|it| it.step) != step {
            self.watch = step.map(|step| Watch { step, since: now, ping: None, ponged: None });
        }
        let Some(watch) = &mut self.watch else { return false };
        if now >= watch.since + (OVERDUE - GRACE) {
            let ping = *watch.ping.get_or_insert_with(|| remote.ping(now));
            watch.ponged = watch.ponged.or(remote.has_answered(ping).then_some(now));
        }
        watch.ponged.is_some_and(|at| now >= at + GRACE)
    }

    pub(super) fn link_lost(&mut self) {
        (self.watch, self.has_had_answer) = (None, false);
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let watch = self.watch.as_ref()?;
        match watch.ping {
            None => Some(watch.since + (OVERDUE - GRACE)),
            Some(_) => watch.ponged.map(|at| at + GRACE),
        }
    }
}

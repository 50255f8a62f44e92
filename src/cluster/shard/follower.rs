//! Copying the stream, and claiming the shard when its owner has gone.

use std::time::Duration;

use super::append::{Append, Settled};
use super::engine::Engine;
use super::entry::Header;
use super::fault::Fault;
use super::replica::Replica;
use crate::store::Stamp;
use crate::time::Time;

/// How often the end of the stream is looked at.
const POLL: Duration = Duration::from_millis(50);
/// An owner that has appended nothing for this long is taken to be gone. A wrong guess costs its
/// clients their connections, and no message.
const SILENCE: Duration = Duration::from_secs(3);
/// How many looks in a row must find a gap that no base covers, before the node believes it. Any
/// one of them may have been answered by a server that lags.
const GAP_LOOKS: usize = 100;

#[derive(Default)]
pub(super) struct Follower {
    due: Time,
    /// Since when each read has found that the stream has nothing new. A read that fails starts
    /// the count again, since the owner cannot append to a stream that has no leader either.
    quiet_since: Option<Time>,
    claim: Option<Append>,
    gap_looks: usize,
    /// Whether a read has found the end of the stream.
    has_caught_up: bool,
}

/// What a node needs in order to claim a shard.
#[derive(Clone, Copy)]
pub(super) struct Claimant {
    pub(super) incarnation: u64,
    /// How long the node leaves a vacant shard to others.
    pub(super) delay: Duration,
}

#[derive(PartialEq, Eq)]
pub(super) enum Found {
    OwnClaim,
    Other,
}

impl Follower {
    pub(super) fn deadline(&self) -> Time {
        self.due
    }

    pub(super) fn has_caught_up(&self) -> bool {
        self.has_caught_up
    }

    pub(super) fn look_now(&mut self) {
        self.due = Time::ZERO;
    }

    /// Reads one entry, or attempts a claim. Without a `claimant`, no claim is begun.
    pub(super) fn step(
        &mut self,
        engine: &dyn Engine,
        replica: &mut Replica,
        claimant: Option<Claimant>,
        now: Stamp,
    ) -> Result<Found, Fault> {
        let quiet_since = self.quiet_since.take().unwrap_or(now.time);
        if let Some(claim) = &self.claim {
            let settled = claim.attempt(engine)?;
            self.claim = None;
            return match settled {
                Settled::Landed(entry) => replica.apply(&entry).map(|()| Found::OwnClaim),
                Settled::Displaced => Ok(Found::Other),
            };
        }
        let next = match replica.read_next(engine) {
            Err(Fault::Broken(..)) if self.gap_looks < GAP_LOOKS => {
                (self.gap_looks, self.due) = (self.gap_looks + 1, now.time + POLL);
                return Ok(Found::Other);
            }
            next => next?,
        };
        if let Some(entry) = next {
            self.gap_looks = 0;
            return replica.apply(&entry).map(|()| Found::Other);
        }
        self.has_caught_up = true;
        let silence = if replica.last().releases { Duration::ZERO } else { SILENCE };
        match claimant.filter(|it| now.time.since(quiet_since) >= silence + it.delay) {
            // The claim lands only if this node has every entry, and then no earlier owner's can.
            Some(Claimant { incarnation: writer, .. }) => {
                let next = replica.next_header(writer, replica.resume_clock(now.unix_millis));
                self.claim = Some(Append::new(&Header { epoch: next.epoch + 1, ..next }, &[]));
            }
            None => (self.quiet_since, self.due) = (Some(quiet_since), now.time + POLL),
        }
        Ok(Found::Other)
    }
}

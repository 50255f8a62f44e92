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

#[derive(Default)]
pub(super) struct Follower {
    due: Time,
    /// Since when each read has found that the stream has nothing new. A read that fails starts
    /// the count again, since the owner cannot append to a stream that has no leader either.
    quiet_since: Option<Time>,
    claim: Option<Append>,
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

    /// Reads one entry, or attempts a claim. Without an `incarnation`, no claim is begun.
    pub(super) fn step(
        &mut self,
        engine: &dyn Engine,
        replica: &mut Replica,
        incarnation: Option<u64>,
        now: Stamp,
    ) -> Result<Found, Fault> {
        let quiet_since = self.quiet_since.take().unwrap_or(now.time);
        if let Some(claim) = &self.claim {
            let (found, entry) = match claim.attempt(engine)? {
                Settled::Landed(entry) => (Found::OwnClaim, entry),
                Settled::Displaced(entry) => (Found::Other, entry),
            };
            self.claim = None;
            return replica.apply(&entry).map(|()| found);
        }
        if let Some(entry) = engine.read(replica.position() + 1)? {
            return replica.apply(&entry).map(|()| Found::Other);
        }
        let is_vacant = replica.last().releases || now.time.since(quiet_since) >= SILENCE;
        match incarnation.filter(|_| is_vacant) {
            // The claim lands only if this node has every entry, and then no earlier owner's can.
            Some(writer) => {
                let next = replica.next_header(writer, replica.resume_clock(now.unix_millis));
                self.claim = Some(Append::new(&Header { epoch: next.epoch + 1, ..next }, &[]));
            }
            None => (self.quiet_since, self.due) = (Some(quiet_since), now.time + POLL),
        }
        Ok(Found::Other)
    }
}

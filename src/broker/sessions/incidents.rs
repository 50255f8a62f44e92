//! Who has been refused and whose connection has been taken over, within fixed bounds.

use std::collections::VecDeque;
use std::ops::Bound;

use arcstr::ArcStr;

use super::ledger::{Crowd, Ledger};
use crate::broker::base::{Host, Peer, RefusalCause};
use crate::time::Time;

/// How many refused clients are remembered. Each takes from 0.5 to 2 KiB.
const REFUSED: usize = 4000;
/// For how many hosts the failed logins are counted, and for how many ids the takeovers.
const TALLIES: usize = 1000;
/// How many bytes of a name are kept, and of a reason.
const NAME: usize = 256;
const REASON: usize = 1024;
/// For how many seconds an incident is recent.
const RECENT: u64 = 5 * 60;
/// How many hosts are named for one id's takeovers.
const HOSTS: usize = 5;
/// How many entries one login can mark, since a host may have tried any number of user names.
const MARKED: usize = 16;

#[derive(Default)]
pub(crate) struct Incidents {
    refused: Ledger<Claimant, Attempts, REFUSED>,
    failed_logins: Ledger<Host, FailedLogins, TALLIES>,
    takeovers: Ledger<ArcStr, Takeovers, TALLIES>,
}

/// Who a client says that it is, and where it comes from. A very long name is cut, and ends in `…`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claimant {
    pub(crate) client: Option<ArcStr>,
    pub(crate) host: Host,
    pub(crate) username: Option<ArcStr>,
}

/// One connection that was not let in.
#[derive(Clone)]
pub(crate) struct Refusal {
    /// In milliseconds since 1970, so that an order by it outlasts a change of the date.
    pub(crate) at: u64,
    pub(crate) peer: Peer,
    pub(crate) port: Option<u16>,
    pub(crate) cause: RefusalCause,
    pub(crate) reason: ArcStr,
}

/// What has become of one claimant's connections.
pub(crate) struct Attempts {
    pub(crate) count: u64,
    pub(crate) first_at: u64,
    pub(crate) last: Refusal,
    pub(crate) admitted_at: Option<u64>,
}

/// One host's failed logins.
pub(crate) struct FailedLogins {
    pub(crate) recent: Tally,
    pub(crate) last: (Claimant, Refusal),
}

/// One client id's takeovers.
#[derive(Default)]
pub(crate) struct Takeovers {
    pub(crate) recent: Tally,
    /// The last few hosts that lost their connection, each with when it last did.
    hosts: Vec<(Host, Time)>,
}

/// A count for each second of the last five minutes that has one, oldest first.
#[derive(Default)]
pub(crate) struct Tally(VecDeque<(u32, u32)>);

impl Incidents {
    /// Lists a client as refused.
    pub(super) fn note_refusal(&mut self, who: Claimant, refusal: Refusal) {
        self.refused.write(who.clone(), |old| {
            // A device that keeps trying is not in a crowd with ids that were each tried once.
            let is_repeat = old.is_some();
            let crowds =
                [Crowd::of((who.host.network(), is_repeat)), Crowd::of((&who.client, is_repeat))];
            let (count, first_at) = old.map_or((1, refusal.at), |it| (it.count + 1, it.first_at));
            (Attempts { count, first_at, last: refusal, admitted_at: None }, crowds)
        });
    }

    /// Counts a refusal toward the warning about its host.
    pub(super) fn note_failed_login(&mut self, who: Claimant, refusal: Refusal, now: Time) {
        self.failed_logins.write(who.host, |old| {
            let crowds = [Crowd::of(who.host.network()), Crowd::of((&who.client, &who.username))];
            let mut recent = old.map(|it| it.recent).unwrap_or_default();
            recent.add(now);
            (FailedLogins { recent, last: (who, refusal) }, crowds)
        });
    }

    /// Marks the entries of a client that has been let in. Its user name may have been the fault,
    /// so that counts only where there is no id.
    pub(super) fn note_admission(&mut self, who: impl FnOnce() -> Claimant, at: u64) {
        if self.refused.is_empty() {
            return;
        }
        let who = who();
        let is_its = |it: &Claimant| match who.client {
            Some(_) => (&it.client, it.host) == (&who.client, who.host),
            None => *it == who,
        };
        let username = who.username.clone().filter(|_| who.client.is_none());
        let entries = self.refused.amend_from(Claimant { username, ..who.clone() });
        for (_, attempts) in entries.take_while(|(it, _)| is_its(it)).take(MARKED) {
            attempts.admitted_at.get_or_insert(at);
        }
    }

    pub(super) fn note_takeover(&mut self, client_id: &str, host: Host, now: Time) {
        let id = cut(client_id, NAME);
        self.takeovers.write(id.clone(), |old| {
            let mut it = old.unwrap_or_default();
            it.recent.add(now);
            it.hosts.retain(|&(other, _)| other != host);
            it.hosts.truncate(HOSTS - 1);
            it.hosts.insert(0, (host, now));
            (it, [Crowd::of(host.network()), Crowd::of(&id)])
        });
    }

    /// The refused clients after this one.
    pub(crate) fn refused(
        &self,
        after: Option<Claimant>,
    ) -> impl Iterator<Item = (&Claimant, &Attempts)> {
        self.refused.from(after.map_or(Bound::Unbounded, Bound::Excluded))
    }

    /// The refused clients that gave this id.
    pub(crate) fn refused_as(
        &self,
        client_id: &str,
    ) -> impl Iterator<Item = (&Claimant, &Attempts)> {
        let client = Some(cut(client_id, NAME));
        let first = Claimant { client: client.clone(), host: Host::FIRST, username: None };
        self.refused.from(Bound::Included(first)).take_while(move |(it, _)| it.client == client)
    }

    /// How many refused clients have made room for others.
    pub(crate) fn forgotten(&self) -> u64 {
        self.refused.forgotten()
    }

    pub(crate) fn failed_logins(&self) -> impl Iterator<Item = &FailedLogins> {
        self.failed_logins.from(Bound::Unbounded).map(|(_, it)| it)
    }

    pub(crate) fn takeovers(&self) -> impl Iterator<Item = (&ArcStr, &Takeovers)> {
        self.takeovers.from(Bound::Unbounded)
    }
}

impl Claimant {
    pub(super) fn new((client, username): (Option<&str>, Option<&str>), peer: Peer) -> Self {
        let kept = |name: Option<&str>| name.filter(|it| !it.is_empty()).map(Self::kept_of);
        Self { client: kept(client), host: peer.host(), username: kept(username) }
    }

    /// What is kept of a name.
    pub fn kept_of(name: &str) -> ArcStr {
        cut(name, NAME)
    }
}

impl Refusal {
    pub(super) fn kept_of(reason: &str) -> ArcStr {
        cut(reason, REASON)
    }
}

impl Takeovers {
    /// The hosts that have lost their connection in the last five minutes.
    pub(crate) fn hosts(&self, now: Time) -> impl Iterator<Item = Host> {
        self.hosts.iter().filter(move |it| is_recent(second_of(it.1), now)).map(|it| it.0)
    }
}

impl Tally {
    fn add(&mut self, now: Time) {
        while self.0.front().is_some_and(|&(second, _)| !is_recent(second, now)) {
            self.0.pop_front();
        }
        match self.0.back_mut() {
            Some((second, count)) if *second >= second_of(now) => *count = count.saturating_add(1),
            _ => self.0.push_back((second_of(now), 1)),
        }
    }

    /// How many there were in the last five minutes.
    pub(crate) fn count(&self, now: Time) -> u64 {
        let recent = self.0.iter().rev().take_while(|&&(second, _)| is_recent(second, now));
        recent.map(|&(_, count)| u64::from(count)).sum()
    }
}

/// Thirty-two bits of seconds last until 2106, even on a clock that began in 1970.
fn second_of(time: Time) -> u32 {
    (time.as_millis() / 1000) as u32
}

fn is_recent(second: u32, now: Time) -> bool {
    u64::from(second) + RECENT > u64::from(second_of(now))
}

fn cut(text: &str, most: usize) -> ArcStr {
    match text.split_at(text.floor_char_boundary(most)) {
        (whole, "") => whole.into(),
        (start, _) => arcstr::format!("{start}…"),
    }
}

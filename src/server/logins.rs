//! Checking passwords off the loop, so that a storm of logins shuts nobody out.
//!
//! Addresses take turns, and so do the user names from one address. A password that has matched its
//! hash once is cached, so a fleet that reconnects does not queue at all. The cache would let
//! anyone guess passwords quickly, by not waiting for slow answers. So an address that has sent a
//! wrong password for a user must queue for that user, until it sends the right one.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use mio::Waker;

use super::fair_queue::{JobQueue, RoundRobin, Source, source};
use super::workers::{Kind, Work, Workers, contain_panic};
use crate::access::{Decision, Grant};
use crate::broker::{LinkId, PasswordCheck};

/// The loop's end of the queue of password checks.
pub(super) struct Logins {
    shared: Arc<LoginPool>,
    workers: Workers,
    /// The checks that are still wanted. The queue holds only weak references to them.
    wanted: BTreeMap<LinkId, Arc<PasswordCheck>>,
}

struct LoginPool {
    state: Mutex<LoginQueue>,
    waker: Arc<Waker>,
    /// The random key of the digests. Without the key, a digest reveals nothing of a password.
    secret: RandomState,
}

#[derive(Default)]
struct LoginQueue {
    /// The queued checks, by source address and then by user.
    waiting: RoundRobin<Source, RoundRobin<u64, VecDeque<Job>>>,
    /// How many jobs may be added before the abandoned ones are swept out.
    until_sweep: usize,
    /// For each user, a digest of the last password that matched and of the hash that it matched. A
    /// changed hash changes the digest, so a reload need not clear this.
    known: HashMap<u64, [u64; 2]>,
    /// The pairs of source and user name that have sent a wrong password for a cached user. The
    /// key's width bounds the set, and a collision only makes a login queue.
    suspects: HashSet<u16>,
    answers: Vec<(LinkId, Arc<PasswordCheck>, bool)>,
}

/// A password check, reduced to digests of fixed size.
#[derive(Clone, Copy)]
struct Digests {
    /// A digest of the listener and the user name.
    user: u64,
    /// A digest of the source address and the user name.
    source_user: u16,
    /// A digest of the hash and the password.
    proof: [u64; 2],
}

/// The reference is weak, so that a connection that has closed costs no hash.
type Job = (LinkId, Weak<PasswordCheck>);

impl Logins {
    pub(super) fn new(workers: Workers, waker: Arc<Waker>) -> Self {
        let (state, secret) = Default::default();
        Self {
            shared: Arc::new(LoginPool { state, waker, secret }),
            workers,
            wanted: BTreeMap::new(),
        }
    }

    pub(super) fn submit(&mut self, link: LinkId, password_check: PasswordCheck) {
        let password_check =
            &*self.wanted.entry(link).insert_entry(Arc::new(password_check)).into_mut();
        let (shared, digests) = (&self.shared, self.shared.digests(password_check));
        let mut state = shared.lock();
        if state.recognises_at_once(digests) {
            return shared.answer(&mut state, link, Arc::clone(password_check), true);
        }
        let jobs = state.waiting.entry(source(password_check.peer)).entry(digests.user);
        jobs.push_back((link, Arc::downgrade(password_check)));
        state.sweep();
        drop(state);
        // Without a worker the check waits for a later one, since a hash would block the loop.
        self.workers.request(Kind::Password, Arc::clone(shared) as _);
    }

    pub(super) fn cancel(&mut self, link: LinkId) {
        self.wanted.remove(&link);
    }

    pub(super) fn take_answers(&mut self) -> Vec<(LinkId, Decision)> {
        let answers = std::mem::take(&mut self.shared.lock().answers);
        let answer = |(link, password_check, matched): (_, Arc<PasswordCheck>, bool)| {
            if self.wanted.remove(&link).is_none() && !matched {
                // This is not logged by the worker, whose lines could come between two of the loop's.
                password_check.log_unanswered_refusal();
            }
            (
                link,
                if matched {
                    Decision::Accept(Grant::default())
                } else {
                    Decision::Refuse(String::new())
                },
            )
        };
        answers.into_iter().map(answer).collect()
    }
}

impl Work for LoginPool {
    fn do_next(&self) {
        let mut state = self.lock();
        let Some((link, password_check)) = state.next_job() else { return };
        let digests = self.digests(&password_check);
        let known = state.known.get(&digests.user) == Some(&digests.proof);
        drop(state);
        let verify = || password_check.hash.verify(&password_check.password);
        let matched = known || contain_panic(verify) == Some(true);
        let mut state = self.lock();
        if matched {
            state.known.insert(digests.user, digests.proof);
            state.suspects.remove(&digests.source_user);
        }
        self.answer(&mut state, link, password_check, matched);
    }
}

impl LoginPool {
    fn digests(
        &self,
        PasswordCheck { hash, password, username, peer, port, .. }: &PasswordCheck,
    ) -> Digests {
        Digests {
            user: self.secret.hash_one((port, username)),
            source_user: self.secret.hash_one((source(*peer), username)) as u16,
            proof: [0u8, 1].map(|half| self.secret.hash_one((half, hash, password))),
        }
    }

    fn answer(
        &self,
        state: &mut LoginQueue,
        link: LinkId,
        password_check: Arc<PasswordCheck>,
        matched: bool,
    ) {
        state.answers.push((link, password_check, matched));
        if state.answers.len() == 1 {
            _ = self.waker.wake();
        }
    }

    fn lock(&self) -> MutexGuard<'_, LoginQueue> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl LoginQueue {
    /// Whether the password is cached, and its sender may skip the queue.
    fn recognises_at_once(&mut self, Digests { user, source_user, proof }: Digests) -> bool {
        let Some(known) = self.known.get(&user) else { return false };
        if *known != proof {
            self.suspects.insert(source_user);
        }
        !self.suspects.contains(&source_user)
    }

    fn next_job(&mut self) -> Option<(LinkId, Arc<PasswordCheck>)> {
        loop {
            let (link, password_check) = self.waiting.take()?;
            if let Some(password_check) = password_check.upgrade() {
                return Some((link, password_check));
            }
        }
    }

    /// Keeps the abandoned jobs from outnumbering the others for long.
    fn sweep(&mut self) {
        self.until_sweep = self.until_sweep.checked_sub(1).unwrap_or_else(|| {
            self.waiting.keep(&|(_, password_check)| password_check.strong_count() > 0) + 1024
        });
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use mio::{Poll, Token};

    use super::*;
    use crate::access::{PasswordHash, Scheme};

    /// The queue with no workers, so that a test decides when each job is done.
    struct Desk {
        logins: Logins,
        submitted: usize,
        _poll: Poll,
    }

    impl Desk {
        fn new() -> Self {
            let poll = Poll::new().unwrap();
            let waker = Waker::new(poll.registry(), Token(0)).unwrap();
            let logins = Logins::new(Workers::with_limit(0), waker.into());
            Self { logins, submitted: 0, _poll: poll }
        }

        /// Returns whether the check was answered at once.
        fn submit(&mut self, peer: &str, username: &str, password: &str) -> bool {
            self.submit_against("right", peer, username, password)
        }

        fn submit_against(&mut self, right: &str, peer: &str, user: &str, password: &str) -> bool {
            let password_check = PasswordCheck {
                hash: PasswordHash::new(Scheme::Sha512, b"salt", right.as_bytes()).unwrap().into(),
                password: password.as_bytes().into(),
                username: user.into(),
                peer: SocketAddr::new(peer.parse().unwrap(), 1).into(),
                port: 1883,
                is_recheck: false,
            };
            self.logins.submit(LinkId(self.submitted), password_check);
            self.submitted += 1;
            self.logins
                .take_answers()
                .pop()
                .is_some_and(|(_, it)| matches!(it, Decision::Accept(_)))
        }

        /// Does every job, and gives the answers in order.
        fn work(&mut self) -> Vec<(usize, bool)> {
            let shared = &self.logins.shared;
            while !shared.lock().waiting.is_empty() {
                shared.do_next();
            }
            let answers = self.logins.take_answers().into_iter();
            answers.map(|(link, it)| (link.0, matches!(it, Decision::Accept(_)))).collect()
        }
    }

    #[test]
    fn a_login_behind_a_storm_waits_for_a_few_hashes() {
        let storms: [fn(usize) -> (String, String); 4] = [
            |_| ("192.0.2.1".into(), "admin".into()),
            |n| ("192.0.2.1".into(), format!("user{n}")),
            |n| ("192.0.2.2".into(), format!("user{n}")),
            |n| (format!("2001:db8:{n}::1"), "ann".into()),
        ];
        for storm in storms {
            let mut desk = Desk::new();
            for (peer, username) in (0..500).map(storm) {
                desk.submit(&peer, &username, "wrong");
            }
            desk.submit("192.0.2.1", "ann", "right");
            let answers = desk.work();
            assert_eq!(answers.len(), 501);
            assert!(answers[..4].contains(&(500, true)), "{:?}", storm(0));
        }
    }

    #[test]
    fn a_known_password_skips_the_queue_until_its_hash_changes() {
        let mut desk = Desk::new();
        assert!(!desk.submit("192.0.2.1", "ann", "right"));
        assert_eq!(desk.work(), [(0, true)]);
        assert!(desk.submit("192.0.2.2", "ann", "right"));
        assert!(!desk.submit_against("new", "192.0.2.2", "ann", "right"));
        assert_eq!(desk.work(), [(2, false)]);
    }

    #[test]
    fn a_source_that_has_missed_is_told_nothing_out_of_turn() {
        let mut desk = Desk::new();
        desk.submit("192.0.2.1", "ann", "right");
        desk.work();
        assert!(!desk.submit("2001:db8::1", "ann", "wrong"));
        assert!(!desk.submit("2001:db8::2", "ann", "right"));
        // One of these may share its place in the set.
        assert!(
            desk.submit("192.0.2.1", "ann", "right") | desk.submit("192.0.2.2", "ann", "right")
        );
        assert_eq!(desk.work()[..2].iter().filter(|(_, matched)| !matched).count(), 1);
        assert!(desk.submit("2001:db8::2", "ann", "right"));
    }

    #[test]
    fn abandoned_jobs_cost_no_hash_and_do_not_pile_up() {
        let mut desk = Desk::new();
        for n in 0..5000 {
            desk.submit("192.0.2.1", &format!("user{n}"), "wrong");
            desk.logins.cancel(LinkId(n));
        }
        assert!(desk.logins.shared.lock().waiting.keep(&|_| true) < 1100);
        assert_eq!(desk.work(), []);
    }
}

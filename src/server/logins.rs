//! Checking passwords off the loop, so that a storm of logins shuts nobody out.
//!
//! Addresses take turns, and so do the user names from one address. A password that has matched
//! its hash once is recognised at no cost, so a fleet that reconnects does not queue at all.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, Hash, RandomState};
use std::net::IpAddr;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;

use log::error;
use mio::Waker;

use crate::access::PasswordHash;
use crate::broker::{Challenge, LinkId, Peer};

/// An argon2id hash takes tens of megabytes while it is checked, so there are few workers.
const MAX_WORKERS: usize = 4;

/// The loop's end. Workers start when they are first needed, and end when this is dropped.
pub(super) struct Logins {
    shared: Arc<Shared>,
    workers: usize,
    most_workers: usize,
}

/// The outcome of one challenge.
pub(super) struct Answer {
    pub(super) link: LinkId,
    pub(super) hash: Arc<PasswordHash>,
    pub(super) matched: bool,
}

struct Shared {
    state: Mutex<State>,
    has_work: Condvar,
    waker: Arc<Waker>,
    /// The key of the digests, which so tell nothing of a password to whoever lacks it.
    secret: RandomState,
}

#[derive(Default)]
struct State {
    /// By source, and then by a digest of the user name.
    waiting: Rota<Option<IpAddr>, Rota<u64, VecDeque<Job>>>,
    /// How many jobs may be added before the abandoned ones are swept out.
    until_sweep: usize,
    /// The digest of the password that matched each hash.
    known: HashMap<Arc<PasswordHash>, [u64; 2]>,
    answers: Vec<Answer>,
    closed: bool,
}

/// Its connection owns the challenge, so one that has closed costs no hash.
type Job = (LinkId, Weak<Challenge>);

impl Logins {
    pub(super) fn new(waker: Arc<Waker>) -> Self {
        let (state, has_work, secret) = Default::default();
        let spare_cores = thread::available_parallelism().map_or(1, |cores| cores.get() - 1);
        let shared = Arc::new(Shared { state, has_work, waker, secret });
        Self { shared, workers: 0, most_workers: spare_cores.clamp(1, MAX_WORKERS) }
    }

    /// Has a challenge answered, for as long as the caller keeps it.
    pub(super) fn submit(&mut self, link: LinkId, challenge: &Arc<Challenge>) {
        if self.workers < self.most_workers {
            let shared = Arc::clone(&self.shared);
            match thread::Builder::new().name("culex-logins".into()).spawn(move || shared.work()) {
                Ok(_) => self.workers += 1,
                Err(cause) => error!("Cannot start a thread to check passwords: {cause}."),
            }
        }
        let (shared, mut state) = (&self.shared, self.shared.lock());
        if shared.is_known(&state, challenge) {
            return shared.answer(&mut state, link, challenge, true);
        }
        let user = shared.secret.hash_one(&challenge.username);
        let jobs = state.waiting.entry(source(challenge.peer)).entry(user);
        jobs.push_back((link, Arc::downgrade(challenge)));
        state.sweep();
        shared.has_work.notify_one();
    }

    pub(super) fn take_answers(&mut self) -> Vec<Answer> {
        std::mem::take(&mut self.shared.lock().answers)
    }

    /// Forgets the passwords that have matched, when their hashes may have been replaced.
    pub(super) fn forget(&mut self) {
        self.shared.lock().known = HashMap::new();
    }
}

impl Drop for Logins {
    fn drop(&mut self) {
        self.shared.lock().closed = true;
        self.shared.has_work.notify_all();
    }
}

impl Shared {
    fn work(&self) {
        // On a single core, the clients that are connected come first. Linux alone has this by thread.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::nice(5);
        let mut state = self.lock();
        while !state.closed {
            let Some((link, challenge)) = state.next_job() else {
                state = self.has_work.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            let known = self.is_known(&state, &challenge);
            drop(state);
            let matched = known || challenge.hash.verify(&challenge.password);
            state = self.lock();
            if matched {
                state.known.insert(Arc::clone(&challenge.hash), self.digest(&challenge));
            }
            self.answer(&mut state, link, &challenge, matched);
        }
    }

    fn is_known(&self, state: &State, challenge: &Challenge) -> bool {
        let digest = self.digest(challenge);
        state.known.get(&challenge.hash) == Some(&digest)
    }

    fn digest(&self, challenge: &Challenge) -> [u64; 2] {
        [0u8, 1].map(|half| self.secret.hash_one((half, &challenge.password)))
    }

    fn answer(&self, state: &mut State, link: LinkId, challenge: &Challenge, matched: bool) {
        state.answers.push(Answer { link, hash: Arc::clone(&challenge.hash), matched });
        if state.answers.len() == 1 {
            _ = self.waker.wake();
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn next_job(&mut self) -> Option<(LinkId, Arc<Challenge>)> {
        loop {
            let (link, challenge) = self.waiting.take()?;
            if let Some(challenge) = challenge.upgrade() {
                return Some((link, challenge));
            }
        }
    }

    /// Keeps the abandoned jobs from outnumbering the others for long.
    fn sweep(&mut self) {
        self.until_sweep = self.until_sweep.checked_sub(1).unwrap_or_else(|| {
            self.waiting.keep(&|(_, challenge)| challenge.strong_count() > 0) + 1024
        });
    }
}

/// One IPv6 site has a whole /64 to choose from.
fn source(peer: Peer) -> Option<IpAddr> {
    let Peer::Ip(address) = peer else { return None };
    Some(match address.ip().to_canonical() {
        IpAddr::V6(ip) => IpAddr::V6((ip.to_bits() >> 64 << 64).into()),
        ip => ip,
    })
}

/// Jobs in some order.
trait Line: Default {
    fn take(&mut self) -> Option<Job>;

    /// Drops the jobs that are not `wanted`, and returns how many are left.
    fn keep(&mut self, wanted: &dyn Fn(&Job) -> bool) -> usize;

    fn is_empty(&self) -> bool;
}

impl Line for VecDeque<Job> {
    fn take(&mut self) -> Option<Job> {
        self.pop_front()
    }

    fn keep(&mut self, wanted: &dyn Fn(&Job) -> bool) -> usize {
        self.retain(wanted);
        self.len()
    }

    fn is_empty(&self) -> bool {
        self.is_empty()
    }
}

/// Lines, none of them empty, that take turns.
///
/// Every other turn goes to the newest line that has not had one. So a client that arrives behind
/// a crowd with a thousand names waits for two hashes, and not for a thousand.
struct Rota<K, L> {
    lines: HashMap<K, L>,
    newcomers: VecDeque<K>,
    regulars: VecDeque<K>,
    turn: usize,
}

impl<K: Copy + Eq + Hash, L: Line> Rota<K, L> {
    /// The line for `key`, which the caller must add to.
    fn entry(&mut self, key: K) -> &mut L {
        self.lines.entry(key).or_insert_with(|| {
            self.newcomers.push_back(key);
            L::default()
        })
    }

    fn next_key(&mut self) -> Option<K> {
        self.turn += 1;
        let key = match self.turn % 4 {
            0 => self.newcomers.pop_front(),
            2 => self.regulars.pop_front(),
            _ => self.newcomers.pop_back(),
        };
        key.or_else(|| self.regulars.pop_front()).or_else(|| self.newcomers.pop_front())
    }
}

impl<K: Copy + Eq + Hash, L: Line> Line for Rota<K, L> {
    fn take(&mut self) -> Option<Job> {
        let key = self.next_key()?;
        let Entry::Occupied(mut line) = self.lines.entry(key) else { return None };
        let job = line.get_mut().take();
        match line.get().is_empty() {
            true => _ = line.remove(),
            false => self.regulars.push_back(key),
        }
        job
    }

    fn keep(&mut self, wanted: &dyn Fn(&Job) -> bool) -> usize {
        let left = self.lines.values_mut().map(|line| line.keep(wanted)).sum();
        self.lines.retain(|_, line| !line.is_empty());
        for keys in [&mut self.newcomers, &mut self.regulars] {
            keys.retain(|key| self.lines.contains_key(key));
        }
        left
    }

    fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }
}

impl<K, L> Default for Rota<K, L> {
    fn default() -> Self {
        Self {
            lines: HashMap::new(),
            newcomers: VecDeque::new(),
            regulars: VecDeque::new(),
            turn: 0,
        }
    }
}

//! The threads that do what would hold up the loop: password hashes and TLS handshakes.
//!
//! A hash can take as long as a thousand handshakes, so taking turns would not be fair. Instead
//! each kind of work may occupy all the workers but one, and the system shares out the cores.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use log::error;

/// An argon2id hash takes tens of megabytes while it is checked, so few run at once.
const MAX_PER_KIND: usize = 4;

/// A handle on the workers. They start when they are first needed, and end with the last handle.
#[derive(Clone)]
pub(super) struct Workers(Arc<Owner>);

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Password,
    #[cfg_attr(not(any(test, feature = "tls")), expect(dead_code))]
    Handshake,
}

/// A queue of jobs of one kind, which keeps its own order and its own results.
pub(super) trait Work: Send + Sync {
    /// Does the next job, if there still is one.
    fn do_next(&self);
}

/// The workers hold the pool too, so the handles need a count of their own.
struct Owner(Arc<Pool>);

struct Pool {
    state: Mutex<PoolState>,
    has_work: Condvar,
    per_kind: usize,
}

#[derive(Default)]
struct PoolState {
    /// One lane for each [`Kind`].
    lanes: [Lane; 2],
    threads: usize,
    /// Whether the last attempt to start a thread failed, which the log then knows.
    cannot_start: bool,
    closed: bool,
}

#[derive(Default)]
struct Lane {
    work: Option<Arc<dyn Work>>,
    /// How many calls of [`Work::do_next`] are owed.
    due: usize,
    running: usize,
}

impl Workers {
    /// Workers for the cores that the loop leaves free.
    pub(super) fn new() -> Self {
        Self::share(1)
    }

    /// One of this many loops' share of those workers.
    pub(super) fn share(loops: usize) -> Self {
        let spare_cores = thread::available_parallelism().map_or(1, |cores| cores.get() - 1);
        Self::with_limit(spare_cores.clamp(1, MAX_PER_KIND).div_ceil(loops))
    }

    /// Workers that do at most this many jobs of a kind at once.
    pub(super) fn with_limit(per_kind: usize) -> Self {
        let (state, has_work) = Default::default();
        Self(Arc::new(Owner(Arc::new(Pool { state, has_work, per_kind }))))
    }

    #[cfg(feature = "tls")]
    pub(super) fn per_kind(&self) -> usize {
        self.0.0.per_kind
    }

    /// Has a worker do one more job of `work`, which must be the same for each call with this
    /// `kind`. Returns false if there is no worker and none can be started.
    pub(super) fn request(&self, kind: Kind, work: Arc<dyn Work>) -> bool {
        let pool = &self.0.0;
        let mut state = pool.lock();
        let lane = &mut state.lanes[kind as usize];
        (lane.work, lane.due) = (Some(work), lane.due + 1);
        let may_start = lane.running < pool.per_kind;
        let wanted = state.lanes.iter().map(|lane| pool.per_kind.min(lane.due + lane.running));
        if state.threads < wanted.sum::<usize>().min(pool.per_kind + 1) {
            let pool = Arc::clone(pool);
            let started =
                thread::Builder::new().name("culex-worker".into()).spawn(move || pool.work());
            let has_failed_before = std::mem::replace(&mut state.cannot_start, started.is_err());
            match started {
                Ok(_) => state.threads += 1,
                Err(_) if has_failed_before => {}
                Err(cause) => {
                    error!("Cannot start a thread for passwords and handshakes: {cause}.")
                }
            }
        }
        let has_workers = state.threads > 0;
        drop(state);
        if may_start {
            pool.has_work.notify_one();
        }
        has_workers
    }
}

/// Runs one job, and returns `None` if it panics. Only its client fails, and the worker lives.
pub(super) fn contain_panic<T>(job: impl FnOnce() -> T) -> Option<T> {
    panic::catch_unwind(AssertUnwindSafe(job)).ok()
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.lock().closed = true;
        self.0.has_work.notify_all();
    }
}

impl Pool {
    fn work(&self) {
        // On a single core, connected clients come first. Only Linux has a priority for each
        // thread.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::nice(5);
        let mut state = self.lock();
        while !state.closed {
            let lanes = state.lanes.iter_mut().enumerate();
            let open = lanes.filter(|(_, lane)| lane.due > 0 && lane.running < self.per_kind);
            let Some((at, lane)) = open.min_by_key(|(_, lane)| lane.running) else {
                state = self.has_work.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            (lane.due, lane.running) = (lane.due - 1, lane.running + 1);
            let work = lane.work.clone();
            drop(state);
            work.into_iter().for_each(|work| work.do_next());
            state = self.lock();
            state.lanes[at].running -= 1;
        }
    }

    fn lock(&self) -> MutexGuard<'_, PoolState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{self, Receiver, Sender};
    use std::time::Duration;

    use super::*;

    /// Jobs that say when they begin, and then last until the test ends.
    struct Endless(Sender<()>, Mutex<Receiver<()>>);

    impl Work for Endless {
        fn do_next(&self) {
            _ = self.0.send(());
            _ = self.1.lock().unwrap().recv();
        }
    }

    #[test]
    fn neither_kind_of_work_takes_the_last_worker() {
        for kinds in [[Kind::Password, Kind::Handshake], [Kind::Handshake, Kind::Password]] {
            let workers = Workers::with_limit(3);
            let threads = || workers.0.0.lock().threads;
            assert_eq!(threads(), 0);
            let mut ends = Vec::new();
            for (kind, at_once, in_all) in [(kinds[0], 3, 3), (kinds[1], 1, 4)] {
                let ((begins, begun), (end, ended)) = (mpsc::channel(), mpsc::channel());
                let work = Arc::new(Endless(begins, ended.into()));
                (0..10).for_each(|_| assert!(workers.request(kind, work.clone())));
                (0..at_once).for_each(|_| begun.recv_timeout(Duration::from_secs(60)).unwrap());
                assert_eq!((threads(), begun.try_iter().count()), (in_all, 0));
                ends.push(end);
            }
        }
    }
}

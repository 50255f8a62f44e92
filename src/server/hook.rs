//! Running a program's own [`Authenticator`] off the loop.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::fair_queue::{JobQueue, RoundRobin, Source, source};
use super::workers::{Kind, Work, Workers, contain_panic};
use crate::access::{Authenticator, Backend, Decision, Inquiry};
use crate::broker::Peer;

/// An authenticator mostly waits for another machine, so it has more threads than there are cores.
const THREADS: usize = 16;

/// An authenticator with its threads, which start when they are needed. Clones are equal, and share
/// them.
#[derive(Clone)]
pub(crate) struct Hook(Arc<HookBackend>);

struct HookBackend {
    workers: Workers,
    queue: Arc<HookQueue>,
}

struct HookQueue {
    authenticator: Box<dyn Authenticator>,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    /// Addresses take turns.
    inquiries: RoundRobin<Source, VecDeque<Inquiry>>,
    /// How many may be added before the abandoned ones are swept out.
    until_sweep: usize,
}

impl Hook {
    pub(super) fn new(authenticator: impl Authenticator) -> Self {
        let queue = HookQueue { authenticator: Box::new(authenticator), waiting: Mutex::default() };
        Self(Arc::new(HookBackend { workers: Workers::with_limit(THREADS), queue: queue.into() }))
    }

    pub(super) fn backend(&self) -> Arc<dyn Backend> {
        Arc::clone(&self.0) as _
    }
}

impl Backend for HookBackend {
    fn ask(&self, inquiry: Inquiry) {
        let peer = inquiry.request().and_then(|request| request.peer).map_or(Peer::Unix, Peer::Ip);
        let mut waiting = self.queue.lock();
        waiting.inquiries.entry(source(peer)).push_back(inquiry);
        waiting.until_sweep = (waiting.until_sweep.checked_sub(1))
            .unwrap_or_else(|| waiting.inquiries.keep(&|it| it.request().is_some()) + 1024);
        drop(waiting);
        self.workers.request(Kind::Password, Arc::clone(&self.queue) as _);
    }
}

impl Work for HookQueue {
    fn do_next(&self) {
        let Some(inquiry) = self.lock().inquiries.take() else { return };
        let Some(request) = inquiry.request() else { return };
        let authenticator = inquiry.next().unwrap_or(&*self.authenticator);
        let decision = contain_panic(|| authenticator.authenticate(&request));
        inquiry.answer(
            decision.unwrap_or_else(|| Decision::Unavailable("the authenticator panicked".into())),
        );
    }
}

impl HookQueue {
    fn lock(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PartialEq for Hook {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Hook {}

impl fmt::Debug for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hook").finish_non_exhaustive()
    }
}

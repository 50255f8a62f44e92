//! Threads that judge logins, and the queue in front of them.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::fair_queue::{JobQueue, RoundRobin, Source, source};
use super::workers::{Kind, Work, Workers, contain_panic};
use crate::access::Inquiry;
use crate::broker::Peer;

/// The fewest inquiries between two sweeps for abandoned ones.
const SWEEP: usize = 1024;

/// Workers with their queue, which clones share.
#[derive(Clone)]
pub(super) struct InquiryPool {
    workers: Workers,
    queue: Arc<InquiryQueue>,
}

/// Inquiries, each with what is to be done about it. Addresses take turns.
///
/// A connection has one question out at most, and abandoned ones are swept out. So the queue stays
/// within about twice the number of connections that wait, and never has to refuse one.
#[derive(Default)]
pub(super) struct InquiryQueue(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    jobs: RoundRobin<Source, VecDeque<Job>>,
    /// How many may be added before the abandoned ones are swept out.
    until_sweep: usize,
}

struct Job {
    inquiry: Inquiry,
    judge: Box<dyn FnOnce(Inquiry) + Send>,
}

impl InquiryPool {
    pub(super) fn new(workers: Workers) -> Self {
        Self { workers, queue: Arc::default() }
    }

    /// Has a worker call `judge` when the inquiry's turn comes.
    pub(super) fn submit(&self, inquiry: Inquiry, judge: impl FnOnce(Inquiry) + Send + 'static) {
        self.queue.push(inquiry, judge);
        self.workers.request(Kind::Password, Arc::clone(&self.queue) as _);
    }
}

impl InquiryQueue {
    pub(super) fn push(&self, inquiry: Inquiry, judge: impl FnOnce(Inquiry) + Send + 'static) {
        let mut waiting = self.lock();
        waiting.jobs.entry(source_of(&inquiry)).push_back(Job { inquiry, judge: Box::new(judge) });
        waiting.until_sweep = (waiting.until_sweep.checked_sub(1))
            .unwrap_or_else(|| waiting.jobs.keep(&|it| it.inquiry.request().is_some()) + SWEEP);
    }

    /// Runs the next job on this thread, and returns whether there was one.
    pub(super) fn run_next(&self) -> bool {
        let Some(Job { inquiry, judge }) = self.lock().jobs.take() else { return false };
        contain_panic(|| judge(inquiry));
        true
    }

    fn lock(&self) -> MutexGuard<'_, Waiting> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Work for InquiryQueue {
    fn do_next(&self) {
        self.run_next();
    }
}

/// The address that an inquiry counts against.
pub(super) fn source_of(inquiry: &Inquiry) -> Source {
    source(inquiry.request().and_then(|request| request.peer).map_or(Peer::Unix, Peer::Ip))
}

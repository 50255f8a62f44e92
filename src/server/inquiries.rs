//! Questions about logins that are with a backend, and their answers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use mio::Waker;

use crate::access::{Decision, Inquiry, Request};
use crate::broker::{BackendQuestion, LinkId};

pub(super) struct Inquiries {
    /// The requests whose answers are still wanted. A backend holds only weak references to them.
    wanted: BTreeMap<LinkId, Arc<Request>>,
    answers: Arc<Mutex<Vec<(LinkId, Decision)>>>,
    waker: Arc<Waker>,
}

impl Inquiries {
    pub(super) fn new(waker: Arc<Waker>) -> Self {
        Self { wanted: BTreeMap::new(), answers: Arc::default(), waker }
    }

    pub(super) fn submit(&mut self, link: LinkId, question: BackendQuestion) {
        let (answers, waker) = (Arc::clone(&self.answers), Arc::clone(&self.waker));
        let reply = move |decision| {
            let mut answers = answers.lock().unwrap_or_else(PoisonError::into_inner);
            answers.push((link, decision));
            if answers.len() == 1 {
                _ = waker.wake();
            }
        };
        question.backend.ask(Inquiry::new(&question.request, question.next, reply));
        self.wanted.insert(link, question.request);
    }

    pub(super) fn cancel(&mut self, link: LinkId) {
        self.wanted.remove(&link);
    }

    pub(super) fn take_answers(&mut self) -> Vec<(LinkId, Decision)> {
        let mut answers =
            std::mem::take(&mut *self.answers.lock().unwrap_or_else(PoisonError::into_inner));
        answers.retain(|(link, _)| self.wanted.remove(link).is_some());
        answers
    }
}

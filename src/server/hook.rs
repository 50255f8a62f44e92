//! Running a program's own [`Authenticator`] off the loop.

use std::fmt;
use std::sync::Arc;

use super::inquiry_pool::InquiryPool;
use super::workers::{Workers, contain_panic};
use crate::access::{Authenticator, Backend, Decision, Inquiry};

/// An authenticator mostly waits for another machine, so it has more threads than there are cores.
const THREADS: usize = 16;

/// An authenticator with its threads, which start when they are needed. Clones are equal, and share
/// them.
#[derive(Clone)]
pub(crate) struct Hook(Arc<HookBackend>);

struct HookBackend {
    authenticator: Arc<dyn Authenticator>,
    pool: InquiryPool,
}

impl Hook {
    pub(super) fn new(authenticator: impl Authenticator) -> Self {
        let pool = InquiryPool::new(Workers::with_limit(THREADS));
        Self(Arc::new(HookBackend { authenticator: Arc::new(authenticator), pool }))
    }

    pub(super) fn backend(&self) -> Arc<dyn Backend> {
        Arc::clone(&self.0) as _
    }
}

impl Backend for HookBackend {
    fn ask(&self, inquiry: Inquiry) {
        let authenticator = Arc::clone(&self.authenticator);
        self.pool.submit(inquiry, move |inquiry| judge(inquiry, &*authenticator));
    }
}

fn judge(inquiry: Inquiry, first: &dyn Authenticator) {
    let Some(request) = inquiry.request() else { return };
    let authenticator = inquiry.next().unwrap_or(first);
    let decision = contain_panic(|| authenticator.authenticate(&request));
    inquiry.answer(
        decision.unwrap_or_else(|| Decision::Unavailable("the authenticator panicked".into())),
    );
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

//! The one way in for a published message, whoever publishes it.
//!
//! ```text
//! rules → admission → fan-out → sessions, and the retained messages
//!             ↓  ↑
//!             hold
//! ```
//!
//! A run skips admission, because it is only as long as there is certain to be
//! room for. What goes to other shards leaves by `export`, and comes in there by `import`.

mod admission;
mod export;
mod fan_out;
mod held;
mod hold;
mod import;
mod publish;
pub(super) mod rules;
mod runs;
mod sampler;

pub(super) use self::admission::Rejection;
use self::held::HeldPublishers;
pub(super) use self::import::Import;
pub(super) use self::runs::RunLimit;
use self::sampler::Sampler;
pub use self::sampler::{Sample, Samples};
use super::base::Settings;
use super::topics::{Route, Target};
use crate::time::Throttle;

#[derive(Default)]
pub(crate) struct Router {
    /// The recipients of the last topic that was looked up: the *current route*.
    route: Route,
    /// Scratch space for the targets that cannot take a run whole.
    stragglers: Vec<Target>,
    /// Whether each target may read the run. It is empty while no listener has an ACL.
    readers: Vec<bool>,
    held: HeldPublishers,
    /// Present while somebody is looking.
    sampler: Option<Box<Sampler>>,
    hold_warning: Throttle,
    retained_warning: Throttle,
}

impl Router {
    pub(crate) fn configure(&mut self, settings: &Settings) {
        self.route.allow_duplicates(settings.allow_duplicate_messages);
    }

    #[inline]
    pub(crate) fn held(&self) -> &HeldPublishers {
        &self.held
    }

    /// Collects what has been published since the last call. The first call starts the sampling.
    pub(crate) fn take_samples(&mut self) -> Samples {
        self.sampler.replace(Box::default()).map(|it| it.into_samples()).unwrap_or_default()
    }

    pub(crate) fn stop_sampling(&mut self) {
        self.sampler = None;
    }
}

//! A shard's slow work, which runs beside its appends: compactions, checkpoints, trims and folds.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use log::warn;

use super::checkpoint;
use super::engine::Engine;
use super::entry::Checkpoint;
use super::fault::Fault;
use crate::store::{Base, Compacted, Compaction};
use crate::users::{Document, Documents};

/// Work that can run on any thread.
pub struct Job {
    work: Work,
    cancelled: Arc<AtomicBool>,
}

pub(super) enum Work {
    /// With a coverage, the new base then goes to the engine.
    Compact(Compaction, Option<Coverage>),
    /// Removes all that this checkpoint has made needless.
    Trim(Checkpoint),
    /// Makes the users one document.
    Fold(Documents),
}

/// What a base stands for.
pub(super) struct Coverage {
    pub(super) epoch: u64,
    /// All that is known of the checkpoint before its base is written.
    pub(super) checkpoint: Checkpoint,
    pub(super) users: Documents,
}

/// The outcome of a [`Job`].
#[derive(Default)]
pub struct Finished {
    pub(super) compacted: Option<Result<Compacted, Fault>>,
    pub(super) upload: Option<Upload>,
    pub(super) folded: Option<Document>,
}

pub(super) struct Upload {
    pub(super) epoch: u64,
    pub(super) outcome: Result<Checkpoint, Fault>,
}

/// The flag that cancels the one job that is running, if one is.
#[derive(Default)]
pub(super) struct JobSlot(Option<Arc<AtomicBool>>);

impl JobSlot {
    pub(super) fn is_busy(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn begin(&mut self, work: Work) -> Job {
        Job { work, cancelled: Arc::clone(self.0.insert(Arc::default())) }
    }

    pub(super) fn cancel(&self) {
        self.0.iter().for_each(|cancelled| cancelled.store(true, Ordering::Relaxed));
    }

    /// The outcome, unless the job was cancelled.
    pub(super) fn end(&mut self, finished: Finished) -> Option<Finished> {
        self.0.take().filter(|cancelled| !cancelled.load(Ordering::Relaxed)).map(|_| finished)
    }
}

impl Finished {
    /// The outcome of a job that could not be run to its end.
    pub fn failed(cause: io::Error) -> Self {
        Self { compacted: Some(Err(cause.into())), ..Self::default() }
    }
}

impl Job {
    /// Does the work, which may take long.
    pub fn run(self, engine: &dyn Engine) -> Finished {
        match self.work {
            Work::Compact(compaction, coverage) => match compaction.run_whole(&self.cancelled) {
                Err(cause) => Finished::failed(io::Error::other(cause)),
                Ok((compacted, base)) => Finished {
                    compacted: Some(Ok(compacted)),
                    upload: coverage.map(|it| Upload {
                        epoch: it.epoch,
                        outcome: it.upload(engine, &base, &self.cancelled),
                    }),
                    folded: None,
                },
            },
            Work::Trim(Checkpoint { position, first_chunk, .. }) => {
                let trimmed = engine.trim(position + 1).and(engine.trim_chunks(first_chunk));
                if let Err(cause) = trimmed {
                    warn!("The stream stays untrimmed until the next checkpoint: {cause}.");
                }
                Finished::default()
            }
            // The next checkpoint reports documents that cannot be folded.
            Work::Fold(users) => {
                Finished { folded: users.fold().ok().flatten(), ..Finished::default() }
            }
        }
    }
}

impl Coverage {
    fn upload(
        &self,
        engine: &dyn Engine,
        base: &Base,
        cancelled: &AtomicBool,
    ) -> Result<Checkpoint, Fault> {
        let users = self.users.fold().map_err(io::Error::other)?;
        checkpoint::upload(engine, self.checkpoint, base, users.as_ref(), cancelled)
    }
}

//! The thread on which requests run.

use std::sync::{Mutex, PoisonError};
use std::{io, thread};

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

/// Each look-up of a host name blocks a thread.
const MAX_LOOKUPS: usize = 4;

/// A tokio runtime whose thread starts with its first task. Dropping this ends the thread.
#[derive(Default)]
pub(super) struct LazyRuntime(Mutex<Option<Running>>);

struct Running {
    handle: Handle,
    _stop: oneshot::Sender<()>,
}

impl LazyRuntime {
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> io::Result<()> {
        let mut slot = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let running = match &mut *slot {
            Some(running) => running,
            None => slot.insert(Running::start()?),
        };
        running.handle.spawn(task);
        Ok(())
    }
}

impl Running {
    fn start() -> io::Result<Self> {
        let runtime = Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(MAX_LOOKUPS)
            .thread_name("culex-lookup")
            .build()?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        thread::Builder::new().name("culex-http".into()).spawn(move || {
            _ = runtime.block_on(stopped);
            // A look-up cannot be interrupted, and nobody waits for its result any more.
            runtime.shutdown_background();
        })?;
        Ok(Self { handle, _stop: stop })
    }
}

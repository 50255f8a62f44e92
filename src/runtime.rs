//! A side thread for work that needs tokio.

use std::sync::{Mutex, PoisonError};
use std::{io, thread};

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

/// Each look-up of a host name blocks a thread.
const MAX_LOOKUPS: usize = 4;

/// A tokio runtime whose thread starts when it is first needed. Dropping this ends the thread, and
/// its tasks.
pub(crate) struct SideRuntime {
    name: &'static str,
    running: Mutex<Option<Running>>,
}

struct Running {
    handle: Handle,
    _stop: oneshot::Sender<()>,
}

impl SideRuntime {
    /// `name` is the thread's.
    pub(crate) fn new(name: &'static str) -> Self {
        Self { name, running: Mutex::default() }
    }

    pub(crate) fn handle(&self) -> io::Result<Handle> {
        let mut slot = self.running.lock().unwrap_or_else(PoisonError::into_inner);
        let running = match &mut *slot {
            Some(running) => running,
            None => slot.insert(Running::start(self.name)?),
        };
        Ok(running.handle.clone())
    }
}

impl Running {
    fn start(name: &str) -> io::Result<Self> {
        let runtime = Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(MAX_LOOKUPS)
            .thread_name("culex-lookup")
            .build()?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        thread::Builder::new().name(name.into()).spawn(move || {
            _ = runtime.block_on(stopped);
            // A look-up cannot be interrupted, and nobody waits for its result any more.
            runtime.shutdown_background();
        })?;
        Ok(Self { handle, _stop: stop })
    }
}

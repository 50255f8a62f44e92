//! The admin thread, which starts only when there is something to serve.

use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::{io, mem};

use tokio::sync::oneshot;

use super::listener::AdminListeners;
use super::{AdminContext, AdminState, Reload, history, lock, router};
use crate::server::{Handle, ListenSocket};

/// The API, with the sockets that it is served on.
pub(crate) struct Service {
    shared: Arc<AdminState>,
    state: Mutex<ServiceState>,
}

enum ServiceState {
    Unstarted,
    Running { listeners: AdminListeners, stop: oneshot::Sender<()>, thread: JoinHandle<()> },
    Stopped,
}

impl Service {
    pub(crate) fn new(broker: Handle, reload: Option<Reload>) -> Self {
        Self {
            shared: Arc::new(AdminState::new(broker, reload)),
            state: Mutex::new(ServiceState::Unstarted),
        }
    }

    /// Starts the thread, so that [`configure`](Self::configure) has nothing left that can fail.
    pub(crate) fn start(&self) -> io::Result<()> {
        let mut state = lock(&self.state);
        if !matches!(*state, ServiceState::Unstarted) {
            return Ok(());
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (router, failures) =
            (router(Arc::clone(&self.shared)), Arc::clone(&self.shared.failed_handshakes));
        #[cfg(feature = "cluster")]
        if let Some(node) = self.shared.broker.node() {
            let (runtime, shared) = (runtime.handle().clone(), Arc::clone(&self.shared));
            node.set_admin(Some(super::cluster::hook(runtime, router.clone(), shared)));
        }
        runtime.spawn(history::keep(Arc::clone(&self.shared)));
        let listeners = AdminListeners::new(runtime.handle().clone(), router, failures);
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("culex-admin".into()).spawn(move || {
            _ = runtime.block_on(stopped);
            // A reload that hangs on a file must not keep the program from ending.
            runtime.shutdown_background();
        })?;
        *state = ServiceState::Running { listeners, stop, thread };
        Ok(())
    }

    /// Serves the context's ports and no others. If there are any, the thread must have been
    /// started.
    pub(crate) fn configure(&self, mut context: AdminContext) {
        let own_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        context.hosts.extend(["localhost".into(), format!("{own_name}.local"), own_name]);
        let context = Arc::new(context);
        *lock(&self.shared.context) = Arc::clone(&context);
        if let ServiceState::Running { listeners, .. } = &mut *lock(&self.state) {
            listeners.serve(&context.ports);
        }
    }

    /// Serves the control socket.
    pub(crate) fn serve_control(&self, socket: ListenSocket) -> io::Result<()> {
        self.start()?;
        if let ServiceState::Running { listeners, .. } = &mut *lock(&self.state) {
            listeners.serve_control(Arc::new(socket));
        }
        Ok(())
    }

    pub(crate) fn stop(&self) {
        let state = mem::replace(&mut *lock(&self.state), ServiceState::Stopped);
        if let ServiceState::Running { listeners, stop, thread } = state {
            drop((listeners, stop));
            _ = thread.join();
        }
    }
}

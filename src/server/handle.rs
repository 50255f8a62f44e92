//! Steering a running server from other threads.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use log::warn;
use mio::Waker;

use super::prepare::{Prepared, prepare};
use super::timings::Timings;
use super::{Address, Config, Listener, StartError};
use crate::bridge::{Bridge, Bridges};
use crate::broker::{Broker, Settings};

/// How many commands may wait for the loop.
const BACKLOG: usize = 1024;

/// Steers a [`Server`](super::Server) from any thread.
#[derive(Clone, Debug)]
pub struct Handle(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    waker: Arc<Waker>,
    stop: AtomicBool,
    reload_coming: Arc<AtomicBool>,
    commands: SyncSender<Command>,
    /// The listeners that are bound, as they were last configured.
    listeners: Mutex<Vec<Listener>>,
}

pub(super) enum Command {
    /// With one entry for each listener that is bound.
    Reload(Box<Settings>, Vec<Prepared>, Vec<Bridge>),
    Announce {
        topic: String,
        payload: Vec<u8>,
    },
    Visit(Visit),
}

/// A bounded step that the loop takes for another thread.
pub(crate) type Visit = Box<dyn FnOnce(Inside<'_>) + Send>;

/// What a [`Visit`] can reach.
#[cfg_attr(not(feature = "admin"), allow(dead_code))]
pub(crate) struct Inside<'a> {
    pub(crate) broker: &'a mut Broker,
    pub(crate) bridges: &'a Bridges,
    pub(crate) timings: &'a Timings,
}

impl Handle {
    pub(super) fn new(waker: Arc<Waker>, listeners: Vec<Listener>) -> (Self, Receiver<Command>) {
        let (commands, receiver) = mpsc::sync_channel(BACKLOG);
        let (stop, listeners) = (AtomicBool::new(false), Mutex::new(listeners));
        (
            Self(Arc::new(Shared {
                waker,
                stop,
                reload_coming: Arc::default(),
                commands,
                listeners,
            })),
            receiver,
        )
    }

    /// Asks the broker to disconnect its clients and return from [`Server::run`](super::Server::run).
    pub fn stop(&self) {
        self.0.stop.store(true, Ordering::Release);
        self.wake();
    }

    /// Reads the files that `config` names and, only if all are good, applies it.
    ///
    /// Only the clients whose login no longer passes are disconnected. Listeners are known by
    /// address and port. Opening or closing one takes a restart, which is logged.
    pub fn reload(&self, config: Config) -> Result<(), StartError> {
        config.check_bridges()?;
        let mut bound = self.0.listeners.lock().unwrap_or_else(PoisonError::into_inner);
        let mut offered = config.listeners;
        let mut missing = Vec::new();
        let successor = |old: &Listener| match offered.iter().position(|new| new.binds_as(old)) {
            Some(at) => offered.remove(at),
            None => {
                missing.push(place(old));
                old.clone()
            }
        };
        let listeners: Vec<_> = bound.iter().map(successor).collect();
        // This fails only if the loop has ended.
        _ = self.0.commands.send(Command::Reload(
            Box::new(config.settings),
            prepare(&listeners)?,
            config.bridges,
        ));
        for place in missing {
            warn!("The listener on {place} stays as it was until a restart.");
        }
        for listener in &offered {
            warn!("The new listener on {} opens only after a restart.", place(listener));
        }
        *bound = listeners;
        self.wake();
        Ok(())
    }

    /// Publishes a message of the broker's own, unretained, to any topic.
    ///
    /// This never blocks or logs. The message is dropped if the topic is not valid, or if very
    /// many are waiting.
    pub fn announce(&self, topic: &str, payload: &[u8]) {
        let command = Command::Announce { topic: topic.into(), payload: payload.into() };
        _ = self.0.commands.try_send(command);
        self.wake();
    }

    /// Whether the loop answers within `timeout`. It has then applied all that was asked before.
    pub fn ping(&self, timeout: Duration) -> bool {
        let (answer, answered) = mpsc::sync_channel(1);
        self.visit(Box::new(move |_| _ = answer.send(()))).is_ok()
            && answered.recv_timeout(timeout).is_ok()
    }

    /// Queues a step for the loop, or gives it back if too many commands are waiting.
    pub(crate) fn visit(&self, visit: Visit) -> Result<(), Visit> {
        let outcome = self.0.commands.try_send(Command::Visit(visit));
        self.wake();
        match outcome {
            Err(TrySendError::Full(Command::Visit(visit))) => Err(visit),
            _ => Ok(()),
        }
    }

    /// A flag for a signal handler. While it is set, new connections wait for a moment, so that a
    /// client that is started right after SIGHUP meets the new rules.
    pub(crate) fn reload_coming(&self) -> &Arc<AtomicBool> {
        &self.0.reload_coming
    }

    /// Clears that flag.
    pub(crate) fn reload_over(&self) {
        self.0.reload_coming.store(false, Ordering::SeqCst);
        self.wake();
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.0.stop.load(Ordering::Acquire)
    }

    fn wake(&self) {
        // This fails only if the loop is gone already.
        _ = self.0.waker.wake();
    }
}

fn place(listener: &Listener) -> String {
    match &listener.address {
        Address::Unix(path) => path.display().to_string(),
        _ => format!("port {}", listener.port),
    }
}

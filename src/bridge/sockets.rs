//! Bridges on the broker's mio loop.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use mio::{Registry, Token, Waker};

use super::{Relays, RemoteLink};
use crate::broker::Broker;
use crate::client::Options;
use crate::client::link::{self, ConnectAttempt, LinkBuffers};
use crate::client::machine::Machine;
use crate::pipe::{FIRST_TOKEN, Host};

/// [`Relays`] whose remote links are sockets.
pub(crate) struct Bridges(Relays);

struct SocketLink {
    driver: link::LinkDriver,
    probe: Option<ConnectAttempt>,
    registry: Rc<Registry>,
    waker: Arc<Waker>,
    space: LinkBuffers,
}

impl Bridges {
    pub(crate) fn new(
        broker: &mut Broker,
        registry: &Registry,
        waker: Arc<Waker>,
    ) -> io::Result<Self> {
        let registry = Rc::new(registry.try_clone()?);
        Ok(Self(Relays::new(broker, move |number| {
            Box::new(SocketLink {
                driver: link::LinkDriver::new(Token(FIRST_TOKEN + number), Arc::clone(&waker)),
                probe: None,
                registry: Rc::clone(&registry),
                waker: Arc::clone(&waker),
                space: LinkBuffers::default(),
            })
        })))
    }

    /// Handles a poll event, and returns whether the event is for a bridge.
    #[inline]
    pub(crate) fn handle_event(&mut self, token: Token) -> bool {
        let number = token.0.checked_sub(FIRST_TOKEN);
        number.inspect(|&number| self.0.mark_ready(Some(number))).is_some()
    }

    /// Marks every bridge as ready, since the wake-up may be from a finished connect attempt.
    pub(crate) fn handle_wake(&mut self) {
        self.0.mark_ready(None);
    }

    /// As [`Relays::stop`], now.
    pub(crate) fn stop(&mut self, broker: &mut Broker, host: &mut dyn Host) {
        self.0.stop(broker, host, Instant::now());
    }
}

impl Deref for Bridges {
    type Target = Relays;

    fn deref(&self) -> &Relays {
        &self.0
    }
}

impl DerefMut for Bridges {
    fn deref_mut(&mut self) -> &mut Relays {
        &mut self.0
    }
}

impl RemoteLink for SocketLink {
    fn seed(&mut self) -> u64 {
        RandomState::new().hash_one(())
    }

    fn mark_ready(&mut self) {
        self.driver.mark_ready();
    }

    fn pull(&mut self, machine: &mut Machine<()>, has_room: bool, now: Instant) {
        self.driver.pull(machine, has_room, &self.registry, &mut self.space, now);
    }

    fn push(&mut self, machine: &mut Machine<()>, now: Instant) -> bool {
        self.driver.push(machine, &mut self.space, now)
    }

    fn probe(&mut self, options: Option<&Options>) {
        let waker = Arc::clone(&self.waker);
        self.probe =
            options.and_then(|it| ConnectAttempt::start(it, move || _ = waker.wake()).ok());
    }

    fn has_reached(&mut self) -> bool {
        self.probe.as_ref().and_then(ConnectAttempt::outcome).is_some_and(|link| link.is_ok())
    }
}

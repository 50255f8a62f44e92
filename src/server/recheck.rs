//! Verifying connected TLS clients again when their listener's files have changed.
//!
//! A verification takes a fraction of a millisecond and a fleet has many clients, so the loop goes
//! through them in slices.

use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::Waker;

use super::acceptors::Acceptors;
use super::renewed::Renewed;
use super::stream::InputState;
use super::streams::ClientStreams;
use crate::broker::Broker;

/// How long one slice may go on. One verification may take as long by itself.
const SLICE: Duration = Duration::from_millis(1);

pub(super) struct Recheck {
    renewed: Renewed,
    /// The slab key to go on from, while a pass is under way.
    next: Option<usize>,
}

impl Recheck {
    pub(super) fn new(waker: Arc<Waker>) -> Self {
        Self { renewed: Renewed::new(waker), next: None }
    }

    pub(super) fn renewed(&self) -> &Renewed {
        &self.renewed
    }

    pub(super) fn restart(&mut self) {
        self.next = Some(0);
    }

    #[inline]
    pub(super) fn is_due(&self) -> bool {
        self.next.is_some()
    }

    /// Goes on for one slice, and has the broker close the connections that no longer pass.
    #[inline(never)]
    pub(super) fn step(
        &mut self,
        acceptors: &Acceptors,
        streams: &mut ClientStreams,
        broker: &mut Broker,
    ) {
        let start = Instant::now();
        while let Some(key) = self.next.filter(|_| start.elapsed() < SLICE) {
            self.next = (key < streams.key_limit()).then_some(key + 1);
            let Some(stream) = streams.at(key) else { continue };
            let (Some(listener), Some(connection)) = (stream.listener, stream.connection) else {
                continue;
            };
            if !stream.passes(acceptors.transport(listener.get())) {
                stream.input = InputState::Expelled;
                broker.distrust(connection);
            }
        }
    }
}

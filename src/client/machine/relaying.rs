//! What a bridge needs beyond a program's client.

use std::time::{Duration, Instant};

use super::handshake::Greeting;
use super::{Machine, Order, Phase, Request};
use crate::client::Options;

/// Makes a machine pass on messages that a broker has already acknowledged, so that giving up on
/// one would lose it. It resends them even into a new session, begins them again with another
/// broker, offers them again after a refusal for lack of room, and lowers their QoS and RETAIN to
/// what the broker takes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Relaying {
    /// Whether CONNECT says that it is from a bridge, as Mosquitto's `try_private` does.
    pub(crate) is_private: bool,
    /// How long a connection must last to start the back-off afresh.
    pub(crate) stable_after: Duration,
    /// The largest packet to send.
    pub(crate) max_packet_size: Option<usize>,
}

impl<T> Machine<T> {
    pub(crate) fn relaying(self, relaying: Relaying) -> Self {
        Self { relaying: Some(relaying), ..self }
    }

    /// Returns whether it was.
    pub(crate) fn stop_being_private(&mut self) -> bool {
        self.relaying.as_mut().is_some_and(|it| std::mem::take(&mut it.is_private))
    }

    /// Sends these first on the connection that has just been accepted, with no outcome.
    pub(crate) fn open_with(&mut self, requests: impl Iterator<Item = Request>, now: Instant) {
        self.session.outbox.put_first(requests, now);
    }

    /// Changes the broker or the dialect for the next connection, unless the options are not valid.
    pub(crate) fn redirect(&mut self, options: Options) {
        let Ok(greeting) = Greeting::new(&options) else { return };
        (self.options, self.greeting) = (options, greeting);
    }

    /// Ends the connection in good order, and makes no other until [`resume`](Self::resume).
    pub(crate) fn pause(&mut self, now: Instant) {
        self.is_paused = true;
        match self.phase {
            Phase::Open(_) => self.leave(now),
            Phase::Dialling { .. } | Phase::Greeting { .. } => {
                self.orders.push_back(Order::HangUp { discard: true });
                self.output.cut_short();
                self.input.clear();
                self.phase = Phase::Resting { until: now };
            }
            _ => {}
        }
    }

    /// Connects without waiting, unless there is a connection.
    pub(crate) fn resume(&mut self, now: Instant) {
        self.is_paused = false;
        if let Phase::Resting { until } = &mut self.phase {
            *until = now;
        }
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub(crate) fn queued_bytes(&self) -> usize {
        self.session.outbox.bytes()
    }

    pub(crate) fn has_news(&self) -> bool {
        !self.news.is_empty()
    }

    /// Whether no exchange is under way in either direction.
    pub(crate) fn is_settled(&self) -> bool {
        !self.session.outbox.is_awaited() && self.session.inbox.is_settled()
    }
}

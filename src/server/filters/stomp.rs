//! The part of a connection's filters that only a STOMP client has.

use std::hash::{BuildHasher, RandomState};

use crate::broker::Settings;
use crate::stomp::{Output, Translator};
use crate::time::Time;
use crate::transport::Stack;

pub(in crate::server) struct Stomp {
    pub(in crate::server) translator: Translator,
    /// The time under which the loop lists the connection for its translator's next turn.
    pub(in crate::server) timer: Time,
    /// The frames that the stack has been given only a part of.
    sending: Option<Output>,
}

impl Stomp {
    pub(super) fn new(settings: &Settings) -> Self {
        // The keys of std's hasher are random, and differ for each that is made.
        let translator = Translator::new(settings, RandomState::new().hash_one(()));
        Self { translator, timer: Time::NEVER, sending: None }
    }

    /// Gives the stack the next piece of the translator's output, and returns whether there was any.
    pub(super) fn pass_on(&mut self, stack: &mut Stack) -> bool {
        let output = self.sending.take().or_else(|| self.translator.take_output());
        let Some(mut output) = output else { return false };
        stack.queue(output.take_piece());
        self.sending = Some(output).filter(|it| !it.is_empty());
        true
    }

    pub(super) fn unsent(&self) -> usize {
        self.translator.unsent() + self.sending.as_ref().map_or(0, Output::memory)
    }
}

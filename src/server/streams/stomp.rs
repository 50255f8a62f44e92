//! When each STOMP connection's translator is next due a turn.

use std::io::IoSlice;

use mio::Token;

use super::ClientStreams;
use crate::time::Time;

impl ClientStreams {
    #[inline]
    pub(in crate::server) fn translation_deadline(&self) -> Time {
        self.translations.first().map_or(Time::NEVER, |&(at, _)| at)
    }

    /// Takes a stream whose translator is due. It must be [set](Self::set_translation) again.
    pub(in crate::server) fn next_translation(&mut self) -> Option<Token> {
        let &(_, token) = self.translations.first().filter(|&&(at, _)| at <= self.now)?;
        self.translations.pop_first();
        self.cancel_translation(token);
        Some(token)
    }

    pub(in crate::server) fn translations(&self) -> usize {
        self.translations.len()
    }

    /// Sees to it that a stream's translator, if it has one, gets a turn by its deadline. A timer
    /// is never put off, so traffic does not move it. Those that are overdue take turns.
    pub(in crate::server) fn set_translation(&mut self, token: Token) {
        let now = self.now;
        let stream = self.get_mut(token).filter(|it| it.connection.is_some());
        let Some(stomp) = stream.and_then(|it| it.stomp()) else { return };
        let deadline = stomp.translator.deadline().max(now);
        if deadline < stomp.timer {
            let old = std::mem::replace(&mut stomp.timer, deadline);
            self.translations.remove(&(old, token));
            self.translations.insert((deadline, token));
        }
    }

    pub(super) fn cancel_translation(&mut self, token: Token) {
        if let Some(stomp) = self.get_mut(token).and_then(|it| it.stomp()) {
            let old = std::mem::replace(&mut stomp.timer, Time::NEVER);
            self.translations.remove(&(old, token));
        }
    }

    #[inline(never)]
    pub(super) fn write_stomp(&mut self, token: Token, bytes: &[IoSlice<'_>]) -> usize {
        let taken = self.get_mut(token).map_or(0, |stream| stream.write_stomp(bytes));
        self.set_translation(token);
        // The write may have found the link dead.
        self.schedule(token);
        taken
    }
}

//! One socket whose client speaks STOMP: its translator, between the filters and the broker.

use std::io::IoSlice;

use super::{ClientStream, InputState};
use crate::server::filters::Stomp;
use crate::stomp::Turn;
use crate::time::Time;

impl ClientStream {
    #[inline]
    pub(in crate::server) fn speaks_stomp(&self) -> bool {
        self.filters.as_ref().is_some_and(|filters| filters.stomp.is_some())
    }

    pub(in crate::server) fn stomp(&mut self) -> Option<&mut Stomp> {
        self.filters.as_mut()?.stomp.as_deref_mut()
    }

    /// Gives the translator a turn. With the outcome comes the memory that the filters hold, if
    /// that has changed.
    pub(in crate::server) fn translate(&mut self, now: Time) -> Option<(Turn, Option<usize>)> {
        let filters = self.filters.as_mut().filter(|_| self.input != InputState::Expelled)?;
        let turn = filters.stomp.as_mut()?.translator.turn(now, self.readable);
        Some((turn, filters.take_holding()))
    }

    /// Takes the broker's packets until the socket blocks, and returns how many bytes that was.
    pub(in crate::server) fn write_stomp(&mut self, slices: &[IoSlice<'_>]) -> usize {
        let mut taken = 0;
        for mut bytes in slices.iter().map(|slice| &**slice) {
            while let Some(stomp) = self.stomp().filter(|_| !bytes.is_empty()) {
                let len = stomp.translator.send(bytes);
                (taken, bytes) = (taken + len, &bytes[len..]);
                if !bytes.is_empty() {
                    self.flush();
                    // Only a socket that has blocked leaves the translator full, so an event follows.
                    if self.stomp().is_none_or(|it| !it.translator.has_room()) {
                        return taken;
                    }
                }
            }
        }
        self.flush();
        taken
    }
}

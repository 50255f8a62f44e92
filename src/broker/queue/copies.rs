//! One copy in memory of a message that is read back for many queues.

use std::rc::{Rc, Weak};

use crate::broker::Time;
use crate::broker::message::{Lane, Message, Parcel, Stored};
use crate::broker::meter::Meter;

const SLOTS: u64 = 4096;

/// The messages that were last read back, by sequence number, for as long as anyone holds them.
#[derive(Default)]
pub(crate) struct SharedCopies(Vec<Weak<Stored>>);

impl SharedCopies {
    /// The copy of a message, if it is among these, which are in rising order.
    pub(super) fn find(
        &mut self,
        messages: &[Message],
        sequence: u64,
        meter: &Meter,
        since: Time,
    ) -> Option<Rc<Stored>> {
        let at = messages.binary_search_by_key(&sequence, |it| it.sequence).ok()?;
        self.0.resize(SLOTS as usize, Weak::new());
        let slot = &mut self.0[(sequence % SLOTS) as usize];
        let known = slot.upgrade().filter(|stored| stored.message.sequence == sequence);
        Some(known.unwrap_or_else(|| {
            let stored = Parcel::of(&messages[at]).stored(Lane::Reliable, meter, since);
            *slot = Rc::downgrade(&stored);
            stored
        }))
    }
}

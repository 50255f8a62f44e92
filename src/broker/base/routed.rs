//! A message on its way to recipients, and the one copy of it that their queues share.

use std::ops::Deref;
use std::rc::Rc;

use super::meter::{Charge, Meter};
use crate::codec::QoS;
use crate::journal::Journal;
use crate::journal::record::{Item, StoredOptions};
use crate::message::{Message, MessageRef};
use crate::time::Time;

impl MessageRef<'_> {
    /// About how much memory the message takes to keep.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        SharedMessage::OVERHEAD + self.body_len()
    }
}

impl Message {
    /// About how much memory the message takes to keep.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        SharedMessage::OVERHEAD + self.body_len()
    }
}

/// A message that waits for readers. It counts against a budget once, however many they are.
#[derive(Debug)]
pub(crate) struct SharedMessage {
    message: Message,
    since: Time,
    charge: Charge,
}

impl SharedMessage {
    /// The struct itself, its reference counts, and the allocator's headers.
    pub(crate) const OVERHEAD: usize = size_of::<Self>() + 48;

    /// When the message began to wait.
    #[inline]
    pub(crate) fn since(&self) -> Time {
        self.since
    }
}

impl Deref for SharedMessage {
    type Target = Message;

    #[inline]
    fn deref(&self) -> &Message {
        &self.message
    }
}

impl Drop for SharedMessage {
    #[inline]
    fn drop(&mut self) {
        self.charge.meter().messages().update(|count| count - 1);
    }
}

/// Which promise a delivery is under, and so which budget pays for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    /// QoS 0, which is dropped when a reader is too far behind.
    Lossy,
    /// QoS 1 and 2.
    Reliable,
}

impl From<QoS> for Lane {
    #[inline]
    fn from(qos: QoS) -> Self {
        if qos == QoS::AtMostOnce { Self::Lossy } else { Self::Reliable }
    }
}

/// Where a message comes from, which decides its fate at a recipient that has no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// A publisher that could have been held, was not, and is being acknowledged.
    Publisher,
    /// A publisher at QoS 0. Only `upgrade_outgoing_qos` would queue its message.
    Qos0Publisher,
    /// A will, which has no publisher to hold.
    Will,
    /// The broker itself, whose message is retained whatever the budget.
    Broker,
}

/// A message on its way to recipients. It is copied only when the first of them has to keep it,
/// and written only when the first of them needs it on disk.
pub(crate) struct RoutedMessage<'a> {
    parts: MessageRef<'a>,
    sequence: u64,
    /// An owned form that exists already.
    owned: Option<&'a Message>,
    /// Whether the journal has the message under `sequence`.
    on_disk: bool,
    pub(crate) is_will: bool,
    /// The copy for each lane.
    shared: [Option<Rc<SharedMessage>>; 2],
}

impl<'a> RoutedMessage<'a> {
    #[inline]
    pub(crate) fn new(parts: MessageRef<'a>) -> Self {
        Self {
            parts,
            sequence: 0,
            owned: None,
            on_disk: false,
            is_will: false,
            shared: [None, None],
        }
    }

    #[inline]
    pub(crate) fn of(message: &'a Message) -> Self {
        Self { owned: Some(message), sequence: message.sequence(), ..Self::new(message.parts()) }
    }

    /// A message that is taken from a queue of this lane.
    #[inline]
    pub(crate) fn of_shared(shared: &'a Rc<SharedMessage>, lane: Lane, on_disk: bool) -> Self {
        let mut routed = Self::of(shared);
        (routed.shared[lane as usize], routed.on_disk) = (Some(Rc::clone(shared)), on_disk);
        routed
    }

    #[inline]
    pub(crate) fn sequence(&self) -> u64 {
        self.sequence
    }

    #[inline]
    pub(crate) fn is_on_disk(&self) -> bool {
        self.on_disk
    }

    /// Gives the message the next place in the order of routing. Whoever keeps it from now on
    /// keeps it under that number.
    #[inline]
    pub(crate) fn number(&mut self, journal: &mut Journal) {
        (self.sequence, self.shared) = (journal.take_sequence(), [None, None]);
    }

    /// Writes the message unless it is on disk already, and returns its sequence number there.
    #[inline]
    pub(crate) fn write(&mut self, journal: &mut Journal) -> u64 {
        if !self.on_disk {
            if !journal.is_writable(self.sequence) {
                self.number(journal);
            }
            journal.log_message(self.sequence, self.parts.into());
            self.on_disk = true;
        }
        self.sequence
    }

    /// [Writes](Self::write) the message, and returns the item by which a queue on disk names it.
    #[inline]
    pub(crate) fn write_item<'o>(
        &mut self,
        journal: &mut Journal,
        options: StoredOptions<'o>,
        now: Time,
    ) -> Item<'o> {
        Item::new(self.write(journal), &self.parts.into(), options, now)
    }

    /// An owned message, which shares its bytes with any copy that has been made.
    #[inline(always)]
    pub(crate) fn to_message(&self) -> Message {
        let message = match (self.owned, &self.shared) {
            (Some(message), _) => message.clone(),
            (_, [Some(copy), _] | [_, Some(copy)]) => copy.message.clone(),
            _ => Message::new(&self.parts),
        };
        message.with_sequence(self.sequence)
    }

    /// The lane's one copy, which is charged to `meter` if it has to be made.
    #[inline(always)]
    pub(crate) fn share(&mut self, lane: Lane, meter: &Meter, now: Time) -> Rc<SharedMessage> {
        if let Some(shared) = &self.shared[lane as usize] {
            return Rc::clone(shared);
        }
        let (message, charge) = (self.to_message(), meter.charge(self.parts.size()));
        meter.messages().update(|count| count + 1);
        let shared = Rc::new(SharedMessage { message, since: now, charge });
        Rc::clone(self.shared[lane as usize].insert(shared))
    }

    /// Whether sharing the message in this lane would copy none of its bytes.
    pub(crate) fn is_owned(&self, lane: Lane) -> bool {
        self.owned.is_some() || self.is_shared(lane)
    }

    pub(crate) fn is_shared(&self, lane: Lane) -> bool {
        self.shared[lane as usize].is_some()
    }
}

impl<'a> Deref for RoutedMessage<'a> {
    type Target = MessageRef<'a>;

    #[inline]
    fn deref(&self) -> &MessageRef<'a> {
        &self.parts
    }
}

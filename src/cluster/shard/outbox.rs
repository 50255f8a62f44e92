//! What waits for the owner's next entries.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use super::entry::{MAX_BODY, Piece, PieceKind};
use crate::journal::wire::Field;
use crate::journal::{Batch, Ticket};
use crate::time::Time;
use crate::users::Document;

/// How long a batch that nobody waits for may wait for company. Appended at once, a subscriber's
/// acknowledgement would be in the way of the next publish.
const LAZY: Duration = Duration::from_millis(20);
/// This much is appended at once, whether or not anybody waits for it.
const ENOUGH: usize = 64 * 1024;

#[derive(Default)]
pub(super) struct Outbox {
    queue: VecDeque<Waiting>,
    bytes: usize,
    /// When the next entry is due, if anything waits.
    due: Option<Time>,
}

struct Waiting {
    kind: PieceKind,
    freed: u64,
    bytes: Bytes,
    /// `None` for a document.
    ticket: Option<Ticket>,
}

/// What an entry completes.
#[derive(Clone, Copy, Default)]
pub(super) struct Completed {
    pub(super) ticket: Option<Ticket>,
    pub(super) documents: usize,
}

impl Outbox {
    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub(super) fn deadline(&self) -> Time {
        self.due.unwrap_or(Time::NEVER)
    }

    pub(super) fn push_batch(&mut self, batch: Batch, now: Time) {
        let Batch { ticket, records, urgent, freed, .. } = batch;
        let due = if urgent || self.bytes + records.len() >= ENOUGH { now } else { now + LAZY };
        let (kind, ticket) = (PieceKind::Records, Some(ticket));
        self.push(Waiting { kind, freed, bytes: records.into(), ticket }, due);
    }

    pub(super) fn push_document(&mut self, document: &Document) {
        let kind = match document {
            Document::Whole(_) => PieceKind::Users,
            Document::Changes(_) => PieceKind::UserChanges,
        };
        let bytes = Bytes::copy_from_slice(document.text().as_bytes());
        self.push(Waiting { kind, freed: 0, bytes, ticket: None }, Time::ZERO);
    }

    fn push(&mut self, waiting: Waiting, due: Time) {
        self.bytes += waiting.bytes.len();
        self.due = Some(self.deadline().min(due));
        self.queue.push_back(waiting);
    }

    /// Takes the pieces for one entry, encoded. Only what no entry could hold is split.
    pub(super) fn take(&mut self) -> (Vec<u8>, Completed) {
        let (mut body, mut completed) = (Vec::new(), Completed::default());
        while let Some(Waiting { kind, freed, bytes, ticket }) =
            self.queue.pop_front_if(|it| body.len() + it.bytes.len() <= MAX_BODY)
        {
            if !bytes.is_empty() || freed > 0 {
                Piece { kind, freed, bytes: &bytes }.put(&mut body);
            }
            self.bytes -= bytes.len();
            completed.ticket = ticket.or(completed.ticket);
            completed.documents += usize::from(ticket.is_none());
        }
        match self.queue.front_mut() {
            None => self.due = None,
            Some(large) if body.is_empty() => {
                let part = large.bytes.split_to(MAX_BODY);
                Piece { kind: PieceKind::Part, freed: 0, bytes: &part }.put(&mut body);
                self.bytes -= part.len();
            }
            Some(_) => {}
        }
        (body, completed)
    }
}

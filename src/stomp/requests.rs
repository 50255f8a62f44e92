//! The frames that have been acted on and not yet answered. Their answers go out in their order.

use std::collections::VecDeque;

use super::fault::Fault;
use super::subscriptions::Acknowledgement;
use crate::codec::{PacketId, ReasonCode};

/// The most requests that wait at once.
const MAX_REQUESTS: usize = 1024;

/// What is left to do about one frame.
#[derive(Default)]
pub(super) struct Request {
    /// The packet whose answer the request still waits for.
    awaited: Option<PacketId>,
    size: usize,
    pub(super) fault: Option<Fault>,
    pub(super) receipt: Option<String>,
    /// A transaction's ACKs and NACKs, which count only once all its messages have been taken.
    pub(super) acknowledgements: Vec<Acknowledgement>,
}

/// A window on what the broker has been given. While it is full, no further frame is read.
pub(super) struct Requests {
    queue: VecDeque<Request>,
    bytes: usize,
    max_len: usize,
    max_bytes: usize,
    next_id: PacketId,
    /// How many of the transactions' ACKs and NACKs are in the queue.
    acknowledgements: usize,
    /// Whether the next frame waits until there are none of those.
    is_holding: bool,
}

impl Requests {
    pub(super) fn new(max_bytes: usize) -> Self {
        let (queue, next_id) = (VecDeque::new(), PacketId::FIRST);
        let (acknowledgements, is_holding) = (0, false);
        Self {
            queue,
            bytes: 0,
            max_len: MAX_REQUESTS,
            max_bytes,
            next_id,
            acknowledgements,
            is_holding,
        }
    }

    pub(super) fn limit_to(&mut self, receive_maximum: u16) {
        self.max_len = self.max_len.min(receive_maximum.into());
    }

    pub(super) fn has_room(&self) -> bool {
        let is_full = self.queue.len() >= self.max_len || self.bytes >= self.max_bytes;
        self.queue.is_empty() || !is_full && !self.is_holding
    }

    /// Whether a committed ACK or NACK has yet to count.
    pub(super) fn has_acknowledgements(&self) -> bool {
        self.acknowledgements > 0
    }

    /// Leaves no room until every committed ACK and NACK has been taken.
    pub(super) fn hold_for_acknowledgements(&mut self) {
        self.is_holding = self.has_acknowledgements();
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Adds a request that waits for the answer to a packet of this size, and returns its id.
    pub(super) fn push_packet(&mut self, size: usize) -> PacketId {
        let id = self.next_id;
        self.next_id = id.next();
        self.push(Request { awaited: Some(id), size, ..Request::default() });
        id
    }

    /// Adds a request that waits only for those before it.
    pub(super) fn push_acknowledgements(&mut self, acknowledgements: Vec<Acknowledgement>) {
        let size = size_of_val(&*acknowledgements);
        self.push(Request { size, acknowledgements, ..Request::default() });
    }

    pub(super) fn push_fault(&mut self, fault: Fault) {
        self.push(Request { fault: Some(fault), ..Request::default() });
    }

    /// Has a RECEIPT follow all that waits. If the frame has added a request itself, an ERROR for
    /// that one names the receipt.
    pub(super) fn push_receipt(&mut self, receipt: &str, is_for_last: bool) {
        if !is_for_last {
            self.push(Request::default());
        }
        if let Some(last) = self.queue.back_mut() {
            last.receipt = Some(receipt.into());
            (last.size, self.bytes) = (last.size + receipt.len(), self.bytes + receipt.len());
        }
    }

    pub(super) fn len(&self) -> usize {
        self.queue.len()
    }

    /// Takes the broker's answer to a packet, and returns whether it was a refusal.
    pub(super) fn answer(&mut self, id: PacketId, code: ReasonCode, why: Option<&str>) -> bool {
        let Some(request) = self.queue.iter_mut().find(|it| it.awaited == Some(id)) else {
            return false;
        };
        let summary = match code {
            ReasonCode::NotAuthorized => "not authorised for that destination",
            _ => "the broker has refused a frame",
        };
        let fault = || why.map_or_else(|| Fault::new(summary), |why| Fault::with(summary, why));
        (request.awaited, request.fault) = (None, code.is_error().then(fault));
        code.is_error()
    }

    /// Takes the oldest request, unless it still waits for the broker.
    pub(super) fn pop_answered(&mut self) -> Option<Request> {
        let request = self.queue.pop_front_if(|it| it.awaited.is_none())?;
        self.bytes -= request.size;
        self.acknowledgements -= request.acknowledgements.len();
        self.is_holding &= self.has_acknowledgements();
        if self.queue.is_empty() {
            self.queue.shrink_to(4);
        }
        Some(request)
    }

    fn push(&mut self, request: Request) {
        self.bytes += request.size;
        self.acknowledgements += request.acknowledgements.len();
        self.queue.push_back(request);
    }
}

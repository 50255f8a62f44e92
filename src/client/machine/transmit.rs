//! What goes into the link. A request counts as sent only once the link has taken a byte of it.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::handshake::MAX_WINDOW;
use super::outbox::{FIRST, Outbox, SendStage, Serial};
use super::request::ClientRequest;
use super::{ClientSession, LinkPhase, Machine, News, OpenLink, Order};
use crate::client::{Outcome, Reason, Status, Subscription, Unsent};
use crate::codec::{Ack, AckKind, Packet, PacketId, QoS, ReasonCode, Verdict};

/// About the most that is offered in one write.
const BATCH: usize = 64 * 1024;
/// With this much in replies that the broker does not take, it is no longer read.
const MAX_REPLIES: usize = 1024 * 1024;

#[derive(Default)]
pub(super) struct WriteBuffer {
    /// What must be written before anything else, from `start` on.
    pub(super) unsent: Vec<u8>,
    start: usize,
    /// Where the requests in `unsent` end, and only replies follow.
    requests_end: usize,
    /// The request that is going for the first time, and whose end is at `requests_end`.
    unfinished: Option<Serial>,
    /// The requests in a batch that is on offer, with their ids and where they end.
    offered: Vec<(Serial, PacketId, usize)>,
}

impl WriteBuffer {
    /// Discards the output. Returns the request of which no link has had more than a part.
    pub(super) fn cut_short(&mut self) -> Option<Serial> {
        std::mem::take(self).unfinished
    }

    /// Whether another request would not make a write too large.
    pub(super) fn has_room(&self) -> bool {
        self.unsent.len() - self.start < BATCH
    }

    /// Notes that what has just been appended is a request, which is no reason to stop reading.
    pub(super) fn mark_request(&mut self) {
        self.requests_end = self.unsent.len();
    }

    /// Returns whether all is written.
    fn flush<T>(&mut self, outbox: &mut Outbox<T>, wire: &mut impl FnMut(&[u8]) -> usize) -> bool {
        if self.start < self.unsent.len() {
            self.start += wire(&self.unsent[self.start..]);
        }
        if let Some(serial) = self.unfinished.take_if(|_| self.start >= self.requests_end)
            && outbox
                .in_flight
                .get(&serial)
                .is_some_and(|it| it.item.what.qos() == Some(QoS::AtMostOnce))
        {
            outbox.complete(serial, Outcome::Written);
        }
        if self.start >= self.unsent.len().div_ceil(2) {
            self.unsent.drain(..self.start);
            (self.requests_end, self.start) = (self.requests_end.saturating_sub(self.start), 0);
        }
        self.unsent.is_empty()
    }
}

impl<T> Machine<T> {
    /// Writes all that may go now. `wire` returns how much it took; less than all means blocked.
    pub fn transmit(&mut self, now: Instant, mut wire: impl FnMut(&[u8]) -> usize) {
        let (mut has_written, tap) = (false, self.options.tap.clone());
        let mut wire = |bytes: &[u8]| {
            let taken = wire(bytes);
            tap.iter().for_each(|tap| tap.sent(&bytes[..taken]));
            has_written |= taken > 0;
            taken
        };
        self.session.outbox.expire(now);
        while self.output.flush(&mut self.session.outbox, &mut wire) {
            match &mut self.phase {
                LinkPhase::Open(link) if !link.liveness.is_suspect(now) => {
                    let (session, output) = (&mut self.session, &mut self.output);
                    while let Some(ack) = session.inbox.next_ack() {
                        ack.encode(link.negotiated.version, &mut output.unsent);
                    }
                    resend(&mut session.outbox, link, output, now);
                    if !output.unsent.is_empty() {
                        continue;
                    } else if self.is_closing && !session.outbox.is_awaited() {
                        self.leave(now);
                    } else if !offer(session, link, output, &mut self.news, now, &mut wire) {
                        break;
                    }
                }
                LinkPhase::Disconnecting { is_flushed: is_flushed @ false, .. } => {
                    *is_flushed = true;
                    self.orders.push_back(Order::Finish);
                }
                _ => break,
            }
        }
        if self.output.unsent.is_empty() {
            self.output.unsent.shrink_to(2 * BATCH);
        }
        if let LinkPhase::Open(link) = &mut self.phase
            && has_written
        {
            link.liveness.wrote(now);
        }
    }

    /// Whether more input may be passed in. Each packet can call for a reply.
    pub fn wants_input(&self) -> bool {
        self.output.unsent.len() - self.output.requests_end < MAX_REPLIES
    }

    pub(super) fn leave(&mut self, now: Instant) {
        let properties = super::handshake::disconnect_properties(&self.options);
        let properties = properties.as_properties();
        let keeps_will = self.options.extra.keeps_will.load(Ordering::Relaxed);
        let code = if keeps_will { ReasonCode::DisconnectWithWill } else { ReasonCode::Success };
        if !keeps_will || self.options.version.is_v5() {
            self.send(Packet::Disconnect(Verdict { code, properties }));
        }
        self.phase = LinkPhase::Disconnecting { since: now, is_flushed: false };
    }
}

/// Repeats what an earlier link left unanswered, with the same ids [MQTT-4.4.0-1].
fn resend<T>(outbox: &mut Outbox<T>, link: &mut OpenLink, output: &mut WriteBuffer, now: Instant) {
    while output.unsent.len() < BATCH
        && !link.to_resend.is_empty()
        && outbox.waiting.range(..FIRST).next().is_none()
        && outbox.in_flight.len() - link.to_resend.len() < link.negotiated.window
        && let Some(serial) = link.to_resend.pop_first()
    {
        let (sent_request, out) = (&outbox.in_flight[&serial], &mut output.unsent);
        if sent_request.stage == SendStage::Released {
            Ack::new(AckKind::PubRel, sent_request.id).encode(link.negotiated.version, out);
        } else if sent_request
            .item
            .what
            .encode(sent_request.id, true, &link.negotiated, now, out)
            .is_err()
        {
            outbox.complete(serial, Outcome::Unknown);
        }
        output.requests_end = out.len();
        link.liveness.expect_answer(now);
    }
}

/// Offers the link a batch from the queue, and leaves there what it does not begin to take.
/// Returns whether there may be more to do.
fn offer<T>(
    session: &mut ClientSession<T>,
    link: &mut OpenLink,
    output: &mut WriteBuffer,
    news: &mut VecDeque<News>,
    now: Instant,
    wire: &mut impl FnMut(&[u8]) -> usize,
) -> bool {
    let refused = gather(session, link, output, now);
    let Some(&(.., len)) = output.offered.last() else {
        if !output.unsent.is_empty() {
            link.liveness.expect_answer(now);
            return true;
        }
        let Some((serial, code)) = refused else { return false };
        let has_receipt = session.outbox.waiting[&serial].is_awaited();
        let request = session.outbox.withdraw(serial, Unsent::Unsupported(code));
        // An opening request, or one that is past its deadline, has no receipt that could report
        // the refusal, so report it as a status.
        if let Some(ClientRequest::Subscribe(Subscription { filter, .. })) = request
            && !has_receipt
        {
            let granted = Err(Reason { code, text: None });
            news.push_back(News::Status(Status::Subscribed { filter, granted }));
        }
        return true;
    };
    link.liveness.expect_answer(now);
    let (taken, mut start) = (wire(&output.unsent), 0);
    for (serial, id, end) in output.offered.drain(..) {
        let Some(item) = (start < taken).then(|| session.outbox.take(serial)).flatten() else {
            break;
        };
        start = end;
        let is_qos0 = item.what.qos() == Some(QoS::AtMostOnce);
        if is_qos0 && end <= taken {
            session.outbox.end(serial, item, Outcome::Written);
            continue;
        }
        output.unfinished = (end > taken).then_some(serial);
        if let ClientRequest::Unsubscribe(filter) = &item.what.request {
            session.subscriptions.remove(filter);
        }
        session.outbox.mark_sent(serial, item, id);
        session.next_id = id.next();
    }
    output.unsent.truncate(start);
    (output.start, output.requests_end) = (taken, start);
    if taken == start {
        output.flush(&mut session.outbox, wire);
    }
    taken == len
}

/// Encodes a batch, up to the first request that the broker would not take, and returns that
/// request. If the first request has a stale packet id, this encodes the PUBREL for that id
/// instead.
fn gather<T>(
    session: &mut ClientSession<T>,
    link: &OpenLink,
    WriteBuffer { unsent, offered, .. }: &mut WriteBuffer,
    now: Instant,
) -> Option<(Serial, ReasonCode)> {
    let (outbox, mut id) = (&session.outbox, session.next_id);
    let mut room =
        link.negotiated.window.saturating_sub(outbox.in_flight.len() - link.to_resend.len());
    let may_go = |serial| serial < FIRST || link.to_resend.is_empty();
    for (&serial, item) in outbox.waiting.iter().take_while(|it| may_go(*it.0)) {
        let (qos, start) = (item.what.qos(), unsent.len());
        let needs_id = qos != Some(QoS::AtMostOnce);
        // The window is for messages, so one unanswered subscription need not hold up the opening.
        let is_exempt =
            serial < FIRST && qos.is_none() && outbox.in_flight.len() + offered.len() < MAX_WINDOW;
        if start >= BATCH || needs_id && room == 0 && !is_exempt {
            break;
        }
        while outbox.serial_of(id).is_some() {
            id = id.next();
        }
        if qos == Some(QoS::ExactlyOnce) && session.stale_ids.covers(id) {
            if start == 0 {
                let ask =
                    |id| Ack::new(AckKind::PubRel, id).encode(link.negotiated.version, unsent);
                session.stale_ids.ask(id, outbox.waiting.len()).for_each(ask);
            }
            break;
        }
        if let Err(code) = item.what.encode(id, false, &link.negotiated, now, unsent) {
            unsent.truncate(start);
            return Some((serial, code));
        }
        offered.push((serial, id, unsent.len()));
        if needs_id {
            (id, room) = (id.next(), room.saturating_sub(1));
        }
    }
    None
}

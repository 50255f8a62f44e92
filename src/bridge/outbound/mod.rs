//! Messages on their way from this broker to the other.
//!
//! A message stays in flight in its local session until the other broker has answered, or the
//! message has been set aside. Everything here but [`RemoteIds`] can be forgotten when the link
//! ends.

mod answers;
mod hang_ups;
mod ids;
mod limiter;
mod poison;
mod refusals;
mod send;
mod unanswered;

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use self::hang_ups::HangUps;
pub(super) use self::hang_ups::LinkEnd;
pub(super) use self::ids::take_ids;
use self::ids::{IdState, RemoteIds, remote_id};
use self::limiter::SendLimiter;
use self::poison::{LostLink, PoisonDetector};
use self::refusals::{Refusals, TopicHash};
use self::unanswered::Unanswered;
use super::ack_timer::AckTimer;
use super::report::{LONGEST, LastFailure};
use super::routes::Renamer;
use super::turn::RelayTurn;
use super::{BACKLOG, Bridge, Direction, Report};
use crate::broker::{Broker, DropReason, Part};
use crate::client::machine::RelayedMessage;
use crate::client::{Error, ReasonCode};
use crate::codec::{AckKind, PacketId, QoS};

/// Past this backlog, QoS 0 is dropped. The pipe cannot be shut while answers are behind outgoing
/// messages in it, or each direction could wait for the other.
const MAX_BACKLOG: usize = 32 * 1024 * 1024;
/// The sessions that send.
pub(super) const SOURCES: [Part; 3] = [Part::Queue, Part::Refused, Part::Behind];

pub(super) struct OutboundRelay {
    name: String,
    renamer: Renamer,
    /// The QoS 1 and 2 messages from each of the [`SOURCES`] that have not been sent on, by serial.
    waiting: [VecDeque<OutboundMessage>; 3],
    /// The queue's QoS 0 messages, with their serials.
    qos0: VecDeque<(u64, RelayedMessage)>,
    /// The size of each source's waiting messages, QoS 0 included.
    bytes: [usize; 3],
    /// The exchanges with the other broker, in the order in which they began. No two have one id.
    exchanges: VecDeque<OutboundExchange>,
    /// Whether any exchange may be for a message that was refused and not set aside.
    is_offering_again: bool,
    /// Counts arrivals and steps.
    serial: u64,
    /// Which source goes next.
    turn: usize,
    /// When to look again at a message at the front that waits only for time to pass.
    wake_at: Option<Instant>,
    /// When the link was accepted, while there is one.
    since: Option<Instant>,
    ids: RemoteIds,
    /// Whether the stale ids have all been released.
    has_swept: bool,
    unfinished: BTreeMap<PacketId, InterruptedExchange>,
    refusals: Refusals,
    refusal: LastFailure,
    hang_ups: HangUps,
    poison: PoisonDetector,
    unanswered: Unanswered,
    window: SendLimiter,
    /// Times the oldest step that awaits the other broker.
    ack_timer: AckTimer,
}

/// A QoS 1 or 2 message that is in flight in a local session.
struct OutboundMessage {
    message: RelayedMessage,
    serial: u64,
    key: TopicHash,
    /// The message's id in that session, and the acknowledgement that the session waits for.
    id: PacketId,
    owed: AckKind,
    /// Whether the other broker may have had the message on an earlier link.
    is_repeat: bool,
    /// Whether the message is to be set aside. If it is still here at `not_before`, it is sent
    /// again.
    is_refused: bool,
    not_before: Option<Instant>,
    /// How often the other broker has had no room for the message.
    deferrals: u8,
}

struct OutboundExchange {
    source: Part,
    local_id: PacketId,
    id: PacketId,
    stage: OutboundStage,
    /// A serial, which changes with the stage.
    step: u64,
    item: Option<OutboundMessage>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum OutboundStage {
    /// PUBREL is sent for a [stale](IdState::Stale) id. The message waits for the answer, because
    /// after a lost link nobody could tell whether the PUBREL had arrived.
    Clearing,
    Published,
    /// PUBREC is passed on, and the local session's PUBREL is awaited. The local session waits for
    /// the store first.
    Received,
    Released,
}

/// A QoS 2 message whose link ended between PUBREC and PUBCOMP. The local session no longer has it,
/// and Mosquitto routes it only at a PUBREL, which after a change of address it would never get.
struct InterruptedExchange {
    item: OutboundMessage,
    must_begin_again: bool,
}

/// How the session at the other broker relates to the one on the last link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct RemoteSession {
    /// Whether the local session was last connected to another broker, or under another id.
    pub(super) is_other_broker: bool,
    /// Whether the session at the other broker is new.
    pub(super) is_new: bool,
}

impl OutboundRelay {
    pub(super) fn new(settings: &Bridge, seed: u64, broker: &Broker, now: Instant) -> Self {
        Self {
            name: settings.name.clone(),
            renamer: Renamer::new(&settings.routes, Direction::Out),
            waiting: Default::default(),
            qos0: VecDeque::new(),
            bytes: [0; 3],
            exchanges: VecDeque::new(),
            is_offering_again: false,
            serial: 0,
            turn: 0,
            wake_at: None,
            since: None,
            ids: RemoteIds::all(IdState::Inherited),
            has_swept: false,
            unfinished: BTreeMap::new(),
            refusals: Refusals::new(&settings.name, seed, broker, now),
            refusal: LastFailure::default(),
            hang_ups: HangUps::default(),
            poison: PoisonDetector::default(),
            unanswered: Unanswered::default(),
            window: SendLimiter::new(settings.max_message_rate),
            ack_timer: AckTimer::default(),
        }
    }

    /// Takes over the state of a stopped relay of the same bridge.
    pub(super) fn inherit(&mut self, old: Self) {
        (self.ids, self.unfinished, self.refusal) = (old.ids, old.unfinished, old.refusal);
    }

    pub(super) fn fill(&self, report: &mut Report) {
        let waits = report.refused > 0 || self.waiting.iter().flatten().any(|it| it.was_refused());
        report.refusal = self.refusal.text().filter(|_| waits);
        report.reduced_window = self.window.limit();
    }

    pub(super) fn is_settled(&self) -> bool {
        self.exchanges.is_empty()
    }

    /// Whether nothing is under way, waiting or set aside.
    pub(super) fn is_empty(&self) -> bool {
        self.is_settled() && self.bytes == [0; 3] && self.refusals.is_empty()
    }

    /// Whether this session may write to its pipe.
    pub(super) fn wants_more(&self, source: Part) -> bool {
        let mut own = self.exchanges.iter().filter(|it| it.source == source);
        let sizes = own.clone().filter_map(|it| Some(it.item.as_ref()?.message.size()));
        self.bytes[source as usize] + sizes.sum::<usize>() < BACKLOG
            || own.any(|it| it.stage == OutboundStage::Received)
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let all = [
            self.wake_at,
            self.refusals.deadline(),
            self.poison.deadline(),
            self.ack_timer.deadline(),
        ];
        all.into_iter().flatten().min().filter(|_| self.since.is_some())
    }

    pub(super) fn link_up(&mut self, remote_session: RemoteSession, broker: &Broker, now: Instant) {
        self.since = Some(now);
        if remote_session.is_new || remote_session.is_other_broker {
            self.ids =
                RemoteIds::all(if remote_session.is_new { IdState::Free } else { IdState::Stale });
            self.has_swept = false;
        }
        // An operator may have dropped such a session in mid-exchange, and a new one counts its ids
        // afresh.
        for part in [Part::Refused, Part::Behind] {
            if !broker.inspect().has_session(self.refusals.session(part)) {
                self.ids.disown(part);
            }
        }
        self.unfinished
            .values_mut()
            .for_each(|it| it.must_begin_again |= remote_session.is_other_broker);
    }

    /// Forgets the link's exchanges, since the local sessions will send again all that they have in
    /// flight. Without a `cause`, the bridge has ended the link itself.
    pub(super) fn link_lost(
        &mut self,
        turn: &mut RelayTurn<'_, '_>,
        cause: Option<&Error>,
    ) -> LinkEnd {
        let (Some(since), now) = (self.since, turn.now) else { return LinkEnd::Unexplained };
        // A refusal may have come with the end of the link, and would be forgotten with it.
        if !turn.remote.is_connected() {
            self.send_all(turn);
        }
        self.since = None;
        let follows_refusal = self.hang_ups.hangs_up_on_refusal();
        let mut link_end = self.hang_ups.link_lost(cause, now);
        let cause = cause.filter(|_| link_end == LinkEnd::Unexplained);
        let mut published = self.exchanges.iter().filter(|it| it.stage == OutboundStage::Published);
        let unanswered = published.clone().count();
        let first_unanswered = published.next().and_then(|it| Some(&it.item.as_ref()?.message));
        let lost =
            LostLink { cause, age: now - since, first_unanswered, unanswered, follows_refusal };
        link_end = self.poison.link_lost(&lost, now).unwrap_or(link_end);
        if link_end == LinkEnd::RefusalDealtWith && self.poison.has_found_refusal() {
            self.hang_ups.note_hang_up_on_refusal();
        }
        if let Some(Error::Dismissed(reason)) = cause
            && matches!(
                reason.code,
                ReasonCode::ReceiveMaximumExceeded | ReasonCode::MessageRateTooHigh
            )
        {
            self.window.cut(self.exchanges.len(), now);
        }
        self.window.link_lost();
        self.ack_timer = AckTimer::default();

        for OutboundExchange { id, stage, item, .. } in std::mem::take(&mut self.exchanges) {
            let must_begin_again = stage == OutboundStage::Published;
            let item = item.filter(|it| !must_begin_again || it.owed == AckKind::PubComp);
            self.unfinished
                .extend(item.map(|item| (id, InterruptedExchange { item, must_begin_again })));
        }
        for (source, waiting) in SOURCES.into_iter().zip(std::mem::take(&mut self.waiting)) {
            for item in waiting.into_iter().filter(|it| it.owed == AckKind::PubComp) {
                let id = remote_id(source, item.id);
                self.unfinished.insert(id, InterruptedExchange { item, must_begin_again: true });
            }
        }
        (self.bytes, self.wake_at) = ([0; 3], None);
        turn.count(DropReason::Qos0, std::mem::take(&mut self.qos0).len());
        link_end
    }

    /// Forgets the interrupted exchanges, because the local session has ended and will release
    /// nothing.
    pub(super) fn forget_unfinished(&mut self) {
        self.unfinished.clear();
    }

    /// Takes a PUBLISH from a local session.
    pub(super) fn arrived(
        &mut self,
        turn: &mut RelayTurn<'_, '_>,
        source: Part,
        message: RelayedMessage,
    ) {
        let (serial, delivery) = (self.next_serial(), message.delivery());
        let Some(id) = delivery.id() else {
            if self.bytes[source as usize] >= MAX_BACKLOG {
                return turn.count(DropReason::Qos0, 1);
            }
            self.bytes[Part::Queue as usize] += message.size();
            return self.qos0.push_back((serial, message));
        };
        let is_qos2 = delivery.qos() == QoS::ExactlyOnce;
        let item = OutboundMessage {
            key: self.refusals.key(message.topic()),
            owed: if is_qos2 { AckKind::PubRec } else { AckKind::PubAck },
            is_repeat: delivery.is_repeat(),
            is_refused: false,
            not_before: None,
            deferrals: 0,
            message,
            serial,
            id,
        };
        self.unfinished.remove(&remote_id(source, id));
        // Release a stale id now, so that a window of messages waits for one round trip and not for
        // one each.
        if self.needs_clearing(turn, source, &item) {
            self.clear(turn, source, id);
        }
        self.put_back(source, item);
    }

    /// Sends what may go, and connects or closes the sessions of the messages that are set aside.
    /// Returns whether an answer is overdue. `is_read` says whether the other broker's answers are
    /// being read.
    pub(super) fn advance(&mut self, turn: &mut RelayTurn<'_, '_>, is_read: bool) -> bool {
        let Some(since) = self.since else { return false };
        self.poison.tick(turn.now - since, turn.remote, turn.now);
        self.wake_at = None;
        self.is_offering_again = self.is_offering_again
            && self
                .exchanges
                .iter()
                .filter_map(|it| it.item.as_ref())
                .any(OutboundMessage::was_refused);
        self.refusals.begin_round(turn.now);
        self.send_all(turn);
        while self.advance_retries(turn) {
            self.send_all(turn);
        }
        let oldest = self.oldest().map(|it| it.step);
        if oldest.is_some() {
            turn.remote.expect_answer(turn.now);
        }
        self.ack_timer.is_overdue(oldest.filter(|_| is_read), turn.remote, turn.now)
    }

    /// Prepares to give up the link because an answer is overdue. Returns what the bridge will do
    /// next, in words for the log.
    pub(super) fn stall(&mut self, now: Instant) -> String {
        let oldest = self.exchanges.iter().find(|it| it.stage != OutboundStage::Received);
        let mut hint = "";
        if let Some(OutboundExchange {
            source,
            stage: OutboundStage::Published,
            id,
            item: Some(item),
            ..
        }) = oldest
        {
            if self.ids.get(*id) == IdState::Sent && item.owed != AckKind::PubAck {
                hint = ", or that broker may lack QoS 2";
            } else if self.unanswered.overdue(&item.message, *source == Part::Refused) {
                if *source != Part::Refused {
                    self.window.restore();
                }
                let topic = item.message.topic();
                return format!("It reconnects, and sets that message on {topic:.LONGEST$} aside");
            }
        }
        let window = self.window.cut(self.under_way(), now);
        format!("It may be over a rate limit{hint}. It reconnects, with a window of {window}")
    }

    /// The exchange that has waited longest for the other broker.
    fn oldest(&self) -> Option<&OutboundExchange> {
        self.exchanges.iter().find(|it| it.stage != OutboundStage::Received)
    }

    /// Advances the rounds of [`Refusals`]. Returns whether another session may now send.
    fn advance_retries(&mut self, turn: &mut RelayTurn<'_, '_>) -> bool {
        if self.refusals.is_empty() && !self.refusals.is_in_round() {
            return false;
        }
        let is_busy = |source| self.exchanges.iter().any(|it| it.source == source);
        let (is_retrying, is_sending) = (is_busy(Part::Refused), is_busy(Part::Behind));
        let mut has_moved = false;
        if self.refusals.is_in_round() && !is_retrying {
            let session = self.refusals.session(Part::Refused);
            let is_empty = turn.local_side.broker.inspect().kept_for(session) == 0;
            if is_empty {
                turn.close_aside(Part::Refused);
                turn.local_side.broker.operate().end_own_session(session);
            }
            let next = self.waiting[Part::Refused as usize].front();
            if is_empty || next.is_some_and(|it| !self.refusals.is_due(Part::Refused, it.key)) {
                self.refusals.end_round(turn.local_side.broker);
                has_moved = true;
            }
        }
        if !is_sending && self.refusals.has_caught_up(turn.local_side.broker) {
            turn.close_aside(Part::Behind);
            self.refusals.finish_catching_up(turn.local_side.broker);
            has_moved = true;
        }
        has_moved |= self.refusals.catch_up();
        // Until the queue has its CONNACK, the store may not know whose ids these exchanges have.
        let is_local_connected = turn.local(Part::Queue).is_some_and(|local| local.is_connected());
        for source in [Part::Refused, Part::Behind] {
            if is_local_connected && self.refusals.needs(source, turn.local_side.broker) {
                turn.open_aside(source);
            }
        }
        // Expiry can empty a session without any packet to say so. Check again in a second.
        let is_waiting = self.refusals.is_in_round() || self.refusals.is_catching_up();
        if is_waiting {
            self.wake(turn.now + Duration::from_secs(1));
        }
        has_moved
    }

    fn under_way(&self) -> usize {
        self.exchanges.iter().filter(|it| it.stage != OutboundStage::Clearing).count()
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn wake(&mut self, at: Instant) {
        self.wake_at = Some(self.wake_at.map_or(at, |earlier| earlier.min(at)));
    }

    /// Puts a message back among the waiting ones, in the order of serials.
    fn put_back(&mut self, source: Part, item: OutboundMessage) {
        let waiting = &mut self.waiting[source as usize];
        self.bytes[source as usize] += item.message.size();
        waiting.insert(waiting.partition_point(|it| it.serial < item.serial), item);
    }
}

impl OutboundExchange {
    fn is_second_offer_of(&self, key: TopicHash) -> bool {
        self.item.as_ref().is_some_and(|it| it.key == key && it.was_refused())
    }
}

impl OutboundMessage {
    fn was_refused(&self) -> bool {
        self.not_before.is_some()
    }
}

//! What becomes of the message at the front of each session: it is sent, set aside or given up.

use std::time::Duration;

use super::ids::{IdState, remote_id};
use super::poison::PoisonVerdict;
use super::{OutboundExchange, OutboundMessage, OutboundRelay, OutboundStage, SOURCES};
use crate::bridge::routes;
use crate::bridge::turn::RelayTurn;
use crate::broker::{DropReason, Move, Part, Settings};
use crate::client::ReasonCode;
use crate::client::machine::RelayedMessage;
use crate::codec::{AckKind, Delivery, PacketId, QoS};

/// How soon to retry setting a message aside. No event says when the broker has room.
const POLL: Duration = Duration::from_millis(200);
const HANGS_UP: &str = "the other broker hangs up each time that it is sent";
const UNANSWERED: &str = "the other broker does not acknowledge it";
const NO_LINE: &str = "no `topic` line of the bridge matches it any more";

/// Why a message was not sent.
enum ForwardError {
    NoLine,
    Never(String),
}

impl OutboundRelay {
    /// The sessions take turns, so that a long round does not stop the queue.
    pub(super) fn send_all(&mut self, turn: &mut RelayTurn<'_, '_>) {
        let mut idle = 0;
        while idle < SOURCES.len() && !turn.is_winding_down {
            let source = SOURCES[(self.turn + idle) % SOURCES.len()];
            if source == Part::Queue && self.step_queue(turn)
                || source != Part::Queue && self.step(turn, source)
            {
                (self.turn, idle) = (source as usize + 1, 0);
            } else {
                idle += 1;
            }
        }
    }

    /// Sends the queue's next message. QoS 0 overtakes QoS 1 and 2 that have to wait, as it does in
    /// a session.
    fn step_queue(&mut self, turn: &mut RelayTurn<'_, '_>) -> bool {
        let reliable = self.waiting[Part::Queue as usize].front().map_or(u64::MAX, |it| it.serial);
        let qos0 = self.qos0.front().map_or(u64::MAX, |it| it.0);
        reliable < qos0 && self.step(turn, Part::Queue) || self.step_qos0(turn)
    }

    fn step_qos0(&mut self, turn: &mut RelayTurn<'_, '_>) -> bool {
        let Some((_, message)) = self.qos0.front() else { return false };
        let is_poison = matches!(self.poison.verdict(message), Some(PoisonVerdict::Undeliverable));
        if let Some(at) = self.window.not_before(QoS::AtMostOnce, turn.now) {
            self.wake(at);
            return false;
        }
        let is_idle = self.exchanges.is_empty();
        let may_go = is_poison
            || turn.may_write_remote()
                && self.poison.admits(message, is_idle, turn.remote, turn.now);
        if !may_go {
            return false;
        }
        let Some((_, message)) = self.qos0.pop_front() else { return false };
        self.bytes[Part::Queue as usize] -= message.size();
        if is_poison {
            turn.give_up(message.topic(), HANGS_UP);
        } else if message.has_expired(turn.now) {
            turn.count(DropReason::Expired, 1);
        } else {
            match self.forward(turn, &message, Delivery::AT_MOST_ONCE) {
                Ok(_) => self.poison.written(&message, turn.remote, turn.now),
                Err(ForwardError::NoLine) => turn.count(DropReason::Qos0, 1),
                Err(ForwardError::Never(why)) => turn.give_up(message.topic(), why),
            }
        }
        true
    }

    /// Returns whether anything was done with the first QoS 1 or 2 message of this session.
    fn step(&mut self, turn: &mut RelayTurn<'_, '_>, source: Part) -> bool {
        let Some(item) = self.waiting[source as usize].front() else { return false };
        let id_state = self.ids.get(remote_id(source, item.id));
        // The other broker may already have such a message, which must then keep its id to cross
        // exactly once.
        let is_bound = item.owed != AckKind::PubAck
            && item.is_repeat
            && matches!(id_state, IdState::Sent | IdState::Inherited);
        // A message that this relay has sent takes a slot in the other broker's window until it is
        // done.
        let may_go =
            self.refusals.is_due(source, item.key) || is_bound && id_state == IdState::Sent;
        if !may_go {
            return false;
        }
        if !is_bound && item.message.has_expired(turn.now) {
            turn.count(DropReason::Expired, 1);
            return self.discard_first(turn, source);
        }
        match self.poison.verdict(&item.message) {
            Some(PoisonVerdict::Undeliverable) => {
                turn.give_up(item.message.topic(), HANGS_UP);
                return self.discard_first(turn, source);
            }
            Some(PoisonVerdict::Refused(reason)) => {
                let item = self.take_first(source);
                self.refuse(
                    turn,
                    source,
                    item,
                    format_args!("the other broker hangs up with {reason}"),
                );
                return true;
            }
            None => {}
        }
        if let Some(wait) = self.unanswered.verdict(&item.message, self.refusals.is_empty()) {
            self.refusals.postpone(turn.now + wait);
            let item = self.take_first(source);
            self.refuse(turn, source, item, UNANSWERED);
            return true;
        }

        let is_behind = !is_bound && self.refusals.is_behind(source, item.key);
        let not_before = item.not_before.filter(|&at| at > turn.now);
        if (is_behind || item.is_refused) && self.set_aside_first(turn, source) {
            return true;
        } else if is_behind {
            return false;
        } else if let Some(at) = not_before {
            self.wake(at);
            return false;
        }
        self.send_first(turn, source, is_bound)
    }

    fn take_first(&mut self, source: Part) -> OutboundMessage {
        let item = self.waiting[source as usize].pop_front().expect("the caller has seen it");
        self.bytes[source as usize] -= item.message.size();
        item
    }

    fn discard_first(&mut self, turn: &mut RelayTurn<'_, '_>, source: Part) -> bool {
        let item = self.take_first(source);
        self.discard(turn, source, &item);
        true
    }

    /// Ends a message's exchange with its local session, although it has not crossed.
    pub(super) fn discard(
        &mut self,
        turn: &mut RelayTurn<'_, '_>,
        source: Part,
        item: &OutboundMessage,
    ) {
        self.abandon_id(source, item);
        self.hang_ups.moved_on();
        let code = match item.owed {
            AckKind::PubComp => ReasonCode::Success,
            _ => ReasonCode::UnspecifiedError,
        };
        turn.answer_local(source, item.owed, item.id, code);
    }

    /// Marks a message's id as stale: the message will not be sent under it again, and the other
    /// broker may have a copy.
    pub(super) fn abandon_id(&mut self, source: Part, item: &OutboundMessage) {
        let id = remote_id(source, item.id);
        if item.owed != AckKind::PubAck && self.ids.get(id) != IdState::Free {
            self.ids.set(id, IdState::Stale);
        }
    }

    fn set_aside_first(&mut self, turn: &mut RelayTurn<'_, '_>, source: Part) -> bool {
        let Some(item) = self.waiting[source as usize].front() else { return false };
        // An earlier message on its topic may yet be refused, and must be ahead of it.
        let is_earlier = |exchange: &OutboundExchange| {
            let earlier = exchange.item.as_ref().filter(|it| it.serial < item.serial);
            exchange.source == source
                && exchange.stage == OutboundStage::Published
                && earlier.is_some_and(|it| it.key == item.key)
        };
        if self.exchanges.iter().any(is_earlier) {
            return false;
        }
        let Some(to) = self.refusals.place(source, item.key) else { return false };
        let lifetime = item.message.expires().map(|at| at - turn.now);
        let moved = turn.local_side.broker.operate().set_aside(
            (self.refusals.session(source), item.owed),
            (&item.message.view(), lifetime),
            (self.refusals.session(to), source == Part::Queue),
        );
        if moved == Move::Waits {
            self.wake(turn.now + POLL);
            return false;
        }
        let item = self.take_first(source);
        self.refusals.placed(source, to, item.key, turn.now);
        self.hang_ups.moved_on();
        true
    }

    fn send_first(&mut self, turn: &mut RelayTurn<'_, '_>, source: Part, is_bound: bool) -> bool {
        let Some(item) = self.waiting[source as usize].front() else { return false };
        let (local_id, id) = (item.id, remote_id(source, item.id));
        let paced = self.since.and_then(|since| self.hang_ups.retries_from(since));
        if let Some(from) = paced.filter(|_| source == Part::Refused && !is_bound) {
            if turn.now < from {
                self.wake(from);
                return false;
            } else if self.exchanges.iter().any(|it| it.source == source) {
                return false;
            }
        }
        if let Some(at) = self.window.not_before(item.message.delivery().qos(), turn.now) {
            self.wake(at);
            return false;
        }
        let mut window = turn.remote.window().min(self.window.limit().unwrap_or(usize::MAX));
        // After a restart the queue's exchanges resume last, so they must leave the other sessions
        // a slot.
        if source == Part::Queue && window > 1 && !self.refusals.is_empty() {
            window -= 1;
        }
        let is_full = self.exchanges.len() >= window && self.under_way() >= window;
        // A message that is offered again may be refused again, so later ones on its topic must not
        // overtake it.
        let is_ahead = |it: &OutboundExchange| {
            it.stage == OutboundStage::Published && it.is_second_offer_of(item.key)
        };
        if is_full
            || self.is_offering_again && self.exchanges.iter().any(is_ahead)
            || self.is_in_use(id)
            || !turn.may_write_remote()
        {
            return false;
        } else if self.needs_clearing(turn, source, item) {
            self.clear(turn, source, local_id);
            return false;
        }
        // Mosquitto hangs up on any QoS 2 message while forgotten exchanges fill its window.
        if item.owed != AckKind::PubAck
            && !self.has_swept
            && self.poison.awaits_trial(&item.message)
        {
            self.has_swept = true;
            self.ids
                .stale()
                .for_each(|id| turn.remote.answer(AckKind::PubRel, id, ReasonCode::Success));
        }
        if !self.poison.admits(&item.message, self.exchanges.is_empty(), turn.remote, turn.now) {
            return false;
        }

        let mut item = self.take_first(source);
        let delivery = Delivery::new(item.message.delivery().qos(), id);
        // Without DUP, the other broker has certainly had no copy.
        item.is_repeat = is_bound || item.is_repeat && item.owed == AckKind::PubAck;
        item.is_refused = false;
        self.is_offering_again |= item.was_refused();
        let delivery = if item.is_repeat { delivery.repeated() } else { delivery };
        match self.forward(turn, &item.message, delivery) {
            Ok(QoS::AtMostOnce) => {
                turn.answer_local(source, item.owed, local_id, ReasonCode::Success)
            }
            Ok(qos) => {
                if qos == QoS::ExactlyOnce {
                    self.ids.set(id, IdState::Sent);
                }
                self.begin_exchange(source, local_id, OutboundStage::Published, Some(item));
            }
            Err(ForwardError::NoLine) => self.refuse(turn, source, item, NO_LINE),
            Err(ForwardError::Never(why)) => {
                turn.give_up(item.message.topic(), why);
                self.discard(turn, source, &item);
            }
        }
        true
    }

    fn forward(
        &mut self,
        turn: &mut RelayTurn<'_, '_>,
        message: &RelayedMessage,
        delivery: Delivery,
    ) -> Result<QoS, ForwardError> {
        let topic = self.renamer.rename(message.topic()).ok_or(ForwardError::NoLine)?;
        // MQTT has no way to state the other broker's limit.
        let depth =
            turn.local_side.broker.settings().max_topic_depth.max(Settings::USUAL_TOPIC_DEPTH);
        routes::check(&topic, depth).map_err(ForwardError::Never)?;
        turn.has_forwarded = true;
        let qos = turn.remote.forward(message, &topic, delivery, turn.now).map_err(|_| {
            ForwardError::Never(
                "it exceeds bridge_max_packet_size or the other broker's maximum".into(),
            )
        })?;
        self.window.sent(qos, turn.now);
        Ok(qos)
    }

    pub(super) fn needs_clearing(
        &self,
        turn: &RelayTurn<'_, '_>,
        source: Part,
        item: &OutboundMessage,
    ) -> bool {
        let is_doubtful = match self.ids.get(remote_id(source, item.id)) {
            IdState::Free => false,
            IdState::Sent | IdState::Inherited => !item.is_repeat,
            IdState::Stale => true,
        };
        is_doubtful && item.owed != AckKind::PubAck && turn.remote.max_qos() == QoS::ExactlyOnce
    }

    /// Releases the id that a message is to have, unless an exchange is using it.
    pub(super) fn clear(&mut self, turn: &mut RelayTurn<'_, '_>, source: Part, local_id: PacketId) {
        let id = remote_id(source, local_id);
        if !self.is_in_use(id) {
            self.ids.set(id, IdState::Stale);
            turn.remote.answer(AckKind::PubRel, id, ReasonCode::Success);
            self.begin_exchange(source, local_id, OutboundStage::Clearing, None);
        }
    }

    fn is_in_use(&self, id: PacketId) -> bool {
        self.exchanges.iter().any(|it| it.id == id)
    }

    pub(super) fn begin_exchange(
        &mut self,
        source: Part,
        local_id: PacketId,
        stage: OutboundStage,
        item: Option<OutboundMessage>,
    ) {
        let (id, step) = (remote_id(source, local_id), self.next_serial());
        self.exchanges.push_back(OutboundExchange { source, local_id, id, stage, step, item });
    }
}

//! One connection between a client and one epoch's broker.

use std::collections::VecDeque;

use culex::codec::AckKind;

/// An acknowledgement that only the present owner may give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Answer {
    ConnAck,
    SubAck,
    UnsubAck,
    Ack(AckKind, u16),
}

#[derive(Default)]
pub(super) struct Wire {
    epoch: u64,
    /// The packets that the broker has not read, each with the answer that it asks for.
    up: VecDeque<(Vec<u8>, Option<Answer>)>,
    down: Vec<u8>,
    /// The answers to what the broker has read after it was deposed.
    forbidden: Vec<Answer>,
    is_hung_up: bool,
    is_closed: bool,
}

/// The client's end.
impl Wire {
    pub(super) fn epoch(&self) -> u64 {
        self.epoch
    }

    pub(super) fn send(&mut self, packet: Vec<u8>, answer: Option<Answer>) {
        self.up.push_back((packet, answer));
    }

    pub(super) fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.down)
    }

    pub(super) fn is_forbidden(&self, answer: Answer) -> bool {
        self.forbidden.contains(&answer)
    }

    /// Loses what the broker has not read. MQTT is not safe against an old connection's packets
    /// that arrive after a new one's.
    pub(super) fn lose_input(&mut self) {
        self.up.clear();
    }

    pub(super) fn hang_up(&mut self) {
        self.is_hung_up = true;
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed
    }
}

/// The broker's end.
impl Wire {
    pub(super) fn new(epoch: u64) -> Self {
        Self { epoch, ..Self::default() }
    }

    /// All the bytes that have come, if any have.
    pub(super) fn take_input(&mut self, is_deposed: bool) -> Option<Vec<u8>> {
        self.up.front()?;
        let mut bytes = Vec::new();
        for (packet, answer) in self.up.drain(..) {
            bytes.extend_from_slice(&packet);
            self.forbidden.extend(answer.filter(|_| is_deposed));
        }
        Some(bytes)
    }

    pub(super) fn has_forbidden_answers(&self) -> bool {
        !self.forbidden.is_empty()
    }

    pub(super) fn is_hung_up(&self) -> bool {
        self.is_hung_up
    }

    pub(super) fn write(&mut self, bytes: &[u8]) {
        self.down.extend_from_slice(bytes);
    }

    pub(super) fn close(&mut self) {
        self.is_closed = true;
    }
}

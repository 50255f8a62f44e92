//! What the two directions of a bridge act on.

use std::fmt::Display;
use std::time::Instant;

use super::Bridge;
use super::local::LocalClient;
use super::report::DropCounter;
use crate::broker::{DropReason, Part};
use crate::client::ReasonCode;
use crate::client::machine::Machine;
use crate::codec::{AckKind, PacketId};
use crate::pipe::LocalSide;

/// A relay's connections for the length of one turn, and what it learns in that turn.
pub(super) struct RelayTurn<'a, 'h> {
    settings: &'a Bridge,
    pub(super) local_side: &'a mut LocalSide<'h>,
    pub(super) remote: &'a mut Machine<()>,
    local_clients: &'a mut [Option<LocalClient>; 3],
    drops: &'a mut DropCounter,
    pub(super) now: Instant,
    /// Whether no new exchange may begin.
    pub(super) is_winding_down: bool,
    /// Whether a message has been passed on, in either direction.
    pub(super) has_forwarded: bool,
    /// Whether something waits for the output to this broker, or to the other, to drain.
    pub(super) is_blocked_local: bool,
    pub(super) is_blocked_remote: bool,
}

impl<'a, 'h> RelayTurn<'a, 'h> {
    pub(super) fn new(
        settings: &'a Bridge,
        local_side: &'a mut LocalSide<'h>,
        (remote, local_clients): (&'a mut Machine<()>, &'a mut [Option<LocalClient>; 3]),
        drops: &'a mut DropCounter,
        is_winding_down: bool,
        now: Instant,
    ) -> Self {
        Self {
            settings,
            local_side,
            remote,
            local_clients,
            drops,
            now,
            is_winding_down,
            has_forwarded: false,
            is_blocked_local: false,
            is_blocked_remote: false,
        }
    }

    /// The machine of a local session, if that is connected or connecting.
    pub(super) fn local(&mut self, part: Part) -> Option<&mut Machine<()>> {
        self.local_clients[part as usize].as_mut().map(LocalClient::machine)
    }

    pub(super) fn open_aside(&mut self, part: Part) {
        self.local_clients[part as usize].get_or_insert_with(|| {
            LocalClient::connect(self.settings.local_options(part, None), self.local_side, self.now)
        });
    }

    pub(super) fn close_aside(&mut self, part: Part) {
        self.local_clients[part as usize]
            .take()
            .into_iter()
            .for_each(|client| client.close(self.local_side, self.now));
    }

    pub(super) fn may_write_local(&mut self) -> bool {
        let now = self.now;
        self.is_blocked_local = !self.local(Part::Queue).is_some_and(|it| it.may_forward(now));
        !self.is_blocked_local
    }

    pub(super) fn may_write_remote(&mut self) -> bool {
        self.is_blocked_remote = !self.remote.may_forward(self.now);
        !self.is_blocked_remote
    }

    pub(super) fn answer_local(
        &mut self,
        part: Part,
        kind: AckKind,
        id: PacketId,
        code: ReasonCode,
    ) {
        self.local(part).into_iter().for_each(|local| local.answer(kind, id, code));
    }

    /// Counts messages that any session could have lost for this reason.
    pub(super) fn count(&mut self, why: DropReason, count: usize) {
        self.drops.count(self.local_side.broker, why, count);
    }

    /// Counts a message that can never cross.
    pub(super) fn give_up(&mut self, topic: &str, why: impl Display) {
        self.drops.undeliverable(self.local_side.broker, topic, why, self.now);
    }
}

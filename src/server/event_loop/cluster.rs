//! The loops of a cluster's node.
//!
//! The front loop accepts connections and takes each up to its CONNECT, with a broker that lets
//! nobody in. Each shard that the node owns has a loop of its own, for one epoch.

mod front;
mod shard;

use std::io;

use self::front::Front;
use self::shard::Owner;
use super::EventLoop;
use crate::broker::{Broker, Command};
use crate::server::handle::LoopCommand;
use crate::time::Time;

#[expect(clippy::large_enum_variant, reason = "a loop has only one")]
pub(super) enum Member {
    Front(Front),
    Owner(Owner),
}

impl Member {
    /// Whether new connections are better left in the kernel's queue for now.
    pub(super) fn holds_clients(&self) -> bool {
        matches!(self, Self::Front(front) if front.holds_clients())
    }

    /// The bridges of an owner that may have been deposed would take the remote session from those
    /// of its successor, and its webhooks would post beside that one's.
    pub(super) fn may_be_deposed(&self) -> bool {
        !matches!(self, Self::Owner(owner) if owner.is_current())
    }

    pub(super) fn deadline(&self) -> Time {
        match self {
            Self::Front(front) => front.deadline(),
            Self::Owner(owner) => owner.deadline(),
        }
    }

    pub(super) fn submit(&self, broker: &mut Broker) {
        if let Self::Owner(owner) = self {
            owner.submit(broker);
        }
    }

    /// Sends a client's commands to the node that changes the users, or gives them back if that is
    /// this one.
    pub(super) fn relay(&self, command: Command) -> Option<Command> {
        match self {
            Self::Front(_) => Some(command),
            Self::Owner(owner) => owner.relay(command),
        }
    }

    /// Call this once the broker has shut down.
    pub(super) fn release(&self) {
        if let Self::Owner(owner) = self {
            owner.release();
        }
    }
}

impl EventLoop {
    /// Takes what the node has to tell, before a turn's input.
    pub(super) fn follow_cluster(&mut self) -> io::Result<()> {
        let Some(mut member) = self.member.take() else { return Ok(()) };
        let outcome = match &mut member {
            Member::Front(front) => front.follow(self),
            Member::Owner(owner) => owner.follow(self),
        };
        self.member = Some(member);
        outcome
    }

    /// Passes on the connections that have arrived, or tells the front loop how many there are.
    pub(super) fn settle_connections(&mut self) {
        let Some(mut member) = self.member.take() else { return };
        match &mut member {
            Member::Front(front) => front.direct_arrivals(self),
            Member::Owner(owner) => owner.count_connections(&self.streams),
        }
        self.member = Some(member);
    }

    /// Carries out a command, or gives it back if it is one that any loop carries out alike.
    pub(super) fn obey_as_member(&mut self, command: LoopCommand) -> Option<LoopCommand> {
        let Some(mut member) = self.member.take() else { return Some(command) };
        let rest = match &mut member {
            Member::Front(front) => front.obey(command, self),
            Member::Owner(owner) => owner.obey(command, self),
        };
        self.member = Some(member);
        rest
    }
}

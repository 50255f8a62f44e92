//! What stands in for a cluster in a build without that feature.

use std::io;

use super::EventLoop;
use crate::broker::{Broker, Command};
use crate::server::handle::LoopCommand;
use crate::time::Time;

pub(super) enum Member {}

impl Member {
    pub(super) fn holds_clients(&self) -> bool {
        match *self {}
    }

    pub(super) fn may_be_deposed(&self) -> bool {
        match *self {}
    }

    pub(super) fn deadline(&self) -> Time {
        match *self {}
    }

    pub(super) fn submit(&self, _: &mut Broker) {
        match *self {}
    }

    pub(super) fn relay(&self, _: Command) -> Option<Command> {
        match *self {}
    }

    pub(super) fn release(&self) {
        match *self {}
    }
}

impl EventLoop {
    pub(super) fn follow_cluster(&mut self) -> io::Result<()> {
        Ok(())
    }

    pub(super) fn settle_connections(&mut self) {}

    pub(super) fn obey_as_member(&mut self, command: LoopCommand) -> Option<LoopCommand> {
        Some(command)
    }
}

//! The user database, as the loop has it.

use std::sync::mpsc::Sender;

use crate::access::users::UserUpdate;
use crate::broker::{Broker, Command, CommandReply};
use crate::users::{ChangeError, UserService};

#[derive(Default)]
pub(super) struct LoopUsers {
    service: Option<UserService>,
    /// Each is dropped once its update is in effect.
    waiting: Vec<Sender<()>>,
}

impl LoopUsers {
    /// Puts another database in place, or none.
    pub(super) fn replace(&mut self, service: Option<UserService>, broker: &mut Broker) {
        broker.set_users(service.as_ref().map(UserService::users));
        self.service = service;
    }

    #[cfg(feature = "cluster")]
    pub(super) fn service(&self) -> Option<&UserService> {
        self.service.as_ref()
    }

    pub(super) fn update(
        &mut self,
        (update, replies): (UserUpdate, Vec<CommandReply>),
        done: Sender<()>,
        broker: &mut Broker,
    ) {
        broker.update_users(update, replies);
        self.waiting.push(done);
    }

    /// Hands on those of the turn's commands that `relay` gives back, and tells of the updates that
    /// are now in effect.
    #[inline]
    pub(super) fn after_turn(
        &mut self,
        broker: &mut Broker,
        relay: impl FnMut(Command) -> Option<Command>,
    ) {
        let refused: Vec<_> = broker
            .commands()
            .filter_map(relay)
            .filter_map(|command| match &self.service {
                Some(service) => service.submit(command).err(),
                None => Some(ChangeError::Closed.to_reply(command.id)),
            })
            .collect();
        refused.into_iter().for_each(|reply| broker.reply(reply));
        if !self.waiting.is_empty() && broker.inspect().is_reviewed() {
            self.waiting.clear();
        }
    }
}

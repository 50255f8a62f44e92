//! The loop's side of the user database.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender, SyncSender};

use arcstr::ArcStr;
use mio::Waker;

use super::handle::{LoopCommand, LoopView};
use crate::access::users::UserUpdate;
use crate::broker::{Broker, CommandReply, Peer};
use crate::users::{ChangeError, Host, UserService};

/// How many users one visit to the loop looks up, and how many sessions of each.
const USERS_PER_VISIT: usize = 256;
const SESSIONS_PER_USER: usize = 1000;

/// How the thread of the user database reaches the loop.
pub(super) struct LoopHost {
    pub(super) commands: SyncSender<LoopCommand>,
    pub(super) waker: Arc<Waker>,
}

impl LoopHost {
    /// Sends the loop a command, and waits for its answer. `None` if the loop has ended.
    fn visit<T>(&self, command: impl FnOnce(Sender<T>) -> LoopCommand) -> Option<T> {
        let (answer, answered) = mpsc::channel();
        self.commands.send(command(answer)).ok()?;
        self.waker.wake().ok()?;
        answered.recv().ok()
    }
}

impl Host for LoopHost {
    fn update(&self, update: UserUpdate, replies: Vec<CommandReply>) {
        self.visit(|done| LoopCommand::UpdateUsers(Box::new(update), replies, done));
    }

    fn connections(&self, usernames: Vec<ArcStr>) -> Vec<Vec<IpAddr>> {
        let look_up = |names: &[ArcStr]| {
            let names = names.to_vec();
            self.visit(|answer| {
                LoopCommand::Run(Box::new(move |LoopView { broker, .. }| {
                    _ = answer
                        .send(Vec::from_iter(names.iter().map(|name| addresses(broker, name))));
                }))
            })
        };
        usernames.chunks(USERS_PER_VISIT).map_while(look_up).flatten().collect()
    }
}

fn addresses(broker: &Broker, username: &ArcStr) -> Vec<IpAddr> {
    let peers = broker.inspect().addresses_of(username, SESSIONS_PER_USER).into_iter();
    peers.filter_map(|peer| if let Peer::Ip(it) = peer { Some(it.ip()) } else { None }).collect()
}

/// The user database, as the loop has it.
#[derive(Default)]
pub(super) struct LoopUsers {
    service: Option<UserService>,
    /// Those who wait until an update is in effect.
    waiting: Vec<Sender<()>>,
}

impl LoopUsers {
    /// Puts another database in place, or none.
    pub(super) fn replace(&mut self, service: Option<UserService>, broker: &mut Broker) {
        broker.set_users(service.as_ref().map(UserService::users));
        self.service = service;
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

    /// Hands on the turn's commands, and tells of the updates that are now in effect.
    #[inline]
    pub(super) fn after_turn(&mut self, broker: &mut Broker) {
        let refused: Vec<_> = broker
            .commands()
            .filter_map(|command| match &self.service {
                Some(service) => service.submit(command).err(),
                None => Some(ChangeError::Closed.to_reply(command.id)),
            })
            .collect();
        refused.into_iter().for_each(|reply| broker.reply(reply));
        if !self.waiting.is_empty() && broker.inspect().is_reviewed() {
            self.waiting.drain(..).for_each(|done| _ = done.send(()));
        }
    }
}

//! How the thread of the user database reaches the loop.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender, SyncSender};

use arcstr::ArcStr;
use mio::Waker;

use super::{LoopCommand, LoopView};
use crate::access::users::UserUpdate;
use crate::broker::{Broker, CommandReply, Peer};
use crate::users::Host;

/// How many users one visit to the loop looks up, and how many sessions of each.
const USERS_PER_VISIT: usize = 256;
const SESSIONS_PER_USER: usize = 1000;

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

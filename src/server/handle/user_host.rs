//! How the thread of the user database reaches the loop.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender, SyncSender};

use arcstr::ArcStr;
use mio::Waker;

use super::{LoopCommand, LoopView};
use crate::access::users::UserUpdate;
use crate::broker::{Broker, CommandReply, Peer};
use crate::shards::{ShardId, ShardSet};
use crate::users::Host;

/// How many users one visit to the loop looks up, and how many sessions of each.
const USERS_PER_VISIT: usize = 256;
const SESSIONS_PER_USER: usize = 1000;

pub(super) struct LoopHost {
    pub(super) commands: SyncSender<LoopCommand>,
    pub(super) waker: Arc<Waker>,
    #[cfg(feature = "cluster")]
    pub(super) node: Option<crate::cluster::node::Node>,
}

impl LoopHost {
    /// Sends the loop a command, and waits for its answer. `None` if there will be none.
    fn call<T>(&self, command: impl FnOnce(Sender<T>) -> LoopCommand) -> Option<T> {
        let (answer, answered) = mpsc::channel();
        self.commands.send(command(answer)).ok()?;
        self.waker.wake().ok()?;
        answered.recv().ok()
    }

    pub(super) fn visit<T: Send + 'static>(
        &self,
        shard: ShardId,
        step: impl FnOnce(LoopView<'_>) -> T + Send + 'static,
    ) -> Option<T> {
        self.call(|answer| LoopCommand::RunOn(shard, Box::new(move |it| _ = answer.send(step(it)))))
    }

    /// The addresses from which each of these users is connected to these shards of this process.
    pub(super) fn addresses(&self, shards: ShardSet, usernames: &[ArcStr]) -> Vec<Vec<IpAddr>> {
        let mut found = vec![Vec::new(); usernames.len()];
        for (names, found) in
            usernames.chunks(USERS_PER_VISIT).zip(found.chunks_mut(USERS_PER_VISIT))
        {
            for shard in shards.iter() {
                let names = names.to_vec();
                let more = self.visit(shard, move |LoopView { broker, .. }| {
                    Vec::from_iter(names.iter().map(|name| addresses(broker, name)))
                });
                found
                    .iter_mut()
                    .zip(more.unwrap_or_default())
                    .for_each(|(all, more)| all.extend(more));
            }
        }
        found
    }
}

impl Host for LoopHost {
    fn update(&self, update: UserUpdate, replies: Vec<CommandReply>) {
        self.call(|done| LoopCommand::UpdateUsers(Box::new(update), replies, done));
    }

    fn connections(&self, usernames: Vec<ArcStr>) -> Vec<Vec<IpAddr>> {
        #[cfg(feature = "cluster")]
        if let Some(node) = &self.node {
            let mut found = self.addresses(node.serving(), &usernames);
            node.add_addresses(&usernames, &mut found);
            return found;
        }
        self.addresses(ShardId::FIRST.into(), &usernames)
    }
}

fn addresses(broker: &Broker, username: &ArcStr) -> Vec<IpAddr> {
    let peers = broker.inspect().addresses_of(username, SESSIONS_PER_USER).into_iter();
    peers.filter_map(|peer| if let Peer::Ip(it) = peer { Some(it.ip()) } else { None }).collect()
}

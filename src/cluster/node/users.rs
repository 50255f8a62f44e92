//! The users on every node. The owner of the first shard changes them, and the others follow.

use std::io;
use std::sync::{Arc, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use log::{error, warn};

use super::drivers::Drivers;
use super::host::Host;
use super::shared::{Shared, State};
use super::term::Order;
use crate::cluster::shard::Role;
use crate::shards::ShardId;
use crate::users::{Document, Documents, UserJournal};

/// A reload may have opened the database just too late to be told of a change.
const REREAD: Duration = Duration::from_secs(1);
/// How long a change waits for the other nodes. One that has fallen silent is given up sooner.
const SPREAD: Duration = Duration::from_secs(6);

/// The first shard's journal, for the user database.
pub(crate) struct NodeJournal {
    pub(super) shared: Arc<Shared>,
    pub(super) drivers: Arc<Drivers>,
}

impl UserJournal for NodeJournal {
    fn current(&self) -> (Option<u64>, Documents) {
        let state = self.shared.lock();
        state.users.as_ref().map(|it| (it.epoch, it.documents.clone())).unwrap_or_default()
    }

    fn append(&self, epoch: u64, document: Document) -> bool {
        let (saver, saved) = mpsc::channel();
        self.drivers.order(ShardId::FIRST, Order::SaveUsers(epoch, document, saver));
        let Ok(position) = saved.recv() else { return false };
        let straggler = |state: &State| {
            let others = state.roster.live().filter(|it| it.address != state.own.address);
            let mut owners = others.filter(|it| it.shards.iter().any(|it| it.role == Role::Owner));
            owners.find(|it| it.users < Some(position)).map(|it| it.address.clone())
        };
        let (changed, state) = (&self.shared.users_changed, self.shared.lock());
        let waited = changed.wait_timeout_while(state, SPREAD, |it| straggler(it).is_some());
        if let Some(node) = straggler(&waited.unwrap_or_else(PoisonError::into_inner).0) {
            warn!("A change to the users is stored, and is not yet in effect on {node}.");
        }
        true
    }
}

/// Starts the thread that puts each version of the users into effect, until the node stops.
pub(super) fn follow(shared: Arc<Shared>, host: Arc<dyn Host>) -> io::Result<()> {
    let follow = move || {
        let mut tried = None;
        loop {
            let latest =
                |state: &State| state.front_seen_at.and(state.users.as_ref()).map(|it| it.position);
            let is_idle = |state: &mut State| latest(state) == tried && !state.own.is_stopping;
            let waited = shared.users_changed.wait_timeout_while(shared.lock(), REREAD, is_idle);
            let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
            if state.own.is_stopping {
                return;
            }
            let is_new = std::mem::replace(&mut tried, latest(&state)) != tried;
            drop(state);
            match host.read_users() {
                Ok(()) if std::mem::replace(&mut shared.lock().own.users, tried) != tried => {
                    shared.news.notify_one();
                }
                Err(cause) if is_new => error!("The cluster's users cannot be read: {cause}."),
                _ => {}
            }
        }
    };
    thread::Builder::new().name("culex-follow".into()).spawn(follow).map(drop)
}

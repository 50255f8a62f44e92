//! Opening the store, and joining it to a broker.

use std::io;
use std::sync::Arc;

use log::info;
use mio::Waker;

use super::StartError;
use crate::broker::Broker;
use crate::clock::{Clock, unix_millis};
use crate::store::mosquitto::{self, Hints};
use crate::store::{self, Disk, Folder, Log, Persistence, Snapshot, Store};
use crate::{Durability, StoreError};

/// A store that has been read, and has no broker yet.
pub(super) struct Recovered {
    log: Log,
    snapshot: Snapshot,
    pub(super) clock: Clock,
}

/// Takes the store's folder for this process, which may have it open already.
pub(super) fn lock(persistence: &Persistence, open: Option<Folder>) -> Result<Folder, StartError> {
    let path = &persistence.folder;
    let refused = |source| StartError::Store { path: path.clone(), source };
    open.map_or_else(|| Folder::lock(path), Folder::locked).map_err(refused)
}

impl Recovered {
    pub(super) fn open(
        persistence: &Persistence,
        folder: Option<Folder>,
        hints: &Hints,
    ) -> Result<Self, StartError> {
        let path = &persistence.folder;
        let refused = |source| StartError::Store { path: path.clone(), source };
        let folder = lock(persistence, folder)?;
        if let Some(database) = &persistence.import {
            mosquitto::move_in(database, path, &folder, unix_millis(), hints)
                .map_err(|source| StartError::Import { path: database.clone(), source })?;
        }
        let recovered = Self::read(Arc::new(folder), persistence.sync).map_err(refused)?;
        info!("Keeping state in {}.", path.display());
        Ok(recovered)
    }

    fn read(disk: Arc<dyn Disk>, sync: Durability) -> Result<Self, StoreError> {
        let (log, snapshot) = Log::open(store::watched(disk), sync, unix_millis())?;
        // Reading the store took time, which the broker's clock must count.
        let clock = Clock::starting_at(snapshot.now.later(unix_millis()));
        Ok(Self { log, snapshot, clock })
    }

    /// Restores the stored state into a broker that has its listeners, and starts the store's
    /// threads.
    pub(super) fn attach(self, broker: &mut Broker, waker: Arc<Waker>) -> io::Result<Store> {
        // Restoring may publish wills, which are dated.
        broker.set_time(self.snapshot.now.time);
        broker.set_date(unix_millis());
        self.snapshot.restore(broker, self.log.progress())?;
        // This fails only if the loop is gone.
        Store::spawn(self.log, self.clock, move || _ = waker.wake())
    }
}

#[cfg(test)]
mod tests;

//! `culex cluster create`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::{EngineFlags, Error, engines};
use crate::Persistence;
use crate::clock::unix_millis;
use crate::cluster::EngineSettings;
use crate::cluster::nats::{self, Nats, SAFE_REPLICAS};
use crate::cluster::shard::{self, Engine, EngineError, Fault};
use crate::shards::{ShardCount, ShardId};
use crate::store::{Disk, Folder, Snapshot, Split};
use crate::users::{Document, USERS_IN_BACKUP, UsersFile};

/// NATS servers that have just started may need half a minute to learn of each other.
const ATTEMPTS: u32 = 45;
const RETRY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    engine: EngineFlags,

    /// How many shards, from 1 to 64. Each can use one core, and their number never changes
    #[arg(long, value_name = "N", default_value = "6", value_parser = shard_count)]
    shards: ShardCount,

    /// How many NATS servers keep a copy. Fewer than 3 outlive no server, and are for trying it out
    #[arg(long, value_name = "N", default_value_t = SAFE_REPLICAS as u8, value_parser = clap::value_parser!(u8).range(1..=5))]
    replicas: u8,

    /// Start with the state of this store or backup. Its broker must have stopped
    #[arg(long, value_name = "STORE")]
    from: Option<PathBuf>,

    /// Start with the users in this file, and not with those of the backup or the configuration
    #[arg(long, value_name = "FILE")]
    users: Option<PathBuf>,

    /// Succeed, and change nothing, if the cluster exists
    #[arg(long)]
    if_missing: bool,
}

fn shard_count(text: &str) -> Result<ShardCount, String> {
    let count = text.parse().ok().and_then(ShardCount::new);
    count.ok_or_else(|| format!("give a number from 1 to {}", ShardCount::MAX))
}

impl Args {
    pub(super) fn run(&self) -> Result<(), Error> {
        let (settings, configured_users) = self.engine.settings()?;
        let scratch = tempfile::tempdir()?;
        let (state, _lock) = match &self.from {
            Some(path) => read_store(path)?,
            None => read_folder(scratch.path())?,
        };
        // A bridge looks for its old queue only in its own shard.
        if let Some(id) = state.unclaimed_bridge().filter(|_| self.shards != ShardCount::ONE) {
            return Err(Error::UnclaimedBridge(id.into()));
        }
        let users = self.first_users(configured_users)?;
        let nats = self.create_streams(&settings)?;
        let (mut out, name) = (io::stdout(), &settings.name);
        // The first shard is filled last, so the cluster exists once that has an entry.
        let exists = || engines(&nats)[ShardId::FIRST.index()].last().map(|it| it.is_some());
        if !exists()? && self.fill(engines(&nats), &state.split(self.shards), users.as_ref())? {
            let count = self.shards.get();
            let shards = if count == 1 { "shard" } else { "shards" };
            writeln!(
                out,
                "The cluster `{name}` has been created, with {count} {shards}. Start its nodes."
            )?;
        } else if !exists()? {
            return Err(Error::HalfMade(name.clone()));
        } else if self.if_missing {
            writeln!(out, "The cluster `{name}` exists already.")?;
        } else {
            return Err(Error::Exists(name.clone()));
        }
        Ok(())
    }

    fn first_users(&self, configured: Option<UsersFile>) -> Result<Option<Document>, Error> {
        let in_backup =
            self.from.as_ref().map(|it| it.join(USERS_IN_BACKUP)).filter(|it| it.exists());
        let users = match self.users.clone().or(in_backup) {
            Some(path) => Some(UsersFile::new(&path).read()?.ok_or(Error::NoUsers(path))?),
            None => configured.map(|file| file.read()).transpose()?.flatten(),
        };
        Ok(users.as_ref().map(Document::of))
    }

    /// Streams that exist keep their number of shards.
    fn create_streams(&self, settings: &EngineSettings) -> Result<Nats, EngineError> {
        let nats = Nats::connect(settings, true)?;
        let attempt = async || {
            nats::check_servers(settings).await?;
            let count = nats.shard_count().await?.unwrap_or(self.shards);
            if nats.inspect().await.is_err() {
                for id in count.all().iter() {
                    nats.engine(id).create(self.replicas.into(), count).await?;
                }
            }
            nats.inspect().await
        };
        for tried in 1.. {
            match nats.runtime().block_on(attempt()) {
                Err(EngineError::Unavailable(cause)) if tried < ATTEMPTS => {
                    if tried == 1 {
                        _ = writeln!(io::stderr(), "Waiting, as {cause}.");
                    }
                    thread::sleep(RETRY);
                }
                Err(error) => return Err(error),
                Ok(_) => break,
            }
        }
        Ok(nats)
    }

    /// Gives each shard its part of the state. Returns false if another attempt is in the way.
    fn fill(
        &self,
        engines: &[Arc<impl Engine>],
        split: &Split<'_>,
        users: Option<&Document>,
    ) -> Result<bool, Error> {
        if engines.len() != self.shards.get() {
            return Ok(false);
        }
        for shard in self.shards.all().iter().skip(1).chain([ShardId::FIRST]) {
            let (part, copy) = (tempfile::tempdir()?, tempfile::tempdir()?);
            split.write(shard, &Folder::open(part.path())?)?;
            let (state, _lock) = read_folder(part.path())?;
            let (engine, is_first) = (&*engines[shard.index()], shard == ShardId::FIRST);
            let disk = Arc::new(Folder::open(copy.path())?) as Arc<dyn Disk>;
            if !shard::create(engine, (&state, users.filter(|_| is_first)), Arc::clone(&disk))?
                && (is_first || self.from.is_some() || !is_blank(engine, &disk)?)
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Whether a shard that another attempt has filled has no state.
fn is_blank(engine: &dyn Engine, scratch: &Arc<dyn Disk>) -> Result<bool, Fault> {
    Ok(shard::read_state(engine, scratch, unix_millis())?.0.is_blank())
}

fn read_store(path: &Path) -> Result<(Snapshot, Folder), Error> {
    let folder = if path.is_file() { Persistence::beside(path).folder } else { path.into() };
    let (state, lock) = read_folder(&folder)?;
    if state.is_new() { Err(Error::NoStore(folder)) } else { Ok((state, lock)) }
}

/// The lock keeps a broker from acknowledging what the cluster would not have.
fn read_folder(path: &Path) -> Result<(Snapshot, Folder), Error> {
    let read = || {
        let folder = Folder::open(path)?.locked()?;
        Ok((Snapshot::read(&folder, unix_millis())?.whole()?, folder))
    };
    read().map_err(|cause| Error::Store(path.into(), cause))
}

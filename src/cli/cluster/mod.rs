//! `culex cluster`: making a cluster, and looking at one. Both talk to NATS, and need no node.

mod status;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::{env, thread};

use crate::clock::unix_millis;
use crate::cluster::nats::{self, Nats, SAFE_REPLICAS};
use crate::cluster::shard::{self, EngineError, Fault};
use crate::cluster::{ClusterName, EngineSettings, EngineUrls};
use crate::config::{PersistenceMode, Setup};
use crate::shards::{ShardCount, ShardId};
use crate::store::{Folder, Snapshot};
use crate::users::{Document, FileError, USERS_IN_BACKUP, UsersFile};
use crate::{ConfigError, Persistence, StoreError};

/// NATS servers that have just started may need half a minute to learn of each other.
const ATTEMPTS: u32 = 45;
const READS: usize = 4;
const RETRY: std::time::Duration = std::time::Duration::from_secs(1);

#[derive(clap::Subcommand)]
pub(super) enum ClusterCommand {
    /// Make a cluster's streams in NATS, once
    Create(CreateArgs),
    /// Show the owner, each node and the health of the streams
    Status(status::Args),
}

#[derive(clap::Args)]
pub(super) struct CreateArgs {
    #[command(flatten)]
    engine: EngineFlags,

    /// How many shards. This release has only one
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=64))]
    shards: u8,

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

#[derive(clap::Args)]
struct EngineFlags {
    /// The NATS servers, as in nats://a,nats://b. With none, the configuration names them
    urls: Option<EngineUrls>,

    /// Take the servers, their login and the cluster's name from this node's mosquitto.conf
    #[arg(short, long, value_name = "FILE", conflicts_with = "urls")]
    config_file: Option<PathBuf>,

    /// The cluster's name, if several share the servers [default: culex]
    #[arg(long, requires = "urls")]
    name: Option<ClusterName>,

    /// A .creds file, with a NATS user's JWT and seed
    #[arg(long, value_name = "FILE", requires = "urls")]
    credentials_file: Option<PathBuf>,

    /// The NATS user
    #[arg(long, value_name = "NAME", requires = "urls")]
    username: Option<String>,

    /// The file with that user's password, or with a token
    #[arg(long, value_name = "FILE", requires = "urls")]
    password_file: Option<PathBuf>,

    /// The CAs for the servers' certificates
    #[arg(long, value_name = "FILE", requires = "urls")]
    cafile: Option<PathBuf>,

    /// The certificate to show to the servers
    #[arg(long, value_name = "FILE", requires = "urls")]
    certfile: Option<PathBuf>,

    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "certfile")]
    keyfile: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("name the NATS servers, or with -c a configuration that has cluster_engine")]
    NoEngine,
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(transparent)]
    Shard(#[from] Fault),
    #[error("the cluster `{0}` exists already, and is left as it is")]
    Exists(ClusterName),
    #[error("cannot take the store {0:?}: {1}")]
    Store(PathBuf, StoreError),
    #[error("{0:?} is not a store, or nothing has been written to it yet")]
    NoStore(PathBuf),
    #[error("there is no file of users at {0:?}")]
    NoUsers(PathBuf),
    #[error(transparent)]
    Users(#[from] FileError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub(super) fn run(command: &ClusterCommand) -> Result<ExitCode, Error> {
    match command {
        ClusterCommand::Create(args) => args.run().map(|()| ExitCode::SUCCESS),
        ClusterCommand::Status(args) => args.run(),
    }
}

impl EngineFlags {
    /// The settings, with the file of users if they come from a configuration that names one.
    fn settings(&self) -> Result<(EngineSettings, Option<UsersFile>), Error> {
        let Some(urls) = self.urls.clone() else {
            let file = self.config_file.as_deref();
            let config =
                Setup::load(file, &[], env::vars_os(), &PersistenceMode::AsConfigured)?.config;
            let users = config.listeners.into_iter().find_map(|listener| listener.users_file);
            return Ok((config.cluster.ok_or(Error::NoEngine)?.engine, users));
        };
        let settings = EngineSettings {
            urls,
            name: self.name.clone().unwrap_or_default(),
            credentials_file: self.credentials_file.clone(),
            username: self.username.clone(),
            password_file: self.password_file.clone(),
            cafile: self.cafile.clone(),
            certfile: self.certfile.clone(),
            keyfile: self.keyfile.clone(),
        };
        Ok((settings, None))
    }
}

impl CreateArgs {
    fn run(&self) -> Result<(), Error> {
        let (settings, configured_users) = self.engine.settings()?;
        let scratch = tempfile::tempdir()?;
        let (state, _lock) = match &self.from {
            Some(path) => read_store(path)?,
            None => read_folder(scratch.path())?,
        };
        let users = self.first_users(configured_users)?;
        let nats = self.create_streams(&settings)?;
        let (mut out, name) = (io::stdout(), settings.name);
        for id in ShardCount::new(self.shards.into()).unwrap().all().iter().skip(1) {
            let scratch = tempfile::tempdir()?;
            shard::create(
                &*nats.shards().unwrap().1[id.index()],
                (&state, None),
                Arc::new(Folder::open(scratch.path())?),
            )?;
        }
        if shard::create(
            &*nats.shards().unwrap().1[ShardId::FIRST.index()],
            (&state, users.as_ref()),
            Arc::new(Folder::open(scratch.path())?),
        )? {
            writeln!(out, "The cluster `{name}` has been created. Start its nodes.")?;
        } else if self.if_missing {
            writeln!(out, "The cluster `{name}` exists already.")?;
        } else {
            return Err(Error::Exists(name));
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

    fn create_streams(&self, settings: &EngineSettings) -> Result<Nats, EngineError> {
        let nats = Nats::connect(settings, true)?;
        let attempt = async || {
            nats::check_servers(settings).await?;
            let count = ShardCount::new(self.shards.into()).unwrap();
            for id in count.all().iter() {
                nats.engine(id).create(self.replicas.into(), count).await?;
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

/// Reads the state of a cluster, which may be running, and its users. The files that the snapshot
/// reads have no names any more, and go when it does.
pub(super) fn read_state(settings: &EngineSettings) -> Result<(Snapshot, Option<Document>), Error> {
    let (nats, scratch) = (Nats::connect(settings, false)?, tempfile::tempdir()?);
    nats.runtime().block_on(nats.inspect())?;
    let disk = Arc::new(Folder::open(scratch.path())?) as _;
    // A checkpoint can trim what is being read, and a server that lags can hide an entry.
    let read = || {
        shard::read_state(&*nats.shards().unwrap().1[ShardId::FIRST.index()], &disk, unix_millis())
    };
    let (snapshot, users) = (1..READS).find_map(|_| read().ok()).map_or_else(read, Ok)?;
    Ok((snapshot, users.fold()?))
}

//! `culex cluster`: making a cluster, looking at one, and emptying a node. All go through NATS.

mod create;
mod drain;
mod status;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::{env, fs, io};

use crate::clock::unix_millis;
use crate::cluster::nats::{Nats, ShardEngine};
use crate::cluster::shard::{self, Engine, EngineError, Fault};
use crate::cluster::{ClusterName, EngineSettings, EngineUrls};
use crate::config::{PersistenceMode, Setup};
use crate::store::{Folder, Snapshot};
use crate::users::{Document, FileError, UsersFile};
use crate::{ConfigError, StoreError};

const READS: usize = 4;

#[derive(clap::Subcommand)]
pub(super) enum ClusterCommand {
    /// Make a cluster's streams in NATS, once
    Create(create::Args),
    /// Show each shard, each node and the health of the streams
    Status(status::Args),
    /// Move a node's shards to the other nodes, and wait until it has none
    Drain(drain::Args),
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
    #[error(
        "an earlier attempt has left a part of the cluster `{0}`, made otherwise; delete the streams \
         whose names begin with `{0}-`, and try again"
    )]
    HalfMade(ClusterName),
    #[error(
        "the session {0:?} may be a bridge's queue from an earlier release or from Mosquitto; run \
         one broker with its bridges on this store first, and do what its log says"
    )]
    UnclaimedBridge(String),
    #[error(transparent)]
    Drain(#[from] drain::Error),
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
        ClusterCommand::Drain(args) => args.run().map(|()| ExitCode::SUCCESS),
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

/// Reads the state of a cluster, which may be running, as that of one broker, and its users. The
/// files that the snapshot reads have no names any more, and go when it does.
pub(super) fn read_state(settings: &EngineSettings) -> Result<(Snapshot, Option<Document>), Error> {
    let (nats, scratch) = (Nats::connect(settings, false)?, tempfile::tempdir()?);
    nats.runtime().block_on(nats.inspect())?;
    let folder = |name: &str| {
        let path = scratch.path().join(name);
        fs::create_dir(&path).and_then(|()| Folder::open(&path))
    };
    let mut shards = Vec::new();
    for (number, engine) in engines(&nats).iter().enumerate() {
        shards.push((&**engine as &dyn Engine, Arc::new(folder(&number.to_string())?) as _));
    }
    // A checkpoint can trim what is being read, and a server that lags can hide an entry.
    let (now, whole) = (unix_millis(), folder("whole")?);
    let read = || shard::read_shards(&shards, now);
    let (snapshots, users) = (1..READS).find_map(|_| read().ok()).map_or_else(read, Ok)?;
    Snapshot::join(&snapshots, &whole)?;
    let snapshot = Snapshot::read(&whole, now).map_err(io::Error::other)?;
    Ok((snapshot, users.fold()?))
}

/// Each shard's engine, once an inspection has passed.
fn engines(nats: &Nats) -> &[Arc<ShardEngine>] {
    nats.shards().map_or(&[], |(_, engines)| engines)
}

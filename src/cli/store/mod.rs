//! `culex store`: reading a store, which a broker may be using. Nothing here changes it.

mod dump;

use std::env;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use tempfile::NamedTempFile;

use super::state_folder;
use crate::config::{DEFAULT_PORT, PersistenceMode, Setup};
use crate::journal::record::Record;
use crate::shards::WEBHOOK_PREFIX;
use crate::store::mosquitto::{self, Exported};
use crate::store::{self, Disk, Folder, Snapshot};
use crate::users::USERS_IN_BACKUP;
use crate::{ConfigError, Persistence, StoreError};

#[derive(clap::Subcommand)]
pub(super) enum StoreCommand {
    /// Read all of a store, and report what it holds and any damage
    Check(StoreFlags),
    /// Print the messages, sessions and queues as JSON lines
    Dump(StoreFlags),
    /// Write a mosquitto.db that Mosquitto 2.0 and 2.1 load
    Export(CopyFlags),
    /// Copy the state, as of one moment, to a new store
    Backup(CopyFlags),
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub(super) struct StoreFlags {
    /// The store's folder. With none, that of plain `culex`
    store: Option<PathBuf>,

    /// The store that this mosquitto.conf names, or its cluster's
    #[arg(short, long, value_name = "FILE")]
    config_file: Option<PathBuf>,

    /// The store of `culex -p PORT`
    #[arg(short, long)]
    port: Option<u16>,
}

#[derive(clap::Args)]
pub(super) struct CopyFlags {
    #[command(flatten)]
    source: StoreFlags,

    /// Where to write. It must not exist yet
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("that configuration does not turn persistence on")]
    NoPersistence,
    #[error("cannot read the store {0:?}: {1}")]
    Unreadable(PathBuf, StoreError),
    #[error("{0:?} is not a store, or nothing has been written to it yet")]
    Empty(PathBuf),
    #[error("cannot write {0:?}: {1}")]
    Unwritable(PathBuf, StoreError),
    #[error("{}", .0.join("\n"))]
    Damaged(Vec<String>),
    #[cfg(feature = "cluster")]
    #[error("cannot read the cluster's state: {0}")]
    Cluster(#[from] super::cluster::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A damaged store fails, after the command has been carried out on what is intact.
pub(super) fn run(command: &StoreCommand) -> Result<ExitCode, Error> {
    let (StoreCommand::Check(source)
    | StoreCommand::Dump(source)
    | StoreCommand::Export(CopyFlags { source, .. })
    | StoreCommand::Backup(CopyFlags { source, .. })) = command;
    let (snapshot, users) = source.read()?;
    let unwritable = |path: &Path, cause| Error::Unwritable(path.into(), cause);
    match command {
        StoreCommand::Check(_) => check(&snapshot)?,
        StoreCommand::Dump(_) => {
            match dump::write(&snapshot, BufWriter::new(io::stdout().lock())) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                outcome => outcome?,
            }
        }
        StoreCommand::Export(CopyFlags { output, .. }) => {
            export(&snapshot, output).map_err(|cause| unwritable(output, cause.into()))?;
        }
        StoreCommand::Backup(CopyFlags { output, .. }) => {
            backup(&snapshot, users.as_deref(), output)
                .map_err(|cause| unwritable(output, cause))?;
        }
    }
    match &snapshot.damage[..] {
        [] => Ok(ExitCode::SUCCESS),
        damage => Err(Error::Damaged(damage.iter().map(ToString::to_string).collect())),
    }
}

impl StoreFlags {
    /// The state, and a cluster's users as JSON.
    fn read(&self) -> Result<(Snapshot, Option<String>), Error> {
        let state = match (&self.store, &self.config_file) {
            (Some(path), _) if path.is_file() => return read(Persistence::beside(path).folder),
            (Some(path), _) => return read(path.clone()),
            (_, Some(_)) => PersistenceMode::AsConfigured,
            _ => {
                PersistenceMode::ByDefault(state_folder::of_port(self.port.unwrap_or(DEFAULT_PORT)))
            }
        };
        let config = Setup::load(self.config_file.as_deref(), &[], env::vars_os(), &state)?.config;
        match &config.cluster {
            #[cfg(feature = "cluster")]
            Some(cluster) => {
                let (snapshot, users) = super::cluster::read_state(&cluster.engine)?;
                Ok((snapshot, users.map(|it| it.text().into())))
            }
            #[cfg(not(feature = "cluster"))]
            Some(_) => {
                Err(io::Error::other("culex was built without the feature `cluster`").into())
            }
            None => read(config.persistence.ok_or(Error::NoPersistence)?.folder),
        }
    }
}

fn read(path: PathBuf) -> Result<(Snapshot, Option<String>), Error> {
    let read = || Snapshot::read(&Folder::open(&path)?, crate::clock::unix_millis());
    match read() {
        Ok(snapshot) if snapshot.is_new() => Err(Error::Empty(path)),
        Ok(snapshot) => Ok((snapshot, None)),
        Err(cause) => Err(Error::Unreadable(path, cause)),
    }
}

fn check(snapshot: &Snapshot) -> Result<(), Error> {
    let [mut sessions, mut subscriptions, mut queued, mut retained] = [0; 4];
    snapshot.read_records(|record| {
        match record {
            Record::Session { .. } => sessions += 1,
            Record::Subscribe { .. } => subscriptions += 1,
            Record::Queue { .. } => queued += 1,
            Record::Retain { .. } => retained += 1u64,
            _ => {}
        }
        Ok(())
    })?;
    let missing = snapshot.read_messages(|_, _| Ok(()))?;

    let mut out = io::stdout().lock();
    writeln!(
        out,
        "{sessions} sessions, {subscriptions} subscriptions, {queued} queued and {retained} \
         retained messages, in {} bytes.",
        snapshot.size()
    )?;
    if snapshot.torn_bytes > 0 {
        let torn = snapshot.torn_bytes;
        writeln!(out, "The last {torn} bytes are an unfinished write, which nobody was told of.")?;
    }
    if !snapshot.damage.is_empty() {
        let damage = snapshot.damage.iter().map(ToString::to_string);
        let loss = format!("that has cost {}", snapshot.loss());
        return Err(Error::Damaged(damage.chain([loss]).collect()));
    } else if missing > 0 {
        return Err(Error::Damaged(vec![format!("{missing} messages are lost")]));
    }
    writeln!(out, "The store is intact.")?;
    Ok(())
}

/// The file appears whole or not at all, and only its owner can read it.
fn export(snapshot: &Snapshot, path: &Path) -> io::Result<()> {
    let folder = parent(path)?;
    let mut file = NamedTempFile::new_in(&folder)?;
    let Exported { wills, unreleased, replays, durable_names, for_webhooks } =
        mosquitto::export(snapshot, BufWriter::new(&mut file))?;
    store::sync::all(file.as_file())?;
    file.persist_noclobber(path)?;
    store::sync::folder(&File::open(folder)?)?;
    for (count, what) in [
        (wills, "wills"),
        (unreleased, "ids of unfinished QoS 2 publishes"),
        (replays, "unfinished replays of retained messages"),
        (durable_names, "names of durable STOMP subscriptions"),
    ] {
        if count > 0 {
            writeln!(io::stderr(), "Warning: a mosquitto.db has no place for {count} {what}.")?;
        }
    }
    if for_webhooks > 0 {
        writeln!(
            io::stderr(),
            "Warning: Mosquitto has no webhooks, so {for_webhooks} messages will wait there in the \
             sessions {WEBHOOK_PREFIX}NAME."
        )?;
    }
    Ok(())
}

fn backup(snapshot: &Snapshot, users: Option<&str>, path: &Path) -> Result<(), StoreError> {
    DirBuilder::new().mode(0o700).create(path)?;
    let copy = || {
        let folder = Folder::lock(path)?;
        if let Some(users) = users {
            let file = folder.create(USERS_IN_BACKUP)?;
            file.write_at(0, users.as_bytes()).and_then(|()| file.sync())?;
        }
        snapshot.copy_to(&folder)?;
        Ok(store::sync::folder(&File::open(parent(path)?)?)?)
    };
    // An empty folder would pass for a backup.
    copy().inspect_err(|_| _ = fs::remove_dir_all(path))
}

fn parent(path: &Path) -> io::Result<PathBuf> {
    let mut folder = std::path::absolute(path)?;
    folder.pop();
    Ok(folder)
}

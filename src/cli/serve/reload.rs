//! SIGHUP: all of the new configuration, or none of it.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use log::{error, info, warn};

use super::admin::AdminServer;
use super::{Args, Error, systemd, tcp_wrappers};
use crate::config::Setup;
use crate::logging::{self, INFORMATION, LogSettings};
use crate::{Handle, StartError};

const FROZEN: &str =
    "The configuration file cannot be read again, so a change to it applies only after a restart.";

pub(super) struct Reloader {
    broker: Handle,
    args: Args,
    /// The setup that the broker was started with.
    first: Setup,
    /// Whether the configuration file cannot be read again. The files that it names still can, and
    /// renewed certificates and new passwords depend on that.
    is_frozen: bool,
    log: LogSettings,
    pub(super) admin: AdminServer,
}

impl Reloader {
    /// Call this as the final user: it tests whether that user can read the configuration again.
    pub(super) fn new(broker: Handle, args: &Args, setup: &Setup) -> Arc<Mutex<Self>> {
        let fault = reread(args).err();
        if let Some(error) = &fault {
            for line in error.to_string().lines() {
                warn!("{line}");
            }
            warn!("So SIGHUP will reread only the password, ACL and TLS files.");
        }
        Arc::new_cyclic(|reloader: &Weak<Mutex<Self>>| {
            Mutex::new(Self {
                broker: broker.clone(),
                args: args.clone(),
                first: setup.clone(),
                is_frozen: fault.is_some(),
                log: setup.log.clone(),
                admin: AdminServer::new(broker, args, reloader.clone()),
            })
        })
    }

    /// Locks the reloader, which signals and the API share.
    pub(super) fn lock(shared: &Mutex<Self>) -> MutexGuard<'_, Self> {
        shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reloads, and returns what needs a restart, in sentences. Those sentences and any failure
    /// have been logged.
    pub(super) fn reload(&mut self) -> Result<Vec<String>, Error> {
        systemd::reloading();
        // Reopen the log first, whatever else fails, because logrotate has taken the old file away.
        self.reopen_log();
        info!(target: INFORMATION, "Reloading config.");
        let outcome = self.apply();
        match &outcome {
            Ok(needs_restart) => {
                needs_restart.iter().for_each(|sentence| warn!("{sentence}"));
                info!(target: INFORMATION, "Config reloaded.");
            }
            Err(error) => {
                error.log();
                error!("The reload has failed, and nothing has changed.");
            }
        }
        self.broker.note_reload(outcome.as_deref());
        systemd::ready();
        // Renew the token whatever else fails, because this may be how a leaked token is withdrawn.
        self.admin.renew_token().inspect_err(Error::log).and(outcome)
    }

    pub(super) fn reopen_log(&self) {
        if let Err(error) = logging::configure(&self.log) {
            error!("Cannot reopen the log: {error}.");
        }
    }

    fn apply(&mut self) -> Result<Vec<String>, Error> {
        let mut setup = if self.is_frozen { self.first.clone() } else { reread(&self.args)? };
        tcp_wrappers::check(&setup)?;
        let mut needs_restart = self.needs_restart(&setup);
        // The store stays where it is, and so does the admin token that is kept in it.
        setup.config.persistence.clone_from(&self.first.config.persistence);
        self.admin.reload(&setup, needs_restart.clone()).map_err(|error| match error {
            Error::Start(StartError::Bind { address, source })
                if source.kind() == io::ErrorKind::PermissionDenied && address.port() < 1024 =>
            {
                Error::LowPort(address)
            }
            error => error,
        })?;
        if setup.log != self.log {
            self.log = setup.log.clone();
            self.reopen_log();
        }
        match self.is_frozen {
            // Nobody knows whether the file has changed, so this is not kept as a standing warning.
            true => needs_restart.push(FROZEN.into()),
            false => setup.log_remarks(),
        }
        Ok(needs_restart)
    }

    /// The differences from the start that a running broker cannot make.
    fn needs_restart(&self, new: &Setup) -> Vec<String> {
        let old = &self.first;
        let stores = [old, new].map(|setup| setup.config.persistence.as_ref());
        let (has_moved, has_other_sync) = match stores {
            [Some(old), Some(new)] => (old.folder != new.folder, old.sync != new.sync),
            _ => (false, false),
        };
        let changes = [
            (stores[0].is_some() != stores[1].is_some(), "persistence"),
            (has_moved, "persistence_location or persistence_file"),
            (has_other_sync, "persistence_sync"),
            (old.config.cluster != new.config.cluster, "a cluster_ line"),
            (old.process.user != new.process.user, "user"),
            (old.process.pid_file != new.process.pid_file, "pid_file"),
            (old.admin.control != new.admin.control, "control_socket or control_socket_dir"),
        ];
        let changed = changes.into_iter().filter(|&(has_changed, _)| has_changed);
        changed
            .map(|(_, what)| format!("A change of {what} applies only after a restart."))
            .collect()
    }
}

#[cfg(feature = "admin")]
impl super::admin::AdminOwner for Reloader {
    fn reload(&mut self) -> Result<Vec<String>, Error> {
        Self::reload(self)
    }

    fn admin(&mut self) -> &mut AdminServer {
        &mut self.admin
    }
}

/// Loads the configuration again. A pipe is refused: it would now read as an empty file, which is
/// valid and has no passwords.
fn reread(args: &Args) -> Result<Setup, Error> {
    match &args.config_file {
        Some(path) if path.metadata().is_ok_and(|file| !file.is_file()) => {
            Err(Error::ReadOnce(path.clone()))
        }
        _ => args.load(),
    }
}

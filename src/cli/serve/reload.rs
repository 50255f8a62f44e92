//! SIGHUP: all of the new configuration, or none of it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use log::{error, info, warn};

use super::{Args, Error, systemd};
use crate::config::admin::Admin;
use crate::config::{Process, Setup};
use crate::logging::{self, INFORMATION, LogSettings};
use crate::{Config, Handle, Persistence};

pub(super) struct Reloader {
    broker: Handle,
    args: Args,
    process: Process,
    persistence: Option<Persistence>,
    log: LogSettings,
    /// The configuration from the start, if its file cannot be read again. The files that it names
    /// still can, and renewed certificates and new passwords depend on that.
    frozen: Option<Config>,
    admin: Admin,
    /// What else is reread.
    sequel: Box<dyn Fn() -> Result<(), Error> + Send>,
}

impl Reloader {
    /// To be called as the final user, whose reach it tries out.
    pub(super) fn new(broker: Handle, args: &Args, setup: &Setup) -> Self {
        let frozen = reread(args).err().map(|error| {
            for line in error.to_string().lines() {
                warn!("{line}");
            }
            warn!("So SIGHUP will reread only the password, ACL and TLS files.");
            setup.config.clone()
        });
        let (process, log) = (setup.process.clone(), setup.log.clone());
        let persistence = setup.config.persistence.clone();
        let (admin, sequel) = (setup.admin.clone(), Box::new(|| Ok(())));
        Self { broker, args: args.clone(), process, persistence, log, frozen, admin, sequel }
    }

    /// Signals and the API share it.
    pub(super) fn lock(shared: &Mutex<Self>) -> MutexGuard<'_, Self> {
        shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[cfg(feature = "admin")]
    pub(super) fn also(&mut self, sequel: impl Fn() -> Result<(), Error> + Send + 'static) {
        self.sequel = Box::new(sequel);
    }

    /// A failure has been logged.
    pub(super) fn reload(&mut self) -> Result<(), Error> {
        systemd::reloading();
        // First, and whatever else fails, because logrotate has taken the old file away.
        self.reopen_log();
        info!(target: INFORMATION, "Reloading config.");
        let outcome = self.apply();
        match &outcome {
            Ok(()) => info!(target: INFORMATION, "Config reloaded."),
            Err(error) => {
                error.log();
                error!("The reload has failed, and nothing has changed.");
            }
        }
        systemd::ready();
        // Whatever else fails, because it may be how a leaked token is withdrawn.
        (self.sequel)().inspect_err(Error::log).and(outcome)
    }

    pub(super) fn reopen_log(&self) {
        if let Err(error) = logging::configure(&self.log) {
            error!("Cannot reopen the log: {error}.");
        }
    }

    fn apply(&mut self) -> Result<(), Error> {
        if let Some(config) = &self.frozen {
            return Ok(self.broker.reload(config.clone())?);
        }
        let setup = reread(&self.args)?;

        self.broker.reload(setup.config.clone())?;
        if setup.log != self.log {
            self.log = setup.log.clone();
            self.reopen_log();
        }
        setup.log_remarks();
        if setup.config.persistence != self.persistence {
            warn!("A change of persistence applies only after a restart.");
        }
        if setup.admin != self.admin {
            warn!("A change to the admin listener applies only after a restart.");
        }
        if setup.process != self.process {
            warn!("A change of `user` or `pid_file` applies only after a restart.");
        }
        Ok(())
    }
}

/// A pipe would now read as an empty file, which is valid and has no passwords.
fn reread(args: &Args) -> Result<Setup, Error> {
    match &args.config_file {
        Some(path) if path.metadata().is_ok_and(|file| !file.is_file()) => {
            Err(Error::ReadOnce(path.clone()))
        }
        _ => args.load(),
    }
}

//! Running the broker, which is what `culex` does with no subcommand.

#[cfg_attr(not(feature = "admin"), path = "no_admin.rs")]
mod admin;
#[cfg(feature = "admin")]
mod admin_addresses;
mod daemon;
mod error;
mod pid_file;
mod privileges;
mod reload;
mod signals;
mod store_folder;
mod systemd;
mod tcp_wrappers;
mod test_config;

use std::env;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::ExitCode;

use log::info;

use self::daemon::{Daemon, Forked};
pub(super) use self::error::Error;
use self::pid_file::PidFile;
use self::privileges::Account;
use self::reload::Reloader;
use self::store_folder::StoreFolder;
use super::program::{Program, VERSION};
use super::state_folder;
use crate::config::{self, DEFAULT_PORT, PersistenceMode, Setup};
use crate::logging::{self, Destination, INFORMATION, LogTypes};
use crate::server::Binding;
use crate::{Address, Config, Listener, Server, StartError};

#[derive(Clone, clap::Args)]
pub(super) struct Args {
    /// Read this mosquitto.conf. With none, only this machine can connect
    #[arg(short, long, value_name = "FILE")]
    config_file: Option<PathBuf>,

    /// Go to the background once the broker is running
    #[arg(short, long)]
    daemon: bool,

    /// Listen on this loopback port, not 1883 (repeatable; 0 takes a free one)
    #[arg(short, long = "port", value_name = "PORT")]
    ports: Vec<u16>,

    /// Keep nothing on disk: sessions and messages end with the broker
    #[arg(long)]
    memory: bool,

    /// Serve the admin page and API on this loopback port. With no file, 9883 is tried
    #[arg(long, value_name = "PORT", overrides_with = "no_admin")]
    admin_port: Option<u16>,

    /// Open no admin listener
    #[arg(long)]
    no_admin: bool,

    /// Log nothing
    #[arg(short, long)]
    quiet: bool,

    /// Log every type of line
    #[arg(short, long)]
    verbose: bool,

    /// Check the configuration and the files that it names, and exit
    #[arg(long)]
    test_config: bool,

    /// Write TLS session secrets to this file, for a packet analyser
    #[arg(long, value_name = "FILE")]
    tls_keylog: Option<PathBuf>,

    #[arg(skip)]
    program: Program,
}

impl Args {
    /// The file, then the environment, then the flags.
    fn load(&self) -> Result<Setup, Error> {
        let file = self.config_file.as_deref();
        let mut setup = Setup::load(file, &self.ports, env::vars_os(), &self.state())?;
        if self.quiet {
            setup.log.filter.types = LogTypes::NONE;
        } else if self.verbose {
            setup.log.filter.types = LogTypes::ALL;
        }
        for tls in setup.config.listeners.iter_mut().flat_map(|listener| &mut listener.tls) {
            tls.keylog = self.tls_keylog.clone().filter(|_| !self.test_config);
        }
        let (admin, is_bare) =
            (&mut setup.admin, self.config_file.is_none() && self.program == Program::Culex);
        if self.no_admin {
            admin.listeners.clear();
        } else if let Some(port) = self.admin_port {
            admin.listeners.push(Listener::local(port));
        } else if is_bare && admin.listeners.is_empty() && cfg!(feature = "admin") {
            (admin.listeners, admin.is_optional) =
                (vec![Listener::local(config::DEFAULT_ADMIN_PORT)], true);
        }
        Ok(setup)
    }

    fn state(&self) -> PersistenceMode {
        // Nobody could come back to a port that was picked at random.
        let port = match self.ports[..] {
            [] => Some(DEFAULT_PORT),
            _ => self.ports.iter().copied().find(|&port| port != 0),
        };
        match port {
            _ if self.memory => PersistenceMode::InMemory,
            Some(port) if self.config_file.is_none() && self.program == Program::Culex => {
                PersistenceMode::ByDefault(state_folder::of_port(port))
            }
            _ => PersistenceMode::AsConfigured,
        }
    }
}

pub(super) fn run(args: &Args, program: Program) -> Result<ExitCode, Error> {
    let args = &Args { program, ..args.clone() };
    let setup = args.load()?;
    let configured = args.config_file.is_some() || !setup.local_only;
    let as_service = configured || program == Program::Mosquitto;
    let account = Account::choose(setup.process.user.as_deref(), as_service)?;
    privileges::set_umask()?;

    if args.test_config {
        if !configured {
            return Err(Error::NothingToTest);
        }
        let store = setup.config.persistence.as_ref().filter(|store| {
            !account.as_ref().is_some_and(|account| StoreFolder::is_provided(store, account))
        });
        if let Some(account) = &account {
            account.assume()?;
            account.commit()?;
        }
        return test_config::run(&setup, store).map(|()| ExitCode::SUCCESS);
    }

    let daemon = match args.daemon.then(daemon::fork).transpose()? {
        Some(Forked::Caller(code)) => return Ok(code),
        Some(Forked::Daemon(daemon)) => Some(daemon),
        None => None,
    };
    // Catch signals before any port opens, so whoever has seen a port open can count on a clean
    // stop.
    let signals = signals::CaughtSignals::new()?;
    account.as_ref().map(Account::assume).transpose()?;
    let _log = logging::install(&setup.log)?;

    let outcome = serve(args, &setup, account.as_ref(), signals, daemon);
    // The caller puts the error on standard error.
    if let Err(error) = &outcome
        && !setup.log.destinations.contains(&Destination::Stderr)
    {
        error.log();
    }
    outcome.map(|()| ExitCode::SUCCESS)
}

fn serve(
    args: &Args,
    setup: &Setup,
    account: Option<&Account>,
    signals: signals::CaughtSignals,
    daemon: Option<Daemon>,
) -> Result<(), Error> {
    let program = args.program;
    log_start(args, setup, account);
    tcp_wrappers::check(setup)?;
    if let Some(path) = &args.tls_keylog {
        // Create the file here, so that it is the final user's even if root opens the ports.
        let file = File::options().append(true).create(true).mode(0o600).open(path);
        file.map_err(|source| Error::Unwritable {
            keyword: "--tls-keylog",
            path: path.clone(),
            source,
        })?;
    }

    let folder = match setup.config.persistence.as_ref().zip(account) {
        Some((store, account)) => account.as_root(|| StoreFolder::open(store, account))?,
        None => None,
    };
    let (mut server, admin) = bind(setup, account)?;
    match folder {
        Some(folder) => folder.open_store(&mut server)?,
        None => open_store(&mut server, &setup.config)?,
    }
    let admin = admin.prepare(setup)?;
    if setup.local_only {
        let file = if args.config_file.is_some() { "the file" } else { "a file named with -c" };
        info!(
            target: INFORMATION,
            "Only this machine can connect. To let in anyone who can reach it, put the lines \
             `listener 1883` and `allow_anonymous true` in {file}."
        );
    }
    // Write the file after the ports are bound, so that a second start cannot take it from the
    // first.
    let _pid_file = setup.process.pid_file.as_deref().map(PidFile::write).transpose()?;

    let broker = server.handle();
    logging::publish_with(move |topic, line| broker.announce(topic, line));
    let reloader = Reloader::new(server.handle(), args, setup);
    let (broker, mut service) = (server.handle(), None);
    server.run_announced(|| {
        service = Some(Reloader::lock(&reloader).admin.start(admin, setup, !args.quiet)?);
        info!(target: INFORMATION, "{program} running");
        daemon.map(Daemon::detach).transpose()?;
        systemd::ready();
        systemd::start_watchdog(broker.clone())?;
        signals.serve(broker.clone(), reloader)
    })?;
    info!(target: INFORMATION, "{program} terminating");
    Ok(())
}

fn open_store(server: &mut Server, config: &Config) -> Result<(), Error> {
    let Some(persistence) = &config.persistence else { return Ok(server.open_store()?) };
    test_config::check_store(persistence)?;
    server.open_store().map_err(|error| match error {
        StartError::Store { .. } if persistence.import.is_none() => Error::StateFolder(error),
        _ => error.into(),
    })
}

/// Opens the ports, as root only if one of them may need it, and then gives up root for good.
fn bind(setup: &Setup, account: Option<&Account>) -> Result<(Server, admin::BoundAdmin), Error> {
    let config = &setup.config;
    let open = || Ok((Server::bind(config.clone())?, admin::bind(setup)?));
    let needs_root = |it: &Listener| (1..1024).contains(&it.port) || it.bind_interface.is_some();
    let Some(account) = account else { return open() };
    if !config.listeners.iter().chain(&setup.admin.listeners).any(needs_root) {
        account.commit()?;
        return open();
    }

    config.check_files()?;
    let bound = account.as_root(|| {
        let bound = open()?;
        for listener in &config.listeners {
            if let Address::Unix(path) = &listener.address {
                account.adopt(path)?;
            }
        }
        Ok::<_, Error>(bound)
    })??;
    let broker = bound.0.handle();
    let is_late = |it: &Binding| (1..1024).contains(&it.listener.port) && it.expects_addresses();
    if broker.bindings().iter().chain(bound.1.bindings()).any(is_late) {
        account.commit_sparing(|| {
            broker.await_addresses().and_then(|()| bound.1.await_addresses())
        })??;
    } else {
        account.commit()?;
    }
    Ok(bound)
}

fn log_start(args: &Args, setup: &Setup, account: Option<&Account>) {
    let program = args.program;
    info!(target: INFORMATION, "{program} starting");
    if program == Program::Mosquitto {
        info!(target: INFORMATION, "This is culex {VERSION}, in place of Mosquitto.");
    }
    if let Some(path) = &args.config_file {
        info!(target: INFORMATION, "Config loaded from {}.", path.display());
    }
    if let Some(account) = account {
        info!(target: INFORMATION, "Running as {account}.");
    }
    setup.log_remarks();
}

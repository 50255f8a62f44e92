//! Running the broker, which is what `culex` does with no subcommand.

use std::path::PathBuf;
use std::thread;

use log::info;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::{Failure, privileges};
use crate::Server;
use crate::config::Setup;
use crate::logging::{self, INFORMATION, LogTypes};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub(super) struct Args {
    /// Read this mosquitto.conf. With none, only this machine can connect
    #[arg(short, long, value_name = "FILE")]
    config_file: Option<PathBuf>,

    /// Listen on this loopback port, not 1883 (repeatable; 0 takes a free one)
    #[arg(short, long = "port", value_name = "PORT")]
    ports: Vec<u16>,

    /// Log every type of line
    #[arg(short, long)]
    verbose: bool,
}

pub(super) fn run(args: &Args) -> Result<(), Failure> {
    let mut setup = Setup::load(args.config_file.as_deref(), &args.ports, std::env::vars_os())?;
    setup.check_available()?;
    if args.verbose {
        setup.log.filter.types = LogTypes::ALL;
    }
    let _log = logging::install(setup.log.filter)?;
    info!(target: INFORMATION, "culex version {VERSION} starting");
    setup.log_remarks();

    // Caught before any port opens, so whoever has seen one open can count on a clean stop.
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let server = Server::bind(setup.config)?;
    if setup.local_only {
        let file = if args.config_file.is_some() { "the file" } else { "a file named with -c" };
        info!(
            target: INFORMATION,
            "Only this machine can connect. To let in anyone who can reach it, put the lines \
             `listener 1883` and `allow_anonymous true` in {file}."
        );
    }
    if args.config_file.is_some() {
        privileges::drop_to(setup.process.user.as_deref())?;
    }

    let handle = server.handle();
    thread::Builder::new().name("culex-signals".into()).spawn(move || {
        for _ in &mut signals {
            handle.stop();
        }
    })?;

    info!(target: INFORMATION, "culex version {VERSION} running");
    server.run()?;
    info!(target: INFORMATION, "culex version {VERSION} terminating");
    Ok(())
}

//! The command line: its flags, and the exit code for each way to fail.

mod bench;
#[cfg(feature = "cluster")]
mod cluster;
#[cfg(feature = "admin")]
mod ctl;
#[cfg(feature = "manual")]
mod manual;
mod passwd;
mod program;
mod serve;
mod state_folder;
mod store;
mod tools;

use std::env;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::{ArgAction, CommandFactory, FromArgMatches, Parser, Subcommand};

use self::program::{MOSQUITTO_VERSION, Program, VERSION};

/// Mosquitto's exit code for a bad flag or configuration.
const EXIT_INVALID: u8 = 3;

/// An MQTT 3.1, 3.1.1 and 5 broker.
#[derive(Parser)]
#[command(name = "culex", version, disable_version_flag = true, args_override_self = true)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<CliCommand>,

    #[command(flatten)]
    serve: serve::Args,

    /// Print the version
    // With no `-V`, which to Mosquitto's clients is the version of the protocol.
    #[arg(long, action = ArgAction::Version)]
    version: (),
}

#[derive(Subcommand)]
enum CliCommand {
    /// Put load on any MQTT broker, and report its throughput, latency and losses
    Bench(Box<bench::Args>),
    /// Make a cluster that outlives a machine, or show how it is
    #[cfg(feature = "cluster")]
    #[command(subcommand)]
    Cluster(Box<cluster::ClusterCommand>),
    /// See and steer a running broker
    #[cfg(feature = "admin")]
    Ctl(Box<ctl::Args>),
    /// Add, change or delete a user in a password file
    Passwd(passwd::Args),
    /// Publish messages, and fail unless the broker has taken them all
    Pub(Box<tools::Pub>),
    /// Subscribe, and print the messages that arrive
    Sub(Box<tools::Sub>),
    /// Publish a request, and print its response
    Rr(Box<tools::Rr>),
    /// Check, print, export or back up the state on disk, also of a running broker
    #[command(subcommand)]
    Store(store::StoreCommand),
    #[cfg(feature = "manual")]
    #[command(flatten)]
    Manual(manual::ManualCommand),
}

/// Runs the program with the process's arguments.
pub fn main() -> ExitCode {
    #[cfg(feature = "mimalloc")]
    crate::server::memory::fit_allocator();
    let mut args: Vec<_> = env::args_os().collect();
    let linked_as =
        |name: &str| args.first().is_some_and(|program| Path::new(program).ends_with(name));
    let program = if linked_as("mosquitto") { Program::Mosquitto } else { Program::Culex };
    let link =
        ["passwd", "pub", "sub", "rr"].into_iter().find(|it| linked_as(&format!("mosquitto_{it}")));
    if let Some(name) = link {
        args.insert(1, name.into());
    }
    let mut command = command(program);
    if let Some(name) = link.filter(|it| tools::NAMES.contains(it)) {
        command = command.mut_subcommand(name, as_mosquitto_tool);
    }
    let tool = args.get(1).filter(|name| tools::NAMES.iter().any(|it| name == it));
    let tool = tool.and_then(|name| command.find_subcommand(name));
    if let Some(tool) = tool {
        match tools::arguments(tool, args.split_off(2)) {
            Ok(all) => args.extend(all),
            Err(error) => return fail(&error.into()),
        }
    }
    let is_tool = tool.is_some();
    let matches = command.try_get_matches_from(&args);
    let cli = match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => cli,
        Err(message) => {
            let _ = message.print();
            return match args.get(1) {
                // Mosquitto's clients fail even for `--help`.
                _ if is_tool && (link.is_some() || message.use_stderr()) => ExitCode::FAILURE,
                _ if !message.use_stderr() => ExitCode::SUCCESS,
                Some(command) if command == "passwd" => ExitCode::FAILURE,
                _ => EXIT_INVALID.into(),
            };
        }
    };
    let outcome = match &cli.command {
        None => serve::run(&cli.serve, program).map_err(Failure::from),
        Some(CliCommand::Bench(args)) => bench::run(args).map_err(Failure::from),
        #[cfg(feature = "admin")]
        Some(CliCommand::Ctl(args)) => ctl::run(args).map_err(Failure::from),
        #[cfg(feature = "cluster")]
        Some(CliCommand::Cluster(command)) => cluster::run(command).map_err(Failure::from),
        Some(CliCommand::Pub(args)) => args.run().map_err(Failure::from),
        Some(CliCommand::Sub(args)) => args.run().map_err(Failure::from),
        Some(CliCommand::Rr(args)) => args.run().map_err(Failure::from),
        Some(CliCommand::Store(command)) => store::run(command).map_err(Failure::from),
        Some(CliCommand::Passwd(args)) => passwd::run(args).map_err(Failure::from),
        #[cfg(feature = "manual")]
        Some(CliCommand::Manual(what)) => manual::run(what, Cli::command()).map_err(Failure::from),
    };
    outcome.unwrap_or_else(|failure| fail(&failure))
}

fn fail(failure: &Failure) -> ExitCode {
    // Write to standard error and not to the log, which may not exist yet, or be turned off.
    for line in failure.to_string().lines() {
        let _ = writeln!(io::stderr(), "Error: {line}");
    }
    failure.exit_code()
}

/// Scripts read Mosquitto's version from the first line of its help.
fn command(program: Program) -> clap::Command {
    match program {
        Program::Culex => Cli::command(),
        Program::Mosquitto => Cli::command()
            .name("mosquitto")
            .version(format!("{MOSQUITTO_VERSION} (culex {VERSION})"))
            .about(format!("{program}\n\nThis is culex {VERSION}, in place of Mosquitto.")),
    }
}

/// Scripts read a tool's version from its help too.
fn as_mosquitto_tool(tool: clap::Command) -> clap::Command {
    let name = format!("mosquitto_{}", tool.get_name());
    let version = format!("version {MOSQUITTO_VERSION} (culex {VERSION})");
    let about = format!("{}\n{name} {version}", tool.get_about().unwrap_or_default());
    tool.about(about)
        .version(version)
        .override_usage(format!("{name} [OPTIONS]"))
        .display_name(name)
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Bench(#[from] bench::Error),
    #[cfg(feature = "cluster")]
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[cfg(feature = "admin")]
    #[error(transparent)]
    Ctl(#[from] ctl::Error),
    #[cfg(feature = "manual")]
    #[error(transparent)]
    Manual(#[from] manual::Error),
    #[error(transparent)]
    Passwd(#[from] passwd::Error),
    #[error(transparent)]
    Serve(#[from] serve::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Tool(#[from] tools::Error),
}

impl Failure {
    fn exit_code(&self) -> ExitCode {
        match self {
            #[cfg(feature = "cluster")]
            Self::Cluster(cluster::Error::Config(_)) => EXIT_INVALID.into(),
            #[cfg(feature = "cluster")]
            Self::Cluster(_) => ExitCode::FAILURE,
            #[cfg(feature = "admin")]
            Self::Ctl(_) => ExitCode::FAILURE,
            #[cfg(feature = "manual")]
            Self::Manual(_) => ExitCode::FAILURE,
            Self::Passwd(error) => error.exit_code(),
            Self::Bench(error) if error.is_usage() => EXIT_INVALID.into(),
            Self::Store(store::Error::Config(_)) => EXIT_INVALID.into(),
            Self::Bench(_) | Self::Store(_) => ExitCode::FAILURE,
            Self::Tool(error) => error.exit_code(),
            Self::Serve(error) => error.exit_code(),
        }
    }
}

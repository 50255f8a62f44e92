//! The command line: its flags, and the exit code for each way to fail.

mod bench;
mod passwd;
mod program;
mod serve;
mod state_folder;
mod store;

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
    command: Option<Command>,

    #[command(flatten)]
    serve: serve::Args,

    /// Print the version
    // With no `-V`, which to Mosquitto's clients is the version of the protocol.
    #[arg(long, action = ArgAction::Version)]
    version: (),
}

#[derive(Subcommand)]
enum Command {
    /// Put load on any MQTT broker, and report its throughput, latency and losses
    Bench(Box<bench::Args>),
    /// Add, change or delete a user in a password file
    Passwd(passwd::Args),
    /// Check, print, export or back up the state on disk, also of a running broker
    #[command(subcommand)]
    Store(store::Command),
}

/// Runs the program with the process's arguments.
pub fn main() -> ExitCode {
    let mut args: Vec<_> = env::args_os().collect();
    let linked_as = |name| args.first().is_some_and(|program| Path::new(program).ends_with(name));
    let program = if linked_as("mosquitto") { Program::Mosquitto } else { Program::Culex };
    if linked_as("mosquitto_passwd") {
        args.insert(1, "passwd".into());
    }
    let matches = command(program).try_get_matches_from(&args);
    let cli = match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => cli,
        Err(message) => {
            let _ = message.print();
            return match args.get(1) {
                _ if !message.use_stderr() => ExitCode::SUCCESS,
                Some(command) if command == "passwd" => ExitCode::FAILURE,
                _ => EXIT_INVALID.into(),
            };
        }
    };
    let outcome = match &cli.command {
        None => serve::run(&cli.serve, program).map_err(Failure::from),
        Some(Command::Bench(args)) => bench::run(args).map_err(Failure::from),
        Some(Command::Store(command)) => store::run(command).map_err(Failure::from),
        Some(Command::Passwd(args)) => passwd::run(args).map_err(Failure::from),
    };
    let failure = match outcome {
        Ok(code) => return code,
        Err(failure) => failure,
    };

    // Not through the log, which may not exist yet, or be turned off.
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

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Bench(#[from] bench::Error),
    #[error(transparent)]
    Passwd(#[from] passwd::Error),
    #[error(transparent)]
    Serve(#[from] serve::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
}

impl Failure {
    fn exit_code(&self) -> ExitCode {
        match self {
            Self::Passwd(error) => error.exit_code(),
            Self::Bench(error) if error.is_usage() => EXIT_INVALID.into(),
            Self::Store(store::Error::Config(_)) => EXIT_INVALID.into(),
            Self::Bench(_) | Self::Store(_) => ExitCode::FAILURE,
            Self::Serve(error) => error.exit_code(),
        }
    }
}

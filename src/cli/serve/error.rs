//! Why the broker does not start, and Mosquitto's exit code for it.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use crate::cli::EXIT_INVALID;
use crate::users::FileError;
use crate::{ConfigError, StartError};

/// Mosquitto's exit code for a file that the configuration names and that cannot be opened.
const EXIT_NO_FILE: u8 = 13;

#[derive(Debug, thiserror::Error)]
pub(in crate::cli) enum Error {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Start(#[from] StartError),
    #[error("{0}; with --memory, culex runs without keeping any")]
    StateFolder(StartError),
    #[cfg(feature = "admin")]
    #[error("{0}; admin_token_file names another place")]
    Token(#[from] crate::admin::TokenError),
    #[error("--test-config needs a file, named with -c")]
    NothingToTest,
    #[error("{0:?} is not a regular file, so it can be read only once")]
    ReadOnce(PathBuf),
    #[error("{name}: this takes {expected}, not {value:?}")]
    Variable { name: &'static str, expected: &'static str, value: String },
    #[error("there is no user {0:?} to run as; name another with `user NAME` in the configuration")]
    NoSuchUser(String),
    #[error("cannot become {0}: {1}; `user root` in the configuration stays root")]
    Become(String, io::Error),
    #[error("cannot write to {keyword} {path:?}: {source}")]
    Unwritable { keyword: &'static str, path: PathBuf, source: io::Error },
    #[error(
        "{}:{line}: Debian's Mosquitto obeys this rule, and culex does not, so the listener on port \
         {port} would let in whom the rule keeps out. Keep them out with a firewall, and then add \
         the line `ignore_hosts_deny true` to the configuration",
        .path.display()
    )]
    HostsAccess { path: PathBuf, line: usize, port: u16 },
    #[error(
        "cannot listen on {0}: a port below 1024 needs a restart as root, or the capability \
         CAP_NET_BIND_SERVICE"
    )]
    LowPort(SocketAddr),
    #[error(transparent)]
    System(#[from] io::Error),
}

impl Error {
    pub(in crate::cli) fn exit_code(&self) -> ExitCode {
        match self {
            Self::Start(
                StartError::Unreadable { .. } | StartError::Users(FileError::Read { .. }),
            ) => EXIT_NO_FILE.into(),
            Self::Config(_)
            | Self::Start(
                StartError::Invalid { .. } | StartError::Users(FileError::Invalid { .. }),
            )
            | Self::NothingToTest
            | Self::HostsAccess { .. }
            | Self::Variable { .. }
            | Self::NoSuchUser(_) => EXIT_INVALID.into(),
            _ => ExitCode::FAILURE,
        }
    }

    pub(super) fn log(&self) {
        for line in self.to_string().lines() {
            log::error!("Error: {line}");
        }
    }
}

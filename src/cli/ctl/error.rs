//! Why `culex ctl` fails, and what to try.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use crate::ConfigError;
use crate::admin::TokenError;
use crate::logging::escaped;
use crate::transport::tls::LoadError;

#[derive(Debug, thiserror::Error)]
pub(in crate::cli) enum Error {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(
        "no such broker has a control socket that this user can reach. Is culex running? Run this \
         as root or as the broker's user"
    )]
    NoBroker,
    #[error(
        "several brokers are running, so name one:\n{}",
        .0.iter().map(escaped).collect::<Vec<_>>().join("\n")
    )]
    Several(Vec<String>),
    #[error(transparent)]
    Tls(#[from] LoadError),
    #[error(
        "cannot reach {0}: {1}. Is culex running? On its machine, run this as root or as the \
         broker's user. -p, -c or --url names a broker"
    )]
    Unreachable(String, io::Error),
    #[error(
        "the connection to the admin listener failed: {0}. With TLS, its URL starts with https"
    )]
    Http(#[from] hyper::Error),
    #[error("the admin listener did not answer in time")]
    Timeout,
    #[error("what answers there is not culex's admin listener, or no longer has its token file")]
    UnprovenBroker,
    #[error("{0}. Run this as root or as the broker's user, or give the token with --token-file")]
    Token(#[from] TokenError),
    #[error("CULEX_TOKEN does not hold a token")]
    Variable,
    #[error("{}", .0.lines().map(escaped).collect::<Vec<_>>().join("\n"))]
    Refused(String),
    #[error(
        "the answer is incomplete:{}",
        String::from_iter(.0.iter().map(|(part, cause)| {
            format!("\n{} is missing, as {}", escaped(part), escaped(cause))
        }))
    )]
    Incomplete(BTreeMap<String, String>),
    #[error("the broker must be restarted for the rest of the changes")]
    NeedsRestart,
    #[error("the broker has ended the trace")]
    Ended,
    #[error("cannot read {}: {}", .0.display(), .1)]
    File(PathBuf, io::Error),
    #[error("it was done, but the secret could not be printed: {1}. {0}")]
    Unseen(&'static str, io::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

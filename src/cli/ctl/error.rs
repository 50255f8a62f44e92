//! Why `culex ctl` fails, and what to try.

use std::io;

use crate::ConfigError;
use crate::admin::TokenError;
use crate::logging::escaped;
use crate::transport::tls::LoadError;

#[derive(Debug, thiserror::Error)]
pub(in crate::cli) enum Error {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(
        "that file has no listener with `protocol http_api`; add one, or start culex with --admin-port"
    )]
    NoListener,
    #[error(transparent)]
    Tls(#[from] LoadError),
    #[error(
        "cannot reach {0}: {1}. Is culex running? Started with a file, it needs --admin-port or a \
         listener with `protocol http_api`, which -p, -c or --url names here"
    )]
    Unreachable(String, io::Error),
    #[error(
        "the connection to the admin listener failed: {0}. With TLS, its URL starts with https"
    )]
    Http(#[from] hyper::Error),
    #[error("the admin listener did not answer in time")]
    Timeout,
    #[error("what answers there is not culex's admin listener, or no longer has its token file")]
    Stranger,
    #[error("{0}. Run this as root or as the broker's user, or give the token with --token-file")]
    Token(#[from] TokenError),
    #[error("CULEX_TOKEN does not hold a token")]
    Variable,
    #[error("{}", .0.lines().map(escaped).collect::<Vec<_>>().join("\n"))]
    Refused(String),
    #[error("the broker has ended the trace")]
    Ended,
    #[error(transparent)]
    Io(#[from] io::Error),
}

//! The server over real sockets.

mod clients;
mod logins;
mod raw;
mod reload;

use std::time::Duration;

use culex::{Config, Running, Server};

/// Far more than anything here takes, so that a fault ends in a failure and not a hang.
const PATIENCE: Duration = Duration::from_secs(20);

fn start() -> Running {
    Server::start(Config::local(0)).unwrap()
}

//! Where a broker with no configuration file keeps its state.

use std::env;
use std::path::PathBuf;

#[cfg(target_os = "macos")]
const IN_HOME: &str = "Library/Application Support";
#[cfg(not(target_os = "macos"))]
const IN_HOME: &str = ".local/state";

/// The store of the broker on that port.
pub(super) fn of_port(port: u16) -> PathBuf {
    // The XDG specification has a relative path ignored.
    let named = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let state = named.unwrap_or_else(|| env::home_dir().unwrap_or("/".into()).join(IN_HOME));
    state.join("culex").join(port.to_string())
}

//! `mosquitto.conf` to typed settings.
//!
//! The modules form layers, and each imports only from those above it:
//!
//! | Layer | Modules | Job |
//! |---|---|---|
//! | Words | `syntax`, `error`, `setup` | Words, faults with their positions, and the result |
//! | Forms | `forms`, `bridge_forms`, `plugin_forms`, `webhook_forms` | How each kind of value is written |
//! | Drafts | `draft` | What the lines so far have said |
//! | Keywords | `keyword`, `keywords` | Each keyword's form, and where in a draft its value goes |
//! | Parsing | `parse` | Gathers the lines of files and variables, and applies them |
//! | Finishing | `finish` | The rules that depend on several lines |

mod bridge_forms;
mod draft;
mod error;
mod finish;
mod forms;
mod keyword;
mod keywords;
mod parse;
mod plugin_forms;
#[cfg(test)]
mod reference;
mod setup;
mod syntax;
#[cfg(test)]
mod tests;
mod webhook_forms;

use std::ffi::OsString;
use std::path::Path;
use std::str::FromStr;

use self::draft::Draft;
pub use self::error::ConfigError;
use self::error::Remarks;
use self::parse::{Depth, Script};
pub(crate) use self::setup::{DEFAULT_ADMIN_PORT, DEFAULT_PORT, PersistenceMode, Setup};
use crate::bridge::BridgeList;
use crate::server::{Config, memory};

impl Config {
    /// Reads a `mosquitto.conf` file, and logs a warning for whatever in it may surprise.
    ///
    /// The keywords about the process (`user`, `pid_file`, and those for the log, the admin
    /// listener, the control socket and `hosts.deny`) are checked and not applied, and the
    /// environment is not read: those belong to the program that calls this.
    ///
    /// ```no_run
    /// let config = culex::Config::load("/etc/mosquitto/mosquitto.conf")?;
    /// # Ok::<(), culex::ConfigError>(())
    /// ```
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Setup::load(Some(path.as_ref()), &[], [], &PersistenceMode::AsConfigured)
            .map(Setup::into_config)
    }
}

/// As [`Config::load`], from the text of a file.
///
/// ```
/// let config: culex::Config = "listener 8080\nprotocol websockets".parse()?;
/// assert!(config.listeners[0].websocket.is_some());
/// # Ok::<(), culex::ConfigError>(())
/// ```
impl FromStr for Config {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        Setup::parse(text).map(Setup::into_config)
    }
}

/// The `connection` blocks in the text of a file.
impl FromStr for BridgeList {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        text.parse().map(|config: Config| Self::new(config.bridges))
    }
}

impl Setup {
    /// No file reads as an empty one. `ports` are served on loopback if nothing names a listener.
    pub(crate) fn load(
        path: Option<&Path>,
        ports: &[u16],
        environment: impl IntoIterator<Item = (OsString, OsString)>,
        state: &PersistenceMode,
    ) -> Result<Self, ConfigError> {
        let mut script = Script::default();
        if let Some(path) = path {
            script.add_file(path, Depth::Main);
        }
        script.add_environment(environment);
        Self::from_script(&script, ports, state)
    }

    /// Logs the warnings and notices. This is apart from `load`, because the file also says how to
    /// log.
    pub(crate) fn log_remarks(&self) {
        let Remarks { warnings, notices, .. } = &self.remarks;
        let warnings = warnings.iter().map(|remark| (remark, log::Level::Warn));
        let mut all: Vec<_> =
            warnings.chain(notices.iter().map(|remark| (remark, log::Level::Info))).collect();
        all.sort();
        all.dedup();
        for (remark, level) in all {
            log::log!(level, "{remark}");
        }
    }

    fn parse(text: &str) -> Result<Self, ConfigError> {
        let mut script = Script::default();
        script.add_text("text".as_ref(), text, Depth::Main);
        Self::from_script(&script, &[], &PersistenceMode::AsConfigured)
    }

    fn from_script(
        script: &Script,
        ports: &[u16],
        state: &PersistenceMode,
    ) -> Result<Self, ConfigError> {
        let available = memory::available();
        let mut draft = Draft::read(script, available);
        // `memory_limit` changes the defaults that the other lines override, wherever it stands.
        if let Some(limit) = draft.memory_limit {
            draft = Draft::read(script, limit.min(available));
        }
        draft.finish(ports, state)
    }

    fn into_config(self) -> Config {
        if !self.admin.listeners.is_empty() {
            log::warn!("Only the culex program serves `protocol http_api`, so it is left out.");
        }
        self.log_remarks();
        self.config
    }
}

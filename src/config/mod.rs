//! `mosquitto.conf` to typed settings.
//!
//! `syntax` cuts a file into lines. Each line's entry in `keywords` reads its value with one of
//! the `forms` and stores it in a `draft`, which settles what depends on several lines at the end.

mod draft;
mod error;
mod forms;
mod keyword;
mod keywords;
#[cfg(test)]
mod reference;
mod syntax;

use std::path::Path;

use draft::Draft;
pub use error::ConfigError;
use error::Remark;
use syntax::Line;

use crate::logging::Filter;
use crate::server::{Config, memory};

/// MQTT's registered port.
const DEFAULT_PORT: u16 = 1883;

impl Config {
    /// Reads a `mosquitto.conf` file, and logs a warning for whatever in it may surprise.
    ///
    /// The keywords about the process (`user`, `log_type`, `connection_messages`) are checked and
    /// not applied: the user and the logger belong to the program that calls this.
    ///
    /// ```no_run
    /// let config = culex::Config::load("/etc/mosquitto/mosquitto.conf")?;
    /// # Ok::<(), culex::ConfigError>(())
    /// ```
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let setup = Setup::load(Some(path.as_ref()), &[])?;
        setup.log_warnings();
        Ok(setup.config)
    }
}

/// All that a file decides: the server, and the process around it.
#[derive(Debug)]
pub(crate) struct Setup {
    pub(crate) config: Config,
    /// Whether no listener was named, so that only loopback is served.
    pub(crate) local_only: bool,
    pub(crate) user: Option<String>,
    pub(crate) log: Filter,
    warnings: Vec<Remark>,
}

impl Setup {
    /// No file reads as an empty one. `ports` are served on loopback if it names no listener.
    pub(crate) fn load(path: Option<&Path>, ports: &[u16]) -> Result<Self, ConfigError> {
        let lines = path.map(syntax::read).transpose()?.unwrap_or_default();
        Self::from_lines(&lines, ports)
    }

    /// Apart from `load`, because the file also says how to log.
    pub(crate) fn log_warnings(&self) {
        for warning in &self.warnings {
            log::warn!("{warning}");
        }
    }

    fn from_lines(lines: &[Line], ports: &[u16]) -> Result<Self, ConfigError> {
        let available = memory::available();
        let mut draft = Draft::read(lines, available);
        // `memory_limit` changes the defaults that the other lines override, wherever it stands.
        if let Some(limit) = draft.memory_limit {
            draft = Draft::read(lines, limit.min(available));
        }
        draft.finish(ports)
    }
}

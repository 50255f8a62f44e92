//! Where state is kept.

use std::path::PathBuf;

/// What `persistence true`, or Mosquitto's SQLite plugin, asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Persistence {
    /// Mosquitto's own file: `persistence_file` in `persistence_location`.
    pub(crate) database: PathBuf,
    /// The seconds between saves, or the changes if `autosave_on_changes`. Unset, only at exit.
    pub(crate) autosave_interval: Option<usize>,
    pub(crate) autosave_on_changes: bool,
}

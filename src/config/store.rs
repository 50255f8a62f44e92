//! The lines that say whether and where state is kept.

use std::path::{Path, PathBuf};

use super::draft::Draft;
use super::error::Place;
use super::plugin::Kind;
use crate::store::Persistence;

pub(super) struct StoreDraft {
    pub(super) persistence: bool,
    pub(super) location: Option<PathBuf>,
    pub(super) file: PathBuf,
    pub(super) autosave_interval: Option<usize>,
    pub(super) autosave_on_changes: bool,
}

impl Default for StoreDraft {
    fn default() -> Self {
        Self {
            persistence: false,
            location: None,
            file: "mosquitto.db".into(),
            autosave_interval: Some(1800),
            autosave_on_changes: false,
        }
    }
}

impl StoreDraft {
    /// Mosquitto joins the two as text, so even an absolute name lies inside the location.
    fn locate(&self, name: &Path) -> PathBuf {
        match &self.location {
            Some(location) => location.join(name.strip_prefix("/").unwrap_or(name)),
            None => name.into(),
        }
    }
}

impl Draft {
    /// The store, if there is one, with the line that asks for it.
    pub(super) fn finish_store(&mut self) -> Option<(Persistence, Place)> {
        let store = &self.store;
        let mut asked = store.persistence.then(|| self.places["persistence"].clone());
        for plugin in self.plugins.iter().filter(|plugin| plugin.kind == Kind::Sqlite) {
            if let Some(other) = asked.replace(plugin.place.clone()) {
                let cause = format!("persistence is turned on both here and at {other}");
                self.remarks.fault(&plugin.place, cause);
            }
            let default = || store.locate("mosquitto.sqlite3".as_ref());
            let file = plugin.file.clone().unwrap_or_else(default);
            if file.exists() {
                let cause = format!(
                    "culex cannot read the sessions and messages in the SQLite database {file:?}; \
                     move it away to start without them"
                );
                self.remarks.fault(&plugin.place, cause);
            }
        }
        let persistence = Persistence::beside(store.locate(&store.file));
        Some((persistence, asked?))
    }
}

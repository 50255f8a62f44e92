//! Whether and where state is kept, by the file and the command line together.

use std::path::{Path, PathBuf};

use crate::config::draft::{Draft, StoreDraft};
use crate::config::plugin_forms::PluginKind;
use crate::config::setup::PersistenceMode;
use crate::store::Persistence;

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
    /// The store, if there is one.
    pub(super) fn finish_store(
        &mut self,
        state: &PersistenceMode,
        local_only: bool,
    ) -> Option<Persistence> {
        let store = &self.store;
        let beside = Persistence::beside(store.locate(&store.file));
        let persistence = match state {
            PersistenceMode::InMemory => return None,
            PersistenceMode::ByDefault(folder)
                if local_only && !self.positions.contains_key("persistence") =>
            {
                if store.location.is_some() { beside } else { Persistence::new(folder) }
            }
            _ => self.asks_for_store().then_some(beside)?,
        };
        Some(Persistence { sync: self.store.sync, ..persistence })
    }

    fn asks_for_store(&mut self) -> bool {
        let store = &self.store;
        let mut asked = store.persistence.then(|| self.positions["persistence"].clone());
        for plugin in self.plugins.iter().filter(|plugin| plugin.kind == PluginKind::Sqlite) {
            if let Some(other) = asked.replace(plugin.position.clone()) {
                let cause = format!("persistence is turned on both here and at {other}");
                self.remarks.fault(&plugin.position, cause);
            }
            // The plugin ignores its own option if there is a location, so either may hold data.
            let files = [plugin.file.clone(), Some(store.locate("mosquitto.sqlite3".as_ref()))];
            if let Some(file) = files.iter().flatten().find(|file| file.exists()) {
                let cause = format!(
                    "culex cannot read the SQLite database {file:?}; convert it with \
                     sqlite-to-mosquitto-db.py, which comes with culex, and then move it away"
                );
                self.remarks.fault(&plugin.position, cause);
            }
        }
        asked.is_some() || self.positions.contains_key("cluster_engine")
    }
}

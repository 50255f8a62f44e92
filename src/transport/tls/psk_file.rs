//! Mosquitto's `psk_file`: one `IDENTITY:KEY` a line, with the key in hexadecimal.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs;
use std::path::Path;

use log::warn;

use super::error::FileError;
use crate::lines;
use crate::transport::{PreSharedKey, PskError};

/// The keys of a listener's clients, by identity.
#[derive(Hash)]
pub(super) struct PskFile(BTreeMap<Box<[u8]>, PreSharedKey>);

impl PskFile {
    /// No message quotes a line, since on a mangled one any part may be the key. As in Mosquitto,
    /// a bad key is an error, and a bad identity costs only its own line.
    pub(super) fn read(path: &Path) -> Result<Self, FileError> {
        let (bytes, mut keys) = (fs::read(path)?, BTreeMap::new());
        for line in lines::split(&bytes)? {
            let Some(content) = line.content() else { continue };
            let warn = |cause: &str| warn!("{}:{}: {cause}", path.display(), line.number);
            let Ok(content) = str::from_utf8(content) else {
                warn("the line is not UTF-8, and is skipped");
                continue;
            };
            // A key has no colon, and an identity may be a MAC address.
            let entry = content.rsplit_once(':').map(|(name, key)| (name.trim(), key.trim()));
            let Some((identity, key)) = entry.filter(|(_, key)| !key.is_empty()) else {
                warn("the line is not IDENTITY:KEY, and is skipped");
                continue;
            };
            match (PreSharedKey::new(identity, key), keys.entry(identity.as_bytes().into())) {
                (Ok(key), Entry::Vacant(place)) => _ = place.insert(key),
                (Ok(_), _) => warn("an earlier line has the same identity, so this one is skipped"),
                (Err(error @ PskError::Identity), _) => {
                    warn(&format!("{error}, so the line is skipped"));
                }
                (Err(error), _) => return Err(line.fault(error.to_string()).into()),
            }
        }
        Ok(Self(keys))
    }

    pub(super) fn of(key: PreSharedKey) -> Self {
        Self([(key.identity().as_bytes().into(), key)].into())
    }

    pub(super) fn get(&self, identity: &[u8]) -> Option<&PreSharedKey> {
        self.0.get(identity)
    }
}

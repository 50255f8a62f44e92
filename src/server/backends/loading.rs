//! Reading a backend's files, and finding the backend that was made from the same before.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use sha2::{Digest, Sha256};

use crate::server::StartError;

/// What a keyword's file held. Without a file, there is only the keyword.
pub(super) struct KeywordFile {
    keyword: &'static str,
    file: Option<(PathBuf, Vec<u8>)>,
}

/// Tells one content of a file from another, without keeping a secret in it.
pub(super) type Fingerprint = Option<[u8; 32]>;

impl KeywordFile {
    pub(super) fn read(keyword: &'static str, path: Option<&Path>) -> Result<Self, StartError> {
        let read = |path: &Path| match std::fs::read(path) {
            Ok(bytes) => Ok((path.into(), bytes)),
            Err(source) => Err(StartError::Unreadable { keyword, path: path.into(), source }),
        };
        Ok(Self { keyword, file: path.map(read).transpose()? })
    }

    pub(super) fn bytes(&self) -> Option<&[u8]> {
        self.file.as_ref().map(|(_, bytes)| &**bytes)
    }

    pub(super) fn fingerprint(&self) -> Fingerprint {
        self.bytes().map(|bytes| Sha256::digest(bytes).into())
    }

    /// The file's contents, or the default if there is no file.
    pub(super) fn parse<T: Default, E: Display>(
        &self,
        parse: impl FnOnce(&[u8]) -> Result<T, E>,
    ) -> Result<T, StartError> {
        self.bytes().map_or_else(|| Ok(T::default()), parse).map_err(|cause| self.fault(cause))
    }

    pub(super) fn fault(&self, cause: impl Display) -> StartError {
        let fault = match &self.file {
            Some((path, _)) => format!("{} {}: {cause}", self.keyword, path.display()),
            None => format!("{}: {cause}", self.keyword),
        };
        StartError::Invalid { faults: vec![fault] }
    }
}

/// Things by what they were made from, for as long as somebody else keeps them.
pub(super) struct InUse<K, T>(Vec<(K, Weak<T>)>);

impl<K: PartialEq, T> InUse<K, T> {
    pub(super) fn get_or_make(
        &mut self,
        key: K,
        make: impl FnOnce() -> Result<T, StartError>,
    ) -> Result<Arc<T>, StartError> {
        self.0.retain(|(_, it)| it.strong_count() > 0);
        if let Some(found) = self.0.iter().filter(|it| it.0 == key).find_map(|it| it.1.upgrade()) {
            return Ok(found);
        }
        let made = Arc::new(make()?);
        self.0.push((key, Arc::downgrade(&made)));
        Ok(made)
    }
}

impl<K, T> Default for InUse<K, T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

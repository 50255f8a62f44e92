//! `pid_file`.

use std::path::{Path, PathBuf};
use std::{fs, process};

use super::Error;

/// The file exists for as long as this does.
pub(super) struct PidFile(PathBuf);

impl PidFile {
    pub(super) fn write(path: &Path) -> Result<Self, Error> {
        match fs::write(path, process::id().to_string()) {
            Ok(()) => Ok(Self(path.into())),
            Err(source) => {
                Err(Error::Unwritable { keyword: "pid_file", path: path.into(), source })
            }
        }
    }
}

impl Drop for PidFile {
    /// A successor may have written the file since the ports were closed.
    fn drop(&mut self) {
        if fs::read_to_string(&self.0).is_ok_and(|pid| pid == process::id().to_string()) {
            _ = fs::remove_file(&self.0);
        }
    }
}

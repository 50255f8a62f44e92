//! A password file on disk: locked while it is edited, and replaced whole wherever that is
//! possible.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use super::Error;
use crate::replace;
use crate::store::sync;

/// An open file, which no other `culex passwd` is editing.
pub(super) struct PasswordFile<'a> {
    path: &'a Path,
    file: File,
    metadata: Metadata,
}

impl<'a> PasswordFile<'a> {
    pub(super) fn open(path: &'a Path) -> Result<Self, Error> {
        Self::lock(path, File::options().read(true).write(true))
    }

    /// Opens the file for [`replace`](Self::replace) alone. A new file can be read only by its
    /// owner.
    pub(super) fn create(path: &'a Path) -> Result<Self, Error> {
        Self::lock(path, File::options().write(true).create(true).mode(0o600))
    }

    fn lock(path: &'a Path, options: &OpenOptions) -> Result<Self, Error> {
        let attempt = || loop {
            let file = options.open(path)?;
            // Where the file system has no locks, edits are no less safe than Mosquitto's.
            let _ = file.lock();
            let (metadata, current) = (file.metadata()?, fs::metadata(path)?);
            // Whoever had the lock may have replaced the file.
            if !metadata.is_file()
                || (metadata.dev(), metadata.ino()) == (current.dev(), current.ino())
            {
                return Ok(Self { path, file, metadata });
            }
        };
        attempt().map_err(|error| Error::Open(path.into(), error))
    }

    pub(super) fn read(&mut self) -> Result<Vec<u8>, Error> {
        let mut contents = Vec::new();
        match (&self.file).take(self.metadata.len()).read_to_end(&mut contents) {
            Ok(_) => Ok(contents),
            Err(error) => Err(Error::Open(self.path.into(), error)),
        }
    }

    /// Gives the file new contents, and keeps its owner, mode, attributes and links.
    pub(super) fn replace(self, contents: &[u8]) -> Result<(), Error> {
        let outcome = if !self.metadata.is_file() {
            (&self.file).write_all(contents)
        } else if self.metadata.nlink() > 1 {
            self.overwrite(contents)
        } else {
            // The file may be a mount point, or be ours to write in a folder or under an owner
            // that is not.
            self.rename_over(contents).or_else(|error| match error.kind() {
                ErrorKind::ResourceBusy
                | ErrorKind::CrossesDevices
                | ErrorKind::PermissionDenied
                | ErrorKind::ReadOnlyFilesystem
                | ErrorKind::InvalidInput
                | ErrorKind::Unsupported => self.overwrite(contents),
                _ => Err(error),
            })
        };
        outcome.map_err(|error| Error::Write(self.path.into(), error))
    }

    fn rename_over(&self, contents: &[u8]) -> io::Result<()> {
        let folder = replace::by_rename(self.path, Some(&self.file), contents)?;
        // The file is replaced. An error now would have it overwritten, or the change reported as
        // failed.
        let _ = sync::folder(&folder);
        Ok(())
    }

    fn overwrite(&self, contents: &[u8]) -> io::Result<()> {
        // What needs new space goes first, so that a full disk leaves the old lines whole.
        let old_len = self.metadata.len();
        let (head, tail) = contents.split_at(contents.len().min(old_len as usize));
        self.file.write_all_at(tail, old_len).inspect_err(|_| _ = self.file.set_len(old_len))?;
        self.file.write_all_at(head, 0)?;
        self.file.set_len(contents.len() as u64)?;
        sync::all(&self.file)
    }
}

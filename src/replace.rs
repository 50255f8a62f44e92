//! Replacing a file, so that a crash leaves either the old one or the new.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{self, Path};

use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fsetxattr};

use crate::store::sync;

/// The most that Linux gives for a list of extended attributes, or for one value.
const MAX_ATTRIBUTE_LEN: usize = 64 * 1024;

/// Gives the file that `path` leads to new contents, with the owner, mode and attributes of
/// `model`. With no model, only its owner can read it. Returns the folder, which the caller must
/// sync.
pub(crate) fn by_rename(path: &Path, model: Option<&File>, contents: &[u8]) -> io::Result<File> {
    let target = path.canonicalize().or_else(|_| path::absolute(path))?;
    let folder = target.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let mut new = tempfile::Builder::new().prefix(".culex").tempfile_in(folder)?;
    if let Some(model) = model {
        let metadata = model.metadata()?;
        let (own, owner) = (new.as_file().metadata()?, (metadata.uid(), metadata.gid()));
        // A sandbox may forbid the call even where it would change nothing.
        if (own.uid(), own.gid()) != owner {
            fchown(&new, Some(owner.0), Some(owner.1))?;
        }
        copy_attributes(model, new.as_file())?;
        new.as_file().set_permissions(metadata.permissions())?;
    }
    new.write_all(contents)?;
    sync::all(new.as_file())?;
    let folder = File::open(folder)?;
    new.persist(&target)?;
    Ok(folder)
}

/// Copies the extended attributes. Access lists and security labels are among them, and the broker
/// may depend on either.
fn copy_attributes(from: &File, to: &File) -> io::Result<()> {
    let (mut names, mut value) = (vec![0_u8; MAX_ATTRIBUTE_LEN], vec![0_u8; MAX_ATTRIBUTE_LEN]);
    // Listing fails where the file system has no extended attributes.
    let length = flistxattr(from, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        let name = OsStr::from_bytes(name);
        let length = fgetxattr(from, name, &mut value[..])?;
        fsetxattr(to, name, &value[..length], XattrFlags::empty())?;
    }
    Ok(())
}

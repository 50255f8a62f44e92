//! Which file holds the users, and why it may be of no use.

use std::io;
use std::path::{Path, PathBuf};

use crate::lines::LineError;

/// The name under which a backup of a cluster has its users.
pub(crate) const USERS_IN_BACKUP: &str = "users.json";

/// A file of users, groups and roles, in the format of Mosquitto's dynamic-security plugin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsersFile {
    path: PathBuf,
    pub(super) first_users: FirstUsers,
}

/// What a file that does not exist yet is given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum FirstUsers {
    Nobody,
    /// What the plugin gives it, perhaps with the administrator's password from this file.
    AsMosquitto(Option<PathBuf>),
}

/// Why a [`UsersFile`] cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message is the documentation")]
pub enum FileError {
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("cannot write {}: {source}", path.display())]
    Write { path: PathBuf, source: io::Error },
    #[error("{}:{}: {}", path.display(), fault.line, fault.cause)]
    Invalid { path: PathBuf, fault: LineError },
    #[error("cannot make {}: {cause}", path.display())]
    Create { path: PathBuf, cause: String },
    #[error("the cluster's users cannot be read: {0}")]
    Replicated(String),
    #[error("this node is not the cluster's owner")]
    NotOwner,
    #[error(
        "this node has ceased to be the cluster's owner, so the change may have been made or not"
    )]
    Unconfirmed,
}

impl UsersFile {
    /// The file at this path. If there is none, it is made with no users.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), first_users: FirstUsers::Nobody }
    }

    /// The file as Mosquitto's plugin has it, where a new one has an administrator.
    pub(crate) fn of_plugin(path: PathBuf, password_init_file: Option<PathBuf>) -> Self {
        Self { path, first_users: FirstUsers::AsMosquitto(password_init_file) }
    }

    /// Where the file is.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

//! Where the thread of the user database keeps it.

use std::time::Instant;

use super::settings::FileError;
use crate::access::users::{Edit, UserUpdate, Users};

/// A file, or a cluster's journal. Each call may block.
pub(crate) trait Storage: Send {
    /// Whether somebody else has changed the users since they were last read or saved.
    fn was_edited(&self) -> bool;

    /// Reads the users again.
    fn read(&mut self) -> Result<Users, FileError>;

    /// The update from these users, which were the last to be read or saved, to those that are
    /// there now.
    fn reread(&mut self, _: Users) -> Result<UserUpdate, FileError> {
        self.read().map(UserUpdate::of_all)
    }

    /// Makes an edit's changes durable.
    fn save(&mut self, edit: &Edit) -> Result<(), FileError>;

    /// When [`fold`](Self::fold) should be called.
    fn fold_due(&self) -> Option<Instant>;

    /// Writes the whole database.
    fn fold(&mut self, users: &Users);
}

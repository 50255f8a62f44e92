//! The database in a cluster's journal, as the same JSON that a file and its changes have.
//!
//! A node's own file is read only while the cluster has no users at all, and is never written
//! again.

use std::sync::Arc;
use std::time::Instant;

use log::{info, warn};
use rpds::VectorSync;

use super::file::OpenFile;
use super::format::{self, Extent};
use super::service::{Host, UserService};
use super::settings::{FileError, FirstUsers, UsersFile};
use super::storage::Storage;
use crate::access::users::{Edit, UserUpdate, Users};

/// One version of the database, or the step to it from the version before.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Document {
    /// All the users, groups and roles.
    Whole(Arc<str>),
    /// The entries that have changed.
    Changes(Arc<str>),
}

/// A whole database and the changes since. A clone shares them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Documents(VectorSync<Document>);

/// A cluster's journal, as the thread of the user database needs it.
pub(crate) trait UserJournal: Send + 'static {
    /// The epoch, while this node is the owner of the journal, and the latest users that it knows.
    fn current(&self) -> (Option<u64>, Documents);

    /// Blocks until a document is durable, or the epoch is over. Returns which it was.
    fn append(&self, epoch: u64, document: Document) -> bool;
}

struct Replicated<J> {
    journal: J,
    file: UsersFile,
    /// The epoch in which the users were last read, if this node was then the owner.
    epoch: Option<u64>,
    /// The documents as they were last read.
    seen: Documents,
    /// Whether the journal has a whole database, to which changes can be added.
    has_whole: bool,
    /// When the users were taken from the file, if the journal does not have them yet.
    adopted: Option<Instant>,
    /// Whether the file has been compared with the cluster's users.
    has_compared: bool,
}

impl Document {
    pub(crate) fn of(users: &Users) -> Self {
        Self::Whole(format::write_whole(users).into())
    }

    /// The JSON.
    pub fn text(&self) -> &str {
        let (Self::Whole(text) | Self::Changes(text)) = self;
        text
    }
}

impl Documents {
    /// Adds the next document.
    pub fn push(&mut self, document: Document) {
        if matches!(document, Document::Whole(_)) {
            *self = Self::default();
        }
        self.0.push_back_mut(document);
    }

    /// The same database as one document, if there is a database.
    pub fn fold(&self) -> Result<Option<Document>, FileError> {
        match self.0.len() {
            0 | 1 => Ok(self.0.first().cloned()),
            _ => self.to_users().map(|users| Some(Document::of(&users))),
        }
    }

    /// Whether these are the very same documents. That takes no look at their text.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.0.len() == other.0.len() && (self.0.is_empty() || self.continues(other))
    }

    /// Whether these are the documents of `earlier`, and perhaps more.
    fn continues(&self, earlier: &Self) -> bool {
        let starts = self.0.first().zip(earlier.0.first());
        starts.is_some_and(|(one, other)| std::ptr::eq(one.text(), other.text()))
            && self.0.len() >= earlier.0.len()
    }

    fn to_users(&self) -> Result<Users, FileError> {
        self.apply_from(0, Edit::default()).map(|edit| edit.to_users())
    }

    fn apply_from(&self, first: usize, mut edit: Edit) -> Result<Edit, FileError> {
        for document in (first..).map_while(|at| self.0.get(at)) {
            let extent = match document {
                Document::Whole(_) => Extent::Whole,
                Document::Changes(_) => Extent::Changes,
            };
            format::Document::parse(document.text())
                .and_then(|parsed| parsed.apply(&mut edit, extent))
                .map_err(|fault| FileError::Replicated(fault.cause))?;
        }
        Ok(edit)
    }
}

impl UserService {
    /// Starts the thread for a node of a cluster. It can change the users only while the node owns them.
    pub(crate) fn replicated(
        file: &UsersFile,
        journal: impl UserJournal,
        host: impl Host,
    ) -> Result<Self, FileError> {
        file.check()?;
        let mut storage = Replicated {
            journal,
            file: file.clone(),
            epoch: None,
            seen: Documents::default(),
            has_whole: false,
            adopted: None,
            has_compared: false,
        };
        let users = storage.read()?;
        Self::start(file, Box::new(storage), users, host)
    }
}

impl<J: UserJournal> Replicated<J> {
    /// What a cluster with no users starts from. A node with none of its own leaves the choice to
    /// a later owner.
    fn first_users(&mut self) -> Result<Users, FileError> {
        let users = match self.file.read()? {
            Some(users) => users,
            None if self.file.first_users == FirstUsers::Nobody => {
                return super::first::users(&self.file);
            }
            None => OpenFile::open(&self.file)?.1,
        };
        self.adopted = Some(Instant::now());
        Ok(users)
    }

    fn warn_if_file_has_more(&self, users: &Users) {
        let Ok(Some(own)) = self.file.read() else { return };
        if let count @ 1.. = own.users().filter(|(name, _)| users.user(name).is_none()).count() {
            warn!(
                "{} has {count} users that the cluster does not have. A cluster reads that file \
                 only while it has no users of its own, so add them with `culex ctl users`, or \
                 remove the file.",
                self.file.path().display()
            );
        }
    }

    fn append(&mut self, document: Document) -> Result<(), FileError> {
        let epoch = self.epoch.ok_or(FileError::NotOwner)?;
        self.adopted = None;
        if !self.journal.append(epoch, document) {
            return Err(FileError::Unconfirmed);
        }
        self.has_whole = true;
        Ok(())
    }
}

impl<J: UserJournal> Storage for Replicated<J> {
    fn was_edited(&self) -> bool {
        let (epoch, documents) = self.journal.current();
        epoch != self.epoch || epoch.is_none() && !documents.is(&self.seen)
    }

    fn reread(&mut self, users: Users) -> Result<UserUpdate, FileError> {
        let (epoch, documents) = self.journal.current();
        if epoch.or(self.epoch).is_some() || !documents.continues(&self.seen) {
            return self.read().map(UserUpdate::of_all);
        }
        let edit = documents.apply_from(self.seen.0.len(), Edit::new(users))?;
        self.seen = documents;
        Ok(edit.finish())
    }

    fn read(&mut self) -> Result<Users, FileError> {
        (self.epoch, self.adopted, self.seen) = Default::default();
        let (epoch, documents) = self.journal.current();
        let Some(epoch) = epoch else {
            return documents.to_users().inspect(|_| self.seen = documents);
        };
        self.has_whole = !documents.0.is_empty();
        let users = if self.has_whole { documents.to_users()? } else { self.first_users()? };
        if self.has_whole && !std::mem::replace(&mut self.has_compared, true) {
            self.warn_if_file_has_more(&users);
        }
        self.epoch = Some(epoch);
        Ok(users)
    }

    fn save(&mut self, edit: &Edit) -> Result<(), FileError> {
        match edit.changes() {
            changes if changes.is_empty() => Ok(()),
            _ if !self.has_whole => self.append(Document::of(edit)),
            changes => self.append(Document::Changes(format::write_changes(edit, &changes).into())),
        }
    }

    fn fold_due(&self) -> Option<Instant> {
        self.adopted
    }

    fn fold(&mut self, users: &Users) {
        if self.adopted.is_some() && self.append(Document::of(users)).is_ok() {
            info!("The cluster has taken its first users from {}.", self.file.path().display());
        }
    }
}

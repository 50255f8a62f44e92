//! The database on disk: Mosquitto's JSON file, and beside it the changes that it still lacks.
//!
//! A small database is written whole for each change. In a large one a change is appended to
//! `FILE.changes`, which is folded into the file within [`FOLD_DELAY`] and at a stop. Each line there
//! has the `changeIndex` that it leads to, so one that the file already has is never applied again.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};
use std::time::{Duration, Instant};

use log::{info, warn};

use super::first;
use super::format::{self, Document, Extent};
use super::settings::{FileError, UsersFile};
use super::storage::Storage;
use crate::access::users::{Changed, Edit, Users};
use crate::lines::{LineError, check_unique_keys, without_byte_order_mark};
use crate::replace;
use crate::store::sync;

/// Writing this many entries takes about as long as the sync that follows.
const SMALL: usize = 1000;
const FOLD_DELAY: Duration = Duration::from_secs(30);

impl UsersFile {
    /// Reads the file if it exists, and writes nothing.
    pub(crate) fn check(&self) -> Result<(), FileError> {
        self.read().map(drop)
    }

    /// The users, if the file exists. Nothing is written.
    pub(crate) fn read(&self) -> Result<Option<Users>, FileError> {
        self.path().exists().then(|| OpenFile::new(self).read_files()).transpose()
    }
}

/// A [`UsersFile`] that this broker keeps up to date.
pub(super) struct OpenFile {
    path: PathBuf,
    changes_path: PathBuf,
    /// The file as it was last read or written, by which another program's edit shows.
    stamp: Option<Stamp>,
    /// The `changeIndex` that the file then had.
    change_index: u64,
    /// The changes that the file lacks, if there are any.
    pending: Option<Pending>,
}

struct Pending {
    /// `None` if nothing more may be appended, since the last line may be torn.
    file: Option<File>,
    due: Instant,
}

/// A file's identity, size and time of change.
#[derive(PartialEq)]
struct Stamp(u64, u64, i64, i64);

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        Some(Self(file.ino(), file.len(), file.mtime(), file.mtime_nsec()))
    }
}

impl OpenFile {
    fn new(settings: &UsersFile) -> Self {
        let path = settings.path().to_owned();
        let changes_path = path.with_added_extension("changes");
        Self { path, changes_path, stamp: None, change_index: 0, pending: None }
    }

    /// Reads the file, after making it if there is none.
    pub(super) fn open(settings: &UsersFile) -> Result<(Self, Users), FileError> {
        let mut file = Self::new(settings);
        // Changes without their file are a database that is damaged, and not a new one.
        if fs::metadata(&file.path).is_err_and(|error| error.kind() == ErrorKind::NotFound)
            && !file.changes_path.exists()
        {
            file.write_whole(&first::users(settings)?)?;
        }
        let users = file.read_files()?;
        Ok((file, users))
    }

    /// Reads the file and the changes that it lacks.
    fn read_files(&mut self) -> Result<Users, FileError> {
        let stamp = Stamp::of(&self.path);
        let text = fs::read_to_string(&self.path)
            .map_err(|source| FileError::Read { path: self.path.clone(), source })?;
        let (path, is_first) = (self.path.display(), self.stamp.is_none());
        let invalid = |fault| FileError::Invalid { path: self.path.clone(), fault };
        let text = match without_byte_order_mark(&text) {
            // Mosquitto starts from an empty file. Later, one is only half of another's write.
            text if text.trim().is_empty() && is_first && !self.changes_path.exists() => "{}",
            text => text,
        };
        check_unique_keys(text).map_err(invalid)?;
        let (document, mut edit) = (Document::parse(text).map_err(invalid)?, Edit::default());
        document.apply(&mut edit, Extent::Whole).map_err(invalid)?;
        document.into_warnings().iter().for_each(|it| warn!("{path}:{}: {}.", it.line, it.cause));
        let (change_index, mut edit) = (edit.change_index(), Edit::new(edit.to_users()));
        match fs::read(&self.changes_path) {
            Err(error) if error.kind() == ErrorKind::NotFound => self.pending = None,
            Err(source) => return Err(FileError::Read { path: self.changes_path.clone(), source }),
            Ok(changes) => {
                replay(&changes, &mut edit).map_err(|fault| FileError::Invalid {
                    path: self.changes_path.clone(),
                    fault,
                })?;
                self.pending = Some(Pending { file: None, due: Instant::now() });
            }
        }
        if let Some(count @ 1..) = self.change_index.checked_sub(change_index) {
            warn!("{path} has been replaced by an older copy, which undoes {count} changes.");
        }
        if !is_first && let Some(names) = names(&edit.changes()) {
            warn!("Changes that {path} did not have yet take the place of any edit to {names}.");
        }
        (self.stamp, self.change_index) = (stamp, change_index);
        Ok(edit.to_users())
    }
}

impl Storage for OpenFile {
    fn read(&mut self) -> Result<Users, FileError> {
        self.read_files()
            .inspect(|_| info!("The file of users has been edited, and is read again."))
    }

    fn was_edited(&self) -> bool {
        Stamp::of(&self.path).is_some_and(|stamp| Some(stamp) != self.stamp)
    }

    fn save(&mut self, edit: &Edit) -> Result<(), FileError> {
        let changes = edit.changes();
        if changes.is_empty() {
            return Ok(());
        }
        let entries = edit.users().len() + edit.groups().len() + edit.roles().len();
        let can_append = self.pending.as_ref().is_none_or(|pending| pending.file.is_some());
        if entries <= SMALL || changes.len() > entries / 4 || !can_append || !self.path.exists() {
            return self.write_whole(edit);
        }
        self.append(&format::write_changes(edit, &changes))
            .map_err(|source| FileError::Write { path: self.changes_path.clone(), source })
    }

    fn fold_due(&self) -> Option<Instant> {
        self.pending.as_ref().map(|pending| pending.due)
    }

    /// Puts the changes into the file, unless that would undo an edit that has not been read.
    fn fold(&mut self, users: &Users) {
        let Some(pending) = &mut self.pending else { return };
        pending.due = Instant::now() + FOLD_DELAY;
        if !self.was_edited()
            && let Err(error) = self.write_whole(users)
        {
            warn!(
                "The latest changes to the users stay in {}: {error}.",
                self.changes_path.display()
            );
        }
    }
}

impl OpenFile {
    fn append(&mut self, line: &str) -> io::Result<()> {
        let due = Instant::now() + FOLD_DELAY;
        let pending = self.pending.get_or_insert(Pending { file: None, due });
        let mut file = match pending.file.take() {
            Some(file) => file,
            None => create(&self.changes_path)?,
        };
        let len = file.metadata()?.len();
        // A change that is reported as failed must not come about at the next start.
        (file.write_all(line.as_bytes()).and_then(|()| sync::data(&file)))
            .inspect_err(|_| _ = file.set_len(len))?;
        pending.file = Some(file);
        Ok(())
    }

    fn write_whole(&mut self, users: &Users) -> Result<(), FileError> {
        let (text, old) = (format::write_whole(users), File::open(&self.path).ok());
        let replace = |model| replace::by_rename(&self.path, model, text.as_bytes());
        // A file that belongs to another user becomes this one's, as it would under Mosquitto.
        let replaced = replace(old.as_ref()).or_else(|error| match error.kind() {
            ErrorKind::PermissionDenied | ErrorKind::InvalidInput => replace(None),
            _ => Err(error),
        });
        let unwritable = |source| FileError::Write { path: self.path.clone(), source };
        let folder = replaced.map_err(unwritable)?;
        (self.stamp, self.change_index) = (Stamp::of(&self.path), users.change_index());
        if let Err(error) = sync::folder(&folder) {
            // The change is reported as failed, so a fold must put the version before it back.
            self.pending = Some(Pending { file: None, due: Instant::now() });
            return Err(unwritable(error));
        }
        if self.pending.take().is_some() {
            // The file now has every line of the changes, which do no harm if they stay.
            _ = fs::remove_file(&self.changes_path);
        }
        Ok(())
    }
}

/// The first few names among the changes, if there are any.
fn names(changes: &BTreeSet<&Changed>) -> Option<String> {
    let mut names = changes.iter().filter_map(|change| match change {
        Changed::User(name) | Changed::Group(name) | Changed::Role(name) => Some(name.as_str()),
        Changed::AnonymousGroup | Changed::Defaults => None,
    });
    let first = names.by_ref().take(10).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => (!first.is_empty()).then_some(first),
        more => Some(format!("{first} and {more} more")),
    }
}

/// Makes an empty file whose name is durable.
fn create(path: &Path) -> io::Result<File> {
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    let path = path::absolute(path)?;
    sync::folder(&File::open(path.parent().unwrap_or(&path))?)?;
    Ok(file)
}

/// Applies the lines that are newer than the database. The last may be torn, in which case its
/// change was never confirmed.
fn replay(changes: &[u8], edit: &mut Edit) -> Result<(), LineError> {
    let mut lines = changes.split_inclusive(|&byte| byte == b'\n').zip(1..).peekable();
    while let Some((text, line)) = lines.next() {
        let text = String::from_utf8_lossy(text);
        let outcome = match Document::parse(&text) {
            Ok(document) if document.change_index() <= edit.change_index() => Ok(()),
            Ok(document) => document.apply(edit, Extent::Changes),
            Err(_) if lines.peek().is_none() => Ok(()),
            Err(fault) => Err(fault),
        };
        outcome.map_err(|fault| LineError { line, ..fault })?;
    }
    Ok(())
}

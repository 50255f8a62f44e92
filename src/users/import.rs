//! Adding a list of users, whole or not at all.
//!
//! Reading and hashing take seconds for a long list, so they are steps of their own. Only the last
//! step runs on the service's thread, where it keeps other changes waiting.

use std::collections::HashMap;
use std::fmt;

use serde::Serialize;

use super::csv::{self, Row};
use super::devices::{NewPassword, NewUser, UserError, check_password};
use crate::access::users::{Edit, Users};
use crate::lines::LineError;

const MAX_ROWS: usize = 100_000;
/// How many bad rows are named. The rest are counted.
const MAX_NAMED: usize = 100;

/// Rows that have all been found valid.
pub(crate) struct Import {
    /// Each user with its line, and with its password if the list has one.
    rows: Vec<(usize, NewUser, Option<String>)>,
    ignored_columns: Vec<String>,
}

/// An [`Import`] in which each user has its password.
pub(crate) struct HashedImport {
    users: Vec<(usize, NewUser, NewPassword)>,
    outcome: Imported,
}

/// What an import has done.
#[derive(Serialize)]
pub(crate) struct Imported {
    added: usize,
    /// The passwords that were made, in CSV. Those that came with the list are not repeated.
    passwords: String,
    ignored_columns: Vec<String>,
}

#[derive(Default)]
struct BadRows {
    named: Vec<LineError>,
    count: usize,
}

impl Import {
    /// Reads a CSV file, and checks it against the users that there are.
    pub(crate) fn read(bytes: &[u8], users: &Users) -> Result<Self, UserError> {
        let (mut rows, mut lines, mut bad) = (Vec::new(), HashMap::new(), BadRows::default());
        let mut check = |line: usize, Row { form, password }| {
            let user = NewUser::new(form)?;
            let first = *lines.entry(user.name().to_owned()).or_insert(line);
            if first != line {
                return Err(UserError::Invalid(format!("{} is on line {first} too", user.name())));
            }
            user.check(users)?;
            password.as_deref().map_or(Ok(()), check_password)?;
            Ok((line, user, password))
        };
        let whole = csv::read(bytes, |line, row| {
            if rows.len() + bad.count == MAX_ROWS {
                let cause = format!("a file can have at most {MAX_ROWS} users; split it here");
                return Err(LineError { line, cause });
            }
            match row.map_err(UserError::Invalid).and_then(|row| check(line, row)) {
                Ok(row) => rows.push(row),
                Err(error) => bad.add(line, error),
            }
            Ok(())
        });
        let ignored_columns = whole.unwrap_or_else(|LineError { line, cause }| {
            bad.add(line, cause);
            Vec::new()
        });
        bad.finish()?;
        match rows.is_empty() {
            true => Err(UserError::Invalid("the file lists no user".into())),
            false => Ok(Self { rows, ignored_columns }),
        }
    }

    /// Makes the passwords that are missing, and hashes them all. It gives up with `None` once the
    /// result is no longer wanted.
    pub(crate) fn hash(
        self,
        is_wanted: impl Fn() -> bool,
    ) -> Result<Option<HashedImport>, UserError> {
        let (mut users, mut made) = (Vec::with_capacity(self.rows.len()), Vec::new());
        for (line, user, given) in self.rows {
            if !is_wanted() {
                return Ok(None);
            }
            made.extend(given.is_none().then_some(users.len()));
            users.push((line, user, given.map_or_else(NewPassword::random, NewPassword::chosen)?));
        }
        let made = made.into_iter().map(|at| (users[at].1.name(), users[at].2.expose()));
        let passwords = csv::write_passwords(&made.collect::<Vec<_>>())?;
        let outcome =
            Imported { added: users.len(), passwords, ignored_columns: self.ignored_columns };
        Ok(Some(HashedImport { users, outcome }))
    }
}

impl HashedImport {
    /// Adds the users. They are checked again, since the database may have changed meanwhile. After
    /// an error, the caller must take the edit back.
    pub(crate) fn apply(self, edit: &mut Edit) -> Result<Imported, UserError> {
        let mut bad = BadRows::default();
        for (line, user, password) in self.users {
            if let Err(error) = user.insert(edit, &password) {
                bad.add(line, error);
            }
        }
        bad.finish()?;
        edit.note(format!("An administrator has imported {} users.", self.outcome.added));
        Ok(self.outcome)
    }
}

impl BadRows {
    fn add(&mut self, line: usize, cause: impl fmt::Display) {
        self.count += 1;
        if self.named.len() < MAX_NAMED {
            self.named.push(LineError { line, cause: cause.to_string() });
        }
    }

    /// An error with a line for each bad row, if there is any.
    fn finish(self) -> Result<(), UserError> {
        if self.count == 0 {
            return Ok(());
        }
        let mut lines = vec!["nothing was imported:".to_owned()];
        lines.extend(self.named.iter().map(|it| format!("line {}: {}", it.line, it.cause)));
        let unnamed = self.count - self.named.len();
        lines.extend((unnamed > 0).then(|| format!("and {unnamed} more")));
        Err(UserError::Invalid(lines.join("\n")))
    }
}

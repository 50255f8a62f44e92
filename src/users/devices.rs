//! What an operator does to one user in one step: add it, rotate its password, or revoke it.

use std::io;
use std::sync::Arc;

use serde::Deserialize;

use super::confinement::{Confinement, UserKind};
use super::password;
use super::service::ChangeError;
use crate::access::PasswordHash;
use crate::access::users::{Changed, Description, Edit, OldPassword, Ranking, User, Users};
use crate::text;

/// The longest name, client id or password, in bytes.
const MAX_NAME_LEN: usize = 256;
const MAX_DESCRIPTION_LEN: usize = 1024;
/// The most groups, and the most roles, that a user can start with.
const MAX_RANKED: usize = 32;
const MAX_OVERLAP_DAYS: u64 = 366;

/// Why the users were left as they are.
#[derive(Debug, thiserror::Error)]
pub(crate) enum UserError {
    #[error("{0}")]
    Invalid(String),
    #[error("there is no user of that name")]
    Absent,
    #[error("there is a user named {0} already")]
    Exists(String),
    #[error(
        "the last rotation's overlap has not ended, and only one earlier password can stay in \
         use. Say which to keep: the old one, or the current one"
    )]
    Overlapping,
    #[error("cannot make a password: {0}")]
    Password(#[from] io::Error),
    #[error(transparent)]
    Change(#[from] ChangeError),
}

/// A user as an operator asks for it.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct UserForm {
    pub(super) name: String,
    #[serde(default)]
    pub(super) kind: UserKind,
    pub(super) filter: Option<String>,
    pub(super) client_id: Option<String>,
    pub(super) description: Option<String>,
    #[serde(default)]
    pub(super) groups: Vec<String>,
    #[serde(default)]
    pub(super) roles: Vec<String>,
}

/// A valid user that is not in the database yet.
pub(crate) struct NewUser {
    name: String,
    user: User,
    confinement: Option<Confinement>,
}

/// A password, and the hash that is all that will be kept of it. The type has no `Debug`, so that
/// the password cannot slip into the log.
pub(crate) struct NewPassword {
    text: String,
    hash: Arc<PasswordHash>,
}

/// Which of two passwords stays in use, when a rotation comes during the overlap of another.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Keep {
    Old,
    Current,
}

impl NewUser {
    pub(crate) fn new(form: UserForm) -> Result<Self, UserError> {
        let UserForm { name, kind, filter, client_id, description, groups, roles } = form;
        let confinement = Confinement::new(kind, filter.as_deref()).map_err(UserError::Invalid)?;
        check_level("name", &name)?;
        // A spreadsheet would run such a name as a formula, in the list of passwords.
        if name.starts_with(['=', '-', '@']) || name.trim() != name {
            return Err(invalid(
                "the name cannot begin with = - @ or a blank, or end with a blank",
            ));
        }
        match (&client_id, confinement.as_ref().is_some_and(Confinement::uses_client_id)) {
            (Some(id), true) => check_level("client id", id)?,
            (Some(id), false) => check_text("client id", id, MAX_NAME_LEN)?,
            (None, true) => {
                return Err(invalid(
                    "a filter with %c needs a client id, or the user could pick any",
                ));
            }
            (None, false) => {}
        }
        if let Some(text) = &description {
            check_text("description", text, MAX_DESCRIPTION_LEN)?;
        }
        let user = User {
            client_id,
            description: Description { name: None, text: description },
            roles: ranking("role", &roles)?,
            groups: ranking("group", &groups)?,
            ..User::default()
        };
        Ok(Self { name, user, confinement })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Whether the name is free, and the groups and roles exist.
    pub(super) fn check(&self, users: &Users) -> Result<(), UserError> {
        if users.user(&self.name).is_some() {
            Err(UserError::Exists(self.name.clone()))
        } else if let Some(name) = self.user.groups.names().find(|it| users.group(it).is_none()) {
            Err(invalid(format!("there is no group named {name}")))
        } else if let Some(name) = self.user.roles.names().find(|it| users.role(it).is_none()) {
            Err(invalid(format!("there is no role named {name}")))
        } else {
            Ok(())
        }
    }

    /// Adds the user, and returns it as it now is.
    pub(crate) fn add(self, edit: &mut Edit, password: &NewPassword) -> Result<User, UserError> {
        let name = self.name.clone();
        let user = self.insert(edit, password)?;
        edit.note(format!("An administrator has added the user {name}."));
        Ok(user)
    }

    /// As [`add`](Self::add), with no line in the log.
    pub(super) fn insert(self, edit: &mut Edit, password: &NewPassword) -> Result<User, UserError> {
        self.check(edit)?;
        let mut user = User { password: Some(Arc::clone(&password.hash)), ..self.user };
        if let Some(confinement) = self.confinement {
            confinement.apply(edit, &mut user.groups);
        }
        edit.set_user(&self.name, Some(user.clone()));
        Ok(user)
    }
}

impl NewPassword {
    pub(crate) fn random() -> io::Result<Self> {
        Self::chosen(password::random()?)
    }

    pub(super) fn chosen(text: String) -> io::Result<Self> {
        Ok(Self { hash: password::hash(&text)?, text })
    }

    pub(crate) fn expose(&self) -> &str {
        &self.text
    }
}

/// Sets a new password, and lets the one before work for `overlap` seconds after `now`, which is in
/// Unix seconds. Returns the user as it now is.
pub(crate) fn rotate(
    edit: &mut Edit,
    name: &str,
    password: &NewPassword,
    (now, overlap): (u64, u64),
    keep: Option<Keep>,
) -> Result<User, UserError> {
    if overlap > MAX_OVERLAP_DAYS * 86_400 {
        return Err(invalid(format!("an overlap can last at most {MAX_OVERLAP_DAYS} days")));
    }
    let mut user = edit.user(name).ok_or(UserError::Absent)?.clone();
    let current = user.password.replace(Arc::clone(&password.hash));
    let kept = match (user.old_password.take().filter(|old| old.until > now), keep) {
        _ if overlap == 0 => None,
        (Some(_), None) => return Err(UserError::Overlapping),
        (Some(old), Some(Keep::Old)) => Some(old.hash),
        (None, Some(Keep::Old)) => return Err(invalid("there is no old password left to keep")),
        (_, None | Some(Keep::Current)) => current,
    };
    user.old_password = kept.map(|hash| OldPassword { hash, until: now + overlap });
    edit.set_user(name, Some(user.clone()));
    if overlap == 0 {
        edit.disconnect(Changed::User(name.into()));
    }
    edit.note(format!(
        "An administrator has rotated the password of {name}, with an overlap of {overlap} s."
    ));
    Ok(user)
}

/// Shuts a user out and disconnects it, or lets it in again.
pub(crate) fn set_disabled(edit: &mut Edit, name: &str, disabled: bool) -> Result<(), UserError> {
    edit.change_user(name, |user| user.disabled = disabled).ok_or(UserError::Absent)?;
    if disabled {
        edit.disconnect(Changed::User(name.into()));
    }
    let done = if disabled { "disabled" } else { "enabled" };
    edit.note(format!("An administrator has {done} the user {name}."));
    Ok(())
}

/// Removes a user, and disconnects it.
pub(crate) fn delete(edit: &mut Edit, name: &str) -> Result<(), UserError> {
    edit.user(name).ok_or(UserError::Absent)?;
    edit.set_user(name, None);
    edit.disconnect(Changed::User(name.into()));
    edit.note(format!("An administrator has deleted the user {name}."));
    Ok(())
}

pub(super) fn check_password(password: &str) -> Result<(), UserError> {
    check_text("password", password, MAX_NAME_LEN)
}

/// Checks a name that will fill one level of a topic.
fn check_level(label: &str, name: &str) -> Result<(), UserError> {
    check_text(label, name, MAX_NAME_LEN)?;
    match name.contains(['/', '+', '#']) || name.starts_with('$') {
        true => Err(invalid(format!("the {label} cannot hold / + or #, or begin with $"))),
        false => Ok(()),
    }
}

fn check_text(label: &str, text: &str, longest: usize) -> Result<(), UserError> {
    if text.is_empty() {
        Err(invalid(format!("the {label} is empty")))
    } else if text.len() > longest {
        Err(invalid(format!("the {label} is longer than {longest} bytes")))
    } else if !text::is_valid(text.as_bytes()) {
        Err(invalid(format!("the {label} holds a control character")))
    } else {
        Ok(())
    }
}

fn ranking(label: &str, names: &[String]) -> Result<Ranking, UserError> {
    if names.len() > MAX_RANKED {
        return Err(invalid(format!("a new user can have at most {MAX_RANKED} {label}s")));
    }
    names.iter().try_for_each(|name| check_text(label, name, MAX_DESCRIPTION_LEN))?;
    Ok(names.iter().map(|name| (&**name, Ranking::DEFAULT_PRIORITY)).collect())
}

fn invalid(why: impl Into<String>) -> UserError {
    UserError::Invalid(why.into())
}

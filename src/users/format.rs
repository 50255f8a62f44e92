//! The database in JSON: Mosquitto's file, and the lines of changes that may follow it.
//!
//! A line of changes is a file in small. It has only the entries that have changed, each user with
//! its groups, and the names of those that are gone.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::fields::{Fault, Fields, Named, RULE_KINDS, default_kinds};
use crate::access::users::{
    Changed, DefaultAccess, Description, Edit, Group, OldPassword, Ranking, Role, User, Users,
};
use crate::access::{HashError, PasswordHash, Scheme};
use crate::lines::LineError;

const MAX_WARNINGS: usize = 100;

pub(super) type Object = Map<String, Value>;

/// Whether a text is the whole database, or changes to it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    Whole,
    Changes,
}

/// A text whose entries are parsed one at a time, so that a large one takes little more memory than
/// its own.
pub(super) struct Document<'a> {
    text: &'a str,
    /// By their keys in lower case.
    parts: BTreeMap<String, &'a RawValue>,
    warnings: RefCell<Vec<LineError>>,
}

impl<'a> Document<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self, LineError> {
        let parts: BTreeMap<String, _> = serde_json::from_str(text).map_err(|error| {
            let (line, column) = (error.line(), error.column());
            LineError { line, cause: format!("this is not a JSON object, from column {column} on") }
        })?;
        let parts = parts.into_iter().map(|(key, part)| (key.to_ascii_lowercase(), part));
        Ok(Self { text, parts: parts.collect(), warnings: RefCell::default() })
    }

    /// What [`apply`](Self::apply) has passed over, as far as it is worth listing.
    pub(super) fn into_warnings(self) -> Vec<LineError> {
        self.warnings.into_inner()
    }

    pub(super) fn change_index(&self) -> u64 {
        let number = self.parts.get("changeindex").and_then(|part| part.get().parse::<f64>().ok());
        number.unwrap_or_default() as u64
    }

    /// Adds the entries to a database. In a whole file the first entry of a name counts, and a name
    /// that leads nowhere is passed over, both as in Mosquitto. So is, with a warning, whatever else
    /// is faulty and could only have allowed something.
    pub(super) fn apply(&self, edit: &mut Edit, extent: Extent) -> Result<(), LineError> {
        let is_new = |exists: bool| !exists || extent == Extent::Changes;
        self.each("roles", |entry, skipped| {
            let name = entry.new_name(Named::Role)?;
            if is_new(edit.role(name).is_some()) {
                edit.set_role(name, Some(read_role(entry, Some(skipped))?));
            }
            Ok(())
        })?;
        self.each("clients", |entry, skipped| {
            let Ok(name) = entry.new_name(Named::User) else {
                skipped.push("it has no valid username, and is skipped".into());
                return Ok(());
            };
            let mut user = read_user(entry, edit, skipped)?;
            if extent == Extent::Changes {
                user.groups = entry.ranking("groups", Named::Group)?.unwrap_or_default();
            }
            if is_new(edit.user(name).is_some()) {
                edit.set_user(name, Some(user));
            }
            Ok(())
        })?;
        self.each("groups", |entry, _| {
            let name = entry.new_name(Named::Group)?;
            if is_new(edit.group(name).is_some()) {
                let mut group = Group { roles: known_roles(entry, edit)?, ..Group::default() };
                entry.describe(&mut group.description)?;
                edit.set_group(name, Some(group));
                let members = entry.ranking("clients", Named::User)?.unwrap_or_default();
                for (member, priority) in members.iter() {
                    edit.change_user(member, |user| user.groups.insert(name, priority));
                }
            }
            Ok(())
        })?;
        self.each("deleted", |entry, _| {
            match [Named::User, Named::Group, Named::Role].map(|kind| entry.name(kind)) {
                [Ok(name), ..] => edit.set_user(name, None),
                [_, Ok(name), _] => edit.set_group(name, None),
                [.., name] => edit.set_role(name?, None),
            }
            Ok(())
        })?;
        self.with("defaultaclaccess", |entry| {
            let mut defaults = DefaultAccess::default();
            for (key, allows) in default_kinds(&mut defaults) {
                *allows = entry.flag(key)?.unwrap_or(false);
            }
            edit.set_defaults(defaults);
            Ok(())
        })?;
        self.with("anonymousgroup", |Fields(name)| {
            edit.set_anonymous_group(name.as_str().filter(|name| edit.group(name).is_some()));
            Ok(())
        })?;
        edit.set_change_index(self.change_index());
        Ok(())
    }

    fn each(
        &self,
        key: &str,
        mut read: impl FnMut(Fields<'_>, &mut Vec<Fault>) -> Result<(), Fault>,
    ) -> Result<(), LineError> {
        let Some(&list) = self.parts.get(key) else { return Ok(()) };
        let entries: Option<Vec<&RawValue>> = serde_json::from_str(list.get())
            .map_err(|_| self.fault(list, format!("'{key}' not an array")))?;
        entries.into_iter().flatten().try_for_each(|entry| {
            let (mut skipped, mut warnings) = (Vec::new(), self.warnings.borrow_mut());
            self.read(entry, |fields| read(fields, &mut skipped))?;
            skipped.truncate(MAX_WARNINGS - warnings.len());
            warnings.extend(skipped.into_iter().map(|cause| self.fault(entry, cause)));
            Ok(())
        })
    }

    fn with(
        &self,
        key: &str,
        read: impl FnOnce(Fields<'_>) -> Result<(), Fault>,
    ) -> Result<(), LineError> {
        self.parts.get(key).map_or(Ok(()), |part| self.read(part, read))
    }

    fn read(
        &self,
        part: &RawValue,
        read: impl FnOnce(Fields<'_>) -> Result<(), Fault>,
    ) -> Result<(), LineError> {
        let value = serde_json::from_str(part.get()).map_err(|_| Fault::from("Invalid JSON"));
        value.and_then(|value| read(Fields(&value))).map_err(|cause| self.fault(part, cause))
    }

    fn fault(&self, part: &RawValue, cause: Fault) -> LineError {
        let before = &self.text[..part.get().as_ptr().addr() - self.text.as_ptr().addr()];
        let line = 1 + memchr::memchr_iter(b'\n', before.as_bytes()).count();
        LineError { line, cause: format!("in the entry that starts here: {cause}") }
    }
}

fn read_user(entry: Fields<'_>, users: &Users, skipped: &mut Vec<Fault>) -> Result<User, Fault> {
    let mut hash = |text: &str| {
        let note = |error: HashError| skipped.push(format!("{error}, so it lets nobody in"));
        text.parse().map(Arc::new).map_err(note).ok()
    };
    let digest = entry.optional_text("password")?.filter(|digest| !digest.is_empty());
    let password = match (entry.optional_text("encoded_password")?, entry.integer("iterations")) {
        (Some(encoded), _) => hash(encoded),
        (None, Some(rounds)) => {
            let salt = entry.optional_text("salt")?.unwrap_or_default();
            digest.and_then(|digest| hash(&format!("$7${rounds}${salt}${digest}")))
        }
        // This is a password in plain text, which must not be taken for a hash.
        (None, None) => digest.and_then(|_| hash("")),
    };
    let until = entry.integer("old_password_until").and_then(|it| it.try_into().ok());
    let old = entry.optional_text("old_password")?.and_then(hash).zip(until);
    let mut user = User {
        password,
        old_password: old.map(|(hash, until)| OldPassword { hash, until }),
        client_id: entry.client_id("clientid")?,
        disabled: entry.flag("disabled")?.unwrap_or(false),
        roles: known_roles(entry, users)?,
        ..User::default()
    };
    entry.describe(&mut user.description)?;
    Ok(user)
}

/// With a list for it, a faulty rule that allows is `skipped` and is no error.
pub(super) fn read_role(
    entry: Fields<'_>,
    mut skipped: Option<&mut Vec<Fault>>,
) -> Result<Role, Fault> {
    let mut role = Role::default();
    entry.describe(&mut role.description)?;
    role.allows_wildcards = entry.flag("allowwildcardsubs")?.unwrap_or(true);
    let mut rules = Vec::new();
    for fields in entry.list("acls")?.into_iter().flatten() {
        match (fields.rule(), &mut skipped) {
            (Err(fault), Some(skipped)) if fields.flag("allow") == Ok(Some(true)) => {
                skipped.push(format!("{fault}, so that rule is skipped"));
            }
            (rule, _) => rules.push(rule?),
        }
    }
    role.set_rules(rules);
    Ok(role)
}

fn known_roles(entry: Fields<'_>, users: &Users) -> Result<Ranking, Fault> {
    let named = entry.ranking("roles", Named::Role)?.unwrap_or_default();
    let known = named.iter().filter(|(name, _)| users.role(name).is_some());
    Ok(known.map(|(name, priority)| (&**name, priority)).collect())
}

/// The whole file, with one entry on each line.
pub(super) fn write_whole(users: &Users) -> String {
    let mut text = String::from("{\n");
    for (key, value) in settings(users) {
        text += &format!("\"{key}\": {value},\n");
    }
    let group = |name: &str, group: &Group| {
        let members = users.members(name).filter_map(|member| {
            let (_, priority) = users.user(member)?.groups.iter().find(|(it, _)| *it == name)?;
            Some(ranked(Named::User, member, priority))
        });
        with(group_entry(name, group), "clients", members.collect())
    };
    write_list(&mut text, "roles", users.roles().map(|(name, role)| role_entry(name, role)));
    text += ",\n";
    write_list(&mut text, "groups", users.groups().map(|(name, it)| group(name, it)));
    text += ",\n";
    write_list(&mut text, "clients", users.users().map(|(name, user)| stored_user(name, user)));
    text + "\n}\n"
}

fn write_list(text: &mut String, key: &str, entries: impl Iterator<Item = Object>) {
    text.extend(["\"", key, "\": ["]);
    for (index, entry) in entries.enumerate() {
        text.extend([if index == 0 { "\n\t" } else { ",\n\t" }, &Value::from(entry).to_string()]);
    }
    text.push_str("\n]");
}

/// One line that brings the parts that have changed up to this version.
pub(super) fn write_changes(users: &Users, changes: &BTreeSet<&Changed>) -> String {
    let mut lists = BTreeMap::<_, Vec<Object>>::new();
    for change in changes {
        let (list, kind, name, entry) = match change {
            Changed::User(name) => {
                let entry = |user| {
                    with(stored_user(name, user), "groups", ranking(Named::Group, &user.groups))
                };
                ("clients", Named::User, name, users.user(name).map(entry))
            }
            Changed::Group(name) => {
                ("groups", Named::Group, name, users.group(name).map(|it| group_entry(name, it)))
            }
            Changed::Role(name) => {
                ("roles", Named::Role, name, users.role(name).map(|it| role_entry(name, it)))
            }
            Changed::AnonymousGroup | Changed::Defaults => continue,
        };
        let list = lists.entry(if entry.is_some() { list } else { "deleted" }).or_default();
        list.push(entry.unwrap_or_else(|| named(kind, name)));
    }
    let lists = lists.into_iter().map(|(key, entries)| (key.to_owned(), entries.into()));
    format!("{}\n", Value::from_iter(settings(users).into_iter().chain(lists)))
}

fn settings(users: &Users) -> Object {
    let mut defaults = users.defaults();
    let defaults = Value::from_iter(default_kinds(&mut defaults).map(|(key, it)| (key, *it)));
    let settings = with(Object::new(), "changeIndex", users.change_index().into());
    let settings = with(settings, "defaultACLAccess", defaults);
    with(settings, "anonymousGroup", users.anonymous_group().map(|name| name.as_str()).into())
}

fn stored_user(name: &str, user: &User) -> Object {
    let mut entry = user_entry(name, user);
    if let Some(hash) = &user.password {
        entry.extend(hash_fields(hash).into_iter().map(|(key, value)| (key.into(), value)));
    }
    if let Some(OldPassword { hash, until }) = &user.old_password {
        entry = with(entry, "old_password", hash.encode().into());
        entry = with(entry, "old_password_until", (*until).into());
    }
    entry
}

/// PBKDF2 is written in three fields, which Mosquitto 2.0 can read as well as 2.1.
fn hash_fields(hash: &PasswordHash) -> Vec<(&'static str, Value)> {
    let encoded = hash.encode();
    match (hash.scheme(), &encoded.split('$').collect::<Vec<_>>()[..]) {
        (Scheme::Pbkdf2 { rounds }, &[.., salt, digest]) => {
            vec![("iterations", rounds.into()), ("salt", salt.into()), ("password", digest.into())]
        }
        _ => vec![("encoded_password", encoded.into())],
    }
}

/// A user without its passwords and its groups.
pub(super) fn user_entry(name: &str, user: &User) -> Object {
    let mut entry = described(Named::User, name, &user.description);
    entry.extend(user.client_id.as_deref().map(|id| ("clientid".into(), id.into())));
    entry.extend(user.disabled.then(|| ("disabled".into(), true.into())));
    with(entry, "roles", ranking(Named::Role, &user.roles))
}

/// A group without its members.
pub(super) fn group_entry(name: &str, group: &Group) -> Object {
    with(
        described(Named::Group, name, &group.description),
        "roles",
        ranking(Named::Role, &group.roles),
    )
}

pub(super) fn role_entry(name: &str, role: &Role) -> Object {
    let rules = role.rules().iter().map(|rule| {
        let kind = RULE_KINDS.iter().find(|(_, kind)| *kind == rule.kind()).map(|(name, _)| name);
        json!({ "acltype": kind, "topic": rule.filter(), "priority": rule.priority(), "allow": rule.allows() })
    });
    let entry = with(described(Named::Role, name, &role.description), "acls", rules.collect());
    with(entry, "allowwildcardsubs", role.allows_wildcards.into())
}

pub(super) fn ranking(kind: Named, ranking: &Ranking) -> Value {
    ranking.iter().map(|(name, priority)| ranked(kind, name, priority)).collect()
}

fn ranked(kind: Named, name: &str, priority: i32) -> Object {
    match priority {
        Ranking::DEFAULT_PRIORITY => named(kind, name),
        _ => with(named(kind, name), "priority", priority.into()),
    }
}

fn described(kind: Named, name: &str, description: &Description) -> Object {
    let mut entry = named(kind, name);
    for (key, text) in [("textname", &description.name), ("textdescription", &description.text)] {
        entry.extend(text.as_deref().map(|text| (key.into(), text.into())));
    }
    entry
}

pub(super) fn named(kind: Named, name: &str) -> Object {
    with(Object::new(), kind.key(), name.into())
}

pub(super) fn with(mut object: Object, key: &str, value: Value) -> Object {
    object.insert(key.into(), value);
    object
}

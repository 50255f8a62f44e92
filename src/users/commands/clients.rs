//! The commands about users, which Mosquitto calls clients.

use std::sync::Arc;

use arcstr::ArcStr;
use serde_json::{Value, json};

use super::{Connections, is_verbose, page, roles, roles_of};
use crate::access::PasswordHash;
use crate::access::users::{Changed, Edit, Ranking, User, Users};
use crate::users::fields::{Fault, Fields, Named};
use crate::users::format::{self, with};
use crate::users::password;

pub(super) fn find<'a>(users: &'a Users, name: &str) -> Result<&'a User, Fault> {
    users.user(name).ok_or_else(|| "Client not found".into())
}

/// Changes a user, and closes its connections.
pub(super) fn change(
    edit: &mut Edit,
    name: &str,
    change: impl FnOnce(&mut User, &Users) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut user = find(edit, name)?.clone();
    change(&mut user, edit)?;
    edit.set_user(name, Some(user));
    edit.disconnect(Changed::User(name.into()));
    Ok(())
}

fn hash(password: &str) -> Result<Arc<PasswordHash>, Fault> {
    password::hash(password).or(Err("Internal error".into()))
}

pub(super) fn create(edit: &mut Edit, command: Fields<'_>) -> Result<(), Fault> {
    let (name, password) = (command.new_name(Named::User)?, command.optional_text("password")?);
    let mut user = User { client_id: command.client_id("client id")?, ..User::default() };
    command.describe(&mut user.description)?;
    if edit.user(name).is_some() {
        return Err("Client already exists".into());
    }
    user.roles = roles_of(edit, command)?.unwrap_or_default();
    user.groups = command.ranking("groups", Named::Group)?.unwrap_or_default();
    if user.groups.names().any(|group| edit.group(group).is_none()) {
        return Err("Group not found".into());
    }
    user.password = password.map(hash).transpose()?;
    edit.set_user(name, Some(user));
    Ok(())
}

pub(super) fn modify(edit: &mut Edit, command: Fields<'_>) -> Result<(), Fault> {
    change(edit, command.name(Named::User)?, |user, users| {
        if command.get("clientid").is_some() {
            user.client_id = command.client_id("client ID")?;
        }
        command.describe(&mut user.description)?;
        if let Some(roles) = roles_of(users, command)? {
            user.roles = roles;
        }
        if let Some(groups) = command.ranking("groups", Named::Group)? {
            user.groups = existing_groups(users, groups)?;
        }
        if let Some(password) = command.optional_text("password")?.filter(|it| !it.is_empty()) {
            (user.password, user.old_password) = (Some(hash(password)?), None);
        }
        Ok(())
    })
}

fn existing_groups(users: &Users, groups: Ranking) -> Result<Ranking, Fault> {
    if groups.names().any(|name| users.group(name).is_none()) {
        return Err("'groups' contains an object with a 'groupname' that does not exist".into());
    }
    Ok(groups)
}

pub(super) fn delete(edit: &mut Edit, command: Fields<'_>) -> Result<(), Fault> {
    let name = command.text(Named::User.key())?;
    find(edit, name)?;
    edit.set_user(name, None);
    edit.disconnect(Changed::User(name.into()));
    Ok(())
}

pub(super) fn disable(edit: &mut Edit, command: Fields<'_>) -> Result<(), Fault> {
    change(edit, command.name(Named::User)?, |user, _| {
        user.disabled = true;
        Ok(())
    })
}

pub(super) fn enable(edit: &mut Edit, command: Fields<'_>) -> Result<(), Fault> {
    let name = command.name(Named::User)?;
    find(edit, name)?;
    edit.change_user(name, |user| user.disabled = false);
    Ok(())
}

pub(super) fn set_id(edit: &mut Edit, command: Fields<'_>) -> Result<(), Fault> {
    let (name, client_id) = (command.name(Named::User)?, command.client_id("client ID")?);
    change(edit, name, |user, _| {
        user.client_id = client_id;
        Ok(())
    })
}

pub(super) fn set_password(edit: &mut Edit, command: Fields<'_>) -> Result<(), Fault> {
    let (name, password) = (command.name(Named::User)?, command.text("password")?);
    if password.is_empty() {
        return Err("Empty password is not allowed".into());
    }
    change(edit, name, |user, _| {
        (user.password, user.old_password) = (Some(hash(password)?), None);
        Ok(())
    })
}

pub(super) fn add_role(edit: &mut Edit, command: Fields<'_>) -> Result<(), Fault> {
    let (name, role) = (command.name(Named::User)?, command.name(Named::Role)?);
    change(edit, name, |user, users| {
        roles::find(users, role)?;
        let is_new = user.roles.insert(role, command.rank());
        is_new.then_some(()).ok_or_else(|| "Client is already in this role".into())
    })
}

pub(super) fn remove_role(edit: &mut Edit, command: Fields<'_>) -> Result<(), Fault> {
    let (name, role) = (command.name(Named::User)?, command.name(Named::Role)?);
    change(edit, name, |user, users| roles::find(users, role).map(|_| user.roles.remove(role)))
}

pub(super) fn get(
    users: &Users,
    command: Fields<'_>,
    connections: Connections<'_>,
) -> Result<Value, Fault> {
    let name = ArcStr::from(command.name(Named::User)?);
    let entry = entries(&[(&name, find(users, &name)?)], connections).pop();
    Ok(json!({ "client": entry }))
}

pub(super) fn list(
    users: &Users,
    command: Fields<'_>,
    connections: Connections<'_>,
) -> Result<Value, Fault> {
    let listed: Vec<_> = page(users.users(), command).collect();
    let clients = match is_verbose(command) {
        true => entries(&listed, connections),
        false => listed.iter().map(|(name, _)| name.as_str().into()).collect(),
    };
    Ok(Value::from_iter([
        ("totalCount", Value::from(users.users().len())),
        ("clients", clients.into()),
    ]))
}

fn entries(users: &[(&ArcStr, &User)], connections: Connections<'_>) -> Vec<Value> {
    let mut addresses =
        connections(users.iter().map(|&(name, _)| name.clone()).collect()).into_iter();
    let entry = |&(name, user): &(&ArcStr, &User)| {
        let groups = format::ranking(Named::Group, &user.groups);
        let addresses = addresses.next().into_iter().flatten().map(|it| json!({ "address": it }));
        let entry = with(format::user_entry(name, user), "groups", groups);
        with(entry, "connections", addresses.collect()).into()
    };
    users.iter().map(entry).collect()
}

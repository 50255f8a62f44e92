//! The commands about groups.

use serde_json::{Value, json};

use super::{Connections, clients, is_verbose, page, roles, roles_of};
use crate::access::users::{Changed, Edit, Group, Users};
use crate::users::fields::{Fault, Fields, Named};
use crate::users::format::{self, with};

pub(super) fn find<'a>(users: &'a Users, name: &str) -> Result<&'a Group, Fault> {
    users.group(name).ok_or_else(|| "Group not found".into())
}

/// Changes a group, and closes its members' connections.
fn change(
    edit: &mut Edit,
    name: &str,
    change: impl FnOnce(&mut Group, &Users) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut group = find(edit, name)?.clone();
    change(&mut group, edit)?;
    edit.set_group(name, Some(group));
    edit.disconnect(Changed::Group(name.into()));
    Ok(())
}

pub(super) fn create(edit: &mut Edit, command: Fields<'_>) -> Result<(), Fault> {
    let (name, mut group) = (command.new_name(Named::Group)?, Group::default());
    command.describe(&mut group.description)?;
    if edit.group(name).is_some() {
        return Err("Group already exists".into());
    }
    group.roles = roles_of(edit, command)?.unwrap_or_default();
    edit.set_group(name, Some(group));
    set_members(edit, name, command)
}

pub(super) fn modify(edit: &mut Edit, command: Fields<'_>) -> Result<(), Fault> {
    let name = command.name(Named::Group)?;
    change(edit, name, |group, users| {
        if let Some(roles) = roles_of(users, command)? {
            group.roles = roles;
        }
        command.describe(&mut group.description)
    })?;
    set_members(edit, name, command)
}

/// Makes the users under `clients` the group's only members, if there is such a field.
fn set_members(edit: &mut Edit, group: &str, command: Fields<'_>) -> Result<(), Fault> {
    let Some(members) = command.ranking("clients", Named::User)? else { return Ok(()) };
    edit.empty_group(group);
    for (member, priority) in members.iter() {
        edit.change_user(member, |user| user.groups.insert(group, priority))
            .ok_or("'clients' contains an object with a 'username' that does not exist")?;
    }
    Ok(())
}

pub(super) fn delete(edit: &mut Edit, command: Fields<'_>) -> Result<(), Fault> {
    let name = command.name(Named::Group)?;
    find(edit, name)?;
    if edit.anonymous_group().is_some_and(|anonymous| anonymous == name) {
        return Err("Deleting the anonymous group is forbidden".into());
    }
    edit.set_group(name, None);
    Ok(())
}

pub(super) fn add_role(edit: &mut Edit, command: Fields<'_>) -> Result<(), Fault> {
    let (name, role) = (command.name(Named::Group)?, command.name(Named::Role)?);
    change(edit, name, |group, users| {
        roles::find(users, role)?;
        let is_new = group.roles.insert(role, command.rank());
        is_new.then_some(()).ok_or_else(|| "Group is already in this role".into())
    })
}

pub(super) fn remove_role(edit: &mut Edit, command: Fields<'_>) -> Result<(), Fault> {
    let (name, role) = (command.name(Named::Group)?, command.name(Named::Role)?);
    change(edit, name, |group, users| roles::find(users, role).map(|_| group.roles.remove(role)))
}

pub(super) fn add_member(edit: &mut Edit, command: Fields<'_>) -> Result<(), Fault> {
    let (member, name) = (command.name(Named::User)?, command.name(Named::Group)?);
    clients::change(edit, member, |user, users| {
        find(users, name)?;
        let is_new = user.groups.insert(name, command.rank());
        is_new.then_some(()).ok_or_else(|| "Client is already in this group".into())
    })
}

pub(super) fn remove_member(edit: &mut Edit, command: Fields<'_>) -> Result<(), Fault> {
    let (member, name) = (command.name(Named::User)?, command.name(Named::Group)?);
    clients::change(edit, member, |user, users| find(users, name).map(|_| user.groups.remove(name)))
}

pub(super) fn set_anonymous(edit: &mut Edit, command: Fields<'_>) -> Result<(), Fault> {
    let name = command.name(Named::Group)?;
    find(edit, name)?;
    edit.set_anonymous_group(Some(name));
    edit.disconnect(Changed::AnonymousGroup);
    Ok(())
}

pub(super) fn get_anonymous(
    users: &Users,
    _: Fields<'_>,
    _: Connections<'_>,
) -> Result<Value, Fault> {
    Ok(json!({ "group": format::named(Named::Group, users.anonymous_group().map_or("", |it| it)) }))
}

pub(super) fn get(users: &Users, command: Fields<'_>, _: Connections<'_>) -> Result<Value, Fault> {
    let name = command.name(Named::Group)?;
    Ok(json!({ "group": entry(users, name, find(users, name)?) }))
}

pub(super) fn list(users: &Users, command: Fields<'_>, _: Connections<'_>) -> Result<Value, Fault> {
    let groups = page(users.groups(), command).map(|(name, group)| match is_verbose(command) {
        true => entry(users, name, group),
        false => name.as_str().into(),
    });
    Ok(json!({ "totalCount": users.groups().len(), "groups": groups.collect::<Value>() }))
}

fn entry(users: &Users, name: &str, group: &Group) -> Value {
    let members = users.members(name).map(|member| format::named(Named::User, member));
    with(format::group_entry(name, group), "clients", members.collect()).into()
}

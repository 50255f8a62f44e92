//! The commands about roles.

use serde_json::{Value, json};

use super::{Connections, is_verbose, page};
use crate::access::users::{Changed, Edit, Role, Users};
use crate::users::fields::{Fault, Fields, Named};
use crate::users::format;

pub(super) fn find<'a>(users: &'a Users, name: &str) -> Result<&'a Role, Fault> {
    users.role(name).ok_or_else(|| "Role not found".into())
}

/// Replaces a role, and closes the connections of all who have it.
fn replace(edit: &mut Edit, name: &str, role: Role) {
    edit.set_role(name, Some(role));
    edit.disconnect(Changed::Role(name.into()));
}

pub(super) fn create(edit: &mut Edit, command: Fields<'_>) -> Result<(), Fault> {
    let (name, role) = (command.new_name(Named::Role)?, format::read_role(command, None)?);
    if edit.role(name).is_some() {
        return Err("Role already exists".into());
    }
    edit.set_role(name, Some(role));
    Ok(())
}

pub(super) fn modify(edit: &mut Edit, command: Fields<'_>) -> Result<(), Fault> {
    let name = command.name(Named::Role)?;
    let mut role = edit.role(name).ok_or("Role does not exist")?.clone();
    command.describe(&mut role.description)?;
    let allows_wildcards = command.flag("allowwildcardsubs")?.unwrap_or(role.allows_wildcards);
    let rules = command.rules()?;
    if rules.is_some() || allows_wildcards != role.allows_wildcards {
        edit.disconnect(Changed::Role(name.into()));
    }
    role.allows_wildcards = allows_wildcards;
    rules.into_iter().for_each(|rules| role.set_rules(rules));
    edit.set_role(name, Some(role));
    Ok(())
}

pub(super) fn delete(edit: &mut Edit, command: Fields<'_>) -> Result<(), Fault> {
    let name = command.name(Named::Role)?;
    find(edit, name)?;
    edit.set_role(name, None);
    Ok(())
}

pub(super) fn add_rule(edit: &mut Edit, command: Fields<'_>) -> Result<(), Fault> {
    let name = command.name(Named::Role)?;
    let mut role = find(edit, name)?.clone();
    if !role.add_rule(command.rule()?) {
        return Err("ACL with this topic already exists".into());
    }
    replace(edit, name, role);
    Ok(())
}

pub(super) fn remove_rule(edit: &mut Edit, command: Fields<'_>) -> Result<(), Fault> {
    let name = command.name(Named::Role)?;
    let (mut role, rule) = (find(edit, name)?.clone(), command.rule()?);
    if !role.remove_rule(rule.kind(), rule.filter()) {
        return Err("ACL not found".into());
    }
    replace(edit, name, role);
    Ok(())
}

pub(super) fn get(users: &Users, command: Fields<'_>, _: Connections<'_>) -> Result<Value, Fault> {
    let name = command.name(Named::Role)?;
    Ok(json!({ "role": format::role_entry(name, find(users, name)?) }))
}

pub(super) fn list(users: &Users, command: Fields<'_>, _: Connections<'_>) -> Result<Value, Fault> {
    let roles = page(users.roles(), command).map(|(name, role)| match is_verbose(command) {
        true => Value::from(format::role_entry(name, role)),
        false => name.as_str().into(),
    });
    Ok(json!({ "totalCount": users.roles().len(), "roles": roles.collect::<Value>() }))
}

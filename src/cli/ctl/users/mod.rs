//! `culex ctl users`.

mod args;
mod text;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use hyper::Method;
use serde_json::{Value, json};

pub(super) use self::args::UsersCommand;
use self::args::{Membership, Names};
use super::connection::ApiConnection;
use super::listing::{list, pages};
use super::print::ApiPrinter;
use super::{Error, show};
use crate::admin::MAX_IMPORT;

pub(super) async fn run(
    command: Option<&UsersCommand>,
    api: &mut ApiConnection,
    out: &mut ApiPrinter,
) -> Result<(), Error> {
    let Some(command) = command else { return list(api, "users", &[], out, &text::USERS).await };
    match command {
        UsersCommand::List { search, group, role } => {
            let query = [("search", search), ("group", group), ("role", role)];
            let query = query.map(|(name, value)| (name, value.as_deref()));
            list(api, "users", &query, out, &text::USERS).await
        }
        UsersCommand::Show { name } => {
            Ok(out.object(&api.get("user", &[("name", Some(name))]).await?, text::user)?)
        }
        UsersCommand::Add { name, kind, topic, client_id, description, group, role } => {
            let form = json!({
                "name": name, "kind": kind, "filter": topic, "client_id": client_id,
                "description": description, "groups": group, "roles": role,
            });
            show_password(&api.post("users", &form).await?, out)
        }
        UsersCommand::Import { file } => import(file, api, out).await,
        UsersCommand::Rotate { name, overlap, keep } => {
            let overlap = overlap.as_secs().to_string();
            let query =
                [("name", Some(&**name)), ("overlap", Some(&overlap)), ("keep", keep.as_deref())];
            show_password(&api.change("user/rotate", &query, None).await?, out)
        }
        UsersCommand::Disable(names) => {
            for_each(names, (Method::POST, "user/disable"), "Disabled", api, out).await
        }
        UsersCommand::Enable(names) => {
            for_each(names, (Method::POST, "user/enable"), "Enabled", api, out).await
        }
        UsersCommand::Delete(names) => {
            for_each(names, (Method::DELETE, "user"), "Deleted", api, out).await
        }
        UsersCommand::Grant(it) => {
            let commands = membership(it, "addClientRole", "addGroupClient");
            carry_out(commands, format!("Granted that to {}.", it.name), api, out).await
        }
        UsersCommand::Withdraw(it) => {
            let commands = membership(it, "removeClientRole", "removeGroupClient");
            carry_out(commands, format!("{} does not have that any more.", it.name), api, out).await
        }
        UsersCommand::Groups => list(api, "users/groups", &[], out, &text::GROUPS).await,
        UsersCommand::AddGroup { name, role } => {
            let roles: Value = role.iter().map(|role| json!({ "rolename": role })).collect();
            let command = json!({ "command": "createGroup", "groupname": name, "roles": roles });
            carry_out(vec![command], format!("Added the group {name}."), api, out).await
        }
        UsersCommand::DeleteGroup { name } => {
            let command = json!({ "command": "deleteGroup", "groupname": name });
            carry_out(vec![command], format!("Deleted the group {name}."), api, out).await
        }
        UsersCommand::Roles => {
            let each = |roles: &[Value]| roles.iter().try_for_each(|it| out.object(it, text::role));
            pages(api, "users/roles", &[], each).await
        }
        UsersCommand::AddRole { name, publish, subscribe } => {
            let acls = rules(publish, subscribe);
            let command = json!({ "command": "createRole", "rolename": name, "acls": acls });
            carry_out(vec![command], format!("Added the role {name}."), api, out).await
        }
        UsersCommand::DeleteRole { name } => {
            let command = json!({ "command": "deleteRole", "rolename": name });
            carry_out(vec![command], format!("Deleted the role {name}."), api, out).await
        }
        UsersCommand::Run { file } => {
            let answer = api.change("users/commands", &[], Some(("application/json", read(file)?)));
            let lines = |it: &Value| format!("{it:#}").lines().map(String::from).collect();
            Ok(out.object(&answer.await?, lines)?)
        }
    }
}

fn show_password(answer: &Value, out: &mut ApiPrinter) -> Result<(), Error> {
    let printed = out.object(answer, text::credentials);
    printed.map_err(|cause| Error::Unseen("Rotate the password", cause))
}

async fn import(file: &Path, api: &mut ApiConnection, out: &mut ApiPrinter) -> Result<(), Error> {
    let answer = api.change("users/import", &[], Some(("text/csv", read(file)?))).await?;
    let printed = out.file(&answer, answer["passwords"].as_str().unwrap_or_default());
    printed.map_err(|cause| Error::Unseen("Delete the users, and import them again", cause))?;
    let noun = if answer["added"] == 1 { "user" } else { "users" };
    out.remark(&format!("Added {} {noun}. New passwords cannot be shown again.", answer["added"]));
    for heading in show::list(&answer["ignored_columns"]) {
        out.remark(&format!("The column {heading} is not known, and was passed over."));
    }
    Ok(())
}

/// Acts on every user that it can, so that one wrong name does not leave the others unrevoked.
async fn for_each(
    Names { names }: &Names,
    (method, path): (Method, &str),
    done: &str,
    api: &mut ApiConnection,
    out: &mut ApiPrinter,
) -> Result<(), Error> {
    let (mut refusals, mut printed) = (Vec::new(), Ok(()));
    for name in names {
        match api.call(method.clone(), path, &[("name", Some(name))]).await {
            Ok(_) => {
                let line = |_: &Value| vec![format!("{done} {name}.")];
                printed = printed.and_then(|()| out.object(&json!({ "name": name }), line));
            }
            Err(Error::Refused(why)) => refusals.push(format!("{name}: {why}")),
            Err(error) => return Err(error),
        }
    }
    if refusals.is_empty() { Ok(printed?) } else { Err(Error::Refused(refusals.join("\n"))) }
}

async fn carry_out(
    commands: Vec<Value>,
    done: String,
    api: &mut ApiConnection,
    out: &mut ApiPrinter,
) -> Result<(), Error> {
    let answer = api.post("users/commands", &json!({ "commands": commands })).await?;
    Ok(out.object(&answer, |_| vec![done])?)
}

fn membership(
    Membership { name, role, group }: &Membership,
    of_role: &str,
    of_group: &str,
) -> Vec<Value> {
    let roles =
        role.iter().map(|it| json!({ "command": of_role, "username": name, "rolename": it }));
    let groups =
        group.iter().map(|it| json!({ "command": of_group, "username": name, "groupname": it }));
    roles.chain(groups).collect()
}

fn rules(publish: &[String], subscribe: &[String]) -> Value {
    let kinds = [
        ("publishClientSend", publish),
        ("publishClientReceive", subscribe),
        ("subscribePattern", subscribe),
        ("unsubscribePattern", subscribe),
    ];
    let rules = kinds.iter().flat_map(|(kind, filters)| {
        filters.iter().map(move |it| json!({ "acltype": kind, "topic": it, "allow": true }))
    });
    rules.collect()
}

/// A file, or for `-` the standard input.
fn read(file: &Path) -> Result<Vec<u8>, Error> {
    let read = || {
        let source: Box<dyn Read> =
            if file == "-" { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
        let mut bytes = Vec::new();
        match source.take(MAX_IMPORT as u64 + 1).read_to_end(&mut bytes)? {
            ..=MAX_IMPORT => Ok(bytes),
            _ => Err(io::Error::other(format!("it has more than {MAX_IMPORT} bytes"))),
        }
    };
    read().map_err(|cause| Error::File(file.into(), cause))
}
